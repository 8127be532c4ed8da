"""Every op's host form is plain data, and gives the op's own values."""

import json

import numpy as np
import pytest

from tidl_importer.ir import ops
from tidl_proto.priors import PriorHead
from tidl_runtime.operations import POINTWISE, operation
from tidl_runtime.windows import Window
from tidl_sim.ssd import Decoder

MAP = (4, 6, 8)
RELU, RELU6 = ops.Activation.RELU, ops.Activation.RELU6
PADDED = Window((3, 3), (2, 1), before=(1, 1), after=(1, 1))
DECODER = Decoder(
    (PriorHead((3, 2), (30, 20), (10, 10), 0.5, (0.1, 0.1, 0.2, 0.2), ((8, 8), (12, 6))),),
    *(3, 0, 2, 0.1, 0.5, 1, 20, 5),
)


def normal(*shape, seed=0):
    return 3 * np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def unary(kind, **attributes):
    return ops.HostOnly(kind, attributes), [MAP]


CASES = [
    (ops.Input((2, 6, 8)), [(1, 6, 8)]),
    (ops.Conv(normal(6, 2, 3, 3), normal(6), groups=2, window=PADDED, activation=RELU6), [MAP]),
    (ops.Conv(normal(4, 1, 3, 3), groups=4, window=PADDED, pool=ops.Pool(PADDED, True)), [MAP]),
    (ops.Deconv(normal(2, 4, 3, 3), normal(2), window=PADDED, activation=RELU), [MAP]),
    (ops.Dense.of(normal(3, 5), normal(3)), [(5,)]),
    (ops.Affine.of(4, normal(4), normal(4, seed=1), slopes=0.2), [MAP]),
    (ops.Affine.of(5, activation=RELU6), [(5,)]),
    *((ops.Eltwise(combine, activation=RELU), [MAP, MAP, MAP]) for combine in ops.Combine),
    (ops.Eltwise(coefficients=(2, -0.5)), [MAP, MAP]),
    (ops.Clip(), [MAP]),
    (ops.Clip(-1, 2, step=0.5, rounds=True), [MAP]),
    (ops.Pool(PADDED), [MAP]),
    (ops.Pool(PADDED, True, ((1, 1), (0, 0))), [MAP]),
    (ops.GlobalPool(flat=True), [MAP]),
    (ops.EdgeScale(normal(6), normal(8)), [MAP]),
    (ops.Resize(np.arange(12) / 2, np.arange(4) * 2), [MAP]),
    (ops.Concat(1), [MAP, (4, 2, 8)]),
    (ops.Slice(np.int64(1), 3, 2), [MAP]),
    (ops.flatten(MAP), [MAP]),
    (ops.Transpose((2, 0, 1)), [MAP]),
    (ops.Pad((1, -1), (0, 2)), [MAP]),
    (ops.Softmax(1), [MAP]),
    (ops.ArgMax(), [MAP]),
    (ops.Detection(DECODER), [(48,), (36,)]),
    (ops.Detection(DECODER, planar=True), [(48,), (36,)]),
    (ops.HostOnly("product"), [MAP, (4, 1, 1)]),
    (ops.HostOnly("window argmax", {"window": PADDED}, (4, 3, 8)), [MAP]),
    unary("local response normalisation", size=3, alpha=1, beta=0.75, k=2.0),
    unary("standardise", axes=[0], epsilon=1e-5),
    unary("with constant", function="greater", constant=normal(1, 4, 1, 1)),
    *(unary(kind) for kind in ("GELU", "Mish", "ELU", "hard-swish", "tanh")),
]


def through_json(attributes):
    arrays = {name: x for name, x in attributes.items() if isinstance(x, np.ndarray)}
    plain = {name: x for name, x in attributes.items() if name not in arrays}
    return json.loads(json.dumps(plain, allow_nan=False)) | arrays


@pytest.mark.parametrize(("op", "shapes"), CASES)
def test_the_stored_form_gives_the_same_values(op, shapes):
    inputs = [normal(2, *shape, seed=i) for i, shape in enumerate(shapes)]
    copies = [x.copy() for x in inputs]
    kind, attributes = op.on_host()

    result = operation(kind, through_json(attributes))(*inputs)

    assert (result.dtype, result.shape) == (np.float32, (2, *op.shape(*shapes)))
    assert np.array_equal(result, op.run(*inputs))
    assert all(map(np.array_equal, inputs, copies))


def test_pointwise_kinds_are_functions_of_one_tensor():
    assert {"sigmoid", "erf", "with constant"} <= POINTWISE
    assert POINTWISE.isdisjoint({"product", "with array", "softmax"})


WINDOW = ops.Pool(PADDED).on_host().attributes["window"]


@pytest.mark.parametrize(
    ("kind", "attributes", "cause"),
    [
        ("eval", {}, "no operation"),
        ("softmax", {}, '"axis" is missing'),
        ("softmax", {"axis": "1"}, "not a whole number"),
        ("softmax", {"axis": 7}, "do not suit its inputs"),
        ("tanh", {"out": None}, '"out" is unknown'),
        ("reduce", {"function": "median", "axes": [0]}, "not one of"),
        ("resize", {"rows": [0], "columns": [0]}, "not an array"),
        ("pool", {"window": WINDOW | {"stride": [0, 1]}, "average": True}, "below 1"),
        ("sum", {}, "cannot take 1 inputs"),
    ],
)
def test_bad_operations_are_named(kind, attributes, cause):
    with pytest.raises(ValueError, match=cause):
        operation(kind, attributes)(normal(1, *MAP))
