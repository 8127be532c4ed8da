"""Scales that break a model, orders that few pictures doubt, and raw files of another layout."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from support import published
from support.caffe_net import CaffeNet
from support.onnx_net import OnnxNet
from tidl_importer import InputError
from tidl_importer.compiler.job import read_job
from tidl_importer.config.settings import Settings
from tidl_importer.progress import silent
from tidl_importer.samples.listing import list_samples
from tidl_proto.caffe import Transform


def opened(config, **keys):
    job = read_job(Settings.read(config, keys), silent)
    with job.open_samples(silent) as samples:
        return job.contracts[0], samples.warnings


@pytest.fixture
def photos(testdata):
    with np.load(testdata / "data/cifar10/train256.npz") as data:
        return data["images"][:24]


def as_pictures(frames):
    Path("pictures").mkdir()
    for index, frame in enumerate(frames):
        cv2.imwrite(f"pictures/{index}.png", frame[::-1].transpose(1, 2, 0))
    return "pictures"


def raw_config(frames, **keys):
    net = OnnxNet((3, 32, 32))
    net.conv(3, 4)
    config = net.config(**keys)
    frames.tofile("samples.y")
    return config


def test_deviations_given_as_factors_stop_the_import(testdata):
    files = sorted((testdata / "data/imagenet").glob("*.jpg"))[::80]
    name = "other/tflite_mobilenet025_128_imagenet"
    samples = published.write_list("samples.txt", files)
    config = published.config_for(testdata, name, samples, inScale="0.229 0.224 0.225")
    with pytest.raises(InputError, match=r"(?s)sampleChecks = 0.*\ninScale = 1/127.5$"):
        opened(config)
    assert opened(config, sampleChecks=0)[0].scale.max() == 0.229


def test_lenet_is_not_fed_256_times_its_recorded_scale(testdata):
    samples = published.mnist(testdata)[0]
    config = published.config_for(testdata, "caffe/lenet_nandahkrishna", samples)
    with pytest.raises(InputError, match=r"inQuantFactor .* records"):
        opened(config, inQuantFactor=255)
    with pytest.raises(InputError, match="span of its logits"):
        opened(config, inScale=1)
    assert opened(config, inQuantFactor=65280)[0].scale.item() == 1 / 256


def test_ten_pictures_are_enough_to_ask_for_the_order(testdata, photos):
    name, samples = "caffe/cifar10_quick_v1_ikkichung", as_pictures(photos[:10])
    config = published.config_for(testdata, name, samples, inDataFormat=None)
    with pytest.raises(InputError, match=r"\ninDataFormat = RGB$"):
        opened(config)
    assert opened(config, inDataFormat="BGR")[0].order == "BGR"


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x: np.int16(x) - 128, "like int16"),
        (lambda x: np.uint16(x) * 16, "like uint16"),
        (lambda x: np.uint16(x) * 257, "16-bit"),
        (lambda x: np.insert(x, 3, 255, axis=1).transpose(0, 2, 3, 1), "RGBA"),
        (lambda x: np.array([[cv2.resize(p, (48, 48)) for p in f] for f in x]), "rows of 48"),
        (lambda x: x.transpose(0, 2, 3, 1), "look interleaved"),
    ],
)
def test_a_raw_file_of_another_layout_is_named(photos, spoil, words):
    with pytest.raises(InputError, match=words):
        opened(raw_config(spoil(photos)))


def test_signed_samples_may_be_half_zero(photos):
    kept = np.random.default_rng(0).random(photos.shape) > 0.5
    frames = np.int8((np.int16(photos) - 128) * kept)
    assert opened(raw_config(frames, inElementType=1))[0].signed


def test_noise_gets_a_warning_and_photos_none(photos):
    noise = np.random.default_rng(0).integers(0, 256, photos.shape, np.uint8)
    assert "random noise" in opened(raw_config(noise))[1][0]
    assert opened(raw_config(photos))[1] == []


@pytest.mark.parametrize(("heading", "labels"), [("fold", [None, None]), ("digit", [0, 1])])
def test_a_column_is_not_taken_for_labels_in_silence(heading, labels):
    Path("a.png").touch()
    Path("list.csv").write_text(f"file,{heading}\na.png,0\na.png,1\n")
    notes = []
    assert [entry.label for entry in list_samples(Path("list.csv"), notes=notes)] == labels
    assert any(heading in note for note in notes) == (heading == "digit")


def test_an_npz_is_named():
    np.savez("x.npz", x=np.zeros(3))
    with pytest.raises(InputError, match=r"np\.save"):
        list_samples(Path("x.npz"))


def test_ti_s_tool_in_the_config_gives_pictures_no_scale(photos):
    net = CaffeNet((3, 32, 32))
    net.conv(3, 2)
    config = net.config(sampleInData=as_pictures(photos), inScale=None, tidlStatsTool="eve.exe")
    with pytest.raises(InputError, match="inScale is not set"):
        opened(config)


@pytest.mark.parametrize(
    ("power", "mean", "scale"),
    [("scale: 1", 100, 1 / 256), ("scale: 0.0039", 100, 1), ("scale: 0.0039 shift: -0.39", 0, 1)],
)
def test_an_added_layer_replaces_only_what_it_does(photos, power, mean, scale):
    net = CaffeNet((3, 32, 32))
    net.conv(3, 2)
    net.transform = Transform(1 / 256, (100,))
    config = net.config(sampleInData=as_pictures(photos), inScale=None)
    before, _, after = Path("net.prototxt").read_text().rpartition("layer")
    added = f'{{ name: "p" type: "Power" bottom: "data" top: "data" power_param {{ {power} }} }}'
    Path("net.prototxt").write_text(f"{before}layer {added}\nlayer{after}")
    contract, _ = opened(config)
    assert (contract.mean.item(), contract.scale.item()) == (mean, scale)
