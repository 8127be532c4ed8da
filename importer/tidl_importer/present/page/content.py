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


def layers_with_weights(view: NetView) -> Layers:
    layers = view.layers()
    stored = decode_params(view.params, view.net, "params") if view.params else []
    for layer, own in zip(layers, stored, strict=False):
        if own.weights.size:
            levels = 16 ** (view.net.weight_bytes + 1)
            layer["histogram"] = histogram(own.weights, "Stored weights", levels)
    return layers


def layers_with_errors(view: NetView, subject: Subject, rows: list[Row]) -> Layers:
    """Each with its figures, and its feature maps on the first sample."""
    layers, pairing, batch = view.layers(), subject.pairing, subject.samples.batch([0])
    tensors = pairing.machine.run(pairing.draft.device_inputs(batch)).tensors
    floats = pairing.references(batch, set(pairing.links))
    # A record with several outputs shows its first, so that one is written last.
    for link, row in reversed(list(zip(pairing.links.values(), rows, strict=True))):
        node, layer, tensor = link.node, layers[link.index], tensors[link.tensor.data_id]
        layer |= {"name": layer["name"] or link.name, "q": int(tensor.q[0]), "error": asdict(row)}
        if not isinstance(node.op, ops.Detection):
            fixed, reference = link.comparable(link.decode(tensors), floats[node], layer["q"])
            if len(node.shape) == 3 and reference.ndim == 2 and reference.size % node.shape[1] == 0:
                fixed, reference = (x.reshape(1, -1, *node.shape[1:]) for x in (fixed, reference))
            layer["maps"] = feature_maps(fixed[0], reference[0])
            layer["histogram"] = histogram(tensor.data, "Bytes on the first sample frame")
    return layers


def page(
    title: str, verdict: Section, sections: list[Section], view: NetView, layers: Layers
) -> bytes:
    """The data goes in as JSON with no "<", and the script sets only text, so names stay text."""
    content = {
        "title": title,
        "verdict": " ".join(verdict.lines),
        "style": verdict.style or "quiet",
        "sections": {
            section.title: section.lines for section in sections if section.title and section.lines
        },
        "layers": layers,
        "layout": asdict(lay_out(view.net)) | {"node": [NODE_WIDTH, NODE_HEIGHT]},
    }
    folder = resources.files("tidl_importer.present.page")
    html = folder.joinpath("page.html").read_text("utf-8")
    for mark, file in (("/*style*/", "page.css"), ("/*script*/", "page.js")):
        html = html.replace(mark, folder.joinpath(file).read_text("utf-8"))
    return html.replace("/*data*/", to_json_text(content).replace("<", "\\u003c")).encode()
