"""What ONNX, TFLite and TensorFlow files have in common: operators on named tensors."""

from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tidl_proto.errors import InputError

MAX_OPERATORS = 20_000
MAX_CONSTANT_SIZE = 1 << 28
# The element types that we compute with, by numpy's names.
NUMBER_TYPES = frozenset({
    "float16", "float32", "float64", "bool",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
})  # fmt: skip


class Quantisation(NamedTuple):
    """Integers from `lowest` to `highest` stand for (integer - zero) * scale."""

    scale: float
    zero: int
    lowest: int
    highest: int

    @property
    def limits(self) -> tuple[float, float]:
        return (self.lowest - self.zero) * self.scale, (self.highest - self.zero) * self.scale


@dataclass
class Operator:
    """An optional input that is left out has the name ""."""

    name: str
    kind: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    # Attributes that only repeat the format's default, and so need not be read.
    defaulted: set[str] = field(default_factory=set)
    # The format's own message, for the format's own tools.
    native: Any = None


@dataclass
class OperatorModel:
    operators: list[Operator] = field(default_factory=list)
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)
    # A dimension below 1 is dynamic, and None is a shape that the file does not give.
    inputs: dict[str, tuple[int, ...] | None] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    opset: int = 0
    # Element types, where the file gives them. Any outside NUMBER_TYPES cannot be computed with.
    types: dict[str, str] = field(default_factory=dict)
    # Tensors that are stored as integers and stand for real values. Constants are already real.
    quantised: dict[str, Quantisation] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    # What the exporter noted about the model, such as its class names.
    metadata: dict[str, str] = field(default_factory=dict)

    def names_read(self) -> set[str]:
        """The tensors that are outputs, or that an operator reads, even inside a branch."""
        names = set(self.outputs)
        for operator in self.operators:
            names.update(operator.inputs)
            for value in operator.attributes.values():
                if isinstance(value, OperatorModel):
                    names |= value.names_read()
        return names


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
