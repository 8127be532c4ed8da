"""The stand-in for TI's module fails where the real one would abort or misbehave."""

import signal
from pathlib import Path

import pytest

from support.board import on_board
from support.caffe_net import small_classifier
from tidl_importer import import_model, simulate

START = """
import numpy as np, tidl
EVE, DSP, ID = tidl.DeviceType.EVE, tidl.DeviceType.DSP, tidl.DeviceId
config = tidl.Configuration()
assert config.read_from_file("net.infer.txt")

def outputs(core):
    tidl.allocate_memory([core])
    source, result = np.asarray(core.get_input_buffer()), np.asarray(core.get_output_buffer())
    found = b""
    for frame in np.fromfile("net.input.y", np.uint8).reshape(-1, source.size):
        source[:] = frame
        core.process_frame_start_async()
        core.process_frame_wait()
        found += result.tobytes()
    return found
"""

ORDINARY = """
expected = open("net.output.bin", "rb").read()
executor = tidl.Executor(EVE, {ID.ID0}, config, 1)
assert outputs(executor.at(0)) == expected

moving = tidl.Configuration()
moving.network_binary, moving.parameter_binary = config.network_binary, config.parameter_binary
other = tidl.Executor(EVE, {ID.ID1}, moving, 1)
found, size = outputs(other.at(0)), other.at(0).get_output_buffer().size()
assert found[:size] == expected[:size] and found != expected

moving.network_heap_size = 1 << 20
for error, code in [
    (tidl.TidlError, "tidl.Executor(DSP, {ID.ID0}, moving, 1)"),
    (TypeError, "tidl.Executor(EVE, [ID.ID2], config, 1)"),
    (TypeError, "tidl.Executor(EVE, {2}, config, 1)"),
    (TypeError, "config.network_binary = __import__('pathlib').Path('net.bin')"),
    (TypeError, "config.param_heap_size = 1e6"),
    (TypeError, "len(executor.at(0).get_input_buffer())"),
    (AttributeError, "config.quantMargin = 0"),
]:
    try:
        exec(code)
    except error:
        continue
    raise AssertionError(code)
"""


@pytest.fixture
def imported():
    import_model(small_classifier().config())
    simulate("net.infer.txt")


def test_ranges_move_unless_a_file_froze_them_and_wrong_types_raise(imported):
    ran = on_board("-c", START + ORDINARY)
    assert ran.returncode == 0, ran.stderr
    assert Path("standin.log").read_text().startswith("load EVE0\nstart EVE0\nwait EVE0\n")


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("outputs(tidl.Executor(EVE, {ID.ID0}, config, 1).at(0))", "was collected"),
        (
            "a, b = (tidl.Executor(EVE, {ID.ID0}, config, 1) for _ in 'ab'); outputs(a.at(0))",
            "holds one net",
        ),
        ("config.network_heap_size = 100 << 20; tidl.Executor(EVE, set(ID), config, 1)", "CMEM"),
        ("import os; os.chdir('..'); tidl.Executor(EVE, {ID.ID0}, config, 1)", "cannot open"),
        ("tidl.Executor(DSP, {ID.ID2}, config, 1)", "no DSP"),
    ],
)
def test_what_would_kill_or_mislead_aborts(imported, code, reason):
    ran = on_board("-c", START + code)
    assert ran.returncode == -signal.SIGABRT
    assert reason in ran.stderr
