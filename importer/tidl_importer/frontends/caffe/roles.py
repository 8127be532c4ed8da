"""Which tops of a net's data layers are inputs, which are labels, and which are constants."""

from dataclasses import dataclass
from typing import TypeVar

from tidl_importer.frontends.caffe.dialect import CaffeLayer
from tidl_importer.ir import ops
from tidl_proto.errors import InputError
from tidl_proto.prototxt import Message

T = TypeVar("T")


@dataclass(frozen=True)
class Filled:
    """A DummyData top that Caffe fills by itself. With no `value`, it holds random numbers."""

    shape: ops.Shape
    value: float | None


def label_tops(layers: list[CaffeLayer], every_phase: list[CaffeLayer]) -> set[str]:
    """Tops after a data layer's first that serve only to score the net."""
    further = [
        top for layer in layers if layer.is_data and layer.kind != "input" for top in layer.tops[1:]
    ]
    labels = set()
    for top in further:
        if any(layer.has_weights for layer in _downstream(top, layers)):
            continue
        is_scored = any(layer.scores for layer in _downstream(top, every_phase))
        if is_scored or not _reaches_an_output(top, layers):
            labels.add(top)
    return labels


def _downstream(top: str, layers: list[CaffeLayer]) -> list[CaffeLayer]:
    reached, found = {top}, []
    for layer in layers:
        if reached.intersection(layer.bottoms):
            found.append(layer)
            reached.update(layer.tops)
    return found


def _reaches_an_output(top: str, layers: list[CaffeLayer]) -> bool:
    unread: set[str] = set()
    for layer in _downstream(top, layers):
        unread = unread.difference(layer.bottoms).union(layer.tops)
    return bool(unread)


def filled_tops(layers: list[CaffeLayer], used: list[str]) -> dict[str, Filled]:
    """The DummyData tops among the `used` ones that do not stand for the net's input.

    Beside a real input, none does. Otherwise those with no constant filler do or, failing
    that, the first.
    """
    filled, placeholders = {}, []
    for layer in layers:
        if layer.kind != "dummydata":
            continue
        fillers = layer.message.child("dummy_data_param").children("data_filler")
        for index, top in enumerate(layer.tops):
            if top not in used:
                continue
            filler = _for_top(layer, fillers, index) if fillers else Message()
            is_constant = filler.text("type", "constant") == "constant"
            value = filler.number("value", 0) if is_constant else None
            filled[top] = Filled(tuple(dummy_dims(layer, index)[1:]) or (1,), value)
            if not fillers or not is_constant:
                placeholders.append(top)
    if set(used) != set(filled):
        return filled
    inputs = placeholders or used[:1]
    return {top: blob for top, blob in filled.items() if top not in inputs}


def dummy_dims(layer: CaffeLayer, index: int) -> list[int]:
    """The shape of one top of a DummyData layer, with its batch."""
    p = layer.message.child("dummy_data_param")
    if shapes := p.children("shape"):
        return _for_top(layer, shapes, index).integers("dim")
    axes = ("num", "channels", "height", "width")
    return [_for_top(layer, p.integers(axis), index) for axis in axes]


def _for_top(layer: CaffeLayer, values: list[T], index: int) -> T:
    if len(values) not in (1, len(layer.tops)):
        raise InputError(
            layer.source,
            f"has {len(layer.tops)} top(s), and {len(values)} shapes or fillers",
            "give one for all the tops, or one for each",
        )
    return values[min(index, len(values) - 1)]
