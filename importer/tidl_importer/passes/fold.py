"""Rules that merge neighbouring layers into one record."""

from dataclasses import replace

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.base import floats
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Uses, rule
from tidl_importer.passes.rearrange import is_flatten, rearranges, traced
from tidl_sim.windows import Window

NONE = ops.Activation.NONE


def _is_open(op: ops.Op) -> bool:
    """Whether nothing but a linear function has been applied."""
    if isinstance(op, ops.Affine):
        return op.is_linear
    return isinstance(op, ops.Weighted | ops.Eltwise) and op.activation is NONE


def _fold_backward(node: Node, uses: Uses, into: tuple[type[ops.Weighted], ...]) -> Node | None:
    if not isinstance(op := node.op, ops.Affine) or op.only_activates:
        return None
    producer = node.input.op
    if not isinstance(producer, into) or not uses.only_one(node.input):
        return None
    # A positive scale passes through a ReLU.
    passes = producer.activation is ops.Activation.RELU and not op.biases.any()
    if not _is_open(producer) and not (passes and op.scale.min() > 0):
        return None
    folded = producer.followed_by(op.scale, op.biases)
    if op.is_linear:
        return node.absorbing(node.input, folded)
    inner = replace(node.absorbing(node.input, folded), equals=None)
    activate = ops.Affine.of(node.channels, activation=op.activation, slopes=op.slopes)
    return node.becomes(activate, inner)


@rule("scale and shift folded into the convolution before")
def fold_into_convolution(node: Node, uses: Uses) -> Node | None:
    return _fold_backward(node, uses, (ops.Conv, ops.Deconv))


@rule("scale and shift folded into the layer before")
def fold_into_dense_or_affine(node: Node, uses: Uses) -> Node | None:
    return _fold_backward(node, uses, (ops.Dense, ops.Affine))


@rule("activation fused into the layer before")
def fuse_activation(node: Node, uses: Uses) -> Node | None:
    if not isinstance(op := node.op, ops.Affine) or not op.only_activates or op.is_linear:
        return None
    producer = node.input.op
    if not _is_open(producer) or not uses.only_one(node.input):
        return None
    if isinstance(producer, ops.Affine):
        fused = replace(producer, activation=op.activation, slopes=op.slopes)
        return node.absorbing(node.input, fused)
    if op.slopes is not None:
        return None
    assert isinstance(producer, ops.Weighted | ops.Eltwise)
    return node.absorbing(node.input, replace(producer, activation=op.activation))


@rule("moved ahead of max pooling, Concat or Flatten, where it can be fused")
def hoist_affine(node: Node, uses: Uses) -> Node | None:
    if not isinstance(op := node.op, ops.Affine):
        return None
    producer = node.input
    if rearranges(producer):
        source, index = traced(producer)
        # For each value of the source, the channel of this node that it ends up in.
        ends_in = (np.argsort(index.ravel()) // (node.size // node.channels)).reshape(
            source.channels, -1
        )
        table = np.stack([op.scale, op.biases, op.biases if op.slopes is None else op.slopes])
        if not (table[:, ends_in] == table[:, ends_in[:, :1]]).all():
            return None
        return _reapplied(
            producer, node.derive("early", op.at_channels(ends_in[:, 0]), source), node
        )
    if not uses.only_one(producer):
        return None
    if isinstance(producer.op, ops.Concat) and producer.op.axis == 0 and op.slopes is None:
        if not all(_is_open(x.op) and uses.only_one(x) for x in producer.inputs):
            return None
        ends = np.cumsum([x.channels for x in producer.inputs])
        parts = zip(producer.inputs, np.split(np.arange(node.channels), ends[:-1]), strict=True)
        early = (node.derive("early", op.at_channels(part), x) for x, part in parts)
        return replace(producer, inputs=tuple(early), equals=node.equals)
    is_max = isinstance(producer.op, ops.Pool | ops.GlobalPool) and not producer.op.average
    if not is_max or op.scale.min() < 0 or op.slopes is not None:
        return None
    if not _is_open(producer.input.op) or not uses.only_one(producer.input):
        return None
    return replace(producer, inputs=(node.derive("early", op, producer.input),), equals=node.equals)


def _reapplied(last: Node, source: Node, result: Node | None = None) -> Node:
    """The chain of rearrangements that ends in `last`, applied to another source."""
    before = _reapplied(last.input, source) if rearranges(last.input) else source
    return replace(last, inputs=(before,), equals=result.equals if result else None)


def _takes_affine(user: Node, affine: Node, uses: Uses) -> bool:
    assert isinstance(affine.op, ops.Affine)
    if is_flatten(user) or isinstance(user.op, ops.GlobalPool):
        linear = not isinstance(user.op, ops.GlobalPool) or user.op.average
        return linear and uses.all(user, lambda after: _takes_affine(after, affine, uses))
    if isinstance(user.op, ops.Dense) or not affine.op.biases.any():
        return isinstance(user.op, ops.Weighted)
    return isinstance(user.op, ops.Conv) and not user.op.reads_padding(user.input.shape)


@rule("scale and shift before it folded into its weights")
def fold_forward(node: Node, uses: Uses) -> Node | None:
    """A shift is refused before a padded convolution, whose zeros it would not reach."""
    if not isinstance(op := node.op, ops.Weighted):
        return None
    affine, between = node.input, []
    while is_flatten(affine) or (isinstance(affine.op, ops.GlobalPool) and affine.op.average):
        between.append(affine)
        affine = affine.input
    if not isinstance(affine.op, ops.Affine) or not affine.op.is_linear:
        return None
    if not uses.all(affine, lambda user: _takes_affine(user, affine, uses)):
        return None
    source = affine.input
    for step in reversed(between):
        bypass = replace(step, inputs=(source,), equals=None)
        source = uses.shared.setdefault((step.op, source), bypass)
    repeats = op.inputs // affine.channels
    scale, shift = affine.op.scale.repeat(repeats), affine.op.biases.repeat(repeats)
    return node.becomes(op.preceded_by(scale, shift), source)


@rule("mean carried by a constant channel, so that no pixel is rounded or clipped")
def mean_as_channel(node: Node, uses: Uses) -> Node | None:
    """Pixels less their mean do not fit a byte, and a bias cannot follow a padded convolution's
    zeros. A constant channel is padded as the pixels are, so its weights can.
    """
    if not isinstance(op := node.op, ops.Conv) or not isinstance(
        affine := node.input.op, ops.Affine
    ):
        return None
    pixels = node.input.input
    if not isinstance(pixels.op, ops.Input) or pixels.signed or not affine.is_linear:
        return None
    fits = np.allclose(affine.biases, -128 * affine.scale)
    if fits or op.groups > 1 or not uses.only_one(node.input) or not affine.biases.any():
        return None
    copy = ops.Conv.selecting(np.r_[np.arange(pixels.channels), -1], pixels.channels)
    constant = replace(copy, bias=floats([*[0] * pixels.channels, 255]))
    mean = (op.weights * op.at_inputs(affine.biases / 255)).sum(axis=1, keepdims=True)
    weights = np.concatenate([op.weights * op.at_inputs(affine.scale), mean], axis=1)
    return node.becomes(replace(op, weights=weights), node.input.derive("mean", constant, pixels))


@rule("channel selection before it folded into its weights")
def fold_selection(node: Node, uses: Uses) -> Node | None:
    """A 1x1 convolution that only picks channels costs nothing inside the next one."""
    if not isinstance(op := node.op, ops.Conv) or op.groups > 1:
        return None
    first = node.input.op
    if not isinstance(first, ops.Conv) or first.window != Window((1, 1)) or first.groups > 1:
        return None
    matrix = first.weights[:, :, 0, 0]
    picks = ((matrix == 1).sum(axis=1) == 1).all() and np.count_nonzero(matrix) == len(matrix)
    if not picks or first.bias is not None or not _is_open(first) or first.inputs > first.outputs:
        return None
    weights = floats(np.einsum("oihw,ij->ojhw", op.weights, matrix, optimize=True))
    return node.becomes(replace(op, weights=weights), node.input.input)


@rule("2x2 pooling fused into the convolution before")
def fuse_pooling(node: Node, uses: Uses) -> Node | None:
    if not isinstance(op := node.op, ops.Pool) or not isinstance(conv := node.input.op, ops.Conv):
        return None
    window, size = op.window, node.input.shape[1:]
    halves = size == (2 * node.shape[1], 2 * node.shape[2])
    if (window.kernel, window.stride, window.before) != ((2, 2), (2, 2), (0, 0)) or not halves:
        return None
    if conv.pool or conv.window.stride != (1, 1) or not uses.only_one(node.input):
        return None
    return node.absorbing(node.input, replace(conv, pool=op))


@rule()
def flatten_global_pooling(node: Node, uses: Uses) -> Node | None:
    """TI's global pooling writes a flat result itself."""
    if not is_flatten(node) or not isinstance(op := node.input.op, ops.GlobalPool):
        return None
    if not uses.all(node.input, is_flatten):
        return None
    flat = replace(node.input, op=replace(op, flat=True))
    return uses.shared.setdefault(("flat", node.input), flat)
