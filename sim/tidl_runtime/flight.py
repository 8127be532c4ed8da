"""Keeping frames in flight on every core, while the host runs its stages for others.

Waiting for a core stops every Python thread, and a core cannot be asked whether it has finished.
So there is one thread, which waits only for a lane that is due, or when it has nothing else to do.
"""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from tidl_runtime.program import DeviceStage, HostStage, Program

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from tidl_runtime.arrays import Array
    from tidl_runtime.lanes import Lane


@dataclass(eq=False)
class _Frame:
    label: Any
    tensors: dict[int, Array]
    # The stage that it waits for or is in, and the bytes for it.
    stage: int = 0
    encoded: list[Array] = field(default_factory=list)


class _Running(NamedTuple):
    frame: _Frame
    stage: DeviceStage
    due: float


class Flight:
    """One run of frames. `lanes` has a list for each net, and `limit` bounds the frames held."""

    def __init__(self, program: Program, lanes: Sequence[Sequence[Lane]], limit: int) -> None:
        self._program, self._limit = program, max(limit, 1)
        self._lanes = dict(zip(program.nets, lanes))
        self._waiting: dict[DeviceStage, deque[_Frame]] = {net: deque() for net in program.nets}
        self._running: dict[Lane, _Running] = {}
        # Every frame that has been read and not yet given back, in order.
        self._held: deque[_Frame] = deque()

    def run(
        self, frames: Iterable[tuple[Any, Sequence[Array]]]
    ) -> Iterator[tuple[Any, dict[str, Array]]]:
        """From pairs of a label and inputs to pairs of that label and outputs, in order."""
        source, has_more = iter(frames), True
        failure: Exception | None = None
        try:
            while has_more or self._held:
                if has_more and self._wants_a_frame():
                    try:
                        label, inputs = next(source)
                    except StopIteration:
                        has_more = False
                    except Exception as error:  # the frames before it still get their answers
                        has_more, failure = False, error
                    else:
                        self._held.append(_Frame(label, dict(enumerate(inputs))))
                        self._advance(self._held[-1])
                elif self._running:
                    self._collect(min(self._running, key=lambda lane: self._running[lane].due))
                while self._held and self._held[0].stage == len(self._program.stages):
                    frame = self._held.popleft()
                    yield frame.label, self._program.outputs(frame.tensors)
        finally:
            for lane in self._running:
                lane.abandon()
        if failure:
            raise failure

    def _wants_a_frame(self) -> bool:
        first, *later = self._program.nets
        is_jammed = self._waiting[first] or any(len(self._waiting[net]) > 1 for net in later)
        if is_jammed or len(self._held) >= self._limit:
            return False
        if all(lane in self._running for lane in self._lanes[first]):
            return True  # to have one ready for the lane that finishes next
        return all(running.due > time.monotonic() for running in self._running.values())

    def _collect(self, lane: Lane) -> None:
        frame, stage, _ = self._running.pop(lane)
        outputs = lane.wait()
        self._dispatch(stage)  # before the host's work, so that the core is not left idle
        stage.decode(outputs, frame.tensors)
        frame.stage += 1
        self._advance(frame)

    def _advance(self, frame: _Frame) -> None:
        """Through the host's stages, as far as the next net or the end."""
        for stage in self._program.stages[frame.stage :]:
            if not isinstance(stage, HostStage):
                frame.encoded = stage.encode(frame.tensors)
                self._waiting[stage].append(frame)
                self._dispatch(stage)
                return
            stage.run(frame.tensors)
            frame.stage += 1

    def _dispatch(self, stage: DeviceStage) -> None:
        idle = [lane for lane in self._lanes[stage] if lane not in self._running]
        if not idle or not self._waiting[stage]:
            return
        lane = min(idle, key=lambda lane: lane.seconds)
        frame = self._waiting[stage].popleft()
        lane.start(frame.encoded)
        self._running[lane] = _Running(frame, stage, time.monotonic() + lane.seconds)
