"""Each channel's offset, and how far from that its values go."""

from typing import NamedTuple

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node, is_head
from tidl_importer.ir.routing import routed_from
from tidl_importer.quantise.ends import true_ends
from tidl_importer.quantise.observe.statistics import KEPT_EXTREMES, Observed, is_rounded, margin
from tidl_sim.fixed import Array

# A channel reaches the mean of this share of the frames' peaks, and this many deviations.
_USUAL_PEAK_SHARE = 0.15
_LIKELY_DEVIATIONS = 2.5
# A channel that is quiet on a few frames may not stay so. Its reach is moved toward the widest
# channel's by this share, divided by the number of frames.
_DOUBT = 0.5
# How far past its peak a channel may go before a ReLU6 that it never reached would clip it.
_RELU6_ROOM = 1.5
# Fewer frames than this cannot show that a value never occurs.
_FEW_FRAMES = 16
# A ReLU6 is kept where leaving it out would cost this many times the rounding noise.
_WORTH_CLIPPING = 4
# Offsets add up in a sum, but peaks seldom do, so an addend is centred on its mean. An activation's
# values lie all on one side of that, so it moves this share of the way to its middle.
_SUMMED_SHARE = 0.5


class Extent(NamedTuple):
    """Distances from the channel's offset, with a margin for frames not seen."""

    # The farthest value on each of the frames that go farthest: frames x channels.
    peaks: Array
    # What each channel is taken to reach, allowing for those that the samples barely stir.
    reach: Array
    offset: Array


def usual_peaks(frames: int) -> int:
    return max(int(_USUAL_PEAK_SHARE * min(frames, KEPT_EXTREMES)), 1)


def extent(seen: Observed, offset: Array) -> Extent:
    widen = margin(seen.frames)
    sides = np.concatenate([seen.highs, seen.lows] if seen.node.signed else [seen.highs])
    peaks = np.abs(seen.activated(sides) - offset) * widen
    if len(seen.spare):
        spare = np.abs(seen.activated(seen.spare if seen.node.signed else seen.spare[:1]) - offset)
        peaks = np.concatenate([peaks, spare.max(axis=0, keepdims=True)])
    likely = seen.mean + _LIKELY_DEVIATIONS * np.outer([1, -1], seen.deviation)
    if seen.frames >= _FEW_FRAMES:
        likely = np.maximum(likely, seen.lows[0])
    usual = np.sort(peaks, axis=0)[-usual_peaks(seen.frames) :].mean(axis=0)
    reach = np.maximum(usual, np.abs(seen.activated(likely) - offset).max(axis=0))
    reach = np.maximum(reach, seen.deviation)
    reach += (reach.max() - reach) * min(1, _DOUBT / seen.frames)
    if seen.activation is ops.Activation.RELU6:
        # The device's own clip will hold these channels to their reach, so it must be generous.
        reach = np.maximum(reach, peaks.max(axis=0) * _RELU6_ROOM)
        peaks, reach = np.minimum(peaks, 6), np.minimum(reach, 6)
    farthest = np.abs(np.subtract.outer(seen.limits, offset)).max(axis=0)
    return Extent(np.minimum(peaks, farthest), reach.clip(1e-12, farthest), offset)


def needs_relu6(seen: Observed) -> Array:
    """The channels that go past 6 so often that letting them would cost more than rounding."""
    excess = np.square((seen.tails - 6).clip(0)).sum(axis=0) / seen.row_count
    highest = np.max([seen.highs[0] * margin(seen.frames), *seen.spare], axis=0)
    doubt = (highest > 6) & (seen.frames < _FEW_FRAMES)
    return np.asarray(doubt | (excess > _WORTH_CLIPPING * (6 / 255) ** 2 / 12))


def centring_offsets(graph: Graph, observed: dict[Node, Observed]) -> dict[Node, Array]:
    """Offsets for signed tensors whose readers can all take them into a bias."""
    movable, fixed = set[Node](), set(true_ends(graph))
    for node in reversed(graph.nodes):
        readers_agree = all(_takes_offset(user, movable) for user in graph.users[node])
        if readers_agree and node not in fixed and not is_head(node):
            movable.add(node)
    offsets: dict[Node, Array] = {}
    for node in graph.nodes:
        op, inputs = node.op, [offsets[source] for source in node.inputs]
        offsets[node] = np.zeros(node.channels)
        if node not in movable or not node.signed or not inputs:
            continue
        if (routed := routed_from(node)) is not None:
            offsets[node] = np.concatenate(inputs)[routed]
        elif not isinstance(op, ops.Weighted | ops.Curve):
            offsets[node] = np.sum(inputs, axis=0)
        elif not isinstance(op, ops.Deconv) and (not isinstance(op, ops.Affine) or op.is_linear):
            seen = observed[node]
            summed = any(isinstance(user.op, ops.Eltwise) for user in graph.users[node])
            middle = (seen.highs[:4].mean(axis=0) + seen.lows[:4].mean(axis=0)) / 2
            share = 1 if not summed else _SUMMED_SHARE if isinstance(op, ops.Curve) else 0
            offsets[node] = (seen.mean + share * (middle - seen.mean)) * (1 - 1 / seen.frames)
    return offsets


def is_plain_sum(node: Node) -> bool:
    op = node.op
    return (
        isinstance(op, ops.Eltwise)
        and op.combine is ops.Combine.SUM
        and op.activation is ops.Activation.NONE
    )


def _takes_offset(user: Node, movable: set[Node]) -> bool:
    op = user.op
    if isinstance(op, ops.Deconv | ops.Curve):
        return isinstance(op, ops.Curve)
    if isinstance(op, ops.Weighted):
        padded = isinstance(op, ops.Conv) and op.reads_padding(user.input.shape)
        return is_rounded(user) and not padded
    passes = is_plain_sum(user) or isinstance(
        op, ops.Reshape | ops.Slice | ops.Concat | ops.Pool | ops.GlobalPool
    )
    return passes and user in movable
