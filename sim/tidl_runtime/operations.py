"""Every float operation, by kind. The float graph and the host's stages both compute with these.

Arrays have the batch first, and then the channels. No operation overwrites its inputs.
"""

from __future__ import annotations

from typing import Any, Callable, Mapping

import numpy as np

from tidl_runtime import boxes, layers, movement, pointwise, pooling, reductions
from tidl_runtime.arrays import Array, floats
from tidl_runtime.attributes import read_attributes
from tidl_runtime.pointwise import POINTWISE

__all__ = ["FUNCTIONS", "POINTWISE", "operation"]

Term = Mapping[str, Any]


def curve(x: Array, *, terms: list[Term]) -> Array:
    """The same function of every value. Among a term's sources, 0 is x and n is the nth term."""
    # Maps lie in memory with their channels last, so this order needs no copy.
    x = np.moveaxis(x, 1, -1)
    values = [x.reshape(-1, 1)]
    for term in terms:
        compute = operation(term["kind"], term["attributes"])
        values.append(compute(*(values[source] for source in term["sources"])))
    return np.moveaxis(values[-1].reshape(x.shape), -1, 1)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    **pointwise.UNARY,
    **pointwise.BINARY,
    "with constant": pointwise.with_constant,
    "with array": pointwise.with_constant,
    "curve": curve,
    "where": pointwise.where,
    "convolution": layers.convolution,
    "deconvolution": layers.deconvolution,
    "dense": layers.dense,
    "affine": layers.affine,
    "eltwise": layers.eltwise,
    "matrix product": np.matmul,
    "pool": pooling.pool,
    "global pool": pooling.global_pool,
    "resize": pooling.resize,
    "window argmax": pooling.window_argmax,
    "map argmax": pooling.map_argmax,
    "max unpooling": pooling.unpool,
    "scatter": pooling.scatter,
    "reduce": reductions.reduce,
    "mean of copies": reductions.mean_of_copies,
    "argmax": reductions.argmax,
    "softmax": reductions.softmax,
    "log-softmax": reductions.log_softmax,
    "standardise": reductions.standardise,
    "L2 normalisation": reductions.l2_normalise,
    "local response normalisation": reductions.local_response_norm,
    "reshape": movement.reshape,
    "transpose": movement.transpose,
    "concat": movement.concat,
    "slice": movement.slice_,
    "gather": movement.gather,
    "tile": movement.tile,
    "constant": movement.constant,
    "pad": movement.pad,
    "pad map": movement.pad_map,
    "add planes": movement.add_planes,
    "detection": boxes.detect,
}


def operation(kind: str, attributes: Mapping[str, Any]) -> Callable[..., Array]:
    """A function from batches of float32 arrays to one such batch.

    Attributes are JSON values or numpy arrays. ValueError is raised here if the kind or an
    attribute is wrong, and by the function if they do not suit its inputs.
    """
    if not isinstance(kind, str) or kind not in FUNCTIONS:
        raise ValueError(f'there is no operation "{kind}"')
    if not isinstance(attributes, Mapping):
        raise ValueError(f"{kind}: its attributes have no names")
    function = FUNCTIONS[kind]
    try:
        arguments = read_attributes(function, attributes)
    except ValueError as error:
        raise ValueError(f"{kind}: {error}") from None

    def compute(*inputs: Array) -> Array:
        # A ufunc would take a surplus input as the place for its result.
        if not inputs or (isinstance(function, np.ufunc) and len(inputs) != function.nin):
            raise ValueError(f"{kind}: it cannot take {len(inputs)} inputs")
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(function(*inputs, **arguments))
        except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
            raise ValueError(f"{kind}: its attributes do not suit its inputs ({error})") from error
        # Values of another type keep it where they are only moved.
        return result if result.dtype == inputs[0].dtype else floats(result)

    return compute
