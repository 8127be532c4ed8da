"""The report's graph and its panel, in a real browser."""

import pytest

from support.caffe_net import CaffeNet
from support.pages import is_on_screen, overflows_sideways, selected

BLOCKS = 125


def long_name(block):
    """What tells it from the others is in its middle. Some are in a script of wide characters."""
    if block >= BLOCKS - 5:
        return f"{'特徴抽出器の畳み込み層' * 3}第{block}番{'の出力を正規化する' * 3}"
    stage, unit = divmod(block, 25)
    return f"backbone/feature_extractor/stage{stage}/unit{unit}/expanded_pointwise/Conv2D"


@pytest.fixture(scope="module")
def large_report(report_on):
    net = CaffeNet((2, 6, 6))
    for block in range(BLOCKS):
        skip = net.top
        net.conv(2, 2, 1, name=long_name(block))
        net.add("Eltwise", "eltwise_param { coeff: 1 coeff: 0.05 }", bottom=[skip, net.top])
    return report_on(net, frames=4)


def test_250_layers_open_readable_and_names_keep_what_tells_them_apart(show, large_report):
    assert large_report.stat().st_size < 3 << 20
    page = show(large_report, 400)
    assert page.evaluate("scrollY") == 0
    assert not overflows_sideways(page)
    nodes = page.locator(".node").evaluate_all(
        """nodes => nodes.map(node => {
            const box = node.querySelector("rect").getBoundingClientRect();
            const texts = [...node.querySelectorAll("text")].filter(text => text.textContent);
            const lines = texts.map(text => text.getBoundingClientRect());
            return {
                name: node.ariaLabel, label: texts[0].textContent, place: `${box.x} ${box.y}`,
                fits: lines.every(line => line.left >= box.left && line.right <= box.right),
                height: Math.min(...lines.map(line => line.height)),
            };
        })"""
    )
    assert len({node["place"] for node in nodes}) == len(nodes) > 250
    assert all(node["fits"] and node["height"] >= 12 for node in nodes)
    labels = {node["name"]: node["label"] for node in nodes}
    assert len(set(labels.values())) == len(labels)
    assert "stage3/unit7/" in labels[long_name(82)]
    assert "124" in labels[long_name(124)]


def test_find_counts_and_steps_and_zoom_keeps_the_selection(show, large_report):
    page = show(large_report)
    page.click("#contents a[href='#explorer']")
    page.fill("#search", "UNIT24/")
    assert (page.inner_text("#count"), selected(page)) == ("1 of 4", long_name(24))
    page.press("#search", "Enter")
    page.click("#next")
    assert (page.inner_text("#count"), selected(page)) == ("3 of 4", long_name(74))
    page.click("#previous")
    for _ in range(2):
        page.press("#search", "Shift+Enter")
    assert (page.inner_text("#count"), selected(page)) == ("4 of 4", long_name(99))
    for zoom in ("0.1", "1.5", "0.6"):
        page.fill("#zoom", zoom)
        assert is_on_screen(page.locator(".node.selected"))
    page.fill("#search", "no such layer")
    assert (page.inner_text("#count"), selected(page)) == ("no match", long_name(99))


def test_the_graph_is_one_tab_stop_and_arrows_move_in_it(show, classifier_report):
    page = show(classifier_report)
    page.focus("#search")
    stops = []
    for _ in range(2):
        page.keyboard.press("Tab")
        stops.append(page.evaluate("document.activeElement.id"))
    assert (stops, selected(page)) == (["canvas", "detail"], "conv1")
    page.keyboard.press("Shift+Tab")
    visited = []
    for key in ("ArrowDown", "ArrowUp", "ArrowRight", "ArrowLeft", "End", "Home", "ArrowUp"):
        page.keyboard.press(key)
        visited.append(selected(page))
    assert visited == ["conv2", "conv1", "conv2", "conv1", "prob", "data", "data"]


def test_inputs_and_groups_show_in_the_graph_and_the_panel(show, classifier_report):
    page = show(classifier_report)
    page.fill("#search", "conv3")
    node = page.locator(".node.selected").text_content()
    assert "8\N{MULTIPLICATION SIGN}6\N{MULTIPLICATION SIGN}6 →" in node and "group 1" in node
    assert page.locator(".node.source").get_attribute("aria-label") == "pool"
    page.fill("#search", "prob")
    assert "DSP, group 2" in page.locator(".node.selected").text_content()
    assert "DSP, group 2" in page.inner_text("#detail")
    page.click("#detail h4:text('Inputs') + table .link")
    assert selected(page) == "logits"


def test_the_panel_starts_at_its_top_for_each_layer(show, classifier_report):
    page = show(classifier_report)
    assert page.locator("#detail").evaluate("x => { x.scrollTop = 150; return x.scrollTop; }")
    page.locator(".node").nth(2).click()
    assert page.locator("#detail").evaluate("panel => panel.scrollTop") == 0


def test_back_keeps_the_menu_and_the_colours_in_step(show, classifier_report):
    def shown():
        bands = page.locator(".node").evaluate_all("all => all.map(node => node.dataset.band)")
        return page.input_value("#measure"), page.inner_text("#legend"), bands, selected(page)

    page = show(classifier_report)
    first = shown()
    page.select_option("#measure", "estimated time")
    page.locator(".node").nth(2).click()
    chosen = shown()
    assert all(before != after for before, after in zip(first, chosen, strict=True))
    page.goto("about:blank")
    page.go_back()
    assert shown() == chosen
    page.locator("#most-error .link").last.click()
    assert shown() != chosen
    page.go_back()
    assert shown() == chosen
