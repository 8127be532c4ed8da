"""Putting a deployed folder in place, without losing anything that its user wrote."""

import json
from pathlib import Path
from typing import Any

from tidl_importer.bundle.deploy.contents import EDITABLE
from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes, read_text
from tidl_proto.manifest import digest
from tidl_proto.outputs import Outputs
from tidl_runtime.folder import PLAN

_FORMAT = "tidl-deploy"
_ELSEWHERE = "deploy into a new folder, or move this file away"


def earlier_files(folder: Path) -> dict[str, str]:
    """The digest of each file that the last deployment wrote here."""
    path = folder / PLAN
    Outputs().check(path)
    if not path.exists():
        return {}
    try:
        content = json.loads(read_text(path))
        if content["format"] == _FORMAT:
            return dict(content["files"])
    except (ValueError, LookupError, TypeError):
        pass
    raise InputError(path, "is not a plan that `tidl deploy` wrote", _ELSEWHERE)


def write_folder(
    folder: Path, contents: dict[str, bytes], plan: dict[str, Any], inputs: list[Path]
) -> dict[Path, Path]:
    """Returns the edited files that were kept, each with the path that its new version went to."""
    earlier, kept = earlier_files(folder), {}
    digests = {name: digest(data) for name, data in contents.items()}
    with Outputs(inputs) as outputs:
        for name, data in contents.items():
            path = folder / name
            if path.is_file() and _digest_of(path) not in (earlier.get(name), digests[name]):
                if name in EDITABLE:
                    kept[path] = path.with_name(f"{path.name}.new")
                elif name not in earlier:
                    raise InputError(path, "was not written by `tidl deploy`", _ELSEWHERE)
            outputs.write(kept.get(path, path), data)
        text = json.dumps({"format": _FORMAT, **plan, "files": digests}, indent=1)
        outputs.write(folder / PLAN, f"{text}\n".encode())
    spared = {path.resolve() for path in inputs}
    for name in earlier.keys() - contents.keys():  # an earlier model's, unless they were edited
        path = (folder / name).resolve()
        is_ours = path.is_relative_to(folder.resolve()) and path not in spared
        if is_ours and path.is_file() and _digest_of(path) == earlier[name]:
            path.unlink()
    return kept


def _digest_of(path: Path) -> str:
    return digest(read_bytes(path))
