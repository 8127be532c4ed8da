"""One layer with weights: its scale, its integers and its bias.

Clipping the largest weights to round the rest more finely is the least-squared-error range of
Sung, Shin and Hwang (2015), with each weight's error priced by its input's energy.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil
from typing import NamedTuple

import numpy as np

from tidl_importer.config.steps import Step, Steps
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.quantise.encoding import Encoding
from tidl_importer.quantise.fit import magnitudes, storing
from tidl_importer.quantise.fit.rounding import Problem, Rounded, round_weights
from tidl_importer.quantise.fit.rows import Samples, mean_row, patches, thinned
from tidl_importer.quantise.observe.statistics import Observed
from tidl_importer.quantise.plan.planner import Plan, Target, with_gain
from tidl_proto.net import Record
from tidl_proto.params import RecordParams
from tidl_sim import fixed
from tidl_sim.fixed import INT32_MAX, Array, Tensor

# The shares of the extreme weights that are tried as limits. Clipping deeper never pays.
_CLIPS = (1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)
# With fewer rows, the inputs' mean is too uncertain to count on a corrected bias.
_ROWS_TO_TRUST = 256
# Only a channel's highest values are kept. If all of those saturate, about this many times as
# many are taken to.
_BEYOND_TAIL = 4
# Keeping the input's steps is worth losing 8% of the range, or a step that is 40% coarser.
_SAME_GRID_SLACK = (0.92, 1.4)
# Any K will do for weights that are all zero. This one is far from every limit.
_K_FOR_NO_WEIGHTS = 256
# The share of the weights' rounding noise that error feedback leaves in a wide layer.
_LEFT_BY_FEEDBACK = 0.25
# The variance of rounding to whole numbers.
_ROUNDING_NOISE = 1 / 12


@dataclass(frozen=True)
class LayerFit:
    """A layer, what it reads on the device, and what the float model makes of the same frames."""

    node: Node
    plan: Plan
    source: Encoding
    inputs: list[Tensor]
    seen: Observed
    # The studied frames that `inputs` hold. Those after the first `fitting` are held out.
    slots: list[int]
    fitting: int
    bits: int
    steps: Steps

    @property
    def input_q(self) -> int:
        return int(self.inputs[0].q[0])

    @property
    def shift(self) -> int:
        return fixed.SHIFT + max(self.bits - 8, 0)

    @property
    def levels(self) -> int:
        return (1 << self.bits) - 1

    @property
    def op(self) -> ops.Weighted:
        op = self.plan.mean_free.get(self.node, self.node.op)
        assert isinstance(op, ops.Weighted)
        return op

    @cached_property
    def on_bytes(self) -> ops.Weighted:
        """The layer that takes the input's bytes to the model's values."""
        step = self.source.step(self.input_q).astype(np.float32)
        return self.op.preceded_by(step, self.source.offset)

    @cached_property
    def patches(self) -> Array | None:
        """Groups x rows x inputs. A Deconv2D's outputs read too few weights each to fit on."""
        if isinstance(self.op, ops.Deconv):
            return None
        found = patches(self.node, self.inputs, self.seen.places[self.slots])
        copies = self.plan.targets[self.node].copies
        # Each copy reads a copy of its own here, but only their mean counts in the end.
        return copies.means(found) if copies and self.op.groups > 1 else found

    @cached_property
    def answers(self) -> Array:
        """The float model's values at those rows: frames x places x outputs."""
        rows = self.seen.rows[self.slots]
        if self.node in self.plan.mean_free:
            rows = rows - rows.mean(axis=2, keepdims=True)
        return np.asarray(rows)

    @cached_property
    def energies(self) -> Array:
        """Groups x inputs: what a unit error in a weight costs. A corrected bias takes the mean."""
        assert self.patches is not None
        some = thinned(self.patches)
        corrected = Step.BIAS in self.steps and self.patches.shape[1] >= _ROWS_TO_TRUST
        energy = mean_row(np.square(some - mean_row(some) if corrected else some))[:, 0]
        return np.asarray(energy + energy.mean() * (0.01 if corrected else 1) + 0.1)

    def by_group(self, values: Array) -> Array:
        """From outputs x anything to groups x anything x outputs."""
        groups = self.op.groups
        return values.reshape(groups, self.op.outputs // groups, -1).transpose(0, 2, 1)

    def weights_in(self, units: Array) -> Array:
        """Outputs x inputs, where each output is counted in its own unit."""
        weights = self.on_bytes.weights.reshape(self.op.outputs, -1)
        return np.asarray(weights / units[:, None].astype(np.float32))


class _Scale(NamedTuple):
    peak: int
    weights_q: int
    # The stored value of a weight of zero.
    zero: int
    # What one unit of each output's accumulator is worth in the model.
    unit: Array


def fit_layer(fit: LayerFit, target: Target, record: Record) -> tuple[RecordParams, Encoding]:
    target = _within_output_limit(fit, _on_input_grid(fit, target))
    scale = _scale(fit, target)
    rounded = _rounded(fit, target, scale)
    stagger = target.stagger * scale.peak / fixed.top(fit.node.signed)
    staggered = rounded._replace(bias=rounded.bias.ravel() + stagger)
    params = _stored(fit, staggered, scale, record)
    return params, replace(target.encoding, gain=target.encoding.gain / rounded.stretch.ravel())


def _on_input_grid(fit: LayerFit, target: Target) -> Target:
    """Give a BatchNorm's output its input's steps, if near, so that nothing is rounded twice."""
    if not isinstance(fit.op, ops.Affine) or not (target.own_gains and target.own_range):
        return target
    ratio = np.abs(fit.op.scale) * fit.source.step(fit.input_q) / target.step
    near = (ratio > _SAME_GRID_SLACK[0]) & (ratio < _SAME_GRID_SLACK[1])
    return with_gain(target, target.encoding.gain * np.where(near, ratio, 1))


def _within_output_limit(fit: LayerFit, target: Target) -> Target:
    """Widen the range if Q is above any in TI's nets, and the coarser step costs little."""
    if target.q <= magnitudes.OUTPUT_Q or not target.own_range or fit.plan.is_trial:
        return target
    added = ((target.q / magnitudes.OUTPUT_Q) ** 2 - 1) * _ROUNDING_NOISE
    if added > magnitudes.AFFORDABLE * (_ROUNDING_NOISE + _inherited_noise(fit, target)):
        return target
    return target._replace(q=magnitudes.OUTPUT_Q - 1)


def _scale(fit: LayerFit, target: Target) -> _Scale:
    """K follows from the weights' range, and weightsQ then only labels the output's scale."""
    low, high = _weight_range(fit, target)
    one = 1 << fit.shift
    finest_k = (high - low) / fit.levels * one if high > low else _K_FOR_NO_WEIGHTS
    # For a very small output, weightsQ's 32 bits limit how fine the weights can be.
    finest_k = max(finest_k, 256 * target.q * one / (fit.input_q * INT32_MAX))
    peak, k = storing.peak_for(_usual_k(fit, target, finest_k), fit.node.signed, fit.shift)
    # Rounding up keeps a peak that is meant to be at a ReLU6's clip from lying above it.
    whole = ceil if fit.node in fit.plan.clipping else round
    weights_q, q = storing.label_for(target.q, peak, fit.node.signed, fit.input_q, whole)
    zero = round(-low / (high - low) * fit.levels) if high > low else 0
    return _Scale(peak, weights_q, zero, target.encoding.step(q) * k / one)


def _weight_range(fit: LayerFit, target: Target) -> tuple[float, float]:
    """The least and greatest weight to keep, in output steps for each step of the input."""
    weights = fit.weights_in(target.step)
    low, high = min(float(weights.min()), 0), max(float(weights.max()), 0)
    # A dense layer's largest weights are those that pick out a class, so clipping them is dear.
    if Step.RANGES not in fit.steps or low == high or isinstance(fit.op, ops.Dense | ops.Deconv):
        return low, high
    return _clipped_range(weights, _cost(fit, target), fit.energies, (low, high), fit.levels)


def _usual_k(fit: LayerFit, target: Target, finest: float) -> float:
    """The K to use: `finest`, or a larger one that keeps the record within TI's magnitudes.

    A larger K makes the weights coarser, so it is taken only where the added noise is affordable.
    """
    bias = float(np.abs((fit.on_bytes.biases - target.encoding.offset) / target.step).max())
    ks = magnitudes.least_ks(target.q, fit.node.signed, bias, fit.shift)
    if all(k <= finest for k, _ in ks) or fit.patches is None or fit.plan.is_trial:
        return finest
    cost = fit.by_group(_cost(fit, target)).sum(axis=(1, 2))
    energy = float(np.average(fit.energies.sum(axis=1), weights=cost))
    # A channel's copies make up for each other's rounded weights, so they count as one.
    energy /= fit.plan.growth.get(fit.node.input, 1)
    if Step.ROUNDING in fit.steps and fit.node in fit.plan.ends:
        energy *= _LEFT_BY_FEEDBACK

    def noise(k: float) -> float:
        return _ROUNDING_NOISE * (1 + energy * (k / (1 << fit.shift)) ** 2)

    present = noise(finest) + _inherited_noise(fit, target)
    return max([finest, *(k for k, share in ks if noise(k) - noise(finest) <= share * present)])


def _inherited_noise(fit: LayerFit, target: Target) -> float:
    """The variance, in steps, that earlier layers leave in an output.

    It is 0 for an inner layer: if each added a share of all before it, the noise would compound.
    """
    if fit.node not in fit.plan.ends or fit.patches is None:
        return 0.0
    answers = fit.by_group((fit.answers / target.step).reshape(-1, fit.op.outputs).T)
    errors = thinned(fit.patches) @ fit.by_group(fit.weights_in(target.step)) - thinned(answers)
    return float(np.average(errors.var(axis=1).ravel(), weights=_cost(fit, target)))


def _cost(fit: LayerFit, target: Target) -> Array:
    """What an error of one step in each output costs."""
    return np.asarray(fit.plan.cost[fit.node] * target.step**2)


def _rounded(fit: LayerFit, target: Target, scale: _Scale) -> Rounded:
    offset, unit = target.encoding.offset, scale.unit
    problem = Problem(
        np.ascontiguousarray(fit.by_group(fit.weights_in(unit))),
        fit.by_group((fit.on_bytes.biases - offset) / unit),
        (-scale.zero, fit.levels - scale.zero),
        fit.by_group(_cost(fit, target)),
        copies=target.copies,
    )
    if fit.patches is None:
        return problem.plain()
    if (level := _level(fit, target.encoding)) is not None:
        problem = replace(problem, level=fit.by_group((level - offset) / unit))
    if target.own_gains and not isinstance(fit.op, ops.Affine):
        tails = fit.by_group(((fit.seen.tails - offset) / unit).T)
        problem = replace(problem, stretching=partial(_stretching, fit.seen, tails, scale.peak))
    answers = (fit.answers - offset.astype(np.float32)) / unit.astype(np.float32)
    answers = fit.by_group(answers.reshape(-1, fit.op.outputs).T)
    samples = Samples.of(fit.patches, answers, fit.fitting, len(fit.slots))
    return round_weights(problem, samples, fit.steps)


def _stored(fit: LayerFit, rounded: Rounded, scale: _Scale, record: Record) -> RecordParams:
    op = fit.op
    integers = rounded.weights.transpose(0, 2, 1).reshape(op.outputs, -1)
    params = storing.store_weights(record, integers, scale.zero, scale.weights_q)
    if op.bias is not None or not isinstance(op, ops.Deconv):
        # A bias beyond this saturates the output whatever the input, so it need be no larger.
        # A PReLU's least slope is a 256th.
        is_prelu = isinstance(op, ops.Affine) and op.slopes is not None
        reach = 256 * scale.peak if is_prelu else scale.peak
        limit = 255 * np.abs(integers).sum(axis=1) + reach
        storing.store_bias(record, params, rounded.bias.ravel().clip(-limit, limit), fit.input_q)
    storing.set_peak(record, scale.peak)
    return params


def _level(fit: LayerFit, encoding: Encoding) -> Array | None:
    """Each output's usual value where it matters: among the top logits, or passed by a ReLU."""
    if encoding.floored and isinstance(fit.op, ops.Dense):
        return np.full(fit.op.outputs, np.sort(fit.answers, axis=2)[:, :, -2:].mean())
    return fit.seen.mean_when_passed


def _stretching(seen: Observed, tails: Array, peak: int, stretches: Array) -> Array:
    """The squared error from rounding and saturating each output, if it is scaled by these."""
    sixes = seen.activation is ops.Activation.RELU6
    sizes = np.abs(tails) if seen.node.signed else tails
    wanted = np.minimum(sizes, peak) if sixes else sizes
    clipped = np.square(np.minimum(sizes, peak / stretches[:, :, None]) - wanted).sum(axis=2)
    full = (sizes[:, : sizes.shape[1] // 2] > peak).all(axis=1)
    clipped *= np.where(full, _BEYOND_TAIL, 1) / seen.row_count / seen.activity.reshape(full.shape)
    step = peak / fixed.top(seen.node.signed) / stretches
    return np.asarray(clipped + step**2 * _ROUNDING_NOISE)


def _clipped_range(
    weights: Array, cost: Array, energy: Array, whole: tuple[float, float], levels: int
) -> tuple[float, float]:
    """The interval that the weights are rounded within, where clipping a few helps the rest."""
    (low, high), group = whole, np.arange(len(weights)) // (len(weights) // len(energy))
    row, column = np.nonzero((weights > _CLIPS[-1] * high) | (weights < _CLIPS[-1] * low))
    outliers, price = weights[row, column], cost[row] * energy[group[row], column]
    bottoms, tops = np.multiply(_CLIPS, low), np.multiply(_CLIPS, high)
    below = np.array([np.square((bottom - outliers).clip(0)) @ price for bottom in bottoms])
    above = np.array([np.square((outliers - top).clip(0)) @ price for top in tops])
    rounding = float(cost @ energy.sum(axis=1)[group]) / 12 / levels**2
    error = 2 * np.add.outer(below, above) + rounding * np.subtract.outer(bottoms, tops) ** 2
    bottom, top = np.unravel_index(error.argmin(), error.shape)
    return float(bottoms[bottom]), float(tops[top])
