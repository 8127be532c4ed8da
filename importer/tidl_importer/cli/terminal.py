"""Printing. Text from the user's files is never taken as markup or as terminal controls."""

import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tidl_importer.present.json_text import json_pieces, to_json_text
from tidl_importer.present.sections import Result
from tidl_importer.progress import Advance
from tidl_proto.errors import InputError

_CONTROLS = re.compile("[\0-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOURS = {"good": "green", "bad": "bold red", "warning": "yellow", "heading": "bold"}
_PROGRESS_DELAY = 0.25
_PLAIN_PROGRESS_SECONDS = 1.5


def clean(text: object) -> str:
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def say(text: object = "", style: str = "") -> None:
    if style and sys.stdout.isatty():
        from rich.console import Console

        Console().out(clean(text), style=_COLOURS[style], highlight=False)
    else:
        print(clean(text))


def show(result: Result, as_json: bool) -> None:
    if as_json:
        sys.stdout.writelines(json_pieces(result.to_json()))
        return
    shown = [section for section in result.sections() if section.lines or section.table]
    for section in shown:
        if section is not shown[0]:
            say()
        if section.title:
            say(section.title, section.style or "heading")
        if section.table:
            _table(*section.table)
        for line in section.lines:
            if section.title:
                say("  " + line.replace("\n", "\n  "))
            else:
                say(line, section.style)


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns with nothing in them are left out."""
    from rich.cells import cell_len

    cells = [[clean(cell).replace("\n", "\\n") for cell in row] for row in rows]
    lines = [[heading.lstrip("<") for heading in headings], *cells]
    shown = [i for i in range(len(headings)) if any(row[i] for row in cells)]
    widths = {i: max(cell_len(line[i]) for line in lines) for i in shown}
    for line in lines:
        gaps = {i: " " * (widths[i] - cell_len(line[i])) for i in shown}
        padded = (line[i] + gaps[i] if headings[i][0] == "<" else gaps[i] + line[i] for i in shown)
        say("  ".join(padded).rstrip(), "heading" if line is lines[0] else "")


def warn(text: str) -> None:
    print(clean(f"warning: {text}"), file=sys.stderr)


def fail(error: InputError, as_json: bool, status: int) -> int:
    print(clean(f"error: {error}"), file=sys.stderr)
    if as_json:
        print(to_json_text({"ok": False, "error": error.to_json()}, indent=2))
    return status


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Advance]:
    """On stderr, once a job has taken a moment: a bar on a terminal, and plain lines otherwise."""
    done, finished = 0, threading.Event()

    def advance(count: int) -> None:
        nonlocal done
        done += count

    def draw() -> None:
        if not sys.stderr.isatty():
            wait = _PLAIN_PROGRESS_SECONDS
            while not finished.wait(wait):
                print(
                    f"{label}... " + (f"{done}/{total}" if total else f"{done or ''}"),
                    file=sys.stderr,
                )
                wait *= 2
        elif not finished.wait(_PROGRESS_DELAY):
            from rich.console import Console
            from rich.progress import Progress

            with Progress(
                console=Console(stderr=True), transient=True, redirect_stdout=False
            ) as bar:
                task = bar.add_task(label, total=total)
                while not finished.wait(0.1):
                    bar.update(task, completed=done)

    painter = threading.Thread(target=draw, daemon=True)
    painter.start()
    try:
        yield advance
    finally:
        finished.set()
        painter.join()
