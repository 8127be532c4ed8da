"""`key = value` files: convert.txt and the inference configs."""

import math
import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from lark import Lark, Token, Tree, UnexpectedInput

from tidl_proto.errors import InputError, Place, excerpt, nearest
from tidl_proto.files import read_text, typed_path

Overrides = Mapping[str, object]
INT32_MAX = 2**31 - 1

_GRAMMAR = r"""
start: (setting? _NEWLINE)*
setting: KEY "=" VALUE?
KEY: /\w+/
// A closed pair of quotes may hold "#". An open quote ends with the line, or at a comment.
VALUE: /'[^'\n]*'[^#\n]*|(?=\S)("[^"\n]*"|[^#\n])+/
_NEWLINE: "\n"
%ignore /#[^\n]*/
%ignore /[^\S\n]+/
"""
_QUOTES = "\"'\u201c\u201d\u2018\u2019"
_CLOSING_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019"}
# In a path without quotes: another language's comment, or more text after a file's extension.
_NOT_A_PATH = re.compile(r"^=|;|\s//|//\s|\s/\*|/\*\s|\.[A-Za-z]\w*(\s|,|//|/\*.*\*/$)")
_ITEM = re.compile(r'"([^"]*)"?|([^\s,\[\]]+)')
_INTEGER = re.compile(r"([+-]?\d{1,18})(\.0*)?")
_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_OTHER_CONFIGS = {
    "inputnetfile": "this is an import's config; simulate takes the .infer.txt that it writes",
    "numframes": "this is a key of an inference config, which `tidl simulate` takes",
}


class Key(NamedTuple):
    """A setting's name, with the words that the docs give it."""

    name: str
    default: str
    meaning: str


class Setting(NamedTuple):
    text: str
    place: Place


@dataclass
class Config:
    """Settings with their lines, read through getters that check each value."""

    file: Path
    settings: dict[str, Setting] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    base: Path = Path()

    @classmethod
    def read(cls, path: Path, keys: Sequence[Key], overrides: Overrides | None = None) -> Self:
        config = cls(path)
        for key, setting in _parse(read_text(path), str(path)):
            name = _known(key, setting.place, keys)
            earlier = config.settings.get(name)
            if earlier and earlier.text != setting.text:
                config.notes.append(
                    f"{setting.place}: {name} was also set on line {earlier.place.line};"
                    " the last value is used"
                )
            config.settings[name] = setting
        return config.override(keys, overrides)

    def override(self, keys: Sequence[Key], overrides: Overrides | None) -> Self:
        for key, value in (overrides or {}).items():
            place = Place(f"--set {key}")
            text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            self.settings[_known(key.strip(), place, keys)] = Setting(text.strip(), place)
        return self

    def anchor(self, key: str, prefer_folder: bool = False) -> None:
        """Take paths from the config's folder if the file that `key` names is there instead."""
        here = self.required_path(key)
        there = self.file.parent / here
        if os.path.exists(there) and (prefer_folder or not os.path.exists(here)):
            self.base = self.file.parent
        if os.path.exists(there) and os.path.exists(here) and not here.samefile(there):
            self.notes.append(
                f"{here} and {there} both exist; paths start as {self.path(key)} does"
            )

    def error(self, key: str, cause: str, hint: str = "") -> InputError:
        where = self.settings[key].place if key in self.settings else self.file
        return InputError(where, f"{key} {cause}", hint)

    def text(self, key: str) -> str | None:
        """The value without its quotes; None if it is absent or empty."""
        setting = self.settings.get(key)
        return (setting.text.strip(_QUOTES).strip() or None) if setting else None

    def items(self, key: str) -> list[str]:
        """A list, separated by blanks or commas."""
        setting = self.settings.get(key)
        return [
            item
            for quoted, bare in _ITEM.findall(setting.text if setting else "")
            for item in quoted.replace(",", " ").split() or ([bare] if bare else [])
        ]

    def names(self, key: str, known: Container[str]) -> list[str]:
        """As `items`, except that a known name in quotes stays whole."""
        return [
            name
            for quoted, bare in _ITEM.findall(self.settings[key].text)
            for name in (
                [quoted] if quoted in known else (quoted or bare).replace(",", " ").split()
            )
        ]

    def integers(self, key: str, low: int = 0, high: int = INT32_MAX) -> list[int]:
        values = []
        for item in self.items(key):
            match = _INTEGER.fullmatch(item)
            if not match or not low <= int(match[1]) <= high:
                raise self.error(
                    key, f"is {excerpt(item)}", f"give a whole number, {low} to {high}"
                )
            values.append(int(match[1]))
        return values

    def integer(self, key: str, low: int = 0, high: int = INT32_MAX) -> int | None:
        values = self.integers(key, low, high)
        if len(values) > 1:
            raise self.error(key, f"has {len(values)} values", "give one whole number")
        return values[0] if values else None

    def integer_or(self, key: str, default: int, low: int = 0, high: int = INT32_MAX) -> int:
        value = self.integer(key, low, high)
        return default if value is None else value

    def numbers(self, key: str) -> list[float]:
        """Decimals, or fractions such as 1/255."""
        values = []
        for item in self.items(key):
            numerator, slash, denominator = item.partition("/")
            try:
                value = float(numerator) / (float(denominator) if slash else 1)
            except (ValueError, ZeroDivisionError):
                value = math.nan
            if not abs(value) < 1e9:
                raise self.error(key, f"is {excerpt(item)}", "give numbers such as 0.5 or 1/255")
            values.append(value)
        return values

    def choice(self, key: str, choices: Mapping[str, int]) -> int | None:
        """One of the named values, or its number."""
        text = self.text(key)
        if text is None:
            return None
        known = {str(int(value)): value for value in choices.values()} | dict(choices)
        if text.lower() not in known:
            raise self.error(key, f"is {excerpt(text)}", f"give one of {', '.join(known)}")
        return known[text.lower()]

    def flag(self, key: str) -> bool | None:
        value = self.choice(key, _FLAGS)
        return None if value is None else bool(value)

    def path(self, key: str) -> Path | None:
        text = self.text(key)
        if text and len(text) > 4096:
            raise self.error(key, "is over 4,096 characters long", "give a path")
        if text and self._has_more_than_a_path(key, text):
            raise self.error(
                key,
                f"is {excerpt(self.settings[key].text)}, which looks like more than a path",
                "start a comment with #; if it is all one path, put it in double quotes",
            )
        if text and key.startswith("out") and text.endswith(("/", "\\")):
            raise self.error(key, "names a folder", "add the file's name")
        return self.base / typed_path(text) if text else None

    def required_path(self, key: str) -> Path:
        path = self.path(key)
        if path is None:
            raise self.error(key, "is not set", f'add a line: {key} = "FILE"')
        return path

    def _has_more_than_a_path(self, key: str, text: str) -> bool:
        """Paths may hold blanks, so only what does not exist yet is judged by its looks."""
        written, place = self.settings[key]
        if not place.line:  # an override is one argument, with no room for a comment
            return False
        closing = _CLOSING_QUOTES.get(written[0])
        if closing and closing in written[1:]:
            return written.index(closing, 1) != len(written) - 1
        is_output, text = key.startswith("out"), text.replace("\\", "/")
        starts = (Path(), self.file.parent)
        if not is_output and any(os.path.exists(start / typed_path(text)) for start in starts):
            return False
        new = text
        for slash in re.finditer("/", text):
            if any(os.path.isdir(start / typed_path(text[: slash.end()])) for start in starts):
                new = text[slash.start() :]
        name = new.rpartition("/")[2]
        is_prose = len(name.split()) > 1 and not re.search(r"\.\w+$", name)
        return bool(_NOT_A_PATH.search(new)) or (is_output and is_prose)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")


def _parse(text: str, file: str) -> Iterator[tuple[str, Setting]]:
    try:
        tree = _parser().parse(text + "\n")
    except UnexpectedInput as error:
        line = text.split("\n")[error.line - 1].strip()
        raise InputError(
            Place(file, error.line),
            f"{excerpt(line)} is not a setting",
            "write one `key = value` on each line, and start comments with #",
        ) from None
    for setting in tree.children:
        assert isinstance(setting, Tree)
        key, *value = setting.children
        assert isinstance(key, Token)
        yield str(key), Setting(str(value[0]).strip() if value else "", Place(file, key.line or 0))


def _known(key: str, place: Place, keys: Sequence[Key]) -> str:
    names = {known.name.lower(): known.name for known in keys}
    if key.lower() not in names:
        hint = f"did you mean {nearest(key, names.values())}?"
        if key.lower() in _OTHER_CONFIGS:
            hint = _OTHER_CONFIGS[key.lower()]
        raise InputError(place, f"unknown key {excerpt(key)}", hint)
    return names[key.lower()]
