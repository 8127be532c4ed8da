"""Reading the results file that the board's script writes."""

import json
import math
import statistics
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tidl_importer.probe.folder import PLAN, SCRIPT, all_probes, fingerprint
from tidl_proto.errors import InputError, Place, excerpt
from tidl_proto.files import read_text

_FAILURES = ("refused", "aborted", "hung")
_COPY_AGAIN = f"copy the results.json that {SCRIPT} wrote from the board again"


@dataclass(frozen=True)
class Ran:
    output: bytes
    # A frame's time as the host saw it, and as the cores counted it.
    wall_ms: float = 0
    device_ms: float = 0


@dataclass(frozen=True)
class Failed:
    status: str
    log: str


# By a probe's name and its cores.
Runs = dict[tuple[str, str], Ran | Failed]


@dataclass(frozen=True)
class Results:
    tidl_api: str
    eves: int
    dsps: int
    runs: Runs


def read_results(path: Path, folder: Path) -> Results:
    """Refuses results that are not of the probes in `folder`, as this release writes them."""
    plan = _read_object(folder / PLAN, "give the folder that `tidl probe DIR` wrote")
    content = _read_object(path, _COPY_AGAIN)
    if "runs" not in content:
        raise InputError(path, "is not a results file of the probes", _COPY_AGAIN)
    if content["probes"] != plan["probes"]:
        raise InputError(
            path,
            f"is from other probes than those in {folder}",
            "give the folder that was copied to the board, or run this one there",
        )
    if plan["probes"] != fingerprint():
        raise InputError(
            folder,
            "holds the probes of another release of this tool",
            "judge the results with that release, or write the probes again and run them",
        )
    try:
        board = content["board"]
        results = Results(
            str(board["tidl_api"]), int(board["EVE"]), int(board["DSP"]), _runs(content["runs"])
        )
    except KeyError as error:
        raise InputError(path, f"is damaged: {error} is missing", _COPY_AGAIN) from None
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise InputError(path, f"is damaged: {error}", _COPY_AGAIN) from None
    if not results.runs:
        raise InputError(path, "holds no run", f"run {SCRIPT} on the board again")
    return results


def _read_object(path: Path, hint: str) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        where = Place(str(path), error.lineno)
        raise InputError(where, f"is cut short or is not JSON: {error.msg}", hint) from None
    except (RecursionError, ValueError):  # nested too deeply, or a number too long
        content = None
    if not isinstance(content, dict) or "probes" not in content:
        raise InputError(path, "is not a file of the probes", hint)
    return content


def _runs(entries: dict[str, Any]) -> Runs:
    known = {
        f"{name} on {cores}": (name, cores)
        for name, trial in all_probes()
        for cores in trial.placements
    }
    runs: Runs = {}
    for key, entry in entries.items():
        if key not in known:
            raise ValueError(f"{excerpt(key)} is not one of the probes")
        try:
            runs[known[key]] = _run(entry)
        except KeyError as error:
            raise ValueError(f"{key!r} lacks {error}") from None
        except (TypeError, ValueError) as error:
            raise ValueError(f"in {key!r}, {error}") from None
    return runs


def _run(entry: dict[str, Any]) -> Ran | Failed:
    if entry["status"] in _FAILURES:
        return Failed(entry["status"], str(entry["log"]))
    if entry["status"] != "ran":
        raise ValueError(f"the status is {excerpt(str(entry['status']))}")
    output = bytes.fromhex(entry["output"])
    if zlib.crc32(output) != entry["crc32"]:
        raise ValueError("the output does not match its checksum")
    wall_ms, device_ms = statistics.median(map(float, entry["wall_ms"])), float(entry["device_ms"])
    if not math.isfinite(wall_ms + device_ms):
        raise ValueError("a time is not a number")
    return Ran(output, wall_ms, device_ms)
