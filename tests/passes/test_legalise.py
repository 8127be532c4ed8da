"""Each rewrite keeps the float function, and leaves a graph that fits."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from support.caffe_net import CaffeNet
from support.common import pictures, simulated, sqnr
from support.graphs import conv, dense, graph_of, kinds, legal, normal, source, then
from support.onnx_net import OnnxNet
from tidl_importer import import_model
from tidl_importer.ir import ops
from tidl_importer.passes.schedule import Options, canonicalise, legalise
from tidl_proto.net import LayerType, Layout
from tidl_runtime.windows import Window


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(
    pairs(1, 13),
    pairs(1, 4),
    pairs(1, 6),
    pairs(0, 9),
    pairs(0, 9),
    pairs(5, 30),
    st.sampled_from([1, 2]),
    st.booleans(),
)
def test_any_convolution_window(kernel, stride, dilation, before, after, size, groups, centred):
    window = Window(kernel, stride, dilation if max(kernel) < 4 else (1, 1), before, after)
    assume(min(window.output(size)) > 0)
    legal(
        then(source(2, *size), conv(2, 4, window, groups)),
        Options(layout=None if centred else Layout.OLDER),
    )


@given(
    pairs(1, 13),
    pairs(1, 4),
    pairs(13, 24),
    st.booleans(),
    st.sampled_from(["valid", "same", "ceil"]),
)
def test_any_pooling_window(kernel, stride, size, average, padding):
    window = Window((min(kernel[0], 5), min(kernel[1], 5)) if average else kernel, stride)
    window = {"valid": window, "same": window.same(size), "ceil": window.rounded_up(size)}[padding]
    legal(then(source(2, *size), ops.Pool(window, average)))


@given(
    st.integers(1, 8),
    st.sampled_from([1, 2, 4]),
    st.integers(0, 3),
    pairs(3, 7),
    st.sampled_from([1, 2]),
)
def test_any_deconvolution(kernel, stride, pad, size, groups):
    assume(2 * pad < kernel)
    window = Window((kernel, kernel), (stride, stride), before=(pad, pad), after=(pad, pad))
    legal(
        then(
            source(2, *size),
            ops.Deconv(
                normal(2, 2 // groups, kernel, kernel), normal(2), groups=groups, window=window
            ),
        )
    )


@given(pairs(-9, 12), pairs(-9, 12))
def test_any_padding_or_cropping(before, after):
    legal(then(source(2, 19, 20), conv(2, 2), ops.Pad(before, after)))


@pytest.mark.parametrize("factor", [2, 4, 8])
@pytest.mark.parametrize("grid", [ops.Grid.HALF_PIXEL, ops.Grid.ASYMMETRIC])
def test_bilinear_upsampling_is_exact_at_the_edges_too(grid, factor):
    legal(
        then(
            source(2, 3, 5),
            ops.Resize(grid.positions(3, 3 * factor), grid.positions(5, 5 * factor)),
        )
    )


def test_tensorflow_padding_becomes_a_form_that_ti_s_nets_hold():
    window = Window((3, 3), (2, 2), after=(1, 1))
    (node,) = legal(then(source(2, 8, 8), conv(2, 2, window))).nodes[1:]
    assert (node.op.window, node.op.centred) == (window, True)
    beside_caffe_s = conv(2, 2, Window((3, 3), (2, 2), before=(1, 1), after=(1, 1)))
    node = legal(then(source(2, 8, 8), conv(2, 2, window), beside_caffe_s)).nodes[1]
    assert node.op.window == Window((5, 5), (2, 2), before=(2, 2), after=(2, 2))


def test_hidden_width_is_padded_and_the_last_is_not():
    graph = legal(then(source(16, 1, 1), ops.Reshape((16,)), dense(16, 5), ops.Clip(), dense(5, 3)))
    assert [node.shape for node in graph.nodes[2:]] == [(8,), (3,)]


@pytest.mark.parametrize(
    "first", [conv(3, 5), ops.Pool(Window((1, 1))), ops.GlobalPool(), conv(3, 3, groups=3)]
)
def test_a_flattened_map_is_padded_to_a_multiple_of_8(first):
    x = then(source(3, 3, 5), first)
    legal(then(x, ops.flatten(x.shape), dense(x.size, 2)))


@pytest.mark.parametrize(("count", "concats"), [(16, 1), (17, 2), (31, 2), (32, 3)])
def test_wide_concat_is_nested_until_it_fits(count, concats):
    x = source(2, 3, 5)
    graph = legal(then(tuple(then(x, conv(2, 1 + i)) for i in range(count)), ops.Concat()))
    assert kinds(graph).count("Concat") == concats
    assert max(len(node.inputs) for node in graph.nodes) <= 16


def test_eltwise_with_coefficients_and_many_inputs():
    x = source(2, 3, 5)
    branches = tuple(then(x, conv(2, k), ops.Clip(), conv(k, 2)) for k in (2, 3, 5))
    graph = legal(then(branches, ops.Eltwise(coefficients=(2, -1, 0.5)), ops.Clip()))
    assert kinds(graph) == "Conv Conv Conv Conv Conv Conv Eltwise Eltwise"


def test_concat_of_mixed_signs():
    x = source(2, 3, 5)
    joined = legal(
        then((then(x, conv(2, 3), ops.Clip()), then(x, conv(2, 2))), ops.Concat())
    ).nodes[-1]
    assert [part.signed for part in joined.inputs] == [True, True]


SHIFT = ops.Affine.of(4, [1, -2, 3, 0.5], [1, 2, -3, 0])
PADDED = Window((3, 3), before=(1, 1), after=(1, 1))
HALVE = ops.Pool(Window((2, 2), (2, 2)))


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([conv(4, 4), SHIFT, SHIFT, ops.Clip(), HALVE], "Conv"),
        ([conv(4, 4), HALVE, ops.Clip()], "Conv"),
        ([conv(4, 4), ops.Clip(), SHIFT], "Conv Affine"),
        ([conv(4, 4), ops.Pool(HALVE.window, average=True), ops.Clip()], "Conv Affine"),
        ([conv(4, 4), ops.Clip(), SHIFT, conv(4, 4)], "Conv Conv"),
        ([conv(4, 4), ops.Clip(), SHIFT, conv(4, 4, PADDED)], "Conv Affine Conv"),
        ([SHIFT, ops.Reshape((96,)), dense(96, 4), SHIFT], "Reshape Dense"),
        (
            [SHIFT, ops.GlobalPool(), ops.Reshape((4,)), dense(4, 3)],
            "GlobalPool Conv Reshape Dense",
        ),
        (
            [conv(4, 4), ops.GlobalPool(), conv(4, 3), ops.Softmax()],
            "Conv GlobalPool Dense Softmax",
        ),
        (
            [
                ops.Reshape((96,)),
                dense(96, 4),
                ops.Affine.of(4, slopes=[0.1, 0, -1, 2]),
                dense(4, 2),
            ],
            "Reshape Dense Dense",
        ),
        ([ops.Transpose((1, 2, 0)), ops.Reshape((96,)), dense(96, 4)], "Reshape Dense"),
        (
            [
                ops.Reshape((2, 2, 4, 6)),
                ops.Transpose((1, 0, 2, 3)),
                ops.Reshape((4, 4, 6)),
                conv(4, 2),
            ],
            "Conv",
        ),
        ([conv(4, 4), ops.Clip(), ops.Clip(-np.inf, 6), ops.Clip()], "Conv"),
        ([conv(4, 4), ops.Clip(-1, 2), conv(4, 4)], "Conv Conv"),
        ([ops.Reshape((96,)), dense(96, 4), ops.Reshape((4, 1, 1)), conv(4, 2)], "Conv Conv"),
    ],
)
def test_what_is_folded_and_what_must_not_be(steps, expected):
    assert kinds(legal(then(source(4, 4, 6), *steps))) == expected


def test_batch_norm_folding_can_be_turned_off():
    assert (
        kinds(legal(then(source(4, 4, 6), conv(4, 4), SHIFT), Options(fold_batch_norm=False)))
        == "Conv Affine"
    )


@pytest.mark.parametrize(
    "steps",
    [
        [conv(2, 2600), ops.Clip(), conv(2600, 3)],
        [conv(2, 1300), conv(1300, 1300, groups=1300)],
        [conv(2, 1300), ops.Clip(), ops.Slice(5, 900)],
        [conv(2, 1100), ops.Clip(), ops.Reshape((4400,)), dense(4400, 3)],
        [ops.Reshape((8,)), dense(8, 4100), ops.Clip(), dense(4100, 3)],
    ],
)
def test_too_many_channels_or_nodes_are_split(steps):
    for node in legal(then(source(2, 2, 2), *steps)).nodes:
        if isinstance(node.op, ops.Weighted):
            assert max(node.op.inputs, node.op.outputs) <= (
                4096 if isinstance(node.op, ops.Dense) else 1280
            )
            assert node.op.groups <= 1024


@pytest.mark.parametrize("size", [(65, 67), (130, 70)])
@pytest.mark.parametrize("average", [True, False])
def test_global_pooling_of_a_large_map(size, average):
    graph = legal(then(source(2, *size), ops.GlobalPool(average)))
    assert all(n.input.size <= 2 * 4096 for n in graph.nodes if isinstance(n.op, ops.GlobalPool))


@pytest.mark.parametrize("before", ["convolution", "sum", "nothing"])
def test_an_output_after_a_global_average_has_its_true_scale(before):
    net = CaffeNet((2, 46, 46))  # the device's average of a 46x46 map is only half the mean
    if before != "nothing":
        net.conv(2, 2, 1)
    if before == "sum":
        net.add("Eltwise", bottom=["data", net.top])
    net.add("Pooling", "pooling_param { pool: AVE global_pooling: true }")
    import_model(net.config(inScale=1))
    frames = pictures(4, net.shape)
    assert sqnr(simulated(frames)[0], net.opencv(frames)) > 35


def test_crop_is_never_emitted():
    net = CaffeNet((3, 16, 16))
    net.add(
        "Crop",
        "crop_param { offset: 5 }",
        bottom=[net.conv(3, 4, 1), net.conv(3, 4, 7, bottom="data")],
    )
    assert LayerType.Crop not in {
        record.type for record in import_model(net.config()).binaries.quantised.net.records
    }


def test_an_inexact_rewrite_is_measured_and_reported(tidl):
    net = OnnxNet((3, 12, 12))
    net.add(
        "Resize",
        ...,
        "",
        [1.0, 1, 2, 2],
        mode="linear",
        coordinate_transformation_mode="align_corners",
    )
    ran = tidl("import", net.config())
    assert "(not exact)" in ran.out
    assert "measured in float" in ran.out


def test_canonicalising_first_changes_nothing():
    steps = [SHIFT, conv(4, 4, PADDED), SHIFT, ops.Clip(0, 6), HALVE, ops.Clip(-1, 2), conv(4, 4)]
    graph = graph_of(then(source(4, 4, 6), *steps))
    canonical, _ = canonicalise(graph.map(lambda old, node: replace(node, equals=old)))
    assert canonical.nodes[-1].equals is graph.nodes[-1]
    assert len(canonical.nodes) < len(graph.nodes)
    assert kinds(legalise(canonical)[0]) == kinds(legalise(graph)[0])


def test_exact_only_leaves_what_it_would_have_to_approximate():
    rows = ops.Grid.ALIGN_CORNERS.positions(6, 12)
    graph = graph_of(then(source(2, 6, 6), ops.Resize(rows, rows)))
    assert not all(entry.exact for entry in legalise(graph)[1])
    assert kinds(legalise(graph, Options(exact_only=True))[0]) == "Resize"


def test_unlimited_keeps_the_forms_that_cost_records():
    average = ops.Pool(PADDED, average=True)
    graph = graph_of(then(source(2, 6, 6), *[average] * 140))
    assert not all(entry.exact for entry in legalise(graph)[1])
    assert all(entry.exact for entry in legalise(graph, Options(unlimited=True))[1])
