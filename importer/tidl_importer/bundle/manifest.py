"""The JSON beside a net: its names, its contract, and how each tensor is stored."""

import json
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from tidl_importer.bundle.load import Bundle
from tidl_importer.compiler.binaries import Binaries, NetBinaries
from tidl_importer.compiler.draft import Draft
from tidl_importer.compiler.nets import NetDraft
from tidl_importer.compiler.placement import host_milliseconds, macs
from tidl_importer.device.cost import Estimate, estimate
from tidl_importer.device.lowering import Lowered
from tidl_importer.ir import ops
from tidl_importer.ir.base import describe
from tidl_importer.ir.graph import Node, Output
from tidl_importer.ir.rewrite import Rewrite
from tidl_importer.quantise.encoding import Encoding
from tidl_importer.quantise.result import Quantised
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.store import FrameStore
from tidl_importer.verify.running import StagedMachine
from tidl_proto import manifest as m
from tidl_proto.errors import some_of
from tidl_proto.net import Descriptor, Net
from tidl_proto.params_layout import weight_densities
from tidl_runtime.program import Program
from tidl_sim.assumptions import assumptions_of


def make_bundle(binaries: Binaries, samples: FrameStore, net: Path) -> Bundle:
    """The files that the manifests name are filled in when they are written."""
    draft, job = binaries.draft, binaries.draft.job
    planes = {
        source: tensor.channels
        for own, made in zip(draft.nets, binaries.nets, strict=True)
        for source, tensor in zip(own.sources, made.machine.inputs, strict=True)
        if own.sources == draft.whole.inputs
    }
    mean_file = m.beside(net, "mean.y").name
    inputs = {
        node: _input_info(contract, number, planes.get(node, node.channels), mean_file)
        for number, (node, contract) in enumerate(
            zip(draft.whole.inputs, job.contracts, strict=True)
        )
    }
    made_from = job.model_digest(), samples.digest(), job.settings.deciding()
    manifests = [
        _manifest(draft, own, made, inputs, made_from)
        for own, made in zip(draft.nets, binaries.nets, strict=True)
    ]
    program = deepcopy(replace(binaries.program, inputs=list(inputs.values()), task=job.task.info))
    for stage, manifest in zip(program.nets, manifests, strict=True):
        stage.net_sha256, stage.params_sha256 = manifest.net_sha256, manifest.params_sha256
    densities = [weight_densities(made.machine.net, made.params) for made in binaries.nets]
    times = [
        estimate(made.machine.net, own) for made, own in zip(binaries.nets, densities, strict=True)
    ]
    manifests[0] = replace(manifests[0], program=program, stages=stage_summaries(draft, times))
    # Through JSON, so that what is checked is what a reader of the file gets.
    runnable = Program(json.loads(json.dumps(asdict(program))), binaries.arrays)
    return Bundle(StagedMachine(runnable, [made.machine for made in binaries.nets]), manifests)


def stage_summaries(draft: Draft, times: list[Estimate]) -> list[m.StageSummary]:
    nets, found = zip(draft.nets, times, strict=True), []
    for part in draft.parts:
        layers = list(dict.fromkeys(source.layer for node in part.nodes for source in node.sources))
        if part.on_device:
            net, time = next(nets)
            cost = len(net.lowered.net.records), time.grouped_ms or sum(time.eve)
        else:
            cost = 0, host_milliseconds(part.nodes)
        on = "device" if part.on_device else "host"
        found.append(m.StageSummary(on, layers, macs(part.nodes), cost[0], round(cost[1], 3)))
    return found


def _manifest(
    draft: Draft,
    net: NetDraft,
    made: NetBinaries,
    pixels: dict[Node, m.InputInfo],
    made_from: tuple[str, str, dict[str, str]],
) -> m.Manifest:
    machine = made.machine
    blank = [np.zeros((1, *tensor.shape), np.uint8) for tensor in machine.inputs]
    qs = {data_id: int(tensor.q[0]) for data_id, tensor in machine.run(blank).tensors.items()}
    ends = accumulate(tensor.size for tensor in machine.outputs)
    starts = {t.data_id: end - t.size for t, end in zip(machine.outputs, ends, strict=True)}
    written = {tensor.data_id: tensor for tensor in machine.outputs}
    outputs = [
        _output_info(output, written[data_id], starts[data_id], qs[data_id])
        for output in net.graph.outputs
        for data_id in [net.lowered.tensor[output.node].data_id]
    ]
    inputs = [
        replace(pixels[source], data_id=tensor.data_id)
        if source in pixels
        else _delivered_info(source.name, tensor, step)
        for source, step, tensor in zip(net.sources, net.steps, machine.inputs, strict=True)
    ]
    return m.Manifest(
        format=m.FORMAT,
        version=m.VERSION,
        net_sha256=m.digest(made.net),
        params_sha256=m.digest(made.params),
        params_file="",
        model_sha256=made_from[0],
        samples_sha256=made_from[1],
        settings=made_from[2],
        inputs=inputs,
        outputs=sorted(outputs, key=lambda info: info.byte_offset),
        layers=list(_layer_infos(net.lowered, made.quantised, draft.rewrites, qs)),
        mixings=_mixings(net.lowered, made.quantised),
        rewrites=summarised(draft.rewrites),
        left_for_host=[f"{source.layer} ({source.kind})" for source in draft.job.left_for_host],
        assumptions=described_assumptions(machine.net, net.lowered.names),
        host_tail=sorted(draft.job.tail or ()),
        purchase=made.purchase,
    )


def _delivered_info(name: str, tensor: Descriptor, step: float) -> m.InputInfo:
    contract = Contract(name, tensor.shape, bool(tensor.signed), scale=np.full((1, 1, 1), step))
    line = f"{describe(tensor.shape)} {tensor.type_name} from the stage before: value / {step:.6g}"
    return replace(_input_info(contract, tensor.data_id, tensor.channels, ""), description=[line])


def described_assumptions(net: Net, names: list[str]) -> list[str]:
    return [
        f"{found.subject} ({some_of([names[i] or f'record {i}' for i in records])}): {found.rule}"
        for found, records in assumptions_of(net).items()
    ]


def _layer_infos(
    lowered: Lowered, quantised: Quantised, rewrites: list[Rewrite], qs: dict[int, int]
) -> Iterator[m.LayerInfo]:
    assumed = assumptions_of(quantised.net)
    for index, name in enumerate(lowered.names):
        ids = {node: lowered.tensor[node].data_id for node in lowered.nodes_of(index)}
        sources = dict.fromkeys(source for node in ids for source in node.sources)
        yield m.LayerInfo(
            name,
            list(dict.fromkeys(source.layer for source in sources)),
            [_tensor_info(i, qs[i], quantised.encodings[node]) for node, i in ids.items()],
            [rewrite.summary for rewrite in rewrites if rewrite.source in sources],
            [found.subject for found, records in assumed.items() if index in records],
        )


def summarised(rewrites: Sequence[Rewrite]) -> list[str]:
    """One line for each kind of rewrite, naming every layer."""
    kinds: dict[str, dict[str, None]] = {}
    for rewrite in rewrites:
        summary = rewrite.summary + ("" if rewrite.exact else " (not exact)")
        kinds.setdefault(summary, {})[rewrite.source.layer] = None
    return [f"{summary}: {some_of(list(layers), 6)}" for summary, layers in kinds.items()]


def _input_info(contract: Contract, data_id: int, planes: int, mean_file: str) -> m.InputInfo:
    geometry, by_file = contract.geometry, contract.has_mean_image and contract.signed
    return m.InputInfo(
        contract.name,
        data_id,
        list(contract.shape),
        contract.signed,
        contract.q,
        contract.order,
        list(geometry.resize or ()),
        geometry.keep_aspect,
        geometry.fraction,
        geometry.spares_exact_size,
        [0] if contract.has_mean_image else contract.subtracted.ravel().tolist(),
        mean_file if by_file else "",
        contract.mean.mean(axis=(1, 2), dtype=np.float64).tolist(),
        contract.scale.ravel().tolist(),
        contract.describe(planes, mean_file),
        contract.pixel_max,
        list(geometry.letterbox),
    )


def _output_info(output: Output, tensor: Descriptor, start: int, q: int) -> m.OutputInfo:
    node, shape = output.node, output.node.shape
    has_copies = tensor.size > node.size and not isinstance(node.op, ops.Detection)
    if has_copies:
        shape = tensor.shape if len(shape) == 3 else (tensor.size,)
        output = output._replace(view=())
    layout = (
        f"{shape[0]:,} x {tensor.type_name}"
        if node.size == node.channels
        else f"{describe(shape)} {tensor.type_name} (channels x height x width)"
    )
    meaning = f"value = byte x 255 / {q}"
    if isinstance(node.op, ops.Softmax):
        meaning = "probability = byte / 255"
    elif isinstance(node.op, ops.ArgMax):
        meaning = "each byte is a class"
    elif isinstance(node.op, ops.Detection):
        layout = f"{shape[0]} rows of 7 float32"
        meaning = (
            "index, label, score, xmin, ymin, xmax, ymax; the list ends at a negative index or,"
            " if it is full, after the last row"
        )
    steps = []
    for op in output.view:
        before, shape = shape, op.shape(shape)
        if isinstance(op, ops.Transpose):
            steps.append(f"transpose {list(op.order)} to {describe(shape)}")
        elif [n for n in before if n > 1] != [n for n in shape if n > 1] or len(output.view) > 1:
            steps.append(f"reshape to {describe(shape)}")
    text = f"{layout}; {meaning}"
    if output.may_have_gains:
        text += "; the host then applies each channel's gain and offset"
    if has_copies:
        text += f"; the host averages copies of its {node.channels:,} channel(s)"
    if steps:
        text += f"; for the model's own layout, {', '.join(steps)}"
    return m.OutputInfo(
        output.name,
        tensor.data_id,
        start,
        list(tensor.shape),
        bool(tensor.signed),
        q,
        [int(n) for n in shape],
        text,
    )


def _mixings(lowered: Lowered, quantised: Quantised) -> list[m.MixingInfo]:
    found: dict[int, m.MixingInfo] = {}
    for node, encoding in quantised.encodings.items():
        if (matrix := encoding.mixing) is not None:
            info = found.setdefault(id(matrix), m.MixingInfo([], matrix.tolist()))
            info.data_ids.append(lowered.tensor[node].data_id)
    return list(found.values())


def _tensor_info(data_id: int, q: int, encoding: Encoding) -> m.TensorInfo:
    gain, offset = (
        [] if (values == usual).all() else [float(f"{value:.6g}") for value in values]
        for values, usual in ((encoding.gain, 1), (encoding.offset, 0))
    )
    copies = [] if encoding.copies is None else encoding.copies.tolist()
    return m.TensorInfo(data_id, q, gain, offset, encoding.centred, encoding.floored, copies)
