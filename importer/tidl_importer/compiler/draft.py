"""The first half of an import, and all of `check`: records that fit the device, not yet scaled."""

from dataclasses import dataclass, replace

from tidl_importer.compiler.cutting import Cut, advise_cut
from tidl_importer.compiler.job import Job, rewrite_options
from tidl_importer.device.cores import assign_cores
from tidl_importer.device.limits import Violation, violations
from tidl_importer.device.lowering import Lowered, lower
from tidl_importer.ir import ops
from tidl_importer.ir.frames import Frames
from tidl_importer.ir.graph import Graph, Node
from tidl_importer.ir.rewrite import Rewrite
from tidl_importer.passes.schedule import legalise
from tidl_importer.samples.reading import Batch
from tidl_importer.samples.store import FrameStore
from tidl_proto.errors import InputError
from tidl_sim.fixed import Array


class UnsupportedModelError(InputError):
    """The model does not fit the device."""

    def __init__(self, model: object, found: list[Violation], cut: Cut | None) -> None:
        lines = ["does not fit the device", *map(str, found), *([cut.advice] if cut else [])]
        super().__init__(model, "\n".join(lines))
        self.violations, self.cut = found, cut

    def to_json(self) -> dict[str, object]:
        found = [violation.to_json() for violation in self.violations]
        return super().to_json() | {"violations": found, "cut": self.cut and self.cut.names}


@dataclass(frozen=True)
class Draft:
    job: Job
    lowered: Lowered
    rewrites: list[Rewrite]
    warnings: list[str]

    @property
    def graph(self) -> Graph:
        """The model in the device's own layers."""
        return self.lowered.graph

    def device_inputs(self, batch: Batch) -> list[Array]:
        """The frames' bytes, with any plane that only the device needs."""
        return [node.op.run(x) for node, x in zip(self.graph.inputs, batch.data, strict=True)]


def make_draft(job: Job, samples: FrameStore | None) -> Draft:
    """Raises UnsupportedModelError, with every broken limit, if the model does not fit."""
    settings, options = job.settings, rewrite_options(job.settings)
    graph, fed = _fed_with_bytes(job)
    graph, rewrites = legalise(graph, options, _frames(job, samples) if samples else None)
    if found := violations(graph):
        cut = advise_cut(job.model, job.graph, found, lambda g: violations(legalise(g, options)[0]))
        raise UnsupportedModelError(settings.model, found, cut)
    lowered = lower(graph, job.contracts[0].q, settings.bits, settings.layout)
    # Assigned again after quantising. Here it shows the groups, and finds a wrong list early.
    net, notes = assign_cores(lowered.net, lowered.densities(), lowered.names, settings.cores)
    lowered = replace(lowered, net=net)
    warnings = [*job.warnings, *notes, *(samples.warnings if samples else [])]
    return Draft(job, lowered, fed + rewrites, warnings)


def _frames(job: Job, samples: FrameStore) -> Frames:
    each = range(len(samples))
    return Frames(job.graph, lambda: (samples.batch([i]).exact(job.contracts) for i in each))


def _fed_with_bytes(job: Job) -> tuple[Graph, list[Rewrite]]:
    """A copy that takes the board's bytes, and whose nodes each know the original's."""
    by_input, log = dict(zip(job.graph.inputs, job.contracts, strict=True)), []

    def change(old: Node, node: Node) -> Node:
        if old not in by_input:
            return replace(node, equals=old)
        contract, source = by_input[old], old.sources[0]
        data = replace(node, op=ops.Input(old.shape, contract.signed))
        if job.model.batch > 1:
            log.append(Rewrite(f"batch of {job.model.batch} made 1", source))
        if contract.has_mean_image and not contract.signed:
            summary = "mean image replaced by each channel's average"
            log.append(Rewrite(summary, source, exact=False))
        scale = contract.scale.ravel()
        affine = ops.Affine.of(old.channels, scale, contract.net_shift * scale)
        if affine.only_activates:
            return replace(data, equals=old)
        log.append(Rewrite("the input's mean and scale moved into the net", source))
        return replace(data.derive("scale", affine, data), equals=old)

    return job.graph.map(change), log
