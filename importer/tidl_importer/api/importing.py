"""`tidl import`: from a convert.txt to binaries that have been checked."""

from dataclasses import dataclass
from pathlib import Path

from tidl_importer.bundle.manifest import make_bundle
from tidl_importer.bundle.write import Destination, write_bundle
from tidl_importer.compiler.binaries import Binaries, make_binaries
from tidl_importer.compiler.draft import Draft, make_draft
from tidl_importer.compiler.job import read_job
from tidl_importer.config.settings import Settings
from tidl_importer.present import imports
from tidl_importer.present.net import NetView
from tidl_importer.present.sections import Result, Section, listed
from tidl_importer.progress import Progress, silent
from tidl_importer.verify.cautions import cautions, inexact_changes
from tidl_importer.verify.pairing import Pairing
from tidl_importer.verify.verdict import Verdict, judge
from tidl_proto.config import Overrides
from tidl_proto.manifest import Manifest


def import_model(
    config: Path | str, overrides: Overrides | None = None, progress: Progress = silent
) -> "ImportResult":
    """Import as a convert.txt says. Binaries that fail their check go to tempDir/rejected."""
    settings = Settings.read(config, overrides)
    destination = Destination.of(settings.config)
    job = read_job(settings, progress)
    destination.check(job.files)
    with job.open_samples(progress) as samples:
        draft = make_draft(job, samples)
        binaries = make_binaries(draft, samples, progress)
        bundle = make_bundle(binaries, samples, destination.binaries)
        pairing, fitted = Pairing(draft, *bundle), binaries.quantised.fitted
        verdict = judge(pairing, samples, fitted, progress)
        if not verdict.ok:
            verdict = judge(pairing, samples, fitted, progress, detailed=True)
            destination = destination.rejected()
        files = write_bundle(destination, binaries, bundle, samples, progress)
        inexact = inexact_changes(draft, samples)
    return ImportResult(binaries, bundle.manifest, verdict, len(samples), files, inexact, overrides)


@dataclass(frozen=True)
class ImportResult(Result):
    binaries: Binaries
    manifest: Manifest
    verdict: Verdict
    frames: int
    files: dict[str, Path]
    # What the rewrites that are not exact leave of each output, in dB.
    inexact: dict[str, float]
    overrides: Overrides | None

    @property
    def ok(self) -> bool:
        return self.verdict.ok

    @property
    def draft(self) -> Draft:
        return self.binaries.draft

    @property
    def warnings(self) -> list[str]:
        return self.draft.warnings + cautions(self.verdict)

    def sections(self) -> list[Section]:
        settings, quantised = self.draft.job.settings, self.binaries.quantised
        view = NetView.of(quantised.net, self.manifest, self.binaries.params)
        title = f"{settings.model}, calibrated on {self.frames:,} frame(s)"
        return [
            Section(lines=[title], fields={"frames": self.frames}, style="heading"),
            *view.layer_sections(self.verdict.errors()),
            imports.rewrites(self.draft.rewrites, self.inexact),
            imports.skipped_steps(quantised.skipped),
            *view.contract_sections(),
            listed("Warnings", "warnings", self.warnings, "warning"),
            *imports.verdict(self.verdict),
            *imports.outcome(self.verdict, self.files, settings.config.file, self.overrides),
        ]
