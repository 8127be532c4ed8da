"""What exporters really write is read, and gives the values of the model's own runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnxruntime import quantization

import tidl_importer
from support.caffe_net import CaffeNet
from support.nhwc_nets import TensorFlowNet, TfliteNet, run_tflite
from support.onnx_net import OnnxNet
from tidl_importer.device.limits import violations
from tidl_importer.frontends import load_model
from tidl_importer.frontends.model import InputSize
from tidl_importer.ir import ops
from tidl_importer.passes.schedule import legalise


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def assert_close(ours, theirs, tolerance=1e-4):
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max()


def by_runtime(path, x):
    if path.suffix == ".onnx":
        options = onnxruntime.SessionOptions()
        # Its integer kernels otherwise saturate on processors without VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
        session = onnxruntime.InferenceSession(str(path), options)
        return session.run(None, {session.get_inputs()[0].name: x})[0]
    lite = Interpreter(str(path))
    lite.allocate_tensors()
    lite.set_tensor(lite.get_input_details()[0]["index"], x)
    lite.invoke()
    return lite.get_tensor(lite.get_output_details()[0]["index"])


def assert_fits_the_device(graph):
    assert violations(legalise(graph)[0]) == []


def faults(graph):
    return " ".join(node.fault.cause for node in graph.nodes if node.fault)


PLANAR, INTERLEAVED = (0, 1, 2, 3), (0, 2, 3, 1)


@pytest.mark.parametrize(
    ("name", "picture", "order", "declared"),
    [
        ("ceil_of_constant.onnx", (3, 8, 8), PLANAR, None),
        ("mod_fmod0_attribute.onnx", (3, 8, 8), PLANAR, None),
        ("squeeze_if.onnx", (3, 8, 8), PLANAR, None),
        ("local_function.onnx", (3, 8, 8), PLANAR, None),
        ("dq_int4.onnx", (3, 8, 8), PLANAR, None),
        ("qlinear_conv.onnx", (3, 8, 8), PLANAR, None),
        ("resize_nhwc.onnx", (3, 8, 8), PLANAR, None),
        ("flat_input_784.onnx", (1, 28, 28), PLANAR, (1, 784)),
        ("flat_input_64.onnx", (1, 8, 8), PLANAR, (1, 64)),
        ("chw_input_unsqueeze.onnx", (3, 8, 8), PLANAR, (3, 8, 8)),
        ("conv1d.onnx", (3, 1, 32), PLANAR, (1, 3, 32)),
        ("nchw_input_transpose.tflite", (3, 8, 10), PLANAR, None),
        ("weights_sparse.tflite", (3, 8, 8), INTERLEAVED, None),
        ("uint8_cast.tflite", (3, 8, 8), INTERLEAVED, None),
        ("keras_upsampling.tflite", (3, 8, 8), INTERLEAVED, None),
        ("keras_dense_on_map.tflite", (3, 8, 8), INTERLEAVED, None),
    ],
)
def test_an_export_is_right_and_fits_the_device(testdata, name, picture, order, declared):
    path = testdata.parent / "cases/refused" / name
    graph = load_model(path, size=InputSize(None, 8, 8) if "_if" in name else None).graph
    x = np.random.default_rng(0).random((1, *picture), np.float32)
    x = (255 * x).astype(np.uint8) if "uint8" in name else x
    given = x.transpose(order).reshape(declared) if declared else x.transpose(order).copy()
    theirs, tolerance = by_runtime(path, given), 0.02 if "qlinear" in name else 1e-4

    assert [node.shape for node in graph.inputs] == [picture]
    assert_close(graph.run(x)[0], theirs, tolerance)
    assert_close(*tidl_importer.load_model(path).run(given).values(), theirs, tolerance)
    assert_fits_the_device(graph)


@pytest.mark.parametrize("name", ["ellipsis_slice.pb", "elu.prototxt"])
def test_recorded_results(testdata, name):
    path = testdata.parent / "cases/refused" / name
    recorded = dict(np.load(path.with_suffix(".npz")))
    x = recorded.pop("_x" if "_x" in recorded else "x")
    weights = {"inputParamsFile": path.with_suffix(".caffemodel")} if "elu" in name else {}
    (ours,) = tidl_importer.load_model(path, weights).run(x).values()
    assert_close(ours, *recorded.values())


def test_sparse_weights_in_blocks(testdata):
    path, x = testdata / "modern/face_detection_full_range_sparse.tflite", normal(1, 3, 192, 192)
    assert_close(load_model(path).graph.run(x)[0], run_tflite(path, x), 1e-3)


@pytest.mark.parametrize(("declared", "batch"), [((144,), 1), ((8, 3), 6)])
def test_an_interleaved_picture_in_a_flat_or_unbatched_input(declared, batch):
    net, x = OnnxNet(declared, batch=batch), normal(1, 3, 6, 8)
    net.add("Sub", net.add("Div", ..., 255.0), 0.5)
    net.add("Transpose", net.add("Reshape", ..., [1, 6, 8, 3]), perm=[0, 3, 1, 2])
    net.conv(3, 4)
    graph = net.graph()

    given = x.transpose(INTERLEAVED).reshape(batch, *declared)
    assert_close(graph.run(x)[0], by_runtime(net.save(), given))
    legal = legalise(graph)[0]
    assert violations(legal) == []
    assert not any(isinstance(node.op, ops.Dense) for node in legal.nodes)


def test_a_residual_net_of_signals_is_a_net_of_maps():
    net, x = OnnxNet((4, 16)), normal(2, 4, 16)
    net.add("Pad", ..., [0, 0, 4, 0, 0, 0])
    net.add("Conv", ..., net.normal(6, 4, 3), dilations=[2])
    net.add("BatchNormalization", ..., *(1 + net.normal(6) for _ in range(4)))
    skip = net.add("Relu")
    net.add("Add", net.add("Conv", ..., net.normal(6, 6, 3), pads=[1, 1]), skip)
    net.add("Concat", net.add("Relu"), skip, axis=1)
    net.add("AveragePool", kernel_shape=[2], strides=[2])
    net.add("Gemm", net.add("Flatten", net.add("GlobalAveragePool")), net.normal(12, 5))
    graph = net.graph()

    assert_close(graph.run(x[:, :, None])[0], net.runtime(x))
    assert_fits_the_device(graph)


def test_keras_signals():
    net, x = TfliteNet((16, 3)), normal(1, 16, 3)
    strides, axis = {"StrideH": 1, "StrideW": 1}, np.array
    net.add("EXPAND_DIMS", ..., axis(1))
    net.add("CONV_2D", ..., normal(4, 1, 3, 3), normal(4), options="Conv2DOptions", **strides)
    net.add("RESHAPE", ..., [1, 16, 4])
    net.add("ADD", ..., normal(4), options="AddOptions", FusedActivationFunction=1)
    net.add("EXPAND_DIMS", ..., axis(2))
    window = {"StrideH": 2, "StrideW": 1, "FilterHeight": 2, "FilterWidth": 1}
    net.add("MAX_POOL_2D", options="Pool2DOptions", **window)
    net.add("RESHAPE", ..., [1, 8, 4])
    net.add("MEAN", ..., [1], options="ReducerOptions")
    graph = load_model(net.save()).graph

    assert_close(graph.run(x.transpose(0, 2, 1)[:, :, None])[0], by_runtime(net.save(), x))
    assert_fits_the_device(graph)


def attention(net):
    tokens = net.add("Transpose", net.add("Reshape", ..., [1, 4, 48]), perm=[0, 2, 1])
    tokens = net.add("Concat", net.normal(1, 1, 4), tokens, axis=1)
    tokens = net.add("LayerNormalization", tokens, net.normal(4), net.normal(4))
    net.add("Reshape", net.add("MatMul", tokens, net.normal(4, 18)), [1, 49, 3, 2, 3])
    packed = net.add("Transpose", perm=[2, 0, 3, 1, 4])
    query, key, value = (net.add("Gather", packed, index) for index in range(3))
    net.add("MatMul", query, net.add("Transpose", key, perm=[0, 1, 3, 2]))
    net.add("MatMul", net.add("Softmax"), value)


def gate(net):
    squeezed = net.add("Sigmoid", net.add("GlobalAveragePool"))
    net.add("Mul", "data", net.add("Expand", squeezed, [1, 4, 6, 8]))


def folded(net):
    steps = net.add("CumSum", net.add("Range", 0.0, 8.0, 1.0), 0)
    net.add("Mul", "data", net.add("Atan", steps))


def spelled_elu(net):
    below = net.add("Sub", net.add("Exp"), 1.0)
    net.add("Where", net.add("Greater", "data", 0.0), "data", below)


def assigned(net):
    places = np.moveaxis(np.indices((1, 4, 6, 2)), 0, -1)
    net.add("ScatterND", "data", places, net.add("Sigmoid", net.add("Slice", ..., [0], [2], [3])))


def unary(kind, *constants, **attributes):
    return lambda net: net.add(kind, ..., *constants, **attributes)


@pytest.mark.parametrize(
    "build",
    [
        attention,
        gate,
        folded,
        assigned,
        spelled_elu,
        unary("ThresholdedRelu", alpha=0.3),
        unary("MeanVarianceNormalization", axes=[2, 3]),
        unary("InstanceNormalization", normal(4), normal(4, seed=1)),
        unary("LpNormalization", axis=1),
        unary("ReduceL2", axes=[1]),
        unary("LogSoftmax", axis=1),
        unary("Gather", [[5, 0], [2, 2]], axis=2),
        unary("Tile", [1, 2, 1, 3]),
        unary("Add", normal(1, 2, 1, 1, 8)),
    ],
)
def test_host_layers_in_a_batch(build):
    net, x = OnnxNet((4, 6, 8)), normal(2, 4, 6, 8)
    build(net)
    assert_close(net.graph().run(x)[0], net.runtime(x))


def test_random_numbers_are_no_constant_and_the_device_is_not_blamed():
    net = OnnxNet()
    net.add("Add", "data", net.add("RandomNormal", "", shape=[8]))
    del net.nodes[0].input[:]
    assert faults(net.graph()) == "is a RandomNormal operator, which we do not read"


def test_onnx_runtime_s_operators_on_integers():
    net, x = OnnxNet(), normal(8, 3, 8, 8)
    net.add("Relu", net.conv(3, 8, pads=[1] * 4))
    skip = net.add("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    net.add("Add", net.conv(8, 8, pads=[1] * 4), skip)
    net.add("Concat", net.add("LeakyRelu", alpha=0.1), skip, axis=1)
    net.add("Flatten", net.add("GlobalAveragePool"))
    net.add("Gemm", ..., net.normal(5, 16), net.normal(5), transB=1)
    model = onnx.load(net.save())
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(net.top, 1, (1, 5)))
    frames = ({"data": frame[None]} for frame in x)
    reader = type("Reader", (), {"get_next": lambda _: next(frames, None)})()
    options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(
        model, "q.onnx", reader, quantization.QuantFormat.QOperator, **options
    )
    graph = load_model(Path("q.onnx")).graph

    assert "QLinearAdd" in {node.op_type for node in onnx.load("q.onnx").graph.node}
    # Nothing works on the integers themselves, whose step is 1.
    assert not any(isinstance(node.op, ops.Clip) and node.op.step == 1 for node in graph.nodes)
    assert_close(graph.run(x[:1])[0], by_runtime(Path("q.onnx"), x[:1]), 0.03)


@pytest.mark.parametrize(
    ("kind", "constants", "options"),
    [
        *((kind, [], {}) for kind in ("ELU", "LOG_SOFTMAX", "SQUARE", "ROUND")),
        ("GELU", [], {"options": "GeluOptions", "Approximate": True}),
        ("L2_NORMALIZATION", [], {"options": "L2NormOptions"}),
        ("SQUARED_DIFFERENCE", [normal(3)], {}),
        ("TILE", [[1, 2, 1, 2]], {}),
        ("REDUCE_MIN", [[1]], {"options": "ReducerOptions"}),
        ("BATCH_MATMUL", [...], {"options": "BatchMatMulOptions", "AdjY": True}),
        (
            "LOCAL_RESPONSE_NORMALIZATION",
            [],
            {
                "options": "LocalResponseNormalizationOptions",
                "Radius": 1,
                "Bias": 2,
                "Alpha": 1,
                "Beta": 0.5,
            },
        ),
    ],
)
def test_tflite_host_layers(kind, constants, options):
    net, x = TfliteNet((4, 5, 3)), normal(1, 3, 4, 5)
    net.add(kind, ..., *constants, **options)
    assert_close(load_model(net.save()).graph.run(x)[0], run_tflite(net.save(), x))


def test_a_slice_with_an_ellipsis_and_a_new_axis():
    net, x = TensorFlowNet((4, 5, 3)), normal(1, 4, 5, 3)
    masks = {"ellipsis_mask": 1, "new_axis_mask": 4, "shrink_axis_mask": 8}
    net.add("StridedSlice", ..., [0, 1, 0, 2], [0, 5, 0, 3], [1, 2, 1, 1], **masks)
    assert_close(*tidl_importer.load_model(net.save()).run(x).values(), x[..., 1:5:2, None, 2])


def with_dropout(keep):
    net = TensorFlowNet((4, 5, 3))
    if keep is None:
        keep = net._node("Placeholder", "Placeholder", [])
    noise = net.add("RandomUniform", net.add("Shape", "data"), dtype=1, seed=0)
    noise = net.add("Add", net.add("Mul", noise, 1.0), 0.0)
    mask = net.add("Floor", net.add("Add", keep, noise))
    net.add("Mul", net.add("RealDiv", "data", keep), mask)
    return load_model(net.save()).graph


def test_dropout_is_read_only_if_it_keeps_everything():
    x = normal(1, 3, 4, 5)
    for keep in (1.0, None):
        assert_close(with_dropout(keep).run(x)[0], x.transpose(INTERLEAVED))
    assert "random numbers" in faults(with_dropout(0.5))


def test_only_the_branch_for_inference_is_read():
    net, x = TensorFlowNet((4, 5, 3)), normal(1, 3, 4, 5)
    phase = net._node("keras_learning_phase", "Placeholder", [], dtype=10)
    marker = net.add("Identity", net.add("Switch", phase, phase) + ":1")
    switch = net.add("Switch", "data", phase)
    training = net.add("Unheard", f"{switch}:1", f"^{marker}")
    net.add("Merge", training, net.add("Relu", switch), N=2)
    assert_close(*load_model(net.save()).graph.run(x), x.clip(0).transpose(INTERLEAVED))


@pytest.mark.parametrize(
    ("kind", "parameters", "function"),
    [
        ("ELU", "elu_param { alpha: 0.5 }", lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
        ("Swish", "swish_param { beta: 2 }", lambda x: x / (1 + np.exp(-2 * x))),
        ("BNLL", "", lambda x: np.log(1 + np.exp(x))),
        ("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", lambda x: 2 ** (0.5 * x + 1)),
        ("Log", "log_param { base: 10 scale: 2 shift: 9 }", lambda x: np.log10(2 * x + 9)),
        ("Threshold", "threshold_param { threshold: 0.5 }", lambda x: 1.0 * (x > 0.5)),
    ],
)
def test_caffe_s_functions(kind, parameters, function):
    net, x = CaffeNet(), normal(2, 3, 8, 8)
    net.add(kind, parameters)
    assert_close(net.graph().run(x)[0], function(x))


@pytest.mark.parametrize("size", ["upsample_h: 5 upsample_w: 8", "scale: 2 pad_out_h: true"])
def test_segnet(size):
    net, x, (scale, shift) = CaffeNet((3, 5, 8)), normal(2, 3, 5, 8), normal(2, 1, 3, 1, 1)
    net.add("BN", "bn_param { bn_mode: INFERENCE shift_filler { value: 1 } }", [scale, shift])
    net.add("Pooling", "pooling_param { pool: MAX kernel_size: 2 stride: 2 }", tops=["y", "mask"])
    net.add("Upsample", f"upsample_param {{ {size} }}", bottom=["y", "mask"])

    x, (ours,) = x * scale + shift, net.graph().run(x)

    tiles = np.concatenate([x, x[:, :, -1:]], axis=2).reshape(2, 3, 3, 2, 4, 2).max(axis=(3, 5))
    assert_close(ours, x * (x == tiles.repeat(2, axis=2).repeat(2, axis=3)[:, :, :5]))


def test_a_bn_that_is_still_learning_is_refused():
    net = CaffeNet()
    net.add("BN", blobs=normal(2, 1, 3, 1, 1))
    assert "bn_mode: INFERENCE" in faults(net.graph())


def test_pytorch_s_chunk_divides_the_shape_as_integers():
    net = OnnxNet((5, 4, 4))
    channels = net.add("Gather", net.add("Shape"), np.array([1]))
    half = net.add("Div", net.add("Add", channels, np.array([1])), np.array([2]))
    net.add("Slice", "data", np.array([0]), half, np.array([1]))
    frames = normal(1, 5, 4, 4)
    assert_close(net.graph().run(frames)[0], net.runtime(frames))
