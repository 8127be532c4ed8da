"""The first half of an import, and all of `check`: stages whose nets fit, not yet scaled."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from tidl_importer.compiler.cutting import advise_cut
from tidl_importer.compiler.job import Job
from tidl_importer.compiler.nets import NetDraft, NetGraph, draft_net, net_graph
from tidl_importer.compiler.placement import (
    MAX_NETS,
    Part,
    ends_in_a_curve,
    layers_and_later,
    macs,
    place,
)
from tidl_importer.compiler.refusal import UnsupportedModelError
from tidl_importer.compiler.scores import score_layers, scores_outgrow_a_byte
from tidl_importer.device.limits import (
    Violation,
    layer_violations,
    ti_method_violations,
    violations,
)
from tidl_importer.device.lowering import Lowered
from tidl_importer.ir import ops
from tidl_importer.ir.frames import Frames
from tidl_importer.ir.graph import Graph, Node, Output, Source, ancestors, is_head, viewed
from tidl_importer.ir.rewrite import Rewrite
from tidl_importer.passes.schedule import APPROXIMATIONS, canonicalise, legalise
from tidl_importer.samples.store import FrameStore
from tidl_proto.net import MAX_RECORDS
from tidl_runtime.arrays import floats
from tidl_sim.fixed import Array

# With less of the arithmetic than this, the device is not worth the handovers.
_LEAST_SHARE = 0.5
# An approximation that leaves less than this is worse than the device's rounding, so the host
# does that layer. Above the second, only float32's own rounding is left.
_HARMLESS_DB, _UNCHANGED_DB = 30, 80
_INEXACT_FRAMES = 4
# A net may need a few more records alone than it did inside the whole model.
_CAPACITIES = (MAX_RECORDS, MAX_RECORDS - 8, MAX_RECORDS - 32)
_NO_HOST = "does not fit the device as one net, which hostLayers = none asks for"


@dataclass(frozen=True)
class Draft:
    job: Job
    # The whole model, taking the board's bytes. The parts hold its nodes.
    whole: Graph
    parts: list[Part]
    # One for each part that is on the device.
    nets: list[NetDraft]
    rewrites: list[Rewrite]
    warnings: list[str]

    @property
    def lowered(self) -> Lowered:
        """The first net, which most models fit in."""
        return self.nets[0].lowered

    @property
    def outputs(self) -> list[Output]:
        """The model's outputs, each on the node that its stage really computes."""
        found = list(self.whole.outputs)
        for net in self.nets:
            for result, output in zip(net.results, net.graph.outputs, strict=True):
                if isinstance(result, int):
                    found[result] = output
        return found

    def leading_to(self, outputs: list[Output]) -> set[Node]:
        """The nodes that these outputs depend on, in the whole model and in its nets."""
        found = set(ancestors(output.node for output in outputs))
        for net in reversed(self.nets):
            ends = zip(net.results, net.graph.outputs, strict=True)
            found.update(ancestors(output.node for result, output in ends if result in found))
            inputs = zip(net.sources, net.graph.inputs, strict=True)
            found.update(ancestors(source for source, node in inputs if node in found))
        return found

    def with_steps(self, steps: list[list[float]]) -> "Draft":
        """With what a byte is worth at each net's inputs, which only calibration shows."""
        nets = []
        for net, own in zip(self.nets, steps, strict=True):
            if own != net.steps and len(own) == len(net.steps):
                known = dict(zip(net.sources, own, strict=True))
                net = draft_net(self.job, net_graph(self.job, self.whole, net.part, known))
            nets.append(net)
        return replace(self, nets=nets)

    def run(self, *inputs: Array) -> list[Array]:
        """The stages in float, with nothing rounded."""
        values: dict[Node | int, Array] = dict(
            zip(self.whole.inputs, map(floats, inputs), strict=True)
        )
        nets = iter(self.nets)
        for part in self.parts:
            if not part.on_device:
                for node in part.nodes:
                    values[node] = node.op.run(*(values[source] for source in node.inputs))
                continue
            net = next(nets)
            given = zip(net.sources, net.steps, net.graph.inputs, strict=True)
            maps = [
                values[source].reshape(len(inputs[0]), -1, *node.shape[1:]) / step
                for source, step, node in given
            ]
            values.update(zip(net.results, net.graph.run(*maps), strict=True))
        return [
            values[index] if index in values else viewed(output, values[output.node])
            for index, output in enumerate(self.whole.outputs)
        ]


def make_draft(job: Job, samples: FrameStore | None) -> Draft:
    """Raises UnsupportedModelError, with every cause, if the model cannot run."""
    draft = _draft(job, samples)
    if samples and min(inexact_changes(draft, samples).values(), default=math.inf) < _HARMLESS_DB:
        with suppress(UnsupportedModelError):  # the verdict then judges the approximation
            return _draft(replace(draft.job, exact_only=True), samples)
    return draft


def inexact_changes(draft: Draft, samples: FrameStore) -> dict[str, float]:
    """The SQNR in dB of each output that inexact rewrites change, in float, before any rounding."""
    if all(x.exact or (x.rule and x.rule not in APPROXIMATIONS) for x in draft.rewrites):
        return {}
    signal, error = np.zeros((2, len(draft.whole.outputs)))
    for frame in samples.spread(_INEXACT_FRAMES):
        batch = samples.batch([frame])
        truths = draft.job.graph.run(*batch.exact(draft.job.contracts))
        for index, (own, truth) in enumerate(zip(draft.run(*batch.data), truths, strict=True)):
            signal[index] += np.square(truth, dtype=np.float64).sum()
            error[index] += np.square(own - truth, dtype=np.float64).sum()
    sqnrs = 10 * np.log10((signal + 1e-30) / (error + 1e-40))
    found = zip(draft.whole.outputs, sqnrs.tolist(), strict=True)
    return {output.name: sqnr for output, sqnr in found if sqnr < _UNCHANGED_DB}


def _draft(job: Job, samples: FrameStore | None) -> Draft:
    fed, rewrites = _fed_with_bytes(job)
    frames = _frames(job, samples) if samples else None
    whole, log = canonicalise(fed, job.options, frames)
    if job.tail is None and samples and scores_outgrow_a_byte(job, samples):
        job = replace(job, tail=score_layers(whole))
    parts, graphs = _stages(job, whole, layers_and_later(whole, job.tail or ()))
    if job.tail and parts[-1].on_device:
        job = replace(job, tail=frozenset())
    cores = job.settings.cores
    if graphs[1:] and (cores.kernels or cores.groups):
        key = "conv2dKernelType" if cores.kernels else "layersGroupId"
        cause = f"is for a model of one net, and this one needs {len(graphs)}"
        raise job.settings.config.error(key, cause, "remove it; each net runs on a core of its own")
    nets = [draft_net(job, graph) for graph in graphs]
    rewrites += [*log, *(rewrite for net in nets for rewrite in net.rewrites)]
    warnings = [*job.warnings, *(warning for net in nets for warning in net.warnings)]
    warnings += samples.warnings if samples else []
    return Draft(job, whole, parts, nets, list(dict.fromkeys(rewrites)), warnings)


def _stages(job: Job, whole: Graph, for_host: set[Node]) -> tuple[list[Part], list[NetGraph]]:
    everything = Part(tuple(node for node in whole.nodes if node.inputs), on_device=True)
    one_net = net_graph(job, whole, everything, {})
    found, uses_host = _violations(job, one_net.graph), job.settings.config.host_layers
    if not found and not for_host and not (uses_host and ends_in_a_curve(whole)):
        return [everything], [one_net]
    unread = {node.sources[0] for node in whole.nodes if not node.is_computable}
    if not uses_host:
        raise _refusal(job, found, "" if unread else _NO_HOST)
    if unread:
        found = [violation for violation in found if violation.source in unread]
        raise _refusal(job, found, "has layers that we cannot read")
    refused, records = _trial(job, whole)
    for capacity in _CAPACITIES:
        parts = place(whole, refused | for_host, records, capacity)
        graphs = [net_graph(job, whole, part, {}) for part in parts if part.on_device]
        if not (left := [violation for net in graphs for violation in _violations(job, net.graph)]):
            break
    share = device_share(parts)
    if share >= _LEAST_SHARE and not left:
        return parts, graphs
    if not found:
        return [everything], [one_net]
    if left:
        raise _refusal(job, left)
    reason = f"would leave the device only {share:.0%} of its arithmetic"
    if len(graphs) == MAX_NETS:
        reason += f", since these layers cut it into more nets than the board's {MAX_NETS} cores"
    raise _refusal(job, found, reason)


def _violations(job: Job, legal: Graph) -> list[Violation]:
    return violations(legal) + _of_method(job, legal)


def _of_method(job: Job, legal: Graph) -> list[Violation]:
    return ti_method_violations(legal) if job.settings.ti_method else []


def device_share(parts: list[Part]) -> float:
    total = sum(macs(part.nodes) for part in parts)
    on_device = [part for part in parts if part.on_device]
    if not total:
        return len(on_device) / len(parts)
    return sum(macs(part.nodes) for part in on_device) / total


def _trial(job: Job, whole: Graph) -> tuple[set[Node], dict[Node, int]]:
    """The nodes that the device refuses, and the records that each of the others needs."""
    labels = {Source(str(number)): node for number, node in enumerate(whole.nodes)}
    label_of = {node: label for label, node in labels.items()}

    def label(old: Node, node: Node) -> Node:
        if is_head(node) and whole.users[old]:
            # These can only end a net, so the host takes them and their readers may start the next.
            node = replace(node, op=ops.HostOnly(node.op.on_host().kind, dims=node.shape))
        return replace(node, sources=(label_of[old],))

    labelled = whole.map(label)
    legal, _ = legalise(labelled, replace(job.options, unlimited=True))
    refused = {
        labels[found.source] for found in [*layer_violations(legal), *_of_method(job, legal)]
    }
    records = dict.fromkeys(whole.nodes, 0)
    for node in legal.nodes:
        records[labels[node.sources[0]]] += 2 if isinstance(node.op, ops.Curve) else 1
    return refused, records


def _refusal(job: Job, found: list[Violation], reason: str = "") -> UnsupportedModelError:
    def check(graph: Graph) -> list[Violation]:
        return _violations(job, legalise(graph, job.options)[0])

    cut = advise_cut(job.model, job.graph, found, check)
    return UnsupportedModelError(job.settings.model, found, cut, reason)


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
