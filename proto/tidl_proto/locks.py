"""Locks between processes. The system drops them when their holder ends, even by a kill.

Where there are none, as on Windows and some network drives, no lock is ever granted.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Holds an existing file or folder, and gives whether that was granted."""
    with ExitStack() as stack:
        granted = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
                granted = True
        yield granted
