"""Nodes that pass their input's values on, so that the device need not round them again."""

from tidl_importer.ir import ops
from tidl_importer.ir.base import Feed
from tidl_importer.ir.graph import Node
from tidl_sim.fixed import Array


def routed_from(node: Node) -> Array | None:
    """For each channel, the channel that it copies, counting through all inputs; or None."""
    if not isinstance(node.op, ops.InnerOp):
        return None
    x = node.input
    return node.op.routing(Feed(x.channels, x.signed, _is_pixels(x), node.channels))


def _is_pixels(node: Node) -> bool:
    """An unsigned input, or the two copies of one that a convolution needs."""
    sources = node.inputs if isinstance(node.op, ops.Concat) else (node,)
    return all(isinstance(source.op, ops.Input) and not source.signed for source in sources)
