"""TFLite files, through the `tflite` package."""

import inspect
import re
import struct
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from tidl_proto.files import read_bytes
from tidl_proto.operators import (
    MAX_OPERATORS,
    Operator,
    OperatorModel,
    Quantisation,
    damaged_model,
    optional_package,
)
from tidl_proto.tflite_sparse import densified

_KIND = "a TFLite model"
_TYPES = {
    0: "<f4", 1: "<f2", 2: "<i4", 3: "u1", 4: "<i8", 6: "?", 7: "<i2", 9: "i1", 10: "<f8",
    12: "<u8", 15: "<u4", 16: "<u2",
}  # fmt: skip
_OTHER_TYPES = {5: "string", 8: "complex64", 11: "complex128", 17: "int4", 18: "bfloat16"}


def read_tflite(path: Path) -> OperatorModel:
    tflite = optional_package("tflite", path)
    data = read_bytes(path)
    if data[4:8] != b"TFL3":
        raise damaged_model(path, _KIND, "it lacks the TFL3 mark")
    try:
        model = _read(tflite, data)
    # A flatbuffer is read lazily and unchecked, so damage shows as any of these.
    except (struct.error, ArithmeticError, LookupError, ValueError, TypeError, AttributeError) as e:
        raise damaged_model(path, _KIND, e) from None
    model.files.append(path)
    return model


def _read(tflite: Any, data: bytes) -> OperatorModel:
    file, model = tflite.Model.GetRootAs(data), OperatorModel()
    graph = file.Subgraphs(0)
    if max(graph.OperatorsLength(), graph.TensorsLength() // 8) > MAX_OPERATORS:
        raise ValueError(f"it has over {MAX_OPERATORS:,} operators")
    tensors = [graph.Tensors(index) for index in range(graph.TensorsLength())]
    names: dict[int, str] = {-1: ""}
    taken = {""}
    for index, tensor in enumerate(tensors):
        name = (tensor.Name() or b"").decode(errors="replace")
        names[index] = name = f"{name}#{index}" if name in taken else name
        taken.add(name)
        _read_tensor(name, tensor, file.Buffers(tensor.Buffer()), data, model)
    options = {
        number: name
        for name, number in vars(tflite.BuiltinOptions).items()
        if name.endswith("Options") and hasattr(tflite, name)
    }
    for index in range(graph.OperatorsLength()):
        operator = graph.Operators(index)
        code = file.OperatorCodes(operator.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        kind = tflite.BUILTIN_OPCODE2NAME.get(number, f"operator {number}")
        attributes: dict[str, Any] = {}
        defaulted = set()
        table, table_type = operator.BuiltinOptions(), operator.BuiltinOptionsType()
        if kind == "CUSTOM":
            kind = code.CustomCode().decode(errors="replace")
            attributes["custom"] = _vector(operator.CustomOptionsAsNumpy()).tobytes()
        elif table and table_type in options:
            defaults, field_count = _schema(tflite, options[table_type])
            attributes = _options(getattr(tflite, options[table_type])(), table)
            defaulted = {name for name, value in defaults.items() if attributes[name] == value}
            attributes |= _newer_options(table, field_count)
        elif table and table_type:
            attributes[f"table of type {table_type}"] = True
        inputs = [names[i] for i in _vector(operator.InputsAsNumpy())]
        outputs = [names[i] for i in _vector(operator.OutputsAsNumpy())]
        if kind == "CAST":  # its options may leave out the type, which its output has
            attributes["to"] = model.types.get(outputs[0], "undefined")
            attributes["quantised"] = not model.quantised.keys().isdisjoint(inputs + outputs)
        model.operators.append(Operator(outputs[0], kind, inputs, outputs, attributes, defaulted))
    for index in _vector(graph.InputsAsNumpy()):
        shape = _vector(tensors[index].ShapeSignatureAsNumpy()).tolist()
        shape = shape or _vector(tensors[index].ShapeAsNumpy()).tolist()
        model.inputs[names[index]] = tuple(shape) or None
    model.outputs = [names[index] for index in _vector(graph.OutputsAsNumpy())]
    return model


def _read_tensor(name: str, tensor: Any, buffer: Any, data: bytes, model: OperatorModel) -> None:
    if tensor.Type() not in _TYPES:
        model.types[name] = _OTHER_TYPES.get(tensor.Type(), f"type {tensor.Type()}")
        return
    dtype, shape = np.dtype(_TYPES[tensor.Type()]), _vector(tensor.ShapeAsNumpy())
    stored = (
        _vector(buffer.DataAsNumpy()).tobytes()
        or data[buffer.Offset() : buffer.Offset() + buffer.Size()]
    )
    quantisation = tensor.Quantization()
    scale = _vector(quantisation.ScaleAsNumpy() if quantisation and dtype.kind in "iu" else 0)
    zero = _vector(quantisation.ZeroPointAsNumpy()) if scale.size else scale
    if not stored:
        model.types[name] = dtype.name
        if scale.size > 1:
            model.types[name] = f"{dtype.name} with a scale for each channel"
        elif scale.size and scale[0]:
            if not 0 < scale[0] < np.inf:
                raise ValueError(f'the tensor "{name}" has a scale of {scale[0]}')
            limits = np.iinfo(dtype)
            model.quantised[name] = Quantisation(
                float(scale[0]), int(zero[0]), limits.min, limits.max
            )
        elif 0 in shape:
            model.constants[name] = np.zeros(shape, dtype)
        return
    values, sparsity = np.frombuffer(stored, dtype), tensor.Sparsity()
    values = densified(values, shape.tolist(), sparsity) if sparsity else values.reshape(shape)
    with np.errstate(all="ignore"):
        if scale.size:
            axis = min(quantisation.QuantizedDimension(), values.ndim - 1)
            along = [-1 if i == axis else 1 for i in range(values.ndim)]
            values = (values - zero.reshape(along)) * scale.reshape(along)
        model.constants[name] = values.astype(np.float32) if values.dtype.kind == "f" else values


def _vector(value: Any) -> Any:
    """The generated accessors give 0 for a vector that is absent."""
    return value if isinstance(value, np.ndarray) else np.zeros(0, np.int32)


@cache
def _schema(tflite: Any, table_name: str) -> tuple[dict[str, Any], int]:
    """The defaults of an options table, read from an empty one, and how many fields it has."""
    builder = import_module("flatbuffers").Builder()
    getattr(tflite, f"{table_name}Start")(builder)
    field_count = len(builder.current_vtable)
    builder.Finish(builder.EndObject())
    empty = getattr(tflite, table_name).GetRootAs(builder.Output())
    return _options(empty, empty._tab), field_count


def _newer_options(table: Any, field_count: int) -> dict[str, bool]:
    """Fields that the file sets and the installed schema does not have."""
    # A table's index holds two sizes and then one offset for each field, all of 16 bits.
    (distance,) = struct.unpack_from("<i", table.Bytes, table.Pos)
    (index_size,) = struct.unpack_from("<H", table.Bytes, table.Pos - distance)
    fields = range(field_count, index_size // 2 - 2)
    return {f"number {field + 1}": True for field in fields if table.Offset(4 + 2 * field)}


def _options(options: Any, table: Any) -> dict[str, Any]:
    """Every field of an options table, under its name in TFLite's schema."""
    options.Init(table.Bytes, table.Pos)
    found = {}
    for name, accessor in vars(type(options)).items():
        is_getter = inspect.isfunction(accessor) and accessor.__code__.co_argcount == 1
        if is_getter and not name.endswith(("Length", "IsNone")):
            value = accessor(options)
            key = re.sub(r"(?<!^)(?=[A-Z])", "_", name.removesuffix("AsNumpy")).lower()
            found[key] = _vector(value).tolist() if name.endswith("AsNumpy") else value
    return found
