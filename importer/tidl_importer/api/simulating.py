"""`tidl simulate`: running the two binaries as an inference config says."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tidl_importer.bundle.load import load_binaries
from tidl_importer.bundle.replay.checks import check_against_net, check_calibrated
from tidl_importer.bundle.replay.groups import chosen_records, inner_batches
from tidl_importer.bundle.replay.inputs import frame_batches, input_contracts
from tidl_importer.bundle.traces import write_board_traces, write_simulator_traces
from tidl_importer.present.simulation import SimulationResult
from tidl_importer.progress import Advance, Progress, silent
from tidl_importer.samples.listing import are_raw, list_samples
from tidl_importer.samples.reading import Reader
from tidl_proto import inference
from tidl_proto.config import Overrides
from tidl_proto.files import read_bytes
from tidl_proto.inference import InferenceConfig
from tidl_proto.manifest import beside
from tidl_proto.net import encode_net
from tidl_proto.outputs import Outputs
from tidl_proto.traces import DEFAULT_PREFIX
from tidl_sim.calibration import calibrate
from tidl_sim.kernels.heads import Boxes
from tidl_sim.machine import Inputs, Machine
from tidl_sim.ranges import FROZEN, History


def simulate(
    config: Path | str, overrides: Overrides | None = None, progress: Progress = silent
) -> list[SimulationResult]:
    """One result for a config, or one for each config of a list file."""
    paths = inference.configs_in(Path(config))
    return [_simulate(InferenceConfig.read(path, overrides), progress) for path in paths]


def _simulate(config: InferenceConfig, progress: Progress) -> SimulationResult:
    config.anchor(config.net, prefer_folder=True)
    net_path, params_path = config.net, config.params
    machine, manifest = load_binaries(net_path, params_path)
    chosen = chosen_records(config, machine)
    is_whole = chosen == set(machine.kernels)
    if not is_whole:
        if config.calibrate:
            raise config.error("updateNetWithStats", "needs the whole net", "set runFullNet = 1")
        check_calibrated(machine, net_path)
    check_against_net(config, machine)
    net_inputs = machine.inputs
    machine = machine if is_whole else machine.only(chosen)
    history = History(config.early_history, config.late_history, config.margin)
    result = SimulationResult(config.file, history, machine.outputs, notes=config.notes)
    source = config.in_data
    files = [config.file, net_path, beside(net_path), params_path, source]
    if machine.inputs != net_inputs:
        with Outputs(files) as outputs, progress("Simulating", None) as advance:
            _run(config, machine, inner_batches(config, machine, history), outputs, result, advance)
        return result
    if config.read_q:
        raise config.error("readQ", "is supported only as 0 for the net's own input", "remove it")
    entries = list_samples(source, config.raw, result.notes)
    limit = config.frames or None
    reader = Reader(input_contracts(config, machine, manifest, are_raw(entries)), limit)
    reader.grey_planes = config.channels or 2
    with Outputs([*files, *(own.path for e in entries for own in (e, *e.others))]) as outputs:
        if config.calibrate:
            calibrate(machine.net, machine.params, frame_batches(reader, entries, machine))
            machine = Machine(machine.net, machine.params, net_path)
            if path := config.calibrated_net:
                outputs.write(path, encode_net(machine.net))
                result.files.append(path)
        check_calibrated(machine, net_path)
        total = limit or reader.count(entries)
        if total and history == FROZEN:
            machine.expect(total)
        with progress("Simulating", total) as advance:
            _run(config, machine, frame_batches(reader, entries, machine), outputs, result, advance)
    result.notes += reader.notes
    return result


def _run(
    config: InferenceConfig,
    machine: Machine,
    batches: Iterator[Inputs],
    outputs: Outputs,
    result: SimulationResult,
    advance: Advance,
) -> None:
    out_path, with_q = config.out_data, config.write_q
    expected, stream = None, None
    if config.compare:
        if not out_path:
            raise config.missing("outData")
        expected, result.mismatches = np.frombuffer(read_bytes(out_path), np.uint8), 0
    elif out_path and config.write_output:
        stream = outputs.open(out_path)
        result.files.append(out_path)
    classifies = [t.size for t in machine.outputs] == [max(machine.outputs[0].shape)]
    for run in machine.stream(batches, result.history):
        data, first = run.output_bytes(with_q), run.outputs[0]
        if stream:
            stream.write(data)
        if expected is not None and result.mismatches is not None:
            shared, expected = expected[: len(data)], expected[len(data) :]
            same = np.frombuffer(data, np.uint8)[: len(shared)] == shared
            result.mismatches += len(data) - int(same.sum())
        if classifies and first.data[0].size > 1 and not isinstance(first, Boxes):
            result.classes += first.data.reshape(len(first.q), -1).argmax(axis=1).tolist()
            result.confidences += first.data.max(axis=(1, 2, 3)).tolist()
        result.frames += len(first.q)
        advance(len(first.q))
    result.last_q = [int(tensor.q[-1]) for tensor in run.outputs]
    ends = zip(machine.outputs, run.outputs, strict=True)
    result.boxes = [tensor.data_id for tensor, values in ends if isinstance(values, Boxes)]
    if config.board_traces:
        write_board_traces(outputs, str(config.base / DEFAULT_PREFIX), machine, run)
        result.files.append(config.base / f"{DEFAULT_PREFIX}*.bin")
    if config.trace_pattern:
        prefix = str(config.trace_pattern).removesuffix("*")
        write_simulator_traces(outputs, prefix, machine, run)
        result.files.append(Path(f"{prefix}*.y"))
