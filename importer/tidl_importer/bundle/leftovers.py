"""The files of an earlier import that a new one, of fewer stages, does not replace."""

from contextlib import suppress
from pathlib import Path

from tidl_importer.bundle.destination import Destination
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.manifest import beside, digest, read_manifest


def leftovers(to: Destination, nets: int, has_arrays: bool) -> list[Path]:
    """Those that the earlier JSON lists. Any that has since been changed is the user's."""
    found: list[Path] = []
    with suppress(InputError):  # a JSON that cannot be read lists nothing
        if earlier := read_manifest(to.net):
            arrays = beside(to.net, "host.npz")
            if not has_arrays and _is_unchanged(arrays, earlier.program.arrays_sha256):
                found.append(arrays)
            for index in range(nets, len(earlier.program.nets)):
                found += _files_of(to.part(index))
    return found


def _files_of(part: Destination) -> list[Path]:
    own = read_manifest(part.net)
    # A JSON with stages is that of another model, which was imported under this name.
    if not own or own.program.stages or not _is_unchanged(part.net, own.net_sha256):
        return []
    params = [part.params] if _is_unchanged(part.params, own.params_sha256) else []
    companions = (beside(part.net, end) for end in ("tidl.json", "infer.txt", "input.y"))
    return [part.net, *params, *companions]


def _is_unchanged(path: Path, sha256: str) -> bool:
    return path.is_file() and digest(read_bytes(path)) == sha256
