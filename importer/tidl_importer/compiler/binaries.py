"""The second half of an import: from a draft to the bytes of the two files."""

from dataclasses import dataclass, replace

from tidl_importer.compiler.draft import Draft
from tidl_importer.device.cores import assign_cores
from tidl_importer.progress import Progress
from tidl_importer.quantise import accurate, ti
from tidl_importer.quantise.result import Quantised
from tidl_importer.samples.store import FrameStore
from tidl_proto.net import encode_net
from tidl_proto.params import encode_params
from tidl_proto.params_layout import weight_densities


@dataclass(frozen=True)
class Binaries:
    draft: Draft
    quantised: Quantised
    net: bytes
    params: bytes


def make_binaries(draft: Draft, samples: FrameStore, progress: Progress) -> Binaries:
    settings, lowered = draft.job.settings, draft.lowered
    frames = (samples.data, len(samples))
    if settings.ti_method:
        quantised = ti.quantise(lowered, *frames, settings.round_add, settings.bits, progress)
    else:
        quantised = accurate.quantise(lowered, *frames, settings.steps, settings.bits, progress)
    net = quantised.net
    params = encode_params(quantised.params, net)
    net, _ = assign_cores(net, weight_densities(net, params), lowered.names, settings.cores)
    return Binaries(draft, replace(quantised, net=net), encode_net(net), params)
