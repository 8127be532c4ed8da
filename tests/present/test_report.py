"""The HTML report, in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from support.caffe_net import CaffeNet, small_classifier
from tidl_importer import import_model, write_report

SCRIPT = "</script><script>document.title='run'</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not path:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser):
    page, trouble = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on(
        "request", lambda request: request.url[:5] in ("file:", "data:") or trouble.append(request)
    )

    def open_report(report):
        page.goto(report.file.absolute().as_uri())
        return page

    yield open_report
    assert trouble == []


@pytest.mark.parametrize("name", ["<script>", SCRIPT])
def test_a_layer_s_name_stays_text_and_a_click_shows_the_layer(show, name):
    net = small_classifier()
    net.lines[3] = net.lines[3].replace('name: "conv2"', f'name: "{name}"')
    net.weights[name] = net.weights.pop("conv2")
    import_model(config := net.config())
    page = show(write_report(config))
    assert page.title() == "net.prototxt: TIDL report"
    assert page.locator(".node").count() == 11
    page.locator(".node").nth(2).click()
    assert page.inner_text("#detail h2") == name
    assert page.locator("#detail img").evaluate_all(
        "images => images.map(image => image.naturalWidth > 0)"
    ) == [True, True]
    assert page.locator("#detail .bars div").count() == 64
    assert all(
        words in page.inner_text("#detail") for words in ("SQNR, this layer alone", "kernel_w")
    )
    assert all(
        words in page.inner_text("#summary")
        for words in ("Rewrites", "plain pixels", "estimated time")
    )


def test_a_bare_net(show, testdata):
    models = testdata / "ti/test/testvecs/config/tidl_models"
    page = show(
        write_report(
            models / "tidl_net_jdetNet_ssd.bin",
            "bare.html",
            params=models / "tidl_param_jdetNet_ssd.bin",
        )
    )
    assert page.locator(".node").count() == 45
    assert "Stored weights" in page.inner_text("#detail")


def test_250_layers_can_be_searched_and_never_overlap(show):
    net = CaffeNet((2, 6, 6))
    for block in range(125):
        skip = net.top
        net.conv(2, 2, 1, name=f"branch{block}")
        net.add("Eltwise", "eltwise_param { coeff: 1 coeff: 0.05 }", bottom=[skip, net.top])
    report = write_report(net.config(frames=4))
    page = show(report)
    assert report.file.stat().st_size < 3 << 20
    places = page.locator(".node").evaluate_all(
        "nodes => nodes.map(node => node.getAttribute('transform'))"
    )
    assert len(set(places)) == len(places) > 250
    page.fill("#search", "branch124")
    assert page.inner_text("#detail h2") == "branch124"
    assert 0 < page.locator(".node.selected").bounding_box()["y"] < 900
