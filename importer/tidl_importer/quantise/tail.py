"""The model's last layers, where the host computes them from a net's outputs."""

from dataclasses import dataclass, replace

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node


@dataclass(frozen=True)
class HostTail:
    """A legal graph, so that gradients pass through it and show which of the net's values count."""

    graph: Graph
    # For each of its inputs, the place among the net's outputs of the one that feeds it.
    feeds: list[int]


def with_tail(net: Graph, tail: HostTail | None) -> Graph:
    """The net's own nodes and then the tail's, ending where either is read by something else."""
    if tail is None:
        return net
    twins: dict[Node, Node] = {}
    for node, place in zip(tail.graph.inputs, tail.feeds, strict=True):
        source = net.outputs[place].node
        same = source.shape == node.shape
        twins[node] = source if same else node.becomes(ops.Reshape(node.shape), source)
    for node in tail.graph.nodes:
        if node not in twins:
            twins[node] = replace(node, inputs=tuple(twins[x] for x in node.inputs))
    own = (output for output in net.outputs if not output.may_have_gains)
    later = (output._replace(node=twins[output.node]) for output in tail.graph.outputs)
    return Graph.of([*own, *later], [*net.nodes, *twins.values()])
