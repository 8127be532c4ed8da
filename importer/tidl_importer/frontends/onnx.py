"""The ONNX front end."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tidl_importer.frontends.model import InputSize, Model
from tidl_importer.frontends.operators import arithmetic, layers, movement
from tidl_importer.frontends.operators.call import CHANNELS_FIRST, Call, Operand, Value
from tidl_importer.frontends.operators.driver import Dialect, Translator, build
from tidl_importer.ir import host_functions, ops
from tidl_importer.ir.base import floats
from tidl_proto.onnx import read_onnx
from tidl_proto.operators import OperatorModel
from tidl_sim.fixed import Array
from tidl_sim.windows import Window, pair

_FLOAT_TYPES = (1, 10, 11, 16)
_BOOL_TYPE = 9


def load_onnx(path: Path, size: InputSize) -> Model:
    return build(read_onnx(path), Dialect(OPERATORS, _channels_last, strict=True), size)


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
        if op.kind == "Conv" or op.attributes.get("perm") == [0, 3, 1, 2]:
            return op.kind != "Conv"
        if op.kind in _KEEP_LAYOUT:
            same_layout.update(op.outputs)
    return dims[-1] in (1, 3) and dims[1:2] not in ((1,), (3,))


def _listed(c: Call, index: int, name: str) -> list[int]:
    """What older opsets give as an attribute and newer ones as an input."""
    return c.integers(index) if c.has(index) else list(c.get(name, []))


def _window(c: Call, kernel: list[int]) -> Window:
    ones = [1] * len(kernel)
    window = layers.window_of(c, kernel, c.get("strides", ones), c.get("dilations", ones))
    pads, automatic = c.get("pads", [0] * 4), c.get("auto_pad", "NOTSET")
    if automatic.startswith("SAME") and c.source.kind != "ConvTranspose":
        return window.same(layers.map_size(c, c.value(), CHANNELS_FIRST), automatic == "SAME_LOWER")
    return replace(window, before=pair(pads[:2]), after=pair(pads[2:]))


def _conv(c: Call) -> Value:
    weights = floats(c.constant(1))
    c.get("kernel_shape")
    window, bias = _window(c, list(weights.shape[2:])), layers.bias_of(c, 2, len(weights))
    op = ops.Conv(weights, bias, groups=c.get("group", 1), window=window)
    return layers.on_map(c, op, c.value(), CHANNELS_FIRST)


def _conv_transpose(c: Call) -> Value:
    weights, groups = floats(c.constant(1)), c.get("group", 1)
    c.get("kernel_shape")
    window, size = (
        _window(c, list(weights.shape[2:])),
        layers.map_size(c, c.value(), CHANNELS_FIRST),
    )
    extra, automatic = np.array(c.get("output_padding", [0, 0])), c.get("auto_pad", "NOTSET")
    output = c.get(
        "output_shape", np.multiply(size, window.stride) if "SAME" in automatic else None
    )
    if output is not None:
        total = window.reach(size) + extra - output[-2:]
        before = (total + (automatic != "SAME_UPPER")).clip(0) // 2
        window = replace(window, before=pair(before), after=pair(total - before))
    by_input = weights.reshape(groups, len(weights) // groups, *weights.shape[1:])
    weights = by_input.swapaxes(1, 2).reshape(-1, len(weights) // groups, *window.kernel)
    window = replace(window, after=pair(window.after - extra))
    op = ops.Deconv(weights, layers.bias_of(c, 2, len(weights)), groups=groups, window=window)
    return layers.on_map(c, op, c.value(), CHANNELS_FIRST)


def _pool(c: Call, average: bool) -> Value:
    window = _window(c, c.get("kernel_shape"))
    c.get("storage_order")
    if window.dilation != (1, 1):
        raise c.refuse("is dilated pooling, which the device lacks")
    counted = (window.before, window.after) if c.get("count_include_pad") else ((0, 0), (0, 0))
    if c.get("ceil_mode"):
        window = window.rounded_up(layers.map_size(c, c.value(), CHANNELS_FIRST))
    return layers.on_map(c, ops.Pool(window, average, counted), c.value(), CHANNELS_FIRST)


def _gemm(c: Call) -> Operand:
    c.get("broadcast")
    if c.get("transA"):
        raise c.refuse("transposes its input across the batch")
    matrix = c.get("alpha", 1) * (c.constant(1) if c.get("transB") else c.constant(1).T)
    bias, beta = layers.bias_of(c, 2, len(matrix)), c.get("beta", 1)
    return layers.dense(c, c.value(), matrix, None if bias is None else beta * bias)


def _batch_norm(c: Call) -> Operand:
    c.read |= {"momentum", "spatial", "is_test", "consumed_inputs"}
    if c.get("training_mode"):
        raise c.refuse("is in training mode", "call model.eval() before exporting")
    return arithmetic.batch_norm(c, 1, c.get("epsilon", 1e-5))


def _clip(c: Call) -> Operand:
    low = float(c.constant(1).item()) if c.has(1) else c.get("min", -np.inf)
    high = float(c.constant(2).item()) if c.has(2) else c.get("max", np.inf)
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
    axis = c.get("axis", 1) % x.ndim  # earlier opsets take all the axes from this one together
    if math.prod(x.shape[axis + 1 :]) == 1:
        return layers.softmax(c, x, axis)
    rows = movement.reshape(c, x, [*x.shape[:axis], -1])
    assert isinstance(rows, Value)
    return movement.reshape(c, layers.softmax(c, rows, -1), x.shape)


def _argmax(c: Call) -> Operand:
    if c.get("select_last_index"):
        raise c.refuse("picks the last of equal values, and the device picks the first")
    return layers.argmax(c, c.get("axis", 0), c.get("keepdims", 1))


def _reduce(c: Call, kind: str) -> Operand:
    axes, keep = _listed(c, 1, "axes"), c.get("keepdims", 1)
    return (
        c.operand()
        if c.get("noop_with_empty_axes") and not axes
        else layers.reduction(c, kind, axes, keep)
    )


def _reshape(c: Call) -> Operand:
    x, literal = c.operand(), c.get("allowzero")
    dims = [
        x.shape[i] if n == 0 and not literal else n for i, n in enumerate(_listed(c, 1, "shape"))
    ]
    return movement.reshape(c, x, dims)


def _slice(c: Call) -> Operand:
    starts, ends = _listed(c, 1, "starts"), _listed(c, 2, "ends")
    axes = _listed(c, 3, "axes") or range(len(starts))
    ranges = map(slice, starts, ends, _listed(c, 4, "steps") or [1] * len(starts))
    return movement.take(c, c.operand(), dict(zip(axes, ranges, strict=True)))


def _split(c: Call) -> list[Operand]:
    count = c.get("num_outputs", c.output_count)
    return movement.split(c, c.operand(), c.get("axis", 0), _listed(c, 1, "split"), count)


def _pad(c: Call) -> Operand:
    amounts = np.zeros((c.operand().ndim, 2), int)
    amounts[c.integers(3) if c.has(3) else ...] = np.reshape(_listed(c, 1, "pads"), (2, -1)).T
    value = float(c.constant(2).item()) if c.has(2) else c.get("value", 0)
    return movement.pad(c, amounts, c.get("mode", "constant"), value)


def _resize(c: Call) -> Value:
    x, legacy = c.value(), c.source.kind == "Upsample" or c.opset < 11
    c.read |= {"cubic_coeff_a", "exclude_outside", "extrapolation_value"}
    axes, scales = c.get("axes", list(range(x.ndim))), np.ones(x.ndim)
    given = c.optional(1 if legacy else 2)
    if c.has(3) and c.constant(3).size:
        scales[axes] = c.constant(3) / np.take(
            (c.batch if c.constant(3)[0] > 1 else 1, *x.shape[1:]), axes
        )
    else:
        scales[axes] = c.get("scales") if given is None else given
    mode = c.get("mode", "nearest")
    grid = c.get("coordinate_transformation_mode", "asymmetric" if legacy else "half_pixel")
    rounding = c.get("nearest_mode", "floor" if legacy else "round_prefer_floor")
    stretches = c.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if mode == "cubic" or not stretches or (c.get("antialias") and scales.min() < 1):
        raise c.refuse("is cubic, antialiased or aspect-keeping resizing, which the device lacks")
    if x.ndim != 4 or (scales[:2] != 1).any():
        raise c.refuse("resizes across the batch or the channels")
    c.check_size((x.shape * scales).tolist())
    positions = [
        _positions(grid, n, scale) for n, scale in zip(x.shape[2:], scales[2:], strict=True)
    ]
    if mode == "nearest":
        positions = [_ROUNDINGS[rounding](np.round(axis, 6)) for axis in positions]
    return layers.on_map(c, ops.Resize(*positions), x, CHANNELS_FIRST)


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}


def _positions(grid: str, size: int, scale: float) -> Array:
    index = np.arange(int(size * scale + 1e-6))
    centred = (index + 0.5) / scale
    return {
        "half_pixel": centred - 0.5,
        "pytorch_half_pixel": (centred - 0.5) * (len(index) > 1),
        "tf_half_pixel_for_nn": centred,
        "asymmetric": index / scale,
        "align_corners": ops.Grid.ALIGN_CORNERS.positions(size, len(index)),
    }[grid]


def _constant(c: Call) -> Array:
    (name,) = c.attributes
    value = np.asarray(c.get(name))
    if value.dtype.kind not in "fiub":
        raise c.refuse("holds a constant that is not numbers")
    return floats(value) if value.dtype.kind == "f" else value


def _filled(c: Call, value: Array, shape: list[int]) -> Array:
    c.check_size(np.broadcast_shapes(value.shape, shape))
    return np.asarray(value * np.ones(shape, value.dtype))


def _expand(c: Call) -> Operand:
    x = c.operand()
    if isinstance(x, Value) and np.broadcast_shapes(x.shape, c.integers(1)) == x.shape:
        return x
    return _filled(c, c.constant(0), c.integers(1))


def _cast(c: Call) -> Operand:
    c.get("saturate")
    kind = c.get("to")
    return arithmetic.cast(
        c, np.dtype("f4" if kind in _FLOAT_TYPES else "?" if kind == _BOOL_TYPE else "i8")
    )


def _quantise(c: Call) -> Operand:
    """Weights become their real values. Activations stay real, and keep only their clipping."""
    x, scale = c.operand(), c.constant(1)
    zero = c.constant(2) if c.has(2) else np.zeros(1, np.uint8)
    c.get("saturate")
    axis, limits, quantising = c.get("axis", 1), np.iinfo(zero.dtype), c.source.kind[0] == "Q"
    if isinstance(x, Value):
        clipping = float(scale.flat[0]), int(zero.flat[0]), limits.min, limits.max
        return arithmetic.implied_activation(c, x, *clipping) if quantising else x
    along = [-1 if i == axis % x.ndim else 1 for i in range(x.ndim)]
    scale, zero = scale.reshape(along), zero.reshape(along).astype(np.int64)
    if quantising:
        return np.asarray(np.clip(np.rint(x / scale) + zero, limits.min, limits.max))
    return floats((x - zero) * scale)


def _lrn(c: Call) -> Value:
    settings = {"alpha": c.get("alpha", 1e-4), "beta": c.get("beta", 0.75), "k": c.get("bias", 1)}
    function = partial(host_functions.local_response_norm, size=c.get("size"), **settings)
    op = ops.HostOnly("local response normalisation", c.value().shape[1:], function)
    return layers.on_map(c, op, c.value(), CHANNELS_FIRST)


def _unchanged(c: Call) -> Operand:
    c.read |= set(c.attributes)
    return c.operand()


OPERATORS: dict[str, Translator] = {
    "Abs": lambda c: arithmetic.prelu(c, np.array(-1)),
    "Add": arithmetic.folding("sum"),
    "ArgMax": _argmax,
    "AveragePool": partial(_pool, average=True),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "CastLike": _unchanged,
    "Clip": _clip,
    "Concat": lambda c: movement.concat(c, c.operands(), c.get("axis", 1)),
    "Constant": _constant,
    "ConstantOfShape": lambda c: _filled(c, c.get("value", floats([0])).reshape(()), c.integers(0)),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "DepthToSpace": lambda c: movement.depth_to_space(
        c, CHANNELS_FIRST, c.get("blocksize"), c.get("mode", "DCR") == "DCR"
    ),
    "DequantizeLinear": _quantise,
    "Div": arithmetic.folding("quotient"),
    "Dropout": _unchanged,
    "Equal": arithmetic.folding("comparison"),
    "Exp": arithmetic.unary("exp"),
    "Expand": _expand,
    "Flatten": lambda c: movement.reshape(
        c, c.operand(), [math.prod(c.operand().shape[: c.get("axis", 1)]), -1]
    ),
    "Floor": arithmetic.unary("floor"),
    "Gather": lambda c: movement.gather(c, c.get("axis", 0)),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda c: layers.on_map(c, ops.GlobalPool(), c.value(), CHANNELS_FIRST),
    "GlobalMaxPool": lambda c: layers.on_map(c, ops.GlobalPool(False), c.value(), CHANNELS_FIRST),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": arithmetic.unary("hard-swish"),
    "Identity": _unchanged,
    "LRN": _lrn,
    "LeakyRelu": lambda c: arithmetic.prelu(c, floats(c.get("alpha", 0.01))),
    "Log": arithmetic.unary("log"),
    "MatMul": lambda c: layers.dense(c, c.value(), c.constant(1).T),
    "Max": arithmetic.folding("maximum"),
    "MaxPool": partial(_pool, average=False),
    "Min": arithmetic.folding("minimum"),
    "Mod": arithmetic.folding("remainder"),
    "Mul": arithmetic.folding("product"),
    "Neg": arithmetic.negate,
    "PRelu": lambda c: arithmetic.prelu(
        c,
        c.constant(1).reshape(-1, *[1] * (c.operand().ndim - 2)) if c.opset < 7 else c.constant(1),
    ),
    "Pad": _pad,
    "Pow": arithmetic.folding("power"),
    "QuantizeLinear": _quantise,
    "ReduceMax": partial(_reduce, kind="max"),
    "ReduceMean": partial(_reduce, kind="mean"),
    "ReduceProd": partial(_reduce, kind="prod"),
    "ReduceSum": partial(_reduce, kind="sum"),
    "Relu": lambda c: arithmetic.clip(c, c.operand()),
    "Reshape": _reshape,
    "Resize": _resize,
    "Shape": lambda c: movement.shape_of(c)[c.get("start", 0) : c.get("end")],
    "Sigmoid": arithmetic.unary("sigmoid"),
    "Slice": _slice,
    "Softmax": _softmax,
    "SpaceToDepth": lambda c: movement.space_to_depth(c, CHANNELS_FIRST, c.get("blocksize")),
    "Split": _split,
    "Sqrt": arithmetic.unary("square root"),
    "Squeeze": lambda c: movement.squeeze(c, _listed(c, 1, "axes")),
    "Sub": arithmetic.folding("difference"),
    "Sum": arithmetic.folding("sum"),
    "Tanh": arithmetic.unary("tanh"),
    "Transpose": lambda c: movement.transpose(c, c.operand(), c.get("perm", [])),
    "Unsqueeze": lambda c: movement.unsqueeze(c, c.operand(), _listed(c, 1, "axes")),
    "Upsample": _resize,
    "Where": lambda c: np.where(c.constant(0), c.constant(1), c.constant(2)),
}
