"""The front end for frozen TensorFlow graphs."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tidl_importer.frontends.model import InputSize, Model
from tidl_importer.frontends.operators import arithmetic, layers, movement, nhwc
from tidl_importer.frontends.operators.call import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    Call,
    Operand,
    Order,
    Result,
    Value,
)
from tidl_importer.frontends.operators.driver import Dialect, Translator, build
from tidl_importer.ir import ops
from tidl_importer.ir.base import floats
from tidl_proto.operators import OperatorModel
from tidl_proto.tensorflow import DATA_TYPES, read_graph_def
from tidl_sim.fixed import Array
from tidl_sim.windows import pair


def load_tensorflow(path: Path, size: InputSize) -> Model:
    file = read_graph_def(path)
    for name, dims in file.inputs.items():
        file.inputs[name] = dims or (0, 0, 0, _trained_channels(file, name))
    return build(file, Dialect(OPERATORS, _channels_last), size)


def _channels_last(file: OperatorModel, name: str) -> bool:
    readers = (op for op in file.operators if name in op.inputs)
    return not any(op.attributes.get("data_format") == "NCHW" for op in readers)


def _trained_channels(file: OperatorModel, name: str) -> int:
    for op in file.operators:
        if op.kind == "Conv2D" and op.inputs[:1] == [name] and op.inputs[-1] in file.constants:
            return int((0, 0, *file.constants[op.inputs[-1]].shape)[-2])
    return 0


def _layout(c: Call) -> Order:
    return CHANNELS_FIRST if c.get("data_format") == "NCHW" else CHANNELS_LAST


def _spatial(c: Call, name: str, values: list[int] | None = None) -> list[int]:
    """The height and width of a four-value attribute."""
    values = values or c.get(name, [1, 1, 1, 1])
    batch, *rest = values
    channels = rest.pop(0 if _layout(c) == CHANNELS_FIRST else 2)
    if name and (batch, channels) != (1, 1):
        across = "the batch" if batch != 1 else "channels"
        raise c.refuse(f"has {name} {values}, so it works across {across}; the device cannot")
    return rest


def _conv(c: Call) -> Result:
    weights = floats(c.constant(1))
    window = layers.window_of(
        c, weights.shape[:-2], _spatial(c, "strides"), _spatial(c, "dilations")
    )
    if c.get("padding") == "EXPLICIT":
        pads = c.get("explicit_paddings")
        before, after = (pair(_spatial(c, "", pads[side::2])) for side in (0, 1))
        window = replace(window, before=before, after=after)
    x = c.inputs[0]
    groups = (
        x.shape[1 if _layout(c) == CHANNELS_FIRST else 3] // weights.shape[2]
        if isinstance(x, Value)
        else 1
    )
    if c.source.kind != "Conv2D":
        groups, weights = weights.shape[2], weights.reshape(*window.kernel, 1, -1)
    op = ops.Conv(weights.transpose(3, 2, 0, 1), groups=max(groups, 1), window=window)
    return nhwc.convolve(c, op, c.get("padding") == "SAME", _layout(c))


def _conv_transpose(c: Call) -> Value:
    weights = floats(c.constant(1))
    if c.get("padding") == "EXPLICIT":
        raise c.refuse("has explicit padding")
    window = layers.window_of(
        c, weights.shape[:-2], _spatial(c, "strides"), _spatial(c, "dilations")
    )
    op = ops.Deconv(weights.transpose(2, 3, 0, 1), window=window)
    output = _spatial(c, "", c.integers(0))
    return nhwc.deconvolve(c, op, c.value(2), output, c.get("padding") == "SAME", _layout(c))


def _pool(c: Call, average: bool) -> Value:
    if c.get("padding") == "EXPLICIT":
        raise c.refuse("has explicit padding")
    window = layers.window_of(c, _spatial(c, "ksize"), _spatial(c, "strides"))
    return nhwc.pool(c, window, c.get("padding") == "SAME", average, _layout(c))


def _bias_add(c: Call) -> Operand:
    x, bias = c.operand(), c.constant(1)
    trailing = x.ndim - 2 if _layout(c) == CHANNELS_FIRST else 0
    return arithmetic.binary(c, "sum", x, bias.reshape(-1, *[1] * trailing))


def _batch_norm(c: Call) -> Operand:
    if c.get("is_training", True):
        raise c.refuse("is in training mode", "freeze the graph with is_training=False")
    return arithmetic.batch_norm(
        c, 1 if _layout(c) == CHANNELS_FIRST else -1, c.get("epsilon", 1e-4)
    )


def _matmul(c: Call) -> Operand:
    if c.get("transpose_a"):
        raise c.refuse("transposes its input across the batch")
    return layers.dense(c, c.value(), c.constant(1) if c.get("transpose_b") else c.constant(1).T)


def _dequantise(c: Call) -> Array:
    stored, low, high = c.constant(0), c.constant(1).item(), c.constant(2).item()
    limits, mode = np.iinfo(stored.dtype), c.get("mode", "MIN_COMBINED")
    if mode == "SCALED":
        lowest = limits.min + bool(c.get("narrow_range"))
        return floats(stored * max(high / limits.max, low / lowest if limits.min else 0))
    step = (high - low) / (limits.max - limits.min)
    start = round(low / step) * step if mode == "MIN_FIRST" and step else low
    return floats(start + (stored.astype(np.float64) - limits.min) * step)


def _fake_quantise(c: Call) -> Operand:
    low, high = (
        c.constant(i).item() if c.has(i) else c.get(n) for i, n in ((1, "min"), (2, "max"))
    )
    return arithmetic.clip(c, c.operand(), low, 6 if abs(high - 6) < 0.01 else high)


def _unchanged(c: Call) -> Result:
    return c.inputs[0] if c.inputs[0] is not None else c.operand()


OPERATORS: dict[str, Translator] = {
    "Abs": lambda c: arithmetic.prelu(c, np.array(-1)),
    "Add": arithmetic.folding("sum"),
    "AddN": arithmetic.folding("sum"),
    "AddV2": arithmetic.folding("sum"),
    "ArgMax": lambda c: layers.argmax(c, c.integers(1)[0], keep=False),
    "AvgPool": partial(_pool, average=True),
    "BatchToSpaceND": nhwc.batch_to_space,
    "BiasAdd": _bias_add,
    "Cast": lambda c: arithmetic.cast(c, np.dtype(DATA_TYPES[c.get("DstT")][0])),
    "ConcatV2": lambda c: movement.concat(c, c.operands()[:-1], c.integers(len(c.inputs) - 1)[0]),
    "Conv2D": _conv,
    "Conv2DBackpropInput": _conv_transpose,
    "DepthToSpace": lambda c: movement.depth_to_space(c, _layout(c), c.get("block_size")),
    "DepthwiseConv2dNative": _conv,
    "Dequantize": _dequantise,
    "Exp": arithmetic.unary("exp"),
    "ExpandDims": lambda c: movement.unsqueeze(c, c.operand(), c.integers(1)),
    "FakeQuantWithMinMaxArgs": _fake_quantise,
    "FakeQuantWithMinMaxVars": _fake_quantise,
    "FloorDiv": arithmetic.folding("floor division"),
    "FloorMod": arithmetic.folding("remainder"),
    "FusedBatchNorm": _batch_norm,
    "FusedBatchNormV2": _batch_norm,
    "FusedBatchNormV3": _batch_norm,
    "GatherV2": lambda c: movement.gather(c, c.integers(2)[0]),
    "Identity": _unchanged,
    "LeakyRelu": lambda c: arithmetic.prelu(c, floats(c.get("alpha", 0.2))),
    "MatMul": _matmul,
    "Max": nhwc.reduce("max"),
    "MaxPool": partial(_pool, average=False),
    "Maximum": arithmetic.folding("maximum"),
    "Mean": nhwc.reduce("mean"),
    "Minimum": arithmetic.folding("minimum"),
    "MirrorPad": lambda c: movement.pad(c, c.constant(1), c.get("mode").lower()),
    "Mul": arithmetic.folding("product"),
    "Neg": arithmetic.negate,
    "Pack": nhwc.pack,
    "Pad": nhwc.pad,
    "PadV2": nhwc.pad,
    "PlaceholderWithDefault": _unchanged,
    "Prod": nhwc.reduce("prod"),
    "RealDiv": arithmetic.folding("quotient"),
    "Relu": lambda c: arithmetic.clip(c, c.operand()),
    "Relu6": lambda c: arithmetic.clip(c, c.operand(), 0, 6),
    "Reshape": lambda c: movement.reshape(c, c.operand(), c.integers(1)),
    "ResizeBilinear": partial(nhwc.resize, nearest=False),
    "ResizeNearestNeighbor": partial(nhwc.resize, nearest=True),
    "Rsqrt": arithmetic.unary("reciprocal square root"),
    "Shape": movement.shape_of,
    "Sigmoid": arithmetic.unary("sigmoid"),
    "Slice": nhwc.slice_,
    "Softmax": lambda c: layers.softmax(c, c.value(), -1),
    "SpaceToBatchND": nhwc.space_to_batch,
    "SpaceToDepth": lambda c: movement.space_to_depth(c, _layout(c), c.get("block_size")),
    "Split": lambda c: nhwc.split_evenly(c, c.get("num_split")),
    "SplitV": nhwc.split_by_sizes,
    "Sqrt": arithmetic.unary("square root"),
    "Squeeze": lambda c: movement.squeeze(c, c.get("squeeze_dims", [])),
    "StopGradient": _unchanged,
    "StridedSlice": nhwc.strided_slice,
    "Sub": arithmetic.folding("difference"),
    "Sum": nhwc.reduce("sum"),
    "Tanh": arithmetic.unary("tanh"),
    "Transpose": lambda c: movement.transpose(c, c.operand(), c.integers(1)),
}
