"""Operators that TensorFlow and TFLite define alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tidl_importer.frontends.operators import layers, movement
from tidl_importer.frontends.operators.call import (
    CHANNELS_LAST,
    Call,
    Dilated,
    Operand,
    Order,
    Value,
)
from tidl_importer.ir import ops
from tidl_runtime.windows import Window, pair
from tidl_sim.fixed import Array


def input_channels(c: Call, layout: Order = CHANNELS_LAST) -> int:
    x = c.input()
    return c.map(x.source if isinstance(x, Dilated) else c.value(), layout).channels


def convolve(
    c: Call,
    op: ops.Conv,
    same: bool,
    layout: Order = CHANNELS_LAST,
    then: Callable[[Value], Operand] = lambda x: x,
) -> Operand | Dilated:
    x = c.input()
    if not isinstance(x, Dilated):
        window = op.window.same(layers.map_size(c, c.value(), layout)) if same else op.window
        return then(layers.on_map(c, replace(op, window=window), c.value(), layout))
    if same or x.convolve or op.window != Window(op.window.kernel):
        raise c.refuse("follows SpaceToBatchND, but is not a plain dilated convolution")

    def finish(crops: Array) -> Operand:
        window = layers.padded(
            c, replace(op.window, dilation=x.block), *(x.pads - crops).T.tolist()
        )
        return then(layers.on_map(c, replace(op, window=window), x.source, layout))

    return replace(x, convolve=finish)


def amounts(c: Call, index: int, axes: int) -> Array:
    """An input that gives (before, after) for each axis."""
    return np.array(c.integers(index, 2 * axes), np.int64).reshape(axes, 2)


def space_to_batch(c: Call) -> Dilated:
    return Dilated(c.value(), pair(c.integers(1, 2)), amounts(c, 2, 2))


def batch_to_space(c: Call) -> Operand:
    x = c.input()
    if not isinstance(x, Dilated) or not x.convolve or x.block != pair(c.integers(1, 2)):
        raise c.refuse("works across the batch, other than to end a dilated convolution")
    return x.convolve(amounts(c, 2, 2))


def deconvolve(
    c: Call,
    op: ops.Deconv,
    x: Value,
    output: Sequence[int],
    same: bool,
    layout: Order = CHANNELS_LAST,
) -> Value:
    """The transpose of a convolution whose input has the size `output`."""
    c.check_size(output)
    before = op.window.same(pair(output)).before if same else (0, 0)
    after = np.subtract(op.window.reach(layers.map_size(c, x, layout)), before) - pair(output)
    window = replace(op.window, before=before, after=pair(after))
    return layers.on_map(c, replace(op, window=window), x, layout)


def pool(
    c: Call, window: Window, same: bool, average: bool, layout: Order = CHANNELS_LAST
) -> Value:
    window = window.same(layers.map_size(c, c.value(), layout)) if same else window
    return layers.on_map(c, ops.Pool(window, average), c.value(), layout)


def resize(c: Call, nearest: bool) -> Value:
    x, output = c.value(), pair(c.integers(1, 2))
    size = layers.map_size(c, x, CHANNELS_LAST)
    c.check_size([*output, x.shape[-1]])
    corners, centres = c.get("align_corners", False), c.get("half_pixel_centers", False)
    if nearest:
        positions = [
            _nearest(n, count, corners, centres) for n, count in zip(size, output, strict=True)
        ]
    elif corners and centres:
        raise c.refuse("sets both align_corners and half_pixel_centers, which the format forbids")
    else:
        c.result_type = "float32"
        grid = ops.Grid.ALIGN_CORNERS if corners else ops.Grid.ASYMMETRIC
        positions = list(map((ops.Grid.HALF_PIXEL if centres else grid).positions, size, output))
    return layers.on_map(c, ops.Resize(*positions), x, CHANNELS_LAST)


def _nearest(size: int, count: int, corners: bool, centres: bool) -> Array:
    """In float32, as the runtimes work, since that decides the positions that fall on a border."""
    ratio = (size - 1) / (count - 1) if corners and count > 1 else size / max(count, 1)
    positions = (np.arange(count, dtype=np.float32) + (0.5 if centres else 0)) * np.float32(ratio)
    return np.asarray(np.floor(positions.astype(float) + (0.5 if corners else 0)).clip(0, size - 1))


def strided_slice(c: Call, masks_single: bool) -> Operand:
    """`masks_single`: begin_mask applies to a dropped axis too, in TFLite but not TensorFlow."""
    if c.get("ellipsis_mask", 0) or c.get("new_axis_mask", 0):
        raise c.refuse("uses an ellipsis or a new axis")
    x, starts = c.operand(), c.integers(1)
    stops, steps = c.integers(2, len(starts)), c.integers(3, len(starts))
    masks = [c.get(mask, 0) for mask in ("begin_mask", "end_mask", "shrink_axis_mask")]
    stop_is_offset = c.get("offset", False)
    ranges, dropped = {}, []
    for axis, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        open_start, open_end, single = (mask >> axis & 1 for mask in masks)
        length = x.shape[c.position(axis, x.ndim)]
        if open_start and (masks_single or not single):
            start = 0 if step > 0 else -1
        if single:
            ranges[axis] = slice(start, start + 1 or None)
            dropped.append(axis)
            continue
        if stop_is_offset:
            stop += start + length if start < 0 else start
            if open_end or start < -length or not 0 <= stop <= length:
                raise c.refuse("has an offset that leaves its input, where TFLite is undefined")
        ranges[axis] = slice(start, None if open_end else stop, step)
    return movement.drop_axes(c, movement.take(c, x, ranges), dropped)


def slice_(c: Call) -> Operand:
    x = c.operand()
    bounds = enumerate(zip(c.integers(1, x.ndim), c.integers(2, x.ndim), strict=True))
    ranges = {
        axis: slice(start, None if size < 0 else start + size) for axis, (start, size) in bounds
    }
    return movement.take(c, x, ranges)


def pack(c: Call) -> Operand:
    axis = c.get("axis", 0)
    return movement.concat(c, [movement.unsqueeze(c, x, [axis]) for x in c.operands()], axis)


def pad(c: Call, mode: str = "constant") -> Operand:
    value = c.number(2) if c.has(2) else 0
    return movement.pad(c, amounts(c, 1, c.operand().ndim), mode, value)


def gather(c: Call, axis: int) -> Operand:
    c.choice("batch_dims", 0)
    return movement.gather(c, axis)


def reduce(kind: str) -> Callable[[Call], Operand]:
    return lambda c: layers.reduction(c, kind, c.integers(1), c.get("keep_dims", False))


def split_evenly(c: Call) -> list[Operand]:
    return movement.split(c, c.operand(1), c.integer(0), [])


def split_by_sizes(c: Call) -> list[Operand]:
    return movement.split(c, c.operand(), c.integer(2), c.integers(1))
