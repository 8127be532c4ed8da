"""Whether a decoded net's records agree with each other, before anything trusts their numbers."""

from collections.abc import Iterator

from tidl_proto import record_parameters as rp
from tidl_proto.net import Descriptor, LayerType, Net, Record, damaged

MAX_TENSOR_SIZE = 1 << 27
MAX_WINDOW = 64

_INPUT_COUNTS = {LayerType.Crop: 2, LayerType.DetectionOutput: 2}
_NEVER_WRITTEN = {"ReLU", "PReLU", "Bias", "Scale", "Split", "DropOut"}


def check_net(net: Net, where: object) -> None:
    sizes = (net.weight_bytes, net.slope_bytes, net.bias_bytes, net.data_bytes)
    if not ({*sizes[:2]} <= {1, 2} and sizes[2:] == (2, 1)):
        raise damaged(where, f"its weight, slope, bias and data sizes are {sizes}")
    tensors: dict[int, Descriptor] = {}
    for index, record in enumerate(net.records):
        for fault in _faults(record, tensors):
            raise damaged(where, f"record {index} ({record.type.name}) {fault}")
        tensors |= {output.data_id: output for output in record.outputs}
    if not net.inputs:
        raise damaged(where, "it has no input")


def _faults(record: Record, tensors: dict[int, Descriptor]) -> Iterator[str]:
    """Only the first is ever read, so each test may rely on those before it."""
    for output in record.outputs:
        if min(output.shape) < 1 or output.size > MAX_TENSOR_SIZE:
            yield f"has an output of shape {output.shape}; the limit is {MAX_TENSOR_SIZE:,} values"
        if output.data_id in tensors or [o.data_id for o in record.outputs].count(output[0]) > 1:
            yield f"writes tensor {output.data_id} a second time"
    for used in record.inputs:
        if used.data_id not in tensors or tensors[used.data_id].shape != used.shape:
            yield f"reads tensor {used.data_id} as {used.shape}, which no earlier record writes"
    if record.type == LayerType.Data:
        if any(output.q < 1 for output in record.outputs):
            yield "has a Q below 1"
        return
    if record.type.name in _NEVER_WRITTEN:
        yield "is of a type that TI's runtime does not run"
    many = record.type in (LayerType.Concat, LayerType.EltWise)
    if not record.inputs or (not many and len(record.inputs) != _INPUT_COUNTS.get(record.type, 1)):
        yield f"has {len(record.inputs)} inputs"
    if not record.outputs or (len(record.outputs) > 1 and record.type != LayerType.Slice):
        yield f"has {len(record.outputs)} outputs"
    p = record.parameters
    if isinstance(p, rp.WeightedParameters) and min(p.weights_q, p.bias_q) < 1:
        yield "has a Q below 1"
    if not _shapes_agree(record):
        yield "has parameters that do not fit its input and output shapes"


def _shapes_agree(record: Record) -> bool:
    p, source, result = record.parameters, record.inputs[0], record.outputs[0]
    planes = {tensor.shape[1:] for tensor in record.inputs + record.outputs}
    match p:
        case rp.ConvParameters():
            return _convolution_agrees(record, p)
        case rp.PoolParameters() if p.kernel_h == p.kernel_w == 0:
            return result.size == source.channels and p.pool_type in (0, 1)
        case rp.PoolParameters():
            axes = [
                (source.height, result.height, p.kernel_h, p.stride_h, p.pad_h),
                (source.width, result.width, p.kernel_w, p.stride_w, p.pad_w),
            ]
            fits = all(_window_fits(*axis) or _starts_inside(*axis) for axis in axes)
            return fits and result.channels == source.channels and p.pool_type in (0, 1)
        case rp.InnerProductParameters():
            return (p.in_nodes, p.out_nodes) == (source.size, result.size)
        case rp.BatchNormParameters():
            sloped = p.relu_type != rp.ReluType.PRELU or p.slope_q > 0
            return sloped and p.channels == source.channels and source.shape == result.shape
        case rp.EltwiseParameters():
            shapes = {tensor.shape for tensor in record.inputs}
            return shapes == {result.shape} and len(record.inputs) == 2 and 0 <= p.eltwise_type < 3
        case rp.ConcatParameters():
            filled = sum(tensor.size for tensor in record.inputs) == result.size
            flat = all(tensor.size == tensor.width for tensor in [*record.inputs, result])
            return filled and (flat if p.axis else len(planes) == 1)
        case rp.CropParameters():
            return (
                result.channels == source.channels
                and 0 <= p.offset_h <= source.height - result.height
                and 0 <= p.offset_w <= source.width - result.width
            )
        case rp.DetectionParameters():
            scores = record.inputs[1].size
            counted = p.classes > 0 and source.size * p.classes == 4 * scores
            return counted and result.size == 28 * p.keep_top_k and p.prior_floats > 0
    if record.type == LayerType.ArgMax:
        return len(planes) == 1 and result.channels == 1
    filled = sum(tensor.size for tensor in record.outputs) == source.size
    return filled and (record.type != LayerType.Slice or len(planes) == 1)


def _convolution_agrees(record: Record, p: rp.ConvParameters) -> bool:
    source, result = record.inputs[0], record.outputs[0]
    if (p.in_channels, p.out_channels) != (source.channels, result.channels):
        return False
    if p.groups < 1 or p.in_channels % p.groups or p.out_channels % p.groups:
        return False
    pooling = 2 if p.enable_pooling else 1
    for size, count, kernel, stride, dilation, pad in (
        (source.height, result.height, p.kernel_h, p.stride_h, p.dilation_h, p.pad_h),
        (source.width, result.width, p.kernel_w, p.stride_w, p.dilation_w, p.pad_w),
    ):
        if record.type == LayerType.Deconv2D:
            size, count = count, size
        span = (kernel - 1) * dilation + 1
        if min(kernel, dilation) < 1 or not _window_fits(size, count * pooling, span, stride, pad):
            return False
    return True


def _starts_inside(size: int, count: int, span: int, stride: int, pad: int) -> bool:
    sane = 0 <= pad < span <= MAX_WINDOW and 1 <= stride <= MAX_WINDOW
    return sane and (count - 1) * stride - pad < size


def _window_fits(size: int, count: int, span: int, stride: int, pad: int) -> bool:
    """The count of windows is the map's, rounded either way; fused pooling may drop one more."""
    if not (1 <= span <= MAX_WINDOW and 1 <= stride <= MAX_WINDOW and 0 <= pad <= MAX_WINDOW):
        return False
    return abs(count - 1 - (size + 2 * pad - span) // stride) <= 1
