"""`key = value` files: convert.txt and the inference configs."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Flag, auto
from functools import cache
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, cast

from lark import Lark, Token, Tree, UnexpectedInput

from tidl_proto.errors import InputError, Place, excerpt, nearest
from tidl_proto.files import read_text
from tidl_proto.values import Parser, Setting

T = TypeVar("T")
Overrides = Mapping[str, object]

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
_OTHER_CONFIGS = {
    "inputnetfile": "this is an import's config; simulate takes the .infer.txt that it writes",
    "numframes": "this is a key of an inference config, which `tidl simulate` takes",
}


class Role(Flag):
    """What a key affects."""

    NONE = 0
    # Its value changes the binaries, so the JSON records it. Files and samples have digests there.
    BINARIES = auto()
    # It says how the model is fed.
    INPUT = auto()
    # It says how the outputs are read, so it also applies to binaries that are already made.
    TASK = auto()


@dataclass(frozen=True)
class Key(Generic[T]):
    """A key's one declaration. As an attribute of a Config, it reads as the key's typed value."""

    name: str
    parse: Parser[T]
    # As a config would write it or, if `is_optional`, words for the docs.
    default: str
    meaning: str
    role: Role = Role.NONE
    is_optional: bool = False
    is_required: bool = False

    def __get__(self, config: "Config", owner: type) -> T:
        value = config.values[self.name]
        if value is None and self.is_required:
            raise config.missing(self.name)
        return cast(T, config.base / value if isinstance(value, Path) else value)


def optional(
    name: str, parse: Parser[T], otherwise: str, meaning: str, role: Role = Role.NONE
) -> Key[T | None]:
    """A key that reads as None unless it is set."""
    return Key(name, parse, otherwise, meaning, role, is_optional=True)


def required(name: str, parse: Parser[Path], meaning: str) -> Key[Path]:
    """A file that must be named for any command that uses it."""
    return Key(name, parse, "required", meaning, is_optional=True, is_required=True)


class Config:
    """The checked values of a file's settings. A subclass declares the keys, as attributes."""

    def __init__(self, file: Path, text: str, overrides: Overrides | None = None) -> None:
        self.file, self.base = file, Path()
        self.notes: list[str] = []
        self.settings: dict[str, Setting] = {}
        for setting in _parse(text, str(file)):
            self._add(setting)
        for key, value in (overrides or {}).items():
            written = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            self._add(Setting(key.strip(), written.strip(), Place(f"--set {key}")))
        self.values = {key.name: self._value(key) for key in self.declared()}

    @classmethod
    def read(cls, path: Path, overrides: Overrides | None = None) -> Self:
        return cls(path, read_text(path), overrides)

    @classmethod
    def declared(cls) -> list[Key[Any]]:
        return [key for key in vars(cls).values() if isinstance(key, Key)]

    def given(self, role: Role) -> list[Setting]:
        """The settings that have a value, of the keys with this role."""
        found = (self.settings.get(key.name) for key in self.declared() if role in key.role)
        return [setting for setting in found if setting and setting.text]

    def has(self, key: str) -> bool:
        return self.values[key] is not None

    def anchor(self, here: Path, prefer_folder: bool = False) -> None:
        """Take all paths from the config's folder if the file `here` is there instead."""
        there = self.file.parent / here
        if os.path.exists(there) and (prefer_folder or not os.path.exists(here)):
            self.base = self.file.parent
        if os.path.exists(there) and os.path.exists(here) and not here.samefile(there):
            self.notes.append(
                f"{here} and {there} both exist; paths start as {self.base / here} does"
            )

    def place(self, key: str) -> Place | Path:
        return self.settings[key].place if key in self.settings else self.file

    def error(self, key: str, cause: str, hint: str = "") -> InputError:
        return InputError(self.place(key), f"{key} {cause}", hint)

    def missing(self, key: str) -> InputError:
        return self.error(key, "is not set", f'add a line: {key} = "FILE"')

    def _add(self, setting: Setting) -> None:
        name = _known(setting.key, setting.place, self.declared())
        earlier = self.settings.get(name)
        if earlier and setting.place.line and earlier.written != setting.written:
            self.notes.append(
                f"{setting.place}: {name} was also set on line {earlier.place.line};"
                " the last value is used"
            )
        self.settings[name] = setting._replace(key=name)

    def _value(self, key: Key[T]) -> T | None:
        setting = self.settings.get(key.name)
        if setting and setting.text:
            return key.parse(setting)
        if key.is_optional:
            return None
        return key.parse(Setting(key.name, key.default, Place(str(self.file))))


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")


def _parse(text: str, file: str) -> Iterator[Setting]:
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
        yield Setting(str(key), str(value[0]).strip() if value else "", Place(file, key.line or 0))


def _known(key: str, place: Place, keys: list[Key[Any]]) -> str:
    names = {known.name.lower(): known.name for known in keys}
    if key.lower() not in names:
        hint = f"did you mean {nearest(key, names.values())}?"
        if key.lower() in _OTHER_CONFIGS:
            hint = _OTHER_CONFIGS[key.lower()]
        raise InputError(place, f"unknown key {excerpt(key)}", hint)
    return names[key.lower()]
