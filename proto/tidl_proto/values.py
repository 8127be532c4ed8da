"""The types of a config's values. Each is a function that checks a setting and gives its value."""

import math
import os
import re
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from tidl_proto.errors import InputError, Place, excerpt
from tidl_proto.files import typed_path

T = TypeVar("T")
INT32_MAX = 2**31 - 1
# Linux's PATH_MAX.
_LONGEST_PATH = 4096
# Far above any mean, scale or rate, and far below where float32 overflows.
_LARGEST_NUMBER = 1e9

_QUOTES = "\"'\u201c\u201d\u2018\u2019"
_CLOSING_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019"}
# In a path without quotes: another language's comment, or more text after a file's extension.
_NOT_A_PATH = re.compile(r"^=|;|\s//|//\s|\s/\*|/\*\s|\.[A-Za-z]\w*(\s|,|//|/\*.*\*/$)")
_ITEM = re.compile(r'"([^"]*)"?|([^\s,\[\]]+)')
_INTEGER = re.compile(r"([+-]?\d{1,18})(\.0*)?")


class Setting(NamedTuple):
    """One `key = value`, as it was written."""

    key: str
    written: str
    place: Place

    @property
    def text(self) -> str:
        """The value without its quotes."""
        return self.written.strip(_QUOTES).strip()

    def items(self, whole: Container[str] = ()) -> list[str]:
        """A list, separated by blanks or commas. A quoted item that is in `whole` is not split."""
        found: list[str] = []
        for quoted, bare in _ITEM.findall(self.written):
            found += [quoted] if quoted in whole else (quoted or bare).replace(",", " ").split()
        return found

    def error(self, cause: str, hint: str = "") -> InputError:
        return InputError(self.place, f"{self.key} {cause}", hint)


Parser = Callable[[Setting], T]


def as_written(setting: Setting) -> Setting:
    return setting


def integers(low: int, high: int) -> Parser[list[int]]:
    def parse(setting: Setting) -> list[int]:
        values = []
        for item in setting.items():
            match = _INTEGER.fullmatch(item)
            if not match or not low <= int(match[1]) <= high:
                raise setting.error(f"is {excerpt(item)}", f"give a whole number, {low} to {high}")
            values.append(int(match[1]))
        return values

    return parse


def integer(low: int = 0, high: int = INT32_MAX) -> Parser[int]:
    def parse(setting: Setting) -> int:
        values = integers(low, high)(setting)
        if len(values) != 1:
            raise setting.error(f"has {len(values)} values", "give one whole number")
        return values[0]

    return parse


def numbers(setting: Setting) -> list[float]:
    """Decimals, or fractions such as 1/255."""
    values = []
    for item in setting.items():
        numerator, slash, denominator = item.partition("/")
        try:
            value = float(numerator) / (float(denominator) if slash else 1)
        except (ValueError, ZeroDivisionError):
            value = math.nan
        if not abs(value) < _LARGEST_NUMBER:
            raise setting.error(f"is {excerpt(item)}", "give numbers such as 0.5 or 1/255")
        values.append(value)
    return values


def choice(choices: Mapping[str, T]) -> Parser[T]:
    """`choices` gives the value of each spelling, in lower case."""

    def parse(setting: Setting) -> T:
        if setting.text.lower() not in choices:
            raise setting.error(f"is {excerpt(setting.text)}", f"give one of {', '.join(choices)}")
        return choices[setting.text.lower()]

    return parse


def named(**choices: T) -> Parser[T]:
    """One of the names, or its position from 0."""
    return choice({str(i): value for i, value in enumerate(choices.values())} | choices)


flag = choice({"1": True, "0": False, "true": True, "yes": True, "false": False, "no": False})
preset_number = choice({str(number): number for number in (0, 1, 2, 3, 4, 5, 6, 256)})


def input_path(setting: Setting) -> Path:
    return _path(setting, is_output=False)


def output_path(setting: Setting) -> Path:
    path = _path(setting, is_output=True)
    if setting.text.endswith(("/", "\\")):
        raise setting.error("names a folder", "add the file's name")
    return path


def _path(setting: Setting, is_output: bool) -> Path:
    if len(setting.text) > _LONGEST_PATH:
        raise setting.error(f"is over {_LONGEST_PATH:,} characters long", "give a path")
    if _has_more_than_a_path(setting, is_output):
        raise setting.error(
            f"is {excerpt(setting.written)}, which looks like more than a path",
            "start a comment with #; if it is all one path, put it in double quotes",
        )
    return typed_path(setting.text)


def _has_more_than_a_path(setting: Setting, is_output: bool) -> bool:
    """Paths may hold blanks, so only what does not exist yet is judged by its looks."""
    _, written, place = setting
    if not place.line:  # an override is one argument, with no room for a comment
        return False
    closing = _CLOSING_QUOTES.get(written[0])
    if closing and closing in written[1:]:
        return written.index(closing, 1) != len(written) - 1
    text = setting.text.replace("\\", "/")
    starts = (Path(), Path(place.file).parent)
    if not is_output and any(os.path.exists(start / typed_path(text)) for start in starts):
        return False
    new = text
    for slash in re.finditer("/", text):
        if any(os.path.isdir(start / typed_path(text[: slash.end()])) for start in starts):
            new = text[slash.start() :]
    name = new.rpartition("/")[2]
    is_prose = len(name.split()) > 1 and not re.search(r"\.\w+$", name)
    return bool(_NOT_A_PATH.search(new)) or (is_output and is_prose)
