"""OK means that what the application receives is right, in every part."""

from pathlib import Path

import numpy as np
import pytest

from support.caffe_net import small_classifier
from support.common import pictures, simulated
from support.onnx_net import OnnxNet
from tidl_importer import compare, evaluate, import_model
from tidl_importer.diagnose.findings import Fault
from tidl_importer.verify.scores import Values
from tidl_importer.verify.trials import choose_trials


def features():
    net = OnnxNet()
    net.conv(3, 8, strides=[2, 2])
    net.add("Relu")
    return net, net.add("Flatten")


def head(net, source, spread, level):
    weights = net.normal(len(level), 72) * np.reshape(spread, (-1, 1))
    return net.add("Gemm", source, weights, np.array(level, float), transB=1)


def score_beside_boxes(net, source):
    head(net, source, [50, 50, 50, 50, 0.3], [100, 100, 100, 100, 0.5])


def joined_heads(net, source):
    boxes, score = head(net, source, 50, [100] * 40), head(net, source, 0.3, [0.5])
    net.add("Concat", boxes, score, axis=1)


def high_levels(net, source):
    head(net, source, 5, [900, 1000, 1100])


@pytest.mark.parametrize(
    ("end", "lost"), [(score_beside_boxes, [4]), (joined_heads, [40]), (high_levels, [0, 1, 2])]
)
def test_a_part_that_a_byte_cannot_hold_fails_the_import_and_is_named(tidl, end, lost):
    net, source = features()
    end(net, source)
    ran = tidl("import", net.config(hostLayers="none"))
    assert (ran.status, Path("net.bin").exists()) == (1, False)
    assert f"FAILED: {net.top} loses value" in ran.out
    assert import_model("convert.txt").to_json()["agreement"][net.top]["lost_parts"] == lost


def test_the_same_heads_pass_as_outputs_of_their_own():
    net, source = features()
    joined_heads(net, source)
    assert import_model(net.config(outDataNamesList="gemm3 gemm4")).ok


def test_flips_are_counted_on_the_output_bytes():
    net, source = features()
    logits = head(net, source, 1, [0] * 3000)
    net.add("Softmax")
    result = import_model(net.config(frames=32))
    (failure,) = result.verdict.failures
    assert failure.remedy.endswith(f"outDataNamesList = {logits}")
    frames = pictures(32, net.shape)
    answers = simulated(frames, result.files["net"], result.files["params"])[0].reshape(32, -1)
    flips = np.mean(answers.argmax(axis=1) != net.runtime(frames / 255).argmax(axis=1))
    assert evaluate("convert.txt", "samples.y").scores[0].figures()["flips"] == flips > 0.5
    assert import_model("convert.txt", {"outDataNamesList": logits}).ok


def test_coordinates_are_not_scored_as_classes():
    net, source = features()
    head(net, source, 60, np.linspace(40, 150, 200))
    result = import_model(net.config())
    assert result.ok
    assert "flips" not in result.to_json()["agreement"][net.top]


@pytest.mark.parametrize(("total", "fitted"), [(1, 1), (20, 20), (300, 128), (40, 0)])
def test_half_of_the_frames_were_not_fitted_on(total, fitted):
    trials = choose_trials(total, 64, range(fitted))
    assert len(set(trials)) == len(trials)
    assert sum(trial.unseen for trial in trials) >= 32
    assert sum(trial.view > 0 for trial in trials) >= 16
    assert all(trial.unseen == (trial.view > 0 or trial.sample >= fitted) for trial in trials)


def test_one_sample_is_judged_on_many_frames():
    assert import_model(small_classifier().config(frames=1)).to_json()["frames_unseen"] >= 32


def test_a_net_that_is_right_only_on_its_samples_fails():
    net = OnnxNet()
    net.add("Conv", ..., net.normal(4, 3, 3, 3))
    config = net.config(quantMethod="ti")
    (pictures(16, net.shape) // 8).tofile("samples.y")
    result = import_model(config)
    assert not result.ok
    rejected = {"outputNetFile": result.files["net"], "outputParamsFile": result.files["params"]}
    assert evaluate(config, "samples.y", overrides=rejected).scores[0].figures()["sqnr_db"] > 20


def test_errors_that_add_up_blame_neither_a_layer_nor_the_samples():
    net = OnnxNet((8, 4, 4))
    for _ in range(40):
        net.add("Conv", ..., np.linalg.qr(net.normal(8, 8))[0].reshape(8, 8, 1, 1))
    result = compare(net.config(quantMethod="ti", numParamBits=4, frames=32))
    assert result.first_difference == net.top
    assert [finding.fault for finding in result.findings] == [Fault.BUILD_UP]


@pytest.mark.parametrize(("small", "lost"), [("depths", 0), ("scores", 20)])
def test_the_least_of_many_values_pass_and_another_kind_does_not(small, lost):
    random = np.random.default_rng(0)
    truth = random.uniform(40, 180, 400) + random.normal(0, 5, (32, 400))
    if small == "depths":
        truth[:, ::4] = random.normal(0, 6, 100) + random.normal(0, 0.7, (32, 100))
    else:
        truth[:, ::20] = random.uniform(0.3, 0.7, (32, 20))
    score = Values("points", [400], varied=True)
    score.add(np.rint(truth / 1.5) * 1.5, truth, [])
    assert len(score.figures().get("lost_parts", [])) == lost


def test_nearly_dead_channels_of_a_feature_map_do_not_fail_it():
    truth = np.random.default_rng(0).normal(0, 20, (16, 16, 4, 4)).clip(0)
    truth[:, 0] = truth[:, 0] / 200 + 0.05
    score = Values("features", [16], varied=True)
    score.add(np.rint(truth * 3) / 3, truth, [])
    assert score.failures() == []


def test_evaluate_scores_the_samples_that_were_asked_for():
    config = small_classifier().config()
    import_model(config)
    pictures(4, (3, 12, 12), seed=5).tofile("other.y")
    for keys in ({"sampleInData": "other.y"}, {"numSampleInData": 2}):
        assert "imported in memory" in evaluate(config, "samples.y", overrides=keys).notes[0]
    assert evaluate(config, "other.y", overrides={"sampleInData": "samples.y"}).notes == []


@pytest.mark.parametrize(
    "keys",
    [{"inMean": 33}, {"inScale": 0}, {"inResizeType": 2}, {"sampleCrops": 2}, {"inWidth": 13}],
)
def test_check_and_import_agree(tidl, keys):
    config = small_classifier().config(**keys)
    checked, imported = (tidl(command, config, "--json") for command in ("check", "import"))
    assert (checked.status, checked.err) == (imported.status, imported.err)
    records = (
        [(layer["name"], layer["type"]) for layer in ran.json.get("layers", [])]
        for ran in (checked, imported)
    )
    assert next(records) == next(records)


def test_a_report_overwrites_no_other_file_and_ignores_no_option(tidl):
    import_model(config := small_classifier().config())
    before = Path("net.infer.txt").read_bytes()
    for arguments in (
        [config, "-o", "net.infer.txt"],
        ["net.bin", "-o", "net.infer.txt"],
        [config, "--params", "params.bin"],
        ["net.bin", "--set", "inScale=1"],
    ):
        assert tidl("report", *arguments).status == 2
    assert Path("net.infer.txt").read_bytes() == before
