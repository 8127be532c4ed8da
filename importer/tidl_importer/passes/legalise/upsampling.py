"""Upsampling, from the device's one deconvolution: depthwise, 4x4, stride 2, pad 1."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tidl_importer.device.forms import DOUBLING, deconvolution_fits
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.legalise.edges import MAX_EDGE_CHANNELS, EdgeFilter, filter_with_edges
from tidl_runtime.arrays import floats
from tidl_runtime.convolution import undilated
from tidl_runtime.windows import Window, pair
from tidl_sim.fixed import Array

# Taps of the device's deconvolution, along one axis.
_ZEROS_BETWEEN = (0, 1, 0, 0)
_REPEAT = (0, 1, 1, 0)


@rule("deconvolution written in the device's 4x4 form")
def embed_deconvolution(node: Node, context: Context) -> Node | None:
    """Fill a smaller depthwise deconvolution with zeros to the device's.

    Before:  y = Deconv(x, depthwise 2x2, stride 2)
    After:   y = Deconv(x, depthwise 4x4, stride 2, padding 1)
    """
    if not isinstance(op := node.op, ops.Deconv) or deconvolution_fits(op):
        return None
    window, doubled = op.window, 2 * np.array(node.input.shape[1:])
    if not op.groups == op.inputs == op.outputs or window.stride != (2, 2):
        return None
    leading = 1 - np.array(window.before)
    trailing = 4 - leading - window.span
    if min(*leading, *trailing) < 0 or (doubled < node.shape[1:]).any():
        return None
    zeros = ((0, 0), (0, 0), *zip(leading, trailing, strict=True))
    embedded = replace(
        op, weights=np.pad(undilated(op.weights, window.dilation), zeros), window=DOUBLING
    )
    if pair(doubled) == node.shape[1:]:
        return node.becomes(embedded, node.input)
    crop = ops.Pad((0, 0), pair(node.shape[1:] - doubled))
    return node.becomes(crop, node.derive("doubled", embedded, node.input))


@rule("deconvolution written as zero insertion and a convolution")
def deconvolution_as_convolution(node: Node, context: Context) -> Node | None:
    """Space the input out with zeros, and convolve it with the kernel turned round.

    Before:  y = Deconv(x, W, stride 2)
    After:   y = Conv(x with a zero after each row and column, W flipped)
    """
    if not isinstance(op := node.op, ops.Deconv) or deconvolution_fits(op):
        return None
    spaced = _doubled(node, op.window.stride, _ZEROS_BETWEEN)
    if spaced is None:
        return None
    before = pair(np.subtract(op.window.span, op.window.before) - 1)
    window = Window(op.window.kernel, dilation=op.window.dilation, before=before)
    conv = ops.Conv(
        op.weights[:, :, ::-1, ::-1],
        op.bias,
        groups=op.groups,
        activation=op.activation,
        window=window.giving(spaced.shape[1:], node.shape[1:]),
    )
    return node.becomes(conv, spaced)


@rule("nearest-neighbour resizing written as a deconvolution or a stride")
def nearest_resize(node: Node, context: Context) -> Node | None:
    """Repeat values with the device's deconvolution, or pick them with a stride.

    Before:  y = Resize(x, nearest, by 4)
    After:   y = Deconv(Deconv(x)), each repeating every value 2x2 times
    """
    if not isinstance(op := node.op, ops.Resize):
        return None
    size = node.input.shape[1:]
    if _lies_on(op, size, lambda n, m: np.arange(m) * n // m):
        if all(n % m == 0 for n, m in zip(size, node.shape[1:], strict=True)):
            stride = pair(np.floor_divide(size, node.shape[1:]))
            return node.becomes(ops.Pool(Window((1, 1), stride)), node.input)
        if repeated := _repeated(node):
            return node.becomes(repeated.op, *repeated.inputs)
    return None


@rule("bilinear upsampling written as repetition and a filter")
def bilinear_resize(node: Node, context: Context) -> Node | None:
    """Interpolate by repeating each value and then smoothing.

    Before:  y = Resize(x, bilinear, by 2)
    After:   y = x repeated 2x2 times, under a 3x3 filter that treats the edge apart
    """
    if not isinstance(op := node.op, ops.Resize) or node.channels > MAX_EDGE_CHANNELS:
        return None
    repeated, size = _repeated(node), node.input.shape[1:]
    for grid in (ops.Grid.HALF_PIXEL, ops.Grid.ASYMMETRIC):
        if repeated and _lies_on(op, size, grid.positions):
            axis = _bilinear_filter(node.shape[1] // size[0], grid)
            filtered = filter_with_edges(node, repeated, axis, axis)
            return node.becomes(filtered.op, *filtered.inputs)
    return None


@rule("resizing replaced by the closest upsampling that the device has", exact=False)
def approximate_resize(node: Node, context: Context) -> Node | None:
    """Upsample on a grid that the device has, where the model's has no exact form.

    Before:  y = Resize(x, bilinear with aligned corners, by 2)
    After:   y = Resize(x, bilinear on half pixels, by 2), as in `bilinear_resize`

    With too many channels to treat the edge apart, it fades to zero.
    """
    if not isinstance(op := node.op, ops.Resize) or (repeated := _repeated(node)) is None:
        return None
    if not (op.rows % 1).any() and not (op.columns % 1).any():
        return node.becomes(repeated.op, *repeated.inputs)
    asymmetric = _lies_on(op, node.input.shape[1:], ops.Grid.ASYMMETRIC.positions)
    grid = ops.Grid.ASYMMETRIC if asymmetric else ops.Grid.HALF_PIXEL
    axis = _bilinear_filter(node.shape[1] // node.input.shape[1], grid)
    if node.channels <= MAX_EDGE_CHANNELS and not _lies_on(
        op, node.input.shape[1:], grid.positions
    ):
        filtered = filter_with_edges(node, repeated, axis, axis)
        return node.becomes(filtered.op, *filtered.inputs)
    taps = len(axis.everywhere)
    window = Window((taps, taps), before=(taps // 2,) * 2, after=(taps // 2,) * 2)
    weights = _each_channel(node.channels, axis.everywhere)
    return node.becomes(ops.Conv(weights, groups=node.channels, window=window), repeated)


def _lies_on(op: ops.Resize, size: ops.Shape, positions: Callable[[int, int], Array]) -> bool:
    return all(
        np.allclose(own.clip(0, n - 1), positions(n, len(own)).clip(0, n - 1), rtol=0, atol=1e-4)
        for own, n in zip((op.rows, op.columns), size, strict=True)
    )


def _bilinear_filter(factor: int, grid: ops.Grid) -> EdgeFilter:
    """Interpolation is repetition and then a box filter that repeats the edge."""
    if grid is ops.Grid.HALF_PIXEL:
        box = np.r_[0.5, np.ones(factor - 1), 0.5] / factor
        beyond = np.cumsum(box)[: factor // 2]  # the share that falls off the map, further in first
        return EdgeFilter(box, np.r_[0, beyond, beyond[-2::-1], 0], 1, 1)
    box = np.r_[np.zeros(factor - 1), np.ones(factor)] / factor
    return EdgeFilter(box, np.r_[np.zeros(factor - 1), np.arange(factor)[::-1] / factor], 0, 1)


def _repeated(node: Node) -> Node | None:
    factors, left = np.divmod(node.shape[1:], node.input.shape[1:])
    return None if left.any() or factors.max() < 2 else _doubled(node, pair(factors), _REPEAT)


def _doubled(node: Node, factors: tuple[int, int], taps: tuple[int, ...]) -> Node | None:
    """The node's input, doubled with these taps until it is `factors` times the size."""
    if factors[0] != factors[1] or factors[0].bit_count() != 1:
        return None
    x = node.input
    op = ops.Deconv(_each_channel(x.channels, np.array(taps)), groups=x.channels, window=DOUBLING)
    for step in range(1, factors[0].bit_length()):
        x = node.derive(f"x{2**step}", op, x)
    return x


def _each_channel(channels: int, taps: Array) -> Array:
    return floats(np.tile(np.outer(taps, taps), (channels, 1, 1, 1)))
