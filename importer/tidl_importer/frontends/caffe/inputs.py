"""A Caffe net's input shapes, and the pre-processing that its files record."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tidl_importer.frontends.caffe.context import CaffeNet
from tidl_importer.frontends.caffe.dialect import PARAMETER_BLOCKS, CaffeLayer
from tidl_importer.frontends.caffe.roles import dummy_dims
from tidl_importer.frontends.model import InputSize, Recorded, make_node
from tidl_importer.ir import ops
from tidl_importer.ir.graph import Node, Source
from tidl_proto.caffe import Transform, read_mean
from tidl_proto.errors import InputError, Place
from tidl_proto.files import typed_path
from tidl_proto.prototxt import Message

_DATA_PARAMETERS = ("data_param", "image_data_param", "window_data_param", "memory_data_param")
# Data layers whose tops are all of one kind. In the others, only the first holds pictures.
_ALIKE_TOPS = ("hdf5data", "python")
# Scales within this factor of each other do the same job, as 1/255 and 1/256 do.
_SAME_SCALE = 2.5
# A layer that subtracts more than this, in grey levels, takes a mean from pixels.
_LEAST_MEAN = 16
# What BVLC's, NVIDIA's and SSD's transform_param hold: the mean, scale and size, which we read,
# and random changes for training.
_TRANSFORM_FIELDS = (
    "scale", "mean_file", "mean_value", "crop_size", "crop_h", "crop_w", "force_color",
    "force_gray", "resize_param", "mirror", "noise_param", "distort_param", "expand_param",
    "emit_constraint", "img_rand_resize_lower", "img_rand_resize_upper", "rand_resize_ratio_lower",
    "rand_resize_ratio_upper", "vertical_stretch_lower", "vertical_stretch_upper",
    "horizontal_stretch_lower", "horizontal_stretch_upper", "interpolation_algo_down",
    "interpolation_algo_up", "allow_upscale", "use_gpu_transform", "random_seed", "display",
    "num_labels",
)  # fmt: skip


def declared_inputs(message: Message) -> Iterator[tuple[Source, list[int]]]:
    """Inputs that the net declares outside any layer."""
    lines = [item.line for item in message.fields if item.name == "input"]
    shapes = [block.integers("dim") for block in message.children("input_shape")]
    dims = message.integers("input_dim")
    shapes = shapes or [dims[start : start + 4] for start in range(0, len(dims), 4)]
    for block in message.children("input_shape"):
        for item in block.unread():
            raise block.error(item.name, "is not a field of a shape", "write dim: NUMBER")
    for index, name in enumerate(message.texts("input")):
        source = Source(name, "Input", Place(message.place.file, lines[index]))
        yield source, shapes[index] if index < len(shapes) else []


def top_dims(layer: CaffeLayer, index: int, net: CaffeNet, recorded: Recorded | None) -> list[int]:
    """The shape of a data layer's top, with its batch. What the files leave open is 0."""
    if layer.kind == "input":
        shapes = [b.integers("dim") for b in layer.message.child("input_param").children("shape")]
        for item in layer.message.unread():
            if item.name not in PARAMETER_BLOCKS and item.name not in _TRANSFORM_FIELDS:
                cause = f"has the unknown field {item.name} on line {item.line}"
                raise InputError(layer.source, cause, "if it has no effect, remove it")
        return shapes[min(index, len(shapes) - 1)] if shapes else []
    if layer.kind == "dummydata":
        return [1, *dummy_dims(layer, index)[1:]]
    if index > 0 and layer.kind not in _ALIKE_TOPS:
        raise InputError(
            layer.source,
            f'gives "{layer.tops[index]}" as a label of unknown shape, yet the net computes an'
            " output from it",
            "declare it in an Input layer, or remove the layers that read it",
        )
    return _data_shape(layer, layer.tops[index], net, recorded)


def input_node(source: Source, dims: list[int], size: InputSize, net: CaffeNet) -> Node:
    if len(dims) > 4:
        raise InputError(source, f"has {len(dims)} axes", "the device takes 4 at most")
    net.batch = max(net.batch, *dims[:1], 1)
    if len(dims) in (2, 3):
        node = make_node(source, ops.Input((*dims[1:], 1, 1)[:3]))
        return make_node(source, ops.Reshape(tuple(dims[1:])), node)
    return make_node(source, ops.Input(size.resolve(source, *(dims[1:] or (0, 0, 0)))))


def _data_shape(layer: CaffeLayer, top: str, net: CaffeNet, recorded: Recorded | None) -> list[int]:
    message = layer.message
    transform, memory = message.child("transform_param"), message.child("memory_data_param")
    crop = _transform(layer).crop_size
    size = (recorded and recorded.resize) or (
        memory.integer("height", 0),
        memory.integer("width", 0),
    )
    height, width = transform.integer("crop_h", crop), transform.integer("crop_w", crop)
    grey = transform.flag("force_gray", False)
    grey |= not message.child("image_data_param").flag("is_color", True)
    channels = memory.integer("channels", 0) or _trained_channels(top, net)
    if not channels and recorded and recorded.mean_image is not None:
        channels = len(recorded.mean_image)
    return [1, channels or (1 if grey else 3), height or size[0], width or size[1]]


def _trained_channels(top: str, net: CaffeNet) -> int:
    """The channel count that the first convolution's weights imply."""
    for layer in net.layers:
        if layer.bottoms[:1] == [top]:
            blobs = net.blobs(layer)
            if layer.kind == "convolution" and blobs and blobs[0].ndim == 4:
                return int(blobs[0].shape[1]) * layer.message.child("convolution_param").integer(
                    "group", 1
                )
            top = next(iter(layer.tops), top)
    return 0


def _transform(layer: CaffeLayer) -> Transform:
    """From transform_param or, in older nets, from the data layer's own parameters."""
    for item in layer.message.child("transform_param").fields:
        if item.name not in _TRANSFORM_FIELDS:
            raise InputError(
                layer.source,
                f"has the unknown field {item.name} on line {item.line}, which may change its"
                " pictures",
                "remove it, and state any mean or scale that it sets with inMean and inScale",
            )
    for block in map(layer.message.child, ("transform_param", *_DATA_PARAMETERS)):
        found = Transform(
            block.number("scale", 1),
            tuple(block.numbers("mean_value")),
            block.text("mean_file"),
            block.integer("crop_size", 0),
        )
        if found != Transform():
            return found
    return Transform()


def recorded_preprocessing(
    data: CaffeLayer | None, net: CaffeNet, prototxt: Path, mean_file: Path | None
) -> Recorded | None:
    """The data layer's own record, or else the one that training left in the caffemodel."""
    transform, origin, resize = _transform(data) if data else Transform(), str(prototxt), None
    if data:
        images = data.message.child("image_data_param")
        scaled = data.message.child("transform_param").child("resize_param")
        height = images.integer("new_height", scaled.integer("height", 0))
        width = images.integer("new_width", scaled.integer("width", 0))
        resize = (height, width) if min(height, width) > 0 else None
    trained = net.weights.transform if net.weights else None
    if transform == Transform() and trained:
        transform, origin = _left_to_do(trained, net), str(net.weights_path)
    if transform == Transform() and not resize and not mean_file:
        return None
    if transform.mean_file and not mean_file:
        written = typed_path(transform.mean_file)
        folders = [Path(), prototxt.parent, (net.weights_path or prototxt).parent]
        places = [folder / path for path in (written, written.name) for folder in folders[::-1]]
        mean_file = next(filter(os.path.isfile, places), None)
    image = read_mean(mean_file) if mean_file else None
    if image is not None:
        resize = resize or (image.shape[1], image.shape[2])
    name = str(mean_file or transform.mean_file)
    crops = transform.crop_size > 0
    return Recorded(origin, transform.scale, transform.mean_values, name, image, resize, crops)


def _left_to_do(trained: Transform, net: CaffeNet) -> Transform:
    """The training's pre-processing, less what a first layer that was added later does itself."""
    first = next((layer for layer in net.layers if not layer.is_data), None)
    if not first or not net.weights or first.name in net.weights.blobs:
        return trained
    scale, shift = _scale_and_shift(first)
    scales = trained.scale != 1 and 1 / _SAME_SCALE < scale / trained.scale < _SAME_SCALE
    centres = scale > 0 and -shift / scale > _LEAST_MEAN
    if centres and trained.scale != 1 and not scales:
        raise InputError(
            first.source,
            "was added after training and subtracts a mean, but leaves out the scale of"
            f" {trained.scale:g} that the caffemodel records",
            "make it apply that scale too, or remove it and set inMean",
        )
    if scales:
        trained = replace(trained, scale=1)
        net.warnings.append(f"{first.source} was added after training, and replaces its scale")
    if centres and (trained.mean_values or trained.mean_file):
        trained = replace(trained, mean_values=(), mean_file="")
        net.warnings.append(f"{first.source} was added after training, and replaces its mean")
    return trained


def _scale_and_shift(layer: CaffeLayer) -> tuple[float, float]:
    """Of a layer with no trained weights: (1, 0) unless it is a Power, a Scale or a Bias."""
    block = layer.message.child(f"{layer.kind}_param")
    if layer.kind == "power":
        return block.number("scale", 1), block.number("shift", 0)
    if layer.kind == "scale":
        shift = block.child("bias_filler").number("value", 0)
        return block.child("filler").number("value", 1), shift
    if layer.kind == "bias":
        return 1, block.child("filler").number("value", 0)
    return 1, 0
