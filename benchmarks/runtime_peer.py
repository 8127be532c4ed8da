"""The host's work for a frame of YOLOv5, by `tidl_runtime` and as one would plainly write it."""

import json

import cv2
import numpy as np

from tidl_importer.bundle.load import load_bundle
from tidl_proto.manifest import net_beside
from tidl_runtime.pictures import Preparer
from tidl_runtime.shortcut import find_shortcut
from tidl_runtime.tasks import Task


def both_ways(source, picture):
    """Two functions from the picture to its boxes. The net's bytes are computed only once."""
    description = json.loads(source.read_text())["program"]
    staged, _ = load_bundle(net_beside(source), None)
    preparer, task = Preparer(description["inputs"][0]), Task(description["task"])
    data, placement = preparer.prepare(picture)
    made = [tensor.data for tensor in staged.run([data]).runs[0].outputs]
    short = find_shortcut(staged.program, task, placement.input_size)
    steps = [np.float32(port.step) for port in staged.program.nets[0].outputs]

    def ours():
        data, placement = preparer.prepare(picture)
        maps = short.program.outputs(short.program.run([data], [lambda _: made]))
        return short.answer({name: x[0] for name, x in maps.items()}, placement).boxes

    def plain():
        _, scale, corner = letterbox(picture, placement.input_size[0])
        levels = zip(made, steps, short.head.strides, short.head.anchors, strict=True)
        table = np.concatenate([decoded(*level) for level in levels])
        table = table[table[:, 4] > task.score_threshold]
        scores, labels = table[:, 4] * table[:, 5:].max(axis=1), table[:, 5:].argmax(axis=1)
        boxes = np.hstack([table[:, :2] - table[:, 2:4] / 2, table[:, 2:4]])
        kept = cv2.dnn.NMSBoxesBatched(
            boxes, scores, labels, task.score_threshold, task.nms_threshold
        )
        boxes = boxes[list(kept)]
        return np.hstack([boxes[:, :2] - corner, boxes[:, :2] + boxes[:, 2:] - corner]) / scale

    return ours, plain


def letterbox(picture, side):
    scale = side / max(picture.shape[:2])
    small = cv2.resize(picture, None, fx=scale, fy=scale)
    height, width = small.shape[:2]
    top, left = (side - height) // 2, (side - width) // 2
    canvas = np.full((side, side, 3), 114, np.uint8)
    canvas[top : top + height, left : left + width] = small
    return np.ascontiguousarray(canvas.transpose(2, 0, 1)[::-1]), scale, (left, top)


def decoded(data, step, stride, anchors):
    """What the graph does after the net, for one grid."""
    height, width = data.shape[2:]
    values = 1 / (1 + np.exp(data.view(np.int8).reshape(3, -1, height, width) * -step))
    values[:, :2] = (values[:, :2] * 2 - 0.5 + np.indices((height, width))[::-1]) * stride
    values[:, 2:4] = (values[:, 2:4] * 2) ** 2 * np.reshape(anchors, (3, 2, 1, 1))
    return values.transpose(0, 2, 3, 1).reshape(3 * height * width, -1)
