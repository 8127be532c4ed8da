import shutil
from contextlib import chdir
from functools import cache
from pathlib import Path

import pytest

from support.caffe_net import small_classifier
from support.deployed import small_detector, write_pictures
from support.staged import host_between
from tidl_importer.api.deploying import deploy
from tidl_importer.device import cost

MODELS = {
    "classifier": lambda: small_classifier().config(),
    "detector": lambda: small_detector().config(),
    "stages": lambda: host_between().config(),
}


def slowed(milliseconds):
    return lambda *arguments: 1e5 * milliseconds(*arguments)


@pytest.fixture(scope="session")
def _deployed_once(tmp_path_factory):
    @cache
    def made(name):
        with chdir(tmp_path_factory.mktemp(name)), pytest.MonkeyPatch.context() as patched:
            if name == "detector":  # as slow as a real one, so that its plan is a pipeline
                patched.setattr(cost, "milliseconds", slowed(cost.milliseconds))
            assert deploy(MODELS[name](), "out").ok
            write_pictures(12)
            return Path.cwd()

    return made


@pytest.fixture
def deployed(_deployed_once, folder):
    """Copies a model, its import, its deployed `out` and some `pictures` into the test's folder."""
    return lambda name: shutil.copytree(_deployed_once(name), folder, dirs_exist_ok=True) / "out"
