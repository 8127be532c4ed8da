"""Deconvolutions, from the device's one deconvolution: depthwise, 4x4, stride 2, pad 1."""

from dataclasses import replace

import numpy as np

from tidl_importer.device.forms import DOUBLING, deconvolution_fits
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_runtime.arrays import floats
from tidl_runtime.convolution import undilated
from tidl_runtime.windows import Window, pair
from tidl_sim.fixed import Array

# Taps of the device's deconvolution, along one axis.
_ZEROS_BETWEEN = (0, 1, 0, 0)
REPEAT = (0, 1, 1, 0)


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
    (stride, across), spaced = op.window.stride, node.input
    if stride != across or stride.bit_count() != 1:
        return None
    for step in range(1, stride.bit_length()):
        spaced = node.derive(f"x{2**step}", doubling(op.inputs, _ZEROS_BETWEEN), spaced)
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


def doubling(channels: int, taps: tuple[int, ...]) -> ops.Deconv:
    weights = each_channel(channels, np.outer(taps, taps))
    return ops.Deconv(weights, groups=channels, window=DOUBLING)


def each_channel(channels: int, kernel: Array) -> Array:
    return floats(np.tile(kernel, (channels, 1, 1, 1)))
