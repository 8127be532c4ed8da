"""What an import is asked to do: the model, where it ends, what it is fed, and the samples."""

from dataclasses import dataclass, replace
from pathlib import Path

from tidl_importer.compiler.contract.samples import open_samples, sample_entries
from tidl_importer.compiler.contract.settle import choose_contracts
from tidl_importer.compiler.task.choose import ChosenTask, choose_task
from tidl_importer.compiler.task.ends import ends_of
from tidl_importer.config.settings import Settings
from tidl_importer.frontends import ModelType, load_model
from tidl_importer.frontends.model import Model, RefusalError
from tidl_importer.ir.base import as_map
from tidl_importer.ir.graph import Graph, Source
from tidl_importer.passes.schedule import Options, legalise
from tidl_importer.progress import Progress
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.listing import Entry
from tidl_importer.samples.store import FrameStore
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.manifest import digest
from tidl_runtime.yolo import FAMILIES


@dataclass(frozen=True)
class Job:
    settings: Settings
    model: Model
    # The user's model, untouched but for any cut.
    graph: Graph
    contracts: list[Contract]
    entries: list[Entry]
    warnings: list[str]
    task: ChosenTask
    # Whether layers that the device can only approximate go to the host.
    exact_only: bool = False
    # The last layers that go to the host, for their accuracy. With None, the samples decide.
    tail: frozenset[str] | None = None

    @property
    def options(self) -> Options:
        return replace(rewrite_options(self.settings), exact_only=self.exact_only)

    @property
    def may_buy_a_tail(self) -> bool:
        config = self.settings.config
        return bool(config.host_layers and config.time_budget and not self.settings.ti_method)

    def open_samples(self, progress: Progress) -> FrameStore:
        return open_samples(self.settings, self.model, self.entries, self.contracts, progress)

    @property
    def model_files(self) -> list[Path]:
        mean = self.settings.config.mean_file
        return list(dict.fromkeys([*self.model.files, *filter(None, [mean])]))

    @property
    def files(self) -> list[Path]:
        """All that the import reads, and so must not overwrite."""
        config = self.settings.config
        samples = [own.path for entry in self.entries for own in (entry, *entry.others)]
        return [config.file, *self.model_files, *self.task.files, config.samples, *samples]

    @property
    def left_for_host(self) -> list[Source]:
        """The model's layers after the cut."""
        kept = {node.sources[0] for node in self.graph.nodes}
        layers = dict.fromkeys(node.sources[0] for node in self.model.graph.nodes)
        return [layer for layer in layers if layer not in kept]

    def model_digest(self) -> str:
        return digest("".join(digest(read_bytes(path)) for path in self.model_files).encode())


def read_job(settings: Settings, progress: Progress) -> Job:
    """For an import, which needs the weights and the samples."""
    if settings.model_type is ModelType.CAFFE and not settings.weights:
        raise settings.config.missing("inputParamsFile")
    entries = sample_entries(settings.config)
    with progress("Reading the model", None):
        job = job_for(settings, entries)
    job.task.check_function()
    return job


def job_for(settings: Settings, entries: list[Entry] | None) -> Job:
    """`entries` are the samples. None leaves the pre-processing out too."""
    config = settings.config
    mean = config.mean_file
    model = load_model(settings.model, settings.weights, settings.model_type, settings.size, mean)
    graph = _cut(model, settings)
    for node in graph.nodes:
        if node.fault and not isinstance(node.fault, RefusalError):
            raise node.fault
    if not graph.inputs:
        hint = "check the file, and outDataNamesList"
        raise graph.nodes[0].fault or InputError(settings.model, "reads no input", hint)
    warnings = [*config.notes, *model.warnings]
    task = ChosenTask()
    if all(node.is_computable for node in graph.nodes):
        task = choose_task(config, ends_of(graph), model.metadata)
    if entries is None:
        contracts = [Contract(node.name, as_map(node.shape)) for node in graph.inputs]
    else:
        is_yolo = task.info.decoder in FAMILIES
        contracts = choose_contracts(settings, model, graph, entries, warnings, is_yolo)
    return Job(
        settings, model, graph, contracts, entries or [], list(dict.fromkeys(warnings)), task
    )


def rewrite_options(settings: Settings) -> Options:
    return Options(settings.fold_batch_norm, settings.layout)


def _cut(model: Model, settings: Settings) -> Graph:
    cut = settings.config.cut
    if not cut or not (names := cut.items(model.tensors)):
        return model.graph
    # A step that a rewrite added, such as pool2/sum, stands for the layer that it is part of.
    unknown = set(names).difference(model.tensors, model.layers)
    nodes = legalise(model.graph, rewrite_options(settings))[0].nodes if unknown else ()
    layers = {node.name: node.sources[0].layer for node in nodes if node.name in unknown}
    return model.cut([layers.get(name, name) for name in names], cut.place)
