"""The three comparisons: float and simulator, dumps and both, and two folders of dumps."""

from pathlib import Path

from tidl_importer.api.subject import Subject, open_subject
from tidl_importer.diagnose.dumps import compare_folders
from tidl_importer.diagnose.findings import Comparison, Row
from tidl_importer.diagnose.net import (
    diagnose_contract,
    diagnose_failures,
    diagnose_ranges,
    first_wrong,
)
from tidl_importer.diagnose.traces import TraceComparison
from tidl_importer.progress import Progress, silent
from tidl_importer.verify.cautions import cautions
from tidl_importer.verify.verdict import Measurement, measure
from tidl_proto.config import Overrides
from tidl_proto.errors import InputError


def compare(
    source: Path | str,
    traces: Path | str | None = None,
    overrides: Overrides | None = None,
    net: Path | str | None = None,
    progress: Progress = silent,
) -> Comparison:
    """`source` is a convert.txt or a folder of dumps. `net` only names two folders' tensors."""
    if Path(source).is_dir():
        if traces is None:
            raise InputError(source, "is a folder", "give a convert.txt, or two folders of dumps")
        return compare_folders(Path(source), Path(traces), Path(net) if net else None)
    with open_subject(source, overrides, progress) as subject:
        if traces is not None:
            return TraceComparison(subject, Path(traces)).compare()
        return with_float(subject, measure_subject(subject, progress))


def measure_subject(subject: Subject, progress: Progress) -> Measurement:
    return measure(subject.pairing, subject.samples, subject.fitted, progress, detailed=True)


def with_float(subject: Subject, measurement: Measurement) -> Comparison:
    rows = [
        Row(x.link.tensor.data_id, x.link.name, x.link.index).fill(x.accumulated, x.usage, x.alone)
        for x in measurement.layers.values()
    ]
    own_samples = subject.calibrated_on_samples
    findings = list(diagnose_contract(subject.pairing))
    first = rows[0].name if findings else first_wrong(measurement, own_samples)
    if not own_samples:
        findings += diagnose_ranges(measurement)
    findings = findings or list(diagnose_failures(measurement))
    notes = [*subject.notes, *subject.pairing.prepared.warnings, *subject.samples.warnings]
    notes += cautions(measurement)
    title = f"The simulator against the float model, on {measurement.describe_frames()}"
    return Comparison(title, rows, first, findings, measurement.scores, notes)
