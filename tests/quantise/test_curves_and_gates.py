"""Activations and products that the device lacks, from ONNX to bytes, against ONNX Runtime."""

import numpy as np
import pytest

from support.common import assert_close, pictures, simulated, sqnr
from support.onnx_net import OnnxNet
from tidl_importer import History, InputError, Machine, import_model
from tidl_importer.device.limits import record_count, violations
from tidl_importer.ir import ops
from tidl_importer.passes.schedule import canonicalise, legalise
from tidl_sim.assumptions import assumptions_of


def silu(net):
    x = net.top
    return net.add("Mul", x, net.add("Sigmoid"))


def hard_swish(net):
    x = net.top
    net.add("Add", ..., 3.0)
    net.add("Mul", x, net.add("Clip", ..., 0.0, 6.0))
    return net.add("Div", ..., 6.0)


def gated_hard_swish(net):
    x = net.top
    return net.add("Mul", net.add("HardSigmoid", alpha=1 / 6), x)


def tanh_gelu(net):
    x = net.top
    net.add("Mul", x, net.add("Mul", x, x))
    net.add("Add", x, net.add("Mul", ..., 0.044715))
    net.add("Tanh", net.add("Mul", ..., (2 / np.pi) ** 0.5))
    return net.add("Mul", net.add("Add", ..., 1.0), net.add("Mul", x, 0.5))


def erf_gelu(net):
    x = net.top
    net.add("Add", net.add("Erf", net.add("Div", x, 2**0.5)), 1.0)
    return net.add("Mul", net.add("Mul", x, ...), 0.5)


def elu_by_choice(net):
    x = net.top
    negative = net.add("Sub", net.add("Exp"), 1.0)
    return net.add("Where", net.add("Greater", x, 0.0), x, negative)


def mish(net):
    x = net.top
    net.add("Log", net.add("Add", net.add("Exp"), 1.0))
    return net.add("Mul", x, net.add("Tanh"))


def sigmoid_by_exp(net):
    return net.add("Div", 1.0, net.add("Add", net.add("Exp", net.add("Neg")), 1.0))


SPELLINGS = [
    ("SiLU", silu),
    ("hard-swish", hard_swish),
    ("hard-swish", gated_hard_swish),
    ("hard-swish", lambda net: net.add("HardSwish")),
    ("GELU", tanh_gelu),
    ("GELU", erf_gelu),
    ("ELU", elu_by_choice),
    ("ELU", lambda net: net.add("Elu")),
    ("Mish", mish),
    ("an activation", sigmoid_by_exp),
    ("tanh", lambda net: net.add("Tanh")),
]


def widely_spread(channels=8, shape=(3, 8, 8)):
    """A first layer whose values reach well past any activation's bend."""
    net = OnnxNet(shape)
    weights = 6 * net.normal(channels, shape[0], 1, 1)
    net.add("Conv", ..., weights, net.normal(channels) - weights.sum(axis=(1, 2, 3)) / 2)
    return net


def imported(net, **keys):
    """The import, as one net, and its SQNR in dB on new frames."""
    result = import_model(net.config(frames=32, hostLayers="none", **keys))
    frames = pictures(16, net.shape, seed=99)
    assert result.ok
    return result, sqnr(simulated(frames)[0], net.runtime(frames / 255))


@pytest.mark.parametrize(("name", "spell"), SPELLINGS)
def test_any_spelling_becomes_one_curve_that_keeps_the_function(name, spell):
    net = widely_spread()
    spell(net)
    frames = pictures(2, net.shape) / 255

    graph, _ = canonicalise(net.graph())

    _, _, curve = graph.nodes
    assert curve.op.name == name
    assert_close(graph.run(frames)[0], net.runtime(frames))


@pytest.mark.parametrize(
    "spell",
    [
        lambda net: net.add("Exp"),
        lambda net: net.add("Log", net.add("Relu")),
        lambda net: net.add("Div", 1.0, ...),
        lambda net: net.add("Floor"),
        lambda net: net.add("Sign"),
        lambda net: net.add("Sin"),
        lambda net: net.add("Pow", ..., 3.0),
        lambda net: net.add("Sqrt", net.add("Relu")),
    ],
)
def test_what_ramps_cannot_follow_is_refused_by_the_device(spell):
    net = widely_spread()
    spell(net)
    assert violations(legalise(net.graph())[0])


def test_hard_sigmoid_stays_an_exact_clip():
    net = widely_spread()
    net.add("HardSigmoid")
    graph, log = legalise(net.graph())
    assert all(rewrite.exact for rewrite in log)
    assert not violations(graph)
    assert not any(isinstance(node.op, ops.Curve) for node in graph.nodes)


@pytest.mark.parametrize(
    ("spell", "channels", "bits"),
    [(silu, 8, 8), (hard_swish, 13, 8), (mish, 330, 8), (sigmoid_by_exp, 1, 8), (silu, 16, 12)],
)
def test_ramps_follow_an_activation(spell, channels, bits):
    net = widely_spread(channels)
    spell(net)
    net.conv(channels, 4, pads=[1] * 4)

    result, quality = imported(net, numParamBits=bits)

    lowered = result.draft.lowered
    assert quality > 27
    assert record_count(lowered.graph) == len(lowered.net.records)
    assert all(lowered.names)
    assert any(not rewrite.exact for rewrite in result.draft.rewrites)


def test_ramps_hold_while_the_board_moves_its_ranges():
    net = widely_spread()
    silu(net)
    net.conv(8, 4)
    imported(net)
    frames = pictures(24, net.shape, seed=3)

    (run,) = Machine.load("net.bin", "params.bin").stream([[frames]], History())

    assert sqnr(run.outputs[0].real(), net.runtime(frames / 255)) > 20


@pytest.mark.parametrize("pooled", [False, True])
def test_ramps_on_a_vector(pooled):
    net = widely_spread(shape=(3, 4, 4))
    if pooled:
        net.add("GlobalAveragePool")
    net.add("Flatten")
    for inputs, outputs in ((8 if pooled else 128, 21), (21, 10)):
        net.add("Gemm", ..., net.normal(outputs, inputs), net.normal(outputs), transB=1)
        net.add("Tanh")
    net.add("Gemm", ..., net.normal(5, 10), net.normal(5), transB=1)
    assert imported(net)[1] > 28


def excited(net, gate, by_vectors=False):
    x = net.top
    net.add("GlobalAveragePool")
    if by_vectors:
        net.add("Gemm", net.add("Flatten"), net.normal(4, 8), net.normal(4), transB=1)
        net.add("Gemm", silu(net), 4 * net.normal(8, 4), net.normal(8), transB=1)
        return net.add("Mul", x, net.add("Reshape", net.add(gate), np.array([1, 8, 1, 1])))
    net.conv(8, 4, (1, 1))
    net.add("Conv", net.add("Relu"), 4 * net.normal(8, 4, 1, 1), net.normal(8))
    return net.add("Mul", net.add(gate), x)


def spatial_gate(net):
    x = net.top
    net.conv(8, 1, pads=[1] * 4)
    return net.add("Mul", x, net.add("Sigmoid"))


def gated_linear_unit(net):
    x = net.top
    return net.add("Mul", net.add("Sigmoid", net.conv(8, 8, (1, 1))), net.conv(8, 8, (1, 1), x))


@pytest.mark.parametrize(
    ("gate", "size", "after"),
    [
        (lambda net: excited(net, "Sigmoid"), (7, 7), lambda net, x: net.conv(8, 4)),
        (lambda net: excited(net, "HardSigmoid"), (6, 20), lambda net, x: net.conv(8, 4)),
        (lambda net: excited(net, "Sigmoid", True), (5, 3), lambda net, x: net.add("Add", ..., x)),
        (lambda net: excited(net, "HardSigmoid", True), (4, 4), lambda net, x: None),
        (spatial_gate, (8, 8), lambda net, x: net.add("Concat", ..., x, axis=1)),
        (gated_linear_unit, (8, 8), lambda net, x: net.add("Clip", ..., 0.0, 6.0)),
        (gated_linear_unit, (8, 8), lambda net, x: net.add("GlobalAveragePool")),
    ],
)
def test_a_product_s_wrong_q_is_undone_whatever_reads_it(gate, size, after):
    net = widely_spread(shape=(3, *size))
    x = net.top
    gate(net)
    after(net, x)

    result, quality = imported(net)

    assert quality > 28
    assumed = {found.subject: found.rule for found in assumptions_of(result.binaries.quantised.net)}
    assert "frozen" in assumed["EltWise product"]


@pytest.mark.parametrize(("side", "records"), [(2, 1), (7, 4), (14, 5), (13, 5), (112, 8)])
def test_a_broadcast_takes_the_fewest_doublings_and_at_most_one_crop(side, records):
    net = widely_spread(shape=(3, side, side))
    x = net.top
    net.add("Add", x, net.add("GlobalMaxPool"))
    graph, _ = legalise(net.graph())
    assert sum("/repeat" in node.name for node in graph.nodes) == records


@pytest.mark.parametrize(("spell", "cause"), [(silu, "is SiLU"), (gated_linear_unit, "is sigmoid")])
def test_ti_s_method_says_what_it_cannot_do(spell, cause):
    net = widely_spread()
    spell(net)
    net.conv(8, 4)
    with pytest.raises(InputError, match=f"(?s){cause}.*remove quantMethod = ti"):
        import_model(net.config(quantMethod="ti", hostLayers="none"))
