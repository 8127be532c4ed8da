"""The step of each tensor, before its channels' gains: the one that costs the outputs least.

Like ACIQ (2019), it weighs clipping against rounding, but from the samples' own tails.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.quantise.observe.statistics import Observed, unpooled_shape
from tidl_importer.quantise.plan.extents import Extent, usual_peaks
from tidl_sim.fixed import Array, top

# Steps are powers of 2 ** (1 / _OCTAVE), so that tensors can agree on one, or on its double.
_OCTAVE = 24
# The limits tried, as shares of the highest value seen.
_SPAN = (2, 0.3)
# Clipping harms a few frames much, which changes fewer answers than the same error spread evenly.
_CLIPPING_WEIGHT = 0.5
# A frame's peak seldom stands alone: about this many places on the map are as high.
_PEAK_NEIGHBOURS = 4
# An exponential tail overstates how far new frames go.
_UNSEEN_WEIGHT = 0.125
# Room above an output, over the root of each channel's count of values. A classifier's top score
# varies about twofold between frames.
_WINNER_ROOM = 0.7


class Member(NamedTuple):
    seen: Observed
    extent: Extent
    gain: Array
    cost: Array


class Range:
    """Tensors that share a step, and what each choice of it would cost."""

    def __init__(self, members: list[Member]) -> None:
        self.members, self.top = members, top(members[0].seen.node.signed)
        self.reach = max(float((m.extent.reach / m.gain).max()) for m in members)
        self.peak = max(float((m.extent.peaks / m.gain).max()) for m in members) or self.reach
        self.widest, self.narrowest = (
            int(np.ceil(_OCTAVE * np.log2(share * self.peak / self.top))) for share in _SPAN
        )

    def full_step(self) -> float:
        return self.peak / self.top

    def output_step(self) -> float:
        """An output's step. It is never clipped, and has more room the fewer values were seen."""
        values = min(member.seen.frames * member.seen.node.size for member in self.members)
        channels = max(member.seen.node.channels for member in self.members)
        room = min(2 / values**0.5, 0.25)
        # However many scores there are, a frame shows only one winner.
        room = max(room, min(_WINNER_ROOM * (channels / values) ** 0.5, 0.5))
        return max(self.peak, self.reach) * (1 + room) / self.top

    def error(self, powers: Array, rounds: bool = True) -> Array:
        """The cost of each step 2 ** (power / _OCTAVE): clipping, and rounding if there is any."""
        below = (self.widest - powers).clip(0, len(self._clipping) - 1)
        clipping = np.where(powers < self.narrowest, np.inf, self._clipping[below])
        if not rounds:
            return clipping
        weight = sum(float(member.cost @ member.gain**2) for member in self.members)
        return np.asarray(clipping + weight * _step(powers) ** 2 / 12)

    @cached_property
    def _clipping(self) -> Array:
        limits = self.top * _step(np.arange(self.widest, self.narrowest - 1, -1))
        error = np.zeros(len(limits))
        for seen, extent, gain, cost in self.members:
            weight = cost * gain**2 / seen.activity
            places = np.prod(unpooled_shape(seen.node)[1:])
            peak_weight = weight * min(_PEAK_NEIGHBOURS / places, 1) / seen.frames
            peaks = extent.peaks / gain
            sampled = np.abs(seen.activated(seen.tails) - extent.offset)
            estimates = [
                _clipped(peaks, peak_weight, limits),
                _clipped(sampled / gain, weight, limits) / seen.row_count,
            ]
            if seen.activation is not ops.Activation.RELU6:
                highest = np.sort(peaks, axis=0)[-usual_peaks(seen.frames) - 1 :]
                estimates.append(_UNSEEN_WEIGHT * _clipped_unseen(highest, peak_weight, limits))
            error += np.max(estimates, axis=0)
        return _CLIPPING_WEIGHT * error


@dataclass(frozen=True, eq=False)
class _Grid:
    """Ranges whose steps are 2 ** octaves times one step. The `exact` ones round nothing."""

    octaves: dict[Range, int]
    exact: frozenset[Range] = frozenset()

    @cached_property
    def best(self) -> tuple[float, int]:
        """The least error, and the power that gives it."""
        lowest = max(r.narrowest - _OCTAVE * octave for r, octave in self.octaves.items())
        highest = max(r.widest - _OCTAVE * octave for r, octave in self.octaves.items())
        powers = np.arange(lowest, highest + 1)
        errors = np.sum(
            [r.error(powers + _OCTAVE * o, r not in self.exact) for r, o in self.octaves.items()], 0
        )
        return float(errors.min()), int(powers[errors.argmin()])


def least_error_steps(ranges: dict[Node, Range], sums: list[tuple[Node, ...]]) -> dict[Node, float]:
    """`sums` are the ranges of each EltWise's output and inputs, in order.

    If the inputs' steps are multiples of the output's, the EltWise rounds nothing. They are
    made so wherever that is worth the compromise.
    """
    grids = {own: _Grid({own: 0}) for own in ranges.values()}
    for ends in sums:
        if not all(node in ranges for node in ends) or ends[0] in ends[1:]:
            continue
        result, *inputs = (ranges[node] for node in ends)
        parts = list(dict.fromkeys(grids[source] for source in inputs))
        if len(grids[result].octaves) > 1 or len(result.members) > 1:
            continue
        options = [
            _Grid(
                {result: 0}
                | {
                    r: o + up
                    for p, up in zip(parts, ups, strict=True)
                    for r, o in p.octaves.items()
                },
                frozenset([result]).union(*(part.exact for part in parts)),
            )
            for ups in product((0, 1), repeat=len(parts))
        ]
        joined = min(options, key=lambda grid: grid.best)
        if joined.best[0] < sum(grid.best[0] for grid in [grids[result], *parts]):
            grids |= dict.fromkeys(joined.octaves, joined)
    return {
        node: float(_step(np.array(grids[own].best[1])) * 2 ** grids[own].octaves[own])
        for node, own in ranges.items()
    }


def _step(powers: Array) -> Array:
    return np.asarray(2.0 ** (powers / _OCTAVE))


def _clipped(values: Array, weight: Array, limits: Array) -> Array:
    """For each of the falling limits, the weighted sum of the squares of what is clipped."""
    row, channel = np.nonzero(values > limits[-1])
    over, bins = values[row, channel], len(limits) + 1
    first = len(limits) - np.searchsorted(limits[::-1], over)
    count, total, squares = (
        np.bincount(first, weight[channel] * over**n, bins).cumsum()[:-1] for n in range(3)
    )
    return np.asarray(squares - 2 * limits * total + limits**2 * count)


def _clipped_unseen(highest: Array, weight: Array, limits: Array) -> Array:
    """The same for unseen frames, from an exponential tail fitted to the highest peaks.

    This is the peaks-over-threshold estimate. `highest` is sorted, with the threshold first.
    """
    base, excess = highest[0], highest[1:] - highest[0]
    own = excess.sum(axis=0) / max(len(excess), 1)
    # A few peaks say little, so each channel borrows half its spread from the others.
    spread = (own + base * own.sum() / (base.sum() + 1e-30)) / 2 + 1e-30
    beyond = np.exp(-np.subtract.outer(limits, base).clip(0) / spread)
    return np.asarray(beyond @ (2 * len(excess) * spread**2 * weight))
