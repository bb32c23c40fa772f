"""The examples in the README and the docs run as written, and the reference is complete."""

import io
import re
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import pytest

from docs import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```(python|sh)$", re.MULTILINE)
BLOCKS = re.compile(r"^```(.*)\n((?s:.*?))^```", re.MULTILINE)


def wording(text):
    """The text without spaces and with 0 for each number, since those vary with noise and CPUs."""
    return re.sub(r"\s", "", re.sub(r"-?\d+(\.\d*)?(e[-+]\d+)?", "0", text))


def assert_shows(shown, real):
    """Each line that a page shows is in the real text. `...` stands for any text."""
    for piece in re.split(r"\n|\.\.\.", shown):
        assert wording(piece) in wording(real), f"the page shows {piece!r}, but it is:\n{real}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, cli, quiet):
    """Blocks marked `python` or `sh` are run. One marked `text output` is what the last printed.

    A block marked `csv NAME` is a file that an example wrote, or else the input of a later one.
    """
    if page.name != "README.md":  # Which makes its own.
        cli("demo --sample people.csv")
        cli("demo --sample people.parquet")
    names, printed = {}, []
    for kind, text in BLOCKS.findall(page.read_text()):
        if "import torch" in text and not find_spec("torch"):  # It is too large for `dev`.
            continue
        if kind == "python":
            with redirect_stdout(io.StringIO()) as output:
                exec(text, names)
            printed.append(output.getvalue())
        elif kind == "sh":
            if lines := re.findall(r"^fastagg (.*)", text.replace("\\\n", ""), re.MULTILINE):
                printed.append("".join(cli(line).output for line in lines))
        elif kind == "text output":
            assert_shows(text, printed[-1])
        elif kind.startswith("csv "):
            if (path := Path(kind.removeprefix("csv "))).exists():
                assert_shows(text, path.read_text())
            else:
                path.write_text(text)
    assert printed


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
