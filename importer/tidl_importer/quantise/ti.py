"""TI's own method: weights rounded to their full range, and ranges as the samples set them."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np

from tidl_importer.device.lowering import Lowered
from tidl_importer.ir import ops
from tidl_importer.progress import Progress
from tidl_importer.quantise.encoding import Encoding
from tidl_importer.quantise.fit.storing import store_weights
from tidl_importer.quantise.observe.statistics import FrameReader
from tidl_importer.quantise.result import Quantised
from tidl_proto import record_parameters as rp
from tidl_proto.net import Record
from tidl_proto.params import RecordParams
from tidl_proto.priors import encode_priors
from tidl_sim.calibration import calibrate
from tidl_sim.fixed import Array
from tidl_sim.parallel import in_batches, long_batch_size

# The largest scale whose Q, 256 times as much, fits 32 bits.
_MAX_SCALE = np.float32(8388607)


def quantise(
    lowered: Lowered, read: FrameReader, frames: int, round_add: int, bits: int, progress: Progress
) -> Quantised:
    net = deepcopy(lowered.net)
    result = Quantised(net, [RecordParams() for _ in net.records])
    for node, index in lowered.index.items():
        gain = lowered.tensor[node].q / 255 if isinstance(node.op, ops.Input) else 1.0
        if node.inputs and not isinstance(node.op, ops.Weighted):
            gain = result.encodings[node.input].gain[0]
        result.encodings[node] = Encoding.plain(node.channels, gain)
        if isinstance(node.op, ops.Weighted):
            op = node.op.preceded_by(
                result.encodings[node.input].gain.astype(np.float32), np.zeros(1)
            )
            result.params[index] = _store(net.records[index], op, round_add / 100, bits)
        elif isinstance(node.op, ops.Detection):
            result.params[index].priors = encode_priors(node.op.decoder.heads)
    inputs = lowered.graph.inputs
    with progress("Calibrating", frames) as advance:

        def padded(indexes: Sequence[int]) -> list[Array]:
            advance(len(indexes))
            return [node.op.run(x) for node, x in zip(inputs, read(indexes), strict=True)]

        size = long_batch_size(max(node.size for node in lowered.graph.nodes))
        calibrate(net, result.params, map(padded, in_batches(range(frames), size)))
    return result


def _store(record: Record, op: ops.Weighted, round_add: float, bits: int) -> RecordParams:
    integers, zero, scale = full_range(op.weights, round_add, bits)
    params = store_weights(record, integers, zero, max(int(256 * scale), 1))
    p = record.parameters
    assert isinstance(p, rp.WeightedParameters)
    if op.bias is not None or not isinstance(p, rp.ConvParameters):
        with np.errstate(divide="ignore"):
            scale = min(np.float32(32768) / np.abs(op.biases).max(), _MAX_SCALE)
        params.bias = _rounded(op.biases, scale, round_add).clip(-32768, 32767).astype(np.int16)
        p.bias_q = max(int(256 * scale), 1)
    if isinstance(op, ops.Affine) and op.slopes is not None:
        assert isinstance(p, rp.BatchNormParameters)
        slopes, p.zero_slope, scale = full_range(op.slopes, round_add, bits)
        params.slopes, p.slope_q = (slopes + p.zero_slope).astype(np.uint16), max(int(scale), 1)
    return params


def full_range(values: Array, round_add: float, bits: int) -> tuple[Array, int, np.float32]:
    """Integers, the stored value of zero, and the scale."""
    low, high = values.min(), max(values.max(), np.finfo(np.float32).tiny)
    low = high / np.float32(2) if low == high else low
    with np.errstate(over="ignore"):
        scale = min(np.float32(2**bits) / np.float32(high - low), _MAX_SCALE)
    lowest = int(_rounded(np.array(low), scale, round_add))
    return np.minimum(_rounded(values, scale, round_add), lowest + 2**bits - 1), -lowest, scale


def _rounded(values: Array, scale: np.float32, round_add: float) -> Array:
    scaled = values.astype(np.float32) * scale
    return np.asarray(np.trunc(scaled + np.copysign(np.float32(round_add), scaled)), np.int64)
