"""Protobuf's text format, read without a schema and with line numbers.

Getters mark each field that they read, so a reader can refuse the ones that nobody understood.
"""

import codecs
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken

from tidl_proto.errors import InputError, Place, excerpt
from tidl_proto.files import read_text

MAX_NESTING = 32

_GRAMMAR = r"""
start: field*
field: WORD (":" _scalar | ":"? message | ":"? _list) (";" | ",")?
_list: "[" (_value ("," _value)*)? "]"
_value: _scalar | message
_scalar: word | strings
word: MINUS? WORD
strings: STRING+
message: "{" field* "}" | "<" field* ">"
MINUS: "-"
WORD: /[\w.+][\w.+-]*/
STRING: /"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'/
%ignore /\s+/
%ignore /#[^\n]*/
"""
_FLAGS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
# As in C, a leading 0 makes an integer octal. Protobuf takes only decimals for a float field.
_OCTAL = re.compile(r"-?0[0-7]+")
_HEXADECIMAL = re.compile(r"-?0[xX][0-9a-fA-F]+")
_DECIMAL = re.compile(r"([+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?)[fF]?")
_INFINITY = re.compile(r"-?inf(inity)?", re.IGNORECASE)
# Just under float32's largest value, which exporters write to mean "no limit".
_HUGE = 1e38
# Other backslashes are left alone, since they come from Windows paths.
_ESCAPE = re.compile(
    rb"""\\(?:[abfnrtv\\'"?]|[0-3][0-7]{2}|[0-7]{1,2}|x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4})"""
)


class FieldError(InputError):
    """A field whose value is missing or of the wrong kind."""


@dataclass
class Field:
    name: str
    line: int
    value: "str | Message"
    read: bool = False


@dataclass
class Message:
    fields: list[Field] = field(default_factory=list)
    place: Place = field(default_factory=lambda: Place(""))

    def has(self, name: str) -> bool:
        return any(item.name == name for item in self.fields)

    def error(self, name: str, cause: str, hint: str = "") -> FieldError:
        line = next((item.line for item in self.fields if item.name == name), self.place.line)
        return FieldError(Place(self.place.file, line), f"{name} {cause}", hint)

    def skip(self, *names: str) -> None:
        """Accept these fields, whatever they hold."""
        self.fields = [item for item in self.fields if item.name not in names]

    def unread(self) -> Iterator[Field]:
        for item in self.fields:
            if not item.read:
                yield item
            elif isinstance(item.value, Message):
                yield from item.value.unread()

    def children(self, *names: str) -> list["Message"]:
        values = []
        for item in self._take(*names):
            if not isinstance(item.value, Message):
                raise self.error(item.name, "is a value", f"write {item.name} {{ ... }}")
            values.append(item.value)
        return values

    def child(self, name: str) -> "Message":
        """The named block; an absent one is empty."""
        blocks = self.children(name)
        if len(blocks) > 1:
            raise self.error(name, "is given twice", "keep one")
        return blocks[0] if blocks else Message(place=self.place)

    def texts(self, name: str) -> list[str]:
        values = []
        for item in self._take(name):
            if isinstance(item.value, Message):
                raise self.error(name, "is a block", f"write {name}: VALUE")
            values.append(item.value)
        return values

    def text(self, name: str, default: str = "") -> str:
        values = self.texts(name)
        if len(set(values)) > 1:
            raise self.error(name, "is given twice", "keep one")
        return values[0] if values else default

    def integers(self, name: str) -> list[int]:
        return [self._integer(name, text) for text in self.texts(name)]

    def integer(self, name: str, default: int | None = None) -> int:
        if not self.has(name):
            if default is None:
                raise self.error(name, "is missing", f"add {name}: NUMBER")
            return default
        return self._integer(name, self.text(name))

    def numbers(self, name: str) -> list[float]:
        return [self._number(name, text) for text in self.texts(name)]

    def number(self, name: str, default: float) -> float:
        return self._number(name, self.text(name)) if self.has(name) else default

    def limit(self, name: str, default: float) -> float:
        """As `number`, but it may be infinite."""
        text = self.text(name)
        if _INFINITY.fullmatch(text) or abs(_decimal(text)) >= _HUGE:
            return -math.inf if text.startswith("-") else math.inf
        return self.number(name, default)

    def flag(self, name: str, default: bool) -> bool:
        text = self.text(name, str(default)).lower()
        if text not in _FLAGS:
            raise self.error(name, f"is {excerpt(text)}", "give true or false")
        return _FLAGS[text]

    def enum(self, name: str, *values: str, first: int = 0) -> str:
        """One of `values`, by name or by number; absent, it is the first."""
        text = self.text(name, values[0]).upper()
        known = {str(number): value for number, value in enumerate(values, first)}
        if text not in values and text not in known:
            raise self.error(name, f"is {excerpt(text)}", f"give one of {', '.join(values)}")
        return known.get(text, text)

    def _take(self, *names: str) -> list[Field]:
        found = [item for item in self.fields if item.name in names]
        for item in found:
            item.read = True
        return found

    def _integer(self, name: str, text: str) -> int:
        value: float
        if _OCTAL.fullmatch(text):
            value = int(text, 8)
        elif _HEXADECIMAL.fullmatch(text):
            value = int(text, 16)
        else:
            value = self._number(name, text)
        if abs(value) >= 2**31 or value != int(value):
            raise self.error(name, f"is {excerpt(text)}", "give a whole number below 2^31")
        return int(value)

    def _number(self, name: str, text: str) -> float:
        value = _decimal(text)
        if not abs(value) < _HUGE:
            hint = "give a decimal number, with no leading zeros"
            raise self.error(name, f"is {excerpt(text)}", hint)
        return value


def _decimal(text: str) -> float:
    """NaN if the text is not a decimal number."""
    match = _DECIMAL.fullmatch(text)
    return float(match[1]) if match else math.nan


def _unescaped(match: re.Match[bytes]) -> bytes:
    escape = match[0]
    if escape == rb"\?":
        return b"?"
    if escape.startswith(rb"\u"):
        return chr(int(escape[2:], 16)).encode(errors="surrogatepass")
    if escape.startswith(rb"\x"):
        return bytes([int(escape[2:], 16)])
    return codecs.escape_decode(escape)[0]


class _Builder(Transformer[Token, Message]):
    def message(self, groups: list[list[Field]]) -> Message:
        return Message([item for group in groups for item in group])

    start = message

    def field(self, parts: list[Any]) -> list[Field]:
        name, *values = parts
        return [
            Field(name.lower(), name.line, value if isinstance(value, Message) else str(value))
            for value in values
        ]

    def word(self, tokens: list[Token]) -> str:
        return "".join(tokens)

    def strings(self, tokens: list[Token]) -> str:
        parts = (token[1:-1].encode(errors="surrogateescape") for token in tokens)
        raw = b"".join(_ESCAPE.sub(_unescaped, part) for part in parts)
        return raw.decode(errors="surrogateescape")


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Builder())


def read_prototxt(path: Path) -> Message:
    text = read_text(path)
    try:
        root = _parser().parse(text)
    except UnexpectedInput as error:
        at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        line = text.split("\n")[max(error.line, 1) - 1].strip()
        raise InputError(
            Place(str(path), max(error.line, 1)),
            "the file ends inside a block" if at_end else f"cannot read {excerpt(line)}",
            "a prototxt holds `name: value` and `name { ... }`; check its braces and quotes",
        ) from None
    assert isinstance(root, Message)
    _locate(root, Place(str(path)), 0)
    return root


def _locate(message: Message, place: Place, depth: int) -> None:
    if depth > MAX_NESTING:
        raise InputError(place, f"blocks are nested over {MAX_NESTING} deep", "check its braces")
    message.place = place
    for item in message.fields:
        if isinstance(item.value, Message):
            _locate(item.value, Place(place.file, item.line), depth + 1)
