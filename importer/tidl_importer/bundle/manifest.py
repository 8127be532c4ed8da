"""The files that go with the two binaries: the JSON and the inference config."""

import os
from pathlib import Path

import numpy as np

from tidl_importer.compiler.draft import Prepared, some_of
from tidl_importer.device.lowering import Lowered
from tidl_importer.ir import ops
from tidl_importer.ir.base import describe
from tidl_importer.ir.graph import Output
from tidl_importer.ir.rewrite import Rewrite
from tidl_importer.quantise.encoding import Encoding
from tidl_importer.quantise.fit import Quantised
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.geometry import Geometry
from tidl_importer.samples.presets import PRESETS, TIDL_API_PRESETS
from tidl_proto import manifest as m
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.inference import encode_config
from tidl_proto.net import Descriptor
from tidl_sim.machine import Machine

# Where tidl-api's image code does not do what its preProcType stands for.
_PRESET_FAULTS = {
    2: "tidl-api's preProcType 2 corrupts a picture that is already {size}; feed those raw.",
    4: "tidl-api's preProcType 4 does not resize: it fails unless the picture is {size}.",
}


def manifest_of(
    prepared: Prepared,
    quantised: Quantised,
    machine: Machine,
    binaries: tuple[bytes, bytes],
    paths: tuple[Path, Path],
) -> m.Manifest:
    lowered = prepared.lowered
    blank = [np.zeros((1, *tensor.shape), np.uint8) for tensor in machine.inputs]
    qs = {data_id: int(tensor.q[0]) for data_id, tensor in machine.run(blank).tensors.items()}
    layers = []
    for index, name in enumerate(prepared.names):
        nodes = lowered.nodes_of(index)
        ids = [lowered.tensor[node].data_id for node in nodes]
        tensors = [
            _tensor_info(i, qs[i], quantised.encodings[n]) for i, n in zip(ids, nodes, strict=True)
        ]
        sources = dict.fromkeys(source.layer for node in nodes for source in node.sources)
        layers.append(m.LayerInfo(name, list(sources), tensors))
    starts = dict(
        zip(
            (t.data_id for t in machine.outputs),
            np.cumsum([0, *(t.size for t in machine.outputs)]).tolist(),
            strict=False,
        )
    )
    outputs = [
        _output_info(output, tensor, starts[tensor.data_id], qs[tensor.data_id])
        for output in prepared.legal.outputs
        for tensor in [lowered.tensor[output.node]]
    ]
    inputs = [
        _input_info(contract, tensor, m.beside(paths[0], "mean.y").name)
        for contract, tensor in zip(prepared.contracts, machine.inputs, strict=True)
    ]
    return m.Manifest(
        m.FORMAT,
        m.VERSION,
        m.digest(binaries[0]),
        m.digest(binaries[1]),
        relative(paths[1], paths[0]),
        prepared.model_digest,
        prepared.settings.deciding(),
        inputs,
        sorted(outputs, key=lambda info: info.byte_offset),
        layers,
        _mixings(lowered, quantised),
        summarised(prepared.rewrites),
        [f"{source.layer} ({source.kind})" for source in prepared.left_for_host],
        prepared.assumptions_of(quantised.net),
    )


def summarised(rewrites: list[Rewrite]) -> list[str]:
    """One line for each kind of rewrite, naming every layer."""
    kinds: dict[str, dict[str, None]] = {}
    for rewrite in rewrites:
        summary = rewrite.summary + ("" if rewrite.exact else " (not exact)")
        kinds.setdefault(summary, {})[rewrite.source.layer] = None
    return [f"{summary}: {some_of(list(layers), 6)}" for summary, layers in kinds.items()]


def relative(path: Path, to_file: Path) -> str:
    return Path(os.path.relpath(os.path.abspath(path), os.path.abspath(to_file.parent))).as_posix()


def inference_config(
    manifest: m.Manifest,
    contract: Contract,
    first: Descriptor,
    net: Path,
    params: Path,
    frames: int,
) -> bytes:
    comments = ["For tidl-api and `tidl simulate`. Paths start from this file's folder."]
    for info in manifest.inputs:
        comments += [f"Input {info.name}", *(f"  {line}" for line in info.description)]
    comments += [f"Output {info.name}: {info.description}" for info in manifest.outputs]
    preset = matching_preset(contract)
    if preset is None:
        comments.append(
            "None of tidl-api's preProcTypes prepares images this way; feed raw frames."
        )
    elif preset in _PRESET_FAULTS:
        comments.append(_PRESET_FAULTS[preset].format(size=f"{first.width}x{first.height}"))
    comments.append(
        "The three zeros freeze the ranges. tidl-api's default, 20/5/0, loses accuracy."
    )
    return encode_config(
        comments,
        {
            "numFrames": frames,
            **({} if preset is None else {"preProcType": preset}),
            "inData": m.beside(net, "input.y").name,
            "outData": m.beside(net, "output.bin").name,
            "netBinFile": net.name,
            "paramsBinFile": relative(params, net),
            "inWidth": first.width,
            "inHeight": first.height,
            "inNumChannels": first.channels,
            "quantHistoryParam1": 0,
            "quantHistoryParam2": 0,
            "quantMargin": 0,
        },
    )


def matching_preset(contract: Contract) -> int | None:
    def sizes(geometry: Geometry | None) -> object:
        return geometry and (
            geometry.resize or contract.shape[1:],
            geometry.keep_aspect,
            geometry.fraction,
        )

    for number in TIDL_API_PRESETS:
        preset = PRESETS[number]
        alike = preset.order == contract.order and sizes(preset.geometry) == sizes(
            contract.geometry
        )
        alike &= contract.shape[0] == 3 and contract.signed == bool(preset.mean)
        if alike and (contract.subtracted == np.reshape(preset.mean or 0, (-1, 1, 1))).all():
            return number
    return None


def contract_of(info: m.InputInfo, tensor: Descriptor, net: Path) -> Contract:
    """Enough of an imported contract to turn pictures into bytes."""
    fits = info.shape[1:] == [tensor.height, tensor.width] and info.shape[0] in (1, tensor.channels)
    resizes = len(info.resize) in (0, 2) and all(
        a <= b <= 1 << 15 for a, b in zip(info.shape[1:], info.resize, strict=False)
    )
    if (
        not fits
        or not resizes
        or len(info.subtract) not in (1, info.shape[0])
        or not 0 < info.centre_fraction <= 1
        or info.pixel_max < 0
    ):
        raise m.damaged_manifest(m.beside(net), f'the input "{info.name}" does not fit the net')
    shape = (info.shape[0], tensor.height, tensor.width)
    mean = np.reshape(info.subtract, (-1, 1, 1))
    if info.subtract_file:
        path = net.parent / Path(info.subtract_file).name
        mean = np.frombuffer(read_bytes(path), np.uint8)
        if mean.size != np.prod(shape):
            raise InputError(
                path, f"is not a {describe(shape)} mean image", "import the model again"
            )
        mean = mean.reshape(shape)
    resize = (info.resize[0], info.resize[1]) if info.resize else None
    geometry = Geometry(resize, info.keep_aspect, info.centre_fraction, info.spares_exact_size)
    return Contract(
        info.name,
        shape,
        bool(tensor.signed),
        tensor.q,
        info.colour_order,
        geometry,
        mean.astype(np.float64),
        pixel_max=info.pixel_max,
    )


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
    kind = "int8" if tensor.signed else "uint8"
    layout = (
        f"{node.size:,} x {kind}"
        if node.size == node.channels
        else f"{describe(shape)} {kind} (channels x height x width)"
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
