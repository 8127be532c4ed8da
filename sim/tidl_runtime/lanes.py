"""What runs a net: on the board, or on the simulator of a PC."""

from __future__ import annotations

from abc import ABC, abstractmethod
from importlib import import_module
from typing import TYPE_CHECKING

from tidl_runtime.folder import Net, RunError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tidl_runtime.arrays import Array


class Lane(ABC):
    """Takes one frame at a time: a core, or a pipeline of two."""

    name: str

    @abstractmethod
    def start(self, inputs: Sequence[Array]) -> None:
        """Returns at once. Each input is 1 x channels x height x width bytes."""

    @abstractmethod
    def wait(self) -> list[Array]:
        """The outputs of the frame that was started, as bytes that are the caller's to keep."""

    @abstractmethod
    def abandon(self) -> None:
        """Lets any frame that is under way finish, whatever becomes of it."""

    @property
    @abstractmethod
    def seconds(self) -> float:
        """How long a frame is expected to take, while the other lanes are busy too."""


class SimulatedLane(Lane):
    name = "the simulator"

    def __init__(self, net: Net) -> None:
        try:  # by name, since a board has no such package and must not need it
            machine = import_module("tidl_sim.machine")
        except ImportError as error:
            raise RunError(
                f"found neither TI's tidl module nor the simulator ({error}); run this on the"
                " board, or with the Python that `tidl deploy` is installed in"
            ) from None
        self._machine = machine.Machine.load(net.net_file, net.params_file)
        self._inputs: Sequence[Array] = []

    def start(self, inputs: Sequence[Array]) -> None:
        self._inputs = inputs

    def wait(self) -> list[Array]:
        return [tensor.data for tensor in self._machine.run(self._inputs).outputs]

    def abandon(self) -> None:
        self._inputs = []

    @property
    def seconds(self) -> float:
        return 0.0
