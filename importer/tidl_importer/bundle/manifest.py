"""The JSON beside a net: its names, its contract, and how each tensor is stored."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tidl_importer.bundle.inference import relative
from tidl_importer.compiler.binaries import Binaries
from tidl_importer.device.lowering import Lowered
from tidl_importer.ir import ops
from tidl_importer.ir.base import describe
from tidl_importer.ir.graph import Output
from tidl_importer.ir.rewrite import Rewrite
from tidl_importer.quantise.encoding import Encoding
from tidl_importer.quantise.result import Quantised
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.store import FrameStore
from tidl_proto import manifest as m
from tidl_proto.errors import some_of
from tidl_proto.net import Descriptor, Net
from tidl_sim.assumptions import assumptions_of
from tidl_sim.machine import Machine


class Bundle(NamedTuple):
    """The machine is loaded from the bytes, so that the bytes are what is checked."""

    machine: Machine
    manifest: m.Manifest


def make_bundle(binaries: Binaries, samples: FrameStore, paths: tuple[Path, Path]) -> Bundle:
    draft, job = binaries.draft, binaries.draft.job
    machine = Machine.from_bytes(binaries.net, binaries.params, paths)
    blank = [np.zeros((1, *tensor.shape), np.uint8) for tensor in machine.inputs]
    qs = {data_id: int(tensor.q[0]) for data_id, tensor in machine.run(blank).tensors.items()}
    ends = accumulate(tensor.size for tensor in machine.outputs)
    starts = {t.data_id: end - t.size for t, end in zip(machine.outputs, ends, strict=True)}
    outputs = [
        _output_info(output, tensor, starts[tensor.data_id], qs[tensor.data_id])
        for output in draft.graph.outputs
        for tensor in [draft.lowered.tensor[output.node]]
    ]
    inputs = [
        _input_info(contract, tensor, m.beside(paths[0], "mean.y").name)
        for contract, tensor in zip(job.contracts, machine.inputs, strict=True)
    ]
    manifest = m.Manifest(
        format=m.FORMAT,
        version=m.VERSION,
        net_sha256=m.digest(binaries.net),
        params_sha256=m.digest(binaries.params),
        params_file=relative(paths[1], paths[0]),
        model_sha256=job.model_digest(),
        samples_sha256=samples.digest(),
        settings=job.settings.deciding(),
        inputs=inputs,
        outputs=sorted(outputs, key=lambda info: info.byte_offset),
        layers=list(_layer_infos(binaries, qs)),
        mixings=_mixings(draft.lowered, binaries.quantised),
        rewrites=summarised(draft.rewrites),
        left_for_host=[f"{source.layer} ({source.kind})" for source in job.left_for_host],
        assumptions=described_assumptions(machine.net, draft.lowered.names),
    )
    return Bundle(machine, manifest)


def described_assumptions(net: Net, names: list[str]) -> list[str]:
    return [
        f"{found.subject} ({some_of([names[i] or f'record {i}' for i in records])}): {found.rule}"
        for found, records in assumptions_of(net).items()
    ]


def _layer_infos(binaries: Binaries, qs: dict[int, int]) -> Iterator[m.LayerInfo]:
    draft, quantised = binaries.draft, binaries.quantised
    assumed = assumptions_of(quantised.net)
    for index, name in enumerate(draft.lowered.names):
        ids = {node: draft.lowered.tensor[node].data_id for node in draft.lowered.nodes_of(index)}
        sources = dict.fromkeys(source for node in ids for source in node.sources)
        yield m.LayerInfo(
            name,
            list(dict.fromkeys(source.layer for source in sources)),
            [_tensor_info(i, qs[i], quantised.encodings[node]) for node, i in ids.items()],
            [rewrite.summary for rewrite in draft.rewrites if rewrite.source in sources],
            [found.subject for found, records in assumed.items() if index in records],
        )


def summarised(rewrites: Sequence[Rewrite]) -> list[str]:
    """One line for each kind of rewrite, naming every layer."""
    kinds: dict[str, dict[str, None]] = {}
    for rewrite in rewrites:
        summary = rewrite.summary + ("" if rewrite.exact else " (not exact)")
        kinds.setdefault(summary, {})[rewrite.source.layer] = None
    return [f"{summary}: {some_of(list(layers), 6)}" for summary, layers in kinds.items()]


def _input_info(contract: Contract, tensor: Descriptor, mean_file: str) -> m.InputInfo:
    geometry, by_file = contract.geometry, contract.has_mean_image and contract.signed
    return m.InputInfo(
        contract.name,
        tensor.data_id,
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
        contract.describe(tensor.channels, mean_file),
        contract.pixel_max,
    )


def _output_info(output: Output, tensor: Descriptor, start: int, q: int) -> m.OutputInfo:
    node, shape = output.node, output.node.shape
    layout = (
        f"{node.size:,} x {tensor.type_name}"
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
    return m.TensorInfo(data_id, q, gain, offset, encoding.centred, encoding.floored)
