"""Written nets have the forms of TI's own, compute the model, and list what stays outside."""

from pathlib import Path

import numpy as np
import pytest

from support.caffe_net import CaffeNet
from support.common import pictures, simulated, sqnr, write_config
from support.onnx_net import OnnxNet
from support.ti_nets import MODELS
from tidl_importer import check_model, import_model
from tidl_importer.device.cores import usual_kernel
from tidl_proto import record_parameters as rp
from tidl_proto.net import LayerType, Layout, read_net
from tidl_sim.assumptions import assumptions_of

SAME, CAFFE = [0, 0, 1, 1], [1, 1, 1, 1]


def of_type(net, kind):
    return [record for record in net.records if record.type == kind]


def subjects(net):
    return [assumption.subject for assumption in assumptions_of(net)]


def imported(model):
    """The written net, which must give what OpenCV does."""
    assert import_model(model.config()).ok
    frames = pictures(4, model.shape)
    assert sqnr(simulated(frames)[0], model.opencv(frames / 255)) > 28
    return read_net(Path("net.bin"))


@pytest.mark.parametrize("width", [None, 12])
def test_a_residual_sum_gets_inputs_of_one_type(width):
    model = CaffeNet()
    model.dense(192, width) if width else model.conv(3, 8, more="pad: 1")
    shortcut = model.add("ReLU")
    branch = model.dense(width, width) if width else model.conv(8, 8, more="pad: 1")
    model.add("Eltwise", bottom=[shortcut, branch])
    model.add("ReLU")
    net = imported(model)
    (total,) = of_type(net, LayerType.EltWise)
    assert [tensor.signed for tensor in total.inputs] == [1, 1]
    assert "EltWise with a fused ReLU" in subjects(net)


def test_a_sum_of_rectified_inputs_has_no_relu():
    model = CaffeNet()
    branches = []
    for _ in range(2):
        model.conv(3, 8, bottom="data")
        branches.append(model.add("ReLU"))
    model.add("Eltwise", bottom=branches)
    model.add("ReLU")
    (total,) = of_type(imported(model), LayerType.EltWise)
    assert (total.parameters.enable_relu, total.outputs[0].signed) == (0, 0)


def test_a_net_that_is_short_of_records_keeps_its_mixed_sums():
    model = CaffeNet((8, 2, 2))
    for _ in range(100):
        shortcut = model.add("ReLU")
        model.add("Eltwise", bottom=[shortcut, model.conv(8, 8, 1)])
    net = check_model(model.save()[0]).draft.lowered.net
    assert "EltWise of a signed and an unsigned input" in subjects(net)


def test_windows_groups_and_biases_take_ti_s_forms():
    model = CaffeNet((3, 12, 12))
    model.conv(3, 8, 4, more="stride: 2 pad: 1")
    model.add("ReLU")
    model.add("Pooling", "pooling_param { pool: MAX kernel_size: 7 pad: 3 }")
    model.conv(8, 32, more="pad: 1", groups=8)
    model.add("ReLU")
    model.add("Pooling", "pooling_param { pool: MAX kernel_size: 3 pad: 1 }")
    model.conv(32, 32, 1, groups=32)
    model.dense(32 * 36, 8)
    imported(model)
    assert subjects(check_model("net.prototxt").draft.lowered.net) == []


def test_a_copying_convolution_has_a_bias():
    model = CaffeNet()
    first, second = model.conv(3, 8, 1), model.conv(8, 8)
    model.add("Crop", "crop_param { offset: 1 }", bottom=[first, second])
    convolutions = of_type(imported(model), LayerType.Convolution)
    assert [record.parameters.enable_bias for record in convolutions] == [1, 1]


def strided_net(first_kernel, first_pads, pool_pads):
    """A strided convolution, pooling and depthwise convolution. Checks the written net."""
    model, random = OnnxNet((3, 32, 32)), np.random.default_rng(0)
    strided = {"strides": [2, 2]}
    first = random.normal(0, 0.2, (16, 3, first_kernel, first_kernel)).astype(np.float32)
    model.add("Conv", model.top, first, pads=first_pads, **strided)
    model.add("Relu", model.top)
    model.add("MaxPool", model.top, kernel_shape=[3, 3], pads=pool_pads, **strided)
    depthwise = random.normal(0, 0.3, (16, 1, 3, 3)).astype(np.float32)
    model.add("Conv", model.top, depthwise, group=16, pads=SAME, **strided)
    return model


@pytest.mark.parametrize(
    ("first", "pool_pads", "asked", "layout", "depthwise_form"),
    [
        ((3, SAME), SAME, None, Layout.OLDER, (3, 1, 1)),
        ((7, [2, 2, 3, 3]), SAME, None, Layout.OLDER, (3, 1, 1)),
        ((3, SAME), CAFFE, None, Layout.OLDER, (5, 2, 0)),
        ((3, SAME), CAFFE, "current", Layout.CURRENT, (3, 1, 1)),
        ((7, [2, 2, 3, 3]), CAFFE, None, Layout.CURRENT, (3, 1, 1)),
        ((7, [2, 2, 3, 3]), CAFFE, "older", Layout.OLDER, (5, 2, 0)),
    ],
)
def test_the_older_layout_unless_the_windows_need_the_newer(
    tidl, first, pool_pads, asked, layout, depthwise_form
):
    model, frames = strided_net(*first, pool_pads), pictures(8, (3, 32, 32))
    frames.tofile("samples.y")
    config = write_config(
        inputNetFile=model.save(),
        sampleInData="samples.y",
        inElementType=0,
        inScale="1/255",
        outputNetLayout=asked,
    )
    ran = tidl("import", config)
    assert ran.status == 0
    assert f"net layout: {layout.name.lower()}" in ran.out
    assert Path("net.bin").stat().st_size == layout.size
    assert sqnr(simulated(frames)[0], model.runtime(frames / 255)) > 28
    record = of_type(read_net(Path("net.bin")), LayerType.Convolution)[-1]
    p = record.parameters
    assert (p.kernel_h, p.pad_h, record.stride_offset_method) == depthwise_form


@pytest.mark.parametrize("name", ["inceptionv1_224", "squeezeNet1.1", "mobilenet_2_224"])
def test_kernels_are_ti_s_on_maps_under_64_wide_and_in_first_and_depthwise_layers(testdata, name):
    for record in of_type(read_net(testdata / MODELS / f"tidl_net_{name}.bin"), 1):
        p = record.parameters
        if record.outputs[0].width < 64 or p.in_channels == 3 or p.is_depthwise:
            assert usual_kernel(record, 1.0) == p.kernel_type


@pytest.mark.parametrize(
    ("shape", "outputs", "kernel"),
    [
        ((16, 63, 63), 16, rp.KernelType.DENSE),
        ((16, 64, 64), 16, rp.KernelType.SPARSE),
        ((16, 8, 128), 16, rp.KernelType.SPARSE),
        ((3, 8, 8), 16, rp.KernelType.SPARSE),
        ((16, 8, 8), 17, rp.KernelType.SPARSE),
        ((16, 8, 8), 8, rp.KernelType.SPARSE),
    ],
)
def test_the_dense_kernel_only_where_ti_uses_it(shape, outputs, kernel):
    model = CaffeNet(shape)
    model.conv(shape[0], outputs, more="pad: 1")
    prototxt, weights = model.save()
    net = check_model(prototxt, {"inputParamsFile": weights}).draft.lowered.net
    assert of_type(net, LayerType.Convolution)[0].parameters.kernel_type == kernel


def test_magnitudes_beyond_ti_s_are_listed(testdata):
    net = read_net(testdata / MODELS / "tidl_net_cifar_jacintonet11v2.bin")
    assert subjects(net) == []
    net.records[1].parameters.weights_q *= 1000
    assert sum("above any in TI's nets" in subject for subject in subjects(net)) == 3
