"""Each op's own sign, routing and gradient agree with its values."""

import numpy as np
import pytest

from tidl_importer.device.limits import violations
from tidl_importer.device.records import RECORDS
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Graph, Node, Output
from tidl_importer.ir.routing import routed_from
from tidl_proto.net import LayerType
from tidl_runtime.windows import Window
from tidl_sim.kernels.table import KERNELS

MAP = (4, 6, 8)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


HALVING = ops.Pool(Window((2, 2), (2, 2)))
PADDED = Window((3, 3), before=(1, 1), after=(1, 1))
INNER = [
    (ops.Conv(normal(6, 2, 3, 3), normal(6), groups=2, window=PADDED, pool=HALVING), [MAP]),
    (ops.Conv.selecting(np.array([3, 0, 0]), 4), [MAP]),
    (ops.Deconv(normal(4, 1, 4, 4), groups=4, window=Window((4, 4), (2, 2))), [MAP]),
    (ops.Dense.of(normal(3, 5), normal(3)), [(5,)]),
    (ops.Affine.of(4, normal(4), normal(4, seed=1), slopes=0.2), [MAP]),
    *((ops.Eltwise(combine), [MAP, MAP, MAP]) for combine in ops.Combine),
    (ops.Eltwise(coefficients=(2, -1)), [MAP, MAP]),
    (HALVING, [MAP]),
    (ops.Pool(Window((2, 2), (2, 2)), average=True), [MAP]),
    (ops.GlobalPool(), [MAP]),
    (ops.GlobalPool(average=False, flat=True), [MAP]),
    (ops.Concat(), [MAP, (2, 6, 8)]),
    (ops.Slice(1, 3), [MAP]),
    (ops.flatten(MAP), [MAP]),
]


def node_of(op, shapes, signed=True):
    return Node("y", op, tuple(Node("x", ops.Input(shape, signed)) for shape in shapes))


def test_every_device_op_is_covered_here_or_is_an_end():
    ends = {ops.Input, ops.Softmax, ops.ArgMax, ops.Detection}
    assert {type(op) for op, _ in INNER} == set(RECORDS) - ends


def test_the_simulator_has_a_kernel_for_every_record_that_is_written():
    assert {kind for kind, _ in RECORDS.values()} - set(KERNELS) == {LayerType.Data}


@pytest.mark.parametrize(("op", "shapes"), INNER)
def test_gradients_match_finite_differences(op, shapes):
    inputs = [normal(2, *shape, seed=i) for i, shape in enumerate(shapes)]
    moves = [1e-3 * normal(*x.shape, seed=10 + i) for i, x in enumerate(inputs)]
    result = op.run(*inputs)
    direction = normal(*result.shape, seed=20)

    gradients = op.gradients(direction, result, *inputs)

    change = op.run(*map(np.add, inputs, moves)) - op.run(*map(np.subtract, inputs, moves))
    expected = sum((g * move).sum() for g, move in zip(gradients, moves, strict=True))
    assert (change * direction).sum() / 2 == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(("op", "shapes"), INNER)
def test_sign_and_routing_hold_on_values(op, shapes):
    inputs = [np.abs(normal(1, *shape, seed=i)) for i, shape in enumerate(shapes)]
    node, (result,) = node_of(op, shapes, signed=False), op.run(*inputs)

    assert node.signed or result.min() >= 0
    if (routed := routed_from(node)) is not None:
        (sources,) = np.concatenate(inputs, axis=1)
        assert all(np.isin(y, sources[i]).all() for y, i in zip(result, routed, strict=True))


@pytest.mark.parametrize("op", [ops.Clip(-1, 1), ops.EdgeScale(np.ones(6), np.ones(8))])
def test_an_op_with_no_record_is_a_violation(op):
    (found,) = violations(Graph.of([Output("y", node_of(op, [MAP]))]))
    assert type(op).__name__ in found.found
