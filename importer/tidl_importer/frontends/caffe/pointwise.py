"""Caffe's layers that work value by value, and InnerProduct."""

import math

import numpy as np

from tidl_importer.frontends.caffe.context import Context
from tidl_importer.frontends.model import make_node
from tidl_importer.ir import ops
from tidl_importer.ir.base import as_map
from tidl_importer.ir.graph import Node
from tidl_runtime.arrays import floats


def inner_product(c: Context) -> Node:
    p, x = c.parameters("inner_product_param"), c.x
    outputs = p.integer("num_output")
    if c.axis(p.integer("axis", 1), x) != 0:
        raise c.refuse("multiplies along an axis other than 1")
    transposed = p.flag("transpose", False)
    shapes = [(x.size, outputs) if transposed else (outputs, x.size), (outputs,)]
    weights, *bias = c.blobs(*(shapes if p.flag("bias_term", True) else shapes[:1]))
    if len(x.shape) > 1:
        x = make_node(c.layer.source, ops.flatten(x.shape), x, name=f"{c.layer.name}/flatten")
    return c.add(ops.Dense.of(weights.T if transposed else weights, *bias), x)


def relu(c: Context) -> Node:
    slope = c.parameters("relu_param").number("negative_slope", 0)
    return c.add(ops.Affine.of(c.x.channels, slopes=slope) if slope else ops.Clip())


def relu6(c: Context) -> Node:
    for block in ("relu_param", "relu6_param"):  # forks differ in which they read
        if c.parameters(block).number("negative_slope", 0):
            raise c.refuse("has a negative_slope, which we do not compute for a ReLU6")
    return c.add(ops.Clip(0, 6))


def prelu(c: Context) -> Node:
    shared = c.parameters("prelu_param").flag("channel_shared", False)
    (slopes,) = c.blobs((1 if shared else c.x.channels,))
    return c.add(ops.Affine.of(c.x.channels, slopes=slopes))


def clip(c: Context) -> Node:
    p = c.parameters("clip_param")
    return c.add(ops.Clip(p.limit("min", -np.inf), p.limit("max", np.inf)))


def power(c: Context) -> Node:
    p = c.parameters("power_param")
    exponent, scale, shift = p.number("power", 1), p.number("scale", 1), p.number("shift", 0)
    line = c.add(ops.Affine.of(c.x.channels, scale, shift))
    what = f"a power of {exponent:g}"
    return line if exponent == 1 else _with_constant(c, line, "power", exponent, what)


def _with_constant(c: Context, x: Node, function: str, constant: object, what: str) -> Node:
    attributes = {"function": function, "constant": floats(constant)}
    kind = "with array" if floats(constant).ndim else "with constant"
    return c.add(ops.HostOnly(kind, attributes, what=what), x)


def scale_or_bias(c: Context) -> Node:
    scaling = c.layer.kind == "scale"
    filler = c.layer.message.child(f"{c.layer.kind}_param").child("filler")
    constant = filler.has("value") and filler.text("type", "constant") == "constant"
    p, x = c.parameters(f"{c.layer.kind}_param"), c.inputs[0]
    rank, first, count = len(x.shape) + 1, p.integer("axis", 1), p.integer("num_axes", 1)
    if count != 0 and not -rank <= first < rank:
        raise c.refuse(f"names axis {first} of a {rank}-axis tensor")
    first %= rank
    biased = scaling and p.flag("bias_term", False)
    if len(c.inputs) > 2 or (len(c.inputs) == 2 and biased):
        raise c.refuse("has more than two bottoms, or a bias_term as well as a second bottom")
    if len(c.inputs) == 2:
        return _with_second_input(c, scaling, first)
    covered = (1, *x.shape)[first:] if count < 0 else (1, *x.shape)[first : first + count]
    layout = (*[1] * first, *covered, *[1] * (len(x.shape) + 1 - first - len(covered)))
    filled = floats(filler.number("value", 0)) if constant else None
    shapes = [covered or (1,)] * (2 if biased else 1)
    blobs = [blob.reshape(layout) for blob in c.blobs(*shapes, filled=filled)]
    one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
    scale, shift = (blobs[0], blobs[1] if biased else zero) if scaling else (one, blobs[0])
    if max(layout[2:], default=1) > 1:
        what = "a scale or shift that varies across the map"
        return _with_constant(c, _with_constant(c, x, "product", scale, what), "sum", shift, what)
    return c.add(ops.Affine.of(x.channels, scale.ravel(), shift.ravel()))


def _with_second_input(c: Context, scaling: bool, first_axis: int) -> Node:
    x, other = c.inputs
    if other.shape == x.shape:
        return c.add(ops.Eltwise(ops.Combine.PRODUCT if scaling else ops.Combine.SUM), x, other)
    if first_axis or other.shape != x.shape[: len(other.shape)]:
        raise c.refuse("combines tensors of different shapes from an axis other than 0")
    kind = "product" if scaling else "sum"
    other = c.add(ops.Reshape((*other.shape, 1, 1, 1)[: len(x.shape)]), other)
    return c.add(ops.HostOnly(kind, what=f"a {kind} of tensors of different shapes"), x, other)


def eltwise(c: Context) -> Node:
    p = c.parameters("eltwise_param")
    p.skip("stable_prod_grad")
    operation = p.enum("operation", "PROD", "SUM", "MAX") if p.has("operation") else "SUM"
    combine = ops.Combine.PRODUCT if operation == "PROD" else ops.Combine[operation]
    coefficients = tuple(p.numbers("coeff"))
    if coefficients and combine is not ops.Combine.SUM:
        raise p.error("coeff", "belongs only to a SUM", "remove it")
    return c.add(ops.Eltwise(combine, coefficients), *c.inputs)


def dropout(c: Context) -> Node:
    p = c.parameters("dropout_param")
    ratio = p.number("dropout_ratio", 0.5)
    p.skip("random_seed")
    if p.flag("sample_weights_test", False) and ratio:
        hint = "Bayesian SegNet samples many results; for a single one, remove the line"
        raise c.refuse("drops values at random (sample_weights_test: true)", hint)
    if c.layer.acts_as_in_training and ratio:
        raise c.refuse(
            "drops values at random (phase: TRAIN)",
            "if that was only for training, remove the line",
        )
    # Faster R-CNN's fork can scale at test time instead of while training.
    return c.x if p.flag("scale_train", True) else c.add(ops.Affine.of(c.x.channels, 1 - ratio))


def local_response_norm(c: Context) -> Node:
    p = c.parameters("lrn_param")
    across = p.enum("norm_region", "ACROSS_CHANNELS", "WITHIN_CHANNEL") == "ACROSS_CHANNELS"
    k = p.number("k", 1)
    attributes = {
        "size": p.integer("local_size", 5),
        "alpha": p.number("alpha", 1),
        "beta": p.number("beta", 0.75),
        "k": k if across else 1,
        "across_channels": across,
    }
    return c.add(ops.HostOnly("local response normalisation", attributes, as_map(c.x.shape)))


def normalize(c: Context) -> Node:
    p = c.parameters("norm_param")
    (scale,) = c.blobs((1 if p.flag("channel_shared", True) else c.x.channels,))
    axes = [0, 1, 2] if p.flag("across_spatial", True) else [0]
    attributes = {"axes": axes, "epsilon": p.number("eps", 1e-10)}
    unit = c.add(ops.HostOnly("L2 normalisation", attributes, as_map(c.x.shape)))
    return c.add(ops.Affine.of(unit.channels, scale), unit)


def unary(c: Context) -> Node:
    c.parameters(f"{c.layer.kind}_param")
    return c.add(ops.HostOnly(c.layer.kind))


def elu(c: Context) -> Node:
    return c.add(ops.HostOnly("ELU", {"alpha": c.parameters("elu_param").number("alpha", 1)}))


def swish(c: Context) -> Node:
    return c.add(ops.HostOnly("swish", {"beta": c.parameters("swish_param").number("beta", 1)}))


def threshold(c: Context) -> Node:
    limit = c.parameters("threshold_param").number("threshold", 0)
    return _with_constant(c, c.x, "greater", limit, "a threshold")


def exp(c: Context) -> Node:
    log_base, scale, shift = _base_and_line(c)
    line = c.add(ops.Affine.of(c.x.channels, scale * log_base, shift * log_base))
    return c.add(ops.HostOnly("exp"), line)


def log(c: Context) -> Node:
    log_base, scale, shift = _base_and_line(c)
    natural = c.add(ops.HostOnly("log"), c.add(ops.Affine.of(c.x.channels, scale, shift)))
    return c.add(ops.Affine.of(c.x.channels, 1 / log_base), natural)


def _base_and_line(c: Context) -> tuple[float, float, float]:
    """The natural logarithm of the base, which is e if given as -1; the scale; and the shift."""
    p = c.parameters(f"{c.layer.kind}_param")
    base = p.number("base", -1)
    if base != -1 and (base <= 0 or base == 1):
        raise p.error("base", f"is {base:g}", "give a positive number other than 1, or -1 for e")
    return 1.0 if base == -1 else math.log(base), p.number("scale", 1), p.number("shift", 0)
