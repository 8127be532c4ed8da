"""`tidl probe`, its script on the stand-in for a board, and damaged results."""

import json
import shutil
import zlib
from pathlib import Path

import pytest

from support.board import on_board
from tidl_importer.api.probing import write_probes
from tidl_importer.probe.folder import all_probes

# A core that dies on an ArgMax, and a product with its true Q.
CHANGED_BOARD = """
    import os
    from tidl_sim.kernels import heads, merging

    def accumulate(kernel, inputs, usual=merging.EltWiseKernel.accumulate):
        result = usual(kernel, inputs)
        result.q = inputs[0].q * inputs[1].q // 255
        return result

    merging.EltWiseKernel.accumulate = accumulate
    heads.ArgMaxKernel.run = lambda *_: os._exit(1)
"""
# A net that hangs its core, after which nothing runs there.
STUCK_BOARD = """
    import os, sys
    from tidl_sim.kernels import heads

    def hang(*_):
        open(os.environ["STANDIN_LOG"] + ".stuck", "w").close()
        sys.stdin.read()  # ends when the script's process is killed
        os._exit(1)

    if os.path.exists(os.environ["STANDIN_LOG"] + ".stuck"):
        os._exit(1)
    heads.ArgMaxKernel.run = hang
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return write_probes(tmp_path_factory.mktemp("probes")).folder


@pytest.fixture
def probes(written, folder):
    """A folder of its own, with the same nets."""
    shutil.copytree(written, "probes", ignore=shutil.ignore_patterns("nets"))
    Path("probes/nets").symlink_to(written / "nets")
    return Path("probes")


@pytest.fixture
def results(probes):
    """What a board on which everything holds would write."""
    runs = {}
    for name, trial in all_probes():
        output = b"" if name.startswith("time-") else trial.output()
        entry = {"status": "ran", "output": output.hex(), "crc32": zlib.crc32(output)}
        entry |= {"wall_ms": [90, 7, 8], "device_ms": 6}
        runs |= {f"{name} on {cores}": entry for cores in trial.placements}
    fingerprint = json.loads((probes / "probes.json").read_text())["probes"]
    return {"probes": fingerprint, "board": {"tidl_api": "1.4", "EVE": 4, "DSP": 2}, "runs": runs}


def judged(tidl, path="probes/results.json"):
    status, out, _ = tidl("probe", "probes", "--results", path, "--json")
    report = json.loads(out)
    findings = {(f["probe"], f["cores"]): f for r in report["rules"] for f in r["probes"]}
    return status, report, findings


def test_the_script_survives_an_abort_and_its_results_name_a_changed_rule(probes, tidl):
    names = ["argmax", "product", "ranges-moving", "two-inputs", "time-ends-only"]

    # Memory for one net only, so that what the abort leaks must be freed.
    done = on_board(probes / "run_probes.py", *names, patch=CHANGED_BOARD, dsps=0, cmem_mib=100)

    assert done.returncode == 0, done.stderr
    status, report, findings = judged(tidl)
    assert status == 1
    assert findings["argmax", "EVE"]["failure"]["status"] == "aborted"
    assert "Q0 * Q1 / 255" in findings["product", "EVE"]["readings"][0]
    for name in ("control", "ranges-moving", "two-inputs"):
        assert findings[name, "EVE"]["outcome"] == "holds"
    assert findings["deconv", "EVE"]["outcome"] == "not run"
    (timing,) = report["times"]
    assert timing["device_ms"] == pytest.approx(timing["model_ms"])  # the stand-in's own clock


def test_a_net_of_two_groups_runs_through_a_pipeline(probes, tidl):
    done = on_board(probes / "run_probes.py", "detection")

    assert done.returncode == 0, done.stderr
    status, _, findings = judged(tidl)
    assert (status, findings["detection", "EVE+DSP"]["outcome"]) == (0, "holds")


def test_the_script_stops_at_a_stuck_core_and_goes_on_after_a_reboot(probes, results):
    del results["runs"]["argmax on EVE"], results["runs"]["sum on EVE"]
    (probes / "results.json").write_text(json.dumps(results))

    stuck = on_board(probes / "run_probes.py", "--timeout", 5, patch=STUCK_BOARD, dsps=0)
    rebooted = on_board(probes / "run_probes.py", dsps=0)

    assert stuck.returncode == 1 and "Reboot" in stuck.stderr
    assert stuck.stdout.splitlines() == ["control on EVE: ran", "argmax on EVE: hung"]
    assert rebooted.stdout.splitlines()[:-1] == ["control on EVE: ran", "sum on EVE: ran"]


def test_the_script_keeps_results_that_are_not_its_own(probes):
    (probes / "results.json").write_text('{"probes": "other"}')

    done = on_board(probes / "run_probes.py")

    assert done.returncode == 1 and "other probes" in done.stderr
    assert (probes / "results.json").read_text() == '{"probes": "other"}'


def test_results_in_which_everything_holds_pass_however_they_were_saved(results, tidl):
    text = json.dumps(results, indent=1).replace("\n", "\r\n")
    Path("results.json").write_bytes(text.encode("utf-8-sig"))

    status, report, _ = judged(tidl, "results.json")

    assert status == 0
    assert {rule["outcome"] for rule in report["rules"]} == {"holds"}
    assert {timing["wall_ms"] for timing in report["times"]} == {8}


def test_a_refusal_is_printed_with_the_boards_last_words(results, tidl):
    results["runs"]["max-5x5 on DSP"] = {"status": "refused", "log": "Traceback\nTIDL Error: no\n"}
    Path("results.json").write_text(json.dumps(results))

    status, out, _ = tidl("probe", "probes", "--results", "results.json")

    assert status == 1
    assert "max-5x5 on DSP: refused (TIDL Error: no)" in out
    assert "Please report results.json" in out


def with_run(**changes):
    def damage(results):
        results["runs"]["sum on EVE"] = results["runs"]["sum on EVE"] | changes
        return json.dumps(results)

    return damage


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda results: json.dumps(results)[:5000], "cut short"),
        (lambda results: "[1, 2]", "not a file of the probes"),
        (lambda results: Path("probes/probes.json").read_text(), "not a results file"),
        (lambda results: json.dumps(results | {"probes": "0123"}), "from other probes"),
        (lambda results: json.dumps(results | {"runs": {}}), "holds no run"),
        (lambda results: json.dumps(results | {"runs": [1]}), "is damaged"),
        (lambda results: json.dumps(results | {"runs": {"x": {}}}), "not one of the probes"),
        (lambda results: json.dumps(results | {"board": {}}), "'tidl_api' is missing"),
        (with_run(output="00ff"), "in 'sum on EVE', the output does not match its checksum"),
        (with_run(status="fine"), "the status is 'fine'"),
        (with_run(wall_ms=[]), "is damaged: in 'sum on EVE'"),
    ],
)
def test_damaged_results_are_an_error(results, tidl, damage, words):
    Path("results.json").write_text(damage(results))

    status, _, error = tidl("probe", "probes", "--results", "results.json")

    assert status == 2
    assert error.startswith("error: results.json") and words in error


def test_probes_of_another_release_are_not_judged(probes, results, tidl):
    Path("results.json").write_text(json.dumps(results | {"probes": "0123"}))
    (probes / "probes.json").write_text('{"probes": "0123"}')

    status, _, error = tidl("probe", "probes", "--results", "results.json")

    assert status == 2 and "another release" in error


def test_writing_loses_no_file_of_the_users(folder, tidl):
    Path("run_probes.py").write_text("mine")

    status, _, error = tidl("probe", ".")

    assert status == 2 and "already exists" in error
    assert [path.name for path in Path().iterdir()] == ["run_probes.py"]
