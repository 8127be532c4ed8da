"""Ops that can only end a device net."""

import math
from dataclasses import dataclass

from tidl_importer.ir.base import HostOp, Op, Shape, ShapeError
from tidl_runtime.boxes import DETECTION_FLOATS
from tidl_sim.ssd import Decoder


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    axis: int = 0

    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def on_host(self) -> HostOp:
        return HostOp.of("softmax", axis=self.axis)

    def can_be_negative(self, *inputs: bool) -> bool:
        return False


@dataclass(frozen=True, eq=False)
class ArgMax(Op):
    axis: int = 0

    def shape(self, *inputs: Shape) -> Shape:
        (source,) = inputs
        return (*source[: self.axis], 1, *source[self.axis + 1 :])

    def on_host(self) -> HostOp:
        return HostOp.of("argmax", axis=self.axis)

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

    def on_host(self) -> HostOp:
        return HostOp.of("detection", planar=self.planar, **self.decoder.attributes)

    def can_be_negative(self, *inputs: bool) -> bool:
        return True
