"""Rules that remove what does nothing, and say each remaining thing in one way."""

from dataclasses import replace

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_runtime.windows import pair


@rule()
def drop_no_op(node: Node, context: Context) -> Node | None:
    """Remove a layer that changes nothing.

    Before:  y = Concat(x), or Pad(x) by 0, or ReLU(x) where x is never negative
    After:   y = x
    """
    match op := node.op:
        case ops.Reshape() | ops.Slice():
            idle = node.shape == node.input.shape
        case ops.Concat():
            idle = len(node.inputs) == 1
        case ops.Pad():
            idle = not any(op.before + op.after)
        case ops.Clip():
            idle = op.high == np.inf and op.low <= (-np.inf if node.input.signed else 0)
        case ops.Affine():
            idle = op.is_linear and op.only_activates
        case _:
            idle = False
    return node.input if idle else None


@rule()
def merge_clips(node: Node, context: Context) -> Node | None:
    """Make one clip of two in a row.

    Before:  y = Clip(Clip(x, 0, inf), -inf, 6)
    After:   y = Clip(x, 0, 6)
    """
    if not isinstance(node.op, ops.Clip) or not isinstance(first := node.input.op, ops.Clip):
        return None
    low, high = max(first.low, node.op.low), min(first.high, node.op.high)
    return node.absorbing(node.input, ops.Clip(low, high)) if low < high else None


@rule()
def rectifier_as_affine(node: Node, context: Context) -> Node | None:
    """Write ReLU and ReLU6 as the activation of a scale by 1, which other rules can fuse.

    Before:  y = Clip(x, 0, 6)
    After:   y = Affine(x, scale 1, ReLU6)
    """
    if not isinstance(op := node.op, ops.Clip) or op.low != 0 or op.high not in (6, np.inf):
        return None
    activation = ops.Activation.RELU6 if op.high == 6 else ops.Activation.RELU
    return node.becomes(ops.Affine.of(node.channels, activation=activation), node.input)


@rule("clip written as a scaled ReLU or ReLU6")
def clip_as_affine(node: Node, context: Context) -> Node | None:
    """Write any other clip with the activations that the device has.

    Before:  y = Clip(x, a, b)
    After:   y = a + relu6((x - a) * k) / k, with k = 6 / (b - a)

    A clip with only one limit takes a ReLU.
    """
    if not isinstance(op := node.op, ops.Clip):
        return None
    if np.isfinite(op.high - op.low):
        start, scale, activation = op.low, 6 / (op.high - op.low), ops.Activation.RELU6
    else:
        start, scale = (op.low, 1) if np.isfinite(op.low) else (op.high, -1)
        activation = ops.Activation.RELU
    inner = ops.Affine.of(node.channels, scale, -start * scale, activation)
    clipped = node.derive("clip", inner, node.input)
    return node.becomes(ops.Affine.of(node.channels, 1 / scale, start), clipped)


@rule("EltWise coefficients moved onto its inputs")
def eltwise_coefficients(node: Node, context: Context) -> Node | None:
    """Move a sum's coefficients onto its inputs, where they can be folded.

    Before:  y = Eltwise(a, b, coefficients 1 and -2)
    After:   y = Eltwise(a, Affine(b, scale -2))
    """
    if not isinstance(node.op, ops.Eltwise) or not node.op.coefficients:
        return None
    scaled = (
        x if factor == 1 else node.derive(f"scale{i}", ops.Affine.of(x.channels, factor), x)
        for i, (x, factor) in enumerate(zip(node.inputs, node.op.coefficients, strict=True))
    )
    return node.becomes(replace(node.op, coefficients=()), *scaled)


@rule("softmax dropped before ArgMax, which it does not change")
def drop_softmax_before_argmax(node: Node, context: Context) -> Node | None:
    """Skip a softmax whose only use is to find its largest value.

    Before:  y = ArgMax(Softmax(x))
    After:   y = ArgMax(x)
    """
    if not isinstance(op := node.op, ops.ArgMax):
        return None
    match node.input.op:
        case ops.Softmax(axis) | ops.HostOnly("log-softmax", {"axis": axis}) if axis == op.axis:
            return node.becomes(op, node.input.input)
    return None


@rule()
def flatten_softmax(node: Node, context: Context) -> Node | None:
    """A softmax whose other axes all have length 1 is the device's flat one.

    Before:  y = Softmax(x), where x is 10x1x1
    After:   y = Reshape(Softmax(Flatten(x)), 10x1x1)
    """
    if not isinstance(node.op, ops.Softmax) or len(node.shape) == 1:
        return None
    if node.shape[node.op.axis] != node.size:
        return None
    flat = node.derive("flatten", ops.flatten(node.shape), node.input)
    probabilities = node.becomes(ops.Softmax(), flat)
    return node.derive("reshape", ops.Reshape(node.shape), probabilities)


@rule()
def argmax_over_channels(node: Node, context: Context) -> Node | None:
    """Stand a short vector on end, since the device's ArgMax works across channels.

    Before:  y = ArgMax(x), where x is a vector of 10
    After:   y = Reshape(ArgMax(Reshape(x, 10x1x1)))
    """
    if not isinstance(node.op, ops.ArgMax) or node.size != 1:
        return None
    if node.input.shape[1:] == (1, 1) or node.input.size > sizes.MAX_ARGMAX_CHANNELS:
        return None
    column = node.derive("column", ops.Reshape((node.input.size, 1, 1)), node.input)
    return node.derive("reshape", ops.Reshape(node.shape), node.becomes(ops.ArgMax(), column))


@rule("pooling over the whole map made global")
def whole_map_pool_as_global(node: Node, context: Context) -> Node | None:
    """Use global pooling where one window covers the map.

    Before:  y = Pool(x, 7x7 average), where x is 7x7
    After:   y = GlobalPool(x)

    A maximum whose window the device has stays as it is.
    """
    if not isinstance(op := node.op, ops.Pool) or node.shape[1:] != (1, 1):
        return None
    size, window = node.input.shape[1:], op.window
    if (np.subtract(window.kernel, window.before) < size).any():
        return None
    if op.average and tuple(int(factor[0]) for factor in op.divisors(size)) != size:
        return None
    if not op.average and max(window.kernel) <= sizes.MAX_SPAN:
        return None
    return node.becomes(ops.GlobalPool(op.average), node.input)


@rule()
def spatial_slice_as_crop(node: Node, context: Context) -> Node | None:
    """Write a slice of rows or columns as negative padding, which the next layer can take.

    Before:  y = x[:, 1:-2, :]
    After:   y = Pad(x, top -1, bottom -2)
    """
    if not isinstance(op := node.op, ops.Slice) or len(node.shape) != 3 or op.axis == 0:
        return None
    along = np.eye(2, dtype=int)[op.axis - 1]
    after = op.stop - node.input.shape[op.axis]
    return node.becomes(ops.Pad(pair(-op.start * along), pair(after * along)), node.input)


@rule("padding or cropping merged into the next layer")
def merge_pad(node: Node, context: Context) -> Node | None:
    """Let a layer's own window do the padding or cropping before it.

    Before:  y = Conv(Pad(x, 1), padding 0)
    After:   y = Conv(x, padding 1)

    Refused where cropped values would come back in place of the second layer's zeros.
    """
    op = node.op
    if not node.inputs or not isinstance(pad := node.input.op, ops.Pad):
        return None
    if not isinstance(op, ops.Pad | ops.Conv | ops.Pool):
        return None
    own = op if isinstance(op, ops.Pad) else op.window
    first, second = np.array([pad.before, pad.after]), np.array([own.before, own.after])
    if ((first < 0) & (second > 0)).any():
        return None
    before, after = map(pair, first + second)
    source = node.input.input
    if isinstance(op, ops.Pad):
        return node.becomes(ops.Pad(before, after), source)
    window = replace(op.window, before=before, after=after)
    if isinstance(op, ops.Conv):
        return node.becomes(replace(op, window=window), source)
    # Zeros count toward an average, and can win a maximum only among negative values.
    inside = (first >= 0).all() and (first + second < window.kernel).all()
    if not inside or (source.signed and not op.average):
        return None
    counted_before, counted_after = map(pair, first + op.counted)
    return node.becomes(ops.Pool(window, op.average, (counted_before, counted_after)), source)


@rule()
def drop_idle_stride(node: Node, context: Context) -> Node | None:
    """Along an axis with one window the stride is never taken, so choose one that the device has.

    Before:  y = Conv(x, 3x3, stride 3), where x is 3x3; or Conv(x, 1x3, stride 1x2) on one row
    After:   y = Conv(x, 3x3, stride 1); or Conv(x, 1x3, stride 2x2)
    """
    op = node.op
    if not isinstance(op, ops.Conv | ops.Pool) or op.window.stride in sizes.CONV_STRIDES:
        return None
    size = node.input.shape[1:]
    output = op.window.output(size)
    taken = {stride for stride, count in zip(op.window.stride, output, strict=True) if count > 1}
    if len(taken) > 1:
        return None
    for stride in taken or (1, 2):
        window = replace(op.window, stride=(stride, stride))
        if window != op.window and window.output(size) == output:
            return node.becomes(replace(op, window=window), node.input)
    return None
