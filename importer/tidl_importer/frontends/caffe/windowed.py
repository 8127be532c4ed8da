"""Caffe's layers that slide a window: convolutions, pooling and resizing."""

import math
from dataclasses import replace

import numpy as np

from tidl_importer.frontends.caffe.context import Context
from tidl_importer.frontends.model import make_node
from tidl_importer.ir import ops
from tidl_importer.ir.base import as_map, describe
from tidl_importer.ir.graph import Node
from tidl_proto.errors import InputError
from tidl_proto.net_checks import MAX_TENSOR_SIZE
from tidl_proto.prototxt import Message
from tidl_runtime.arrays import floats
from tidl_runtime.windows import Pair, Window, pair
from tidl_sim.fixed import Array


def _sizes(c: Context, p: Message, name: str, prefix: str, default: int | None) -> Pair:
    """`name`, once or for each axis, or else `prefix`_h and `prefix`_w."""
    values = p.integers(name)
    if p.has(f"{prefix}_h") or p.has(f"{prefix}_w"):
        if values:
            raise p.error(name, f"is given as well as {prefix}_h or {prefix}_w", "keep one form")
        values = [p.integer(f"{prefix}_{axis}", default) for axis in "hw"]
    values = values or [p.integer(name, default)]
    if len(values) > 2:
        raise c.refuse(f"has {len(values)} spatial axes, and we read two")
    if min(values) < (0 if prefix == "pad" else 1):
        raise InputError(c.layer.source, f"has a {prefix} of {min(values)}", "give a larger one")
    return values[0], values[-1]


def _window(c: Context, p: Message) -> Window:
    pad = _sizes(c, p, "pad", "pad", 0)
    kernel, stride = (
        _sizes(c, p, "kernel_size", "kernel", None),
        _sizes(c, p, "stride", "stride", 1),
    )
    return Window(kernel, stride, before=pad, after=pad)


def convolution(c: Context) -> list[Node]:
    """Convolution, its depthwise forks and Deconvolution. Each bottom gives a top."""
    bilinear = c.layer.message.child("convolution_param").child("weight_filler").text("type")
    p = c.parameters("convolution_param")
    window = replace(_window(c, p), dilation=_sizes(c, p, "dilation", "dilation", 1))
    channels, outputs = as_map(c.inputs[0].shape)[0], p.integer("num_output")
    groups = p.integer("group", channels if "depthwise" in c.layer.kind else 1)
    if c.axis(p.integer("axis", 1), c.inputs[0]) != 0:
        raise c.refuse("has its channels on an axis other than 1")
    if groups < 1 or channels % groups or outputs % groups:
        raise c.refuse(f"cannot split {channels} inputs and {outputs} outputs into {groups} groups")
    transposed = c.layer.kind == "deconvolution"
    major, minor = (channels, outputs) if transposed else (outputs, channels)
    shapes = [(major, minor // groups, *window.kernel), (outputs,)]
    filled = (
        _bilinear(window.kernel) if bilinear == "bilinear" and max(window.kernel) < 4096 else None
    )
    weights, *bias = c.blobs(*(shapes if p.flag("bias_term", True) else shapes[:1]), filled=filled)
    if transposed:
        by_input = weights.reshape(groups, channels // groups, -1, *window.kernel)
        weights = by_input.swapaxes(1, 2).reshape(outputs, -1, *window.kernel)
    op = (ops.Deconv if transposed else ops.Conv)(weights, *bias, groups=groups, window=window)
    return [c.add(op, x) for x in c.inputs]


def _bilinear(kernel: Pair) -> Array:
    factor = (kernel[1] + 1) // 2
    rows, columns = (1 - abs(np.arange(k) - (kernel[1] - 1) / 2) / factor for k in kernel)
    return floats(np.outer(rows, columns))


def pooling(c: Context) -> list[Node]:
    """Max pooling's second top, if it has one, holds the winners' places on the map."""
    pooled = _pooled(c)
    if len(c.layer.tops) != 2 or not isinstance(pooled.op, ops.Pool) or pooled.op.average:
        return [pooled]
    what = "the positions of max pooling's winners"
    op = ops.HostOnly("map argmax", {"window": pooled.op.window}, pooled.shape, what)
    return [pooled, make_node(c.layer.source, op, c.x, name=c.layer.tops[1])]


def _pooled(c: Context) -> Node:
    p = c.parameters("pooling_param")
    method = p.enum("pool", "MAX", "AVE", "STOCHASTIC")
    if method == "STOCHASTIC":
        raise c.refuse("is stochastic pooling, which we do not compute")
    rounds_up = [
        p.enum("round_mode", "CEIL", "FLOOR") == "CEIL",
        p.flag("ceil_mode", True),
        not p.flag("torch_pooling", False),
    ]
    if p.flag("global_pooling", False):
        if any(_sizes(c, p, "pad", "pad", 0)) or _sizes(c, p, "stride", "stride", 1) != (1, 1):
            raise c.refuse("is global pooling with a pad or a stride")
        return c.add(ops.GlobalPool(method == "AVE"))
    window, size = _window(c, p), as_map(c.x.shape)[1:]
    pads = (window.before, window.after)
    if all(rounds_up):
        # Caffe drops a last window that starts past the map only if the layer has padding.
        kept = replace(window, after=pair(np.subtract(window.stride, 1))).output(size)
        window = window.rounded_up(size)
        if not any(window.before) and kept != window.output(size):
            raise c.refuse(
                "has a last window that lies wholly outside its input, and Caffe fills that row"
                " or column with -3.4e38, NaN or 0",
                "add round_mode: FLOOR to drop it",
            )
    return c.add(ops.Pool(window, method == "AVE", pads))


def upsample(c: Context) -> Node:
    """The nearest-neighbour layer of the Darknet converters or, with two bottoms, SegNet's."""
    if len(c.inputs) == 2:
        return _unpool(c, *c.inputs)
    scale = c.parameters("upsample_param").integer("scale", 2)
    if not 1 <= scale**2 * c.x.size <= MAX_TENSOR_SIZE or scale < 1:
        raise c.refuse(f"has a scale of {scale}")
    return c.add(ops.Resize(*(np.arange(n * scale) // scale for n in as_map(c.x.shape)[1:])))


def _unpool(c: Context, values: Node, mask: Node) -> Node:
    p, size = c.parameters("upsample_param"), []
    if values.shape != mask.shape:
        raise c.refuse("has values and a mask of different shapes")
    for axis, length in zip("hw", as_map(values.shape)[1:], strict=True):
        scaled = length * p.integer(f"scale_{axis}", p.integer("scale", 2))
        scaled -= 1 if p.flag(f"pad_out_{axis}", False) else 0
        size.append(p.integer(f"upsample_{axis}", scaled))
    if p.has("upsample_h") != p.has("upsample_w"):
        raise c.refuse("has only one of upsample_h and upsample_w", "give both")
    pooled = mask.input.shape[1:] if isinstance(mask.op, ops.HostOnly) else size
    if math.prod(pooled) > math.prod(size):
        cause = f"has an output of {describe(tuple(size))}, smaller than the map that was pooled"
        raise c.refuse(cause, "set upsample_h and upsample_w to that map's size")
    op = ops.HostOnly("scatter", {"size": size}, (values.channels, *size), "max unpooling")
    return c.add(op, values, mask)


def interp(c: Context) -> Node:
    """The bilinear layer of DeepLab and PSPNet."""
    p, size = c.parameters("interp_param"), np.array(as_map(c.inputs[0].shape)[1:])
    if p.integer("pad_beg", 0) or p.integer("pad_end", 0):
        raise c.refuse("crops before it interpolates")
    if (p.has("zoom_factor") or p.has("shrink_factor")) and (p.has("height") or p.has("width")):
        raise c.refuse("has both a factor and a size", "keep one")
    output = (size - 1) // max(p.integer("shrink_factor", 1), 1) * p.integer("zoom_factor", 1) + 1
    output = np.array([p.integer("height", int(output[0])), p.integer("width", int(output[1]))])
    counts = pair(as_map(c.inputs[1].shape)[1:] if c.inputs[1:] else output)
    if not 1 <= min(counts) <= max(counts) <= 1 << 16:
        raise c.refuse(f"has an output of {counts[0]}x{counts[1]}")
    positions = map(ops.Grid.ALIGN_CORNERS.positions, size, counts)
    return c.add(ops.Resize(*positions), c.inputs[0])
