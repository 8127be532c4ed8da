"""What the page's layers gain from the params file, or from a run on a sample."""

from tidl_importer.bundle.subject import Subject
from tidl_importer.diagnose.findings import Row
from tidl_importer.ir import ops
from tidl_importer.present.net import NetView
from tidl_importer.present.page.layers import Layer, places_of
from tidl_importer.present.page.pictures import feature_maps, histogram, sheet_side
from tidl_proto.params import decode_params


def add_weights(layers: list[Layer], view: NetView) -> None:
    places = places_of(layers)
    for net, own in enumerate([view, *view.later], 1):
        stored = decode_params(own.params, own.net, "params") if own.params else []
        levels = 16 ** (own.net.weight_bytes + 1)
        for index, params in enumerate(stored):
            if params.weights.size:
                layer = layers[places[net, index]]
                layer.histogram = histogram(params.weights, "Stored weights", levels)


def add_errors(layers: list[Layer], subject: Subject, rows: list[Row]) -> None:
    """Each layer's figures, and its feature maps on the first sample."""
    pairing, batch = subject.pairing, subject.samples.batch([0])
    ran = pairing.staged.run(batch.data)
    floats, _ = pairing.references(batch, ran, pairing.links.values())
    places, side = places_of(layers), sheet_side(len(layers))
    for link, row in zip(pairing.links.values(), rows, strict=True):
        layer, node = layers[places[row.net, row.index]], link.node
        if layer.error:  # a record with several outputs shows its first
            continue
        tensors = ran.runs[link.net].tensors
        tensor = tensors[link.tensor.data_id]
        layer.error, layer.q = row, int(tensor.q[0])
        if not pairing.manifests:
            layer.name = link.name
        if not isinstance(node.op, ops.Detection):
            fixed, reference = link.comparable(link.decode(tensors), floats[node], layer.q)
            if len(node.shape) == 3 and reference.ndim == 2 and reference.size % node.shape[1] == 0:
                fixed, reference = (x.reshape(1, -1, *node.shape[1:]) for x in (fixed, reference))
            layer.maps = feature_maps(fixed[0], reference[0], side)
            layer.histogram = histogram(tensor.data, "Bytes on the first sample")
