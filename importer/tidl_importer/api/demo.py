"""A self-contained example to try the tool on."""

from pathlib import Path

from tidl_proto.errors import InputError
from tidl_proto.outputs import Outputs

# A wheel carries a copy of configs/lenet; a checkout has the original.
_PLACES = (
    Path(__file__).parents[1] / "examples" / "lenet",
    Path(__file__).parents[3] / "configs" / "lenet",
)


def write_demo(folder: Path | str) -> Path:
    """Copy the example into a folder, and return its convert.txt. Nothing is overwritten."""
    folder = Path(folder)
    source = next(place for place in _PLACES if place.is_dir())
    with Outputs() as outputs:
        for file in sorted(path for path in source.iterdir() if path.is_file()):
            target, data = folder / file.name, file.read_bytes()
            if target.exists() and (not target.is_file() or target.read_bytes() != data):
                raise InputError(
                    target, "already exists, and is not the demo's", "choose an empty folder"
                )
            outputs.write(target, data)
    return folder / "convert.txt"
