"""Class labels from a file of their own, or from folder names."""

from pathlib import Path

from tidl_importer.samples.listing import Entry, Kind
from tidl_proto.errors import InputError, Place, excerpt
from tidl_proto.files import MAX_LIST_BYTES, read_bytes, read_text


def read_labels(path: Path) -> list[int]:
    """One byte for each frame in a raw file, as in TI's MNIST example; or else numbers in text."""
    if path.suffix.lower() in Kind.RAW.value:
        return list(read_bytes(path, MAX_LIST_BYTES))
    labels = []
    for number, line in enumerate(read_text(path, MAX_LIST_BYTES).split("\n"), 1):
        for word in line.partition("#")[0].replace(",", " ").replace(";", " ").split():
            word = word.strip('"').removesuffix(".0")
            if not (word.isascii() and word.isdigit() and len(word) < 10):
                hint = "write one class number on each line, with no heading"
                raise InputError(Place(str(path), number), f"{excerpt(word)} is not a class", hint)
            labels.append(int(word))
    return labels


def with_folder_labels(
    root: Path, entries: list[Entry], classes: int, notes: list[str]
) -> list[Entry]:
    """A folder named by a number is that class; other folders are numbered in sorted order."""
    paths = [entry.path.relative_to(root).parts for entry in entries]
    names = sorted({parts[0] for parts in paths if parts[1:]})
    if all(name.isascii() and name.isdigit() for name in names):
        numbers = {name: int(name) for name in names}
    elif len(names) == classes:
        numbers = {name: number for number, name in enumerate(names)}
        notes.append(f"the classes are the folders in sorted order, from {names[0]} as 0")
    else:
        notes.append(
            f"{root} has {len(names)} folders for {classes} classes, so they are not taken as"
            " labels; name them by class number"
        )
        return entries
    return [
        entry._replace(label=numbers.get(parts[0]))
        for entry, parts in zip(entries, paths, strict=True)
    ]
