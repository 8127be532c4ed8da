"""Rounding a layer's weights so that its output, not each weight, is as close as can be.

Arrays are groups x rows x inputs for the samples, and groups x inputs x outputs for the weights.
The samples are the bytes that the simulator gives this layer and the targets are the float
model's, so a layer also makes up for what it can of the error before it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tidl_importer.quantise.steps import Step, Steps
from tidl_sim import parallel
from tidl_sim.fixed import Array

_BLOCK_INPUTS = 1280
_PANEL = 64
_STRETCHED_INPUTS = 150
_STRETCHES = np.r_[1, np.linspace(0.8, 1.08, 15)]
_STRETCH_LIMITS = (0.75, 1.1)
_MIN_HELD_OUT_ROWS = 2


class Rounded(NamedTuple):
    weights: Array
    bias: Array
    # Each output comes out this many times too large, which its gain then records.
    stretch: Array


class Samples(NamedTuple):
    inputs: Array
    targets: Array

    def rows(self, which: slice) -> "Samples":
        return Samples(self.inputs[:, which], self.targets[:, which])


@dataclass(frozen=True)
class Problem:
    """Weights and bias in the accumulator's units, still unrounded."""

    weights: Array
    bias: Array
    lowest: int
    highest: int
    # Groups x 1 x outputs: what an error in each output costs.
    cost: Array
    # For candidates x groups x outputs stretches, the squared error that each brings by itself.
    stretching: Callable[[Array], Array] | None = None

    def nearest(self) -> Rounded:
        weights = np.rint(self.weights).clip(self.lowest, self.highest)
        return Rounded(weights, self.bias, np.ones(self.bias.shape, np.float32))


def mean_row(values: Array) -> Array:
    """As a product, which is many times quicker than numpy's mean when rows are short."""
    return np.asarray(np.ones((1, values.shape[1]), values.dtype) @ values / values.shape[1])


def round_weights(
    problem: Problem, samples: Samples, fitting: int, frames: int, steps: Steps
) -> tuple[Rounded, Steps]:
    """The best rounding on the rows after the first `fitting`, and the steps that it took."""
    nearest = problem.nearest()
    fit, held_out = samples.rows(slice(fitting)), samples.rows(slice(fitting, None))
    if held_out.inputs.shape[1] < _MIN_HELD_OUT_ROWS or not steps & {Step.BIAS, Step.ROUNDING}:
        return nearest, frozenset()

    def attempt(chosen: Steps, rows: Samples) -> Rounded:
        weights, bias, stretch = nearest
        if Step.ROUNDING in chosen:
            weights, stretch = _with_feedback(problem, rows, frames)
        if Step.BIAS in chosen:
            inputs, targets = (mean_row(a).astype(np.float64) for a in rows)
            bias = targets - inputs @ weights / stretch
        return Rounded(weights, bias * stretch, stretch)

    def error(chosen: Steps) -> float:
        weights, bias, stretch = attempt(chosen, fit)
        difference = (
            held_out.inputs @ weights + bias.astype(np.float32)
        ) / stretch - held_out.targets
        return float((np.square(difference).sum(axis=1, keepdims=True) * problem.cost).sum())

    fullest = steps & {Step.BIAS, Step.ROUNDING}
    options = list(dict.fromkeys([frozenset(), steps & {Step.BIAS}, fullest]))
    # The fullest option nearly always wins, so its final form is worked out meanwhile.
    jobs: list[Callable[[], object]] = [
        lambda: attempt(fullest, samples),
        lambda: min(options, key=error),
    ]
    final, best = parallel.ordered_map(lambda job: job(), jobs)
    assert isinstance(final, Rounded) and isinstance(best, frozenset)
    return (final if best == fullest else attempt(best, samples)), best


def _with_feedback(problem: Problem, samples: Samples, frames: int) -> tuple[Array, Array]:
    inputs, targets = (a - mean_row(a) for a in samples)
    weights, (_, rows, depth) = problem.weights.copy(), inputs.shape
    residual = targets - inputs @ weights
    for block in np.array_split(np.arange(depth), -(-depth // _BLOCK_INPUTS)):
        columns = slice(block[0], block[-1] + 1)
        x, start = inputs[:, :, columns], weights[:, columns]
        hessian = (x.transpose(0, 2, 1) @ x).astype(np.float64)
        diagonal = np.einsum("gii->gi", hessian)
        # Trust the samples less, the fewer they are for the number of weights.
        damping = 0.01 + 0.6 * depth / rows + 0.3 / frames**1.5
        diagonal += damping * (diagonal + diagonal.mean(axis=1, keepdims=True)) / 2 + rows / 100
        ideal = start + _least_squares(hessian, x, residual)
        if problem.stretching and depth <= _STRETCHED_INPUTS:
            return _best_stretch(ideal, hessian / rows, start != 0, problem)
        rounded = _round_in_turn(ideal, hessian, start != 0, problem)
        if columns.stop < depth:
            residual -= x @ (rounded - start)
        weights[:, columns] = rounded
    return weights, np.ones(problem.bias.shape, np.float32)


def _least_squares(hessian: Array, x: Array, residual: Array) -> Array:
    """A solve's time grows with its right-hand sides, so a very wide layer solves for its rows."""
    rows, outputs = residual.shape[1:]
    if outputs > max(rows, _BLOCK_INPUTS):
        return np.asarray(np.linalg.solve(hessian, x.transpose(0, 2, 1)) @ residual)
    return np.linalg.solve(hessian, x.transpose(0, 2, 1) @ residual)


def _best_stretch(
    ideal: Array, covariance: Array, allowed: Array, problem: Problem
) -> tuple[Array, Array]:
    """With few weights, some multiple of an output's lies much nearer to whole numbers."""
    assert problem.stretching
    groups, depth, outputs = ideal.shape
    count = len(_STRETCHES)
    multiples = (ideal[:, :, None] * _STRETCHES[:, None]).reshape(groups, depth, -1)
    rounded = _round_in_turn(multiples, covariance, np.tile(allowed, count), problem)
    spread = (covariance @ rounded).reshape(groups, depth, count, outputs)
    rounded = rounded.reshape(spread.shape)
    energy, shared = (np.einsum("gico,gico->cgo", spread, x) for x in (rounded, ideal[:, :, None]))
    fitted = np.where(shared > 0, energy / np.maximum(shared, 1e-30), 1).clip(*_STRETCH_LIMITS)
    # Where a channel saturates, no stretch at all may be better than the fitted one.
    stretches = np.concatenate([np.ones_like(fitted[:1]), fitted])
    energy, shared = (np.concatenate([x[:1], x]) for x in (energy, shared))
    loss = energy / stretches**2 - 2 * shared / stretches + problem.stretching(stretches)
    best = loss.argmin(axis=0)[:, None]
    weights = np.take_along_axis(rounded, np.maximum(best - 1, 0)[:, None], axis=2)[:, :, 0]
    return weights, np.take_along_axis(stretches.swapaxes(0, 1), best, axis=1).astype(np.float32)


def _round_in_turn(ideal: Array, hessian: Array, allowed: Array, problem: Problem) -> Array:
    """Round one input's weights at a time, passing each error on to the inputs still to come.

    With H = L L', the loss is |L' e|^2, and row k of L' e depends only on errors k and later. So
    going from the last row to the first, each weight can cancel the errors already made.
    """
    group = np.arange(len(ideal))[:, None]
    order = np.argsort(np.einsum("gii->gi", hessian), axis=1, kind="stable")
    factor = np.linalg.cholesky(hessian[group[:, :, None], order[:, :, None], order[:, None]])
    feedback = (factor / np.einsum("gii->gi", factor)[:, None]).transpose(0, 2, 1)
    feedback = np.ascontiguousarray(feedback, np.float32)
    ideal, allowed = ideal[group, order].astype(np.float32), allowed[group, order]
    lowest, highest = (np.float32(limit) * allowed for limit in (problem.lowest, problem.highest))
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
