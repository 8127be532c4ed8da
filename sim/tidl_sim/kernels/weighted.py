"""Layers with weights and a bias: Convolution, Deconv2D, InnerProduct and BatchNorm."""

from abc import abstractmethod

import numpy as np

from tidl_proto import record_parameters as rp
from tidl_proto.net import LayerType
from tidl_runtime.convolution import Convolver, Deconvolver
from tidl_runtime.windows import Window, along_rows, max_pool, new_maps, sum_pool
from tidl_sim import fixed
from tidl_sim.fixed import Array, Integers, Tensor
from tidl_sim.kernels.base import Accumulator, DeviceOverflowError, Rescaling, StoredLayer

FUSED_POOL = Window((2, 2), (2, 2))


def largest_sum(weights: Array, signed_input: int) -> int:
    """The most that any partial sum of one output can reach."""
    total = weights.sum(axis=1, dtype=np.int64)
    magnitude = np.abs(weights).sum(axis=1, dtype=np.int64)
    return int((128 * magnitude if signed_input else 255 * (magnitude + abs(total)) // 2).max())


class WeightedKernel(Rescaling):
    def __init__(self, layer: StoredLayer, outputs: int) -> None:
        super().__init__(layer)
        p = layer.record.parameters
        assert isinstance(p, rp.WeightedParameters)
        self.weights_q, self.bias_q = p.weights_q, p.bias_q
        self.shift = fixed.SHIFT + layer.weight_bits - 8
        self.has_bias = bool(layer.params.bias.size)
        self.bias = (layer.params.bias if self.has_bias else np.zeros(outputs)).astype(np.int64)
        if abs(p.zero_weight) > 1 << 24:
            raise DeviceOverflowError(f"its zero weight is {p.zero_weight:,}")
        self.zero_weight = p.zero_weight
        weights = self.whole_weights()
        self.bound = largest_sum(weights.reshape(outputs, -1), layer.record.inputs[0].signed)
        if self.bound > fixed.INT32_MAX:
            raise DeviceOverflowError(f"its accumulator can reach {self.bound:,}")
        small = self.bound < fixed.FLOAT32_EXACT
        self.prepare(weights.astype(np.float32 if small else np.float64))

    def whole_weights(self) -> Array:
        return np.asarray(np.subtract(self.layer.params.weights, self.zero_weight, dtype=np.int32))

    def bias_terms(self, input_q: Integers) -> Integers:
        """What the bias adds to the accumulator: a row for each frame, or one if they agree."""
        factor = np.minimum(input_q * self.weights_q // max(self.bias_q, 1), 1 << 40)
        factor = factor[:1] if len(factor) > 1 and (factor == factor[0]).all() else factor
        return fixed.shr(factor[:, None] * self.bias, 8)

    @abstractmethod
    def prepare(self, weights: Array) -> None: ...

    @abstractmethod
    def products(self, x: Array) -> Array:
        """sum(x * w), in a new array."""

    def accumulate(self, inputs: list[Tensor]) -> Accumulator:
        (x,) = inputs
        values, scale = self.products(x.data), x.q * self.weights_q
        if self.has_bias:
            bias = self.bias_terms(x.q)
            largest = int(np.abs(bias).max())
            if largest > fixed.INT32_MAX:
                raise DeviceOverflowError(f"its bias reaches {largest:,} in the accumulator")
            if self.bound + largest >= fixed.FLOAT32_EXACT:
                values = values.astype(np.float64, copy=False)
            values += along_rows(bias, values)
        return Accumulator(values, scale // 256)


class ConvolutionKernel(WeightedKernel):
    def __init__(self, layer: StoredLayer) -> None:
        self.p = layer.record.parameters_as(rp.ConvParameters)
        super().__init__(layer, self.p.out_channels)

    def prepare(self, weights: Array) -> None:
        p, size, output = self.p, self.record.inputs[0].shape[1:], self.output.shape[1:]
        window = Window(
            (p.kernel_h, p.kernel_w),
            (p.stride_h, p.stride_w),
            (p.dilation_h, p.dilation_w),
            (p.pad_h, p.pad_w),
            (p.pad_h, p.pad_w),
        )
        self.convolve: Convolver | Deconvolver
        if p.enable_pooling:  # an odd row or column is computed, and counts toward the range
            whole = window.output(size)
            output = (max(whole[0], 2 * output[0]), max(whole[1], 2 * output[1]))
        # Under a ReLU the minimum is not needed, so all but each window's largest can go at once.
        halves = output == (2 * self.output.height, 2 * self.output.width)
        is_max = bool(p.enable_pooling) and p.pool_type == rp.PoolType.MAX
        self.pools_first = is_max and halves and self.rectified
        self.unpooled_size = output
        if self.record.type == LayerType.Deconv2D:
            self.window = window
            self.convolve = Deconvolver(self.filters(weights), p.groups, window, size, output)
            return
        if self.record.stride_offset_method and any(window.before):
            window = window.same(size)
        self.window = window.giving(size, output)
        self.convolve = Convolver(self.filters(weights), p.groups, self.window)

    def filters(self, weights: Array) -> Array:
        """From the stored order to outputs x inputs of a group x height x width."""
        p, kernel = self.p, (self.p.kernel_h, self.p.kernel_w)
        if self.record.type == LayerType.Deconv2D:
            by_input = weights.reshape(p.groups, p.in_channels // p.groups, -1, *kernel)
            weights = by_input.swapaxes(1, 2)
        return weights.reshape(p.out_channels, -1, *kernel)

    def products(self, x: Array) -> Array:
        values: Array = self.convolve(x)
        return max_pool(values, FUSED_POOL) if self.pools_first else values

    def to_bytes(self, values: Array, k: Integers, accumulator_q: Integers) -> Array:
        if not self.p.enable_pooling or self.pools_first:
            return super().to_bytes(values, k, accumulator_q)
        window = FUSED_POOL.giving(values.shape[2:], self.output.shape[1:])
        if self.p.pool_type == rp.PoolType.MAX:  # rescaling keeps order, so pool first
            return super().to_bytes(max_pool(values, window), k, accumulator_q)
        data = super().to_bytes(values, k, accumulator_q)
        return np.asarray((sum_pool(data, window, np.int16) + 2) >> 2, data.dtype)


class InnerProductKernel(WeightedKernel):
    def __init__(self, layer: StoredLayer) -> None:
        super().__init__(layer, layer.record.outputs[0].size)

    def prepare(self, weights: Array) -> None:
        self.matrix = weights.reshape(self.output.size, -1).T

    def products(self, x: Array) -> Array:
        rows = x.reshape(len(x), -1).astype(self.matrix.dtype)
        return np.asarray(rows @ self.matrix).reshape(len(x), -1, 1, 1)


class BatchNormKernel(WeightedKernel):
    def __init__(self, layer: StoredLayer) -> None:
        p = layer.record.parameters_as(rp.BatchNormParameters)
        super().__init__(layer, p.channels)
        stored = layer.params.slopes.astype(np.int64)
        self.slopes = np.trunc((stored - p.zero_slope) * 256 / max(p.slope_q, 1))

    def prepare(self, weights: Array) -> None:
        self.scales = weights

    def products(self, x: Array) -> Array:
        values = new_maps(x.shape, self.scales.dtype)
        values[...] = x
        values *= along_rows(self.scales, values)
        return values

    def accumulate(self, inputs: list[Tensor]) -> Accumulator:
        accumulator = super().accumulate(inputs)
        if self.slopes.size:
            values = accumulator.values
            if -float(values.min()) * np.abs(self.slopes).max() >= fixed.FLOAT32_EXACT:
                values = accumulator.values = values.astype(np.float64, copy=False)
            negative = np.minimum(values, 0)
            values -= negative
            negative *= along_rows(self.slopes / 256, negative)
            values += np.floor(negative, out=negative)
        return accumulator
