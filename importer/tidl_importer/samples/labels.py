"""Class labels from a file of their own, or from the names of classes and folders."""

from pathlib import Path

import numpy as np

from tidl_importer.samples.decoding import load_array
from tidl_importer.samples.listing import Entry, Kind
from tidl_importer.samples.lists import cells_of, label_column, lines_of, whole_number
from tidl_proto.errors import InputError, excerpt
from tidl_proto.files import MAX_LIST_BYTES, read_bytes

_HINT = "write one class number on each line"


def read_labels(path: Path) -> list[int]:
    """One byte for each frame in a raw file, as in TI's MNIST example; a .npy; or else text."""
    if path.suffix.lower() in Kind.RAW.value:
        return list(read_bytes(path, MAX_LIST_BYTES))
    labels = _from_array(path) if path.suffix.lower() in Kind.ARRAY.value else _from_text(path)
    if not labels:
        raise InputError(path, "holds no class numbers", _HINT)
    return labels


def with_folder_labels(
    root: Path, entries: list[Entry], classes: int, notes: list[str]
) -> list[Entry]:
    """Number the classes that `root` names: by its folders or, for a list file, in a column.

    A name that is a number is that class; other names are numbered in sorted order.
    """
    given = [entry.class_name for entry in entries]
    if root.is_dir():
        paths = [entry.path.relative_to(root).parts for entry in entries]
        given = [parts[0] if parts[1:] else None for parts in paths]
    names = sorted({name for name in given if name})
    what = "folders" if root.is_dir() else "names"
    if not names:
        return entries
    if all(name.isascii() and name.isdigit() for name in names):
        numbers = {name: int(name) for name in names}
    elif len(names) == classes:
        numbers = {name: number for number, name in enumerate(names)}
        notes.append(f"the classes are the {what} in sorted order, from {names[0]} as 0")
    else:
        notes.append(
            f"{root} has {len(names)} {what} for {classes} classes, so they are not taken as"
            " labels; name them by class number"
        )
        return entries
    return [
        entry._replace(label=numbers[name] if name else None)
        for entry, name in zip(entries, given, strict=True)
    ]


def _from_array(path: Path) -> list[int]:
    array = np.atleast_1d(load_array(path).squeeze())
    if array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all():
        array = array.argmax(axis=1)
    if array.ndim != 1 or not ((array >= 0) & (array < 2**31) & (array == array.round())).all():
        cause = "is not one whole class number, or one one-hot row, for each frame"
        raise InputError(path, cause, "save the labels alone")
    return [int(label) for label in array]


def _from_text(path: Path) -> list[int]:
    rows = [(place, cells_of(line.partition("#")[0])) for place, line in lines_of(path)]
    heading: list[str] = []
    while rows and _is_a_heading(rows[0][1]):
        heading = rows.pop(0)[1]
    table = [cells for _, cells in rows]
    counts_up = all(len(cells) == 2 and cells[0] == str(i) for i, cells in enumerate(table))
    is_table = len(heading) > 1 and all(len(cells) == len(heading) for cells in table)
    if is_table or (counts_up and len(table) > 2):
        column = label_column(table, heading, path, [])
        if not all(isinstance(label, int) and label >= 0 for label in column):
            cause = "has no one column that gives every row a class number"
            raise InputError(path, cause, 'give that column the heading "label"')
        return [label for label in column if isinstance(label, int)]
    labels = []
    for place, cells in rows:
        for word in " ".join(cells).split():
            label = whole_number(word)
            if label is None or label < 0:
                raise InputError(place, f"{excerpt(word)} is not a class", _HINT)
            labels.append(label)
    return labels


def _is_a_heading(cells: list[str]) -> bool:
    """Words alone, or the ",0" with which pandas heads an index and an unnamed column."""
    return cells == ["", "0"] or all(cell[:1].isalpha() for cell in cells if cell)
