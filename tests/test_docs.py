"""The examples in the README and the docs run as written, and the reference is complete."""

import re
from pathlib import Path

import pytest

from docs import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCKS.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, cli, quiet):
    if page.name != "README.md":  # Which makes its own.
        cli("demo --sample people.csv")
        cli("demo --sample people.parquet")
    names, ran = {}, 0
    for language, code in BLOCKS.findall(page.read_text()):
        if language == "python":
            exec(code, names)
            ran += 1
        for line in re.findall(r"^fastagg (.*)", code.replace("\\\n", ""), re.MULTILINE):
            cli(line)
            ran += 1
    assert ran


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]


def test_the_reference_has_generated_keywords_methods_and_flags():
    entries = dict(re.findall(r'<h3 id="(.*?)">(.*?)(?=<h3|\Z)', reference.page(), re.DOTALL))
    for name in "release_table", "dask.release", "spark.release":
        assert "epsilon=None" in entries[f"fastagg.{name}"]
        assert "<b>epsilon</b>" in entries[f"fastagg.{name}"]
    assert "exposure=None" in entries["fastagg.sklearn.AggregateRegressor.predict"]
    assert "--fail-below" in entries["fastagg-score"]
