"""`tidl compare`: the float model and the simulator, dumps and both, or two folders of dumps."""

from dataclasses import dataclass
from pathlib import Path

from tidl_importer.api.viewing import view_net
from tidl_importer.bundle.subject import Subject, open_subject
from tidl_importer.diagnose.dumps import compare_folders
from tidl_importer.diagnose.findings import Finding, Row
from tidl_importer.diagnose.net import against_float
from tidl_importer.diagnose.traces import TraceComparison
from tidl_importer.present import comparisons
from tidl_importer.present.sections import Result, Section, listed
from tidl_importer.progress import Progress, silent
from tidl_importer.verify.cautions import cautions
from tidl_importer.verify.scores import Score
from tidl_importer.verify.verdict import judge
from tidl_proto.config import Overrides
from tidl_proto.errors import InputError


def compare(
    source: Path | str,
    traces: Path | str | None = None,
    overrides: Overrides | None = None,
    net: Path | str | None = None,
    progress: Progress = silent,
) -> "Comparison":
    """`source` is a convert.txt or a folder of dumps. `net` only names two folders' tensors."""
    if Path(source).is_dir():
        if traces is None:
            raise InputError(source, "is a folder", "give a convert.txt, or two folders of dumps")
        view = view_net(net) if net else None
        named = list(zip(view.names, view.net.records, strict=True)) if view else []
        found = compare_folders(Path(source), Path(traces), named)
        return Comparison(f"{traces} against {source}", *found, notes=[], from_dumps=True)
    with open_subject(source, overrides, progress) as subject:
        if traces is None:
            return with_float(subject, progress)
        title = f"{traces} against the simulator and the float model"
        found = TraceComparison(subject, Path(traces)).compare()
        return Comparison(title, *found, notes=subject.notes, from_dumps=True)


def with_float(subject: Subject, progress: Progress) -> "Comparison":
    verdict = judge(subject.pairing, subject.samples, subject.fitted, progress, detailed=True)
    title = f"The simulator against the float model, on {verdict.describe_frames()}"
    notes = [*subject.notes, *subject.pairing.draft.warnings, *cautions(verdict)]
    return Comparison(title, *against_float(verdict, subject.calibrated_on_samples), notes=notes)


@dataclass(frozen=True)
class Comparison(Result):
    title: str
    rows: list[Row]
    # The first layer that differs or, where none is to blame, the output that does.
    first_difference: str | None
    findings: list[Finding]
    scores: list[Score]
    notes: list[str]
    from_dumps: bool = False

    @property
    def ok(self) -> bool:
        return self.first_difference is None

    def outcome(self) -> Section:
        fields = {"first_difference": self.first_difference}
        if not self.ok:
            line = f'The first tensor that differs is "{self.first_difference}".'
            return Section(lines=[line], fields=fields, style="bad")
        beyond = "" if self.from_dumps else " by more than rounding explains"
        return Section(lines=[f"No layer differs{beyond}."], fields=fields, style="good")

    def sections(self) -> list[Section]:
        return [
            Section(lines=[self.title], style="heading"),
            comparisons.tensors(self.rows, self.from_dumps),
            comparisons.scores("Against the float model", self.scores),
            listed("Notes", "notes", self.notes, "warning"),
            self.outcome(),
            comparisons.diagnosis(self.findings),
        ]
