"""From a model's files to records that fit the device."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from tidl_importer.compiler.contract.choice import choose_contracts
from tidl_importer.compiler.contract.opening import open_samples
from tidl_importer.compiler.cutting import Cut, advise_cut, left_for_host
from tidl_importer.config.settings import Settings
from tidl_importer.device.cores import assign_cores
from tidl_importer.device.limits import Violation, violations
from tidl_importer.device.lowering import Lowered, lower
from tidl_importer.frontends import load_model
from tidl_importer.frontends.model import Model, RefusalError
from tidl_importer.ir import ops
from tidl_importer.ir.base import as_map
from tidl_importer.ir.graph import Graph, Node, Source
from tidl_importer.ir.rewrite import Rewrite
from tidl_importer.passes.legalise import Options, legalise
from tidl_importer.passes.saturation import is_saturation, needed_limits, with_limits
from tidl_importer.progress import silent
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.listing import Entry
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.manifest import digest
from tidl_proto.net import LayerType, Net
from tidl_sim.assumptions import assumptions_of


class UnsupportedModelError(InputError):
    """The model does not fit the device."""

    def __init__(self, model: object, found: list[Violation], cut: Cut | None) -> None:
        lines = ["does not fit the device", *map(str, found), *([cut.advice] if cut else [])]
        super().__init__(model, "\n".join(lines))
        self.violations, self.cut = found, cut

    def to_json(self) -> dict[str, object]:
        found = [violation.to_json() for violation in self.violations]
        return super().to_json() | {"violations": found, "cut": self.cut and self.cut.names}


@dataclass
class Prepared:
    settings: Settings
    model: Model
    # The user's model, untouched but for any cut.
    original: Graph
    contracts: list[Contract]
    legal: Graph
    rewrites: list[Rewrite]
    violations: list[Violation]
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def lowered(self) -> Lowered:
        if self.violations:
            raise UnsupportedModelError(self.settings.model, self.violations, self.cut)
        settings = self.settings
        lowered = lower(self.legal, self.contracts[0].q, settings.bits, settings.layout)
        self.warnings += assign_cores(
            lowered.net, lowered.densities(), _names(lowered), settings.config
        )
        return lowered

    @cached_property
    def names(self) -> list[str]:
        """Each record's name."""
        return _names(self.lowered)

    @cached_property
    def cut(self) -> Cut | None:
        def check(graph: Graph) -> list[Violation]:
            return violations(legalise(graph, _options(self.settings))[0])

        return (
            advise_cut(self.model, self.original, self.violations, check)
            if self.violations
            else None
        )

    @property
    def model_files(self) -> list[Path]:
        mean = self.settings.config.path("inMeanFile")
        return list(dict.fromkeys([*self.model.files, *filter(None, [mean])]))

    @cached_property
    def model_digest(self) -> str:
        return digest("".join(digest(read_bytes(path)) for path in self.model_files).encode())

    @property
    def left_for_host(self) -> list[Source]:
        return left_for_host(self.model.graph, self.original)

    @property
    def assumptions(self) -> list[str]:
        return self.assumptions_of(self.lowered.net)

    def assumptions_of(self, net: Net) -> list[str]:
        """Only a quantised net has magnitudes to list."""
        return [
            f"{assumption.subject} ({some_of([self.names[i] for i in records])}): {assumption.rule}"
            for assumption, records in assumptions_of(net).items()
        ]


def prepare(settings: Settings, entries: list[Entry] | None = None) -> Prepared:
    """`entries` are the samples; None leaves pre-processing out."""
    config = settings.config
    model = load_model(
        settings.model,
        settings.weights,
        settings.model_type,
        settings.size,
        config.path("inMeanFile"),
    )
    graph, key = model.graph, "outDataNamesList"
    if key in config.settings and (names := config.names(key, model.tensors)):
        graph = model.cut(_model_s_own(names, model, settings), config.settings[key].place)
    for node in graph.nodes:
        if (
            isinstance(node.op, ops.HostOnly)
            and node.op.fault
            and not isinstance(node.op.fault, RefusalError)
        ):
            raise node.op.fault
    warnings = [*config.notes, *model.warnings]
    contracts = (
        [Contract(node.name, as_map(node.shape)) for node in graph.inputs]
        if entries is None
        else choose_contracts(settings, model, graph, entries, warnings)
    )
    fed, rewrites = _fed_with_bytes(graph, contracts, model.batch)
    has_saturation = any(map(is_saturation, graph.nodes))
    if entries and has_saturation:
        with open_samples(settings, model, entries, contracts, silent) as samples:
            frames = (samples.batch([i]).exact(contracts) for i in range(len(samples)))
            fed = with_limits(fed, needed_limits(graph, frames))
    legal, log = legalise(fed, _options(settings))
    warnings = list(dict.fromkeys(warnings))
    return Prepared(
        settings, model, graph, contracts, legal, rewrites + log, violations(legal), warnings
    )


def some_of(names: list[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown} more" if len(names) > shown + 1 else ""
    return ", ".join(names[:shown] if more else names) + more


def _model_s_own(names: list[str], model: Model, settings: Settings) -> list[str]:
    """A step that a rewrite added, such as pool2/sum, stands for the layer that it is part of."""
    unknown = set(names).difference(model.tensors, model.layers)
    nodes = legalise(model.graph, _options(settings))[0].nodes if unknown else ()
    layers = {node.name: node.sources[0].layer for node in nodes if node.name in unknown}
    return [layers.get(name, name) for name in names]


def _options(settings: Settings) -> Options:
    return Options(settings.fold_batch_norm, settings.layout)


def _fed_with_bytes(
    graph: Graph, contracts: list[Contract], batch: int
) -> tuple[Graph, list[Rewrite]]:
    """A copy that takes the board's bytes, and whose nodes each know the original's."""
    by_input, log = dict(zip(graph.inputs, contracts, strict=True)), []

    def change(old: Node, node: Node) -> Node:
        if old not in by_input:
            return replace(node, equals=old)
        contract, source = by_input[old], old.sources[0]
        data = replace(node, op=ops.Input(old.shape, contract.signed))
        if batch > 1:
            log.append(Rewrite(f"batch of {batch} made 1", source))
        if contract.has_mean_image and not contract.signed:
            log.append(
                Rewrite("mean image replaced by each channel's average", source, exact=False)
            )
        scale = contract.scale.ravel()
        affine = ops.Affine.of(old.channels, scale, contract.net_shift * scale)
        if affine.only_activates:
            return replace(data, equals=old)
        log.append(Rewrite("the input's mean and scale moved into the net", source))
        return replace(data.derive("scale", affine, data), equals=old)

    return graph.map(change), log


def _names(lowered: Lowered) -> list[str]:
    outputs = {lowered.tensor[out.node].data_id: out.name for out in lowered.graph.outputs}
    names = [""] * len(lowered.net.records)
    for node, index in lowered.index.items():
        names[index] = node.sources[0].layer if isinstance(node.op, ops.Slice) else node.name
    for index, record in enumerate(lowered.net.records):
        if record.type == LayerType.Data and record.inputs:
            names[index] = outputs[record.inputs[0].data_id]
    return names
