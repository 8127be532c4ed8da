"""Putting an import's files in place, together or not at all."""

import glob
from dataclasses import replace
from pathlib import Path

import numpy as np

from tidl_importer.bundle.destination import Destination, for_tidl_api
from tidl_importer.bundle.inference import inference_config, relative
from tidl_importer.bundle.leftovers import leftovers
from tidl_importer.bundle.load import Bundle
from tidl_importer.bundle.traces import write_simulator_traces
from tidl_importer.compiler.binaries import Binaries
from tidl_importer.progress import Progress
from tidl_importer.samples.store import FrameStore
from tidl_importer.verify.running import StagedMachine
from tidl_proto.manifest import InputInfo, Manifest, beside, digest
from tidl_proto.outputs import Outputs
from tidl_proto.traces import DEFAULT_PREFIX
from tidl_runtime.storage import encode_arrays
from tidl_sim.fixed import Array
from tidl_sim.parallel import in_batches

MAX_EXAMPLE_FRAMES = 16

Files = dict[str, tuple[Path, bytes]]


def write_bundle(
    to: Destination, binaries: Binaries, bundle: Bundle, samples: FrameStore, progress: Progress
) -> tuple[dict[str, Path], list[Manifest]]:
    """Returns each file by its role, where later nets' end in _part2 and so on, and the JSONs."""
    job, staged = binaries.draft.job, bundle.staged
    arrays = encode_arrays(binaries.arrays) if binaries.arrays else b""
    manifests = _with_file_names(bundle, to, arrays)
    example = staged.run(samples.data(range(min(len(samples), MAX_EXAMPLE_FRAMES))))
    files: Files = {}
    for index, (manifest, run) in enumerate(zip(manifests, example.runs, strict=True)):
        fed = [tensor.data for tensor in run.inputs]
        frames = np.concatenate([x.reshape(len(x), -1).view(np.uint8) for x in fed], axis=1)
        own = _net_files(to.part(index), binaries, index, manifest, frames)
        files |= {f"{role}_part{index + 1}" if index else role: own[role] for role in own}
    if arrays:
        files["host_arrays"] = beside(to.net, "host.npz"), arrays
    if any(info.subtract_file for info in manifests[0].program.inputs):
        mean = job.contracts[0].subtracted.clip(0, 255).astype(np.uint8)
        files["mean"] = beside(to.net, "mean.y"), mean.tobytes()
    with Outputs(job.files) as outputs:
        for path, data in files.values():
            outputs.write(path, data)
        for path in leftovers(to, len(manifests), has_arrays=bool(arrays)):
            outputs.supersede(path.parent, glob.escape(path.name))
        _write_traces(outputs, to, staged, samples, progress)
    return {role: path for role, (path, _) in files.items()} | {"traces": to.traces}, manifests


def _with_file_names(bundle: Bundle, to: Destination, arrays: bytes) -> list[Manifest]:
    def with_mean(inputs: list[InputInfo]) -> list[InputInfo]:
        mean = beside(to.net, "mean.y").name
        return [replace(info, subtract_file=info.subtract_file and mean) for info in inputs]

    manifests = [
        replace(
            manifest, params_file=relative(own.params, own.net), inputs=with_mean(manifest.inputs)
        )
        for index, manifest in enumerate(bundle.manifests)
        for own in [to.part(index)]
    ]
    program, parts = manifests[0].program, map(to.part, range(len(manifests)))
    stages = []
    for stage in program.stages:
        if stage.net:
            net, params = (relative(path, to.net) for path in next(parts).binaries)
            stage = replace(stage, net=net, params=params)
        stages.append(stage)
    program = replace(program, inputs=with_mean(program.inputs), stages=stages)
    if arrays:
        name = beside(to.net, "host.npz").name
        program = replace(program, arrays_file=name, arrays_sha256=digest(arrays))
    return [replace(manifests[0], program=program), *manifests[1:]]


def _net_files(
    to: Destination, binaries: Binaries, index: int, manifest: Manifest, frames: Array
) -> Files:
    draft, own = binaries.draft, binaries.nets[index]
    net, params = for_tidl_api(to)
    takes_pixels = draft.nets[index].sources == draft.whole.inputs
    contract = draft.job.contracts[0] if takes_pixels else None
    config = inference_config(manifest, contract, own.machine.inputs[0], net, params, len(frames))
    files = {
        "net": (to.net, own.net),
        "params": (to.params, own.params),
        "json": (beside(to.net), manifest.encode()),
        "inference_config": (beside(to.net, "infer.txt"), config),
        "example_input": (beside(net, "input.y"), frames.tobytes()),
    }
    if net != to.net:
        files["ascii_net"] = net, own.net
        files["ascii_json"] = beside(net), manifest.encode()
    if params != to.params:
        files["ascii_params"] = params, own.params
    return files


def _write_traces(
    outputs: Outputs,
    to: Destination,
    staged: StagedMachine,
    samples: FrameStore,
    progress: Progress,
) -> None:
    """Each net's into a folder of its own, and the first net's into tempDir as well."""
    folders = {to.part(index).traces: index for index in range(len(staged.machines))}
    folders[to.scratch] = 0
    streams = {outputs.open(folder / "stats_tool_out.bin"): i for folder, i in folders.items()}
    batches = map(samples.data, in_batches(range(len(samples)), staged.long_batch_size))
    with progress("Writing the traces", len(samples)) as advance:
        for ran in staged.stream(batches):
            for stream, index in streams.items():
                stream.write(ran.runs[index].output_bytes())
            advance(ran.frames)
    for folder, index in folders.items():
        outputs.supersede(folder, f"{DEFAULT_PREFIX}*.y")
        prefix = str(folder / DEFAULT_PREFIX)
        write_simulator_traces(outputs, prefix, staged.machines[index], ran.runs[index])
