"""Rounding a layer's weights so that its output, not each weight, is as close as can be.

Error feedback is that of OBQ and GPTQ (2022), with the inputs of most energy rounded first. Bias
correction is the empirical kind from data-free quantisation (ICCV 2019).

Weights are groups x inputs x outputs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np

from tidl_importer.config.steps import Step, Steps
from tidl_importer.quantise.encoding import Copied
from tidl_importer.quantise.fit.regression import refitted
from tidl_importer.quantise.fit.rows import Samples, mean_row, scatter, thinned
from tidl_sim import parallel
from tidl_sim.fixed import Array

# Feedback takes the cube of the inputs in time, so more than this are rounded in separate blocks.
_BLOCK_INPUTS = 1280
# Errors are passed on to this many inputs in one matrix product.
_PANEL = 64
# An output's weights may be "stretched": scaled by a factor that its gain then records.
# With more weights than this, every multiple of an output's rounds about equally well.
_STRETCHED_INPUTS = 150
# The multiples tried, and allowed once refined. Shrinking coarsens steps, but growing clips.
_STRETCHES = np.r_[1, np.linspace(0.8, 1.08, 15)]
_STRETCH_LIMITS = (0.75, 1.1)
# One row cannot tell a step's gain from luck.
_MIN_HELD_OUT_ROWS = 2
# Enough of a layer's outputs to tell whether feedback helps.
_TRIED_OUTPUTS = 64
# An error is not extrapolated to a level farther than this from an output's mean.
_LEVEL_DEVIATIONS = 4


class Rounded(NamedTuple):
    weights: Array
    bias: Array
    # Each output comes out this many times too large, which its gain then records.
    stretch: Array


@dataclass(frozen=True)
class Problem:
    """Weights and bias in the accumulator's units, still unrounded."""

    weights: Array
    bias: Array
    # The least and greatest integer that can be stored.
    limits: tuple[int, int]
    # Groups x 1 x outputs: what an error in each output costs.
    cost: Array
    # Likewise: the usual value of each output where it counts, if that is not everywhere.
    level: Array | None = None
    # For candidates x groups x outputs stretches, the squared error that each brings by itself.
    stretching: Callable[[Array], Array] | None = None
    # The outputs that are copies of one another.
    copies: Copied | None = None

    @property
    def among(self) -> Array:
        """Groups x 1 x outputs: how many copies each output is one of."""
        counts = self.copies.among if self.copies else np.ones(self.bias.size)
        return counts.reshape(self.bias.shape).astype(np.float32)

    def nearest(self, weights: Array) -> Array:
        return np.asarray(np.rint(weights).clip(*self.limits))

    def plain(self) -> Rounded:
        return Rounded(self.nearest_together(self.weights), self.bias, np.ones_like(self.bias))

    def nearest_together(self, weights: Array) -> Array:
        return self.shared_out(np.rint(weights * self.among), np.rint)

    def of_last_copies(self, values: Array) -> Array:
        """Each output gets the values of its channel's last copy."""
        return _from_outputs(values, self.copies.lasts) if self.copies else values

    def shared_out(self, totals: Array, rounding: Callable[[Array], Array]) -> Array:
        """Whole weights for each copy, which add up to whole `totals`.

        Running sums are rounded, so that each copy makes up for the error of those before it, and
        the mean of k copies has weights that are k times as fine.
        """
        if not self.copies:
            return np.asarray(totals.clip(*self.limits))
        ranks = self.copies.ranks.reshape(self.bias.shape)
        running = rounding(self.of_last_copies(totals) * (ranks + 1) / self.among)
        before = _from_outputs(running, np.arange(ranks.size) - 1) * (ranks > 0)
        return np.asarray((running - before).clip(*self.limits), np.float32)


def _from_outputs(values: Array, sources: Array) -> Array:
    """Each output gets the values of another, counting outputs through all groups."""
    groups, outputs = np.divmod(sources % len(sources), values.shape[2])
    return np.asarray(values[groups, :, outputs].reshape(len(values), values.shape[2], -1).mT)


def round_weights(problem: Problem, samples: Samples, steps: Steps) -> Rounded:
    """Takes those of the steps that help on the held-out rows."""
    if len(samples.held_out) < _MIN_HELD_OUT_ROWS:
        return problem.plain()
    ideal, bias, fed_back = problem.weights, problem.bias, None
    if Step.ROUNDING in steps:
        ideal = refitted(ideal, samples, problem.cost)
        bias = bias - samples.mean_input @ (ideal - problem.weights)
        fed_back = _with_feedback(ideal, problem, samples, Step.BIAS in steps)
    weights, stretch = fed_back or (
        problem.nearest_together(ideal) * (problem.weights != 0),
        np.ones_like(problem.bias),
    )
    if Step.BIAS in steps:
        true = weights / stretch
        corrected = samples.mean_target - samples.mean_input.astype(np.float64) @ true
        if _bias_helps(corrected - bias, true, samples, problem.cost):
            bias = corrected - _error_at_level(true - ideal, problem, samples)
    return Rounded(weights, bias * stretch, stretch)


def _bias_helps(correction: Array, weights: Array, samples: Samples, cost: Array) -> bool:
    fit, held_out = (
        correction + mean_row(rows.targets) - mean_row(rows.inputs) @ weights
        for rows in (samples.fit, samples.held_out)
    )
    return bool((cost * (held_out - fit) ** 2).sum() < (cost * held_out**2).sum())


def _error_at_level(errors: Array, problem: Problem, samples: Samples) -> Array | float:
    """The error that the weights leave where each output is at `problem.level`, not at its mean.

    Part of a rounding error is proportional to the output. The bias should cancel that part at the
    values that matter, such as those that a ReLU passes.
    """
    if problem.level is None:
        return 0.0
    x, weights = thinned(samples.fit.inputs), problem.weights
    energy = np.einsum("gri,gri->gi", x, x)[:, :, None]
    doubt = min(1, x.shape[2] / x.shape[1]) * (energy + energy.mean()) / 2
    # How the inputs move when an output does.
    along = x.transpose(0, 2, 1) @ (x @ weights) + doubt * weights
    error, output = ((w * along).sum(axis=1, keepdims=True) for w in (errors, weights))
    farthest = _LEVEL_DEVIATIONS * np.sqrt(output.clip(0) / x.shape[1])
    distance = (problem.level - samples.mean_target).clip(-farthest, farthest)
    return np.asarray(error / (output + 1e-9) * distance)


def _with_feedback(
    ideal: Array, problem: Problem, samples: Samples, corrected: bool
) -> tuple[Array, Array] | None:
    """Weights and stretches, or None if feedback does worse than none on the held-out rows."""
    depth = ideal.shape[1]
    size = ceil(depth / ceil(depth / _BLOCK_INPUTS))
    blocks = [
        _round_block(ideal, problem, samples, slice(start, start + size), corrected)
        for start in range(0, depth, size)
    ]
    weights, stretches, gains = zip(*blocks, strict=True)
    return (np.concatenate(weights, axis=1), stretches[0]) if sum(gains) >= 0 else None


def _round_block(
    ideal: Array, problem: Problem, samples: Samples, inputs: slice, corrected: bool
) -> tuple[Array, Array, float]:
    """The weights of these inputs, the stretches, and what feedback gains on held-out rows."""
    whole = inputs.stop - inputs.start == ideal.shape[1]
    ideal, allowed = ideal[:, inputs], problem.weights[:, inputs] != 0
    fit, held_out = (
        rows.scatter if whole else scatter(rows.inputs[:, :, inputs])
        for rows in (samples.fit, samples.held_out)
    )
    # A corrected bias takes away the inputs' mean, as far as these frames show it.
    mean = scatter(samples.mean_input[:, :, inputs]) / (samples.frames**2 if corrected else 1)

    def final() -> tuple[Array, Array]:
        covariance = _damped((fit + held_out) / len(samples) + mean, len(samples), samples.frames)
        room = allowed * problem.among if problem.copies else allowed

        def rounding(values: Array) -> Array:
            return round_in_turn(values, covariance, room, problem.limits)

        if problem.stretching and ideal.shape[1] <= _STRETCHED_INPUTS:
            totals, stretch = _best_stretch(ideal * problem.among, covariance, room, problem)
        else:
            totals, stretch = rounding(ideal * problem.among), np.ones_like(problem.bias)
        return problem.shared_out(totals, rounding), problem.of_last_copies(stretch)

    def trial() -> float:
        outputs = np.s_[:, :, :: ceil(ideal.shape[2] / _TRIED_OUTPUTS)]
        some, free, rows = ideal[outputs], allowed[outputs], len(samples.fit)
        fed_back = round_in_turn(
            some, _damped(fit / rows + mean, rows, samples.frames), free, problem.limits
        )
        before, after = (
            (error * (held_out @ error) * problem.cost[outputs]).sum()
            for error in (problem.nearest(some) * free - some, fed_back - some)
        )
        return float(before - after)

    rounded, gain = parallel.both(final, trial)
    return *rounded, gain


def _damped(covariance: Array, rows: int, frames: int) -> Array:
    """In place. Trust the samples less, the fewer they are for the number of weights."""
    diagonal = np.einsum("gii->gi", covariance)
    damping = 0.002 + min(0.4 * diagonal.shape[1] / rows, 0.5) + 0.3 / frames**1.5
    diagonal += damping * (diagonal + diagonal.mean(axis=1, keepdims=True)) / 2 + 0.01
    return covariance


def _best_stretch(
    ideal: Array, covariance: Array, allowed: Array, problem: Problem
) -> tuple[Array, Array]:
    """With few weights, some multiple of an output's lies much nearer to whole numbers.

    `ideal` holds the sum of each output's copies.
    """
    assert problem.stretching
    groups, depth, outputs = ideal.shape
    count = len(_STRETCHES)
    multiples = (ideal[:, :, None] * _STRETCHES[:, None]).reshape(groups, depth, -1)
    rounded = round_in_turn(multiples, covariance, np.tile(allowed, count), problem.limits)
    spread = (covariance @ rounded).reshape(groups, depth, count, outputs)
    rounded = rounded.reshape(spread.shape)
    energy, shared = (np.einsum("gico,gico->cgo", spread, x) for x in (rounded, ideal[:, :, None]))
    fitted = np.where(shared > 0, energy / np.maximum(shared, 1e-30), 1).clip(*_STRETCH_LIMITS)
    # Where a channel saturates, no stretch at all may be better than the fitted one.
    stretches = np.concatenate([np.ones_like(fitted[:1]), fitted])
    energy, shared = (np.concatenate([x[:1], x]) for x in (energy, shared))
    of_weights = (energy / stretches**2 - 2 * shared / stretches) / problem.among[:, 0] ** 2
    loss = of_weights + problem.stretching(stretches)
    best = loss.argmin(axis=0)[:, None]
    weights = np.take_along_axis(rounded, np.maximum(best - 1, 0)[:, None], axis=2)[:, :, 0]
    return weights, np.take_along_axis(stretches.swapaxes(0, 1), best, axis=1).astype(np.float32)


def round_in_turn(ideal: Array, hessian: Array, allowed: Array, limits: tuple[int, int]) -> Array:
    """Round one input's weights at a time, passing each error on to the inputs still to come.

    With H = L L', the loss is |L' e|^2, and row k of L' e depends only on errors k and later. So
    going from the last row to the first, each weight can cancel the errors already made.
    `allowed` multiplies each weight's limits: it is 0 for one that must stay zero.
    """
    group = np.arange(len(ideal))[:, None]
    order = np.argsort(np.einsum("gii->gi", hessian), axis=1, kind="stable")
    factor = np.linalg.cholesky(hessian[group[:, :, None], order[:, :, None], order[:, None]])
    feedback = (factor / np.einsum("gii->gi", factor)[:, None]).transpose(0, 2, 1)
    feedback = np.ascontiguousarray(feedback, np.float32)
    ideal, allowed = ideal[group, order].astype(np.float32), allowed[group, order]
    lowest, highest = (np.float32(limit) * allowed for limit in limits)
    errors = np.zeros_like(ideal)
    for end in range(ideal.shape[1], 0, -_PANEL):
        first = max(end - _PANEL, 0)
        wanted = ideal[:, first:end] + feedback[:, first:end, end:] @ errors[:, end:]
        for k in range(end - 1, first - 1, -1):
            value = wanted[:, k - first] + (feedback[:, k, None, k:end] @ errors[:, k:end])[:, 0]
            value = np.minimum(np.maximum(np.rint(value), lowest[:, k]), highest[:, k])
            errors[:, k] = ideal[:, k] - value
    result = np.empty_like(ideal)
    result[group, order] = np.rint(ideal - errors)
    return result
