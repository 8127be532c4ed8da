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
from tidl_importer.tune import T
from tidl_sim import parallel
from tidl_sim.fixed import Array

_BLOCK_INPUTS = 1280
_PANEL = 64
_MIN_HELD_OUT_ROWS = 2


class Rounded(NamedTuple):
    weights: Array
    bias: Array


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

    def nearest(self) -> Rounded:
        return Rounded(np.rint(self.weights).clip(self.lowest, self.highest), self.bias)


def round_weights(
    problem: Problem, samples: Samples, fitting: int, frames: int, steps: Steps
) -> tuple[Rounded, Steps]:
    """The best rounding on the rows after the first `fitting`, and the steps that it took."""
    nearest = problem.nearest()
    fit, held_out = samples.rows(slice(fitting)), samples.rows(slice(fitting, None))
    if held_out.inputs.shape[1] < _MIN_HELD_OUT_ROWS or not steps & {Step.BIAS, Step.ROUNDING}:
        return nearest, frozenset()

    def attempt(chosen: Steps, rows: Samples) -> Rounded:
        weights = (
            _with_feedback(problem, rows, frames) if Step.ROUNDING in chosen else nearest.weights
        )
        if Step.BIAS not in chosen:
            return Rounded(weights, problem.bias)
        inputs, targets = (a.mean(axis=1, keepdims=True, dtype=np.float64) for a in rows)
        return Rounded(weights, targets - inputs @ weights)

    def error(chosen: Steps) -> float:
        weights, bias = attempt(chosen, fit)
        difference = held_out.inputs @ weights + bias.astype(np.float32) - held_out.targets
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


def _with_feedback(problem: Problem, samples: Samples, frames: int) -> Array:
    inputs, targets = (a - a.mean(axis=1, keepdims=True) for a in samples)
    weights, (_, rows, depth) = problem.weights.copy(), inputs.shape
    residual = targets - inputs @ weights
    for block in np.array_split(np.arange(depth), -(-depth // _BLOCK_INPUTS)):
        columns = slice(block[0], block[-1] + 1)
        x, start = inputs[:, :, columns], weights[:, columns]
        hessian = (x.transpose(0, 2, 1) @ x).astype(np.float64)
        diagonal = np.einsum("gii->gi", hessian)
        # Trust the samples less, the fewer they are for the number of weights.
        damping = T("d0", 0.003) + T("d1", 0.1) * depth / rows + T("d2", 0.3) / frames**1.5
        diagonal += damping * (diagonal + diagonal.mean(axis=1, keepdims=True)) / 2 + rows / 100
        ideal = start + np.linalg.solve(hessian, x.transpose(0, 2, 1) @ residual)
        rounded = _round_in_turn(ideal, hessian, start != 0, problem)
        if columns.stop < depth:
            residual -= x @ (rounded - start)
        weights[:, columns] = rounded
    return weights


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
