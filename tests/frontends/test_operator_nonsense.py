"""Every translator, given inputs and attributes at random, gives a result or a refusal."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from tidl_importer.frontends import onnx, tensorflow, tflite
from tidl_importer.frontends.model import InputSize
from tidl_importer.frontends.operators.call import Call
from tidl_importer.frontends.operators.ends import build
from tidl_proto.errors import InputError
from tidl_proto.operators import Operator, OperatorModel

ROUNDS = int(os.environ.get("TIDL_FUZZ_ROUNDS", 40))
NUMBERS = [0, 1, 1, 1, 2, 2, 3, 4, -1, -2, 9, 2**31 - 1, -(2**63), 2**63 - 1]
WORDS = ["SAME", "VALID", "EXPLICIT", "SAME_UPPER", "NCHW", "linear", "edge", "reflect", "?"]
INPUTS = [(1, 2, 4, 4), (1, 4, 4, 2), (2, 2, 4, 4), (1, 4), (1, 2, 4)]
SHAPES = [(), (1,), (2,), (2,), (4,), (4,), (8,), (0,), (2, 2), (4, 2), (2, 2, 2, 2), (2, 0, 1, 1)]


def pick(random, choices):
    return choices[random.integers(len(choices))]


def numbers(random, count):
    usual = random.random() < 0.7
    return [pick(random, NUMBERS[:6] if usual else NUMBERS) for _ in range(count)]


def constant(random):
    shape = pick(random, SHAPES)
    values = np.array(numbers(random, int(np.prod(shape))), np.int64).reshape(shape)
    dtype = pick(random, ["i8", "i8", "i8", "i4", "f4", "f4", "u1", "?"])
    return values.astype(dtype) * np.nan if random.random() < 0.02 else values.astype(dtype)


def attribute(random, like):
    """Usually of the type that the translator asks for."""
    kind = type(like) if random.random() < 0.95 else pick(random, [list, str, float, np.ndarray])
    if kind is list:
        return numbers(random, pick(random, [0, 1, 2, 2, 2, 4, 4, 8]))
    if kind is bytes:
        return np.array(numbers(random, pick(random, [1, 3, 5]))).astype("<i4").tobytes()
    makers = {
        str: lambda: pick(random, WORDS),
        float: lambda: pick(random, [0.0, 0.5, -1.0, 6.0, np.nan, np.inf]),
        np.ndarray: lambda: constant(random),
    }
    return makers[kind]() if kind in makers else numbers(random, 1)[0]


@pytest.mark.parametrize(
    "front_end", [onnx, tensorflow, tflite], ids=lambda module: module.__name__
)
def test_no_translator_crashes(front_end, monkeypatch):
    random, get, computed = np.random.default_rng(ROUNDS), Call.get, set()

    def invent(call, name, default):
        """Attributes are made up as the translator asks for them."""
        if name not in call.read and random.random() < 0.5:
            call.attributes[name] = attribute(random, default)
        return get(call, name, default)

    monkeypatch.setattr(Call, "get", invent)
    monkeypatch.setattr(Call, "require", invent)
    for kind in list(front_end.OPERATORS) * ROUNDS:
        file = OperatorModel(files=[Path("net")], opset=pick(random, [6, 10, 13, 19]))
        file.inputs, file.types = {"x": pick(random, INPUTS)}, {"x": "float32"}
        names = [f"c{index}" for index in range(pick(random, [0, 1, 1, 2, 2, 2, 3, 3, 4, 5]))]
        file.constants = {name: constant(random) for name in names}
        for index in range(len(names)):
            if random.random() < (0.1 if index else 0.7):
                names[index] = "x"
        file.outputs = ["y", "z"][: pick(random, [1, 1, 1, 2])]
        file.operators = [Operator("layer", kind, names, file.outputs)]
        with suppress(InputError):
            graph = build(file, front_end.DIALECT, InputSize()).graph
            if not any(not node.has_known_shape or node.size > 10_000 for node in graph.nodes):
                graph.run(*(np.ones((1, *node.shape)) for node in graph.inputs))
                computed.add(kind)
    assert len(computed) > len(front_end.OPERATORS) / 3
