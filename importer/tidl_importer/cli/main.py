"""Running a command. Its exit code is 0 done, 1 failed its check, 2 bad input."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from tidl_importer.cli import terminal
from tidl_importer.cli.arguments import make_parser
from tidl_proto.errors import InputError

BAD_INPUT = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(arguments: Sequence[str] | None = None) -> int:
    _prepare_streams()
    try:
        try:
            return _run(make_parser().parse_args(arguments))
        finally:
            sys.stdout.flush()
    except OSError as error:  # from printing: `_run` reports all others
        is_unread = isinstance(error, BrokenPipeError)
        if not is_unread:
            with suppress(OSError):
                print(f"error: cannot print: {error.strerror or error}", file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):  # or Python would try again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return _BROKEN_PIPE if is_unread else BAD_INPUT


def _prepare_streams() -> None:
    """Python gives None for a stream that was closed before it started."""
    sys.stdout = sys.stdout or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    sys.stderr = sys.stderr or os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _run(options: argparse.Namespace) -> int:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, as on Ctrl-C
    try:
        result = options.run(options)
        terminal.show(result, options.json)
    except InputError as error:
        return terminal.fail(error, options.json, BAD_INPUT)
    except MemoryError:
        cause = InputError(
            options.command, "ran out of memory", "use a smaller input size or model"
        )
        return terminal.fail(cause, options.json, BAD_INPUT)
    except KeyboardInterrupt:
        print("interrupted; earlier outputs are unchanged", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = InputError(
            error.filename or options.command, error.strerror or str(error), "check the path"
        )
        return terminal.fail(cause, options.json, BAD_INPUT)
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0 if result.ok else 1


def import_main() -> int:
    return main(["import", *sys.argv[1:]])


def viewer_main() -> int:
    return main(["viewer", *sys.argv[1:]])
