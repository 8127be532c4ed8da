"""`tidl export`, held to TI's reference outputs and to the simulator."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from end_to_end import test_random_graphs as generator
from support import staged
from support.caffe_net import CaffeNet, small_classifier
from support.common import assert_close, pictures, snapshot, sqnr
from support.onnx_net import OnnxNet
from tidl_importer import Machine, export_onnx, import_model, run_model
from tidl_sim.onnx_form.records import run_on_noise
from tidl_sim.onnx_form.session import Session, is_exact_here

SEEDS = range(int(os.environ.get("TIDL_RANDOM_GRAPHS", 7)))


def run_export(frames, path="net.onnx"):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    session = onnxruntime.InferenceSession(path)
    (port,) = session.get_inputs()
    frames = frames.astype(port.type[7:-1].replace("float", "float32"))
    results = [session.run(None, {port.name: frame[None]}) for frame in frames]
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def published(testdata, name, frame):
    vectors = testdata / "ti/test/testvecs"
    folder = testdata / "ti/2018" if name.startswith("2018/") else vectors / "config/tidl_models"
    files = [folder / f"tidl_{kind}_{Path(name).name}.bin" for kind in ("net", "param")]
    machine = Machine.load(*files)
    first = machine.inputs[0]
    data = np.fromfile(vectors / f"input/{frame}.y", first.type_name).reshape(1, *first.shape)
    return files, machine, data


@pytest.mark.parametrize(
    ("name", "frame", "reference"),
    [
        ("imagenet_jacintonet11v2", "preproc_0_224x224", "j11_v2"),
        ("imagenet_jacintonet11v2_prelu", "preproc_0_224x224", "j11_prelu"),
        ("cifar_jacintonet11v2", "preproc_3_32x32", "j11_cifar"),
        ("jacintonet_cntrllayers", "preproc_3_32x32", "j11_controlLayers"),
        ("2018/squeezeNet1.1", "preproc_1_227x227", None),
    ],
)
def test_ti_s_nets_give_ti_s_outputs(testdata, name, frame, reference):
    (net, params), machine, data = published(testdata, name, frame)
    wanted = machine.run([data]).output_bytes()
    if reference:
        wanted = (testdata / f"ti/test/testvecs/reference/{reference}_ref.bin").read_bytes()

    result = export_onnx(net, "net.onnx", params)

    assert b"".join(x.tobytes() for x in run_export(data)) == wanted
    assert ["SoftMax" in line for line in result.inexact] == [True]


def test_ti_s_detector_gives_the_simulator_s_boxes(testdata):
    (net, params), machine, data = published(testdata, "jdetNet_ssd", "preproc_0_768x320")
    result = export_onnx(net, "net.onnx", params)
    wanted = machine.run([data]).outputs[0].real()
    assert (wanted[0, :, 0] == 0).sum() > 5
    np.testing.assert_allclose(run_export(data)[0], wanted, atol=1e-5)
    assert "boxes" in result.inexact[0]


def test_ti_s_net_in_float_imports_again_as_the_message_says(testdata):
    (net, params), machine, data = published(testdata, "cifar_jacintonet11v2", "preproc_3_32x32")
    result = export_onnx(net, "net.onnx", params, dequantised=True)
    np.concatenate([np.roll(data, shift, axis=3) for shift in range(8)]).tofile("frames.y")
    Path("convert.txt").write_text("\n".join([*result.settings, "sampleInData = frames.y"]))

    assert import_model("convert.txt", {"quantMethod": "ti"}).ok

    wanted = machine.run([data]).outputs[0].real()
    assert sqnr(run_export(data)[0], wanted) > 20
    assert (
        sqnr(Machine.load("again.bin", "again.params.bin").run([data]).outputs[0].real(), wanted)
        > 20
    )


def random_net(seed):
    random = np.random.default_rng(seed)
    shape = tuple(map(int, (random.integers(1, 4), *random.integers(9, 15, 2))))
    net = OnnxNet(shape, seed) if seed % 2 else CaffeNet(shape, seed)
    if seed % 2:
        net.add("Sub", ..., 0.5)
    else:
        net.add("Power", "power_param { shift: -0.5 }")
    for _ in range(random.integers(3, 7)):
        (generator.random_onnx_layer if seed % 2 else generator.random_caffe_layer)(net, random)
    return net


def random_modern_net(seed):
    random = np.random.default_rng(seed)
    net = OnnxNet((3, 8, 12), seed)
    net.add("Mul", net.add("Sub", ..., 0.5), 4.0)
    kinds = [generator.add_activation, generator.add_gate, generator.add_branches]
    for add in (kinds[seed % 3], generator.add_activation):
        channels, *size = net.graph().outputs[0].node.shape
        net.conv(channels, 8, pads=[1] * 4)
        add(net, random, 8, size)
    net.conv(net.graph().outputs[0].node.channels, 5, (1, 1))
    return net


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("make", [random_net, random_modern_net])
def test_random_nets_give_the_simulator_s_bytes(make, seed):
    net = make(seed)
    signed = {"inElementType": 1, "inMean": 128, "sampleChecks": 0} if seed % 5 == 4 else {}
    import_model(net.config(frames=8, numParamBits=(8, 8, 12, 8, 8, 9, 10)[seed % 7], **signed))
    machine = Machine.load("net.bin", "params.bin")
    first = machine.inputs[0]
    noise = np.random.default_rng(seed).integers(0, 256, (4, *first.shape), np.uint8)
    frames = np.concatenate([pictures(4, first.shape), noise, 255 * (noise & 1)])
    run = machine.run([frames])
    frames = run.inputs[0].data

    export_onnx("net.bin", "net.onnx")
    export_onnx("net.bin", "float.onnx", dequantised=True)

    for found, tensor in zip(run_export(frames), run.outputs, strict=True):
        np.testing.assert_array_equal(found, tensor.data, strict=True)
    session = Session(machine, run_on_noise(machine), is_exact_here(True))
    for data_id, tensor in session.run({first.data_id: run.inputs[0]}).items():
        np.testing.assert_array_equal(tensor.data, run.tensors[data_id].data, strict=True)
    usual = np.fromfile("net.input.y", first.type_name).reshape(-1, *first.shape)
    floats = run_export(usual[:, :1] if machine.is_grey() else usual, "float.onnx")
    for found, tensor in zip(floats, machine.run([usual]).outputs, strict=True):
        assert not tensor.data.any() or sqnr(found, tensor.real()) > 20


@pytest.mark.parametrize("make", [staged.host_before, staged.host_between, staged.host_after])
def test_a_json_exports_every_stage(tidl, make):
    net = make()
    import_model(net.config())
    frames = pictures(3, net.shape, seed=5)
    frames.tofile("other.y")
    ((name, wanted),) = run_model("net.tidl.json", "other.y").outputs.items()

    ran = tidl("export", "net.tidl.json", "-o", "whole.onnx", "--json")
    assert tidl("export", "net.tidl.json", "-o", "float.onnx", "--float").status == 0

    assert [output["name"] for output in ran.json["outputs"]] == [name]
    assert bool(ran.json["inexact"]) == (make is not staged.host_before)
    assert run_export(frames, "whole.onnx")[0].shape == wanted.shape
    assert_close(run_export(frames, "whole.onnx")[0], wanted, 1e-5)
    assert sqnr(run_export(frames, "float.onnx")[0], net.runtime(frames / 255)) > 25


def test_names_and_contract_are_in_the_file_and_onnx_s_own_evaluator_agrees():
    net = small_classifier()
    import_model(net.config())
    manifest = json.loads(Path("net.tidl.json").read_text())

    export_onnx("net.bin", "net.onnx")

    model, frames = onnx.load("net.onnx"), pictures(1, net.shape)
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert metadata["tidl.contract"] == manifest["inputs"]
    assert metadata["tidl.outputs"][0]["q"] == manifest["outputs"][0]["q"]
    assert [x.name for x in model.graph.output] == [x["name"] for x in manifest["outputs"]]
    written = {name for node in model.graph.node for name in node.output}
    assert {layer["name"] for layer in manifest["layers"][1:-1]} <= written
    (found,) = ReferenceEvaluator(model).run(None, {manifest["inputs"][0]["name"]: frames})
    wanted = Machine.load("net.bin", "params.bin").run([frames]).outputs[0].data
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["net.bin", "-o", "params.bin"], "params.bin"),
        (["net.tidl.json", "-o", "net.bin"], "net.bin"),
        (["alone.bin", "-o", "out.onnx"], "--params"),
        (["missing.bin", "-o", "out.onnx"], "missing.bin"),
        (["alone.bin", "--params", "net.bin", "-o", "out.onnx"], "net.bin"),
    ],
)
def test_bad_input_is_named_and_nothing_is_lost(tidl, arguments, cause):
    net = OnnxNet()
    net.conv(3, 4)
    import_model(net.config(frames=4))
    Path("alone.bin").write_bytes(Path("net.bin").read_bytes())
    before = snapshot()

    ran = tidl("export", *arguments)

    assert ran.status != 0 and cause in ran.err and "Traceback" not in ran.err
    assert snapshot() == before
