"""Flat vectors, on which the device has little but InnerProduct."""

from dataclasses import replace

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.tracing import (
    flattened,
    is_flatten,
)
from tidl_runtime.windows import Window, pair


@rule("InnerProduct written as a convolution, since a map must follow")
def dense_as_convolution(node: Node, context: Context) -> Node | None:
    """Keep a map a map, since the device cannot make one of a vector.

    Before:  y = Reshape(Dense(Flatten(x)), Nx1x1)
    After:   y = Conv(x, a kernel as large as x)
    """
    if not isinstance(node.op, ops.Reshape) or node.shape[1:] != (1, 1):
        return None
    if not isinstance(dense := node.input.op, ops.Dense):
        return None
    source = node.input.input
    if is_flatten(source) and len(source.input.shape) == 3:
        source = source.input
    else:
        source = node.derive("column", ops.Reshape((source.size, 1, 1)), source)
    conv = ops.Conv(
        dense.weights.reshape(-1, *source.shape),
        dense.bias,
        activation=dense.activation,
        window=Window(pair(source.shape[1:])),
    )
    return replace(node.absorbing(node.input, dense), op=conv, inputs=(source,))


@rule("convolution over the whole map written as an InnerProduct")
def convolution_as_dense(node: Node, context: Context) -> Node | None:
    """Use an InnerProduct where a convolution has one window and its result is flattened.

    Before:  y = Flatten(Conv(x, a kernel as large as x))
    After:   y = Dense(Flatten(x))
    """
    if not is_flatten(node) or not isinstance(conv := node.input.op, ops.Conv):
        return None
    source = node.input.input
    whole = conv.window.kernel == conv.window.span == source.shape[1:]
    if not whole or conv.groups > 1 or node.input.shape[1:] != (1, 1):
        return None
    if any(conv.window.before) or not context.read_once(node.input):
        return None
    dense = ops.Dense.of(conv.weights.reshape(conv.outputs, -1), conv.bias)
    dense = replace(dense, activation=conv.activation)
    return replace(node.absorbing(node.input, conv), op=dense, inputs=(flattened(source, node),))


@rule("PReLU on a flat tensor written as two ReLUs")
def flat_prelu_as_dense(node: Node, context: Context) -> Node | None:
    """Write PReLU with ReLUs, since the device has one slope for a whole flat tensor.

    Before:  y = PReLU(x, slopes)
    After:   y = relu(x) - slopes * relu(-x), as two InnerProducts
    """
    op = node.op
    if not isinstance(op, ops.Affine) or len(node.shape) != 1 or op.slopes is None:
        return None
    if node.size > sizes.MAX_DENSE_NODES:
        return None
    first, source = ops.Dense.of(np.diag(op.scale), op.biases), node.input
    if isinstance(source.op, ops.Dense) and source.op.activation is ops.Activation.NONE:
        first, source = source.op.followed_by(op.scale, op.biases), source.input
    both = ops.Dense.of(np.r_[first.matrix, -first.matrix], np.r_[first.biases, -first.biases])
    signs = node.derive("signs", replace(both, activation=ops.Activation.RELU), source)
    return node.becomes(ops.Dense.of(np.c_[np.eye(node.size), -np.diag(op.slopes)]), signs)


@rule("scale and shift of a flat tensor written as an InnerProduct")
def flat_affine_as_dense(node: Node, context: Context) -> Node | None:
    """Scale a flat tensor with a matrix, since the device has one scale for the whole of it.

    Before:  y = x * s + t
    After:   y = Dense(x, diagonal s, t)
    """
    op = node.op
    if not isinstance(op, ops.Affine) or len(node.shape) != 1 or op.slopes is not None:
        return None
    if node.size > sizes.MAX_DENSE_NODES:
        return None
    dense = ops.Dense.of(np.diag(op.scale), op.biases)
    return node.becomes(replace(dense, activation=op.activation), node.input)
