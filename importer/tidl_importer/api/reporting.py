"""One self-contained HTML page about an import or a bare net."""

from dataclasses import asdict, dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from tidl_importer.api.comparing import measure_subject, with_float
from tidl_importer.api.importing import written_view
from tidl_importer.api.subject import COMPANIONS, Subject, open_subject
from tidl_importer.device import cost
from tidl_importer.ir import ops
from tidl_importer.present.json_text import to_json_text
from tidl_importer.present.net import NetView, view_net
from tidl_importer.present.page.layout import NODE_HEIGHT, NODE_WIDTH, lay_out
from tidl_importer.present.page.pictures import feature_maps, histogram
from tidl_importer.progress import Progress, silent
from tidl_proto.config import Overrides
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.manifest import beside
from tidl_proto.net import Layout
from tidl_proto.outputs import Outputs
from tidl_proto.params import decode_params, encode_params
from tidl_sim.assumptions import assumptions_of


@dataclass
class Report:
    file: Path
    # False if the binaries do not match the float model.
    ok: bool

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "file": str(self.file)}


def write_report(
    source: Path | str,
    output: Path | str | None = None,
    overrides: Overrides | None = None,
    params: Path | str | None = None,
    progress: Progress = silent,
) -> Report:
    """`source` is a convert.txt or a net.bin. The page goes beside it unless `output` is given."""
    source = Path(source)
    is_net = source.suffix.lower() == ".bin" or len(read_bytes(source)) in (
        layout.size for layout in Layout
    )
    if is_net and overrides:
        raise InputError("--set", "does not apply to a net.bin", "give the convert.txt instead")
    if params and not is_net:
        hint = "use --set outputParamsFile=FILE"
        raise InputError("--params", "applies only to a net.bin", hint)
    if is_net:
        view = view_net(source, params)
        content = _of_net(view, source.name)
        inputs = [*view.files, *(beside(source, end) for end in COMPANIONS)]
        stored = (
            decode_params(read_bytes(view.params), view.net, view.params) if view.params else []
        )
        for layer, own in zip(content["layers"], stored, strict=False):
            if own.weights.size:
                layer["histogram"] = histogram(
                    own.weights, "Stored weights", 16 ** (view.net.weight_bytes + 1)
                )
    else:
        with open_subject(source, overrides, progress, as_asked=True) as subject:
            content, inputs = _of_import(subject, progress), subject.inputs
    path = Path(output) if output else source.with_name(f"{source.stem}.report.html")
    if path.suffix.lower() not in (".html", ".htm") and path.is_file():
        raise InputError(path, "is not a page, and would be overwritten", "end the name in .html")
    with Outputs(inputs) as outputs:
        outputs.write(path, _page(content))
    return Report(path, content.get("ok", True))


def _of_net(view: NetView, title: str) -> dict[str, Any]:
    manifest, macs = view.manifest, sum(map(cost.macs, view.net.records))
    layers = view.layers()
    for layer, info in zip(layers, manifest.layers if manifest else [], strict=False):
        layer["model_layers"] = info.model_layers
    inputs = [
        f"{t.channels} planes of {t.width}x{t.height}, {'int8' if t.signed else 'uint8'}, Q {t.q}"
        for t in view.net.inputs
    ]
    sections = {"Input": inputs}
    if manifest:
        sections = {f"Input {info.name}": info.description for info in manifest.inputs}
        sections["Outputs"] = [f"{info.name}: {info.description}" for info in manifest.outputs]
        sections |= {"Rewrites": manifest.rewrites, "Left for the host": manifest.left_for_host}
    sections["Cost"] = [
        f"{macs / 1e6:,.1f} million multiply-accumulates",
        *view.estimate.describe(),
    ]
    sections["Assumed, not verified"] = [
        f"{assumption.subject} ({len(records)} record(s)): {assumption.rule}"
        for assumption, records in assumptions_of(view.net).items()
    ]
    return {
        "title": title,
        "verdict": "The net alone. A report on its convert.txt adds errors and feature maps.",
        "sections": sections | {"Notes": view.notes},
        "layers": layers,
        "layout": asdict(lay_out(view.net)) | {"node": [NODE_WIDTH, NODE_HEIGHT]},
    }


def _of_import(subject: Subject, progress: Progress) -> dict[str, Any]:
    pairing, machine = subject.pairing, subject.pairing.machine
    measurement = measure_subject(subject, progress)
    comparison = with_float(subject, measurement)
    names = (
        [layer.name for layer in pairing.manifest.layers]
        if pairing.manifest
        else [""] * len(machine.net.records)
    )
    view = written_view(pairing, names, encode_params(machine.params, machine.net))
    content = _of_net(view, pairing.prepared.settings.model.name)
    batch = subject.samples.batch([0])
    tensors = machine.run(pairing.device_inputs(batch)).tensors
    floats = pairing.references(batch, set(pairing.links))
    for (node, link), row in reversed(
        list(zip(pairing.links.items(), comparison.rows, strict=True))
    ):
        layer, tensor = content["layers"][link.index], tensors[link.tensor.data_id]
        layer |= {"name": layer["name"] or link.name, "q": int(tensor.q[0]), "error": asdict(row)}
        if not isinstance(node.op, ops.Detection):
            fixed, reference = link.comparable(link.decode(tensors), floats[node], layer["q"])
            if len(node.shape) == 3 and reference.ndim == 2 and reference.size % node.shape[1] == 0:
                fixed, reference = (x.reshape(1, -1, *node.shape[1:]) for x in (fixed, reference))
            layer["maps"] = feature_maps(fixed[0], reference[0])
            layer["histogram"] = histogram(tensor.data, "Bytes on the first sample frame")
    results = [f"{score.name}: {score.describe()}" for score in comparison.scores]
    sections = {"Result": results, "Diagnosis": list(map(str, comparison.findings))} | content[
        "sections"
    ]
    verdict = f"Matches the float model on {measurement.frames} frames, on the simulator."
    return content | {
        "ok": comparison.ok,
        "verdict": verdict
        if comparison.ok
        else f"Differs from the float model, first at {comparison.first_difference}.",
        "sections": sections | {"Notes": comparison.notes},
    }


def _page(content: dict[str, Any]) -> bytes:
    """The data goes in as JSON with no "<", and the script sets only text, so names stay text."""
    page, style, script = (
        resources.files("tidl_importer.present.page").joinpath(f"page.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    data = to_json_text(content).replace("<", "\\u003c")
    return (
        page.replace("/*style*/", style)
        .replace("/*script*/", script)
        .replace("/*data*/", data)
        .encode()
    )
