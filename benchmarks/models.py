"""Import every published model as it is, and compare `run` with the model's own runtime.

python benchmarks/models.py TESTDATA [--only NAME ...]
python benchmarks/models.py --exports FOLDER

FOLDER holds ONNX files, such as export_popular.py writes. They are only checked.
"""

import argparse
import contextlib
import tempfile
import time
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from common import machine, published, table
from hard_models import people
from support.runtimes import own_outputs
from tidl_importer import check_model, import_model, run_model
from tidl_runtime.boxes import overlap

SAMPLES, NEW_FRAMES = 16, 8
# What a model's frames show, by a part of its name. The others get photographs.
SUBJECTS = {
    "digits": ("lenet", "mnist"),
    "cifar": ("cifar10",),
    "codes": ("qr_detect",),
    "faces": ("mtcnn", "face_landmark"),
    "portraits": ("face", "hair"),
    "people": ("pose", "meet_segm"),
}


def photos(testdata):
    return sorted((testdata / "data/imagenet").glob("*.jpg"))


def found_faces(testdata):
    """Pictures in which UltraFace finds a large face, each with its centre and its side."""
    folder = testdata / "caffe/ultraface_rfb320"
    net = cv2.dnn.readNetFromCaffe(
        str(folder / "RFB-320.prototxt"), str(folder / "RFB-320.caffemodel")
    )
    # For each stride, the sides in pixels of the anchors at every cell.
    levels = {8: (10, 16, 24), 16: (32, 48), 32: (64, 96), 64: (128, 192, 256)}
    anchors = np.array([
        ((x + 0.5) * stride / 320, (y + 0.5) * stride / 240, side / 320, side / 240)
        for stride, sides in levels.items()
        for y, x in np.ndindex(int(np.ceil(240 / stride)), 320 // stride)
        for side in sides
    ])  # fmt: skip
    for file in reversed(photos(testdata)):  # the animals come first
        picture = cv2.imread(str(file))
        net.setInput(cv2.dnn.blobFromImage(picture, 1 / 128, (320, 240), (127,) * 3, swapRB=True))
        boxes, scores = (x[0] for x in net.forward(["boxes", "scores"]))
        best, size = scores[:, 1].argmax(), np.array(picture.shape[1::-1])
        centre = (anchors[best, :2] + 0.1 * boxes[best, :2] * anchors[best, 2:]) * size
        side = max(np.exp(0.2 * boxes[best, 2:]) * anchors[best, 2:] * size)
        if scores[best, 1] > 0.95 and side > 32:
            yield picture, centre, side


def make_frames(testdata):
    """For each subject, picture files: the samples, and then the new frames."""
    count = SAMPLES + NEW_FRAMES
    frames = {subject: [] for subject in SUBJECTS} | {"photos": photos(testdata)[::41]}

    def keep(subject, picture):
        frames[subject].append(Path(f"{subject}{len(frames[subject])}.png").absolute())
        cv2.imwrite(str(frames[subject][-1]), picture)

    for picture, centre, side in islice(found_faces(testdata), count):
        for subject, margin in (("faces", 1.4), ("portraits", 3)):
            zoom = 256 / (margin * side)
            move = np.c_[zoom * np.eye(2), 128 - zoom * centre]
            keep(subject, cv2.warpAffine(picture, move, (256, 256), borderMode=cv2.BORDER_REFLECT))
    for digit in np.fromfile(published.mnist(testdata)[0], np.uint8).reshape(-1, 28, 28)[:count]:
        keep("digits", digit)
    with np.load(testdata / "data/cifar10/train256.npz") as data:
        for image in data["images"][:count]:
            keep("cifar", image[::-1].transpose(1, 2, 0))
    for folder in published.qr_scenes(testdata, (SAMPLES, NEW_FRAMES))[:2]:
        frames["codes"] += sorted(folder.absolute().iterdir())
    for listed in people(testdata):
        frames["people"] += [Path(line).absolute() for line in listed.read_text().splitlines()]
    return {subject: files[:count] for subject, files in frames.items()}


def as_data(name, stem, files):
    if "hair" not in name:
        return published.write_list(f"{stem}.txt", files)
    # Its fourth plane is the mask of the frame before, which a still picture does not have.
    planes = np.zeros((len(files), 4, 512, 512), np.uint8)
    for own, file in zip(planes, files, strict=True):
        own[:3] = cv2.resize(cv2.imread(str(file)), (512, 512)).transpose(2, 0, 1)[::-1]
    planes.tofile(f"{stem}.y")
    return Path(f"{stem}.y")


def same_boxes(ours, theirs):
    found = []
    for own, rows in zip(ours, theirs, strict=True):
        own, rows = (x.reshape(-1, 7)[x.reshape(-1, 7)[:, 2] >= 0.5] for x in (own, rows))
        found += [overlap(row[3:], own[:, 3:]).max(initial=0) >= 0.5 for row in rows]
    return f"{sum(found)} of {len(found)} boxes"


def decibels(values, truth):
    """With no credit for a constant level, unless a frame has only one number."""
    truth = np.array(truth, float)
    assert values.shape == truth.shape, (values.shape, truth.shape)
    signal = truth - truth.mean() if truth[0].size > 1 else truth
    return 10 * np.log10(np.square(signal).sum() / np.square(values - truth).sum())


def agreement(ours, theirs):
    if len(ours) > 1:
        assert sorted(ours) == sorted(theirs), (list(ours), list(theirs))
        figures = [decibels(ours[name], theirs[name]) for name in ours]
        return f"{min(figures):.0f} to {max(figures):.0f} dB"
    (values,), (truth,) = ours.values(), theirs.values()
    if values.shape[-1] == 7:
        return same_boxes(values, truth)
    words = f"{decibels(values, truth):.0f} dB"
    if values[0].size == max(values.shape[1:]):
        same = sum(x.argmax() == y.argmax() for x, y in zip(values, truth, strict=True))
        words += f", {same} of {len(values)} classes"
    return words


def share_of(result):
    share = result.to_json()["device_share"]
    return "100%" if share == 1 else f"{min(share, 0.999):.1%}"


def imported(testdata, name, frames):
    subjects = (key for key, parts in SUBJECTS.items() if any(part in name for part in parts))
    files = frames[next(subjects, "photos")]
    samples, new = as_data(name, "samples", files[:SAMPLES]), as_data(name, "new", files[SAMPLES:])
    result = import_model(published.config_for(testdata, name, samples))
    ours = run_model(result.files["json"], new).outputs
    theirs = own_outputs(testdata, name, result.draft.job.contracts, new)
    verdict = "OK" if result.ok else "FAILED"
    return [published.stages_of(result), share_of(result), verdict, agreement(ours, theirs)]


def import_all(testdata, names):
    rows = []
    with tempfile.TemporaryDirectory() as shared, contextlib.chdir(shared):
        frames = make_frames(testdata)
        for name in names:
            start = time.process_time()
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                rows.append([f"`{name.split('/')[1]}`", *imported(testdata, name, frames)])
            print(*rows[-1], f"({time.process_time() - start:.0f} s)", flush=True)
    table(["Model", "Stages", "On the device", "Verdict", "Agreement"], rows)


def check_all(folder):
    rows = []
    for file in sorted(folder.glob("*.onnx")):
        result = check_model(file)
        if result.ok:
            time_ms = sum(stage["milliseconds"] for stage in result.to_json()["stages"])
            rows.append(
                [file.stem, published.stages_of(result), share_of(result), f"{time_ms:,.0f}"]
            )
        else:
            rows.append([file.stem, "refused", result.refusal.summary, ""])
    table(["Model", "Stages", "On the device", "Estimated ms"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("testdata", type=Path, nargs="?")
    source.add_argument("--exports", type=Path, metavar="FOLDER")
    parser.add_argument("--only", nargs="+", choices=published.MODELS, metavar="NAME")
    options = parser.parse_args()
    print(machine())
    if options.exports:
        check_all(options.exports)
    else:
        import_all(options.testdata.absolute(), options.only or published.MODELS)


if __name__ == "__main__":
    main()
