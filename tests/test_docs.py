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


@pytest.mark.filterwarnings("ignore::UserWarning:pdoc")
def test_the_reference_has_the_generated_keywords(tmp_path):
    reference.write(tmp_path)
    for page in "fastagg.html", "fastagg/dask.html", "fastagg/spark.html":
        text = re.sub("<.*?>", "", (tmp_path / page).read_text())
        assert "max_rows=None" in text
        assert "max_rows (int" in text


def test_every_notice_code_is_listed():
    source = "".join(path.read_text() for path in (ROOT / "fastagg").rglob("*.py"))
    listed = set(re.findall(r"`([a-z-]+)`(?=.* \| )", (ROOT / "docs/notices.md").read_text()))
    given = set(re.findall(r'\bwarn\(\s*"([a-z-]+)"', source))
    assert given <= listed
    assert [code for code in listed if f'"{code}"' not in source] == []
