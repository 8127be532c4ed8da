"""The Caffe front end: BVLC's V1 and V2, NVCaffe, caffe-jacinto and SSD."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tidl_importer.frontends.caffe import inputs, pointwise, ssd, structural, windowed
from tidl_importer.frontends.caffe.context import Context, Net, Priors
from tidl_importer.frontends.caffe.dialect import Layer, read_layers
from tidl_importer.frontends.model import InputSize, Model, failed_node, is_unknown
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node, Output, Source
from tidl_proto.caffe import read_caffemodel
from tidl_proto.errors import InputError, nearest
from tidl_proto.prototxt import FieldError, read_prototxt

Blob = Node | Priors

LAYERS: dict[str, Callable[[Context], Blob | Sequence[Blob]]] = {
    "AbsVal": lambda c: c.add(ops.Affine.of(c.x.channels, slopes=-1)),
    "ArgMax": structural.argmax,
    "BatchNorm": pointwise.batch_norm,
    "Bias": pointwise.scale_or_bias,
    "Clip": pointwise.clip,
    "Concat": lambda c: ssd.concat_priors(c) if c.priors else structural.concat(c),
    "Convolution": windowed.convolution,
    "ConvolutionDepthwise": windowed.convolution,
    "Crop": structural.crop,
    "Deconvolution": windowed.convolution,
    "DepthwiseConvolution": windowed.convolution,
    "DetectionOutput": ssd.detection_output,
    "Dropout": pointwise.dropout,
    "Eltwise": pointwise.eltwise,
    "Flatten": structural.flatten,
    "InnerProduct": pointwise.inner_product,
    "Interp": windowed.interp,
    "LRN": pointwise.local_response_norm,
    "Normalize": pointwise.normalize,
    "Permute": structural.permute,
    "Pooling": windowed.pooling,
    "Power": pointwise.power,
    "PReLU": pointwise.prelu,
    "PriorBox": ssd.prior_box,
    "ReLU": pointwise.relu,
    "ReLU6": lambda c: c.add(ops.Clip(0, 6)),
    "Reshape": structural.reshape,
    "Scale": pointwise.scale_or_bias,
    "ShuffleChannel": structural.shuffle_channel,
    "Sigmoid": pointwise.unary,
    "Slice": structural.slice_,
    "Softmax": structural.softmax,
    "Split": structural.split,
    "TanH": pointwise.unary,
    "Upsample": windowed.upsample,
}
_BY_KIND = {name.lower(): translate for name, translate in LAYERS.items()}
_KEEP_SHAPE = ("bnll", "elu", "exp", "log", "mvn", "swish", "threshold")
_HAVE_WEIGHTS = ("convolution", "deconvolution", "innerproduct", "batchnorm", "scale", "prelu")


def load_caffe(path: Path, weights: Path | None, size: InputSize, mean_file: Path | None) -> Model:
    if path.suffix.lower() == ".caffemodel":
        raise InputError(path, "holds weights", "give the .prototxt as inputNetFile")
    message = read_prototxt(path)
    net = Net(read_layers(message), read_caffemodel(weights) if weights else None, weights)
    recorded = inputs.recorded_preprocessing(net, path, mean_file)
    declared = list(inputs.declared_inputs(message))
    for layer in net.layers:
        declared += inputs.layer_inputs(layer, net, recorded) if layer.is_data else []
    read = {bottom for layer in net.layers if not layer.only_trains for bottom in layer.bottoms}
    builder = _Builder(net)
    for source, dims in declared:
        if source.layer in read:
            builder.publish(source, [source.layer], [inputs.input_node(source, dims, size, net)])
    builder.labels = {top for layer in net.layers if layer.is_data for top in layer.tops}
    builder.labels = (builder.labels | {source.layer for source, _ in declared}) - set(
        builder.blobs
    )
    for layer in net.layers:
        if not layer.is_data:
            builder.add(layer)
    outputs = [builder.tensors[name] for name in builder.unread if name in builder.tensors]
    outputs = [output for output in outputs if not isinstance(output.node.op, ops.Input)]
    if not outputs:
        raise InputError(path, "has no layer that computes an output in the TEST phase")
    files = [path, *([weights] if weights else [])]
    if recorded and recorded.mean_image is not None:
        files.append(Path(recorded.mean_file))
    graph = Graph.of(outputs, builder.order)
    by_input = {node.name: recorded for node in graph.inputs if recorded}
    return Model(graph, builder.tensors, files, "BGR", by_input, net.warnings, net.batch)


class _Builder:
    def __init__(self, net: Net) -> None:
        self.net = net
        self.blobs: dict[str, Blob] = {}
        self.tensors: dict[str, Output] = {}
        self.order: list[Node] = []
        self.labels: set[str] = set()
        self.unread: dict[str, None] = {}
        self.weighted: dict[str, Layer] = {}

    def add(self, layer: Layer) -> None:
        bottoms, tops = layer.bottoms, layer.tops
        if layer.is_softmax_loss:
            bottoms, tops = bottoms[:1], tops[:1] or [layer.name]
        elif layer.only_trains:
            # What a loss is measured against is no output, and nor is anything silenced.
            for name in bottoms[layer.kind != "silence" :]:
                self.unread.pop(name, None)
            return
        if self.labels.intersection(bottoms):
            self.labels.update(tops)
            return
        self._check_names(layer, bottoms, tops)
        found = [self.blobs[name] for name in bottoms]
        nodes = [blob for blob in found if isinstance(blob, Node)]
        context = Context(self.net, layer, nodes, [b for b in found if isinstance(b, Priors)])
        try:
            results = _translate(context, len(tops))
        except InputError as fault:
            results = [failed_node(layer.source, fault, *nodes)] * len(tops)
        for name in bottoms:
            self.unread.pop(name, None)
        self.publish(layer.source, tops, results)

    def publish(self, source: Source, tops: list[str], results: Sequence[Blob]) -> None:
        for top, blob in zip(tops, results, strict=True):
            self.blobs[top], self.unread[top] = blob, None
            if isinstance(blob, Node):
                self.order.append(blob)
                if top in self.tensors:  # an in-place layer: keep a name for the earlier value
                    earlier = self.tensors[top].node
                    name = f"{top}@{earlier.sources[0].layer}"
                    self.tensors.setdefault(name, Output(name, earlier))
                self.tensors[top] = Output(top, blob)
                if len(tops) == 1 and source.layer not in self.blobs:
                    self.tensors[source.layer] = Output(source.layer, blob)

    def _check_names(self, layer: Layer, bottoms: list[str], tops: list[str]) -> None:
        for name in bottoms:
            if name in self.blobs:
                continue
            if any(name in later.tops for later in self.net.layers):
                raise InputError(
                    layer.source,
                    f'reads "{name}" before any layer writes it: the layers form a cycle or are'
                    " out of order",
                    "put each layer after those that it reads",
                )
            hint = f'did you mean "{nearest(name, self.blobs)}"?' if self.blobs else ""
            cause = f'reads "{name}", which no layer writes'
            raise InputError(
                layer.source,
                cause if self.blobs else f"{cause}, so there is no input shape",
                hint or f'add input: "{name}" and its input_shape',
            )
        for name in tops:
            if name in self.blobs and name not in bottoms:
                raise InputError(
                    layer.source, f'writes "{name}", as an earlier layer does', "rename one"
                )
        if layer.kind in _HAVE_WEIGHTS and self.net.weights:
            first = self.weighted.setdefault(layer.name, layer)
            if first is not layer:
                raise InputError(
                    layer.source,
                    f"has the same name as the layer on line {first.source.place.line}",
                    "weights are matched by name, so each needs its own",
                )


def _translate(c: Context, tops: int) -> Sequence[Blob]:
    layer = c.layer
    translate = structural.softmax if layer.is_softmax_loss else _BY_KIND.get(layer.kind)
    known = not any(map(is_unknown, c.inputs))
    if translate is None:
        dims = c.inputs[0].shape if layer.kind in _KEEP_SHAPE and known and c.inputs else None
        op = ops.HostOnly(f"a {layer.source.kind} layer", dims)
        return [Node(layer.name, op, tuple(c.inputs), (layer.source,))] * tops
    if not known:
        return [failed_node(layer.source, None, *c.inputs)] * tops
    if not c.inputs and not c.priors:
        raise InputError(layer.source, "has no bottom", "name the tensor that it reads")
    if c.priors and layer.kind not in ("concat", "detectionoutput"):
        raise c.refuse("reads prior boxes, which only a DetectionOutput can take on the device")
    try:
        result = translate(c)
    except ops.ShapeError as error:
        raise c.refuse(str(error), "check the input's size and this layer") from None
    except FieldError as error:
        raise c.refuse(f"cannot be read at {error.where}: {error.cause}", error.hint) from None
    results = result if isinstance(result, Sequence) else [result]
    if len(results) != tops:
        raise c.refuse(f"has {tops} tops, and the device gives {len(results)}")
    for unread in layer.message.unread():
        raise c.refuse(
            f"has the unknown field {unread.name} at"
            f" {layer.source.place._replace(line=unread.line)},"
            " which may change the result",
            "if it has no effect on inference, remove it",
        )
    return results
