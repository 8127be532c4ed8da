"""The ONNX front end."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from tidl_importer.frontends.operators import arithmetic, layers, movement, onnx_quantisers
from tidl_importer.frontends.operators.call import CHANNELS_FIRST, Call, Operand, Value
from tidl_importer.frontends.operators.driver import Dialect, Translator
from tidl_importer.frontends.operators.onnx_resize import resize
from tidl_importer.ir import ops
from tidl_proto.onnx import type_name
from tidl_proto.operators import OperatorModel
from tidl_runtime.arrays import floats
from tidl_runtime.windows import Window, pair
from tidl_sim.fixed import Array

# Real models use 3 to 9; this bounds the memory that a damaged file can ask for.
_MAX_LRN_SIZE = 4096
_EXPORT_FOR_INFERENCE = "call model.eval() before exporting"


_KEEP_LAYOUT = {
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Cast",
    "Clip",
    "Identity",
    "Pad",
    "BatchNormalization",
    "QuantizeLinear",
    "DequantizeLinear",
}


def _channels_last(file: OperatorModel, name: str) -> bool:
    """Models converted from TensorFlow keep a channels-last input."""
    dims = file.inputs[name] or (0, 0, 0, 0)
    same_layout = {name}
    for op in file.operators:
        if same_layout.isdisjoint(op.inputs):
            continue
        if op.kind == "Conv" or np.array_equal(op.attributes.get("perm", []), [0, 3, 1, 2]):
            return op.kind != "Conv"
        if op.kind in _KEEP_LAYOUT:
            same_layout.update(op.outputs)
    return dims[-1] in (1, 3) and dims[1:2] not in ((1,), (3,))


def _listed(c: Call, index: int, name: str) -> list[int]:
    """What older opsets give as an attribute and newer ones as an input."""
    return c.integers(index) if c.has(index) else list(c.get(name, []))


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


def _conv(c: Call) -> Value:
    weights, groups, window = _filters(c)
    op = ops.Conv(weights, layers.bias_of(c, 2, len(weights)), groups=groups, window=window)
    return layers.on_map(c, op, c.value(), CHANNELS_FIRST)


def _conv_transpose(c: Call) -> Value:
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


def _pool(c: Call, average: bool) -> Value:
    window = _window(c, c.require("kernel_shape", []))
    c.ignore("storage_order")  # of the second output, which we do not compute
    if window.dilation != (1, 1):
        raise c.refuse("is dilated pooling, which the device lacks")
    counted = (window.before, window.after) if c.get("count_include_pad", 0) else ((0, 0), (0, 0))
    if c.get("ceil_mode", 0):
        window = window.rounded_up(layers.map_size(c, c.value(), CHANNELS_FIRST))
    return layers.on_map(c, ops.Pool(window, average, counted), c.value(), CHANNELS_FIRST)


def _gemm(c: Call) -> Operand:
    c.ignore("broadcast")
    if c.get("transA", 0):
        raise c.refuse("transposes its input across the batch")
    weights, bias, beta = c.weights(1, 2), c.optional(2), c.get("beta", 1.0)
    matrix = c.get("alpha", 1.0) * (weights if c.get("transB", 0) else weights.T)
    if bias is None:
        return layers.dense(c, c.value(), matrix)
    if bias.shape in ((len(matrix),), (1, len(matrix))):
        return layers.dense(c, c.value(), matrix, floats(beta * bias.ravel()))
    return arithmetic.binary(c, "sum", layers.dense(c, c.value(), matrix), floats(beta * bias))


def _batch_norm(c: Call) -> Operand:
    # With spatial = 0 the statistics have another size, which is refused.
    c.ignore("momentum", "spatial", "is_test")
    # Before opset 14, asking for the running statistics is what selects training.
    if c.get("training_mode", 0) or c.output_count > 1:
        raise c.refuse("is in training mode", _EXPORT_FOR_INFERENCE)
    return arithmetic.batch_norm(c, 1, c.get("epsilon", 1e-5))


def _dropout(c: Call) -> Operand:
    c.ignore("ratio", "seed", "is_test")
    ratio = c.number(1) if c.has(1) else 0.5
    if c.has(2) and c.number(2) and ratio:
        raise c.refuse("is in training mode, so it drops values at random", _EXPORT_FOR_INFERENCE)
    return c.operand()


def _clip(c: Call) -> Operand:
    low = c.number(1) if c.has(1) else c.get("min", -np.inf)
    high = c.number(2) if c.has(2) else c.get("max", np.inf)
    return arithmetic.clip(
        c, c.operand(), -np.inf if low < -3e38 else low, np.inf if high > 3e38 else high
    )


def _hard_sigmoid(c: Call) -> Operand:
    line = ops.Affine.of(c.value().node.channels, c.get("alpha", 0.2), c.get("beta", 0.5))
    return arithmetic.clip(c, c.apply(line, c.value()), 0, 1)


def _softmax(c: Call) -> Operand:
    x = c.value()
    if c.opset >= 13:
        return layers.softmax(c, x, c.get("axis", -1))
    # Earlier opsets take all the axes from this one together.
    axis = c.position(c.get("axis", 1), x.ndim)
    if math.prod(x.shape[axis + 1 :]) == 1:
        return layers.softmax(c, x, axis)
    rows = movement.reshape(c, x, [*x.shape[:axis], -1])
    assert isinstance(rows, Value)
    return movement.reshape(c, layers.softmax(c, rows, -1), x.shape)


def _argmax(c: Call) -> Operand:
    if c.get("select_last_index", 0):
        raise c.refuse("picks the last of equal values, and the device picks the first")
    return layers.argmax(c, c.get("axis", 0), c.get("keepdims", 1))


def _reduce(c: Call, kind: str) -> Operand:
    axes, keep = _listed(c, 1, "axes"), c.get("keepdims", 1)
    if not c.get("noop_with_empty_axes", 0) and not axes:
        axes = list(range(c.operand().ndim))
    return layers.reduction(c, kind, axes, keep)


def _reshape(c: Call) -> Operand:
    x, dims = c.operand(), _listed(c, 1, "shape")
    if not c.get("allowzero", 0):
        dims = [x.shape[c.position(i, x.ndim)] if n == 0 else n for i, n in enumerate(dims)]
    return movement.reshape(c, x, dims)


def _flatten(c: Call) -> Operand:
    x, axis = c.operand(), c.get("axis", 1)
    axis = axis if axis == x.ndim else c.position(axis, x.ndim)
    return movement.reshape(c, x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


def _slice(c: Call) -> Operand:
    x, starts = c.operand(), _listed(c, 1, "starts")
    ends = c.counted("ends", _listed(c, 2, "ends"), len(starts))
    axes = c.counted("axes", _listed(c, 3, "axes") or range(len(starts)), len(starts))
    steps = c.counted("steps", _listed(c, 4, "steps") or [1] * len(starts), len(starts))
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike Python's, a backward slice from before the first value still takes that value.
        ranges[axis] = slice(max(start, -x.shape[c.position(axis, x.ndim)]), end, step)
    return movement.take(c, x, ranges)


def _split(c: Call) -> list[Operand]:
    c.choice("num_outputs", c.output_count)
    return movement.split(c, c.operand(), c.get("axis", 0), _listed(c, 1, "split"))


def _pad(c: Call) -> Operand:
    ndim = c.operand().ndim
    axes = [c.position(axis, ndim) for axis in c.integers(3)] if c.has(3) else list(range(ndim))
    pads = c.counted("pads", _listed(c, 1, "pads"), 2 * len(axes))
    amounts = np.zeros((ndim, 2), np.int64)
    amounts[axes] = np.reshape(pads, (2, len(axes))).T
    value = c.number(2) if c.has(2) else c.get("value", 0.0)
    return movement.pad(
        c, amounts, c.choice("mode", "constant", ["reflect", "edge", "wrap"]), value
    )


def _constant(c: Call) -> Array:
    kinds = {"value_float": 0.0, "value_floats": [0.0], "value_int": 0, "value_ints": [0]}
    for name, like in kinds.items():
        if name in c.attributes:
            return np.asarray(c.get(name, like), np.float32 if "float" in name else np.int64)
    if c.attributes.get("value") is None:
        raise c.refuse("holds a constant that is sparse, or is not numbers")
    return np.asarray(c.get("value", floats(0)))


def _constant_of_shape(c: Call) -> Array:
    value = c.counted("value", c.get("value", floats([0])).ravel(), 1)
    return np.full(c.broadcast(c.integers(0)), value[0])


def _expand(c: Call) -> Operand:
    x = c.operand()
    shape = c.broadcast(x.shape, c.integers(1))
    if not isinstance(x, Value):
        return np.broadcast_to(x, shape)
    if math.prod(shape) != math.prod(x.shape):
        raise c.refuse("repeats a tensor's values, which the device cannot do")
    return movement.reshape(c, x, shape)


def _where(c: Call) -> Array:
    condition, chosen, other = (c.constant(index) for index in range(3))
    c.broadcast(condition.shape, chosen.shape, other.shape)
    return np.where(condition, chosen, other)


def _cast(c: Call) -> Operand:
    c.ignore("saturate", "round_mode")  # they apply only to 8-bit floats, which are refused
    is_like = c.source.kind == "CastLike"
    return arithmetic.cast(c, c.type_of(1) if is_like else type_name(c.require("to", 0)))


def _prelu(c: Call) -> Operand:
    slopes = c.constant(1)
    if c.opset < 7:  # before broadcasting, slopes ran along the channels
        slopes = slopes.reshape(slopes.size, *[1] * (c.operand().ndim - 2))
    return arithmetic.prelu(c, slopes)


def _shape(c: Call) -> Array:
    shape = movement.shape_of(c)
    return shape[c.get("start", 0) : c.get("end", len(shape))]


def _lrn(c: Call) -> Value:
    settings = {"alpha": c.get("alpha", 1e-4), "beta": c.get("beta", 0.75), "k": c.get("bias", 1.0)}
    size = c.require("size", 0)
    if not 1 <= size <= _MAX_LRN_SIZE:
        raise c.refuse(f"has a size of {size}")
    op = ops.HostOnly("local response normalisation", {"size": size, **settings})
    return layers.on_map(c, op, c.value(), CHANNELS_FIRST)


OPERATORS: dict[str, Translator] = {
    "Abs": lambda c: arithmetic.prelu(c, np.array(-1)),
    "Add": arithmetic.folding("sum"),
    "ArgMax": _argmax,
    "AveragePool": partial(_pool, average=True),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _clip,
    "Concat": lambda c: movement.concat(c, c.operands(), c.get("axis", 1)),
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "DepthToSpace": lambda c: movement.depth_to_space(
        c, CHANNELS_FIRST, c.get("blocksize", 0), c.choice("mode", "DCR", ["CRD"]) == "DCR"
    ),
    "DequantizeLinear": onnx_quantisers.dequantise,
    "Div": arithmetic.folding("quotient"),
    "Dropout": _dropout,
    "Equal": arithmetic.folding("equal"),
    "Exp": arithmetic.unary("exp"),
    "Expand": _expand,
    "Flatten": _flatten,
    "Floor": arithmetic.unary("floor"),
    "Gather": lambda c: movement.gather(c, c.get("axis", 0)),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda c: layers.on_map(c, ops.GlobalPool(), c.value(), CHANNELS_FIRST),
    "GlobalMaxPool": lambda c: layers.on_map(c, ops.GlobalPool(False), c.value(), CHANNELS_FIRST),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": arithmetic.unary("hard-swish"),
    "Identity": Call.input,
    "LRN": _lrn,
    "LeakyRelu": lambda c: arithmetic.prelu(c, floats(c.get("alpha", 0.01))),
    "Log": arithmetic.unary("log"),
    "MatMul": lambda c: layers.dense(c, c.value(), c.weights(1, 2).T),
    "Max": arithmetic.folding("maximum"),
    "MaxPool": partial(_pool, average=False),
    "Min": arithmetic.folding("minimum"),
    "Mod": arithmetic.folding("remainder"),
    "Mul": arithmetic.folding("product"),
    "Neg": arithmetic.negate,
    "PRelu": _prelu,
    "Pad": _pad,
    "Pow": arithmetic.folding("power"),
    "QuantizeLinear": onnx_quantisers.quantise,
    "ReduceMax": partial(_reduce, kind="max"),
    "ReduceMean": partial(_reduce, kind="mean"),
    "ReduceProd": partial(_reduce, kind="prod"),
    "ReduceSum": partial(_reduce, kind="sum"),
    "Relu": lambda c: arithmetic.clip(c, c.operand()),
    "Reshape": _reshape,
    "Resize": resize,
    "Shape": _shape,
    "Sigmoid": arithmetic.unary("sigmoid"),
    "Slice": _slice,
    "Softmax": _softmax,
    "SpaceToDepth": lambda c: movement.space_to_depth(c, CHANNELS_FIRST, c.get("blocksize", 0)),
    "Split": _split,
    "Sqrt": arithmetic.unary("square root"),
    "Squeeze": lambda c: movement.squeeze(c, _listed(c, 1, "axes")),
    "Sub": arithmetic.folding("difference"),
    "Sum": arithmetic.folding("sum"),
    "Tanh": arithmetic.unary("tanh"),
    "Transpose": lambda c: movement.transpose(c, c.operand(), c.get("perm", [])),
    "Unsqueeze": lambda c: movement.unsqueeze(c, c.operand(), _listed(c, 1, "axes")),
    "Upsample": resize,
    "Where": _where,
}
_TAKE_INTEGERS = {
    "Add", "ArgMax", "Cast", "CastLike", "Clip", "Concat", "DepthToSpace", "DequantizeLinear",
    "Div", "Equal", "Expand", "Flatten", "Gather", "Identity", "Max", "MaxPool", "Min", "Mod",
    "Mul", "Pad", "ReduceMax", "Relu", "Reshape", "Resize", "Shape", "Slice", "SpaceToDepth",
    "Split", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Upsample", "Where",
}  # fmt: skip
# consumed_inputs was the first opsets' hint on reusing memory.
DIALECT = Dialect(
    OPERATORS, _channels_last, _TAKE_INTEGERS, lambda name, _: name == "consumed_inputs"
)
