"""Curves in the forms that the device's two records of ramps can take."""

import math
from dataclasses import replace

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.device.ramps import most_ramp_channels
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.legalise.channels import channel_parts, channel_slices, widened
from tidl_importer.passes.tracing import flattened, is_flatten

# With 4 fitted ramps, SiLU's error is about that of rounding its result to a byte.
_RAMPS = 4
# On a 1x1 map more cost next to no time, and there an error is shared by every pixel that it gates.
_RAMPS_FOR_ONE_PIXEL = 8


@rule("activation followed by ramps that are fitted to the samples", exact=False)
def curve_as_ramps(node: Node, context: Context) -> Node | None:
    """Before:  y = Curve(x)
    After:   y = Curve(x), to be lowered as a weighted sum of ReLU6(slope * x + bias)
    """
    if not isinstance(op := node.op, ops.Curve) or op.ramps or len(node.shape) not in (1, 3):
        return None
    ramps = _RAMPS
    if node.shape[1:] == (1, 1):  # as many as need no further records
        parts = math.ceil(node.channels * _RAMPS / sizes.MAX_CHANNELS)
        room = sizes.MAX_CHANNELS // math.ceil(node.channels / parts)
        ramps = min(room, _RAMPS_FOR_ONE_PIXEL)
    return node.becomes(replace(op, ramps=ramps), node.input)


@rule()
def curve_on_map(node: Node, context: Context) -> Node | None:
    """Give a curve a map where there is one: on a vector, ramps need two full matrices.

    Before:  y = Curve(Flatten(x))         y = Reshape(Curve(v), Nx1x1)
    After:   y = Flatten(Curve(x))         y = Curve(Reshape(v, Nx1x1))

    An InnerProduct of a flattened 1x1 map counts too, since it can become a convolution.
    """
    if isinstance(node.op, ops.Reshape) and node.shape[1:] == (1, 1):
        curve = node.input
        if not isinstance(curve.op, ops.Curve) or len(curve.shape) != 1:
            return None
        column = curve.derive("column", node.op, curve.input)
        return replace(curve, inputs=(column,), equals=node.equals)
    if not isinstance(node.op, ops.Curve) or len(node.shape) != 1:
        return None
    source = node.input
    if is_flatten(source) and len(source.input.shape) == 3:
        return replace(flattened(node.becomes(node.op, source.input), node), equals=node.equals)
    if not _comes_from_column(source):
        return None
    column = node.derive("column", ops.Reshape((node.size, 1, 1)), source)
    return replace(flattened(node.becomes(node.op, column), node), equals=node.equals)


def _comes_from_column(vector: Node) -> bool:
    while isinstance(vector.op, ops.Dense):
        vector = vector.input
    return is_flatten(vector) and vector.input.shape[1:] == (1, 1)


@rule("too many channels for one layer of ramps: split into parts that are joined again")
def split_curve(node: Node, context: Context) -> Node | None:
    """Before:  y = Curve(x)
    After:   y = Concat(Curve(x[:n]), Curve(x[n:]))
    """
    if not isinstance(op := node.op, ops.Curve) or not op.ramps:
        return None
    limit = most_ramp_channels(node)
    if node.channels * op.ramps <= limit:
        return None
    parts = channel_parts(node.channels, limit // op.ramps, sizes.DENSE_ALIGNMENT)
    sources = channel_slices(node.input, parts, context)
    pieces = [node.derive(f"out{p.start}", op, x) for p, x in zip(parts, sources, strict=True)]
    return node.becomes(ops.Concat(), *pieces)


@rule()
def widen_curve(node: Node, context: Context) -> Node | None:
    """A convolution needs two input channels, and an InnerProduct a multiple of 8.

    Before:  y = Curve(x)
    After:   y = the first channels of Curve(x with more channels)
    """
    if not isinstance(op := node.op, ops.Curve) or not op.ramps:
        return None
    source, is_map = node.input, len(node.shape) == 3
    alignment = sizes.DENSE_ALIGNMENT
    channels = max(node.channels, 2) if is_map else math.ceil(node.size / alignment) * alignment
    if channels == node.channels:
        return None
    # The layer before is computed twice if others read it too.
    wide = widened(source, channels, context, shared=not isinstance(source.op, ops.Input))
    if wide is None and is_map:
        wide = node.derive("twice", ops.Concat(), source, source)
    if wide is None:
        return None
    first = ops.Conv.selecting(np.arange(node.channels), channels)
    return node.becomes(
        first if is_map else ops.Dense(first.weights), node.derive("wide", op, wide)
    )
