"""Accuracy that is bought with board time, and bytes that are spent on what is read."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.common import assert_close, sqnr
from support.onnx_net import OnnxNet
from support.purchases import eve_ms, imported
from tidl_importer import InputError, compare, import_model, run_model, view_net
from tidl_importer.device.limits import violations
from tidl_importer.device.lowering import lower
from tidl_importer.ir import ops
from tidl_importer.passes.schedule import legalise
from tidl_importer.progress import silent
from tidl_importer.quantise.buy.lanes import FIXED, lanes_of
from tidl_importer.quantise.buy.widen import Extras, widened
from tidl_importer.quantise.observe.headroom import with_headroom
from tidl_importer.quantise.observe.statistics import observe


def every_kind_of_layer(seed):
    net = OnnxNet((3, 16, 16), seed)
    net.conv(3, 16, pads=[1] * 4)
    skip = net.add("Relu")
    net.conv(16, 16, group=16, pads=[1] * 4)
    net.add("HardSwish")
    net.conv(16, 16, (1, 1))
    net.add("Add", ..., skip)
    whole = net.add("MaxPool", kernel_shape=[3, 3], strides=[2, 2])
    net.add("GlobalAveragePool")
    net.conv(16, 16, (1, 1))
    net.add("Sigmoid")
    gated = net.add("Mul", whole, ...)
    halves = [net.add("Slice", gated, [a], [a + 8], [1]) for a in (0, 8)]
    net.add("Concat", net.conv(8, 8, (1, 1), halves[0]), halves[1], axis=1)
    net.add("Gather", ..., net.random.permutation(16), axis=1)
    net.add("PRelu", ..., net.random.uniform(0, 0.5, (16, 1, 1)))
    net.add("GlobalAveragePool")
    net.add("Flatten")
    net.add("MatMul", ..., net.normal(16, 10))
    return net


@pytest.mark.parametrize("seed", range(4))
def test_copies_of_any_lanes_keep_the_function(seed):
    net = every_kind_of_layer(seed)
    graph, frames = legalise(net.graph())[0], net.normal(2, *net.shape) * 20
    assert not violations(graph)
    lanes = lanes_of(graph)
    counts = net.random.integers(1, 4, max(own.max() for own in lanes.values()) + 1)
    counts[FIXED] = 1
    copies = {node: counts[own] for node, own in lanes.items()}
    wide, twins = widened(lower(graph), Extras(copies, {}))
    assert sum(twin.size > node.size for node, twin in twins.items()) > len(twins) / 2
    assert_close(wide.graph.run(frames)[0], net.runtime(frames.astype(np.float32)))


def noisy_bottleneck():
    """A heavy layer, then a cheap tensor with rare peaks, of which only the small values count."""
    net = OnnxNet((3, 16, 16))
    net.conv(3, 64, (5, 5))
    net.add("Conv", ..., net.normal(8, 64, 1, 1))
    net.add("Relu")
    net.add(
        "Conv", ..., np.eye(8).reshape(8, 8, 1, 1) * 200 + net.normal(8, 8, 1, 1), net.normal(8)
    )
    net.add("Clip", ..., 0.0, 6.0)
    net.conv(8, 4, (1, 1))
    return net


def test_time_buys_accuracy_within_its_budget():
    net = noisy_bottleneck()
    plain, *before = imported(net, quantTimeBudget=0)
    time = eve_ms()
    assert plain.to_json()["bought"] == []
    bought, *after = imported(net, quantTimeBudget="60%")
    assert sqnr(*after) > sqnr(*before) + 2
    assert time < eve_ms() <= 1.6 * time
    assert len(bought.manifest.layers) == len(plain.manifest.layers)
    (purchase,) = bought.to_json()["bought"]
    assert purchase["plain_ms"] + purchase["added_ms"] == pytest.approx(eve_ms(), abs=0.002)
    assert view_net("net.bin").to_json()["bought"] == [purchase]
    layers = json.loads(Path("net.tidl.json").read_text())["layers"]
    assert any(tensor["copies"] for layer in layers for tensor in layer["tensors"])
    compared = compare("convert.txt")
    assert compared.ok
    assert len(compared.rows) >= len(layers) - 2


def test_a_clean_net_buys_nothing():
    net = OnnxNet()
    net.conv(3, 8)
    net.add("Relu")
    net.conv(8, 8)
    assert import_model(net.config(32)).to_json()["bought"] == []


@pytest.mark.parametrize("budget", ["-1", "0.25", "much", "5000"])
def test_a_budget_that_is_no_percentage_is_refused(budget):
    net = OnnxNet()
    net.conv(3, 8)
    with pytest.raises(InputError, match="quantTimeBudget"):
        import_model(net.config(quantTimeBudget=budget))


def test_logits_that_a_host_sigmoid_reads_get_a_fine_step():
    net = OnnxNet((3, 16, 16))
    net.add("Conv", ..., net.normal(2, 3, 3, 3) * 400)
    net.add("Reshape", ..., np.array([1, -1]))
    net.add("Sigmoid")
    result, values, truth = imported(net)
    assert result.ok
    assert 255 / result.manifest.outputs[0].q < 0.1
    assert np.abs(values - truth).mean() < 0.01


def test_the_host_averages_copies_of_a_noisy_output():
    net = OnnxNet((3, 16, 16))
    net.conv(3, 64, (5, 5))
    net.add("Relu")
    net.add("Conv", ..., net.normal(2, 64, 1, 1), [40.0, 0.0])
    net.add("LRN", size=3, alpha=1e-6)
    _, *before = imported(net, quantTimeBudget=0)
    result, *after = imported(net)
    assert result.manifest.outputs[0].shape[0] > 2
    assert sqnr(*after) > sqnr(*before) + 6
    assert_close(run_model("net.tidl.json", "new.y").outputs[net.top], after[0])


def test_a_classifier_with_no_softmax_keeps_its_classes():
    net = OnnxNet((3, 16, 16))
    net.conv(3, 32, (5, 5), strides=[2, 2])
    net.add("Relu")
    net.add("Flatten")
    net.add("Gemm", ..., net.normal(20, 32 * 36) * 8, np.full(20, 300.0), transB=1)
    result, values, truth = imported(net, task="classify")
    assert [stage["on"] for stage in result.to_json()["stages"]] == ["device", "host"]
    assert (values.argmax(axis=1) == truth.argmax(axis=1)).mean() >= 15 / 16
    assert np.abs(values - truth).max() < 0.3
    assert len(import_model("convert.txt", {"quantTimeBudget": 0}).manifest.stages) == 1
    assert compare("convert.txt").rows  # the binaries decide the stages, whatever the config says


def test_a_detector_with_silu_has_room_for_peaks_beyond_its_samples():
    net = OnnxNet((3, 4, 4))
    source = net.add("Conv", ..., net.normal(32, 3, 4, 4) * 8)
    net.add("Mul", source, net.add("Sigmoid"))
    net.conv(32, 8, (1, 1))
    graph, frames = legalise(net.graph())[0], net.random.standard_t(2, (32, *net.shape))
    seen = observe(graph, lambda some: [frames[list(some)]], 32, 32, 0, silent).everything
    (curve,) = (node for node in seen if isinstance(node.op, ops.Curve))
    new = curve.op.run(curve.input.op.run(net.random.standard_t(2, (256, *net.shape)).astype("f")))
    before, after = (
        (new[:, :, 0, 0] > own[curve].highs[0]).mean() for own in (seen, with_headroom(seen))
    )
    assert after < 0.6 * before
