"""Layers with weights, and the activations that can be fused with them."""

from __future__ import annotations

import numpy as np

from tidl_runtime.arrays import Array
from tidl_runtime.convolution import Convolver, Deconvolver
from tidl_runtime.pointwise import BinaryName, combine
from tidl_runtime.pooling import pool
from tidl_runtime.windows import Pair, Window, pair, per_channel

ACTIVATIONS = ("none", "ReLU", "ReLU6")
# The attribute checks know this name: it is one of ACTIVATIONS.
ActivationName = str


def activate(x: Array, activation: str, slopes: Array | None = None) -> Array:
    """PReLU's slopes if there are any, then the activation. Overwrites `x`."""
    if slopes is not None:
        negative = np.minimum(x, 0)
        x -= negative
        x += negative * per_channel(slopes, x)
    if activation == "none":
        return x
    highest = 6 if activation == "ReLU6" else np.inf
    return x.clip(np.float32(0), np.float32(highest), out=x)


def add_bias(x: Array, bias: Array | None) -> Array:
    """Overwrites `x`."""
    if bias is not None:
        x += per_channel(bias, x)
    return x


def convolution(
    x: Array,
    *,
    weights: Array,
    bias: Array | None,
    groups: int,
    activation: ActivationName,
    window: Window,
    pool_window: Window | None = None,
    pool_average: bool = False,
    pool_counted: list[Pair] | None = None,
) -> Array:
    """A convolution, then its activation, then any pooling."""
    x = activate(add_bias(Convolver(weights, groups, window)(x), bias), activation)
    if pool_window is None:
        return x
    return pool(x, window=pool_window, average=pool_average, counted=pool_counted)


def deconvolution(
    x: Array,
    *,
    weights: Array,
    bias: Array | None,
    groups: int,
    activation: ActivationName,
    window: Window,
) -> Array:
    size = pair(x.shape[2:])
    deconvolve = Deconvolver(weights, groups, window, size, window.transposed_output(size))
    return activate(add_bias(deconvolve(x), bias), activation)


def dense(x: Array, *, matrix: Array, bias: Array | None, activation: ActivationName) -> Array:
    return activate(add_bias(x @ matrix.T, bias), activation)


def affine(
    x: Array,
    *,
    scale: Array,
    shift: Array | None,
    activation: ActivationName,
    slopes: Array | None = None,
) -> Array:
    return activate(add_bias(x * per_channel(scale, x), shift), activation, slopes)


def eltwise(
    *inputs: Array, function: BinaryName, coefficients: list[float], activation: ActivationName
) -> Array:
    if len(inputs) < 2:
        raise ValueError("it needs two or more inputs")
    return activate(combine(inputs, function, coefficients), activation)
