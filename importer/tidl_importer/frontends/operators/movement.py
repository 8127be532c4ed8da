"""Operators that move values. On constants they are computed here and now."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tidl_importer.frontends.operators.call import (
    ACROSS_BATCH,
    CHANNELS_LAST,
    Call,
    Operand,
    Order,
    Value,
)
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_runtime.arrays import floats
from tidl_runtime.windows import pair
from tidl_sim.fixed import Array


def shape_of(c: Call) -> Array:
    return np.array(c.operand().shape, np.int64)


def reshape(c: Call, x: Operand, wanted: Sequence[int]) -> Operand:
    dims, size = list(wanted), math.prod(x.shape)
    if dims.count(-1) == 1 and 0 not in dims:
        dims[dims.index(-1)] = size // -math.prod(dims)
    if min(dims, default=0) < 0 or math.prod(dims) != size:
        cause = f"cannot make {list(wanted[:8])} of {list(x.shape)}"
        raise c.refuse(cause, "check the input's size and this layer")
    if not isinstance(x, Value):
        c.check_size(dims)
        return x.reshape(dims)
    if tuple(dims) == x.shape:
        return x
    if x.frames > 1 and dims[:1] != [x.frames]:
        raise c.refuse(ACROSS_BATCH, "export the model with a batch of 1")
    # With one frame, a first axis of length 1 can serve as the batch.
    frames = dims[0] if x.frames > 1 or (len(dims) > 1 and dims[0] == 1) else 0
    own = tuple(dims[1:] if frames else dims)
    if frames and len(own) == 3 and own[:2] == (1, 1) and x.node.size == x.node.channels:
        # A vector on its way back to being a channels-last map.
        return Value(c.add(ops.Reshape((own[2], 1, 1)), x.node), CHANNELS_LAST, frames)
    node = c.add(ops.Reshape(own or (1,)), c.plain(x))
    if frames and _is_channels_last_map(node):
        return Value(c.add(ops.Transpose((2, 0, 1)), node), CHANNELS_LAST, frames)
    return Value(node, tuple(range(len(own))), frames)


def _is_channels_last_map(node: Node) -> bool:
    """Whether a map that was read channels last has its own size again, as after a shuffle."""
    first = node
    while isinstance(first.input.op, ops.Reshape | ops.Transpose):
        first = first.input
    turned = isinstance(first.op, ops.Transpose) and first.op.order == (1, 2, 0)
    return turned and first.shape == node.shape


def drop_axes(c: Call, x: Operand, axes: Sequence[int]) -> Operand:
    dropped = {c.position(axis, x.ndim) for axis in axes}
    return reshape(c, x, [n for i, n in enumerate(x.shape) if i not in dropped])


def squeeze(c: Call, axes: Sequence[int]) -> Operand:
    x = c.operand()
    return drop_axes(c, x, axes or [i for i, n in enumerate(x.shape) if n == 1])


def unsqueeze(c: Call, x: Operand, axes: Sequence[int]) -> Operand:
    dims = list(x.shape)
    for axis in sorted(c.position(axis, x.ndim + len(axes)) for axis in axes):
        dims.insert(axis, 1)
    return reshape(c, x, dims)


def transpose(c: Call, x: Operand, axes: Sequence[int]) -> Operand:
    axes = [c.position(axis, x.ndim) for axis in axes] or list(reversed(range(x.ndim)))
    if sorted(axes) != list(range(x.ndim)):
        raise c.refuse(f"has the axis order {axes} for a {x.ndim}-axis tensor")
    if not isinstance(x, Value):
        return x.transpose(axes)
    if x.batched and axes[0] != 0:
        if x.frames > 1:
            raise c.refuse(ACROSS_BATCH)
        return transpose(c, Value.of(c.add(ops.Reshape(x.shape), c.plain(x)), frames=0), axes)
    own = axes[1:] if x.batched else axes
    return x.holding(x.node, tuple(c.axis(x, axis) for axis in own))


def concat(c: Call, parts: Sequence[Operand], axis: int) -> Operand:
    values = [part for part in parts if isinstance(part, Value)]
    if values and len(values) < len(parts):
        raise c.refuse("joins a constant to a tensor, which the device cannot do")
    parts = values or [np.atleast_1d(np.asarray(part)) for part in parts]
    if len({part.ndim for part in parts}) != 1:
        raise c.refuse("needs inputs that all have the same number of axes")
    axis = c.position(axis, parts[0].ndim)
    if len({(*part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}) != 1:
        raise c.refuse(f"cannot join {', '.join(str(list(part.shape)) for part in parts)}")
    if not values:
        c.check_size([sum(math.prod(part.shape) for part in parts)])
        return np.concatenate([np.asarray(part) for part in parts], axis)
    first = values[0]
    if any(value.frames != first.frames for value in values):
        raise c.refuse(ACROSS_BATCH)
    nodes = (c.arranged(value, first.order) for value in values)
    return first.holding(c.add(ops.Concat(c.axis(first, axis)), *nodes))


def take(c: Call, x: Operand, ranges: dict[int, slice]) -> Operand:
    """A range along each of these axes."""
    for given, wanted in ranges.items():
        axis = c.position(given, x.ndim)
        if wanted.step == 0:
            raise c.refuse("has a step of 0")
        picked = range(x.shape[axis])[wanted]
        if not isinstance(x, Value):
            x = x.take(np.array(picked, np.int64), axis)
        elif not picked:
            raise c.refuse(f"takes no values along axis {axis}")
        elif picked != range(x.shape[axis]):
            x = _take(c, x, c.axis(x, axis), picked)
    return x


def _take(c: Call, x: Value, axis: int, wanted: range) -> Value:
    if wanted.step == 1:
        return c.apply(ops.Slice(wanted.start, wanted.stop, axis), x)
    if axis == 0 and len(x.order) == 3:
        return _pick_channels(c, x, np.array(wanted))
    shape = (*x.node.shape[:axis], len(wanted), *x.node.shape[axis + 1 :])
    attributes = {"indices": np.array(wanted), "axis": axis}
    return c.apply(ops.HostOnly("gather", attributes, shape, "a slice with a step"), x)


def _pick_channels(c: Call, x: Value, sources: Array) -> Value:
    c.check_size([len(sources), x.node.channels])
    return c.apply(ops.Conv.selecting(sources, x.node.channels), x)


def split(c: Call, x: Operand, axis: int, sizes: Sequence[int]) -> list[Operand]:
    """One part for each output. With no `sizes` they are equal, but for a shorter last one."""
    length, count = x.shape[c.position(axis, x.ndim)], max(c.output_count, 1)
    sizes = sizes or [*[math.ceil(length / count)] * (count - 1), -1]
    rest = length - sum(n for n in sizes if n != -1)
    sizes = [rest if n == -1 else n for n in sizes]
    if len(sizes) != count or sum(sizes) != length or min(sizes) < 0:
        raise c.refuse(f"cannot split {length} values into {count} parts of {sizes[:8]}")
    bounds = pairwise(accumulate(sizes, initial=0))
    return [take(c, x, {axis: slice(start, stop)}) for start, stop in bounds]


def gather(c: Call, axis: int) -> Operand:
    x, listed = c.operand(), c.integers(1)
    length = x.shape[c.position(axis, x.ndim)]
    if not listed or not -length <= min(listed) <= max(listed) < length:
        raise c.refuse(f"has no indices, or some beyond an axis of {length} values")
    indices = np.reshape(listed, c.constant(1).shape) % length
    if not isinstance(x, Value):
        c.check_size([*x.shape[:axis], *indices.shape, *x.shape[axis:][1:]])
        return np.asarray(x.take(indices, axis))
    if indices.ndim == 0:
        return drop_axes(c, take(c, x, {axis: slice(int(indices), int(indices) + 1)}), [axis])
    if indices.ndim != 1 or c.axis(x, axis) != 0 or len(x.order) != 3:
        raise c.refuse("gathers along an axis other than the channels")
    return _pick_channels(c, x, indices)


def pad(c: Call, amounts: Array, mode: Any = "constant", value: float = 0) -> Operand:
    """`amounts` is axes x (before, after), and `mode` is numpy's. Negative amounts crop first."""
    x = c.operand()
    if not amounts.any():
        return x
    pairs = list(zip(x.shape, amounts.tolist(), strict=True))
    kept = [slice(max(-before, 0), n + min(after, 0)) for n, (before, after) in pairs]
    if any(part.start >= part.stop for part in kept):
        raise c.refuse("leaves nothing of its input to pad")
    c.check_size([n + before + after for n, (before, after) in pairs])
    if isinstance(x, Value) and x.batched and amounts[0].any():
        raise c.refuse("pads the batch, and the device takes one frame at a time")
    if isinstance(x, Value) and mode == "constant" and not value and len(x.order) == 3:
        return _pad_with_zeros(c, x, _by_node_axis(x, amounts))
    x, amounts = take(c, x, dict(enumerate(kept))), amounts.clip(0)
    options: dict[str, Any] = {"constant_values": value} if mode == "constant" else {}
    if not isinstance(x, Value):
        return np.pad(x.astype(np.result_type(x, value)), amounts, mode, **options).astype(x.dtype)
    if not amounts.any():
        return x
    amounts = _by_node_axis(x, amounts)
    attributes = {"amounts": amounts.tolist(), "mode": mode, "value": floats(value)}
    kinds = {"constant": f"padding with {value:g}", "edge": "edge padding", "wrap": "wrap padding"}
    shape = tuple(np.add(x.node.shape, amounts.sum(axis=1)).tolist())
    return c.apply(ops.HostOnly("pad", attributes, shape, kinds.get(mode, "mirror padding")), x)


def _by_node_axis(x: Value, rows: Array) -> Array:
    """From a row for each of the source's axes, a row for each of the node's."""
    return np.asarray((rows[1:] if x.batched else rows)[np.argsort(x.order)])


def _pad_with_zeros(c: Call, x: Value, amounts: Array) -> Value:
    if amounts[0].any():
        x = _pick_channels(c, x, np.arange(-amounts[0, 0], x.node.channels + amounts[0, 1]))
    return c.apply(ops.Pad(pair(amounts[1:, 0]), pair(amounts[1:, 1])), x)


def depth_to_space(c: Call, layout: Order, block: int, blocks_first: bool = True) -> Value:
    x = _blocked(c, layout, block)
    channels, height, width = x.shape[0] // block**2, *x.shape[1:]
    split_up = (block, block, channels) if blocks_first else (channels, block, block)
    order = (2, 3, 0, 4, 1) if blocks_first else (0, 3, 1, 4, 2)
    x = c.add(ops.Transpose(order), c.add(ops.Reshape((*split_up, height, width)), x))
    x = c.add(ops.Reshape((channels, height * block, width * block)), x)
    return c.value().holding(x, layout)


def space_to_depth(c: Call, layout: Order, block: int) -> Value:
    x = _blocked(c, layout, block)
    channels, height, width = x.shape[0], x.shape[1] // block, x.shape[2] // block
    x = c.add(ops.Reshape((channels, height, block, width, block)), x)
    x = c.add(ops.Transpose((2, 4, 0, 1, 3)), x)
    return c.value().holding(c.add(ops.Reshape((channels * block**2, height, width)), x), layout)


def _blocked(c: Call, layout: Order, block: int) -> Node:
    if block < 1:
        raise c.refuse(f"has a block size of {block}")
    return c.map(c.value(), layout)
