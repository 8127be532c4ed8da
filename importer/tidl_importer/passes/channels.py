"""Channel and node counts that the device refuses: too few, too many or uneven."""

import math
from dataclasses import replace

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.device.forms import is_partition
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Uses, rule
from tidl_importer.passes.rearrange import is_flatten, joined_parts
from tidl_proto.net import MAX_LAYER_INPUTS
from tidl_sim.fixed import Array


def _pad_axis(values: Array, axis: int, length: int) -> Array:
    pads = [(0, length - size if i == axis else 0) for i, size in enumerate(values.shape)]
    return np.pad(values, pads)


def widened(node: Node, channels: int, uses: Uses, shared: bool = False) -> Node | None:
    """`node` with more channels at the end, made by the layers it already has.

    With `shared`, the caller vouches that every reader will take the wider node.
    """
    op = node.op
    if not shared and not uses.only_one(node):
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
    source = widened(node.input, channels, uses)
    return node.becomes(op, source) if source else None


@rule("one input channel made two, which the device needs; the second has zero weights")
def double_single_channel(node: Node, uses: Uses) -> Node | None:
    if not isinstance(op := node.op, ops.Conv) or op.inputs != 1:
        return None
    source = widened(node.input, 2, uses) or uses.shared.setdefault(
        ("twice", node.input), node.derive("twice", ops.Concat(), node.input, node.input)
    )
    return node.becomes(replace(op, weights=_pad_axis(op.weights, 1, 2)), source)


@rule(f"InnerProduct input padded with zeros to a multiple of {sizes.DENSE_ALIGNMENT}")
def align_dense_input(node: Node, uses: Uses) -> Node | None:
    if not isinstance(op := node.op, ops.Dense) or op.inputs % sizes.DENSE_ALIGNMENT == 0:
        return None
    joined = isinstance(node.input.op, ops.Concat)
    parts = joined_parts(node.input)
    aligned = [uses.shared.get(("aligned", x)) or _aligned(x, node, uses) for x in parts]
    wide = [x for x in aligned if x is not None]
    if len(wide) < len(parts):
        return None
    uses.shared |= {("aligned", x): new for x, new in zip(parts, wide, strict=True)}
    blocks = np.split(op.weights, np.cumsum([x.size for x in parts])[:-1], axis=1)
    weights = [_pad_axis(block, 1, x.size) for block, x in zip(blocks, wide, strict=True)]
    source = replace(node.input, inputs=tuple(wide), equals=None) if joined else wide[0]
    return node.becomes(replace(op, weights=np.concatenate(weights, axis=1)), source)


def _aligned(flat: Node, owner: Node, uses: Uses) -> Node | None:
    if flat.size % sizes.DENSE_ALIGNMENT == 0:
        return flat
    shared = uses.all(flat, lambda user: isinstance(user.op, ops.Dense))
    source = flat.input if is_flatten(flat) else flat
    area = source.size // source.channels
    step = sizes.DENSE_ALIGNMENT // math.gcd(area, sizes.DENSE_ALIGNMENT)
    channels = -(-source.channels // step) * step
    if source is flat:
        if isinstance(flat.op, ops.Dense):  # if others read it too, it is computed twice
            return widened(flat, channels, uses, shared=True)
        return _aligned_merge(flat, owner, uses)
    if len(source.shape) != 3:
        return None
    wide = None
    if channels > 2 and (shared or uses.only_one(flat)):
        wide = widened(source, channels, uses)
    if wide is None:
        sources = np.r_[np.arange(source.channels), [-1] * (channels - source.channels)]
        wide = owner.derive("widen", ops.Conv.selecting(sources, source.channels), source)
        wide = replace(wide, equals=source.equals)
    return flat.becomes(ops.flatten(wide.shape), wide)


def _aligned_merge(flat: Node, owner: Node, uses: Uses) -> Node | None:
    if not isinstance(flat.op, ops.Eltwise):
        return None
    wide = [x for x in (_aligned(x, owner, uses) for x in flat.inputs) if x]
    fits = len(wide) == len(flat.inputs) and len({x.shape for x in wide}) == 1
    return flat.becomes(flat.op, *wide) if fits else None


def _parts(total: int, limit: int, step: int = 1) -> list[slice]:
    """As few and as equal parts as possible, each but the last a multiple of `step`."""
    count = -(-total // max(limit // step * step, step))
    length = -(-total // (count * step)) * step
    return [slice(start, min(start + length, total)) for start in range(0, total, length)]


def _slices(source: Node, parts: list[slice], uses: Uses) -> list[Node]:
    return [
        uses.shared.setdefault(
            (source, part.start, part.stop),
            source.derive(f"from{part.start}", ops.Slice(part.start, part.stop), source),
        )
        for part in parts
    ]


@rule()
def slice_of_concat(node: Node, uses: Uses) -> Node | None:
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
def split_outputs(node: Node, uses: Uses) -> Node | None:
    if not isinstance(op := node.op, ops.Conv | ops.Deconv | ops.Dense):
        return None
    if op.groups == 1:
        dense = isinstance(op, ops.Dense)
        limit = sizes.MAX_DENSE_NODES if dense else sizes.MAX_CHANNELS
        if op.outputs <= limit:
            return None
        parts = _parts(op.outputs, limit, sizes.DENSE_ALIGNMENT)
        pieces = [node.derive(f"out{p.start}", op.keeping(p), node.input) for p in parts]
        return node.becomes(ops.Concat(), *pieces)
    ins, outs = op.inputs // op.groups, op.outputs // op.groups
    limit = max(min(sizes.MAX_GROUPS, sizes.MAX_CHANNELS // max(ins, outs)), 1)
    if op.groups <= limit:
        return None
    groups = _parts(op.groups, limit)
    sources = _slices(node.input, [slice(g.start * ins, g.stop * ins) for g in groups], uses)
    pieces = [
        node.derive(
            f"out{g.start}", op.keeping(slice(g.start * outs, g.stop * outs), g.stop - g.start), x
        )
        for g, x in zip(groups, sources, strict=True)
    ]
    return node.becomes(ops.Concat(), *pieces)


@rule("too many inputs for one layer: split into parts that are added")
def split_inputs(node: Node, uses: Uses) -> Node | None:
    if not isinstance(op := node.op, ops.Conv | ops.Dense) or op.groups > 1:
        return None
    if isinstance(op, ops.Conv):
        if op.inputs <= sizes.MAX_CHANNELS or op.pool:
            return None
        sources = _slices(
            node.input, _parts(op.inputs, sizes.MAX_CHANNELS, sizes.DENSE_ALIGNMENT), uses
        )
    elif op.inputs <= sizes.MAX_DENSE_NODES:
        return None
    elif isinstance(node.input.op, ops.Concat):
        sources = list(node.input.inputs)
    elif is_flatten(node.input) and (source := node.input.input).channels > 1:
        area = source.size // source.channels
        step = sizes.DENSE_ALIGNMENT // math.gcd(area, sizes.DENSE_ALIGNMENT)
        parts = _parts(source.channels, sizes.MAX_DENSE_NODES // area, step)
        if area * step > sizes.MAX_DENSE_NODES or len(parts) > MAX_LAYER_INPUTS:
            return None
        sources = [
            x.derive("flatten", ops.flatten(x.shape), x) for x in _slices(source, parts, uses)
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
def partial_slice_as_selection(node: Node, uses: Uses) -> Node | None:
    if not isinstance(op := node.op, ops.Slice) or op.axis or len(node.shape) not in (1, 3):
        return None
    source = node.input
    siblings = [x for x in uses.of(source) if x and isinstance(x.op, ops.Slice) and not x.op.axis]
    if is_partition(siblings) or (len(node.shape) == 3 and source.channels > sizes.MAX_CHANNELS):
        return None
    if isinstance(source.op, ops.Conv | ops.Dense) and source.op.groups == 1:
        return node.becomes(source.op.keeping(slice(op.start, op.stop)), *source.inputs)
    if source.channels > sizes.MAX_DENSE_NODES:
        return None
    pick = ops.Conv.selecting(np.arange(op.start, op.stop), source.channels)
    return node.becomes(pick if len(node.shape) == 3 else ops.Dense(pick.weights), source)
