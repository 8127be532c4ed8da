"""Convolution windows that the device lacks, and padding and cropping on their own."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.device.forms import MAX_SPLIT_SPAN, window_fits
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_runtime.convolution import undilated
from tidl_runtime.windows import Pair, Window, pair

# Half of a net's records: more padding than these can add is refused.
MAX_PAD_CHAIN = 128
# Cropping 3 from both sides takes a 7x7 kernel, the largest usual one.
_CROP_STEP = 3


@rule("stride above 2 finished by a pooling layer that picks every n-th value")
def split_stride(node: Node, context: Context) -> Node | None:
    """Finish a stride that the device's convolution lacks by picking values.

    Before:  y = Conv(x, stride 4)
    After:   y = Pool(Conv(x, stride 2), 1x1, stride 2)
    """
    if not isinstance(op := node.op, ops.Conv) or op.window.stride in sizes.CONV_STRIDES:
        return None
    base = 1 if any(stride % 2 for stride in op.window.stride) else 2
    dense = replace(op, window=replace(op.window, stride=(base, base)))
    pick = ops.Pool(Window((1, 1), pair(np.floor_divide(op.window.stride, base))))
    return node.becomes(pick, node.derive("unstrided", dense, node.input))


@rule("dilation written out as zeros in the kernel")
def write_out_dilation(node: Node, context: Context) -> Node | None:
    """Write a dilation that the device lacks as zeros between the taps.

    Before:  y = Conv(x, 3x3, dilation 3)
    After:   y = Conv(x, 7x7)
    """
    if not isinstance(op := node.op, ops.Conv) or op.window.dilation == (1, 1):
        return None
    window = op.window
    regular = window.dilation[0] == window.dilation[1] in sizes.DILATIONS
    if regular and square_form(op, node.input.shape, range(1, sizes.MAX_SPAN + 1)):
        return None
    if max(window.span) > MAX_SPLIT_SPAN:
        return None
    plain = replace(window, kernel=window.span, dilation=(1, 1))
    weights = undilated(op.weights, window.dilation)
    return node.becomes(replace(op, weights=weights, window=plain), node.input)


@rule("kernel padded with zeros so that it is square and evenly padded")
def square_kernel(node: Node, context: Context) -> Node | None:
    """Fill a kernel with zeros until it is square, and padded alike on opposite sides.

    Before:  3x3, stride 2, padded by 1 at the bottom and right
    After:   5x5, stride 2, padded by 2 all round, with zeros in its first two rows and columns
    """
    if not isinstance(op := node.op, ops.Conv) or not _needs_shaping(op):
        return None
    height, width = op.window.kernel
    own = [height] if height == width else []
    form = square_form(op, node.input.shape, [*own, 1, 3, 5, 7, 2, 4, 6])  # odd ones are usual
    return node.becomes(form, node.input) if form else None


@rule("kernel padded with zeros so that it is evenly padded")
def even_out_padding(node: Node, context: Context) -> Node | None:
    """Where no square kernel up to 7x7 evens out the padding, take a larger or an oblong one.

    Before:  7x7, stride 2, padded by 2 at the top and left and by 3 at the bottom and right
    After:   9x9, stride 2, padded by 4 all round
    """
    if not isinstance(op := node.op, ops.Conv) or not _needs_shaping(op):
        return None
    lengths = range(1, sizes.MAX_SPAN + 1)
    kernels = [(9, 9), (8, 8), *sorted(product(lengths, lengths), key=max)]
    form = next(filter(None, (_form(op, node.input.shape, kernel) for kernel in kernels)), None)
    return node.becomes(form, node.input) if form and form.window != op.window else None


@rule("wide kernel split into shifted copies and a smaller kernel")
def split_wide_kernel(node: Node, context: Context) -> Node | None:
    """Copy each channel at two offsets along each axis, and give each copy a part of the kernel.

    Before:  y = Conv(x, 11x11)
    After:   y = Conv(four shifted copies of each channel of x, 7x7)

    The copies lose nothing on the device. They take as much of the padding as they can, so what the
    second layer pads is zero in every copy.
    """
    if not isinstance(op := node.op, ops.Conv) or op.window.dilation != (1, 1):
        return None
    window = op.window
    if not sizes.MAX_SPAN < max(window.kernel) <= MAX_SPLIT_SPAN:
        return None
    shift = np.clip(np.subtract(window.kernel, sizes.MAX_KERNEL), 0, sizes.MAX_PAD)
    kernel = pair(window.kernel - shift)
    offsets = list(product({0, int(shift[0])}, {0, int(shift[1])}))
    if op.inputs * len(offsets) > 4 * sizes.MAX_CHANNELS:
        return None
    copies = np.zeros((op.inputs, len(offsets), *(shift + 1)), np.float32)
    parts = np.zeros((*op.weights.shape[:2], len(offsets), *kernel), np.float32)
    remaining = op.weights.copy()
    for copy, (row, column) in enumerate(sorted(offsets)):
        taps = np.s_[:, :, row : row + kernel[0], column : column + kernel[1]]
        copies[:, copy, row, column] = 1
        parts[:, :, copy], remaining[taps] = remaining[taps], 0
    before, after = (pair(np.minimum(pads, shift)) for pads in (window.before, window.after))
    spread = ops.Conv(
        copies.reshape(-1, 1, *(shift + 1)),
        groups=op.inputs,
        window=Window(pair(shift + 1), before=before, after=after),
    )
    rest = replace(
        window,
        kernel=kernel,
        before=pair(np.subtract(window.before, before)),
        after=pair(np.subtract(window.after, after)),
    )
    smaller = replace(op, weights=parts.reshape(op.outputs, -1, *kernel), window=rest)
    return node.becomes(smaller, node.derive("copies", spread, node.input))


@rule("padding too wide for a convolution moved to layers of its own")
def peel_padding(node: Node, context: Context) -> Node | None:
    """Move padding that no kernel can hold out of the convolution.

    Before:  y = Conv(x, 3x3, padding 6)
    After:   y = Conv(Pad(x, 5), 3x3, padding 1)
    """
    if not isinstance(op := node.op, ops.Conv) or window_fits(op):
        return None
    window = op.window
    pads = np.array([window.before, window.after])
    kept = pair(pads.min(axis=0).clip(0, min(sizes.MAX_PAD, (min(window.span) - 1) // 2)))
    inner = replace(op, window=replace(window, before=kept, after=kept))
    if not window_fits(inner):
        return None
    before, after = map(pair, pads - kept)
    return node.becomes(inner, node.derive("pad", ops.Pad(before, after), node.input))


@rule("padding or cropping written as a convolution, since the device's Crop loses its Q")
def pad_as_convolution(node: Node, context: Context) -> Node | None:
    """Pad or crop with convolutions that only copy, as many as the amount needs.

    Before:  y = Pad(x, 6)
    After:   y = Conv(Conv(x, depthwise 1x1, padding 4), depthwise 1x1, padding 2)
    """
    if not isinstance(op := node.op, ops.Pad):
        return None
    pads, source = np.array([op.before, op.after]), node.input
    if np.abs(pads).max() > MAX_PAD_CHAIN * _CROP_STEP:
        return None
    while True:
        step = pads.clip(-_CROP_STEP, sizes.MAX_PAD)
        pads = pads - step
        copy = ops.Conv.copying(node.channels, *map(pair, step))
        if not pads.any():
            return node.becomes(copy, source)
        source = node.derive(f"step{np.abs(pads).max()}", copy, source)


def _needs_shaping(op: ops.Conv) -> bool:
    height, width = op.window.kernel
    return op.window.stride in sizes.CONV_STRIDES and (height != width or not window_fits(op))


def square_form(op: ops.Conv, source: ops.Shape, lengths: Iterable[int]) -> ops.Conv | None:
    return next(filter(None, (_form(op, source, (k, k)) for k in lengths)), None)


def _form(op: ops.Conv, source: ops.Shape, kernel: Pair) -> ops.Conv | None:
    """The same convolution with this kernel size and even padding, if there is one."""
    window, output = op.window, op.window.output(source[1:])
    extra = np.subtract(kernel, window.kernel)
    for leading in product(range(extra[0] + 1), range(extra[1] + 1)):
        pad = pair(window.before + np.multiply(leading, window.dilation))
        even = replace(window, kernel=kernel, before=pad, after=pad)
        if even.output(source[1:]) == output and window_fits(replace(op, window=even)):
            zeros = ((0, 0), (0, 0), *zip(leading, extra - leading, strict=True))
            return replace(op, weights=np.pad(op.weights, zeros), window=even)
    return None
