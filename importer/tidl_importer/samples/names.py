"""Class names, from a file or from a model's metadata."""

import ast
import csv
import re
from pathlib import Path

from tidl_importer.samples.lists import whole_number
from tidl_proto.errors import InputError
from tidl_proto.files import read_text

_HINT = "write one name on each line, in the order of the classes"
_NUMBERED = re.compile(r'"?(\d{1,6})(?:\.0*)?"?\s*[\s:,;=|]\s*(\S.*)')


def read_names(path: Path) -> list[str]:
    """One name on each line, perhaps after its number; or a JSON or Python list or dictionary."""
    if path.suffix.lower() in (".yaml", ".yml", ".prototxt", ".pbtxt"):
        raise InputError(path, f"is a {path.suffix} file, which is not read for names", _HINT)
    text = read_text(path).strip()
    if text.startswith(("[", "{")):
        names = names_in(literal(text))
    elif path.suffix.lower() in (".csv", ".tsv"):
        names = _from_table(text, path) or _from_lines(text)
    else:
        names = _from_lines(text)
    if not names:
        raise InputError(path, "holds no list of class names", _HINT)
    return names


def literal(text: str) -> object:
    """The value that Python would read, or None. Nothing is run."""
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def names_in(value: object) -> list[str]:
    """From a list of names, or a dictionary of them by number; otherwise none."""
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, dict) or not all(re.fullmatch(r"\d{1,6}", str(key)) for key in value):
        return []
    # ImageNet's usual index has a code and a name for each class.
    by_number = {int(key): x[-1] if x and isinstance(x, list) else x for key, x in value.items()}
    if not all(isinstance(name, str | int) for name in by_number.values()):
        return []
    return [str(by_number.get(number, "")) for number in range(max(by_number, default=-1) + 1)]


def _from_lines(text: str) -> list[str]:
    # A spreadsheet pads its rows with separators.
    lines = [line.strip().rstrip(",;\t ") for line in text.split("\n")]
    lines = [line for line in lines if line and not line.startswith("# ")]
    matches = [_NUMBERED.fullmatch(line) for line in lines]
    if len(matches) > 2 and not matches[0]:  # a table's heading
        matches = matches[1:]
    numbered = {int(match[1]): _unquoted(match[2]) for match in matches if match}
    by_number = _in_order(numbered) if len(numbered) == len(matches) else []
    return by_number or list(map(_unquoted, lines))


def _from_table(text: str, path: Path) -> list[str]:
    """A column of class numbers and one of names, below any headings; otherwise none."""
    for delimiter in "\t;,":
        try:
            table = csv.reader(text.splitlines(keepends=True), delimiter=delimiter)
            rows = [[cell.strip() for cell in row] for row in table if "".join(row).strip()]
        except csv.Error as error:
            raise InputError(path, f"is not a table: {error}", _HINT) from None
        for column in range(max(map(len, rows), default=0)):
            numbers = [whole_number(row[column]) if row[column:] else None for row in rows]
            body = {n: row for n, row in zip(numbers, rows, strict=True) if n is not None}
            if len(body) > 1 and all(len(row) > 1 for row in body.values()):
                heading = rows[: rows.index(next(iter(body.values())))][-1:]
                named = _name_column(list(body.values()), heading[0] if heading else [], path)
                names = _in_order({n: row[named] for n, row in body.items()})
                if not names or len(body) != len(numbers) - numbers.count(None):
                    raise InputError(path, "does not number its classes once each from 0", _HINT)
                return names
    return []


def _name_column(rows: list[list[str]], heading: list[str], path: Path) -> int:
    columns = enumerate(zip(*rows, strict=False))
    words = [n for n, cells in columns if any(x and whole_number(x) is None for x in cells)]
    if len(words) > 1:
        words = [n for n in words if "name" in "".join(heading[n : n + 1]).lower()]
    if len(words) != 1:
        raise InputError(path, "has no one column of names", 'give that column the heading "name"')
    return words[0]


def _in_order(numbered: dict[int, str]) -> list[str]:
    """Numbers from 0 may have gaps. Those from 1 only count the lines."""
    if sorted(numbered) == list(range(1, len(numbered) + 1)):
        return [numbered[number] for number in sorted(numbered)]
    return names_in(numbered) if 0 in numbered else []


def _unquoted(name: str) -> str:
    is_quoted = len(name) > 1 and name[0] == name[-1] and name[0] in "\"'"
    return name[1:-1].replace('""', '"').strip() if is_quoted else name
