"""Writing a set of files so that they appear together or not at all."""

import os
import re
import secrets
import zlib
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, Self

from tidl_proto.errors import InputError
from tidl_proto.locks import locked

# A file on its way in or out: its name, the token of the writer, and which of the two it is.
_HIDDEN = re.compile(r"\.(?P<name>.*)\.(?P<token>[0-9a-f]{8})\.(new|old)")
# In characters, which may take four bytes each.
_LONGEST_KEPT_NAME = 50


class Outputs:
    """Stages files beside their targets, and moves them into place when the block ends well.

    Every old file is moved aside before any new one appears, so not even a kill can leave a new
    file beside an old one of the same set. Writers to one folder take turns to do so, and each
    clears away what a killed one left.
    """

    def __init__(self, inputs: Iterable[Path] = ()) -> None:
        self._inputs = {identity for path in inputs if (identity := _identity(path))}
        self._staged: dict[Path, Path] = {}
        self._streams: list[BinaryIO] = []
        self._new_folders: list[Path] = []
        self._current = Path()
        self._token = secrets.token_hex(4)
        self._folders: set[Path] = set()
        self._superseded: list[tuple[Path, str]] = []
        self._claims = ExitStack()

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
                folder.mkdir(exist_ok=True)
                self._new_folders.append(folder)
        if target.parent not in self._folders:
            self._claim(target.parent)
        self._staged[target] = self._hidden(target, "new")
        self._streams.append(self._staged[target].open("xb"))
        return self._streams[-1]

    def write(self, path: Path, data: bytes) -> None:
        with self.open(path) as stream:
            stream.write(data)

    def supersede(self, folder: Path, pattern: str) -> None:
        """Files that match are of an earlier set, and go when this one appears. Inputs stay."""
        self._superseded.append((Path(os.path.realpath(folder)), pattern))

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
                with ExitStack() as turns:
                    for folder in sorted(self._folders):  # one order, so no two wait on each other
                        turns.enter_context(locked(folder))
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

    def _hidden(self, target: Path, role: str) -> Path:
        return target.with_name(f".{_short_name(target)}.{self._token}.{role}")

    def _claim(self, folder: Path) -> None:
        """Mark our staged files as in use, with a file that stays locked while we live."""
        with locked(folder) as granted:
            if granted:
                _remove_abandoned(folder)
            marker = _marker(folder, self._token)
            marker.touch()
            self._claims.callback(marker.unlink, missing_ok=True)
            self._claims.enter_context(locked(marker))
        self._folders.add(folder)

    def _swap(self) -> None:
        for stream in self._streams:
            stream.close()
        stale = [
            path
            for folder, pattern in self._superseded
            for path in folder.glob(pattern)
            if path.is_file() and _identity(path) not in self._inputs
        ]
        old = {path: self._hidden(path, "old") for path in [*self._staged, *stale] if path.exists()}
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
        replaced = {path.with_name(_short_name(path)) for path in [*self._staged, *stale]}
        for folder in self._folders:
            for path, parts in _hidden_files(folder, "old"):
                if folder / parts["name"] in replaced:  # ours, and any that a kill left
                    with suppress(OSError):
                        path.unlink()

    def _clean_up(self) -> None:
        for stream in self._streams:
            with suppress(OSError):
                stream.close()
        for staged in self._staged.values():
            with suppress(OSError):
                staged.unlink()
        with suppress(OSError):
            self._claims.close()
        for folder in reversed(self._new_folders):
            with suppress(OSError):  # it stays if anything was written to it
                folder.rmdir()


def _short_name(target: Path) -> str:
    """Different for each target, and short enough to add to within a name's 255 bytes."""
    if len(target.name) <= _LONGEST_KEPT_NAME:
        return target.name
    return f"{target.name[:_LONGEST_KEPT_NAME]}~{zlib.crc32(os.fsencode(target.name)):08x}"


def _marker(folder: Path, token: str) -> Path:
    return folder / f"..{token}.new"


def _hidden_files(folder: Path, role: str) -> list[tuple[Path, re.Match[str]]]:
    matches = ((path, _HIDDEN.fullmatch(path.name)) for path in folder.glob(f".*.{role}"))
    return [(path, parts) for path, parts in matches if parts]


def _remove_abandoned(folder: Path) -> None:
    """Staged files whose writer has gone."""
    for path, parts in _hidden_files(folder, "new"):
        marker = _marker(folder, parts["token"])
        with locked(marker, wait=False) as is_free, suppress(OSError):
            if is_free or not marker.exists():
                path.unlink()


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
