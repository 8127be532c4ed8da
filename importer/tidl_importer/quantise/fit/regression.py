"""Moving a layer's weights to make up for the error in the bytes that it reads.

Most of that error is noise, and weights fitted to noise do harm on other frames. So the move is
a ridge regression, shrunk as far as the held-out rows ask, which may be all the way.
Fitting each layer on the quantised net's own inputs follows AdaQuant (2021).
"""

import numpy as np

from tidl_importer.quantise.fit.rows import Samples
from tidl_sim.fixed import Array

# Pairs of (most inputs, fewest rows for each input) for which the regression repays its time.
_WORTH_TRYING = ((256, 2), (640, 6))
# Ridges are relative to the mean energy of an input.
_RIDGES = 10 ** np.arange(-4, 2, 0.5)
# The shares of the move that are tried, from none to all.
_SHARES = np.linspace(0, 1, 5)


def refitted(weights: Array, samples: Samples, cost: Array) -> Array:
    """`weights` are groups x inputs x outputs, and `cost` groups x 1 x outputs."""
    depth, parts = weights.shape[1], (samples.fit, samples.held_out)
    if not any(depth <= min(most, len(samples) / rows) for most, rows in _WORTH_TRYING):
        return weights
    pulls = [x.inputs.transpose(0, 2, 1) @ (x.targets - x.inputs @ weights) for x in parts]
    energies, axes = np.linalg.eigh(samples.fit.scatter)
    held_energies = np.einsum("gik,gik->gk", axes, samples.held_out.scatter @ axes)
    wanted, confirmed = (axes.transpose(0, 2, 1) @ pull for pull in pulls)
    # Along each axis, a move of t * wanted changes the held-out error by t * (t * harm - 2 * help).
    helps = (wanted * confirmed * cost).sum(axis=2)
    harms = (wanted * wanted * cost).sum(axis=2) * held_energies
    ridges = np.multiply.outer(_RIDGES, energies.mean(axis=1, keepdims=True)) + len(samples) / 1000
    moves = np.multiply.outer(_SHARES, 1 / (energies + ridges))
    errors = (moves * (moves * harms - 2 * helps)).sum(axis=(2, 3))
    share, ridge = np.unravel_index(errors.argmin(), errors.shape)
    if not _SHARES[share]:
        return weights
    scatter = parts[0].scatter + parts[1].scatter + ridges[ridge][:, :, None] * np.eye(depth)
    move = _SHARES[share] * np.linalg.solve(scatter, pulls[0] + pulls[1])
    return np.asarray(weights + move.astype(np.float32))
