"""The files that `tidl deploy` wrote, checked against each other before a core sees them."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from tidl_runtime.program import DeviceStage, Program
from tidl_runtime.storage import decode_arrays

# Within a deployed folder.
PLAN, MODEL, MANIFEST, SELFTEST = "plan.json", "model", "net.tidl.json", "selftest.npz"
_COPY_AGAIN = "copy the whole deployed folder again"


class RunError(Exception):
    """Something that the user can put right. Its text says what."""


class Team(NamedTuple):
    """Cores of one kind, "EVE" or "DSP", that run the same records of a net."""

    kind: str
    cores: int
    # An estimate, for one frame on one core.
    milliseconds: float


class Net(NamedTuple):
    """A device stage, its two files, and how the plan runs it."""

    stage: DeviceStage
    net_file: Path
    params_file: Path
    teams: list[Team]
    # The group of each record, if a frame passes through the teams in turn. Otherwise it is empty,
    # and every core runs the whole net.
    groups: dict[int, int]
    param_heap: int
    network_heap: int
    # For the selftest: a network heap with room for traces, and which outputs a softmax makes.
    trace_heap: int
    softmax_outputs: list[int]


class Folder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).resolve()
        self.model = self.path / MODEL
        try:
            plan = json.loads(_read(self.path / PLAN))
            self._digests: dict[str, str] = plan["files"]
            self.frames_in_flight: int = plan["frames_in_flight"]
            self.description: dict[str, Any] = json.loads(self.read(MANIFEST))["program"]
            arrays_file = self.description["arrays_file"]
            arrays = decode_arrays(self.read(arrays_file)) if arrays_file else {}
            self.program = Program(self.description, arrays)
            self.nets = [
                self._net(stage, own) for stage, own in zip(self.program.nets, plan["nets"])
            ]
        except (ValueError, LookupError, TypeError) as error:
            raise RunError(f"{self.path / PLAN} is damaged ({error!r}); {_COPY_AGAIN}") from None
        for info in self.description["inputs"]:
            if info["subtract_file"]:
                self.read(info["subtract_file"])

    def read(self, name: str) -> bytes:
        """One of the model's files. Nothing on the board would notice a mixed or cut one."""
        data = _read(self.model / name)
        if hashlib.sha256(data).hexdigest() != self._digests[f"{MODEL}/{name}"]:
            raise RunError(f"{self.model / name} is not the file that was deployed; {_COPY_AGAIN}")
        return data

    def _net(self, stage: DeviceStage, plan: dict[str, Any]) -> Net:
        self.read(stage.net)
        self.read(stage.params)
        return Net(
            stage,
            self.model / stage.net,
            self.model / stage.params,
            [Team(**team) for team in plan["teams"]],
            {index: group for index, group in enumerate(plan["groups"]) if group},
            plan["param_heap"],
            plan["network_heap"],
            plan["trace_heap"],
            plan["softmax_outputs"],
        )


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise RunError(f"cannot read {path}: {error.strerror}; {_COPY_AGAIN}") from None
