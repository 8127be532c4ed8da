"""ONNX, TensorFlow and TFLite models give their own runtime's result, or a true refusal."""

import re

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import tflite
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from support.caffe_net import small_classifier
from support.common import assert_close, pictures, simulated, sqnr
from support.nhwc_nets import TensorFlowNet, TfliteNet
from support.onnx_net import OnnxNet
from tidl_importer import InputError, check_model, frontends, import_model, load_model
from tidl_importer.ir.frames import Frames
from tidl_importer.ir.rewrite import rewrite
from tidl_importer.passes.canonicalise.saturation import drop_idle_limits, is_saturation


@pytest.fixture
def misread(testdata):
    return testdata.parent / "cases" / "misread"


def noise(shape, dtype=np.float32, seed=0):
    random = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return random.normal(size=shape).astype(dtype)
    limits = np.iinfo(dtype)
    return random.integers(max(limits.min, -30000), min(limits.max, 30000), shape, dtype)


def by_onnx_runtime(path, dtype=np.float32, shape=None):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options)
    (declared,) = session.get_inputs()
    x = noise(shape or declared.shape, dtype)
    return [x], session.run(None, {declared.name: x})


def by_litert(path):
    lite = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    lite.allocate_tensors()
    inputs = []
    for seed, details in enumerate(lite.get_input_details()):
        inputs.append(noise(details["shape"], details["dtype"], seed))
        lite.set_tensor(details["index"], inputs[-1])
    lite.invoke()
    return inputs, [lite.get_tensor(details["index"]) for details in lite.get_output_details()]


def assert_runs_as(path, inputs, outputs, tolerance=1e-4):
    results = load_model(path).run(*inputs)
    for ours, theirs in zip(results.values(), outputs, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert_close(ours.astype(float), theirs.astype(float), tolerance)


def refusals(path):
    result = check_model(path, {"hostLayers": "none"})
    return " ".join(found["found"] for found in result.to_json()["violations"])


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("castlike_int_constants", np.float32),
        ("int_div_activation", np.int32),
        ("pad_negative_edge", np.float32),
        ("q_cast_output", np.float32),
        ("uint8_input_dequantize", np.uint8),
    ],
)
def test_onnx_file_gives_its_runtime_s_result(misread, name, dtype):
    path = misread / f"{name}.onnx"
    assert_runs_as(path, *by_onnx_runtime(path, dtype))


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("int16_io", 1e-3),
        ("nearest_align_and_half", 0),
        ("strided_slice_offset", 1e-4),
        ("strided_slice_shrink_begin_mask", 1e-4),
        ("two_quantised_inputs", 0.015),
    ],
)
def test_tflite_file_gives_its_runtime_s_result(misread, name, tolerance):
    path = misread / f"{name}.tflite"
    assert_runs_as(path, *by_litert(path), tolerance)


@pytest.mark.parametrize("name", ["ends_in_split", "fakequant_nudge", "mean_no_axes_gray"])
def test_tensorflow_file_gives_what_tensorflow_gave(misread, name):
    with np.load(misread / f"{name}.npz") as saved:
        x, *outputs = (saved[key] for key in sorted(saved))
    assert_runs_as(misread / f"{name}.pb", [x], outputs, 0.0021 if "quant" in name else 1e-4)


@pytest.mark.parametrize(
    ("name", "reason"),
    [("dropout_training", "training mode"), ("maxpool_indices_output", 'the output "i"')],
)
def test_what_cannot_be_computed_is_refused_by_check_and_by_run(misread, name, reason):
    path = misread / f"{name}.onnx"
    assert reason in refusals(path)
    with pytest.raises(InputError, match=reason):
        load_model(path).run(noise((1, 3, 8, 8)))


def test_each_input_of_bytes_records_its_own_scale(misread):
    recorded = frontends.load_model(misread / "two_quantised_inputs.tflite").recorded
    assert (recorded["x0"].mean, recorded["x1"].mean) == ((127,), (0,))
    assert [recorded["x0"].scale, recorded["x1"].scale] == pytest.approx([6 / 255, 1 / 255], 1e-3)
    assert frontends.load_model(misread / "uint8_input_dequantize.onnx").recorded["x"].scale == 1
    assert not frontends.load_model(misread / "int16_io.tflite").recorded


def quantised(net, scale, zero, back=None):
    net.add("QuantizeLinear", ..., scale, zero)
    net.add("DequantizeLinear", ..., *(back or (scale, zero)))


@pytest.mark.parametrize(
    "build",
    [
        lambda net: quantised(net, 0.73 / 255, np.uint8(0)),
        lambda net: quantised(net, 0.0031, np.int8(-40)),
        lambda net: quantised(net, 0.0031, np.uint8(90), back=(0.01, np.uint8(7))),
        lambda net: quantised(net, [0.001, 0.002, 0.003, 0.004], np.int8([0, -128, 50, 3])),
    ],
    ids=["from zero", "signed", "unmatched", "per channel"],
)
def test_a_range_that_clips_is_kept_on_the_device(build):
    net = OnnxNet()
    net.add("Conv", ..., 3 * net.normal(4, 3, 3, 3))
    build(net)
    net.conv(4, 2, pads=[1] * 4)
    assert_runs_as(net.save(), *by_onnx_runtime(net.save()), 0.01)
    assert import_model(net.config()).ok
    frames = pictures(16, net.shape)
    assert sqnr(simulated(frames)[0], net.runtime(frames / 255)) > 28


def test_a_range_that_cannot_clip_adds_no_layer():
    net = OnnxNet()
    net.conv(3, 4)
    net.add("Flatten")
    net.add("Softmax")
    quantised(net, 1 / 256, np.int8(-128))
    assert check_model(net.save()).ok


def test_fake_quantisation_rounds_weights_and_coarse_tensors():
    net = TensorFlowNet((1, 1, 1))
    weights = np.reshape([-3, -0.4, 0.6, 1.4, 9], (1, 1, 1, 5))
    # Steps of 1, moved from -1.2..1.8 to -1..2.
    rounded = net.add("FakeQuantWithMinMaxArgs", weights, min=-1.2, max=1.8, num_bits=2)
    net.add("Conv2D", "data", rounded, strides=[1] * 4, padding="SAME")
    net.add("FakeQuantWithMinMaxVars", ..., -2.0, 5.0, num_bits=3)
    (y,) = load_model(net.save()).run(np.full((1, 1, 1, 1), 1.3)).values()
    assert y.ravel().tolist() == [-1, 0, 1, 1, 3]


def test_an_attribute_option_input_or_type_that_is_not_read_refuses_its_layer():
    frozen = TensorFlowNet((4, 4, 2))
    frozen.add("Relu", T=1, _output_shapes=[1])
    assert not refusals(frozen.save())
    frozen.add("Relu", threshold=1.0)
    assert "attribute threshold" in refusals(frozen.save())
    lite = TfliteNet((4, 4, 2))
    lite.add("RELU", options="LeakyReluOptions")
    assert not refusals(lite.save())
    lite.add("RELU", options="LeakyReluOptions", Alpha=0.5)
    assert "attribute alpha" in refusals(lite.save())
    net = OnnxNet()
    net.add("Relu", ..., 1.0)
    assert "input 2" in refusals(net.save())
    net = OnnxNet()
    net.add("Cast", to=onnx.TensorProto.BFLOAT16)
    assert "bfloat16" in refusals(net.save())


def test_a_constant_output_is_given_by_run_and_needs_the_host():
    net = OnnxNet()
    first = net.add("Relu")
    net.add("Shape")
    model = onnx.load(net.save())
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(first))
    onnx.save(model, "net.onnx")
    assert_runs_as("net.onnx", *by_onnx_runtime("net.onnx"))
    assert "is a constant" in refusals("net.onnx")
    assert check_model("net.onnx", {"hostLayers": "none"}).refusal.cut.names == [first]


@pytest.mark.parametrize(
    "build",
    [
        lambda net: net.add("ReduceMean", axes=[0]),
        lambda net: net.add("Slice", ..., [0], [1], [0]),
        lambda net: net.add("Reshape", ..., [1, -1]),
    ],
)
def test_work_across_a_fixed_batch_is_not_taken_for_one_frame_s(build):
    build(net := OnnxNet(batch=2))
    assert "across the batch" in refusals(net.save())
    assert_runs_as(net.save(), *by_onnx_runtime(net.save()))


def test_a_layer_s_name_ends_the_net():
    net = OnnxNet()
    first = net.conv(3, 4)
    net.add("Sigmoid")
    net.nodes[0].name = "/stem/Conv"
    cut = {"outDataNamesList": "/stem/Conv"}
    assert check_model(net.save(), cut).ok
    x = noise((1, 3, 8, 8))
    by_tensor = load_model(net.save(), {"outDataNamesList": first}).run(x)[first]
    assert np.array_equal(load_model(net.save(), cut).run(x)["/stem/Conv"], by_tensor)


def test_run_takes_open_sizes_from_its_arrays_and_refuses_wrong_ones():
    net = OnnxNet((3, "H", "W"), batch="N")
    net.conv(3, 4)
    assert_runs_as(net.save(), *by_onnx_runtime(net.save(), shape=(3, 3, 5, 7)))
    model = load_model(net.save(), {"inWidth": 8})
    for arrays in ([], [noise((1, 3, 8, 7))], [noise((3, 8, 8))], [noise((1, 3, 8, 8))] * 2):
        with pytest.raises(InputError, match="was given"):
            model.run(*arrays)


def test_a_caffe_model_runs_from_its_config_and_never_on_made_up_weights():
    net = small_classifier((3, 4, 4))
    config, x = net.config(), noise((2, 3, 4, 4))
    theirs = cv2.dnn.readNetFromCaffe("net.prototxt", "net.caffemodel")
    theirs.setInput(x)
    assert_runs_as(config, [x], [theirs.forward()])
    with pytest.raises(InputError, match="inputParamsFile"):
        load_model("net.prototxt")


def test_our_own_mistake_is_not_blamed_on_the_model(monkeypatch):
    from tidl_importer.frontends.onnx import OPERATORS

    monkeypatch.setitem(OPERATORS, "Relu", len)
    net = OnnxNet()
    net.add("Relu")
    with pytest.raises(TypeError):
        check_model(net.save())


@pytest.mark.parametrize(("scale", "zero", "kept"), [(0.001, 128, 1), (0.1, 128, 0), (0.1, 0, 0)])
def test_only_limits_that_the_frames_reach_are_needed(scale, zero, kept):
    net = OnnxNet()
    net.conv(3, 4)
    quantised(net, scale, np.uint8(zero))
    graph, x = net.graph(), noise((4, 3, 8, 8))
    lean, _ = rewrite(graph, [drop_idle_limits], frames=Frames(graph, lambda: [[x]]))
    assert sum(map(is_saturation, lean.nodes)) == kept
    assert np.abs(lean.run(x)[0] - net.runtime(x)).max() < 0.51 * scale


def test_strided_slices_with_any_masks_are_litert_s():
    random, compared = np.random.default_rng(0), 0
    for _ in range(120):
        net = TfliteNet((5, 6, 4))
        starts, stops = ([0, *random.integers(-4, 4, 3)], [1, *random.integers(-7, 7, 3)])
        begin, end, shrink = 2 * random.integers(0, 8, 3) * (random.random(3) < 0.6)
        steps = [1, *(1 if shrink >> i & 1 else random.choice([1, 2, -1]) for i in (1, 2, 3))]
        masks = {"BeginMask": begin, "EndMask": end, "ShrinkAxisMask": shrink}
        options = {"options": "StridedSliceOptions", "Offset": random.random() < 0.3}
        net.add("STRIDED_SLICE", ..., starts, stops, steps, **options, **masks)
        if not re.search("takes no values|is undefined", refusals(net.save())):
            assert_runs_as(net.save(), *by_litert(net.save()), 0)
            compared += 1
    assert compared > 20


@pytest.mark.parametrize("centres", [False, True])
@pytest.mark.parametrize("corners", [False, True])
def test_nearest_resizing_is_litert_s(corners, centres):
    for size in ([1, 2], [9, 21], [10, 5], [18, 13]):
        net = TfliteNet((6, 7, 2))
        options = {"AlignCorners": corners, "HalfPixelCenters": centres}
        net.add(
            "RESIZE_NEAREST_NEIGHBOR", ..., size, options="ResizeNearestNeighborOptions", **options
        )
        assert_runs_as(net.save(), *by_litert(net.save()), 0)


def test_an_option_newer_than_the_installed_schema_refuses_its_layer(monkeypatch):
    def start_longer_table(builder):
        builder.StartObject(2)
        builder.PrependBoolSlot(1, True, False)

    net = TfliteNet((4, 4, 2))
    net.add("LEAKY_RELU", options="LeakyReluOptions", Alpha=0.5)
    with monkeypatch.context() as patch:
        patch.setattr(tflite, "LeakyReluOptionsStart", start_longer_table)
        path = net.save()
    assert "attribute number 2" in refusals(path)


def test_a_range_that_the_samples_never_reach_costs_no_record():
    net = OnnxNet()
    net.conv(3, 4)
    plain = len(import_model(net.config()).binaries.quantised.net.records)
    quantised(net, 0.05, np.uint8(128))
    assert len(import_model(net.config()).binaries.quantised.net.records) == plain


def test_a_huge_flat_input_is_taken_as_its_picture(misread):
    assert not refusals(misread / "flat_reshape_memory.onnx")
