"""The verdict that a page opens with."""

from collections.abc import Sequence
from dataclasses import replace

from tidl_importer.compiler.draft import Draft
from tidl_importer.present import imports
from tidl_importer.present.net import NetView
from tidl_importer.present.page.content import Opening
from tidl_importer.present.page.layers import Layer
from tidl_importer.present.sections import Section

# The order of the opening's sections, by their styles.
_URGENCY = {"bad": 0, "warning": 1}


def unchecked(title: str, view: NetView) -> Opening:
    explanation = "This is the net alone. A report on its convert.txt adds answers and errors."
    notes = Section("Notes", view.notes, style="warning")
    return Opening(title, "", "Not checked against a float model", explanation, [notes])


def checked(
    title: str,
    compared: str,
    sections: Sequence[Section],
    first_difference: str | None,
    layers: list[Layer],
) -> Opening:
    """`compared` says what was compared, and on which frames."""
    # A diagnosis is a warning even where the outputs survive its fault.
    diagnosed = "warning" if first_difference is None else "bad"
    sections = [replace(x, style=diagnosed) if "findings" in x.fields else x for x in sections]
    ordered = sorted(sections, key=lambda section: _URGENCY.get(section.style, len(_URGENCY)))
    explanation = f"{compared}. Nothing here has run on a board."
    if first_difference is not None:
        headline = f'Does not match the float model, from "{first_difference}" on'
        failing = _failing_layer(layers, first_difference)
        return Opening(title, "bad", headline, explanation, ordered, failing)
    if any(section.lines and section.style in _URGENCY for section in sections):
        headline = "Matches the float model, with warnings"
        return Opening(title, "warning", headline, explanation, ordered)
    return Opening(title, "good", "Matches the float model", explanation, ordered)


def inexact_rewrites(draft: Draft, changes: dict[str, float]) -> Section:
    """Which they are. They are a warning where they change an output even in float."""
    inexact = [rewrite for rewrite in draft.rewrites if not rewrite.exact]
    lines = imports.rewrites(inexact, changes).lines
    title = "Inexact rewrites, whose cost is part of the error against the float model"
    return Section(title, lines, style="warning" if changes else "")


def _failing_layer(layers: list[Layer], name: str) -> int:
    """The layer of this name or else, for an output, the one that holds or follows it."""
    places = range(len(layers))
    named = [place for place in places if name == layers[place].name]
    holding = [place for place in places if name in layers[place].model_layers]
    # The record that ends a net may share its output's name, and has nothing to show.
    measured = [place for place in named + holding if layers[place].error]
    last = max((place for place in places if layers[place].core), default=0)
    return next(iter(measured + named + holding), last)
