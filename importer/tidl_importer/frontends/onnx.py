"""The ONNX front end."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tidl_importer.frontends.operators import (
    arithmetic,
    layers,
    movement,
    onnx_composites,
    onnx_quantisers,
    onnx_windows,
    padding,
)
from tidl_importer.frontends.operators.call import CHANNELS_FIRST, Call, Operand, Value
from tidl_importer.frontends.operators.driver import Dialect, Translator
from tidl_importer.frontends.operators.onnx_quantisers import passing_on
from tidl_importer.frontends.operators.onnx_resize import resize
from tidl_importer.frontends.operators.onnx_windows import also_on_lines
from tidl_importer.ir import ops
from tidl_proto.onnx import type_name
from tidl_proto.operators import OperatorModel
from tidl_runtime.arrays import floats
from tidl_sim.fixed import Array

# A vector of zeros stays zero when it is normalised.
_LEAST_LENGTH = float(np.finfo(np.float32).tiny)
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


def _gemm(c: Call) -> Operand:
    c.ignore("broadcast")
    if c.get("transA", 0) or any(isinstance(x, Value) for x in c.inputs[1:]):
        return _gemm_of_tensors(c)
    weights, bias, beta = c.weights(1, 2), c.optional(2), c.get("beta", 1.0)
    matrix = c.get("alpha", 1.0) * (weights if c.get("transB", 0) else weights.T)
    if bias is None:
        return layers.dense(c, c.value(), matrix)
    if bias.shape in ((len(matrix),), (1, len(matrix))):
        return layers.dense(c, c.value(), matrix, floats(beta * bias.ravel()))
    return arithmetic.binary(c, "sum", layers.dense(c, c.value(), matrix), floats(beta * bias))


def _gemm_of_tensors(c: Call) -> Operand:
    product = layers.matrix_product(c, c.get("transA", 0), c.get("transB", 0))
    product, beta = (
        arithmetic.binary(c, "product", product, floats(c.get("alpha", 1.0))),
        c.get("beta", 1.0),
    )
    if not c.has(2):
        return product
    return arithmetic.binary(
        c, "sum", product, arithmetic.binary(c, "product", c.operand(2), floats(beta))
    )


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


def _softmax(c: Call, logarithm: bool = False) -> Operand:
    x = c.value()
    if c.opset >= 13:
        return layers.softmax(c, x, c.get("axis", -1), logarithm)
    # Earlier opsets take all the axes from this one together.
    axis = c.position(c.get("axis", 1), x.ndim)
    if math.prod(x.shape[axis + 1 :]) == 1:
        return layers.softmax(c, x, axis, logarithm)
    rows = movement.reshaped(c, x, [*x.shape[:axis], -1])
    return movement.reshape(c, layers.softmax(c, rows, -1, logarithm), x.shape)


def _argmax(c: Call) -> Operand:
    if c.get("select_last_index", 0):
        raise c.refuse("picks the last of equal values, and we pick the first")
    return layers.argmax(c, c.get("axis", 0), c.get("keepdims", 1))


def _reduce(c: Call, kind: str, of: Callable[[Call], Operand] = Call.operand) -> Operand:
    axes, keep = _listed(c, 1, "axes"), c.get("keepdims", 1)
    if not c.get("noop_with_empty_axes", 0) and not axes:
        axes = list(range(c.operand().ndim))
    return layers.reduction(c, of(c), kind, axes, keep)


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
    return padding.pad(c, amounts, c.choice("mode", "constant", ["reflect", "edge", "wrap"]), value)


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
    return layers.local_response_norm(c, CHANNELS_FIRST, c.require("size", 0), **settings)


def _elu(c: Call) -> Operand:
    is_scaled = c.source.kind == "Selu"
    alpha = c.get("alpha", arithmetic.SELU_ALPHA if is_scaled else 1.0)
    gain = c.get("gamma", arithmetic.SELU_GAIN) if is_scaled else 1.0
    width = alpha if c.source.kind == "Celu" else 1.0
    return arithmetic.function_of(c, "ELU", c.operand(), alpha=alpha, gain=gain, width=width)


def _gelu(c: Call) -> Operand:
    approximate = c.choice("approximate", "none", ["tanh"]) == "tanh"
    return arithmetic.function_of(c, "GELU", c.operand(), approximate=approximate)


def _mod(c: Call) -> Operand:
    return arithmetic.folding("truncated remainder" if c.get("fmod", 0) else "remainder")(c)


def _mean(c: Call) -> Operand:
    return arithmetic.binary(c, "quotient", arithmetic.folding("sum")(c), floats(len(c.inputs)))


def _layer_norm(c: Call) -> Operand:
    c.ignore("stash_type")  # the precision of the statistics
    x = c.value()
    axes = range(c.position(c.get("axis", -1), x.ndim), x.ndim)
    unit = layers.standardise(c, x, axes, c.get("epsilon", 1e-5))
    scaled = arithmetic.binary(c, "product", unit, c.operand(1))
    return arithmetic.binary(c, "sum", scaled, c.operand(2)) if c.has(2) else scaled


def _instance_norm(c: Call) -> Operand:
    x = c.value()
    unit = layers.standardise(c, x, range(2, x.ndim), c.get("epsilon", 1e-5))
    scale, shift = (movement.unsqueeze(c, c.operand(i), range(1, x.ndim - 1)) for i in (1, 2))
    return arithmetic.binary(c, "sum", arithmetic.binary(c, "product", unit, scale), shift)


def _lp_norm(c: Call) -> Operand:
    x, axis = c.value(), c.get("axis", -1)
    if c.choice("p", 2, [1]) == 2:
        return layers.l2_normalise(c, x, axis, _LEAST_LENGTH)
    length = layers.reduction(c, _magnitude(c), "sum", [axis], keep=True)
    return arithmetic.binary(c, "quotient", x, arithmetic.clip(c, length, _LEAST_LENGTH))


def _magnitude(c: Call) -> Operand:
    return arithmetic.prelu(c, np.array(-1))


def _length(c: Call) -> Operand:
    return arithmetic.function_of(c, "square root", _reduce(c, "sum", arithmetic.square))


OPERATORS: dict[str, Translator] = {
    "Abs": _magnitude,
    "Add": arithmetic.folding("sum"),
    "And": arithmetic.folding("and"),
    "ArgMax": _argmax,
    "AveragePool": also_on_lines(partial(onnx_windows.pool, average=True)),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "CastLike": _cast,
    "Ceil": arithmetic.unary("ceiling"),
    "Celu": _elu,
    "Clip": _clip,
    "Concat": lambda c: movement.concat(c, c.operands(), c.get("axis", 1)),
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Conv": also_on_lines(onnx_windows.conv),
    "ConvTranspose": also_on_lines(onnx_windows.conv_transpose),
    "Cos": arithmetic.unary("cosine"),
    "DepthToSpace": lambda c: movement.depth_to_space(
        c, CHANNELS_FIRST, c.get("blocksize", 0), c.choice("mode", "DCR", ["CRD"]) == "DCR"
    ),
    "DequantizeLinear": onnx_quantisers.dequantise,
    "Div": arithmetic.folding("quotient"),
    "Dropout": _dropout,
    "Elu": _elu,
    "Equal": arithmetic.folding("equal"),
    "Erf": arithmetic.unary("erf"),
    "Exp": arithmetic.unary("exp"),
    "Expand": lambda c: movement.expand(c, c.operand(), c.integers(1)),
    "Flatten": passing_on(_flatten),
    "Floor": arithmetic.unary("floor"),
    "Gather": lambda c: movement.gather(c, c.get("axis", 0)),
    "Gelu": _gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": partial(onnx_windows.global_pool, average=True),
    "GlobalMaxPool": partial(onnx_windows.global_pool, average=False),
    "Greater": arithmetic.folding("greater"),
    "GreaterOrEqual": arithmetic.folding("greater or equal"),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": arithmetic.unary("hard-swish"),
    "Identity": Call.input,
    "If": onnx_composites.branch,
    "InstanceNormalization": _instance_norm,
    "LRN": _lrn,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda c: arithmetic.prelu(c, floats(c.get("alpha", 0.01))),
    "Less": arithmetic.folding("less"),
    "LessOrEqual": arithmetic.folding("less or equal"),
    "Log": arithmetic.unary("log"),
    "LogSoftmax": partial(_softmax, logarithm=True),
    "LpNormalization": _lp_norm,
    "MatMul": layers.matrix_product,
    "Max": arithmetic.folding("maximum"),
    "MaxPool": passing_on(also_on_lines(partial(onnx_windows.pool, average=False))),
    "Mean": _mean,
    "Min": arithmetic.folding("minimum"),
    "Mish": arithmetic.unary("Mish"),
    "Mod": _mod,
    "Mul": arithmetic.folding("product"),
    "Neg": arithmetic.negate,
    "Not": arithmetic.logical_not,
    "Or": arithmetic.folding("or"),
    "PRelu": _prelu,
    "Pad": _pad,
    "Pow": arithmetic.folding("power"),
    "QLinearConv": onnx_composites.quantised_conv,
    "QLinearMatMul": partial(onnx_composites.quantised_pair, kind="MatMul"),
    "QuantizeLinear": onnx_quantisers.quantise,
    "Reciprocal": arithmetic.reciprocal,
    "ReduceL1": partial(_reduce, kind="sum", of=_magnitude),
    "ReduceL2": _length,
    "ReduceMax": partial(_reduce, kind="max"),
    "ReduceMean": partial(_reduce, kind="mean"),
    "ReduceMin": partial(_reduce, kind="min"),
    "ReduceProd": partial(_reduce, kind="prod"),
    "ReduceSum": partial(_reduce, kind="sum"),
    "ReduceSumSquare": partial(_reduce, kind="sum", of=arithmetic.square),
    "Relu": lambda c: arithmetic.clip(c, c.operand()),
    "Reshape": passing_on(_reshape),
    "Resize": passing_on(resize),
    "Round": arithmetic.unary("rounding to even"),
    "ScatterND": movement.scatter,
    "Selu": _elu,
    "Shape": _shape,
    "Sigmoid": arithmetic.unary("sigmoid"),
    "Sign": arithmetic.unary("sign"),
    "Sin": arithmetic.unary("sine"),
    "Size": lambda c: np.array(math.prod(c.operand().shape), np.int64),
    "Slice": passing_on(_slice),
    "Softmax": _softmax,
    "Softplus": arithmetic.unary("softplus"),
    "Softsign": arithmetic.unary("softsign"),
    "SpaceToDepth": lambda c: movement.space_to_depth(c, CHANNELS_FIRST, c.get("blocksize", 0)),
    "Split": _split,
    "Sqrt": arithmetic.unary("square root"),
    "Squeeze": passing_on(lambda c: movement.squeeze(c, _listed(c, 1, "axes"))),
    "Sub": arithmetic.folding("difference"),
    "Sum": arithmetic.folding("sum"),
    "Tanh": arithmetic.unary("tanh"),
    "Tile": lambda c: movement.tile(c, c.operand(), c.integers(1)),
    "Transpose": passing_on(lambda c: movement.transpose(c, c.operand(), c.get("perm", []))),
    "Unsqueeze": passing_on(lambda c: movement.unsqueeze(c, c.operand(), _listed(c, 1, "axes"))),
    "Upsample": resize,
    "Where": arithmetic.where,
    "Xor": arithmetic.folding("xor"),
    "com.microsoft.DequantizeLinear": onnx_quantisers.dequantise,
    "com.microsoft.QGemm": onnx_composites.quantised_gemm,
    "com.microsoft.QLinearAdd": partial(onnx_composites.quantised_pair, kind="Add"),
    "com.microsoft.QLinearAveragePool": partial(
        onnx_composites.quantised_single, kind="AveragePool"
    ),
    "com.microsoft.QLinearConcat": onnx_composites.quantised_concat,
    "com.microsoft.QLinearGlobalAveragePool": partial(
        onnx_composites.quantised_single, kind="GlobalAveragePool"
    ),
    "com.microsoft.QLinearLeakyRelu": partial(onnx_composites.quantised_single, kind="LeakyRelu"),
    "com.microsoft.QLinearMul": partial(onnx_composites.quantised_pair, kind="Mul"),
    "com.microsoft.QLinearSigmoid": partial(onnx_composites.quantised_single, kind="Sigmoid"),
    "com.microsoft.QLinearSoftmax": partial(onnx_composites.quantised_single, kind="Softmax"),
    "com.microsoft.QuantizeLinear": onnx_quantisers.quantise,
}
_TAKE_INTEGERS = {
    "Add", "And", "ArgMax", "Cast", "CastLike", "Clip", "Concat", "DepthToSpace",
    "DequantizeLinear", "Div", "Equal", "Expand", "Flatten", "Gather", "Greater", "GreaterOrEqual",
    "Identity", "If", "Less", "LessOrEqual", "Max", "MaxPool", "Min", "Mod", "Mul", "Not", "Or",
    "Pad", "QLinearConv", "QLinearMatMul", "ReduceMax", "ReduceMin", "Relu", "Reshape", "Resize",
    "Shape", "Sign", "Size", "Slice", "SpaceToDepth", "Split", "Squeeze", "Sub", "Tile",
    "Transpose", "Unsqueeze", "Upsample", "Where", "Xor", "com.microsoft.DequantizeLinear",
    "com.microsoft.QGemm", "com.microsoft.QLinearAdd", "com.microsoft.QLinearAveragePool",
    "com.microsoft.QLinearConcat", "com.microsoft.QLinearGlobalAveragePool",
    "com.microsoft.QLinearLeakyRelu", "com.microsoft.QLinearMul", "com.microsoft.QLinearSigmoid",
    "com.microsoft.QLinearSoftmax",
}  # fmt: skip
# consumed_inputs was the first opsets' hint on reusing memory.
DIALECT = Dialect(
    OPERATORS,
    _channels_last,
    _TAKE_INTEGERS,
    lambda name, _: name == "consumed_inputs",
    evaluate=onnx_composites.evaluated,
    define=onnx_composites.defined,
)
