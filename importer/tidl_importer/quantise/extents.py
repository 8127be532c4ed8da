"""How far each channel reaches, and the range that costs a tensor least."""

from typing import NamedTuple

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.ir.routing import routed_from
from tidl_importer.quantise.statistics import Observed, is_rounded, unpooled_shape
from tidl_importer.tune import T
from tidl_sim.fixed import Array


class Extent(NamedTuple):
    """Distances from the channel's offset, with a margin for frames not seen."""

    # The farthest value on each of the frames that go farthest: frames x channels.
    peaks: Array
    # What each channel is taken to reach, allowing for those that the samples barely stir.
    reach: Array
    offset: Array


def margin(frames: int) -> float:
    return float(1 + T("m0", 0.0) + T("m1", 1.0) * frames**-0.75)


def extent(seen: Observed, offset: Array) -> Extent:
    widen = margin(seen.frames)
    sides = np.concatenate([seen.highs, seen.lows] if seen.node.signed else [seen.highs])
    peaks = np.abs(seen.activated(sides) - offset) * widen
    likely = seen.mean + T("sig", 4) * np.outer([1, -1], seen.deviation)
    usual = np.sort(peaks, axis=0)[-max(int(T("topk", 0.0) * min(seen.frames, 64)), 1) :].mean(
        axis=0
    )
    reach = np.maximum(usual, np.abs(seen.activated(likely) - offset).max(axis=0))
    reach = np.maximum(reach, T("sigfloor", 2) * seen.deviation)
    reach += (reach.max() - reach) * min(1, T("blend", 1) / seen.frames)
    if getattr(seen.node.op, "activation", None) is ops.Activation.RELU6:
        # The device's own clip will hold these channels to their reach, so it must be generous.
        reach = np.maximum(reach, peaks.max(axis=0) * T("six", 1.0))
        peaks, reach = np.minimum(peaks, 6), np.minimum(reach, 6)
    return Extent(peaks, np.maximum(reach, 1e-12), offset)


def needs_relu6(seen: Observed) -> Array:
    """The channels that go past 6 so often that letting them would cost more than rounding."""
    excess = np.square((seen.rows - 6).clip(0)).mean(axis=(0, 1))
    doubt = (seen.highs[0] * margin(seen.frames) > 6) & (seen.frames < 16)
    return np.asarray(doubt | (excess > T("pin", 4) * (6 / 255) ** 2 / 12))


def least_error_step(
    members: list[tuple[Observed, Extent, Array, Array]], top: int, clip: bool
) -> float:
    """The step, before each channel's gain, for tensors that share a range.

    Each member is its statistics, its extent, its channels' gains and their cost of noise.
    """
    widest = max(float((extent.peaks / gain).max()) for _, extent, gain, _ in members)
    widest = widest or max(float((extent.reach / gain).max()) for _, extent, gain, _ in members)
    if not clip:
        return widest / top
    limits = widest * np.geomspace(1, 0.4, 24)
    error = np.zeros(len(limits))
    for seen, extent, gain, cost in members:
        weight, peaks = cost * gain**2, extent.peaks / gain
        error += weight.sum() * (limits / top) ** 2 / 12
        # Clipping errors all have one sign, so they add up as rounding errors do not.
        places = seen.frames * np.prod(unpooled_shape(seen.node)[1:])
        sampled = np.abs(seen.activated(seen.rows) - extent.offset).reshape(-1, len(gain)) / gain
        lost = [
            _clipped(values, weight / seen.activity, limits) * share
            for values, share in (
                (peaks, min(T("nb", 4) / places, 1 / seen.frames)),
                (sampled, 1 / len(sampled)),
            )
        ]
        error += T("clip", 4) * np.maximum(*lost)
    return float(limits[error.argmin()]) / top


def _clipped(values: Array, weight: Array, limits: Array) -> Array:
    """For each of the falling limits, the weighted sum of the squares of what is clipped."""
    row, channel = np.nonzero(values > limits[-1])
    over, bins = values[row, channel], len(limits) + 1
    first = len(limits) - np.searchsorted(limits[::-1], over)
    count, total, squares = (
        np.bincount(first, weight[channel] * over**n, bins).cumsum()[:-1] for n in range(3)
    )
    return np.asarray(squares - 2 * limits * total + limits**2 * count)


def centring_offsets(graph: Graph, observed: dict[Node, Observed]) -> dict[Node, Array]:
    """Offsets for signed tensors whose readers can all take them into a bias."""
    movable: set[Node] = set()
    for node in reversed(graph.nodes):
        if node not in graph.output_nodes and all(
            _takes_offset(u, movable) for u in graph.users[node]
        ):
            movable.add(node)
    offsets: dict[Node, Array] = {}
    for node in graph.nodes:
        op, inputs = node.op, [offsets[source] for source in node.inputs]
        offsets[node] = np.zeros(node.channels)
        if node not in movable or not node.signed or not inputs:
            continue
        if (routed := routed_from(node)) is not None:
            offsets[node] = np.concatenate(inputs)[routed]
        elif not isinstance(op, ops.Weighted):
            offsets[node] = np.sum(inputs, axis=0)
        elif getattr(op, "slopes", None) is None and not isinstance(op, ops.Deconv):
            seen = observed[node]
            summed = any(isinstance(user.op, ops.Eltwise) for user in graph.users[node])
            middle = (seen.highs[:4].mean(axis=0) + seen.lows[:4].mean(axis=0)) / 2
            offsets[node] = (seen.mean if summed else middle) * (1 - 1 / seen.frames)
    return offsets


def _takes_offset(user: Node, movable: set[Node]) -> bool:
    op = user.op
    if isinstance(op, ops.Deconv):
        return False
    if isinstance(op, ops.Weighted):
        padded = isinstance(op, ops.Conv) and op.reads_padding(user.input.shape)
        return is_rounded(user) and not padded
    if isinstance(op, ops.Eltwise):
        return (
            op.combine is ops.Combine.SUM
            and op.activation is ops.Activation.NONE
            and user in movable
        )
    passes = isinstance(op, ops.Reshape | ops.Slice | ops.Concat | ops.Pool | ops.GlobalPool)
    return passes and user in movable
