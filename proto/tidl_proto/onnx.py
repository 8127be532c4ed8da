"""ONNX files, through the `onnx` package."""

from pathlib import Path
from typing import Any

from tidl_proto.errors import InputError
from tidl_proto.files import MAX_MODEL_BYTES, read_bytes, unreadable
from tidl_proto.operators import Operator, OperatorModel, damaged_model, optional_package
from tidl_proto.schema import parse

_KIND = "an ONNX model"
STANDARD_DOMAINS = ("", "ai.onnx")
_NOT_NUMBERS = ("string", "complex64", "complex128")


def type_name(number: int) -> str:
    """The name of a TensorProto.DataType, which is numpy's if numpy has the type."""
    from onnx import TensorProto

    if number not in TensorProto.DataType.values():
        return f"type {number}"
    name = str(TensorProto.DataType.Name(number)).lower()
    return {"float": "float32", "double": "float64"}.get(name, name)


def read_onnx(path: Path) -> OperatorModel:
    proto = parse(optional_package("onnx", path).ModelProto, read_bytes(path), path, _KIND)
    if not proto.graph.node or not proto.graph.output:
        raise damaged_model(path, _KIND, "it has no operators or no outputs")
    model = convert(proto, path)
    model.metadata = {str(entry.key): str(entry.value) for entry in proto.metadata_props}
    return model


def convert(proto: Any, path: Path) -> OperatorModel:
    """A ModelProto, with its own functions written out where they are called."""
    from onnx import checker, inliner

    if proto.functions:
        try:
            proto = inliner.inline_local_functions(proto, convert_version=True)
        except (RuntimeError, ValueError, checker.ValidationError) as error:
            raise damaged_model(path, _KIND, error) from None
    opset = next((o.version for o in proto.opset_import if o.domain in STANDARD_DOMAINS), 1)
    return _read_graph(proto.graph, opset, [path])


def _read_graph(graph: Any, opset: int, files: list[Path]) -> OperatorModel:
    import onnx

    path, model = files[0], OperatorModel(opset=opset, files=files)

    def array(tensor: Any) -> Any:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            _load_external(tensor, path, model.files)
        if type_name(tensor.data_type) in _NOT_NUMBERS:
            return None
        return onnx.numpy_helper.to_array(tensor)

    def attribute(item: Any) -> Any:
        value = onnx.helper.get_attribute_value(item)
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, onnx.GraphProto):
            return _read_graph(value, opset, files)
        return array(value) if isinstance(value, onnx.TensorProto) else value

    try:
        for tensor in graph.initializer:
            if (values := array(tensor)) is None:
                model.types[str(tensor.name)] = type_name(tensor.data_type)
            else:
                model.constants[str(tensor.name)] = values
        for node in graph.node:
            kind = (
                str(node.op_type)
                if node.domain in STANDARD_DOMAINS
                else f"{node.domain}.{node.op_type}"
            )
            inputs, outputs = list(map(str, node.input)), list(map(str, node.output))
            attributes = {str(item.name): attribute(item) for item in node.attribute}
            name = str(node.name or outputs[0])
            model.operators.append(Operator(name, kind, inputs, outputs, attributes, native=node))
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise damaged_model(path, _KIND, error) from None
    stored = {tensor.name for tensor in graph.initializer}
    for value in graph.input:
        if value.name not in stored:
            name, declared = str(value.name), value.type.tensor_type
            dims = tuple(dim.dim_value for dim in declared.shape.dim)
            model.inputs[name] = dims if declared.HasField("shape") else None
            container = value.type.WhichOneof("value") or "undefined"
            is_tensor = container == "tensor_type"
            model.types[name] = (
                type_name(declared.elem_type) if is_tensor else container.removesuffix("_type")
            )
    model.outputs = [str(value.name) for value in graph.output]
    return model


def _load_external(tensor: Any, path: Path, files: list[Path]) -> None:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    folder = path.absolute().parent.resolve()
    file = (folder / entries.get("location", "")).resolve()
    if not file.is_relative_to(folder):
        raise InputError(
            path,
            f'keeps the weights "{tensor.name}" outside its own folder, at {entries["location"]}',
            "save the model again with its external data beside it",
        )
    try:
        size = file.stat().st_size
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if not file.is_file() or not 0 <= offset <= offset + length <= size <= MAX_MODEL_BYTES:
            raise InputError(
                file,
                f'does not hold the weights "{tensor.name}", or is over {MAX_MODEL_BYTES:,} bytes',
                "copy the model's external data file again",
            )
        with file.open("rb") as stream:
            stream.seek(offset)
            tensor.raw_data = stream.read(length)
    except OSError as error:
        raise unreadable(file, error) from None
    tensor.ClearField("data_location")
    if file not in files:
        files.append(file)
