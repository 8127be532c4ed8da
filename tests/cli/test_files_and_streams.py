"""Groups on the simulator, imports that share a folder, and output that goes nowhere."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.caffe_net import small_classifier
from support.common import snapshot
from tidl_importer import import_model, simulate
from tidl_importer.present import dot as graphviz
from tidl_proto.outputs import Outputs
from tidl_proto.traces import find_dumps
from tidl_sim.ranges import History

TIDL = [sys.executable, "-c", "import sys, tidl_importer.cli.main as m; sys.exit(m.main())"]


def hidden():
    return [path for path in Path().rglob(".*") if path.is_file()]


def traces(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("trace_dump_*")}


@pytest.mark.parametrize("moving", [0, 1])
def test_groups_in_turn_give_the_whole_net_s_bytes(tidl, moving):
    import_model(small_classifier().config(frames=5))
    # The cut after conv2 is crossed by two tensors, since the sum also reads conv1.
    names = [layer["name"] for layer in tidl("viewer", "net.bin", "--json").json["layers"]]
    pairs = ", ".join(f"{{{index}, 2}}" for index in range(names.index("conv2") + 1, len(names)))
    shared = {"quantHistoryParam1": 20 * moving, "layerIndex2LayerGroupId": f"{{ {pairs} }}"}
    simulate("net.infer.txt", shared | {"inElementType": 0})
    shared["runFullNet"] = 0
    (first,) = simulate("net.infer.txt", shared | {"outData": "half.bin", "writeQ": moving})
    assert len(first.outputs) == 2
    second = {"layersGroupId": 2, "inData": "half.bin", "outData": "end.bin", "readQ": moving}
    simulate("net.infer.txt", shared | second | {"enableTrace": 1})
    assert Path("end.bin").read_bytes() == Path("net.output.bin").read_bytes()
    wrong = shared | second | {"readQ": 1 - moving}
    ran = tidl("simulate", "net.infer.txt", *(f"--set={k}={v}" for k, v in wrong.items()))
    assert (ran.status, "readQ" in ran.err) == (2, True)


@pytest.mark.parametrize("name", ["sim_inelementtype", "sim_one_group"])
def test_configs_for_ti_s_simulator_run(testdata, tidl, name):
    for file in (testdata.parent / "cases/samples" / name).iterdir():
        Path(file.name).write_bytes(file.read_bytes())
    assert tidl("import", "convert.txt").status == 0
    assert tidl("simulate", "infer.txt").status == 0
    assert "the net's is 0" in tidl("simulate", "infer.txt", "--set=inElementType=1").err


def test_each_import_keeps_its_traces_and_tempdir_has_only_the_latest():
    first = import_model(small_classifier().config(frames=2))
    before = traces("tempDir")
    other = small_classifier((3, 8, 8)).config(
        frames=2, outputNetFile="v2/net.bin", outputParamsFile="v2/params.bin"
    )
    second = import_model(other)
    assert traces(first.files["traces"]) == before
    assert traces(second.files["traces"]) == traces("tempDir")
    assert "trace_dump_0_12x12.y" in before.keys() - traces("tempDir").keys()


def test_a_killed_writer_s_files_are_cleared_and_a_live_one_s_are_not():
    script = (
        "import os, pathlib, tidl_proto.outputs as o\n"
        "with o.Outputs() as files: files.write(pathlib.Path('dead'), b''); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGKILL
    assert hidden()
    with Outputs() as slow:
        slow.write(Path("shared"), b"slow")
        with Outputs() as quick:
            quick.write(Path("shared"), b"quick")
    assert snapshot() == {Path("shared"): b"slow"}


def test_the_inference_config_holds_only_paths_that_tidl_api_can_read():
    names = {"outputNetFile": "réseau.bin", "outputParamsFile": "données/p.bin"}
    import_model(small_classifier().config(frames=2, preProcType=4, **names))
    text = Path("réseau.infer.txt").read_text()
    settings = dict(line.split(" = ") for line in text.splitlines() if line[0] != "#")
    assert all(value.isascii() for value in settings.values())
    for key, name in zip(("netBinFile", "paramsBinFile"), names.values(), strict=True):
        assert Path(settings[key].strip('"')).read_bytes() == Path(name).read_bytes()
    assert "preProcType 4 does not resize" in text
    assert simulate("réseau.infer.txt")[0].frames == 2


def test_a_trace_s_text_file_is_read_under_either_name():
    for number, ending in enumerate((".info", ".bin.info")):
        Path(f"trace_dump_{number}_1x1.bin").write_bytes(b"\0")
        Path(f"trace_dump_{number}_1x1{ending}").write_text("dataQ: 3\nminValue: 0\nmaxValue: 9\n")
    assert [dump.info() for dump in find_dumps(Path())] == [(3, 0, 9)] * 2


def test_only_three_zeros_are_called_frozen():
    histories = (History(0, 0, 0), History(0, 0, 50), History(20, 5, 0))
    assert ["frozen" in history.describe() for history in histories] == [True, False, False]


def test_closed_streams_give_no_traceback():
    import_model(small_classifier().config(frames=2))

    def run(*arguments, **options):
        ran = subprocess.run([*TIDL, *arguments], stderr=subprocess.PIPE, check=False, **options)
        assert b"Traceback" not in ran.stderr
        assert b"Exception" not in ran.stderr
        return ran.returncode

    assert run("viewer", "net.bin", preexec_fn=lambda: os.close(1)) == 0
    reader, writer = os.pipe()
    os.close(reader)
    assert run("viewer", "absent.bin", "--json", stdout=writer) == 141
    os.close(writer)
    with Path("/dev/full").open("w") as full:
        assert run("viewer", "net.bin", stdout=full) == 2


def test_a_slow_graphviz_still_leaves_the_graph(tidl, monkeypatch, folder):
    import_model(small_classifier().config(frames=2))
    Path("dot").write_text("#!/bin/sh\nexec sleep 9\n")
    Path("dot").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setattr(graphviz, "_DOT_SECONDS", 0.05)
    ran = tidl("viewer", "net.bin", "-d", "net.dot")
    assert (ran.status, "Graphviz took over" in ran.err) == (0, True)
    assert [path.name for path in Path().glob("net.dot*")] == ["net.dot"]
