"""Selections, pooling and flattening that a neighbouring layer can do at no cost."""

from dataclasses import replace

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.fold.affine import is_open
from tidl_importer.passes.tracing import (
    is_flatten,
)
from tidl_runtime.arrays import floats
from tidl_runtime.windows import Window, pair


@rule("selection before it folded into its weights")
def fold_selection(node: Node, context: Context) -> Node | None:
    """A convolution that only picks values costs little or nothing inside the next one.

    Before:  y = Conv(x's channels in another order, W), or Conv(SpaceToDepth(x, 2), 3x3)
    After:   y = Conv(x, W with its inputs in x's order), or Conv(x, 6x6, stride 2)
    """
    if not isinstance(op := node.op, ops.Conv) or op.groups > 1:
        return None
    if not isinstance(first := node.input.op, ops.Conv) or not _only_picks(first):
        return None
    block, source = first.window.kernel, node.input.input
    tiles_map = source.shape[1:] == pair(np.multiply(node.input.shape[1:], block))
    if first.window != Window(block, block) or not tiles_map:
        return None
    own = op.window
    kernel, stride, before, after = (
        pair(np.multiply(block, lengths))
        for lengths in (own.kernel, own.stride, own.before, own.after)
    )
    small = stride in sizes.CONV_STRIDES and max(kernel) < sizes.MAX_KERNEL
    if block != (1, 1) and (own.dilation != (1, 1) or not small):
        return None
    saved = first.weights.size if context.read_once(node.input) else 0
    if op.outputs * first.inputs * kernel[0] * kernel[1] > op.weights.size + saved:
        return None
    weights = np.einsum("oihw,ijyx->ojhywx", op.weights, first.weights, optimize=True)
    weights = floats(weights).reshape(op.outputs, first.inputs, *kernel)
    window = Window(kernel, stride, own.dilation, before, after)
    return node.becomes(replace(op, weights=weights, window=window), source)


@rule("channel selection after it folded into its weights")
def fold_selection_backward(node: Node, context: Context) -> Node | None:
    """Let a convolution compute only the channels that are picked from it, in their order.

    Before:  y = the even channels of Conv(x, W)
    After:   y = Conv(x, the even rows of W)
    """
    if not isinstance(op := node.op, ops.Conv) or not isinstance(first := node.input.op, ops.Conv):
        return None
    if op.window != Window((1, 1)) or first.groups > 1 or not context.read_once(node.input):
        return None
    if op.outputs > op.inputs or not _only_picks(op):
        return None
    picks = op.weights[:, :, 0, 0]
    picked = first.keeping(picks.argmax(axis=1))
    zeroed = picked.followed_by(picks.max(axis=1), np.zeros(op.outputs, np.float32))
    return node.absorbing(node.input, zeroed)


def _only_picks(op: ops.Conv) -> bool:
    """Whether each output is one input value, or zero."""
    if op.groups > 1 or op.bias is not None or not is_open(op):
        return False
    taps = np.count_nonzero(op.weights.reshape(op.outputs, -1), axis=1)
    return bool(taps.max() == 1 and taps.sum() == np.count_nonzero(op.weights == 1))


@rule()
def fold_sparse_dense(node: Node, context: Context) -> Node | None:
    """Fold an InnerProduct with one weight in each column into the next.

    Before:  y = Dense(Dense(x, D), W), where D stands for a scale or for PReLU's slopes
    After:   y = Dense(x, W D)
    """
    op = node.op
    if not isinstance(op, ops.Dense) or not isinstance(first := node.input.op, ops.Dense):
        return None
    if not is_open(first):
        return None
    if np.count_nonzero(first.matrix, axis=0).max() > 1 or first.inputs > 2 * first.outputs:
        return None
    merged = ops.Dense.of(op.matrix @ first.matrix, op.biases + op.matrix @ first.biases)
    return node.becomes(replace(merged, activation=op.activation), node.input.input)


@rule("2x2 pooling fused into the convolution before")
def fuse_pooling(node: Node, context: Context) -> Node | None:
    """Let a convolution of stride 1 do the 2x2 pooling that is its only reader.

    Before:  y = Pool(Conv(x), 2x2, stride 2)
    After:   y = Conv(x, with pooling)
    """
    if not isinstance(op := node.op, ops.Pool) or not isinstance(conv := node.input.op, ops.Conv):
        return None
    window, size = op.window, node.input.shape[1:]
    halves = size == (2 * node.shape[1], 2 * node.shape[2])
    if (window.kernel, window.stride, window.before) != ((2, 2), (2, 2), (0, 0)) or not halves:
        return None
    if conv.pool or conv.window.stride != (1, 1) or not context.read_once(node.input):
        return None
    return node.absorbing(node.input, replace(conv, pool=op))


@rule()
def flatten_global_pooling(node: Node, context: Context) -> Node | None:
    """The device's global pooling writes a flat result itself.

    Before:  y = Flatten(GlobalPool(x))
    After:   y = GlobalPool(x, flat)
    """
    if not is_flatten(node) or not isinstance(op := node.input.op, ops.GlobalPool):
        return None
    if not context.all_readers(node.input, is_flatten):
        return None
    flat = replace(node.input, op=replace(op, flat=True))
    return context.shared.setdefault(("flat", node.input), flat)
