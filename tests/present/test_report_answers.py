"""The report's answers on samples, against ONNX Runtime's, in a real browser."""

import base64
from pathlib import Path

import cv2
import numpy as np

from support.common import pictures
from support.onnx_net import OnnxNet
from support.pages import overflows_sideways
from tidl_importer import write_report

NAMES = ["<img src=x onerror=alert(1)>", "猫", "a" * 200, "dog", "owl"]
# Its box follows the outputs, and covers a known part of the input.
DECODER = """
def box(outputs, width, height):
    (values,) = outputs.values()
    return [[width / 4, height / 2, width / 2, height * 3 / 4, 0.5 + values.max() / 100, 1]]
"""


def first_sample(net):
    return pictures(16, net.shape)[:1] / 255


def listed(side):
    rows = [row.split("\n") for row in side.locator("li").all_inner_texts()]
    return [name for name, _ in rows], [float(score[:-1]) / 100 for _, score in rows]


def picture_in(side):
    data = base64.b64decode(side.locator("img").first.get_attribute("src").partition(",")[2])
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR).astype(int)


def sides_of(page):
    return page.locator(".sample").first.locator(".side").all()


def test_classes_have_their_names_and_scores_and_files_keep_their_colours(show):
    net = OnnxNet()
    net.conv(3, 5, (8, 8))
    net.add("Flatten")
    net.add("Softmax")
    Path("names.txt").write_text("\n".join(NAMES), "utf-8")
    Path("photos").mkdir()
    frames = pictures(16, net.shape)
    for index, rgb in enumerate(frames):
        cv2.imwrite(f"photos/<b>{index}.png", rgb[::-1].transpose(1, 2, 0))
    config = net.config(sampleInData="photos", inDataFormat="RGB", classNames="names.txt")
    page = show(write_report(config).file, 400)
    truth = net.runtime(frames[:1] / 255)[0]
    (names, scores), (_, fixed_scores) = map(listed, sides_of(page))
    assert names == [NAMES[index] for index in np.argsort(-truth)]
    assert np.allclose(scores, np.sort(truth)[::-1], atol=0.001)
    assert np.allclose(fixed_scores, scores, atol=0.02) and fixed_scores != scores
    assert page.locator(".sample h3").first.inner_text() == "<b>0.png"
    seen = picture_in(page.locator(".sample").first)[30::60, 30::60]
    assert np.abs(seen - frames[0, ::-1].transpose(1, 2, 0)).max() < 8
    assert page.is_hidden("#undecoded") and not overflows_sideways(page)


def test_a_box_is_drawn_where_it_lies_in_the_input(show):
    net = OnnxNet((3, 8, 16))
    net.conv(3, 8)
    Path("decoder.py").write_text(DECODER)
    config = net.config(task="detect", taskDecoder="decoder.py:box", inDataFormat="BGR")
    page = show(write_report(config).file)
    planes = pictures(16, net.shape)[0].transpose(1, 2, 0)
    plain = cv2.resize(planes, (480, 240), interpolation=cv2.INTER_NEAREST)
    for side in sides_of(page):
        assert listed(side)[0] == ["class 1"]
        # Its label is above the box.
        changed = np.abs(picture_in(side) - plain).max(axis=2)[125:] > 60
        rows, columns = np.nonzero(changed)
        assert np.allclose(
            [columns.min(), columns.max(), rows.max() + 125], [120, 240, 180], atol=3
        )


def test_a_mask_gives_each_class_s_share(show):
    net = OnnxNet((3, 12, 12))
    net.conv(3, 4)
    page = show(write_report(net.config(task="segment")).file)
    counts = np.bincount(net.runtime(first_sample(net))[0].argmax(axis=0).ravel())
    names, shares = listed(sides_of(page)[0])
    assert names[0] == f"class {counts.argmax()}"
    assert abs(shares[0] - counts.max() / counts.sum()) < 0.001
    assert "of the mask differs" in page.inner_text(".sample .caption")


def test_points_are_drawn_and_their_move_is_given(show):
    net = OnnxNet((3, 12, 12))
    net.conv(3, 4)
    page = show(write_report(net.config(task="keypoints")).file)
    assert [side.locator("img").count() for side in sides_of(page)] == [1, 1]
    assert "points move by" in page.inner_text(".sample .caption")


def test_an_output_of_one_plane_is_shown_as_a_picture(show):
    net = OnnxNet((3, 12, 12))
    net.conv(3, 1)
    page = show(write_report(net.config()).file)
    truth = net.runtime(first_sample(net))[0, 0]
    greys = (truth - truth.min()) / np.ptp(truth) * 255
    for side in sides_of(page):
        assert np.abs(picture_in(side)[24::48, 24::48, 0] - greys).max() < 8
    assert page.is_visible("#undecoded")
