"""Ops that combine or limit values in place."""

from dataclasses import dataclass
from enum import Enum
from functools import reduce
from typing import TypeGuard

import numpy as np

from tidl_importer.ir.base import (
    Activation,
    Feed,
    HostOp,
    Op,
    Rescaled,
    Shape,
    ShapeError,
    describe,
)
from tidl_runtime.pointwise import combine
from tidl_sim.fixed import Array


class Combine(Enum):
    SUM = "sum"
    MAX = "maximum"
    PRODUCT = "product"


@dataclass(frozen=True, eq=False)
class Eltwise(Rescaled):
    """The sum, maximum or product of tensors of one shape. Only a sum has coefficients."""

    combine: Combine = Combine.SUM
    coefficients: tuple[float, ...] = ()
    activation: Activation = Activation.NONE

    def shape(self, *inputs: Shape) -> Shape:
        if len(inputs) < 2 or len(set(inputs)) != 1:
            shapes = ", ".join(map(describe, inputs))
            raise ShapeError(f"needs two or more inputs of one shape, and has {shapes}")
        if len(self.coefficients) not in (0, len(inputs)):
            raise ShapeError(f"has {len(self.coefficients)} coefficients for {len(inputs)} inputs")
        return inputs[0]

    def linear(self, *inputs: Array) -> Array:
        return combine(inputs, self.combine.value, self.coefficients)

    def on_host(self) -> HostOp:
        return HostOp.of(
            "eltwise",
            function=self.combine,
            coefficients=self.coefficients,
            activation=self.activation,
        )

    def can_be_negative(self, *inputs: bool) -> bool:
        subtracts = min(self.coefficients, default=0) < 0
        return self.activation is Activation.NONE and (subtracts or any(inputs))

    def routing(self, feed: Feed) -> None:
        return None

    def gradients(self, gradient: Array, result: Array, *inputs: Array) -> list[Array]:
        if self.combine is Combine.MAX:
            return [gradient * (x == result) for x in inputs]
        if self.combine is Combine.PRODUCT:
            others = (inputs[:i] + inputs[i + 1 :] for i in range(len(inputs)))
            return [reduce(np.multiply, factors, gradient) for factors in others]
        return [gradient * c for c in self.coefficients] or [gradient for _ in inputs]


def is_product(op: Op) -> TypeGuard[Eltwise]:
    return isinstance(op, Eltwise) and op.combine is Combine.PRODUCT


@dataclass(frozen=True, eq=False)
class Clip(Op):
    """ReLU by default.

    One with a `step` is the range of a quantised tensor, whose values are that far apart. Its
    limits may only have been measured, in which case the model's data hardly reaches them.
    """

    low: float = 0.0
    high: float = np.inf
    step: float = 0.0
    # Whether the result is rounded to the step. The device has only its own rounding.
    rounds: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        if not self.low < self.high:
            raise ShapeError(f"clips to the empty range {self.low} to {self.high}")
        return inputs[0]

    def on_host(self) -> HostOp:
        low, high = (limit if np.isfinite(limit) else None for limit in (self.low, self.high))
        return HostOp.of("clip", low=low, high=high, step=self.step if self.rounds else 0.0)

    def can_be_negative(self, *inputs: bool) -> bool:
        return self.low < 0
