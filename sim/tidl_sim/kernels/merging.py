"""Layers that bring tensors of different Q together: Concat and EltWise."""

import numpy as np

from tidl_proto import record_parameters as rp
from tidl_runtime.windows import new_maps
from tidl_sim import fixed
from tidl_sim.fixed import Array, Integers, Tensor
from tidl_sim.kernels.base import Accumulator, DeviceOverflowError, Rescaling


def concat_factors(qs: Integers) -> tuple[Integers, Integers]:
    """From inputs x frames of Q: each input's multiplier, and the accumulator's Q."""
    least = qs.min(axis=0)
    return 255_000 * least // (1000 * (qs - 1) + least), 255 * least


def eltwise_factors(qs: Integers) -> tuple[Integers, Integers]:
    """As `concat_factors`, for a sum or a maximum. The multipliers are floored."""
    most = 256 * qs.max(axis=0)
    return most // qs, most


def _scaled(x: Tensor, factor: Integers, out: Array) -> Array:
    out[...] = x.data
    out *= fixed.per_frame(factor, out.dtype)
    return out


class ConcatKernel(Rescaling):
    @property
    def axis(self) -> int:
        return 3 if self.record.parameters_as(rp.ConcatParameters).axis else 1

    def factors(self, qs: Integers) -> tuple[Integers, Integers]:
        factors, q = concat_factors(qs)
        factors[:, qs.min(axis=0) == 1] = 255  # as TI's ranges show after a Crop has lost its Q
        return factors, q

    def accumulate(self, inputs: list[Tensor]) -> Accumulator:
        factors, q = self.factors(np.array([x.q for x in inputs]))
        values = new_maps((len(q), *self.output.shape), np.float32)
        ends = np.cumsum([x.data.shape[self.axis] for x in inputs])
        parts = np.split(values, ends[:-1], self.axis)
        for x, factor, part in zip(inputs, factors, parts, strict=True):
            _scaled(x, factor, part)
        return Accumulator(values, q)

    def seen(self, inputs: list[Tensor], accumulator: Accumulator) -> Integers:
        """The range follows from the Qs, whatever the data."""
        factors, _ = concat_factors(np.array([x.q for x in inputs]))
        highest = fixed.top(self.output.signed) * factors.max(axis=0)
        return np.stack([np.zeros_like(highest), highest], axis=1)


class EltWiseKernel(Rescaling):
    def accumulate(self, inputs: list[Tensor]) -> Accumulator:
        operation = self.record.parameters_as(rp.EltwiseParameters).eltwise_type
        first, second = inputs
        if operation == rp.EltwiseType.PRODUCT:
            product = np.multiply(first.data, second.data, dtype=np.float32)
            return Accumulator(product, 256 * (first.q + second.q))
        factors, q = eltwise_factors(np.array([first.q, second.q]))
        bound = 255 * int(factors.sum(axis=0).max())
        if bound > fixed.INT32_MAX:
            raise DeviceOverflowError(f"its accumulator can reach {bound:,}")
        dtype = np.float32 if bound < fixed.FLOAT32_EXACT else np.float64
        values, other = (
            _scaled(x, factor, new_maps(x.data.shape, dtype))
            for x, factor in zip(inputs, factors, strict=True)
        )
        combine = np.add if operation == rp.EltwiseType.SUM else np.maximum
        return Accumulator(combine(values, other, out=values), q)
