"""Checking an operation's attributes, which may come from a file, against its signature.

An operation's attributes are its keyword-only parameters. The annotation of each names its reader.
"""

from __future__ import annotations

import inspect
from typing import Any, Callable, Collection, Mapping

import numpy as np

from tidl_runtime.arrays import floats
from tidl_runtime.layers import ACTIVATIONS
from tidl_runtime.movement import PAD_MODES
from tidl_runtime.pointwise import BINARY
from tidl_runtime.reductions import REDUCTIONS
from tidl_runtime.windows import Pair, Window

Reader = Callable[[Any], Any]


def _of_type(what: str, *types: type) -> Reader:
    def read(value: Any) -> Any:
        if type(value) not in types:
            raise ValueError(f"is not {what}")
        return value

    return read


def _one_of(names: Collection[str]) -> Reader:
    def read(value: Any) -> Any:
        if not isinstance(value, str) or value not in names:
            raise ValueError(f"is not one of: {', '.join(names)}")
        return value

    return read


_integer = _of_type("a whole number", int)
_number = _of_type("a number", int, float)
_list = _of_type("a list", list, tuple)
_named = _of_type("a set of named values", dict)


def _list_of(read: Reader) -> Reader:
    return lambda values: [read(value) for value in _list(values)]


def _array(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu":
        raise ValueError("is not an array of numbers")
    return value


def _pair(values: Any) -> Pair:
    if len(_list(values)) != 2:
        raise ValueError("is not a pair")
    return _integer(values[0]), _integer(values[1])


def _window(fields: Any) -> Window:
    names = ("kernel", "stride", "dilation", "before", "after")
    if not isinstance(fields, dict) or set(fields) != set(names):
        raise ValueError(f"does not have the fields {', '.join(names)}")
    window = Window(*(_pair(fields[name]) for name in names))
    if min(*window.kernel, *window.stride, *window.dilation) < 1:
        raise ValueError("has a kernel, stride or dilation below 1")
    return window


def _term(fields: Any) -> dict[str, Any]:
    """One step of a curve. Its arrays are stored as lists, so that it is all JSON."""
    names = ("kind", "sources", "attributes", "arrays")
    if not isinstance(fields, dict) or set(fields) != set(names):
        raise ValueError(f"has a term without the fields {', '.join(names)}")
    arrays = {name: floats(_list_of(_number)(x)) for name, x in _named(fields["arrays"]).items()}
    attributes = {**_named(fields["attributes"]), **arrays}
    return {**fields, "sources": _list_of(_integer)(fields["sources"]), "attributes": attributes}


_READERS: dict[str, Reader] = {
    "bool": _of_type("true or false", bool),
    "int": _integer,
    "float": _number,
    "Array": _array,
    "Pair": _pair,
    "Window": _window,
    "list[int]": _list_of(_integer),
    "list[float]": _list_of(_number),
    "list[Pair]": _list_of(_pair),
    "list[Term]": _list_of(_term),
    "ActivationName": _one_of(ACTIVATIONS),
    "BinaryName": _one_of(BINARY),
    "PadMode": _one_of(PAD_MODES),
    "ReductionName": _one_of(REDUCTIONS),
}


def read_attributes(function: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The function's keyword arguments. Raises ValueError if any is unknown, missing or wrong."""
    # numpy's own functions take no attributes.
    parameters = inspect.signature(function).parameters if inspect.isfunction(function) else {}
    wanted = {name: p for name, p in parameters.items() if p.kind == p.KEYWORD_ONLY}
    for name, parameter in wanted.items():
        if name not in given and parameter.default is parameter.empty:
            raise ValueError(f'the attribute "{name}" is missing')
    found: dict[str, Any] = {}
    for name, value in given.items():
        if name not in wanted:
            raise ValueError(f'the attribute "{name}" is unknown')
        kind, *alternatives = wanted[name].annotation.split(" | ")
        is_left_out = value is None and "None" in alternatives
        try:
            found[name] = None if is_left_out else _READERS[kind](value)
        except ValueError as error:
            raise ValueError(f'the attribute "{name}" {error}') from None
    return found
