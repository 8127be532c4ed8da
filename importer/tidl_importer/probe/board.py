#!/usr/bin/env python3
"""Run the probes in this folder on the board, and write results.json.

    sudo python3 run_probes.py [NAME ...]

Each net runs in a process of its own, so one that aborts or hangs costs only its own result.
Results are saved after every net: if the board must be restarted, run this again to go on.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results.json"
MODULE_FOLDER = "/usr/share/ti/tidl/tidl_api"
# Frees the contiguous memory that a killed process leaves taken.
FREE_MEMORY = ["ti-mct-heap-check", "-c"]
CONTROL = "control"
# How much of the end of a failed run's messages is kept, in characters.
LOG_LENGTH = 2000


def ti_module() -> Any:
    sys.path.append(MODULE_FOLDER)
    return importlib.import_module("tidl")


def describe_board() -> dict[str, Any]:
    tidl = ti_module()
    return {
        "tidl_api": tidl.Executor.get_api_version(),
        "EVE": tidl.Executor.get_num_devices(tidl.DeviceType.EVE),
        "DSP": tidl.Executor.get_num_devices(tidl.DeviceType.DSP),
    }


def run_net(job: dict[str, Any]) -> dict[str, Any]:
    """Runs the frames in turn. The first of the job's cores takes group 1, and a second group 2."""
    import numpy as np

    tidl = ti_module()
    os.chdir(HERE / "nets" / job["name"])  # the config's paths start from here
    config = tidl.Configuration()
    if not config.read_from_file("infer.txt"):
        sys.exit("infer.txt cannot be read")
    types = {"EVE": tidl.DeviceType.EVE, "DSP": tidl.DeviceType.DSP}
    executors = [
        tidl.Executor(types[core], {tidl.DeviceId.ID0}, config, group)
        for group, core in enumerate(job["cores"].split("+"), 1)
    ]
    objects = [executor.at(0) for executor in executors]
    runner = objects[0] if len(objects) == 1 else tidl.ExecutionObjectPipeline(objects)
    tidl.allocate_memory([runner])
    frames = np.fromfile("input.y", np.uint8).reshape(config.num_frames, -1)
    output, milliseconds = b"", []
    for index, frame in enumerate(frames):
        np.asarray(runner.get_input_buffer()).view(np.uint8)[:] = frame
        runner.set_frame_index(index)
        start = time.perf_counter()
        runner.process_frame_start_async()
        runner.process_frame_wait()
        milliseconds.append(1000 * (time.perf_counter() - start))
        output += np.asarray(runner.get_output_buffer()).tobytes()
    device_ms = sum(each.get_process_time_in_ms() for each in objects)
    tidl.free_memory([runner])
    del runner, objects  # these must not outlive their Executors
    return {
        "status": "ran",
        "output": output.hex(),
        "crc32": zlib.crc32(output),
        "wall_ms": milliseconds,
        "device_ms": device_ms,
    }


def in_own_process(job: dict[str, Any], timeout: float) -> dict[str, Any]:
    """What `run_net` gives for the job or, for an empty job, what `describe_board` gives."""
    with tempfile.TemporaryDirectory() as folder:
        answer, log = Path(folder, "answer.json"), Path(folder, "log.txt")
        command = [
            sys.executable,
            str(Path(__file__).resolve()),
            "--job",
            json.dumps(job),
            str(answer),
        ]
        code = None
        try:
            with log.open("wb") as stream:
                code = subprocess.call(command, stdout=stream, stderr=stream, timeout=timeout)
            status = "aborted" if code < 0 else "refused"
        except subprocess.TimeoutExpired:
            status = "hung"
        finally:
            if code != 0 and shutil.which(FREE_MEMORY[0]):
                subprocess.call(FREE_MEMORY, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        if answer.exists():
            return dict(json.loads(answer.read_text()))
        return {"status": status, "log": log.read_bytes().decode(errors="replace")[-LOG_LENGTH:]}


def save(path: Path, content: dict[str, Any]) -> None:
    """Whole or not at all, even if the power is cut."""
    partial = path.with_suffix(".partial")
    with partial.open("w") as stream:
        json.dump(content, stream, indent=1)
        stream.flush()
        os.fsync(stream.fileno())
    partial.replace(path)


def earlier_results(fingerprint: str) -> dict[str, Any]:
    if not RESULTS.exists():
        return {"probes": fingerprint, "runs": {}}
    try:
        results = json.loads(RESULTS.read_text())
        if results["probes"] == fingerprint:
            return dict(results)
    except (ValueError, KeyError, TypeError):
        pass
    sys.exit(f"{RESULTS} is damaged or from other probes. Move it away, and run this again.")


def record(job: dict[str, Any], results: dict[str, Any], timeout: float) -> bool:
    """Run a job and save its result. True if the net ran."""
    key, runs = f"{job['name']} on {job['cores']}", results["runs"]
    runs[key] = {"status": "hung", "log": "the whole board stopped during this run"}
    save(RESULTS, results)
    try:
        runs[key] = in_own_process(job, timeout)
    except KeyboardInterrupt:
        del runs[key]
        sys.exit("Interrupted. Run this again to go on.")
    finally:
        save(RESULTS, results)
    print(f"{key}: {runs[key]['status']}", flush=True)
    return bool(runs[key]["status"] == "ran")


def run_all(names: list[str], timeout: float) -> None:
    plan = json.loads((HERE / "probes.json").read_text())
    unknown = set(names) - {job["name"] for job in plan["jobs"]}
    if unknown:
        sys.exit(f"No probe is named {', '.join(sorted(unknown))}. The names are those in nets/.")
    results = earlier_results(plan["probes"])
    board = results["board"] = in_own_process({}, timeout)
    if "log" in board:
        sys.exit(f"{board['log']}\nTI's module does not work. Is this the board, and are you root?")
    working = [
        core
        for core in ("EVE", "DSP")
        if board[core] and record({"name": CONTROL, "cores": core}, results, timeout)
    ]
    if not working:
        sys.exit(
            f"No core ran the control net; see {RESULTS}. Stop other users of TIDL, or reboot."
        )
    for job in plan["jobs"]:
        cores, done = job["cores"].split("+"), f"{job['name']} on {job['cores']}" in results["runs"]
        wanted = job["name"] in names if names else not done
        if job["name"] == CONTROL or not wanted or not set(cores) <= set(working):
            continue
        if record(job, results, timeout):
            continue
        # A core that is stuck would make every later net look refused.
        for core in cores:
            if in_own_process({"name": CONTROL, "cores": core}, timeout)["status"] != "ran":
                sys.exit(
                    f"The {core} no longer runs anything. Reboot, and run this again to go on."
                )
    print(f"Done. Copy {RESULTS} to the PC, for `tidl probe DIR --results results.json`.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Run the probes, and write results.json.")
    parser.add_argument("names", nargs="*", help="run only these, even if they have a result")
    parser.add_argument("--timeout", type=float, default=60, help="seconds until a net has hung")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.job:
        job, answer = json.loads(given.job[0]), Path(given.job[1])
        save(answer, run_net(job) if job else describe_board())
    else:
        run_all(given.names, given.timeout)


if __name__ == "__main__":
    main()
