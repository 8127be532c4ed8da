"""Which channels must share a gain, and which tensors a range.

A layer with weights can give each output channel any gain, if the layers with weights after it
undo that. In between, gains pass through: an EltWise needs those of its inputs equal, and an
output needs them 1. Tensors that pass bytes on, or meet in a Concat, share one range. A product's
gain is that of its inputs multiplied, and its Q has nothing to do with theirs.
"""

from dataclasses import dataclass

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.elementwise import is_product
from tidl_importer.ir.graph import Graph, Node, is_head
from tidl_importer.ir.routing import routed_from
from tidl_importer.quantise.ends import true_ends
from tidl_importer.quantise.sets import DisjointSets
from tidl_sim.fixed import Array

UNIT_GAIN = 0


@dataclass(frozen=True)
class Ties:
    # For each channel, the index of its gain. Gain UNIT_GAIN is 1.
    gains: dict[Node, Array]
    gain_count: int
    # The first of the nodes that share a node's range; and of those whose Qs are linked to its.
    range_of: dict[Node, Node]
    family_of: dict[Node, Node]
    # For each product in order, the indexes of its gains and those of its two inputs.
    products: list[list[Array]]


def tie(graph: Graph, unit: dict[Node, Array]) -> Ties:
    """`unit` marks further channels that must keep a gain of 1."""
    nodes = [node for node in graph.nodes if not is_head(node)]
    ends = true_ends(graph)
    position = {node: index for index, node in enumerate(nodes)}
    ranges, families = DisjointSets(len(nodes)), DisjointSets(len(nodes))
    gains: dict[Node, Array] = {}
    count, equal = UNIT_GAIN + 1, []
    for node in nodes:
        links = [(position[node], position[source]) for source in node.inputs]
        if (routed := routed_from(node)) is not None:
            gains[node] = np.concatenate([gains[source] for source in node.inputs])[routed]
            ranges.join(links)
            families.join(links)
        elif isinstance(node.op, ops.Eltwise | ops.GlobalPool) and not is_product(node.op):
            gains[node] = gains[node.input]
            equal.append((gains[node], gains[node.inputs[-1]]))
            families.join(links)
        else:
            gains[node] = np.arange(count, count + node.channels)
            count += node.channels
        fixed = node in ends or isinstance(node.op, ops.Input)
        pinned = gains[node] if fixed else gains[node][unit.get(node, slice(0))]
        equal.append((pinned, np.full_like(pinned, UNIT_GAIN)))
    sets = DisjointSets(count)
    for first, second in equal:
        sets.join(zip(first.tolist(), second.tolist(), strict=True))
    names = sets.names()
    return Ties(
        {node: names[indexes] for node, indexes in gains.items()},
        count,
        {node: nodes[ranges.find(position[node])] for node in nodes},
        {node: nodes[families.find(position[node])] for node in nodes},
        [[names[gains[x]] for x in (n, *n.inputs)] for n in nodes if is_product(n.op)],
    )
