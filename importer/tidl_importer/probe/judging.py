"""What a board's results say of each rule, and of the cost model."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from tidl_importer.device.cost import estimate
from tidl_importer.probe.catalogue import CONTROL, rules
from tidl_importer.probe.results import Failed, Ran, Runs
from tidl_importer.probe.timing import timed_probes
from tidl_importer.probe.trial import Probe, Rule, Trial
from tidl_proto.params_layout import weight_densities
from tidl_runtime.boxes import DETECTION_FLOATS
from tidl_sim.assumptions import assumptions_of

# The device's exponential need not be ours. This is two pixels in a thousand, or 0.2% of score.
_BOX_TOLERANCE = 0.002


class Outcome(Enum):
    """From the gravest. A rule's outcome is the gravest of its probes'."""

    DIFFERS = "differs"
    OTHER_READING = "other reading"
    REFUSED = "refused"
    UNSETTLED = "unsettled"
    NOT_RUN = "not run"
    HOLDS = "holds"

    @property
    def fails(self) -> bool:
        return self in (Outcome.DIFFERS, Outcome.OTHER_READING, Outcome.REFUSED)


@dataclass(frozen=True)
class Finding:
    """One probe on one placement."""

    probe: str
    cores: str
    outcome: Outcome
    # The other readings that give these very bytes.
    readings: tuple[str, ...] = ()
    difference: "Difference | None" = None
    failure: Failed | None = None
    # The failed rules that the probe also depends on.
    rests_on: tuple[str, ...] = ()


class Difference(NamedTuple):
    expected_bytes: int
    returned_bytes: int
    differing_bytes: int


class RuleVerdict(NamedTuple):
    rule: Rule
    findings: list[Finding]

    @property
    def outcome(self) -> Outcome:
        found = {finding.outcome for finding in self.findings}
        return next((outcome for outcome in Outcome if outcome in found), Outcome.NOT_RUN)


class Timing(NamedTuple):
    probe: str
    cores: str
    model_ms: float
    run: Ran | Failed


def judge(runs: Runs, present: set[str]) -> list[RuleVerdict]:
    """`present` has the kinds of core that the board has; no run is expected on others."""
    alone = {
        rule.subject: [
            _finding(rule, probe, cores, runs.get((probe.name, cores)))
            for probe in rule.probes
            for cores in probe.trial.placements
            if set(cores.split("+")) <= present
        ]
        for rule in rules()
    }
    return [
        RuleVerdict(rule, [_excused(rule, finding, alone) for finding in alone[rule.subject]])
        for rule in rules()
    ]


def timings(runs: Runs) -> list[Timing]:
    found = []
    for name, trial in timed_probes():
        model = estimate(trial.net, weight_densities(trial.net, trial.binaries()[1]))
        model_ms = {"EVE": sum(model.eve), "DSP": sum(model.dsp), "EVE+DSP": model.grouped_ms or 0}
        for cores in trial.placements:
            if run := runs.get((name, cores)):
                found.append(Timing(name, cores, model_ms[cores], run))
    return found


def agree(trial: Trial, expected: bytes, returned: bytes) -> bool:
    """Byte for byte; but boxes are floats, and those of nearly equal scores may change places."""
    if not trial.gives_boxes or len(expected) != len(returned):
        return expected == returned
    ours, theirs = _boxes(expected), _boxes(returned)
    if len(ours) != len(theirs) or not np.isfinite(theirs).all():
        return False
    close = (np.abs(ours[:, None] - theirs) <= _BOX_TOLERANCE).all(axis=2)
    in_order = np.abs(ours[:, 1] - theirs[:, 1]) <= _BOX_TOLERANCE
    return bool(close.any(axis=1).all() and in_order.all())


def _boxes(output: bytes) -> np.ndarray:
    """Label, score and corners, up to the row whose negative index ends the list."""
    rows = np.frombuffer(output, "<f4").reshape(-1, DETECTION_FLOATS)
    return np.asarray(rows[np.logical_and.accumulate(rows[:, 0] >= 0), 1:])


def _finding(rule: Rule, probe: Probe, cores: str, run: Ran | Failed | None) -> Finding:
    name, trial = probe
    if run is None:
        return Finding(name, cores, Outcome.NOT_RUN)
    if isinstance(run, Failed):
        return Finding(name, cores, Outcome.REFUSED, failure=run)
    expected = trial.output()
    if agree(trial, expected, run.output):
        return Finding(name, cores, Outcome.HOLDS)
    readings = tuple(r.text for r in rule.readings if agree(trial, r.output(trial), run.output))
    differing = sum(a != b for a, b in zip(expected, run.output, strict=False))
    difference = Difference(len(expected), len(run.output), differing)
    outcome = Outcome.OTHER_READING if readings else Outcome.DIFFERS
    return Finding(name, cores, outcome, readings, difference)


def _excused(rule: Rule, finding: Finding, alone: dict[str, list[Finding]]) -> Finding:
    """A failure says nothing of its own rule if another that the net depends on failed there.

    One that matches another reading exactly does, whatever else failed.
    """
    if finding.outcome not in (Outcome.DIFFERS, Outcome.REFUSED) or rule.subject == CONTROL:
        return finding
    trial = next(probe.trial for probe in rule.probes if probe.name == finding.probe)
    others = [CONTROL, *(a.subject for a in assumptions_of(trial.net) if a.subject != rule.subject)]
    failed = tuple(
        subject
        for subject in others
        if any(
            other.outcome.fails and set(other.cores.split("+")) & set(finding.cores.split("+"))
            for other in alone[subject]
        )
    )
    return replace(finding, outcome=Outcome.UNSETTLED, rests_on=failed) if failed else finding
