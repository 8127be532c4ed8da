"""Operators that move values. On constants they are computed here and now."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from tidl_importer.frontends.operators.call import (
    ACROSS_BATCH,
    CHANNELS_LAST,
    Call,
    Operand,
    Order,
    Value,
    is_line,
)
from tidl_importer.frontends.operators.tracing import as_enlargement
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_proto.net_checks import MAX_TENSOR_SIZE
from tidl_sim.fixed import Array


def shape_of(c: Call) -> Array:
    return np.array(c.operand().shape, np.int64)


def reshape(c: Call, x: Operand, wanted: Sequence[int]) -> Operand:
    dims, size = list(wanted), math.prod(x.shape)
    if dims.count(-1) == 1 and 0 not in dims:
        dims[dims.index(-1)] = size // -math.prod(dims)
    if min(dims, default=0) < 0 or math.prod(dims) != size:
        cause = f"cannot make {list(wanted[:8])} of {list(x.shape)}"
        raise c.refuse(cause, "check the input's size and this layer")
    if not isinstance(x, Value):
        c.check_size(dims)
        return x.reshape(dims)
    if tuple(dims) == x.shape:
        return x
    if x.frames > 1 and dims[:1] != [x.frames]:
        raise c.refuse(ACROSS_BATCH, "export the model with a batch of 1")
    # With one frame, a first axis of length 1 can serve as the batch.
    frames = dims[0] if x.frames > 1 or (len(dims) > 1 and dims[0] == 1) else 0
    own = tuple(dims[1:] if frames else dims)
    if frames and x.batched and (line := _line_or_row(c, x, own)):
        return line
    if frames and len(own) == 3 and own[:2] == (1, 1) and x.node.size == x.node.channels:
        # A vector on its way back to being a channels-last map.
        return Value(c.add(ops.Reshape((own[2], 1, 1)), x.node), CHANNELS_LAST, frames)
    node = c.add(ops.Reshape(own or (1,)), c.plain(x))
    if frames and _is_channels_last_map(node):
        return Value(c.add(ops.Transpose((2, 0, 1)), node), CHANNELS_LAST, frames)
    result = Value(node, tuple(range(len(own))), frames)
    return as_enlargement(c, result) or result


def reshaped(c: Call, x: Value, wanted: Sequence[int]) -> Value:
    result = reshape(c, x, wanted)
    assert isinstance(result, Value)
    return result


def _line_or_row(c: Call, x: Value, own: ops.Shape) -> Value | None:
    """A map of one row as a line, or the reverse, with its channels staying first in its node."""
    node = x.node
    if len(node.shape) == 3 and node.shape[1] == 1 and node.shape[2] > 1:
        order = tuple(min(axis, 1) for axis in x.order if axis != 1)
        if own == tuple(node.shape[::2][axis] for axis in order):
            return x.holding(c.add(ops.Reshape(node.shape[::2]), node), order)
    if is_line(node):
        first, second = (2 * axis for axis in x.order)
        for order in ((1, first, second), (first, 1, second)):
            if own == tuple(node.input.shape[axis] for axis in order):
                return x.holding(node.input, order)
    return None


def _is_channels_last_map(node: Node) -> bool:
    """Whether a map that was read channels last has its own size again, as after a shuffle."""
    first = node
    while isinstance(first.input.op, ops.Reshape | ops.Transpose):
        first = first.input
    turned = isinstance(first.op, ops.Transpose) and first.op.order == (1, 2, 0)
    return turned and first.shape == node.shape


def drop_axes(c: Call, x: Operand, axes: Sequence[int]) -> Operand:
    dropped = {c.position(axis, x.ndim) for axis in axes}
    return reshape(c, x, [n for i, n in enumerate(x.shape) if i not in dropped])


def squeeze(c: Call, axes: Sequence[int]) -> Operand:
    x = c.operand()
    return drop_axes(c, x, axes or [i for i, n in enumerate(x.shape) if n == 1])


def unsqueeze(c: Call, x: Operand, axes: Sequence[int]) -> Operand:
    dims = list(x.shape)
    for axis in sorted(c.position(axis, x.ndim + len(axes)) for axis in axes):
        dims.insert(axis, 1)
    return reshape(c, x, dims)


def transpose(c: Call, x: Operand, axes: Sequence[int]) -> Operand:
    axes = [c.position(axis, x.ndim) for axis in axes] or list(reversed(range(x.ndim)))
    if sorted(axes) != list(range(x.ndim)):
        raise c.refuse(f"has the axis order {axes} for a {x.ndim}-axis tensor")
    if not isinstance(x, Value):
        return x.transpose(axes)
    if x.batched and axes[0] != 0:
        return transpose(c, c.unbatched(x), axes)
    own = axes[1:] if x.batched else axes
    return x.holding(x.node, tuple(c.axis(x, axis) for axis in own))


def concat(c: Call, parts: Sequence[Operand], axis: int) -> Operand:
    values = [part for part in parts if isinstance(part, Value)]
    parts = [part if isinstance(part, Value) else np.atleast_1d(part) for part in parts]
    if len({part.ndim for part in parts}) != 1:
        raise c.refuse("needs inputs that all have the same number of axes")
    axis = c.position(axis, parts[0].ndim)
    if len({(*part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}) != 1:
        raise c.refuse(f"cannot join {', '.join(str(list(part.shape)) for part in parts)}")
    if not values:
        c.check_size([sum(math.prod(part.shape) for part in parts)])
        return np.concatenate([np.asarray(part) for part in parts], axis)
    if axis == 0 or any(value.frames != values[0].frames for value in values):
        parts = [c.unbatched(part) if isinstance(part, Value) else part for part in parts]
    first = next(part for part in parts if isinstance(part, Value))
    filled = (part for part in parts if part.shape[axis])
    tensors = (part if isinstance(part, Value) else c.as_tensor(part, first) for part in filled)
    nodes = (c.arranged(tensor, first.order) for tensor in tensors)
    return first.holding(c.add(ops.Concat(c.axis(first, axis)), *nodes))


def unstack(c: Call, axis: int) -> list[Operand]:
    x = c.operand()
    length = x.shape[c.position(axis, x.ndim)]
    if length != c.output_count:
        raise c.refuse(f"cannot split {length} values into {c.output_count} parts")
    return [drop_axes(c, part, [axis]) for part in split(c, x, axis, [1] * length)]


def tile(c: Call, x: Operand, repeats: Sequence[int]) -> Operand:
    c.counted("its repeats", repeats, x.ndim)
    c.check_size([length * count for length, count in zip(x.shape, repeats, strict=True)])
    if min(repeats, default=0) < 0 or max(repeats, default=0) > MAX_TENSOR_SIZE:
        raise c.refuse(f"has the repeats {list(repeats)}")
    if not isinstance(x, Value):
        return np.tile(x, repeats)
    if all(count == 1 for count in repeats):
        return x
    x = x if repeats[0] == 1 else c.unbatched(x)
    own, size = by_node_axis(x, np.array(repeats)).tolist(), x.node.shape
    if size[1:] == (1, 1) and own[0] == 1:
        return c.apply(ops.Resize(np.zeros(own[1]), np.zeros(own[2])), x)
    shape = tuple(np.multiply(size, own).tolist())
    return c.apply(ops.HostOnly("tile", {"repeats": own}, shape, "a repetition of values"), x)


def with_axes(c: Call, x: Operand, ndim: int) -> Operand:
    """With axes of length 1 in front, as broadcasting adds them."""
    return unsqueeze(c, x, range(ndim - x.ndim))


def expand(c: Call, x: Operand, wanted: Sequence[int]) -> Operand:
    shape = c.broadcast(x.shape, wanted)
    if not isinstance(x, Value):
        return np.broadcast_to(x, shape)
    x = with_axes(c, x, len(shape))
    return tile(c, x, [new // old for old, new in zip(x.shape, shape, strict=True)])


def alike(c: Call, operands: Sequence[Operand]) -> list[Value]:
    """Tensors that agree in their number of axes and in their batch. One must be no constant."""
    ndim = max(x.ndim for x in operands)
    operands = [with_axes(c, x, ndim) for x in operands]
    frames = {x.frames for x in operands if isinstance(x, Value)}
    if len(frames) > 1 or (frames == {1} and any(x.shape[0] != 1 for x in operands)):
        operands = [c.unbatched(x) if isinstance(x, Value) else x for x in operands]
    first = next(x for x in operands if isinstance(x, Value))
    return [x if isinstance(x, Value) else c.as_tensor(x, first) for x in operands]


def take(c: Call, x: Operand, ranges: dict[int, slice]) -> Operand:
    """A range along each of these axes."""
    for given, wanted in ranges.items():
        axis = c.position(given, x.ndim)
        if wanted.step == 0:
            raise c.refuse("has a step of 0")
        picked = range(x.shape[axis])[wanted]
        if not isinstance(x, Value):
            x = x.take(np.array(picked, np.int64), axis)
        elif not picked:
            raise c.refuse(f"takes no values along axis {axis}")
        elif picked != range(x.shape[axis]):
            x = _take(c, x, c.axis(x, axis), np.array(picked))
    return x


def _take(c: Call, x: Value, axis: int, indices: Array) -> Value:
    if (np.diff(indices) == 1).all():
        return c.apply(ops.Slice(int(indices[0]), int(indices[-1]) + 1, axis), x)
    if axis == 0 and len(x.order) == 3:
        return pick_channels(c, x, indices)
    shape = (*x.node.shape[:axis], len(indices), *x.node.shape[axis + 1 :])
    attributes = {"indices": indices, "axis": axis}
    return c.apply(ops.HostOnly("gather", attributes, shape, "a gather, or a slice with a step"), x)


def pick_channels(c: Call, x: Value, sources: Array) -> Value:
    c.check_size([len(sources), x.node.channels])
    return c.apply(ops.Conv.selecting(sources, x.node.channels), x)


def split(c: Call, x: Operand, axis: int, sizes: Sequence[int]) -> list[Operand]:
    """One part for each output. With no `sizes` they are equal, but for a shorter last one."""
    length, count = x.shape[c.position(axis, x.ndim)], max(c.output_count, 1)
    sizes = sizes or [*[math.ceil(length / count)] * (count - 1), -1]
    rest = length - sum(n for n in sizes if n != -1)
    sizes = [rest if n == -1 else n for n in sizes]
    if len(sizes) != count or sum(sizes) != length or min(sizes) < 0:
        raise c.refuse(f"cannot split {length} values into {count} parts of {sizes[:8]}")
    bounds = pairwise(accumulate(sizes, initial=0))
    return [take(c, x, {axis: slice(start, stop)}) for start, stop in bounds]


def gather(c: Call, axis: int) -> Operand:
    x, listed = c.operand(), c.integers(1)
    length = x.shape[c.position(axis, x.ndim)]
    if not listed or not -length <= min(listed) <= max(listed) < length:
        raise c.refuse(f"has no indices, or some beyond an axis of {length} values")
    indices = np.reshape(listed, c.constant(1).shape) % length
    shape = [*x.shape[:axis], *indices.shape, *x.shape[axis:][1:]]
    c.check_size(shape)
    if not isinstance(x, Value):
        return np.asarray(x.take(indices, axis))
    if indices.ravel().tolist() != list(range(length)):
        x = _take(c, x, c.axis(x, axis), indices.ravel())
    return reshape(c, x, shape)


def scatter(c: Call) -> Operand:
    """ONNX's ScatterND at constant places, which is how PyTorch exports `y[..., :2] = ...`.

    It picks each value of the result from the old values and the new, laid end to end.
    """
    c.choice("reduction", "none")
    x, updates, where = c.operand(), c.operand(2), c.constant(1)
    depth = where.shape[-1] if where.ndim else 0
    if not 1 <= depth <= x.ndim or updates.shape != (*where.shape[:-1], *x.shape[depth:]):
        raise c.refuse(f"has places of {list(where.shape)} for updates of {list(updates.shape)}")
    limits = np.array(x.shape[:depth])
    if where.dtype.kind != "i" or not ((-limits <= where) & (where < limits)).all():
        raise c.refuse(f"has places that are not within {list(x.shape)}")
    size = math.prod(x.shape)
    sources = np.arange(size).reshape(x.shape)
    new = size + np.arange(math.prod(updates.shape)).reshape(updates.shape)
    sources[tuple(np.moveaxis(where, -1, 0))] = new
    both = concat(c, [reshape(c, part, [1, math.prod(part.shape)]) for part in (x, updates)], 1)
    if not isinstance(both, Value):
        return np.asarray(both.ravel()[sources])
    return reshape(c, _take(c, both, 0, sources.ravel()), x.shape)


def by_node_axis(x: Value, rows: Array) -> Array:
    """From a row for each of the source's axes, a row for each of the node's."""
    return np.asarray((rows[1:] if x.batched else rows)[np.argsort(x.order)])


def depth_to_space(c: Call, layout: Order, block: int, blocks_first: bool = True) -> Value:
    x = _blocked(c, layout, block)
    channels, height, width = x.shape[0] // block**2, *x.shape[1:]
    split_up = (block, block, channels) if blocks_first else (channels, block, block)
    order = (2, 3, 0, 4, 1) if blocks_first else (0, 3, 1, 4, 2)
    x = c.add(ops.Transpose(order), c.add(ops.Reshape((*split_up, height, width)), x))
    x = c.add(ops.Reshape((channels, height * block, width * block)), x)
    return c.value().holding(x, layout)


def space_to_depth(c: Call, layout: Order, block: int) -> Value:
    x = _blocked(c, layout, block)
    channels, height, width = x.shape[0], x.shape[1] // block, x.shape[2] // block
    x = c.add(ops.Reshape((channels, height, block, width, block)), x)
    x = c.add(ops.Transpose((2, 4, 0, 1, 3)), x)
    return c.value().holding(c.add(ops.Reshape((channels * block**2, height, width)), x), layout)


def _blocked(c: Call, layout: Order, block: int) -> Node:
    if block < 1:
        raise c.refuse(f"has a block size of {block}")
    return c.map(c.value(), layout)
