"""Each record of a net as float operators: the model that its bytes stand for."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tidl_proto import record_parameters as rp
from tidl_proto.net import Descriptor
from tidl_runtime.convolution import Convolver
from tidl_runtime.windows import Window, pair
from tidl_sim import fixed
from tidl_sim.fixed import Integers
from tidl_sim.kernels import heads, merging, pooling, weighted
from tidl_sim.kernels.base import Kernel, Rescaling
from tidl_sim.machine import Machine, Run
from tidl_sim.onnx_form import boxes, layers
from tidl_sim.onnx_form.builder import Builder
from tidl_sim.onnx_form.floats import Float
from tidl_sim.onnx_form.records import moved, whole_window
from tidl_sim.onnx_form.rounding import Rule


class Scaled(NamedTuple):
    """Values, and what one of the net's bytes is worth in them."""

    values: Float
    step: float

    def at(self, step: float) -> Float:
        ratio = float(np.float32(step / self.step))
        return self.values if ratio == 1 else replace(self.values * ratio, shape=self.values.shape)


class FloatForm:
    """Nothing is rounded, and only a ReLU or an unsigned output clips.

    An inner tensor takes whichever scale spares a multiplication.
    """

    def __init__(self, graph: Builder, machine: Machine, example: Run) -> None:
        self.graph, self.machine, self.example = graph, machine, example
        self.values: dict[int, Scaled] = {}
        records = machine.net.records
        self.readers = Counter(used.data_id for record in records for used in record.inputs)

    def feed(self, tensor: Descriptor, data: str, step: float) -> None:
        self.values[tensor.data_id] = Scaled(Float(self.graph, data, (1, *tensor.shape)), step)

    def result(self, tensor: Descriptor, step: float | None = None) -> str:
        """With a byte worth `step`, or by default what its Q says."""
        return self.values[tensor.data_id].at(step or self._real_step(tensor)).name

    def add(self, indices: Collection[int], names: Mapping[int, str]) -> None:
        for index in indices:
            kernel = self.machine.kernels[index]
            self.graph.scope = names.get(kernel.output.data_id, "")
            for tensor, y in zip(kernel.record.outputs, self._outputs(index, kernel), strict=True):
                self.feed(tensor, y.values.name, y.step)
                if tensor.data_id in names:
                    self.graph.name(y.values.name, names[tensor.data_id])

    def _outputs(self, index: int, kernel: Kernel) -> list[Scaled]:
        inputs = [self.values[used.data_id] for used in kernel.record.inputs]
        x, step = inputs[0]
        if isinstance(kernel, Rescaling):
            return [self._rescaled(kernel, inputs, index)]
        if isinstance(kernel, pooling.MaxPoolingKernel):
            return [Scaled(_pooled(x, kernel, average=False), step)]
        if (outputs := moved(self.graph, kernel, x.name)) is not None:
            return [Scaled(x.named(y), step) for y in outputs]
        if isinstance(kernel, heads.ArgMaxKernel):
            y = x.op("ArgMax", axis=1).cast(np.float32)
        else:
            sources = zip(inputs, kernel.record.inputs, strict=True)
            real = [own.at(self._real_step(tensor)) for own, tensor in sources]
            if isinstance(kernel, heads.DetectionOutputKernel):
                y = boxes.detect(*real, planar=True, **kernel.decoder.attributes)
            else:
                y = real[0].reshape(1, -1).op("Softmax", axis=1).reshape(1, *kernel.output.shape)
        return [Scaled(y, self._real_step(kernel.output))]

    def _rescaled(self, kernel: Rescaling, inputs: list[Scaled], index: int) -> Scaled:
        """`unit` is what 1 in the accumulator is worth."""
        run = self.example.steps[index]
        assert run.accumulator_q is not None
        scale = Rule.of(kernel, run).scale
        unit: float | None = None
        if kernel.relu6:
            unit = 6 / max(int(fixed.relu6_limit(run.accumulator_q[0])), 1)
        activation = "ReLU6" if kernel.relu6 else "none"
        is_weighted = isinstance(kernel, weighted.WeightedKernel)
        can_be_negative = is_weighted or any(used.signed for used in kernel.record.inputs)
        if not kernel.relu6 and can_be_negative and (kernel.rectified or not kernel.output.signed):
            activation = "ReLU"
        qs = np.array([self.example.tensors[used.data_id].q[:1] for used in kernel.record.inputs])
        if isinstance(kernel, weighted.WeightedKernel):
            unit = unit or scale * self._real_step(kernel.output)
            y = _weighted(kernel, inputs[0], qs[0], unit, activation)
        else:
            y, own_unit = self._joined(kernel, inputs, qs)
            unit = unit or own_unit
            y = layers.activate(Scaled(y, own_unit).at(unit), activation)
        return Scaled(y, unit / scale)

    def _joined(self, kernel: Rescaling, inputs: list[Scaled], qs: Integers) -> tuple[Float, float]:
        """The accumulator of a record without weights, and its unit."""
        x, step = inputs[0]
        if isinstance(kernel, pooling.AveragePoolingKernel):
            area = int(np.prod(whole_window(kernel).kernel))
            y, factor = _pooled(x, kernel, average=True), pooling.average_factor(area)
            return (y, step / (area * factor)) if factor else (y * 0, step)
        if isinstance(kernel, merging.ConcatKernel):
            (first, *others), unit = self._aligned(kernel, inputs, kernel.factors(qs)[0])
            return first.op("Concat", *others, axis=kernel.axis), unit
        operation = kernel.record.parameters_as(rp.EltwiseParameters).eltwise_type
        if operation == rp.EltwiseType.PRODUCT:
            return x * inputs[1].values, step * inputs[1].step
        (first, second), unit = self._aligned(kernel, inputs, merging.eltwise_factors(qs)[0])
        return first.op("Add" if operation == rp.EltwiseType.SUM else "Max", second), unit

    def _aligned(
        self, kernel: Kernel, inputs: list[Scaled], factors: Integers
    ) -> tuple[list[Float], float]:
        """At the scale of the input that most records read, since the others can fold theirs."""
        own = factors[:, 0].tolist()
        counts = [self.readers[used.data_id] for used in kernel.record.inputs]
        leader = max((i for i in range(len(own)) if own[i]), key=counts.__getitem__)
        unit = inputs[leader].step / own[leader]
        return [x.at(unit * factor) for x, factor in zip(inputs, own, strict=True)], unit

    def _real_step(self, tensor: Descriptor) -> float:
        return 255 / int(self.example.tensors[tensor.data_id].q[0])


def _weighted(
    kernel: weighted.WeightedKernel, source: Scaled, q: Integers, unit: float, activation: str
) -> Float:
    x, gain, bias = source.values, unit / source.step, kernel.bias_terms(q)[0] * unit
    if isinstance(kernel, weighted.BatchNormKernel):
        scale = kernel.whole_weights() * gain
        slopes = kernel.slopes / 256 if kernel.slopes.size else None
        return layers.affine(x, scale=scale, shift=bias, activation=activation, slopes=slopes)
    if not isinstance(kernel, weighted.ConvolutionKernel):
        matrix = kernel.whole_weights().reshape(len(bias), -1) * gain
        row = replace(x.reshape(1, -1), shape=(1, matrix.shape[1]))
        y = layers.dense(row, matrix=matrix, bias=bias, activation=activation)
        return y.reshape(1, *kernel.output.shape)
    window, groups = kernel.window, kernel.p.groups
    weights = kernel.filters(kernel.whole_weights()) * gain
    form: Callable[..., Float] = layers.convolution
    if isinstance(kernel.convolve, Convolver):
        window = _usual(window, x)
    else:
        after = np.subtract(window.reach(x.shape[2:]), window.before) - kernel.unpooled_size
        window, form = replace(window, after=pair(after)), layers.deconvolution
    y = form(x, weights=weights, bias=bias, groups=groups, activation=activation, window=window)
    if not kernel.p.enable_pooling:
        return y
    y = replace(y, shape=(1, len(bias), *kernel.unpooled_size))
    average = kernel.p.pool_type == rp.PoolType.AVERAGE
    return layers.pool(y, window=weighted.FUSED_POOL, average=average)


def _pooled(x: Float, kernel: Kernel, average: bool) -> Float:
    """The device divides by the whole window, wherever it lies."""
    window = pooling.pooling_window(kernel.record)
    if window is None:
        return layers.global_pool(x, average=average, flat=False).reshape(1, *kernel.output.shape)
    window = _usual(window, x)
    return layers.pool(x, window=window, average=average, counted=[window.before, window.after])


def _usual(window: Window, x: Float) -> Window:
    """Evenly padded, as its source will have been, if that gives the same windows."""
    even = replace(window, after=window.before)
    return even if even.output(x.shape[2:]) == window.output(x.shape[2:]) else window
