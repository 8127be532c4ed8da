"""Samples, lists and labels as people save them."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from support.common import pictures
from support.onnx_net import OnnxNet
from tidl_importer import InputError, import_model
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.labels import read_labels, with_folder_labels
from tidl_importer.samples.listing import list_samples
from tidl_importer.samples.reading import Reader

LABELS = [2, 0, 1, 2]
NAMES = ["ant", "bee", "sea lion"]


def read(source, *shapes):
    reader, entries = Reader([Contract("x", shape) for shape in shapes]), list_samples(Path(source))
    batch = reader.batch(list(reader.frames(entries)))
    assert reader.count(entries) == len(batch.labels)
    return batch.data


@pytest.mark.parametrize(
    ("heading", "line"),
    [
        ("", "{path} {label}"),
        ("", "{label} {path}"),
        ("", "{path} {name}"),
        ("", "{path} {label} {name}"),
        ("", "{path}\t{label}.0\t0.9{row}"),
        ("", "{row},{path},{label}"),
        ("", '"{path}"; "{name}";'),
        ("", "{path},{label},224,train"),
        ("file label", "{path} {label}  # checked"),
        (",path,label", "{row},{path},{label}"),
        ("My set 2\n\nid,width,Class,file", "{row},1{row},{label},{path}"),
    ],
)
def test_a_list_gives_its_paths_and_labels(heading, line):
    paths = [Path(f"my cat, {row}.png") for row in range(4)]
    lines = [heading]
    for row, (path, label) in enumerate(zip(paths, LABELS, strict=True)):
        path.touch()
        lines.append(line.format(row=row, path=path, label=label, name=NAMES[label]))
    Path("list.csv").write_text("\n".join(lines))
    entries = with_folder_labels(Path("list.csv"), list_samples(Path("list.csv")), 3, [])
    assert [(entry.path, entry.label) for entry in entries] == list(zip(paths, LABELS, strict=True))


def test_two_columns_that_could_be_labels_give_none():
    Path("a.png").touch()
    Path("list.txt").write_text("a.png 1 5\na.png 2 4\n")
    notes = []
    assert [entry.label for entry in list_samples(Path("list.txt"), notes=notes)] == [None, None]
    assert 'heading "label"' in notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n1\n2\n",
        "2, 0, 1, 2",
        "label\n2\n0\n1\n2",
        ",0\n0,2\n1,0\n2,1\n3,2",
        "id;label\n7;2\n9;0\n8;1\n3;2",
        "0,2\n1,0\n2,1\n3,2",
    ],
)
def test_labels_in_text(text):
    Path("labels.txt").write_text(text)
    assert read_labels(Path("labels.txt")) == LABELS


def test_labels_from_numpy():
    np.savetxt("labels.txt", LABELS, header="classes")
    np.save("column.npy", np.float32(LABELS)[:, None])
    np.save("one_hot.npy", np.eye(3)[LABELS])
    for name in ("labels.txt", "column.npy", "one_hot.npy"):
        assert read_labels(Path(name)) == LABELS
    np.savetxt("labels.txt", [1, 0.5])
    with pytest.raises(InputError, match=r"labels\.txt:2"):
        read_labels(Path("labels.txt"))


def test_a_folder_s_files_are_read_or_listed():
    for folder in ("set", "elsewhere"):
        Path(folder).mkdir()
    Path("set/linked").symlink_to("../elsewhere")
    Path("elsewhere/loop").symlink_to("../set")
    picture = np.full((8, 8, 3), 255, np.uint8)
    for name, kind in (
        ("set/a.gif", ".gif"),
        ("set/b.avif", ".avif"),
        ("elsewhere/c.jfif", ".jpg"),
    ):
        Path(name).write_bytes(cv2.imencode(kind, picture)[1].tobytes())
    Path("set/d.heic").touch()
    notes = []
    list_samples(Path("set"), notes=notes)
    assert notes == ["set: skipped d.heic, loop"]
    assert read("set", (3, 8, 8))[0].min(axis=(1, 2, 3)).tolist() == pytest.approx([255] * 3, abs=4)


@pytest.mark.parametrize(
    "arrange", [np.copy, np.float32, np.int64, lambda x: x.transpose(0, 2, 3, 1)]
)
def test_arrays_of_pixels(arrange):
    frames = pictures(3, (6, 4, 5))
    Path("set").mkdir()
    np.save("set/1.npy", arrange(frames)[0])
    np.save("set/2.npy", arrange(frames)[1:])
    assert np.array_equal(read("set", (6, 4, 5))[0], frames)


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.full((6, 4, 5), 0.5), "set inPixelMax"),
        (np.full((6, 4, 5), -1.0), "not pixels"),
        (np.zeros((6, 5, 4)), "the input is 6x4x5"),
        (np.array([{}]), "not a .npy file of numbers"),
    ],
)
def test_arrays_that_are_not_pixels(array, words):
    np.save("a.npy", array)
    with pytest.raises(InputError, match=words):
        read("a.npy", (6, 4, 5))


def test_twelve_bits_in_sixteen(tidl):
    net, frame = OnnxNet(), pictures(1, (3, 8, 8))[0]
    net.conv(3, 4)
    cv2.imwrite("deep.png", np.uint16(np.rint(frame[::-1].transpose(1, 2, 0) / 255 * 4095)))
    config = net.config(sampleInData="deep.png")
    with pytest.raises(InputError, match=r"(?s)16-bit.*inPixelMax"):
        import_model(config)
    with pytest.raises(InputError, match="inPixelMax is 1023"):
        import_model(config, {"inPixelMax": 1023})
    import_model(config, {"inPixelMax": 4095})
    assert Path("net.input.y").read_bytes() == frame.tobytes()
    assert tidl("simulate", "net.infer.txt", "--set", "inData=deep.png").status == 0
    assert Path("net.output.bin").read_bytes() == Path("tempDir/stats_tool_out.bin").read_bytes()

    earlier = json.loads(Path("net.tidl.json").read_text())
    del earlier["inputs"][0]["pixel_max"]
    Path("net.tidl.json").write_text(json.dumps(earlier))
    assert tidl("simulate", "net.infer.txt").status == 0


def test_each_input_gets_its_own_picture():
    frames, shape = pictures(4, (1, 6, 6)), (1, 6, 6)
    Path("set").mkdir()
    for index, frame in enumerate(frames):
        cv2.imwrite(f"set/{index}.png", frame[0])
    Path("pairs.txt").write_text("set/0.png set/1.png\nset/2.png,set/3.png\n")
    left, right = read("pairs.txt", shape, shape)
    assert np.array_equal(left, frames[::2])
    assert np.array_equal(right, frames[1::2])
    with pytest.raises(InputError, match="a path for each input"):
        read("set", shape, shape)
    Path("pairs.txt").write_text("set/0.png set/1.png\nset/2.png set/9.png\n")
    with pytest.raises(InputError, match=r"pairs\.txt:2: .*no file 'set/9\.png'"):
        read("pairs.txt", shape, shape)
