"""Ops that change a map's resolution without weights."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from tidl_importer.ir.base import (
    Feed,
    HostOp,
    InnerOp,
    KeepsSign,
    Rescaled,
    Shape,
    ShapeError,
    as_map,
    describe,
)
from tidl_runtime.arrays import floats
from tidl_runtime.pooling import divisors
from tidl_runtime.windows import (
    Pair,
    Window,
    channels_first,
    channels_last,
    padded,
    pair,
)
from tidl_sim.fixed import Array


@dataclass(frozen=True, eq=False)
class Pool(KeepsSign, InnerOp):
    """Padding never wins a maximum. An average's divisor includes only the `counted` padding."""

    window: Window
    average: bool = False
    counted: tuple[Pair, Pair] = ((0, 0), (0, 0))

    def shape(self, *inputs: Shape) -> Shape:
        channels, *size = as_map(*inputs)
        window, output = self.window, self.window.output(tuple(size))
        if min(output) < 1:
            span = describe(window.span)
            raise ShapeError(f"has a {span} window, larger than its {describe(*inputs)} input")
        for axis in (0, 1):
            last = (output[axis] - 1) * window.stride[axis] - window.before[axis]
            if window.before[axis] >= window.kernel[axis] or last >= size[axis]:
                raise ShapeError("has windows that lie wholly outside its input")
        return (channels, *output)

    def divisors(self, size: Shape) -> list[Array]:
        """The divisor's factor for each output row, and for each output column."""
        return divisors(self.window, self.counted, size)

    def on_host(self) -> HostOp:
        return HostOp.of("pool", window=self.window, average=self.average, counted=self.counted)

    def routing(self, feed: Feed) -> Array | None:
        return None if self.average else np.arange(feed.channels)

    def gradients(self, gradient: Array, result: Array, *inputs: Array) -> list[Array]:
        (x,), window, output = inputs, self.window, pair(result.shape[2:])
        source = padded(channels_last(x), window.before, window.reach(output), x.dtype, -np.inf)
        spread = np.zeros_like(source)
        gradient, result = channels_last(gradient), channels_last(result)
        unclaimed = np.ones(result.shape, bool)  # of equal maxima, only the first has a gradient
        for row, column in np.ndindex(*window.kernel):
            tap = np.s_[:, row :: window.stride[0], column :: window.stride[1]]
            part = np.s_[:, : output[0], : output[1]]
            if self.average:
                spread[tap][part] += gradient / np.prod(window.kernel)
            else:
                wins = unclaimed & (source[tap][part] == result)
                spread[tap][part] += gradient * wins
                unclaimed ^= wins
        cropped = padded(spread, pair(np.negative(window.before)), pair(x.shape[2:]), x.dtype)
        return [channels_first(cropped)]


@dataclass(frozen=True, eq=False)
class GlobalPool(KeepsSign, Rescaled):
    average: bool = True
    flat: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        channels = as_map(*inputs)[0]
        return (channels,) if self.flat else (channels, 1, 1)

    def linear(self, *inputs: Array) -> Array:
        return self.on_host().run(*inputs)

    def on_host(self) -> HostOp:
        return HostOp.of("global pool", average=self.average, flat=self.flat)

    def routing(self, feed: Feed) -> Array | None:
        return None if self.average else np.arange(feed.channels)

    def gradients(self, gradient: Array, result: Array, *inputs: Array) -> list[Array]:
        x, one_pixel = inputs[0], (*result.shape[:2], 1, 1)
        share = np.ones_like(x) if self.average else floats(x == result.reshape(one_pixel))
        return [share * (gradient.reshape(one_pixel) / share.sum(axis=(2, 3), keepdims=True))]


@dataclass(frozen=True, eq=False)
class EdgeScale(KeepsSign):
    """A factor for each row and each column, as an average cut by the map's edge needs."""

    rows: Array
    columns: Array

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def on_host(self) -> HostOp:
        factors = floats(np.outer(self.rows, self.columns))
        return HostOp.of("with array", function="product", constant=factors)


class Grid(Enum):
    """Where an output pixel lies on the input."""

    HALF_PIXEL = "half pixel"
    ASYMMETRIC = "asymmetric"
    ALIGN_CORNERS = "aligned corners"

    def positions(self, size: int, count: int) -> Array:
        index = np.arange(count)
        if self is Grid.HALF_PIXEL:
            return (index + 0.5) * size / count - 0.5
        if self is Grid.ASYMMETRIC:
            return index * size / count
        return index * (size - 1) / max(count - 1, 1)


@dataclass(frozen=True, eq=False)
class Resize(KeepsSign):
    """Linear interpolation at these input positions; whole positions make it nearest."""

    rows: Array
    columns: Array

    def shape(self, *inputs: Shape) -> Shape:
        return (as_map(*inputs)[0], len(self.rows), len(self.columns))

    def on_host(self) -> HostOp:
        return HostOp.of("resize", rows=self.rows, columns=self.columns)
