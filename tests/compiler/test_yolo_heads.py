"""Every layout is recognised, and gives the boxes of a full decoding and OpenCV's NMS."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from tidl_importer.compiler.task.choose import choose_task
from tidl_importer.compiler.task.ends import End, Ends
from tidl_importer.config.keys import ImportConfig
from tidl_proto.errors import InputError
from tidl_runtime.pictures import Placement

SIZE, CLASSES, STRIDES = (96, 128), 3, (8, 16, 32)
ANCHORS = np.reshape(
    [10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326], (3, 3, 1, 1, 2)
)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def head(family):
    """Each grid's logits as anchors x height x width x fields, and all cells decoded."""
    random, maps, rows = np.random.default_rng(0), [], []
    boxes = {"yolov5": 5, "yolox": 5, "yolov8": 64}[family]
    for stride, anchors in zip(STRIDES, ANCHORS, strict=True):
        height, width = SIZE[0] // stride, SIZE[1] // stride
        x = random.normal(0, 1, (3 if family == "yolov5" else 1, height, width, boxes + CLASSES))
        x[..., -CLASSES:] -= 1
        cell, y = np.stack(np.meshgrid(range(width), range(height)), axis=-1), sigmoid(x)
        if family == "yolov5":
            parts = (y[..., :2] * 2 - 0.5 + cell) * stride, (y[..., 2:4] * 2) ** 2 * anchors
        elif family == "yolox":
            parts = (x[..., :2] + cell) * stride, np.exp(x[..., 2:4]) * stride
        else:
            x[..., :64] -= np.tile(np.arange(16), 4)
            bins = np.exp(x[..., :64].reshape(1, height, width, 4, 16))
            before, after = np.split(bins @ np.arange(16) / bins.sum(axis=-1), 2, axis=-1)
            parts = (cell + 0.5 + (after - before) / 2) * stride, (before + after) * stride
        decoded = np.concatenate([*parts, y[..., 64 if family == "yolov8" else 4 :]], axis=-1)
        maps.append(x)
        rows.append(decoded.reshape(-1, decoded.shape[-1]))
    return maps, np.concatenate(rows)


def planes(x):
    return x.transpose(0, 3, 1, 2).reshape(-1, *x.shape[1:3])


def table(maps):
    return np.concatenate([x.reshape(-1, x.shape[-1]) for x in maps])


def normalised(rows):
    return np.hstack([rows[:, :4] / np.tile(SIZE[::-1], 2), rows[:, 4:]])


def scored(x):
    return np.concatenate([x[..., :4], sigmoid(x[..., 4:])], axis=-1)


PLAIN = {
    "yolov5 table": lambda maps, rows: [rows],
    "yolov5 table before its maps": lambda maps, rows: [rows, *maps],
    "yolov5 in shares": lambda maps, rows: [normalised(rows)],
    "yolov8 table": lambda maps, rows: [rows.T],
    "yolov8 in shares": lambda maps, rows: [normalised(rows).T],
    "yolox table": lambda maps, rows: [rows],
    "yolox offsets": lambda maps, rows: [scored(table(maps))],
}
NAMED = {
    "yolov5 maps": lambda maps, rows: [planes(x) for x in reversed(maps)],
    "yolov5 maps of shares": lambda maps, rows: [planes(sigmoid(x)) for x in maps],
    "yolov5 maps by anchor": lambda maps, rows: maps,
    "yolov5 channels last": lambda maps, rows: [planes(x).transpose(1, 2, 0) for x in maps],
    "yolov8 maps": lambda maps, rows: [planes(x) for x in maps],
    "yolov8 logits": lambda maps, rows: [table(maps).T],
    "yolov8 split": lambda maps, rows: [y for x in maps for y in np.split(planes(x), [64])[::-1]],
    "yolox maps": lambda maps, rows: [planes(scored(x)) for x in maps],
    "yolox split": lambda maps, rows: [y for x in maps for y in np.split(planes(x), [4, 5])],
}


def task_for(arrays, metadata=(), **keys):
    outputs = {f"out{n}": x.astype(np.float32) for n, x in enumerate(arrays)}
    ends = Ends([End(name, x.shape) for name, x in outputs.items()], SIZE, lambda: outputs)
    return choose_task(ImportConfig(Path("c.txt"), "", keys), ends, dict(metadata)), outputs


@pytest.mark.parametrize("name", PLAIN | NAMED)
def test_layout(name):
    family = name.split()[0]
    maps, rows = head(family)
    keys = {"taskDecoder": family} if name in NAMED else {}
    task, outputs = task_for((PLAIN | NAMED)[name](maps, rows), scoreThreshold=0.4, **keys)

    answer = task.answer(outputs, Placement(SIZE, SIZE))

    scores = rows[:, -CLASSES:] * (1 if family == "yolov8" else rows[:, 4:5])
    corner = rows[:, :2] - rows[:, 2:4] / 2
    sized, best, labels = np.hstack([corner, rows[:, 2:4]]), scores.max(1), scores.argmax(1)
    kept = cv2.dnn.NMSBoxesBatched(sized.tolist(), best.tolist(), labels.tolist(), 0.4, 0.45)
    boxes = np.hstack([corner, corner + rows[:, 2:4]])[kept].clip(0, np.tile(SIZE[::-1], 2))
    assert (task.info.decoder, task.info.classes) == (family, CLASSES)
    assert len(kept) > 10 and answer.labels.tolist() == labels[kept].tolist()
    assert answer.boxes == pytest.approx(boxes, abs=1e-3)
    assert answer.scores == pytest.approx(best[kept], abs=1e-5)


def test_a_pose_model_s_boxes_carry_their_points():
    rows = head("yolov8")[1]
    points = np.tile(np.hstack([rows[:, :2], rows[:, 4:5]]), 2)
    metadata = {"kpt_shape": "[2, 3]", "names": "{0: 'person'}"}
    task, outputs = task_for([np.hstack([rows[:, :5], points]).T], metadata)
    (first, *_) = task.answer(outputs, Placement(SIZE, SIZE)).to_json()["boxes"]
    assert (task.info.kind, first["name"]) == ("keypoints", "person")
    assert first["points"][1] == pytest.approx(points[rows[:, 4].argmax(), :3], abs=0.01)


def test_tables_that_only_have_a_yolo_s_shape_are_plain_values():
    maps, rows = head("yolov8")
    corners = np.hstack([rows[:, :2] - 4, rows[:, :2] + 4, rows[:, 4:]])
    with_mask_weights = np.hstack([rows, table(maps)[:, :32]])
    for other in (corners, with_mask_weights, table(maps)):
        assert task_for([other.T])[0].info.kind == "values"
    with pytest.raises(InputError, match="is yolov5, which does not give"):
        task_for([planes(x) for x in maps], taskDecoder="yolov5")
