"""What all kernels share, and the rescaling step that most of them end with."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tidl_proto import record_parameters as rp
from tidl_proto.net import Net, Record
from tidl_proto.params import RecordParams
from tidl_runtime.windows import new_maps
from tidl_sim import fixed
from tidl_sim.fixed import Array, Integers, Tensor
from tidl_sim.parallel import batch_size
from tidl_sim.ranges import Ranges


class DeviceOverflowError(Exception):
    """A number that the device's 32-bit words cannot hold."""


class StoredLayer(NamedTuple):
    record: Record
    params: RecordParams
    weight_bits: int = 8

    @classmethod
    def of(cls, net: Net, record: Record, params: RecordParams) -> "StoredLayer":
        if net.weight_bytes == 1:
            return cls(record, params)
        return cls(record, params, record.weight_bits if 8 < record.weight_bits <= 12 else 12)


class LayerResult(NamedTuple):
    """A layer's results for one batch. Ranges are frames x (minimum, maximum)."""

    outputs: list[Tensor]
    used: Integers | None = None
    seen: Integers | None = None
    accumulator_q: Integers | None = None


@dataclass
class Accumulator:
    """Whole numbers held as floats, before the fused ReLU."""

    values: Array
    q: Integers


class Kernel(ABC):
    def __init__(self, layer: StoredLayer) -> None:
        self.layer, self.record = layer, layer.record
        self.output = layer.record.outputs[0]

    @abstractmethod
    def run(self, inputs: list[Tensor], ranges: Ranges) -> LayerResult: ...


class Rescaling(Kernel):
    """Accumulates, then scales its range onto a byte."""

    shift = fixed.SHIFT

    def __init__(self, layer: StoredLayer) -> None:
        super().__init__(layer)
        p = layer.record.parameters
        fused = isinstance(p, rp.WeightedParameters | rp.EltwiseParameters) and p.enable_relu
        relu_type = p.named().get("relu_type") if fused else None
        self.accumulator_size = self.output.size * (4 if p.named().get("enable_pooling") else 1)
        self.relu6 = relu_type == rp.ReluType.RELU6
        self.rectified = self.relu6 or relu_type == rp.ReluType.RELU

    @abstractmethod
    def accumulate(self, inputs: list[Tensor]) -> Accumulator: ...

    def seen(self, inputs: list[Tensor], accumulator: Accumulator) -> Integers:
        """Each frame's range, after the fused ReLU."""
        values = accumulator.values
        seen = np.zeros((len(values), 2), np.int64)
        seen[:, 1] = values.max(axis=(1, 2, 3))
        if not self.rectified:
            seen[:, 0] = values.min(axis=(1, 2, 3))
            return seen
        seen[:, 1] = np.maximum(seen[:, 1], 0)
        if self.relu6:
            seen[:, 1] = np.minimum(seen[:, 1], fixed.relu6_limit(accumulator.q))
        return seen

    def multiplier(self, ranges: Integers) -> Integers:
        return fixed.multiplier(_peaks(ranges), self.output.signed, self.shift)

    def to_bytes(self, values: Array, k: Integers, accumulator_q: Integers) -> Array:
        """All that follows the accumulator."""
        return self.rescale(values, k, accumulator_q)

    def rescale(self, values: Array, k: Integers, accumulator_q: Integers) -> Array:
        ceiling = None
        if self.relu6:
            ceiling = np.minimum(fixed.relu6_limit(accumulator_q), fixed.INT32_MAX)
        return fixed.rescale(values, k, self.output.signed, self.shift, self.rectified, ceiling)

    def run(self, inputs: list[Tensor], ranges: Ranges) -> LayerResult:
        """As many frames at a time as keep the accumulator in cache."""
        frames, size = len(inputs[0].q), batch_size(self.accumulator_size)
        if frames <= size:
            return self._run(inputs, ranges)
        parts = [
            self._run([Tensor(x.data[i : i + size], x.q[i : i + size]) for x in inputs], ranges)
            for i in range(0, frames, size)
        ]
        data = new_maps((frames, *self.output.shape), parts[0].outputs[0].data.dtype)
        np.concatenate([part.outputs[0].data for part in parts], out=data)
        q = np.concatenate([part.outputs[0].q for part in parts])
        used, seen, accumulator_q = (
            None if column[0] is None else np.concatenate(column)
            for column in list(zip(*parts, strict=True))[1:]
        )
        return LayerResult([Tensor(data, q)], used, seen, accumulator_q)

    def _run(self, inputs: list[Tensor], ranges: Ranges) -> LayerResult:
        accumulator = self.accumulate(inputs)
        seen = self.seen(inputs, accumulator) if ranges.needs_seen else None
        unknown = np.zeros((len(accumulator.q), 2), np.int64)
        used = ranges.for_frames(
            self.output.data_id, self.output.range, unknown if seen is None else seen
        )
        q = fixed.output_q(accumulator.q, _peaks(used), self.output.signed)
        if q.max() > fixed.INT32_MAX:
            raise DeviceOverflowError(f"its output's Q reaches {q.max():,}")
        data = self.to_bytes(accumulator.values, self.multiplier(used), accumulator.q)
        output = Tensor(data.reshape(-1, *self.output.shape), q)
        return LayerResult([output], used, seen, accumulator.q)


def _peaks(ranges: Integers) -> Integers:
    return np.maximum(np.maximum(-ranges[:, 0], ranges[:, 1]), 1)
