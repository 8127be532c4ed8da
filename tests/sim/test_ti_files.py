"""The formats and the simulator, against the files that TI published."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tidl_importer import Machine
from tidl_importer.quantise.ti import full_range
from tidl_proto.net import UNSET_RANGE, LayerType, Layout, decode_net, encode_net, read_net
from tidl_proto.params import decode_params, encode_params
from tidl_proto.priors import decode_priors, encode_priors
from tidl_sim.calibration import calibrate
from tidl_sim.ranges import OwnRanges


@pytest.fixture
def vectors(testdata):
    return testdata / "ti/test/testvecs"


def load(vectors, name, frame):
    folder = (
        vectors.parents[1] / "2018" if name.startswith("2018/") else vectors / "config/tidl_models"
    )
    name = name.removeprefix("2018/")
    machine = Machine.load(folder / f"tidl_net_{name}.bin", folder / f"tidl_param_{name}.bin")
    return machine, np.fromfile(vectors / f"input/{frame}.y", np.uint8).reshape(
        1, *machine.inputs[0].shape
    )


def forget_ranges(machine):
    for kernel in machine.rescaling.values():
        kernel.record.outputs[0] = kernel.output.with_range(*UNSET_RANGE)
    return encode_net(machine.net)


def test_every_file_encodes_to_the_bytes_it_came_from(testdata):
    nets, pairs = sorted((testdata / "ti").rglob("tidl_net_*.bin")), 0
    for path in nets:
        net = read_net(path)
        assert encode_net(net) == path.read_bytes(), path.name
        if (params := path.with_name(path.name.replace("_net_", "_param_"))).exists():
            assert (
                encode_params(decode_params(params.read_bytes(), net), net) == params.read_bytes()
            )
            pairs += 1
    assert (len(nets), pairs) == (16, 10)


def test_the_two_layouts_hold_the_same_records(testdata):
    net = read_net(testdata / "ti/2018/tidl_net_squeezeNet1.1.bin")
    assert net.layout is Layout.OLDER
    net.layout = Layout.CURRENT
    assert len(encode_net(net)) == 484_384
    assert decode_net(encode_net(net)).records == net.records


@pytest.mark.parametrize(
    ("name", "frame", "count"),
    [
        ("imagenet_jacintonet11v2", "preproc_0_224x224", 13),
        ("imagenet_jacintonet11v2_prelu", "preproc_0_224x224", 23),
        ("cifar_jacintonet11v2", "preproc_3_32x32", 13),
        ("jdetNet_ssd", "preproc_0_768x320", 26),
        ("2018/squeezeNet1.1", "preproc_1_227x227", 35),
        ("jacintonet_cntrllayers", "preproc_3_32x32", 20),
    ],
)
def test_stored_ranges_are_reproduced(vectors, name, frame, count):
    machine, data = load(vectors, name, frame)
    steps = machine.run([data], OwnRanges()).steps
    layers = list(machine.rescaling.items())
    exact = [tuple(steps[index].seen[0]) == kernel.output.range for index, kernel in layers]
    assert exact[:count] == [True] * count
    assert all(kernel.record.type == LayerType.Concat for _, kernel in layers[count:])


def test_calibration_from_no_ranges_gives_ti_s_file(vectors):
    machine, data = load(vectors, "imagenet_jacintonet11v2", "preproc_0_224x224")
    published = encode_net(machine.net)
    assert forget_ranges(machine) != published
    calibrate(machine.net, machine.params, [[data]])
    assert encode_net(machine.net) == published


@pytest.mark.parametrize(
    ("config", "reference", "differing"),
    [
        ("j11_v2", "j11_v2", []),
        ("j11_v2_lg2", "j11_v2", []),
        ("j11_prelu", "j11_prelu", []),
        ("j11_cifar", "j11_cifar", []),
        ("j11_controlLayers", "j11_controlLayers", []),
        ("squeeze1_1", "squeeze1_1", [(48, 49)]),
    ],
)
def test_ti_s_configs_give_ti_s_outputs(
    vectors, tidl, folder, monkeypatch, config, reference, differing
):
    monkeypatch.chdir(vectors.parent)
    ran = tidl(
        "simulate",
        f"testvecs/config/infer/tidl_config_{config}.txt",
        "--set",
        f"outData={folder}/out.bin",
    )
    assert ran.status == 0
    pairs = zip(
        (folder / "out.bin").read_bytes(),
        (vectors / f"reference/{reference}_ref.bin").read_bytes(),
        strict=True,
    )
    assert [tuple(sorted(pair)) for pair in pairs if pair[0] != pair[1]] == differing


def test_ti_s_lenet_reads_all_ten_digits(vectors, tidl, folder, monkeypatch):
    monkeypatch.chdir(vectors.parent)
    settings = ["--set", "numFrames=10", "--set", f"outData={folder}/out.bin"]
    ran = tidl("simulate", "testvecs/config/infer/tidl_config_mnist_lenet.txt", *settings, "--json")
    assert ran.json["runs"][0]["classes"] == list(
        (vectors / "input/digits10_labels_10x1.y").read_bytes()
    )


def test_ti_s_detector_gives_sound_boxes(vectors):
    machine, data = load(vectors, "jdetNet_ssd", "preproc_0_768x320")
    run = machine.run([data])
    (rows,) = run.outputs[0].real()
    assert rows.astype("<f4").tobytes() == run.output_bytes()
    confident = rows[(rows[:, 0] >= 0) & (rows[:, 2] > 0.7)]
    assert len(confident) >= 3
    assert (
        (confident[:, 3:5] > 0) & (confident[:, 3:5] < confident[:, 5:]) & (confident[:, 5:] < 1)
    ).all()
    priors = machine.params[-2].priors
    assert (encode_priors(decode_priors(priors)) == priors).all()


def test_the_simulator_s_list_file_and_traces(vectors, tidl):
    for name in ("net", "param"):
        shutil.copyfile(
            vectors / f"config/tidl_models/tidl_{name}_cifar_jacintonet11v2.bin", f"{name}.bin"
        )
    published = Path("net.bin").read_bytes()
    Path("net.bin").write_bytes(forget_ranges(Machine.load("net.bin", "param.bin")))
    Path("sim.txt").write_text(
        f'rawImage = 1\nnumFrames = 1\ninData = "{vectors}/input/preproc_3_32x32.y"\nwriteQ = 1\n'
        "netBinFile = net.bin\nparamsBinFile = param.bin\noutData = out.bin\nenableTrace = true\n"
        'traceDumpBaseName = ".\\dumps\\trace_dump_"\nupdateNetWithStats = 1\noutputNetBinFile ='
        " new.bin\n"
    )
    Path("list.txt").write_text("2 absent.txt\n1 sim.txt\n0\n1 absent.txt\n")
    assert tidl("simulate", "list.txt").status == 0
    assert (
        Path("out.bin").read_bytes()[:-4] == (vectors / "reference/j11_cifar_ref.bin").read_bytes()
    )
    assert Path("new.bin").read_bytes() == published != Path("net.bin").read_bytes()
    board = np.fromfile("trace_dump_1_32x32.bin", np.int8)
    assert board.min() < 0
    assert (np.fromfile("dumps/trace_dump_1_32x32.y", np.uint8) == board.astype(int) + 128).all()
    stored = read_net(Path("new.bin")).records[1].outputs[0]
    assert Path("trace_dump_1_32x32.info").read_text().splitlines()[1:] == [
        f"minValue: {stored.min_value}",
        f"maxValue: {stored.max_value}",
    ]


def test_ti_s_rounding_of_weights_gives_ti_s_constants():
    integers, zero, scale = full_range(np.ones(3, np.float32), 0.5, 8)
    assert (int(256 * scale), zero, set(integers + zero)) == (131072, -256, {255})
    taps = np.float32([0.25, 0.75, 0.75, 0.25])
    integers, zero, scale = full_range(np.outer(taps, taps), 0.5, 8)
    assert (int(256 * scale), zero, set((integers + zero).ravel())) == (131072, -32, {0, 64, 255})
