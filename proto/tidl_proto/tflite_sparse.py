"""TFLite's sparse tensors.

The values are stored by levels, one for each axis and then one for each axis of a block. A dense
level has every index. A compressed one lists the indices that each entry of the level above has.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidl_proto.operators import MAX_CONSTANT_SIZE

_DENSE = 0


def densified(values: NDArray[Any], shape: list[int], sparsity: Any) -> NDArray[Any]:
    """The whole tensor. Raises ValueError or LookupError if the file's parts do not agree."""
    if math.prod(shape) > MAX_CONSTANT_SIZE:
        raise ValueError(f"a sparse tensor has the shape {shape[:8]}")
    levels = [sparsity.DimMetadata(i) for i in range(sparsity.DimMetadataLength())]
    order = sparsity.TraversalOrderAsNumpy().tolist()
    by_axis = dict(zip(order, zip(levels, _indices(levels), strict=True), strict=True))
    places = [by_axis[axis][1] for axis in range(len(shape))]
    for block in range(sparsity.BlockMapLength()):
        (level, within), axis = by_axis[len(shape) + block], sparsity.BlockMap(block)
        places[axis] = places[axis] * level.DenseSize() + within
    whole = np.zeros(shape, values.dtype)
    whole[tuple(places)] = values
    return whole


def _indices(levels: list[Any]) -> list[NDArray[Any]]:
    """For each level, the index there of each stored value."""
    found: list[NDArray[Any]] = []
    entries = 1
    for level in levels:
        if level.Format() == _DENSE:
            if entries * level.DenseSize() > MAX_CONSTANT_SIZE:
                raise ValueError("a sparse tensor has too many values")
            children = np.full(entries, level.DenseSize())
            own = np.tile(np.arange(level.DenseSize()), entries)
        else:
            children = np.diff(_integers(level.ArraySegmentsType(), level.ArraySegments()))
            own = _integers(level.ArrayIndicesType(), level.ArrayIndices())
        if len(children) != entries or children.sum() != len(own):
            raise ValueError("a sparse tensor's segments do not match its indices")
        found = [*(above.repeat(children) for above in found), own]
        entries = len(own)
    return found


def _integers(kind: int, table: Any) -> NDArray[np.int64]:
    import tflite

    vector = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.array(vector.ValuesAsNumpy() if vector.ValuesLength() else [], np.int64)
