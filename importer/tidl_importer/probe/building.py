"""Writing a probe's net record by record, with random weights and ranges that fit its frames.

The importer is not used, since it rewrites the very forms that a probe is to try.
"""

import zlib

import numpy as np

from tidl_importer.probe.trial import Trial
from tidl_proto import record_parameters as rp
from tidl_proto.net import UNSET_RANGE, Descriptor, LayerType, Layout, Net, Record
from tidl_proto.params import RecordParams
from tidl_proto.priors import PriorHead, encode_priors
from tidl_runtime.boxes import DETECTION_FLOATS, CodeType
from tidl_runtime.windows import Pair, Window
from tidl_sim.fixed import Array, Tensor, top
from tidl_sim.kernels.base import Kernel, Rescaling, StoredLayer
from tidl_sim.kernels.table import kernel_for
from tidl_sim.ranges import GivenRanges

Shape = tuple[int, int, int]

# With these, every number of a net stays within what TI's nets hold.
_USUAL_Q = 4000
_USUAL_BIAS_FACTOR = 256
_LARGEST_WEIGHT = 40
_LARGEST_BIAS = 3000
# So large that a ReLU6 clips nothing while a layer's peak is measured.
_TRIAL_WEIGHTS_Q = 1 << 24
# A power of two, which the rescaling undoes exactly.
_COPY_WEIGHT = 64
# What the bias-only outputs of `show` come to if the Q is the expected one. The large ones
# measure a Q that is nearly right, and the small ones one that is many times too large.
_Q_WITNESSES = (120, 109, 97, 83, 50, 20, 6, 2)
_OUTPUT_CORE = 255


def square(kernel: int, stride: int = 1, pad: int = 0) -> Window:
    return oblong((kernel, kernel), (stride, stride), (pad, pad))


def oblong(kernel: Pair, stride: Pair = (1, 1), pad: Pair = (0, 0)) -> Window:
    return Window(kernel, stride, before=pad, after=pad)


SAME_3X3 = square(3, pad=1)
POINTWISE = square(1)


class Builder:
    """Each method adds records and returns the tensor that they make."""

    def __init__(self, name: str) -> None:
        # The older generator's stream is the same in every release of numpy.
        self.random = np.random.RandomState(zlib.crc32(name.encode()))
        self.net = Net([], layout=Layout.OLDER)  # every release of tidl-api loads this layout
        # These three apply to the records that are added after they are set.
        self.bits, self.group, self.stride_offset_method = 8, 1, 0
        self._params: list[RecordParams] = []
        self._tensors: dict[int, Tensor] = {}
        self._tested: int | None = None

    def use_bits(self, bits: int) -> None:
        self.bits, self.net.weight_bytes, self.net.slope_bytes = bits, 2, 2

    def input(self, shape: Shape, loudness: tuple[int, ...] = (255,)) -> Descriptor:
        """Noise, with a frame for each largest value in `loudness`."""
        frames = np.array([self.random.randint(0, most + 1, shape) for most in loudness], np.uint8)
        tensor = self._descriptor(shape, signed=False, dimensions=4)._replace(q=255)
        self.net.records.append(Record(LayerType.Data, outputs=[tensor]))
        self._params.append(RecordParams())
        self._tensors[tensor.data_id] = Tensor(frames, np.full(len(frames), tensor.q))
        return tensor

    def weights(self, *shape: int, largest: int = _LARGEST_WEIGHT) -> Array:
        return self.random.randint(-largest, largest + 1, shape)

    def conv(
        self,
        x: Descriptor,
        channels: int = 8,
        window: Window = SAME_3X3,
        *,
        groups: int = 1,
        relu: rp.ReluType | None = rp.ReluType.RELU,
        dense: bool = False,
        bias: bool = True,
        transposed: bool = False,
        weights: Array | None = None,
        **numbers: int,
    ) -> Descriptor:
        """`numbers` are those of `_weighted`."""
        if weights is None:
            weights = self.weights(channels, x.channels // groups, *window.kernel)
        p = rp.ConvParameters.of(
            in_channels=x.channels,
            out_channels=channels,
            groups=groups,
            dilation_h=window.dilation[0],
            dilation_w=window.dilation[1],
            enable_bias=bias,
            kernel_type=dense,
            **_window_words(window),
            **_relu_words(relu),
        )
        kind, size = LayerType.Convolution, window.output(x.shape[1:])
        if transposed:
            kind, size = LayerType.Deconv2D, window.transposed_output(x.shape[1:])
        record = self._record(kind, p, [x], (channels, *size), signed=relu is None)
        return self._weighted(record, weights, **numbers)

    def inner_product(self, x: Descriptor, nodes: int = 32) -> Descriptor:
        x = self.flatten(x)
        p = rp.InnerProductParameters.of(in_nodes=x.size, out_nodes=nodes)
        record = self._record(LayerType.InnerProduct, p, [x], (1, 1, nodes), signed=True)
        largest = _LARGEST_WEIGHT if x.size < 1024 else 10  # which keeps a long sum's peak usual
        return self._weighted(record, self.weights(nodes, x.size, largest=largest))

    def pool(
        self, x: Descriptor, window: Window, *, average: bool = False, round_up: bool = True
    ) -> Descriptor:
        p = rp.PoolParameters.of(channels=x.channels, pool_type=average, **_window_words(window))
        size = (window.rounded_up(x.shape[1:]) if round_up else window).output(x.shape[1:])
        return self._add(self._record(LayerType.Pooling, p, [x], (x.channels, *size), x.signed))

    def global_pool(self, x: Descriptor, *, average: bool, flat: bool = True) -> Descriptor:
        p = rp.PoolParameters.of(channels=x.channels, pool_type=average)
        shape = (1, 1, x.channels) if flat else (x.channels, 1, 1)
        return self._add(self._record(LayerType.Pooling, p, [x], shape, x.signed))

    def eltwise(
        self, a: Descriptor, b: Descriptor, kind: rp.EltwiseType, relu: rp.ReluType | None = None
    ) -> Descriptor:
        p = rp.EltwiseParameters.of(
            channels=a.channels, eltwise_type=kind, input_count=2, **_relu_words(relu)
        )
        signed = relu is None and (a.signed or b.signed)
        return self._add(self._record(LayerType.EltWise, p, [a, b], a.shape, signed))

    def concat(self, a: Descriptor, b: Descriptor) -> Descriptor:
        shape = (a.channels + b.channels, a.height, a.width)
        p = rp.ConcatParameters()
        return self._add(self._record(LayerType.Concat, p, [a, b], shape, a.signed))

    def flatten(self, x: Descriptor, dimensions: int = 1) -> Descriptor:
        if x.size == x.width:
            return x
        record = self._record(LayerType.Flatten, rp.Parameters(), [x], (1, 1, x.size), x.signed)
        record.outputs[0] = record.outputs[0]._replace(num_dim=dimensions)
        return self._add(record)

    def argmax(self, x: Descriptor) -> Descriptor:
        p = rp.ChannelParameters.of(channels=x.channels)
        return self._add(self._record(LayerType.ArgMax, p, [x], (1, x.height, x.width), False))

    def detection(self, offsets: Descriptor, scores: Descriptor, head: PriorHead) -> Descriptor:
        """With the settings of TI's own detectors."""
        priors, boxes = encode_priors([head]), 20
        p = rp.DetectionParameters.of(
            prior_floats=len(priors),
            classes=scores.size // head.count,
            code_type=CodeType.CENTER_SIZE,
            confidence_threshold=0.15,
            nms_threshold=0.45,
            eta=1,
            top_k=400,
            keep_top_k=boxes,
            share_location=1,
        )
        inputs = [self.flatten(x, dimensions=4) for x in (offsets, scores)]
        shape = (1, 1, 4 * DETECTION_FLOATS * boxes)
        record = self._record(LayerType.DetectionOutput, p, inputs, shape, signed=True)
        record.outputs[0] = record.outputs[0]._replace(num_dim=1)
        return self._add(record, RecordParams(priors=priors))

    def show(self, x: Descriptor) -> Trial:
        """End the net with an InnerProduct that copies `x`, and then reveals its Q.

        Only such a layer is known to make an output. No call of tidl-api returns a Q, but a bias
        is scaled by its input's, so the last outputs have a bias and no weights.
        """
        self._tested = len(self.net.records) - 1
        x = self.flatten(x)
        nodes = x.size + len(_Q_WITNESSES)
        relu = None if x.signed else rp.ReluType.RELU
        p = rp.InnerProductParameters.of(in_nodes=x.size, out_nodes=nodes, **_relu_words(relu))
        record = self._record(LayerType.InnerProduct, p, [x], (1, 1, nodes), x.signed)
        record.outputs[0] = record.outputs[0].with_range(0, _COPY_WEIGHT * top(x.signed))
        self._set_qs(record, 256 * _COPY_WEIGHT, _USUAL_BIAS_FACTOR)
        weights = _COPY_WEIGHT * np.eye(nodes, x.size, dtype=int) + p.zero_weight
        bias = _COPY_WEIGHT * np.concatenate([np.zeros(x.size, int), _Q_WITNESSES])
        return self.finish(self._add(record, RecordParams(weights.ravel(), bias)))

    def finish(self, *outputs: Descriptor) -> Trial:
        tested = self._tested or len(self.net.records) - 1
        for tensor in outputs:
            self.net.records.append(Record(LayerType.Data, inputs=[tensor], core_id=_OUTPUT_CORE))
            self._params.append(RecordParams())
        frames = [self._tensors[tensor.data_id].data for tensor in self.net.inputs]
        return Trial(self.net, self._params, frames, tested)

    def _weighted(
        self,
        record: Record,
        weights: Array,
        q: int = _USUAL_Q,
        bias_factor: int = _USUAL_BIAS_FACTOR,
        headroom: int = 1,
        largest_bias: int = _LARGEST_BIAS,
    ) -> Descriptor:
        """The output gets about this `q`, and a range of `headroom` times what it reaches."""
        self._set_qs(record, _TRIAL_WEIGHTS_Q, bias_factor)
        p, output = record.parameters.named(), record.outputs[0]
        params = RecordParams(weights.ravel() + int(p["zero_weight"]))
        if p.get("enable_bias", True):
            params.bias = self.weights(len(weights), largest=largest_bias * 256 // bias_factor)
        peak = headroom * max(map(abs, self._reach(record, params)))
        weights_q = 256 * q * peak // (top(output.signed) * self._input_q(record))
        self._set_qs(record, weights_q, bias_factor)
        low, high = self._reach(record, params)
        record.outputs[0] = output.with_range(headroom * low, headroom * high)
        return self._add(record, params)

    def _set_qs(self, record: Record, weights_q: int, bias_factor: int) -> None:
        p = record.parameters
        assert isinstance(p, rp.WeightedParameters)
        p.weights_q, p.zero_weight = weights_q, 1 << (self.bits - 1)
        p.bias_q = self._input_q(record) * weights_q // bias_factor

    def _input_q(self, record: Record) -> int:
        return int(self._inputs(record)[0].q[0])

    def _inputs(self, record: Record) -> list[Tensor]:
        return [self._tensors[tensor.data_id] for tensor in record.inputs]

    def _kernel(self, record: Record, params: RecordParams) -> Kernel:
        return kernel_for(StoredLayer.of(self.net, record, params))

    def _reach(self, record: Record, params: RecordParams) -> tuple[int, int]:
        """The range of the record's accumulator on the first frame."""
        kernel, inputs = self._kernel(record, params), self._inputs(record)
        assert isinstance(kernel, Rescaling)
        low, high = kernel.seen(inputs, kernel.accumulate(inputs))[0].tolist()
        return low, high

    def _add(self, record: Record, params: RecordParams | None = None) -> Descriptor:
        params, output = params or RecordParams(), record.outputs[0]
        if isinstance(self._kernel(record, params), Rescaling):
            if output.range == UNSET_RANGE:
                output = output.with_range(*self._reach(record, params))
        elif record.type == LayerType.Pooling:
            output = output.with_range(0, 255)  # as TI stores a maximum's, whatever its sign
        record.outputs[0] = output
        step = self._kernel(record, params).run(self._inputs(record), GivenRanges({}))
        self._tensors[output.data_id] = step.outputs[0]
        self.net.records.append(record)
        self._params.append(params)
        return output.with_range(0, 0)

    def _record(
        self, kind: LayerType, p: rp.Parameters, inputs: list[Descriptor], shape: Shape, signed: int
    ) -> Record:
        return Record(
            kind,
            p,
            [tensor._replace(min_value=0, max_value=0) for tensor in inputs],
            [self._descriptor(shape, signed, inputs[0].num_dim)],
            core_id=self.group,
            group=self.group,
            weight_bits=self.bits if self.bits > 8 else 0,
            stride_offset_method=self.stride_offset_method,
        )

    def _descriptor(self, shape: Shape, signed: int, dimensions: int) -> Descriptor:
        channels, height, width = shape
        tensor = Descriptor(len(self._tensors), int(signed), dimensions, batch=1)
        tensor = tensor._replace(channels=channels, height=height, width=width)
        return tensor.with_range(*UNSET_RANGE)


def _window_words(window: Window) -> dict[str, int]:
    pairs = {"kernel": window.kernel, "stride": window.stride, "pad": window.before}
    return {f"{name}_{axis}": pairs[name][i] for name in pairs for i, axis in enumerate("hw")}


def _relu_words(relu: rp.ReluType | None) -> dict[str, int]:
    return {} if relu is None else {"enable_relu": 1, "relu_type": relu}
