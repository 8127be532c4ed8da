"""Caffe's binary files: caffemodels and mean.binaryproto."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidl_proto.errors import InputError
from tidl_proto.files import read_bytes
from tidl_proto.schema import Schema, message_classes, parse, text

Blob = NDArray[np.float32]

_SCHEMA: Schema = {
    "Net": {"v1_layers": (2, "V1Layer[]"), "layers": (100, "Layer[]")},
    "Layer": {
        "name": (1, "bytes"),
        "type": (2, "bytes"),
        "bottom": (3, "bytes[]"),
        "blobs": (7, "Blob[]"),
        "transform": (100, "Transform"),
    },
    "V1Layer": {
        "v0_layer": (1, "bytes"),
        "bottom": (2, "bytes[]"),
        "name": (4, "bytes"),
        "blobs": (6, "Blob[]"),
        "data_param": (11, "DataParameter"),
        "transform": (36, "Transform"),
    },
    "Transform": {
        "scale": (1, "float"),
        "crop_size": (3, "uint32"),
        "mean_file": (4, "bytes"),
        "mean_value": (5, "float[]"),
    },
    "DataParameter": {"scale": (2, "float"), "mean_file": (3, "bytes"), "crop_size": (5, "uint32")},
    "Blob": {
        "num": (1, "int32"),
        "channels": (2, "int32"),
        "height": (3, "int32"),
        "width": (4, "int32"),
        "data": (5, "float[]"),
        "shape": (7, "Shape"),
        "double_data": (8, "double[]"),
        "raw_type": (10, "int32"),
        "raw_data": (12, "bytes"),
    },
    "Shape": {"dim": (1, "int64[]")},
}
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}


@dataclass(frozen=True)
class Transform:
    """What a data layer did to each image: (pixel - mean) * scale, after a centre crop."""

    scale: float = 1.0
    mean_values: tuple[float, ...] = ()
    mean_file: str = ""
    crop_size: int = 0


@dataclass
class CaffeModel:
    blobs: dict[str, list[Blob]] = field(default_factory=dict)
    transform: Transform | None = None


@cache
def _classes() -> dict[str, Any]:
    return message_classes("caffe_subset", _SCHEMA)


def read_caffemodel(path: Path) -> CaffeModel:
    data = read_bytes(path)
    if data.startswith(b"\x89HDF"):
        raise InputError(
            path,
            "holds HDF5 weights",
            "save them as a caffemodel with pycaffe:"
            " caffe.Net(PROTOTXT, H5_FILE, caffe.TEST).save('weights.caffemodel')",
        )
    net = parse(_classes()["Net"], data, path, "a caffemodel")
    if any(layer.HasField("v0_layer") for layer in net.v1_layers):
        raise InputError(
            path,
            "is in Caffe's V0 format",
            "upgrade it with Caffe's own tool: upgrade_net_proto_binary OLD NEW",
        )
    model = CaffeModel()
    for layer in [*net.v1_layers, *net.layers]:
        name = text(layer.name)
        blobs = [_array(blob, path, f'layer "{name}"') for blob in layer.blobs]
        model.blobs[name] = blobs or model.blobs.get(name, [])
        if not layer.bottom and model.transform is None:
            model.transform = _transform(layer, path)
    if not model.blobs:
        raise InputError(path, "holds no layers", "give the .caffemodel that training wrote")
    return model


def read_mean(path: Path) -> Blob:
    """The mean image, as channels x height x width."""
    blob = parse(_classes()["Blob"], read_bytes(path), path, "a mean.binaryproto")
    mean = _array(blob, path, "the mean")
    if mean.ndim < 3 or not mean.size or mean.size != math.prod(mean.shape[-3:]):
        raise InputError(path, "is not a mean image", "give the output of compute_image_mean")
    if not np.isfinite(mean).all():
        raise InputError(path, "holds NaN or infinite values", "compute the mean again")
    return mean.reshape(mean.shape[-3:])


def encode_caffemodel(
    layers: Mapping[str, tuple[str, Sequence[Blob]]], transform: Transform | None = None
) -> bytes:
    """A caffemodel from each layer's name, type and blobs."""
    net = _classes()["Net"]()
    if transform:
        recorded = net.layers.add(name=b"data", type=b"Data").transform
        recorded.scale = transform.scale
        recorded.mean_value.extend(transform.mean_values)
    for name, (kind, blobs) in layers.items():
        layer = net.layers.add(name=name.encode(), type=kind.encode())
        for blob in blobs:
            layer.blobs.add(data=blob.ravel().tolist()).shape.dim.extend(blob.shape)
    return bytes(net.SerializeToString())


def _transform(layer: Any, path: Path) -> Transform | None:
    for name in ("transform", "data_param"):
        found = getattr(layer, name, None)
        if found is not None and found.ListFields():
            scale = found.scale if found.HasField("scale") else 1.0
            means = tuple(getattr(found, "mean_value", ()))
            if not np.isfinite([scale, *means]).all():
                raise InputError(path, "records a mean or scale that is not a number")
            return Transform(scale, means, text(found.mean_file), found.crop_size)
    return None


def _array(blob: Any, path: Path, owner: str) -> Blob:
    legacy = (blob.num, blob.channels, blob.height, blob.width)
    shape = legacy if any(legacy) else tuple(blob.shape.dim)
    try:
        if blob.raw_data:
            values = np.frombuffer(blob.raw_data, _RAW_TYPES[blob.raw_type])
        else:
            values = np.array(blob.double_data or blob.data, np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            return values.astype(np.float32, copy=False).reshape(shape or -1)
    except (KeyError, ValueError):
        raise InputError(
            path,
            f"{owner} has a blob whose data does not fill its shape {list(shape[:8])}",
            "the file is damaged; save or copy it again",
        ) from None
