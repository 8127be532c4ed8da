"""What `tidl deploy` imports, refuses, replaces and keeps."""

import json
from pathlib import Path

import pytest

from support.caffe_net import small_classifier
from support.common import snapshot
from tidl_importer.verify.verdict import Verdict


def test_it_imports_only_when_the_binaries_are_missing_or_stale(deployed, tidl):
    out = deployed("classifier")
    before = snapshot(out)
    assert not tidl("deploy", "convert.txt", out, "--json").json["imported"]
    assert snapshot(out) == before
    small_classifier(seed=1).save()
    assert tidl("deploy", "convert.txt", out, "--json").json["imported"]
    assert (out / "model/params.bin").read_bytes() == Path("params.bin").read_bytes()
    assert snapshot(out) != before


def test_a_json_will_do_and_the_copy_is_a_whole_import(deployed, tidl):
    deployed("stages")
    assert tidl("deploy", "net.tidl.json", "second").status == 0
    assert tidl("run", "second/model/net.tidl.json", "pictures").status == 0
    assert not Path("second/cpp").exists()


def test_edits_are_kept_and_files_of_an_earlier_model_go(deployed, tidl):
    out = deployed("classifier")
    fresh = (out / "app.py").read_text()
    for name in ("app.py", "cpp/main.cpp"):
        (out / name).write_text("mine")
    for _ in range(2):
        assert "was kept" in tidl("deploy", "net.tidl.json", out).out
    assert (out / "app.py").read_text() == "mine"
    assert (out / "app.py.new").read_text() == fresh

    mine = out.rename("mine")
    deployed("stages")
    assert tidl("deploy", "net.tidl.json", mine).status == 0
    assert {path.name for path in (mine / "cpp").iterdir()} == {"main.cpp", "main.cpp.new"}


@pytest.mark.parametrize("name", ["plan.json", "model/net.bin"])
def test_a_file_that_it_did_not_write_stops_it(deployed, tidl, name):
    deployed("classifier")
    Path("other/model").mkdir(parents=True)
    Path("other", name).write_text("mine")
    ran = tidl("deploy", "net.tidl.json", "other")
    assert (ran.status, snapshot("other")) == (2, {Path("other", name): b"mine"})


def test_binaries_that_failed_their_check_are_refused(tidl, monkeypatch):
    config = small_classifier().config()
    with monkeypatch.context() as patched:
        patched.setattr(Verdict, "ok", False)
        assert tidl("deploy", config, "out").status == 1
    Path("tempDir/rejected").rename("elsewhere")
    ran = tidl("deploy", "elsewhere/net.tidl.json", "out")
    assert (ran.status, "failed its check" in ran.err) == (2, True)
    assert not Path("out").exists()


def test_the_folder_follows_the_plan_that_check_prints(deployed, tidl):
    out = deployed("stages")
    board = ["--eves", 1, "--dsps", 1, "--memory", 160, "--json"]
    plan = tidl("deploy", "convert.txt", out, *board).json["plan"]
    assert plan["nets"] == tidl("check", "convert.txt", *board).json["plan"]["nets"]
    nets = json.loads((out / "plan.json").read_text())["nets"]
    kinds = [[team["kind"] for team in net["teams"]] for net in nets]
    assert kinds == [["EVE"] if net["eves"] else ["DSP"] for net in plan["nets"]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--memory", 50], "MiB of contiguous memory, and there are 50"),
        (["--eves", 1, "--dsps", 0], "has 2 nets"),
        (["--dsps", 3], "give 0 to 2"),
    ],
)
def test_a_board_that_is_too_small_is_refused(deployed, tidl, options, cause):
    deployed("stages")
    ran = tidl("deploy", "net.tidl.json", "small", *options)
    assert (ran.status, cause in ran.err, Path("small").exists()) == (2, True, False)
