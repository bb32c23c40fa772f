"""A comparison as one HTML page that loads nothing and runs nothing."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

from fastagg._utils.html import elements, html_table
from fastagg._utils.storage import require_own_kind
from fastagg._utils.stores import PathLike

_CAPTIONS = {
    "k": "Error against bag size",
    "epsilon": "Error against the privacy budget",
    "disclosure": "Accuracy against disclosure",
}
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
.verdict { border-left: 4px solid #1f77b4; background: #f2f7fb; padding: .1rem 1rem }
img { max-width: 100% }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .6rem; text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left }
"""


def page(
    heading: str,
    verdict: Sequence[str],
    grid: Sequence[Sequence[str]],
    notes: Sequence[str],
    figures: Mapping[str, Any],
) -> str:
    plots = "\n".join(
        f'<h2>{_CAPTIONS[name]}</h2><img alt="{_CAPTIONS[name]}" src="{_inline(figure)}">'
        for name, figure in figures.items()
    )
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>Strategies compared</title><style>{_STYLE}</style></head><body>
<h1>Strategies compared</h1>{elements("p", [heading])}
<div class="verdict">{elements("p", verdict)}</div>
<p>Each point is a strategy under its best loss, with one standard error. In the last plot the
dotted line is the fit on all labels, and scores below 0 may be left out.</p>
{plots}
<h2>All results</h2><div class="scroll">{html_table(grid)}</div>
{elements("p", notes)}
</body></html>
"""


def _inline(figure: Any) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()


def require_report(path: PathLike) -> None:
    """Refuse to replace any other file."""
    require_own_kind(path, "a report", rb"<!DOCTYPE html>.*<title>Strategies compared</title>")
