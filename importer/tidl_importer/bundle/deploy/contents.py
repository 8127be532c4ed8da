"""What a deployed folder holds, by each file's path within it."""

import math
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from tidl_importer.bundle.deploy.header import model_header
from tidl_importer.bundle.deploy.source import Source
from tidl_importer.device.plan import MIB, NetPlan, Plan
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.manifest import InputInfo, Manifest, beside
from tidl_proto.net import LayerType, Net
from tidl_runtime.folder import MODEL, SELFTEST
from tidl_runtime.selftest import Record, encode_records

_ARRAYS, _MEAN, _DECODER = "net.host.npz", "net.mean.y", "decoder.py"
# Those that a user may edit.
EDITABLE = ("app.py", "README.md", f"{MODEL}/{_DECODER}", "cpp/main.cpp", "cpp/Makefile")


def folder_contents(source: Source, plan: Plan) -> dict[str, bytes]:
    """All but the plan's own file, which lists these."""
    manifests = renamed_manifests(source)
    whole, *nets = _records(source)
    model = _model_files(source, manifests) | {SELFTEST: encode_records(whole, nets)}
    contents = {name: _template(name) for name in ("app.py", "README.md")}
    contents |= {f"{MODEL}/{name}": data for name, data in model.items()}
    for module in sorted(files("tidl_runtime").iterdir(), key=lambda file: file.name):
        if module.name.endswith(".py"):
            contents[f"tidl_runtime/{module.name}"] = module.read_bytes()
    if len(nets) == 1:
        header = model_header(_template("model.h").decode(), manifests[0], plan.nets[0])
        inputs = [data.reshape(len(data), -1).view(np.uint8) for data in nets[0].inputs]
        contents["cpp/model.h"] = header.encode()
        contents["cpp/frames.y"] = np.concatenate(inputs, axis=1).tobytes()
        contents |= {f"cpp/{n}": _template(n) for n in ("tensors.h", "main.cpp", "Makefile")}
    return contents


def _template(name: str) -> bytes:
    return (files(__package__) / "templates" / name).read_bytes()


def renamed_manifests(source: Source) -> list[Manifest]:
    """The import's files may lie anywhere and have any names. Here they have the usual ones."""

    def with_mean(inputs: list[InputInfo]) -> list[InputInfo]:
        return [
            replace(info, subtract_file=_MEAN) if info.subtract_file else info for info in inputs
        ]

    program, task = source.program, source.task
    manifests: list[Manifest] = []
    stages = []
    for stage in program.stages:
        if stage.net:
            part = f".part{len(manifests) + 1}" if manifests else ""
            stage = replace(stage, net=f"net{part}.bin", params=f"params{part}.bin")
            own = source.bundle.manifests[len(manifests)]
            manifests.append(replace(own, params_file=stage.params, inputs=with_mean(own.inputs)))
        stages.append(stage)
    if task.function:
        task = replace(task, function=f"{_DECODER}:{task.function.rpartition(':')[2]}")
    program = replace(program, inputs=with_mean(program.inputs), stages=stages, task=task)
    if program.arrays_file:
        program = replace(program, arrays_file=_ARRAYS)
    return [replace(manifests[0], program=program), *manifests[1:]]


def _model_files(source: Source, manifests: list[Manifest]) -> dict[str, bytes]:
    found, folder = {}, source.net.parent
    stages = manifests[0].program.nets
    for stage, manifest, (net, params) in zip(stages, manifests, source.binaries, strict=True):
        found[stage.net], found[stage.params] = read_bytes(net), read_bytes(params)
        found[beside(Path(stage.net)).name] = manifest.encode()
    if source.program.arrays_file:
        found[_ARRAYS] = read_bytes(folder / source.program.arrays_file)
    for info in source.program.inputs:
        if info.subtract_file:
            path = folder / Path(info.subtract_file).name
            found[_MEAN] = read_bytes(path)
            if len(found[_MEAN]) != math.prod(info.shape):
                raise InputError(path, "is not this model's mean image", "import the model again")
    if source.decoder:
        found[_DECODER] = read_bytes(source.decoder)
    return found


def _records(source: Source) -> list[Record]:
    """The simulator's results for the selftest: the whole model's, and then each net's."""
    staged, frames = source.bundle.staged, source.selftest_frames()
    ran = staged.run(frames)
    # One frame shows whether the host agrees, and float outputs can be large.
    records = [Record([x[-1:] for x in frames], [x[-1:] for x in ran.outputs.values()])]
    for machine, run in zip(staged.machines, ran.runs, strict=True):
        inputs = [run.tensors[tensor.data_id].data for tensor in machine.inputs]
        records.append(Record(inputs, [tensor.data for tensor in run.outputs]))
    return records


def plan_fields(source: Source, plan: Plan) -> dict[str, Any]:
    """As `tidl_runtime.folder` reads them."""
    pairs = zip(source.bundle.staged.machines, plan.nets, strict=True)
    nets = [_net_fields(machine.net, own, plan) for machine, own in pairs]
    return {"frames_in_flight": plan.frames_in_flight, "nets": nets}


def _net_fields(net: Net, own: NetPlan, plan: Plan) -> dict[str, Any]:
    softmaxes = {t.data_id for r in net.records if r.type == LayerType.SoftMax for t in r.outputs}
    # Tracing keeps every tensor. It has the board to itself, so it may take what one core leaves.
    spare = plan.board.memory_mib * MIB - plan.fixed_memory - own.param_heap
    return {
        "teams": [
            {
                "kind": team.core.value,
                "cores": team.size,
                "milliseconds": round(team.milliseconds, 3),
            }
            for team in own.teams
        ],
        "param_heap": own.param_heap,
        "network_heap": own.network_heap,
        "trace_heap": min(2 * own.network_heap, spare),
        "softmax_outputs": [i for i, t in enumerate(net.outputs) if t.data_id in softmaxes],
        "groups": own.groups,
    }
