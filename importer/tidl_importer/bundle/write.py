"""Putting an import's files in place, together or not at all."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tidl_importer.bundle.manifest import inference_config, relative
from tidl_importer.progress import Progress
from tidl_importer.samples.store import FrameStore
from tidl_importer.verify.pairing import Pairing
from tidl_proto.config import Config
from tidl_proto.inference import is_portable
from tidl_proto.manifest import beside, digest
from tidl_proto.net import Descriptor
from tidl_proto.outputs import Outputs
from tidl_proto.traces import DEFAULT_PREFIX, info_text, simulator_trace, trace_stem
from tidl_sim.machine import Machine, Run
from tidl_sim.parallel import in_batches

MAX_EXAMPLE_FRAMES = 16


@dataclass(frozen=True)
class Destination:
    net: Path
    params: Path
    # Holds the traces of the latest import, as with TI's tool, and a folder for each net's own.
    scratch: Path

    @classmethod
    def of(cls, config: Config) -> "Destination":
        net, params = map(config.required_path, ("outputNetFile", "outputParamsFile"))
        return cls(net, params, config.base / "tempDir")

    @property
    def binaries(self) -> tuple[Path, Path]:
        return self.net, self.params

    @property
    def traces(self) -> Path:
        return self.scratch / self._label(self.net)

    def rejected(self) -> "Destination":
        folder = self.scratch / "rejected"
        net, params = (folder / f"{self._label(path)}.bin" for path in self.binaries)
        return Destination(net, params, folder)

    def check(self, inputs: list[Path]) -> None:
        companions = (beside(self.net, end) for end in ("tidl.json", "infer.txt", "output.bin"))
        Outputs(inputs).check(*self.binaries, *companions)

    def _label(self, path: Path) -> str:
        """A name that no other output of this folder's imports has."""
        is_near = path.parent in (self.scratch, self.scratch.parent)
        if is_near and path.suffix == ".bin" and not path.name.startswith("."):
            return path.stem
        return _tagged(path.stem, relative(path, self.scratch))


def _tagged(stem: str, path: str) -> str:
    """The plain part of a name, with a digest of its path to tell it from others."""
    plain = re.sub(r"[^\w-]+", "_", stem, flags=re.ASCII)
    return f"{plain[:40]}-{digest(os.fsencode(path))[:8]}"


def _for_tidl_api(to: Destination) -> tuple[Path, Path]:
    """The binaries' paths or, where tidl-api could not read those, the paths for copies."""
    net, params = to.binaries
    if not is_portable(net.name):
        net = net.with_name(f"{_tagged(net.stem, net.name)}.bin")
    if not is_portable(relative(params, net)):
        params = beside(net, "params.bin")
    return net, params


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
    net, params = _for_tidl_api(to)
    files = {
        "net": (to.net, binaries[0]),
        "params": (to.params, binaries[1]),
        "json": (beside(to.net), manifest.encode()),
        "inference_config": (
            beside(to.net, "infer.txt"),
            inference_config(manifest, contract, machine.inputs[0], net, params, len(frames)),
        ),
        "example_input": (beside(net, "input.y"), frames.tobytes()),
    }
    if net != to.net:
        files["ascii_net"] = net, binaries[0]
        files["ascii_json"] = beside(net), manifest.encode()
    if params != to.params:
        files["ascii_params"] = params, binaries[1]
    if any(info.subtract_file for info in manifest.inputs):
        files["mean"] = mean_file, contract.subtracted.clip(0, 255).astype(np.uint8).tobytes()
    with Outputs(inputs) as outputs, progress("Writing the traces", len(samples)) as advance:
        for path, data in files.values():
            outputs.write(path, data)
        folders = (to.traces, to.scratch)
        streams = [outputs.open(folder / "stats_tool_out.bin") for folder in folders]
        batches = map(samples.batch, in_batches(range(len(samples)), machine.long_batch_size))
        for run in machine.stream(map(pairing.device_inputs, batches)):
            for stream in streams:
                stream.write(run.output_bytes())
            advance(len(run.outputs[0].q))
        for folder in folders:
            outputs.supersede(folder, f"{DEFAULT_PREFIX}*.y")
            write_simulator_traces(outputs, f"{folder / DEFAULT_PREFIX}", machine, run)
    return {role: path for role, (path, _) in files.items()} | {"traces": to.traces}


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
