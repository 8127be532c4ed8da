"""Other people's trained models and prototxts, as they published them."""

import cv2
import numpy as np
import pytest

from support import published
from support.common import assert_close, pictures
from support.nhwc_nets import run_tflite, with_litert_s_pooling_winners
from support.onnx_net import run_onnx
from support.published import CUT, MODELS, WHOLE, config_for, facts
from tidl_importer import check_model, evaluate, import_model
from tidl_importer.frontends import load_model
from tidl_importer.frontends.model import InputSize
from tidl_importer.passes.schedule import legalise
from tidl_proto.tensorflow import read_graph_def


def frame_for(testdata, name, shape):
    photo = "qr_synthetic.png" if "qr" in name else "astronaut.jpg"
    picture = cv2.resize(cv2.imread(str(testdata / "data/photos" / photo)), shape[:0:-1]).astype(
        np.float32
    )
    pre = facts(testdata, name)["pre"]
    scale = pre["scale"] if isinstance(pre, dict) else 1 if "resnet8" in name else 1 / 255
    planes = np.resize(picture.transpose(2, 0, 1), shape)
    return ((planes - 110 * (scale == 1)) * scale)[None].astype(np.float32)


def assert_same_outputs(ours, theirs):
    for values in ours:
        if values.shape[-1] == 7:  # boxes, which OpenCV orders by label and does not end
            rows = theirs[0].reshape(-1, 7)
            found = values[0][values[0, :, 0] >= 0]
            assert_close(found, rows[np.argsort(-rows[:, 2], kind="stable")][: len(found)])
            assert len(found) == np.count_nonzero(rows[:, 2]) > 0
        else:
            alike = (x for x in theirs if x.size == values.size)
            assert_close(values, min(alike, key=lambda x: np.abs(x.ravel() - values.ravel()).max()))


@pytest.mark.parametrize(
    "name", [name for name in MODELS if name.startswith("caffe") and "yolo" not in name]
)
def test_caffe_model_matches_opencv_before_and_after_legalising(testdata, name):
    known, folder = facts(testdata, name), testdata / name
    size = InputSize(*known["shape"][1:])
    graph = load_model(folder / MODELS[name][1], folder / known["weights"], size=size).graph
    frame = frame_for(testdata, name, graph.inputs[0].shape)
    net = cv2.dnn.readNetFromCaffe(str(folder / known["net"]), str(folder / known["weights"]))
    net.setInput(frame)
    theirs = net.forward(net.getUnconnectedOutLayersNames())
    legal, log = legalise(graph)
    assert all(rewrite.exact for rewrite in log)
    for ours in (graph, legal):
        assert_same_outputs(ours.run(frame), theirs)


def run_tensorflow_plainly(path, frame):
    """A loop over the graph in channels-last numpy, for operators that OpenCV lacks."""
    file = read_graph_def(path)

    def convolve(x, w, attributes, depthwise):
        (_, sh, sw, _), (kh, kw) = attributes["strides"], w.shape[:2]
        if attributes["padding"] == "SAME":
            totals = [
                max((-(-n // s) - 1) * s + k - n, 0)
                for n, s, k in zip(x.shape[1:3], (sh, sw), (kh, kw), strict=True)
            ]
            x = np.pad(x, [(0, 0), *((t // 2, t - t // 2) for t in totals), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(x, (kh, kw), (1, 2))[:, ::sh, ::sw]
        return np.einsum(
            "nhwcij,ijcm->nhwc" if depthwise else "nhwcij,ijco->nhwo", windows, w, optimize=True
        )

    def depth_to_space(x, block):
        n, h, w, _ = x.shape
        return (
            x.reshape(n, h, w, block, block, -1)
            .transpose(0, 1, 3, 2, 4, 5)
            .reshape(n, h * block, w * block, -1)
        )

    simple = {
        "Add": np.add, "BiasAdd": np.add, "Sub": np.subtract, "Mul": np.multiply, "Tanh": np.tanh,
        "Minimum": np.minimum, "Maximum": np.maximum, "Identity": np.asarray, "Cast": np.float64,
        "Transpose": np.transpose, "Relu": lambda x: x.clip(0), "Rsqrt": lambda x: x**-0.5,
    }  # fmt: skip
    values = file.constants | {next(iter(file.inputs)): frame.transpose(0, 2, 3, 1).astype(float)}
    for op in file.operators:
        inputs = [values[name] for name in op.inputs]
        if op.kind in simple:
            values[op.name] = simple[op.kind](*inputs)
        elif op.kind == "MirrorPad":
            values[op.name] = np.pad(*inputs, op.attributes["mode"].lower())
        elif op.kind == "DepthToSpace":
            values[op.name] = depth_to_space(*inputs, op.attributes["block_size"])
        else:
            values[op.name] = convolve(*inputs, op.attributes, op.kind != "Conv2D")
    return [values[name] for name in file.outputs]


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("other")])
def test_other_model_matches_an_independent_runtime(testdata, name):
    path, keys = testdata / name / facts(testdata, name)["file"], MODELS[name][2]
    graph = load_model(path, size=InputSize(None, keys.get("inHeight"), keys.get("inWidth"))).graph
    frame = frame_for(testdata, name, graph.inputs[0].shape)
    if "hair" in name:
        graph = with_litert_s_pooling_winners(graph, path, frame)
    run = {".onnx": run_onnx, ".pb": run_tensorflow_plainly, ".tflite": lambda *a: [run_tflite(*a)]}
    theirs = run[path.suffix](path, frame)
    assert_same_outputs(graph.run(frame), theirs)
    legal, log = legalise(graph)
    if all(rewrite.exact for rewrite in log):
        assert_same_outputs(legal.run(frame), theirs)


@pytest.mark.parametrize("name", MODELS)
def test_model_imports_whole_or_where_the_tool_says_to_cut(testdata, tidl, name):
    samples = published.write_list(
        "samples.txt", sorted((testdata / "data/imagenet").glob("*.jpg"))[::125]
    )
    if "mnist" in name or "/lenet" in name:
        samples = published.mnist(testdata)[0]
    elif "hair" in name:
        pictures(2, (4, 512, 512)).tofile(samples := "samples.y")
    config = config_for(testdata, name, samples)
    checked = check_model(config)
    assert checked.ok == (MODELS[name][0] == WHOLE)
    if not checked.ok:
        refusal = tidl("import", config)
        assert refusal.status == 2
        assert "rule:" in refusal.err
        assert bool(checked.refusal.cut) == (MODELS[name][0] == CUT)
        if not checked.refusal.cut:
            return
        config.write_text(config.read_text() + refusal.err.splitlines()[-1])
    result = import_model(config)
    assert result.ok
    assert bool(result.manifest.left_for_host) == (not checked.ok)


@pytest.mark.parametrize(
    ("name", "data", "in_float", "at_least"),
    [
        ("caffe/lenet_arm", published.mnist, 0.9916, 0.9866),
        ("caffe/cifar10_m4_arm", published.cifar, 0.7936, 0.7886),
        ("caffe/cifar10_quick_v1_ikkichung", published.cifar, 0.7572, 0.7522),
        ("caffe/resnet20_cifar10", published.cifar, 0.9228, 0.9178),
        ("other/tflite_resnet8_cifar10", published.cifar, 0.8776, 0.872),
        ("other/onnx_mnist", published.mnist, 0.989, 0.987),
    ],
)
def test_classifier_keeps_its_accuracy(testdata, name, data, in_float, at_least):
    samples, *test_set = data(testdata)
    config = config_for(testdata, name, samples)
    assert import_model(config).ok
    figures = evaluate(config, *test_set).scores[0].figures()
    assert figures["float_top1"] == pytest.approx(in_float, abs=3e-4)
    assert figures["top1"] >= at_least


def test_detector_finds_the_float_model_s_boxes(testdata):
    samples, scenes, _ = published.qr_scenes(testdata)
    config = config_for(testdata, "caffe/wechat_qr_detect", samples)
    assert import_model(config).ok
    figures = evaluate(config, scenes).scores[0].figures()
    assert figures["found"] == figures["float_boxes"] >= 6
    assert figures["least_iou"] >= 0.9


@pytest.mark.parametrize("part", range(4))
def test_every_published_prototxt_is_readable_given_an_input_shape(testdata, tidl, part):
    files = sorted((testdata / "prototxt").glob("*.prototxt"))
    assert len(files) == 83
    for file in files[part::4]:
        ran = tidl("check", file)
        assert ran.status in (0, 1) or "no input shape" in ran.err, ran.err
        assert (ran.status == 1) == ("rule:" in ran.out)
