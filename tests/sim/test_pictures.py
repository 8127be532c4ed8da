from dataclasses import asdict

import cv2
import numpy as np
import pytest

from support.onnx_net import OnnxNet
from tidl_importer import import_model
from tidl_importer.samples.listing import list_samples
from tidl_importer.samples.reading import Reader
from tidl_runtime.pictures import Geometry, Preparer

GEOMETRIES = [
    Geometry(),
    Geometry((80, 120)),
    Geometry((70, 100), keep_aspect=True),
    Geometry(fraction=0.875),
    Geometry(letterbox=(114, 114, 114)),
]


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("size", [(301, 200), (120, 411), (64, 96)])
def test_a_mark_in_the_input_maps_back_to_where_it_was_drawn(geometry, size):
    picture = np.zeros((*size, 3), np.uint8)
    top, left = size[0] * 4 // 9, size[1] * 4 // 9
    picture[top : top + 16, left : left + 16] = 255
    marked = geometry.apply(picture, (64, 96))[:, :, 0] > 127
    placement = geometry.place(size, (64, 96))

    centre = placement.to_picture(np.argwhere(marked).mean(axis=0)[::-1] + 0.5)
    assert (np.abs(centre - (left + 8, top + 8)) * placement.scale).max() <= 0.6
    mask = placement.map_to_picture(marked.astype(np.int16), -1)
    assert mask.shape == size
    assert np.abs(np.argwhere(mask == 1).mean(axis=0)[::-1] + 0.5 - centre).max() < 1


def test_a_letterbox_holds_the_whole_picture_between_bars():
    picture = np.random.default_rng(0).integers(0, 256, (30, 120, 3), np.uint8)
    boxed = Geometry(letterbox=(1, 2, 3)).apply(picture, (64, 96))
    assert (boxed[20:44] == cv2.resize(picture, (96, 24))).all()
    assert (boxed[:20] == (1, 2, 3)).all() and (boxed[44:] == (1, 2, 3)).all()
    assert Geometry(letterbox=(0, 0, 0)).apply(picture[:1].repeat(9, 1), (8, 8)).shape == (8, 8, 3)


@pytest.mark.parametrize(
    ("channels", "keys"),
    [
        (
            3,
            {
                "inResizeType": "letterbox",
                "inPadColour": "9 8 7",
                "inMean": 120,
                "inElementType": 1,
            },
        ),
        (1, {"resizeWidth": 12, "inResizeType": 1}),
    ],
)
def test_the_runtime_prepares_the_bytes_that_the_import_calibrated_on(channels, keys):
    net = OnnxNet((channels, 8, 10))
    net.conv(channels, 4)
    picture = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)
    picture = cv2.resize(picture, (31, 50))
    cv2.imwrite("a.png", picture)
    result = import_model(net.config(sampleInData="a.png", sampleChecks=0, **keys))
    reader = Reader(result.draft.job.contracts)
    (wanted,) = reader.batch(
        list(reader.frames(list_samples(result.files["net"].parent / "a.png")))
    ).data

    data, _ = Preparer(asdict(result.manifest.program.inputs[0])).prepare(picture)

    assert data.dtype == wanted.dtype and (data == wanted).all()
    if channels == 3:
        assert data[0, :, 0, 0].tolist() == [9 - 120, 8 - 120, 7 - 120]
