"""Which files a path stands for: itself, a folder's, a glob's or a list file's."""

import glob
import os
import re
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from tidl_proto.errors import InputError, Place, excerpt
from tidl_proto.files import MAX_LIST_BYTES, read_text, typed_path


class Kind(Enum):
    RAW = (".y", ".raw", ".bin")
    IMAGE = (
        ".bmp",
        ".jpeg",
        ".jpg",
        ".jpe",
        ".pgm",
        ".png",
        ".pnm",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    )
    VIDEO = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm")


_LISTS = (".txt", ".lst", ".list", ".csv", ".tsv")
_LABELLED = re.compile(r"(.*?)[\s,;]+\"?(-?\d{1,9})(?:\.0)?\"?[\s,;]*")
_HEADING = re.compile(r"[^\d./\\,;\t]+[,;\t][^\d./\\]+")


class Entry(NamedTuple):
    path: Path
    kind: Kind
    label: int | None = None


def list_samples(source: Path, raw: bool | None = None) -> list[Entry]:
    """`raw` overrides the extensions: True makes every file raw, and False none."""
    labels: list[int | None]
    if source.is_file() and source.suffix.lower() in _LISTS:
        listed = _read_list(source)
        paths, labels = [path for path, _ in listed], [label for _, label in listed]
    else:
        paths = _expand(source)
        labels = [None] * len(paths)
    if not paths:
        raise InputError(source, "holds no samples", "give raw frames, images or a video")
    return [Entry(path, _kind(path, raw), label) for path, label in zip(paths, labels, strict=True)]


def _kind(path: Path, raw: bool | None) -> Kind:
    kind = next((kind for kind in Kind if path.suffix.lower() in kind.value), None)
    if raw and kind in (Kind.IMAGE, Kind.VIDEO):
        raise InputError(
            path, "is an image or a video, but the config says that it is raw", "remove that line"
        )
    if raw is None:
        return kind or Kind.IMAGE
    return Kind.RAW if raw else kind if kind is Kind.VIDEO else Kind.IMAGE


def is_sample(path: Path) -> bool:
    return path.name[0] != "." and any(path.suffix.lower() in kind.value for kind in Kind)


def _natural(path: Path) -> list[str]:
    """As people count: 2.png comes before 10.png."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in path.parts]


def _expand(source: Path) -> list[Path]:
    if source.is_dir():
        found = []
        for folder, folders, names in os.walk(source):
            # An import's own traces are raw files too, and must not calibrate the next one.
            folders[:] = [name for name in folders if name[0] != "." and name != "tempDir"]
            found += [path for name in names if is_sample(path := Path(folder, name))]
        images = [
            path
            for path in found
            if path.suffix.lower() != ".bin" and not path.name.endswith((".input.y", ".mean.y"))
        ]
        return sorted(images or found, key=_natural)
    if source.exists():
        return [source]
    matches = sorted(map(Path, glob.glob(str(source), recursive=True)), key=_natural)
    if not matches:
        raise InputError(
            source,
            "does not exist and matches no file",
            f"it was looked for at {source.absolute()}",
        )
    files = [path for path in matches if path.is_file()]
    return [path for path in files if is_sample(path)] or files


def _read_list(file: Path) -> list[tuple[Path, int | None]]:
    """Lines of `PATH` or `PATH LABEL`, relative to the list's folder or the working directory."""
    entries: list[tuple[Path, int | None]] = []
    for number, line in enumerate(read_text(file, MAX_LIST_BYTES).split("\n"), 1):
        line = line.strip()
        if not line.strip(",;") or line.startswith("#"):
            continue
        match = _LABELLED.fullmatch(line) if len(line) < 4096 else None
        readings = [(line.rstrip(",;"), None), *([(match[1], int(match[2]))] if match else [])]
        found = [
            (path, label)
            for text, label in readings
            for folder in (file.parent, Path())
            if os.path.isfile(path := folder / typed_path(text.strip("\"'")))
        ]
        if not found and not entries and _HEADING.fullmatch(line):
            continue
        if not found:
            raise InputError(
                Place(str(file), number),
                f"there is no file {excerpt(readings[-1][0])}",
                "write one path on each line, then a class number if there is one; paths start"
                " from the list's folder",
            )
        entries.append(found[0])
    return entries
