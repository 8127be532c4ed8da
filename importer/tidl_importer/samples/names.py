"""Class names, from a file or from a model's metadata."""

import ast
import re
from pathlib import Path

from tidl_proto.errors import InputError
from tidl_proto.files import read_text

_HINT = "write one name on each line, in the order of the classes"
_NUMBERED = re.compile(r'"?(\d{1,6})"?\s*[\s:,;=|.]\s*(\S.*)')


def read_names(path: Path) -> list[str]:
    """One name on each line, perhaps after its number; or a JSON or Python list or dictionary."""
    if path.suffix.lower() in (".yaml", ".yml", ".prototxt", ".pbtxt"):
        raise InputError(path, f"is a {path.suffix} file, which is not read for names", _HINT)
    text = read_text(path).strip()
    names = names_in(literal(text)) if text.startswith(("[", "{")) else _from_lines(text)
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
    if numbered and len(numbered) == len(matches):
        if min(numbered) == 0:
            return names_in(numbered)
        if sorted(numbered) == list(range(1, len(numbered) + 1)):
            return [numbered[number] for number in sorted(numbered)]
    return list(map(_unquoted, lines))


def _unquoted(name: str) -> str:
    is_quoted = len(name) > 1 and name[0] == name[-1] and name[0] in "\"'"
    return name[1:-1].replace('""', '"').strip() if is_quoted else name
