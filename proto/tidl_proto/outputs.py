"""Writing a set of files so that they appear together or not at all."""

import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, Self

from tidl_proto.errors import InputError


class Outputs:
    """Stages files beside their targets, and moves them into place when the block ends well.

    Every old file is moved aside before any new one appears, so not even a kill can leave a new
    file beside an old one of the same set.
    """

    def __init__(self, inputs: Iterable[Path] = ()) -> None:
        self._inputs = {identity for path in inputs if (identity := _identity(path))}
        self._staged: dict[Path, Path] = {}
        self._streams: list[BinaryIO] = []
        self._new_folders: list[Path] = []
        self._current = Path()

    def check(self, *paths: Path) -> None:
        """Refuse targets that are inputs, folders or each other, before work is spent on them."""
        taken = set(self._staged)
        for path in paths:
            target = Path(os.path.realpath(path))
            if _identity(target) in self._inputs:
                cause = "is an input, and would be overwritten"
            elif target in taken:
                cause = "is named for two different outputs"
            elif any(folder.is_file() for folder in target.parents):
                cause = "cannot be written: part of its path is a file, not a folder"
            elif target.exists() and not target.is_file():
                cause = "is a folder or a device, not a file"
            else:
                taken.add(target)
                continue
            raise InputError(path, cause, "choose another output path")

    def open(self, path: Path) -> BinaryIO:
        """A stream whose contents will become `path`."""
        self.check(path)
        self._current = path
        target = Path(os.path.realpath(path))
        for folder in reversed(target.parents):
            if not folder.exists():
                folder.mkdir()
                self._new_folders.append(folder)
        self._staged[target] = _sibling(target, "new")
        self._streams.append(self._staged[target].open("xb"))
        return self._streams[-1]

    def write(self, path: Path, data: bytes) -> None:
        with self.open(path) as stream:
            stream.write(data)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if error is None:
                self._swap()
        except OSError as failure:
            error = failure
        finally:
            self._clean_up()
        if isinstance(error, OSError):
            raise InputError(
                self._current,
                f"cannot be written: {error.strerror or error}",
                "free some space or choose another output path; earlier outputs are unchanged",
            ) from None

    def _swap(self) -> None:
        for stream in self._streams:
            stream.close()
        old = {target: _sibling(target, "old") for target in self._staged if target.exists()}
        try:
            for target, aside in old.items():
                self._current = target
                os.replace(target, aside)
            for target, staged in reversed(self._staged.items()):
                self._current = target
                os.replace(staged, target)
        except BaseException:
            for target, staged in self._staged.items():
                if not staged.exists():
                    target.unlink()
            for target, aside in old.items():
                if aside.exists():
                    os.replace(aside, target)
            raise
        for aside in old.values():
            aside.unlink()

    def _clean_up(self) -> None:
        for stream in self._streams:
            with suppress(OSError):
                stream.close()
        for staged in self._staged.values():
            with suppress(OSError):
                staged.unlink()
        for folder in reversed(self._new_folders):
            with suppress(OSError):  # it stays if anything was written to it
                folder.rmdir()


def _sibling(target: Path, role: str) -> Path:
    return target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.{role}")


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
