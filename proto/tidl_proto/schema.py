"""Protobuf message classes built at run time, so that installing needs no protoc."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tidl_proto.errors import InputError

# message -> field -> (number, type). A type that ends in "[]" is repeated.
Schema = Mapping[str, Mapping[str, tuple[int, str]]]


def message_classes(package: str, schema: Schema) -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package)
    for message_name, fields in schema.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared) in fields.items():
            kind = declared.removesuffix("[]")
            field = message.field.add(name=name, number=number)
            field.label = kinds.LABEL_OPTIONAL if kind == declared else kinds.LABEL_REPEATED
            if kind in schema:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}"))
        for name in schema
    }


def parse(message_class: Any, data: bytes, path: Path, kind: str) -> Any:
    try:
        return message_class.FromString(data)
    except DecodeError:
        raise InputError(
            path,
            f"is not {kind}, or is cut short",
            "check that it is the right file and that it was copied whole",
        ) from None


def text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
