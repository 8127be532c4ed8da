"""Decoding only the cells that can pass gives the answers of the graph's own decoding."""

from dataclasses import asdict

import cv2
import numpy as np
import pytest

from support.deployed import write_pictures
from support.onnx_net import OnnxNet
from tidl_importer import import_model, run_model
from tidl_importer.api.deploying import deploy
from tidl_proto.manifest import TaskInfo
from tidl_runtime.folder import Folder
from tidl_runtime.model import Model
from tidl_runtime.pictures import Placement
from tidl_runtime.shortcut import find_shortcut
from tidl_runtime.tasks import MOST_BOXES, Task
from tidl_runtime.yolo import Candidates

SIZE, CLASSES = (64, 96), 3


def levels(net):
    """Each grid's stride, its features, and its cells' columns and rows."""
    source = net.add("Relu", net.conv(3, 8, (1, 1)))
    for stride in (2, 4, 8, 16, 32):
        source = net.add("MaxPool", source, kernel_shape=[2, 2], strides=[2, 2])
        if stride >= 8:
            yield stride, source, np.indices(np.array(SIZE) // stride, float)[::-1]


def part(net, source, start, stop, axis):
    return net.add("Slice", source, [start], [stop], [axis])


def yolov5(power=2.0):
    net, tables, fields = OnnxNet((3, *SIZE)), [], 5 + CLASSES
    for stride, features, cells in levels(net):
        net.conv(8, 3 * fields, (1, 1), features)
        net.add("Reshape", ..., [1, 3, fields, *cells.shape[1:]])
        shares = net.add("Sigmoid", net.add("Transpose", perm=[0, 1, 3, 4, 2]))
        net.add("Mul", part(net, shares, 0, 2, 4), 2.0)
        centres = net.add("Mul", net.add("Add", ..., cells.transpose(1, 2, 0) - 0.5), float(stride))
        net.add("Pow", net.add("Mul", part(net, shares, 2, 4, 4), 2.0), power)
        sides = net.add("Mul", ..., net.random.uniform(0.5, 2, (1, 3, 1, 1, 2)) * stride)
        net.add("Concat", centres, sides, part(net, shares, 4, fields, 4), axis=4)
        tables.append(net.add("Reshape", ..., [1, -1, fields]))
    net.add("Concat", *tables, axis=1)
    return net


def yolov8():
    net, tables, centres, strides = OnnxNet((3, *SIZE)), [], [], []
    for stride, features, cells in levels(net):
        boxes = net.add("Conv", features, net.normal(64, 8, 1, 1), -np.tile(np.arange(16.0), 4))
        net.add("Concat", boxes, net.conv(8, CLASSES, (1, 1), features), axis=1)
        tables.append(net.add("Reshape", ..., [1, 64 + CLASSES, -1]))
        centres.append(cells.reshape(1, 2, -1) + 0.5)
        strides += [float(stride)] * cells[0].size
    table, centres = net.add("Concat", *tables, axis=2), np.concatenate(centres, axis=2)
    net.add("Reshape", part(net, table, 0, 64, 1), [1, 4, 16, -1])
    net.add("Softmax", net.add("Transpose", perm=[0, 2, 1, 3]), axis=1)
    net.add("ReduceSum", net.add("Mul", ..., np.arange(16.0).reshape(1, 16, 1, 1)), [1])
    distances = net.add("Reshape", ..., [1, 4, -1])
    first = net.add("Sub", centres, part(net, distances, 0, 2, 1))
    last = net.add("Add", centres, part(net, distances, 2, 4, 1))
    middle = net.add("Div", net.add("Add", first, last), 2.0)
    net.add("Concat", middle, net.add("Sub", last, first), axis=1)
    boxes = net.add("Mul", ..., np.array([strides]))
    net.add("Concat", boxes, net.add("Sigmoid", part(net, table, 64, 64 + CLASSES, 1)), axis=1)
    return net


@pytest.mark.parametrize(
    ("make", "is_usual"),
    [(yolov5, True), (yolov8, True), (lambda: yolov5(power=2.01), False)],
    ids=["yolov5", "yolov8", "another decoding"],
)
def test_the_short_and_the_full_path_agree(make, is_usual):
    assert import_model(make().config(frames=4, inDataFormat="RGB")).ok
    deploy("net.tidl.json", "out")
    pictures, folder = write_pictures(2), Folder("out")
    shortcut = find_shortcut(folder.program, Task(folder.description["task"]), SIZE)
    assert (shortcut is not None) == is_usual

    full, short = run_model("net.tidl.json", pictures), []
    assert run_model("net.tidl.json", pictures, each=short.append).shapes == full.shapes
    with Model("out") as model:
        for expected, found in zip(full.answers, short, strict=True):
            assert len(expected.answer.labels) > 5
            for answer in (found.answer, model.answer(cv2.imread(str(found.file)))):
                assert answer.labels.tolist() == expected.answer.labels.tolist()
                assert answer.boxes == pytest.approx(expected.answer.boxes, abs=1e-3)
                assert answer.scores == pytest.approx(expected.answer.scores, abs=1e-6)
        model.task.score_threshold = 1
        assert model.answer(cv2.imread(str(found.file))).lines() == ["nothing found"]


@pytest.mark.parametrize("field", [2000, 150], ids=["sparse", "crowded"])
def test_thousands_of_candidates_leave_the_boxes_that_opencv_keeps(field):
    random = np.random.default_rng(0)
    corners, scores = random.uniform(0, field, (4000, 2)), random.permutation(4000) / 8000 + 0.5
    labels, sized = random.integers(0, 2, 4000), np.hstack([corners, np.full((4000, 2), 30)])
    found = Candidates(np.hstack([corners, corners + 30]), scores, labels)
    answer = Task(asdict(TaskInfo())).best_boxes(found, Placement(SIZE, SIZE))
    kept = cv2.dnn.NMSBoxesBatched(sized.tolist(), scores.tolist(), labels.tolist(), 0, 0.45)
    assert answer.scores.tolist() == scores[kept[:MOST_BOXES]].tolist()
