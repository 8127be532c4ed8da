"""Binaries without their source model: their outputs' meaning, and another tool's as a program."""

from dataclasses import asdict

import numpy as np

from tidl_importer.compiler.task.ends import End, Ends, Last
from tidl_importer.samples.contract import Contract
from tidl_importer.verify.running import StagedMachine
from tidl_proto import record_parameters as rp
from tidl_proto.manifest import PortInfo, ProgramInfo, ResultInfo, StageInfo
from tidl_proto.net import Descriptor, LayerType
from tidl_runtime.boxes import DETECTION_FLOATS
from tidl_runtime.program import Program
from tidl_sim.fixed import Array, byte_type
from tidl_sim.machine import Machine

_LAST_RECORDS: dict[int, Last] = {
    LayerType.SoftMax: Last.SOFTMAX,
    LayerType.ArgMax: Last.ARGMAX,
    LayerType.DetectionOutput: Last.DETECTION,
}
_LAST_STEPS = {"softmax": Last.SOFTMAX, "argmax": Last.ARGMAX, "detection": Last.DETECTION}
_ROW_BYTES = 4 * DETECTION_FLOATS


def as_program(machine: Machine, contracts: list[Contract]) -> tuple[StagedMachine, ProgramInfo]:
    """A net with no JSON, whose outputs are named by their data ids."""
    stage, results = StageInfo(net="net.bin", params="params.bin"), list[ResultInfo]()
    for number, (contract, tensor) in enumerate(zip(contracts, machine.inputs, strict=True)):
        shapes = list(contract.shape), list(tensor.shape)
        stage.inputs.append(PortInfo(number, *shapes, tensor.type_name, 1.0))
    blank = machine.run([np.zeros((1, *tensor.shape), np.uint8) for tensor in machine.inputs])
    for tensor, made in zip(machine.outputs, blank.outputs, strict=True):
        number, kind = len(stage.inputs) + len(results), tensor.type_name
        shape = [tensor.size] if tensor.size == max(tensor.shape) else list(tensor.shape)
        if _meaning(machine, tensor)[0] is Last.DETECTION:
            kind, shape = "float32", [tensor.size // _ROW_BYTES, DETECTION_FLOATS]
        step = 255 / int(made.q[0])
        stage.outputs.append(PortInfo(number, shape, list(tensor.shape), kind, step))
        results.append(ResultInfo(f"output{tensor.data_id}", number, shape))
    info = ProgramInfo([], [stage], results)
    return StagedMachine(Program(asdict(info), {}), [machine]), info


def ends_of_binaries(staged: StagedMachine, info: ProgramInfo, contracts: list[Contract]) -> Ends:
    def run_blank() -> dict[str, Array]:
        ran = staged.run([np.zeros((1, *own.shape), byte_type(own.signed)) for own in contracts])
        return {name: values[0] for name, values in ran.outputs.items()}

    meanings, machines, unknown = {}, iter(staged.machines), (Last.OTHER, 0)
    for stage in info.stages:
        if stage.net:
            machine = next(machines)
            for port, tensor in zip(stage.outputs, machine.outputs, strict=True):
                meanings[port.tensor] = _meaning(machine, tensor)
        for step in stage.steps:
            meanings[step.output] = _LAST_STEPS.get(step.operation, Last.OTHER), 0
            if step.operation in ("reshape", "transpose"):
                meanings[step.output] = meanings.get(step.inputs[0], unknown)
    ends = [End(x.name, tuple(x.shape), *meanings.get(x.tensor, unknown)) for x in info.outputs]
    return Ends(ends, contracts[0].shape[1:], run_blank)


def _meaning(machine: Machine, tensor: Descriptor) -> tuple[Last, int]:
    """The kind of record that writes an output, and the classes that it chooses among."""
    record = next(
        record
        for record in machine.net.records
        if any(made.data_id == tensor.data_id for made in record.outputs)
    )
    last = _LAST_RECORDS.get(record.type, Last.OTHER)
    if last is Last.DETECTION:
        return last, record.parameters_as(rp.DetectionParameters).classes
    return last, record.inputs[0].channels if last is Last.ARGMAX else 0
