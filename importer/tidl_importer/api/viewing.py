"""`tidl viewer`: a net's records, with whatever the files beside it add. It loads no numpy."""

import os
from dataclasses import replace
from pathlib import Path

from tidl_importer.present.net import NetView
from tidl_proto.files import read_bytes
from tidl_proto.manifest import beside, damaged_manifest, digest, read_manifest
from tidl_proto.net import decode_net
from tidl_proto.net_checks import check_net
from tidl_proto.params_layout import check_params_size


def view_net(path: Path | str, params: Path | str | None = None) -> NetView:
    """With the params file, which the JSON also names, the estimate allows for zero weights."""
    return _view(Path(path), params, follow=True)


def _view(path: Path, params: Path | str | None, follow: bool) -> NetView:
    """`follow` opens the model's later nets too."""
    notes = []
    data = read_bytes(path)
    net = decode_net(data, path)
    check_net(net, path)
    manifest = read_manifest(path)
    if manifest and manifest.net_sha256 != digest(data):
        notes.append(f"{beside(path)} describes another net, so its names are not used")
        manifest = None
    if manifest and len(manifest.layers) != len(net.records):
        raise damaged_manifest(beside(path), "it does not list the net's records")
    if params is None and manifest and os.path.isfile(path.parent / manifest.params_file):
        params = path.parent / manifest.params_file
    files, stored = [path, beside(path)], None
    if params:
        files.append(Path(params))
        stored = read_bytes(Path(params))
        check_params_size(stored, net, params)
    else:
        notes.append("without --params, the estimate takes no weight to be zero")
    later = [path.parent / stage.net for stage in manifest.program.nets[1:]] if manifest else []
    views = (
        [_view(own, None, follow=False) for own in later if own.exists() and not own.samefile(path)]
        if follow
        else []
    )
    if follow and len(views) < len(later):
        notes.append(f"some of the model's other nets are missing: {', '.join(map(str, later))}")
    files += [file for view in views for file in view.files]
    return replace(NetView.of(net, manifest, stored), notes=notes, files=files, later=views)
