"""The front end for frozen TensorFlow graphs."""

from functools import partial

import numpy as np

from tidl_importer.frontends.operators import (
    arithmetic,
    layers,
    movement,
    nhwc,
    quantisation,
    training,
)
from tidl_importer.frontends.operators.call import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    Call,
    Operand,
    Order,
    Result,
    Value,
)
from tidl_importer.frontends.operators.driver import Dialect, Translator
from tidl_importer.ir import ops
from tidl_proto.operators import NUMBER_TYPES, OperatorModel, Quantisation
from tidl_proto.tensorflow import type_name
from tidl_runtime.arrays import floats
from tidl_sim.fixed import Array

# Attributes that repeat the types of an operator's inputs.
_INPUT_TYPES = (
    "T", "U", "SrcT", "Index", "Taxis", "Tblock_shape", "Tcrops", "Tdim", "Tidx", "Tindices",
    "Tlen", "Tmultiples", "Tpaddings", "Tparams", "Tperm", "Tshape",
)  # fmt: skip
# These count inputs or outputs, or matter only to training or to the choice of a kernel.
_INERT = (
    "N", "num_split", "exponential_avg_factor", "grad_a", "grad_b", "grad_x", "grad_y",
    "incompatible_shape_error", "use_cudnn_on_gpu",
)  # fmt: skip


def _is_inert(name: str, value: object) -> bool:
    if name in _INPUT_TYPES:
        return type_name(value) in NUMBER_TYPES
    # An underscore marks TensorFlow's own notes, such as shapes and placement.
    return name in _INERT or name.startswith("_")


def _trained_channels(file: OperatorModel, name: str) -> int:
    for op in file.operators:
        if op.kind == "Conv2D" and op.inputs[:1] == [name] and op.inputs[-1] in file.constants:
            return int((0, 0, *file.constants[op.inputs[-1]].shape)[-2])
    return 0


def _layout(c: Call) -> Order:
    return CHANNELS_FIRST if c.choice("data_format", "NHWC", ["NCHW"]) == "NCHW" else CHANNELS_LAST


def _height_and_width(c: Call, what: str, values: list[int]) -> list[int]:
    c.counted(what, values, 4)
    return values[2:] if _layout(c) == CHANNELS_FIRST else values[1:3]


def _spatial(c: Call, name: str) -> list[int]:
    """The height and width of a four-value attribute."""
    values = c.get(name, [1, 1, 1, 1])
    size = _height_and_width(c, name, values)
    batch, channels = values[0], values[1 if _layout(c) == CHANNELS_FIRST else 3]
    if (batch, channels) != (1, 1):
        across = "the batch" if batch != 1 else "channels"
        raise c.refuse(f"has {name} {values}, so it works across {across}, which we do not compute")
    return size


def _is_same(c: Call) -> bool:
    """For operators whose explicit padding we do not read."""
    c.ignore("explicit_paddings")
    return bool(c.choice("padding", "VALID", ["SAME"]) == "SAME")


def _conv(c: Call) -> Result:
    weights = c.weights(1, 4)
    window = layers.window_of(
        c, weights.shape[:-2], _spatial(c, "strides"), _spatial(c, "dilations")
    )
    padding = c.choice("padding", "VALID", ["SAME", "EXPLICIT"])
    pads = c.get("explicit_paddings", [])
    if padding == "EXPLICIT":
        before, after = (
            _height_and_width(c, "explicit_paddings", pads[side::2]) for side in (0, 1)
        )
        window = layers.padded(c, window, before, after)
    groups = nhwc.input_channels(c, _layout(c)) // weights.shape[2]
    if c.source.kind != "Conv2D":
        groups, weights = weights.shape[2], weights.reshape(*window.kernel, 1, -1)
    op = ops.Conv(weights.transpose(3, 2, 0, 1), groups=max(groups, 1), window=window)
    return nhwc.convolve(c, op, padding == "SAME", _layout(c))


def _conv_transpose(c: Call) -> Value:
    weights = c.weights(1, 4)
    window = layers.window_of(
        c, weights.shape[:-2], _spatial(c, "strides"), _spatial(c, "dilations")
    )
    op = ops.Deconv(weights.transpose(2, 3, 0, 1), window=window)
    output = _height_and_width(c, "its output's shape", c.integers(0))
    return nhwc.deconvolve(c, op, c.value(2), output, _is_same(c), _layout(c))


def _pool(c: Call, average: bool) -> Value:
    window = layers.window_of(c, _spatial(c, "ksize"), _spatial(c, "strides"))
    return nhwc.pool(c, window, _is_same(c), average, _layout(c))


def _bias_add(c: Call) -> Operand:
    x, bias = c.operand(), c.constant(1)
    trailing = x.ndim - 2 if _layout(c) == CHANNELS_FIRST else 0
    return arithmetic.binary(c, "sum", x, bias.reshape(bias.size, *[1] * trailing))


def _batch_norm(c: Call) -> Operand:
    if c.get("is_training", True):
        raise c.refuse("is in training mode", "freeze the graph with is_training=False")
    return arithmetic.batch_norm(
        c, 1 if _layout(c) == CHANNELS_FIRST else -1, c.get("epsilon", 1e-4)
    )


def _matmul(c: Call) -> Operand:
    return layers.matrix_product(c, c.get("transpose_a", False), c.get("transpose_b", False))


def _lrn(c: Call) -> Value:
    settings = c.get("bias", 1.0), c.get("alpha", 1.0), c.get("beta", 0.5)
    return nhwc.local_response_norm(c, c.get("depth_radius", 5), *settings)


def _dequantise(c: Call) -> Array:
    stored, low, high = c.constant(0), c.number(1), c.number(2)
    mode = c.choice("mode", "MIN_COMBINED", ["MIN_FIRST", "SCALED"])
    narrow = c.get("narrow_range", False)
    c.choice("axis", -1)
    c.choice("dtype", 1)
    if stored.dtype.kind not in "iu":
        raise c.refuse(f"has {stored.dtype} as input 1, where integers are expected")
    limits = np.iinfo(stored.dtype)
    if mode == "SCALED":
        lowest = limits.min + 1 if narrow else limits.min
        return floats(stored * max(high / limits.max, low / lowest if limits.min else 0))
    step = (high - low) / (limits.max - limits.min)
    start = np.round(low / step) * step if mode == "MIN_FIRST" and step else low
    return floats(start + (stored.astype(np.float64) - limits.min) * step)


def _fake_quantise(c: Call) -> Operand:
    """The range keeps its width, and is moved so that zero is one of its values."""
    if c.source.kind.endswith("Vars"):
        low, high = c.number(1), c.number(2)
    else:
        low, high = c.get("min", -6.0), c.get("max", 6.0)
    lowest = 1 if c.get("narrow_range", False) else 0
    highest = 2 ** c.choice("num_bits", 8, range(2, 17)) - 1
    step = (np.float32(high) - np.float32(low)) / np.float32(highest - lowest)
    if not 0 < step < np.inf:
        raise c.refuse(f"has the range {low:g} to {high:g}")
    zero = np.floor(np.clip(lowest - np.float32(low) / step, lowest, highest) + 0.5)
    stored = Quantisation(float(step), int(zero), lowest, highest)
    return quantisation.saturate(c, c.operand(), stored)


def _cast(c: Call) -> Operand:
    c.choice("Truncate", False)
    return arithmetic.cast(c, type_name(c.require("DstT", 0)))


def _default(c: Call) -> Result:
    c.ignore("dtype", "shape")
    return c.input()


def _shape(c: Call) -> Array:
    c.ignore("out_type")
    return movement.shape_of(c)


OPERATORS: dict[str, Translator] = {
    "Abs": lambda c: arithmetic.prelu(c, np.array(-1)),
    "Add": training.monotonic(arithmetic.folding("sum")),
    "AddN": arithmetic.folding("sum"),
    "AddV2": training.monotonic(arithmetic.folding("sum")),
    "ArgMax": lambda c: layers.argmax(c, c.integer(1), False, type_name(c.get("output_type", 9))),
    "AvgPool": partial(_pool, average=True),
    "BatchMatMul": nhwc.batch_matmul,
    "BatchMatMulV2": nhwc.batch_matmul,
    "BatchToSpaceND": nhwc.batch_to_space,
    "BiasAdd": _bias_add,
    "BroadcastTo": nhwc.broadcast_to,
    "Cast": _cast,
    "Ceil": arithmetic.unary("ceiling"),
    "ConcatV2": lambda c: movement.concat(c, c.operands()[:-1], c.integer(len(c.inputs) - 1)),
    "Conv2D": _conv,
    "Conv2DBackpropInput": _conv_transpose,
    "DepthToSpace": lambda c: movement.depth_to_space(c, _layout(c), c.get("block_size", 0)),
    "DepthwiseConv2dNative": _conv,
    "Dequantize": _dequantise,
    "Elu": arithmetic.unary("ELU"),
    "Equal": arithmetic.folding("equal"),
    "Erf": arithmetic.unary("erf"),
    "Exp": arithmetic.unary("exp"),
    "ExpandDims": lambda c: movement.unsqueeze(c, c.operand(), c.integers(1)),
    "FakeQuantWithMinMaxArgs": _fake_quantise,
    "FakeQuantWithMinMaxVars": _fake_quantise,
    "Fill": nhwc.fill,
    "Floor": training.monotonic(arithmetic.unary("floor")),
    "FloorDiv": arithmetic.folding("floor division"),
    "FloorMod": arithmetic.folding("remainder"),
    "FusedBatchNorm": _batch_norm,
    "FusedBatchNormV2": _batch_norm,
    "FusedBatchNormV3": _batch_norm,
    "GatherV2": lambda c: nhwc.gather(c, c.integer(2)),
    "Greater": training.monotonic(arithmetic.folding("greater")),
    "GreaterEqual": training.monotonic(arithmetic.folding("greater or equal")),
    "Identity": Call.input,
    "LRN": _lrn,
    "LeakyRelu": lambda c: arithmetic.prelu(c, floats(c.get("alpha", 0.2))),
    "Less": training.monotonic(arithmetic.folding("less")),
    "LessEqual": arithmetic.folding("less or equal"),
    "Log": arithmetic.unary("log"),
    "LogSoftmax": nhwc.log_softmax,
    "LogicalAnd": arithmetic.folding("and"),
    "LogicalNot": arithmetic.logical_not,
    "LogicalOr": arithmetic.folding("or"),
    "MatMul": _matmul,
    "Max": nhwc.reduce("max"),
    "MaxPool": partial(_pool, average=False),
    "Maximum": arithmetic.folding("maximum"),
    "Mean": nhwc.reduce("mean"),
    "Merge": training.merge,
    "Min": nhwc.reduce("min"),
    "Minimum": arithmetic.folding("minimum"),
    "MirrorPad": lambda c: nhwc.pad(c, c.choice("mode", "REFLECT", ["SYMMETRIC"]).lower()),
    "Mul": training.monotonic(arithmetic.folding("product")),
    "Neg": arithmetic.negate,
    "NotEqual": arithmetic.folding("unequal"),
    "Pack": nhwc.pack,
    "Pad": nhwc.pad,
    "PadV2": nhwc.pad,
    "PlaceholderWithDefault": _default,
    "Pow": arithmetic.folding("power"),
    "Prod": nhwc.reduce("prod"),
    "RandomUniform": training.uniform,
    "RealDiv": arithmetic.folding("quotient"),
    "Reciprocal": arithmetic.reciprocal,
    "Relu": lambda c: arithmetic.clip(c, c.operand()),
    "Relu6": lambda c: arithmetic.clip(c, c.operand(), 0, 6),
    "Reshape": lambda c: movement.reshape(c, c.operand(), c.integers(1)),
    "ResizeBilinear": partial(nhwc.resize, nearest=False),
    "ResizeNearestNeighbor": partial(nhwc.resize, nearest=True),
    "Round": arithmetic.unary("rounding to even"),
    "Rsqrt": arithmetic.unary("reciprocal square root"),
    "Select": arithmetic.select,
    "SelectV2": arithmetic.where,
    "Selu": arithmetic.unary("ELU", alpha=arithmetic.SELU_ALPHA, gain=arithmetic.SELU_GAIN),
    "Shape": _shape,
    "Sigmoid": arithmetic.unary("sigmoid"),
    "Slice": nhwc.slice_,
    "Softmax": lambda c: layers.softmax(c, c.value(), -1),
    "Softplus": arithmetic.unary("softplus"),
    "Softsign": arithmetic.unary("softsign"),
    "SpaceToBatchND": nhwc.space_to_batch,
    "SpaceToDepth": lambda c: movement.space_to_depth(c, _layout(c), c.get("block_size", 0)),
    "Split": nhwc.split_evenly,
    "SplitV": nhwc.split_by_sizes,
    "Sqrt": arithmetic.unary("square root"),
    "Square": arithmetic.square,
    "SquaredDifference": arithmetic.folding("squared difference"),
    "Squeeze": lambda c: movement.squeeze(c, c.get("squeeze_dims", [])),
    "StopGradient": Call.input,
    "StridedSlice": partial(nhwc.strided_slice, masks_single=False),
    "Sub": arithmetic.folding("difference"),
    "Sum": nhwc.reduce("sum"),
    "Switch": training.switch,
    "Tanh": arithmetic.unary("tanh"),
    "Tile": nhwc.tile,
    "Transpose": lambda c: movement.transpose(c, c.operand(), c.integers(1)),
    "Unpack": nhwc.unpack,
}
_TAKE_INTEGERS = {
    "Add", "AddN", "AddV2", "ArgMax", "BroadcastTo", "Cast", "ConcatV2", "DepthToSpace", "Equal",
    "ExpandDims", "FloorDiv", "FloorMod", "GatherV2", "Greater", "GreaterEqual", "Identity", "Less",
    "LessEqual", "LogicalAnd", "LogicalNot", "LogicalOr", "Max", "MaxPool", "Maximum", "Merge",
    "Min", "Minimum", "MirrorPad", "Mul", "NotEqual", "Pack", "Pad", "PadV2", "Relu", "Relu6",
    "Reshape", "ResizeBilinear", "ResizeNearestNeighbor", "Select", "SelectV2", "Shape", "Slice",
    "SpaceToDepth", "Split", "SplitV", "Squeeze", "StopGradient", "StridedSlice", "Sub", "Switch",
    "Tile", "Transpose", "Unpack",
}  # fmt: skip
DIALECT = Dialect(
    OPERATORS, nhwc.is_channels_last, _TAKE_INTEGERS, _is_inert, _trained_channels, merge="Merge"
)
