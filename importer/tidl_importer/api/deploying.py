"""`tidl deploy`: from a convert.txt, or an import's JSON, to a folder for the board."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from tidl_importer.api.importing import ImportResult, import_model
from tidl_importer.bundle.deploy.contents import folder_contents, plan_fields, renamed_manifests
from tidl_importer.bundle.deploy.header import left_to_do
from tidl_importer.bundle.deploy.source import SELFTEST_FRAMES, Source, source_of_json
from tidl_importer.bundle.deploy.write import earlier_files, write_folder
from tidl_importer.bundle.destination import Destination
from tidl_importer.bundle.load import load_bundle
from tidl_importer.bundle.subject import changes_since
from tidl_importer.compiler.job import Job, read_job
from tidl_importer.config.settings import Settings
from tidl_importer.device.cost import estimate
from tidl_importer.device.plan import BEAGLEBONE_AI, Board, NoPlan, Plan, make_plan
from tidl_importer.present.plan import no_plan, plan_section
from tidl_importer.present.sections import Result, Section, listed
from tidl_importer.progress import Progress, silent
from tidl_proto.config import Overrides
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.params_layout import weight_densities


def deploy(
    source: Path | str,
    folder: Path | str,
    overrides: Overrides | None = None,
    progress: Progress = silent,
    board: Board = BEAGLEBONE_AI,
) -> "DeployResult | ImportResult":
    """A convert.txt is imported first if need be. If that import fails, it is the result."""
    source, folder = Path(source), Path(folder)
    earlier_files(folder)  # refuses a wrong folder before an import is spent on it
    if source.suffix.lower() == ".json":
        if overrides:
            raise InputError("--set", "does not apply to a JSON", "give the convert.txt instead")
        return _deploy(source_of_json(source), folder, board, [], None, progress)
    settings = Settings.read(source, overrides)
    to, job = Destination.of(settings.config), read_job(settings, progress)
    with job.open_samples(progress) as samples:
        reason = _reason_to_import(to, job, samples.digest())
        examples = samples.data(samples.spread(SELFTEST_FRAMES))
    imported = import_model(source, overrides, progress) if reason else None
    if imported and not imported.ok:
        return imported
    bundle = load_bundle(*to.binaries)
    found = Source(*to.binaries, bundle, job.task.info, job.task.function_file, examples)
    result = _deploy(found, folder, board, job.files, imported, progress)
    if reason:
        result.notes.insert(0, f"the model was imported first, since {reason}")
    return result


def _reason_to_import(to: Destination, job: Job, samples_digest: str) -> str:
    """Empty if the binaries are up to date."""
    if not to.net.exists():
        return f"{to.net} did not exist"
    try:
        manifest = load_bundle(*to.binaries).manifests[0]
    except InputError as error:
        return f"{error.where} {error.cause}"
    if changed := changes_since(job, samples_digest, manifest):
        return f"{', '.join(changed)} had changed"
    return "" if manifest.samples_sha256 else f"{to.net} was from an earlier release"


def _deploy(
    source: Source,
    folder: Path,
    board: Board,
    inputs: list[Path],
    imported: ImportResult | None,
    progress: Progress,
) -> "DeployResult":
    nets = [
        (machine.net, estimate(machine.net, weight_densities(machine.net, read_bytes(params))))
        for machine, (_, params) in zip(source.bundle.staged.machines, source.binaries, strict=True)
    ]
    plan = make_plan(nets, source.bundle.manifests[0].stages, board)
    if isinstance(plan, NoPlan):
        raise InputError(source.net, *no_plan(plan))
    with progress("Writing the folder", None):
        contents = folder_contents(source, plan)
        kept = write_folder(folder, contents, plan_fields(source, plan), [*inputs, *source.files])
    notes = [f"your {path} was kept; the new one is {new}" for path, new in kept.items()]
    if source.decoder:
        notes.append(f"app.py will run the code of {source.decoder}, which was copied")
    left = left_to_do(renamed_manifests(source)[0]) if len(nets) == 1 else None
    return DeployResult(folder, [folder / name for name in contents], plan, imported, left, notes)


@dataclass(frozen=True)
class DeployResult(Result):
    folder: Path
    files: list[Path]
    plan: Plan
    imported: ImportResult | None
    # What a C++ application must do itself; None for a model of several nets, which gets no C++.
    left_for_cpp: list[str] | None
    notes: list[str]

    def sections(self) -> list[Section]:
        if self.left_for_cpp is None:
            cpp = Section("C++", ["none is written for a model of several nets"])
        else:
            cpp = Section(f"Left to a C++ application in {self.folder / 'cpp'}", self.left_for_cpp)
        app = shlex.quote(str(self.folder / "app.py"))
        steps = [
            f"here, on the simulator:   python {app} PICTURE",
            "on the board, in a copy:  sudo python3 app.py --selftest",
            "                          sudo python3 app.py PICTURE, VIDEO or CAMERA",
        ]
        fields = {
            "folder": str(self.folder),
            "deployed": list(map(str, self.files)),
            "imported": self.imported is not None,
            "left_for_cpp": self.left_for_cpp,
        }
        done = f"OK: {self.folder} is ready to copy. Nothing here has run on a board."
        return [
            *(self.imported.sections() if self.imported else []),
            plan_section(self.plan),
            cpp,
            listed("Notes", "notes", self.notes),
            Section("To run it", steps, fields),
            Section(lines=[done], style="good"),
        ]
