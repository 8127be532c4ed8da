"""`tidl check`: the first half of an import, as far as the files that are there allow."""

from dataclasses import dataclass, replace
from glob import glob
from pathlib import Path

from tidl_importer.bundle.destination import Destination
from tidl_importer.bundle.manifest import stage_summaries
from tidl_importer.compiler.contract.samples import sample_entries
from tidl_importer.compiler.draft import Draft, make_draft
from tidl_importer.compiler.job import Job, job_for
from tidl_importer.compiler.refusal import UnsupportedModelError
from tidl_importer.config.settings import Settings
from tidl_importer.device.cost import estimate
from tidl_importer.device.plan import BEAGLEBONE_AI, Board, make_plan
from tidl_importer.frontends import ModelType
from tidl_importer.present import imports
from tidl_importer.present.net import NetView
from tidl_importer.present.plan import plan_section
from tidl_importer.present.sections import Result, Section, listed
from tidl_importer.progress import Progress, silent
from tidl_proto.config import Overrides, Role


def check_model(
    model: Path | str,
    overrides: Overrides | None = None,
    progress: Progress = silent,
    board: Board = BEAGLEBONE_AI,
) -> "CheckResult":
    """`model` is a model file, or a convert.txt that names one."""
    settings = Settings.of_model_or_config(Path(model), overrides)
    with progress("Checking", None):
        job = _job(settings)
    has_weights = job.settings.weights or settings.model_type is not ModelType.CAFFE
    try:
        if not job.entries or not has_weights:
            return CheckResult(job, make_draft(job, None), board=board)
        if settings.config.has("outputNetFile") or settings.config.has("outputParamsFile"):
            Destination.of(settings.config).check(job.files)
        with job.open_samples(progress) as samples:
            return CheckResult(job, make_draft(job, samples), board=board)
    except UnsupportedModelError as refusal:
        return CheckResult(job, None, refusal)


def _job(settings: Settings) -> Job:
    config, weights = settings.config, settings.weights
    if config.file == settings.model:  # a bare model has no pre-processing, unless it is given
        return job_for(settings, [] if config.given(Role.INPUT) else None)
    if weights and not weights.exists():
        config.notes.append(f"{weights} does not exist; checked without it")
        settings = replace(settings, weights=None)
    samples = config.samples if config.has("sampleInData") else None
    if samples and (samples.exists() or glob(str(samples), recursive=True)):
        return job_for(settings, sample_entries(config))
    if samples:
        config.notes.append(f"{samples} does not exist; checked without it")
    return job_for(settings, [])


@dataclass(frozen=True)
class CheckResult(Result):
    job: Job
    draft: Draft | None
    refusal: UnsupportedModelError | None = None
    board: Board = BEAGLEBONE_AI

    @property
    def ok(self) -> bool:
        return self.draft is not None

    def sections(self) -> list[Section]:
        fit = imports.fit(self.job.settings.model, self.refusal)
        if self.draft is None:
            return [listed("Warnings", "warnings", self.job.warnings, "warning"), *fit]
        first, *later = (
            NetView(own.net, own.names, estimate(own.net, own.densities()))
            for own in (net.lowered for net in self.draft.nets)
        )
        stages = stage_summaries(self.draft, [view.estimate for view in (first, *later)])
        view = replace(first, later=later, stages=stages)
        nets = [(own.net, own.estimate) for own in (first, *later)]
        return [
            *view.layer_sections(),
            plan_section(make_plan(nets, stages, self.board)),
            imports.rewrites(self.draft.rewrites, {}),
            view.assumptions(),
            listed("Warnings", "warnings", self.draft.warnings, "warning"),
            *fit,
        ]
