"""More frames of the same content, or frames that lack light or colour, must not harm a net."""

from functools import cache

import cv2
import numpy as np
import pytest

from support import published
from support.common import pictures, simulated, sqnr
from support.onnx_net import OnnxNet
from tidl_importer import Machine
from tidl_importer.compiler.draft import make_draft
from tidl_importer.compiler.job import read_job
from tidl_importer.config.settings import Settings
from tidl_importer.progress import silent
from tidl_importer.quantise import accurate
from tidl_importer.quantise.method import Method
from tidl_importer.quantise.observe.scenes import distinct_content
from tidl_importer.quantise.observe.widening import Widening
from tidl_importer.quantise.plan.logits import best_window
from tidl_importer.quantise.survey import survey
from tidl_proto.net import encode_net
from tidl_proto.params import encode_params
from tidl_runtime.reductions import softmax_along

MOBILENET = "other/tflite_mobilenet025_128_imagenet"


def prepared(config):
    return make_draft(read_job(Settings.read(config, None), silent), None)


def reader(frames):
    return lambda indexes: [frames[list(indexes)]]


def write_quantised(lowered, frames):
    content = distinct_content(lowered.graph, reader(frames), len(frames), silent)
    result = accurate.quantise(survey(lowered, content, Method(), silent), silent)
    with open("net.bin", "wb") as net, open("params.bin", "wb") as params:
        net.write(encode_net(result.net))
        params.write(encode_params(result.params, result.net))
    return result


def as_bytes(values):
    return np.asarray(values).round().clip(0, 255).astype(np.uint8)


def cropped(frame, share, down, across):
    side = frame.shape[1]
    size = int(side * share)
    top, left = int((side - size) * down), int((side - size) * across)
    return [cv2.resize(x[top : top + size, left : left + size], (side, side)) for x in frame]


class MobileNet:
    def __init__(self, testdata):
        files = sorted((testdata / "data/imagenet").glob("*.jpg"))[::12]
        samples = published.write_list("samples.txt", files[:1])
        model = prepared(published.config_for(testdata, MOBILENET, samples))
        photos = np.array([model.job.contracts[0].planes_of(cv2.imread(str(x))) for x in files])
        self.lowered, self.photos, self.unseen = model.lowered, photos[:20], photos[20:]
        self.truth = model.job.graph.run(model.job.contracts[0].exact(self.unseen, False))[0]
        self.alone = self.error(self.photos[:1])

    def error(self, frames):
        """The squared Hellinger distance from the float model's probabilities: 0 to 2."""
        write_quantised(self.lowered, frames)
        (output,) = Machine.load("net.bin", "params.bin").run([self.unseen]).outputs
        found = output.data.reshape(len(self.unseen), -1) / 255
        shown = np.floor(self.truth.reshape(found.shape) * 255) / 255
        return np.square(np.sqrt(found) - np.sqrt(shown)).sum(axis=1).mean()

    def scenes(self, frames):
        return distinct_content(self.lowered.graph, reader(frames), len(frames), silent).scenes


mobilenet = cache(MobileNet)


def copies(kind, photo, other, count=24):
    random = np.random.default_rng(0)

    def frame(index):
        time = index / count
        if kind == "noise":
            return photo + random.normal(0, 2, photo.shape)
        if kind == "light":
            return photo * (0.6 + 0.6 * time)
        if kind == "pan":
            return cropped(photo, 0.8, 0.5, time)
        if kind == "zoom":
            return cropped(photo, 1 - 0.4 * time, 0.5, 0.5)
        if kind == "crops":
            crop = np.array(cropped(photo, random.uniform(0.7, 1), *random.random(2)))
            return crop[:, :, ::-1] if index % 2 else crop
        with_object, left = photo.copy(), int(100 * time)
        with_object[:, 60:76, left : left + 16] = other[:, ::8, ::8]
        return with_object

    return as_bytes([frame(index) for index in range(count)])


@pytest.mark.parametrize("kind", ["noise", "light", "pan", "zoom", "crops", "object"])
def test_frames_of_one_scene_count_as_one_or_two(testdata, kind):
    net = mobilenet(testdata)
    assert len(net.scenes(copies(kind, *net.photos[:2]))) <= 2


@pytest.mark.parametrize("kind", ["noise", "crops"])
def test_many_frames_of_one_scene_are_no_worse_than_one(testdata, kind):
    net = mobilenet(testdata)
    # Which frame is taken moves the error by a fifth. Counting every copy made it ten times larger.
    assert net.error(copies(kind, *net.photos[:2])) < 1.3 * net.alone < 0.15


def test_varied_frames_all_count_and_their_copies_do_not_in_any_order(testdata):
    net = mobilenet(testdata)
    assert net.scenes(net.photos) == list(range(20))
    order = np.random.default_rng(0).permutation(24)
    six = net.photos[:6]
    frames = np.concatenate([six, six[..., ::-1], six, as_bytes(six * 0.9)])
    assert sorted(order[net.scenes(frames[order])] % 6) == list(range(6))


def small_net():
    net = OnnxNet((3, 12, 12))
    net.conv(3, 16)
    net.add("Relu")
    net.conv(16, 16)
    net.add("Relu")
    net.conv(16, 4, (1, 1))
    return net


def quality(net, samples, test):
    """In dB. Samples and test frames are the board's bytes."""
    keys = {"inElementType": 1, "inMean": 128} if samples.dtype == np.int8 else {}
    write_quantised(prepared(net.config(**keys)).lowered, samples)
    return sqnr(simulated(test)[0], net.runtime(test / 255))


LACKING = {
    "half brightness": lambda x: x // 2,
    "a sixth of the brightness": lambda x: x // 6,
    "low contrast": lambda x: as_bytes(0.3 * x + 90),
    "a colour cast": lambda x: as_bytes(x * np.reshape([1, 0.6, 0.3], (3, 1, 1))),
    "grey": lambda x: x[:, :1].repeat(3, axis=1),
    "dim and grey": lambda x: x[:, :1].repeat(3, axis=1) // 2,
}


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("count", [1, 32])
@pytest.mark.parametrize("lack", LACKING)
def test_ranges_hold_for_full_range_input(lack, count, signed):
    samples, test = LACKING[lack](pictures(count, (3, 12, 12))), pictures(16, (3, 12, 12), seed=9)
    if signed:
        samples, test = ((x ^ 0x80).view(np.int8) for x in (samples, test))
    assert quality(small_net(), samples, test) > 24


def test_samples_that_span_the_range_and_codes_are_left_as_they_are():
    assert not Widening.of(pictures(32, (3, 12, 12)), margin=1).is_needed
    assert not Widening.of(pictures(32, (3, 12, 12)) // 128, margin=1).is_needed


def test_digits_less_a_small_mean_already_span_all_that_they_can():
    digits = np.where(pictures(32, (1, 12, 12)) > 170, 255, 0)
    assert not Widening.of((digits - 33).clip(max=127).astype(np.int8), margin=1).is_needed
    assert Widening.of((digits // 3 - 33).astype(np.int8), margin=1).is_needed


def test_a_rare_frame_among_copies_is_inside_the_ranges():
    frames = np.repeat(pictures(1, (3, 12, 12)) // 4 + 96, 40, axis=0)
    frames[17, :, 4:8, 4:8] = np.reshape([255, 0, 255], (3, 1, 1))
    assert quality(small_net(), frames, frames[17:18]) > 28


def test_fitted_names_one_copy_of_each_frame():
    frames = np.tile(pictures(6, (3, 12, 12)), (5, 1, 1, 1))
    fitted = write_quantised(prepared(small_net().config()).lowered, frames).fitted
    assert len({index % 6 for index in fitted}) == len(fitted) > 1


@pytest.mark.parametrize("frames", [1, 2, 8])
def test_unsure_samples_leave_room_for_sure_frames(frames):
    random = np.random.default_rng(0)
    low, high = best_window(random.normal(0, 2.5, (frames, 1000)))
    sure = random.normal(0, 4, (200, 1000))
    change = softmax_along(sure.clip(low, high), 1) - softmax_along(sure, 1)
    assert np.abs(change).sum(axis=1).mean() < 0.05
