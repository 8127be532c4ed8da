"""How each of a model's outputs is read for scoring, and by which score."""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from tidl_importer.compiler.draft import Draft
from tidl_importer.compiler.task.choose import ChosenTask
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node, Output
from tidl_importer.verify.answers import AnswerScore, Detections, Keypoints, Segments
from tidl_importer.verify.scores import ArrayScore, Labels, Probabilities, Score, Values
from tidl_proto.manifest import TaskInfo
from tidl_runtime.yolo import FAMILIES
from tidl_sim.fixed import Array

# Each output by name, with the frames first.
Arrays = Mapping[str, Array]


class Scoring:
    """The outputs that the task reads are scored by their answers, and the rest as numbers.

    `varied` says that the frames show many scenes.
    """

    def __init__(self, draft: Draft, varied: bool) -> None:
        task, size = draft.job.task, draft.job.contracts[0].shape[1:]
        self.outputs = {output.name: output for output in draft.outputs}
        answers = _answer_score(task, size)
        # The score that each output counts toward.
        self.of: dict[str, Score] = {}
        # For the outputs of `answers`, where those alone cannot vouch for them.
        self.numbers: dict[str, Values] = {}
        for name, output in self.outputs.items():
            node, is_read = output.node, name in task.info.outputs
            values = Values(
                name,
                _heads(node, _parts_axis(node)),
                varied,
                is_read and task.info.kind == "classify",
                _span(node),
            )
            self.of[name] = answers if answers and is_read else _own_score(output, size) or values
            if self.of[name] is answers and not isinstance(node.op, ops.Detection | ops.ArgMax):
                self.numbers[name] = values
        self.scores = list(dict.fromkeys(self.of.values()))

    def add(self, own: Arrays, truth: Arrays, labels: Labels = ()) -> None:
        for score in [*self.scores, *self.numbers.values()]:
            if isinstance(score, AnswerScore):
                for row in range(len(next(iter(own.values())))):
                    score.add(
                        *({name: x[row] for name, x in side.items()} for side in (own, truth))
                    )
            elif isinstance(score, ArrayScore):
                output = self.outputs[score.name]
                mine, theirs = (parts_first(output, side[score.name]) for side in (own, truth))
                score.add(mine, theirs, labels)


def _answer_score(task: ChosenTask, size: tuple[int, int]) -> AnswerScore | None:
    if task.info.kind == "detect" or task.info.decoder in FAMILIES:
        return Detections(task, size)
    if task.info.kind == "segment":
        return Segments(task, size)
    return Keypoints(task, size) if task.info.kind == "keypoints" else None


def _own_score(output: Output, size: tuple[int, int]) -> Score | None:
    """For an output that is no plain numbers, whatever the task."""
    node = output.node
    match node.op:
        case ops.Detection():
            return Detections(ChosenTask(TaskInfo("detect", "ssd", [output.name])), size)
        case ops.ArgMax():
            return Segments(ChosenTask(TaskInfo("segment", "labels", [output.name])), size)
        case ops.Softmax() if node.shape[node.op.axis] == node.size:
            return Probabilities(output.name, (node.input.equals or node.input).name)
    return None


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


def _span(node: Node) -> float:
    """The width of the range that a sigmoid or the like keeps the values in, or else infinity."""
    match node.op:
        case ops.Curve():
            return node.op.span
        case ops.Softmax():
            return 1.0
        case ops.Reshape() | ops.Transpose() | ops.Slice() | ops.Resize() | ops.Concat():
            spans = [_span(source) for source in node.inputs]
            return min(spans) if np.isfinite(spans).all() else np.inf
    return np.inf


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
