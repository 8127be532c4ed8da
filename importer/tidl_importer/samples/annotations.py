"""What pictures really show: boxes in YOLO's or COCO's format, masks, and points."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tidl_importer.ir.base import describe
from tidl_importer.samples.decoding import load_array
from tidl_importer.samples.lists import lines_of, whole_number
from tidl_proto.errors import InputError, Place, excerpt, some_of
from tidl_proto.files import MAX_MODEL_BYTES, read_bytes, read_text, typed_path
from tidl_proto.manifest import TaskInfo
from tidl_sim.fixed import Array

_YOLO_LINE = "write the class, then the centre's x and y, the width and the height, each 0 to 1"
# Labelling tools let a box stray a little over the picture's edge.
_LEAST_SHARE, _LARGEST_SHARE = -0.1, 1.1
# Data sets such as Pascal VOC and Cityscapes give this to pixels that do not count.
_IGNORED = 255
# Where a PNG's header says what a pixel is, and the value that says an index into a palette.
_PNG_COLOUR_TYPE, _PNG_INDEXED = 25, 3


class Objects(NamedTuple):
    """One picture's. Boxes are left, top, right, bottom. A crowd is neither found nor missed."""

    boxes: Array
    labels: Array
    crowds: Array
    # The width and height that the boxes are measured in; None for the picture's own.
    extent: tuple[float, float] | None

    @classmethod
    def of(cls, rows: Sequence[Sequence[float]], extent: tuple[float, float] | None) -> "Objects":
        """Each row is a box, its class, and 1 for a crowd."""
        table = np.array(rows, np.float64).reshape(-1, 6)
        return cls(table[:, :4], table[:, 4].astype(int), table[:, 5] > 0, extent)

    def in_pixels(self, size: tuple[int, int]) -> "Objects":
        if self.extent is None:
            return self
        boxes = self.boxes * np.tile(np.divide(size[::-1], self.extent), 2)
        return self._replace(boxes=boxes, extent=None)


def read_objects(
    path: Path, pictures: Sequence[Path], task: TaskInfo, notes: list[str]
) -> list[Objects]:
    """For each picture, from a folder of YOLO's text files or from COCO's JSON."""
    if path.suffix.lower() == ".json":
        found = _coco(path, pictures, task, notes)
    elif path.is_dir() or (path.suffix.lower() == ".txt" and len(pictures) == 1):
        files = _files_for(path, pictures, ".txt") if path.is_dir() else [path]
        found = [Objects.of(_yolo(file, task) if file else [], (1, 1)) for file in files]
        if missing := sum(file is None for file in files):
            notes.append(f"{missing:,} picture(s) have no label file, so show no object")
    else:
        hint = "give a folder of YOLO's text files, or COCO's JSON"
        raise InputError(path, "is no folder or JSON of boxes", hint)
    if all(objects.crowds.all() for objects in found):
        hint = "a picture's labels go by its name, as in dog.jpg and dog.txt"
        raise InputError(path, "gives no box for any of the pictures", hint)
    return found


def _files_for(folder: Path, pictures: Sequence[Path], suffix: str) -> list[Path | None]:
    """The file of each picture's name; of several, the one whose folders are most like its own."""
    by_stem = defaultdict(list)
    for file in sorted(folder.rglob("*")):
        if file.suffix.lower() == suffix:
            by_stem[file.stem.lower()].append(file)
    found: dict[Path, Path | None] = {}
    for picture in pictures:
        files = by_stem[picture.stem.lower()]
        likeness = [len(set(file.parts) & set(picture.parts)) for file in files]
        if likeness.count(max(likeness, default=0)) > 1:
            cause = f"has several files for {picture.name}: {some_of(list(map(str, files)))}"
            raise InputError(folder, cause, "give the folder that holds these pictures' labels")
        found[picture] = files[likeness.index(max(likeness))] if files else None
    return [found[picture] for picture in pictures]


def _yolo(file: Path, task: TaskInfo) -> list[list[float]]:
    rows = []
    for place, line in lines_of(file):
        first, *rest = re.split(r"[\s,;]+", line.replace('"', "").strip(",; \t"))
        label = whole_number(first)
        try:
            values = np.array(rest, np.float64)
        except ValueError:
            values = np.zeros(0)
        is_outline = len(values) >= 6 and len(values) % 2 == 0 and not task.parameters.get("points")
        if label is None or not (len(values) == 4 or is_outline or _has_points(values, task)):
            raise InputError(place, f"{excerpt(line)} is not a box", _YOLO_LINE)
        values = values if is_outline else values[:4]
        if not ((values >= _LEAST_SHARE) & (values <= _LARGEST_SHARE)).all():
            raise InputError(place, f"{excerpt(line)} is not in shares of the picture", _YOLO_LINE)
        corners = values.reshape(-1, 2)
        if not is_outline:
            corners = np.stack([corners[0] - corners[1] / 2, corners[0] + corners[1] / 2])
        rows.append(
            [*corners.min(axis=0), *corners.max(axis=0), _yolo_class(label, task, place), 0]
        )
    return rows


def _has_points(values: Array, task: TaskInfo) -> bool:
    return len(values) > 4 and bool(task.parameters.get("points"))


def _first_class(task: TaskInfo) -> int:
    """An SSD's class 0 is the background, which labels do not count."""
    return 1 if task.decoder == "ssd" else 0


def _yolo_class(label: int, task: TaskInfo, place: Place) -> int:
    classes = (task.classes or len(task.class_names)) - _first_class(task)
    if label < 0 or 0 < classes <= label:
        cause = f"has the class {label}, which the model does not have"
        raise InputError(place, cause, "number the model's classes from 0, without a background")
    return label + _first_class(task)


def _coco(path: Path, pictures: Sequence[Path], task: TaskInfo, notes: list[str]) -> list[Objects]:
    try:
        content = json.loads(read_text(path, MAX_MODEL_BYTES))
        names = {entry["id"]: str(entry["name"]).strip() for entry in content["categories"]}
        rows = defaultdict(list)
        classes = _coco_classes(
            path, names, {a["category_id"] for a in content["annotations"]}, task, notes
        )
        for entry in content["annotations"]:
            x, y, width, height = map(float, entry["bbox"])
            if not (np.isfinite([x, y, width, height]).all() and min(width, height) >= 0):
                raise ValueError(f"{entry['bbox']} is not a box")
            label, crowd = classes[entry["category_id"]], int(entry.get("iscrowd", 0))
            rows[entry["image_id"]].append([x, y, x + width, y + height, label, crowd])
        images = defaultdict(list)
        for image in content["images"]:
            file, sides = typed_path(image["file_name"]), (image.get("width"), image.get("height"))
            extent = (float(sides[0]), float(sides[1])) if all(sides) else None
            images[file.name.lower()].append((file, Objects.of(rows[image["id"]], extent)))
    except json.JSONDecodeError as error:
        raise InputError(Place(str(path), error.lineno), f"is not JSON: {error.msg}") from None
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        cause = f"is not in COCO's format ({type(error).__name__}: {error})"
        raise InputError(path, cause, 'it needs "images", "annotations" and "categories"') from None
    found = []
    for picture in pictures:
        alike = images[picture.name.lower()]
        if len(alike) > 1:
            alike = [pair for pair in alike if picture.absolute().match(str(pair[0]))]
        if len(alike) != 1:
            hint = 'give only pictures that its "images" name, each once'
            raise InputError(path, f"has no one entry for {picture}", hint)
        found.append(alike[0][1])
    return found


def _coco_classes(
    path: Path, names: dict[Any, str], used: set[Any], task: TaskInfo, notes: list[str]
) -> dict[Any, int]:
    """The model's class for each category: by name or else, if they are as many, in order."""
    own = {name.lower(): number for number, name in enumerate(task.class_names)}
    unknown = [names[key] for key in sorted(used) if names[key].lower() not in own]
    if own and not unknown:
        return {key: own[names[key].lower()] for key in used}
    first = 0 if len(names) == task.classes else _first_class(task)
    in_order = {key: number for number, key in enumerate(sorted(names), first)}
    agrees = all(own.get(names[key].lower(), number) == number for key, number in in_order.items())
    if (task.classes or len(own)) in (0, first + len(names)) and agrees:
        notes.append(f"the classes are the categories of {path.name}, in the order of their ids")
        return in_order
    raise InputError(
        path,
        f"has categories that are not among the model's class names: {some_of(unknown)}",
        "set classNames to a file that names the model's classes as this one does",
    )


def find_masks(folder: Path, pictures: Sequence[Path]) -> list[Path]:
    files = _files_for(folder, pictures, ".png")
    for picture, file in zip(pictures, files, strict=True):
        if file is None or file.samefile(picture):
            hint = "give a folder with a PNG of class numbers for each picture, under its name"
            raise InputError(folder, f"has no mask for {picture.name}", hint)
    return [file for file in files if file]


def read_mask(path: Path, size: tuple[int, int], classes: int) -> Array:
    """Each pixel's class, or -1 where it does not count."""
    import cv2

    data = read_bytes(path)
    mask: Any = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED) if data else None
    if mask is None:
        raise InputError(path, "cannot be decoded as an image", "save it as PNG")
    if mask.ndim == 3:
        mask = _numbers_of(mask[:, :, :3], data, path)
    if mask.shape != size:
        cause = f"is {describe(mask.shape[::-1])}, and its picture is {describe(size[::-1])}"
        raise InputError(path, cause, "give a mask of the picture's own size")
    mask = mask.astype(np.int32)
    if classes == 2 and not (mask == 1).any():  # black and white
        mask[mask == _IGNORED] = 1
    if classes <= _IGNORED:
        mask[mask == _IGNORED] = -1
    if 0 < classes <= mask.max():
        cause = f"has the class {mask.max()}, and the model has {classes} classes"
        raise InputError(path, cause, f"number them from 0; {_IGNORED} leaves a pixel out")
    return np.asarray(mask)


def _numbers_of(bgr: Array, png: bytes, path: Path) -> Array:
    """OpenCV gives an indexed PNG's colours, so its palette is used to get the indices back."""
    if png[_PNG_COLOUR_TYPE] == _PNG_INDEXED and (start := png.find(b"PLTE")) > 0:
        length = int.from_bytes(png[start - 4 : start], "big")
        palette = np.frombuffer(png, np.uint8, length, start + 4).reshape(-1, 3)
        weights = np.array([1 << 16, 1 << 8, 1])
        colours, indices = np.unique(palette @ weights, return_index=True)
        return np.asarray(indices[np.searchsorted(colours, bgr[:, :, ::-1] @ weights)])
    if np.ptp(bgr, axis=2).any():
        raise InputError(path, "holds colours, not class numbers", "save it as grey or indexed")
    return bgr[:, :, 0]


def read_points(path: Path) -> Array:
    """Frames x points x 2, in each picture's pixels."""
    points = load_array(path)
    if points.ndim != 3 or points.shape[2] != 2 or not np.isfinite(points).all(axis=2).any():
        cause = f"holds an array of {describe(points.shape)}, which gives no points"
        raise InputError(path, cause, "save frames x points x 2: x and y in the picture's pixels")
    return points
