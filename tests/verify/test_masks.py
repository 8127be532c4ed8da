"""A map of logits is judged by which values lie above zero, if their sizes fail."""

import numpy as np
import pytest

from tidl_importer.verify.scores import Values


def judged(own, truth):
    score = Values("mask", [1], varied=True)
    score.add(own, truth, ())
    return score


def logits(level):
    return np.random.default_rng(0).normal(level, 100, (8, 1, 32, 32))


def test_wrong_sizes_pass_if_the_signs_are_right():
    truth = logits(-80)
    score = judged(truth * np.random.default_rng(1).uniform(0.1, 2, truth.shape), truth)
    assert score.sqnr < 10
    assert score.figures()["iou_above_zero"] == 1
    assert not score.failures()


@pytest.mark.parametrize("noise", [35, 60, 200])
def test_an_even_error_does_not_pass_as_a_mask(noise):
    truth = logits(-80)
    assert judged(truth + np.random.default_rng(1).normal(0, noise, truth.shape), truth).failures()


@pytest.mark.parametrize("level", [80, -600])
def test_values_that_are_no_mask_or_show_nothing_are_judged_by_size(level):
    truth = logits(level)
    assert judged(truth * np.random.default_rng(1).uniform(0.1, 2, truth.shape), truth).failures()
