"""Operators that move values. On constants they are computed here and now."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tidl_importer.frontends.operators.call import CHANNELS_FIRST, Call, Operand, Order, Value
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_sim.fixed import Array
from tidl_sim.windows import pair


def shape_of(c: Call) -> Array:
    return np.array(c.operand().shape, np.int64)


def reshape(c: Call, x: Operand, wanted: Sequence[int]) -> Operand:
    if not isinstance(x, Value):
        return x.reshape(wanted)
    dims = list(wanted)
    if x.batched and dims[:1] == [c.batch]:
        dims[0] = 1
    if dims.count(-1) == 1:
        dims[dims.index(-1)] = x.node.size // -math.prod(dims)
    if tuple(dims) == x.shape:
        return x
    batched = dims[:1] == [1] and len(dims) > 1
    if len(dims) == 4 and dims[:3] == [1, 1, 1] and x.node.size == x.node.channels:
        # A vector on its way back to being a channels-last map.
        return Value(c.add(ops.Reshape((dims[3], 1, 1)), x.node), (1, 2, 0))
    node = c.add(ops.Reshape(tuple(dims[batched:]) or (1,)), c.plain(x))
    if batched and _is_channels_last_map(node):
        return Value(c.add(ops.Transpose((2, 0, 1)), node), (1, 2, 0))
    return Value.of(node, batched)


def _is_channels_last_map(node: Node) -> bool:
    """Whether a map that was read channels last has its own size again, as after a shuffle."""
    first = node
    while isinstance(first.input.op, ops.Reshape | ops.Transpose):
        first = first.input
    turned = isinstance(first.op, ops.Transpose) and first.op.order == (1, 2, 0)
    return turned and first.shape == node.shape


def squeeze(c: Call, axes: Sequence[int]) -> Operand:
    x = c.operand()
    dropped = {axis % x.ndim for axis in axes} or {i for i, n in enumerate(x.shape) if n == 1}
    return reshape(c, x, [n for i, n in enumerate(x.shape) if i not in dropped])


def unsqueeze(c: Call, x: Operand, axes: Sequence[int]) -> Operand:
    return reshape(c, x, np.expand_dims(np.broadcast_to(0, x.shape), tuple(axes)).shape)


def transpose(c: Call, x: Operand, axes: Sequence[int]) -> Operand:
    axes = list(axes) or list(reversed(range(x.ndim)))
    if not isinstance(x, Value):
        return x.transpose(axes)
    if sorted(axis % x.ndim for axis in axes) != list(range(x.ndim)):
        raise c.refuse(f"has the axis order {axes} for a {x.ndim}-axis tensor")
    if x.batched and axes[0] != 0:
        return transpose(c, Value.of(c.add(ops.Reshape(x.shape), c.plain(x)), False), axes)
    return Value(x.node, tuple(c.axis(x, axis) for axis in axes[x.batched :]), x.batched)


def concat(c: Call, parts: Sequence[Operand], axis: int) -> Operand:
    values = [part for part in parts if isinstance(part, Value)]
    if not values:
        c.check_size([sum(math.prod(part.shape) for part in parts)])
        return np.concatenate([np.atleast_1d(np.asarray(part)) for part in parts], axis)
    if len(values) < len(parts):
        raise c.refuse("joins a constant to a tensor, which the device cannot do")
    first = values[0]
    nodes = (c.arranged(value, first.order) for value in values)
    return first.holding(c.add(ops.Concat(c.axis(first, axis)), *nodes))


def take(c: Call, x: Operand, ranges: dict[int, slice]) -> Operand:
    """A range along each of these axes."""
    for axis, wanted in ranges.items():
        start, stop, step = wanted.indices(x.shape[axis])
        index = (*[slice(None)] * (axis % x.ndim), wanted)
        if not isinstance(x, Value):
            x = x[index]
        elif (start, stop, step) != (0, x.shape[axis], 1):
            x = _take(c, x, c.axis(x, axis), range(start, stop, step))
    return x


def _take(c: Call, x: Value, axis: int, wanted: range) -> Value:
    if wanted.step == 1:
        return c.apply(ops.Slice(wanted.start, wanted.stop, axis), x)
    if axis == 0 and len(x.order) == 3:
        return c.apply(ops.Conv.selecting(np.array(wanted), x.node.channels), x)
    shape = (*x.node.shape[:axis], len(wanted), *x.node.shape[axis + 1 :])
    pick = partial(np.take, indices=np.array(wanted), axis=axis + 1)
    return c.apply(ops.HostOnly("a slice with a step", shape, pick), x)


def split(c: Call, x: Operand, axis: int, sizes: Sequence[int], count: int) -> list[Operand]:
    length = x.shape[axis]
    sizes = [length - sum(sizes) - 1 if n == -1 else n for n in sizes]
    sizes = sizes or [-(-length // count)] * min(count, length)
    bounds = pairwise(np.cumsum([0, *sizes]).tolist())
    return [take(c, x, {axis: slice(start, stop)}) for start, stop in bounds]


def gather(c: Call, axis: int) -> Operand:
    x, indices = c.operand(), c.constant(1)
    if not isinstance(x, Value):
        c.check_size([x.size // x.shape[axis], indices.size])
        return np.asarray(x.take(indices, axis))
    if indices.ndim == 0:
        index = int(indices) % x.shape[axis]
        one = take(c, x, {axis: slice(index, index + 1)})
        return reshape(c, one, np.delete(one.shape, axis).tolist())
    if indices.ndim != 1 or c.axis(x, axis) != 0 or len(x.order) != 3:
        raise c.refuse("gathers along an axis other than the channels")
    return c.apply(ops.Conv.selecting(indices % x.node.channels, x.node.channels), x)


def pad(c: Call, amounts: Array, mode: Any = "constant", value: float = 0) -> Operand:
    """`amounts` is axes x (before, after), and `mode` is numpy's."""
    x = c.operand()
    c.check_size(np.add(x.shape, amounts.sum(axis=1)).tolist())
    if not isinstance(x, Value):
        return np.pad(
            x, amounts, mode, **({"constant_values": value} if mode == "constant" else {})
        )
    if not amounts.any():
        return x
    if amounts[: x.batched].any():
        raise c.refuse("pads the batch, and the device takes one frame at a time")
    amounts = amounts[x.batched :][np.argsort(x.order)]
    if mode != "constant" or value or len(x.order) != 3:
        options: dict[str, Any] = {"constant_values": value} if mode == "constant" else {}
        function = partial(np.pad, pad_width=[(0, 0), *amounts], mode=mode, **options)
        kind = {"constant": f"padding with {value:g}", "edge": "edge padding"}.get(mode)
        shape = tuple(np.add(x.node.shape, amounts.sum(axis=1)).tolist())
        return c.apply(ops.HostOnly(kind or "mirror padding", shape, function), x)
    if amounts[0].any():
        sources = np.arange(-amounts[0, 0], x.node.channels + amounts[0, 1])
        c.check_size([len(sources), x.node.channels])
        x = c.apply(ops.Conv.selecting(sources, x.node.channels), x)
    return c.apply(ops.Pad(pair(amounts[1:, 0]), pair(amounts[1:, 1])), x)


def depth_to_space(c: Call, layout: Order, block: int, blocks_first: bool = True) -> Value:
    x = c.arranged(c.value(), layout)
    channels, height, width = x.shape[0] // block**2, *x.shape[1:]
    split_up = (block, block, channels) if blocks_first else (channels, block, block)
    order = (2, 3, 0, 4, 1) if blocks_first else (0, 3, 1, 4, 2)
    x = c.add(ops.Transpose(order), c.add(ops.Reshape((*split_up, height, width)), x))
    return Value(c.add(ops.Reshape((channels, height * block, width * block)), x), layout)


def space_to_depth(c: Call, layout: Order = CHANNELS_FIRST, block: int = 2) -> Value:
    x = c.arranged(c.value(), layout)
    channels, height, width = x.shape[0], x.shape[1] // block, x.shape[2] // block
    x = c.add(ops.Reshape((channels, height, block, width, block)), x)
    x = c.add(ops.Transpose((2, 4, 0, 1, 3)), x)
    return Value(c.add(ops.Reshape((channels * block**2, height, width)), x), layout)
