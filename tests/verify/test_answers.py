import numpy as np
import pytest

from tidl_importer.compiler.task.choose import ChosenTask
from tidl_importer.samples.annotations import Objects
from tidl_importer.verify.accuracy import MeanPrecision
from tidl_importer.verify.answers import Detections, Keypoints, Segments
from tidl_proto.manifest import TaskInfo
from tidl_runtime.pictures import Placement

SSD, SIZE = ChosenTask(TaskInfo("detect", "ssd", ["y"])), (100, 100)


def scored(score, own, truth):
    for mine, theirs in zip(own, truth, strict=True):
        score.add({"y": mine}, {"y": theirs})
    return score


@pytest.mark.parametrize(
    ("column", "value", "changed", "fails"),
    [(0, -1, 2, False), (0, -1, 10, True), (1, 2, 10, True), (5, 0.2, 10, True)],
)
def test_boxes_that_are_missing_mislabelled_or_moved_fail(column, value, changed, fails):
    truth = np.tile([0, 1, 0.9, 0.1, 0.1, 0.5, 0.5], (20, 1, 1))
    own = truth.copy()
    own[:changed, :, column] = value
    score = scored(Detections(SSD, SIZE), own, truth)
    assert bool(score.failures()) == fails
    assert score.f1 == 2 * (20 - changed) / (40 - (changed if value < 0 else 0))


def test_boxes_that_cross_the_threshold_lower_f1_and_do_not_fail():
    truth = np.tile([0, 1, 0.26, 0.1, 0.1, 0.5, 0.5], (20, 1, 1))
    score = scored(Detections(SSD, SIZE), truth - [0, 0, 0.02, 0, 0, 0, 0], truth)
    assert (score.f1, score.failures(), score.has_enough) == (0, [], False)


@pytest.mark.parametrize(("lead", "fails"), [(2.0, True), (0.1, False)])
def test_a_lost_class_fails_a_segmenter_unless_it_barely_won(lead, fails):
    own = np.zeros((4, 3, 10, 10))
    truth = own.copy()
    truth[:, 2, 0] = lead
    info = TaskInfo("segment", "scores", ["y"], {"fields_last": False, "logits": True})
    score = scored(Segments(ChosenTask(info), SIZE), own, truth)
    causes = [failure.cause for failure in score.failures()]
    assert causes == (["misses most pixels of class 2"] if fails else [])
    assert score.figures()["mask_iou"] == pytest.approx(0.45)


@pytest.mark.parametrize(("move", "fails"), [(1, False), (4, True)])
def test_points_are_judged_by_x_and_y_alone(move, fails):
    truth = np.random.default_rng(0).uniform(0, 100, (4, 5, 3))
    task = ChosenTask(TaskInfo("keypoints", "points", ["y"], {"values": 3}))
    score = scored(Keypoints(task, SIZE), truth + np.array([0.6 * move, 0.8 * move, 900]), truth)
    assert score.figures()["mean_pixels"] == pytest.approx(move)
    assert bool(score.failures()) == fails


def test_mean_average_precision_by_hand():
    """Right, inside a crowd, wrong, then right at an IoU of 0.72; class 2 is never found."""
    wanted = [
        [0, 0, 10, 10, 1, 0],
        [20, 0, 30, 10, 1, 0],
        [0, 50, 90, 90, 1, 1],
        [0, 0, 9, 9, 2, 0],
    ]
    found = [[0, 0, 10, 10], [5, 55, 9, 59], [70, 0, 80, 10], [20, 0, 30, 7.2]]
    rows = np.array([[0, 1, 0.9 - n / 10, *np.divide(box, 100)] for n, box in enumerate(found)])
    measure = MeanPrecision(SSD, [Objects.of(wanted, None)])
    measure.add(0, {"y": rows}, Placement(SIZE, SIZE))
    loose, tight = (51 + 50 * 2 / 3) / 101, 51 / 101
    assert measure.figures() == pytest.approx({"map50": loose / 2, "map": (loose + tight) / 4})


def test_near_ties_for_the_places_of_a_full_list_do_not_fail():
    rows = np.array([[0, label, 0.6, 0.1, 0.1, 0.5, 0.5] for label in range(600)])
    score = scored(Detections(SSD, SIZE), [rows[:300]], [rows[300:]])
    assert (score.f1, score.failures(), score.has_enough) == (0, [], False)
