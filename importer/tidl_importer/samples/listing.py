"""Which files a path stands for: itself, a folder's, a glob's or a list file's."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from tidl_importer.samples.lists import read_list
from tidl_proto.errors import InputError


class Kind(Enum):
    RAW = (".y", ".raw", ".bin")
    IMAGE = (
        ".avif", ".bmp", ".dib", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm",
        ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp",
    )  # fmt: skip
    VIDEO = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm")
    ARRAY = (".npy",)


_LISTS = (".txt", ".lst", ".list", ".csv", ".tsv")


class Entry(NamedTuple):
    path: Path
    kind: Kind
    label: int | None = None
    # A label that is a word, and has no number yet.
    class_name: str | None = None
    # The files for the model's second and later inputs.
    others: tuple["Entry", ...] = ()


def list_samples(
    source: Path, raw: bool | None = None, notes: list[str] | None = None
) -> list[Entry]:
    """`raw` overrides the extensions: True makes every file raw, and False none.

    What is left out is told in `notes`.
    """
    notes = [] if notes is None else notes
    entries = []
    if source.is_file() and source.suffix.lower() in _LISTS:
        for paths, label in read_list(source, notes):
            first, *others = (Entry(path, _kind(path, raw)) for path in paths)
            if isinstance(label, str):
                entries.append(first._replace(class_name=label, others=tuple(others)))
            else:
                entries.append(first._replace(label=label, others=tuple(others)))
    else:
        paths, skipped = _expand(source)
        if skipped and not paths:
            cause = f"holds no samples, only {_summary(skipped)}"
            raise InputError(source, cause, "give raw frames, PNG or JPEG images, or a video")
        if skipped:
            notes.append(f"{source}: skipped {_summary(skipped)}")
        entries = [Entry(path, _kind(path, raw)) for path in paths]
    if not entries:
        raise InputError(source, "holds no samples", "give raw frames, images or a video")
    return entries


def _kind(path: Path, raw: bool | None) -> Kind:
    kind = next((kind for kind in Kind if path.suffix.lower() in kind.value), None)
    if raw and kind not in (None, Kind.RAW):
        cause = "is an image, a video or an array, but the config says that it is raw"
        raise InputError(path, cause, "remove that line")
    if path.suffix.lower() == ".npz":
        hint = "save the frames alone as a .npy, with np.save"
        raise InputError(path, "is an archive of arrays, which is not read", hint)
    if raw:
        return Kind.RAW
    if kind is None or (kind is Kind.RAW and raw is False):
        return Kind.IMAGE
    return kind


def is_sample(path: Path) -> bool:
    return path.name[0] != "." and any(path.suffix.lower() in kind.value for kind in Kind)


def _natural(path: Path) -> list[str]:
    """As people count: 2.png comes before 10.png."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), part) for part in path.parts]


def _expand(source: Path) -> tuple[list[Path], list[Path]]:
    """The samples, and what else is there."""
    if source.is_dir():
        found, unread = _walk(source)
        samples = [path for path in found if is_sample(path)]
        samples = [path for path in samples if not _is_a_by_product(path)] or samples
    elif source.exists():
        return [source], []
    else:
        matches = [Path(match) for match in glob.glob(str(source), recursive=True)]
        if not matches:
            hint = f"it was looked for at {source.absolute()}"
            raise InputError(source, "does not exist and matches no file", hint)
        found, unread = [path for path in matches if not path.is_dir()], []
        samples = [path for path in found if is_sample(path)] or found
    skipped = {*found, *unread} - set(samples)
    return sorted(samples, key=_natural), sorted(skipped, key=_natural)


def _is_a_by_product(path: Path) -> bool:
    """What an import writes, or labels: they have the extensions of samples."""
    if path.suffix.lower() not in Kind.RAW.value + Kind.ARRAY.value:
        return False
    written = path.suffix.lower() == ".bin" or path.name.endswith((".input.y", ".mean.y"))
    return written or path.stem.lower() == "labels"


def _walk(root: Path) -> tuple[list[Path], list[Path]]:
    """The files that are not hidden, and the folders that are unreadable or were seen before."""
    files: list[Path] = []
    unread: list[Path] = []
    seen: set[Path] = set()
    walk = os.walk(
        root, onerror=lambda error: unread.append(Path(error.filename)), followlinks=True
    )
    for folder, folders, names in walk:
        real = Path(folder).resolve()
        if real in seen:
            unread.append(Path(folder))
            folders.clear()
            continue
        seen.add(real)
        # An import's own traces are raw files too, and must not calibrate the next one.
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "tempDir")
        files += [Path(folder, name) for name in names if name[0] != "."]
    return files, unread


def _summary(paths: list[Path]) -> str:
    """The first of each extension, and how many are like it."""
    counts = Counter(path.suffix.lower() for path in paths)
    first = {path.suffix.lower(): path.name for path in reversed(paths)}
    return ", ".join(
        first[suffix] if count == 1 else f"{first[suffix]} and {count - 1:,} more like it"
        for suffix, count in counts.items()
    )


def are_raw(entries: Sequence[Entry]) -> bool:
    return all(entry.kind is Kind.RAW for entry in entries)
