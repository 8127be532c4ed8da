"""The warning about few samples counts scenes, not frames."""

import numpy as np
import pytest

from support.caffe_net import small_classifier
from tidl_importer import check_model


@pytest.mark.parametrize("scenes", [2, 20])
def test_repeats_of_a_scene_count_once(scenes):
    config = small_classifier().config()
    frames = np.random.default_rng(0).integers(0, 256, (scenes, 3, 12, 12), np.uint8)
    np.resize(frames, (20, 3, 12, 12)).tofile("repeats.y")

    result = check_model(config, {"sampleInData": "repeats.y", "sampleChecks": 0})

    few = [line for line in result.draft.warnings if "more would help" in line]
    expected = ["only 2 distinct scene(s) in the 20 sample frames"] if scenes == 2 else []
    assert [line.partition(";")[0] for line in few] == expected
