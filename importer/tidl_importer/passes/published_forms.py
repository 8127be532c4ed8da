"""Layers that the device should accept, rewritten as the equal forms that TI's own nets hold.

What no rule here reaches is listed by `tidl_sim.assumptions`.
"""

from dataclasses import replace

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Uses, rule
from tidl_importer.passes.convolutions import square_form
from tidl_importer.passes.merges import requantised
from tidl_sim import published
from tidl_sim.windows import Window

# Merging groups multiplies a layer's weights by the number merged.
_MOST_MERGED_GROUPS = 4
# A flat tensor is copied by a square InnerProduct, which at this size holds 1 MiB.
_LARGEST_FLAT_COPY = 1024


@rule("even kernel padded with zeros to an odd one")
def odd_kernel(node: Node, uses: Uses) -> Node | None:
    op = node.op
    if not isinstance(op, ops.Conv) or all(length % 2 for length in op.window.kernel):
        return None
    form = square_form(op, node.input.shape, (3, 5, 7))
    if form is None or 2 * max(form.window.before) >= form.window.span[0]:
        return None  # padding that enlarges the map is no better known than an even kernel
    return node.becomes(form, node.input)


@rule("depthwise 1x1 convolution written as a scale and shift")
def pointwise_depthwise_as_affine(node: Node, uses: Uses) -> Node | None:
    op = node.op
    if not isinstance(op, ops.Conv) or not op.is_depthwise:
        return None
    if op.window != Window((1, 1)) or not node.signed:
        return None
    return node.becomes(ops.Affine.of(op.outputs, op.weights, op.biases, op.activation), node.input)


@rule("narrow groups of a convolution merged, with zeros between them")
def merge_narrow_groups(node: Node, uses: Uses) -> Node | None:
    op = node.op
    if not isinstance(op, ops.Conv) or op.is_depthwise:
        return None
    inputs, outputs = op.inputs // op.groups, op.outputs // op.groups
    enough = (
        count
        for count in range(1, _MOST_MERGED_GROUPS + 1)
        if op.groups % count == 0
        and count * inputs >= published.LEAST_GROUP_INPUTS
        and count * outputs >= published.LEAST_GROUP_OUTPUTS
    )
    merged = next(enough, 1)
    if merged == 1:
        return None
    weights = np.zeros((op.outputs, merged, *op.weights.shape[1:]), np.float32)
    rows = np.arange(op.outputs)
    weights[rows, rows // outputs % merged] = op.weights
    weights = weights.reshape(op.outputs, -1, *op.window.kernel)
    return node.becomes(replace(op, weights=weights, groups=op.groups // merged), node.input)


@rule()
def give_bias(node: Node, uses: Uses) -> Node | None:
    if not isinstance(op := node.op, ops.Conv) or op.bias is not None:
        return None
    return node.becomes(replace(op, bias=op.biases), node.input)


@rule("ReLU dropped from an EltWise whose inputs are never negative")
def drop_idle_relu(node: Node, uses: Uses) -> Node | None:
    op = node.op
    if not isinstance(op, ops.Eltwise) or op.activation is not ops.Activation.RELU:
        return None
    plain = node.becomes(replace(op, activation=ops.Activation.NONE), *node.inputs)
    return None if plain.signed else plain


@rule("unsigned input of an EltWise made signed, like the other")
def sign_eltwise_inputs(node: Node, uses: Uses) -> Node | None:
    """The copy costs this reader one bit. A signed original would cost every reader that bit."""
    if not isinstance(node.op, ops.Eltwise) or len({x.signed for x in node.inputs}) == 1:
        return None
    if len(node.shape) != 3 and (len(node.shape) != 1 or node.size > _LARGEST_FLAT_COPY):
        return None
    return node.becomes(node.op, *(x if x.signed else requantised(x, node) for x in node.inputs))


@rule("wide max pooling done in 3x3 steps")
def max_pool_in_steps(node: Node, uses: Uses) -> Node | None:
    if not isinstance(op := node.op, ops.Pool) or op.average:
        return None
    pad, stride = op.window.before[0], op.window.stride
    if pad < 2 or op.window != _padded_square(pad, stride):
        return None
    step = node.derive(f"step{pad}", ops.Pool(_padded_square(1, (1, 1))), node.input)
    return node.becomes(ops.Pool(_padded_square(pad - 1, stride)), step)


def _padded_square(pad: int, stride: tuple[int, int]) -> Window:
    return Window((2 * pad + 1, 2 * pad + 1), stride, before=(pad, pad), after=(pad, pad))
