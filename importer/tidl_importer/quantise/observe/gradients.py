"""Backpropagation through a legal graph, to learn which channels the outputs depend on."""

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node, is_head
from tidl_sim.fixed import Array

# Rounding seldom lifts a class from below third place to the top.
_CONTENDERS = 3


def squared_gradients(
    graph: Graph, inputs: list[Array], weights: dict[Node, float], seed: int
) -> dict[Node, Array]:
    """Each channel's squared gradient, summed over frames and pixels, for a random output error.

    Places that a ReLU holds at its limit count for nothing.
    `weights` has the tensors where the net's real values end, and what each counts for.
    """
    random = np.random.default_rng(seed)
    values = {}
    for node, x in graph.walk(inputs):
        values[node] = x
        if weights.keys() <= values.keys():
            break
    gradients = {
        node: _probe(node, graph, values[node], random) * np.float32(weight)
        for node, weight in weights.items()
    }
    result = {}
    for node in reversed(values):
        if is_head(node):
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


def _probe(node: Node, graph: Graph, x: Array, random: np.random.Generator) -> Array:
    """Random signs. Before a softmax, only the differences among the largest few matter."""
    signs = np.empty_like(x)
    signs[...] = random.integers(0, 2, x.shape) * 2 - 1
    if node in graph.output_nodes or not all(
        isinstance(u.op, ops.Softmax) for u in graph.users[node]
    ):
        return signs
    contenders = np.argsort(-x, axis=1)[:, :_CONTENDERS]
    chosen = random.standard_normal(contenders.shape) * np.sqrt(x.shape[1] / _CONTENDERS)
    signs[...] = 0
    np.put_along_axis(signs, contenders, chosen - chosen.mean(axis=1, keepdims=True), axis=1)
    return signs
