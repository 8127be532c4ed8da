"""Ops that can only end a device net."""

import math
from dataclasses import dataclass

from tidl_importer.ir.base import Op, Shape, ShapeError, floats
from tidl_sim.fixed import Array
from tidl_sim.ssd import DETECTION_FLOATS, Decoder, softmax


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    axis: int = 0

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def run(self, *inputs: Array) -> Array:
        return softmax(inputs[0], self.axis + 1)

    def can_be_negative(self, *inputs: bool) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class ArgMax(Op):
    axis: int = 0

    def shape(self, *inputs: Shape) -> Shape:
        (source,) = inputs
        return (*source[: self.axis], 1, *source[self.axis + 1 :])

    def run(self, *inputs: Array) -> Array:
        return floats(inputs[0].argmax(axis=self.axis + 1, keepdims=True))

    def can_be_negative(self, *inputs: bool) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class Detection(Op):
    """SSD's boxes, from offsets and probabilities or, if `planar`, the device's planar logits."""

    decoder: Decoder
    planar: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        priors, classes = self.decoder.prior_count, self.decoder.classes
        found = tuple(math.prod(shape) for shape in inputs)
        if found != (4 * priors, classes * priors):
            raise ShapeError(f"has {priors} priors and {classes} classes, and inputs of {found}")
        return (self.decoder.keep_top_k, DETECTION_FLOATS)

    def run(self, *inputs: Array) -> Array:
        if self.planar:
            return self.decoder.detect_planar(*inputs)
        offsets, scores = (x.reshape(len(x), self.decoder.prior_count, -1) for x in inputs)
        return self.decoder.detect(offsets, scores)

    def can_be_negative(self, *inputs: bool) -> bool:
        return True
