"""Every operation of the host has an ONNX form that gives its values."""

from dataclasses import asdict

import numpy as np
import onnx
import onnxruntime
import pytest

from ir.test_on_host import CASES as OPS
from tidl_proto.priors import PriorHead
from tidl_runtime import pointwise
from tidl_runtime.operations import FUNCTIONS, operation
from tidl_runtime.windows import Window
from tidl_sim.onnx_form.builder import Builder, Port
from tidl_sim.onnx_form.floats import Float
from tidl_sim.onnx_form.operations import FORMS, write_operation
from tidl_sim.ssd import Decoder

MAP = (4, 6, 8)
HALVING = asdict(Window((2, 2), (2, 2)))
UNEVEN = asdict(Window((3, 2), (2, 3), before=(3, -1), after=(-1, 1)))
HEADS = (
    PriorHead((5, 4), (30, 20), (6, 5), 0.5, (0.1, 0.1, 0.2, 0.2), ((14, 14), (18, 11))),
    PriorHead((2, 2), (30, 20), (15, 10), 0.5, (0.1, 0.1, 0.2, 0.2), ((20, 16),)),
)
WEIGHTS = np.random.default_rng(0).standard_normal((6, 2, 3, 2)).astype(np.float32)
UNEVEN_LAYER = {"weights": WEIGHTS, "bias": None, "groups": 2, "activation": "none"}


def case(kind, *shapes, **attributes):
    return kind, attributes, shapes or [MAP]


def detection(code_type, limit, eta, top_k, keep):
    decoder = Decoder(HEADS, 4, 1, code_type, 0.2, limit, eta, top_k, keep)
    return case("detection", (44 * 4,), (44 * 4,), planar=True, **decoder.attributes)


def term(kind, sources, arrays=None, **attributes):
    return {"kind": kind, "sources": sources, "attributes": attributes, "arrays": arrays or {}}


CASES = [
    *((*op.on_host(), shapes) for op, shapes in OPS),
    *(case(kind) for kind in pointwise.UNARY if kind not in ("clip", "filled")),
    *(case(kind, MAP, (4, 1, 8)) for kind in pointwise.BINARY),
    case("GELU", approximate=True),
    case("ELU", alpha=2.0, gain=1.5, width=2.0),
    case("swish", beta=1.7),
    case("clip", low=None, high=1.0),
    case("filled", value=np.array(2.5)),
    case("with array", function="difference", constant=np.ones((6, 1)), constant_first=True),
    case("where", MAP, MAP, (4, 1, 1)),
    case(
        "curve",
        terms=[
            term("tanh", [0]),
            term("with constant", [1], {"constant": [2]}, function="sum"),
            term("product", [0, 2]),
        ],
    ),
    case("convolution", window=UNEVEN, **UNEVEN_LAYER),
    case("deconvolution", window=UNEVEN, **UNEVEN_LAYER),
    case("matrix product", MAP, (4, 8, 3)),
    case("pool", window=UNEVEN, average=True, counted=[(3, 0), (0, 1)]),
    case("global pool", average=False, flat=False),
    case("map argmax", window=asdict(Window((3, 3), (2, 2), before=(1, 1)))),
    case("max unpooling", MAP, "places", window=HALVING, size=(12, 16)),
    case("scatter", MAP, "distinct", size=(9, 7)),
    *(case("reduce", function=name, axes=[0, 2]) for name in ("mean", "sum", "max", "min", "prod")),
    case("log-softmax", axis=2),
    case("mean of copies", counts=[1, 3]),
    case("L2 normalisation", axes=[0], epsilon=1e-6, least=4.0),
    case("local response normalisation", size=4, alpha=1, beta=0.75, k=1, across_channels=False),
    case("gather", indices=np.array([[3, 0], [-1, 1]]), axis=1),
    case("tile", repeats=[2, 1, 3]),
    case("constant", values=WEIGHTS),
    *(
        case("pad", amounts=[(0, 1), (7, 2), (0, 3)], mode=mode, value=np.array(1.5))
        for mode in ("constant", "edge", "reflect", "symmetric", "wrap")
    ),
    detection(2, 0.4, 1, -1, 200),
    detection(1, 0.3, 1, 9, 12),
    detection(3, 0.9, 0.8, 30, 60),
]


def values_for(shape, seed, rounded):
    random = np.random.default_rng(seed)
    if shape == "places":
        return random.integers(0, 4, (1, *MAP)).astype(np.float32)
    if shape == "distinct":
        return np.array([random.permutation(63)[:48] for _ in range(4)], "f4").reshape(1, *MAP)
    values = 3 * random.standard_normal((1, *shape), np.float32)
    return np.rint(values) if rounded else values


def test_every_operation_has_a_form_and_a_case():
    assert set(FORMS) == set(FUNCTIONS) == {kind for kind, _, _ in CASES}


@pytest.mark.parametrize(("kind", "attributes", "shapes"), CASES, ids=[own[0] for own in CASES])
def test_the_form_gives_the_operation_s_values(kind, attributes, shapes):
    # Whole numbers make ties and zeros, and are all that a whole quotient is given.
    rounded = kind in (*pointwise.TESTS, "where", "argmax", "window argmax", "map argmax", "sign")
    rounded |= kind == "whole quotient"
    inputs = [values_for(shape, seed, rounded) for seed, shape in enumerate(shapes)]
    graph = Builder()
    names = [graph.input(Port("x", np.float32, x.shape)) for x in inputs]
    given = [Float(graph, name, x.shape) for name, x in zip(names, inputs, strict=True)]

    y = write_operation(kind, attributes, given)

    graph.output(y.name, Port("y", np.float32, y.shape))
    model = graph.finish(kind)
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (found,) = session.run(None, dict(zip(names, inputs, strict=True)))
    wanted = operation(kind, attributes)(*inputs)
    assert found.shape == wanted.shape
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=2e-5)
