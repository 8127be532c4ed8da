"""A run's tensors as the dumps that TI's tools write."""

from pathlib import Path

import numpy as np

from tidl_proto.net import Descriptor
from tidl_proto.outputs import Outputs
from tidl_proto.traces import info_text, simulator_trace, trace_stem
from tidl_sim.machine import Machine, Run


def write_simulator_traces(outputs: Outputs, prefix: str, machine: Machine, run: Run) -> None:
    """The run's last frame, as TI's simulator dumps it."""
    ranges = []
    for index, tensor in _traced(machine, run):
        data = run.tensors[tensor.data_id].data[-1]
        outputs.write(Path(f"{prefix}{trace_stem(tensor)}.y"), simulator_trace(data))
        if index in run.steps:
            ranges.append(_range_used(run, index, tensor.range))
    outputs.write(Path(f"{prefix}LayersMinMax.bin"), np.array(ranges).astype("<i4").tobytes())


def write_board_traces(outputs: Outputs, prefix: str, machine: Machine, run: Run) -> None:
    """The run's last frame, as tidl-api dumps it."""
    for index, tensor in _traced(machine, run):
        result, stem = run.tensors[tensor.data_id], f"{prefix}{trace_stem(tensor)}"
        outputs.write(Path(f"{stem}.bin"), result.data[-1].tobytes())
        low, high = _range_used(run, index, tensor.range)
        outputs.write(Path(f"{stem}.info"), info_text(result.q[-1], low, high))


def _traced(machine: Machine, run: Run) -> list[tuple[int, Descriptor]]:
    """Each tensor that the run read or made, with its record's index."""
    return [
        (index, tensor)
        for index, record in enumerate(machine.net.records)
        for tensor in record.outputs
        if tensor.data_id in run.tensors
    ]


def _range_used(run: Run, index: int, stored: tuple[int, int]) -> tuple[int, int]:
    used = run.steps[index].used if index in run.steps else None
    return stored if used is None else (int(used[-1, 0]), int(used[-1, 1]))
