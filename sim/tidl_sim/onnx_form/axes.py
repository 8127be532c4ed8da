"""The ONNX forms of `tidl_runtime.movement` and `tidl_runtime.reductions`."""

from dataclasses import replace
from typing import Any

import numpy as np

from tidl_runtime.arrays import floats
from tidl_runtime.windows import Pair, Window
from tidl_sim.fixed import Array
from tidl_sim.onnx_form.builder import integers
from tidl_sim.onnx_form.floats import Float
from tidl_sim.onnx_form.layers import pool

_REDUCTIONS = {
    "mean": "ReduceMean",
    "sum": "ReduceSum",
    "max": "ReduceMax",
    "min": "ReduceMin",
    "prod": "ReduceProd",
}


def transpose(x: Float, *, order: list[int]) -> Float:
    return x.op("Transpose", perm=[0, *(axis + 1 for axis in order)])


def concat(*inputs: Float, axis: int) -> Float:
    return inputs[0].op("Concat", *inputs[1:], axis=axis + 1)


def pad(x: Float, *, amounts: list[Pair], mode: Any, value: Array) -> Float:
    if mode == "constant":
        before, after = zip((0, 0), *amounts, strict=True)
        return x.op("Pad", integers(*before, *after), floats(value).reshape(()))
    y = x
    for axis, amount in enumerate(amounts, 1):
        if any(amount):
            y = y.take(np.pad(np.arange(x.shape[axis]), amount, mode), axis)
    return y


def pad_map(x: Float, *, before: Pair, after: Pair) -> Float:
    return x.named(x.graph.pad_map(x.name, before, after, ""))


def add_planes(x: Float, *, channels: int) -> Float:
    missing = channels - x.shape[1]
    return x.op("Pad", integers(0, 0, 0, 0, 0, missing, 0, 0)) if missing else x


def reduce(x: Float, *, function: str, axes: list[int]) -> Float:
    return x.op(_REDUCTIONS[function], integers(*axes) + 1) if axes else x


def mean_of_copies(x: Float, *, counts: list[int]) -> Float:
    order = [0, *range(2, len(x.shape)), 1]
    shares = np.repeat(np.diag(1 / np.array(counts, np.float32)), counts, axis=0)
    means = x.op("Transpose", perm=order).op("MatMul", shares)
    return means.op("Transpose", perm=np.argsort(order).tolist())


def standardise(x: Float, *, axes: list[int], epsilon: float) -> Float:
    x = x - reduce(x, function="mean", axes=axes)
    return x / (reduce(x * x, function="mean", axes=axes) + epsilon).op("Sqrt")


def l2_normalise(x: Float, *, axes: list[int], epsilon: float, least: float) -> Float:
    return x / (reduce(x * x, function="sum", axes=axes) + epsilon).op("Sqrt").op("Max", least)


def local_response_norm(
    x: Float, *, size: int, alpha: float, beta: float, k: float, across_channels: bool
) -> Float:
    before, after = (size - 1) // 2, size // 2
    window, shape = Window((size, size), before=(before, before), after=(after, after)), x.shape
    if across_channels:
        window = Window((size, 1), before=(before, 0), after=(after, 0))
        shape = (1, 1, x.shape[1], int(np.prod(x.shape[2:])))
    squares = replace((x * x).reshape(*shape), shape=shape)
    mean = pool(squares, window=window, average=True, counted=[window.before, window.after])
    return x * (mean.reshape(*x.shape) * alpha + k).op("Pow", -beta)
