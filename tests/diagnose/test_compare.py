"""Planted faults, and whether `compare` and `evaluate` name them."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from support.caffe_net import small_classifier
from support.common import pictures, simulated
from tidl_importer import Machine, compare, evaluate, import_model, simulate
from tidl_importer.diagnose.findings import Fault
from tidl_importer.samples.listing import list_samples
from tidl_proto.net import encode_net
from tidl_sim.assumptions import assumptions_of
from tidl_sim.ranges import GivenRanges

SHAPE = (3, 12, 12)
NAMES = ["data", "conv1", "conv2", "sum/rescale", "sum", "pool", "conv3"]
NAMES += ["logits/flatten", "logits", "prob"]


@pytest.fixture
def config():
    config = small_classifier().config()
    import_model(config)
    return config


def board_run(frames, folder="board", **keys):
    """Dumps in tidl-api's convention."""
    frames.tofile("fed.y")
    simulate(
        "net.infer.txt", {"inData": "fed.y", "numFrames": len(frames), "enableTrace": "true"} | keys
    )
    Path(folder).mkdir()
    for dump in Path().glob("trace_dump_*"):
        dump.rename(Path(folder, dump.name))
    return Path(folder)


def faults(comparison):
    return [finding.fault for finding in comparison.findings]


def test_a_sound_import_has_no_finding(config, tidl):
    board = board_run(pictures(16, SHAPE))
    for arguments in (
        [config],
        [config, "--traces", "tempDir"],
        [config, "--traces", board],
        ["tempDir", board],
    ):
        ran = tidl("compare", *arguments, "--json")
        assert (ran.status, ran.json["findings"]) == (0, [])
        assert len(ran.json["layers"]) == len(NAMES)
    assert [row.name for row in compare("tempDir", board, net="net.bin").rows] == NAMES
    assert compare(config, board_run(pictures(1, SHAPE, seed=7), "unseen")).ok


@pytest.mark.parametrize("version", [1, 2])
def test_earlier_versions_of_the_json_still_open(config, version):
    path, before = Path("net.tidl.json"), compare(config).to_json()
    content = json.loads(path.read_text())
    del content["samples_sha256"], content["inputs"][0]["pixel_max"]
    for layer in content["layers"]:
        del layer["rewrites"], layer["assumptions"]
    content["settings"] = [f"{key} = {value}" for key, value in content["settings"].items()]
    if version == 1:
        assert content.pop("mixings") == []
    path.write_text(json.dumps(content | {"version": version}))
    assert compare(config).to_json() == before
    assert evaluate(config, "samples.y").to_json()["frames"] > 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 5}, "upgrade this tool"),
        ({"mixings": [{"data_ids": [1], "matrix": [[1.0]]}]}, "matrix of the wrong size"),
    ],
)
def test_a_json_that_cannot_be_trusted_is_refused(config, tidl, change, cause):
    path = Path("net.tidl.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    ran = tidl("compare", config)
    assert ran.status == 2
    assert cause in ran.err


@pytest.mark.parametrize("layer", np.random.default_rng(0).permutation(range(1, 9)))
def test_a_corruption_is_named_and_stands_apart_from_its_victims(config, tidl, layer):
    clean, machine = board_run(pictures(1, SHAPE), "clean"), Machine.load("net.bin", "params.bin")
    board, tensors = board_run(pictures(1, SHAPE)), machine.run([pictures(1, SHAPE)]).tensors
    tensors[layer].data = tensors[layer].data.copy()
    tensors[layer].data.flat[::3] ^= 0x15
    for index in range(layer, len(NAMES)):
        if index > layer:
            tensors[index] = machine.step(index, tensors).outputs[0]
        next(board.glob(f"trace_dump_{index}_*.bin")).write_bytes(tensors[index].data.tobytes())
    result = compare(config, board)
    assert result.first_difference == NAMES[layer]
    assert [row.name for row in result.rows if row.alone_sqnr_db < 99] == [NAMES[layer]]
    assumed = {i for records in assumptions_of(machine.net).values() for i in records}
    assert (Fault.ASSUMED in faults(result)) == (layer in assumed)
    ran = tidl("compare", clean, board)
    assert (ran.status, f'differs is "tensor {layer}"' in ran.out) == (1, True)


@pytest.mark.parametrize(
    ("fault", "misfeed", "needs_a_sample"),
    [
        (Fault.SIGN, lambda x: x ^ 0x80, False),
        (Fault.COLOURS, lambda x: x[:, ::-1], True),
        (Fault.INTERLEAVED, lambda x: x.transpose(0, 2, 3, 1), False),
        (Fault.SCALE, lambda x: np.rint(x / 255).astype(np.uint8), False),
        (Fault.SCALE, lambda x: x // 2, True),
        (Fault.MEAN, lambda x: (x.astype(int) - 30).clip(0).astype(np.uint8), True),
        (Fault.BLANK, np.zeros_like, False),
    ],
)
def test_a_wrongly_fed_input_is_diagnosed(config, fault, misfeed, needs_a_sample):
    frame = pictures(16, SHAPE)[3:4]
    board = board_run(misfeed(frame))
    result = compare(config, board)
    assert (result.first_difference, faults(result)) == ("data", [fault])
    assert faults(compare(board_run(frame, "clean"), board)) == [fault]
    if not needs_a_sample:
        assert faults(
            compare(config, board_run(misfeed(pictures(1, SHAPE, seed=8)), "unseen"))
        ) == [fault]


def test_a_mean_that_the_application_forgot():
    frames = pictures(8, SHAPE)
    Path("pictures").mkdir()
    for index, frame in enumerate(frames):
        cv2.imwrite(f"pictures/{index}.png", frame.transpose(1, 2, 0))
    config = small_classifier().config(
        sampleInData="pictures", inElementType=1, inMean="104 117 123"
    )
    import_model(config)
    assert faults(compare(config, board_run(frames[:1]))) == [Fault.MEAN]


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"inScale": 1}, Fault.SCALE),
        ({"inMean": 100}, Fault.MEAN),
        ({"inDataFormat": "RGB"}, Fault.COLOURS),
        ({"inElementType": 1}, Fault.SIGN),
    ],
)
def test_binaries_built_for_another_input(config, keys, fault):
    import_model(config, keys | {"sampleChecks": 0})
    result = compare(config)
    assert not result.ok
    assert fault in faults(result)


def test_ranges_from_unrepresentative_samples(config):
    (pictures(16, SHAPE) // 16).tofile("dark.y")
    dark = import_model(config, {"sampleInData": "dark.y", "quantMethod": "ti"})
    for role, name in (("net", "net.bin"), ("params", "params.bin")):
        dark.files[role].replace(name)
    Path("net.tidl.json").unlink()
    for result in (compare(config), compare(config, board_run(pictures(1, SHAPE)))):
        assert not result.ok
        assert faults(result) == [Fault.SAMPLES]


def test_drifted_ranges_with_and_without_info_files(config):
    frames = np.concatenate([pictures(12, SHAPE) // 4, pictures(1, SHAPE)])
    board = board_run(frames, quantHistoryParam1=20, quantHistoryParam2=5)
    result = compare(config, board)
    assert (result.ok, faults(result)) == (False, [Fault.DRIFT])
    assert all(row.equal_share == 1 for row in result.rows)
    assert faults(compare(board_run(frames, "frozen"), board)) == [Fault.DRIFT]
    for info in board.glob("*.info"):
        info.unlink()
    assert faults(compare(config, board))[0] == Fault.DRIFT


def test_missing_and_short_dumps(config):
    board = board_run(pictures(16, SHAPE))
    next(board.glob("trace_dump_2_*.bin")).unlink()
    next(board.glob("trace_dump_5_*.bin")).write_bytes(bytes(7))
    for result, name in (
        (compare(config, board), "conv2"),
        (compare("tempDir", board), "tensor 2"),
    ):
        assert (result.first_difference, faults(result)) == (name, [Fault.MISSING, Fault.SHORT])


def test_the_first_user_s_failure_is_explained(first_user, tidl):
    """TI's way: signed input, no 1/256, and each range from a frame of zeros."""
    files = import_model(
        "convert.txt",
        {"quantMethod": "ti", "inElementType": 1, "inQuantFactor": 255, "sampleChecks": 0},
    ).files
    machine = Machine.load(files["net"], files["params"])
    for index in machine.rescaling:
        run = machine.run([np.zeros((1, 2, 28, 28), np.int8)], GivenRanges({}, needs_seen=True))
        outputs = machine.net.records[index].outputs
        outputs[0] = outputs[0].with_range(*run.steps[index].seen[0])
        machine = Machine(machine.net, machine.params)
    Path("lenet.bin").write_bytes(encode_net(machine.net))
    files["params"].rename("lenetparams.bin")
    files["json"].unlink()
    ran = tidl("compare", "convert.txt")
    assert ran.status == 1
    for words in (
        "200 is read as -56",
        "inElementType = 0",
        "inScale = 1/256",
        "calibrated on a blank frame",
        "sampleInData",
    ):
        assert words in ran.out


def test_a_folder_for_each_class_a_list_and_raw_labels_score_alike(config, tidl):
    frames = pictures(40, SHAPE, seed=2)
    labels = small_classifier().opencv(frames / 255).argmax(axis=1)
    labels[:10] = (labels[:10] + 1) % 5
    lines = []
    for index, (frame, label) in enumerate(zip(frames, labels, strict=True)):
        Path(f"classes/{label}").mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"classes/{label}/{index}.png", frame.transpose(1, 2, 0))
        lines.append(f"classes/{label}/{index}.png,{label}\r\n")
    Path("list.csv").write_text("".join(lines))
    frames.tofile("frames.y")
    labels.astype(np.uint8).tofile("labels.y")
    Path("labels.txt").write_text("\ufeff" + "\r\n\r\n".join(map(str, labels)))
    sources = [
        ["classes"],
        ["list.csv"],
        ["frames.y", "--labels", "labels.y"],
        ["frames.y", "--labels", "labels.txt"],
    ]
    first, *others = (
        tidl("evaluate", config, *source, "--json").json["outputs"]["prob"] for source in sources
    )
    assert all(figures == first for figures in others)
    assert (first["float_top1"], first["float_top5"]) == (0.75, 1)
    # This net's probabilities are nearly equal, so some tie in the bytes that the board writes.
    answers = simulated(frames)[0].reshape(40, -1).argmax(axis=1)
    assert first["top1"] == np.mean(answers == labels)
    truth = small_classifier().opencv(frames / 255).argmax(axis=1)
    assert first["flips"] == np.mean(answers != truth) <= 0.15
    assert "top1" not in evaluate(config, "frames.y").scores[0].figures()
    assert (
        "holds 40 labels for 16 frames"
        in tidl("evaluate", config, "samples.y", "--labels", "labels.y").err
    )


def test_evaluation_models_cores_that_move_their_own_ranges(config, tidl):
    def error(*options):
        ran = tidl(
            "evaluate",
            config,
            "samples.y",
            "--set",
            "outDataNamesList=conv3",
            "--set",
            "outputNetFile=cut.bin",
            "--json",
            *options,
        )
        return ran.json["outputs"]["conv3"]["mean_squared_error"]

    assert error() == error("--history", "20/5/0", "--cores", "16") != error("--history", "20/5/0")


def test_sound_dumps_of_sharp_unseen_frames_are_not_called_wrongly_signed(tidl):
    tidl("demo", ".")
    digits = np.fromfile("test_digits.y", np.uint8).reshape(-1, 1, 28, 28)
    for index in range(6):
        assert compare("convert.txt", board_run(digits[index : index + 1], f"run{index}")).ok
    assert faults(compare("run0", "run1")) == [Fault.FRAMES]
    assert "look like unsigned pixels" in tidl("import", "convert.txt", "--set", "inMean=33").err


def test_evaluation_never_passes_off_stale_binaries(config):
    usual = evaluate(config, "samples.y")
    asked = evaluate(config, "samples.y", overrides={"numParamBits": 4})
    assert (usual.notes, "imported in memory" in asked.notes[0]) == ([], True)
    small_classifier(seed=1).config(inScale=1)
    assert "before inScale, the model changed" in evaluate(config, "samples.y").notes[0]


def test_labels_follow_a_folder_s_files_as_people_count(config):
    frames = pictures(12, SHAPE, seed=2)
    Path("pictures").mkdir()
    for index, frame in enumerate(frames):
        cv2.imwrite(f"pictures/{index}.png", frame.transpose(1, 2, 0))
    assert [entry.path.stem for entry in list_samples(Path("pictures"))] == list(
        map(str, range(12))
    )
    Path("list.csv").write_text("file name,label\npictures/0.png,1.0\npictures/1.png\n")
    assert "1 of the frames have no label" in evaluate(config, "list.csv").notes[0]
