import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from tidl_importer.samples.annotations import read_mask, read_objects
from tidl_importer.samples.names import read_names
from tidl_proto.errors import InputError
from tidl_proto.manifest import TaskInfo

NAMES = ["20 km/h", "crane, bird", "café"]


@pytest.mark.parametrize(
    "text",
    [
        "20 km/h\ncrane, bird\ncafé",
        "\ufeff20 km/h \r\n\r\n crane, bird\r\ncafé\r\n\r\n",
        "0 20 km/h\n1 crane, bird\n2 café\n",
        "1: 20 km/h\n2: crane, bird\n3: café\n",
        'id,name\n0,20 km/h\n1,"crane, bird"\n2,café\n,\n',
        json.dumps(NAMES),
        json.dumps({str(n): ["code", name] for n, name in enumerate(NAMES)}),
        str(dict(enumerate(NAMES))),
    ],
)
def test_names_as_people_save_them(text):
    Path("names.txt").write_bytes(text.encode())
    assert read_names(Path("names.txt")) == NAMES


def boxes_in(path, task):
    (objects,) = read_objects(Path(path), [Path("a.jpg")], task, [])
    return np.c_[objects.in_pixels((50, 100)).boxes, objects.labels].round(6).tolist()


def test_both_formats_give_the_same_box():
    task = TaskInfo("detect", "yolov5", classes=3, class_names=["cat", "dog", "cow"])
    Path("labels").mkdir()
    for line in ("1 0.2 0.4 0.2 0.4\r\n\r\n", "1.0\t.1 .2 .3 .2 .3 .6"):
        Path("labels/a.txt").write_text(line)
        assert boxes_in("labels", task) == [[10, 10, 30, 30, 1]]
    coco = {
        "images": [{"id": 7, "file_name": "val/a.jpg", "width": 200, "height": 100}],
        "annotations": [{"image_id": 7, "category_id": 18, "bbox": [20, 20, 40, 40]}],
        "categories": [{"id": 18, "name": "Dog"}],
    }
    Path("coco.json").write_text(json.dumps(coco))
    assert boxes_in("coco.json", task) == [[10, 10, 30, 30, 1]]
    with pytest.raises(InputError, match="not among the model's class names"):
        boxes_in("coco.json", TaskInfo("detect", "yolov5", classes=3))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 20 20 20 20", "not in shares"),
        ("3 .5 .5 .1 .1", "the class 3"),
        ("1 0,5 0,5 0,1 0,1", "not in shares"),
        ("1 .5 .5 .1 .1 .9", "not a box"),
    ],
)
def test_a_bad_line_is_named(line, cause):
    Path("a.txt").write_text(f"0 .5 .5 .1 .1\n{line}\n")
    with pytest.raises(InputError, match=f"a.txt:2.*{cause}"):
        boxes_in("a.txt", TaskInfo("detect", "yolov5", classes=3))


def test_an_indexed_mask_gives_its_indices():
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    palette = bytes(value for n in range(256) for value in (255 - n, n // 2, 7))
    parts = [b"IHDR" + struct.pack(">IIBBBBB", 3, 1, 8, 3, 0, 0, 0), b"PLTE" + palette]
    parts += [b"IDAT" + zlib.compress(bytes([0, 2, 0, 255])), b"IEND"]
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts)))
    assert read_mask(Path("a.png"), (1, 3), 21).tolist() == [[2, 0, -1]]


@pytest.mark.parametrize(
    "text",
    [
        "Signs\n\nname;id;state\n20 km/h;0.0;ok\ncrane, bird;1.0;ok\ncafé;2.0;ok\n;;\n",
        '2,café\n0,20 km/h\n1,"crane, bird"\n',
        '20 km/h\n"crane, bird"\ncafé\n',
    ],
)
def test_names_from_a_spreadsheet(text):
    Path("names.csv").write_bytes(text.encode())
    assert read_names(Path("names.csv")) == NAMES
