import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest

from support.common import pictures, write_config
from support.onnx_net import OnnxNet
from tidl_importer import evaluate, import_model, run_model

DECODER = """
from pathlib import Path
Path("ran").touch()

def middle(outputs, width, height):
    return [[width / 4, height / 4, width / 2, height / 2, 0.9, 1]]

def broken(outputs, width, height):
    return outputs["no such output"]
"""


def scene(seed):
    """Red squares on dark noise, 128 x 96, and their boxes."""
    random = np.random.default_rng(seed)
    picture, boxes = random.integers(0, 40, (96, 128, 3), np.uint8), []
    for left in (16 * random.integers(0, 4), 16 * random.integers(4, 8)):
        top = 16 * random.integers(0, 6)
        picture[top : top + 16, left : left + 16, 2] = 255
        boxes.append([left, top, left + 16, top + 16])
    return picture, np.array(boxes)


def write_scenes(count=8):
    for folder in ("images", "labels", "masks"):
        Path(folder).mkdir()
    for seed in range(count):
        picture, boxes = scene(seed)
        cv2.imwrite(f"images/{seed}.png", picture)
        cv2.imwrite(f"masks/{seed}.png", (picture[:, :, 2] == 255).astype(np.uint8))
        lines = [f"0 {(x + 8) / 128} {(y + 8) / 96} {16 / 128} {16 / 96}\n" for x, y, *_ in boxes]
        Path(f"labels/{seed}.txt").write_text("".join(lines))


def redness(net, stride, gains, biases):
    """Each channel is its gain times the mean red of a cell, plus its bias."""
    weights = np.zeros((len(gains), 3, 1, 1))
    weights[:, 0, 0, 0] = gains
    source = "data"
    for _ in range(int(np.log2(stride))):
        source = net.add("AveragePool", source, kernel_shape=[2, 2], strides=[2, 2])
    return net.add("Conv", source, weights, np.array(biases, float))


def yolox(**keys):
    """Finds the red cells of its finest grid, in YOLOX's usual layout."""
    net, tables = OnnxNet((3, 64, 64)), []
    for stride in (8, 16, 32):
        gain = 12 if stride == 8 else 0.1
        box = redness(net, stride, [0.01] * 4, [0.5, 0.5, 0, 0])
        scores = net.add("Sigmoid", redness(net, stride, [gain, 1, 1], [-8, 3, -3]))
        net.add("Concat", box, scores, axis=1)
        tables.append(net.add("Reshape", ..., np.array([1, 7, -1])))
    net.add("Concat", *tables, axis=2)
    net.add("Transpose", perm=[0, 2, 1])
    write_scenes()
    return net.config(sampleInData="images", sampleChecks=0, inDataFormat="RGB", **keys)


def test_a_detector_from_import_to_boxes_drawings_and_map(tidl):
    imported = tidl("import", yolox())
    assert imported.status == 0 and "letterbox" in imported.out and "box F1" in imported.out
    Path("names.txt").write_text("square\nother\n")
    picture, boxes = scene(0)
    for source in (
        ["convert.txt"],
        ["convert.txt", "--float"],
        ["net.tidl.json"],
        ["net.infer.txt"],
    ):
        ran = tidl("run", *source, "images/0.png", "--json", "--set", "classNames=names.txt").json
        found = ran["answers"][0]["boxes"]
        assert ran["notes"] == [] and {box["name"] for box in found} == {"square"}
        assert np.abs(sorted(box["box"] for box in found) - boxes).max() < 1

    assert "class 0  from (" in tidl("run", "net.tidl.json", "images", "--draw", "drawn").out
    changed = (cv2.imread("drawn/0.png") != picture).any(axis=2)
    assert changed[boxes[0, 1] + 8, boxes[0, 0] : boxes[0, 0] + 2].any() and changed.mean() < 0.3
    assert "would be overwritten" in tidl("run", "net.tidl.json", "images", "--draw", "images").err

    both = evaluate("convert.txt", "images", "labels")
    assert both.scores[0].figures()["f1"] == both.accuracy["float"]["map50"] == 1
    assert evaluate("net.tidl.json", "images", "labels").accuracy["binaries"]["map"] > 0.9
    assert "nothing to compare" in tidl("evaluate", "net.tidl.json", "images").err
    assert "nothing found" in tidl("run", "net.tidl.json", "images", "--set=scoreThreshold=1").out
    Path("names.txt").write_text("square\nother\nthird\n")
    assert "holds 3 names" in tidl("check", "convert.txt", "--set=classNames=names.txt").err


def test_a_segmenter_is_scored_by_its_masks_and_drawn_as_a_video():
    net = OnnxNet((3, 48, 64))
    redness(net, 2, [8], [-4])
    write_scenes()
    config = net.config(sampleInData="images", sampleChecks=0, inDataFormat="RGB", task="segment")
    assert import_model(config).verdict.scores[0].figures()["mask_iou"] > 0.95
    assert evaluate("net.tidl.json", "images", "masks").accuracy["binaries"]["mask_iou"] == 1
    mask = run_model("net.tidl.json", "images/3.png").to_json()["answers"][0]["mask"]
    assert (np.repeat(*np.transpose(mask["runs"])) == cv2.imread("masks/3.png", 0).ravel()).all()

    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (128, 96))
    for seed in range(5):
        writer.write(scene(seed)[0])
    writer.release()
    assert run_model("net.tidl.json", "clip.avi", draw="out").files == [Path("out/clip.mp4")]
    video = cv2.VideoCapture("out/clip.mp4")
    assert (video.get(cv2.CAP_PROP_FRAME_COUNT), video.get(cv2.CAP_PROP_FPS)) == (5, 10)
    for seed in range(5):
        left, top, *_ = scene(seed)[1][0]
        assert video.read()[1][top + 8, left + 8, 0] > 80


def test_heat_maps_give_points_in_the_picture():
    net = OnnxNet((3, 48, 64))
    redness(net, 8, [8, 7], [-4, -4])
    picture = np.zeros((96, 128, 3), np.uint8)
    picture[32:48, 80:96, 2] = 255
    cv2.imwrite("a.png", picture)
    np.save("points.npy", [[[88 + 3, 40 + 4], [np.nan, np.nan]]])
    config = net.config(task="keypoints")
    assert evaluate(config, "a.png", "points.npy").accuracy["binaries"] == {"mean_pixels": 5}


def test_a_user_s_function_runs_only_when_the_user_names_it(tidl):
    net = OnnxNet()
    net.conv(3, 4)
    Path("mine.py").write_text(DECODER)
    cv2.imwrite("a.png", scene(0)[0])
    assert import_model(net.config(task="detect", taskDecoder="mine.py:middle")).ok
    Path("ran").unlink()
    for source in ("net.tidl.json", "net.infer.txt"):
        assert "--set taskDecoder=mine.py:middle" in tidl("run", source, "a.png").out
    assert not Path("ran").exists()
    named = tidl("run", "net.tidl.json", "a.png", "--set=taskDecoder=mine.py:middle")
    assert "90.0%  class 1  from (32, 24) to (64, 48)" in named.out
    for function, cause in (("broken", "mine.py:9: "), ("absent", "defines no function")):
        ran = tidl("run", "convert.txt", "a.png", f"--set=taskDecoder=mine.py:{function}")
        assert ran.status == 2 and cause in ran.err


def test_gross_errors_fail_a_detector_whose_samples_show_no_object():
    net = OnnxNet()
    net.conv(3, 4)
    net.add("Exp")
    Path("mine.py").write_text("def nothing(outputs, width, height):\n    return []\n")
    config = net.config(task="detect", taskDecoder="mine.py:nothing", quantMethod="ti")
    sound = import_model(config)
    assert sound.ok and "show too little" in sound.warnings[-1]
    (pictures(16, net.shape) // 8).tofile("samples.y")
    assert "is made from values only" in import_model(config).verdict.failures[0].cause


def test_memory_does_not_grow_with_the_frames():
    net = OnnxNet((3, 32, 32))
    net.conv(3, 64, (1, 1))
    config, peaks = net.config(), []
    for frames in (100, 400):
        np.zeros((frames, *net.shape), np.uint8).tofile("many.y")
        tracemalloc.start()
        run_model(config, "many.y", in_float=True, each=lambda found: None)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 300 * 64 * 32 * 32  # a quarter of what the outputs would take


def ti_config(testdata, name, preset):
    models = testdata / "ti/test/testvecs/config/tidl_models"
    net, params = (models / f"tidl_{part}_{name}.bin" for part in ("net", "param"))
    keys = {"netBinFile": net, "paramsBinFile": params, "preProcType": preset}
    return write_config("infer.txt", outputNetFile=None, outputParamsFile=None, **keys)


@pytest.mark.parametrize(("preset", "published"), [(0, [134, 54, 45]), (4, [87, 87, 24, 20])])
def test_ti_s_classifier_gives_the_boards_results(tidl, testdata, preset, published):
    cat = testdata / "ti/board/cat-pet-animal-domestic-104827.jpeg"
    config = ti_config(testdata, "imagenet_jacintonet11v2", preset)
    best = tidl("run", config, cat, "--json").json["answers"][0]["classes"][: len(published)]
    assert [round(255 * found["score"]) for found in best] == published
    Path("label.txt").write_text("281")  # ImageNet's tabby cat
    assert evaluate(config, cat, "label.txt").accuracy == {"binaries": {"top1": 1, "top5": 1}}


def test_ti_s_segmenter_gives_the_published_mask(testdata):
    board = testdata / "ti/board"
    photo, drawn = board / "pexels-photo-972355.jpeg", board / "pexels-photo-972355-seg.jpg"
    files = {
        "netBinFile": board / "jsegnet21.net.bin",
        "paramsBinFile": board / "jsegnet21.params.bin",
    }
    result = run_model(ti_config(testdata, "jsegnet21v2", 0), photo, overrides=files)
    classes = result.answers[0].answer.plane
    plain, tinted = (
        cv2.resize(cv2.imread(str(path)), (1024, 512), interpolation=cv2.INTER_AREA)
        for path in (photo, drawn)
    )
    # The published picture is 70% photo and 30% class colour.
    colours = (tinted - 0.7 * plain) / 0.3
    palette = np.array([np.median(colours[classes == own], axis=0) for own in range(5)])
    assert (np.square(colours[:, :, None] - palette).sum(3).argmin(2) == classes).mean() > 0.995


def test_ti_s_detector_gives_the_published_boxes(testdata):
    board = testdata / "ti/board"
    config = ti_config(testdata, "jdetNet_ssd", 4)
    result = run_model(config, board / "pexels-photo-378570.jpeg", overrides={"scoreThreshold": 0})
    found, photo = result.answers[0].answer, cv2.imread(str(board / "pexels-photo-378570.jpeg"))
    drawn = cv2.imread(str(board / "pexels-photo-378570-ssd.jpg"))
    size = drawn.shape[1::-1]
    plain = cv2.resize(photo, size, interpolation=cv2.INTER_AREA)
    ink = cv2.dilate(cv2.absdiff(drawn, plain).max(axis=2), np.ones((3, 3))) > 60
    shares = []
    for box in found.boxes * np.tile(np.divide(size, photo.shape[1::-1]), 2):
        corners = box.round().astype(int).reshape(2, 2).tolist()
        shares.append(ink[cv2.rectangle(np.zeros(ink.shape), *corners, 1) > 0].mean())
    assert ink.mean() < 0.1 and len(shares) == 20 and np.sum(np.array(shares) > 0.9) >= 19
