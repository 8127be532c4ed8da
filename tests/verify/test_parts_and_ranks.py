"""Small, sparse or steady parts of an output, ties, and a quantised model's own rounding."""

import numpy as np
import pytest

from support.common import pictures, simulated
from support.onnx_net import OnnxNet
from tidl_importer import import_model
from tidl_importer.verify.scores import Ranking, Values


def scored(truth, step, heads=None, varied=True):
    score = Values("out", heads or [truth.shape[1]], varied)
    score.add(np.rint(truth / step) * step, truth, [])
    return score


def normal(level, spread, *sides):
    return np.random.default_rng(0).normal(level, spread, (64, *sides, len(level)))


@pytest.mark.parametrize("heads", [[4, 1], [5]])
def test_a_sparse_score_is_judged_where_it_is_not_zero(heads):
    truth = np.moveaxis(normal([300] * 4 + [-0.3], [100] * 4 + [0.3], 4, 4), -1, 1).clip(0)
    assert scored(truth, 3, heads).lost_parts == [4]
    assert scored(truth, 0.01, heads).failures() == []


def test_values_near_zero_do_not_excuse_a_lost_one():
    truth = normal([150] * 4 + [-0.27, 0, 0, 0], [30] * 4 + [0.1, 0.01, 0.01, 0.01])
    assert scored(truth, 1.5).lost_parts == [4]


def test_steady_values_are_lost_however_long_the_vector():
    truth = normal([150] * 28 + [100] * 12, [20] * 28 + [0.3] * 12)
    assert scored(truth, 1.5).lost_parts == list(range(28, 40))


def test_variation_is_judged_on_views_of_few_samples():
    assert scored(normal([1000, 500, 200, 100], 2), 8, varied=False).lost_parts == [0, 1, 2, 3]
    assert scored(normal([3, 2, 1, 0.5], 0.025), 0.05, varied=False).failures() == []


def test_tied_bytes_favour_no_class_in_the_top_five():
    own, shares = np.eye(21)[[20]], []
    for label in (0, 10, 20):
        ranking = Ranking()
        ranking.add(own, own, [label])
        shares.append(ranking.figures()["top5"])
    assert shares == [4 / 20, 4 / 20, 1]


def test_only_logits_have_flips():
    assert "flips" not in scored(normal([0.5, 0.5, 0.3, 0.3], 0.06), 0.004).figures()
    assert "flips" in scored(normal([0] * 4, 3), 0.1).figures()


@pytest.mark.parametrize("last", [False, True])
def test_the_check_is_against_a_model_that_rounds(last):
    net = OnnxNet()
    net.conv(3, 8)
    net.add("QuantizeLinear", ..., 0.25, np.int8(0))
    net.add("DequantizeLinear", ..., 0.25, np.int8(0))
    if not last:
        net.conv(8, 8)
    figures = import_model(net.config()).verdict.scores[0].figures()
    frames = pictures(16, net.shape)
    truth = net.runtime(frames / 255)
    error = np.square(simulated(frames)[0].reshape(truth.shape) - truth).mean()
    assert figures["mean_squared_error"] == pytest.approx(error, rel=0.3)
