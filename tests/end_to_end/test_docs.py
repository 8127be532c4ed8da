"""The docs say what the code does."""

import re
import runpy
from pathlib import Path

import pytest

from support.published import MODELS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current_and_links_resolve(page):
    text = page.read_text("utf-8")
    assert runpy.run_path(ROOT / "docs/tables.py")["filled"](page) == text, "run docs/tables.py"
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_the_table_of_published_models_gives_the_tested_stages():
    rows = re.findall(
        r"^\| `(\w+)` \| ([DH ]+) \|",
        (ROOT / "docs/models.md").read_text("utf-8"),
        re.MULTILINE,
    )
    assert dict(rows) == {name.split("/")[1]: stages for name, (stages, *_) in MODELS.items()}


def test_the_python_example_runs(capsys):
    (example,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.DOTALL
    )
    exec(example, {})
    assert "top1" in capsys.readouterr().out
