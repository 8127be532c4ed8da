"""ONNX, TensorFlow and TFLite, against their own runtimes."""

import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from support.caffe_net import CaffeNet
from support.common import assert_close, pictures, write_config
from support.nhwc_nets import TensorFlowNet, TfliteNet, run_tflite
from support.onnx_net import OnnxNet, run_onnx
from tidl_importer import InputError, check_model, import_model
from tidl_importer.frontends import load_model
from tidl_importer.passes.schedule import legalise

random = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _same_numbers_in_any_order():
    random.bit_generator.state = np.random.default_rng(0).bit_generator.state


def assert_computes(path, frame, truth):
    graph = load_model(path).graph
    assert check_model(path).ok
    for version in (graph, legalise(graph)[0]):
        assert version.run(frame)[0].shape == truth.shape
        assert_close(version.run(frame)[0], truth)


def test_one_net_in_four_formats_gives_the_same_binaries():
    caffe = CaffeNet((3, 10, 8))
    caffe.conv(3, 6, more="pad: 1", name="conv")
    caffe.add("ReLU")
    caffe.add("Pooling", "pooling_param { pool: MAX kernel_size: 2 stride: 2 }")
    caffe.dense(120, 7, name="dense")
    caffe.add("Softmax")
    (filters, shifts), (matrix, bias) = (caffe.weights[name][1] for name in ("conv", "dense"))
    channels_last = matrix.reshape(7, 6, 5, 4).transpose(0, 2, 3, 1).reshape(7, -1)

    net = OnnxNet(caffe.shape, batch="N")
    net.add("Conv", ..., filters, shifts, pads=[1] * 4)
    net.add("Relu")
    net.add("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    net.add("Flatten")
    net.add("Gemm", ..., matrix, bias, transB=1)
    net.add("Softmax")

    frozen = TensorFlowNet((10, 8, 3))
    frozen.add("Conv2D", ..., filters.transpose(2, 3, 1, 0), strides=[1] * 4, padding="SAME")
    frozen.add("BiasAdd", ..., shifts)
    frozen.add("Relu")
    frozen.add("MaxPool", ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")
    frozen.add("Reshape", ..., [-1, 120])
    frozen.add("MatMul", ..., channels_last.T)
    frozen.add("BiasAdd", ..., bias)
    frozen.add("Softmax")

    lite = TfliteNet((10, 8, 3))
    lite.add(
        "CONV_2D",
        ...,
        filters.transpose(0, 2, 3, 1),
        shifts,
        options="Conv2DOptions",
        StrideW=1,
        StrideH=1,
        FusedActivationFunction=1,
    )
    lite.add(
        "MAX_POOL_2D",
        options="Pool2DOptions",
        Padding=1,
        StrideW=2,
        StrideH=2,
        FilterWidth=2,
        FilterHeight=2,
    )
    lite.add("FULLY_CONNECTED", ..., channels_last, bias, options="FullyConnectedOptions")
    lite.add("SOFTMAX", options="SoftmaxOptions", Beta=1)

    results = set()
    for model in ("net.prototxt", net.save(), frozen.save(), lite.save()):
        assert import_model(caffe.config(inputNetFile=model)).ok
        results.add(Path("net.bin").read_bytes() + Path("params.bin").read_bytes())
    assert len(results) == 1


@pytest.mark.parametrize("size", [(9, 12), (12, 9)])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (2, 2), (5, 3), (4, 4)])
@pytest.mark.parametrize("padding", [0, 1], ids=["SAME", "VALID"])
@pytest.mark.parametrize("kind", ["CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D"])
def test_same_and_valid_padding_are_tflite_s(kind, padding, kernel, stride, size):
    net, window = TfliteNet((*size, 2)), {"Padding": padding, "StrideW": stride, "StrideH": stride}
    if kind == "CONV_2D":
        net.add(
            kind,
            ...,
            random.normal(size=(3, kernel, kernel, 2)),
            np.ones(3),
            options="Conv2DOptions",
            **window,
        )
    else:
        net.add(kind, options="Pool2DOptions", FilterWidth=kernel, FilterHeight=kernel, **window)
    frame = random.normal(size=(1, 2, *size))
    assert_computes(net.save(), frame, run_tflite(net.save(), frame))


def dilated_by_batches(net):
    net.add("SPACE_TO_BATCH_ND", ..., [2, 2], [[2, 2], [2, 3]])
    net.add(
        "CONV_2D",
        ...,
        random.normal(size=(3, 3, 3, 4)),
        np.ones(3),
        options="Conv2DOptions",
        Padding=1,
        StrideW=1,
        StrideH=1,
    )
    net.add("BATCH_TO_SPACE_ND", ..., [2, 2], [[0, 0], [0, 1]])


def shuffled_then_sliced(net):
    net.add("RESHAPE", ..., [1, 6, 7, 2, 2])
    net.add("TRANSPOSE", ..., [0, 1, 2, 4, 3])
    net.add("RESHAPE", ..., [1, 6, 7, 4])
    net.add("SLICE", ..., [0, 0, 0, 0], [1, 6, 7, 2])


def flattened_branches_then_dense(net):
    flat = [net.add("RESHAPE", source, [1, 168]) for source in (0, net.add("RELU6"))]
    net.add("CONCATENATION", *flat, options="ConcatenationOptions", Axis=1)
    weights = random.normal(size=(3, 336))
    net.add("FULLY_CONNECTED", ..., weights, np.ones(3), options="FullyConnectedOptions")


@pytest.mark.parametrize(
    "build",
    [
        dilated_by_batches,
        shuffled_then_sliced,
        flattened_branches_then_dense,
        lambda net: net.add(
            "DEPTHWISE_CONV_2D",
            ...,
            random.normal(size=(1, 3, 2, 8)),
            np.ones(8),
            options="DepthwiseConv2DOptions",
            StrideW=2,
            StrideH=2,
            DepthMultiplier=2,
            FusedActivationFunction=3,
        ),
        lambda net: net.add(
            "TRANSPOSE_CONV",
            [1, 12, 14, 3],
            random.normal(size=(3, 3, 3, 4)),
            ...,
            options="TransposeConvOptions",
            StrideW=2,
            StrideH=2,
        ),
        lambda net: net.add(
            "RESIZE_BILINEAR", ..., [12, 14], options="ResizeBilinearOptions", HalfPixelCenters=True
        ),
        lambda net: net.add("RESIZE_BILINEAR", ..., [24, 28], options="ResizeBilinearOptions"),
        lambda net: net.add(
            "RESIZE_NEAREST_NEIGHBOR",
            ...,
            [12, 14],
            options="ResizeNearestNeighborOptions",
            HalfPixelCenters=True,
        ),
        lambda net: net.add("PAD", ..., [[0, 0], [1, 2], [0, 3], [1, 1]]),
        lambda net: net.add("MEAN", ..., [1, 2], options="ReducerOptions"),
        lambda net: net.add("PRELU", ..., random.normal(size=(1, 1, 4))),
        lambda net: net.add(
            "MUL", ..., random.normal(size=4), options="MulOptions", FusedActivationFunction=2
        ),
        lambda net: net.add(
            "CONCATENATION", 0, net.add("RELU6"), options="ConcatenationOptions", Axis=3
        ),
        lambda net: net.add(
            "STRIDED_SLICE",
            ...,
            [0, 1, 0, 1],
            [1, 5, -1, 3],
            [1] * 4,
            options="StridedSliceOptions",
        ),
        lambda net: net.add("DEPTH_TO_SPACE", options="DepthToSpaceOptions", BlockSize=2),
    ],
)
def test_tflite_operator(build):
    build(net := TfliteNet((6, 7, 4)))
    frame = random.normal(size=(1, 4, 6, 7))
    assert_computes(net.save(), frame, run_tflite(net.save(), frame))


def test_quantised_tflite_weights_are_dequantised():
    net, weights, scales = (
        TfliteNet((1, 1, 2)),
        np.array([[[[10, -20]]], [[[30, 40]]]]),
        [0.5, 0.25],
    )
    net.add(
        "CONV_2D",
        ...,
        net.constant(weights, scales),
        np.zeros(2),
        options="Conv2DOptions",
        StrideW=1,
        StrideH=1,
    )
    assert load_model(net.save()).graph.run(np.ones((1, 2, 1, 1)))[0].ravel().tolist() == [-5, 17.5]


def test_tensorflow_operators_match_opencv():
    net = TensorFlowNet((9, 8, 3))
    net.add("Conv2D", ..., random.normal(size=(3, 2, 3, 4)), strides=[1, 2, 2, 1], padding="SAME")
    net.add(
        "FusedBatchNorm", ..., *random.uniform(0.5, 2, (4, 4)), epsilon=0.001, is_training=False
    )
    first = net.add("Relu6")
    net.add(
        "DepthwiseConv2dNative",
        ...,
        random.normal(size=(3, 3, 4, 1)),
        strides=[1] * 4,
        padding="SAME",
    )
    net.add("Add", ..., first)
    net.add("AvgPool", ksize=[1, 3, 3, 1], strides=[1] * 4, padding="SAME")
    frame = random.normal(size=(1, 3, 9, 8)).astype(np.float32)
    theirs = cv2.dnn.readNetFromTensorflow(str(net.save()))
    theirs.setInput(frame)
    assert_computes(net.save(), frame, theirs.forward().transpose(0, 2, 3, 1))


@pytest.mark.parametrize(
    ("window", "across"), [([2, 1, 1, 1], "the batch"), ([1, 1, 1, 2], "channels")]
)
def test_pooling_across_batch_or_channels_is_refused_by_name(window, across):
    net = TensorFlowNet((4, 4, 4))
    name = net.add("MaxPool", ksize=window, strides=window, padding="VALID")
    (violation,) = check_model(net.save()).refusal.violations
    assert (violation.source.layer, across in violation.found) == (name, True)


def test_tensorflow_input_has_ti_s_default_q_and_a_size_from_the_config(tidl):
    net = TensorFlowNet((-1, -1, 3))
    net.add("Conv2D", ..., random.normal(size=(1, 1, 3, 2)), strides=[1] * 4, padding="SAME")
    cv2.imwrite("a.png", pictures(1, (3, 9, 9))[0].transpose(1, 2, 0))
    config = write_config(
        inputNetFile=net.save(),
        inputParamsFile="NA",
        modelType=1,
        sampleInData="a.png",
        preProcType=2,
    )
    assert "set inHeight and inWidth" in tidl("import", config).err
    result = import_model(config, {"inHeight": 5, "inWidth": 6})
    (tensor,) = result.binaries.quantised.net.inputs
    assert (result.ok, tensor.shape, tensor.signed, tensor.q) == (True, (3, 5, 6), 1, 32640)
    assert "transpose [1, 2, 0] to 5x6x2" in result.manifest.outputs[0].description


def flatten_by_shape_arithmetic(net):
    x = net.conv(4, 2)
    batch = net.add("Unsqueeze", net.add("Gather", net.add("Shape", x), 0), [0])
    net.add("Reshape", x, net.add("Concat", batch, [-1], axis=0))
    net.add("MatMul", ..., net.normal(40, 3))


def mean_of_flattened_map(net):
    net.conv(4, 3)
    net.add("Reshape", ..., [1, 3, -1])
    net.add("ReduceMean", axes=[2], keepdims=0)
    net.add("MatMul", ..., net.normal(3, 2))


@pytest.mark.parametrize(
    "build",
    [
        flatten_by_shape_arithmetic,
        mean_of_flattened_map,
        lambda net: net.add(
            "Conv",
            ...,
            net.add("Cast", net.normal(2, 4, 3, 3).astype(np.float16), to=1),
            dilations=[2, 2],
            auto_pad="VALID",
        ),
        lambda net: net.conv(4, 4, (2, 2), group=2, auto_pad="SAME_LOWER"),
        lambda net: net.add(
            "ConvTranspose",
            ...,
            net.normal(4, 1, 3, 3),
            group=2,
            strides=[2, 2],
            auto_pad="SAME_UPPER",
        ),
        lambda net: net.add("BatchNormalization", ..., *random.uniform(0.5, 2, (4, 4))),
        lambda net: net.add("AveragePool", kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
        lambda net: net.add("MaxPool", kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]),
        lambda net: net.add(
            "Gemm",
            net.add("ReduceMean", axes=[2, 3], keepdims=0),
            net.normal(4, 3),
            net.normal(3),
            alpha=2.0,
            beta=0.5,
        ),
        lambda net: net.add(
            "Sum", "data", net.add("LeakyRelu", alpha=0.2), net.add("Dropout", "data")
        ),
        lambda net: net.add("PRelu", ..., net.normal(4, 1, 1)),
        lambda net: net.add("HardSigmoid"),
        lambda net: net.add("ArgMax", axis=1),
        lambda net: net.add("Resize", ..., "", "", [1, 4, 12, 14], mode="nearest"),
        lambda net: net.add("Gather", ..., [2, 1, 0], axis=1),
    ],
)
def test_onnx_operator(build):
    net = OnnxNet((4, 6, 7), batch="N")
    net.add("Identity")
    build(net)
    if net.nodes[-1].op_type == "Conv" and net.nodes[-2].op_type == "Cast":
        net.nodes[-1].input[0] = "data"
    frame = random.normal(size=(1, 4, 6, 7))
    assert_computes(net.save(), frame, net.runtime(frame))


def test_a_quantised_onnx_model_keeps_the_relu_that_its_quantiser_dropped():
    net = OnnxNet()
    net.conv(3, 4)
    net.add("Relu")
    net.conv(4, 2)
    frames = pictures(8, net.shape).astype(np.float32) / 255
    feeds = iter({"data": frame[None]} for frame in frames)
    reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
    model = onnx.load(net.save())
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(net.top, 1, (1, 2, 4, 4)))
    quantization.quantize_static(model, "int8.onnx", reader, per_channel=True)
    assert "Relu" not in {node.op_type for node in onnx.load("int8.onnx").graph.node}
    assert_close(
        load_model(Path("int8.onnx")).graph.run(frames)[0], run_onnx("int8.onnx", frames)[0], 0.03
    )


@pytest.mark.parametrize(("scale", "zero"), [(1 / 255, np.uint8(0)), (1 / 127, np.int8(0))])
def test_a_quantised_onnx_model_keeps_the_clip_that_its_quantiser_dropped(scale, zero):
    net = OnnxNet()
    net.add("Conv", ..., 10 * net.normal(4, 3, 3, 3))
    net.add("QuantizeLinear", ..., scale, zero)
    net.add("DequantizeLinear", ..., scale, zero)
    frames = pictures(4, net.shape) / 255
    assert np.abs(net.graph().run(frames)[0] - net.runtime(frames)).max() < 1.1 * scale


def test_a_channels_last_onnx_input_is_recognised_through_its_normalisation():
    net = OnnxNet((8, 6, 4))
    net.add("Mul", ..., 2.0)
    net.add("Transpose", perm=[0, 3, 1, 2])
    net.conv(4, 2)
    frame = random.normal(size=(1, 4, 8, 6))
    assert_computes(net.save(), frame, net.runtime(frame.transpose(0, 2, 3, 1)))


def test_external_data_is_read_only_from_the_model_s_folder(folder):
    net = OnnxNet()
    net.conv(3, 4)
    frame = pictures(1, net.shape)
    truth = net.runtime(frame)
    path = net.save(save_as_external_data=True, location="weights.data", size_threshold=0)
    assert_close(load_model(path).graph.run(frame)[0], truth)
    (folder / "inner").mkdir()
    (folder / "inner/link").symlink_to(folder / "weights.data")
    for location in ("../weights.data", str(folder / "weights.data"), "link"):
        model = onnx.load(path, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = location
        Path("inner/net.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(InputError, match="outside its own folder"):
            load_model(Path("inner/net.onnx"))


def test_onnx_cycles_duplicates_and_unknown_attributes():
    net = OnnxNet()
    net.add("Relu", net.add("Add", "data", "loop"), name="loop")
    with pytest.raises(InputError, match="cycle"):
        load_model(net.save())
    net = OnnxNet()
    net.add("Relu", net.add("Relu", name="twice"), name="twice")
    with pytest.raises(InputError, match='two operators write "twice"'):
        load_model(net.save())
    net = OnnxNet()
    net.add("Relu", threshold=1.0)
    assert "attribute threshold" in check_model(net.save()).refusal.violations[0].found


@pytest.mark.parametrize("package", ["onnx", "tflite"])
def test_a_missing_package_is_one_line_with_its_install_command(tidl, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    Path(f"net.{package}").write_bytes(b"")
    ran = tidl("check", f"net.{package}")
    assert (ran.status, ran.err) == (
        2,
        f"error: net.{package}: reading it needs a package: pip install {package}\n",
    )
