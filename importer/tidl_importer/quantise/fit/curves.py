"""A Curve's two records, fitted for each channel as a table from input bytes to output bytes.

Any gain and offset on either side are part of the table, so they cost nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np

from tidl_importer.device import ramps as layers
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.quantise.encoding import Copied, Encoding
from tidl_importer.quantise.fit import storing
from tidl_importer.quantise.fit.ramps import PLACES, Fit, Ramps, best_ramps
from tidl_importer.quantise.fit.rounding import round_in_turn
from tidl_importer.quantise.plan.planner import Target
from tidl_proto.net import Record
from tidl_proto.params import RecordParams
from tidl_runtime.arrays import floats
from tidl_sim import fixed, parallel
from tidl_sim.fixed import Array, Tensor

# The ramps' slopes are stored this many times too large, so that the error of a stored bias, which
# is up to 2, is lost in the rescaling.
_SLOPE_UNIT = 8
# Bytes that the samples never reach still count, as if this share of the values and this many
# more were spread evenly over all bytes.
_UNSEEN_SHARE, _UNSEEN_VALUES = 0.01, 16
# A value this many steps outside the output's range counts half, since it saturates anyway.
_FAR_OUTSIDE = 8
# Enough pixels of a batch for a histogram.
_COUNTED_PIXELS = 4096
# A fourth pass over the ramps gains under 5%.
_PASSES = 3
# Channels are fitted this many at a time, which keeps their arrays in cache.
_CHANNELS_AT_ONCE = 32
# No ramp needs to rise by more than twice the output's range.
_LARGEST_WEIGHT = 2


@dataclass(frozen=True)
class CurveFit:
    node: Node
    source: Encoding
    inputs: list[Tensor]
    target: Target
    bits: int

    @property
    def input_q(self) -> int:
        return int(self.inputs[0].q[0])

    @property
    def lowest_input(self) -> int:
        return -128 if self.node.input.signed else 0

    @property
    def output_limits(self) -> tuple[int, int]:
        return (-128, 127) if self.node.signed else (0, 255)

    @cached_property
    def table(self) -> Array:
        """Channels x input bytes: the true function, in the output's steps."""
        step, offset = self.source.step(self.input_q), self.source.offset
        values = self.node.op.run(floats(np.outer(PLACES + self.lowest_input, step) + offset))
        return np.asarray(
            ((np.nan_to_num(values) - self.target.encoding.offset) / self.target.step).T
        )

    def positions(self, tensor: Tensor) -> Array:
        """For each value, with channels last, its index in the flattened table."""
        data = tensor.data.reshape(len(tensor.data), *self.node.shape)
        firsts = len(PLACES) * np.arange(self.node.channels) - self.lowest_input
        return np.asarray(np.moveaxis(data, 1, -1) + firsts)


def with_rest_on_a_byte(node: Node, target: Target) -> Target:
    """Move any offset by part of a step, so that a byte holds the curve's flat part exactly.

    Most values may lie there, and an error that they all share does not average out.
    """
    offset = target.encoding.offset
    assert isinstance(node.op, ops.Curve)
    if not offset.any() or node.op.flat_below == -np.inf:
        return target
    rest = node.op.rest
    offset = rest + np.rint((offset - rest) / target.step) * target.step
    return target._replace(encoding=replace(target.encoding, offset=offset))


def ideal_outputs(fit: CurveFit) -> list[Tensor]:
    """The bytes that perfect ramps would give. A trial takes these, to save fitting them."""
    table = np.rint(fit.table).clip(*fit.output_limits).astype(fixed.byte_type(fit.node.signed))

    def look_up(tensor: Tensor) -> Tensor:
        data = np.moveaxis(table.ravel()[fit.positions(tensor)], -1, 1)
        return Tensor(data.reshape(tensor.data.shape), np.full(len(data), fit.target.q))

    return list(parallel.ordered_map(look_up, fit.inputs))


def fit_curve(fit: CurveFit, records: Sequence[Record]) -> list[RecordParams]:
    """Fill in the record that makes the ramps and the one that adds them."""
    low, high = fit.output_limits
    shares = _histograms(fit) / (1 + ((fit.table - fit.table.clip(low, high)) / _FAR_OUTSIDE) ** 2)
    shares /= shares.sum(axis=1, keepdims=True)
    table = fit.table.clip(low - 255, high + 255)
    count = records[0].outputs[0].size // fit.node.size
    found = fitted_in_turn(table, shares, count, fit.target.copies)
    first, ramps_q = _store_ramps(fit, found, records[0])
    return [first, _store_sum(fit, found, table, shares, ramps_q, records[1])]


def fitted_in_turn(table: Array, shares: Array, count: int, copies: Copied | None) -> Fit:
    """Each copy of a channel also makes up for what those before it miss, which `table` gains."""
    ranks = copies.ranks if copies else np.zeros(len(table), int)
    order, parts = np.argsort(ranks, kind="stable"), list[Fit]()
    missed = np.zeros_like(table)
    for rank in range(ranks.max() + 1):
        channels = np.flatnonzero(ranks == rank)
        if rank:
            table[channels] += missed[channels - 1]
        batches = np.split(channels, range(_CHANNELS_AT_ONCE, len(channels), _CHANNELS_AT_ONCE))
        own = parallel.ordered_map(
            lambda some: best_ramps(table[some], shares[some], count, _PASSES), batches
        )
        for some, part in zip(batches, list(own), strict=True):
            missed[some] = part.errors(table[some], shares[some])
            parts.append(part)
    return Fit(*(np.concatenate(field)[np.argsort(order)] for field in zip(*parts, strict=True)))


def _histograms(fit: CurveFit) -> Array:
    counts = np.zeros(fit.table.size)
    for tensor in fit.inputs:
        rows = fit.positions(tensor).reshape(-1, fit.node.channels)
        counts += np.bincount(rows[:: ceil(len(rows) / _COUNTED_PIXELS)].ravel(), None, len(counts))
    unseen = _UNSEEN_SHARE * counts.sum() / fit.node.channels + _UNSEEN_VALUES
    return np.asarray(counts.reshape(fit.table.shape) + unseen / len(PLACES))


def _store_ramps(fit: CurveFit, found: Fit, record: Record) -> tuple[RecordParams, int]:
    """Also gives the ramps' Q, at which the top byte is the ReLU6's clip."""
    peak = 255 * _SLOPE_UNIT
    # The clip is 6 / 256 of the accumulator's Q. Rounding up keeps it from lying below the peak.
    weights_q = ceil(256 * 256 * peak / (6 * fit.input_q))
    slopes = _SLOPE_UNIT * found.slopes
    weights = layers.copying(fit.node, slopes).weights
    params = storing.store_weights(record, weights, 0, weights_q)
    storing.store_bias(record, params, -slopes * (found.starts + fit.lowest_input), fit.input_q)
    storing.set_peak(record, peak)
    return params, fixed.div(fit.input_q * weights_q // 256 * 255, peak)


def _store_sum(
    fit: CurveFit, found: Fit, table: Array, shares: Array, input_q: int, record: Record
) -> RecordParams:
    signed, levels = fit.node.signed, (1 << fit.bits) - 1
    shift = fixed.SHIFT + max(fit.bits - 8, 0)
    weights = found.weights.clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)
    # A table that is all but constant still needs a range, for its bias to fit.
    low, high = min(weights.min(), 0), max(weights.max(), 1 / _LARGEST_WEIGHT)
    peak, k = storing.peak_for((high - low) / levels * (1 << shift), signed, shift)
    weights_q, q = storing.label_for(fit.target.q, peak, signed, input_q)
    units = (1 << shift) / k * q / fit.target.q  # of the accumulator, in a planned step
    zero = round(-low / (high - low) * levels)
    ideal = found.weights[:, :, None] * units
    limits = (-zero, levels - zero)
    integers = round_in_turn(ideal, found.covariance, np.ones(ideal.shape, bool), limits)[:, :, 0]
    made = np.einsum("ck,ckp->cp", integers, Ramps(found.slopes, found.starts).values())
    params = storing.store_weights(
        record, layers.adding(fit.node, integers).weights, zero, weights_q
    )
    bias = (shares * (table * units - made)).sum(axis=1) + fit.target.stagger * units
    storing.store_bias(record, params, bias, input_q)
    storing.set_peak(record, peak)
    return params
