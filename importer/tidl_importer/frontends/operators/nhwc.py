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
from tidl_sim.fixed import Array
from tidl_sim.windows import Window, pair


def convolve(
    c: Call,
    op: ops.Conv,
    same: bool,
    layout: Order = CHANNELS_LAST,
    then: Callable[[Value], Operand] = lambda x: x,
) -> Operand | Dilated:
    x = c.inputs[0]
    if not isinstance(x, Dilated):
        window = op.window.same(layers.map_size(c, c.value(), layout)) if same else op.window
        return then(layers.on_map(c, replace(op, window=window), c.value(), layout))
    if same or x.convolve or op.window != Window(op.window.kernel):
        raise c.refuse("follows SpaceToBatchND, but is not a plain dilated convolution")

    def finish(crops: Array) -> Operand:
        before, after = map(pair, (x.pads - crops).T)
        window = replace(op.window, dilation=x.block, before=before, after=after)
        return then(layers.on_map(c, replace(op, window=window), x.source, layout))

    return replace(x, convolve=finish)


def space_to_batch(c: Call) -> Dilated:
    return Dilated(c.value(), pair(c.integers(1)), c.constant(2))


def batch_to_space(c: Call) -> Operand:
    x = c.inputs[0]
    if not isinstance(x, Dilated) or not x.convolve or x.block != pair(c.integers(1)):
        raise c.refuse("works across the batch, other than to end a dilated convolution")
    return x.convolve(c.constant(2))


def deconvolve(
    c: Call,
    op: ops.Deconv,
    x: Value,
    output: Sequence[int],
    same: bool,
    layout: Order = CHANNELS_LAST,
) -> Value:
    """The transpose of a convolution whose input has the size `output`."""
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
    x, output = c.value(), pair(c.integers(1))
    c.check_size([*output, x.shape[-1]])
    grid = ops.Grid.ALIGN_CORNERS if c.get("align_corners") else ops.Grid.ASYMMETRIC
    grid = ops.Grid.HALF_PIXEL if c.get("half_pixel_centers") else grid
    positions = list(map(grid.positions, layers.map_size(c, x, CHANNELS_LAST), output))
    if nearest:
        shift = 0 if grid is ops.Grid.ASYMMETRIC else 0.5
        positions = [np.floor(np.round(axis + shift, 6)) for axis in positions]
    return layers.on_map(c, ops.Resize(*positions), x, CHANNELS_LAST)


def strided_slice(c: Call) -> Operand:
    if c.get("ellipsis_mask") or c.get("new_axis_mask"):
        raise c.refuse("uses an ellipsis or a new axis")
    ranges, dropped = {}, []
    for axis, (start, stop, step) in enumerate(zip(*map(c.integers, (1, 2, 3)), strict=True)):
        open_start, open_end, single = (
            c.get(mask, 0) >> axis & 1 for mask in ("begin_mask", "end_mask", "shrink_axis_mask")
        )
        ranges[axis] = slice(None if open_start else start, None if open_end else stop, step)
        if single:
            ranges[axis] = slice(start, start + 1 or None)
            dropped.append(axis)
    part = movement.take(c, c.operand(), ranges)
    return movement.reshape(c, part, [n for i, n in enumerate(part.shape) if i not in dropped])


def slice_(c: Call) -> Operand:
    bounds = enumerate(zip(c.integers(1), c.integers(2), strict=True))
    ranges = {
        axis: slice(start, None if size < 0 else start + size) for axis, (start, size) in bounds
    }
    return movement.take(c, c.operand(), ranges)


def pack(c: Call) -> Operand:
    axis = c.get("axis", 0)
    return movement.concat(c, [movement.unsqueeze(c, x, [axis]) for x in c.operands()], axis)


def pad(c: Call) -> Operand:
    return movement.pad(c, c.constant(1), value=float(c.constant(2).item()) if c.has(2) else 0)


def reduce(kind: str) -> Callable[[Call], Operand]:
    return lambda c: layers.reduction(c, kind, c.integers(1), c.get("keep_dims", False))


def split_evenly(c: Call, count: int) -> list[Operand]:
    return movement.split(c, c.operand(1), c.integers(0)[0], [], count)


def split_by_sizes(c: Call) -> list[Operand]:
    return movement.split(c, c.operand(), c.integers(2)[0], c.integers(1), 0)
