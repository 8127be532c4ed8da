"""Where a net has a form, or depends on a rule, that none of TI's published files confirms."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tidl_proto import record_parameters as rp
from tidl_proto.net import LayerType, Net, Record
from tidl_sim import published
from tidl_sim.scales import Scales, follow_q


class RecordInNet(NamedTuple):
    net: Net
    record: Record
    scales: Scales


Test = Callable[[RecordInNet], bool]


class Assumption(NamedTuple):
    subject: str
    rule: str
    applies: Test


def _of_type(kind: LayerType, test: Test = lambda _: True) -> Test:
    return lambda layer: layer.record.type == kind and test(layer)


def _convolution(test: Callable[[rp.ConvParameters, RecordInNet], bool]) -> Test:
    return _of_type(
        LayerType.Convolution, lambda x: test(x.record.parameters_as(rp.ConvParameters), x)
    )


def _pooling(test: Callable[[rp.PoolParameters, Record], bool]) -> Test:
    return _of_type(
        LayerType.Pooling, lambda x: test(x.record.parameters_as(rp.PoolParameters), x.record)
    )


def _unseen_window(p: rp.ConvParameters, _: RecordInNet) -> bool:
    rows, columns = (p.kernel_h, p.stride_h, p.dilation_h), (p.kernel_w, p.stride_w, p.dilation_w)
    return rows != columns or rows not in published.CONVOLUTIONS


def _unseen_padding(p: rp.ConvParameters, _: RecordInNet) -> bool:
    return p.pad_h != p.pad_w or 2 * p.pad_h > (p.kernel_h - 1) * p.dilation_h


def _narrow_groups(p: rp.ConvParameters, _: RecordInNet) -> bool:
    return not p.is_depthwise and (
        p.in_channels < published.LEAST_GROUP_INPUTS * p.groups
        or p.out_channels < published.LEAST_GROUP_OUTPUTS * p.groups
    )


def _unseen_depthwise_window(p: rp.ConvParameters, layer: RecordInNet) -> bool:
    usual = (p.kernel_h, p.kernel_w, p.pad_h, p.pad_w, p.dilation_h) == (3, 3, 1, 1, 1)
    return p.is_depthwise and not (usual and layer.record.stride_offset_method)


def _unseen_depthwise_numbers(p: rp.ConvParameters, layer: RecordInNet) -> bool:
    relu6 = p.enable_relu and p.relu_type == rp.ReluType.RELU6
    usual = relu6 and layer.net.weight_bytes > 1 and not layer.record.inputs[0].signed
    return p.is_depthwise and not usual


def _unseen_max_pool(p: rp.PoolParameters, _: Record) -> bool:
    if p.pool_type != rp.PoolType.MAX or not p.kernel_h:
        return False
    rows, columns = (p.kernel_h, p.stride_h), (p.kernel_w, p.stride_w)
    return rows != columns or rows not in published.MAX_POOLS


def _unflattened_average(p: rp.PoolParameters, record: Record) -> bool:
    return p.pool_type == rp.PoolType.AVERAGE and not p.kernel_h and record.outputs[0].channels > 1


def _rounded_down(p: rp.PoolParameters, record: Record) -> bool:
    if not p.kernel_h or record.stride_offset_method:
        return False
    (_, height, width), output = record.inputs[0].shape, record.outputs[0].shape[1:]
    rows = math.ceil((height + 2 * p.pad_h - p.kernel_h) / p.stride_h) + 1
    columns = math.ceil((width + 2 * p.pad_w - p.kernel_w) / p.stride_w) + 1
    return (rows, columns) != output


def _past_signed_edge(p: rp.PoolParameters, record: Record) -> bool:
    source, output = record.inputs[0], record.outputs[0]
    if p.pool_type != rp.PoolType.MAX or not source.signed or not p.kernel_h:
        return False
    return bool(
        p.pad_h
        or p.pad_w
        or (output.height - 1) * p.stride_h + p.kernel_h > source.height
        or (output.width - 1) * p.stride_w + p.kernel_w > source.width
    )


def _multiplies(layer: RecordInNet) -> bool:
    return layer.record.parameters_as(rp.EltwiseParameters).eltwise_type == rp.EltwiseType.PRODUCT


def _centred_stride(layer: RecordInNet) -> bool:
    p = layer.record.parameters.named()
    return bool(layer.record.stride_offset_method and p.get("kernel_h") and p["stride_h"] > 1)


def _large_accumulator(layer: RecordInNet) -> bool:
    most = published.MAGNITUDES[layer.net.weight_bytes]
    most_q = most.accumulator_q
    if layer.record.type == LayerType.Pooling:
        most_q = max(most_q, published.MAX_AVERAGE_ACCUMULATOR_Q)
    return layer.scales.accumulator_q > most_q or layer.scales.peak > most.peak


def _makes_output(layer: RecordInNet) -> bool:
    made = {tensor.data_id for tensor in layer.record.outputs}
    return any(tensor.data_id in made for tensor in layer.net.outputs)


def _output_is_read(layer: RecordInNet) -> bool:
    made = {tensor.data_id for tensor in layer.record.outputs}
    outputs = made.intersection(tensor.data_id for tensor in layer.net.outputs)
    readers = (record for record in layer.net.records if record.type != LayerType.Data)
    return bool(outputs) and any(t.data_id in outputs for r in readers for t in r.inputs)


def _unseen_input(layer: RecordInNet) -> bool:
    several = len(layer.net.inputs) > 1
    return any(several or t.channels not in published.INPUT_PLANES for t in layer.record.outputs)


_AS_SEEN = "it computes as the forms in TI's nets do"

ASSUMPTIONS = (
    Assumption(
        "Deconv2D",
        "it is rescaled as a convolution is; a board's picture confirms only its geometry",
        _of_type(LayerType.Deconv2D),
    ),
    Assumption(
        "ArgMax",
        "the first of equal channels wins; a board's picture confirms the rest",
        _of_type(LayerType.ArgMax),
    ),
    Assumption(
        "DetectionOutput",
        "its floats are those of SSD's decoding; a board's picture confirms only where boxes lie",
        _of_type(LayerType.DetectionOutput),
    ),
    Assumption(
        "DetectionOutput outside group 2",
        "the EVE runs it too, though TI always gives it to the DSP, as `layersGroupId = auto` does",
        _of_type(LayerType.DetectionOutput, lambda x: x.record.group != published.DETECTION_GROUP),
    ),
    Assumption(
        "EltWise with a fused ReLU",
        "it clips as a convolution's does; TI's importer writes it, but no published net has one",
        _of_type(LayerType.EltWise, lambda x: bool(x.record.parameters.named()["enable_relu"])),
    ),
    Assumption(
        "EltWise product",
        "its Q is 256 times the sum of its inputs', as in TI's one example. The net makes up for"
        " that only while its ranges are frozen, so quantHistoryParam1, quantHistoryParam2 and"
        " quantMargin must be 0",
        _of_type(LayerType.EltWise, _multiplies),
    ),
    Assumption(
        "EltWise of a signed and an unsigned input",
        "the runtime accepts it, as in one of TI's nets, though TI's 2018 guide forbids it",
        _of_type(LayerType.EltWise, lambda x: len({t.signed for t in x.record.inputs}) > 1),
    ),
    Assumption(
        "windowed average pooling",
        "it divides by the kernel's area, at the map's edge too",
        _pooling(lambda p, _: p.pool_type == rp.PoolType.AVERAGE and p.kernel_h > 0),
    ),
    Assumption(
        "global average pooling that is not flattened", _AS_SEEN, _pooling(_unflattened_average)
    ),
    Assumption(
        "global max pooling",
        "it keeps its input's Q",
        _pooling(lambda p, _: p.pool_type == rp.PoolType.MAX and not p.kernel_h),
    ),
    Assumption(
        "max pooling other than 1x1/1, 2x2/2, 3x3/1 and 3x3/2", _AS_SEEN, _pooling(_unseen_max_pool)
    ),
    Assumption(
        "max pooling of signed data past the edge",
        "the outside is ignored, where the device may read 0",
        _pooling(_past_signed_edge),
    ),
    Assumption(
        "pooling whose size is not Caffe's",
        "the runtime takes the output size from the record",
        _pooling(_rounded_down),
    ),
    Assumption(
        "pooling with stride 3 or unequal strides",
        "the runtime accepts it, though TI's manual lists only 1, 2 and 4: it may be refused",
        _pooling(lambda p, _: 3 in (p.stride_h, p.stride_w) or p.stride_h != p.stride_w),
    ),
    Assumption(
        "strideOffsetMethod 1",
        "windows are placed as TensorFlow's SAME places them, which is what TI uses it for",
        _centred_stride,
    ),
    Assumption(
        "a convolution window other than 1x1/1, 3x3 (strided or dilated), 5x5 and 7x7/2",
        _AS_SEEN,
        _convolution(_unseen_window),
    ),
    Assumption(
        "convolution padding that is unequal or enlarges the map",
        "the border is zeros, as for the padding in TI's nets",
        _convolution(_unseen_padding),
    ),
    Assumption(
        "a convolution with under 2 inputs or 8 outputs to a group",
        _AS_SEEN,
        _convolution(_narrow_groups),
    ),
    Assumption(
        "a convolution without a bias", _AS_SEEN, _convolution(lambda p, _: not p.enable_bias)
    ),
    Assumption(
        "a depthwise convolution other than 3x3, padded by 1, with strideOffsetMethod 1",
        _AS_SEEN,
        _convolution(_unseen_depthwise_window),
    ),
    Assumption(
        "a depthwise convolution with 8-bit weights, signed data or no ReLU6",
        "it computes as other convolutions do; TI's are unsigned, with ReLU6 and 12-bit weights",
        _convolution(_unseen_depthwise_numbers),
    ),
    Assumption(
        "the dense kernel on odd channel counts, under 16 outputs or a map over 112 wide",
        _AS_SEEN,
        _convolution(lambda p, x: bool(p.kernel_type) and not published.has_dense_form(x.record)),
    ),
    Assumption(
        "InnerProduct over 4,096 nodes",
        "TI's TVM bridge is right to allow it, though the manual does not",
        _of_type(LayerType.InnerProduct, lambda x: x.record.inputs[0].size > 4096),
    ),
    Assumption(
        "weights over 8 bits",
        "the rescaling shift grows by the extra bits",
        lambda x: x.net.weight_bytes > 1 and isinstance(x.record.parameters, rp.WeightedParameters),
    ),
    Assumption(
        "an accumulator whose Q or peak is above any in TI's nets",
        "no step of the runtime overflows on it",
        _large_accumulator,
    ),
    Assumption(
        "a tensor whose Q is above any in TI's nets",
        "no step of the runtime overflows on it",
        lambda x: x.scales.output_q > published.MAX_OUTPUT_Q,
    ),
    Assumption(
        "a bias factor above any in TI's nets",
        "no step of the runtime overflows on it",
        lambda x: x.scales.bias_factor > published.MAGNITUDES[x.net.weight_bytes].bias_factor,
    ),
    Assumption(
        "several inputs, or one of over 8 planes",
        "the device takes them as tidl-api's host code lays them out",
        _of_type(LayerType.Data, _unseen_input),
    ),
    Assumption(
        "several outputs",
        "the device returns them as tidl-api's host code lays them out",
        lambda x: len(x.net.outputs) > 1 and _makes_output(x),
    ),
    Assumption(
        "an output that is not made by InnerProduct, SoftMax, ArgMax or DetectionOutput",
        "the device returns it as it does theirs",
        lambda x: x.record.type not in published.OUTPUT_MAKERS and _makes_output(x),
    ),
    Assumption(
        "an output that a layer also reads",
        "the device returns it, and does not reuse its buffer",
        _output_is_read,
    ),
)


def assumptions_of(net: Net) -> dict[Assumption, list[int]]:
    """Each assumption that the net depends on, with the indexes of the records that do.

    Those about magnitudes can be found only once the net is quantised.
    """
    layers = [RecordInNet(net, *own) for own in zip(net.records, follow_q(net), strict=True)]
    found = {
        assumption: [index for index, layer in enumerate(layers) if assumption.applies(layer)]
        for assumption in ASSUMPTIONS
    }
    return {assumption: records for assumption, records in found.items() if records}
