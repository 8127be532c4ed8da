"""Operators that TensorFlow and TFLite define alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tidl_importer.frontends.operators import layers, movement, padding
from tidl_importer.frontends.operators.call import (
    CHANNELS_LAST,
    Call,
    Dilated,
    Operand,
    Order,
    Value,
)
from tidl_importer.ir import ops
from tidl_proto.operators import OperatorModel
from tidl_runtime.windows import Window, pair
from tidl_sim.fixed import Array

_KEEP_LAYOUT = (
    "add", "addv2", "sub", "mul", "div", "realdiv", "cast", "identity", "pad", "quantize",
    "dequantize",
)  # fmt: skip
# Keras pools a 1-D signal as a column, and convolves it as a row. The node stays a row.
_COLUMN: Order = (2, 1, 0)


def is_channels_last(file: OperatorModel, name: str) -> bool:
    """A model that was converted from PyTorch or ONNX starts by moving its channels last."""
    same_layout = {name}
    for op in file.operators:
        if same_layout.isdisjoint(op.inputs):
            continue
        if op.kind.lower() == "transpose":
            return not np.array_equal(file.constants.get(op.inputs[-1], []), [0, 2, 3, 1])
        if op.kind.lower() not in _KEEP_LAYOUT:
            return op.attributes.get("data_format") != "NCHW"
        same_layout.update(op.outputs)
    return True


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
    x = c.value()
    if layout == CHANNELS_LAST and x.order == _COLUMN and x.node.shape[1] == 1:
        window, layout = Window(window.kernel[::-1], window.stride[::-1]), _COLUMN
    window = window.same(layers.map_size(c, x, layout)) if same else window
    return layers.on_map(c, ops.Pool(window, average), x, layout)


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
    x, starts = c.operand(), c.integers(1)
    stops, steps = c.integers(2, len(starts)), c.integers(3, len(starts))
    masks = [c.get(mask, 0) for mask in ("begin_mask", "end_mask", "shrink_axis_mask")]
    stop_is_offset = c.get("offset", False)
    ranges, dropped = {}, []
    x, axes = _sliced_axes(c, x, len(starts))
    for entry, axis in axes.items():
        start, stop, step = starts[entry], stops[entry], steps[entry]
        open_start, open_end, single = (mask >> entry & 1 for mask in masks)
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


def _sliced_axes(c: Call, x: Operand, entries: int) -> tuple[Operand, dict[int, int]]:
    """`x` with the slice's new axes, and the axis for each entry that is a range or an index."""
    ellipsis, new = (
        [entry for entry in range(entries) if c.get(mask, 0) >> entry & 1]
        for mask in ("ellipsis_mask", "new_axis_mask")
    )
    c.ignore("ellipsis_mask", "new_axis_mask")  # with no entries, they mean nothing
    new = [entry for entry in new if entry not in ellipsis]
    skipped = x.ndim + len(new) - entries
    if len(ellipsis) > 1 or skipped < -len(ellipsis):
        raise c.refuse(f"has {entries} ranges and {len(ellipsis)} ellipses for {x.ndim} axes")
    last_unmoved = min(ellipsis, default=entries)
    axes = {entry: entry if entry <= last_unmoved else entry + skipped for entry in range(entries)}
    x = movement.unsqueeze(c, x, [axes[entry] for entry in new])
    return x, {entry: axis for entry, axis in axes.items() if entry not in ellipsis + new}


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
    return padding.pad(c, amounts(c, 1, c.operand().ndim), mode, value)


def gather(c: Call, axis: int) -> Operand:
    c.choice("batch_dims", 0)
    return movement.gather(c, axis)


def reduce(kind: str) -> Callable[[Call], Operand]:
    return lambda c: layers.reduction(
        c, c.operand(), kind, c.integers(1), c.get("keep_dims", False)
    )


def split_evenly(c: Call) -> list[Operand]:
    return movement.split(c, c.operand(1), c.integer(0), [])


def split_by_sizes(c: Call) -> list[Operand]:
    return movement.split(c, c.operand(), c.integer(2), c.integers(1))


def tile(c: Call) -> Operand:
    return movement.tile(c, c.operand(), c.integers(1))


def broadcast_to(c: Call) -> Operand:
    return movement.expand(c, c.operand(), c.integers(1))


def fill(c: Call) -> Operand:
    c.ignore("index_type")
    return movement.expand(c, c.operand(1), c.integers(0))


def unpack(c: Call) -> list[Operand]:
    c.ignore("num")  # it counts the outputs
    return movement.unstack(c, c.get("axis", 0))


def batch_matmul(c: Call) -> Operand:
    return layers.matrix_product(c, c.get("adj_x", False), c.get("adj_y", False))


def log_softmax(c: Call) -> Value:
    return layers.softmax(c, c.value(), -1, logarithm=True)


def local_response_norm(c: Call, radius: int, bias: float, alpha: float, beta: float) -> Value:
    """Its alpha weighs the window's sum, where Caffe's and ONNX's weigh the mean."""
    size = 2 * radius + 1
    return layers.local_response_norm(c, CHANNELS_LAST, size, alpha=alpha * size, beta=beta, k=bias)
