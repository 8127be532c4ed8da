"""What ONNX, TFLite and TensorFlow files have in common: operators on named tensors."""

from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tidl_proto.errors import InputError

MAX_OPERATORS = 20_000
MAX_CONSTANT_SIZE = 1 << 28


@dataclass
class Operator:
    """An optional input that is left out has the name ""."""

    name: str
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass
class OperatorModel:
    operators: list[Operator] = field(default_factory=list)
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)
    # A dimension below 1 is dynamic, and None is a shape that the file does not give.
    inputs: dict[str, tuple[int, ...] | None] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    opset: int = 0
    # For tensors stored as integers: scale, zero point, and the lowest and highest integer.
    quantised: dict[str, tuple[float, int, int, int]] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)


def optional_package(name: str, path: Path) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise InputError(path, f"reading it needs a package: pip install {name}") from None


def damaged_model(path: Path, kind: str, cause: object) -> InputError:
    return InputError(
        path,
        f"is not {kind}, or is damaged ({str(cause)[:200]})",
        "check that it is the right file and that it was copied whole",
    )
