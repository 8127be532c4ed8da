"""How much noise in each channel costs at the outputs, as if all noises were independent."""

from typing import NamedTuple

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.ir.routing import routed_from
from tidl_importer.quantise.statistics import Observed
from tidl_importer.quantise.ties import is_head
from tidl_sim.fixed import Array


class Sensitivity(NamedTuple):
    """Per channel: the output error from unit noise before the activation; the variance after."""

    cost: dict[Node, Array]
    variance: dict[Node, Array]


def sensitivity(graph: Graph, observed: dict[Node, Observed]) -> Sensitivity:
    nodes = [node for node in graph.nodes if not is_head(node)]
    variance: dict[Node, Array] = {}
    for node in nodes:
        if node in observed:
            variance[node] = observed[node].variance_after + 1e-30
        else:
            variance[node] = np.concatenate([variance[x] for x in node.inputs])[routed_from(node)]
    cost = {node: np.zeros(node.channels) for node in nodes}
    for node in reversed(nodes):
        if node in graph.output_nodes or any(map(is_head, graph.users[node])):
            cost[node] += 1 / variance[node].sum()
        if node in observed:
            cost[node] *= observed[node].activity
            cost[node] += 1e-3 * cost[node].mean() + 1e-60
        for source, share in zip(node.inputs, _backward(node, cost[node]), strict=True):
            cost[source] += share
    return Sensitivity(cost, variance)


def _backward(node: Node, cost: Array) -> list[Array]:
    op, channels = node.op, [source.channels for source in node.inputs]
    if (routed := routed_from(node)) is not None:
        return np.split(np.bincount(routed, cost, sum(channels)), np.cumsum(channels)[:-1])
    if isinstance(op, ops.Weighted):
        energy = np.einsum("oihw,oihw->oi", op.weights, op.weights, dtype=np.float64)
        by_group = energy.reshape(op.groups, op.outputs // op.groups, -1)
        return [(cost.reshape(op.groups, 1, -1) @ by_group).ravel()]
    if isinstance(op, ops.GlobalPool):
        return [cost * node.size / node.input.size]
    return [cost] * len(channels)
