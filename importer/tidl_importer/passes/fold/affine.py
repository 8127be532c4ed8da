"""Scales, shifts and activations, folded into the layer before or after them."""

from dataclasses import replace

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.tracing import is_flatten, rearranges, traced
from tidl_runtime.arrays import floats


def is_open(op: ops.Op) -> bool:
    """Whether nothing but a linear function has been applied."""
    if isinstance(op, ops.Affine):
        return op.is_linear
    if isinstance(op, ops.Conv) and op.pool:
        return False
    return isinstance(op, ops.Weighted | ops.Eltwise) and op.activation is ops.Activation.NONE


def _fold_backward(
    node: Node, context: Context, into: tuple[type[ops.Weighted], ...]
) -> Node | None:
    if not isinstance(op := node.op, ops.Affine) or op.only_activates:
        return None
    producer = node.input.op
    if not isinstance(producer, into) or not context.read_once(node.input):
        return None
    # A positive scale passes through a ReLU.
    passes = producer.activation is ops.Activation.RELU and not op.biases.any()
    if not is_open(producer) and not (passes and op.scale.min() > 0):
        return None
    folded = producer.followed_by(op.scale, op.biases)
    if op.is_linear:
        return node.absorbing(node.input, folded)
    inner = replace(node.absorbing(node.input, folded), equals=None)
    activate = ops.Affine.of(node.channels, activation=op.activation, slopes=op.slopes)
    return node.becomes(activate, inner)


@rule("scale and shift folded into the convolution before")
def fold_into_convolution(node: Node, context: Context) -> Node | None:
    """Fold a BatchNorm or a scale into the convolution whose only reader it is.

    Before:  y = Conv(x, W, b) * s + t
    After:   y = Conv(x, W * s, b * s + t)
    """
    return _fold_backward(node, context, (ops.Conv, ops.Deconv))


@rule("scale and shift folded into the layer before")
def fold_into_dense_or_affine(node: Node, context: Context) -> Node | None:
    """Fold a scale and shift into the InnerProduct, or other scale, whose only reader it is.

    Before:  y = Dense(x, W, b) * s + t
    After:   y = Dense(x, W * s, b * s + t)
    """
    return _fold_backward(node, context, (ops.Dense, ops.Affine))


@rule("activation fused into the layer before")
def fuse_activation(node: Node, context: Context) -> Node | None:
    """Let a layer apply the activation that is its only reader.

    Before:  y = ReLU(Conv(x))
    After:   y = Conv(x, with ReLU)

    Only an Affine can take PReLU's slopes.
    """
    if not isinstance(op := node.op, ops.Affine) or not op.only_activates or op.is_linear:
        return None
    producer = node.input.op
    if not is_open(producer) or not context.read_once(node.input):
        return None
    if isinstance(producer, ops.Affine):
        fused = replace(producer, activation=op.activation, slopes=op.slopes)
        return node.absorbing(node.input, fused)
    if op.slopes is not None:
        return None
    assert isinstance(producer, ops.Weighted | ops.Eltwise)
    return node.absorbing(node.input, replace(producer, activation=op.activation))


@rule("moved ahead of max pooling, Concat or Flatten, where it can be fused")
def hoist_affine(node: Node, context: Context) -> Node | None:
    """Move a scale, shift or activation ahead of a layer that only moves or picks values.

    Before:  y = ReLU(MaxPool(Conv(x)))
    After:   y = MaxPool(ReLU(Conv(x)))

    It passes pooling or a Concat only if the layers before can then take it.
    """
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
    if not context.read_once(producer):
        return None
    if isinstance(producer.op, ops.Concat) and producer.op.axis == 0 and op.slopes is None:
        if not all(is_open(x.op) and context.read_once(x) for x in producer.inputs):
            return None
        ends = np.cumsum([x.channels for x in producer.inputs])
        parts = zip(producer.inputs, np.split(np.arange(node.channels), ends[:-1]), strict=True)
        early = (node.derive("early", op.at_channels(part), x) for x, part in parts)
        return replace(producer, inputs=tuple(early), equals=node.equals)
    is_max = isinstance(producer.op, ops.Pool | ops.GlobalPool) and not producer.op.average
    if not is_max or op.scale.min() < 0 or op.slopes is not None:
        return None
    if not is_open(producer.input.op) or not context.read_once(producer.input):
        return None
    return replace(producer, inputs=(node.derive("early", op, producer.input),), equals=node.equals)


def _reapplied(last: Node, source: Node, result: Node | None = None) -> Node:
    """The chain of rearrangements that ends in `last`, applied to another source."""
    before = _reapplied(last.input, source) if rearranges(last.input) else source
    return replace(last, inputs=(before,), equals=result.equals if result else None)


def _takes_affine(user: Node, affine: Node, context: Context) -> bool:
    assert isinstance(affine.op, ops.Affine)
    if is_flatten(user) or isinstance(user.op, ops.GlobalPool):
        linear = not isinstance(user.op, ops.GlobalPool) or user.op.average
        return linear and context.all_readers(
            user, lambda after: _takes_affine(after, affine, context)
        )
    if isinstance(user.op, ops.Dense) or not affine.op.biases.any():
        return isinstance(user.op, ops.Weighted)
    return isinstance(user.op, ops.Conv) and not user.op.reads_padding(user.input.shape)


@rule("scale and shift before it folded into its weights")
def fold_forward(node: Node, context: Context) -> Node | None:
    """Fold a scale and shift into its readers' weights, if every reader can take it.

    Before:  y = Conv(x * s + t, W, b)
    After:   y = Conv(x, W * s, b + W t)

    A shift is refused before a padded convolution, whose zeros it would not reach.
    """
    if not isinstance(op := node.op, ops.Weighted):
        return None
    affine, between = node.input, []
    while is_flatten(affine) or (isinstance(affine.op, ops.GlobalPool) and affine.op.average):
        between.append(affine)
        affine = affine.input
    if not isinstance(affine.op, ops.Affine) or not affine.op.is_linear:
        return None
    if not context.all_readers(affine, lambda user: _takes_affine(user, affine, context)):
        return None
    source = affine.input
    for step in reversed(between):
        bypass = replace(step, inputs=(source,), equals=None)
        source = context.shared.setdefault((step.op, source), bypass)
    repeats = op.inputs // affine.channels
    scale, shift = affine.op.scale.repeat(repeats), affine.op.biases.repeat(repeats)
    return node.becomes(op.preceded_by(scale, shift), source)


@rule("mean carried by a constant channel, so that no pixel is rounded or clipped")
def mean_as_channel(node: Node, context: Context) -> Node | None:
    """Subtract the input's mean inside a padded convolution.

    Before:  y = Conv(pixels * s + t, W)
    After:   y = Conv(pixels and a channel of 255s, W * s and W t / 255)

    Pixels less their mean do not fit a byte, and a bias cannot follow a padded convolution's zeros.
    A constant channel is padded as the pixels are, so its weights can.
    """
    op = node.op
    if not isinstance(op, ops.Conv) or not isinstance(affine := node.input.op, ops.Affine):
        return None
    pixels = node.input.input
    if not isinstance(pixels.op, ops.Input) or pixels.signed or not affine.is_linear:
        return None
    fits = np.allclose(affine.biases, -128 * affine.scale)
    if fits or op.groups > 1 or not context.read_once(node.input) or not affine.biases.any():
        return None
    copy = ops.Conv.selecting(np.arange(pixels.channels + 1), pixels.channels)
    constant = replace(copy, bias=floats(np.append(np.zeros(pixels.channels), 255)))
    mean = (op.weights * op.at_inputs(affine.biases / 255)).sum(axis=1, keepdims=True)
    weights = np.concatenate([op.weights * op.at_inputs(affine.scale), mean], axis=1)
    return node.becomes(replace(op, weights=weights), node.input.derive("mean", constant, pixels))
