"""Concat and EltWise, and per-channel layers on tensors that have no channels."""

from dataclasses import replace

import numpy as np

from tidl_importer.device import sizes
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Uses, rule
from tidl_importer.passes.rearrange import is_flatten
from tidl_proto.net import MAX_LAYER_INPUTS


@rule(f"Concat of over {MAX_LAYER_INPUTS} inputs nested")
def split_wide_concat(node: Node, uses: Uses) -> Node | None:
    """Before:  y = Concat(x1, ..., x20)
    After:   y = Concat(Concat(x1, ..., x16), x17, ..., x20)
    """
    if not isinstance(node.op, ops.Concat) or len(node.inputs) <= MAX_LAYER_INPUTS:
        return None
    head, tail = node.inputs[:MAX_LAYER_INPUTS], node.inputs[MAX_LAYER_INPUTS:]
    return node.becomes(node.op, node.derive(f"part{len(tail)}", node.op, *head), *tail)


@rule("EltWise of over 2 inputs done in pairs")
def split_wide_eltwise(node: Node, uses: Uses) -> Node | None:
    if not isinstance(op := node.op, ops.Eltwise) or len(node.inputs) <= 2:
        return None
    middle, inner = len(node.inputs) // 2, ops.Eltwise(op.combine)
    halves = (
        node.derive(f"part{i}", inner, *half) if half[1:] else half[0]
        for i, half in enumerate((node.inputs[:middle], node.inputs[middle:]))
    )
    return node.becomes(op, *halves)


def requantised(x: Node, owner: Node) -> Node:
    """The same values through a BatchNorm record, which gives them a sign and a scale anew."""
    if is_flatten(x):
        return x.becomes(x.op, requantised(x.input, owner))
    return replace(owner.derive("rescale", ops.Affine.of(x.channels), x), equals=x.equals)


@rule("unsigned input of a signed Concat made signed")
def sign_concat_inputs(node: Node, uses: Uses) -> Node | None:
    if not isinstance(node.op, ops.Concat) or len({x.signed for x in node.inputs}) == 1:
        return None
    return node.becomes(node.op, *(x if x.signed else requantised(x, node) for x in node.inputs))


@rule("PReLU on a flat tensor written as two ReLUs")
def flat_prelu_as_dense(node: Node, uses: Uses) -> Node | None:
    """prelu(x) = relu(x) - slope * relu(-x), where the device has one slope for a flat tensor."""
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
def flat_affine_as_dense(node: Node, uses: Uses) -> Node | None:
    op = node.op
    if not isinstance(op, ops.Affine) or len(node.shape) != 1 or op.slopes is not None:
        return None
    if node.size > sizes.MAX_DENSE_NODES:
        return None
    dense = ops.Dense.of(np.diag(op.scale), op.biases)
    return node.becomes(replace(dense, activation=op.activation), node.input)


@rule()
def fold_sparse_dense(node: Node, uses: Uses) -> Node | None:
    """An InnerProduct with one weight in each column, as the rules above make, is folded away."""
    if not isinstance(op := node.op, ops.Dense) or not isinstance(
        first := node.input.op, ops.Dense
    ):
        return None
    if first.activation is not ops.Activation.NONE:
        return None
    if np.count_nonzero(first.matrix, axis=0).max() > 1 or first.inputs > 2 * first.outputs:
        return None
    merged = ops.Dense.of(op.matrix @ first.matrix, op.biases + op.matrix @ first.biases)
    return node.becomes(replace(merged, activation=op.activation), node.input.input)
