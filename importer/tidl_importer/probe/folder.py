"""The files of a folder of probes."""

import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np

from tidl_importer.probe.catalogue import rules
from tidl_importer.probe.timing import timed_probes
from tidl_importer.probe.trial import Probe, Trial
from tidl_proto.inference import encode_config

SCRIPT = "run_probes.py"
PLAN = "probes.json"
# The first is slow, and the median of the rest is steady.
TIMED_FRAMES = 6


def all_probes() -> list[Probe]:
    return [*(probe for rule in rules() for probe in rule.probes), *timed_probes()]


def folder_files() -> dict[str, bytes]:
    """By their paths in the folder."""
    jobs = [{"name": p.name, "cores": cores} for p in all_probes() for cores in p.trial.placements]
    plan = json.dumps({"probes": fingerprint(), "jobs": jobs}, indent=1)
    script = Path(__file__).with_name("board.py").read_bytes()
    return {SCRIPT: script, PLAN: plan.encode(), **_net_files()}


@cache
def fingerprint() -> str:
    """Differs whenever a net, a frame or a config does."""
    digest = hashlib.sha256()
    for name, data in _net_files().items():
        digest.update(name.encode() + data)
    return digest.hexdigest()[:16]


def _net_files() -> dict[str, bytes]:
    timed = {probe.name for probe in timed_probes()}
    return {
        f"nets/{name}/{file}": data
        for name, trial in all_probes()
        for file, data in _files_of(trial, TIMED_FRAMES if name in timed else 1).items()
    }


def _files_of(trial: Trial, repeats: int) -> dict[str, bytes]:
    frames = np.hstack([x.reshape(len(x), -1) for x in trial.frames])
    first, (net, params) = trial.net.inputs[0], trial.binaries()
    settings: dict[str, int | str] = {
        "numFrames": repeats * len(frames),
        "inData": "input.y",
        "outData": "output.bin",
        "netBinFile": "net.bin",
        "paramsBinFile": "params.bin",
        "inWidth": first.width,
        "inHeight": first.height,
        "inNumChannels": first.channels,
        "quantHistoryParam1": trial.history.early,
        "quantHistoryParam2": trial.history.late,
        "quantMargin": trial.history.margin,
    }
    return {
        "net.bin": net,
        "params.bin": params,
        "input.y": frames.tobytes() * repeats,
        "infer.txt": encode_config(["For tidl-api and `tidl simulate`."], settings),
    }
