"""The viewer, the demo, and what all commands share."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.caffe_net import CaffeNet, small_classifier
from tidl_importer import import_model

HOSTILE = '[bold]a\x1b[2J<b>|{x}&"\\'
ESCAPED = HOSTILE.replace("\\", "\\\\").replace('"', '\\"')


def test_the_demo_imports_and_its_next_steps_work(tidl, monkeypatch):
    ran = tidl("demo", "my demo")
    assert ran.status == 0
    monkeypatch.chdir("my demo")
    steps = [line.split()[1:] for line in ran.out.split("Next")[1].splitlines() if "tidl" in line]
    results = [tidl(*step) for step in steps]
    assert [result.status for result in results] == [0] * 4
    assert float(re.search(r"binaries +([\d.]+)%", results[2].out)[1]) > 98


def test_the_demo_overwrites_nothing(tidl):
    Path("convert.txt").write_text("mine")
    assert tidl("demo", ".").status == 2
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_the_owner_s_two_commands_are_installed():
    scripts = Path(sys.executable).parent
    subprocess.run(
        [scripts / "import", small_classifier().config()], check=True, capture_output=True
    )
    assert (
        "conv1"
        in subprocess.run(
            [scripts / "viewer", "net.bin"], check=True, capture_output=True, text=True
        ).stdout
    )


def test_the_viewer_does_not_load_numpy():
    import_model(small_classifier().config())
    script = (
        "import sys; from tidl_importer.cli.main import main; main(['viewer', 'net.bin']);"
        " sys.exit('numpy' in sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).returncode
        == 0
    )


def test_the_viewer_on_ti_s_nets(testdata, tidl):
    for net in (testdata / "ti").rglob("tidl_net_*.bin"):
        assert tidl("viewer", net).status == 0
    net = testdata / "ti/test/testvecs/config/tidl_models/tidl_net_imagenet_jacintonet11v2.bin"
    layers = tidl("viewer", net, "--json").json["layers"]
    assert round(
        sum(x["macs"] for x in layers if x["type"] in ("Convolution", "InnerProduct")) / 1e6
    ) in (405, 406)
    lines = tidl("viewer", "-p", "-d", "net.dot", net).out.splitlines()
    assert lines[0].split() == [
        "#",
        "Name",
        "gId",
        "#i",
        "#o",
        "i0",
        "i1",
        "i2",
        "i3",
        "i4",
        "i5",
        "i6",
        "i7",
        "o",
        "#roi",
        "#ch",
        "h",
        "w",
        "#roi",
        "#ch",
        "h",
        "w",
    ]
    assert lines[4].replace(",", " ").split() == [
        "3",
        "Convolution",
        "1",
        "1",
        "1",
        "2",
        "x",
        "x",
        "x",
        "x",
        "x",
        "x",
        "x",
        "3",
        "1",
        "32",
        "112",
        "112",
        "1",
        "32",
        "56",
        "56",
    ]
    assert 'label="Group 1"' in Path("net.dot").read_text()


def test_names_stay_text_in_the_terminal_and_the_graph(tidl):
    net = CaffeNet()
    net.conv(3, 2, name=ESCAPED, tops=["out"])
    net.weights[HOSTILE] = net.weights.pop(ESCAPED)
    printed = tidl("import", net.config()).out + tidl("viewer", "net.bin", "-d", "net.dot").out
    assert "[bold]a\\x1b[2J" in printed
    assert "\x1b" not in printed
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    assert "[bold]a?[2J&lt;b&gt;|{x}&amp;&quot;\\<" in Path("net.dot.svg").read_text()


def test_a_stale_json_is_not_believed(tidl):
    import_model(small_classifier().config())
    import_model(small_classifier(seed=1).config(outputNetFile="other.bin"))
    Path("other.bin").replace("net.bin")
    ran = tidl("viewer", "net.bin")
    assert "conv1" not in ran.out
    assert "describes another net" in ran.out


def test_heap_sizes_are_given_when_the_defaults_are_exceeded(tidl):
    net = CaffeNet((3, 1024, 1024))
    net.conv(3, 96, 1)
    net.save()
    assert re.search(r"NETWORK_HEAP_SIZE = 12\d << 20", tidl("check", "net.prototxt").out)


def test_time_estimates_on_nets_left_out_of_the_fit(testdata, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import cost_model

    results = [row[3:] for row in cost_model.left_out_errors(testdata)]
    for column in (1, 2):
        assert sum(abs(row[column] / row[0] - 1) for row in results) / len(results) < 0.3


@pytest.mark.parametrize("command", ["import", "check", "viewer", "simulate", "compare", "report"])
def test_a_missing_file_exits_2_and_says_so_in_json_too(tidl, command):
    ran = tidl(command, "absent.txt", "--json")
    assert (ran.status, ran.json["ok"], ran.json["error"]["where"]) == (2, False, "absent.txt")
    assert tidl(command).status == 2


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("inWidth=5", "the net's is 12"),
        ("outData=params.bin", "is an input"),
        ("readQ=1", "only as 0"),
        ("layerIndex2LayerGroupId={ {99, 2} }", "names record 99"),
    ],
)
def test_simulate_refuses_what_does_not_fit(tidl, setting, message):
    import_model(small_classifier().config())
    ran = tidl("simulate", "net.infer.txt", "--set", setting)
    assert (ran.status, message in ran.err) == (2, True)


def test_simulate_wraps_around_and_compares_with_a_reference(tidl):
    import_model(small_classifier().config(frames=3))
    assert tidl("simulate", "net.infer.txt", "--set", "numFrames=7").status == 0
    assert (
        Path("net.output.bin").read_bytes()
        == (Path("tempDir/stats_tool_out.bin").read_bytes() * 3)[:35]
    )
    assert tidl("simulate", "net.infer.txt", "--set", "compareRef=1").status == 0
    Path("net.output.bin").write_bytes(bytes(15))
    assert tidl("simulate", "net.infer.txt", "--set", "compareRef=1").status == 1


def test_simulate_takes_the_net_beside_its_config_and_spares_the_json(tidl):
    config = small_classifier().config()
    import_model(config)
    import_model(
        config,
        {
            "outputNetFile": "v2/net.bin",
            "outputParamsFile": "v2/params.bin",
            "outDataNamesList": "conv1",
        },
    )
    assert tidl("simulate", "v2/net.infer.txt", "--json").json["runs"][0]["outputs"][0][
        "shape"
    ] == [8, 12, 12]
    assert "is an input" in tidl("simulate", "net.infer.txt", "--set", "outData=net.tidl.json").err
    assert "is an input" in tidl("viewer", "net.bin", "-d", "net.tidl.json").err
