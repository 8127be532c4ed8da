"""Written binaries on the simulator, with the JSON that was written beside them."""

from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from tidl_importer.ir.base import describe
from tidl_importer.samples.contract import Contract
from tidl_importer.verify.running import StagedMachine
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.manifest import InputInfo, Manifest, beside, damaged_manifest, digest, read_manifest
from tidl_proto.net import Descriptor
from tidl_runtime.pictures import Geometry
from tidl_runtime.program import Program
from tidl_runtime.storage import decode_arrays
from tidl_sim.fixed import byte_type
from tidl_sim.machine import Machine

_COPY_AGAIN = "copy all of the import's files again"


class Bundle(NamedTuple):
    """All that an import made. Another tool's net has no manifest."""

    staged: StagedMachine
    manifests: list[Manifest]


def load_bundle(net: Path, params: Path | None = None, notes: list[str] | None = None) -> Bundle:
    """Every stage that the JSON beside the first net names."""
    path, manifest = beside(net), read_manifest(net)
    if manifest is None or not manifest.program.nets:
        cause = "does not exist" if manifest is None else "describes a later net of a model"
        raise InputError(path, cause, "give the JSON beside the first net, or the convert.txt")
    info, folder = manifest.program, net.parent
    pairs = [(folder / stage.net, folder / stage.params) for stage in info.nets]
    pairs[0] = (net, params or folder / manifest.params_file)
    machines, manifests = [], []
    for pair, stage in zip(pairs, info.nets, strict=True):
        machine, own = load_binaries(*pair, notes)
        if own is None or (own.net_sha256, own.params_sha256) != (
            stage.net_sha256,
            stage.params_sha256,
        ):
            raise InputError(pair[0], f"is not from the same import as {path}", _COPY_AGAIN)
        machines.append(machine)
        manifests.append(own)
    info = manifests[0].program
    stored = read_bytes(folder / info.arrays_file) if info.arrays_file else b""
    if stored and digest(stored) != info.arrays_sha256:
        raise InputError(
            folder / info.arrays_file, f"is not from the same import as {path}", _COPY_AGAIN
        )
    try:  # only running it shows that every step's attributes and inputs fit together
        staged = StagedMachine(
            Program(asdict(info), decode_arrays(stored) if stored else {}), machines
        )
        staged.run([np.zeros((1, *own.shape), byte_type(own.signed)) for own in info.inputs])
    except (LookupError, TypeError, ValueError, ArithmeticError, BadZipFile) as error:
        raise damaged_manifest(path, f"its program cannot run ({error})") from None
    return Bundle(staged, manifests)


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
    # Versions 1 and 2 did not record the second plane that a grey input has on the device.
    for stage in manifest.program.nets[:1]:
        for port, tensor in zip(stage.inputs, machine.inputs, strict=False):
            port.stored_shape = list(tensor.shape)
    return machine, manifest


def contract_of(info: InputInfo, net: Path, tensor: Descriptor | None = None) -> Contract:
    """Enough of an imported contract to turn pictures into bytes, for `tensor` if it is given."""
    fits = len(info.shape) == 3 and min(info.shape) > 0
    if fits and tensor:
        fits = info.shape[1:] == list(tensor.shape[1:]) and info.shape[0] in (1, tensor.channels)
    resizes = len(info.resize) in (0, 2) and all(
        a <= b <= 1 << 15 for a, b in zip(info.shape[1:], info.resize, strict=False)
    )
    if (
        not fits
        or not resizes
        or len(info.subtract) not in (1, info.shape[0])
        or not 0 < info.centre_fraction <= 1
        or info.pixel_max < 0
        or len(info.letterbox) not in (0, 3)
    ):
        raise damaged_manifest(beside(net), f'the input "{info.name}" does not fit the net')
    shape = (info.shape[0], info.shape[1], info.shape[2])
    mean = np.reshape(info.subtract, (-1, 1, 1))
    if info.subtract_file:
        path = net.parent / Path(info.subtract_file).name
        mean = np.frombuffer(read_bytes(path), np.uint8)
        if mean.size != np.prod(shape):
            raise InputError(
                path, f"is not a {describe(shape)} mean image", "import the model again"
            )
        mean = mean.reshape(shape)
    return Contract(
        info.name,
        shape,
        info.signed,
        info.q,
        info.colour_order,
        Geometry.of(asdict(info)),
        mean.astype(np.float64),
        pixel_max=info.pixel_max,
    )
