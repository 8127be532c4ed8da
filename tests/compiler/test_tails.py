"""Last layers that go to the host, for their accuracy."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.common import assert_close, sqnr
from support.onnx_net import OnnxNet, run_onnx
from support.purchases import eve_ms, imported
from tidl_importer import compare, export_onnx, import_model, run_model


def places(result):
    return [stage["on"] for stage in result.to_json()["stages"]]


def backbone():
    net = OnnxNet((3, 16, 16))
    net.conv(3, 64, (5, 5), pads=[2] * 4)
    net.add("Relu")
    net.conv(64, 64, pads=[1] * 4)
    net.add("Relu")
    return net


def landmarks():
    """Places that move by a little, around means that are far apart."""
    net = backbone()
    net.conv(64, 16, (3, 3), strides=[2, 2])
    net.add("Relu")
    net.add("Conv", ..., net.normal(12, 16, 7, 7) * 20, np.linspace(20, 240, 12), name="places")
    return net


def mask():
    """Logits whose background goes down to hundreds."""
    net = backbone()
    net.conv(64, 8, (1, 1))
    net.add("Relu")
    net.add("Conv", ..., net.normal(1, 8, 1, 1) * 2000, name="centred")
    usual = np.quantile(net.runtime(np.random.default_rng(0).random((4, *net.shape))), 0.8)
    net.add("Sub", ..., float(usual))
    return net


def test_a_noisy_last_layer_moves_to_the_host_within_the_budget():
    net = landmarks()
    plain = import_model(net.config(32, quantTimeBudget=0))
    assert places(plain) == ["device"]
    time = plain.to_json()["estimate"]["eve_ms"]
    result, values, truth = imported(net)
    assert result.ok
    assert places(result) == ["device", "host"]
    (bought,) = result.to_json()["bought"]
    assert bought["host_layers"] == result.manifest.host_tail == ["places"]
    assert eve_ms() + result.manifest.purchase.host_milliseconds <= 1.25 * time
    assert np.abs(values - truth).max() < 0.5  # a byte of the device's output was worth 2
    assert compare("convert.txt").ok


def test_the_host_undoes_the_gains_of_what_it_reads():
    net = landmarks()
    result, values, truth = imported(net)
    steps = [step.operation for step in result.manifest.program.stages[-1].steps]
    assert steps[0] == "affine"
    assert "gain and offset" in result.manifest.outputs[0].description
    assert sqnr(values - truth.mean(axis=0), truth - truth.mean(axis=0)) > 20
    export_onnx("net.tidl.json", "whole.onnx", dequantised=True)
    frames = np.fromfile("new.y", np.uint8).reshape(-1, *net.shape)
    assert sqnr(run_onnx("whole.onnx", frames)[0], truth) > 40


@pytest.mark.parametrize(
    "keys", [{"hostLayers": "none"}, {"quantMethod": "ti"}, {"conv2dKernelType": "0 0 1"}]
)
def test_these_keys_keep_one_net(keys):
    assert places(import_model(landmarks().config(32, **keys))) == ["device"]


def test_a_net_that_is_good_enough_stays_one_net():
    net = backbone()
    net.conv(64, 2, (1, 1))
    assert places(import_model(net.config(32))) == ["device"]


def test_logits_with_no_sigmoid_keep_their_sign_and_their_size():
    result, values, truth = imported(mask())
    assert places(result) == ["device", "host"]
    assert truth.min() < -100
    assert sqnr(values, truth) > 25
    assert len(np.unique(values[np.abs(values) < 8])) > 30


def test_a_classifiers_last_layer_on_the_host_is_read_from_version_3():
    net = backbone()
    net.add("Flatten")
    net.add("Gemm", ..., net.normal(4, 64 * 256), np.full(4, 300.0), transB=1)
    _, values, _ = imported(net, task="classify")
    content = json.loads(Path("net.tidl.json").read_text())
    assert content.pop("host_tail")
    content["purchase"] = {"plain_milliseconds": 0.0, "noise_removed_db": 0.0}
    Path("net.tidl.json").write_text(json.dumps(content | {"version": 3, "scores_on_host": True}))
    assert compare("convert.txt").rows
    assert_close(run_model("net.tidl.json", "new.y").outputs[net.top], values)
