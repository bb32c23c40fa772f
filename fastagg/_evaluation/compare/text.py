"""A comparison's rows as text for people."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from fastagg._utils.errors import printable

Row: TypeAlias = dict[str, Any]
Rows: TypeAlias = Sequence[Row]
_WIDTH = 100
_WORD_COLUMNS = ("strategy", "learner", "mode", "loss", "note")
_MEANINGS = {
    "R²": "R² is the share of the held-out labels' variance that a model explains.",
    "D²": "D² is the share of the held-out labels' deviance that a model explains, much like R².",
}


class Page(NamedTuple):
    """All that the screen and the documents show, as plain text."""

    heading: str
    grid: list[list[str]]
    """The table, under a row of headings."""
    notes: list[str]
    verdict: list[str]
    commands: list[str]

    @property
    def holds_words(self) -> list[bool]:
        """For each column. Words are aligned to the left, and numbers to the right."""
        return [heading in _WORD_COLUMNS for heading in self.grid[0]]


def screen(page: Page) -> str:
    """Commands are not wrapped, so that they can be copied."""
    widths = [max(map(len, column)) for column in zip(*page.grid, strict=True)]
    pads = [str.ljust if is_words else str.rjust for is_words in page.holds_words]
    gap = "  " if sum(widths) + 2 * len(widths) <= _WIDTH else " "
    table = [
        gap.join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True))
        for row in page.grid
    ]
    heading, notes, verdict = (
        "\n".join(textwrap.fill(each, _WIDTH) for each in texts)
        for texts in ([page.heading], page.notes, page.verdict)
    )
    parts = heading, "\n".join(map(str.rstrip, table)), notes, verdict, "\n".join(page.commands)
    return "\n\n".join(filter(None, parts))


def under_best_loss(rows: Rows) -> list[Row]:
    """For each release and learner, the row of the loss that scored best."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        key = tuple(row[name] for name in ("strategy", "mode", "min_size", "epsilon", "learner"))
        groups.setdefault(key, []).append(row)
    return [
        max(group, key=lambda row: -math.inf if row["score"] is None else row["score"])
        for group in groups.values()
    ]


def grid(rows: Rows, metric: str) -> list[list[str]]:
    """The table's text, under a row of headings. Columns that say nothing are left out."""
    failures = _failures(rows)
    has_learners = any(row["learner"] != "linear" for row in rows)
    has_modes = any(row["mode"] != "llp" for row in rows)
    has_noise = any(row["epsilon"] for row in rows)

    def lost(row: Row) -> str:
        both = (_number(row[name]) for name in ("score_lost", "score_lost_stderr"))
        return " ± ".join(filter(None, both))

    def note(row: Row) -> str:
        if row["failure"]:
            return f"failed [{failures.index(row['failure']) + 1}]"
        if row["reveals_labels"]:
            return "reveals labels"
        return "" if row["converged"] else "not converged"

    columns: list[tuple[str, Callable[[Row], str]]] = [
        ("strategy", lambda row: row["strategy"]),
        ("learner", lambda row: row["learner"] * has_learners),
        ("mode", lambda row: row["mode"].upper() * has_modes),
        ("loss", lambda row: row["loss"]),
        ("bag size", lambda row: str(row["min_size"])),
        ("epsilon", lambda row: f"{row['epsilon']:g}" if row["epsilon"] else "none" * has_noise),
        (metric, lambda row: _number(row["score"])),
        ("lost", lost),
        ("parameter error", lambda row: _number(row["parameter_error"], ".2g")),
        ("note", note),
    ]
    shown = [[heading, *map(cell, rows)] for heading, cell in columns]
    shown = [[*map(printable, column)] for column in shown if any(column[1:])]
    return [list(line) for line in zip(*shown, strict=True)]


def notes(rows: Rows, metric: str) -> list[str]:
    lines = [f"[{number}] {reason}" for number, reason in enumerate(_failures(rows), 1)]
    by_learner = {row["learner"]: row for row in rows if row["full_score"] is not None}
    for learner, row in by_learner.items():
        error = _number(row["full_parameter_error"], ".2g")
        name = f" ({learner})" if len(by_learner) > 1 else ""
        more = f", parameter error {error}" if error else ""
        lines.append(f"With all labels{name}: {metric} {_number(row['full_score'])}{more}.")
    meaning = _MEANINGS.get(metric, f"{metric} is measured on held-out rows, and higher is better.")
    return [*lines, f'{meaning} "lost" is how much less that is than with all labels.']


def _failures(rows: Rows) -> list[str]:
    return list(dict.fromkeys(row["failure"] for row in rows if row["failure"]))


def _number(value: float | None, spec: str = "z.4f") -> str:
    if value is None:
        return ""
    is_extreme = abs(value) >= 1000 and spec.endswith("f")
    return format(value, ".5g" if is_extreme else spec)
