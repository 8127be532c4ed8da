"""Linear branches that read one tensor and are then added, as RepVGG and MobileOne are trained."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.fold.affine import is_open
from tidl_runtime.windows import pair


@rule("parallel branches added into one convolution")
def merge_branches(node: Node, context: Context) -> Node | None:
    """Add the weights of two branches, if one's window lies inside the other's.

    Before:  y = Conv(x, 3x3) + Conv(x, 1x1) + BatchNorm(x)
    After:   y = Conv(x, 3x3), with the others added to its middle tap
    """
    op = node.op
    if not isinstance(op, ops.Eltwise) or op.combine is not ops.Combine.SUM or op.coefficients:
        return None
    linear = [
        x
        for x in node.inputs
        if isinstance(x.op, ops.Conv | ops.Affine) and is_open(x.op) and context.read_once(x)
    ]
    for a, b in combinations(linear, 2):
        if len(node.shape) != 3 or a.input is not b.input:
            continue
        if not (conv := _added(a.op, b.op) or _added(b.op, a.op)):
            continue
        sources = tuple(dict.fromkeys(node.sources + a.sources + b.sources))
        if others := [x for x in node.inputs if x not in (a, b)]:
            return node.becomes(op, Node(a.name, conv, a.inputs, sources), *others)
        merged = node.becomes(replace(conv, activation=op.activation), a.input)
        return replace(merged, sources=sources)
    return None


def _added(outer_op: ops.Op, inner_op: ops.Op) -> ops.Conv | None:
    outer, inner = _as_convolution(outer_op), _as_convolution(inner_op)
    large, small = outer.window, inner.window
    if large.stride != small.stride or inner.groups % outer.groups:
        return None
    if small.kernel != (1, 1) and small.dilation != large.dilation:
        return None
    first, between_taps = np.divmod(np.subtract(large.before, small.before), large.dilation)
    if between_taps.any() or first.min() < 0 or (first + small.kernel > large.kernel).any():
        return None
    (top, left), (bottom, right) = pair(first), pair(first + small.kernel)
    weights = outer.weights.copy()
    weights[:, :, top:bottom, left:right] += in_fewer_groups(inner, outer.groups).weights
    return replace(outer, weights=weights, bias=outer.biases + inner.biases)


def _as_convolution(op: ops.Op) -> ops.Conv:
    assert isinstance(op, ops.Weighted)
    return op if isinstance(op, ops.Conv) else ops.Conv(op.weights, op.bias, groups=op.groups)


def in_fewer_groups(op: ops.Conv, groups: int) -> ops.Conv:
    """The same convolution with neighbouring groups merged, and zeros between them."""
    merged, rows = op.groups // groups, np.arange(op.outputs)
    weights = np.zeros((op.outputs, merged, *op.weights.shape[1:]), np.float32)
    weights[rows, rows // (op.outputs // op.groups) % merged] = op.weights
    return replace(op, weights=weights.reshape(op.outputs, -1, *op.window.kernel), groups=groups)
