"""The two binaries on the simulator, with the JSON that was written beside them."""

from pathlib import Path

import numpy as np

from tidl_importer.ir.base import describe
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.geometry import Geometry
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.manifest import InputInfo, Manifest, beside, damaged_manifest, digest, read_manifest
from tidl_proto.net import Descriptor
from tidl_sim.machine import Machine


def load_binaries(
    net: Path, params: Path, notes: list[str] | None = None
) -> tuple[Machine, Manifest | None]:
    """A pair that the JSON shows to be mixed is an error or, given `notes`, a note."""
    data = read_bytes(net), read_bytes(params)
    machine, manifest = Machine.from_bytes(*data, (net, params)), read_manifest(net)
    if manifest is None:
        return machine, None
    same_net, same_params = (
        digest(data[0]) == manifest.net_sha256,
        digest(data[1]) == manifest.params_sha256,
    )
    if same_net != same_params:
        error = InputError(
            params if same_net else net,
            f"is not from the same import as {net if same_net else params}, or has been changed",
            f"copy both files again; if you changed it on purpose, remove {beside(net)}",
        )
        if notes is None:
            raise error
        notes.append(f"{error.where} {error.cause}: {error.hint}")
    if not same_net and not same_params:
        return machine, None
    if len(manifest.inputs) != len(machine.inputs):
        raise damaged_manifest(beside(net), "it does not list the net's inputs")
    return machine, manifest


def contract_of(info: InputInfo, tensor: Descriptor, net: Path) -> Contract:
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
        raise damaged_manifest(beside(net), f'the input "{info.name}" does not fit the net')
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
