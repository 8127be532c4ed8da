"""How each layer's range moves from frame to frame."""

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tidl_sim.fixed import Integers

EARLY_FRAMES = 10


@dataclass(frozen=True)
class History:
    """tidl-api's quantHistoryParam1, quantHistoryParam2 and quantMargin, in percent."""

    early: int = 20
    late: int = 5
    margin: int = 0

    @property
    def moves(self) -> bool:
        return bool(self.early or self.late)

    def describe(self, cores: int = 1) -> str:
        """What becomes of the ranges, to follow the word "ranges"."""
        settings = f"({self.early}/{self.late}/{self.margin})"
        widened = f"widened by {self.margin}%"
        if not self.moves:
            return f"as stored but {widened} {settings}" if self.margin else f"frozen {settings}"
        moving = f"moving and {widened} {settings}" if self.margin else f"moving {settings}"
        return f"{moving} on {cores} cores" if cores > 1 else moving


FROZEN = History(0, 0, 0)
BOARD_DEFAULT = History()


class Ranges(Protocol):
    """Gives the (minimum, maximum) that each frame of one batch is rescaled with."""

    @property
    def needs_seen(self) -> bool: ...

    def for_frames(self, data_id: int, stored: tuple[int, int], seen: Integers) -> Integers: ...


class OwnRanges:
    """Each frame is rescaled with its own range, as in TI's calibration pass."""

    needs_seen = True

    def for_frames(self, data_id: int, stored: tuple[int, int], seen: Integers) -> Integers:
        return np.where(seen.any(axis=1, keepdims=True), seen, stored)


@dataclass(frozen=True)
class GivenRanges:
    """The stored ranges, or those given in their place."""

    given: dict[int, tuple[int, int]]
    needs_seen: bool = False

    def for_frames(self, data_id: int, stored: tuple[int, int], seen: Integers) -> Integers:
        return np.full_like(seen, self.given.get(data_id, stored))


class MovingRanges:
    """One batch's link in the chain of ranges.

    A layer waits only for the same layer of the batch before, so batches can overlap in time.
    Frames go to the cores in turn, and each core keeps its own ranges.
    """

    def __init__(
        self,
        history: History,
        cores: int,
        frames: range,
        data_ids: list[int],
        previous: "MovingRanges | None",
    ) -> None:
        self.history, self.cores, self.frames = history, cores, frames
        self.needs_seen = history.moves
        self.after: dict[int, Future[list[tuple[int, int]]]] = {}
        if history.moves:
            self.after = {data_id: Future() for data_id in data_ids}
        # For each layer that is part of the way through: its next frame, and the ranges so far.
        self._under_way: dict[int, tuple[int, list[tuple[int, int]]]] = {}
        self.before = previous.after if previous else {}

    def for_frames(self, data_id: int, stored: tuple[int, int], seen: Integers) -> Integers:
        used = self._move(data_id, stored, seen) if self.after else np.full_like(seen, stored)
        if self.history.margin:
            used = used + np.sign(used) * (np.abs(used) * self.history.margin // 100)
        return used

    def abandon(self) -> None:
        """Release the batch that waits on this one."""
        for future in self.after.values():
            future.cancel()

    def _move(self, data_id: int, stored: tuple[int, int], seen: Integers) -> Integers:
        if data_id in self._under_way:
            first, ranges = self._under_way[data_id]
        else:
            first = self.frames.start
            ranges = list(self.before[data_id].result()) if self.before else [stored] * self.cores
        used = []
        for frame, (seen_low, seen_high) in enumerate(seen.tolist(), first):
            turn, core = divmod(frame, self.cores)
            percent = self.history.early if turn < EARLY_FRAMES else self.history.late
            low, high = ranges[core]
            used.append((low, high))
            ranges[core] = (
                low + int((seen_low - low) * percent / 100),
                high + int((seen_high - high) * percent / 100),
            )
        self._under_way[data_id] = first + len(seen), ranges
        if first + len(seen) == self.frames.stop:
            self.after[data_id].set_result(ranges)
        return np.array(used, np.int64)
