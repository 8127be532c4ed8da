"""SSD's heads, which the device reads in a layout of its own."""

from dataclasses import replace

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_importer.ir.rewrite import Context, rule
from tidl_importer.passes.tracing import (
    in_order,
    traced,
)


@rule("SSD heads fed to DetectionOutput as planar logits")
def planar_detection(node: Node, context: Context) -> Node | None:
    """Leave the heads' transposes and the softmax to the device's DetectionOutput.

    Before:  y = Detection(Concat(HWC box heads), Softmax(Concat(HWC class heads)))
    After:   y = Detection(Concat(CHW box heads), Concat(CHW class heads), planar)
    """
    if not isinstance(op := node.op, ops.Detection) or op.planar:
        return None
    scores, index = traced(node.inputs[1])
    if not isinstance(scores.op, ops.Softmax) or not in_order(index):
        return None
    if scores.shape[scores.op.axis :] != (op.decoder.classes,):
        return None
    joined = [_planar_heads(x, op) for x in (node.inputs[0], scores.input)]
    if joined[0] is None or joined[1] is None:
        return None
    return node.becomes(replace(op, planar=True), joined[0], joined[1])


def _planar_heads(node: Node, detection: ops.Detection) -> Node | None:
    joined, index = traced(node)
    is_list = isinstance(joined.op, ops.Concat) and joined.op.axis == 0 and len(joined.shape) < 3
    parts = joined.inputs if is_list and in_order(index) else (node,)
    if len(parts) != len(detection.decoder.heads):
        return None
    flat = []
    for part, head in zip(parts, detection.decoder.heads, strict=True):
        source, index = traced(part)
        if source.shape[1:] != head.cells[::-1] or source.size * detection.decoder.prior_count != (
            node.size * head.count
        ):
            return None
        if not in_order(index.reshape(*source.shape[1:], -1).transpose(2, 0, 1)):
            return None
        flat.append(
            Node(part.name, ops.flatten(source.shape), (source,), part.sources, source.equals)
        )
    return Node(joined.name, ops.Concat(), tuple(flat), joined.sources) if flat[1:] else flat[0]
