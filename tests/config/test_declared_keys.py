"""What follows from each key's one declaration."""

from pathlib import Path

import pytest

from tidl_importer import InputError
from tidl_importer.config.keys import ImportConfig
from tidl_importer.config.settings import Settings
from tidl_importer.samples.presets import PRESETS
from tidl_proto.config import Role
from tidl_proto.inference import InferenceConfig
from tidl_sim.ranges import BOARD_DEFAULT

FILE = Path("convert.txt")
FREE_TEXT = {"outDataNamesList", "taskOutputs", "tidlStatsTool"}


@pytest.mark.parametrize("kind", [ImportConfig, InferenceConfig])
def test_every_bad_value_is_refused_on_reading_with_its_line(kind):
    for key in kind.declared():
        if key.meaning and key.name not in FREE_TEXT:
            with pytest.raises(InputError, match=f"convert.txt:2: {key.name} "):
                kind(FILE, f"# first\n{key.name} = a.b ; c")


def test_the_json_records_keys_as_they_were_written_without_files_and_samples():
    text = """inputNetFile = m.onnx
        inMean = 1, 2,3
        inMeanFile = mean.binaryproto
        INSCALE = "1/255"
        inWidth = -1
        inHeight =
        numSampleInData = 3
        tidlStatsTool = tool.exe"""

    deciding = Settings.of(ImportConfig(FILE, text)).deciding()

    assert deciding == {"inWidth": "-1", "inMean": "1 2 3", "inScale": "1/255"}


def test_only_keys_about_the_feed_describe_the_input():
    config = ImportConfig(FILE, "inWidth = 8\ninMeanFile = m.binaryproto\nresizeWidth = 9")

    assert [setting.key for setting in config.given(Role.INPUT)] == ["inMeanFile", "resizeWidth"]


def test_the_default_history_is_the_boards_and_every_preset_can_be_named():
    config = InferenceConfig(FILE, "")

    assert config.early_history == BOARD_DEFAULT.early
    assert (config.late_history, config.margin) == (BOARD_DEFAULT.late, BOARD_DEFAULT.margin)
    assert [ImportConfig(FILE, f"preProcType = {n}").preset for n in PRESETS] == list(PRESETS)
