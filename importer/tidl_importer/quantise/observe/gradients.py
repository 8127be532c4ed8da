"""Backpropagation through a legal graph, to learn which channels the outputs depend on."""

from collections.abc import Collection

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.quantise.ends import only_feeds_softmax
from tidl_sim.fixed import Array

# Rounding seldom lifts a class from below third place to the top.
_CONTENDERS = 3


def values_up_to(graph: Graph, inputs: list[Array], ends: Collection[Node]) -> dict[Node, Array]:
    values: dict[Node, Array] = {}
    for node, x in graph.walk(inputs):
        values[node] = x
        if all(end in values for end in ends):
            break
    return values


def squared_gradients(values: dict[Node, Array], probes: dict[Node, Array]) -> dict[Node, Array]:
    """Each channel's squared gradient, summed over frames and pixels, for these output errors.

    Places that a ReLU holds at its limit count for nothing. Nodes that lead to no probe are absent.
    """
    gradients = dict(probes)
    result = {}
    for node in reversed(values):
        if node not in gradients:
            continue
        op, gradient = node.op, gradients.pop(node)
        if isinstance(op, ops.Rescaled):
            gradient = op.activation.passing(gradient, values[node])
        axes = "nchw"[: gradient.ndim]
        result[node] = np.einsum(f"{axes},{axes}->c", gradient, gradient).astype(np.float64)
        if node.inputs and not all(isinstance(source.op, ops.Input) for source in node.inputs):
            assert isinstance(op, ops.InnerOp), f"{node} has no gradient"
            shares = op.gradients(gradient, values[node], *(values[x] for x in node.inputs))
        else:
            shares = [np.zeros_like(values[source]) for source in node.inputs]
        for source, share in zip(node.inputs, shares, strict=True):
            gradients[source] = gradients[source] + share if source in gradients else share
    return result


def probe(
    node: Node, graph: Graph, x: Array, picks_a_class: bool, random: np.random.Generator
) -> Array:
    """Random signs. Among classes the differences of the largest few matter most.

    Before a softmax, nothing else does.
    """
    signs = np.empty_like(x)
    signs[...] = random.integers(0, 2, x.shape) * 2 - 1
    if only_feeds_softmax(node, graph):
        signs[...] = 0
    elif not picks_a_class or node.size != node.channels or node.size < _CONTENDERS:
        return signs
    contenders = np.argsort(-x, axis=1)[:, :_CONTENDERS]
    chosen = random.standard_normal(contenders.shape) * np.sqrt(x.shape[1] / _CONTENDERS)
    np.put_along_axis(signs, contenders, chosen - chosen.mean(axis=1, keepdims=True), axis=1)
    return signs
