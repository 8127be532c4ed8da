"""Chains of reshapes, slices, gathers, tiles and Concats that together pick values from one map.

Exporters spell one such layer in many ways, so the rules look only at where each value came from.
"""

from typing import NamedTuple

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.tracing import in_order, is_host
from tidl_runtime.windows import Window, pair
from tidl_sim.fixed import Array

# More channels than a few layers can hold are left for the host to move.
_MOST_WEIGHTS = 4 * sizes.MAX_CHANNELS**2


class _Picks(NamedTuple):
    """For each output channel: its source's channel, and the rows and columns that it reads."""

    channels: Array
    rows: Array
    columns: Array


@rule("slices, reshapes or repeats written as one convolution or resize")
def whole_chain_as_layer(node: Node, context: Context) -> Node | None:
    """Replace a chain at its end, where all of its steps make one layer.

    Before:  y = Concat(x[:, ::2, ::2], x[:, 1::2, ::2], x[:, ::2, 1::2], x[:, 1::2, 1::2])
    After:   y = Conv(x, 2x2, stride 2), with a single 1 in each output's kernel
    """
    if not _moves(node) or context.all_readers(node, _continues_chain):
        return None
    return _as_layer(node)


@rule("channel shuffle, space-to-depth or strided slice written as a convolution or resize")
def part_of_chain_as_layer(node: Node, context: Context) -> Node | None:
    """Replace the start of a chain that as a whole is no layer.

    Before:  y = Flatten(Reshape(Transpose(Reshape(x)))), a flattened channel shuffle
    After:   y = Flatten(Conv(x, 1x1)), with a single 1 in each output's kernel
    """
    return _as_layer(node) if _moves(node) else None


def _moves(node: Node) -> bool:
    moving = ops.Reshape | ops.Transpose | ops.Slice | ops.Concat
    return isinstance(node.op, moving) or is_host(node.op, "gather", "tile")


def _continues_chain(node: Node) -> bool:
    return _moves(node) and _origin(node, {}) is not node


def _origin(node: Node, chain: dict[Node, Node]) -> Node:
    """The one tensor that all of the node's values are from. `chain` collects the steps seen."""
    if not _moves(node):
        return node
    if node not in chain:
        first, *others = (_origin(x, chain) for x in node.inputs)
        chain[node] = first if all(other is first for other in others) else node
    return chain[node]


def _as_layer(node: Node) -> Node | None:
    shape, chain = node.shape[-3:], dict[Node, Node]()
    if len(shape) != 3 or node.size != np.prod(shape):
        return None
    source = _origin(node, chain)
    if source is node or len(source.shape) != 3:
        return None
    steps = [step for step, origin in chain.items() if origin is source and step is not source]
    if all(isinstance(step.op, ops.Slice | ops.Concat) for step in steps):
        return None  # the device has these slices and Concats
    indexes = {source: np.arange(source.size, dtype=np.int32).reshape(1, *source.shape)}
    for step in steps:
        indexes[step] = step.op.run(*(indexes[x] for x in step.inputs))
    index = indexes[node].reshape(shape)
    if node.size == source.size and in_order(index):
        return None
    if op := _layer(index, source):
        result = node.becomes(op, source)
    elif node.size != source.size and (op := _layer(index.transpose(2, 0, 1), source)):
        result = node.becomes(ops.Transpose((1, 2, 0)), node.derive("map", op, source))
    else:
        return None
    return result if shape == node.shape else node.becomes(ops.Reshape(node.shape), result)


def _layer(index: Array, source: Node) -> ops.Op | None:
    """Each output channel must be one input channel, sampled on a regular grid."""
    _, height, width = source.shape
    picks = _Picks(
        index[:, 0, 0] // (height * width), index[:, :, 0] // width % height, index[:, 0, :] % width
    )
    lines = picks.channels[:, None] * height + picks.rows
    if not np.array_equal(index, lines[:, :, None] * width + picks.columns[:, None, :]):
        return None
    return _resize(picks, source) or _convolution(picks, source)


def _resize(picks: _Picks, source: Node) -> ops.Resize | None:
    if not np.array_equal(picks.channels, np.arange(source.channels)):
        return None
    for lines, length in zip((picks.rows, picks.columns), source.shape[1:], strict=True):
        repeated = np.arange(length).repeat(max(lines.shape[1] // length, 1))
        regular = np.array_equal(lines[0], repeated) or _stride(lines) is not None
        if not regular or (lines != lines[0]).any():
            return None
    return ops.Resize(picks.rows[0].astype(float), picks.columns[0].astype(float))


def _convolution(picks: _Picks, source: Node) -> ops.Conv | None:
    down, across = _stride(picks.rows), _stride(picks.columns)
    outputs, top, left = len(picks.channels), picks.rows[:, 0], picks.columns[:, 0]
    if down is None or across is None or outputs * source.channels > _MOST_WEIGHTS:
        return None
    window = Window(pair((top.max() + 1, left.max() + 1)), (down, across))
    weights = np.zeros((outputs, source.channels, *window.kernel), np.float32)
    weights[np.arange(outputs), picks.channels, top, left] = 1
    size = (picks.rows.shape[1], picks.columns.shape[1])
    if window.output(source.shape[1:]) != size:
        window = window.giving(source.shape[1:], size)
    return ops.Conv(weights, window=window)


def _stride(lines: Array) -> int | None:
    """The even step between the lines, if a kernel can reach where each channel starts."""
    reach = int(lines[:, 0].max()) + 1
    if lines.shape[1] == 1:
        return reach if reach <= sizes.MAX_KERNEL else None
    step = int(lines[0, 1] - lines[0, 0])
    even = step > 0 and (np.diff(lines) == step).all()
    return step if even and reach <= max(step, sizes.MAX_KERNEL) else None
