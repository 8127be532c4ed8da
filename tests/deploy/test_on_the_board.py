"""Deployed folders under the board's Python and numpy, against the stand-in for TI's module."""

import json
import pickle
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np
import pytest

from support.board import board_python, on_board
from support.deployed import set_plan, teams
from support.operations import operation_cases
from tidl_importer.bundle.load import load_bundle
from tidl_runtime import board, operations, storage
from tidl_runtime.pictures import Preparer
from tidl_runtime.tasks import Task

# The cores report long times, so that the runtime does not take a frame to be finished already.
SLOW_CORES = """
from tidl_importer.device import cost
cost.milliseconds = lambda *arguments: 1e5
"""
ROUNDS_DOWN = """
from tidl_sim import fixed
rounding = fixed.rescale
fixed.rescale = lambda values, k, *rest: rounding(values - float((1 << 15) // k[0]), k, *rest)
"""
IGNORES_THE_ZEROS = """
from tidl_sim.ranges import BOARD_DEFAULT, MovingRanges
usual = MovingRanges.__init__
MovingRanges.__init__ = lambda self, history, *rest: usual(self, BOARD_DEFAULT, *rest)
"""


def simulated_answers():
    """From the import's own files, one picture at a time."""
    staged, (manifest, *_) = load_bundle(Path("net.bin"))
    program = asdict(manifest.program)
    for path in sorted(Path("pictures").iterdir()):
        data, placement = Preparer(program["inputs"][0]).prepare(cv2.imread(str(path)))
        outputs = {name: x[0] for name, x in staged.run([data]).outputs.items()}
        yield {"frame": str(path), **Task(program["task"]).answer(outputs, placement).to_json()}


def most_at_once():
    running = most = 0
    for line in Path("standin.log").read_text().splitlines():
        running += line.startswith("start") - line.startswith("wait")
        most = max(most, running)
    return most


@pytest.mark.parametrize(
    ("model", "cores", "lanes"),
    [
        ("classifier", [teams(EVE=4, DSP=2)], 6),
        ("detector", [teams(EVE=4, DSP=2)], 8),
        ("stages", [teams(EVE=2), teams(EVE=1, DSP=1)], 4),
    ],
)
def test_every_core_is_kept_busy_and_answers_are_the_simulator_s(deployed, model, cores, lanes):
    out = deployed(model).rename('d\N{LATIN SMALL LETTER E WITH ACUTE}ploy "x"')
    for net, own in enumerate(cores):
        set_plan(out, net, teams=own)

    ran = on_board(out / "app.py", "pictures", "--json", "--draw", "drawn", patch=SLOW_CORES)

    assert ran.returncode == 0, ran.stderr
    assert "simulator" not in ran.stderr
    assert list(map(json.loads, ran.stdout.splitlines())) == list(simulated_answers())
    assert most_at_once() == lanes
    assert len(list(Path("drawn").glob("*.png"))) == 12
    tested = on_board(out / "app.py", "--selftest")
    assert (tested.returncode, tested.stdout.count("agrees in all 6")) == (0, lanes), tested


@pytest.mark.parametrize(
    ("model", "patch", "traces", "finding"),
    [
        ("detector", ROUNDS_DOWN, "net1-DSP", '"first_difference": "convolution1"'),
        ("stages", IGNORES_THE_ZEROS, "net2-DSP", "are not the stored ones"),
    ],
    ids=["rounding", "ranges"],
)
def test_the_selftest_catches_a_changed_rule_and_compare_reads_its_traces(
    deployed, tidl, model, patch, traces, finding
):
    out = deployed(model)
    if model == "stages":
        set_plan(out, 0, teams=teams(EVE=1))
        set_plan(out, 1, teams=teams(DSP=1))

    ran = on_board(out / "app.py", "--selftest", patch=patch)

    assert ran.returncode == 1, ran.stderr
    assert f"--traces {traces}" in ran.stdout
    compared = tidl("compare", "convert.txt", "--traces", out / "traces" / traces, "--json")
    assert finding in compared.out


def test_a_video_is_drawn_and_a_bad_file_loses_no_earlier_answer(deployed):
    out = deployed("classifier")
    video = cv2.VideoWriter("in.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, (64, 48))
    for path in sorted(Path("pictures").iterdir())[:3]:
        video.write(cv2.imread(str(path)))
    video.release()
    Path("bad.png").write_text("text")

    ran = on_board(out / "app.py", "in.avi", "bad.png", "--draw", ".")

    assert (ran.returncode, ran.stdout.count("in.avi frame")) == (2, 3)
    assert "bad.png cannot be decoded" in ran.stderr
    assert cv2.VideoCapture("in-2.avi").get(cv2.CAP_PROP_FRAME_COUNT) == 3
    assert Path("standin.log").read_text().splitlines()[-1].startswith("release")


TWO_MODELS = """
import numpy as np
from tidl_runtime.folder import RunError
from tidl_runtime.media import Frame
from tidl_runtime.model import Model

picture = np.full((20, 20, 3), 90, np.uint8)
with Model(".") as first, Model(".") as second:
    for _, answer in first.answers([Frame("", picture)] * 5):
        break
    assert answer.lines() == second.answer(picture).lines() == first.answer(picture).lines()
    try:
        Model(".")
    except RunError as error:
        print(error)
with Model(".") as third:
    assert third.answer(picture).lines() == answer.lines()
"""


def test_models_in_one_process_never_share_a_core(deployed):
    out = deployed("classifier")
    set_plan(out, teams=teams(EVE=2))
    ran = on_board("-c", TWO_MODELS, cwd=out)
    assert ran.returncode == 0, ran.stderr
    assert "0 of this board's 4 are free" in ran.stdout


def test_a_changed_binary_or_a_small_heap_is_an_error_and_no_abort(deployed):
    out = deployed("classifier")
    set_plan(out, network_heap=1000)
    ran = on_board(out / "app.py", "pictures")
    assert (ran.returncode, "set that in plan.json" in ran.stderr) == (2, True)
    with (out / "model/params.bin").open("r+b") as params:
        params.write(b"changed")
    ran = on_board(out / "app.py", "pictures")
    assert (ran.returncode, "params.bin is not the file" in ran.stderr) == (2, True)


def test_a_pc_uses_the_simulator_and_says_so(deployed):
    out = deployed("stages")
    command = [sys.executable, out / "app.py", "pictures", "--json"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "running on the simulator" in ran.stderr
    assert list(map(json.loads, ran.stdout.splitlines())) == list(simulated_answers())


@pytest.mark.parametrize("sign", ["chip", "folder", "broken module"])
def test_a_board_never_falls_back_to_the_simulator(monkeypatch, folder, sign):
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(board, "CHIP_FILE", folder / "chip")
    monkeypatch.setattr(board, "TI_FOLDER", folder / "folder")
    assert board.find_module() is None
    if sign == "chip":
        Path("chip").write_bytes(b"beagle,am5729-beagleboneai\0ti,am5728\0ti,dra74\0ti,dra7\0")
    elif sign == "folder":
        Path("folder").mkdir()
    else:
        Path("tidl.py").write_text("import a_library_that_is_missing")
        monkeypatch.syspath_prepend(folder)
    with pytest.raises(board.RunError):
        board.find_module()


RUN_OPERATIONS = """
import pickle, sys
import numpy as np
from tidl_runtime.operations import operation
from tidl_runtime.storage import decode_arrays, encode_arrays

assert sys.version_info[:2] == (3, 7) and np.__version__.startswith("1.16.")
results = {}
for number, (kind, attributes, stored, inputs) in enumerate(pickle.load(sys.stdin.buffer)):
    arrays = decode_arrays(inputs)
    function = operation(kind, {**attributes, **decode_arrays(stored)})
    results[str(number)] = function(*(arrays[str(i)] for i in range(len(arrays))))
sys.stdout.buffer.write(encode_arrays(results))
"""


def test_every_operation_gives_the_same_values_on_the_board_s_numpy():
    cases, sent = list(operation_cases()), []
    assert {kind for kind, _, _ in cases} == set(operations.FUNCTIONS)
    for kind, attributes, inputs in cases:
        arrays = {name: x for name, x in attributes.items() if isinstance(x, np.ndarray)}
        plain = json.loads(json.dumps({k: x for k, x in attributes.items() if k not in arrays}))
        numbered = {str(index): x for index, x in enumerate(inputs)}
        sent.append((kind, plain, storage.encode_arrays(arrays), storage.encode_arrays(numbered)))

    ran = subprocess.run(
        [board_python(), "-B", "-c", RUN_OPERATIONS],
        input=pickle.dumps(sent, protocol=4),
        env={"PYTHONPATH": str(Path(operations.__file__).parents[1])},
        capture_output=True,
    )

    assert ran.returncode == 0, ran.stderr.decode()
    results = storage.decode_arrays(ran.stdout)
    for number, (kind, attributes, inputs) in enumerate(cases):
        expected = operations.operation(kind, attributes)(*inputs)
        np.testing.assert_allclose(
            results[str(number)], expected, 1e-4, 1e-4, err_msg=kind, strict=True
        )


def test_the_user_s_decoder_and_class_names_go_to_the_board_with_no_new_import(deployed, tidl):
    out = deployed("classifier")
    Path("mine.py").write_text("def last(outputs, width, height):\n    return [0, 0, 0, 0, 1]\n")
    Path("names.txt").write_text("a\nb\nc\nd\nlast one\n")
    keys = ["task=classify", "taskDecoder=mine.py:last", "classNames=names.txt"]
    result = tidl("deploy", "convert.txt", out, "--json", *(f"--set={key}" for key in keys)).json
    assert not result["imported"]
    Path("mine.py").unlink()

    ran = on_board(out / "app.py", "pictures/00.png")

    assert ran.stdout.splitlines()[1].endswith("last one"), ran
