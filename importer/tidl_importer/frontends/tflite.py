"""The TFLite front end, with MediaPipe's custom operators."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tidl_importer.frontends.operators import arithmetic, layers, movement, nhwc
from tidl_importer.frontends.operators.call import (
    CHANNELS_LAST,
    Call,
    Operand,
    Result,
    Value,
)
from tidl_importer.frontends.operators.driver import Dialect, Translator
from tidl_importer.ir import ops
from tidl_runtime.arrays import floats
from tidl_runtime.windows import Window, pair

_SAME, _VALID = 0, 1
# Custom operators store the C API's enum, not the schema's.
_CUSTOM_SAME, _CUSTOM_VALID = 1, 2
_CLIPS = {1: (0, np.inf), 2: (-1, 1), 3: (0, 6)}
# L2_NORMALIZATION divides by no less than this.
_LEAST_LENGTH = 1e-6
_ARGMAX_TYPES = {2: "int32", 4: "int64"}
# These repeat what the tensors say, or choose between kernels that differ only in rounding.
_INERT = (
    "depth_multiplier", "num_splits", "out_type", "values_count",
    "asymmetric_quantize_inputs", "pot_scale_int16", "quantized_bias_type",
)  # fmt: skip


def _activation(c: Call) -> int:
    return int(c.choice("fused_activation_function", 0, _CLIPS))


def _activated(c: Call, kind: int, x: Operand) -> Operand:
    return arithmetic.clip(c, x, *_CLIPS[kind]) if kind else x


def _fused(translate: Callable[[Call], Operand]) -> Translator:
    return lambda c: _activated(c, _activation(c), translate(c))


def _is_same(c: Call) -> bool:
    return bool(c.choice("padding", _SAME, [_VALID]) == _SAME)


def _pair(c: Call, name: str) -> list[int]:
    return [c.get(name.format(axis), 1) for axis in "hw"]


def _conv(c: Call) -> Result:
    weights = c.weights(1, 4)
    dilation = _pair(c, "dilation_{}_factor")
    window = layers.window_of(c, weights.shape[1:-1], _pair(c, "stride_{}"), dilation)
    channels = nhwc.input_channels(c)
    depthwise = c.source.kind == "DEPTHWISE_CONV_2D"
    weights = weights.transpose(3, 0, 1, 2) if depthwise else weights.transpose(0, 3, 1, 2)
    groups = max(channels // weights.shape[1], 1)
    op = ops.Conv(weights, layers.bias_of(c, 2, len(weights)), groups=groups, window=window)
    return nhwc.convolve(c, op, _is_same(c), then=partial(_activated, c, _activation(c)))


def _deconv(c: Call, stride: list[int], bias_index: int) -> ops.Deconv:
    weights = c.weights(1, 4).transpose(0, 3, 1, 2)
    window = layers.window_of(c, weights.shape[2:], stride)
    return ops.Deconv(weights, layers.bias_of(c, bias_index, len(weights)), window=window)


def _conv_transpose(c: Call) -> Value:
    op = _deconv(c, _pair(c, "stride_{}"), 3)
    return nhwc.deconvolve(c, op, c.value(2), c.integers(0, 4)[1:3], _is_same(c))


def _pool(c: Call, average: bool) -> Value:
    kernel = [c.get("filter_height", 0), c.get("filter_width", 0)]
    window = layers.window_of(c, kernel, _pair(c, "stride_{}"))
    return nhwc.pool(c, window, _is_same(c), average)


def _fully_connected(c: Call) -> Operand:
    if c.get("weights_format", 0):
        raise c.refuse("has shuffled weights")
    x, matrix = c.value(), c.weights(1, 2)
    outputs, inputs = matrix.shape
    rows = x if x.shape[-1:] == (inputs,) else movement.reshaped(c, x, [-1, inputs])
    result = layers.dense(c, rows, matrix, layers.bias_of(c, 2, outputs))
    return result if c.get("keep_num_dims", False) else movement.reshape(c, result, [-1, outputs])


def _reshape(c: Call) -> Operand:
    """The shape in the options counts only where no input gives a list."""
    older = c.get("new_shape", [])
    given = c.optional(1)
    is_listed = given is not None and given.ndim == 1
    return movement.reshape(c, c.operand(), c.integers(1) if is_listed else older)


def _argmax(c: Call) -> Operand:
    dtype = _ARGMAX_TYPES[c.choice("output_type", 4, _ARGMAX_TYPES)]
    return layers.argmax(c, c.integer(1), False, dtype)


def _softmax(c: Call) -> Value:
    x, beta = c.value(), c.get("beta", 0.0)
    return layers.softmax(
        c, x if beta == 1 else c.apply(ops.Affine.of(x.node.channels, beta), x), -1
    )


def _cast(c: Call) -> Operand:
    c.ignore("in_data_type", "out_data_type")  # the tensors' own types count
    if c.get("quantised", False):
        raise c.refuse("casts to or from a quantised tensor, which we do not compute")
    return arithmetic.cast(c, c.require("to", ""))


def _lrn(c: Call) -> Value:
    settings = (c.get(name, 0.0) for name in ("bias", "alpha", "beta"))
    return nhwc.local_response_norm(c, c.get("radius", 0), *settings)


def _custom_options(c: Call, count: int) -> list[int]:
    """Padding, stride width, stride height and, for pooling, filter width and filter height."""
    data = c.get("custom", b"")
    words: list[int] = np.frombuffer(data, "<i4", len(data) // 4).tolist()
    if len(words) < count or words[0] not in (_CUSTOM_SAME, _CUSTOM_VALID):
        raise c.refuse("has custom options that are not MediaPipe's")
    if any(words[count : count + 1]):
        raise c.refuse("has a fused activation, which we do not compute for a custom operator")
    return words[:count]


def _transpose_conv_bias(c: Call) -> Value:
    padding, stride_w, stride_h = _custom_options(c, 3)
    op, size = _deconv(c, [stride_h, stride_w], 2), layers.map_size(c, c.value(), CHANNELS_LAST)
    same = padding == _CUSTOM_SAME
    output = pair(np.multiply(size, op.window.stride)) if same else op.window.reach(size)
    return nhwc.deconvolve(c, op, c.value(), output, same)


def _custom_window(c: Call) -> tuple[Window, bool]:
    padding, stride_w, stride_h, width, height = _custom_options(c, 5)
    return layers.window_of(c, [height, width], [stride_h, stride_w]), padding == _CUSTOM_SAME


def _max_pool_with_argmax(c: Call) -> list[Value]:
    pooled = nhwc.pool(c, *_custom_window(c), average=False)
    assert isinstance(pooled.node.op, ops.Pool)
    what = "the positions of max pooling's winners"
    op = ops.HostOnly("window argmax", {"window": pooled.node.op.window}, pooled.node.shape, what)
    return [pooled, layers.on_map(c, op, c.value(), CHANNELS_LAST)]


def _max_unpool(c: Call) -> Value:
    window, same = _custom_window(c)
    values, places = (c.map(c.value(index), CHANNELS_LAST) for index in (0, 1))
    if values.shape != places.shape:
        raise c.refuse("has values and positions of different shapes")
    size = pair(np.multiply(values.shape[1:], window.stride))
    attributes = {"size": size, "window": window.same(size) if same else window}
    op = ops.HostOnly("max unpooling", attributes, (values.channels, *size))
    return c.value().holding(c.add(op, values, places), CHANNELS_LAST)


OPERATORS: dict[str, Translator] = {
    "ABS": lambda c: arithmetic.prelu(c, np.array(-1)),
    "ADD": _fused(arithmetic.folding("sum")),
    "ADD_N": arithmetic.folding("sum"),
    "ARG_MAX": _argmax,
    "AVERAGE_POOL_2D": _fused(partial(_pool, average=True)),
    "BATCH_MATMUL": nhwc.batch_matmul,
    "BATCH_TO_SPACE_ND": nhwc.batch_to_space,
    "BROADCAST_TO": nhwc.broadcast_to,
    "CAST": _cast,
    "CEIL": arithmetic.unary("ceiling"),
    "CONCATENATION": _fused(lambda c: movement.concat(c, c.operands(), c.get("axis", 0))),
    "CONV_2D": _conv,
    "COS": arithmetic.unary("cosine"),
    "Convolution2DTransposeBias": _transpose_conv_bias,
    "DENSIFY": Call.operand,
    "DEPTHWISE_CONV_2D": _conv,
    "DEPTH_TO_SPACE": lambda c: movement.depth_to_space(c, CHANNELS_LAST, c.get("block_size", 0)),
    "DEQUANTIZE": Call.operand,
    "DIV": _fused(arithmetic.folding("quotient")),
    "ELU": arithmetic.unary("ELU"),
    "EQUAL": arithmetic.folding("equal"),
    "EXP": arithmetic.unary("exp"),
    "EXPAND_DIMS": lambda c: movement.unsqueeze(c, c.operand(), c.integers(1)),
    "FILL": nhwc.fill,
    "FLOOR": arithmetic.unary("floor"),
    "FLOOR_DIV": arithmetic.folding("floor division"),
    "FLOOR_MOD": arithmetic.folding("remainder"),
    "FULLY_CONNECTED": _fused(_fully_connected),
    "GATHER": lambda c: nhwc.gather(c, c.get("axis", 0)),
    "GELU": lambda c: arithmetic.unary("GELU", approximate=bool(c.get("approximate", False)))(c),
    "GREATER": arithmetic.folding("greater"),
    "GREATER_EQUAL": arithmetic.folding("greater or equal"),
    "HARD_SWISH": arithmetic.unary("hard-swish"),
    "L2_NORMALIZATION": _fused(lambda c: layers.l2_normalise(c, c.value(), -1, _LEAST_LENGTH)),
    "LEAKY_RELU": lambda c: arithmetic.prelu(c, floats(c.get("alpha", 0.0))),
    "LESS": arithmetic.folding("less"),
    "LESS_EQUAL": arithmetic.folding("less or equal"),
    "LOCAL_RESPONSE_NORMALIZATION": _lrn,
    "LOG": arithmetic.unary("log"),
    "LOGICAL_AND": arithmetic.folding("and"),
    "LOGICAL_NOT": arithmetic.logical_not,
    "LOGICAL_OR": arithmetic.folding("or"),
    "LOGISTIC": arithmetic.unary("sigmoid"),
    "LOG_SOFTMAX": nhwc.log_softmax,
    "MAXIMUM": arithmetic.folding("maximum"),
    "MAX_POOL_2D": _fused(partial(_pool, average=False)),
    "MEAN": nhwc.reduce("mean"),
    "MINIMUM": arithmetic.folding("minimum"),
    "MIRROR_PAD": lambda c: nhwc.pad(c, "symmetric" if c.choice("mode", 0, [1]) else "reflect"),
    "MUL": _fused(arithmetic.folding("product")),
    "MaxPoolingWithArgmax2D": _max_pool_with_argmax,
    "MaxUnpooling2D": _max_unpool,
    "NEG": arithmetic.negate,
    "NOT_EQUAL": arithmetic.folding("unequal"),
    "PACK": nhwc.pack,
    "PAD": nhwc.pad,
    "PADV2": nhwc.pad,
    "POW": arithmetic.folding("power"),
    "PRELU": lambda c: arithmetic.prelu(c, c.constant(1)),
    "QUANTIZE": Call.operand,
    "REDUCE_MAX": nhwc.reduce("max"),
    "REDUCE_MIN": nhwc.reduce("min"),
    "REDUCE_PROD": nhwc.reduce("prod"),
    "RELU": lambda c: arithmetic.clip(c, c.operand()),
    "RELU6": lambda c: arithmetic.clip(c, c.operand(), 0, 6),
    "RELU_0_TO_1": lambda c: arithmetic.clip(c, c.operand(), 0, 1),
    "RELU_N1_TO_1": lambda c: arithmetic.clip(c, c.operand(), -1, 1),
    "RESHAPE": _reshape,
    "RESIZE_BILINEAR": partial(nhwc.resize, nearest=False),
    "RESIZE_NEAREST_NEIGHBOR": partial(nhwc.resize, nearest=True),
    "ROUND": arithmetic.unary("rounding to even"),
    "RSQRT": arithmetic.unary("reciprocal square root"),
    "SELECT": arithmetic.select,
    "SELECT_V2": arithmetic.where,
    "SHAPE": movement.shape_of,
    "SIN": arithmetic.unary("sine"),
    "SLICE": nhwc.slice_,
    "SOFTMAX": _softmax,
    "SPACE_TO_BATCH_ND": nhwc.space_to_batch,
    "SPACE_TO_DEPTH": lambda c: movement.space_to_depth(c, CHANNELS_LAST, c.get("block_size", 0)),
    "SPLIT": nhwc.split_evenly,
    "SPLIT_V": nhwc.split_by_sizes,
    "SQRT": arithmetic.unary("square root"),
    "SQUARE": arithmetic.square,
    "SQUARED_DIFFERENCE": arithmetic.folding("squared difference"),
    "SQUEEZE": lambda c: movement.squeeze(c, c.get("squeeze_dims", [])),
    "STRIDED_SLICE": partial(nhwc.strided_slice, masks_single=True),
    "SUB": _fused(arithmetic.folding("difference")),
    "SUM": nhwc.reduce("sum"),
    "TANH": arithmetic.unary("tanh"),
    "TILE": nhwc.tile,
    "TRANSPOSE": lambda c: movement.transpose(c, c.operand(), c.integers(1)),
    "TRANSPOSE_CONV": _fused(_conv_transpose),
    "UNPACK": nhwc.unpack,
}
# Quantised tensors count as real; these are for integers that stand for themselves.
_TAKE_INTEGERS = {
    "ADD", "ADD_N", "ARG_MAX", "BROADCAST_TO", "CAST", "CONCATENATION", "DEPTH_TO_SPACE", "DIV",
    "EQUAL", "EXPAND_DIMS", "FLOOR_DIV", "FLOOR_MOD", "GATHER", "GREATER", "GREATER_EQUAL", "LESS",
    "LESS_EQUAL", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "MAXIMUM", "MINIMUM", "MIRROR_PAD",
    "MUL", "NOT_EQUAL", "PACK", "PAD", "PADV2", "REDUCE_MAX", "REDUCE_MIN", "RESHAPE",
    "RESIZE_NEAREST_NEIGHBOR", "SELECT", "SELECT_V2", "SHAPE", "SLICE", "SPACE_TO_DEPTH", "SPLIT",
    "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "SUB", "TILE", "TRANSPOSE", "UNPACK",
}  # fmt: skip
DIALECT = Dialect(OPERATORS, nhwc.is_channels_last, _TAKE_INTEGERS, lambda name, _: name in _INERT)
