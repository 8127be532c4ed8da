"""The report's data, and the one file that holds it with its styles and scripts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib import resources

from tidl_importer.present.json_text import to_json_text
from tidl_importer.present.net import NetView
from tidl_importer.present.page.answers import Sample
from tidl_importer.present.page.layers import Layer, places_of
from tidl_importer.present.page.layout import NODE_HEIGHT, NODE_WIDTH, lay_out
from tidl_importer.present.sections import Section
from tidl_sim.assumptions import assumptions_of

_STYLES = ("theme", "page", "answers", "explorer")
# Each may use those before it. The last starts the page.
_SCRIPTS = (
    "common", "names", "measures", "summary", "answers", "rankings", "graph", "panel", "find",
    "main",
)  # fmt: skip


@dataclass(frozen=True)
class Opening:
    """What the page says first."""

    title: str
    # "good", "warning", "bad", or "" for a net that was not checked.
    style: str
    headline: str
    explanation: str
    sections: Sequence[Section] = ()
    # The place of the layer to look at, in a report that fails.
    failing: int | None = None


def page(
    opening: Opening, view: NetView, layers: list[Layer], samples: Sequence[Sample] = ()
) -> bytes:
    """The data goes in as JSON with no "<", and the scripts set only text, so names stay text."""
    first, costs, others = _sorted_sections(view)
    reads = [list(dict.fromkeys(own.source for own in layer.inputs)) for layer in layers]
    content = {
        "opening": vars(opening) | {"sections": _shown([*opening.sections, *first])},
        "assumptions": _assumptions(view, layers),
        "samples": list(map(asdict, samples)),
        "costs": _shown(costs),
        "sections": _shown(others),
        "layers": list(map(asdict, layers)),
        "layout": asdict(lay_out(reads)) | {"node": [NODE_WIDTH, NODE_HEIGHT]},
    }
    data = to_json_text(content).replace("<", "\\u003c")
    styles = "\n".join(_read(f"styles/{name}.css") for name in _STYLES)
    scripts = "\n".join(_read(f"scripts/{name}.js") for name in _SCRIPTS)
    return _read("page.html").format(styles=styles, data=data, scripts=scripts).encode()


def _read(name: str) -> str:
    return resources.files("tidl_importer.present.page").joinpath(name).read_text("utf-8")


def _sorted_sections(view: NetView) -> tuple[list[Section], list[Section], list[Section]]:
    """Those for the opening, those about cost, and the rest.

    The page has its own forms of the tables of layers and stages, and of the assumed rules.
    """
    first, costs, others = [], [], []
    about_layers = view.layer_sections()
    for section in view.sections():
        if section in about_layers:
            costs.append(Section(section.title, section.lines))
        elif section.style in ("warning", "bad"):
            first.append(section)
        elif not section.fields.keys() & {"assumptions", "notes"}:
            others.append(section)
    return first, costs, others


def _shown(sections: Sequence[Section]) -> list[dict[str, object]]:
    return [
        {"title": x.title, "lines": x.lines, "style": x.style, "table": x.table}
        for x in sections
        if x.lines or x.table
    ]


def _assumptions(view: NetView, layers: list[Layer]) -> list[dict[str, object]]:
    """Each assumed rule once, with the places of the layers that rest on it."""
    places = places_of(layers)
    found: dict[tuple[str, str], list[int]] = {}
    for net, own in enumerate([view, *view.later], 1):
        for assumption, records in assumptions_of(own.net).items():
            resting = found.setdefault((assumption.subject, assumption.rule), [])
            resting += [places[net, index] for index in records]
    return [
        {"subject": subject, "rule": rule, "layers": resting}
        for (subject, rule), resting in found.items()
    ]
