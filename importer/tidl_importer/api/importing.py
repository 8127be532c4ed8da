"""`tidl import`: from a convert.txt to binaries that have been checked."""

from dataclasses import dataclass, replace
from pathlib import Path

from tidl_importer.bundle.destination import Destination
from tidl_importer.bundle.manifest import make_bundle
from tidl_importer.bundle.write import write_bundle
from tidl_importer.compiler.binaries import Binaries, make_binaries
from tidl_importer.compiler.draft import Draft, inexact_changes, make_draft
from tidl_importer.compiler.job import read_job
from tidl_importer.config.settings import Settings
from tidl_importer.present import imports
from tidl_importer.present.net import NetView
from tidl_importer.present.sections import Result, Section, listed
from tidl_importer.progress import Progress, silent
from tidl_importer.verify.cautions import cautions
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
        bundle = make_bundle(binaries, samples, destination.net)
        pairing, fitted = Pairing(binaries.draft, *bundle), binaries.fitted
        verdict = judge(pairing, samples, fitted, progress)
        if not verdict.ok:
            verdict = judge(pairing, samples, fitted, progress, detailed=True)
            destination = destination.rejected()
            bundle.manifests[0].rejected = True
        files, manifests = write_bundle(destination, binaries, bundle, samples, progress)
        inexact = inexact_changes(binaries.draft, samples)
    return ImportResult(binaries, manifests, verdict, len(samples), files, inexact, overrides)


@dataclass(frozen=True)
class ImportResult(Result):
    binaries: Binaries
    manifests: list[Manifest]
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
    def manifest(self) -> Manifest:
        """The JSON beside the first net."""
        return self.manifests[0]

    @property
    def draft(self) -> Draft:
        return self.binaries.draft

    @property
    def warnings(self) -> list[str]:
        return self.draft.warnings + cautions(self.verdict)

    def sections(self) -> list[Section]:
        settings, nets = self.draft.job.settings, self.binaries.nets
        first, *later = (
            replace(
                NetView.of(own.quantised.net, manifest, own.params), errors=self.verdict.errors(n)
            )
            for n, (own, manifest) in enumerate(zip(nets, self.manifests, strict=True))
        )
        view = replace(first, later=later)
        skipped = dict.fromkeys(step for net in nets for step in net.quantised.skipped)
        title = f"{settings.model}, calibrated on {self.frames:,} frame(s)"
        return [
            Section(lines=[title], fields={"frames": self.frames}, style="heading"),
            *view.layer_sections(),
            imports.rewrites(self.draft.rewrites, self.inexact),
            imports.skipped_steps(list(skipped)),
            *view.contract_sections(),
            listed("Warnings", "warnings", self.warnings, "warning"),
            *imports.verdict(self.verdict),
            *imports.outcome(self.verdict, self.files, settings.config.file, self.overrides),
        ]
