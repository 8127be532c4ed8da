"""Each record of a net as the ONNX operators that give its bytes."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from tidl_proto import record_parameters as rp
from tidl_proto.net import Descriptor
from tidl_runtime.convolution import Convolver, Deconvolver
from tidl_runtime.windows import Window, pair
from tidl_sim import fixed
from tidl_sim.fixed import Integers
from tidl_sim.kernels import heads, merging, moving, pooling, weighted
from tidl_sim.kernels.base import Kernel, Rescaling
from tidl_sim.machine import Machine, Run
from tidl_sim.onnx_form import boxes, tables
from tidl_sim.onnx_form.arithmetic import Arithmetic, Value
from tidl_sim.onnx_form.builder import Builder
from tidl_sim.onnx_form.filters import Filter
from tidl_sim.onnx_form.floats import Float
from tidl_sim.onnx_form.rounding import SIGNED_ZERO, Rule

_POINT = Window((1, 1))
# Their arithmetic is in floating point, so no other runtime can promise their last place.
INEXACT = (heads.SoftMaxKernel, heads.DetectionOutputKernel)


def run_on_noise(machine: Machine) -> Run:
    random = np.random.default_rng(0)
    return machine.run([random.integers(0, 256, (1, *x.shape), np.uint8) for x in machine.inputs])


def moved(graph: Builder, kernel: Kernel, x: str) -> list[str] | None:
    """The outputs of a record that only moves values, of whatever type; None for other records."""
    output = kernel.output
    if isinstance(kernel, moving.FlattenKernel):
        return [graph.reshape(x, *output.shape)]
    if isinstance(kernel, moving.SliceKernel):
        ends = np.cumsum([0, *(part.channels for part in kernel.record.outputs)]).tolist()
        return [graph.slice(x, 1, start, stop) for start, stop in pairwise(ends)]
    if isinstance(kernel, moving.CropKernel):
        p = kernel.record.parameters_as(rp.CropParameters)
        rows = graph.slice(x, 2, p.offset_h, p.offset_h + output.height)
        return [graph.slice(rows, 3, p.offset_w, p.offset_w + output.width)]
    return None


class ExactForm:
    """Writes a machine's records into a graph. `example` is any run of it, at its stored ranges."""

    def __init__(
        self, graph: Builder, machine: Machine, example: Run, signed_weights: bool = False
    ) -> None:
        self.graph, self.machine, self.example = graph, machine, example
        self.arithmetic = Arithmetic(graph, signed_weights)
        self.values: dict[int, Value] = {}
        # The data ids that hold a DetectionOutput's rows, as float32 and not as their bytes.
        self.boxes: set[int] = set()

    def feed(self, tensor: Descriptor, data: str) -> None:
        """`data` has the tensor's own type, int8 or uint8."""
        if tensor.signed:
            data = self._flipped(self.graph.cast(data, np.uint8))
        self.values[tensor.data_id] = Value(data, tensor.signed)

    def result(self, tensor: Descriptor) -> str:
        """The tensor in its own type."""
        data = self.values[tensor.data_id].name
        if not tensor.signed or tensor.data_id in self.boxes:
            return data
        return self.graph.cast(self._flipped(data), np.int8)

    def add(self, indices: Collection[int], names: Mapping[int, str]) -> None:
        """These records. `names` are the tensors', by data id."""
        kernels = self.machine.kernels
        writers = {kernel.output.data_id: kernel for kernel in kernels.values()}
        readers = Counter(used.data_id for k in kernels.values() for used in k.record.inputs)
        for index in indices:
            kernel = kernels[index]
            self.graph.scope = names.get(kernel.output.data_id, "")
            chain, source = [kernel], kernel.record.inputs[0].data_id
            if source in writers and readers[source] == 1:
                chain.insert(0, writers[source])
            outputs = self._tabulated(chain) or self._outputs(index, kernel)
            for tensor, y in zip(kernel.record.outputs, outputs, strict=True):
                # A record that only moves bytes may declare another sign for them.
                data = y.name if bool(y.signed) == bool(tensor.signed) else self._flipped(y.name)
                self.values[tensor.data_id] = Value(data, tensor.signed)
                if tensor.data_id in names:
                    self.graph.name(data, names[tensor.data_id])

    def _tabulated(self, chain: list[Kernel]) -> list[Value]:
        """A curve's two records, or a BatchNorm, as a table. What that spares, the graph drops."""
        last = chain[-1]
        if len(chain) < 2 or not tables.is_channelwise(chain):
            if not isinstance(last, weighted.BatchNormKernel):
                return []
            chain = [last]
        source = chain[0].record.inputs[0]
        table = tables.table_of(chain, self._q(source))
        y = tables.look_up(self.graph, self.values[source.data_id], table, source.shape)
        return [Value(y, last.output.signed)]

    def _outputs(self, index: int, kernel: Kernel) -> list[Value]:
        inputs = [self.values[used.data_id] for used in kernel.record.inputs]
        x = inputs[0]
        if isinstance(kernel, Rescaling):
            return [self._rescaled(kernel, inputs, Rule.of(kernel, self.example.steps[index]))]
        if isinstance(kernel, pooling.MaxPoolingKernel):
            return [self._shaped(self._max_pool(x, whole_window(kernel)), kernel)]
        if isinstance(kernel, heads.ArgMaxKernel):
            winners = self.graph.add("ArgMax", self.graph.cast(x.name, np.int32), axis=1)
            return [Value(self.graph.cast(winners, np.uint8), False)]
        if isinstance(kernel, INEXACT):
            return [self._head(kernel, inputs)]
        outputs = moved(self.graph, kernel, x.name)
        assert outputs is not None, type(kernel)
        return [Value(y, x.signed) for y in outputs]

    def _head(self, kernel: Kernel, inputs: list[Value]) -> Value:
        sources = zip(inputs, kernel.record.inputs, strict=True)
        steps = [255 / int(self._q(tensor)[0]) for tensor in kernel.record.inputs]
        whole = [
            Float(self.graph, self.arithmetic.real(x, 1), tensor.shape) for x, tensor in sources
        ]
        if isinstance(kernel, heads.DetectionOutputKernel):
            real = [replace(x * step, shape=x.shape) for x, step in zip(whole, steps, strict=True)]
            rows = boxes.detect(*real, planar=True, **kernel.decoder.attributes)
            self.boxes.add(kernel.output.data_id)
            return Value(rows.name, kernel.output.signed)
        logits = whole[0].reshape(1, -1).cast(np.float64) * np.array(steps[0])
        shares = logits.op("Softmax", axis=1) * np.array(255.0)
        return Value(shares.cast(np.uint8).reshape(1, *kernel.output.shape).name, False)

    def _rescaled(self, kernel: Rescaling, inputs: list[Value], rule: Rule) -> Value:
        qs = np.array([self._q(used) for used in kernel.record.inputs])
        if isinstance(kernel, weighted.WeightedKernel):
            return self._weighted(kernel, inputs[0], qs[0], rule)
        if isinstance(kernel, merging.ConcatKernel):
            parts = [
                self.arithmetic.scale(x, rule.times(int(factor))).name
                for x, factor in zip(inputs, kernel.factors(qs)[0][:, 0], strict=True)
            ]
            return Value(self.graph.add("Concat", *parts, axis=kernel.axis), rule.signed)
        if isinstance(kernel, merging.EltWiseKernel):
            operation = kernel.record.parameters_as(rp.EltwiseParameters).eltwise_type
            if operation == rp.EltwiseType.PRODUCT:
                return self.arithmetic.combine("Mul", inputs, np.ones(2, np.int64), rule)
            kind = "Add" if operation == rp.EltwiseType.SUM else "Max"
            return self.arithmetic.combine(kind, inputs, merging.eltwise_factors(qs)[0][:, 0], rule)
        assert isinstance(kernel, pooling.AveragePoolingKernel), type(kernel)
        window = whole_window(kernel)
        rule = rule.times(pooling.average_factor(window.kernel[0] * window.kernel[1]))
        sums = self._sum_pool(inputs[0], kernel.record.inputs[0].channels, window, rule)
        return self._shaped(sums, kernel)

    def _weighted(
        self, kernel: weighted.WeightedKernel, x: Value, q: Integers, rule: Rule
    ) -> Value:
        source, output = kernel.record.inputs[0], kernel.output
        bias = kernel.bias_terms(q)[0]
        if isinstance(kernel, weighted.ConvolutionKernel):
            return self._convolution(kernel, x, bias, rule)
        weights = kernel.whole_weights().reshape(len(bias), -1, 1, 1)
        x = Value(self.graph.reshape(x.name, source.size, 1, 1), x.signed)
        y = self.arithmetic.convolve(x, Filter(weights, 1, _POINT), bias, rule)
        return Value(self.graph.reshape(y.name, *output.shape), y.signed)

    def _convolution(
        self, kernel: weighted.ConvolutionKernel, x: Value, bias: Integers, rule: Rule
    ) -> Value:
        if isinstance(kernel.convolve, Convolver):
            taps, size = Filter.of(kernel.convolve), kernel.unpooled_size
            y = self.arithmetic.convolve_map(x, taps, bias, rule, size)
        else:
            y = self._deconvolution(kernel.convolve, kernel.record.inputs[0], x, bias, rule)
        if not kernel.p.enable_pooling:
            return y
        window = weighted.FUSED_POOL.giving(kernel.unpooled_size, kernel.output.shape[1:])
        if kernel.p.pool_type == rp.PoolType.MAX:
            return self._max_pool(y, window)
        quarter = Rule.plain((1 << fixed.SHIFT) // 4, y.signed)
        return self._sum_pool(y, len(bias), window, quarter)

    def _deconvolution(
        self, deconvolver: Deconvolver, source: Descriptor, x: Value, bias: Integers, rule: Rule
    ) -> Value:
        """One convolution for each phase of the output, interleaved."""
        (channels, *size), stride = deconvolver.shape, deconvolver.stride
        counts = pair(np.ceil(np.divide(size, stride)))
        phases = []
        for phase in product(*map(range, stride)):
            taps = Filter(np.zeros((channels, source.channels, 1, 1), np.int32), 1, _POINT)
            if phase in deconvolver.phases:
                taps = Filter.of(deconvolver.phases[pair(phase)])
            taps = taps._replace(window=taps.window.giving(source.shape[1:], counts))
            phases.append(self.arithmetic.convolve_map(x, taps, bias, rule, counts).name)
        graph, whole = self.graph, pair(np.multiply(counts, stride))
        pixels = graph.transpose(graph.add("Concat", *phases, axis=1), 0, 2, 3, 1)
        blocks = graph.reshape(pixels, counts[1], stride[0], stride[1] * channels)
        y = graph.reshape(graph.transpose(blocks, 0, 2, 1, 3), *whole, channels)
        surplus = pair(np.subtract(size, whole))
        y = graph.pad_map(graph.transpose(y, 0, 3, 1, 2), (0, 0), surplus, "")
        return Value(y, rule.signed)

    def _max_pool(self, x: Value, window: Window) -> Value:
        source, attributes = self.graph.windowed(x.name, window, np.uint8(0))
        return Value(self.graph.add("MaxPool", source, **attributes), x.signed)

    def _sum_pool(self, x: Value, channels: int, window: Window, rule: Rule) -> Value:
        no_bias = np.zeros(channels, np.int64)
        return self.arithmetic.convolve(x, Filter.summing(channels, window), no_bias, rule)

    def _shaped(self, y: Value, kernel: Kernel) -> Value:
        """Global pooling may declare its result as a row."""
        if pooling.pooling_window(kernel.record):
            return y
        return Value(self.graph.reshape(y.name, *kernel.output.shape), y.signed)

    def _flipped(self, data: str) -> str:
        return self.graph.add("BitwiseXor", data, np.uint8(SIGNED_ZERO))

    def _q(self, tensor: Descriptor) -> Integers:
        return self.example.tensors[tensor.data_id].q[:1]


def whole_window(kernel: Kernel) -> Window:
    """A pooling record's window, which for global pooling is the map."""
    return pooling.pooling_window(kernel.record) or Window(kernel.record.inputs[0].shape[1:])
