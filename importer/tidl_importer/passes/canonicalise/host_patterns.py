"""Layers that only the host has, where together with their neighbours they make a device layer."""

from dataclasses import replace

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.base import MAX_MAGNITUDE
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.tracing import is_host, rearranges
from tidl_runtime.windows import pair


@rule("padding that cannot win merged into max pooling")
def merge_lowest_pad(node: Node, context: Context) -> Node | None:
    """A pooling window's own padding never wins either.

    Before:  y = MaxPool(Pad(x, 1, with -inf), padding 0)
    After:   y = MaxPool(x, padding 1)
    """
    if not isinstance(op := node.op, ops.Pool) or op.average:
        return None
    if not is_host(pad := node.input.op, "pad") or pad.attributes["mode"] != "constant":
        return None
    source, amounts = node.input.input, np.array(pad.attributes["amounts"])
    if amounts[0].any() or not pad.attributes["value"] <= (-MAX_MAGNITUDE if source.signed else 0):
        return None
    before, after = amounts[1:].T + np.array([op.window.before, op.window.after])
    if (np.maximum(before, after) >= op.window.kernel).any():  # a window of nothing but padding
        return None
    return node.becomes(
        ops.Pool(replace(op.window, before=pair(before), after=pair(after))), source
    )


@rule("exponentials over their sum recognised as a softmax")
def spelled_softmax(node: Node, context: Context) -> Node | None:
    """Recognise a softmax that was exported step by step, with or without its maximum.

    Before:  e = exp(x - max(x)), y = e / sum(e)
    After:   y = Softmax(x)
    """
    if not is_host(node.op, "quotient") or not is_host(node.input.op, "exp"):
        return None
    powers, total = node.inputs
    if (axis := _reduced_axis(total, powers, "sum")) is None:
        return None
    x = powers.input
    if is_host(x.op, "difference") and _reduced_axis(x.inputs[1], x.input, "max") == axis:
        x = x.input
    return node.becomes(ops.Softmax(axis), x)


def _reduced_axis(node: Node, source: Node, function: str) -> int | None:
    """The one axis along which `node` reduces `source` with this function."""
    shape = node.shape
    while isinstance(node.op, ops.Reshape):  # the axis may have been dropped and put back
        node = node.input
    if not is_host(op := node.op, "reduce") or node.input is not source or node.shape != shape:
        return None
    axes = op.attributes["axes"]
    return int(axes[0]) if op.attributes["function"] == function and len(axes) == 1 else None


@rule("the input's mean and scale moved past a layer that only copies values")
def sink_input_affine(node: Node, context: Context) -> Node | None:
    """Let the host copy plain pixels, so that the device still gets them without rounding.

    Before:  y = MirrorPad(input * s + t)
    After:   y = MirrorPad(input) * s + t
    """
    if not _copies_values(node) or len(node.shape) == 1:
        return None
    scaled = node.input
    if not isinstance(op := scaled.op, ops.Affine) or not op.is_linear:
        return None
    source = scaled.input
    while _copies_values(source):
        source = source.input
    if not isinstance(source.op, ops.Input):
        return None
    labels = np.arange(scaled.channels).repeat(scaled.size // scaled.channels)
    channels = node.op.run(labels.reshape(1, *scaled.shape)).reshape(node.channels, -1)
    if any(
        (values[channels[:, 0]] != values[channels].T).any() for values in (op.scale, op.biases)
    ):
        return None
    moved = replace(node, inputs=(scaled.input,), equals=None)
    affine = op.at_channels(channels[:, 0])
    return replace(scaled, op=affine, inputs=(moved,), equals=node.equals)


def _copies_values(node: Node) -> bool:
    if is_host(op := node.op, "pad"):
        return bool(op.attributes["mode"] != "constant")
    return rearranges(node) or is_host(node.op, "gather", "tile")
