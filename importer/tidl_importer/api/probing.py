"""`tidl probe`: write the nets that test our assumptions on a board, and judge what it returns."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from tidl_importer.present import probes
from tidl_importer.present.sections import Result, Section
from tidl_importer.probe.catalogue import rules
from tidl_importer.probe.folder import PLAN, SCRIPT, folder_files
from tidl_importer.probe.judging import Outcome, RuleVerdict, Timing, judge, timings
from tidl_importer.probe.results import Results, read_results
from tidl_importer.probe.timing import timed_probes
from tidl_proto.errors import InputError
from tidl_proto.outputs import Outputs


def write_probes(folder: Path | str) -> "WrittenProbes":
    """Write a folder to copy to the board. Only earlier probes are overwritten."""
    folder = Path(folder)
    holds_probes = (folder / PLAN).is_file() and (folder / SCRIPT).is_file()
    with Outputs() as outputs:
        for name, data in folder_files().items():
            if not holds_probes and (folder / name).exists():
                raise InputError(
                    folder / name, "already exists, and would be lost", "choose an empty folder"
                )
            outputs.write(folder / name, data)
    return WrittenProbes(folder)


def judge_probes(folder: Path | str, results: Path | str) -> "ProbeVerdict":
    """`results` is the file that the script in `folder` wrote on the board."""
    found = read_results(Path(results), Path(folder))
    present = {core for core, count in (("EVE", found.eves), ("DSP", found.dsps)) if count}
    return ProbeVerdict(Path(results), found, judge(found.runs, present), timings(found.runs))


@dataclass(frozen=True)
class WrittenProbes(Result):
    folder: Path

    def sections(self) -> list[Section]:
        nets, timed = sum(len(rule.probes) for rule in rules()), len(timed_probes())
        line = (
            f"Wrote {nets} nets for {len(rules())} rules, and {timed} for timing, to {self.folder}."
        )
        fields = {"folder": str(self.folder), "rules": len(rules()), "nets": nets + timed}
        quoted = shlex.quote(str(self.folder))
        steps = [
            f"scp -Cr {quoted} debian@BOARD:probes",
            f"ssh -t debian@BOARD sudo python3 probes/{SCRIPT}",
            "scp debian@BOARD:probes/results.json .",
            f"tidl probe {quoted} --results results.json",
        ]
        return [Section(lines=[line], fields=fields, style="good"), Section("Next", steps)]


@dataclass(frozen=True)
class ProbeVerdict(Result):
    path: Path
    results: Results
    rules: list[RuleVerdict]
    times: list[Timing]

    @property
    def ok(self) -> bool:
        return not any(verdict.outcome.fails for verdict in self.rules)

    def sections(self) -> list[Section]:
        found = self.results
        title = f"A board with {found.eves} EVEs, {found.dsps} DSPs and tidl-api {found.tidl_api}"
        board = {"tidl_api": found.tidl_api, "eves": found.eves, "dsps": found.dsps}
        return [
            Section(lines=[title], fields={"board": board}, style="heading"),
            probes.rule_table(self.rules),
            probes.times(self.times),
            probes.doubts(self.rules),
            probes.summary(self.rules),
            Section("What to do", self._advice()),
        ]

    def _advice(self) -> list[str]:
        control, lines = self.rules[0], []
        if control.outcome.fails:
            lines.append(
                "The control failed, so the fault may be in the board's set-up. Check that TI's"
                " own examples run, reboot, delete results.json there, and run the probes again."
            )
        elif not self.ok:
            lines.append(
                "Do not trust a net that depends on a failed rule; `tidl check` lists its rules."
            )
        if any(f.outcome == Outcome.NOT_RUN for verdict in self.rules for f in verdict.findings):
            lines.append(
                f"Some probes have no result: run {SCRIPT} again, and it goes on with them."
            )
        lines.append(
            f"Please report {self.path} in an issue, whatever it shows, with the names of the board"
            " and its image and what `tidl --version` prints."
        )
        return lines
