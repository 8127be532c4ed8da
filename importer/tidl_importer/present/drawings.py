"""Answers drawn on their pictures and videos, as files in a folder."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tidl_importer.samples import decoding
from tidl_importer.samples.contract import Contract
from tidl_importer.samples.listing import Entry, Kind
from tidl_importer.samples.reading import Origin
from tidl_proto.errors import InputError
from tidl_proto.outputs import Outputs
from tidl_runtime.answers import Answer
from tidl_sim.fixed import Array

# For a video that does not say how fast it plays.
_USUAL_RATE = 25


class Drawings:
    """Takes the frames in order. Each picture is read again, so that batches need not hold them."""

    def __init__(
        self, folder: Path, entries: Sequence[Entry], contract: Contract, outputs: Outputs
    ) -> None:
        self._folder, self._contract, self._outputs = folder, contract, outputs
        self._kinds = {entry.path: entry.kind for entry in entries}
        self._root = Path(
            os.path.commonpath([os.path.abspath(path.parent) for path in self._kinds])
        )
        self._video = ExitStack()
        self._frames: Iterator[Array] = iter(())
        self._writer: Any = None
        self.written: dict[Path, None] = {}
        outputs.check(self._target(entries[0].path, entries[0].path.suffix))

    def add(self, origin: Origin, pixels: Array, answer: Answer) -> None:
        """`pixels` are the input's planes, which stand in for the picture of a raw frame."""
        import cv2

        path, kind = origin.path, self._kinds[origin.path]
        if kind is Kind.VIDEO:
            if not origin.number:
                self._start_video(origin)
            self._writer.write(answer.draw(next(self._frames)))
            return
        if kind is Kind.IMAGE:
            values = decoding.decode_image(path)
            picture = decoding.eight_bit_picture(values, self._contract.pixel_max, path)
            ending = path.suffix if path.suffix.lower() in (".jpg", ".jpeg") else ".png"
        else:
            picture, ending = self._picture_of(pixels), f"-{origin.number + 1}.png"
        target = self._claim(path, ending)
        data = cv2.imencode(target.suffix, answer.draw(picture))[1]
        self._outputs.write(target, data.tobytes())

    def close(self) -> None:
        """Ends the video that is being written, if any."""
        self._video.close()

    def _picture_of(self, pixels: Array) -> Array:
        planes = pixels.clip(0, 255).astype("uint8")
        if len(planes) != 3:
            return np.asarray(planes[0])
        return (planes[::-1] if self._contract.order == "RGB" else planes).transpose(1, 2, 0)

    def _start_video(self, origin: Origin) -> None:
        import cv2

        self.close()
        target, video = self._claim(origin.path, ".mp4"), self._video
        capture = cv2.VideoCapture(str(origin.path.absolute()))
        rate = capture.get(cv2.CAP_PROP_FPS)
        capture.release()
        scratch = Path(video.enter_context(TemporaryDirectory())) / "video.mp4"
        height, width = origin.size or (0, 0)
        codec, rate = cv2.VideoWriter.fourcc(*"mp4v"), rate if rate > 0 else _USUAL_RATE
        self._writer = cv2.VideoWriter(str(scratch), codec, rate, (width, height))
        if not self._writer.isOpened():
            raise InputError(target, "cannot be written as MPEG-4", "give the frames as pictures")
        video.callback(self._copy, scratch, target)
        video.callback(self._writer.release)
        self._frames = decoding.decode_video(origin.path, None, None)

    def _copy(self, scratch: Path, target: Path) -> None:
        with scratch.open("rb") as source, self._outputs.open(target) as stream:
            shutil.copyfileobj(source, stream)

    def _target(self, path: Path, ending: str) -> Path:
        inside = Path(os.path.abspath(path)).relative_to(self._root)
        return self._folder / inside.with_name(inside.stem + ending)

    def _claim(self, path: Path, ending: str) -> Path:
        """Files that would get one name, such as a.png and a.bmp, are numbered."""
        target, copy = self._target(path, ending), 1
        while target in self.written:
            copy += 1
            target = self._target(path, f"-{copy}{ending}")
        self.written[target] = None
        return target
