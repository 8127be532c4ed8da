"""A model that is ready to run: from a convert.txt, an import's JSON or an inference config."""

import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tidl_importer.bundle.bare import as_program, ends_of_binaries
from tidl_importer.bundle.load import contract_of, load_binaries, load_bundle
from tidl_importer.bundle.replay.checks import check_against_net, check_calibrated
from tidl_importer.bundle.replay.inputs import input_contracts
from tidl_importer.bundle.subject import open_subject
from tidl_importer.compiler.task.choose import ChosenTask, choose_task
from tidl_importer.config.keys import ImportConfig
from tidl_importer.progress import Progress
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.presets import IMAGENET
from tidl_importer.verify.pairing import Pairing
from tidl_importer.verify.running import StagedMachine
from tidl_proto.config import Overrides, Role
from tidl_proto.errors import InputError
from tidl_proto.files import read_text
from tidl_proto.inference import InferenceConfig
from tidl_proto.manifest import ProgramInfo, TaskInfo, beside, damaged_manifest, net_beside
from tidl_runtime.tasks import Task

_INFERENCE_LINE = re.compile(r"^[ \t]*netBinFile[ \t]*=", re.IGNORECASE | re.MULTILINE)
# The preset that only resizes to the input, and keeps BGR as preset 0 does.
_PLAIN_RESIZE = 4


@dataclass(frozen=True)
class Runnable:
    net: Path
    staged: StagedMachine
    contracts: list[Contract]
    task: ChosenTask
    output_names: list[str]
    files: list[Path]
    notes: list[str]
    # Only a convert.txt gives the float model.
    pairing: Pairing | None = None


def names_binaries(source: Path) -> bool:
    """Whether it is a JSON or an inference config, and so no convert.txt."""
    return source.suffix.lower() == ".json" or bool(_INFERENCE_LINE.search(read_text(source)))


def open_runnable(
    source: Path, overrides: Overrides | None, progress: Progress, raw: bool = False
) -> Runnable:
    """`raw` says that no picture will be prepared for it."""
    if not names_binaries(source):
        with open_subject(source, overrides, progress, as_asked=True) as subject:
            pairing, job = subject.pairing, subject.pairing.draft.job
            names = [output.name for output in job.graph.outputs]
            parts = pairing.staged, job.contracts, job.task, names, subject.files, subject.notes
            return Runnable(subject.net, *parts, pairing)
    task_keys = {key.name.lower() for key in ImportConfig.declared() if Role.TASK in key.role}
    given = dict(overrides or {})
    for_task = {key: given.pop(key) for key in list(given) if key.strip().lower() in task_keys}
    keys = ImportConfig(source, "", for_task)
    if source.suffix.lower() != ".json":
        return _of_inference_config(source, given, keys, raw)
    if given:
        hint = "give the convert.txt instead; a JSON takes only the keys of the task"
        raise InputError(f"--set {next(iter(given))}", "does not apply to a JSON", hint)
    return _of_import(net_beside(source), None, keys)


def _of_import(net: Path, params: Path | None, keys: ImportConfig) -> Runnable:
    staged, (manifest, *_) = load_bundle(net, params)
    info = manifest.program
    named = [name for stage in info.nets for name in (stage.net, stage.params)]
    files = [beside(net), *(net.parent / name for name in [*named, info.arrays_file] if name)]
    contracts = [contract_of(own, net) for own in info.inputs]
    return _with_task(net, staged, info, contracts, keys, files)


def _of_inference_config(
    source: Path, overrides: Overrides, keys: ImportConfig, raw: bool
) -> Runnable:
    config = InferenceConfig.read(source, overrides)
    config.anchor(config.net, prefer_folder=True)
    machine, manifest = load_binaries(config.net, config.params)
    check_against_net(config, machine)
    check_calibrated(machine, config.net)
    if manifest and manifest.program.nets:
        found = _of_import(config.net, config.params, keys)
        if len(manifest.program.stages[0].inputs) == len(found.contracts):
            found = replace(found, contracts=input_contracts(config, machine, manifest, raw))
        return replace(found, files=[*found.files, source, config.params])
    if manifest:
        hint = "give the JSON or the inference config of the first net"
        raise InputError(source, "describes a later net of a model", hint)
    # TI's configs for larger inputs say 0 too, and its examples then resize the picture themselves.
    is_large = max(machine.inputs[0].shape[1:]) > max(IMAGENET.resize or ())
    if is_large and not config.preset:
        config.values["preProcType"] = _PLAIN_RESIZE
    contracts = input_contracts(config, machine, None, raw)
    found = _with_task(
        config.net, *as_program(machine, contracts), contracts, keys, [config.params]
    )
    if not raw:
        first = contracts[0]
        how = f"{first.geometry.describe(first.shape[1:])}, as {first.order}"
        found.notes.append(f"pictures: {how}; --set preProcType=N changes that")
    return found


def _with_task(
    net: Path,
    staged: StagedMachine,
    info: ProgramInfo,
    contracts: list[Contract],
    keys: ImportConfig,
    files: list[Path],
) -> Runnable:
    ends, recorded, notes = ends_of_binaries(staged, info, contracts), info.task, []
    if recorded.function and keys.decoder and keys.decoder.file and not keys.task:
        keys.values["task"] = recorded.kind
    if recorded.function and not keys.decoder:
        notes.append(
            f"the answers need the function {recorded.function}, which a JSON alone never runs;"
            f" if you trust it, add --set taskDecoder={recorded.function}"
        )
        recorded = TaskInfo(decoder="values")
    task = choose_task(keys, ends, {}, recorded)
    task.check_function()
    if task.info.decoder == recorded.decoder and not task.function_file:
        try:  # only decoding shows that the parameters fit the outputs
            Task(asdict(task.info)).answer(ends.blank, contracts[0].placement()).lines()
        except (LookupError, TypeError, ValueError, ArithmeticError) as error:
            raise damaged_manifest(beside(net), f"its task cannot run ({error})") from None
    files = [keys.file, net, *files, *task.files]
    return Runnable(net, staged, contracts, task, staged.program.output_names, files, notes)
