"""Copies that make up for each other, more ramps, and wide weights."""

import numpy as np
import pytest

from support.common import pictures, sqnr
from support.onnx_net import OnnxNet
from support.purchases import eve_ms, imported
from tidl_importer import Machine, compare, import_model
from tidl_importer.quantise.encoding import Copied
from tidl_importer.quantise.fit.curves import fitted_in_turn
from tidl_importer.quantise.fit.ramps import PLACES, Ramps
from tidl_importer.quantise.fit.rounding import Problem


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("depthwise", [False, True])
def test_the_mean_of_copies_has_finer_weights(seed, depthwise):
    random = np.random.default_rng(seed)
    copies = Copied(random.integers(1, 6, 12))
    wanted = random.uniform(-100, 100, (12, 9)).repeat(copies.counts, axis=0)
    weights = wanted[:, :, None] if depthwise else wanted.T[None]
    blank = np.zeros_like(weights[:, :1])
    rounded = Problem(weights, blank, (-128, 127), blank + 1, copies=copies).plain().weights
    rounded = rounded.mT.reshape(wanted.shape)
    assert (rounded == np.rint(rounded)).all()
    assert np.abs(rounded - wanted).max() <= 1.5
    assert (np.abs(copies.means(rounded) - wanted) <= 0.501 / copies.among[:, None]).all()


def test_the_mean_of_two_copies_follows_a_curve_more_closely():
    x = PLACES / 16 - 8
    table, shares = np.tile(30 * x / (1 + np.exp(-x)), (2, 1)), np.full((2, 256), 1 / 256)
    fit = fitted_in_turn(table.copy(), shares, 4, Copied(np.array([2])))
    made = np.einsum("ck,ckp->cp", fit.weights, Ramps(fit.slopes, fit.starts).values())
    assert (made.mean(axis=0) - table[0]).std() < 0.7 * (made[0] - table[0]).std()


def test_a_curve_whose_ramps_are_the_error_gets_more():
    net = OnnxNet((3, 16, 16))
    net.conv(3, 64, (5, 5), pads=[2] * 4)
    net.add("Relu")
    source = net.add("Conv", ..., net.normal(8, 64, 1, 1) * 12)
    net.add("Sub", net.add("Mul", source, net.add("Sigmoid")), net.add("Mul", source, 0.5))
    net.add("Tanh")
    net.conv(8, 8, (1, 1))
    _, *before = imported(net, quantTimeBudget=0)
    time = eve_ms()
    result, *after = imported(net)
    (bought,) = result.to_json()["bought"]
    assert min(bought["ramps"].values()) > 4
    assert any("more ramps" in line for part in result.sections() for line in part.lines)
    assert sqnr(*after) > sqnr(*before) + 2
    assert time < eve_ms() <= 1.25 * time
    assert compare("convert.txt").ok


def uneven_filters():
    """A ReLU6 fixes each channel's scale, so one steep filter leaves the others few levels."""
    net = OnnxNet((3, 16, 16))
    net.conv(3, 16, (3, 3), pads=[1] * 4)
    net.add("Relu")
    for _ in range(2):
        weights = net.normal(16, 1, 3, 3) * 8
        weights[0] *= 400
        net.add("Conv", ..., weights, np.full(16, 3.0), group=16, pads=[1] * 4)
        net.add("Clip", ..., 0.0, 6.0)
    net.conv(16, 8, (1, 1))
    return net


def test_wide_weights_are_bought_last_and_listed():
    net = uneven_filters()
    for keys in ({"quantTimeBudget": 0}, {"numParamBits": 8}):
        narrow = import_model(net.config(32, **keys))
        assert narrow.binaries.quantised.net.weight_bytes == 1
    result, values, truth = imported(net)
    assert result.ok
    assert [bought["weight_bits"] for bought in result.to_json()["bought"]] == [12]
    assert any("weights over 8 bits" in line for line in result.manifest.assumptions)
    assert sqnr(values, truth) > narrow.verdict.scores[0].sqnr + 2
    assert compare("convert.txt").ok


@pytest.mark.parametrize("shift", [16, 18, 24])
def test_wide_weights_give_the_same_bytes_whatever_the_shift(shift):
    imported(uneven_filters(), numParamBits=12)
    frames = [pictures(4, (3, 16, 16), seed=3)]
    assumed, other = (Machine.load("net.bin", "params.bin") for _ in range(2))
    for kernel in other.rescaling.values():
        kernel.shift = shift
    expected, found = (machine.run(frames).outputs[0].data for machine in (assumed, other))
    assert np.ptp(expected.astype(int)) > 100
    assert np.abs(found.astype(int) - expected).max() <= (shift > 20)
