"""Channel and node counts that the device refuses: too few, too many or uneven."""

import math
from dataclasses import replace

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.device.forms import is_partition
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.tracing import is_flatten, joined_parts
from tidl_proto.net import MAX_LAYER_INPUTS
from tidl_sim.fixed import Array


def _pad_axis(values: Array, axis: int, length: int) -> Array:
    pads = [(0, length - size if i == axis else 0) for i, size in enumerate(values.shape)]
    return np.pad(values, pads)


def widened(node: Node, channels: int, context: Context, shared: bool = False) -> Node | None:
    """`node` with more channels at the end, made by the layers it already has.

    With `shared`, the caller vouches that every reader will take the wider node.
    """
    op = node.op
    if not shared and not context.read_once(node):
        return None
    if isinstance(op, ops.Input):
        return replace(node, op=replace(op, dims=(2, *op.dims[1:]))) if channels == 2 else None
    if isinstance(op, ops.Conv | ops.Dense) and op.groups == 1:
        bias = None if op.bias is None else _pad_axis(op.bias, 0, channels)
        return replace(node, op=replace(op, weights=_pad_axis(op.weights, 0, channels), bias=bias))
    if isinstance(op, ops.Affine):
        slopes = None if op.slopes is None else _pad_axis(op.slopes, 0, channels)
        scale, shift = _pad_axis(op.scale, 0, channels), _pad_axis(op.biases, 0, channels)
        op = ops.Affine.of(channels, scale, shift, op.activation, slopes)
    elif not isinstance(op, ops.Pool | ops.GlobalPool):
        return None
    source = widened(node.input, channels, context)
    return node.becomes(op, source) if source else None


@rule("one input channel made two, which the device needs; the second has zero weights")
def double_single_channel(node: Node, context: Context) -> Node | None:
    """Give a convolution the two input channels that the device needs.

    Before:  y = Conv(x, W), where x has one channel
    After:   y = Conv(x and a second channel, W and zeros)
    """
    if not isinstance(op := node.op, ops.Conv) or op.inputs != 1:
        return None
    source = widened(node.input, 2, context) or context.shared.setdefault(
        ("twice", node.input), node.derive("twice", ops.Concat(), node.input, node.input)
    )
    return node.becomes(replace(op, weights=_pad_axis(op.weights, 1, 2)), source)


@rule(f"InnerProduct input padded with zeros to a multiple of {sizes.DENSE_ALIGNMENT}")
def align_dense_input(node: Node, context: Context) -> Node | None:
    """Lengthen an InnerProduct's input to a multiple of 8, in the layer that makes it if possible.

    Before:  y = Dense(Dense(x, 5 outputs), W)
    After:   y = Dense(Dense(x, 8 outputs), W and three columns of zeros)
    """
    if not isinstance(op := node.op, ops.Dense) or op.inputs % sizes.DENSE_ALIGNMENT == 0:
        return None
    joined = isinstance(node.input.op, ops.Concat)
    parts = joined_parts(node.input)
    aligned = [context.shared.get(("aligned", x)) or _aligned(x, node, context) for x in parts]
    wide = [x for x in aligned if x is not None]
    if len(wide) < len(parts):
        return None
    context.shared |= {("aligned", x): new for x, new in zip(parts, wide, strict=True)}
    blocks = np.split(op.weights, np.cumsum([x.size for x in parts])[:-1], axis=1)
    weights = [_pad_axis(block, 1, x.size) for block, x in zip(blocks, wide, strict=True)]
    source = replace(node.input, inputs=tuple(wide), equals=None) if joined else wide[0]
    return node.becomes(replace(op, weights=np.concatenate(weights, axis=1)), source)


def _aligning_step(source: Node) -> int:
    """The fewest channels whose values, flattened, are a multiple of the alignment."""
    return sizes.DENSE_ALIGNMENT // math.gcd(source.size // source.channels, sizes.DENSE_ALIGNMENT)


def _aligned(flat: Node, owner: Node, context: Context) -> Node | None:
    """The vector with enough values added at its end, or None if no layer can add them."""
    if flat.size % sizes.DENSE_ALIGNMENT == 0:
        return flat
    shared = context.all_readers(flat, lambda user: isinstance(user.op, ops.Dense))
    source = flat.input if is_flatten(flat) else flat
    step = _aligning_step(source)
    channels = math.ceil(source.channels / step) * step
    if source is flat:
        if isinstance(flat.op, ops.Dense):  # if others read it too, it is computed twice
            return widened(flat, channels, context, shared=True)
        return _aligned_merge(flat, owner, context)
    if len(source.shape) != 3:
        return None
    wide = None
    if channels > 2 and (shared or context.read_once(flat)):
        wide = widened(source, channels, context)
    if wide is None:
        wide = owner.derive(
            "widen", ops.Conv.selecting(np.arange(channels), source.channels), source
        )
        wide = replace(wide, equals=source.equals)
    return flat.becomes(ops.flatten(wide.shape), wide)


def _aligned_merge(flat: Node, owner: Node, context: Context) -> Node | None:
    if not isinstance(flat.op, ops.Eltwise):
        return None
    wide = [x for x in (_aligned(x, owner, context) for x in flat.inputs) if x]
    fits = len(wide) == len(flat.inputs) and len({x.shape for x in wide}) == 1
    return flat.becomes(flat.op, *wide) if fits else None


def channel_parts(total: int, limit: int, step: int = 1) -> list[slice]:
    """As few and as equal parts as possible, each but the last a multiple of `step`."""
    count = math.ceil(total / max(limit // step * step, step))
    length = math.ceil(total / (count * step)) * step
    return [slice(start, min(start + length, total)) for start in range(0, total, length)]


def channel_slices(source: Node, parts: list[slice], context: Context) -> list[Node]:
    return [
        context.shared.setdefault(
            (source, part.start, part.stop),
            source.derive(f"from{part.start}", ops.Slice(part.start, part.stop), source),
        )
        for part in parts
    ]


@rule()
def slice_of_concat(node: Node, context: Context) -> Node | None:
    """Take one part of a Concat from where it was made.

    Before:  y = Slice(Concat(a, b), b's channels)
    After:   y = b
    """
    if not isinstance(op := node.op, ops.Slice) or not isinstance(node.input.op, ops.Concat):
        return None
    if op.axis or node.input.op.axis:
        return None
    start = 0
    for part in node.input.inputs:
        if (start, start + part.channels) == (op.start, op.stop):
            return part
        start += part.channels
    return None


@rule("too many channels for one layer: split into parts that are joined again")
def split_outputs(node: Node, context: Context) -> Node | None:
    """Split a layer that has too many outputs or groups.

    Before:  y = Conv(x, 2,000 outputs)
    After:   y = Concat(Conv(x, the first 1,000), Conv(x, the other 1,000))
    """
    if not isinstance(op := node.op, ops.Conv | ops.Deconv | ops.Dense):
        return None
    if op.groups == 1:
        dense = isinstance(op, ops.Dense)
        limit = sizes.MAX_DENSE_NODES if dense else sizes.MAX_CHANNELS
        if op.outputs <= limit:
            return None
        parts = channel_parts(op.outputs, limit, sizes.DENSE_ALIGNMENT)
        pieces = [node.derive(f"out{p.start}", op.keeping(p), node.input) for p in parts]
        return node.becomes(ops.Concat(), *pieces)
    ins, outs = op.inputs // op.groups, op.outputs // op.groups
    limit = max(min(sizes.MAX_GROUPS, sizes.MAX_CHANNELS // max(ins, outs)), 1)
    if op.groups <= limit:
        return None
    groups = channel_parts(op.groups, limit)
    sources = channel_slices(
        node.input, [slice(g.start * ins, g.stop * ins) for g in groups], context
    )
    pieces = [
        node.derive(
            f"out{g.start}", op.keeping(slice(g.start * outs, g.stop * outs), g.stop - g.start), x
        )
        for g, x in zip(groups, sources, strict=True)
    ]
    return node.becomes(ops.Concat(), *pieces)


@rule("too many inputs for one layer: split into parts that are added")
def split_inputs(node: Node, context: Context) -> Node | None:
    """Split a layer that has too many inputs.

    Before:  y = Conv(x), where x has 2,000 channels
    After:   y = Conv(x's first 1,000) + Conv(x's other 1,000)
    """
    if not isinstance(op := node.op, ops.Conv | ops.Dense) or op.groups > 1:
        return None
    if isinstance(op, ops.Conv):
        if op.inputs <= sizes.MAX_CHANNELS or op.pool:
            return None
        sources = channel_slices(
            node.input, channel_parts(op.inputs, sizes.MAX_CHANNELS, sizes.DENSE_ALIGNMENT), context
        )
    elif op.inputs <= sizes.MAX_DENSE_NODES:
        return None
    elif isinstance(node.input.op, ops.Concat):
        sources = list(node.input.inputs)
    elif is_flatten(node.input) and (source := node.input.input).channels > 1:
        area, step = source.size // source.channels, _aligning_step(source)
        parts = channel_parts(source.channels, sizes.MAX_DENSE_NODES // area, step)
        if area * step > sizes.MAX_DENSE_NODES or len(parts) > MAX_LAYER_INPUTS:
            return None
        sources = [
            x.derive("flatten", ops.flatten(x.shape), x)
            for x in channel_slices(source, parts, context)
        ]
    else:
        return None
    blocks = np.split(op.weights, np.cumsum([x.channels for x in sources])[:-1], axis=1)
    linear = replace(op, activation=ops.Activation.NONE)
    pieces = [
        node.derive(f"in{i}", replace(linear, weights=block, bias=None if i else op.bias), x)
        for i, (block, x) in enumerate(zip(blocks, sources, strict=True))
    ]
    return node.becomes(ops.Eltwise(activation=op.activation), *pieces)


@rule("part of a tensor picked by a layer with weights")
def partial_slice_as_selection(node: Node, context: Context) -> Node | None:
    """Pick channels with weights, since a Slice record must write every part of its input.

    Before:  y = Slice(x, 2 to 5), and no Slice takes the rest
    After:   y = Conv(x, 1x1, a single 1 for each output), or x's own layer with only those outputs
    """
    if not isinstance(op := node.op, ops.Slice) or op.axis or len(node.shape) not in (1, 3):
        return None
    source = node.input
    siblings = [
        x for x in context.readers(source) if x and isinstance(x.op, ops.Slice) and not x.op.axis
    ]
    if is_partition(siblings) or (len(node.shape) == 3 and source.channels > sizes.MAX_CHANNELS):
        return None
    if isinstance(source.op, ops.Conv | ops.Dense) and source.op.groups == 1:
        return node.becomes(source.op.keeping(slice(op.start, op.stop)), *source.inputs)
    if source.channels > sizes.MAX_DENSE_NODES:
        return None
    pick = ops.Conv.selecting(np.arange(op.start, op.stop), source.channels)
    return node.becomes(pick if len(node.shape) == 3 else ops.Dense(pick.weights), source)
