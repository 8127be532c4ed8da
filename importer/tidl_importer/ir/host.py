"""Layers that the device cannot run: those that the host computes, and those that nothing can."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tidl_importer.ir.base import HostOp, Op, Shape
from tidl_proto.errors import InputError
from tidl_runtime.pointwise import TESTS

# Any other kind is taken to give both signs, which is always safe.
_NEVER_NEGATIVE = (
    "sigmoid",
    "softplus",
    "exp",
    "square root",
    "window argmax",
    "map argmax",
    *TESTS,
)
_KEEP_SIGN = (
    "sum",
    "product",
    "gather",
    "tile",
    "reduce",
    "max unpooling",
    "scatter",
    "L2 normalisation",
)


@dataclass(frozen=True, eq=False)
class HostOnly(Op):
    """One of tidl_runtime's operations. Attributes are JSON values or numpy arrays."""

    kind: str
    attributes: Mapping[str, Any] = field(default_factory=dict)
    # The result's shape, if it is not that of the inputs broadcast together.
    dims: Shape | None = None
    # What messages call it, where the kind does not say enough.
    what: str = ""

    def shape(self, *inputs: Shape) -> Shape:
        return np.broadcast_shapes(*inputs) if self.dims is None else self.dims

    def on_host(self) -> HostOp:
        return HostOp.of(self.kind, **self.attributes)

    def can_be_negative(self, *inputs: bool) -> bool:
        if self.kind in _KEEP_SIGN or (self.kind == "pad" and self.attributes["value"] >= 0):
            return any(inputs)
        return self.kind not in _NEVER_NEGATIVE


@dataclass(frozen=True, eq=False)
class Unread(Op):
    """Stands in for a layer that we could not read, so that the rest can still be checked.

    With no `dims` its shape is unknown. The layers after it are then Unread too, with no `what`.
    """

    what: str = ""
    dims: Shape | None = None
    # Set when the trouble is in how the layer is written, and not in its type.
    fault: InputError | None = None

    def shape(self, *inputs: Shape) -> Shape:
        return (1,) if self.dims is None else self.dims

    def on_host(self) -> HostOp:
        raise NotImplementedError(self.what)

    def can_be_negative(self, *inputs: bool) -> bool:
        return True
