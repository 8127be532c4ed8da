"""convert.txt, the input contract, the samples, and the files that an import leaves."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from support.caffe_net import CaffeNet, small_classifier
from support.common import pictures, simulated, snapshot, sqnr
from tidl_importer import InputError, Machine, import_model
from tidl_importer.compiler import binaries as second_half
from tidl_proto import caffe
from tidl_proto.caffe import Transform
from tidl_proto.net import read_net

UNDECLARED = {"inElementType": None, "inScale": None}


def binaries(folder=Path()):
    return (folder / "net.bin").read_bytes() + (folder / "params.bin").read_bytes()


def save_pictures(frames, folder="pictures", suffix=".png"):
    Path(folder).mkdir()
    paths = [Path(folder, f"{index:03}{suffix}") for index in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        path.write_bytes(cv2.imencode(suffix, frame.transpose(1, 2, 0))[1].tobytes())
    return paths


def identity_net(channels=3, side=8):
    net = CaffeNet((channels, side, side))
    net.add(
        "Convolution",
        f"convolution_param {{ num_output: {channels} kernel_size: 1 }}",
        [np.eye(channels)[:, :, None, None], np.zeros(channels)],
    )
    return net


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n"),
        lambda text: text.replace(" = ", "=").replace("\n", "\r"),
        lambda text: text.replace(" = ", '\t=\t"'),
        lambda text: text.replace(" = ", ' = "').replace("\n", '" # café = 3\n'),
        lambda text: text.replace("\n", "# no space\n").replace("= net.", "= .\\net."),
        lambda text: "\n".join(
            f"  {key.upper()}={value}"
            for key, _, value in (x.partition("=") for x in text.splitlines())
        ),
        lambda text: (
            text + 'tidlStatsTool = "..\\eve.exe"\nrandParams = 0\nmodelType = 0\nquantizationStyle'
            " = 1\ninWidth = -1\ninQuantFactor = -1\nnumParamBits = 8\nrawSampleInData ="
            " 1\nfoldBnInConv2D = 1"
        ),
    ],
)
def test_a_config_as_people_type_it(retype):
    config = small_classifier().config()
    import_model(config)
    clean = binaries()
    config.write_bytes(retype(config.read_text()).encode())
    Path("net.bin").unlink()
    import_model(config)
    assert binaries() == clean


def test_a_prototxt_saved_on_windows():
    config = small_classifier().config()
    import_model(config)
    clean, text = binaries(), Path("net.prototxt").read_text()
    Path("net.prototxt").write_bytes(
        b"\xef\xbb\xbf# caf\xe9\r\n"
        + text.replace("\n", "\r\n\r\n").replace("ReLU", "relu").replace(" ", "\t").encode()
    )
    import_model(config)
    assert binaries() == clean


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inWidht = 3", "convert.txt:8: unknown key 'inWidht'\n  hint: did you mean inWidth?"),
        (
            "numParamBits = 13",
            "convert.txt:8: numParamBits is '13'\n  hint: give a whole number, 4 to 12",
        ),
        ("inWidth 28", "convert.txt:8: 'inWidth 28' is not a setting"),
        ("inMean = 1 2", "gives 2 values, and the input has 3"),
        ("inMean = nan", "give numbers"),
        ("preProcType = 7", "give one of 0, 1"),
        ("randParams = 1", "random weights"),
        ("outputNetFile = net.caffemodel", "is an input"),
        ("outputNetFile = ./params.bin", "two different outputs"),
        ("outputParamsFile = samples.y", "is an input"),
        ("outputNetFile = .", "is a folder"),
        ("outputNetFile = samples.y/net.bin", "cannot be written"),
        ("inputParamsFile =", "inputParamsFile is not set"),
        ("sampleInData = absent/*.png", "matches no file"),
        ("outDataNamesList = conv", 'did you mean "conv'),
        ("layersGroupId = 0 1 0", "never runs"),
    ],
)
def test_a_bad_setting_is_named_and_nothing_is_written(tidl, line, message):
    config = small_classifier().config()
    config.write_text(config.read_text() + line)
    before, ran = snapshot(), tidl("import", config)
    assert ran.status == 2
    assert message in ran.err
    assert snapshot() == before


def test_paths_come_from_the_config_s_folder_if_the_model_is_there(folder, monkeypatch, tidl):
    (inner := folder / "мои модели").mkdir()
    monkeypatch.chdir(inner)
    small_classifier().config(outputParamsFile="out dir/参数.bin")
    monkeypatch.chdir(folder)
    assert tidl("import", "мои модели/convert.txt").status == 0
    assert tidl("simulate", "мои модели/net.infer.txt").status == 0
    assert list(folder.iterdir()) == [inner]
    assert (inner / "net.output.bin").read_bytes() == (
        inner / "tempDir/stats_tool_out.bin"
    ).read_bytes()


def test_a_recorded_scale_goes_into_the_net_and_the_board_is_fed_the_byte():
    net = identity_net(1)
    net.transform = Transform(scale=1 / 256)
    import_model(net.config(**UNDECLARED))
    (tensor,) = read_net(Path("net.bin")).inputs
    assert (tensor.signed, tensor.channels) == (0, 2)
    for pixel in (128, 200):
        assert simulated(np.full((1, 1, 8, 8), pixel, np.uint8))[0] == pytest.approx(
            pixel / 256, abs=0.006
        )


@pytest.mark.parametrize(
    ("recorded", "keys", "raw", "signed", "subtract", "sees"),
    [
        (None, {"sampleChecks": 0}, True, True, [0], None),
        (None, {"inScale": 1}, False, False, [0], 200),
        (None, {"inElementType": 1, "inScale": 1}, False, True, [128], 200),
        (Transform(0.5, (100, 110, 120)), {}, False, False, [0, 0, 0], 50),
        (Transform(0.5, (100, 110, 120)), {"inElementType": 1}, False, True, [100, 110, 120], 50),
        (Transform(0.5, (100, 110, 120)), {"inMean": 0, "inScale": 2}, False, False, [0], 400),
        (Transform(0.5), {"inQuantFactor": 2550, "inScale": 1}, False, False, [0], 20),
        (None, {"preProcType": 1}, False, True, [104, 117, 123], 96),
        (None, {"preProcType": 5, "inElementType": 0}, False, False, [0], 72),
        (None, {"preProcType": 6, "inElementType": 0}, False, False, [0, 0, 0], 1.307),
    ],
)
def test_the_contract(recorded, keys, raw, signed, subtract, sees):
    net = identity_net()
    net.transform = recorded
    save_pictures([*pictures(8, net.shape), np.full(net.shape, 250, np.uint8)])
    (info,) = import_model(
        net.config(**UNDECLARED | keys | ({} if raw else {"sampleInData": "pictures"}))
    ).manifest.inputs
    assert (info.signed, info.subtract) == (signed, subtract)
    if sees:
        fed = np.full((1, *net.shape), 200 - subtract[0], np.int8 if signed else np.uint8)
        assert simulated(fed)[0][0, 0] == pytest.approx(sees, rel=0.02)


@pytest.mark.parametrize(
    ("keys", "plane"),
    [({}, 2), ({"inDataFormat": "RGB"}, 0), ({"preProcType": 3}, 0), ({"preProcType": 4}, 2)],
)
def test_red_is_the_same_plane_in_calibration_simulation_and_the_contract(tidl, keys, plane):
    red = np.zeros((3, 20, 30), np.uint8)
    red[2], red[2, :, :15] = 255, 200
    (path,) = save_pictures([red])
    ran = tidl("import", identity_net().config(sampleInData=path, **keys))
    assert ran.out.split("in the order ")[1][:7].split(", ").index("R") == plane
    assert tidl("simulate", "net.infer.txt", "--set", f"inData={path}").status == 0
    for file in ("tempDir/trace_dump_0_8x8.y", "net.output.bin"):
        assert np.fromfile(file, np.uint8).reshape(3, -1).any(axis=1).tolist() == [
            i == plane for i in range(3)
        ]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            {"preProcType": 0},
            lambda x: cv2.resize(x, (256, 256), interpolation=cv2.INTER_AREA)[124:132, 124:132],
        ),
        (
            {"preProcType": 2},
            lambda x: cv2.resize(x[3:38, 5:75, ::-1], (8, 8), interpolation=cv2.INTER_AREA) - 128,
        ),
        (
            {"resizeWidth": 10, "inResizeType": 1},
            lambda x: cv2.resize(x, (20, 10), interpolation=cv2.INTER_AREA)[1:9, 6:14],
        ),
        (
            {"resizeWidth": 12, "resizeHeight": 8},
            lambda x: cv2.resize(x, (12, 8), interpolation=cv2.INTER_AREA)[:, 2:10],
        ),
    ],
)
def test_geometry(keys, expected):
    (frame,) = pictures(1, (3, 40, 80))
    (path,) = save_pictures([frame])
    import_model(identity_net().config(sampleInData=path, inElementType=None, **keys))
    assert (
        Path("net.input.y").read_bytes()
        == expected(frame.transpose(1, 2, 0).copy()).transpose(2, 0, 1).tobytes()
    )


def test_a_mean_image_is_the_host_s_to_subtract(tidl):
    net, mean = identity_net(), pictures(1, (3, 10, 10), seed=3)[0] // 8 + 110
    blob = caffe._classes()["Blob"](
        num=1, channels=3, height=10, width=10, data=mean.ravel().tolist()
    )
    Path("mean.binaryproto").write_bytes(blob.SerializeToString())
    net.lines[0] = (
        'layer { type: "Data" top: "data" transform_param { crop_size: 8 mean_file:'
        ' "/gone/mean.binaryproto" } }'
    )
    save_pictures(frames := pictures(4, net.shape))
    config = net.config(sampleInData="pictures", **UNDECLARED)
    assert "subtract the mean image (net.mean.y)" in tidl("import", config).out
    assert Path("net.mean.y").read_bytes() == mean[:, 1:9, 1:9].tobytes()
    fed = (frames.astype(int) - mean[:, 1:9, 1:9]).clip(-128, 127).astype(np.int8)
    assert Path("net.input.y").read_bytes() == fed.tobytes()
    assert tidl("simulate", "net.infer.txt", "--set", "inData=pictures").status == 0
    assert Path("net.output.bin").read_bytes() == Path("tempDir/stats_tool_out.bin").read_bytes()
    assert "measured in float" in tidl("import", config, "--set", "inElementType=0").out
    Path("mean.binaryproto").unlink()
    assert "set inMeanFile" in tidl("import", config).err


def test_a_mean_before_a_padded_convolution_costs_no_precision():
    net = CaffeNet()
    net.conv(3, 4, more="pad: 1")
    result = import_model(net.config(inMean="104 117 123"))
    assert result.verdict.errors()[1] == 99
    frames = pictures(4, net.shape)
    assert (
        sqnr(
            simulated(frames)[0],
            net.opencv((frames - np.reshape([104, 117, 123], (3, 1, 1))) / 255),
        )
        > 36
    )


def test_a_folder_a_glob_a_list_and_a_raw_file_give_the_same_binaries():
    net = small_classifier()
    config = net.config(frames=3)
    paths = save_pictures(pictures(3, net.shape), "my pictures")
    Path("my pictures/labels.txt").write_text("not a sample")
    Path("list.txt").write_bytes(
        ("\ufeff# three\r\n" + "".join(f"{path} {i}\r\n\r\n" for i, path in enumerate(paths)))
        .replace("/", "\\")
        .encode()
    )
    results = set()
    for source in ("samples.y", "my pictures", "my pictures/*.png", "list.txt"):
        assert import_model(config, {"sampleInData": source}).frames == 3
        results.add(binaries())
    assert len(results) == 1
    assert import_model(config, {"numSampleInData": 2}).frames == 2


@pytest.mark.parametrize("second", [np.zeros_like, np.copy])
def test_grey_frames_may_have_ti_s_second_plane(second):
    config = small_classifier((1, 12, 12)).config(frames=4)
    assert import_model(config).frames == 4
    one_plane, frames = binaries(), pictures(4, (1, 12, 12))
    np.concatenate([frames, second(frames)], axis=1).tofile("samples.y")
    assert import_model(config).frames == 4
    assert binaries() == one_plane


def test_video_frames_are_taken_evenly_or_at_a_rate_and_can_be_stretched():
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (32, 32))
    for index in range(20):
        writer.write((np.indices((32, 32, 3))[1] + 10 * index).astype(np.uint8))
    writer.release()
    config = identity_net().config(sampleInData="clip.avi")

    def taken(**keys):
        count = import_model(config, keys).frames
        means = np.fromfile("net.input.y", np.uint8).reshape(min(count, 16), -1).mean(axis=1)
        return np.rint((means - 15) / 10).tolist()

    assert taken(numSampleInData=4) == [0, 5, 10, 15]
    assert taken(sampleFrameRate=2.5) == [0, 4, 8, 12, 16]
    stretch = {"numSampleInData": 2, "sampleCrops": 2, "sampleMirror": 1}
    assert len(taken(**stretch)) == 12
    first = binaries()
    assert taken(**stretch)
    assert binaries() == first
    assert taken(**stretch, sampleSeed=1)
    assert binaries() != first


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.y", bytes(range(250)) * 2, "68 bytes over"),
        ("a.y", bytes(432) * 2, "only blank"),
        ("a.y", b"", "0 whole frame"),
        ("a.jpg", b"no picture", "cannot be decoded"),
        ("a.mp4", b"no film", "cannot be decoded"),
        ("a.txt", b"gone.png 3", "a.txt:1: there is no file 'gone.png'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_samples_that_cannot_calibrate(tidl, name, content, message):
    Path(name).write_bytes(content)
    ran = tidl("import", small_classifier().config(sampleInData=name))
    assert (ran.status, message in ran.err, Path("net.bin").exists()) == (2, True, False)


@pytest.mark.parametrize("method", ["accurate", "ti"])
def test_a_dead_branch_gets_a_finite_q_and_a_warning(method):
    net = CaffeNet()
    net.conv(3, 4, name="dead")
    net.weights["dead"][1][1][:] = -100
    net.add("Eltwise", bottom=[net.add("ReLU"), net.conv(3, 4, bottom="data")])
    result = import_model(net.config(quantMethod=method))
    assert result.ok
    assert any("dead" in warning for warning in result.warnings)
    frames = pictures(2, net.shape)
    assert sqnr(simulated(frames)[0], net.opencv(frames / 255)) > 20


def test_groups_and_kernels_index_the_final_records(tidl):
    config = small_classifier().config()
    import_model(
        config, {"layersGroupId": "0 1 1 1 1 1 1 2 2 2", "conv2dKernelType": "1,0,1,1,1,1,0"}
    )
    records = read_net(Path("net.bin")).records
    assert [(r.core_id, r.group) for r in records] == [
        (0, 0),
        *[(1, 1)] * 6,
        *[(2, 2)] * 3,
        (255, 0),
    ]
    assert [r.parameters.kernel_type for r in records if r.type.name == "Convolution"] == [0, 1, 0]
    assert tidl("import", config, "--set", "layersGroupId=0 1 2 1 2 1 2 1 2").status == 2
    assert {r.group for r in import_model(config).binaries.quantised.net.records[1:-1]} == {1}


def test_auto_gives_the_dsp_a_classifier_s_tail(testdata, tidl):
    ran = tidl(
        "check",
        testdata / "ti/source/imagenet_jacintonet11v2.prototxt",
        "--set",
        "layersGroupId=auto",
        "--json",
    )
    assert [layer["index"] for layer in ran.json["layers"] if layer["group"] == 2] == [12, 13, 14]


def test_the_older_layout_on_request():
    config = small_classifier().config()
    import_model(config)
    current = read_net(Path("net.bin"))
    import_model(config, {"outputNetLayout": "older"})
    assert Path("net.bin").stat().st_size == 483_364
    assert read_net(Path("net.bin")).records == current.records


def test_the_same_inputs_give_the_same_bytes_on_any_number_of_cores(monkeypatch):
    config = small_classifier().config(frames=40)
    import_model(config)
    first = snapshot()
    monkeypatch.setattr("tidl_sim.parallel.workers", lambda: 1)
    import_model(config)
    assert snapshot() == first


def test_the_inference_config_keeps_to_tidl_api_s_strict_syntax():
    import_model(small_classifier().config(preProcType=4))
    known = (
        "numFrames preProcType inData outData netBinFile paramsBinFile inWidth inHeight"
        " inNumChannels quantHistoryParam1 quantHistoryParam2 quantMargin"
    )
    lines = [line for line in Path("net.infer.txt").read_text().splitlines() if line[0] != "#"]
    assert [line.split(" = ")[0] for line in lines] == known.split()
    assert not any("#" in line for line in lines)
    assert json.loads(Path("net.tidl.json").read_text())["version"] == 4


def test_garbage_exits_1_names_the_layer_and_leaves_earlier_files(tidl, monkeypatch):
    config = small_classifier().config()
    import_model(config)
    before, encode = snapshot(), second_half.encode_params

    def scrambled(params, net):
        params[2].weights = params[2].weights[::-1]
        return encode(params, net)

    monkeypatch.setattr(second_half, "encode_params", scrambled)
    ran = tidl("import", config)
    assert ran.status == 1
    assert 'The first bad layer is "conv2"' in ran.out
    assert "OK" not in ran.out
    assert before.items() <= snapshot().items()
    assert 'differs is "conv2"' in tidl(*ran.out.splitlines()[-1].split()[1:]).out


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("moves", [0, 3, 17, 25])
def test_a_failure_while_files_move_restores_them_all(tidl, monkeypatch, failure, moves):
    import_model(small_classifier().config())
    Path("tempDir/mine.txt").write_text("the user's")
    config, replace, calls = small_classifier(seed=1).config(), os.replace, iter(range(999))
    before = snapshot()

    def failing(source, target):
        if next(calls) == moves:
            raise failure
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing)
    assert tidl("import", config).status == (2 if isinstance(failure, OSError) else 130)
    assert snapshot() == before


@pytest.mark.parametrize("moves", [1, 20, 31])
def test_a_kill_never_leaves_a_new_file_beside_an_old_one(moves):
    import_model(small_classifier().config())
    config = small_classifier(seed=1).config()
    before = snapshot()
    script = (
        "import os, tidl_importer; calls = iter(range(999)); move = os.replace\n"
        f"os.replace = lambda *a: os.kill(os.getpid(), 9) if next(calls) == {moves} else move(*a)\n"
        f"tidl_importer.import_model('{config}')"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGKILL
    present = [
        path for path in map(Path, ("net.bin", "params.bin", "net.tidl.json")) if path.exists()
    ]
    assert len({path.read_bytes() == before[path] for path in present}) <= 1
    assert set(before.values()) <= set(snapshot().values())


def test_swapped_and_mixed_binaries_each_have_their_message(tidl):
    import_model(small_classifier(seed=1).config(outputParamsFile="other.bin"))
    import_model(small_classifier().config())
    assert (
        "same import" in tidl("simulate", "net.infer.txt", "--set", "paramsBinFile=other.bin").err
    )
    with pytest.raises(InputError, match="swapped"):
        Machine.load("params.bin", "net.bin")
    with pytest.raises(InputError, match="layers need"):
        Machine.load("net.bin", "samples.y")
