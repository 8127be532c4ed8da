"""A function of one value that the device lacks, such as SiLU, however the model spelt it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tidl_importer.ir.base import Feed, HostOp, Rescaled, Shape
from tidl_runtime.arrays import floats
from tidl_runtime.pointwise import UNARY
from tidl_sim.fixed import Array

# A function is judged by its values here. Trained activations bend within a tenth of this span.
_SPACING = 1 / 16
_GRID = floats(np.arange(-64, 64 + _SPACING, _SPACING))
# How much its slope may change, relative to the steepest: in all, and in the grid's outer half.
# GELU's changes by 1.4 in all, and a bell's by 4.
_MOST_BENDING, _MOST_OUTER_BENDING = 5, 0.05
# On a grid 4 times as coarse, a jump looks at most half as steep, and a bend about the same.
_COARSER, _JUMP = 4, 1.3
# A function is flat where it stays this near its limit, relative to its rise from -4 to 4.
# That is under half a step of a byte.
_FLAT = 0.002
# The width of the difference that stands for the slope, far above float32's rounding.
_NUDGE = 0.01


# Only for messages. GELU's two usual forms differ by less than the tolerance.
_NAME_TOLERANCE = 2e-3
_NAMED = {"SiLU": "swish"} | {
    name: name for name in ("sigmoid", "tanh", "hard-swish", "GELU", "softplus", "Mish", "ELU")
}


class Term(NamedTuple):
    """A pointwise op for one channel. Source 0 is the curve's input, and n is the nth term."""

    op: HostOp
    sources: tuple[int, ...]

    def as_json(self) -> dict[str, object]:
        given = self.op.attributes
        arrays = {
            name: x.ravel().tolist() for name, x in given.items() if isinstance(x, np.ndarray)
        }
        plain = {name: value for name, value in given.items() if name not in arrays}
        sources = list(self.sources)
        return {"kind": self.op.kind, "sources": sources, "attributes": plain, "arrays": arrays}


@dataclass(frozen=True, eq=False)
class Curve(Rescaled):
    """The same function of every value: the last of its terms.

    It always computes the true function. The device follows it with `ramps` clipped lines for each
    channel, which the quantiser fits; none means that it has not been given to the device.
    """

    terms: tuple[Term, ...]
    ramps: int = 0

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def linear(self, *inputs: Array) -> Array:
        return self.on_host().run(*inputs)

    def on_host(self) -> HostOp:
        return HostOp("curve", {"terms": [term.as_json() for term in self.terms]})

    def can_be_negative(self, *inputs: bool) -> bool:
        values = self._values if inputs[0] else self._values[_GRID >= 0]
        rise = _FLAT * np.ptp(values)
        falls_beyond = values[-1] < values[-2] - rise * _SPACING
        falls_before = inputs[0] and values[0] < values[1] - rise * _SPACING
        return bool(values.min() < 0 or falls_beyond or falls_before)

    def routing(self, feed: Feed) -> None:
        return None

    def gradients(self, gradient: Array, result: Array, *inputs: Array) -> list[Array]:
        return [gradient * (self.run(inputs[0] + _NUDGE) - result) / _NUDGE]

    @cached_property
    def _values(self) -> Array:
        return np.asarray(self.run(_GRID[None])[0], np.float64)

    @cached_property
    def suits_ramps(self) -> bool:
        """Whether it has no jump or pole, bends only a few times, and is straight far from 0."""
        if not np.isfinite(self._values).all():
            return False
        slopes = np.diff(self._values) / _SPACING
        steepest, bends = np.abs(slopes).max(), np.abs(np.diff(slopes))
        coarsely = np.abs(self._values[_COARSER:] - self._values[:-_COARSER]).max()
        coarsely /= _COARSER * _SPACING
        outer = np.abs(_GRID[1:-1]) > _GRID[-1] / 2
        return bool(
            0 < steepest < _JUMP * coarsely
            and bends.sum() < _MOST_BENDING * steepest
            and bends[outer].sum() < _MOST_OUTER_BENDING * steepest
        )

    def varies_within(self, tolerance: float) -> tuple[float, float]:
        """The inputs beyond which the result changes by under this share of its rise, if any."""
        rise = np.ptp(self._values[np.abs(_GRID) <= 4])

        def end(values: Array) -> float:
            first = int((np.abs(values - values[0]) > tolerance * rise).argmax())
            return float(_GRID[first - 1]) if _GRID[first] > _GRID[0] / 2 else -np.inf

        return end(self._values), -end(self._values[::-1])

    @cached_property
    def flat_below(self) -> float:
        """The input under which the result no longer changes, or minus infinity."""
        return self.varies_within(_FLAT)[0]

    @cached_property
    def span(self) -> float:
        """From its least result to its greatest, or infinity if it does not level off both ways."""
        whole = float(np.ptp(self._values))
        ends = self._values[_GRID[0] / 2 > _GRID], self._values[_GRID[-1] / 2 < _GRID]
        return whole if max(map(np.ptp, ends)) < _FLAT * whole else np.inf

    @property
    def rest(self) -> float:
        """The result far below `flat_below`."""
        return float(self._values[0])

    @cached_property
    def name(self) -> str:
        for name, kind in _NAMED.items():
            if np.allclose(self._values, UNARY[kind](_GRID), rtol=0, atol=_NAME_TOLERANCE):
                return name
        return "an activation"
