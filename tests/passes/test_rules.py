"""Every rule is scheduled, shows its Before and After, fires, and keeps the function."""

import importlib
import pkgutil
import re

import numpy as np
import pytest

from support.common import assert_close, sqnr
from support.graphs import (
    conv,
    dense,
    frames_for,
    gather,
    graph_of,
    host_pad,
    normal,
    source,
    square,
    then,
)
from tidl_importer import passes
from tidl_importer.ir import ops
from tidl_importer.ir.curve import Term
from tidl_importer.ir.frames import Frames
from tidl_importer.ir.rewrite import Rule, rewrite
from tidl_importer.passes.schedule import PHASES
from tidl_proto.priors import PriorHead
from tidl_runtime.boxes import CodeType
from tidl_runtime.windows import Window
from tidl_sim.ssd import Decoder

RULES = {
    found.apply.__name__: found
    for module in pkgutil.walk_packages(passes.__path__, f"{passes.__name__}.")
    for found in vars(importlib.import_module(module.name)).values()
    if isinstance(found, Rule)
}

MAP, PIXELS, VECTOR = source(4, 6, 8), source(4, 6, 8, signed=False), source(4)
LARGE = source(2, 24, 28)
SHIFT = ops.Affine.of(4, [1, -2, 3, 0.5], [1, 2, -3, 0])
RELU = ops.Affine.of(4, activation=ops.Activation.RELU)
RECTIFIED = then(MAP, RELU)
FLATTEN, TO_HWC = ops.Reshape((192,)), ops.Transpose((1, 2, 0))
EDGES = ops.EdgeScale(np.r_[1.1, np.ones(4), 1.1], np.r_[1.2, np.ones(6), 1.2])
PRODUCT = ops.Eltwise(ops.Combine.PRODUCT)
TANH = (Term(ops.HostOp.of("tanh"), (0,)),)
PARTS = tuple(then(MAP, conv(4, 1 + i)) for i in range(17))
UNEVEN = Window((3, 3), (2, 2), after=(1, 1))


def resize(grid, factor):
    return ops.Resize(grid.positions(6, 6 * factor), grid.positions(8, 8 * factor))


def spelled_softmax(x):
    def reduced(node, function):
        return then(node, ops.HostOnly("reduce", {"function": function, "axes": [0]}, (1, 6, 8)))

    powers = then((x, reduced(x, "max")), ops.HostOnly("difference"), ops.HostOnly("exp"))
    return then((powers, reduced(powers, "sum")), ops.HostOnly("quotient"))


def ssd_heads():
    head = PriorHead((8, 6), (32, 24), (4, 4), 0.5, (0.1, 0.1, 0.2, 0.2), ((8, 8),))
    decoder = Decoder((head,), 3, 0, CodeType.CENTER_SIZE, 0.1, 0.5, 1, 20, 5)
    boxes = then(MAP, conv(4, 4), TO_HWC, FLATTEN)
    scores = then(MAP, conv(4, 3), TO_HWC, ops.Reshape((48, 3)), ops.Softmax(1))
    return then((boxes, scores), ops.Detection(decoder))


# For each rule, the end of a graph in which it fires.
EXAMPLES = {
    "drop_rounding": then(MAP, ops.Clip(-np.inf, np.inf, step=1e-6, rounds=True), conv(4, 2)),
    "drop_idle_limits": then(MAP, ops.Clip(-12.8, 12.7, step=0.1), conv(4, 2)),
    "planar_detection": ssd_heads(),
    "drop_no_op": then(MAP, conv(4, 2), ops.Concat()),
    "merge_clips": then(MAP, ops.Clip(), ops.Clip(-np.inf, 1)),
    "eltwise_coefficients": then((MAP, RECTIFIED), ops.Eltwise(coefficients=(1, -2))),
    "drop_softmax_before_argmax": then(MAP, ops.Softmax(), ops.ArgMax()),
    "whole_map_pool_as_global": then(MAP, ops.Pool(Window((6, 8)), average=True)),
    "spatial_slice_as_crop": then(MAP, ops.Slice(1, 4, axis=1)),
    "merge_pad": then(MAP, ops.Pad((1, 0), (2, -1)), conv(4, 2, square(3))),
    "flatten_softmax": then(source(5, 1, 1), ops.Softmax()),
    "argmax_over_channels": then(VECTOR, ops.ArgMax()),
    "merge_rearrangements": then(MAP, TO_HWC, ops.Transpose((2, 0, 1))),
    "reorder_dense_inputs": then(MAP, TO_HWC, FLATTEN, dense(192, 3)),
    "part_of_chain_as_layer": then(
        MAP, ops.Reshape((2, 2, 48)), ops.Transpose((1, 0, 2)), ops.Reshape((4, 6, 8))
    ),
    "depth_to_space_as_deconvolution": then(
        MAP, ops.Reshape((2, 2, 6, 8)), ops.Transpose((2, 0, 3, 1)), ops.Reshape((1, 12, 16))
    ),
    "gather_curve": then((MAP, then(MAP, ops.HostOnly("sigmoid"))), PRODUCT),
    "broadcast_as_copies": then((MAP, then(MAP, ops.GlobalPool())), ops.HostOnly("product")),
    "scale_after_product": then((MAP, then(RECTIFIED, ops.Affine.of(4, 1 / 6))), PRODUCT),
    "repeat_pixel": then(MAP, ops.GlobalPool(), ops.Resize(np.zeros(14), np.zeros(3))),
    "rescale_product": then((MAP, RECTIFIED), PRODUCT),
    "signed_factor_first": then((RECTIFIED, MAP), PRODUCT),
    "curve_on_map": then(MAP, FLATTEN, ops.Curve(TANH)),
    "curve_as_ramps": then(MAP, ops.Curve(TANH)),
    "widen_curve": then(VECTOR, dense(4, 5), ops.Curve(TANH, ramps=4)),
    "split_curve": then(source(400, 1, 2), ops.Curve(TANH, ramps=4)),
    "rectifier_as_affine": then(MAP, conv(4, 4, square(3)), ops.Clip(0, 6)),
    "clip_as_affine": then(MAP, ops.Clip(-0.5, 1), ops.Clip(-np.inf, 0.7), ops.Clip(-0.2)),
    "pointwise_depthwise_as_affine": then(MAP, conv(4, 4, groups=4)),
    "fuse_activation": then(MAP, conv(4, 4), RELU),
    "fold_into_convolution": then(MAP, conv(4, 4), SHIFT),
    "fold_into_dense_or_affine": then(VECTOR, dense(4, 4), SHIFT),
    "hoist_affine": then(MAP, conv(4, 4), ops.Pool(square(2, 2)), RELU),
    "fold_forward": then(MAP, SHIFT, conv(4, 2, square(3))),
    "fold_selection": then(MAP, ops.Conv.selecting(np.array([2, 0, 3, 1]), 4), conv(4, 2)),
    "mean_as_channel": then(PIXELS, SHIFT, conv(4, 2, square(3, pad=1))),
    "convolution_as_dense": then(MAP, conv(4, 3, Window((6, 8))), ops.Reshape((3,))),
    "dense_as_convolution": then(MAP, FLATTEN, dense(192, 3), ops.Reshape((3, 1, 1))),
    "flat_prelu_as_dense": then(VECTOR, ops.Affine.of(4, slopes=[0.1, 0, -1, 2])),
    "flat_affine_as_dense": then(VECTOR, SHIFT),
    "fold_sparse_dense": then(VECTOR, ops.Dense.of(np.diag([1, 2, 3, 4]), normal(4)), dense(4, 3)),
    "embed_deconvolution": then(MAP, ops.Deconv(normal(4, 1, 2, 2), groups=4, window=square(2, 2))),
    "deconvolution_as_convolution": then(MAP, ops.Deconv(normal(2, 4, 3, 3), window=square(3, 2))),
    "resize_as_filter": then(MAP, ops.Resize(np.arange(24) // 4, np.arange(32) // 4)),
    "resize_with_edges": then(MAP, resize(ops.Grid.HALF_PIXEL, 2)),
    "approximate_resize": then(MAP, resize(ops.Grid.ALIGN_CORNERS, 2)),
    "split_stride": then(LARGE, conv(2, 3, square(3, 4))),
    "write_out_dilation": then(LARGE, conv(2, 3, square(3, dilation=3))),
    "split_wide_kernel": then(LARGE, conv(2, 3, square(11, pad=5))),
    "centre_window": then(MAP, conv(4, 2, UNEVEN)),
    "centre_even_kernel": then(MAP, conv(4, 2, square(2, 2))),
    "odd_kernel": then(MAP, conv(4, 2, square(4, 2, 1))),
    "square_kernel": then(MAP, conv(4, 2, UNEVEN)),
    "even_out_padding": then(
        LARGE, conv(2, 3, Window((7, 7), (2, 2), before=(2, 2), after=(3, 3)))
    ),
    "peel_padding": then(MAP, conv(4, 2, square(3, pad=6))),
    "pad_as_convolution": then(MAP, ops.Pad((6, -4), (0, 2))),
    "halve_first": then(LARGE, ops.Pool(square(4, 4))),
    "split_pool_stride": then(LARGE, ops.Pool(square(3, 4))),
    "split_wide_max": then(LARGE, ops.Pool(square(13, pad=6))),
    "shrink_global_pool": then(source(2, 65, 70), ops.GlobalPool()),
    "split_outputs": then(MAP, conv(4, 1300)),
    "split_inputs": then(source(1300, 1, 2), conv(1300, 3)),
    "slice_of_concat": then((MAP, RECTIFIED), ops.Concat(), ops.Slice(4, 8)),
    "partial_slice_as_selection": then(MAP, ops.Slice(1, 3)),
    "double_single_channel": then(source(1, 3, 5), conv(1, 2)),
    "align_dense_input": then(VECTOR, dense(4, 5), dense(5, 3)),
    "split_wide_concat": then(PARTS, ops.Concat()),
    "split_wide_eltwise": then((MAP, RECTIFIED, then(MAP, SHIFT)), ops.Eltwise()),
    "fuse_pooling": then(MAP, conv(4, 2), ops.Pool(square(2, 2))),
    "average_as_convolution": then(MAP, ops.Pool(square(3, pad=1), average=True)),
    "fold_edge_scale": then(MAP, EDGES, FLATTEN, dense(192, 3)),
    "edge_scale_as_convolution": then(MAP, EDGES),
    "drop_edge_scale": then(MAP, conv(4, 2), EDGES),
    "correct_global_average": then(source(2, 46, 46), ops.GlobalPool()),
    "rescale_concatenated_input": then((MAP, then(MAP, conv(4, 2))), ops.Concat()),
    "sign_concat_inputs": then((MAP, RECTIFIED), ops.Concat()),
    "sign_eltwise_inputs": then((MAP, RECTIFIED), ops.Eltwise()),
    "max_pool_in_steps": then(MAP, ops.Pool(square(5, pad=2))),
    "flatten_global_pooling": then(MAP, ops.GlobalPool(), ops.Reshape((4,))),
    "drop_idle_relu": then((RECTIFIED, RECTIFIED), ops.Eltwise(activation=ops.Activation.RELU)),
    "merge_narrow_groups": then(source(16, 3, 5), conv(16, 16, groups=8)),
    "whole_chain_as_layer": then(
        (gather(MAP, [0, 2, 4], 1), gather(MAP, [1, 3, 5], 1)), ops.Concat()
    ),
    "merge_lowest_pad": then(host_pad(MAP, "constant", -np.inf), ops.Pool(square(3, 2))),
    "spelled_softmax": spelled_softmax(MAP),
    "sink_input_affine": host_pad(then(PIXELS, SHIFT), "reflect"),
    "merge_branches": then(
        (then(MAP, SHIFT), then(MAP, conv(4, 4, square(3, pad=1)))), ops.Eltwise()
    ),
    "drop_idle_stride": then(source(2, 3, 4), conv(2, 3, square(3, 3))),
    "extend_earlier_concat": then(
        (then(PARTS[:16], ops.Concat()), then(PARTS, ops.Concat())), ops.Concat()
    ),
    "narrow_before_average": then(
        source(400, 3, 4), ops.Pool(square(3, pad=1), average=True), conv(400, 2)
    ),
    "fold_selection_backward": then(MAP, conv(4, 4), ops.Conv.selecting(np.array([2, -1, 0]), 4)),
    "give_bias": then(MAP, ops.Conv(normal(2, 4, 1, 1))),
}


def test_every_rule_has_a_phase_and_an_example():
    assert {rule for phase in PHASES for rule in phase.rules} == set(RULES.values())
    assert set(EXAMPLES) == set(RULES)
    assert len({phase.name for phase in PHASES if phase.reason}) == len(PHASES)


@pytest.mark.parametrize("name", RULES)
def test_a_rule_says_what_it_does_and_keeps_the_function(name):
    rule, before = RULES[name], graph_of(EXAMPLES[name])
    frames = frames_for(before)

    after, _ = rewrite(before, [rule], frames=Frames(before, lambda: [frames]))

    assert re.search(r"Before: .+After: ", rule.apply.__doc__, re.DOTALL)
    assert after.nodes != before.nodes
    if rule.exact:
        assert_close(after.run(*frames)[0], before.run(*frames)[0])
    else:  # even on noise, which is the worst case for them
        assert sqnr(after.run(*frames)[0], before.run(*frames)[0]) > 8
