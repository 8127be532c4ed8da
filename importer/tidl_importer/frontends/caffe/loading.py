"""From a prototxt and its weights to a model."""

from pathlib import Path

from tidl_importer.frontends.caffe import inputs, roles
from tidl_importer.frontends.caffe.builder import Builder
from tidl_importer.frontends.caffe.context import CaffeNet
from tidl_importer.frontends.caffe.dialect import read_phases
from tidl_importer.frontends.model import InputSize, Model, Recorded
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph
from tidl_proto.caffe import read_caffemodel
from tidl_proto.errors import InputError
from tidl_proto.prototxt import read_prototxt


def load_caffe(path: Path, weights: Path | None, size: InputSize, mean_file: Path | None) -> Model:
    if path.suffix.lower() == ".caffemodel":
        raise InputError(path, "holds weights", "give the .prototxt as inputNetFile")
    message = read_prototxt(path)
    layers, every_phase = read_phases(message)
    net = CaffeNet(layers, read_caffemodel(weights) if weights else None, weights)
    declared = list(inputs.declared_inputs(message))
    data_layers = [layer for layer in layers if layer.is_data]
    given = [source.layer for source, _ in declared]
    given += [top for layer in data_layers for top in layer.tops]

    read = {name for layer in layers if not layer.only_trains for name in layer.bottoms}
    read -= roles.label_tops(layers, every_phase)
    used = [name for name in given if name in read]
    filled = roles.filled_tops(data_layers, used)
    builder = Builder(net, set(given) - read, filled)
    recorded: dict[str, Recorded | None] = {}
    for source, dims in declared:
        if source.layer in read:
            recorded[source.layer] = inputs.recorded_preprocessing(None, net, path, mean_file)
            builder.add_input(source, inputs.input_node(source, dims, size, net))
    for layer in data_layers:
        for index, top in enumerate(layer.tops):
            if top in read and top not in filled:
                recorded[top] = inputs.recorded_preprocessing(layer, net, path, mean_file)
                source = layer.source._replace(layer=top)
                dims = inputs.top_dims(layer, index, net, recorded[top])
                builder.add_input(source, inputs.input_node(source, dims, size, net))
    for layer in layers:
        if not layer.is_data:
            builder.add(layer)

    outputs = builder.outputs(every_phase)
    if all(isinstance(output.node.op, ops.Input) for output in outputs):
        raise InputError(path, "has no layer that computes an output in the TEST phase")
    graph = Graph.of(outputs, builder.order)
    by_input = {name: found for name, found in recorded.items() if found}
    means = (Path(found.mean_file) for found in by_input.values() if found.mean_image is not None)
    files = [path, *([weights] if weights else []), *dict.fromkeys(means)]
    return Model(
        graph, builder.tensors, files, "BGR", by_input, net.warnings, net.batch, builder.layer_tops
    )
