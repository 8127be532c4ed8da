"""Where a net depends on behaviour that none of TI's published files can confirm."""

from collections.abc import Callable
from typing import NamedTuple

from tidl_proto import record_parameters as rp
from tidl_proto.net import LayerType, Net, Record


class Assumption(NamedTuple):
    subject: str
    rule: str
    applies: Callable[[Net, Record], bool]


def _convolution(test: Callable[[rp.ConvParameters], bool]) -> Callable[[Net, Record], bool]:
    return lambda _, r: r.type == LayerType.Convolution and test(r.parameters_as(rp.ConvParameters))


def _pooling(test: Callable[[rp.PoolParameters, Record], bool]) -> Callable[[Net, Record], bool]:
    return lambda _, r: isinstance(r.parameters, rp.PoolParameters) and test(r.parameters, r)


def _rounded_down(p: rp.PoolParameters, record: Record) -> bool:
    if not p.kernel_h or record.stride_offset_method:
        return False
    (_, height, width), output = record.inputs[0].shape, record.outputs[0].shape[1:]
    rows = -(-(height + 2 * p.pad_h - p.kernel_h) // p.stride_h) + 1
    columns = -(-(width + 2 * p.pad_w - p.kernel_w) // p.stride_w) + 1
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


ASSUMPTIONS = (
    Assumption(
        "Deconv2D",
        "it is Caffe's transposed convolution, rescaled as a convolution is",
        lambda _, r: r.type == LayerType.Deconv2D,
    ),
    Assumption("ArgMax", "the first largest channel wins", lambda _, r: r.type == LayerType.ArgMax),
    Assumption(
        "DetectionOutput",
        "it is SSD decoding of the real values, with the softmax inside",
        lambda _, r: r.type == LayerType.DetectionOutput,
    ),
    Assumption(
        "windowed average pooling",
        "it divides by the kernel's area, at the map's edge too",
        _pooling(lambda p, _: p.pool_type == rp.PoolType.AVERAGE and p.kernel_h > 0),
    ),
    Assumption(
        "global max pooling",
        "it keeps its input's Q",
        _pooling(lambda p, _: p.pool_type == rp.PoolType.MAX and not p.kernel_h),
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
        "windows are placed as TensorFlow's SAME places them",
        lambda _, r: bool(r.stride_offset_method) and r.parameters.named().get("stride_h", 0) > 1,
    ),
    Assumption(
        "a convolution kernel that is even, oblong or over 7x7",
        "it computes as the odd, square kernels of TI's nets do",
        _convolution(lambda p: p.kernel_h != p.kernel_w or p.kernel_h not in (1, 3, 5, 7)),
    ),
    Assumption(
        "convolution padding that is unequal or enlarges the map",
        "the border is zeros, as for the padding in TI's nets",
        _convolution(lambda p: p.pad_h != p.pad_w or 2 * p.pad_h > (p.kernel_h - 1) * p.dilation_h),
    ),
    Assumption(
        "InnerProduct over 4,096 nodes",
        "TI's TVM bridge is right to allow it, though the manual does not",
        lambda _, r: r.type == LayerType.InnerProduct and r.inputs[0].size > 4096,
    ),
    Assumption(
        "weights over 8 bits",
        "the rescaling shift grows by the extra bits",
        lambda net, r: net.weight_bytes > 1 and isinstance(r.parameters, rp.WeightedParameters),
    ),
)


def assumptions_of(net: Net) -> dict[Assumption, list[int]]:
    """Each assumption that the net depends on, with the indexes of the records that do."""
    found = {
        assumption: [i for i, record in enumerate(net.records) if assumption.applies(net, record)]
        for assumption in ASSUMPTIONS
    }
    return {assumption: records for assumption, records in found.items() if records}
