"""The mean, scale, sign and colour order are stated, recorded or evident, and never guessed."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from support import published
from support.caffe_net import CaffeNet, small_classifier
from support.common import pictures, simulated, sqnr
from support.onnx_net import OnnxNet
from tidl_importer import InputError, check_model, import_model
from tidl_importer.compiler.job import read_job
from tidl_importer.config.settings import Settings
from tidl_importer.progress import silent
from tidl_proto import caffe

MOBILENET = "other/tflite_mobilenet025_128_imagenet"
BARE = {"inElementType": None, "inScale": None, "inMean": None, "inDataFormat": None}
SHAPE = (3, 12, 12)


def opened(config, **keys):
    """The contract and the warnings, without the cost of quantising."""
    job = read_job(Settings.read(config, keys), silent)
    with job.open_samples(silent) as samples:
        return job.contracts[0], job.warnings + samples.warnings


def as_pictures(frames):
    Path("pictures").mkdir()
    for index, frame in enumerate(frames):
        cv2.imwrite(f"pictures/{index}.png", frame[::-1].transpose(1, 2, 0))
    return "pictures"


def convolution():
    net = OnnxNet(SHAPE)
    net.conv(3, 4, pads=[1] * 4)
    return net


@pytest.mark.parametrize(
    "keys", [{}, {"preProcType": 4}, {"preProcType": 2, "inMean": 128}, {"inScale": 127.5}]
)
@pytest.mark.parametrize("there", [True, False])
def test_a_scale_is_never_guessed(testdata, keys, there):
    samples = testdata / "data/photos/astronaut.jpg" if there else "absent.jpg"
    config = published.config_for(testdata, MOBILENET, samples, **BARE | keys)
    with pytest.raises(InputError, match=r"(?s)inScale .*1/255.*1/127\.5.*inScale = 1$"):
        (import_model if there else check_model)(config)


@pytest.mark.parametrize(
    ("name", "samples", "keys"),
    [
        (MOBILENET, "data/photos/astronaut.jpg", {"preProcType": 2, "inElementType": 1}),
        ("other/tf_mnet_arm", "data/photos/astronaut.jpg", {"preProcType": 5}),
        (
            "other/tf_mnet_arm",
            "ti/test/testvecs/input/preproc_2_224x224.y",
            {"inWidth": 224, "inHeight": 224},
        ),
    ],
)
def test_ti_s_forms_keep_ti_s_scale(testdata, name, samples, keys):
    contract, _ = opened(published.config_for(testdata, name, testdata / samples, **BARE | keys))
    assert (contract.signed, contract.q, contract.scale.item()) == (True, 32640, 1 / 128)


@pytest.mark.parametrize(
    "steps", [[("Div", 255.0)], [("Sub", 120.0)], [("Mul", 0.5), ("Mul", 0.1)]]
)
def test_a_model_that_prepares_its_own_pixels_needs_no_key(steps):
    net = OnnxNet(SHAPE)
    for kind, value in steps:
        net.add(kind, ..., value)
    net.conv(3, 4)
    frames = pictures(16, SHAPE)
    assert import_model(net.config(sampleInData=as_pictures(frames), **BARE)).ok
    assert sqnr(simulated(frames)[0], net.runtime(frames)) > 30


def test_a_mean_for_0_to_1_is_given_back_in_pixel_units():
    with pytest.raises(InputError, match=r"write inMean = 127\.5"):
        opened(convolution().config(inMean=0.5))


def test_a_dark_mean_clamps_no_pixel():
    net, frames = convolution(), pictures(16, SHAPE)
    config = net.config(sampleInData=as_pictures(frames), inElementType=None, inMean=33)
    assert import_model(config).ok
    assert sqnr(simulated(frames)[0], net.runtime((frames - 33.0) / 255)) > 35
    assert opened(config, preProcType=5)[0].signed
    assert opened(config, inElementType=1)[0].signed


def test_a_mean_file_is_honoured_for_onnx():
    net, frames, mean = convolution(), pictures(16, SHAPE), pictures(1, SHAPE, 3)[0] // 8 + 112
    config = net.config(sampleInData=as_pictures(frames), inElementType=1, inMeanFile="mean.blob")
    with pytest.raises(InputError, match=r"mean\.blob"):
        import_model(config)
    blob = caffe._classes()["Blob"](
        num=1, channels=3, height=12, width=12, data=mean.ravel().tolist()
    )
    Path("mean.blob").write_bytes(blob.SerializeToString())
    assert import_model(config).ok
    fed = (frames.astype(int) - mean).clip(-128, 127).astype(np.int8)
    assert Path("net.input.y").read_bytes() == fed.tobytes()
    assert sqnr(simulated(fed)[0], net.runtime(fed / 255)) > 35


@pytest.mark.parametrize(
    ("spoil", "keys", "words"),
    [
        (lambda x: x // 128, {}, "tiny range"),
        (lambda x: x.transpose(0, 2, 3, 1), {}, "interleaved"),
        (lambda x: np.float32(x / 255), {}, "float32"),
        (lambda x: np.float32(x), {}, "float32"),
        (lambda x: np.float16(x / 127.5 - 1), {}, "float16"),
        (lambda x: x / 255, {}, "float64"),
        (lambda x: np.int64(x), {}, "int64"),
        (lambda x: x, {"inElementType": 1}, "look like unsigned"),
        (lambda x: x - np.uint8(128), {}, "look like signed"),
        (lambda x: x // 2, {"inElementType": None, "inMean": 60}, "inElementType is not set"),
    ],
)
def test_misread_raw_samples_stop_the_import(spoil, keys, words):
    config = convolution().config(**keys)
    spoil(pictures(16, SHAPE)).tofile("samples.y")
    with pytest.raises(InputError, match=words):
        import_model(config)
    assert opened(config, sampleChecks=0)[0].shape == SHAPE


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x, []),
        (lambda x: x // 2, ["the samples are dark"]),
        (lambda x: x // 16 + 54, ["the samples are dark"]),
        (lambda x: x[:, :1].repeat(3, axis=1), ["the samples are grey"]),
    ],
)
def test_unusual_samples_are_named(change, words):
    config = convolution().config()
    change(pictures(16, SHAPE)).tofile("samples.y")
    assert [warning[:20] for warning in opened(config)[1]] == words


def cifar_samples(testdata, form):
    with np.load(testdata / "data/cifar10/train256.npz") as data:
        images, labels = data["images"][:64], data["labels"]
    names = (testdata / "data/cifar10/classes.txt").read_text().split()
    lines = []
    for index, image in enumerate(images):
        path = Path("classes", names[labels[index]], f"{index}.bmp")
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), image[::-1].transpose(1, 2, 0))
        lines.append(f"{path} {labels[index]}" if form == "labelled" else path)
    return "classes" if form == "folders" else published.write_list("samples.txt", lines)


@pytest.mark.parametrize(
    ("name", "form", "witness"),
    [
        ("caffe/cifar10_quick_v1_ikkichung", "labelled", "top-1"),
        ("caffe/cifar10_m4_arm", "folders", "top-1"),
        ("caffe/cifar10_m4_arm", "plain", "confidence"),
        ("caffe/resnet20_cifar10", "plain", "BatchNorm"),
    ],
)
def test_a_model_trained_on_rgb_is_not_fed_bgr_unasked(testdata, name, form, witness):
    config = published.config_for(testdata, name, cifar_samples(testdata, form), inDataFormat=None)
    with pytest.raises(InputError, match=rf"(?s){witness}.*\ninDataFormat = RGB$"):
        import_model(config)
    assert opened(config, inDataFormat="BGR")[0].order == "BGR"


@pytest.mark.parametrize(
    ("name", "keys", "line"),
    [
        (MOBILENET, {"inMean": None}, "inMean = 127.5"),
        ("caffe/wechat_qr_detect", {"inScale": None, "preProcType": 4}, "inScale = 1/255"),
    ],
)
def test_a_missing_mean_or_scale_is_found(testdata, name, keys, line):
    with pytest.raises(InputError, match=f"\n{line}$"):
        opened(published.config_for(testdata, name, published.imagenet(testdata)[0], **keys))


@pytest.mark.parametrize("form", ["labelled", "plain"])
def test_right_defaults_are_not_questioned(testdata, form):
    samples = cifar_samples(testdata, form)
    contract, _ = opened(published.config_for(testdata, "other/tflite_resnet8_cifar10", samples))
    assert (contract.order, contract.mean.item()) == ("RGB", 0)


@pytest.mark.parametrize("seed", range(4))
def test_random_weights_give_no_evidence(seed):
    config = small_classifier(seed=seed).config(frames=64, inScale=None, preProcType=4)
    assert opened(config)[0].scale.item() == 1


@pytest.mark.parametrize(
    ("file", "shape", "element_type"),
    [
        ("preproc_0_224x224.y", (3, 224, 224), 0),
        ("preproc_0_768x320.y", (3, 320, 768), 0),
        ("preproc_1_227x227.y", (3, 227, 227), None),
        ("preproc_2_224x224.y", (3, 224, 224), 1),
        ("preproc_3_32x32.y", (3, 32, 32), 0),
        ("digits10_images_28x28.y", (1, 28, 28), 0),
    ],
)
def test_ti_s_raw_frames_pass_with_their_own_sign_only(testdata, file, shape, element_type):
    net = CaffeNet(shape)
    net.conv(shape[0], 2)
    samples = testdata / "ti/test/testvecs/input" / file
    config = net.config(frames=1, sampleInData=samples, inElementType=element_type, inScale=None)
    signed = opened(config)[0].signed
    assert signed == (element_type != 0)
    with pytest.raises(InputError, match="set inElementType"):
        opened(config, inElementType="" if not signed else 0)
