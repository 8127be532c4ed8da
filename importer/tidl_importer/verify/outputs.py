"""How each of a model's outputs is read for scoring, and by which score."""

from itertools import accumulate

import numpy as np

from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node, Output
from tidl_importer.verify.scores import Detections, Probabilities, Score, Segments, Values
from tidl_sim.fixed import Array


def score_for(output: Output, varied: bool) -> Score:
    node = output.node
    match node.op:
        case ops.Detection():
            return Detections(output.name)
        case ops.ArgMax():
            return Segments(output.name, node.input.shape[node.op.axis])
        case ops.Softmax() if node.shape[node.op.axis] == node.size:
            return Probabilities(output.name, (node.input.equals or node.input).name)
    return Values(output.name, _heads(node, _parts_axis(node)), varied)


def parts_first(output: Output, values: Array) -> Array:
    """Values in the model's layout, as frames x parts x the rest."""
    node = output.node
    shapes = accumulate(output.view, lambda shape, op: op.shape(shape), initial=node.shape)
    for op, shape in reversed(list(zip(output.view, shapes, strict=False))):
        undo = (
            ops.Transpose(tuple(np.argsort(op.order)))
            if isinstance(op, ops.Transpose)
            else ops.Reshape(shape)
        )
        values = undo.run(values)
    if _is_vector(node):
        return values.reshape(len(values), -1)
    return np.moveaxis(values, _parts_axis(node) + 1, 1)


def _is_vector(node: Node) -> bool:
    if isinstance(node.op, ops.Detection):
        return False
    return node.size == (node.channels if len(node.shape) == 3 else max(node.shape)) or (
        isinstance(node.op, ops.Softmax) and node.shape[node.op.axis] == node.size
    )


def _parts_axis(node: Node) -> int:
    """The channels of a map. A table, such as a detector's rows, has few columns and many rows."""
    if _is_vector(node):
        return int(np.argmax(node.shape))
    if len(node.shape) == 3 or isinstance(node.op, ops.Detection):
        return 0
    return int(np.argmin(node.shape)) if len(node.shape) == 2 else len(node.shape) - 1


def _heads(node: Node, axis: int) -> list[int]:
    """The parts of each tensor that Concats join to make this one."""
    if not isinstance(node.op, ops.Concat) or node.op.axis != axis:
        return [node.shape[axis]]
    return [parts for source in node.inputs for parts in _heads(source, axis)]
