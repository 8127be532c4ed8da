"""A layer's rescaling at a frozen range, and the float scales with which QLinearConv equals it.

The device rounds ties up. QLinearConv multiplies in floating point and rounds ties to even, so a
scale has to be found that tips every tie the right way and moves nothing else.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tidl_sim import fixed
from tidl_sim.fixed import Array, Integers
from tidl_sim.kernels.base import LayerResult, Rescaling

# A graph holds signed bytes as uint8 with this added, since runtimes are quickest on uint8.
SIGNED_ZERO = 128
# A scale further than this many float32 steps from K would move values that are no ties.
_NUDGES = (1, 0, -1, 2, -2)


def zero_of(signed: int) -> int:
    return SIGNED_ZERO if signed else 0


def to_held(data: Array) -> Array:
    """int8 or uint8 bytes as a graph holds them."""
    return (data.astype(np.int16) + zero_of(data.dtype == np.int8)).astype(np.uint8)


class Rule(NamedTuple):
    """byte = clip(shr(accumulator * k, shift), low, high)."""

    k: int
    shift: int
    signed: int
    low: int
    high: int

    @classmethod
    def of(cls, kernel: Rescaling, step: LayerResult) -> "Rule":
        """From a kernel, and any frame that it has run."""
        assert step.used is not None and step.accumulator_q is not None
        k = kernel.multiplier(step.used[:1])
        extremes = np.array([-1.0, 1.0]) * (256 << kernel.shift)
        low, high = kernel.rescale(extremes, k, step.accumulator_q[:1]).tolist()
        return cls(int(k[0]), kernel.shift, kernel.output.signed, low, high)

    @classmethod
    def plain(cls, k: int, signed: int) -> "Rule":
        """One that only saturates."""
        return cls(k, fixed.SHIFT, signed, -zero_of(signed), fixed.top(signed))

    @property
    def scale(self) -> float:
        return self.k / (1 << self.shift)

    @property
    def held_limits(self) -> tuple[int, int]:
        return self.low + zero_of(self.signed), self.high + zero_of(self.signed)

    def times(self, factor: int) -> "Rule":
        """The same for an accumulator that has yet to be multiplied by `factor`."""
        return self._replace(k=self.k * factor)

    def held(self, accumulators: Integers) -> Array:
        """The simulator's bytes for these."""
        k = np.array([self.k])
        data = fixed.rescale(accumulators.astype(np.float64), k, self.signed, self.shift)
        return to_held(data.clip(self.low, self.high))


class Linear(NamedTuple):
    """QLinearConv's byte = round((accumulator + offset) * scale) + zero."""

    scale: np.float32
    offset: int
    zero: int


def linear_forms(rule: Rule) -> list[Linear]:
    """One that equals the rule, or two whose larger result does, or none.

    Both sides rise with the accumulator. So if they agree just below and at each accumulator where
    the rule's byte steps up, they agree on every accumulator.
    """
    if not rule.k:
        return []
    steps = np.arange(rule.low + 1, rule.high + 1)
    below = (((2 * steps - 1) << (rule.shift - 1)) - 1) // rule.k
    edges = np.concatenate([below, below + 1])
    wanted = rule.held(edges)
    never_above: list[tuple[Linear, Array]] = []
    for form in _candidates(rule):
        results = _results(form, edges).clip(*rule.held_limits)
        right = (results == wanted).all(axis=0)
        if right.all():
            return [form]
        if (results <= wanted).all():
            never_above.append((form, right))
    pairs = (
        [first, second]
        for first, first_right in never_above
        for second, second_right in never_above
        if (first_right | second_right).all()
    )
    return next(pairs, [])


def _candidates(rule: Rule) -> Iterator[Linear]:
    """Nudging the scale moves ties away from the point where the product is 0, or toward it.

    So that point is also tried at other bytes, where an offset can put it there closely enough.
    """
    zero, bits = zero_of(rule.signed), np.float32(rule.scale).view(np.int32)
    scales = (bits + np.array(_NUDGES, np.int32)).view(np.float32)
    zeros = np.arange(256)
    moves = (zero - zeros) << rule.shift
    offsets = fixed.div(moves, rule.k)
    misses = np.abs(offsets * rule.k - moves)
    nearest = np.argsort(misses, kind="stable")
    # The ends put most ties on one side.
    exact = zeros[misses == 0]
    for other in dict.fromkeys([zero, exact[0], exact[-1], *nearest[:6]]):
        for scale in scales:
            yield Linear(scale, int(offsets[other]), int(other))


def _results(form: Linear, accumulators: Integers) -> Array:
    """As ONNX Runtime computes, in float32, and as ONNX's reference does, in float64."""
    moved = accumulators + form.offset
    single = np.rint(moved.astype(np.float32) * form.scale) + form.zero
    return np.stack([single, np.rint(moved * np.float64(form.scale) + form.zero)])
