"""Stages where they meet other features: TI's method, re-imports, refusals and the verdict."""

from pathlib import Path

import numpy as np
import pytest

from support.common import pictures, sqnr
from support.onnx_net import OnnxNet
from support.staged import host_after, host_between
from tidl_importer import check_model, import_model, run_model


def gated():
    net = OnnxNet()
    x = net.conv(3, 8)
    net.add("Mul", x, net.add("Sigmoid"))
    x = net.conv(8, 8)
    net.add("Mul", x, net.conv(8, 8, (1, 1)))
    net.conv(8, 8, (1, 1))
    return net


def test_ti_s_method_leaves_curves_and_products_to_the_host():
    net = gated()
    config = net.config(quantMethod="ti")
    checked, result = check_model(config), import_model(config)
    assert result.ok
    assert len(checked.draft.nets) == len(result.manifests) > 1
    frames = np.fromfile("samples.y", np.uint8).reshape(-1, *net.shape)
    assert sqnr(run_model(config, "samples.y").outputs[net.top], net.runtime(frames / 255)) > 15


def test_without_the_host_check_refuses_what_ti_s_method_cannot_do(tidl):
    config = gated().config(quantMethod="ti", hostLayers="none")
    checked, imported = tidl("check", config), tidl("import", config)
    assert (checked.status, imported.status) == (1, 2)
    for text in (checked.out, imported.err):
        assert all(x in text for x in ("is SiLU", "remove quantMethod", "hostLayers = none"))


def plain():
    net = OnnxNet()
    net.conv(3, 4)
    return net


@pytest.mark.parametrize("make", [host_between, host_after])
def test_an_import_of_fewer_stages_leaves_none_of_the_earlier_one_s_files(make):
    import_model(plain().config())
    Path("net.part3.bin").write_text("the user's")
    wanted = set(Path().iterdir())
    import_model(make().config())
    assert set(Path().iterdir()) > wanted
    import_model(plain().config())
    assert set(Path().iterdir()) == wanted


def test_a_model_imported_under_a_later_net_s_name_is_kept():
    import_model(host_between().config())
    import_model(plain().config(outputNetFile="net.part2.bin", outputParamsFile="other.bin"))
    import_model(plain().config())
    assert run_model("net.part2.tidl.json", "samples.y").outputs


def idle_scores():
    """Logits that vary widely, far below zero, and that have a few tenths of error."""
    net = OnnxNet()
    net.conv(3, 8)
    net.add("Relu")
    net.add("Conv", ..., 60 * net.normal(2, 8, 3, 3))
    highest = net.runtime(pictures(16, net.shape) / 255).max(axis=(0, 2, 3), keepdims=True)
    net.add("Sub", ..., highest + 25)
    net.add("Sigmoid")
    return net


def test_a_sigmoid_that_stays_near_zero_is_judged_by_its_logits():
    config = idle_scores().config(numParamBits=4)
    result = import_model(config)
    (score,) = result.verdict.scores
    assert score.sqnr < 10
    assert result.ok
    assert any("hardly moves" in warning for warning in result.warnings)
    for layer in result.verdict.layers.values():
        layer.accumulated.error_energy = layer.accumulated.reference_energy
    assert not result.verdict.ok
