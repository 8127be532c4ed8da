"""What the stages after a net allow its outputs to be."""

import numpy as np

from tidl_importer.compiler.placement import host_milliseconds, is_heavy
from tidl_importer.ir import ops
from tidl_importer.ir.graph import NO_LIMITS, Graph, Node

# A function counts as flat within this share of its rise, which for a sigmoid is beyond 9.2.
_FLAT = 1e-4
# Averaging an output's copies may take the host about this long, which no estimate notices.
_MOST_AVERAGING_MS = 0.5


def limits_read(node: Node, whole: Graph) -> tuple[float, float]:
    """The values beyond which nothing changes, if every value goes into a sigmoid or the like."""
    holds = {node: np.ones((1, *node.shape), bool)}
    spans = []
    for user in whole.nodes:
        if holds.keys().isdisjoint(user.inputs):
            continue
        if isinstance(user.op, ops.Curve):
            spans.append(user.op.varies_within(_FLAT))
        elif isinstance(user.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Concat):
            given = (holds.get(x, np.zeros((1, *x.shape), bool)) for x in user.inputs)
            if (moved := user.op.run(*given)).any():
                holds[user] = moved
        else:
            return NO_LIMITS
    if not spans or not whole.output_nodes.isdisjoint(holds):
        return NO_LIMITS
    return min(low for low, _ in spans), max(high for _, high in spans)


def weights_after(node: Node, whole: Graph) -> set[Node]:
    """The layers with weights that depend on it."""
    after = {node}
    for user in whole.nodes:
        if not after.isdisjoint(user.inputs):
            after.add(user)
    return set(filter(is_heavy, after - {node}))


def is_cheap_to_average(node: Node) -> bool:
    return host_milliseconds((), [node]) <= _MOST_AVERAGING_MS
