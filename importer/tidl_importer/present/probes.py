"""The verdicts of `tidl probe`."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from tidl_importer.present.sections import Section, Table
from tidl_importer.probe.judging import Finding, Outcome, RuleVerdict, Timing
from tidl_importer.probe.results import Failed, Ran


def rule_table(verdicts: list[RuleVerdict]) -> Section:
    rows = [(v.outcome.value, _where(v), v.rule.subject) for v in verdicts]
    fields = [
        {
            "subject": verdict.rule.subject,
            "assumed": verdict.rule.assumed,
            "outcome": verdict.outcome.value,
            "probes": [_finding_fields(finding) for finding in verdict.findings],
        }
        for verdict in verdicts
    ]
    return Section(
        "Rules", fields={"rules": fields}, table=Table(("<Result", "<On", "<Rule"), rows)
    )


def doubts(verdicts: list[RuleVerdict]) -> Section:
    """What each probe showed, for the rules that ran and did not hold."""
    lines = []
    for rule, findings in verdicts:
        shown = [f for f in findings if f.outcome not in (Outcome.HOLDS, Outcome.NOT_RUN)]
        if shown:
            lines += [rule.subject, f"  we assume: {rule.assumed}"]
            lines += [f"  {f.probe} on {f.cores}: {_described(f)}" for f in shown]
    return Section("What the board did", lines, style="bad")


def times(timings: list[Timing]) -> Section:
    rows, fields = [], []
    for probe, cores, model_ms, run in timings:
        entry: dict[str, Any] = {"probe": probe, "cores": cores, "model_ms": model_ms}
        if isinstance(run, Ran):
            entry |= {"device_ms": run.device_ms, "wall_ms": run.wall_ms}
            cells = [f"{run.device_ms:.2f}", f"{run.wall_ms:.2f}", f"{run.wall_ms / model_ms:.2f}"]
        else:
            entry |= asdict(run)
            cells = ["", run.status, ""]
        rows.append((probe, cores, f"{model_ms:.2f}", *cells))
        fields.append(entry)
    headings = ("<Net", "<On", "Model", "Device", "In all", "In all / model")
    table = Table(headings, rows) if rows else None
    return Section("Milliseconds a frame", fields={"times": fields}, table=table)


def summary(verdicts: list[RuleVerdict]) -> Section:
    counts = Counter(verdict.outcome for verdict in verdicts)
    failed = sum(count for outcome, count in counts.items() if outcome.fails)
    parts = [f"{counts[Outcome.HOLDS]} hold", f"{failed} fail"]
    parts += [f"{counts[o]} {o.value}" for o in (Outcome.UNSETTLED, Outcome.NOT_RUN) if counts[o]]
    style = "good" if counts[Outcome.HOLDS] == len(verdicts) else "warning"
    line = f"Of {len(verdicts)} rules: {', '.join(parts)}."
    return Section(lines=[line], style="bad" if failed else style)


def _where(verdict: RuleVerdict) -> str:
    cores = (finding.cores for finding in verdict.findings if finding.outcome == verdict.outcome)
    return ", ".join(sorted(set(cores), reverse=True))


def _described(finding: Finding) -> str:
    if finding.readings:
        return "the bytes say that " + "; or that ".join(finding.readings)
    if finding.failure:
        text = _failure(finding.failure)
    else:
        assert finding.difference
        expected, returned, differing = finding.difference
        text = f"{differing} of {expected} bytes differ, and no other reading fits"
        if returned != expected:
            text = f"it returned {returned} bytes, not {expected}"
    return text + "".join(f'; it rests on "{rule}", which failed' for rule in finding.rests_on)


def _failure(failure: Failed) -> str:
    last_line = failure.log.strip().rpartition("\n")[2]
    return f"{failure.status} ({last_line})" if last_line else failure.status


def _finding_fields(finding: Finding) -> dict[str, Any]:
    difference = finding.difference._asdict() if finding.difference else None
    return asdict(finding) | {"outcome": finding.outcome.value, "difference": difference}
