"""An application's frames: from pictures, videos and cameras, and back to files."""

from __future__ import annotations

from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tidl_runtime.arrays import Array
from tidl_runtime.folder import RunError

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

_PICTURES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
# For a camera or a video that does not tell its own.
_USUAL_RATE = 25.0


class Frame(NamedTuple):
    name: str
    # Height x width x BGR bytes.
    picture: Array
    # The file or camera that it is from and, unless it is a still, the frames a second.
    source: str = ""
    rate: float = 0.0


def read_frames(sources: Iterable[str], pixel_max: float = 0.0) -> Iterator[Frame]:
    """Each source is a picture, a folder of pictures, a video, or a camera's number."""
    for source in sources:
        path = Path(source)
        if path.is_dir():
            files = [file for file in sorted(path.iterdir()) if _is_picture(file)]
            if not files:
                raise RunError(f"{source} holds no pictures; give {', '.join(_PICTURES)} files")
            yield from (_still(file, pixel_max) for file in files if not file.name.startswith("."))
        elif path.exists():
            yield from [_still(path, pixel_max)] if _is_picture(path) else _film(source, source)
        elif source.isdecimal():
            yield from _film(int(source), f"camera {source}")
        else:
            raise RunError(f"{source} does not exist; give a picture, a video or a camera's number")


def _opencv() -> Any:
    try:
        import cv2
    except ImportError:
        raise RunError("pictures need OpenCV; run `apt install python3-opencv`") from None
    return cv2


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in _PICTURES and path.is_file()


def _still(path: Path, pixel_max: float) -> Frame:
    cv2, data = _opencv(), np.frombuffer(path.read_bytes(), np.uint8)
    picture = cv2.imdecode(data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH) if data.size else None
    if picture is None:
        raise RunError(f"{path} cannot be decoded as a picture; remove it, or save it as PNG")
    if picture.dtype != np.uint8:
        if not pixel_max:
            raise RunError(f"{path} has more than 8 bits; convert it, or import with inPixelMax")
        picture = np.rint(picture * (255 / pixel_max)).clip(0, 255).astype(np.uint8)
    return Frame(str(path), picture, str(path))


def _film(source: str | int, name: str) -> Iterator[Frame]:
    cv2 = _opencv()
    capture = cv2.VideoCapture(source)
    try:
        rate = capture.get(cv2.CAP_PROP_FPS)
        for number in count():
            was_read, picture = capture.read()
            if was_read:
                yield Frame(
                    f"{name} frame {number}", picture, name, rate if rate > 0 else _USUAL_RATE
                )
            elif number:
                return
            else:
                raise RunError(f"{name} gives no frames; give a picture, a video or a camera")
    finally:
        capture.release()


class Drawings:
    """Saves into a folder: a PNG for each still, and an AVI for each video. It replaces nothing."""

    def __init__(self, folder: str | Path) -> None:
        self._folder = Path(folder)
        self._source = ""
        self._video: Any = None

    def __enter__(self) -> Drawings:
        return self

    def __exit__(self, *error: object) -> None:
        self._end_video()

    def save(self, frame: Frame, drawn: Array) -> None:
        cv2 = _opencv()
        if not frame.rate:
            self._new_file(frame, ".png").write_bytes(cv2.imencode(".png", drawn)[1].tobytes())
            return
        if frame.source != self._source:
            self._end_video()
            path, size = self._new_file(frame, ".avi"), (drawn.shape[1], drawn.shape[0])
            # OpenCV has Motion JPEG built in, so it needs no codec.
            codec = cv2.VideoWriter_fourcc(*"MJPG")
            self._source, self._video = (
                frame.source,
                cv2.VideoWriter(str(path), codec, frame.rate, size),
            )
            if not self._video.isOpened():
                raise RunError(f"cannot write {path}; choose another folder")
        self._video.write(drawn)

    def _end_video(self) -> None:
        if self._video is not None:
            self._video.release()
        self._source, self._video = "", None

    def _new_file(self, frame: Frame, ending: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        stem = Path(frame.source).stem or "frame"
        path, number = self._folder / f"{stem}{ending}", 1
        while path.exists():
            number += 1
            path = self._folder / f"{stem}-{number}{ending}"
        return path
