"""Where to end a model whose tail the device cannot run."""

import re
from collections.abc import Callable
from typing import NamedTuple

from tidl_importer.device.limits import Violation
from tidl_importer.frontends.model import Model
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node, Source
from tidl_importer.passes.tracing import rearranges

# A cut can break a limit that the whole model kept. Each attempt moves it further back.
_ATTEMPTS = 6


class Cut(NamedTuple):
    names: list[str]
    # The share of the model's multiply-accumulates that comes before the cut, if it is known.
    share: float | None

    @property
    def line(self) -> str:
        quoted = (f'"{name}"' if re.search(r"[\s#,\[\]]", name) else name for name in self.names)
        return f"outDataNamesList = {', '.join(quoted)}"

    @property
    def advice(self) -> str:
        share = "" if self.share is None else f" ({self.share:.0%} of the arithmetic)"
        return (
            f"To run what comes before{share} on the device and code the rest yourself, add:\n "
            f" {self.line}"
        )


def advise_cut(
    model: Model, graph: Graph, found: list[Violation], check: Callable[[Graph], list[Violation]]
) -> Cut | None:
    """The last tensors before the violations, if the net that ends there passes `check`."""
    names: dict[Node, str] = {}
    for name, output in model.tensors.items():  # prefer a tensor's own name to a made-up one
        if output.node not in names or "@" in names[output.node]:
            names[output.node] = name
    refused: set[Source] = set()
    for _ in range(_ATTEMPTS):
        refused |= {violation.source for violation in found}
        ends = _frontier(graph, refused, names)
        if not ends:
            return None
        shorter = Graph.of((model.tensors[names[node]] for node in ends), graph.nodes)
        if not (found := check(shorter)):
            known = all(node.has_known_shape for node in graph.nodes)
            share = _work(shorter) / max(_work(graph), 1) if known else None
            return Cut([names[node] for node in ends], share)
    return None


def _frontier(graph: Graph, refused: set[Source], names: dict[Node, str]) -> list[Node]:
    lost: set[Node] = set()
    for node in graph.nodes:
        if node.sources[0] in refused or lost.intersection(node.inputs):
            lost.add(node)
    ends = []
    for node in reversed(graph.nodes):
        needed = node in graph.output_nodes or lost.intersection(graph.users[node])
        if node not in lost and needed:
            if node not in names or rearranges(node):
                lost.add(node)
            elif not isinstance(node.op, ops.Input):
                ends.append(node)
    return ends[::-1]


def _work(graph: Graph) -> int:
    return sum(
        node.op.weights.size * (node.size // node.channels)
        for node in graph.nodes
        if isinstance(node.op, ops.Conv | ops.Deconv | ops.Dense)
    )
