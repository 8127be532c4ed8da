"""`tidl report`: one self-contained HTML page about an import or a bare net."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from tidl_importer.api.comparing import with_float
from tidl_importer.api.viewing import view_net
from tidl_importer.bundle.subject import open_subject
from tidl_importer.present.net import NetView
from tidl_importer.present.page.content import layers_with_errors, layers_with_weights, page
from tidl_importer.present.sections import Result, Section
from tidl_importer.progress import Progress, silent
from tidl_proto.config import Overrides
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.net import Layout
from tidl_proto.outputs import Outputs
from tidl_proto.params import encode_params


@dataclass(frozen=True)
class Report(Result):
    file: Path
    matches: bool

    @property
    def ok(self) -> bool:
        return self.matches

    def sections(self) -> list[Section]:
        failed = (
            [] if self.ok else ["The binaries do not match the float model; the page says where."]
        )
        written = Section(lines=[f"Written: {self.file}"], fields={"file": str(self.file)})
        return [written, Section(lines=failed, style="bad")]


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
    sizes = [layout.size for layout in Layout]
    if source.suffix.lower() == ".bin" or len(read_bytes(source)) in sizes:
        if overrides:
            raise InputError("--set", "does not apply to a net.bin", "give the convert.txt instead")
        view = view_net(source, params)
        alone = "The net alone. A report on its convert.txt adds errors and feature maps."
        layers, sections = layers_with_weights(view), [*view.sections(), view.assumptions()]
        html = page(source.name, Section(lines=[alone]), sections, view, layers)
        return Report(_write(path, html, view.files), matches=True)
    if params:
        raise InputError("--params", "applies only to a net.bin", "use --set outputParamsFile=FILE")
    with open_subject(source, overrides, progress, as_asked=True) as subject:
        pairing, comparison = subject.pairing, with_float(subject, progress)
        first, *later = (
            NetView.of(machine.net, manifest, encode_params(machine.params, machine.net))
            for machine, manifest in zip_longest(pairing.staged.machines, pairing.manifests)
        )
        view = replace(first, later=later)
        layers = layers_with_errors(view, subject, comparison.rows)
    job, sections = pairing.draft.job, [*comparison.sections(), *view.sections()]
    html = page(job.settings.model.name, comparison.outcome(), sections, view, layers)
    return Report(_write(path, html, subject.files), comparison.ok)


def _write(path: Path, html: bytes, inputs: Sequence[Path]) -> Path:
    if path.suffix.lower() not in (".html", ".htm") and path.is_file():
        raise InputError(path, "is not a page, and would be overwritten", "end the name in .html")
    with Outputs(inputs) as outputs:
        outputs.write(path, html)
    return path
