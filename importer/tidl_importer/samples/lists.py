"""List files: on each line a path for each input, among whatever other columns there are."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tidl_proto.errors import InputError, Place, excerpt
from tidl_proto.files import MAX_LIST_BYTES, read_text, typed_path

_WORD = re.compile(r'"[^"]*"|[^\s,;|]+')
_CELL = re.compile(r'(?:^|[,;\t|])( *"[^"]*" *|[^,;\t|]*)')
_DELIMITER = re.compile(r"[,;\t|]")
_FILE_NAME = re.compile(r".*[^.]\.[A-Za-z][A-Za-z0-9]{0,3}")
_LABEL_HEADING = re.compile(r"label|class|target|categor|^y$|^gt$", re.IGNORECASE)
_OTHER_HEADING = re.compile(
    r"(.*[_ ]|k)?(fold|split|set|subset|group|batch|frame|width|height|size|time)([_ ].*)?",
    re.IGNORECASE,
)
_INDEX_HEADING = re.compile(r"|id|idx|index|no|row|unnamed: 0", re.IGNORECASE)
# These bound the search for a path that holds blanks or commas.
_MOST_WORDS_IN_A_PATH = 16
_MOST_WORDS_IN_A_LINE = 256
# A title and a row of headings, with room to spare.
_MOST_HEADING_LINES = 4


class _Row(NamedTuple):
    paths: list[Path]
    # The line's cells, with None where a path is.
    cells: list[str | None]


def read_list(file: Path, notes: list[str]) -> list[tuple[list[Path], int | str | None]]:
    """Each line's paths and label. Paths start from the list's folder or the working directory."""
    rows: list[_Row] = []
    headings: list[tuple[Place, str]] = []
    for place, line in lines_of(file):
        row = _row(line, file.parent)
        missing = [cell for cell in row.cells if cell and _FILE_NAME.fullmatch(cell)]
        if row.paths and rows and len(row.paths) != len(rows[0].paths):
            cause = f"names {len(row.paths)} file(s), and the first line {len(rows[0].paths)}"
            if missing:
                cause += f"; there is no file {excerpt(missing[0])}"
            raise InputError(place, cause, "give one path for each of the model's inputs")
        if row.paths:
            rows.append(row)
        elif rows or _names_a_sample(line) or len(headings) == _MOST_HEADING_LINES:
            raise _no_file(place, missing[0] if missing else line)
        else:
            headings.append((place, line))
    if headings and not rows:
        raise _no_file(*headings[-1])
    heading = cells_of(headings[-1][1]) if headings else []
    labels = label_column([row.cells for row in rows], heading, file, notes)
    return [(row.paths, label) for row, label in zip(rows, labels, strict=True)]


def lines_of(file: Path) -> Iterator[tuple[Place, str]]:
    """The lines that are not blank or comments."""
    for number, line in enumerate(read_text(file, MAX_LIST_BYTES).split("\n"), 1):
        line = re.sub(r"(^|\s)#(\s.*|$)", "", line).strip()
        if _WORD.search(line.replace('""', "")) and not line.startswith("#"):
            yield Place(str(file), number), line


def cells_of(text: str) -> list[str]:
    cells = _CELL.findall(" " + text) if _DELIMITER.search(text) else _WORD.findall(text)
    return [cell.strip().strip("\"'").strip() for cell in cells]


def whole_number(text: str) -> int | None:
    """From 3, 3.0, or the 3.000e+00 that np.savetxt writes."""
    try:
        value = float(text)
    except ValueError:
        return None
    return int(value) if value.is_integer() and abs(value) < 2**31 and "_" not in text else None


def label_column(
    rows: Sequence[Sequence[str | None]], heading: list[str], file: Path, notes: list[str]
) -> list[int | str | None]:
    """Each row's class number or name, from the one column that can hold them."""
    width = max(map(len, rows), default=0)
    columns = [[row[i] or "" if i < len(row) else "" for row in rows] for i in range(width)]
    names = dict(enumerate(heading))
    possible = [
        i
        for i, column in enumerate(columns)
        if any(column) and not (i == 0 and width > 1 and _is_an_index(columns, names.get(0)))
    ]
    headed = [i for i in possible if _LABEL_HEADING.search(names.get(i, ""))]
    possible = headed or [i for i in possible if not _OTHER_HEADING.fullmatch(names.get(i, ""))]
    numeric = [i for i in possible if all(whole_number(c) is not None for c in columns[i] if c)]
    worded = [i for i in possible if not any(map(_is_a_number, columns[i]))]
    chosen = numeric or worded
    chosen = [i for i in chosen if len(set(columns[i])) > 1] or chosen
    if len(chosen) == 1 and not headed and (name := names.get(chosen[0])):
        notes.append(f"{file}: the column {excerpt(name)} is taken as the labels")
    if len(chosen) == 1 and numeric:
        return [whole_number(cell) for cell in columns[chosen[0]]]
    if len(chosen) == 1:
        return [cell or None for cell in columns[chosen[0]]]
    if possible:
        notes.append(
            f"{file}: no one column is clearly the classes, so no labels are read; give that column"
            ' the heading "label", and only whole numbers or only names'
        )
    return [None] * len(rows)


def _is_an_index(columns: list[list[str]], heading: str | None) -> bool:
    """Whether the first column numbers the rows, as pandas does."""
    if heading is not None:
        return bool(_INDEX_HEADING.fullmatch(heading))
    numbers = [whole_number(cell) for cell in columns[0]]
    distinct = None not in numbers and len(set(numbers)) == len(numbers)
    return distinct and any(any(column) for column in columns[1:])


def _is_a_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", text, re.IGNORECASE))


def _names_a_sample(line: str) -> bool:
    """Whether a line that gives no file is a wrong path, and not a heading."""
    return any(_FILE_NAME.fullmatch(word.strip("\"'")) for word in _WORD.findall(line))


def _row(line: str, folder: Path) -> _Row:
    """A path is the longest run of words that names a file."""
    words = list(_WORD.finditer(line))[:_MOST_WORDS_IN_A_LINE]
    paths, rest, start, done = [], "", 0, 0
    while start < len(words):
        for last in reversed(range(start, min(start + _MOST_WORDS_IN_A_PATH, len(words)))):
            if path := _existing(line[words[start].start() : words[last].end()], folder):
                paths.append(path)
                # No line holds a NUL, so one can mark the path's cell.
                rest += line[done : words[start].start()] + "\0"
                start, done = last, words[last].end()
                break
        start += 1
    cells: list[str | None] = []
    for cell in cells_of(rest + line[done:]):
        if "\0" in cell:
            cells += [None if "\0" in word else word for word in cell.split()]
        else:
            cells.append(cell)
    return _Row(paths, cells if _DELIMITER.search(rest + line[done:]) else _joined_names(cells))


def _joined_names(cells: list[str | None]) -> list[str | None]:
    """Where blanks separate the columns, "sea lion" is still one."""
    joined: list[str | None] = []
    for cell in cells:
        before = joined[-1] if joined else None
        if cell and before and not _is_a_number(cell) and not _is_a_number(before):
            joined[-1] = f"{before} {cell}"
        else:
            joined.append(cell)
    return joined


def _existing(text: str, folder: Path) -> Path | None:
    typed = typed_path(text.strip("\"'"))
    return next((path for path in (folder / typed, typed) if os.path.isfile(path)), None)


def _no_file(place: Place, text: str) -> InputError:
    return InputError(
        place,
        f"there is no file {excerpt(text)}",
        "write a path on each line, and its class if there is one; paths start from the list's"
        " folder",
    )
