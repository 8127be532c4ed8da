"""The parts of an output, its channels or its values, which one figure for the whole can hide."""

from collections.abc import Sequence

import numpy as np

from tidl_importer.verify.difference import decibels
from tidl_sim.fixed import Array

# A part that varies by under this share of the output's peak gets about one step of a byte.
_ONE_STEP = 0.01
# A part under this share of the output's usual size hardly counts in the figure for the whole.
_DWARFED = 0.25
# A part is lost when its error is over this share of it.
_LOST = 0.5
# A part this small is taken to mean zero, as the score of an absent class does.
_NEGLIGIBLE = 0.02
# This share of the parts may be small or steady by chance, as the depths of points on a face are,
# or channels that a ReLU leaves nearly dead. Not if the next are `_APART` times larger.
FEW_PARTS, _BY_CHANCE, _APART = 32, 0.4, 8
# Variation below this share of the energy is only the rounding of float32.
_CONSTANT = 1e-12


class Parts:
    """Running sums for each part. `heads` are the sizes of the tensors joined in the output."""

    def __init__(self, heads: Sequence[int]) -> None:
        self.heads, self.count, self.peak = heads, 0, 0.0
        self.sums, self.squares, self.errors, self.zeros = np.zeros((4, sum(heads)))

    def add(self, own: Array, truth: Array) -> None:
        """Both are frames x parts x any further axes."""
        axes, truth = (0, *range(2, truth.ndim)), truth.astype(np.float64)
        self.count += truth.size // truth.shape[1]
        self.peak = max(self.peak, float(np.abs(truth).max()))
        self.sums += truth.sum(axis=axes)
        self.squares += np.square(truth).sum(axis=axes)
        self.errors += np.square(own - truth).sum(axis=axes)
        self.zeros += (truth == 0).sum(axis=axes)

    @property
    def variation(self) -> Array:
        """Each part's energy about its own mean."""
        return np.asarray((self.squares - self.sums**2 / self.count).clip(0))

    @property
    def varies(self) -> bool:
        return bool(self.variation.max() / self.count > (_NEGLIGIBLE * min(self.peak, 1)) ** 2)

    @property
    def whole_sqnr(self) -> float:
        """With no credit for the level that all the values share, unless that is all there is."""
        energy, count = self.squares.sum(), self.count * len(self.sums)
        varying = energy - self.sums.sum() ** 2 / count
        return decibels(varying if varying > _CONSTANT * energy else energy, self.errors.sum())

    def sqnr(self, parts: list[int]) -> float:
        """Of these parts together, with no credit for their constant levels."""
        return decibels(self.variation[parts].sum(), self.errors[parts].sum())

    def lost(self, judge_variation: bool) -> list[int]:
        """The parts too small to survive beside the others, if chance cannot explain them."""
        size, spread, error = (
            np.sqrt(energy / self.count) for energy in (self.squares, self.variation, self.errors)
        )
        least = _NEGLIGIBLE * min(self.peak, 1)
        usual = np.sqrt(np.square(size).mean())
        dwarfed = (least < size) & (size < _DWARFED * usual) & (error > _LOST * size)
        flattened = (least < spread) & (spread < _ONE_STEP * self.peak) & (error > _LOST * spread)
        live = self.zeros < self.count / 2
        found: list[int] = []
        for head in np.split(np.arange(len(size)), np.cumsum(self.heads)[:-1]):
            many, rectified = len(head) > FEW_PARTS, self.zeros[head].mean() > self.count / 10
            small, steady = head[(dwarfed & live)[head]], head[(flattened & live)[head]]
            by_chance = rectified or not _stand_apart(small, head, size)
            if len(small) > _BY_CHANCE * len(head) or not by_chance:
                found += small.tolist()
            by_chance = rectified or many or not _stand_apart(steady, head, spread)
            if judge_variation and (len(steady) > _BY_CHANCE * len(head) or not by_chance):
                found += steady.tolist()
        return sorted(set(found))


def _stand_apart(small: Array, head: Array, size: Array) -> bool:
    """Whether they are another kind of value, and not just the least of many alike."""
    near = size[head] < _APART * size[small].max(initial=0)
    return bool(near.sum() - len(small) < len(small) / 2)
