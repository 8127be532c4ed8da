"""The Caffe front end against BVLC Caffe's own results, and protobuf's text format."""

from pathlib import Path

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, text_format

from support.caffe_net import CaffeNet
from support.common import assert_close, pictures, simulated, sqnr
from tidl_importer import InputError, check_model, import_model
from tidl_importer.frontends import load_model
from tidl_proto.prototxt import read_prototxt


def results(graph, *inputs):
    return dict(zip((output.name for output in graph.outputs), graph.run(*inputs), strict=True))


def refusal(path):
    refusal = check_model(path).refusal
    return "\n".join(map(str, refusal.violations if refusal else []))


def parsed(text):
    Path("text.prototxt").write_text(text)
    return read_prototxt(Path("text.prototxt"))


@pytest.mark.parametrize(
    "name",
    [
        "misread/dummydata_three_channels",
        "misread/state_stage_include",
        "misread/split_in_place",
        "misread/text_octal",
        "refused/text_comma_dims",
        "refused/text_hex",
        "refused/text_message_list",
        "refused/unused_param_block",
    ],
)
def test_every_output_is_what_caffe_gave(testdata, name):
    path = testdata.parent / "cases" / name
    theirs = dict(np.load(path.with_suffix(".npz")))
    graph = load_model(path.with_suffix(".prototxt"), path.with_suffix(".caffemodel")).graph
    ours = results(graph, theirs.pop("_x"))
    assert {k: v.shape for k, v in ours.items()} == {k: v.shape for k, v in theirs.items()}
    for key, values in ours.items():
        assert_close(values, theirs[key])


@pytest.mark.parametrize(
    "text",
    [
        "public_dependency: 010, public_dependency: 0x1F; public_dependency: -7",
        "public_dependency: [0, -017, 0X10] public_dependency: []",
        r"""name: "\1" '2' "\x41\101\n\"\\\303\251\u00e9" """,
        'message_type: [{ name: "a", }, < name: "b" >], message_type { name: "c" };',
    ],
)
def test_text_is_read_as_protobuf_reads_it(text):
    ours, theirs = parsed(text), text_format.Parse(text, descriptor_pb2.FileDescriptorProto())
    assert ours.integers("public_dependency") == list(theirs.public_dependency)
    assert ours.text("name") == theirs.name
    names = [block.text("name") for block in ours.children("message_type")]
    assert names == [block.name for block in theirs.message_type]


@pytest.mark.parametrize("text", ["08", "1_0", "1.5", "0x", "\u0663", "1ff"])
def test_what_is_not_an_integer_is_refused(text):
    with pytest.raises(InputError, match=r"text\.prototxt:1: n is"):
        parsed(f"n: {text}").integer("n")


def test_a_clip_may_have_no_upper_limit():
    for limit in ("inf", "3.40282347e+38"):
        net = CaffeNet((2, 1, 1))
        net.add("Clip", f"clip_param {{ min: 0 max: {limit} }}")
        assert net.graph().run(np.reshape([-1, 1e6], (1, 2, 1, 1)))[0].ravel().tolist() == [0, 1e6]


@pytest.mark.parametrize(
    ("rule", "runs"),
    [
        ('include { stage: "a" stage: "b" }', True),
        ('include { stage: "a" stage: "c" }', False),
        ('include { not_stage: "b" }', False),
        ('include { stage: "c" } include { not_stage: "c" }', True),
        ('exclude { stage: "a" phase: TEST }', False),
        ('exclude { stage: "a" phase: TRAIN }', True),
    ],
)
def test_rules_are_matched_with_the_net_s_stages(rule, runs):
    net = CaffeNet()
    net.lines.append('state { phase: TRAIN stage: "a" stage: "b" }')
    net.add("ReLU", rule, tops=[net.conv(3, 4)])
    assert (net.graph().run(pictures(1, net.shape))[0].min() == 0) == runs


@pytest.mark.parametrize(
    ("rule", "message"),
    [("include { min_level: 1 }", "who loads the net"), ('include { stages: "a" }', "stages is")],
)
def test_a_doubtful_rule_is_an_error(rule, message):
    net = CaffeNet()
    net.lines.append("state { level: 1 }")
    net.add("ReLU", rule)
    with pytest.raises(InputError, match=message):
        net.graph()


@pytest.mark.parametrize(
    ("kind", "parameters", "reason"),
    [
        ("BatchNorm", "phase: TRAIN", "own statistics (phase: TRAIN)"),
        ("BatchNorm", "phase: TRAIN batch_norm_param { use_global_stats: true }", ""),
        ("Dropout", "phase: TRAIN", "at random"),
        ("ReLU", "phase: TRAIN", ""),
        ("Pooling", "pooling_param { kernel_size: 1 stride: 2 }", "wholly outside"),
        ("Pooling", "pooling_param { pool: AVE kernel_size: 2 stride: 4 }", "wholly outside"),
        ("Pooling", "pooling_param { kernel_size: 1 stride: 2 round_mode: FLOOR }", ""),
        ("ReLU", "pooling_param { stride: 2 }", ""),
        ("ReLU", "fork_param { }", "unknown field fork_param"),
        ("ReLU6", "relu_param { negative_slope: 0.1 }", "negative_slope"),
    ],
)
def test_a_layer_is_refused_only_where_caffe_would_differ(kind, parameters, reason):
    net = CaffeNet()
    net.conv(3, 4, 1)
    net.add(kind, parameters)
    found = refusal(net.save()[0])
    assert reason in found
    assert bool(found) == bool(reason)


def test_a_sum_in_place_is_refused_since_caffe_zeroes_it_first():
    net = CaffeNet()
    net.add("Eltwise", bottom=[net.conv(3, 3, 1, name="a"), "data"], tops=["a"])
    assert "works in place" in refusal(net.save()[0])


@pytest.mark.parametrize(
    ("kind", "parameters", "shares"),
    [
        ("Flatten", "", True),
        ("Reshape", "reshape_param { shape { dim: [0, -1, 4, 4] } }", True),
        ("Concat", "", True),
        ("Slice", "", True),
        ("Dropout", "", False),
    ],
)
def test_an_in_place_layer_changes_blobs_that_share_its_memory(kind, parameters, shares):
    net, frames = CaffeNet(), pictures(2, (3, 8, 8))
    net.conv(3, 4, 1, name="c")
    plain = net.opencv(frames)
    net.add("Power", bottom="c", name="before")
    net.add("ReLU", tops=[net.add(kind, parameters, bottom="c")])
    net.add("Power", bottom="c", name="after")
    found = results(net.graph(), frames)
    assert_close(found["before"], plain)
    assert_close(found["after"], plain.clip(0) if shares else plain)


@pytest.mark.parametrize(("filler", "value"), [("", 0), ("data_filler { value: 0.5 }", 0.5)])
@pytest.mark.parametrize("kind", ["Concat", "Eltwise"])
def test_dummy_data_beside_an_input_is_a_constant_on_the_device_too(kind, filler, value):
    net, frames = CaffeNet(), pictures(4, (3, 8, 8))
    plain = net.opencv(frames / 255, net.conv(3, 4, 1, name="c"))
    sizes = "num: 1 channels: 4 height: 8 width: 8"
    net.add("DummyData", f"dummy_data_param {{ {sizes} {filler} }}", bottom=[], name="z")
    net.add(kind, bottom=["c", "z"])
    assert import_model(net.config()).ok
    joined = np.concatenate([plain, np.full_like(plain, value)], axis=1)
    assert sqnr(simulated(frames)[0], joined if kind == "Concat" else plain + value) > 30


@pytest.mark.parametrize("scored", [False, True])
def test_a_second_top_that_feeds_the_net_is_an_input(scored):
    net = CaffeNet()
    net.lines[0] = (
        'layer { name: "in" type: "DummyData" top: "left" top: "right" top: "label"'
        " dummy_data_param { shape { dim: [1, 3, 8, 8] } shape { dim: [1, 2, 8, 8] }"
        " shape { dim: 1 } } }"
    )
    towers = [net.conv(3, 4, bottom="left"), net.conv(2, 4, bottom="right")]
    net.add("Eltwise", bottom=towers, name="y")
    if scored:
        net.add("EuclideanLoss", bottom=["y", net.add("Flatten", bottom="label")])
    graph = net.graph()
    assert {x.name: x.channels for x in graph.inputs} == {"left": 3, "right": 2}
    assert [output.name for output in graph.outputs] == ["y"]


def test_each_data_layer_keeps_its_own_transform():
    net = CaffeNet()
    net.lines[0] = "\n".join(
        f'layer {{ name: "{top}" type: "Data" top: "{top}"'
        f" transform_param {{ crop_size: 8 scale: {scale} }} }}"
        for top, scale in (("a", 2), ("b", 4))
    )
    net.add("Eltwise", bottom=["a", "b"])
    assert {k: v.scale for k, v in load_model(*net.save()).recorded.items()} == {"a": 2, "b": 4}
    net.lines[0] = net.lines[0].replace("scale: 4", "std_value: 4")
    with pytest.raises(InputError, match="unknown field std_value"):
        net.graph()


def test_all_that_a_loss_is_given_by_the_net_stays_an_output():
    net = CaffeNet()
    heads = [net.conv(3, 4, bottom="data", name=name) for name in "ab"]
    net.add("ContrastiveLoss", bottom=heads)
    assert [output.name for output in net.graph().outputs] == heads


def test_prior_boxes_that_nothing_reads_are_an_output():
    net, frames = CaffeNet(), pictures(1, (3, 8, 8))
    net.conv(3, 4, name="map")
    net.conv(4, 4, 1, name="loc")
    sizes = "min_size: 4 flip: true clip: false variance: 0.1"
    net.add("PriorBox", f"prior_box_param {{ {sizes} }}", bottom=["map", "data"], name="priors")
    assert_close(results(net.graph(), frames)["priors"], net.opencv(frames))
    assert check_model("net.prototxt", {"hostLayers": "none"}).refusal.cut.names[0] == "loc"


def test_outputs_that_only_repeat_another_tensor_are_kept():
    net = CaffeNet()
    net.add("Dropout", name="copy")
    net.conv(3, 4, bottom="data")
    net.add("Split", tops=["a", "b"])
    result = import_model(net.config())
    assert result.ok
    assert {output.name for output in result.manifest.outputs} == {"copy", "a", "b"}


@pytest.mark.parametrize(
    ("order", "shape", "epsilon"),
    [
        ("scale bias factor mean variance", (1, -1, 1, 1), 1e-4),
        ("scale bias mean variance factor", (1, -1, 1, 1), 1e-5),
        ("mean variance factor scale bias", (-1,), 1e-5),
        ("mean variance factor scale bias", (1, -1, 1, 1), 1e-5),
    ],
    ids=["0.14", "0.15", "0.16", "0.15 fine-tuned by 0.16"],
)
def test_nvcaffe_s_blob_orders_hold_for_one_channel_too(order, shape, epsilon):
    net, x = CaffeNet((1, 1, 1)), 0.3
    blobs = {"scale": 2, "bias": -1, "mean": 0.25, "variance": 1e-4}
    for channels in (1, 2):
        net.add("Concat", bottom=["data"] * channels)
        stored = [np.full(channels, blobs[k]) if k in blobs else [1] for k in order.split()]
        net.add("BatchNorm", blobs=[np.reshape(blob, shape) for blob in stored])
    for values in net.graph().run(np.full((1, 1, 1, 1), x)):
        assert values == pytest.approx(2 * (x - 0.25) / (1e-4 + epsilon) ** 0.5 - 1, rel=1e-4)


def test_the_net_can_be_cut_at_each_name_in_the_table():
    net = CaffeNet()
    net.conv(3, 8, name="conv", tops=["map"])
    net.add("Slice", name="halves", tops=["a", "b"])
    net.dense(4 * 36, 8, bottom="a", name="dense")
    path, _ = net.save()
    ends = {
        name: [output.name for output in load_model(path).cut([name], path).outputs]
        for name in check_model(path).draft.lowered.names
    }
    assert (ends["conv"], ends["halves"]) == (["conv"], ["a", "b"])
