import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from tidl_importer.cli.main import main

TESTDATA = Path(os.environ.get("TIDL_TESTDATA", Path(__file__).parents[2] / "shared" / "testdata"))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI may not skip: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def testdata():
    if not TESTDATA.is_dir():
        pytest.skip(f"other people's models are not at {TESTDATA}; set TIDL_TESTDATA")
    return TESTDATA


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Every test works in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def first_user(testdata, folder):
    for file in (testdata / "first_user").iterdir():
        shutil.copyfile(file, folder / file.name)
    return folder


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def tidl(capsys):
    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Ran(status, *capsys.readouterr())

    return run
