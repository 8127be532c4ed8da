"""Choosing, for each channel, the few ramps whose weighted sum best follows a table of 256 values.

A ramp is clip(slope * (place - start), 0, 255), where `place` counts the input's bytes from the
lowest. Slopes and starts are whole numbers, so a ramp needs no rounding. They are picked from a
fixed list by orthogonal least squares (Chen, Billings and Luo, 1989): each in turn is the one that
removes most of the error left by the others.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from tidl_sim.fixed import Array

PLACES = np.arange(256)
# The slope must fit a byte after it is scaled by 8, which keeps the stored bias exact.
_STEEPEST = 31
# The slopes of ramps that start and end within the byte. Each is about 1.4 times the last.
_SLOPES = (2, 3, 4, 5, 6, 8, 11, 16, 24)
# The distance between the starts that are tried: for ramps with one bend, and with two.
_ONE_BEND_SPACING, _TWO_BEND_SPACING = 2, 4
# What a weight of 1 costs, in squared output steps. It keeps similar ramps from taking large
# weights that cancel, which would coarsen the weights of the whole record.
_RIDGE = 0.02


class Ramps(NamedTuple):
    slopes: Array
    starts: Array

    def values(self) -> Array:
        """With the 256 places as a new last axis."""
        rising = self.slopes[..., None] * (PLACES - self.starts[..., None])
        return np.asarray(rising.clip(0, 255), np.float64)


class Fit(NamedTuple):
    """Channels x ramps: the ramps, their covariances, and their least-squares weights."""

    slopes: Array
    starts: Array
    covariance: Array
    weights: Array

    def errors(self, table: Array, shares: Array) -> Array:
        """What they miss of the table, but for the mean, which a bias makes up."""
        made = np.einsum("ck,ckp->cp", self.weights, Ramps(self.slopes, self.starts).values())
        return np.asarray(table - made - (shares * (table - made)).sum(axis=1, keepdims=True))


@cache
def _candidates() -> Ramps:
    """Each is as steep as it can be, so that its weight is small and finely rounded."""
    found = []
    for length in range(255, 0, -_ONE_BEND_SPACING):
        slope = min(255 // length, _STEEPEST)
        # One that is still rising at the last place, and one already rising at the first.
        found += [(slope, 255 - length), (slope, length - 255 // slope)]
    for slope in _SLOPES:
        found += [(slope, start) for start in range(1, 255 - 255 // slope, _TWO_BEND_SPACING)]
    return Ramps(*np.array(found).T)


def best_ramps(table: Array, shares: Array, count: int, passes: int) -> Fit:
    """`table` and `shares` are channels x places: the wanted output, and how much it counts.

    Each channel's shares add up to 1. The first pass picks `count` ramps, and each later one picks
    every ramp again, given the others.
    """
    candidates = _candidates()
    values = candidates.values()

    def covariances(rows: Array) -> Array:
        """Of one row for each channel with every candidate."""
        centred = rows - (shares * rows).sum(axis=1, keepdims=True)
        return np.asarray((shares * centred) @ values.T)

    variances = shares @ np.square(values).T - np.square(shares @ values.T) + _RIDGE
    with_table = covariances(table)
    # A slot that is empty has no covariance with anything, and so explains nothing.
    with_chosen = np.zeros((len(table), count, len(values)))
    chosen, filled = np.zeros((len(table), count), int), np.zeros(count, bool)

    def solved() -> tuple[Array, Array]:
        covariance = np.take_along_axis(with_chosen, chosen[:, None], axis=2) * filled
        covariance += _RIDGE * np.eye(count)
        wanted = np.take_along_axis(with_table, chosen, axis=1) * filled
        return covariance, np.linalg.solve(covariance, wanted[:, :, None])[:, :, 0]

    for slot in np.tile(np.arange(count), passes):
        with_chosen[:, slot], filled[slot] = 0, False
        covariance, weights = solved()
        explained = np.einsum("ckn,ckn->cn", np.linalg.inv(covariance) @ with_chosen, with_chosen)
        with_error = with_table - (weights[:, None] @ with_chosen)[:, 0]
        chosen[:, slot] = (np.square(with_error) / (variances - explained)).argmax(axis=1)
        with_chosen[:, slot], filled[slot] = covariances(values[chosen[:, slot]]), True
    return Fit(candidates.slopes[chosen], candidates.starts[chosen], *solved())
