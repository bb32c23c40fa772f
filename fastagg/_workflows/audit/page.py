"""An audit as one HTML page that loads nothing and runs nothing. `sections.py` has its words."""

from collections.abc import Iterable
from html import escape

from fastagg import __version__
from fastagg._io.write import require_separate
from fastagg._utils.errors import InputError, printable
from fastagg._utils.html import elements, html_table
from fastagg._utils.storage import replacing, require_own_kind, shown
from fastagg._utils.stores import PathLike, place
from fastagg._workflows.audit.facts import Facts
from fastagg._workflows.audit.sections import Block, Section, sections, summary

_START = '<!DOCTYPE html>\n<html lang="en" class="fastagg-audit">'
"""This opening tells an audit's page from any other file."""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; background: #fff; max-width: 46rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; line-height: 1.25 }
h2 { font-size: 1.2rem; margin: 2rem 0 .5rem; break-after: avoid }
.box { border-left: 6px solid #57606a; background: #f3f5f7; padding: .1rem 1rem; margin: 1rem 0 }
.box h2 { margin-top: .8rem }
.box ul { padding-left: 1.1rem }
li { margin: .3rem 0 }
.failed { border-color: #b3261e; background: #fdeeed }
.secret { border-color: #9a6700; background: #fff6dd }
.mark { font-size: .85rem; font-weight: 600; color: #6b4800; background: #fff6dd;
  display: inline-block; padding: 0 .5rem; margin: 0 }
table { border-collapse: collapse; width: 100%; table-layout: fixed; margin: 1rem 0;
  font-size: .92rem; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .8rem .3rem 0; text-align: left; vertical-align: top;
  border-bottom: 1px solid #d8dce0 }
th:first-child { width: 34% }
@media (max-width: 30rem) { table { font-size: .8rem } th, td { padding-right: .4rem } }
footer { margin-top: 2.5rem; font-size: .85rem; color: #57606a }
"""


def require_page(path: PathLike, inputs: Iterable[PathLike], overwrite: bool) -> None:
    """Refuse a path that is not for a page, or whose file may not be replaced."""
    if not place(path).name.lower().endswith((".html", ".htm")):
        raise InputError(
            f"an audit is written as a web page, which {shown(path)} is not. "
            "Give a name that ends in .html."
        )
    require_separate([path], inputs)
    if place(path).is_dir():
        raise InputError(f"{shown(path)} is a folder. Name a file to write to.")
    if not overwrite:
        require_own_kind(path, "the page of an audit", _START.replace("\n", r"\s+").encode())


def write_page(facts: Facts, path: PathLike) -> None:
    with replacing(path) as draft:
        draft.write_text(_page(facts), encoding="utf-8")


def _page(facts: Facts) -> str:
    title = escape(printable(f"Privacy audit of {facts.name}"))
    top = summary(facts)
    body = "\n".join(map(_section, sections(facts)))
    return f"""{_START}
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{title}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>{title}</h1>
<section class="box{" failed" * bool(facts.violations)}">
{elements("h2", [top.heading])}
<ul>{elements("li", (printable(str(each)) for each in top.blocks))}</ul>
</section>
{_readers(facts)}
{body}
<footer>Written by fastagg {escape(__version__)}.</footer>
</body>
</html>
"""


def _readers(facts: Facts) -> str:
    """Who may see the page."""
    if facts.audits:
        return (
            '<section class="box secret"><p><strong>Keep this page with the owner of the '
            "data.</strong> The summary above, and the parts marked “From true labels”, were "
            "computed from the original table. No guarantee covers them.</p></section>"
        )
    return (
        '<section class="box"><p>No part of this page needed the true labels. It was made only '
        "from files that a receiver gets.</p></section>"
    )


def _section(section: Section) -> str:
    mark = '<p class="mark">From true labels</p>' * section.is_secret
    blocks = "\n".join(map(_block, section.blocks))
    return f"<section>\n{elements('h2', [section.heading])}{mark}\n{blocks}\n</section>"


def _block(block: Block) -> str:
    if isinstance(block, str):
        return elements("p", [printable(block)])
    return html_table([[printable(cell) for cell in row] for row in block])
