"""Mutations of our own files: every command ends with an exit code, never a traceback."""

import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.caffe_net import CaffeNet, small_classifier
from support.nhwc_nets import TensorFlowNet, TfliteNet
from support.onnx_net import OnnxNet
from tidl_importer import import_model, simulate

ROUNDS = int(os.environ.get("TIDL_FUZZ_ROUNDS", 40))
WORDS = [
    b"0",
    b"-1",
    b"1",
    b"2",
    b"3",
    b"7",
    b"99999",
    b"2147483647",
    b"1e99",
    b"nan",
    b"0.5",
    b"[]",
    b"null",
    b'"',
    b'""',
    b"{",
    b"}",
    b"\xff",
    b"x",
    b"",
]
NUMBERS = np.array([0, -1, 1, 2, 3, 7, 19, 64, 70000, 2**31 - 1, -(2**31)], "<i4")


def mutate_text(data, random):
    pieces = re.split(rb'([\w.+-]+|"[^"]*")', data)
    for _ in range(random.integers(1, 3)):
        numeric = [i for i, piece in enumerate(pieces) if piece[:1].isdigit()]
        place = (
            random.choice(numeric)
            if numeric and random.random() < 0.6
            else random.integers(len(pieces))
        )
        choices = WORDS if random.random() < 0.7 else pieces
        pieces[place] = choices[random.integers(len(choices))]
    return b"".join(pieces)


def mutate_bytes(data, random):
    changed = np.frombuffer(data, np.uint8).copy()
    places = random.integers(len(changed), size=random.integers(1, 4))
    changed[places] = random.choice(
        [0, 1, 2, 3, 127, 255, *random.integers(256, size=4)], len(places)
    )
    return changed[: random.integers(len(changed)) if random.random() < 0.1 else None].tobytes()


def mutate_words(data, random):
    words = np.frombuffer(data, "<i4").copy()
    places = random.choice(np.flatnonzero(words), random.integers(1, 3)) + random.choice([0, 0, 1])
    words[places] = random.choice(NUMBERS, len(places))
    return words.tobytes()


def fuzz(tidl, file, mutate, *commands):
    random, clean, statuses = np.random.default_rng(ROUNDS), Path(file).read_bytes(), set()
    for _ in range(ROUNDS):
        Path(file).write_bytes(mutate(clean, random))
        for command in commands:
            ran = tidl(*command.split())
            assert ran.status in (0, 1) or "error: " in ran.err
            statuses.add(ran.status)
    assert statuses <= {0, 1, 2}


@pytest.mark.parametrize(
    ("file", "mutate", "commands"),
    [
        ("convert.txt", mutate_text, ["import convert.txt"]),
        ("net.prototxt", mutate_text, ["check net.prototxt", "import convert.txt"]),
        ("net.caffemodel", mutate_bytes, ["import convert.txt"]),
        ("net.infer.txt", mutate_text, ["simulate net.infer.txt --set numFrames=2"]),
        (
            "net.tidl.json",
            mutate_text,
            ["viewer net.bin", "compare convert.txt", "report net.bin", "simulate net.infer.txt"],
        ),
        (
            "net.bin",
            mutate_words,
            [
                "viewer net.bin -p",
                "simulate net.infer.txt",
                "report net.bin",
                "compare convert.txt",
            ],
        ),
        ("params.bin", mutate_bytes, ["simulate net.infer.txt"]),
        (
            "trace_dump_1_4x4.bin",
            mutate_bytes,
            ["compare convert.txt --traces .", "compare . tempDir"],
        ),
        ("trace_dump_1_4x4.info", mutate_text, ["compare convert.txt --traces ."]),
    ],
)
def test_our_own_formats(tidl, file, mutate, commands):
    import_model(small_classifier((3, 4, 4)).config(frames=2, inMean=0, numParamBits=8, inWidth=4))
    simulate("net.infer.txt", {"enableTrace": 1})
    if file.endswith(("net.bin", "params.bin")):
        Path("net.tidl.json").unlink()
    fuzz(tidl, file, mutate, *commands)


def tiny_models():
    net = OnnxNet((1, 4, 4))
    net.conv(1, 1, (2, 2), pads=[1] * 4, strides=[1, 1])
    net.add("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    net.add("Resize", ..., "", [1.0, 1, 2, 2])
    net.add("Reshape", ..., [1, -1])
    net.add("Softmax", axis=1)
    frozen = TensorFlowNet((4, 4, 1))
    frozen.add("Conv2D", ..., np.ones((2, 2, 1, 1)), strides=[1] * 4, padding="SAME")
    frozen.add("Pad", ..., [[0, 0], [1, 1], [1, 1], [0, 0]])
    frozen.add("AvgPool", ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="SAME")
    frozen.add("Mean", ..., [1, 2])
    lite = TfliteNet((4, 4, 1))
    lite.add(
        "CONV_2D",
        ...,
        np.ones((1, 2, 2, 1)),
        np.ones(1),
        options="Conv2DOptions",
        StrideW=1,
        StrideH=1,
    )
    lite.add(
        "MAX_POOL_2D", options="Pool2DOptions", StrideW=2, StrideH=2, FilterWidth=2, FilterHeight=2
    )
    lite.add("RESHAPE", ..., [1, -1])
    return net.save(), frozen.save(), lite.save()


@pytest.mark.parametrize("index", range(3))
def test_the_front_ends(tidl, index):
    model = tiny_models()[index]
    config = CaffeNet((1, 4, 4)).config(frames=2, inputNetFile=model)
    fuzz(tidl, model, mutate_bytes, f"check {model}", f"import {config}")


INPUT = 'input: "a" input_dim: 1 input_dim: 3 input_dim: {0} input_dim: {0}\n'
LAYER = 'layer {{ name: "b" bottom: "a" top: "b" {} }}'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a { " * 50_000 + "} " * 50_000, "nested over 32"),
        ("#" * (5 << 20), "the limit for this kind of file"),
        (INPUT.format(2_000_000) + LAYER.format('type: "ReLU"'), "134,217,728 values"),
        (
            INPUT.format(9)
            + LAYER.format('type: "InnerProduct" inner_product_param { num_output: 2000000000 }'),
            "would need",
        ),
        (
            INPUT.format(9) + LAYER.format('type: "Upsample" upsample_param { scale: 1000000 }'),
            "scale of",
        ),
        (
            INPUT.format(9)
            + LAYER.format(
                'type: "Convolution" convolution_param { num_output: 1 kernel_size: 1 pad: 5000 }'
            ),
            "3x10009x10009",
        ),
    ],
    ids=lambda value: value[-24:],
)
def test_input_past_a_limit_is_refused_within_caps_on_memory_and_time(text, message):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    Path("net.prototxt").write_text(text)
    command = [Path(sys.executable).with_name("tidl"), "check", "net.prototxt"]
    ran = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, check=False)
    assert ran.returncode in (1, 2)
    assert message in ran.stdout + ran.stderr
    assert "Traceback" not in ran.stderr
