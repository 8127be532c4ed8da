"""Integer weights, biases and slopes in the form that a record and params.bin hold."""

from collections.abc import Callable

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.quantise.fit import magnitudes
from tidl_proto import record_parameters as rp
from tidl_proto.net import Record
from tidl_proto.params import RecordParams
from tidl_sim import fixed
from tidl_sim.fixed import INT32_MAX, Array

# The bias factor f is truncated, so it should be large. It can come out at up to twice this.
BIAS_FACTOR = magnitudes.BIAS_FACTOR // 2
# A bias is stored in 16 bits.
_BIAS_LIMIT = 32767


def peak_for(k: float, signed: bool, shift: int) -> tuple[int, int]:
    """A peak whose K is exact and at least `k`, and that K.

    It is exact in 16 bits, so that the bytes do not depend on how far wide weights are shifted.
    """
    whole, finer = fixed.top(signed) << fixed.SHIFT, shift - fixed.SHIFT
    peak = max(whole // int(np.clip(np.ceil(k / 2**finer - 1e-9), 1, whole)), 1)
    peak = fixed.div(whole, max(fixed.div(whole, peak), 1))
    return peak, max(fixed.div(whole << finer, peak), 1)


def label_for(
    q: int, peak: int, signed: bool, input_q: int, whole: Callable[[float], int] = round
) -> tuple[int, int]:
    """The weightsQ that brings the output's Q nearest to `q`, and the Q that it gives."""
    top = fixed.top(signed)
    weights_q = int(np.clip(whole(256 * q * peak / (top * input_q)), 1, INT32_MAX))
    return weights_q, max(fixed.div(input_q * weights_q // 256 * top, peak), 1)


def set_peak(record: Record, peak: int) -> None:
    output = record.outputs[0]
    record.outputs[0] = output.with_range(-peak if output.signed else 0, peak)


def store_weights(record: Record, weights: Array, zero: int, weights_q: int) -> RecordParams:
    p = record.parameters
    assert isinstance(p, rp.WeightedParameters)
    p.weights_q, p.zero_weight, p.bias_q = weights_q, zero, 1
    return RecordParams((weights.ravel() + zero).astype(np.uint16))


def store_bias(record: Record, params: RecordParams, bias: Array, input_q: int) -> None:
    """`bias` is in the accumulator's units."""
    p = record.parameters
    assert isinstance(p, rp.WeightedParameters)
    if isinstance(p, rp.ConvParameters):
        p.enable_bias = 1
    scale = input_q * p.weights_q
    wanted = max(BIAS_FACTOR, int(256 * np.abs(bias).max() / _BIAS_LIMIT) + 1)
    p.bias_q = int(np.clip(scale // wanted, 1, INT32_MAX))
    stored = np.rint(bias.ravel() * 256 / (scale // p.bias_q))
    params.bias = stored.clip(-_BIAS_LIMIT, _BIAS_LIMIT).astype(np.int16)


def store_slopes(record: Record, params: RecordParams, op: ops.Op, bits: int) -> None:
    """The runtime keeps a slope in 256ths, so those are stored as they are where they fit."""
    if not isinstance(op, ops.Affine) or op.slopes is None:
        return
    p = record.parameters_as(rp.BatchNormParameters)
    p.slope_q = int(np.clip((2**bits - 2) / max(float(np.ptp(op.slopes)), 1e-9), 1, 256))
    steps = np.rint(op.slopes.astype(np.float64).clip(-1e6, 1e6) * p.slope_q)
    p.zero_slope = -int(steps.min())
    params.slopes = (steps + p.zero_slope).clip(0, 2**bits - 1).astype(np.uint16)
