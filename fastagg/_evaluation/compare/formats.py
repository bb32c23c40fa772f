"""The files that a comparison is saved as. Each escapes users' text by its own rules."""

import base64
import io
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from fastagg._evaluation.compare.text import Page, Rows
from fastagg._utils.errors import InputError
from fastagg._utils.html import elements, html_table
from fastagg._utils.storage import require_folder, require_own_kind, shown
from fastagg._utils.stores import PathLike

_TITLE = "Strategies compared"
_BEGINNINGS = {
    ".html": rf"<!DOCTYPE html>.*<title>{_TITLE}</title>",
    ".csv": "strategy,mode,loss,min_size,epsilon,learner,metric,score,",
    ".json": r'\{\s*"notice": "[^"]*",\s*"family":',
    ".md": f"# {_TITLE}\n",
    ".tex": f"% {_TITLE}\n",
}
"""How each kind of file begins, so that only another comparison is replaced."""
_CAPTIONS = {
    "k": "Error against bag size",
    "epsilon": "Error against the privacy budget",
    "disclosure": "Error against disclosure",
}
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
.verdict { border-left: 4px solid #0072b2; background: #f2f7fb; padding: .1rem 1rem }
pre { white-space: pre-wrap; overflow-wrap: anywhere }
img { max-width: 100% }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .6rem; text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left }
"""
_LATEX = {char: f"\\{char}" for char in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # At the start of a row these would belong to the line break before it.
    "*": "{*}",
    "²": "$^2$",
    "±": r"$\pm$",
    "ε": r"$\varepsilon$",
}


def checked_suffix(path: PathLike, overwrite: bool) -> str:
    """The kind of file to write. It raises if that could not be written there."""
    if (suffix := PurePath(str(path)).suffix.lower()) not in _BEGINNINGS:
        raise InputError(
            f"cannot tell what to write from the name {shown(path)}. End it in .html, .csv, "
            ".json, .md or .tex."
        )
    require_folder(path)
    if not overwrite:
        require_own_kind(path, "a comparison", _BEGINNINGS[suffix].encode())
    if suffix == ".html":
        import fastagg._evaluation.compare.plots  # noqa: F401  # It needs Matplotlib.
    return suffix


def as_csv(rows: Rows) -> str:
    lines = [",".join(rows[0]), *(",".join(map(_csv_cell, row.values())) for row in rows)]
    return "\n".join(lines) + "\n"


def _csv_cell(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula.

    All text is quoted, because some spreadsheets also start a new cell at a semicolon or a tab.
    """
    if not isinstance(value, str):
        return "" if value is None else str(value)
    guard = "'" if re.match(r"'*\s*[=+\-@]|'*[\t\r]", value) else ""
    return '"' + guard + value.replace('"', '""') + '"'


def as_markdown(page: Page) -> str:
    def escaped(text: str) -> str:
        text = re.sub(r"[\\`*_\[\]|~$#!@]|:(?=//)|(?<=www)\.|^[-+]", r"\\\g<0>", text)
        text = re.sub(r"^(\d+)([.)] )", r"\1\\\2", text)  # It would start a list.
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    rule = [":--" if is_words else "--:" for is_words in page.holds_words]
    headings, *rows = ([*map(escaped, row)] for row in page.grid)
    table = "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))
    code = "\n".join(f"    {line}" for line in page.commands)
    below = map(escaped, [*page.notes, *page.verdict])
    parts = f"# {_TITLE}", escaped(page.heading.strip()), table, *below, code
    return "\n\n".join(filter(None, parts)) + "\n"


def as_latex(page: Page) -> str:
    """A tabular that needs no package. The rest of the page is in comments above it."""
    comments = [f"% {_latex(line)}" for line in (_TITLE, page.heading, *page.notes, *page.verdict)]
    columns = "".join("l" if is_words else "r" for is_words in page.holds_words)
    headings, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in page.grid)
    table = r"\hline", headings, r"\hline", *rows, r"\hline"
    return "\n".join([*comments, rf"\begin{{tabular}}{{{columns}}}", *table, r"\end{tabular}", ""])


def _latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def as_html(page: Page, figures: Mapping[str, Any]) -> str:
    """One page that loads nothing and runs nothing."""
    plots = "\n".join(
        f'<h2>{_CAPTIONS[name]}</h2><img alt="{_CAPTIONS[name]}" src="{_inline(figure)}">'
        for name, figure in figures.items()
    )
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{_TITLE}</title><style>{_STYLE}</style></head><body>
<h1>{_TITLE}</h1>{elements("p", [page.heading])}
<div class="verdict">{elements("p", page.verdict)}{elements("pre", page.commands)}</div>
<p>The plots have a panel for each loss. Bars show one standard error, and a ring marks the
recommended setting.</p>
{plots}
<h2>All results</h2><div class="scroll">{html_table(page.grid)}</div>
{elements("p", page.notes)}
</body></html>
"""


def _inline(figure: Any) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
