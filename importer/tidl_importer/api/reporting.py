"""`tidl report`: one self-contained HTML page about an import or a bare net."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from tidl_importer.api.comparing import with_float
from tidl_importer.api.viewing import view_net
from tidl_importer.bundle.subject import Subject, open_subject
from tidl_importer.compiler.draft import inexact_changes
from tidl_importer.present.net import NetView
from tidl_importer.present.page import figures, opening
from tidl_importer.present.page.answers import sample_answers
from tidl_importer.present.page.content import page
from tidl_importer.present.page.layers import layers_of
from tidl_importer.present.sections import Result, Section, listed
from tidl_importer.progress import Progress, silent
from tidl_proto.config import Overrides
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.net import Layout
from tidl_proto.outputs import Outputs
from tidl_proto.params import encode_params
from tidl_sim.parallel import single_threaded_blas


@dataclass(frozen=True)
class Report(Result):
    file: Path
    matches: bool
    notes: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        return self.matches

    def sections(self) -> list[Section]:
        failed = (
            [] if self.ok else ["The binaries do not match the float model; the page says where."]
        )
        written = Section(lines=[f"Written: {self.file}"], fields={"file": str(self.file)})
        notes = listed("Notes", "notes", self.notes, "warning")
        return [notes, written, Section(lines=failed, style="bad")]


def write_report(
    source: Path | str,
    output: Path | str | None = None,
    overrides: Overrides | None = None,
    params: Path | str | None = None,
    progress: Progress = silent,
) -> Report:
    """`source` is a convert.txt or a net.bin. The page goes beside it unless `output` is given."""
    source = Path(source)
    path = Path(output) if output else source.with_name(f"{source.stem}.report.html")
    if path.suffix.lower() not in (".html", ".htm") and path.is_file():
        raise InputError(path, "is not a page, and would be overwritten", "end the name in .html")
    sizes = [layout.size for layout in Layout]
    if source.suffix.lower() == ".bin" or len(read_bytes(source)) in sizes:
        if overrides:
            raise InputError("--set", "does not apply to a net.bin", "give the convert.txt instead")
        return _report_on_net(view_net(source, params), source.name, path)
    if params:
        raise InputError("--params", "applies only to a net.bin", "use --set outputParamsFile=FILE")
    with open_subject(source, overrides, progress, as_asked=True) as subject:
        return _report_on_import(subject, path, progress)


def _report_on_net(view: NetView, title: str, path: Path) -> Report:
    layers = layers_of(view)
    figures.add_weights(layers, view)
    with Outputs(view.files) as outputs:
        outputs.write(path, page(opening.unchecked(title, view), view, layers))
    return Report(path, matches=True, notes=view.notes)


def _report_on_import(subject: Subject, path: Path, progress: Progress) -> Report:
    pairing, comparison = subject.pairing, with_float(subject, progress)
    first, *later = (
        NetView.of(machine.net, manifest, encode_params(machine.params, machine.net))
        for machine, manifest in zip_longest(pairing.staged.machines, pairing.manifests)
    )
    view, draft = replace(first, later=later), pairing.draft
    layers = layers_of(view)
    with progress("Drawing the layers and the answers", None), single_threaded_blas():
        figures.add_errors(layers, subject, comparison.rows)
        answers = sample_answers(subject)
        inexact = opening.inexact_rewrites(draft, inexact_changes(draft, subject.samples))
    start = opening.checked(
        draft.job.settings.model.name,
        comparison.title,
        [*(section for section in comparison.sections() if section.title), inexact],
        comparison.first_difference,
        layers,
    )
    with Outputs(subject.files) as outputs:
        outputs.write(path, page(start, view, layers, answers))
    return Report(path, comparison.ok, comparison.notes)
