"""The ONNX form of every operation of `tidl_runtime`, by kind."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tidl_runtime.arrays import floats
from tidl_runtime.attributes import read_attributes
from tidl_runtime.operations import FUNCTIONS, Term, operation
from tidl_sim.onnx_form import axes, boxes, layers, pointwise
from tidl_sim.onnx_form.builder import integers
from tidl_sim.onnx_form.floats import Float


def _curve(x: Float, *, terms: list[Term]) -> Float:
    values = [x]
    for term in terms:
        sources = [values[source] for source in term["sources"]]
        values.append(write_operation(term["kind"], term["attributes"], sources))
    return values[-1]


# These compute nothing, so every runtime gives the same values for them.
MOVEMENTS: dict[str, pointwise.Form] = {
    "reshape": lambda x, dims: x.reshape(1, *dims),
    "transpose": axes.transpose,
    "concat": axes.concat,
    "slice": lambda x, start, stop, axis: x.slice(axis + 1, start, stop),
    "gather": lambda x, indices, axis: x.take(indices, axis + 1),
    "tile": lambda x, repeats: x.op("Tile", integers(1, *repeats)),
    "constant": lambda x, values: x.like(floats(values[None])),
    "pad": axes.pad,
    "pad map": axes.pad_map,
    "add planes": axes.add_planes,
}
FORMS: dict[str, pointwise.Form] = {
    **pointwise.UNARY,
    **pointwise.BINARY,
    **MOVEMENTS,
    "with constant": pointwise.with_constant,
    "with array": pointwise.with_constant,
    "curve": _curve,
    "where": pointwise.where,
    "convolution": layers.convolution,
    "deconvolution": layers.deconvolution,
    "dense": layers.dense,
    "affine": layers.affine,
    "eltwise": layers.eltwise,
    "matrix product": lambda a, b: a.op("MatMul", b),
    "pool": layers.pool,
    "global pool": layers.global_pool,
    "resize": layers.resize,
    "window argmax": layers.window_argmax,
    "map argmax": layers.map_argmax,
    "max unpooling": layers.unpool,
    "scatter": layers.scatter,
    "reduce": axes.reduce,
    "mean of copies": axes.mean_of_copies,
    "argmax": lambda x, axis: x.op("ArgMax", axis=axis + 1).cast(np.float32),
    "softmax": lambda x, axis: x.op("Softmax", axis=axis + 1),
    "log-softmax": lambda x, axis: x.op("LogSoftmax", axis=axis + 1),
    "standardise": axes.standardise,
    "L2 normalisation": axes.l2_normalise,
    "local response normalisation": axes.local_response_norm,
    "detection": boxes.detect,
}


def write_operation(kind: str, attributes: Mapping[str, Any], inputs: Sequence[Float]) -> Float:
    """`kind` and `attributes` are as `tidl_runtime.operations.operation` takes them."""
    shape = operation(kind, attributes)(*(np.zeros(x.shape, np.float32) for x in inputs)).shape
    function = FUNCTIONS[kind]
    parameters = inspect.signature(function).parameters if inspect.isfunction(function) else {}
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    y = FORMS[kind](*inputs, **defaults | read_attributes(function, attributes))
    return replace(y, shape=shape)
