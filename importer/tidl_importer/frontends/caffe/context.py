"""What the translation of one layer works with."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from tidl_importer.frontends.caffe.dialect import CaffeLayer
from tidl_importer.frontends.model import RefusalError, make_node
from tidl_importer.ir import ops
from tidl_importer.ir.base import describe
from tidl_importer.ir.graph import Node
from tidl_proto.caffe import CaffeModel
from tidl_proto.errors import InputError, nearest
from tidl_proto.operators import MAX_CONSTANT_SIZE
from tidl_proto.priors import PriorHead
from tidl_proto.prototxt import Message
from tidl_sim.fixed import Array

_FIELDS_WITHOUT_EFFECT = (
    "engine", "weight_filler", "bias_filler", "filler", "scale_filler", "force_nd_im2col",
    "cudnn_convolution_algo_seeker", "conv_algos_override", "cudnn_math_override",
)  # fmt: skip


class WeightsError(InputError):
    """The caffemodel does not match the prototxt."""


@dataclass(frozen=True)
class Priors:
    """PriorBox outputs depend only on shapes, so they are constants and not nodes."""

    heads: tuple[PriorHead, ...]
    clip: bool
    image: Node


@dataclass
class CaffeNet:
    layers: list[CaffeLayer]
    weights: CaffeModel | None = None
    weights_path: Path | None = None
    batch: int = 1
    warnings: list[str] = field(default_factory=list)

    @property
    def is_for_training(self) -> bool:
        return any(layer.scores for layer in self.layers)

    @cached_property
    def five_blob_norms(self) -> list[list[Array]]:
        """The blobs of each BatchNorm that has NVCaffe's scale and bias."""
        stored = (self.blobs(layer) for layer in self.layers if layer.kind == "batchnorm")
        return [blobs for blobs in stored if len(blobs) == 5]

    def blobs(self, layer: CaffeLayer) -> list[Array]:
        """The layer's blobs, with those it shares taken from a layer that has them."""
        stored = self.weights.blobs if self.weights else {}
        found = list(stored.get(layer.name, []))
        for name in layer.shared_names[len(found) :]:
            owners = (
                blob
                for other in self.layers
                for shared, blob in zip(
                    other.shared_names, stored.get(other.name, []), strict=False
                )
                if name and shared == name
            )
            if (blob := next(owners, None)) is None:
                break
            found.append(blob)
        return found


@dataclass
class Context:
    net: CaffeNet
    layer: CaffeLayer
    inputs: list[Node]
    priors: list[Priors]

    @property
    def x(self) -> Node:
        if len(self.inputs) != 1:
            raise self.refuse(f"has {len(self.inputs)} bottoms, where one is expected")
        return self.inputs[0]

    def parameters(self, name: str) -> Message:
        block = self.layer.message.child(name)
        block.skip(*_FIELDS_WITHOUT_EFFECT)
        return block

    def add(self, op: ops.Op, *inputs: Node) -> Node:
        return make_node(self.layer.source, op, *(inputs or (self.x,)))

    def refuse(self, cause: str, hint: str = "") -> RefusalError:
        return RefusalError(self.layer.source, cause, hint)

    def axis(self, value: int, node: Node) -> int:
        """Caffe's axis, which counts the batch, as ours."""
        rank = len(node.shape) + 1
        if not -rank <= value < rank:
            raise self.refuse(f"names axis {value} of a {rank}-axis tensor")
        if value % rank == 0:
            raise self.refuse("works across the batch, and the device takes one frame at a time")
        return value % rank - 1

    def blobs(self, *shapes: ops.Shape, filled: Array | None = None) -> list[Array]:
        """Blobs of these shapes. `filled` is what a frozen first blob's filler would make."""
        for shape in shapes:
            if min(shape) < 1 or math.prod(shape) > MAX_CONSTANT_SIZE:
                raise self.refuse(f"would need {describe(shape)} weights", "check its sizes")
        found = self.net.blobs(self.layer)
        untrained = self.layer.frozen[:1] == [True] and len(shapes) == 1 and not found
        if filled is not None and (untrained or self.net.weights is None):
            found = [np.broadcast_to(filled, shapes[0])]
        if self.net.weights is None:
            return found + [np.broadcast_to(np.float32(-0.5), s) for s in shapes[len(found) :]]
        if not found:
            raise self._missing()
        have, need = (
            [tuple(n for n in s if n != 1) for s in group]
            for group in ([b.shape for b in found], shapes)
        )
        if have != need:
            raise WeightsError(
                self.layer.source,
                f"needs weights of {', '.join(map(describe, shapes))}, and"
                f" {self.net.weights_path} has {', '.join(describe(b.shape) for b in found)}",
                "use the prototxt and the input size that these weights were trained with",
            )
        return [blob.reshape(shape) for blob, shape in zip(found, shapes, strict=True)]

    def _missing(self) -> WeightsError:
        assert self.net.weights
        used = {layer.name for layer in self.net.layers}
        spare = [
            name for name, blobs in self.net.weights.blobs.items() if blobs and name not in used
        ]
        closest = nearest(self.layer.name, spare)
        return WeightsError(
            self.layer.source,
            f"has no weights in {self.net.weights_path}",
            f'the nearest unused name there is "{closest}"; the names must match'
            if closest
            else "use the caffemodel that was trained with this prototxt",
        )
