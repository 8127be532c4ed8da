"""Backpropagation through a legal graph, to learn which channels the outputs depend on."""

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.ir.weighted import per_channel
from tidl_importer.quantise.ties import is_head
from tidl_sim.convolution import Convolver, Deconvolver
from tidl_sim.fixed import Array
from tidl_sim.windows import channels_first, channels_last, padded, pair

# Rounding seldom lifts a class from below third place to the top.
_CONTENDERS = 3


def squared_gradients(
    graph: Graph, inputs: list[Array], weights: dict[Node, float], seed: int
) -> dict[Node, Array]:
    """Per channel, summed over the frames and the map, for a random direction at the outputs.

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
        gradient = _before_activation(node, gradients.pop(node), values[node])
        axes = "nchw"[: gradient.ndim]
        result[node] = np.einsum(f"{axes},{axes}->c", gradient, gradient).astype(np.float64)
        if node.inputs and not all(isinstance(source.op, ops.Input) for source in node.inputs):
            shares = _backward(node, gradient, values[node], [values[x] for x in node.inputs])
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


def _before_activation(node: Node, gradient: Array, result: Array) -> Array:
    op = node.op
    if isinstance(op, ops.Rescaled) and op.activation is not ops.Activation.NONE:
        gradient = gradient * (result > 0)
        if op.activation is ops.Activation.RELU6:
            gradient *= result < 6
    return gradient


def _backward(node: Node, gradient: Array, result: Array, inputs: list[Array]) -> list[Array]:
    op, x = node.op, inputs[0]
    match op:
        case ops.Conv():
            if op.pool:
                winners = op.linear(x)
                gradient = _through_pool(op.pool, gradient, winners, op.pool.run(winners))
            return [_through_convolution(op, gradient, x)]
        case ops.Deconv():
            window = op.window.giving(result.shape[2:], x.shape[2:])
            return [Convolver(op.weights, op.groups, window)(gradient)]
        case ops.Dense():
            return [gradient @ op.matrix]
        case ops.Affine():
            if op.slopes is not None:
                gradient = np.where(
                    op.linear(x) < 0, gradient * per_channel(op.slopes, x), gradient
                )
            return [gradient * per_channel(op.scale, x)]
        case ops.Eltwise() if op.combine is ops.Combine.MAX:
            return [gradient * (source == result) for source in inputs]
        case ops.Eltwise():
            return [gradient] * len(inputs)
        case ops.Pool():
            return [_through_pool(op, gradient, x, result)]
        case ops.GlobalPool():
            share = (
                np.ones_like(x)
                if op.average
                else (x == result.reshape(*x.shape[:2], 1, 1)).astype(np.float32)
            )
            return [
                share
                * (gradient.reshape(*x.shape[:2], 1, 1) / share.sum(axis=(2, 3), keepdims=True))
            ]
        case ops.Concat():
            return np.split(
                gradient, np.cumsum([source.shape[1] for source in inputs])[:-1], axis=1
            )
        case ops.Slice():
            whole = np.zeros_like(x)
            whole[:, op.start : op.stop] = gradient
            return [whole]
    return [gradient.reshape(x.shape)]


def _through_convolution(op: ops.Conv, gradient: Array, x: Array) -> Array:
    by_group = op.weights.reshape(op.groups, op.outputs // op.groups, -1, *op.window.kernel)
    weights = by_group.swapaxes(1, 2).reshape(op.inputs, -1, *op.window.kernel)
    return Deconvolver(weights, op.groups, op.window, pair(gradient.shape[2:]), pair(x.shape[2:]))(
        gradient
    )


def _through_pool(op: ops.Pool, gradient: Array, x: Array, result: Array) -> Array:
    window, output = op.window, pair(result.shape[2:])
    reach = window.reach(output)
    source = padded(channels_last(x), window.before, reach, x.dtype, -np.inf)
    spread, gradient, result = np.zeros_like(source), channels_last(gradient), channels_last(result)
    for row, column in np.ndindex(*window.kernel):
        tap = np.s_[:, row :: window.stride[0], column :: window.stride[1]]
        part = np.s_[:, : output[0], : output[1]]
        share = 1 / np.prod(window.kernel) if op.average else source[tap][part] == result
        spread[tap][part] += gradient * share
    return channels_first(
        padded(spread, pair(np.negative(window.before)), pair(x.shape[2:]), x.dtype)
    )
