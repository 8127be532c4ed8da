"""Models that need the host before, between or after their nets, against ONNX Runtime."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from support.common import pictures, sqnr
from support.onnx_net import OnnxNet, run_onnx
from support.staged import host_after, host_before, host_between
from tidl_importer import (
    InputError,
    UnsupportedModelError,
    check_model,
    compare,
    evaluate,
    import_model,
    run_model,
    simulate,
    view_net,
    write_report,
)


def long_net():
    net = OnnxNet((4, 6, 6))
    for _ in range(270):
        net.add("Conv", ..., np.linalg.qr(net.normal(4, 4))[0].reshape(4, 4, 1, 1))
    return net


def places(result):
    return [stage["on"] for stage in result.to_json()["stages"]]


def new_frames(net):
    frames = pictures(6, net.shape, seed=5)
    frames.tofile("new.y")
    return frames


@pytest.mark.parametrize(
    ("make", "stages", "least_db"),
    [
        (host_before, ["host", "device"], 35),
        (host_between, ["device", "host", "device"], 30),
        (host_after, ["device", "host"], 30),
        (long_net, ["device", "device"], 12),
    ],
)
def test_the_stages_give_the_model_s_own_outputs(tidl, make, stages, least_db):
    net = make()
    config, frames = net.config(), new_frames(net)
    checked, result = check_model(config), import_model(config)
    assert result.ok
    assert places(checked) == places(result) == stages
    records = ([stage["records"] for stage in x.to_json()["stages"]] for x in (checked, result))
    assert next(records) == next(records)
    truth = net.runtime(frames / 255)
    for source in (config, "net.tidl.json"):
        assert tidl("run", source, "new.y", "--save", "out.npz").status == 0
        with np.load("out.npz") as saved:
            assert saved.files == [net.top]
            assert (saved[net.top].shape, saved[net.top].dtype) == (truth.shape, np.float32)
            assert sqnr(saved[net.top], truth) > least_db


def test_pixels_that_the_host_only_moves_are_not_rounded_again():
    (stage,) = import_model(host_before().config()).manifest.program.nets
    assert (stage.inputs[0].type, stage.inputs[0].step) == ("uint8", 1)


def test_outputs_of_several_stages_keep_the_model_s_order():
    net = host_between()
    config, frames = net.config(outDataNamesList=f"{net.top} relu1 lrn2"), new_frames(net)
    assert import_model(config).ok
    outputs = run_model("net.tidl.json", "new.y").outputs
    assert list(outputs) == [net.top, "relu1", "lrn2"]
    for name, values in outputs.items():
        net.top = name
        assert sqnr(values, run_onnx(net.save(), frames / 255)[0]) > 30


def test_every_command_works_across_stages():
    import_model(config := host_between().config())
    result = compare(config)
    assert (result.ok, {row.net for row in result.rows}) == (True, {1, 2})
    assert evaluate(config, "samples.y").scores[0].figures()["sqnr_db"] > 30
    assert len(view_net("net.bin").to_json()["later_nets"]) == 1
    assert "on the host" in write_report(config).file.read_text()
    assert simulate("net.part2.infer.txt")[0].frames == 16
    made = Path("tempDir/net.part2/stats_tool_out.bin").read_bytes()
    assert Path("net.part2.output.bin").read_bytes() == made


def test_a_later_net_s_dumps_are_recognised_and_judged():
    import_model(config := host_between().config())
    assert compare(config, "tempDir/net.part2").ok
    dump = sorted(Path("tempDir/net.part2").glob("trace_dump_1_*.y"))[0]
    dump.write_bytes(dump.read_bytes()[::-1])
    result = compare(config, "tempDir/net.part2")
    assert (result.first_difference, result.rows[0].net) == ("conv3", 2)


def test_the_files_run_wherever_they_are_copied_and_without_the_model():
    net = host_after()
    files = import_model(net.config(outputNetFile="a/net.bin", outputParamsFile="a/b/p.bin")).files
    new_frames(net)
    before = run_model(files["json"], "new.y").outputs[net.top]
    shutil.move("a", "elsewhere")
    Path("net.onnx").unlink()
    assert (run_model("elsewhere/net.tidl.json", "new.y").outputs[net.top] == before).all()


def test_files_of_another_import_or_a_damaged_program_are_refused():
    import_model(config := host_between().config())
    kept = {path: path.read_bytes() for path in Path().glob("*.part2.*")}
    content = json.loads(Path("net.tidl.json").read_text())
    content["program"]["stages"][1]["steps"][0]["operation"] = "system"
    Path("net.tidl.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match="program cannot run"):
        run_model("net.tidl.json", "samples.y")
    import_model(config, {"numSampleInData": 3})
    for path, data in kept.items():
        path.write_bytes(data)
    with pytest.raises(InputError, match="not from the same import"):
        run_model("net.tidl.json", "samples.y")


def test_host_layers_none_refuses_and_a_cut_still_cuts():
    config = host_after().config(hostLayers="none")
    with pytest.raises(UnsupportedModelError) as refusal:
        import_model(config)
    assert places(import_model(config, {"outDataNamesList": refusal.value.cut.names})) == ["device"]


def test_too_little_work_for_the_device_is_refused_with_the_reason(tidl):
    net = OnnxNet((8, 8, 8))
    for _ in range(14):
        net.conv(8, 8, pads=[1] * 4)
        net.add("LRN", size=3)
    ran = tidl("check", net.save())
    assert ran.status == 1
    assert all(words in ran.out for words in ("only 43%", "6 cores", "and 10 more"))


def test_at_most_six_nets_are_made():
    net = OnnxNet((8, 8, 8))
    for _ in range(8):
        net.conv(8, 8, pads=[1] * 4)
        net.add("LRN", size=3)
    result = import_model(net.config())
    assert (result.ok, places(result).count("device")) == (True, 6)
    assert result.to_json()["device_share"] == 0.75


def test_a_resize_that_the_device_would_spoil_goes_to_the_host():
    net = OnnxNet()
    net.conv(3, 4)
    scales = np.float32([1, 1, 4, 4])
    net.add(
        "Resize", ..., "", scales, mode="linear", coordinate_transformation_mode="align_corners"
    )
    result = import_model(net.config())
    assert (places(result), result.inexact) == (["device", "host"], {})


@pytest.mark.parametrize("channels", [1, 3])
def test_an_earlier_json_runs_in_the_model_s_layout(channels):
    net = OnnxNet((channels, 8, 8))
    net.conv(channels, 6)
    net.add("Transpose", perm=[0, 2, 3, 1])
    import_model(net.config())
    before = run_model("net.tidl.json", "samples.y").outputs[net.top]
    content = json.loads(Path("net.tidl.json").read_text())
    del content["program"], content["stages"]
    Path("net.tidl.json").write_text(json.dumps(content | {"version": 2, "settings": []}))
    assert (run_model("net.tidl.json", "samples.y").outputs[net.top] == before).all()
