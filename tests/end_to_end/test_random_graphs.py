"""Random small graphs of every supported layer, imported and held to independent runtimes."""

import os
from functools import partial

import numpy as np
import pytest

from support.caffe_net import CaffeNet
from support.common import assert_close, pictures, simulated, sqnr
from support.onnx_net import OnnxNet
from tidl_importer import compare, import_model, run_model
from tidl_importer.compiler import binaries
from tidl_importer.compiler.placement import layers_and_later

SEEDS = range(int(os.environ.get("TIDL_RANDOM_GRAPHS", 60)))


def random_caffe_layer(net, random):
    pick = partial(choose, random)

    x, (channels, *size) = net.top, net.graph().outputs[0].node.shape if net.weights else net.shape
    small, outputs = min(size), pick(1, 2, 3, 5, 8)
    kind = pick(
        *[
            "conv",
            "conv",
            "depthwise",
            "deconv",
            "relu",
            "leaky",
            "prelu",
            "norm",
            "power",
            "pool",
            "pool",
            "eltwise",
            "concat",
            "slice",
            "crop",
            "dropout",
        ]
    )
    if kind in ("conv", "depthwise"):
        dilation = pick(1, 1, 2, 3)
        kernel = tuple(pick(*(k for k in (1, 2, 3, 5) if (k - 1) * dilation < small)) for _ in "hw")
        pads = [pick(0, k // 2) for k in kernel]
        more = (
            f"pad_h: {pads[0]} pad_w: {pads[1]} stride: {pick(1, 1, 2, 3, 4) if small > 7 else 1}"
            f" dilation: {dilation}"
        )
        groups = channels if kind == "depthwise" else 1
        net.conv(channels, outputs if groups == 1 else channels, kernel, more, groups)
    elif kind == "deconv" and max(size) < 20:
        groups, kernel = pick(1, channels), pick(2, 3, 4)
        more = f"stride: 2 pad: {pick(0, 1) if kernel > 2 else 0}"
        net.conv(
            channels, channels if groups > 1 else outputs, kernel, more, groups, "Deconvolution"
        )
    elif kind in ("relu", "leaky"):
        net.add("ReLU", f"relu_param {{ negative_slope: {0.25 * (kind == 'leaky')} }}")
    elif kind == "prelu" and channels > 1:
        net.add("PReLU", blobs=[random.uniform(-0.3, 0.8, channels)])
    elif kind == "norm":
        net.add("BatchNorm", blobs=[net.normal(channels), random.uniform(1, 4, channels), [2]])
        net.add(
            "Scale",
            "scale_param { bias_term: true }",
            [random.choice([-1, 0.7, 1.5], channels), net.normal(channels, fan_in=9)],
        )
    elif kind == "power":
        net.add("Power", f"power_param {{ scale: {pick(-2, 0.5, 3)} shift: {pick(0, 0.3)} }}")
    elif kind == "pool" and small > 3:
        kernel, stride = pick((2, 2), (3, 2), (3, 1), (2, 1), (3, 3), (4, 4))
        net.add(
            "Pooling",
            "pooling_param"
            f" {{ pool: {pick('MAX', 'AVE')} kernel_size: {kernel} stride: {stride}"
            f" pad: {pick(0, kernel == 3) * 1} }}",
        )
    elif kind in ("eltwise", "concat"):
        branches = [x]
        for _ in range(pick(1, 1, 2)):
            net.conv(channels, channels if kind == "eltwise" else outputs, 1, bottom=x)
            branches.append(net.add("ReLU") if pick(0, 1) else net.top)
        coefficients = " ".join(f"coeff: {pick(1, -1, 0.5)}" for _ in branches)
        parameters = f"eltwise_param {{ {pick('operation: MAX', '', coefficients)} }}"
        net.add(kind.capitalize(), parameters * (kind == "eltwise"), bottom=branches)
    elif kind == "slice" and channels > 1:
        point, tops = random.integers(1, channels), [f"{x}_a", f"{x}_b"]
        net.add("Slice", f"slice_param {{ slice_point: {point} }}", tops=tops)
        net.add("Concat", bottom=[tops[1], net.conv(point, outputs, 1)])
    elif kind == "crop" and small > 4:
        smaller = net.conv(channels, channels, pick(2, 3, 4))
        cropped = net.add(
            "Crop", f"crop_param {{ axis: 2 offset: {pick(0, 1)} offset: 1 }}", bottom=[x, smaller]
        )
        net.add("Eltwise", bottom=[cropped, smaller])
    else:
        net.add("Dropout")


@pytest.mark.parametrize("seed", SEEDS)
def test_random_caffe_net_matches_opencv(seed):
    random = np.random.default_rng(seed)
    net = CaffeNet((random.integers(1, 4), *random.integers(9, 18, 2)), seed)
    net.add("Power", "power_param { shift: -0.5 }") if seed % 3 else net.conv(net.shape[0], 4)
    for _ in range(random.integers(2, 7)):
        random_caffe_layer(net, random)
    if seed % 2:
        if seed % 4 == 1:
            net.add(
                "Pooling",
                f"pooling_param {{ pool: {('AVE', 'MAX')[seed % 8 > 4]} global_pooling: true }}",
            )
        net.dense(net.graph().outputs[0].node.size, 13)
        net.add(*[("ReLU",), ("PReLU", "", [random.uniform(0, 0.5, 13)])][seed % 3 == 0])
        net.dense(13, 6)
    check_import(net, net.opencv, seed)


def random_onnx_layer(net, random):
    pick = partial(choose, random)

    x, (channels, *size) = net.top, net.graph().outputs[0].node.shape
    kind = pick(
        *[
            "conv",
            "wide",
            "pool",
            "pad",
            "resize",
            "clip",
            "transposed",
            "shuffle",
            "depth",
            "slice",
            "minimum",
        ]
    )
    if kind in ("conv", "wide"):
        kernel = [pick(1, 2, 3, 4, 7) if kind == "conv" else pick(3, 9, 11, 13) for _ in "hw"]
        strides = [pick(1, 2, 3, 4)] * 2 if min(size) > 7 else [1, pick(1, 2)]
        uneven = {"pads": [pick(k // 2, k - 1) for k in kernel * 2]}
        net.conv(
            channels,
            pick(1, 4, 8),
            kernel,
            strides=strides,
            **pick(uneven, {"auto_pad": "SAME_UPPER"}),
        )
    elif kind == "pool" and min(size) > 4:
        kernel, stride = pick((2, 2), (3, 2), (3, 1), (5, 1), (4, 2), (4, 4))
        padding = pick({"auto_pad": "SAME_UPPER"}, {"pads": [1] * 4}, {"ceil_mode": 1})
        kind = pick("MaxPool", "AveragePool")
        net.add(kind, kernel_shape=[kernel] * 2, strides=[stride] * 2, **padding)
    elif kind == "pad" and min(size) > 4:
        top, left, bottom, right = random.integers(-2, 7, 4)
        net.add("Pad", x, [0, 0, top, left, 0, pick(0, 0, 2), bottom, right])
    elif kind == "resize" and max(size) < 16:
        mode, grid = pick(
            ("nearest", "asymmetric"), ("linear", "half_pixel"), ("linear", "asymmetric")
        )
        net.add(
            "Resize",
            x,
            "",
            [1.0, 1, *[pick(2, 4)] * 2],
            mode=mode,
            coordinate_transformation_mode=grid,
            nearest_mode="floor",
        )
    elif kind == "transposed" and max(size) < 16:
        kernel, stride = pick((2, 2), (3, 2), (5, 2), (3, 1), (8, 4))
        pad = pick(0, (kernel - 1) // 2)
        weights = net.normal(channels, 4, kernel, kernel) * stride
        net.add(
            "ConvTranspose",
            x,
            weights,
            strides=[stride] * 2,
            pads=[pad] * 4,
            output_padding=[pick(0, stride - 1)] * 2,
        )
    elif kind == "shuffle" and channels % 2 == 0:
        net.add("Reshape", x, [1, 2, channels // 2, *size])
        net.add("Transpose", perm=[0, 2, 1, 3, 4])
        net.add("Reshape", ..., [1, channels, *size])
    elif kind == "depth" and channels % 4 == 0 and max(size) < 16:
        net.add("DepthToSpace", blocksize=2, mode=pick("DCR", "CRD"))
    elif kind == "depth" and size[0] % 2 == size[1] % 2 == 0:
        net.add("SpaceToDepth", blocksize=2)
    elif kind == "slice" and min(channels, *size) > 2:
        net.add("Slice", x, [1, 1], [-1, 99], [1, pick(2, 3)])
    elif kind == "minimum":
        net.add(pick("Min", "Sub"), x, net.conv(channels, channels, (1, 1)))
    else:
        net.conv(channels, 4, (1, 1))
        net.add("Clip", ..., *pick((0.0, 6.0), (-0.5, 0.5), (0.0, 1.0)))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_onnx_net_matches_onnx_runtime(seed):
    random = np.random.default_rng(seed)
    net = OnnxNet(tuple(map(int, (random.integers(1, 4), *random.integers(8, 15, 2)))), seed)
    net.add("Sub", ..., 0.5)
    for _ in range(random.integers(1, 5)):
        random_onnx_layer(net, random)
    check_import(net, net.runtime, seed)


def choose(random, *choices):
    return choices[random.integers(len(choices))]


def add_activation(net, random, channels, size):
    x = net.top
    kind = choose(
        random, "HardSwish", "HardSigmoid", "Sigmoid", "Tanh", "Elu", "SiLU", "Mish", "GELU"
    )
    if kind == "SiLU":
        net.add("Mul", x, net.add("Sigmoid"))
    elif kind == "Mish":
        net.add("Mul", x, net.add("Tanh", net.add("Softplus")))
    elif kind == "GELU":
        gate = net.add("Add", net.add("Erf", net.add("Div", x, 2**0.5)), 1.0)
        net.add("Mul", net.add("Mul", x, gate), 0.5)
    else:
        net.add(kind)


def add_gate(net, random, channels, size):
    x, kind = net.top, choose(random, "channels", "places", "values")
    if kind == "channels":
        net.conv(channels, 4, (1, 1), net.add("GlobalAveragePool"))
        net.conv(4, channels, (1, 1), net.add("Relu"))
    else:
        net.conv(channels, 1 if kind == "places" else channels, (1, 1))
    net.add("Mul", x, net.add(choose(random, "Sigmoid", "HardSigmoid")))


def add_picks(net, random, channels, size):
    x, kind = net.top, choose(random, "focus", "strided", "alternate", "padded")
    if kind == "focus" and size[0] % 2 == size[1] % 2 == 0:
        starts = [[0, 0], [1, 0], [0, 1], [1, 1]]
        net.add("Concat", *(net.add("Slice", x, s, size, [2, 3], [2, 2]) for s in starts), axis=1)
    elif kind == "strided" and min(size) > 4:
        net.add("Slice", x, random.integers(0, 3, 2), size, [2, 3], [choose(random, 2, 3)] * 2)
    elif kind == "alternate":
        net.add("Transpose", net.add("Reshape", x, [1, channels // 2, 2, -1]), perm=[0, 2, 1, 3])
        net.add("Reshape", net.add("Gather", ..., choose(random, 0, 1), axis=1), [1, -1, *size])
    else:
        net.add("Pad", x, [0, 0, 0, 0, 0, 2, 0, 0])


def add_resampling(net, random, channels, size):
    kind = choose(random, "down", "up", "pool")
    if kind == "pool":
        net.add("Pad", ..., [0, 0, 0, 0, 0, 0, 1, 1], -np.inf)
        net.add("MaxPool", kernel_shape=[2, 2])
        return
    factor = 0.5 if max(size) > 16 or (kind == "down" and min(size) > 3) else 2
    net.add(
        "Resize", ..., "", [1.0, 1, factor, factor],
        mode=choose(random, "linear", "nearest"),
        coordinate_transformation_mode=choose(random, "half_pixel", "asymmetric"),
        nearest_mode=choose(random, "floor", "ceil"),
    )  # fmt: skip


def add_branches(net, random, channels, size):
    x, group = net.top, choose(random, 1, 2, channels)
    wide = net.conv(channels, channels, source=x, group=group, pads=[1] * 4)
    narrow = net.conv(channels, channels, (1, 1), x, choose(random, 1, group))
    scaled = net.add("Mul", x, net.normal(channels).reshape(-1, 1, 1))
    net.add("Relu", net.add("Add", net.add("Add", narrow, scaled), wide))


def add_host_layer(net, random, channels, size):
    kind = choose(random, "pad", "LRN", "Softmax", "resize", "turn", "norm")
    if kind == "pad" and min(size) > 1:
        net.add("Pad", ..., [0, 0, 1, 1] * 2, mode=choose(random, "reflect", "edge"))
    elif kind == "Softmax":
        net.add("Mul", net.add("Softmax", axis=choose(random, 1, 2, 3)), 4.0)
    elif kind == "resize":
        net.add("Resize", ..., "", "", [1, channels, size[0] + 3, size[1] + 2], mode="linear")
    elif kind == "turn":
        net.add("Transpose", perm=[0, 1, 3, 2])
    elif kind == "norm":
        x = net.top
        length = net.add("Sqrt", net.add("ReduceSum", net.add("Mul", x, x), [1]))
        net.add("Div", x, net.add("Add", length, 0.5))
    else:
        net.add("LRN", size=3, alpha=0.5)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_random_model_in_stages_matches_onnx_runtime(seed):
    random = np.random.default_rng(seed)
    net = OnnxNet((3, *map(int, 2 * random.integers(4, 8, 2))), seed)
    net.add("Mul", net.add("Sub", ..., 0.5), 4.0)
    kinds = [add_activation, add_gate, add_picks, add_resampling, add_branches, add_host_layer]
    for step in range(random.integers(2, 5)):
        channels, *size = net.graph().outputs[0].node.shape
        if step or seed % 4:
            net.conv(channels, 8, pads=[1] * 4)
            choose(random, *kinds)(net, random, 8, size)
        else:
            add_host_layer(net, random, channels, size)
    if random.integers(3):
        net.conv(net.graph().outputs[0].node.channels, 5, (1, 1))

    result = import_model(config := net.config(frames=48))

    frames = pictures(4, net.shape, seed=1000 + seed)
    frames.tofile("other.y")
    truth = net.runtime(frames / 255)
    assert_close(result.draft.job.graph.run(frames / 255)[0], truth)
    assert result.ok
    (values,) = run_model(config, "other.y").outputs.values()
    assert values.shape == truth.shape
    assert np.median(list(map(sqnr, values, truth))) > 20


@pytest.mark.parametrize("seed", range(12))
def test_any_last_layers_can_move_to_the_host(seed, monkeypatch):
    random = np.random.default_rng(seed)
    net = OnnxNet((3, 12, 10), seed)
    net.add("Relu", net.conv(3, 32, (7, 7), pads=[3] * 4))
    net.conv(32, 8, pads=[1] * 4)
    kinds, starts = [add_activation, add_gate, add_picks, add_resampling, add_branches], []
    for _ in range(2):
        choose(random, *kinds)(net, random, 8, net.graph().outputs[0].node.shape[1:])
        starts.append(net.conv(net.graph().outputs[0].node.channels, 8, (1, 1)))

    def forced(draft, *_):
        nodes = layers_and_later(draft.whole, {starts[seed % 2]})
        return frozenset(node.sources[0].layer for node in nodes), 0.0

    monkeypatch.setattr(binaries, "choose_tail", forced)
    result = import_model(config := net.config(frames=24))

    frames = pictures(4, net.shape, seed=1000 + seed)
    frames.tofile("other.y")
    assert result.ok
    assert result.manifest.host_tail
    (values,) = run_model(config, "other.y").outputs.values()
    assert np.median(list(map(sqnr, values, net.runtime(frames / 255)))) > 20
    assert compare(config).ok


def test_a_convolution_after_a_host_softmax_is_on_the_device():
    net = OnnxNet()
    net.add("Softmax", axis=1)
    net.conv(3, 8)
    assert import_model(net.config()).ok


def check_import(net, independent, seed):
    result = import_model(net.config(frames=48))
    frames = pictures(4, net.shape, seed=1000 + seed)
    truth = independent(frames / 255)
    assert_close(result.draft.job.graph.run(frames / 255)[0], truth)
    assert result.ok
    if result.inexact or not truth.any():
        return
    assert_close(result.draft.run(frames)[0], truth)
    (output,) = result.draft.lowered.graph.outputs
    values = simulated(frames)[0].reshape(len(frames), *output.node.shape)
    for op in output.view:
        values = op.run(values)
    assert np.median(list(map(sqnr, values, truth))) > 20
