"""ONNX's convolutions and pooling. Those along one axis work on a map of one row."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tidl_importer.frontends.operators import layers, movement
from tidl_importer.frontends.operators.call import CHANNELS_FIRST, Call, Operand, Value
from tidl_importer.ir import ops
from tidl_runtime.windows import Window, pair
from tidl_sim.fixed import Array

# What each list of an operator along one axis needs for the row's height.
_FOR_ONE_ROW = {
    "kernel_shape": 1,
    "strides": 1,
    "dilations": 1,
    "output_padding": 0,
    "output_shape": 1,
}


def also_on_lines(translate: Callable[[Call], Value]) -> Callable[[Call], Operand]:
    def on_row(c: Call) -> Operand:
        if c.value().ndim != 3:
            return translate(c)
        lists = {
            name: [row, *c.get(name, [])[-1:]]
            for name, row in _FOR_ONE_ROW.items()
            if name in c.attributes
        }
        before, after = c.counted("pads", c.get("pads", [0, 0]), 2)
        filtered = (c.operand(index) for index in range(min(len(c.inputs), 2)))
        rows = [movement.unsqueeze(c, x, [2]) for x in filtered]
        c.read -= lists.keys()  # it is for `translate` to know them
        attributes = c.attributes | lists | {"pads": [0, before, 0, after]}
        result = translate(replace(c, inputs=[*rows, *c.inputs[2:]], attributes=attributes))
        return movement.drop_axes(c, result, [2])

    return on_row


def _auto_pad(c: Call) -> str:
    # Some exporters write an empty string for the default.
    return str(c.choice("auto_pad", "NOTSET", ["", "VALID", "SAME_UPPER", "SAME_LOWER"]))


def _window(c: Call, kernel: list[int]) -> Window:
    window = layers.window_of(c, kernel, c.get("strides", [1, 1]), c.get("dilations", [1, 1]))
    pads, automatic = c.counted("pads", c.get("pads", [0] * 4), 4), _auto_pad(c)
    if automatic.startswith("SAME") and c.source.kind != "ConvTranspose":
        return window.same(layers.map_size(c, c.value(), CHANNELS_FIRST), automatic == "SAME_LOWER")
    return window if automatic == "VALID" else layers.padded(c, window, pads[:2], pads[2:])


def _filters(c: Call) -> tuple[Array, int, Window]:
    """A convolution's weights, groups and window."""
    kernel = list(c.constant(1).shape[2:])
    window, weights, groups = _window(c, kernel), c.weights(1, 4), c.get("group", 1)
    if c.get("kernel_shape", kernel) != kernel:
        raise c.refuse(f"has a kernel_shape that is not its weights' {kernel}")
    if groups < 1 or len(weights) % groups:
        raise c.refuse(f"cannot divide {len(weights)} channels into {groups} groups")
    return weights, groups, window


def conv(c: Call) -> Value:
    weights, groups, window = _filters(c)
    op = ops.Conv(weights, layers.bias_of(c, 2, len(weights)), groups=groups, window=window)
    return layers.on_map(c, op, c.value(), CHANNELS_FIRST)


def conv_transpose(c: Call) -> Value:
    weights, groups, window = _filters(c)
    size, automatic = layers.map_size(c, c.value(), CHANNELS_FIRST), _auto_pad(c)
    extra = np.array(c.counted("output_padding", c.get("output_padding", [0, 0]), 2))
    output = c.get("output_shape", [])[-2:]
    if not output and automatic.startswith("SAME"):
        output = np.multiply(size, window.stride).tolist()
    if output:
        total = window.reach(size) + extra - c.counted("output_shape", output, 2)
        before = (total if automatic == "SAME_UPPER" else total + 1).clip(0) // 2
        window = replace(window, before=pair(before), after=pair(total - before))
    by_input = weights.reshape(groups, len(weights) // groups, *weights.shape[1:])
    weights = by_input.swapaxes(1, 2).reshape(-1, len(weights) // groups, *window.kernel)
    window = layers.padded(c, window, window.before, pair(window.after - extra))
    op = ops.Deconv(weights, layers.bias_of(c, 2, len(weights)), groups=groups, window=window)
    return layers.on_map(c, op, c.value(), CHANNELS_FIRST)


def pool(c: Call, average: bool) -> Value:
    window = _window(c, c.require("kernel_shape", []))
    c.ignore("storage_order")  # of the second output, which we do not compute
    if window.dilation != (1, 1):
        raise c.refuse("is dilated pooling, which we do not compute")
    counted = (window.before, window.after) if c.get("count_include_pad", 0) else ((0, 0), (0, 0))
    if c.get("ceil_mode", 0):
        window = window.rounded_up(layers.map_size(c, c.value(), CHANNELS_FIRST))
    return layers.on_map(c, ops.Pool(window, average, counted), c.value(), CHANNELS_FIRST)


def global_pool(c: Call, average: bool) -> Operand:
    x = c.value()
    if x.ndim == 4:
        return layers.on_map(c, ops.GlobalPool(average), x, CHANNELS_FIRST)
    return layers.reduction(c, x, "mean" if average else "max", range(2, x.ndim), keep=True)
