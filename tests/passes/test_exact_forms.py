"""Layers that the device lacks, in every spelling, reach it exactly and in few records."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.common import assert_close
from support.graphs import (
    conv,
    frames_for,
    gather,
    graph_of,
    host_pad,
    kinds,
    legal,
    source,
    square,
    then,
)
from tidl_importer.ir import ops
from tidl_importer.passes.schedule import Options, canonicalise, legalise
from tidl_runtime.windows import Window

SHIFT = ops.Affine.of(3, [1, -2, 0.5], [1, 2, -3])


def same_function(node, rewrite):
    before = graph_of(node)
    after, _ = rewrite(before, Options(exact_only=True))
    assert_close(after.run(*frames_for(before))[0], before.run(*frames_for(before))[0])
    return after


def strided(x, top, left, step=2):
    rows = gather(x, range(top, x.shape[1], step), 1)
    return gather(rows, range(left, x.shape[2], step), 2)


def resized(x, grid, rounding, size):
    positions = (rounding(grid.positions(n, m)) for n, m in zip(x.shape[1:], size, strict=True))
    return then(x, ops.Resize(*positions))


def test_focus_and_its_convolution_are_one_layer():
    x = source(3, 8, 12)
    parts = tuple(strided(x, top, left) for left in (0, 1) for top in (0, 1))
    (node,) = legal(then(parts, ops.Concat(), conv(12, 8, square(3, pad=1)))).nodes[1:]
    assert (node.op.window.stride, node.op.inputs) == ((2, 2), 3)


@given(st.integers(0, 5), st.integers(0, 5), st.integers(2, 4), st.integers(7, 12))
def test_any_strided_slice(top, left, step, height):
    legal(strided(source(2, height, 13), top, left, step))


def test_a_shuffle_that_is_split_costs_one_layer():
    x = then(source(8, 3, 5), ops.Reshape((4, 2, 15)), ops.Transpose((1, 0, 2)))
    x = then(x, ops.Reshape((2, 1, 4, 3, 5)))
    even, odd = (then(x, ops.Slice(i, i + 1), ops.Reshape((4, 3, 5))) for i in (0, 1))
    graph = legal(then((even, then(odd, conv(4, 4))), ops.Concat()))
    assert sorted(kinds(graph).split())[-3:] == ["Concat", "Conv", "Conv"]


def test_upsampling_spelt_with_tiles_and_channels_last():
    x = then(source(3, 4, 5), ops.Transpose((1, 2, 0)), ops.Reshape((4, 1, 5, 1, 3)))
    tile = ops.HostOnly("tile", {"repeats": [1, 2, 1, 2, 1]}, (4, 2, 5, 2, 3))
    assert kinds(legal(then(x, tile, ops.Reshape((8, 10, 3))))) == "Deconv"


def test_a_tiled_map_is_not_taken_for_an_upsampled_one():
    tile = ops.HostOnly("tile", {"repeats": [1, 2, 2]}, (3, 8, 10))
    assert kinds(legalise(graph_of(then(source(3, 4, 5), tile)))[0]) == "HostOnly"


@pytest.mark.parametrize("size", [(24, 32), (48, 64), (6, 8), (3, 4), (4, 4), (24, 16), (12, 8)])
@pytest.mark.parametrize("rounding", [np.asarray, np.floor, np.ceil])
@pytest.mark.parametrize("grid", [ops.Grid.HALF_PIXEL, ops.Grid.ASYMMETRIC])
def test_resizing_on_a_grid_that_repeats(grid, rounding, size):
    legal(resized(source(2, 12, 16), grid, rounding, size))


@pytest.mark.parametrize(("start", "end"), [(9, 17), (5, 33), (17, 9), (1, 13)])
def test_aligned_corners_between_odd_sizes(start, end):
    legal(resized(source(2, start, start), ops.Grid.ALIGN_CORNERS, np.asarray, (end, end)))


@given(*[st.integers(1, 20)] * 4, st.sampled_from(ops.Grid), st.sampled_from([np.asarray, np.rint]))
def test_any_other_resize_is_exact_or_left_alone(height, width, rows, columns, grid, rounding):
    x = then(source(2, height, width), conv(2, 2))
    same_function(resized(x, grid, rounding, (rows, columns)), legalise)


def test_halving_is_fused_into_the_convolution_before():
    x = then(source(2, 6, 8), conv(2, 3))
    assert kinds(legal(resized(x, ops.Grid.HALF_PIXEL, np.asarray, (3, 4)))) == "Conv"


@pytest.mark.parametrize(("value", "expected"), [(-np.inf, "Pool"), (-1, "HostOnly Pool")])
def test_only_padding_that_cannot_win_joins_max_pooling(value, expected):
    node = then(host_pad(source(2, 5, 6), "constant", value), ops.Pool(square(3, 2)))
    assert kinds(same_function(node, legalise)) == expected


@pytest.mark.parametrize("mode", ["reflect", "edge", "constant"])
def test_the_host_pads_plain_pixels_unless_it_adds_a_constant(mode):
    node = then(host_pad(then(source(3, 5, 6, signed=False), SHIFT), mode, 2), conv(3, 4))
    first = same_function(node, canonicalise).nodes[1]
    assert isinstance(first.op, ops.HostOnly) == (mode != "constant")


@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize("window", [square(3, pad=1), square(3, pad=2, dilation=2), square(1)])
def test_linear_branches_become_one_convolution(window, groups):
    x = source(3, 5, 6)
    total = then((then(x, conv(3, 3, groups=groups)), then(x, SHIFT)), ops.Eltwise())
    total = then((total, then(x, conv(3, 3, window, groups))), ops.Eltwise(), ops.Clip())
    assert kinds(legal(total)) == "Conv"


def test_branches_with_an_activation_stay_apart():
    x = source(3, 5, 6)
    rectified = replace(conv(3, 3), activation=ops.Activation.RELU)
    assert "Eltwise" in kinds(legal(then((then(x, rectified), then(x, SHIFT)), ops.Eltwise())))


@pytest.mark.parametrize(
    ("size", "window"), [((3, 3), square(3, 3)), ((1, 9), Window((1, 3), (1, 2)))]
)
def test_a_stride_that_is_never_taken_costs_no_layer(size, window):
    assert kinds(legal(then(source(2, *size), conv(2, 3, window)))) == "Conv"


def test_padded_channels_cost_nothing_before_a_convolution():
    padding = ops.Conv.selecting(np.arange(-1, 5), 3)
    assert kinds(legal(then(source(3, 4, 5), padding, conv(6, 2, square(3))))) == "Conv"


def test_a_wide_average_that_leaves_out_its_padding_is_exact():
    average = ops.Pool(square(3, pad=1), average=True)
    graph = legal(then(source(400, 4, 5), average, conv(400, 8), ops.Clip()))
    assert "Affine" not in kinds(graph)


def test_a_concat_that_keeps_growing_takes_one_record_a_step():
    parts = [source(2, 2, 3)]
    for _ in range(20):
        joined = then(tuple(parts), ops.Concat())
        parts.append(then(joined, conv(joined.channels, 2), ops.Affine.of(2, 0.1)))
    assert kinds(legal(parts[-1])).count("Concat") == 19


def random_move(x, random):
    axis = int(random.integers(len(x.shape)))
    length, head, tail = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    start = int(random.integers(length))
    match random.choice(["turn", "split", "join", "slice", "step", "repeat", "concat"]):
        case "turn":
            return then(x, ops.Transpose(tuple(map(int, random.permutation(len(x.shape))))))
        case "split" if length % 2 == 0:
            return then(x, ops.Reshape((*head, *random.permutation([2, length // 2]), *tail)))
        case "join" if len(x.shape) > 3 and tail:
            return then(x, ops.Reshape((*head, length * tail[0], *tail[1:])))
        case "slice":
            return then(x, ops.Slice(start, length, axis))
        case "repeat":
            return gather(x, np.arange(length).repeat(2), axis)
        case "concat":
            return then((x, gather(x, range(length)[::-1], axis)), ops.Concat(axis))
    return gather(x, range(start % 3, length, 2), axis)


def test_any_chain_that_moves_values_keeps_them():
    random, replaced = np.random.default_rng(0), 0
    for _ in range(300):
        x = then(source(2, *map(int, random.choice([1, 4, 6], 2))), conv(2, 4))
        for _ in range(random.integers(1, 5)):
            x = random_move(x, random)
        after = same_function(x, legalise)
        replaced += "HostOnly" in kinds(graph_of(x)) and "HostOnly" not in kinds(after)
    assert replaced > 50
