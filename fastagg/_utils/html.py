"""HTML for notebooks and reports. All text passes through `escape`."""

from collections.abc import Iterable, Sequence
from html import escape


class Displayed:
    """Shows its `str` in a notebook."""

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{escape(str(self))}</pre>'


def elements(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def html_table(grid: Sequence[Sequence[str]]) -> str:
    """An HTML table of a row of headings and the rows below it."""
    rows = (elements("td" if place else "th", row) for place, row in enumerate(grid))
    return "<table>" + "\n".join(f"<tr>{row}</tr>" for row in rows) + "</table>"
