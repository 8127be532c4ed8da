"""TFLite files, through the `tflite` package."""

import inspect
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from tidl_proto.files import read_bytes
from tidl_proto.operators import (
    MAX_OPERATORS,
    Operator,
    OperatorModel,
    damaged_model,
    optional_package,
)

_KIND = "a TFLite model"
_TYPES = {0: "<f4", 1: "<f2", 2: "<i4", 3: "u1", 4: "<i8", 6: "?", 7: "<i2", 9: "i1", 10: "<f8"}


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
        number: getattr(tflite, name)
        for name, number in vars(tflite.BuiltinOptions).items()
        if name.endswith("Options") and hasattr(tflite, name)
    }
    for index in range(graph.OperatorsLength()):
        operator = graph.Operators(index)
        code = file.OperatorCodes(operator.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        kind = tflite.BUILTIN_OPCODE2NAME.get(number, f"operator {number}")
        attributes = {}
        if kind == "CUSTOM":
            kind = code.CustomCode().decode(errors="replace")
            attributes["custom"] = _vector(operator.CustomOptionsAsNumpy()).tobytes()
        elif (table := operator.BuiltinOptions()) and operator.BuiltinOptionsType() in options:
            attributes = _options(options[operator.BuiltinOptionsType()](), table)
        inputs = [names[i] for i in _vector(operator.InputsAsNumpy())]
        outputs = [names[i] for i in _vector(operator.OutputsAsNumpy())]
        model.operators.append(Operator(outputs[0], kind, inputs, outputs, attributes))
    for index in _vector(graph.InputsAsNumpy()):
        shape = _vector(tensors[index].ShapeSignatureAsNumpy()).tolist()
        shape = shape or _vector(tensors[index].ShapeAsNumpy()).tolist()
        model.inputs[names[index]] = tuple(shape) or None
    model.outputs = [names[index] for index in _vector(graph.OutputsAsNumpy())]
    return model


def _read_tensor(name: str, tensor: Any, buffer: Any, data: bytes, model: OperatorModel) -> None:
    if tensor.Type() not in _TYPES or tensor.Sparsity():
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
        if scale.size:
            limits = np.iinfo(dtype)
            model.quantised[name] = float(scale[0]), int(zero[0]), limits.min, limits.max
        return
    values = np.frombuffer(stored, dtype).reshape(shape)
    with np.errstate(all="ignore"):
        if scale.size:
            axis = min(quantisation.QuantizedDimension(), values.ndim - 1)
            along = [-1 if i == axis else 1 for i in range(values.ndim)]
            values = (values - zero.reshape(along)) * scale.reshape(along)
        model.constants[name] = values.astype(np.float32) if values.dtype.kind == "f" else values


def _vector(value: Any) -> Any:
    """The generated accessors give 0 for a vector that is absent."""
    return value if isinstance(value, np.ndarray) else np.zeros(0, np.int32)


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
