"""TI's calibration pass: ranges from what the simulator's accumulators reach."""

from collections.abc import Iterable, Sequence

import numpy as np

from tidl_proto.net import LayerType, Net, Record
from tidl_proto.params import RecordParams
from tidl_sim import parallel
from tidl_sim.fixed import INT32_MAX, Array, Tensor, top
from tidl_sim.kernels.base import LayerResult
from tidl_sim.machine import Machine
from tidl_sim.ranges import GivenRanges, OwnRanges


def calibrate(net: Net, params: Sequence[RecordParams], batches: Iterable[list[Array]]) -> None:
    """Set each range in `net` to the mean, over the frames, of the range that a frame reaches."""
    for record in net.records:  # what a layer falls back on while nothing reaches it
        if (weights_q := record.parameters.named().get("weights_q")) is not None:
            record.outputs[0] = record.outputs[0].with_range(
                0, int(weights_q) * top(record.outputs[0].signed) // 256 + 1
            )
        elif record.type == LayerType.EltWise or record.parameters.named().get("pool_type"):
            record.outputs[0] = record.outputs[0].with_range(0, 1 << 16)
    machine = Machine(net, params)
    rescaling = machine.rescaling

    def real_ranges(inputs: list[Array]) -> Array:
        steps = machine.run(inputs, OwnRanges()).steps
        sums = [_range_sums(steps[index], net.records[index]) for index in rescaling]
        return np.reshape(sums, (-1, 3))

    total = np.sum(list(parallel.ordered_map(real_ranges, batches)), axis=0)
    # A range is in its accumulator's units, which depend on the ranges before it.
    tensors = {
        t.data_id: Tensor(
            np.zeros((1, *t.shape), np.int8 if t.signed else np.uint8), np.array([t.q])
        )
        for t in net.inputs
    }
    wanted = {i: sums[:2] / sums[2] for i, sums in zip(rescaling, total, strict=True) if sums[2]}
    for index, kernel in machine.kernels.items():
        record, given = kernel.record, {}
        if index in wanted:
            inputs = [tensors[used.data_id] for used in record.inputs]
            accumulator = rescaling[index].accumulate(inputs)
            low, high = np.rint(wanted[index] * accumulator.q[0]).clip(-INT32_MAX, INT32_MAX)
            if record.type == LayerType.Concat:
                low, high = rescaling[index].seen(inputs, accumulator)[0]
            record.outputs[0] = record.outputs[0].with_range(low, high)
            given = {record.outputs[0].data_id: record.outputs[0].range}
        outputs = machine.step(index, tensors, GivenRanges(given)).outputs
        tensors |= {t.data_id: x for t, x in zip(record.outputs, outputs, strict=True)}


def _range_sums(step: LayerResult, record: Record) -> Array:
    """The sums of the real minima and maxima, and the number of frames that reached the layer."""
    assert step.used is not None and step.accumulator_q is not None
    reached = (step.used != record.outputs[0].range).any(axis=1)
    real = step.used / np.maximum(step.accumulator_q, 1)[:, None]
    return np.append(real[reached].sum(axis=0), reached.sum())
