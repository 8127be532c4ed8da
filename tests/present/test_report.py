"""What the HTML report opens with, and what it lists, in a real browser."""

from pathlib import Path

import pytest

from support.caffe_net import small_classifier
from support.onnx_net import OnnxNet
from support.pages import is_on_screen, overflows_sideways, selected
from support.staged import host_before
from tidl_importer import compare, import_model, view_net, write_report
from tidl_importer.present.net import NetView
from tidl_importer.present.sections import Section, Table

SCRIPT = "</script><script>document.title='run'</script><img src=x onerror=alert(1)>{data}"


def test_names_stay_text_and_a_click_shows_the_layer(show):
    net = small_classifier()
    net.lines[3] = net.lines[3].replace('name: "conv2"', f'name: "{SCRIPT}"')
    net.weights[SCRIPT] = net.weights.pop("conv2")
    import_model(config := net.config())
    page = show(write_report(config).file)
    assert page.title() == "net.prototxt: TIDL report"
    assert page.locator(".node").count() == 11
    page.locator(".node").nth(2).click()
    assert selected(page) == SCRIPT
    drawn = page.locator("#detail img").evaluate_all("all => all.map(x => x.naturalWidth > 0)")
    assert drawn == [True, True]
    assert page.locator("#detail .bars div").count() == 64
    assert all(x in page.inner_text("#detail") for x in ("SQNR, this layer alone", "kernel_w"))
    assert all(x in page.inner_text("#summary") for x in ("Rewrites", "plain pixels"))


@pytest.mark.parametrize("width", [400, 1400])
def test_it_opens_on_its_verdict(show, classifier_report, width):
    page = show(classifier_report, width)
    assert page.inner_text("#verdict.good strong") == "Matches the float model"
    assert is_on_screen(page.locator("#opening"))
    assert not overflows_sideways(page)


def test_missing_binaries_inexact_rewrites_and_assumed_rules_are_on_screen(show):
    net = OnnxNet((3, 12, 12))
    corners = {"coordinate_transformation_mode": "align_corners"}
    net.add("Resize", ..., "", [1.0, 1, 2, 2], mode="linear", **corners)
    config = net.config()
    page = show(write_report(config).file, 400)
    told = page.inner_text("#warnings")
    assert "with warnings" in page.inner_text("#verdict.warning")
    assert "net.bin does not exist" in told
    imported = import_model(config).to_json()
    assert imported["inexact"] and imported["assumptions"]
    assert all(line in told for line in imported["inexact"] + imported["warnings"])
    assert page.locator(".assumed li").count() == len(imported["assumptions"])
    assert all(map(is_on_screen, page.locator("#warnings .warning, .assumed h3").all()))


def test_a_failing_report_opens_the_failing_layer(show):
    net = small_classifier()
    import_model(config := net.config())
    net.weights["conv3"][1][0][:] *= -1
    net.save()
    report = write_report(config)
    page = show(report.file)
    assert not report.ok
    assert "conv3" in page.inner_text("#verdict.bad")
    assert "was imported before the model changed" in page.inner_text("#warnings")
    assert selected(page) == "conv3"
    assert all(
        is_on_screen(page.locator(part)) for part in ("#opening", ".node.selected", "#detail h3")
    )


def test_the_lists_rank_the_layers_and_open_them(show, classifier_report, monkeypatch):
    monkeypatch.chdir(classifier_report.parent)
    rows = [row for row in compare("convert.txt").rows if row.alone_sqnr_db is not None]
    worst = [row.name for row in sorted(rows, key=lambda row: row.alone_sqnr_db)]
    layers = view_net("net.bin").layers()
    slowest = max(layers, key=lambda x: x["dsp_ms" if x["group"] == 2 else "eve_ms"])
    page = show(classifier_report)
    assert page.locator("#most-error .link").all_inner_texts()[:4] == worst[:4]
    page.locator("#most-time .link").first.click()
    assert selected(page) == slowest["name"]
    assert page.input_value("#measure") == "estimated time"
    assert is_on_screen(page.locator(".node.selected"))
    cores = page.locator("#cores .link").all_inner_texts()
    assert cores == ["Stage 1: EVE, group 1", "Stage 1: DSP, group 2"]


@pytest.mark.parametrize("bare", [False, True])
def test_stages_are_listed_and_joined(show, staged_report, bare):
    net = staged_report.with_name("net.bin")
    page = show(write_report(net, "bare.html").file if bare else staged_report)
    assert page.locator("#cores .link").all_inner_texts() == [
        "Stage 1: net 1, EVE, group 1",
        "Stage 2: host",
        "Stage 3: net 2, EVE, group 1",
    ]
    page.click("#cores .host .link")
    assert "lrn2" in page.inner_text("#detail")
    page.keyboard.press("ArrowDown")
    assert "Data input\n\nStage 3: net 2" in page.inner_text("#detail")
    page.click("#detail .link >> nth=0")
    page.keyboard.press("ArrowUp")
    assert "Data output\n\nStage 1: net 1" in page.inner_text("#detail")


def test_a_model_that_starts_on_the_host_shows_its_input(show, report_on):
    page = show(report_on(host_before()))
    assert selected(page) == "stage 1, on the host"
    assert page.locator("#detail .link").first.inner_text() == "data"


def test_a_net_whose_later_nets_are_missing(show, staged_report):
    for name in ("net.bin", "params.bin", "net.tidl.json"):
        Path(name).write_bytes(staged_report.with_name(name).read_bytes())
    page = show(write_report("net.bin").file)
    assert "other nets are missing" in page.inner_text("#warnings")
    assert page.locator(".node").count() == len(view_net("net.bin").net.records)


def test_any_section_of_a_net_is_shown_and_a_warning_comes_first(show, staged_report, monkeypatch):
    added = [
        Section("Prices", table=Table(["<Layer", "ms"], [["conv0", 7]])),
        Section("Take care", ["of this"], style="warning"),
    ]
    monkeypatch.setattr(NetView, "contract_sections", lambda _: added)
    page = show(write_report(staged_report.with_name("net.bin"), "bare.html").file)
    assert page.locator("#summary td").all_inner_texts() == ["conv0", "7"]
    assert "of this" in page.inner_text("#warnings .warning")


def test_binaries_with_no_json_take_their_names_from_the_model(show):
    import_model(config := small_classifier().config(quantMethod="ti"))
    Path("net.tidl.json").unlink()
    page = show(write_report(config).file)
    assert selected(page) == "conv1"
    assert page.locator(".sample").count() == 6


def test_a_bare_net(show, testdata):
    models = testdata / "ti/test/testvecs/config/tidl_models"
    net, params = (models / f"tidl_{kind}_jdetNet_ssd.bin" for kind in ("net", "param"))
    page = show(write_report(net, "bare.html", params=params).file)
    assert "Not checked" in page.inner_text("#verdict")
    assert page.locator(".node").count() == 45
    assert "Stored weights" in page.inner_text("#detail")
    assert page.is_hidden("#answers") and page.is_hidden("#most-error")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_theme_follows_the_system_and_text_stands_out(show, classifier_report, scheme):
    page = show(classifier_report, scheme=scheme)
    grounds = ["page", "sunken", "band-0", "band-1", "band-2", "band-3"]
    text, *others = (_luminance(page, name) for name in ["text", *grounds])
    assert (text > others[0]) == (scheme == "dark")
    # WCAG's least contrast for ordinary text.
    assert all((max(text, x) + 0.05) / (min(text, x) + 0.05) >= 4.5 for x in others)


def _luminance(page, name):
    channels = page.evaluate(
        """name => {
            document.body.style.outlineColor = `var(--${name})`;
            return getComputedStyle(document.body).outlineColor.match(/\\d+/g).map(Number);
        }""",
        name,
    )
    red, green, blue = (((x / 255 + 0.055) / 1.055) ** 2.4 for x in channels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue
