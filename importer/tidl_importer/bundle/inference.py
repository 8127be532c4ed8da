"""The config that tidl-api and `tidl simulate` run a net with."""

import os
from pathlib import Path

import numpy as np

from tidl_importer.samples.contract import Contract
from tidl_importer.samples.presets import PRESETS, TIDL_API_PRESETS
from tidl_proto import manifest as m
from tidl_proto.inference import encode_config
from tidl_proto.net import Descriptor
from tidl_runtime.pictures import Geometry

# Where tidl-api's image code does not do what its preProcType stands for.
_PRESET_FAULTS = {
    2: "tidl-api's preProcType 2 corrupts a picture that is already {size}; feed those raw.",
    4: "tidl-api's preProcType 4 does not resize: it fails unless the picture is {size}.",
}


def relative(path: Path, to_file: Path) -> str:
    return Path(os.path.relpath(os.path.abspath(path), os.path.abspath(to_file.parent))).as_posix()


def inference_config(
    manifest: m.Manifest,
    contract: Contract | None,
    first: Descriptor,
    net: Path,
    params: Path,
    frames: int,
) -> bytes:
    comments = ["For tidl-api and `tidl simulate`. Paths start from this file's folder."]
    for info in manifest.inputs:
        comments += [f"Input {info.name}", *(f"  {line}" for line in info.description)]
    comments += [f"Output {info.name}: {info.description}" for info in manifest.outputs]
    preset = matching_preset(contract) if contract else None
    if not contract:
        comments.append("This net is one stage of a model; `tidl run` runs them all.")
    elif preset is None:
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
            geometry.letterbox,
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
