"""Storing mixtures of a tensor's channels, where only full matrices write and read it.

A linear bottleneck's channels are much alike, so its readers need large weights that cancel, and
rounding those is costly. The writers can multiply by any matrix that the readers undo. The one
chosen evens out the spread of the values, and of the readers' weights, over all directions.

Rotating channels before rounding them is the idea of QuIP (2023) and QuaRot (2024).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.progress import Progress
from tidl_importer.quantise.observe.statistics import (
    FrameReader,
    Observed,
    Statistics,
    is_rounded,
    observe,
)
from tidl_importer.quantise.plan.extents import extent, is_plain_sum
from tidl_runtime.arrays import floats
from tidl_sim.fixed import Array

# The JSON beside the net holds each matrix, to this many decimals.
MAX_CHANNELS, _DECIMALS = 256, 3
# A matrix nearer to singular than this would not survive being rounded to those decimals.
_WORST_CONDITION = 1000
# The fewest distinct frames that leave two to hold out, and the most that are worth running.
_FRAMES = (8, 20)
# The exponent that shares the spread between the values and the readers' weights. A quarter
# would be even; the weights get more, since they cost more to round.
_TOWARD_WEIGHTS = 1 / 3


def choose_mixings(
    graph: Graph, read: FrameReader, total: int, progress: Progress
) -> dict[Node, Array]:
    """For each mixed tensor, the matrix that takes its stored channels to the model's."""
    streams = _streams(graph)
    if not streams or total < _FRAMES[0]:
        return {}
    count = min(total, _FRAMES[1])

    def read_some(frames: Sequence[int]) -> list[Array]:
        return read([frame * total // count for frame in frames])

    statistics = observe(graph, read_some, count, count, 0, progress)
    found = ((stream, _mixing_for(stream, graph, statistics)) for stream in streams)
    return {node: mixing for stream, mixing in found if mixing is not None for node in stream}


def _mixing_for(stream: list[Node], graph: Graph, statistics: Statistics) -> Array | None:
    """None where mixing does not help on the held-out frames."""
    readers = [user for node in stream for user in graph.users[node] if _is_full(user)]
    reading = np.sum([_reading(statistics.everything[node]) for node in readers], axis=0)
    # A mean can go into the readers' biases, unless they read padding.
    padded = any(isinstance(n.op, ops.Conv) and n.op.reads_padding(n.input.shape) for n in readers)
    seen = [statistics.everything[node] for node in stream]
    rows = [own.rows - floats(0 if padded else own.mean) for own in seen]
    fitting = len(statistics.split.fitting)
    fit, held_out = (
        np.concatenate([own[part].reshape(-1, own.shape[2]) for own in rows])
        for part in (slice(fitting), slice(fitting, None))
    )
    mixing = _balanced(fit, reading)
    if np.linalg.cond(mixing) > _WORST_CONDITION:
        return None
    before, after = (_noise(held_out, reading, m) for m in (np.eye(len(mixing)), mixing))
    return mixing if after < before else None


def mixed(graph: Graph, mixings: dict[Node, Array]) -> Graph:
    """The same function, with these tensors mixed."""

    def change(old: Node, node: Node) -> Node:
        op = node.op
        if not isinstance(op, ops.Weighted):
            return node
        if old.input in mixings:
            weights = np.tensordot(op.weights, floats(mixings[old.input]), (1, 0))
            op = replace(op, weights=np.ascontiguousarray(weights.transpose(0, 3, 1, 2)))
        if old in mixings:
            inverse = floats(np.linalg.inv(mixings[old]))
            op = replace(op, weights=np.tensordot(inverse, op.weights, 1), bias=inverse @ op.biases)
        return node if op is node.op else replace(node, op=op)

    return graph.map(change)


def _streams(graph: Graph) -> list[list[Node]]:
    """Tensors that sums join, and that nothing else needs a channel at a time."""
    stream_of: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        parts = node.inputs if is_plain_sum(node) else ()
        joined = list(dict.fromkeys([*(x for part in parts for x in stream_of[part]), node]))
        stream_of |= dict.fromkeys(joined, joined)
    return [
        stream
        for node, stream in stream_of.items()
        if node is stream[0]
        and 1 < node.channels <= MAX_CHANNELS
        and all(
            (is_plain_sum(member) or _writes_linearly(member))
            and member not in graph.output_nodes
            and all(is_plain_sum(user) or _is_full(user) for user in graph.users[member])
            for member in stream
        )
    ]


def _is_full(node: Node) -> bool:
    """Mixing would fill in a zero weight."""
    op = node.op
    return (
        isinstance(op, ops.Conv | ops.Dense)
        and op.groups == 1
        and is_rounded(node)
        and bool(op.weights.all())
    )


def _writes_linearly(node: Node) -> bool:
    op = node.op
    pools = isinstance(op, ops.Conv) and op.pool is not None
    # A signed result has had no ReLU.
    return _is_full(node) and node.signed and not pools


def _reading(seen: Observed) -> Array:
    """Inputs x inputs: how far a change of the inputs moves a layer's outputs in their ranges."""
    op = seen.node.op
    assert isinstance(op, ops.Weighted)
    reach = extent(seen, np.zeros(op.outputs)).reach
    rows = (op.weights / reach.reshape(-1, 1, 1, 1)).transpose(1, 0, 2, 3).reshape(op.inputs, -1)
    return np.asarray(rows @ rows.T / op.outputs)


def _balanced(values: Array, reading: Array) -> Array:
    count, channels = values.shape
    spread = _damped(values.T.astype(np.float64) @ values / count, 0.01 + 0.3 * channels / count)
    root = np.linalg.cholesky(spread)
    squares, directions = np.linalg.eigh(root.T @ _damped(reading, 0.01) @ root)
    # A cosine transform gives every stored channel an equal share of each direction.
    middles = np.arange(channels) + 0.5
    cosines = np.cos(np.pi / channels * np.outer(middles, middles))
    mixing = root @ directions * squares**-_TOWARD_WEIGHTS @ cosines
    return np.asarray((mixing / np.abs(mixing).max()).round(_DECIMALS))


def _damped(matrix: Array, doubt: float) -> Array:
    """A direction that the samples or the weights leave out must not be stretched without end."""
    diagonal = matrix.diagonal()
    return np.asarray(matrix + np.diag(doubt * (diagonal + 0.1 * diagonal.mean()) + 1e-30))


def _noise(values: Array, reading: Array, mixing: Array) -> float:
    """What rounding costs the readers, if each stored channel just fills its byte."""
    stored = np.abs(values @ floats(np.linalg.inv(mixing)).T).max(axis=0)
    return float(stored**2 @ np.einsum("ic,ic->c", mixing, reading @ mixing))
