"""Padding and cropping along any axes. On constants they are computed here and now."""

from typing import Any

import numpy as np

from tidl_importer.frontends.operators.call import Call, Operand, Value
from tidl_importer.frontends.operators.movement import by_node_axis, pick_channels, take
from tidl_importer.ir import ops
from tidl_runtime.arrays import floats
from tidl_runtime.windows import pair
from tidl_sim.fixed import Array


def pad(c: Call, amounts: Array, mode: Any = "constant", value: float = 0) -> Operand:
    """`amounts` is axes x (before, after), and `mode` is numpy's. Negative amounts crop first."""
    x = c.operand()
    if not amounts.any():
        return x
    pairs = list(zip(x.shape, amounts.tolist(), strict=True))
    kept = [slice(max(-before, 0), n + min(after, 0)) for n, (before, after) in pairs]
    if any(part.start >= part.stop for part in kept):
        raise c.refuse("leaves nothing of its input to pad")
    c.check_size([n + before + after for n, (before, after) in pairs])
    if isinstance(x, Value) and x.batched and amounts[0].any():
        raise c.refuse("pads the batch, and the device takes one frame at a time")
    if isinstance(x, Value) and mode == "constant" and not value and len(x.order) == 3:
        return _pad_with_zeros(c, x, by_node_axis(x, amounts))
    is_one_axis = np.count_nonzero(amounts.any(axis=1)) == 1
    if (
        isinstance(x, Value)
        and mode == "constant"
        and not value
        and len(x.order) == 2
        and is_one_axis
    ):
        return _pad_line(c, x, amounts[-2:])
    x, amounts = take(c, x, dict(enumerate(kept))), amounts.clip(0)
    options: dict[str, Any] = {"constant_values": value} if mode == "constant" else {}
    if not isinstance(x, Value):
        return np.pad(x.astype(np.result_type(x, value)), amounts, mode, **options).astype(x.dtype)
    if not amounts.any():
        return x
    amounts = by_node_axis(x, amounts)
    attributes = {"amounts": amounts.tolist(), "mode": mode, "value": floats(value)}
    kinds = {"constant": f"padding with {value:g}", "edge": "edge padding", "wrap": "wrap padding"}
    shape = tuple(np.add(x.node.shape, amounts.sum(axis=1)).tolist())
    return c.apply(ops.HostOnly("pad", attributes, shape, kinds.get(mode, "mirror padding")), x)


def _pad_with_zeros(c: Call, x: Value, amounts: Array) -> Value:
    if amounts[0].any():
        x = pick_channels(c, x, np.arange(-amounts[0, 0], x.node.channels + amounts[0, 1]))
    return c.apply(ops.Pad(pair(amounts[1:, 0]), pair(amounts[1:, 1])), x)


def _pad_line(c: Call, x: Value, amounts: Array) -> Value:
    """Zeros along one of two axes, which is taken as the length of a map of one row."""
    order = (0, 1) if amounts[1].any() else (1, 0)
    line, (before, after) = c.arranged(x, order), amounts.sum(axis=0).tolist()
    row = c.add(ops.Reshape((line.channels, 1, line.shape[1])), line)
    row = c.add(ops.Pad((0, before), (0, after)), row)
    return x.holding(c.add(ops.Reshape(row.shape[::2]), row), order)
