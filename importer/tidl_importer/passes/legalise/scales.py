"""Layers added so that every tensor can have the scale that its readers need."""

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.ir.routing import routed_from
from tidl_importer.passes.legalise.merges import requantised
from tidl_importer.passes.tracing import is_flatten
from tidl_sim.kernels.pooling import AVERAGE_ONE

# About one step of a byte at its largest value.
_HARMLESS_SHORTFALL = 0.005


def average_shortfall(node: Node) -> float:
    """The share of the true mean that the device's global average gives."""
    area = node.input.size // node.input.channels
    return AVERAGE_ONE // area * area / AVERAGE_ONE


def _comes_from_input(node: Node) -> bool:
    while routed_from(node) is not None and not isinstance(node.op, ops.Concat):
        node = node.input
    if isinstance(node.op, ops.Concat):
        return all(map(_comes_from_input, node.inputs))
    return isinstance(node.op, ops.Input)


@rule("input rescaled before a Concat, whose other inputs need another scale")
def rescale_concatenated_input(node: Node, context: Context) -> Node | None:
    """Copy the net's input, whose scale is fixed, before it is joined to a computed tensor.

    Before:  y = Concat(input, Conv(input))
    After:   y = Concat(Affine(input, scale 1), Conv(input))
    """
    if not isinstance(node.op, ops.Concat):
        return None
    raw = [_comes_from_input(x) for x in node.inputs]
    if len(set(raw)) == 1:
        return None
    inputs = zip(node.inputs, raw, strict=True)
    return node.becomes(node.op, *(requantised(x, node) if is_raw else x for x, is_raw in inputs))


@rule("layer added to undo the rounding of the device's global average")
def correct_global_average(node: Node, context: Context) -> Node | None:
    """Add a layer in which the quantiser can make up for the device's rounded 1 / area.

    Before:  y = GlobalPool(x)
    After:   y = Affine(GlobalPool(x), scale 1)

    Needless if a layer with weights on either side can take the correction.
    """
    if not isinstance(node.op, ops.GlobalPool) or not node.op.average:
        return None

    def has_weights(user: Node) -> bool:
        if is_flatten(user):
            return context.all_readers(user, has_weights)
        return isinstance(user.op, ops.Affine | ops.Curve) or (
            isinstance(user.op, ops.Weighted) and routed_from(user) is None
        )

    producer = node.input
    adjustable = (
        isinstance(producer.op, ops.Weighted)
        and producer.op.activation is not ops.Activation.RELU6
        and routed_from(producer) is None
        and context.read_once(producer)
    )
    harmless = 1 - average_shortfall(node) < _HARMLESS_SHORTFALL
    if harmless or adjustable or context.all_readers(node, has_weights):
        return None
    return requantised(node.becomes(node.op, producer), node)


def compute_every_output(graph: Graph) -> Graph:
    """The runtime cannot hand an input back as it is."""
    outputs = (
        out._replace(node=requantised(out.node, out.node)) if out.node in graph.inputs else out
        for out in graph.outputs
    )
    return Graph.of(outputs, graph.nodes)
