"""Ops with weights. All keep them as outputs x inputs of a group x height x width."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from tidl_importer.ir.base import (
    Activation,
    Feed,
    HostOp,
    Rescaled,
    Shape,
    ShapeError,
    as_map,
    describe,
)
from tidl_importer.ir.pooling import Pool
from tidl_runtime import layers
from tidl_runtime.arrays import floats
from tidl_runtime.convolution import Convolver, Deconvolver
from tidl_runtime.windows import Pair, Window, pair, per_channel
from tidl_sim.fixed import Array


@dataclass(frozen=True, eq=False)
class Weighted(Rescaled):
    weights: Array
    bias: Array | None = None
    groups: int = field(default=1, kw_only=True)
    activation: Activation = field(default=Activation.NONE, kw_only=True)

    @property
    def outputs(self) -> int:
        return len(self.weights)

    @property
    def inputs(self) -> int:
        return int(self.weights.shape[1]) * self.groups

    @property
    def biases(self) -> Array:
        return np.zeros(self.outputs, np.float32) if self.bias is None else self.bias

    @cached_property
    def subtracts(self) -> bool:
        return bool(self.biases.min() < 0 or self.weights.min() < 0)

    def at_inputs(self, values: Array) -> Array:
        """One value for each input channel, laid out to broadcast against the weights."""
        grouped = values.reshape(self.groups, -1, 1, 1)
        return grouped if self.groups == 1 else grouped.repeat(self.outputs // self.groups, axis=0)

    def response(self, constant: Array) -> Array:
        """What a constant on each input channel adds to each output, away from any padding."""
        return np.asarray((self.weights * self.at_inputs(constant)).sum(axis=(1, 2, 3)))

    def followed_by(self, scale: Array, shift: Array) -> Self:
        biased = self.bias is not None or shift.any()
        return replace(
            self,
            weights=self.weights
            if (scale == 1).all()
            else self.weights * scale.reshape(-1, 1, 1, 1),
            bias=self.biases * scale + shift if biased else None,
        )

    def preceded_by(self, scale: Array, shift: Array) -> Self:
        return replace(
            self,
            weights=self.weights * self.at_inputs(scale),
            bias=self.biases + self.response(shift) if shift.any() else self.bias,
        )

    def keeping(self, rows: slice | Array, groups: int = 1) -> Self:
        """Only these outputs."""
        bias = None if self.bias is None else self.bias[rows]
        return replace(self, weights=self.weights[rows], bias=bias, groups=groups)

    def can_be_negative(self, *inputs: bool) -> bool:
        return self.activation is Activation.NONE

    def _copied_channels(self, feed: Feed, phases: Pair) -> Array | None:
        """The routing of a convolution whose every output value is one input value.

        A deconvolution has several `phases`: sets of taps that write different pixels.
        """
        if self.activation is not Activation.NONE or self.weights[0].max() not in (0, 1):
            return None
        used = np.asarray(self.weights.any(axis=(2, 3)))
        # A channel that copies nothing is zero or, beside an input's own pixels, a whole number.
        constants = (0, 255) if feed.is_pixels else (0,)
        if self.biases[used.any(axis=1)].any() or not np.isin(self.biases, constants).all():
            return None
        if not np.isin(self.weights, (0, 1)).all() or used.sum(axis=1).max() != 1:
            return None
        for row, column in np.ndindex(*phases):
            taps = self.weights[:, :, row :: phases[0], column :: phases[1]]
            if taps.sum(axis=(1, 2, 3)).max() > 1:
                return None
        group = np.arange(self.outputs) // (self.outputs // self.groups)
        return np.asarray(group * self.weights.shape[1] + used.argmax(axis=1))

    def _check_channels(self, channels: int) -> None:
        if channels != self.inputs or self.outputs % self.groups:
            raise ShapeError(
                f"has weights for {self.inputs} inputs and {self.outputs} outputs in"
                f" {self.groups} group(s), and its input has {channels}"
            )

    def _filtering(self, kind: str, **more: object) -> HostOp:
        return HostOp.of(
            kind,
            weights=self.weights,
            bias=self.bias,
            groups=self.groups,
            activation=self.activation,
            **more,
        )


@dataclass(frozen=True, eq=False)
class Conv(Weighted):
    """A convolution, then its activation, then any fused pooling."""

    window: Window = field(default=Window((1, 1)), kw_only=True)
    pool: Pool | None = field(default=None, kw_only=True)
    # Stored with strideOffsetMethod 1, which pads as TensorFlow's SAME does.
    centred: bool = field(default=False, kw_only=True)

    @classmethod
    def copying(cls, channels: int, before: Pair = (0, 0), after: Pair = (0, 0)) -> Self:
        """Pads or crops, and changes no value."""
        window = Window((1, 1), before=before, after=after)
        return cls(np.ones((channels, 1, 1, 1), np.float32), groups=channels, window=window)

    @classmethod
    def selecting(cls, sources: Array, channels: int) -> Self:
        """Output i is input sources[i], or zero where that is negative."""
        return cls(floats(sources[:, None] == np.arange(channels))[:, :, None, None])

    @property
    def is_depthwise(self) -> bool:
        return 1 < self.groups == self.inputs == self.outputs

    def unpooled_shape(self, source: Shape) -> Shape:
        channels, *size = as_map(source)
        self._check_channels(channels)
        output = self.window.output(tuple(size))
        if min(output) < 1:
            span = describe(self.window.span)
            raise ShapeError(f"has a {span} window, larger than its {describe(source)} input")
        return (self.outputs, *output)

    def shape(self, *inputs: Shape) -> Shape:
        shape = self.unpooled_shape(*inputs)
        return self.pool.shape(shape) if self.pool else shape

    def reads_padding(self, source: Shape) -> bool:
        used = self.window.giving(source[1:], self.window.output(source[1:]))
        return max(*used.before, *used.after) > 0

    @cached_property
    def _convolve(self) -> Convolver:
        return Convolver(self.weights, self.groups, self.window)

    def linear(self, *inputs: Array) -> Array:
        return layers.add_bias(self._convolve(*inputs), self.bias)

    def finish(self, x: Array) -> Array:
        x = self.activation.apply(x)
        return self.pool.run(x) if self.pool else x

    def on_host(self) -> HostOp:
        pooling = self.pool.on_host().attributes if self.pool else {}
        fused = {f"pool_{name}": value for name, value in pooling.items()}
        return self._filtering("convolution", window=self.window, **fused)

    def can_be_negative(self, *inputs: bool) -> bool:
        return self.activation is Activation.NONE and (inputs[0] or self.subtracts)

    def routing(self, feed: Feed) -> Array | None:
        return self._copied_channels(feed, (1, 1))

    def gradients(self, gradient: Array, result: Array, *inputs: Array) -> list[Array]:
        (x,), kernel = inputs, self.window.kernel
        if self.pool:
            unpooled = self.linear(x)
            (gradient,) = self.pool.gradients(gradient, self.pool.run(unpooled), unpooled)
        by_group = self.weights.reshape(self.groups, self.outputs // self.groups, -1, *kernel)
        weights = by_group.swapaxes(1, 2).reshape(self.inputs, -1, *kernel)
        sizes = pair(gradient.shape[2:]), pair(x.shape[2:])
        return [Deconvolver(weights, self.groups, self.window, *sizes)(gradient)]


@dataclass(frozen=True, eq=False)
class Deconv(Weighted):
    """A transposed convolution. Its window's pads are cropped from the output."""

    window: Window = field(kw_only=True)

    def shape(self, *inputs: Shape) -> Shape:
        channels, *size = as_map(*inputs)
        self._check_channels(channels)
        output = self.window.transposed_output(tuple(size))
        if min(output) < 1:
            raise ShapeError("has padding that leaves no output")
        return (self.outputs, *output)

    def linear(self, *inputs: Array) -> Array:
        return replace(self, activation=Activation.NONE).on_host().run(*inputs)

    def on_host(self) -> HostOp:
        return self._filtering("deconvolution", window=self.window)

    def can_be_negative(self, *inputs: bool) -> bool:
        return self.activation is Activation.NONE and (inputs[0] or self.subtracts)

    def routing(self, feed: Feed) -> Array | None:
        return self._copied_channels(feed, self.window.stride)

    def gradients(self, gradient: Array, result: Array, *inputs: Array) -> list[Array]:
        """Right only for the device's deconvolution, which has one channel to a group."""
        window = self.window.giving(result.shape[2:], inputs[0].shape[2:])
        return [Convolver(self.weights, self.groups, window)(gradient)]


@dataclass(frozen=True, eq=False)
class Dense(Weighted):
    """A matrix product on a flat input."""

    @classmethod
    def of(cls, matrix: Array, bias: Array | None = None) -> Self:
        return cls(floats(matrix)[:, :, None, None], None if bias is None else floats(bias))

    @property
    def matrix(self) -> Array:
        return self.weights[:, :, 0, 0]

    def shape(self, *inputs: Shape) -> Shape:
        (source,) = inputs
        if len(source) != 1:
            raise ShapeError(f"needs a flat input, and has {describe(source)}")
        self._check_channels(source[0])
        return (self.outputs,)

    def linear(self, *inputs: Array) -> Array:
        return layers.dense(*inputs, matrix=self.matrix, bias=self.bias, activation="none")

    def on_host(self) -> HostOp:
        return HostOp.of("dense", matrix=self.matrix, bias=self.bias, activation=self.activation)

    def routing(self, feed: Feed) -> None:
        return None

    def gradients(self, gradient: Array, result: Array, *inputs: Array) -> list[Array]:
        return [gradient @ self.matrix]


@dataclass(frozen=True, eq=False)
class Affine(Weighted):
    """A scale and a shift for each channel, then an activation or PReLU's slopes."""

    slopes: Array | None = field(default=None, kw_only=True)
    # For a BatchNorm: the mean and variance that its input had in training.
    statistics: tuple[Array, Array] | None = field(default=None, kw_only=True)

    @classmethod
    def of(
        cls,
        channels: int,
        scale: object = 1.0,
        shift: object = 0.0,
        activation: Activation = Activation.NONE,
        slopes: object = None,
    ) -> Self:
        """Each of `scale`, `shift` and `slopes` is one value, or one for each channel."""

        def spread(values: object) -> Array:
            if np.size(floats(values)) not in (1, channels):
                raise ShapeError(f"has {np.size(floats(values))} values for {channels} channels")
            return np.resize(floats(values), channels)

        return cls(
            spread(scale).reshape(-1, 1, 1, 1),
            spread(shift),
            groups=channels,
            activation=activation,
            slopes=None if slopes is None else spread(slopes),
        )

    @property
    def scale(self) -> Array:
        return self.weights.ravel()

    @property
    def is_linear(self) -> bool:
        return self.activation is Activation.NONE and self.slopes is None

    @cached_property
    def only_activates(self) -> bool:
        return bool((self.scale == 1).all() and not self.biases.any())

    def at_channels(self, index: Array) -> "Affine":
        """The op whose channel i does what channel index[i] does here."""
        slopes = None if self.slopes is None else self.slopes[index]
        return Affine.of(len(index), self.scale[index], self.biases[index], self.activation, slopes)

    def shape(self, *inputs: Shape) -> Shape:
        (source,) = inputs
        self._check_channels(source[0] if source else 0)
        return source

    def linear(self, *inputs: Array) -> Array:
        (x,) = inputs
        if self.only_activates:
            return x.copy(order="K")
        return layers.affine(x, scale=self.scale, shift=self.bias, activation="none")

    def finish(self, x: Array) -> Array:
        return layers.activate(x, self.activation.value, self.slopes)

    def on_host(self) -> HostOp:
        return HostOp.of(
            "affine",
            scale=self.scale,
            shift=self.bias,
            activation=self.activation,
            slopes=self.slopes,
        )

    def routing(self, feed: Feed) -> Array | None:
        shrinks = self.slopes is not None and np.abs(self.slopes).max() <= 1
        return np.arange(self.outputs) if shrinks and self.only_activates and feed.signed else None

    def gradients(self, gradient: Array, result: Array, *inputs: Array) -> list[Array]:
        (x,) = inputs
        if self.slopes is not None:
            sloped = gradient * per_channel(self.slopes, x)
            gradient = np.where(self.linear(x) < 0, sloped, gradient)
        return [gradient * per_channel(self.scale, x)]
