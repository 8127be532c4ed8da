"""BatchNorm, whose blobs mean different things in BVLC's Caffe and in each NVCaffe."""

from dataclasses import replace

import numpy as np

from tidl_importer.frontends.caffe.context import Context
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node
from tidl_proto.errors import InputError
from tidl_sim.fixed import Array

# NVCaffe never uses the factor. caffe-jacinto has the order of 0.16.
_NVCAFFE_014 = ("scale", "bias", "factor", "mean", "variance")
_NVCAFFE_015 = ("scale", "bias", "mean", "variance", "factor")
_NVCAFFE_016 = ("mean", "variance", "factor", "scale", "bias")
# Version 0.14 has this built in, whatever the prototxt says.
_EPSILON_014 = 1e-4
# Caffe's default, and the least that later versions of NVCaffe use.
_EPSILON = 1e-5


def batch_norm(c: Context) -> Node:
    written = c.layer.message.child("batch_norm_param")
    has_fillers = written.has("scale_filler") or written.has("bias_filler")
    p, channels = c.parameters("batch_norm_param"), (c.x.channels,)
    p.skip("moving_average_fraction")
    epsilon = p.number("eps", _EPSILON)
    is_nvcaffe = p.flag("scale_bias", False) or has_fillers or len(c.net.blobs(c.layer)) == 5
    _check_statistics_are_stored(c, is_nvcaffe)
    scale: Array | float = 1.0
    shift: Array | float = 0.0
    if is_nvcaffe:
        order = _nvcaffe_order(c)
        shapes = [(1,) if name == "factor" else channels for name in order]
        blobs = dict(zip(order, c.blobs(*shapes), strict=True))
        mean, variance = blobs["mean"], blobs["variance"]
        scale, shift = blobs["scale"], blobs["bias"]
        epsilon = _EPSILON_014 if order == _NVCAFFE_014 else max(epsilon, _EPSILON)
    else:
        mean, variance, (factor,) = c.blobs(channels, channels, (1,))
        # A factor of 0 beside real statistics is NVCaffe's, which stores them undivided.
        mean, variance = (
            np.divide(blob, factor or 1, dtype=np.float64) for blob in (mean, variance)
        )
    if c.net.weights is None:
        mean, variance, scale = np.full(channels, 0.5), np.ones(channels), 1.0
    if not mean.any() and not variance.any():
        _warn(c, "its mean and variance are all zero, so it looks untrained")
    if (variance + epsilon <= 0).any():
        raise InputError(c.layer.source, "has a variance that is not positive", "train it again")
    gain = scale / np.sqrt(variance.astype(np.float64) + epsilon)
    op = ops.Affine.of(c.x.channels, gain, shift - mean * gain)
    return c.add(replace(op, statistics=(mean, variance)))


def segnet_bn(c: Context) -> Node:
    """The BN layer of SegNet and ENet, which for inference is a scale and a shift."""
    p, channels = c.parameters("bn_param"), (c.x.channels,)
    p.skip("shift_filler")
    if len(c.net.blobs(c.layer)) > 2:
        raise c.refuse("has more than the two blobs of SegNet's BN, the only BN that we read")
    if p.enum("bn_mode", "LEARN", "INFERENCE") == "LEARN":
        raise c.refuse(
            "normalises by each batch's own statistics (it lacks bn_mode: INFERENCE)",
            "use the prototxt and weights that SegNet's compute_bn_statistics.py writes",
        )
    scale, shift = c.blobs(channels, channels)
    return c.add(ops.Affine.of(c.x.channels, scale, shift))


def _check_statistics_are_stored(c: Context, is_nvcaffe: bool) -> None:
    """NVCaffe goes by the layer's phase alone; in BVLC's Caffe, use_global_stats overrides it."""
    p = c.parameters("batch_norm_param")
    uses_stored = p.flag("use_global_stats", not c.layer.acts_as_in_training)
    if c.layer.acts_as_in_training and (is_nvcaffe or not uses_stored):
        line = "phase: TRAIN"
    elif uses_stored or is_nvcaffe:
        return
    elif c.net.is_for_training:
        _warn(c, "use_global_stats: false is for training; the stored statistics are used")
        return
    else:
        line = "use_global_stats: false"
    raise c.refuse(
        f"normalises by each batch's own statistics ({line})",
        "if that was only for training, remove the line",
    )


def _nvcaffe_order(c: Context) -> tuple[str, ...]:
    """One version wrote the whole file, and its widest BatchNorm shows best which."""
    norms = c.net.five_blob_norms
    if not norms:
        return _NVCAFFE_016
    widest = max(norms, key=lambda blobs: blobs[0].size)
    channels = widest[0].size
    if channels == 1:
        if widest[0].ndim == 1 and widest[2].item(0) in (0, 1):
            return _NVCAFFE_016
        raise c.refuse(
            "has five blobs of one value each, so the order of its NVCaffe version is unknown",
            "save it as a BatchNorm of three blobs and a Scale",
        )
    if widest[4].size == 1:
        return _NVCAFFE_015
    # A later version keeps the 1xCx1x1 shape of weights that it fine-tunes, but its last blob is
    # a bias, which unlike a variance can be negative.
    ends_in_variance = all((blobs[4] >= 0).all() for blobs in norms)
    if widest[0].shape == (1, channels, 1, 1) and ends_in_variance:
        return _NVCAFFE_014
    return _NVCAFFE_016


def _warn(c: Context, text: str) -> None:
    c.net.warnings.append(f"{c.layer.source}: {text}")
