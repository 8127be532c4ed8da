"""One layer with weights: its scale, its integers and its bias."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.quantise import storing
from tidl_importer.quantise.encoding import Encoding
from tidl_importer.quantise.plan import Plan, Target, with_gain
from tidl_importer.quantise.rounding import Problem, round_weights
from tidl_importer.quantise.rows import Samples, mean_row, patches
from tidl_importer.quantise.statistics import Observed
from tidl_importer.quantise.steps import Step, Steps
from tidl_proto.net import Record
from tidl_proto.params import RecordParams
from tidl_sim import fixed
from tidl_sim.fixed import INT32_MAX, Array, Tensor

_CLIPS = (1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)
_ROWS_TO_TRUST = 256
_BEYOND_TAIL = 4
_SAME_GRID_SLACK = (0.92, 1.4)


@dataclass(frozen=True)
class LayerFit:
    node: Node
    plan: Plan
    source: Encoding
    bits: int
    steps: Steps


def fit_layer(
    fit: LayerFit,
    record: Record,
    inputs: list[Tensor],
    seen: Observed,
    slots: list[int],
    fitting: int,
) -> tuple[RecordParams, Encoding]:
    node, op, input_q = fit.node, fit.node.op, int(inputs[0].q[0])
    assert isinstance(op, ops.Weighted)
    rows = seen.rows[slots]
    if node in fit.plan.mean_free:
        op, rows = fit.plan.mean_free[node], rows - rows.mean(axis=2, keepdims=True)
    input_step = fit.source.step(input_q)
    target = _on_input_grid(op, fit.plan.targets[node], input_step)
    on_bytes = op.preceded_by(input_step.astype(np.float32), fit.source.offset)
    step, shift = target.encoding.step(target.q), fixed.SHIFT + max(fit.bits - 8, 0)
    cost = fit.plan.cost[node] * step**2

    # K follows from the weights' range, and weightsQ then only labels the output's scale.
    per_byte = on_bytes.weights.reshape(op.outputs, -1) / step[:, None].astype(np.float32)
    levels = 2**fit.bits - 1
    read = None if isinstance(op, ops.Deconv) else patches(node, inputs, seen.places[slots])
    low, high = min(float(per_byte.min()), 0), max(float(per_byte.max()), 0)
    # A dense layer's largest weights are those that pick out a class, so clipping them is dear.
    clips = Step.RANGES in fit.steps and high > low and not isinstance(op, ops.Dense)
    if read is not None and clips:
        corrected = Step.BIAS in fit.steps and read.shape[1] >= _ROWS_TO_TRUST
        low, high = _clipped_range(per_byte, cost, _energies(read, corrected), (low, high), levels)
    # For a very small output, weightsQ's 32 bits limit how fine the weights can be.
    least_k = 256 * target.q * (1 << shift) / (input_q * INT32_MAX)
    wanted_k = max((high - low) / levels * (1 << shift) or 1 << 8, least_k)
    peak, k = storing.peak_for(wanted_k, node.signed, shift)
    top = fixed.top(node.signed)
    weights_q = int(np.clip(round(256 * target.q * peak / (top * input_q)), 1, INT32_MAX))
    q = max(fixed.div(input_q * weights_q // 256 * top, peak), 1)
    unit = target.encoding.step(q) * k / (1 << shift)
    zero = round(-low / (high - low) * levels) if high > low else 0

    def by_group(values: Array) -> Array:
        return values.reshape(op.groups, op.outputs // op.groups, -1).transpose(0, 2, 1)

    offset = target.encoding.offset
    weights = np.ascontiguousarray(by_group(per_byte * (step / unit)[:, None].astype(np.float32)))
    problem = Problem(
        weights, by_group((on_bytes.biases - offset) / unit), -zero, levels - zero, by_group(cost)
    )
    if read is None:
        rounded = problem.plain()
    else:
        targets = (rows - offset.astype(np.float32)) / unit.astype(np.float32)
        samples = Samples.of(read, by_group(targets.reshape(-1, op.outputs).T), fitting, len(slots))
        if (level := _level(seen, rows, target.encoding)) is not None:
            problem = replace(problem, level=by_group((level - offset) / unit))
        if target.own_gains and not isinstance(op, ops.Affine):
            tails = by_group(((seen.tails - offset) / unit).T)
            problem = replace(problem, stretching=partial(_stretching, seen, tails, peak, top))
        rounded = round_weights(problem, samples, fit.steps)
    integers = rounded.weights.transpose(0, 2, 1).reshape(op.outputs, -1)
    params = storing.store_weights(record, integers, zero, weights_q)
    if op.bias is not None or not isinstance(op, ops.Deconv):
        # A bias beyond this saturates the output whatever the input, so it need be no larger.
        limit = 255 * np.abs(integers).sum(axis=1) + peak * (
            1 if getattr(op, "slopes", None) is None else 256
        )
        storing.store_bias(record, params, rounded.bias.ravel().clip(-limit, limit), input_q)
    storing.set_peak(record, peak)
    return params, replace(target.encoding, gain=target.encoding.gain / rounded.stretch.ravel())


def _level(seen: Observed, rows: Array, encoding: Encoding) -> Array | None:
    """Logits count when they are among the largest, and other values when a ReLU passes them."""
    if encoding.floored and isinstance(seen.node.op, ops.Dense):
        return np.full(rows.shape[2], np.sort(rows, axis=2)[:, :, -2:].mean())
    return seen.mean_when_passed


def _stretching(seen: Observed, tails: Array, peak: int, top: int, stretches: Array) -> Array:
    """A stretched output has other steps, and saturates at another value."""
    sixes = getattr(seen.node.op, "activation", None) is ops.Activation.RELU6
    sizes = np.abs(tails) if seen.node.signed else tails
    wanted = np.minimum(sizes, peak) if sixes else sizes
    clipped = np.square(np.minimum(sizes, peak / stretches[:, :, None]) - wanted).sum(axis=2)
    # Where a whole tail is at the limit, many more values are than the tail holds.
    full = (sizes[:, : sizes.shape[1] // 2] > peak).all(axis=1)
    clipped *= np.where(full, _BEYOND_TAIL, 1) / seen.row_count / seen.activity.reshape(full.shape)
    return np.asarray(clipped + (peak / top / stretches) ** 2 / 12)


def _on_input_grid(op: ops.Weighted, target: Target, input_step: Array) -> Target:
    """A scale and shift that keeps its input's steps does not round a second time."""
    if not isinstance(op, ops.Affine) or not (target.own_gains and target.own_range):
        return target
    ratio = np.abs(op.scale) * input_step / target.encoding.step(target.q)
    near = (ratio > _SAME_GRID_SLACK[0]) & (ratio < _SAME_GRID_SLACK[1])
    return with_gain(target, target.encoding.gain * np.where(near, ratio, 1))


def _energies(patches: Array, corrected: bool) -> Array:
    """Groups x inputs: what a unit error in a weight costs. A corrected bias takes the mean."""
    some = patches[:, :: -(-patches.shape[1] // 1024)]
    energy = mean_row(np.square(some - mean_row(some) if corrected else some))[:, 0]
    return np.asarray(energy + energy.mean() * (0.01 if corrected else 1) + 0.1)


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
