"""Layers that the device cannot run: those that the host computes, and those that nothing can."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tidl_importer.ir.base import Op, Shape, floats
from tidl_importer.ir.host_functions import FUNCTIONS
from tidl_proto.errors import InputError
from tidl_sim.fixed import Array


@dataclass(frozen=True, eq=False)
class HostOnly(Op):
    """One of the host's functions, by name. Attributes are JSON values or numpy arrays."""

    kind: str
    attributes: Mapping[str, Any] = field(default_factory=dict)
    # The result's shape, if it is not that of the inputs broadcast together.
    dims: Shape | None = None
    # What messages call it, where the kind does not say enough.
    what: str = ""

    def shape(self, *inputs: Shape) -> Shape:
        return np.broadcast_shapes(*inputs) if self.dims is None else self.dims

    def run(self, *inputs: Array) -> Array:
        return floats(FUNCTIONS[self.kind](*inputs, **self.attributes))

    def can_be_negative(self, *inputs: bool) -> bool:
        return True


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

    def run(self, *inputs: Array) -> Array:
        raise NotImplementedError(self.what)

    def can_be_negative(self, *inputs: bool) -> bool:
        return True
