"""Each accuracy step earns its place on a small seeded net that has the trouble it addresses."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.caffe_net import CaffeNet, small_classifier
from support.common import pictures, simulated, sqnr
from support.onnx_net import OnnxNet
from tidl_importer import History, Machine, compare, import_model
from tidl_importer.config.steps import Step
from tidl_importer.ir.graph import Graph
from tidl_importer.quantise.fit.regression import refitted
from tidl_importer.quantise.fit.rows import Samples
from tidl_importer.quantise.observe.gradients import squared_gradients
from tidl_importer.quantise.plan import planner
from tidl_importer.quantise.plan.logits import best_window
from tidl_sim.ranges import FROZEN

EVERY_STEP = [step.value for step in Step]


def quality(net, frames=64, history=FROZEN, **keys):
    """In dB, on frames that calibration has not seen."""
    config, test = net.config(frames=frames, **keys), pictures(64, net.shape, seed=99)
    files = import_model(config).files
    runs = Machine.load(files["net"], files["params"]).stream([[test]], history)
    truth = net.runtime(test / 255) if isinstance(net, OnnxNet) else net.opencv(test / 255)
    return sqnr(next(runs).outputs[0].real(), truth)


def gain(step, net, others=(), **keys):
    """What a step adds to `others`."""
    rest = [name for name in EVERY_STEP if name not in others]
    with_step = quality(net, quantSkipSteps=" ".join(name for name in rest if name != step), **keys)
    return with_step - quality(net, quantSkipSteps=" ".join(rest), **keys)


def two_layers(relu=True, seed=0, side=12):
    net = CaffeNet((3, side, side), seed)
    net.conv(3, 16, name="first")
    if relu:
        net.add("ReLU")
    net.conv(16, 4, 1, name="second")
    return net, *net.weights["first"][1], *net.weights["second"][1]


def uneven_channels():
    net, first, bias, second, _ = two_layers()
    scale = np.geomspace(1, 100, 16).astype(np.float32)
    first *= scale[:, None, None, None]
    bias *= scale
    second /= scale[:, None, None]
    return net


def test_exact_biases_and_scales_beat_ti_s_truncated_ones():
    net = small_classifier()
    net.lines.pop()
    net.top = "logits"
    assert quality(net, quantSkipSteps=" ".join(EVERY_STEP)) > quality(net, quantMethod="ti") + 3


def test_equalisation():
    assert gain("equalise", uneven_channels()) > 12


def test_bias_correction():
    assert gain("bias", two_layers()[0], numParamBits=4) > 3


def test_rounding_with_feedback():
    assert gain("rounding", two_layers()[0], ["bias"], numParamBits=5) > 3


def test_offsets():
    net, _, bias, second, shift = two_layers(relu=False)
    bias += 20
    shift -= 20 * second.sum(axis=(1, 2, 3))
    assert gain("offsets", net, ["bias", "rounding"]) > 8


def test_ranges_chosen_by_error():
    net = CaffeNet((3, 12, 12))
    net.conv(3, 64, 5)
    net.weights[net.top][1][0][0, 0, 0, 0] = 0.9
    assert gain("ranges", net, ["bias"], numParamBits=4) > 2


def test_centred_logits():
    net = CaffeNet((3, 4, 4))
    net.dense(48, 10)
    weights, bias = net.weights[net.top][1]
    weights *= 4
    weights += 2
    bias -= 30
    net.add("Softmax")
    assert gain("logits", net, ["bias", "rounding"]) > 8


@pytest.mark.parametrize("classes", [2, 10])
def test_samples_that_leave_no_doubt_keep_room_for_frames_that_do(classes):
    random = np.random.default_rng(0)
    sure = 60 * np.eye(classes)[random.integers(0, classes, 64)] + random.normal(size=(64, classes))
    sure -= sure.mean(axis=1, keepdims=True)
    low, high = best_window(sure)
    doubtful = (sure + np.roll(sure, 1, axis=1)) / 2
    assert low < doubtful.max(axis=1).min()
    assert high > doubtful.max()


def test_the_window_leaves_out_logits_that_cannot_win():
    logits = np.random.default_rng(0).normal(0, 6, (64, 1000))
    low, high = best_window(logits)
    assert high - low < 0.6 * np.ptp(logits)
    assert (logits.clip(low, high).argmax(axis=1) == logits.argmax(axis=1)).all()


def bottleneck(seed=0):
    """Channels that are nearly alike, a residual sum of them, and readers of their differences."""
    net = OnnxNet((3, 12, 12), seed)
    net.conv(3, 16)
    hidden = net.add("Relu")
    alike = 1 + 0.1 * np.eye(6)
    apart = np.linalg.inv(alike)

    def write(source):
        return net.add("Conv", source, (alike @ net.normal(6, 16))[:, :, None, None])

    def read(source, kernel):
        weights = np.einsum("oihw,ij->ojhw", net.normal(16, 6, kernel, kernel), apart)
        net.add("Conv", source, weights, net.normal(16), pads=[kernel // 2] * 4)
        return net.add("Relu")

    trunk = write(hidden)
    read(net.add("Add", trunk, write(read(trunk, 1)), name="sum"), 3)
    return net


@pytest.mark.parametrize("seed", range(3))
def test_mixing(seed):
    assert gain("mixing", bottleneck(seed), [s for s in EVERY_STEP if s != "mixing"]) > 12


def test_mixed_tensors_decode_to_the_model_s_values_as_the_manual_says():
    net, frames = bottleneck(), pictures(4, (3, 12, 12), seed=99)
    config = net.config(frames=32)
    assert min(x.accumulated.sqnr for x in import_model(config).verdict.layers.values()) > 25
    assert compare(config).findings == []
    manifest = json.loads(Path("net.tidl.json").read_text())
    (tensor,) = next(layer["tensors"] for layer in manifest["layers"] if layer["name"] == "sum")
    (matrix,) = (m["matrix"] for m in manifest["mixings"] if tensor["data_id"] in m["data_ids"])
    stored = Machine.load("net.bin", "params.bin").run([frames]).tensors[tensor["data_id"]].data
    gains, offsets = (np.reshape(tensor[key] or 0, (-1, 1, 1)) for key in ("gain", "offset"))
    values = np.einsum("ij,njhw->nihw", matrix, stored * (255 / tensor["q"]) * gains + offsets)
    net.top = "sum"
    assert sqnr(values, net.runtime(frames / 255)) > 30


def test_a_layer_with_a_zero_weight_is_not_mixed():
    net, first, *_ = two_layers(relu=False)
    net.weights["second"][1][0][:] = np.eye(4, 16).reshape(4, 16, 1, 1) - 1 / 16
    first += 0.5
    assert import_model(net.config(frames=32)).manifest.mixings
    first[0, 0, 0, 0] = 0
    assert not import_model(net.config(frames=32)).manifest.mixings


def test_a_refit_makes_up_for_the_layer_before_it_but_does_not_fit_noise():
    random = np.random.default_rng(0)
    exact, weights = random.normal(0, 30, (1, 2048, 48)), random.normal(0, 20, (1, 48, 8))
    for read, least, most in (
        (exact * random.uniform(0.9, 1.1, 48), 0, 0.01),
        (exact + random.normal(0, 1, exact.shape), 0.99, 1.003),
    ):
        samples = Samples.of(read[:, :1024], exact[:, :1024] @ weights, 12, 16)
        before, after = (
            np.square(read @ w - exact @ weights)[:, 1024:].sum()
            for w in (weights, refitted(weights, samples, np.ones((1, 1, 8))))
        )
        assert least <= after / before < most


def test_a_deep_layer_with_few_rows_still_gets_error_feedback():
    net = CaffeNet((3, 8, 8))
    net.conv(3, 96)
    net.add("ReLU")
    net.conv(96, 32)
    assert gain("rounding", net, ["bias"], numParamBits=6, frames=32) > 2


def test_an_addend_s_range_leaves_out_what_the_relu_after_the_sum_removes():
    net = OnnxNet((3, 12, 12))
    trunk = net.conv(3, 4)
    net.conv(3, 8, source="data")
    net.add("Conv", net.add("Relu"), -30 * np.abs(net.normal(4, 8, 1, 1)), np.full(4, 0.5))
    net.add("Add", trunk, ...)
    net.add("Relu")
    result = import_model(net.config(frames=64))
    assert quality(net) > 32
    assert compare("convert.txt").findings == []
    assert any(tensor.floored for layer in result.manifest.layers for tensor in layer.tensors)


def test_a_step_that_hurts_on_held_out_frames_is_skipped(monkeypatch):
    net = two_layers()[0]
    monkeypatch.setattr(
        planner, "equalise", lambda _, floors, *__: np.r_[1, np.geomspace(1, 300, len(floors) - 1)]
    )
    assert import_model(net.config(frames=64)).binaries.quantised.skipped == [Step.EQUALISE]
    assert quality(net) > 35


@pytest.mark.parametrize("seed", range(4))
def test_one_sample_is_still_safe(seed):
    net = two_layers(seed=seed)[0]
    assert quality(net, frames=1) > max(quality(net, frames=1, quantMethod="ti"), 28)


def test_ours_beats_ti_s_method_when_the_board_moves_its_ranges():
    net = uneven_channels()
    assert quality(net, history=History()) > quality(net, history=History(), quantMethod="ti") + 6


def test_zero_weights_stay_zero():
    net, first, *_ = two_layers()
    first[np.random.default_rng(0).random(first.shape) < 0.7] = 0
    quantised = import_model(net.config(frames=64)).binaries.quantised
    p, stored = quantised.net.records[1].parameters, quantised.params[1].weights
    assert (stored[first.ravel() == 0] == p.zero_weight).all()
    assert p.kernel_type == 0


@pytest.mark.parametrize("method", ["accurate", "ti"])
def test_more_weight_bits_lose_less(method):
    net, found = two_layers()[0], []
    for bits in (4, 6, 8, 9, 12):
        found.append(quality(net, numParamBits=bits, quantMethod=method))
        machine = Machine.load("net.bin", "params.bin")
        assert machine.net.weight_bytes == 1 + (bits > 8)
        assert 2 ** (bits - 1) < machine.params[1].weights.max() < 2**bits
    assert 10 < found[0] < found[1] < min(found[2:])


def test_relu6_still_clips_after_equalisation():
    net = OnnxNet((3, 10, 10))
    scale = np.geomspace(0.5, 60, 12).reshape(-1, 1, 1, 1)
    net.add("Conv", ..., net.normal(12, 3, 3, 3) * scale)
    net.add("Clip", ..., 0.0, 6.0)
    net.conv(12, 4, (1, 1))
    assert quality(net) > 35


@pytest.mark.parametrize("scale", [1e-3, 1, 300])
def test_an_output_s_q_is_its_true_scale_and_inner_qs_stay_large(scale):
    net, first, bias, second, shift = two_layers()
    first *= 1e4
    bias *= 1e4
    second *= scale / 1e4
    shift *= scale
    layers = import_model(net.config()).manifest.layers
    frames = pictures(8, net.shape)
    values, truth = simulated(frames)[0].ravel(), net.opencv(frames / 255).ravel()
    assert values @ truth / (truth @ truth) == pytest.approx(1, abs=0.003)
    assert 1000 <= layers[1].tensors[0].q <= 64584


@pytest.mark.parametrize("scale", [0, 1e-3])
def test_a_sum_survives_a_branch_that_is_next_to_nothing(scale):
    net = OnnxNet()
    trunk = net.conv(3, 4)
    net.add("Add", trunk, net.add("Conv", trunk, scale * net.normal(4, 4, 1, 1)))
    assert quality(net) > 35


def test_prelu_slopes_above_one_are_not_clipped():
    net = OnnxNet()
    net.conv(3, 4)
    net.add("PRelu", ..., np.reshape([3.0, -2, 0.1, 0], (4, 1, 1)))
    assert quality(net) > 30


def test_an_output_near_the_limit_of_q_keeps_its_values():
    net = OnnxNet()
    net.add("Conv", ..., 3e-4 * net.normal(4, 3, 3, 3))
    assert quality(net) > 20


def test_frames_that_leave_a_layer_at_zero_do_not_set_its_range_by_ti_s_method():
    net = OnnxNet()
    net.add("Conv", ..., np.abs(net.normal(4, 3, 3, 3)) / 50)
    net.add("Relu")
    config, frames, nets = net.config(quantMethod="ti"), pictures(8, net.shape), []
    for samples in (frames, np.concatenate([frames, 0 * frames])):
        samples.tofile("own.y")
        nets.append(import_model(config, {"sampleInData": "own.y"}).binaries.quantised.net)
    assert nets[0].records[1].outputs[0].range == nets[1].records[1].outputs[0].range


def test_gradients_agree_with_finite_differences():
    legal = import_model(small_classifier().config(outDataNamesList="logits")).draft.lowered.graph
    frames, first = [pictures(1, (3, 12, 12)).astype(np.float32)], legal.nodes[1]
    signs = np.random.default_rng(0).integers(0, 2, (1, 5)) * 2 - 1

    def output(values):
        computed = {first: values}
        for node in legal.nodes[2:]:
            computed[node] = node.op.run(*(computed[source] for source in node.inputs))
        return float((computed[legal.nodes[-1]] * signs).sum())

    values = Graph.of([legal.outputs[0]._replace(node=first)]).run(*frames)[0]
    slopes = []
    for place in np.ndindex(12, 12):
        moved = values.copy()
        moved[0, 0, *place] += 1e-3
        slopes.append((output(moved) - output(values)) / 1e-3 * (values[0, 0, *place] > 0))
    found = squared_gradients(dict(legal.walk(frames)), {legal.nodes[-1]: signs.astype(np.float32)})
    assert found[first][0] == pytest.approx(np.square(slopes).sum(), rel=0.1)
