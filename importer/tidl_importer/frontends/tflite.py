"""The TFLite front end, with MediaPipe's custom operators."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from tidl_importer.frontends.model import InputSize, Model, Recorded
from tidl_importer.frontends.operators import arithmetic, layers, movement, nhwc
from tidl_importer.frontends.operators.call import (
    CHANNELS_LAST,
    Call,
    Dilated,
    Operand,
    Result,
    Value,
)
from tidl_importer.frontends.operators.driver import Dialect, Translator, build
from tidl_importer.ir import host_functions, ops
from tidl_importer.ir.base import floats
from tidl_proto.tflite import read_tflite
from tidl_sim.windows import Window, pair

_SAME = 0
_CUSTOM_SAME = 1  # custom operators store the C API's enum, not the schema's
_CLIPS = {1: (0, np.inf), 2: (-1, 1), 3: (0, 6)}
_TANH = 4


def load_tflite(path: Path, size: InputSize) -> Model:
    file = read_tflite(path)
    model = build(file, Dialect(OPERATORS, lambda *_: True), size)
    for name in file.inputs.keys() & file.quantised.keys():
        scale, zero, lowest, _ = file.quantised[name]
        recorded = Recorded(str(path), scale, (zero - lowest,))
        model.recorded = {node.name: recorded for node in model.graph.inputs}
    return model


def _activated(c: Call, x: Operand) -> Operand:
    kind = c.get("fused_activation_function", 0)
    if kind == _TANH:
        return arithmetic.function_of(c, "tanh", x)
    return arithmetic.clip(c, x, *_CLIPS[kind]) if kind else x


def _fused(translate: Callable[[Call], Operand]) -> Translator:
    return lambda c: _activated(c, translate(c))


def _pair(c: Call, name: str) -> list[int]:
    return [c.get(name.format(axis), 1) for axis in "hw"]


def _conv(c: Call) -> Result:
    weights, x = floats(c.constant(1)), c.inputs[0]
    dilation = _pair(c, "dilation_{}_factor")
    window = layers.window_of(c, weights.shape[1:-1], _pair(c, "stride_{}"), dilation)
    channels = (x.source if isinstance(x, Dilated) else c.value()).shape[-1]
    depthwise = c.source.kind == "DEPTHWISE_CONV_2D"
    weights = weights.transpose(3, 0, 1, 2) if depthwise else weights.transpose(0, 3, 1, 2)
    groups = max(channels // weights.shape[1], 1)
    op = ops.Conv(weights, layers.bias_of(c, 2, len(weights)), groups=groups, window=window)
    return nhwc.convolve(c, op, c.get("padding", 0) == _SAME, then=partial(_activated, c))


def _deconv(c: Call, stride: list[int], bias_index: int) -> ops.Deconv:
    weights = floats(c.constant(1)).transpose(0, 3, 1, 2)
    window = layers.window_of(c, weights.shape[2:], stride)
    return ops.Deconv(weights, layers.bias_of(c, bias_index, len(weights)), window=window)


def _conv_transpose(c: Call) -> Value:
    op = _deconv(c, _pair(c, "stride_{}"), 3)
    return nhwc.deconvolve(c, op, c.value(2), c.integers(0)[1:3], c.get("padding", 0) == _SAME)


def _pool(c: Call, average: bool) -> Value:
    kernel = [c.get("filter_height"), c.get("filter_width")]
    window = layers.window_of(c, kernel, _pair(c, "stride_{}"))
    return nhwc.pool(c, window, c.get("padding", 0) == _SAME, average)


def _fully_connected(c: Call) -> Operand:
    if c.get("weights_format"):
        raise c.refuse("has shuffled weights")
    matrix = c.constant(1)
    result = layers.dense(c, c.value(), matrix, layers.bias_of(c, 2, len(matrix)))
    return result if c.get("keep_num_dims") else movement.reshape(c, result, [-1, len(matrix)])


def _softmax(c: Call) -> Value:
    x, beta = c.value(), c.get("beta", 1)
    return layers.softmax(
        c, x if beta == 1 else c.apply(ops.Affine.of(x.node.channels, beta), x), -1
    )


def _custom_options(c: Call, count: int) -> list[int]:
    """Padding, stride width, stride height and, for pooling, filter width and filter height."""
    return [int(word) for word in np.frombuffer(c.get("custom"), "<i4", count)]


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
    find = partial(host_functions.window_argmax, window=pooled.node.op.window)
    op = ops.HostOnly("the positions of max pooling's winners", pooled.node.shape, find)
    return [pooled, layers.on_map(c, op, c.value(), CHANNELS_LAST)]


def _max_unpool(c: Call) -> Value:
    window, same = _custom_window(c)
    values, places = (c.arranged(c.value(index), CHANNELS_LAST) for index in (0, 1))
    size = pair(np.multiply(values.shape[1:], window.stride))
    restore = partial(
        host_functions.unpool, window=window.same(size) if same else window, size=size
    )
    op = ops.HostOnly("max unpooling", (values.channels, *size), restore)
    return Value(c.add(op, values, places), CHANNELS_LAST)


OPERATORS: dict[str, Translator] = {
    "ABS": lambda c: arithmetic.prelu(c, np.array(-1)),
    "ADD": _fused(arithmetic.folding("sum")),
    "ADD_N": arithmetic.folding("sum"),
    "ARG_MAX": lambda c: layers.argmax(c, c.integers(1)[0], keep=False),
    "AVERAGE_POOL_2D": _fused(partial(_pool, average=True)),
    "BATCH_TO_SPACE_ND": nhwc.batch_to_space,
    "CONCATENATION": _fused(lambda c: movement.concat(c, c.operands(), c.get("axis", 0))),
    "CONV_2D": _conv,
    "Convolution2DTransposeBias": _transpose_conv_bias,
    "DEPTHWISE_CONV_2D": _conv,
    "DEPTH_TO_SPACE": lambda c: movement.depth_to_space(c, CHANNELS_LAST, c.get("block_size")),
    "DEQUANTIZE": Call.operand,
    "DIV": _fused(arithmetic.folding("quotient")),
    "EXP": arithmetic.unary("exp"),
    "EXPAND_DIMS": lambda c: movement.unsqueeze(c, c.operand(), c.integers(1)),
    "FULLY_CONNECTED": _fused(_fully_connected),
    "GATHER": lambda c: movement.gather(c, c.get("axis", 0)),
    "HARD_SWISH": arithmetic.unary("hard-swish"),
    "LEAKY_RELU": lambda c: arithmetic.prelu(c, floats(c.get("alpha", 0))),
    "LOGISTIC": arithmetic.unary("sigmoid"),
    "MAXIMUM": arithmetic.folding("maximum"),
    "MAX_POOL_2D": _fused(partial(_pool, average=False)),
    "MEAN": nhwc.reduce("mean"),
    "MINIMUM": arithmetic.folding("minimum"),
    "MIRROR_PAD": lambda c: movement.pad(
        c, c.constant(1), "symmetric" if c.get("mode") else "reflect"
    ),
    "MUL": _fused(arithmetic.folding("product")),
    "MaxPoolingWithArgmax2D": _max_pool_with_argmax,
    "MaxUnpooling2D": _max_unpool,
    "NEG": arithmetic.negate,
    "PACK": nhwc.pack,
    "PAD": nhwc.pad,
    "PADV2": nhwc.pad,
    "PRELU": lambda c: arithmetic.prelu(c, c.constant(1)),
    "QUANTIZE": Call.operand,
    "REDUCE_MAX": nhwc.reduce("max"),
    "REDUCE_PROD": nhwc.reduce("prod"),
    "RELU": lambda c: arithmetic.clip(c, c.operand()),
    "RELU6": lambda c: arithmetic.clip(c, c.operand(), 0, 6),
    "RELU_0_TO_1": lambda c: arithmetic.clip(c, c.operand(), 0, 1),
    "RELU_N1_TO_1": lambda c: arithmetic.clip(c, c.operand(), -1, 1),
    "RESHAPE": lambda c: movement.reshape(
        c, c.operand(), c.integers(1) if c.has(1) else c.get("new_shape")
    ),
    "RESIZE_BILINEAR": partial(nhwc.resize, nearest=False),
    "RESIZE_NEAREST_NEIGHBOR": partial(nhwc.resize, nearest=True),
    "SHAPE": movement.shape_of,
    "SLICE": nhwc.slice_,
    "SOFTMAX": _softmax,
    "SPACE_TO_BATCH_ND": nhwc.space_to_batch,
    "SPACE_TO_DEPTH": lambda c: movement.space_to_depth(c, CHANNELS_LAST, c.get("block_size")),
    "SPLIT": lambda c: nhwc.split_evenly(c, c.output_count),
    "SPLIT_V": nhwc.split_by_sizes,
    "SQUEEZE": lambda c: movement.squeeze(c, c.get("squeeze_dims", [])),
    "STRIDED_SLICE": nhwc.strided_slice,
    "SUB": _fused(arithmetic.folding("difference")),
    "SUM": nhwc.reduce("sum"),
    "TANH": arithmetic.unary("tanh"),
    "TRANSPOSE": lambda c: movement.transpose(c, c.operand(), c.integers(1)),
    "TRANSPOSE_CONV": _fused(_conv_transpose),
}
