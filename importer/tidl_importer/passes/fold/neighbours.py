"""Selections, pooling and flattening that a neighbouring layer can do at no cost."""

from dataclasses import replace

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.fold.affine import is_open
from tidl_importer.passes.tracing import (
    is_flatten,
)
from tidl_runtime.arrays import floats
from tidl_runtime.windows import Window


@rule("channel selection before it folded into its weights")
def fold_selection(node: Node, context: Context) -> Node | None:
    """A 1x1 convolution that only picks channels costs nothing inside the next one.

    Before:  y = Conv(x's channels in another order, W)
    After:   y = Conv(x, W with its inputs in x's order)
    """
    if not isinstance(op := node.op, ops.Conv) or op.groups > 1:
        return None
    first = node.input.op
    if not isinstance(first, ops.Conv) or first.window != Window((1, 1)) or first.groups > 1:
        return None
    matrix = first.weights[:, :, 0, 0]
    picks = ((matrix == 1).sum(axis=1) == 1).all() and np.count_nonzero(matrix) == len(matrix)
    if not picks or first.bias is not None or not is_open(first) or first.inputs > first.outputs:
        return None
    weights = floats(np.einsum("oihw,ij->ojhw", op.weights, matrix, optimize=True))
    return node.becomes(replace(op, weights=weights), node.input.input)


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
