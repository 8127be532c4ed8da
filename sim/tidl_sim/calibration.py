"""TI's calibration pass: ranges from what the simulator's accumulators reach."""

from collections.abc import Iterable, Sequence

import numpy as np

from tidl_proto.net import LayerType, Net
from tidl_proto.params import RecordParams
from tidl_sim import parallel
from tidl_sim.fixed import INT32_MAX, Array, Integers, Tensor, top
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

    def real_ranges(inputs: list[Array]) -> tuple[Array, int]:
        steps = machine.run(inputs, OwnRanges()).steps
        sums = [_per_q(steps[index].used, steps[index].accumulator_q) for index in rescaling]
        return np.reshape(sums, (-1, 2)), len(inputs[0])

    total, frames = np.zeros((len(rescaling), 2)), 0
    for sums, count in parallel.ordered_map(real_ranges, batches):
        total, frames = total + sums, frames + count
    # A range is in its accumulator's units, which depend on the ranges before it.
    tensors = {
        t.data_id: Tensor(
            np.zeros((1, *t.shape), np.int8 if t.signed else np.uint8), np.array([t.q])
        )
        for t in net.inputs
    }
    wanted = dict(zip(rescaling, total / frames, strict=True))
    for index, kernel in machine.kernels.items():
        record, given = kernel.record, {}
        if index in rescaling:
            inputs = [tensors[used.data_id] for used in record.inputs]
            accumulator = rescaling[index].accumulate(inputs)
            low, high = np.rint(wanted[index] * accumulator.q[0]).clip(-INT32_MAX, INT32_MAX)
            if record.type == LayerType.Concat:
                low, high = rescaling[index].seen(inputs, accumulator)[0]
            record.outputs[0] = record.outputs[0].with_range(low, high)
            given = {record.outputs[0].data_id: record.outputs[0].range}
        outputs = machine.step(index, tensors, GivenRanges(given)).outputs
        tensors |= {t.data_id: x for t, x in zip(record.outputs, outputs, strict=True)}


def _per_q(used: Integers | None, accumulator_q: Integers | None) -> Array:
    assert used is not None and accumulator_q is not None
    return np.asarray((used / np.maximum(accumulator_q, 1)[:, None]).sum(axis=0))
