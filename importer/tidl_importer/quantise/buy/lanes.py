"""Which channels must be copied together.

A lane starts at an output of a layer that reads all its inputs, runs through every layer that works
on one channel at a time, and ends at the next layers that read all their inputs. Those can average
its copies at no cost in records.
"""

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node, is_head
from tidl_importer.ir.routing import routed_from
from tidl_importer.quantise.sets import DisjointSets
from tidl_sim.fixed import Array

# The lane of every channel that cannot be copied.
FIXED = 0


def is_channelwise(node: Node) -> bool:
    """Whether each of its channels comes from the same channel of its inputs."""
    op = node.op
    if isinstance(op, ops.Weighted):
        return op.groups == op.inputs == op.outputs and not isinstance(op, ops.Dense)
    return isinstance(op, ops.Curve | ops.Eltwise | ops.Pool | ops.GlobalPool)


def reads_all_channels(node: Node) -> bool:
    op = node.op
    return isinstance(op, ops.Conv | ops.Dense) and op.groups == 1 and not is_channelwise(node)


def lanes_of(graph: Graph) -> dict[Node, Array]:
    """For each channel of each node, the number of its lane."""
    lanes: dict[Node, Array] = {}
    same: list[tuple[Array, Array]] = []
    count = FIXED + 1

    def fix(*nodes: Node) -> None:
        same.extend((lanes[node], np.full(node.channels, FIXED)) for node in nodes)

    for node in graph.nodes:
        routed = routed_from(node)
        if is_channelwise(node):
            lanes[node] = lanes[node.input]
            same += [(lanes[node], lanes[source]) for source in node.inputs]
        elif routed is not None and _can_route_copies(node):
            lanes[node] = np.concatenate([lanes[source] for source in node.inputs])[routed]
        elif reads_all_channels(node):
            lanes[node] = np.arange(count, count + node.channels)
            count += node.channels
        else:
            lanes[node] = np.full(node.channels, FIXED)
            fix(*node.inputs)
    fix(*(out.node for out in graph.outputs if not out.may_have_copies or is_head(out.node)))
    sets = DisjointSets(count)
    for first, second in same:
        sets.join(zip(first.tolist(), second.tolist(), strict=True))
    names = sets.names()
    return {node: names[numbers] for node, numbers in lanes.items()}


def _can_route_copies(node: Node) -> bool:
    if isinstance(node.op, ops.Reshape):  # flattening a map would part a channel's copies
        return node.channels == node.input.channels
    return reads_all_channels(node) or isinstance(node.op, ops.Concat | ops.Slice)
