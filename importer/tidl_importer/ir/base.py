"""What every op is."""

from abc import ABC, abstractmethod
from dataclasses import asdict
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from tidl_runtime.layers import activate
from tidl_runtime.operations import operation
from tidl_runtime.windows import Window
from tidl_sim.fixed import Array

# Shapes leave out the batch axis, and arrays have it first. Axis 0 of a shape is the channels.
Shape = tuple[int, ...]

# Far above any trained model's values, and small enough that sums of squares fit float32.
MAX_MAGNITUDE = 1e12


class ShapeError(Exception):
    """An op's parameters do not fit its inputs."""


class HostOp(NamedTuple):
    """One of tidl_runtime's operations, as data. Attributes are JSON values or numpy arrays."""

    kind: str
    attributes: dict[str, Any]

    @classmethod
    def of(cls, kind: str, **attributes: object) -> "HostOp":
        return cls(kind, {name: _as_data(value) for name, value in attributes.items()})

    def run(self, *inputs: Array) -> Array:
        return operation(self.kind, self.attributes)(*inputs)


def _as_data(value: object) -> object:
    match value:
        case Window():
            return {name: _as_data(sizes) for name, sizes in asdict(value).items()}
        case tuple() | list():
            return [_as_data(item) for item in value]
        case Enum():
            return value.value
        case np.generic():
            return value.item()
    return value


class Op(ABC):
    @abstractmethod
    def shape(self, *inputs: Shape) -> Shape: ...

    @abstractmethod
    def on_host(self) -> HostOp:
        """The operation that computes this op's values."""

    def run(self, *inputs: Array) -> Array:
        return self.on_host().run(*inputs)

    @abstractmethod
    def can_be_negative(self, *inputs: bool) -> bool:
        """Whether the result can be negative, given which of the inputs can."""


class KeepsSign(Op):
    """An op whose result is negative only where an input is."""

    def can_be_negative(self, *inputs: bool) -> bool:
        return any(inputs)


class Feed(NamedTuple):
    """What an op's routing depends on: its first input, and its own number of channels."""

    channels: int
    signed: bool
    is_pixels: bool
    output_channels: int


class InnerOp(Op):
    """An op that can stand inside a device net, so that the quantiser has to see through it."""

    @abstractmethod
    def routing(self, feed: Feed) -> Array | None:
        """For each output channel, the channel that it copies, counting through all inputs.

        None if the op computes new values, which the device then has to round.
        """

    @abstractmethod
    def gradients(self, gradient: Array, result: Array, *inputs: Array) -> list[Array]:
        """The gradient at each input, from the gradient just before any fused ReLU."""


class Activation(Enum):
    NONE = "none"
    RELU = "ReLU"
    RELU6 = "ReLU6"

    def apply(self, x: Array) -> Array:
        """Overwrites `x`."""
        return activate(x, self.value)

    def passing(self, gradient: Array, result: Array) -> Array:
        """The gradient before the activation: zero wherever the result is held at a limit."""
        if self is Activation.NONE:
            return gradient
        gradient = gradient * (result > 0)
        return gradient * (result < 6) if self is Activation.RELU6 else gradient


class Rescaled(InnerOp):
    """An op whose result the device accumulates and then rounds to bytes."""

    activation: Activation = Activation.NONE

    @abstractmethod
    def linear(self, *inputs: Array) -> Array:
        """The result before its activation, in a new array."""

    def finish(self, x: Array) -> Array:
        return self.activation.apply(x)

    def run(self, *inputs: Array) -> Array:
        return self.finish(self.linear(*inputs))


def as_map(shape: Shape) -> tuple[int, int, int]:
    if len(shape) != 3:
        raise ShapeError(f"needs channels x height x width, and its input is {describe(shape)}")
    return shape[0], shape[1], shape[2]


def describe(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "a single value"
