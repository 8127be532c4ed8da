"""Joining layers by their blobs' names, as Caffe's Net does."""

from collections.abc import Sequence

import numpy as np

from tidl_importer.frontends.caffe.context import CaffeNet, Context, Priors
from tidl_importer.frontends.caffe.dialect import CaffeLayer
from tidl_importer.frontends.caffe.layers import Blob, translate_layer
from tidl_importer.frontends.caffe.roles import Filled
from tidl_importer.frontends.caffe.ssd import priors_as_output
from tidl_importer.frontends.model import RefusalError, failed_node, make_node
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node, Output, Source
from tidl_proto.errors import InputError, nearest


class Builder:
    def __init__(self, net: CaffeNet, labels: set[str], filled: dict[str, Filled]) -> None:
        self.net, self.labels, self.filled = net, labels, filled
        self.blobs: dict[str, Blob] = {}
        self.tensors: dict[str, Output] = {}
        self.layer_tops: dict[str, list[str]] = {}
        self.order: list[Node] = []
        # Blobs that nothing has read yet, with their writers. In the end, they are the outputs.
        self.unread: dict[str, Source] = {}
        # For each blob, the names of all that share its memory.
        self.sharing: dict[str, list[str]] = {}
        self.weighted: dict[str, CaffeLayer] = {}

    def add_input(self, source: Source, node: Node) -> None:
        self._publish(source, source.layer, node)
        del self.unread[source.layer]

    def add(self, layer: CaffeLayer) -> None:
        bottoms, tops = layer.bottoms, layer.tops or [layer.name]
        if layer.is_softmax_loss:
            bottoms, tops = bottoms[:1], tops[:1]
        if self.labels.intersection(bottoms) or (layer.only_trains and not layer.is_softmax_loss):
            self._leave_out(layer)
            return
        self._check_names(layer, bottoms, tops)
        results = self._translate(layer, bottoms, tops)
        for name in bottoms:
            self.unread.pop(name, None)
        for top, blob in zip(tops, results, strict=True):
            self._publish(layer.source, top, blob)
            if top in bottoms and isinstance(blob, Node):
                self._overwrite_sharers(layer.source, top, blob)
            elif _shares_memory(layer, blob) and bottoms[0] in self.sharing:
                self.sharing[top] = self.sharing[bottoms[0]]
                self.sharing[top].append(top)
        if isinstance(results[0], Node):
            self._name(layer, tops, results[0])

    def outputs(self, every_phase: list[CaffeLayer]) -> list[Output]:
        """Every blob that no layer reads, but for prior boxes that are there for a loss."""
        scored = {name for layer in every_phase if layer.scores for name in layer.bottoms}
        for name, source in list(self.unread.items()):
            blob = self.blobs[name]
            if isinstance(blob, Priors) and name not in scored:
                self._publish(source, name, priors_as_output(source, blob))
        return [self.tensors[name] for name in self.unread if isinstance(self.blobs[name], Node)]

    def _name(self, layer: CaffeLayer, tops: list[str], first: Node) -> None:
        """Let the net be cut at the layer's own name, and at any step that we added to it."""
        for step in first.inputs:
            if step.name.startswith(f"{layer.name}/") and step.sources == first.sources:
                self.tensors.setdefault(step.name, Output(step.name, step))
        if layer.name in self.blobs:
            return
        if len(tops) == 1:
            self.tensors[layer.name] = Output(layer.name, first)
        else:
            self.layer_tops[layer.name] = tops

    def _leave_out(self, layer: CaffeLayer) -> None:
        """A layer that scores or silences, or works on labels. The predictions stay outputs."""
        self.labels.update(top for top in layer.tops if top not in self.blobs)
        computed = [name for name in layer.bottoms if name in self.blobs]
        for name in computed:
            if layer.kind == "silence" or (layer.scores and _is_input(self.blobs[name])):
                self.unread.pop(name, None)
        if computed and not layer.only_trains:
            self.net.warnings.append(f"{layer.source} reads labels, so it is left out")

    def _translate(self, layer: CaffeLayer, bottoms: list[str], tops: list[str]) -> Sequence[Blob]:
        beside = [blob for name in bottoms if isinstance(blob := self.blobs.get(name), Node)]
        found = [self.blobs.get(name) or self._filled_node(name, beside) for name in bottoms]
        nodes = [blob for blob in found if isinstance(blob, Node)]
        context = Context(self.net, layer, nodes, [b for b in found if isinstance(b, Priors)])
        try:
            return translate_layer(context, len(tops))
        except InputError as fault:
            return [failed_node(layer.source, fault, *nodes)] * len(tops)

    def _filled_node(self, name: str, beside: list[Node]) -> Node:
        """The device has no constants, but a convolution with zero weights gives its bias."""
        shape, value = self.filled[name].shape, self.filled[name].value
        writer = next(layer.source for layer in self.net.layers if name in layer.tops)
        op: ops.Op
        if value is None:
            fault = RefusalError(writer, "gives random numbers, which we do not compute")
            op = ops.Unread("a source of random numbers", shape, fault)
        else:
            values = np.broadcast_to(np.float32(value), shape)
            op = ops.HostOnly("constant", {"values": values}, shape, "a constant")
        node = make_node(writer, op, self.order[0], name=name)
        for other in beside:
            if value is not None and len(shape) == 3 and other.shape[1:] == shape[1:]:
                weights = np.broadcast_to(np.float32(0), (shape[0], other.channels, 1, 1))
                op = ops.Conv(weights, np.full(shape[0], value, np.float32))
                node = make_node(writer, op, other, name=name)
                break
        self.tensors.setdefault(name, Output(name, node))
        self.tensors.setdefault(writer.layer, Output(writer.layer, node))
        return node

    def _publish(self, source: Source, top: str, blob: Blob) -> None:
        self.unread[top] = source
        self.sharing.setdefault(top, [top])
        self._store(top, blob)

    def _store(self, name: str, blob: Blob) -> None:
        self.blobs[name] = blob
        self.layer_tops.pop(name, None)  # a blob's name comes before a layer's
        if isinstance(blob, Node):
            self.order.append(blob)
            if name in self.tensors:  # an in-place layer: keep a name for the earlier value
                earlier = self.tensors[name].node
                former = f"{name}@{earlier.sources[0].layer}"
                self.tensors.setdefault(former, Output(former, earlier))
            self.tensors[name] = Output(name, blob)

    def _overwrite_sharers(self, source: Source, top: str, node: Node) -> None:
        for name in self.sharing[top]:
            earlier = self.blobs[name]
            if name == top or not isinstance(earlier, Node):
                continue
            if earlier.shape == node.shape or not node.has_known_shape:
                self._store(name, node)
            elif earlier.size == node.size:
                self._store(name, make_node(source, ops.Reshape(earlier.shape), node, name=name))

    def _check_names(self, layer: CaffeLayer, bottoms: list[str], tops: list[str]) -> None:
        for name in bottoms:
            if name in self.blobs or name in self.filled:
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
        if layer.has_weights and self.net.weights:
            first = self.weighted.setdefault(layer.name, layer)
            if first is not layer:
                raise InputError(
                    layer.source,
                    f"has the same name as the layer on line {first.source.place.line}",
                    "weights are matched by name, so each needs its own",
                )


def _shares_memory(layer: CaffeLayer, top: Blob) -> bool:
    """Whether Caffe points the layer's tops at its bottom's values instead of copying them."""
    if layer.kind in ("concat", "slice"):
        return len(layer.bottoms) == len(layer.tops) == 1
    if isinstance(top, Node) and layer.kind == "permute" and isinstance(top.op, ops.Transpose):
        return list(top.op.order) == sorted(top.op.order)
    return layer.kind in ("split", "flatten", "reshape")


def _is_input(blob: Blob) -> bool:
    """Whether it is the net's own input, in any shape, as an autoencoder's target is."""
    while isinstance(blob, Node) and isinstance(blob.op, ops.Reshape):
        blob = blob.input
    return isinstance(blob, Node) and isinstance(blob.op, ops.Input)
