"""Ops that move values without changing them."""

import math
from dataclasses import dataclass

import numpy as np

from tidl_importer.ir.base import (
    Feed,
    HostOp,
    InnerOp,
    KeepsSign,
    Op,
    Shape,
    ShapeError,
    as_map,
    describe,
)
from tidl_runtime.windows import Pair, pair
from tidl_sim.fixed import Array


@dataclass(frozen=True, eq=False)
class Input(Op):
    dims: Shape
    signed: bool = True
    # What its type can hold.
    limits: tuple[float, float] = (-math.inf, math.inf)

    def shape(self, *inputs: Shape) -> Shape:
        return self.dims

    def on_host(self) -> HostOp:
        """Planes that the device needs beyond those given are zeros."""
        return HostOp.of("add planes", channels=self.dims[0])

    def can_be_negative(self, *inputs: bool) -> bool:
        return self.signed


@dataclass(frozen=True, eq=False)
class Reshape(KeepsSign, InnerOp):
    dims: Shape

    def shape(self, *inputs: Shape) -> Shape:
        if math.prod(self.dims) != math.prod(*inputs):
            raise ShapeError(f"cannot make {describe(self.dims)} of {describe(*inputs)}")
        return self.dims

    def on_host(self) -> HostOp:
        return HostOp.of("reshape", dims=self.dims)

    def routing(self, feed: Feed) -> Array:
        return np.arange(self.dims[0]) * feed.channels // self.dims[0]

    def gradients(self, gradient: Array, result: Array, *inputs: Array) -> list[Array]:
        return [gradient.reshape(inputs[0].shape)]


def flatten(shape: Shape) -> Reshape:
    return Reshape((math.prod(shape),))


@dataclass(frozen=True, eq=False)
class Transpose(KeepsSign):
    order: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        (source,) = inputs
        if sorted(self.order) != list(range(len(source))):
            raise ShapeError(f"has an axis order that does not fit its {describe(source)} input")
        return tuple(source[axis] for axis in self.order)

    def on_host(self) -> HostOp:
        return HostOp.of("transpose", order=self.order)


@dataclass(frozen=True, eq=False)
class Concat(KeepsSign, InnerOp):
    axis: int = 0

    def shape(self, *inputs: Shape) -> Shape:
        axis = self.axis
        others = {(*shape[:axis], *shape[axis + 1 :]) for shape in inputs}
        if len(others) != 1 or any(len(shape) <= axis for shape in inputs):
            raise ShapeError(f"cannot join {', '.join(map(describe, inputs))}")
        return (*inputs[0][:axis], sum(shape[axis] for shape in inputs), *inputs[0][axis + 1 :])

    def on_host(self) -> HostOp:
        return HostOp.of("concat", axis=self.axis)

    def routing(self, feed: Feed) -> Array:
        return np.arange(feed.output_channels)

    def gradients(self, gradient: Array, result: Array, *inputs: Array) -> list[Array]:
        ends = np.cumsum([x.shape[self.axis + 1] for x in inputs])
        return np.split(gradient, ends[:-1], axis=self.axis + 1)


@dataclass(frozen=True, eq=False)
class Slice(KeepsSign, InnerOp):
    start: int
    stop: int
    axis: int = 0

    def shape(self, *inputs: Shape) -> Shape:
        (source,) = inputs
        if not 0 <= self.start < self.stop <= source[self.axis]:
            raise ShapeError(f"takes {self.start} to {self.stop} of {source[self.axis]} values")
        return (*source[: self.axis], self.stop - self.start, *source[self.axis + 1 :])

    def on_host(self) -> HostOp:
        return HostOp.of("slice", start=self.start, stop=self.stop, axis=self.axis)

    def routing(self, feed: Feed) -> Array:
        return np.arange(feed.output_channels) + self.start

    def gradients(self, gradient: Array, result: Array, *inputs: Array) -> list[Array]:
        whole = np.zeros_like(inputs[0])
        self.run(whole)[...] = gradient
        return [whole]


@dataclass(frozen=True, eq=False)
class Pad(KeepsSign):
    """Zeros around a map. A negative amount crops."""

    before: Pair
    after: Pair

    def shape(self, *inputs: Shape) -> Shape:
        channels, *size = as_map(*inputs)
        kept = np.add(size, np.minimum(self.before, 0)) + np.minimum(self.after, 0)
        if kept.min() < 1:
            raise ShapeError(f"crops away all of its {describe(*inputs)} input")
        return (channels, *pair(np.add(size, self.before) + self.after))

    def on_host(self) -> HostOp:
        return HostOp.of("pad map", before=self.before, after=self.after)
