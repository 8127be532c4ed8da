"""`tidl export`: a net, or all of an import's stages, as one ONNX model."""

import json
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tidl_importer.bundle.load import load_binaries, load_bundle
from tidl_importer.bundle.reimport import reimport_settings
from tidl_importer.bundle.replay.checks import check_calibrated
from tidl_importer.present.export import ExportedTensor, ExportResult
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.manifest import (
    InputInfo,
    Manifest,
    beside,
    damaged_manifest,
    net_beside,
    read_manifest,
)
from tidl_proto.net import LayerType
from tidl_proto.outputs import Outputs
from tidl_runtime.storage import decode_arrays
from tidl_sim.kernels.heads import Boxes
from tidl_sim.machine import Machine

if TYPE_CHECKING:
    from tidl_sim.onnx_form.builder import Builder

_INEXACT_RECORDS = {
    LayerType.SoftMax: "a SoftMax rests on the runtime's exp, so a byte may differ by 1",
    LayerType.DetectionOutput: (
        "boxes are decoded in float32, so their last digits may differ,"
        " and with them a choice between boxes at a threshold"
    ),
}
_BOXES = "rows of (index, label, score, xmin, ymin, xmax, ymax), ending at an index of -1"


@dataclass
class _Source:
    """A graph, and what is known of the binaries that it was written from."""

    graph: "Builder"
    files: list[Path]
    # One for each input, if an import's JSON describes them.
    contracts: list[InputInfo]
    # Of the first input.
    signed: bool
    inexact: list[str]
    notes: list[str] = field(default_factory=list)
    # For the inputs and then the outputs.
    qs: list[int | None] = field(default_factory=list)
    # For each output of a single net, whether it is a DetectionOutput's.
    boxes: list[bool] = field(default_factory=list)


def export_onnx(
    source: Path | str,
    output: Path | str,
    params: Path | str | None = None,
    dequantised: bool = False,
) -> ExportResult:
    """`source` is a net.bin, or an import's JSON."""
    source, output, params = Path(source), Path(output), Path(params) if params else None
    if not find_spec("onnx"):
        raise InputError(output, "writing it needs a package: pip install onnx")
    read = _whole_model if source.suffix.lower() == ".json" else _one_net
    found = read(source, params, not dequantised)
    inputs, outputs = _described(found, dequantised)
    settings, inexact = [], found.inexact
    if dequantised:
        first = found.contracts[0] if found.contracts else None
        settings, inexact = reimport_settings(output, found.signed, first), []
    result = ExportResult(output, dequantised, inputs, outputs, inexact, settings, found.notes)
    facts = result.to_json() | {"contract": [asdict(info) for info in found.contracts]}
    keys = ("inputs", "outputs", "contract", "inexact", "settings")
    metadata = {f"tidl.{key}": json.dumps(facts[key]) for key in keys if facts[key]}
    model = found.graph.finish(source.name, metadata)
    model.doc_string = f"Exported from TIDL binaries. {result.promise}"
    with Outputs(found.files) as written:
        written.write(output, model.SerializeToString())
    return result


def _one_net(net: Path, params: Path | None, exact: bool) -> _Source:
    from tidl_sim.onnx_form.models import net_graph

    if params is None:
        read_bytes(net)  # a missing net is the first thing to say
        if (named := read_manifest(net)) is None:
            raise InputError(net, "has no JSON beside it to name its params file", "give --params")
        params = net.parent / named.params_file
    machine, manifest = load_binaries(net, params)
    check_calibrated(machine, net)
    names = _names(machine, manifest, net)
    found = _Source(
        net_graph(machine, names, exact),
        [net, params, beside(net)],
        manifest.inputs if manifest else [],
        bool(machine.inputs[0].signed),
        _inexact_records(machine, names),
    )
    blank = machine.run([np.zeros((1, *tensor.shape), np.uint8) for tensor in machine.inputs])
    found.qs = [int(tensor.q[0]) for tensor in [*blank.inputs, *blank.outputs]]
    found.boxes = [isinstance(tensor, Boxes) for tensor in blank.outputs]
    if machine.is_grey() and exact:
        found.notes.append("the input is grey: its second plane is not used, and may be zeros")
    if manifest and (len(manifest.program.nets) != 1 or _host_steps(manifest)):
        found.notes.append("this net is one stage of a model; its first JSON exports them all")
    return found


def _whole_model(source: Path, params: Path | None, exact: bool) -> _Source:
    from tidl_sim.onnx_form.models import program_graph

    net = net_beside(source)
    staged, manifests = load_bundle(net, params)
    program, nets, inexact = manifests[0].program, [], []
    for machine, manifest in zip(staged.machines, manifests, strict=True):
        check_calibrated(machine, net)
        nets.append((machine, _names(machine, manifest, net)))
        inexact += _inexact_records(*nets[-1])
    if steps := _host_steps(manifests[0]):
        later = ", and so may a byte that a net makes of them" if _feeds_a_net(manifests[0]) else ""
        cause = f"the host's {steps:,} step(s) compute in float32"
        inexact.append(f"{cause}, so their last digits may differ{later}")
    stored = [program.arrays_file] if program.arrays_file else []
    arrays = decode_arrays(read_bytes(net.parent / stored[0])) if stored else {}
    stored += [name for stage in program.nets for name in (stage.net, stage.params)]
    return _Source(
        program_graph(program, arrays, nets, exact),
        [source, net, params or net, *(net.parent / name for name in stored)],
        program.inputs,
        program.inputs[0].signed,
        inexact,
    )


def _names(machine: Machine, manifest: Manifest | None, net: Path) -> dict[int, str]:
    """The model's names or, for another tool's net, each record's type and number."""
    records = machine.net.records
    layers = [f"{LayerType(record.type).name}_{index}" for index, record in enumerate(records)]
    if manifest:
        if len(manifest.layers) != len(records):
            raise damaged_manifest(beside(net), "it does not list the net's records")
        layers = [layer.name for layer in manifest.layers]
    names = {x.data_id: name for r, name in zip(records, layers, strict=True) for x in r.outputs}
    if manifest:
        names |= {info.data_id: info.name for info in manifest.inputs}
        names |= {info.data_id: info.name for info in reversed(manifest.outputs)}
    return names


def _inexact_records(machine: Machine, names: dict[int, str]) -> list[str]:
    return [
        f"{names[kernel.output.data_id]}: {_INEXACT_RECORDS[kernel.record.type]}"
        for kernel in machine.kernels.values()
        if kernel.record.type in _INEXACT_RECORDS
    ]


def _computing_steps(manifest: Manifest) -> list[int]:
    """For each stage, how many steps do more than move values."""
    from tidl_sim.onnx_form.operations import MOVEMENTS

    stages = manifest.program.stages
    return [sum(step.operation not in MOVEMENTS for step in stage.steps) for stage in stages]


def _host_steps(manifest: Manifest) -> int:
    return sum(_computing_steps(manifest))


def _feeds_a_net(manifest: Manifest) -> bool:
    last = max(index for index, stage in enumerate(manifest.program.stages) if stage.net)
    return any(_computing_steps(manifest)[:last])


def _described(
    found: _Source, dequantised: bool
) -> tuple[list[ExportedTensor], list[ExportedTensor]]:
    ports = [*found.graph.inputs, *found.graph.outputs]
    count = len(found.graph.inputs)
    tensors = []
    for place, port in enumerate(ports):
        kind, lines = np.dtype(port.dtype).name, []
        if place < len(found.contracts):
            lines = list(found.contracts[place].description)
        if place < count and dequantised:
            lines.append("it takes the values of the net's input bytes, as floats")
        if place >= count and found.boxes and found.boxes[place - count]:
            lines.append(_BOXES)
        q = found.qs[place] if found.qs and kind != "float32" else None
        tensors.append(ExportedTensor(port.name, kind, list(map(int, port.shape)), q, lines))
    return tensors[:count], tensors[count:]
