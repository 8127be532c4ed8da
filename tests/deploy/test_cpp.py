"""The deployed C++, built as on ARM, against stand-in headers that replay the simulator."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

from support.board import STANDIN
from support.caffe_net import CaffeNet
from support.deployed import write_pictures
from support.staged import host_after, host_before
from tidl_importer import Machine
from tidl_importer.api.deploying import deploy

FLAGS = ["-funsigned-char", "-Wall", "-Wextra", "-Werror"]
needs_compiler = pytest.mark.skipif(
    not (shutil.which("g++") and shutil.which("make")), reason="needs g++ and make"
)


def built_and_run():
    """What the program prints, and the simulator's outputs for its frames."""
    settings = [f"TIDL_API_DIR={STANDIN}", "TIDL_LIBRARY=", "LIBS=", f"CXXFLAGS={' '.join(FLAGS)}"]
    subprocess.run(["make", "-s", "-C", "out/cpp", *settings], check=True)
    machine = Machine.load("net.bin", "params.bin")
    frames = np.fromfile("out/cpp/frames.y", np.uint8).reshape(-1, *machine.inputs[0].shape)
    pairs = [(frame.tobytes(), machine.run([frame[None]]).output_bytes()) for frame in frames]
    sizes = f"{len(pairs[0][0])} {len(pairs[0][1])}\n".encode()
    Path("pairs").write_bytes(sizes + b"".join(map(b"".join, pairs)))
    environment = {**os.environ, "STANDIN_FRAMES": str(Path("pairs").absolute())}
    ran = subprocess.run(["./app"], cwd="out/cpp", env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout, machine.run([frames]).outputs


@needs_compiler
def test_a_detector_s_boxes_come_through_its_pipeline(deployed):
    assert "kIsPipeline = true" in (deployed("detector") / "cpp/model.h").read_text()
    printed, (output,) = built_and_run()
    rows = np.ascontiguousarray(output.data).view("<f4").reshape(-1, 7)
    found = [line.split(": ")[1].replace("at ", "").split() for line in printed.splitlines()]
    assert len(found) > 6
    np.testing.assert_allclose(np.array(found, float), rows[rows[:, 0] >= 0, 2:], atol=1e-4)


FILL = """
#include <cstdio>
#include "model.h"
int main() {
    static std::uint8_t pixels[48 * 64 * 3];
    static char buffer[model::kInputBytes];
    if (!std::fread(pixels, sizeof pixels, 1, stdin)) return 1;
    model::kPicture.fill(buffer, pixels, 64 * 3);
    std::fwrite(buffer, sizeof buffer, 1, stdout);
}
"""


@needs_compiler
def test_signed_bytes_are_read_and_written_rightly_whatever_the_names():
    net = CaffeNet((3, 48, 64))
    net.conv(3, 8, more="stride: 2", name="odd name??/")
    net.conv(3, 8, more="stride: 2", name="odd-name", bottom="data")
    keys = {"inElementType": 1, "inMean": "120 110 100", "inDataFormat": 1}
    assert deploy(net.config(sampleInData=write_pictures(8), **keys), "out").ok

    printed, outputs = built_and_run()

    found = np.array(re.findall(r"from (\S+) to (\S+),", printed), float).reshape(6, 2, 2)
    for place, output in enumerate(outputs):
        real = output.real().reshape(6, -1)
        assert real.min() < 0
        np.testing.assert_allclose(found[:, place].T, [real.min(1), real.max(1)], rtol=1e-4)
    assert "odd name??/:" in printed
    Path("fill.cpp").write_text(FILL)
    includes = ["-Iout/cpp", f"-I{STANDIN}/inc"]
    subprocess.run(["g++", "-std=c++11", *FLAGS, *includes, "fill.cpp", "-o", "fill"], check=True)
    picture = cv2.imread("pictures/00.png")
    filled = subprocess.run(["./fill"], input=picture.tobytes(), capture_output=True, check=True)
    assert filled.stdout == Path("net.input.y").read_bytes()[: picture.size]


@pytest.mark.parametrize(("model", "when"), [(host_before, "before"), (host_after, "after")])
def test_what_the_host_must_do_is_said(model, when):
    result = deploy(model().config(), "out")
    header = Path("out/cpp/model.h").read_text()
    assert f"host step(s) {when} the net" in header
    assert any(f"{when} the net" in line for line in result.left_for_cpp)
    assert ("kPicture" in header) == (when == "after")
