"""Other people's trained models and prototxts, as they published them."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from support import published
from support.common import assert_close, sqnr
from support.nhwc_nets import run_tflite, with_litert_s_pooling_winners
from support.onnx_net import run_onnx
from support.published import MODELS, config_for, facts
from support.runtimes import own_outputs, run_tensorflow_plainly
from tidl_importer import check_model, evaluate, import_model, run_model
from tidl_importer.frontends import load_model
from tidl_importer.frontends.model import InputSize
from tidl_importer.passes.schedule import legalise

# benchmarks/models.py imports these, which take too long here.
COSTLY = [
    "caffe/waifu2x_upconv7",
    "other/tflite_meet_segm_full",
    "other/tflite_hair_segmentation",
    "modern/yolov5n",
    "modern/nanodet",
    "modern/face_detection_full_range_sparse",
    "modern/pose_landmark_full",
]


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


@pytest.mark.parametrize("name", COSTLY)
def test_costly_model_passes_check(testdata, name):
    checked = check_model(config_for(testdata, name, None))
    assert published.stages_of(checked) == MODELS[name][0]
    assert checked.to_json()["device_share"] > 0.95


@pytest.mark.parametrize("name", [name for name in MODELS if name not in COSTLY])
def test_model_imports_whole_and_run_gives_its_own_outputs(testdata, name):
    photos = sorted((testdata / "data/imagenet").glob("*.jpg"))
    samples = published.write_list("samples.txt", photos[::125])
    new = published.write_list("new.txt", [testdata / "data/photos/astronaut.jpg", photos[1]])
    if "mnist" in name or "/lenet" in name:
        samples, digits, _ = published.mnist(testdata)
        (new := Path("new.y")).write_bytes(Path(digits).read_bytes()[: 3 * 28 * 28])
    elif "qr_detect" in name:
        samples, new, _ = published.qr_scenes(testdata, (8, 2))
    checked = check_model(config_for(testdata, name, None))
    result = import_model(config_for(testdata, name, samples))
    assert result.ok
    assert published.stages_of(checked) == published.stages_of(result) == MODELS[name][0]
    assert not result.manifest.left_for_host
    ours = run_model("net.tidl.json", new).outputs
    theirs = own_outputs(testdata, name, result.draft.job.contracts, new)
    if name.startswith("caffe"):
        if facts(testdata, name)["net"] != MODELS[name][1]:  # the deploy form has another name
            theirs = dict(zip(ours, theirs.values(), strict=True))
        # OpenCV has an order of its own.
        theirs = {key: theirs[key] for key in sorted(theirs, key=list(ours).index)}
    assert list(ours) == list(theirs)
    for key, values in ours.items():
        if values.shape[-1] != 7:  # boxes have a test of their own, below
            assert values.shape == np.shape(theirs[key])
            # BlazeFace's logits go down to hundreds, where a sigmoid sees no difference.
            lowest = -10 if key == "classificators" else None
            assert sqnr(*(np.clip(x, lowest, np.inf) for x in (values, theirs[key]))) > 10


@pytest.mark.parametrize(
    "name", ["caffe/cifar10_full_v1_everpeace", "other/onnx_ultraface_slim320"]
)
def test_without_the_host_a_model_imports_where_the_tool_says_to_cut(testdata, tidl, name):
    photos = sorted((testdata / "data/imagenet").glob("*.jpg"))
    samples = published.write_list("samples.txt", photos[::125])
    config = config_for(testdata, name, samples, hostLayers="none")
    refusal = tidl("import", config)
    assert refusal.status == 2
    assert "rule:" in refusal.err
    config.write_text(config.read_text() + refusal.err.splitlines()[-1])
    result = import_model(config)
    assert result.ok
    assert published.stages_of(result) == "D"
    assert result.manifest.left_for_host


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
