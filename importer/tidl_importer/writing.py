"""Putting an import's files in place, together or not at all."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tidl_importer.analysis.pairing import Pairing
from tidl_importer.describing import inference_config, relative
from tidl_importer.progress import Progress
from tidl_importer.samples.store import FrameStore
from tidl_proto.config import Config
from tidl_proto.manifest import beside
from tidl_proto.net import LayerType
from tidl_proto.outputs import Outputs
from tidl_proto.traces import DEFAULT_PREFIX, info_text, simulator_trace, trace_stem
from tidl_sim.machine import Machine, Run
from tidl_sim.parallel import in_batches

MAX_EXAMPLE_FRAMES = 16


@dataclass(frozen=True)
class Destination:
    net: Path
    params: Path
    traces: Path

    @classmethod
    def of(cls, config: Config) -> "Destination":
        net, params = map(config.required_path, ("outputNetFile", "outputParamsFile"))
        return cls(net, params, config.base / "tempDir")

    @property
    def binaries(self) -> tuple[Path, Path]:
        return self.net, self.params

    def rejected(self) -> "Destination":
        folder = self.traces / "rejected"
        return Destination(folder / "net.bin", folder / "params.bin", folder)

    def check(self, inputs: list[Path]) -> None:
        companions = (beside(self.net, end) for end in ("tidl.json", "infer.txt", "output.bin"))
        Outputs(inputs).check(*self.binaries, *companions)


def write_import(
    to: Destination,
    binaries: tuple[bytes, bytes],
    pairing: Pairing,
    samples: FrameStore,
    inputs: list[Path],
    progress: Progress,
) -> dict[str, Path]:
    machine, contract = pairing.machine, pairing.prepared.contracts[0]
    assert pairing.manifest
    mean_file = beside(to.net, "mean.y")
    manifest = replace(
        pairing.manifest,
        params_file=relative(to.params, to.net),
        inputs=[
            replace(i, subtract_file=i.subtract_file and mean_file.name)
            for i in pairing.manifest.inputs
        ],
    )
    example = pairing.device_inputs(samples.batch(range(min(len(samples), MAX_EXAMPLE_FRAMES))))
    frames = np.concatenate([x.reshape(len(x), -1).view(np.uint8) for x in example], axis=1)
    files = {
        "net": (to.net, binaries[0]),
        "params": (to.params, binaries[1]),
        "json": (beside(to.net), manifest.encode()),
        "inference_config": (
            beside(to.net, "infer.txt"),
            inference_config(manifest, contract, machine.inputs[0], to.net, len(frames)),
        ),
        "example_input": (beside(to.net, "input.y"), frames.tobytes()),
    }
    if any(info.subtract_file for info in manifest.inputs):
        files["mean"] = mean_file, contract.subtracted.clip(0, 255).astype(np.uint8).tobytes()
    with Outputs(inputs) as outputs, progress("Writing the traces", len(samples)) as advance:
        for path, data in files.values():
            outputs.write(path, data)
        stream = outputs.open(to.traces / "stats_tool_out.bin")
        batches = map(samples.batch, in_batches(range(len(samples)), machine.long_batch_size))
        for run in machine.stream(map(pairing.device_inputs, batches)):
            stream.write(run.output_bytes())
            advance(len(run.outputs[0].q))
        write_simulator_traces(outputs, f"{to.traces / DEFAULT_PREFIX}", machine, run)
    return {role: path for role, (path, _) in files.items()} | {"traces": to.traces}


def write_simulator_traces(outputs: Outputs, prefix: str, machine: Machine, run: Run) -> None:
    """The run's last frame, as TI's simulator dumps it."""
    ranges = []
    for index, record in enumerate(machine.net.records):
        for tensor in record.outputs:
            data = run.tensors[tensor.data_id].data[-1]
            outputs.write(Path(f"{prefix}{trace_stem(tensor)}.y"), simulator_trace(data))
            ranges += [_range_used(run, index, tensor.range)] * (record.type != LayerType.Data)
    outputs.write(Path(f"{prefix}LayersMinMax.bin"), np.array(ranges).astype("<i4").tobytes())


def write_board_traces(outputs: Outputs, prefix: str, machine: Machine, run: Run) -> None:
    """The run's last frame, as tidl-api dumps it."""
    for index, record in enumerate(machine.net.records):
        for tensor in record.outputs:
            result, name = run.tensors[tensor.data_id], f"{prefix}{trace_stem(tensor)}.bin"
            outputs.write(Path(name), result.data[-1].tobytes())
            outputs.write(
                Path(f"{name}.info"),
                info_text(result.q[-1], *_range_used(run, index, tensor.range)),
            )


def _range_used(run: Run, index: int, stored: tuple[int, int]) -> tuple[int, int]:
    used = run.steps[index].used if index in run.steps else None
    return stored if used is None else (int(used[-1, 0]), int(used[-1, 1]))
