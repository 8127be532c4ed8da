"""A deployed model, as an application uses it."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from tidl_runtime.board import LoadedNet, find_module
from tidl_runtime.flight import Flight
from tidl_runtime.folder import Folder, RunError
from tidl_runtime.lanes import Lane, SimulatedLane
from tidl_runtime.media import Frame
from tidl_runtime.pictures import Placement, Preparer
from tidl_runtime.shortcut import find_shortcut
from tidl_runtime.tasks import DecoderError, Task, load_function

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from pathlib import Path

    from tidl_runtime.answers import Answer
    from tidl_runtime.arrays import Array
    from tidl_runtime.program import Program


class Model:
    """Holds the plan's cores until it is closed, so use it in a `with` block.

    On a PC it runs on the simulator, and says so on stderr.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Folder(folder)
        self._inputs = self.folder.description["inputs"]
        # In pictures of more than 8 bits, the value that becomes 255.
        self.pixel_max: float = self._inputs[0]["pixel_max"]
        self.task = _task(self.folder)
        size = tuple(self._inputs[0]["shape"][1:])
        self._shortcut = find_shortcut(self.folder.program, self.task, size)
        self._is_streaming = False
        tidl = find_module()
        self.is_simulated = tidl is None
        # For each net, what takes its frames.
        self.lanes: list[Sequence[Lane]] = []
        with ExitStack() as loading:
            for net in self.folder.nets:
                if self.is_simulated:
                    self.lanes.append([SimulatedLane(net)])
                else:
                    loaded = LoadedNet(tidl, net)
                    loading.callback(loaded.close)
                    self.lanes.append(list(loaded.lanes))
            self._loaded = loading.pop_all()
        if self.is_simulated:
            print("This is not a board: running on the simulator.", file=sys.stderr)

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.lanes = []
        self._loaded.close()

    def answer(self, bgr: Array) -> Answer:
        """For one picture, which keeps only one core busy."""
        ((_, answer),) = self.answers([Frame("the picture", bgr)])
        return answer

    def answers(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Answer]]:
        """In order. Frames are read ahead, to keep every core busy."""
        if len(self._inputs) > 1 or self._inputs[0]["shape"][0] > 3:
            raise RunError("this model takes more than a picture; give its inputs to Model.stream")
        preparer = Preparer(self._inputs[0], self.folder.model)

        def prepared() -> Iterator[tuple[tuple[Frame, Placement], list[Array]]]:
            for frame in frames:
                data, placement = preparer.prepare(frame.picture)
                yield (frame, placement), [data]

        program, decoder = self.folder.program, self.task.answer
        if self._shortcut and self._shortcut.task is self.task:
            program, decoder = self._shortcut.program, self._shortcut.answer
        for (frame, placement), outputs in self._stream(program, prepared()):
            try:
                answer = decoder({name: x[0] for name, x in outputs.items()}, placement)
            except DecoderError as error:
                raise RunError(f"the decoder failed on {frame.name}: {error}") from None
            yield frame, answer

    def stream(
        self, frames: Iterable[tuple[Any, Sequence[Array]]]
    ) -> Iterator[tuple[Any, dict[str, Array]]]:
        """From pairs of any label and one frame's input bytes, to that label and float outputs."""
        return self._stream(self.folder.program, frames)

    def _stream(
        self, program: Program, frames: Iterable[tuple[Any, Sequence[Array]]]
    ) -> Iterator[tuple[Any, dict[str, Array]]]:
        if self._is_streaming or not self.lanes:
            raise RunError("the model is closed, or an earlier loop over its results is unfinished")
        flight = Flight(program, self.lanes, self.folder.frames_in_flight)
        self._is_streaming = True
        try:
            yield from flight.run((label, self._checked(inputs)) for label, inputs in frames)
        finally:
            self._is_streaming = False

    def _checked(self, inputs: Sequence[Array]) -> list[Array]:
        """Copies, since the caller may fill the same arrays again while these still wait."""
        wanted = [
            f"{(1, *info['shape'])} {'int8' if info['signed'] else 'uint8'}"
            for info in self._inputs
        ]
        given = [f"{data.shape} {data.dtype}" for data in inputs]
        if given != wanted:
            raise RunError(f"the model takes {', '.join(wanted)}, not {', '.join(given)}")
        return [np.array(data) for data in inputs]


def _task(folder: Folder) -> Task:
    description = folder.description["task"]
    name = description["function"]
    try:
        return Task(description, load_function(name, folder.model) if name else None)
    except (DecoderError, OSError) as error:
        raise RunError(f"cannot load the decoder {name}: {error}") from None
