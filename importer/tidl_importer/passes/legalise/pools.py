"""Pooling that the device lacks, or has only by an assumed rule."""

from dataclasses import replace

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.legalise.edges import MAX_EDGE_CHANNELS
from tidl_runtime.windows import Window, pair

HALVING = Window((2, 2), (2, 2))


@rule("large pooling window done as 2x2 pooling and a smaller window")
def halve_first(node: Node, context: Context) -> Node | None:
    """Halve the map first, where a large window and its stride are both even.

    Before:  y = Pool(x, 4x4, stride 4)
    After:   y = Pool(Pool(x, 2x2, stride 2), 2x2, stride 2)
    """
    if not isinstance(op := node.op, ops.Pool):
        return None
    window, size = op.window, node.input.shape[1:]
    if max(window.stride) <= 2 and max(window.kernel) <= sizes.MAX_KERNEL:
        return None
    whole = max(window.giving(size, node.shape[1:]).after) <= 0 and not any(window.before)
    if not whole or any(n % 2 for n in window.kernel + window.stride):
        return None
    half = node.derive("half", ops.Pool(HALVING, op.average), node.input)
    rest = Window(pair(np.floor_divide(window.kernel, 2)), pair(np.floor_divide(window.stride, 2)))
    return node.becomes(ops.Pool(rest.giving(half.shape[1:], node.shape[1:]), op.average), half)


@rule("pooling stride above 2 done in steps")
def split_pool_stride(node: Node, context: Context) -> Node | None:
    """Finish a max pooling's long stride by picking values.

    Before:  y = Pool(x, 3x3, stride 4)
    After:   y = Pool(Pool(x, 3x3, stride 2), 1x1, stride 2)
    """
    if not isinstance(op := node.op, ops.Pool) or op.average:
        return None
    if max(op.window.stride) <= sizes.MAX_POOL_STRIDE:
        return None
    first = pair([next((f for f in (2, 3) if s % f == 0), 1) for s in op.window.stride])
    if first == (1, 1):
        return None
    rest = Window((1, 1), pair(np.floor_divide(op.window.stride, first)))
    window = replace(op.window, stride=first).giving(
        node.input.shape[1:], rest.reach(node.shape[1:])
    )
    return node.becomes(ops.Pool(rest), node.derive("first", ops.Pool(window), node.input))


@rule("wide max pooling done as two narrower ones")
def split_wide_max(node: Node, context: Context) -> Node | None:
    """The maximum of maxima covers a window that is too wide for one layer.

    Before:  y = Pool(x, 13x13)
    After:   y = Pool(Pool(x, 5x5), 9x9)
    """
    if not isinstance(op := node.op, ops.Pool) or op.average:
        return None
    window, size = op.window, node.input.shape[1:]
    if max(window.kernel) <= sizes.MAX_SPAN and max(window.before) <= sizes.MAX_PAD:
        return None
    window = window.giving(size, node.shape[1:])
    reach = np.minimum(np.subtract(window.kernel, 1), sizes.MAX_PAD)
    before, after = (np.clip(pads, 0, reach) for pads in (window.before, window.after))
    first = Window(pair(reach + 1), before=pair(before), after=pair(after))
    rest = replace(
        window,
        kernel=pair(window.kernel - reach),
        before=pair(window.before - before),
        after=pair(window.after - after),
    )
    return node.becomes(ops.Pool(rest), node.derive("first", ops.Pool(first), node.input))


@rule("1x1 convolution moved ahead of a wide average, which then has fewer channels")
def narrow_before_average(node: Node, context: Context) -> Node | None:
    """Swap the two where the average is too wide for one layer, or for an exact edge.

    Before:  y = Conv(Pool(x, 3x3 average), 1x1, 2,048 channels to 192)
    After:   y = Pool(Conv(x, 1x1), 3x3 average), and then the bias and the activation
    """
    op = node.op
    if not isinstance(op, ops.Conv) or not isinstance(pool := node.input.op, ops.Pool):
        return None
    if not pool.average or pool.window.stride != (1, 1) or not context.read_once(node.input):
        return None
    source = node.input.input
    has_edge = any(np.ptp(factors) for factors in pool.divisors(source.shape[1:]))
    most = MAX_EDGE_CHANNELS if has_edge else sizes.MAX_GROUPS
    if op.window != Window((1, 1)) or not op.outputs <= most < op.inputs:
        return None
    linear = replace(op, bias=None, activation=ops.Activation.NONE)
    average = replace(node.input, inputs=(node.derive("early", linear, source),), equals=None)
    return node.becomes(ops.Affine.of(op.outputs, 1, op.biases, op.activation), average)


@rule("average pooling written as a depthwise convolution")
def average_as_convolution(node: Node, context: Context) -> Node | None:
    """Average with a convolution, whose rounding TI's files verify.

    Before:  y = Pool(x, 3x3 average)
    After:   y = Conv(x, depthwise 3x3, every weight 1/9)

    An EdgeScale follows if the windows at the edge have smaller divisors.
    """
    if not isinstance(op := node.op, ops.Pool) or not op.average:
        return None
    rows, columns = op.divisors(node.input.shape[1:])
    usual = rows[len(rows) // 2], columns[len(columns) // 2]
    weights = np.full((node.channels, 1, *op.window.kernel), 1 / np.prod(usual), np.float32)
    conv = ops.Conv(weights, groups=node.channels, window=op.window)
    if (rows == usual[0]).all() and (columns == usual[1]).all():
        return node.becomes(conv, node.input)
    scale = ops.EdgeScale(usual[0] / rows, usual[1] / columns)
    return node.becomes(scale, node.derive("sum", conv, node.input))


@rule("global pooling of a large map begun with 2x2 pooling")
def shrink_global_pool(node: Node, context: Context) -> Node | None:
    """Halve a map that is too large for the device's global pooling.

    Before:  y = GlobalPool(x), where x is 100x100
    After:   y = GlobalPool(Pool(x, 2x2, stride 2))
    """
    if not isinstance(op := node.op, ops.GlobalPool):
        return None
    size = node.input.shape[1:]
    if size[0] * size[1] <= sizes.MAX_GLOBAL_POOL_AREA:
        return None
    half = pair([(n + 1) // 2 for n in size])
    window = HALVING.giving(size, half)
    first: ops.Op = ops.Pool(window, op.average)
    if op.average and any(window.after):  # the zeros past an odd edge must not dilute the mean
        share = half[0] * half[1] / (size[0] * size[1])
        weights = np.full((node.channels, 1, 2, 2), share, np.float32)
        first = ops.Conv(weights, groups=node.channels, window=window)
    return node.becomes(op, node.derive("half", first, node.input))
