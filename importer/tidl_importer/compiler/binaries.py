"""The second half of an import: from a draft to the bytes of each net's two files."""

from dataclasses import dataclass, replace

import numpy as np

from tidl_importer.compiler.delivery import Delivered, Upstream
from tidl_importer.compiler.draft import Draft
from tidl_importer.compiler.job import Job
from tidl_importer.compiler.nets import NetDraft, draft_net, net_graph
from tidl_importer.compiler.program import ProgramWriter
from tidl_importer.device.cores import assign_cores
from tidl_importer.ir.graph import Output
from tidl_importer.progress import Progress
from tidl_importer.quantise import accurate, ti
from tidl_importer.quantise.method import Method
from tidl_importer.quantise.observe.scenes import Content, distinct_content
from tidl_importer.quantise.result import Quantised
from tidl_importer.samples.store import FrameStore
from tidl_proto.manifest import ProgramInfo
from tidl_proto.net import encode_net
from tidl_proto.params import encode_params
from tidl_proto.params_layout import weight_densities
from tidl_sim.fixed import Array
from tidl_sim.machine import Machine


@dataclass(frozen=True)
class NetBinaries:
    quantised: Quantised
    net: bytes
    params: bytes
    # Loaded from those bytes, so that the bytes are what is checked.
    machine: Machine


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
    """Each net is calibrated on what the stages before it deliver."""
    job, writer = draft.job, ProgramWriter(draft.whole)
    if job.settings.ti_method:
        content: Content = Delivered(samples.data, [], list(range(len(samples))), [])
        count = len(samples)
    else:
        graph = draft.whole if draft.parts[1:] else draft.lowered.graph
        content = distinct_content(graph, samples.data, len(samples), progress)
        count = content.count + len(content.spare)
    waiting, drafts, nets = iter(draft.nets), list[NetDraft](), list[NetBinaries]()
    for part in draft.parts:
        if not part.on_device:
            writer.add_host(part)
            continue
        net, own = next(waiting), content
        if net.sources != draft.whole.inputs:
            upstream = Upstream(writer, [x.machine for x in nets], content.read, count, progress)
            net = draft_net(job, net_graph(job, draft.whole, part, upstream.steps(net.sources)))
            own = Delivered(upstream.bytes_for(net), [], content.scenes, content.spare)
        drafts.append(net)
        nets.append(_quantised(job, net, own, progress))
        writer.add_net(net, nets[-1].machine, nets[-1].quantised.encodings)
    writer.finish()
    return Binaries(replace(draft, nets=drafts), nets, writer.info, writer.arrays)


def _quantised(job: Job, draft: NetDraft, content: Content, progress: Progress) -> NetBinaries:
    settings, lowered = job.settings, draft.lowered
    if settings.ti_method:
        frames = content.read, len(content.scenes)
        quantised = ti.quantise(lowered, *frames, settings.round_add, settings.bits, progress)
    else:
        detects = job.task.info.kind == "detect" or any(
            map(_is_a_map_of_scores, lowered.graph.outputs)
        )
        method = Method(settings.steps, settings.bits, settings.config.time_budget / 100, detects)
        quantised = accurate.quantise(lowered, content, method, progress)
    params = encode_params(quantised.params, quantised.net)
    densities = weight_densities(quantised.net, params)
    net, _ = assign_cores(quantised.net, densities, lowered.names, settings.cores)
    data = encode_net(net)
    return NetBinaries(replace(quantised, net=net), data, params, Machine.from_bytes(data, params))


def _is_a_map_of_scores(output: Output) -> bool:
    """Whether a sigmoid reads a map, as in detectors whose boxes we do not know how to decode."""
    return output.node.size > output.node.channels and bool(np.isfinite(output.limits).all())
