"""Layers that the device should accept, rewritten as the equal forms that TI's own nets hold.

What no rule here reaches is listed by `tidl_sim.assumptions`.
"""

from dataclasses import replace

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.fold.branches import in_fewer_groups
from tidl_importer.passes.legalise.convolutions import square_form
from tidl_importer.passes.legalise.merges import requantised
from tidl_runtime.windows import Window
from tidl_sim import published

# Merging groups multiplies a layer's weights by the number merged.
_MOST_MERGED_GROUPS = 4
# A flat tensor is copied by a square InnerProduct, which at this size holds 1 MiB.
_LARGEST_FLAT_COPY = 1024


@rule("even kernel padded with zeros to an odd one")
def odd_kernel(node: Node, context: Context) -> Node | None:
    """Fill an even kernel with zeros, since TI's nets have only odd ones.

    Before:  4x4, stride 2, padded by 1
    After:   5x5, stride 2, padded by 2, with zeros in its first row and column
    """
    op = node.op
    if not isinstance(op, ops.Conv) or all(length % 2 for length in op.window.kernel):
        return None
    form = square_form(op, node.input.shape, (3, 5, 7))
    if form is None or 2 * max(form.window.before) >= form.window.span[0]:
        return None  # padding that enlarges the map is no better known than an even kernel
    return node.becomes(form, node.input)


@rule("depthwise 1x1 convolution written as a scale and shift")
def pointwise_depthwise_as_affine(node: Node, context: Context) -> Node | None:
    """A depthwise 1x1 convolution only scales and shifts each channel.

    Before:  y = Conv(x, depthwise 1x1, W, b)
    After:   y = x * W + b
    """
    op = node.op
    if not isinstance(op, ops.Conv) or not op.is_depthwise:
        return None
    if op.window != Window((1, 1)) or not node.signed:
        return None
    return node.becomes(ops.Affine.of(op.outputs, op.weights, op.biases, op.activation), node.input)


@rule("narrow groups of a convolution merged, with zeros between them")
def merge_narrow_groups(node: Node, context: Context) -> Node | None:
    """Merge a convolution's groups until they are as wide as the narrowest in TI's nets.

    Before:  y = Conv(x, 8 groups of 2 channels)
    After:   y = Conv(x, fewer and wider groups), with zeros between the old ones
    """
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
    return node.becomes(in_fewer_groups(op, op.groups // merged), node.input)


@rule()
def give_bias(node: Node, context: Context) -> Node | None:
    """Every convolution in TI's nets has a bias.

    Before:  y = Conv(x, W)
    After:   y = Conv(x, W, a bias of zeros)
    """
    if not isinstance(op := node.op, ops.Conv) or op.bias is not None:
        return None
    return node.becomes(replace(op, bias=op.biases), node.input)


@rule("ReLU dropped from an EltWise whose inputs are never negative")
def drop_idle_relu(node: Node, context: Context) -> Node | None:
    """Drop a fused ReLU that has nothing to cut, since no EltWise in TI's nets has one.

    Before:  y = Eltwise(unsigned a, unsigned b, with ReLU)
    After:   y = Eltwise(a, b)
    """
    op = node.op
    if not isinstance(op, ops.Eltwise) or op.activation is not ops.Activation.RELU:
        return None
    plain = node.becomes(replace(op, activation=ops.Activation.NONE), *node.inputs)
    return None if plain.signed else plain


@rule("unsigned input of an EltWise made signed, like the other")
def sign_eltwise_inputs(node: Node, context: Context) -> Node | None:
    """Give an EltWise's inputs one sign.

    Before:  y = Eltwise(unsigned a, signed b)
    After:   y = Eltwise(signed copy of a, b)

    The copy costs this reader one bit. A signed original would cost every reader that bit.
    """
    if not isinstance(node.op, ops.Eltwise) or len({x.signed for x in node.inputs}) == 1:
        return None
    if node.op.combine is ops.Combine.PRODUCT:  # a gate's lost bit would show on the whole map
        return None
    if len(node.shape) != 3 and (len(node.shape) != 1 or node.size > _LARGEST_FLAT_COPY):
        return None
    return node.becomes(node.op, *(x if x.signed else requantised(x, node) for x in node.inputs))


@rule("wide max pooling done in 3x3 steps")
def max_pool_in_steps(node: Node, context: Context) -> Node | None:
    """Take a wide maximum in 3x3 steps.

    Before:  y = Pool(x, 5x5, padding 2)
    After:   y = Pool(Pool(x, 3x3, padding 1), 3x3, padding 1)
    """
    if not isinstance(op := node.op, ops.Pool) or op.average:
        return None
    pad, stride = op.window.before[0], op.window.stride
    if pad < 2 or op.window != _padded_square(pad, stride):
        return None
    step = node.derive(f"step{pad}", ops.Pool(_padded_square(1, (1, 1))), node.input)
    return node.becomes(ops.Pool(_padded_square(pad - 1, stride)), step)


def _padded_square(pad: int, stride: tuple[int, int]) -> Window:
    return Window((2 * pad + 1, 2 * pad + 1), stride, before=(pad, pad), after=(pad, pad))
