"""Caffe's dialects, and what each layer means."""

from pathlib import Path

import numpy as np
import pytest

from support.caffe_net import CaffeNet, small_classifier
from support.common import assert_close, pictures, simulated, sqnr
from support.onnx_net import OnnxNet
from tidl_importer import InputError, check_model, import_model
from tidl_importer.frontends import load_model
from tidl_importer.frontends.model import InputSize
from tidl_proto import caffe


def binaries():
    return Path("net.bin").read_bytes(), Path("params.bin").read_bytes()


def value_of(net, x):
    return net.graph().run(np.full((1, *net.shape), x, np.float32))[0]


def test_every_input_form_gives_the_same_binaries():
    results = set()
    for form in (
        'input: "data" input_dim: 10 input_dim: 3 input_dim: 12 input_dim: 12',
        'input: "data" input_shape { dim: [1, 3, 12, 12] }',
        'layer { name: "in" type: "Input" top: "data" input_param { shape: { dim: 64 dim: 3 dim:'
        " 12 dim: 12 } } }",
    ):
        net = small_classifier()
        net.lines[0] = form
        import_model(net.config())
        results.add(binaries())
    assert len(results) == 1


def test_v1_layers_and_legacy_blobs_mix_with_v2():
    net = CaffeNet((2, 3, 3))
    net.dense(18, 4, name="ip")
    frames = pictures(2, net.shape)
    expected, (weights, bias) = net.graph().run(frames)[0], net.weights["ip"][1]
    old = caffe._classes()["Net"]()
    layer = old.v1_layers.add(name=b"ip", bottom=[b"data"])
    layer.blobs.add(num=1, channels=1, height=4, width=18, data=weights.ravel().tolist())
    layer.blobs.add(num=1, channels=1, height=1, width=4, data=bias.tolist())
    Path("old.caffemodel").write_bytes(old.SerializeToString())
    Path("old.prototxt").write_text(
        net.lines[0]
        + 'layers { name: "ip" type: INNER_PRODUCT bottom: "data" top: "ip" blobs_lr: 1'
        " inner_product_param { num_output: 4 } }"
    )
    for prototxt, model in (("net", "old"), ("old", "net"), ("old", "old")):
        assert_close(
            load_model(Path(f"{prototxt}.prototxt"), Path(f"{model}.caffemodel")).graph.run(frames)[
                0
            ],
            expected,
        )


@pytest.mark.parametrize(
    "storage",
    [
        {"data": [0.5, -2]},
        {"double_data": [0.5, -2]},
        *(
            {"raw_type": n, "raw_data": np.array([0.5, -2], t).tobytes()}
            for n, t in enumerate(("<f8", "<f4", "<f2"))
        ),
    ],
)
def test_every_kind_of_blob_gives_the_same_values(storage):
    file = caffe._classes()["Net"]()
    file.layers.add(name=b"a").blobs.add(**storage).shape.dim.append(2)
    Path("a.caffemodel").write_bytes(file.SerializeToString())
    assert caffe.read_caffemodel(Path("a.caffemodel")).blobs["a"][0].tolist() == [0.5, -2]


def test_a_training_prototxt_gives_its_test_net():
    net = CaffeNet()
    net.lines[0] = "\n".join(
        f'layer {{ name: "d" type: "Data" top: "data" top: "label" include {{ phase: {phase} }}'
        f" transform_param {{ crop_size: {crop} scale: {scale} }} data_param {{ batch_size: 9 }} }}"
        for phase, crop, scale in (("TRAIN", 6, 2), ("TEST", 8, 0.5))
    )
    logits = net.conv(1, 4, 8)
    net.add("Accuracy", bottom=[logits, "label"])
    net.add("ReLU", "exclude { phase: TEST }", bottom=logits)
    net.add("SoftmaxWithLoss", "loss_weight: 1", bottom=[logits, "label"], name="loss")
    model = load_model(*net.save())
    assert [(node.name, node.shape) for node in model.graph.nodes] == [
        ("data", (1, 8, 8)),
        (logits, (4, 1, 1)),
        ("loss", (4, 1, 1)),
    ]
    assert [found.scale for found in model.recorded.values()] == [0.5]
    assert model.graph.run(pictures(1, (1, 8, 8)))[0].sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("parameters", "blobs"),
    [
        ("", [[20, 20], [40, 40], [10]]),
        ("", [[2, 2], [4, 4], [0]]),
        ("scale_bias: true", [[4, 4], [4, 4], [7], [3, 3], [-1, -1]]),
        ("scale_filler { value: 1 }", [[3, 3], [-1, -1], [4, 4], [4, 4], [1]]),
    ],
    ids=["BVLC", "NVCaffe", "five blobs", "five blobs in the legacy order"],
)
def test_batch_norm_dialects(parameters, blobs):
    net = CaffeNet((2, 1, 1))
    net.add("BatchNorm", f"batch_norm_param {{ {parameters} }}", blobs)
    assert value_of(net, 6) == pytest.approx(2, abs=1e-4)


def test_five_blob_batch_norm_folds_as_three_blobs_and_a_scale_do():
    results = []
    for five in (True, False):
        net = CaffeNet()
        net.conv(3, 2)
        statistics, affine = [[1, -1], [4, 9], [1]], [[2, -3], [0.5, 1]]
        net.add("BatchNorm", blobs=statistics + affine * five)
        if not five:
            net.add("Scale", "scale_param { bias_term: true }", affine)
        (_, folded) = import_model(net.config()).draft.lowered.graph.nodes
        results.append(np.r_[folded.op.weights.ravel(), folded.op.bias])
    assert_close(*results, tolerance=1e-6)


def test_untrained_batch_norm_is_finite_and_warned_of():
    net = CaffeNet((2, 1, 1))
    net.add("BatchNorm", blobs=[[0, 0], [0, 0], [0]])
    assert np.isfinite(value_of(net, 6)).all()
    assert "untrained" in load_model(*net.save()).warnings[0]


def test_negative_slope():
    net = CaffeNet((1, 1, 1))
    net.add("ReLU", "relu_param { negative_slope: 0.25 }")
    assert value_of(net, -8) == -2


@pytest.mark.parametrize(
    ("more", "side"), [("", 2), ("ceil_mode: false", 1), ("round_mode: FLOOR", 1), ("pad: 1", 3)]
)
def test_pooling_rounds_as_the_prototxt_says(more, side):
    net = CaffeNet((1, 4, 4))
    net.add("Pooling", f"pooling_param {{ pool: AVE kernel_size: 3 stride: 2 {more} }}")
    assert value_of(net, 1).shape == (1, 1, side, side)
    assert "pad" in more or value_of(net, 1) == pytest.approx(1)


def test_oblong_kernel_matches_opencv():
    net = CaffeNet((4, 5, 7))
    net.conv(4, 4, (1, 3), "pad_h: 0 pad_w: 1")
    frames = pictures(2, net.shape)
    assert net.graph().outputs[0].node.shape == (4, 5, 7)
    assert_close(net.graph().run(frames)[0], net.opencv(frames))


def test_grouped_deconvolution_is_input_major_as_in_onnx():
    net, twin = CaffeNet((4, 5, 7)), OnnxNet((4, 5, 7))
    net.conv(4, 4, 3, "stride: 2", groups=2, kind="Deconvolution")
    twin.add("ConvTranspose", ..., *net.weights[net.top][1], group=2, strides=[2, 2])
    frames = pictures(2, net.shape)
    assert_close(net.graph().run(frames)[0], twin.runtime(frames))


def test_shared_parameters_reach_both_layers():
    net = CaffeNet((2, 4, 4))
    for name in "ab":
        net.conv(2, 2, 1, name=name, bottom="data")
        net.lines[-1] = net.lines[-1][:-1] + 'param { name: "w" } param { name: "b" } }'
    del net.weights["b"]
    first, second = net.graph().run(pictures(1, net.shape))
    assert first.any()
    assert (first == second).all()


def test_split_is_an_alias_and_each_head_has_its_own_scale():
    net = CaffeNet()
    net.add("Split", tops=["a", "b"])
    net.conv(3, 2, 1, bottom="a", name="large")
    net.conv(3, 2, 2, "stride: 2", bottom="b", name="small")
    net.weights["small"][1][0] *= 100
    outputs = import_model(net.config()).manifest.outputs
    assert [(o.name, o.shape, o.byte_offset) for o in outputs] == [
        ("large", [2, 8, 8], 0),
        ("small", [2, 4, 4], 128),
    ]
    frames = pictures(4, net.shape)
    for values, name in zip(simulated(frames), ("large", "small"), strict=True):
        assert sqnr(values, net.opencv(frames / 255, name)) > 30


def test_two_inputs_take_their_frames_back_to_back(tidl):
    net = CaffeNet((2, 6, 6))
    net.lines.append('input: "other" input_shape { dim: 1 dim: 3 dim: 6 dim: 6 }')
    net.add("Eltwise", bottom=[net.conv(2, 4, bottom="data"), net.conv(3, 4, bottom="other")])
    config = net.config()
    pictures(8, (5, 6, 6)).tofile("samples.y")
    result = import_model(config)
    assert (result.ok, result.frames, [i.name for i in result.manifest.inputs]) == (
        True,
        8,
        ["data", "other"],
    )
    assert tidl("simulate", "net.infer.txt").status == 0
    assert Path("net.output.bin").read_bytes() == Path("tempDir/stats_tool_out.bin").read_bytes()


def test_softmax_then_argmax_gives_the_class_of_each_pixel():
    net = CaffeNet()
    net.conv(3, 4)
    net.add("Softmax")
    frames = pictures(4, net.shape)
    classes = net.opencv(frames / 255).argmax(axis=1)
    net.add("ArgMax", "argmax_param { axis: 1 }")
    import_model(net.config())
    assert (simulated(frames)[0][:, 0] == classes).mean() > 0.95


def test_missing_weights_name_the_nearest(tidl):
    net = CaffeNet()
    net.conv(3, 2, name="head")
    net.weights["head_v2"] = net.weights.pop("head")
    ran = tidl("import", net.config())
    assert ran.status == 2
    assert 'net.prototxt:2: layer "head"' in ran.err
    assert '"head_v2"' in ran.err


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda net: net.weights["conv1"][1].pop(), "needs weights of 8x3x3x3, 8"),
        (lambda net: net.weights["logits"][1].reverse(), "needs weights of 5x576"),
        (lambda net: net.weights["conv2"][1][0].fill(np.nan), "NaN or infinite"),
        (lambda net: net.weights["conv2"][1][1].fill(np.inf), "NaN or infinite"),
        (lambda net: net.conv(5, 5, more="stride: 0", bottom="pool"), "stride of 0"),
        (
            lambda net: net.conv(8, 8, name="conv1", tops=["again"], bottom="pool"),
            "same name as the layer on line 2",
        ),
        (lambda net: net.add("ReLU", tops=["pool"]), 'writes "pool", as an earlier'),
        (lambda net: net.add("ReLU", bottom="pol"), 'did you mean "pool"'),
        (lambda net: net.add("ReLU", bottom=net.add("ReLU", bottom="loop"), name="loop"), "cycle"),
        (
            lambda net: net.lines.append('layers { layer { name: "a" type: "conv" } }'),
            "upgrade_net_proto_text",
        ),
        (
            lambda net: net.lines.append("layer { name: "),
            "net.prototxt:11: the file ends inside a block",
        ),
        (
            lambda net: net.add("ReLU", "relu_param { threshold: 1 }"),
            "unknown field threshold at net.prototxt:11",
        ),
        (lambda net: net.add("LRN", bottom="pool"), "local response normalisation"),
        (lambda net: net.add("ArgMax", "argmax_param { top_k: 2 }"), "top_k"),
    ],
)
def test_each_fault_has_its_own_message_and_writes_nothing(tidl, spoil, message):
    net = small_classifier()
    spoil(net)
    ran = tidl("import", net.config(hostLayers="none"))
    assert ran.status == 2
    assert message in ran.err
    assert not Path("net.bin").exists()
    assert not Path("tempDir").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (b"\x12\x02\x0a\x00", "upgrade_net_proto_binary"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html>", "web page"),
        (b"\xa2\x06\xff\xff\x01abc", "cut short"),
        (b"", "holds no layers"),
    ],
)
def test_weights_that_are_something_else(content, message):
    prototxt, weights = small_classifier().save()
    weights.write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_model(prototxt, weights)


def test_check_lists_every_violation_with_its_line(tidl):
    net = CaffeNet()
    net.conv(3, 4)
    net.add("LRN")
    net.add("Mystery")
    net.conv(4, 4)
    net.add("LRN")
    net.save()
    ran = tidl("check", "net.prototxt", "--set", "hostLayers=none", "--json")
    assert ran.status == 1
    assert [(v["file"], v["line"]) for v in ran.json["violations"]][:2] == [
        ("net.prototxt", 3),
        ("net.prototxt", 4),
    ]
    assert all(v["rule"] and v["hint"] for v in ran.json["violations"])


def test_an_in_place_tail_can_be_cut_off(tidl):
    net = CaffeNet()
    net.conv(3, 4, name="scores")
    net.add("LRN", tops=["scores"], name="squash")
    config = net.config(hostLayers="none")
    line = tidl("import", config).err.splitlines()[-1].strip()
    assert line == "outDataNamesList = scores@scores"
    config.write_text(config.read_text() + line)
    assert import_model(config).manifest.left_for_host == ["squash (LRN)"]


def test_check_needs_an_input_shape_and_takes_one_by_key(tidl):
    net = CaffeNet()
    net.lines[0] = 'layer { name: "d" type: "Data" top: "data" top: "label" }'
    net.conv(3, 4)
    net.save()
    assert tidl("check", "net.prototxt").status == 2
    assert check_model("net.prototxt", {"inWidth": 9, "inHeight": 7}).draft.lowered.net.outputs[
        0
    ].shape == (
        4,
        5,
        7,
    )
    assert load_model(*net.save(), size=InputSize(None, 7, 9)).graph.inputs[0].shape == (3, 7, 9)


@pytest.mark.parametrize("code", ["CENTER_SIZE", "CORNER"])
def test_ssd_gives_opencv_s_boxes(code):
    net = CaffeNet((3, 24, 32))
    maps, heads = [net.conv(3, 8, more="stride: 4")], {"loc": [], "conf": [], "priors": []}
    maps.append(net.conv(8, 8, more="stride: 2"))
    for index, source in enumerate(maps):
        for role, values in (("loc", 4), ("conf", 3)):
            net.conv(8, 4 * values, 1, bottom=source)
            net.add("Permute", "permute_param { order: 0 order: 2 order: 3 order: 1 }")
            heads[role].append(net.add("Flatten"))
        sizes = f"min_size: {6.5 * (index + 1)} max_size: 20 aspect_ratio: 2 flip: true clip: false"
        variances = "variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2"
        heads["priors"].append(
            net.add(
                "PriorBox", f"prior_box_param {{ {sizes} {variances} }}", bottom=[source, "data"]
            )
        )
    bottoms = [
        net.add("Concat", f"concat_param {{ axis: {1 + (role == 'priors')} }}", bottom=tops)
        for role, tops in heads.items()
    ]
    net.add("Reshape", "reshape_param { shape { dim: 0 dim: -1 dim: 3 } }", bottom=bottoms[1])
    net.add("Softmax", "softmax_param { axis: 2 }")
    bottoms[1] = net.add("Flatten")
    settings = (
        "num_classes: 3 share_location: true background_label_id: 0 keep_top_k: 5"
        " confidence_threshold: 0.1"
    )
    net.add(
        "DetectionOutput",
        "detection_output_param"
        f" {{ {settings} code_type: {code} nms_param {{ nms_threshold: 0.4 top_k: 50 }} }}",
        bottom=bottoms,
    )
    result = import_model(net.config())
    frame = pictures(1, net.shape)
    theirs = net.opencv(frame / 255).reshape(-1, 7)
    assert result.ok
    assert_close(result.draft.run(frame)[0], theirs[np.argsort(-theirs[:, 2])])
