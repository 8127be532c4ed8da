"""The report's data, and the one file that holds it with its style and script."""

from dataclasses import asdict
from importlib import resources
from typing import Any

from tidl_importer.bundle.subject import Subject
from tidl_importer.diagnose.findings import Row
from tidl_importer.ir import ops
from tidl_importer.present.json_text import to_json_text
from tidl_importer.present.net import NetView
from tidl_importer.present.page.layout import NODE_HEIGHT, NODE_WIDTH, lay_out
from tidl_importer.present.page.pictures import feature_maps, histogram
from tidl_importer.present.sections import Section
from tidl_proto.params import decode_params

Layers = list[dict[str, Any]]
_HOST: dict[str, Any] = {"type": "Host", "outputs": [], "parameters": {}, "eve_ms": 0, "dsp_ms": 0}


def layers_with_weights(view: NetView) -> list[Layers]:
    """For each net."""
    nets = []
    for own in (view, *view.later):
        nets.append(own.layers())
        stored = decode_params(own.params, own.net, "params") if own.params else []
        for layer, params in zip(nets[-1], stored, strict=False):
            if params.weights.size:
                levels = 16 ** (own.net.weight_bytes + 1)
                layer["histogram"] = histogram(params.weights, "Stored weights", levels)
    return nets


def layers_with_errors(view: NetView, subject: Subject, rows: list[Row]) -> list[Layers]:
    """For each net, its layers with their figures, and their feature maps on the first sample."""
    nets = [own.layers() for own in (view, *view.later)]
    pairing, batch = subject.pairing, subject.samples.batch([0])
    ran = pairing.staged.run(batch.data)
    floats, _ = pairing.references(batch, ran, pairing.links.values())
    # A record with several outputs shows its first, so that one is written last.
    for link, row in reversed(list(zip(pairing.links.values(), rows, strict=True))):
        layers, tensors = nets[link.net], ran.runs[link.net].tensors
        node, layer, tensor = link.node, layers[link.index], tensors[link.tensor.data_id]
        layer |= {"name": layer["name"] or link.name, "q": int(tensor.q[0]), "error": asdict(row)}
        if not isinstance(node.op, ops.Detection):
            fixed, reference = link.comparable(link.decode(tensors), floats[node], layer["q"])
            if len(node.shape) == 3 and reference.ndim == 2 and reference.size % node.shape[1] == 0:
                fixed, reference = (x.reshape(1, -1, *node.shape[1:]) for x in (fixed, reference))
            layer["maps"] = feature_maps(fixed[0], reference[0])
            layer["histogram"] = histogram(tensor.data, "Bytes on the first sample frame")
    return nets


def _in_one_graph(view: NetView, nets: list[Layers]) -> tuple[Layers, list[list[int]]]:
    """Every stage's layers, with one for a whole host stage, and the places of those they read."""
    layers: Layers = []
    sources: list[list[int]] = []
    waiting, ends = iter(nets), list[int]()
    for number, stage in enumerate(view.stages or [None], 1):
        start = len(layers)
        if stage and stage.on == "host":
            layers.append(
                _HOST | {"name": f"stage {number}, on the host", "model_layers": stage.model_layers}
            )
            layers[-1] |= {"macs": stage.macs, "detail": f"about {stage.milliseconds:.1f} ms"}
            sources.append(ends)
            ends = [start]
            continue
        own = next(waiting, [])
        writers = {out["data_id"]: start + x["index"] for x in own for out in x["outputs"]}
        layers += own
        sources += [list(dict.fromkeys(map(writers.__getitem__, x["inputs"]))) or ends for x in own]
        ends = [start + layer["index"] for layer in own if not layer["outputs"]]
    return layers, sources


def page(
    title: str, verdict: Section, sections: list[Section], view: NetView, nets: list[Layers]
) -> bytes:
    """The data goes in as JSON with no "<", and the script sets only text, so names stay text."""
    layers, sources = _in_one_graph(view, nets)
    content = {
        "title": title,
        "verdict": " ".join(verdict.lines),
        "style": verdict.style or "quiet",
        "sections": {
            section.title: section.lines for section in sections if section.title and section.lines
        },
        "layers": layers,
        "layout": asdict(lay_out(sources)) | {"node": [NODE_WIDTH, NODE_HEIGHT]},
    }
    folder = resources.files("tidl_importer.present.page")
    html = folder.joinpath("page.html").read_text("utf-8")
    for mark, file in (("/*style*/", "page.css"), ("/*script*/", "page.js")):
        html = html.replace(mark, folder.joinpath(file).read_text("utf-8"))
    return html.replace("/*data*/", to_json_text(content).replace("<", "\\u003c")).encode()
