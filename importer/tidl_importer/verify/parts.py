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
# Views of a few samples vary less than new scenes do, so it takes this much to count as a change.
_NEGLIGIBLE_IN_VIEWS = 0.1
# This share of a head's parts may be small or steady by chance, as the depths of points on a face
# are. Not if the parts that survive are all `_APART` times larger.
_BY_CHANCE, _APART = 0.4, 8
# A rectified head with more channels than this holds features, some of which are nearly dead.
_FEW_CHANNELS = 8
# A part that is other than zero in fewer places than this cannot be judged.
_ENOUGH_VALUES = 12
# Variation below this share of the energy is only the rounding of float32.
_CONSTANT = 1e-12


class Parts:
    """Running sums for each part. `heads` are the sizes of the tensors joined in the output."""

    def __init__(self, heads: Sequence[int]) -> None:
        self.heads, self.count, self.peak = heads, 0, 0.0
        self.sums, self.squares, self.errors = np.zeros((3, sum(heads)))
        # How many of a part's values are not zero, and the error in those alone.
        self.active, self.active_errors = np.zeros((2, sum(heads)))

    def add(self, own: Array, truth: Array) -> None:
        """Both are frames x parts x any further axes."""
        axes, truth = (0, *range(2, truth.ndim)), truth.astype(np.float64)
        self.count += truth.size // truth.shape[1]
        self.peak = max(self.peak, float(np.abs(truth).max()))
        self.sums += truth.sum(axis=axes)
        self.squares += np.square(truth).sum(axis=axes)
        errors = np.square(own - truth)
        self.errors += errors.sum(axis=axes)
        self.active += np.count_nonzero(truth, axis=axes)
        self.active_errors += errors.sum(axis=axes, where=truth != 0)

    @property
    def variation(self) -> Array:
        """Each part's energy about its own mean."""
        return np.asarray((self.squares - self.sums**2 / self.count).clip(0))

    def moving(self, varied: bool) -> Array:
        """Which parts change enough to matter. `varied` says that the frames show many scenes."""
        least = (_NEGLIGIBLE if varied else _NEGLIGIBLE_IN_VIEWS) * min(self.peak, 1)
        return np.asarray(self.variation / self.count > least**2)

    @property
    def whole_sqnr(self) -> float:
        """With no credit for the level that all the values share, unless that is all there is."""
        energy, count = self.squares.sum(), self.count * len(self.sums)
        varying = energy - self.sums.sum() ** 2 / count
        return decibels(varying if varying > _CONSTANT * energy else energy, self.errors.sum())

    def sqnr(self, parts: list[int]) -> float:
        """Of these parts together, with no credit for their constant levels."""
        return decibels(self.variation[parts].sum(), self.errors[parts].sum())

    def too_small(self) -> list[int]:
        """The parts that vanish beside larger ones. Each is judged where it is not zero."""
        places = self.active.clip(1)
        size, error = np.sqrt(self.squares / places), np.sqrt(self.active_errors / places)
        usual = np.sqrt(self.squares.sum() / places.sum())
        seen = self.active >= min(_ENOUGH_VALUES, self.count / 2)
        matters = seen & (size > _NEGLIGIBLE * min(self.peak, 1))
        lost = matters & (size < _DWARFED * usual) & (error > _LOST * size)
        return self._beyond_chance(lost, matters & ~lost, size)

    def too_steady(self, varied: bool) -> list[int]:
        """The parts whose changes vanish in the steps that the largest value needs."""
        spread, error = np.sqrt(self.variation / self.count), np.sqrt(self.errors / self.count)
        matters = self.moving(varied) & (self.active > self.count / 2)
        lost = matters & (spread < _ONE_STEP * self.peak) & (error > _LOST * spread)
        return self._beyond_chance(lost, matters & ~lost, spread)

    def _beyond_chance(self, lost: Array, kept: Array, size: Array) -> list[int]:
        """The lost parts that are another kind of value, and not just the least of many alike."""
        found: list[int] = []
        for head in np.split(np.arange(len(size)), np.cumsum(self.heads)[:-1]):
            losses, survivors = head[lost[head]], head[kept[head]]
            alike = survivors[size[survivors] < _APART * size[losses].max(initial=0)]
            rectified = self.active[head].mean() < 0.9 * self.count
            features = rectified and len(head) > _FEW_CHANNELS and len(survivors) > 0
            apart = len(alike) < len(losses) / 2 and not features
            if apart or len(losses) > _BY_CHANCE * len(head):
                found += losses.tolist()
        return found
