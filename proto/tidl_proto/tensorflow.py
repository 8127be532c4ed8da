"""Frozen TensorFlow graphs."""

import math
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.operators import (
    MAX_CONSTANT_SIZE,
    MAX_OPERATORS,
    Operator,
    OperatorModel,
    damaged_model,
)
from tidl_proto.schema import Schema, message_classes, parse, text

_KIND = "a frozen TensorFlow graph"
_SCHEMA: Schema = {
    "Graph": {"nodes": (1, "Node[]")},
    "Node": {
        "name": (1, "bytes"),
        "op": (2, "bytes"),
        "inputs": (3, "bytes[]"),
        "attributes": (5, "Entry[]"),
    },
    "Entry": {"key": (1, "bytes"), "value": (2, "Value")},
    "Value": {
        "list": (1, "List"),
        "s": (2, "bytes"),
        "i": (3, "int64"),
        "f": (4, "float"),
        "b": (5, "bool"),
        "type": (6, "int32"),
        "shape": (7, "Shape"),
        "tensor": (8, "Tensor"),
    },
    "List": {"i": (3, "int64[]"), "f": (4, "float[]")},
    "Shape": {"dims": (2, "Dim[]")},
    "Dim": {"size": (1, "int64")},
    "Tensor": {
        "type": (1, "int32"),
        "shape": (2, "Shape"),
        "content": (4, "bytes"),
        "floats": (5, "float[]"),
        "doubles": (6, "double[]"),
        "ints": (7, "int32[]"),
        "longs": (10, "int64[]"),
        "bools": (11, "bool[]"),
        "halves": (13, "int32[]"),
    },
}
# DataType number -> numpy type, and the field that holds its values when they are not packed.
_DATA_TYPES = {
    1: ("<f4", "floats"),
    2: ("<f8", "doubles"),
    3: ("<i4", "ints"),
    4: ("u1", "ints"),
    5: ("<i2", "ints"),
    6: ("i1", "ints"),
    9: ("<i8", "longs"),
    10: ("?", "bools"),
    11: ("i1", "ints"),
    12: ("u1", "ints"),
    17: ("<u2", "ints"),
    19: ("<f2", "halves"),
}
_OTHER_TYPES = {7: "string", 8: "complex64", 14: "bfloat16", 18: "complex128"}


def type_name(number: object) -> str:
    """The name of a DataType, which is numpy's if we can read the type."""
    if not isinstance(number, int):
        return "undefined"
    if number in _DATA_TYPES:
        return np.dtype(_DATA_TYPES[number][0]).name
    return _OTHER_TYPES.get(number, f"type {number}")


@cache
def _classes() -> dict[str, Any]:
    return message_classes("tensorflow_subset", _SCHEMA)


def read_graph_def(path: Path) -> OperatorModel:
    if path.is_dir() or path.name == "saved_model.pb":
        raise InputError(
            path,
            "is a SavedModel, not a frozen graph",
            "convert it with tf.lite.TFLiteConverter.from_saved_model and import the .tflite",
        )
    graph = parse(_classes()["Graph"], read_bytes(path), path, _KIND)
    model = OperatorModel(files=[path])
    for node in graph.nodes:
        name, kind = text(node.name), text(node.op)
        try:
            attributes = {text(entry.key): _value(entry.value) for entry in node.attributes}
        except (ValueError, OverflowError) as error:
            raise damaged_model(path, _KIND, f'node "{name}": {error}') from None
        inputs = [text(used).removesuffix(":0") for used in node.inputs if used[:1] != b"^"]
        if kind == "Const" and isinstance(attributes.get("value"), np.ndarray):
            model.constants[name] = attributes["value"]
        elif kind == "Const":
            model.types[name] = type_name(attributes.get("dtype"))
        elif kind == "Placeholder":
            model.types[name] = type_name(attributes.get("dtype", 1))
            shape = attributes.get("shape")
            model.inputs[name] = shape if isinstance(shape, tuple) and shape else None
        elif kind not in ("NoOp", "Assert"):
            outputs = _output_names(name, kind, attributes)
            model.operators.append(Operator(name, kind, inputs, outputs, attributes))
    read = {used.partition(":")[0] for operator in model.operators for used in operator.inputs}
    # A branch's markers, such as cond/switch_t, are read only as control inputs.
    waiting = (node for node in graph.nodes if node.op != b"NoOp")
    read |= {text(used[1:]) for node in waiting for used in node.inputs if used[:1] == b"^"}
    model.outputs = [name for op in model.operators if op.name not in read for name in op.outputs]
    if not model.outputs or not model.inputs:
        raise damaged_model(path, _KIND, "it has no Placeholder or no output")
    return model


def _output_names(name: str, kind: str, attributes: dict[str, Any]) -> list[str]:
    """A graph does not list a node's outputs. Few of those that we read have several."""
    count = {"Switch": 2, "Unpack": attributes.get("num")}.get(kind, attributes.get("num_split"))
    if not isinstance(count, int) or count > MAX_OPERATORS:
        return [name]
    return [name, *(f"{name}:{index}" for index in range(1, count))]


def _value(value: Any) -> Any:
    for descriptor, content in value.ListFields():
        match descriptor.name:
            case "list":
                return list(content.i or content.f)
            case "s":
                return text(content)
            case "shape":
                return tuple(dim.size for dim in content.dims)
            case "tensor":
                return _array(content)
        return content
    return None


def _array(tensor: Any) -> Any:
    if tensor.type not in _DATA_TYPES:
        return None
    dtype, field = _DATA_TYPES[tensor.type]
    shape = [dim.size for dim in tensor.shape.dims]
    size = math.prod(shape)
    if min(shape, default=0) < 0 or size > MAX_CONSTANT_SIZE:
        raise ValueError(f"a constant has the shape {shape[:8]}")
    if tensor.content:
        values = np.frombuffer(tensor.content, dtype)
    else:  # the last value listed fills the rest
        listed = np.array(getattr(tensor, field) or [0], "<u2" if field == "halves" else dtype)
        values = np.pad(listed.view(dtype)[: max(size, 1)], (0, max(size - len(listed), 0)), "edge")
    with np.errstate(all="ignore"):
        values = values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values
    return (values if size else values[:0]).reshape(shape)
