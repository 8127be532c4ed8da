"""The JSON beside a net: names, the input and output contract, and each tensor's encoding."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args, get_origin

from tidl_proto.errors import InputError, Place
from tidl_proto.files import MAX_LIST_BYTES, read_text

FORMAT = "tidl-import"
VERSION = 3


@dataclass
class InputInfo:
    name: str
    data_id: int
    # The model's own; the net has two planes where this has one.
    shape: list[int]
    signed: bool
    q: int
    colour_order: str
    resize: list[int]
    keep_aspect: bool
    centre_fraction: float
    spares_exact_size: bool
    # The application subtracts these from the pixels, or else the planar bytes of this file.
    subtract: list[int]
    subtract_file: str
    # The model sees (pixel - mean) * scale.
    mean: list[float]
    scale: list[float]
    description: list[str]
    # In pictures of more than 8 bits, the value that becomes the pixel 255; 0 if none was given.
    pixel_max: float = 0.0


@dataclass
class OutputInfo:
    name: str
    data_id: int
    # Where its bytes start in the output buffer, which holds channels x height x width.
    byte_offset: int
    shape: list[int]
    signed: bool
    q: int
    model_shape: list[int]
    description: str


@dataclass
class TensorInfo:
    """The model's value = byte * 255 / q * gain + offset. An empty list means 1, or 0."""

    data_id: int
    q: int
    gain: list[float]
    offset: list[float]
    centred: bool
    floored: bool


@dataclass
class MixingInfo:
    """In these tensors, the model's channel i = the sum of matrix[i][j] * decoded channel j."""

    data_ids: list[int]
    matrix: list[list[float]]


@dataclass
class LayerInfo:
    name: str
    model_layers: list[str]
    tensors: list[TensorInfo]
    # The rewrites that shaped it, and the subjects of the assumed rules that it rests on.
    rewrites: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)


@dataclass
class Manifest:
    format: str
    version: int
    net_sha256: str
    params_sha256: str
    params_file: str
    # The model's files, the samples' bytes, and the keys that decide the binaries.
    model_sha256: str
    samples_sha256: str
    settings: dict[str, str]
    inputs: list[InputInfo]
    outputs: list[OutputInfo]
    layers: list[LayerInfo]
    mixings: list[MixingInfo]
    # For people to read. The layers hold the first and the last for programs.
    rewrites: list[str]
    left_for_host: list[str]
    assumptions: list[str]

    def encode(self) -> bytes:
        """One line for each entry of a list, which keeps the long lists of gains readable."""
        fields = []
        for key, value in dataclasses.asdict(self).items():
            text = json.dumps(value)
            if value and isinstance(value, list):
                text = "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
            fields.append(f'  "{key}": {text}')
        return ("{\n" + ",\n".join(fields) + "\n}\n").encode()


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def beside(net: Path, ending: str = "tidl.json") -> Path:
    """A file that goes with a net: lenet.tidl.json for lenet.bin."""
    return net.parent / f"{net.stem}.{ending}"


def read_manifest(net: Path) -> Manifest | None:
    path = beside(net)
    if not path.exists():
        return None
    try:
        content = json.loads(read_text(path, MAX_LIST_BYTES))
    except (ValueError, RecursionError) as error:
        raise damaged_manifest(
            Place(str(path), getattr(error, "lineno", 0)), "it is not JSON"
        ) from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise damaged_manifest(path, f'its "format" is not "{FORMAT}"')
    if content.get("version") == 1:
        content |= {"version": 2, "mixings": []}
    if content.get("version") == 2:
        lines = _checked(list[str], content.get("settings"), '"settings"', path)
        settings = {key: value for key, _, value in (line.partition(" = ") for line in lines)}
        content |= {"version": 3, "settings": settings, "samples_sha256": ""}
    if content.get("version") != VERSION:
        cause = f"is not of a format version that this release reads (1 to {VERSION})"
        raise InputError(path, cause, "upgrade this tool, or import the model again")
    manifest: Manifest = _checked(Manifest, content, "the file", path)
    return manifest


def damaged_manifest(where: object, cause: str) -> InputError:
    return InputError(where, f"is damaged: {cause}", "import the model again, or remove this file")


def _checked(kind: Any, value: Any, name: str, path: Path) -> Any:
    if kind is float and type(value) in (int, float) and abs(value) < 1e30:
        return float(value)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        # A field with a default is one that earlier releases did not write.
        fields = [
            f
            for f in dataclasses.fields(kind)
            if f.name in value or f.default is f.default_factory  # neither is set
        ]
        return kind(
            **{f.name: _checked(f.type, value.get(f.name), f'"{f.name}"', path) for f in fields}
        )
    if get_origin(kind) is list and isinstance(value, list):
        (inner,) = get_args(kind)
        return [_checked(inner, item, name, path) for item in value]
    if get_origin(kind) is dict and isinstance(value, dict):
        return {key: _checked(get_args(kind)[1], item, name, path) for key, item in value.items()}
    if type(value) is kind and kind is not float and (kind is not int or abs(value) < 2**31):
        return value
    raise damaged_manifest(path, f"{name} is missing or of the wrong type")
