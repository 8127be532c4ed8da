"""Caffe's layers that move values, and those that end a net."""

import math
from itertools import pairwise

import numpy as np

from tidl_importer.frontends.caffe.context import Context
from tidl_importer.frontends.model import make_node
from tidl_importer.ir import ops
from tidl_importer.ir.base import as_map
from tidl_importer.ir.graph import Node
from tidl_runtime.windows import pair


def split(c: Context) -> list[Node]:
    return [c.x] * len(c.layer.tops)


def concat(c: Context) -> Node:
    p = c.parameters("concat_param")
    axis = c.axis(p.integer("axis", p.integer("concat_dim", 1)), c.inputs[0])
    return c.add(ops.Concat(axis), *c.inputs)


def slice_(c: Context) -> list[Node]:
    p, count = c.parameters("slice_param"), len(c.layer.tops)
    axis = c.axis(p.integer("axis", p.integer("slice_dim", 1)), c.x)
    length, points = c.x.shape[axis], p.integers("slice_point")
    if not points and count and length % count == 0:
        points = list(range(0, length, length // count))[1:]
    if len(points) != count - 1:
        raise c.refuse(f"cannot cut {length} values into its {count} tops", "check slice_point")
    return [
        make_node(c.layer.source, ops.Slice(start, stop, axis), c.x, name=top)
        for top, (start, stop) in zip(c.layer.tops, pairwise([0, *points, length]), strict=True)
    ]


def crop(c: Context) -> Node:
    if len(c.inputs) != 2:
        raise c.refuse("needs two bottoms")
    (x, like), p = c.inputs, c.parameters("crop_param")
    first = max(p.integer("axis", 2) % 4, 1) - 1
    offsets = p.integers("offset") or [0]
    if len(offsets) not in (1, 4 - p.integer("axis", 2) % 4):
        raise p.error("offset", "needs one value, or one for each cropped axis")
    starts = np.r_[[0] * first, (offsets * 3)[first - 3 :]].astype(int)
    size = np.array(as_map(x.shape))
    stops = starts + np.r_[size[:first], as_map(like.shape)[first:]]
    if starts.min() < 0 or (stops > size).any():
        raise c.refuse("crops outside its input", "check its offset")
    if first == 0:
        x = c.add(ops.Slice(int(starts[0]), int(stops[0])), x)
    return c.add(ops.Pad(pair(-starts[1:]), pair((stops - size)[1:])), x)


def flatten(c: Context) -> Node:
    p, shape = c.parameters("flatten_param"), c.x.shape
    first, last = c.axis(p.integer("axis", 1), c.x), c.axis(p.integer("end_axis", -1), c.x) + 1
    return c.add(ops.Reshape((*shape[:first], math.prod(shape[first:last]), *shape[last:])))


def reshape(c: Context) -> Node:
    p, whole = c.parameters("reshape_param"), (1, *c.x.shape)
    first, count = p.integer("axis", 0), p.integer("num_axes", -1)
    first += len(whole) + 1 if first < 0 else 0
    wanted = p.child("shape").integers("dim")
    copied = [
        (*whole, 0)[min(first + i, len(whole))] if n == 0 else n for i, n in enumerate(wanted)
    ]
    dims = [*whole[:first], *copied, *(whole[first + count :] if count >= 0 else ())]
    if dims[:1] == [c.net.batch]:
        dims[0] = 1
    if dims.count(-1) == 1 and 0 not in dims:
        dims[dims.index(-1)] = c.x.size // -math.prod(dims)
    if dims[:1] != [1]:
        raise c.refuse("reshapes across the batch, and the device takes one frame at a time")
    return c.add(ops.Reshape(tuple(dims[1:]) or (1,)))


def permute(c: Context) -> Node:
    order = c.parameters("permute_param").integers("order")
    order += [axis for axis in range(len(c.x.shape) + 1) if axis not in order]
    moved = order[1:] if order[0] == 0 else order
    return c.add(ops.Transpose(tuple(c.axis(axis, c.x) for axis in moved)))


def shuffle_channel(c: Context) -> Node:
    groups = c.parameters("shuffle_channel_param").integer("group", 1)
    channels, *size = as_map(c.x.shape)
    grouped = c.add(ops.Reshape((groups, channels // max(groups, 1), *size)))
    return c.add(ops.Reshape(c.x.shape), c.add(ops.Transpose((1, 0, 2, 3)), grouped))


def softmax(c: Context) -> Node:
    x = c.inputs[0] if c.layer.is_softmax_loss else c.x
    return c.add(ops.Softmax(c.axis(c.parameters("softmax_param").integer("axis", 1), x)), x)


def argmax(c: Context) -> Node:
    p = c.parameters("argmax_param")
    if p.integer("top_k", 1) != 1 or p.flag("out_max_val", False):
        raise c.refuse("asks for top_k or out_max_val; we compute only the winner's index")
    if p.has("axis"):
        return c.add(ops.ArgMax(c.axis(p.integer("axis"), c.x)))
    return c.add(ops.ArgMax(), c.add(ops.flatten(c.x.shape)))
