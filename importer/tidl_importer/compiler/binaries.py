"""The second half of an import: from a draft to the bytes of each net's two files."""

from contextlib import suppress
from dataclasses import dataclass, replace
from math import log10

import numpy as np

from tidl_importer.compiler.delivery import Delivered, Upstream
from tidl_importer.compiler.draft import Draft, make_draft
from tidl_importer.compiler.job import Job
from tidl_importer.compiler.nets import NetDraft, draft_net, net_graph
from tidl_importer.compiler.program import ProgramWriter
from tidl_importer.compiler.refusal import UnsupportedModelError
from tidl_importer.compiler.tails import Tailed, choose_tail, tailed
from tidl_importer.device.cores import assign_cores
from tidl_importer.ir.graph import Output
from tidl_importer.progress import Progress
from tidl_importer.quantise import accurate, ti
from tidl_importer.quantise.method import Method
from tidl_importer.quantise.observe.scenes import Content, distinct_content
from tidl_importer.quantise.result import Quantised
from tidl_importer.quantise.survey import Survey, survey
from tidl_importer.samples.store import FrameStore
from tidl_proto.manifest import ProgramInfo, PurchaseInfo
from tidl_proto.net import encode_net
from tidl_proto.params import encode_params
from tidl_proto.params_layout import weight_densities
from tidl_runtime.yolo import FAMILIES
from tidl_sim.fixed import Array
from tidl_sim.machine import Machine


@dataclass(frozen=True)
class NetBinaries:
    quantised: Quantised
    net: bytes
    params: bytes
    # Loaded from those bytes, so that the bytes are what is checked.
    machine: Machine
    purchase: PurchaseInfo


@dataclass(frozen=True)
class Binaries:
    draft: Draft
    nets: list[NetBinaries]
    program: ProgramInfo
    arrays: dict[str, Array]

    @property
    def quantised(self) -> Quantised:
        """The first net."""
        return self.nets[0].quantised

    @property
    def fitted(self) -> set[int]:
        return {frame for net in self.nets for frame in net.quantised.fitted}


def make_binaries(draft: Draft, samples: FrameStore, progress: Progress) -> Binaries:
    """The result's draft may differ, since last layers can move to the host."""
    if draft.job.settings.ti_method:
        content: Content = Delivered(samples.data, [], list(range(len(samples))), [])
    else:
        graph = draft.whole if draft.parts[1:] else draft.lowered.graph
        content = distinct_content(graph, samples.data, len(samples), progress)
    return _staged(draft, samples, content, progress)


def _staged(
    draft: Draft, samples: FrameStore, content: Content, progress: Progress, moved: float = 0.0
) -> Binaries:
    """Each net is calibrated on what the stages before it deliver.

    `moved` is the error that the layers which were moved to the host would have added.
    """
    job, writer = draft.job, ProgramWriter(draft.whole)
    count = len(samples) if job.settings.ti_method else content.count + len(content.spare)
    waiting, drafts, nets = iter(draft.nets), list[NetDraft](), list[NetBinaries]()
    for part in draft.parts:
        if not part.on_device:
            writer.add_host(part)
            continue
        net, own = next(waiting), content
        is_last = net is draft.nets[-1]
        if net.sources != draft.whole.inputs:
            upstream = Upstream(writer, [x.machine for x in nets], content.read, count, progress)
            net = draft_net(job, net_graph(job, draft.whole, part, upstream.steps(net.sources)))
            own = Delivered(upstream.bytes_for(net), [], content.scenes, content.spare)
        ending = tailed(draft, net, job.tail) if is_last and job.tail else Tailed(net)
        if job.settings.ti_method:
            frames, settings = (own.read, len(own.scenes)), job.settings
            made = ti.quantise(net.lowered, *frames, settings.round_add, settings.bits, progress)
        else:
            surveyed = survey(ending.net.lowered, own, _method(job, ending), progress)
            if is_last and (shorter := _with_a_tail(draft, net, surveyed, samples)):
                del surveyed, own  # the second survey needs as much memory
                return _staged(shorter[0], samples, content, progress, shorter[1])
            made = accurate.quantise(surveyed, progress)
            del surveyed
        drafts.append(ending.net)
        nets.append(_encoded(job, ending, made, moved if is_last else 0.0))
        writer.add_net(ending.net, nets[-1].machine, made.encodings)
    writer.finish()
    return Binaries(replace(draft, nets=drafts), nets, writer.info, writer.arrays)


def _with_a_tail(
    draft: Draft, net: NetDraft, surveyed: Survey, samples: FrameStore
) -> tuple[Draft, float] | None:
    """A draft whose last layers are on the host, and the error which that removes."""
    job, cores = draft.job, draft.job.settings.cores
    # A list with an entry for each record would no longer fit.
    is_listed = cores.kernels or (cores.groups and cores.groups != "auto")
    # The runtime decodes a YOLO straight from the net's bytes, which a layer between would stop.
    is_yolo = job.task.info.decoder in FAMILIES
    if job.tail is not None or not job.may_buy_a_tail or is_listed or is_yolo:
        return None
    layers, removed = choose_tail(draft, net, surveyed)
    with suppress(UnsupportedModelError):
        if layers and (shorter := make_draft(replace(job, tail=layers), samples)).job.tail:
            return shorter, removed
    return None


def _method(job: Job, ending: Tailed) -> Method:
    settings, kind, lowered = job.settings, job.task.info.kind, ending.net.lowered
    budget = settings.config.time_budget / 100
    if ending.host_milliseconds:
        allowed = (1 + budget) * ending.plain_milliseconds - ending.host_milliseconds
        budget = allowed / (ending.plain_milliseconds - ending.device_milliseconds) - 1
    return Method(
        settings.steps,
        settings.bits,
        budget,
        may_widen_weights=settings.config.bits is None and settings.config.time_budget > 0,
        peaks_are_answers=kind == "detect" or any(map(_is_a_map_of_scores, lowered.graph.outputs)),
        picks_a_class=kind == "classify",
        tail=ending.tail,
    )


def _encoded(job: Job, ending: Tailed, quantised: Quantised, moved: float) -> NetBinaries:
    params = encode_params(quantised.params, quantised.net)
    densities = weight_densities(quantised.net, params)
    net, _ = assign_cores(quantised.net, densities, ending.net.lowered.names, job.settings.cores)
    data = encode_net(net)
    machine, purchase = Machine.from_bytes(data, params), _purchase(ending, quantised, moved)
    return NetBinaries(replace(quantised, net=net), data, params, machine, purchase)


def _purchase(ending: Tailed, quantised: Quantised, moved: float) -> PurchaseInfo:
    bought = quantised.bought
    has_copies = any(encoding.copies is not None for encoding in quantised.encodings.values())
    if not (has_copies or bought.ramps or ending.host_milliseconds or bought.weight_bits):
        return PurchaseInfo()
    return PurchaseInfo(
        round(ending.plain_milliseconds, 6),
        round(10 * log10((bought.plain_error + moved) / bought.error), 2),
        {node.name: count for node, count in bought.ramps.items()},
        round(ending.host_milliseconds, 6),
        bought.weight_bits,
    )


def _is_a_map_of_scores(output: Output) -> bool:
    """Whether a sigmoid reads a map, as in detectors whose boxes we do not know how to decode."""
    return output.node.size > output.node.channels and bool(np.isfinite(output.limits).all())
