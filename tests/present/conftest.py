"""One browser, and the reports that several tests open."""

import shutil
from contextlib import chdir

import pytest
from playwright.sync_api import sync_playwright

from support.caffe_net import small_classifier
from support.staged import host_between
from tidl_importer import import_model, write_report


@pytest.fixture(scope="session")
def browser():
    path = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not path:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="session")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def show(tab):
    """Opens a report afresh. An error, a dialog or a request to the network fails the test."""
    trouble = []

    def note(event):
        trouble.append(event)

    def note_request(request):
        if not request.url.startswith(("file:", "data:")):
            note(request)

    def open_report(file, width=1400, scheme="light"):
        tab.goto("about:blank")
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(color_scheme=scheme)
        tab.goto(file.absolute().as_uri())
        return tab

    listeners = {"pageerror": note, "dialog": note, "request": note_request}
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_report
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert trouble == []


@pytest.fixture(scope="session")
def report_on(tmp_path_factory):
    """Imports a net in a folder of its own, and gives its page."""

    def make(net, **keys):
        with chdir(tmp_path_factory.mktemp("report")):
            import_model(config := net.config(**keys))
            return write_report(config).file.absolute()

    return make


@pytest.fixture(scope="session")
def classifier_report(report_on):
    """Its SoftMax runs on the DSP."""
    return report_on(small_classifier(), frames=64, layersGroupId="0 1 1 1 1 1 1 1 1 2 0")


@pytest.fixture(scope="session")
def staged_report(report_on):
    return report_on(host_between())
