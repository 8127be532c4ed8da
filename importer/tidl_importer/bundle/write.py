"""Putting an import's files in place, together or not at all."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tidl_importer.bundle.inference import inference_config, relative
from tidl_importer.bundle.manifest import Bundle
from tidl_importer.bundle.traces import write_simulator_traces
from tidl_importer.compiler.binaries import Binaries
from tidl_importer.config.keys import ImportConfig
from tidl_importer.progress import Progress
from tidl_importer.samples.store import FrameStore
from tidl_proto.inference import is_portable
from tidl_proto.manifest import beside, digest
from tidl_proto.outputs import Outputs
from tidl_proto.traces import DEFAULT_PREFIX
from tidl_sim.parallel import in_batches

MAX_EXAMPLE_FRAMES = 16


@dataclass(frozen=True)
class Destination:
    net: Path
    params: Path
    # Holds the traces of the latest import, as with TI's tool, and a folder for each net's own.
    scratch: Path

    @classmethod
    def of(cls, config: ImportConfig) -> "Destination":
        return cls(config.output_net, config.output_params, config.base / "tempDir")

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


def write_bundle(
    to: Destination, binaries: Binaries, bundle: Bundle, samples: FrameStore, progress: Progress
) -> dict[str, Path]:
    """Returns each file by its role."""
    draft, machine, contract = binaries.draft, bundle.machine, binaries.draft.job.contracts[0]
    mean_file = beside(to.net, "mean.y")
    manifest = replace(
        bundle.manifest,
        params_file=relative(to.params, to.net),
        inputs=[
            replace(i, subtract_file=i.subtract_file and mean_file.name)
            for i in bundle.manifest.inputs
        ],
    )
    example = draft.device_inputs(samples.batch(range(min(len(samples), MAX_EXAMPLE_FRAMES))))
    frames = np.concatenate([x.reshape(len(x), -1).view(np.uint8) for x in example], axis=1)
    net, params = _for_tidl_api(to)
    files = {
        "net": (to.net, binaries.net),
        "params": (to.params, binaries.params),
        "json": (beside(to.net), manifest.encode()),
        "inference_config": (
            beside(to.net, "infer.txt"),
            inference_config(manifest, contract, machine.inputs[0], net, params, len(frames)),
        ),
        "example_input": (beside(net, "input.y"), frames.tobytes()),
    }
    if net != to.net:
        files["ascii_net"] = net, binaries.net
        files["ascii_json"] = beside(net), manifest.encode()
    if params != to.params:
        files["ascii_params"] = params, binaries.params
    if any(info.subtract_file for info in manifest.inputs):
        files["mean"] = mean_file, contract.subtracted.clip(0, 255).astype(np.uint8).tobytes()
    with (
        Outputs(draft.job.files) as outputs,
        progress("Writing the traces", len(samples)) as advance,
    ):
        for path, data in files.values():
            outputs.write(path, data)
        folders = (to.traces, to.scratch)
        streams = [outputs.open(folder / "stats_tool_out.bin") for folder in folders]
        batches = map(samples.batch, in_batches(range(len(samples)), machine.long_batch_size))
        for run in machine.stream(map(draft.device_inputs, batches)):
            for stream in streams:
                stream.write(run.output_bytes())
            advance(len(run.outputs[0].q))
        for folder in folders:
            outputs.supersede(folder, f"{DEFAULT_PREFIX}*.y")
            write_simulator_traces(outputs, f"{folder / DEFAULT_PREFIX}", machine, run)
    return {role: path for role, (path, _) in files.items()} | {"traces": to.traces}
