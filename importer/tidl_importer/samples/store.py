"""Calibration frames, decoded once and kept on disk so that memory does not grow with them."""

import hashlib
import math
import tempfile
from collections.abc import Sequence
from itertools import groupby
from threading import Lock
from types import TracebackType
from typing import Self

import numpy as np

from tidl_importer.progress import Progress
from tidl_importer.samples import texture
from tidl_importer.samples.listing import Entry
from tidl_importer.samples.reading import Batch, Frame, Reader
from tidl_proto.errors import InputError
from tidl_sim.fixed import Array

# Enough to show how a set was saved, and the fewest scenes that calibrate well.
FEW_FRAMES = 16


class FrameStore:
    def __init__(
        self, reader: Reader, entries: Sequence[Entry], where: object, progress: Progress
    ) -> None:
        self.reader, self.entries = reader, entries
        self.warnings: list[str] = []
        self._sizes = [math.prod(contract.shape) for contract in reader.contracts]
        self.labels: list[int | None] = []
        self._raw: list[bool] = []
        self._lock = Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._fill(where, progress)
        except BaseException:
            self._file.close()
            raise

    def __len__(self) -> int:
        return len(self._raw)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def spread(self, count: int) -> list[int]:
        """The indexes of up to `count` frames, from the first to the last."""
        return [int(i) for i in np.linspace(0, len(self) - 1, min(count, len(self))).round()]

    def digest(self) -> str:
        """Of the bytes that the board would be fed, wherever their files are."""
        found = hashlib.sha256()
        for index in range(len(self)):
            for data in self.data([index]):
                found.update(data.tobytes())
        return found.hexdigest()

    def is_raw(self, index: int) -> bool:
        return self._raw[index]

    def batch(self, indexes: Sequence[int]) -> Batch:
        alike = groupby(map(self._frame, indexes), key=lambda frame: frame.raw)
        parts = [self.reader.batch(list(frames)) for _, frames in alike]
        if len(parts) == 1:
            return parts[0]
        data = [np.concatenate(x) for x in zip(*(part.data for part in parts), strict=True)]
        pixels = [np.concatenate(x) for x in zip(*(part.pixels for part in parts), strict=True)]
        return Batch(data, pixels, [None] * len(indexes))

    def data(self, indexes: Sequence[int]) -> list[Array]:
        return self.batch(indexes).data

    def _frame(self, index: int) -> Frame:
        with self._lock:
            self._file.seek(index * sum(self._sizes))
            chunks = [self._file.read(size) for size in self._sizes]
        shapes = (contract.shape for contract in self.reader.contracts)
        planes = [
            np.frombuffer(c, np.uint8).reshape(s) for c, s in zip(chunks, shapes, strict=True)
        ]
        return Frame(planes, self._raw[index])

    def _fill(self, where: object, progress: Progress) -> None:
        blank = 0
        with progress("Reading the samples", None) as advance:
            for frame in self.reader.frames(self.entries):
                try:
                    self._file.writelines(planes.tobytes() for planes in frame.planes)
                    self._file.flush()
                except OSError as error:
                    cause = f"cannot hold the decoded samples: {error.strerror}"
                    raise InputError(
                        tempfile.gettempdir(), cause, "free some space, or set TMPDIR"
                    ) from None
                self._raw.append(frame.raw)
                self.labels.append(frame.label)
                blank += all(texture.is_blank(planes) for planes in frame.planes)
                advance(1)
        if blank == len(self):
            raise InputError(
                where,
                f"holds only blank frames ({blank}), so there is nothing to calibrate on",
                "give frames like those that the board will see",
            )
        self.warnings += self.reader.notes
        if blank:
            self.warnings.append(f"{blank} of the {len(self)} sample frames are blank")
        if self.reader.limit and len(self) < self.reader.limit:
            self.warnings.append(
                f"numSampleInData is {self.reader.limit}, but there are only {len(self)} frames"
            )
