"""Running a script as on a board: with the stand-in for TI's module, and none of our packages."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

STANDIN = Path(__file__).parent / "standin"
BOARD_PYTHON = Path.home() / ".cache/tidl-board-python/bin/python"


def board_python():
    """Python 3.7 with numpy 1.16 and OpenCV, which .ci/run installs."""
    python = Path(os.environ.get("TIDL_BOARD_PYTHON", BOARD_PYTHON))
    if not python.exists():
        pytest.skip(f"the board's Python is not at {python}; see .ci/run, or set TIDL_BOARD_PYTHON")
    return python


def board_environment(patch="", **board):
    """`patch` is code that changes the simulator behind the stand-in. A patch that exits is a
    crash. `board` may give eves, dsps, cmem_mib and version. The log is standin.log.
    """
    here = Path.cwd()
    environment = {
        **os.environ,
        "PYTHONPATH": str(STANDIN),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PATH": os.pathsep.join([str(STANDIN), os.environ["PATH"]]),
        "STANDIN_PYTHON": sys.executable,
        "STANDIN_PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        "STANDIN_BOARD": json.dumps(board),
        "STANDIN_LOG": str(here / "standin.log"),
        "STANDIN_LEAKS": str(here / "standin.leaks"),
    }
    if patch:
        (here / "standin_patch.py").write_text(textwrap.dedent(patch))
        environment["STANDIN_PATCH"] = str(here / "standin_patch.py")
    return environment


def on_board(*arguments, python=None, cwd=None, patch="", **board):
    """The finished process of `python ARGUMENTS`."""
    return subprocess.run(
        [python or board_python(), *map(str, arguments)],
        cwd=cwd,
        env=board_environment(patch, **board),
        capture_output=True,
        text=True,
        timeout=300,
    )
