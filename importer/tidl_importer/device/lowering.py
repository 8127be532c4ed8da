"""A legal graph as TIDL's records, still without Q-factors, ranges or weights."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

import numpy as np

from tidl_importer.device.forms import centres_every_window, is_centred, is_partition, mixes_methods
from tidl_importer.device.ramps import ramp_layers
from tidl_importer.device.records import record_of
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_proto import record_parameters as rp
from tidl_proto.net import UNSET_RANGE, Descriptor, LayerType, Layout, Net, Record

_OUTPUT_CORE = 255
_DETECTION_BYTES = 28


@dataclass
class Lowered:
    graph: Graph
    net: Net
    # Each node's record index and tensor. The Slices of one tensor share a record. A Curve
    # has two: the one given here adds its ramps, and the one just before makes them.
    index: dict[Node, int] = field(default_factory=dict)
    tensor: dict[Node, Descriptor] = field(default_factory=dict)

    def nodes_of(self, index: int) -> list[Node]:
        return [node for node, own in self.index.items() if own == index]

    @cached_property
    def names(self) -> list[str]:
        """Each record's name."""
        outputs = {self.tensor[out.node].data_id: out.name for out in self.graph.outputs}
        names = [outputs.get(r.inputs[0].data_id, "") if r.inputs else "" for r in self.net.records]
        for node, index in self.index.items():
            names[index] = node.sources[0].layer if isinstance(node.op, ops.Slice) else node.name
            if isinstance(node.op, ops.Curve):
                names[index - 1] = f"{node.name}/ramps"
        return names

    def on(self, graph: Graph) -> "Lowered":
        """The same records, for a graph that differs only in its weights."""
        twins = dict(zip(lower(graph).index, self.index, strict=True))
        index = {twin: self.index[node] for twin, node in twins.items()}
        return Lowered(graph, self.net, index, {t: self.tensor[n] for t, n in twins.items()})

    def again(self, graph: Graph, bits: int = 8) -> "Lowered":
        """New records, in the same order, for a graph that differs only in its channels.

        Their weights have at least `bits`.
        """
        bits = max(bits, *(record.weight_bits for record in self.net.records))
        return lower(graph, self.tensor[self.graph.inputs[0]].q, bits, self.net.layout)

    def densities(self) -> list[float]:
        """For each record, the share of its weights that are not zero."""
        shares = [1.0] * len(self.net.records)
        for node, index in self.index.items():
            layers = ramp_layers(node) if isinstance(node.op, ops.Curve) else (node,)
            for own, layer in enumerate(layers, index + 1 - len(layers)):
                if isinstance(layer.op, ops.Conv):
                    shares[own] = np.count_nonzero(layer.op.weights) / layer.op.weights.size
        return shares


def lower(graph: Graph, input_q: int = 255, bits: int = 8, layout: Layout | None = None) -> Lowered:
    """With no `layout`, the older one if the net's windows allow it."""
    size = 1 if bits <= 8 else 2
    layout = layout or (Layout.CURRENT if mixes_methods(graph) else Layout.OLDER)
    all_centred = centres_every_window(graph)
    result = Lowered(graph, Net([], size, size, layout=layout))
    records, data_ids = result.net.records, count()

    def add_record(layer: Node, outputs: list[Node], inputs: list[Descriptor]) -> list[Descriptor]:
        inputs = [tensor.with_range(0, 0) for tensor in inputs]
        record = Record(*record_of(layer), inputs, weight_bits=bits if size > 1 else 0)
        if all_centred or is_centred(layer):
            _centre(record)
        tensors = [_descriptor(x, next(data_ids), inputs, graph, input_q) for x in outputs]
        record.outputs = [tensors[0], *(tensor.with_range(0, 0) for tensor in tensors[1:])]
        takes_maximum = isinstance(layer.op, ops.Pool | ops.GlobalPool) and not layer.op.average
        if takes_maximum or isinstance(layer.op, ops.Softmax):
            record.outputs[0] = record.outputs[0].with_range(0, 255)
        records.append(record)
        return tensors

    for node in _in_record_order(graph):
        if node in result.index:
            continue
        outputs = _slices_with(node, graph) if isinstance(node.op, ops.Slice) else [node]
        layer, inputs = node, [result.tensor[x] for x in node.inputs]
        if isinstance(node.op, ops.Curve):
            ramps, layer = ramp_layers(node)
            inputs = add_record(ramps, [ramps], inputs)
        for output, tensor in zip(outputs, add_record(layer, outputs, inputs), strict=True):
            result.index[output], result.tensor[output] = len(records) - 1, tensor
    for tensor in sorted(result.tensor[node] for node in graph.output_nodes):
        records.append(Record(LayerType.Data, inputs=[tensor], core_id=_OUTPUT_CORE))
    return result


def _centre(record: Record) -> None:
    """Under method 1, TI stores half the kernel as the padding, whatever the map's size."""
    record.stride_offset_method, p = 1, record.parameters
    if isinstance(p, rp.ConvParameters | rp.PoolParameters) and p.stride_h > 1:
        dilation = p.dilation_h if isinstance(p, rp.ConvParameters) else 1
        p.pad_h, p.pad_w = (p.kernel_h - 1) * dilation // 2, (p.kernel_w - 1) * dilation // 2


def _in_record_order(graph: Graph) -> Iterator[Node]:
    """Inputs first, and each Flatten straight after the tensor that it flattens."""
    for node in [*graph.inputs, *graph.nodes]:
        yield node
        if node.inputs:
            yield from (user for user in graph.users[node] if isinstance(user.op, ops.Reshape))


def _slices_with(node: Node, graph: Graph) -> list[Node]:
    """A Slice record writes every part of its input, even those that nothing reads."""
    parts = [x for x in graph.users[node.input] if isinstance(x.op, ops.Slice)]
    if is_partition(parts):
        starts = {x: x.op.start for x in parts if isinstance(x.op, ops.Slice)}
        return sorted(parts, key=lambda x: starts[x])
    op = node.op
    assert isinstance(op, ops.Slice)
    unread = [ops.Slice(0, op.start), op, ops.Slice(op.stop, node.input.channels)]
    return [
        node if part is op else node.derive("unread", part, node.input)
        for part in unread
        if part.start < part.stop
    ]


def _descriptor(
    node: Node, data_id: int, inputs: list[Descriptor], graph: Graph, input_q: int
) -> Descriptor:
    shape = node.shape if len(node.shape) == 3 else (1, 1, node.size)
    dimensions = inputs[0].num_dim if inputs else 4
    if isinstance(node.op, ops.Detection):
        shape, dimensions = (1, 1, _DETECTION_BYTES * node.shape[0]), 1
    elif isinstance(node.op, ops.Reshape) and not _feeds_detection(node, graph):
        dimensions = 1
    q = 0 if inputs else input_q
    channels, height, width = map(int, shape)
    return Descriptor(
        data_id, int(node.signed), dimensions, q, *UNSET_RANGE, 0, 0, 0, 1, channels, height, width
    )


def _feeds_detection(node: Node, graph: Graph) -> bool:
    return any(
        isinstance(user.op, ops.Detection)
        or (isinstance(user.op, ops.Concat) and _feeds_detection(user, graph))
        for user in graph.users[node]
    )
