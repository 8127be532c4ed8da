"""The two binaries on the simulator, with the JSON that was written beside them."""

from pathlib import Path

from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.manifest import Manifest, beside, damaged_manifest, digest, read_manifest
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
