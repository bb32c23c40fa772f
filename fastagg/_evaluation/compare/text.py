"""A comparison's rows as text."""

import textwrap
from collections.abc import Sequence
from typing import Any, TypeAlias

from fastagg._utils.errors import printable

Rows: TypeAlias = Sequence[dict[str, Any]]
_WIDTH = 100


def screen(heading: str, cells: list[list[str]], below: list[str]) -> str:
    """A table between its heading and its notes, within 100 columns."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    widths[0] = max(8, min(widths[0], _WIDTH - sum(widths[1:]) - len(widths) + 1))
    lines = [
        " ".join([name[: widths[0]].ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for name, *rest in cells
    ]
    top, *bottom = (textwrap.fill(printable(text), _WIDTH) for text in (heading, *below))
    return "\n".join([top, "", *lines, "", *bottom])


def _reasons(rows: Rows) -> list[str]:
    return list(dict.fromkeys(row["failure"] for row in rows if row["failure"]))


def grid(rows: Rows, score_name: str) -> list[list[str]]:
    """The table's text, under a row of headings. Columns that say nothing are left out."""
    reasons, has_trees = _reasons(rows), any(row["learner"] == "trees" for row in rows)

    def scored(row: dict[str, Any]) -> str:
        if row["failure"]:
            return f"[{reasons.index(row['failure']) + 1}]"
        return _short(row["score"], ".4f") + ("" if row["converged"] else "?")

    def guessed(row: dict[str, Any]) -> str:
        return ("!" if row["reveals_labels"] else "") + _short(row["guess_error_ratio"], ".2f")

    columns = {
        "strategy": lambda row: printable(row["strategy"]),
        "learner": lambda row: row["learner"] if has_trees else "",
        "mode": lambda row: row["mode"],
        "loss": lambda row: row["loss"].replace("aggregate", "aggreg."),
        "k": lambda row: str(row["min_size"]),
        "eps": lambda row: _short(row["epsilon"], ".3g"),
        score_name: scored,
        "lost": lambda row: _short(row["score_lost"], ".4f"),
        "±": lambda row: _short(row["score_lost_stderr"], ".4f"),
        "error": lambda row: _short(row["parameter_error"], ".2g"),
        "pred.": lambda row: _short(row["predicted_error"], ".2g"),
        "cond.": lambda row: _short(row["condition_number"], ".3g"),
        "guess": guessed,
        "equal": lambda row: _short(row["homogeneous_share"], ".0%"),
        "s": lambda row: _short(row["seconds"], ".2f"),
    }
    shown = [[head, *map(text, rows)] for head, text in columns.items()]
    shown = [column for column in shown if any(column[1:])]
    return [list(line) for line in zip(*shown, strict=True)]


def notes(rows: Rows, score_name: str) -> list[str]:
    lines = [f"[{number}] {reason}" for number, reason in enumerate(_reasons(rows), 1)]
    by_learner = {row["learner"]: row for row in rows if not row["failure"]}
    for learner, done in by_learner.items():
        known = done["full_parameter_error"] is not None
        error = f", parameter error {done['full_parameter_error']:.2g}" if known else ""
        name = f" ({learner})" if len(by_learner) > 1 else ""
        lines.append(
            f"With all labels{name}: {score_name} {_short(done['full_score'], '.4f')}{error}."
        )
    return [
        *lines,
        f"{score_name}: on held-out rows (? = not converged). lost: against all labels, "
        "± its standard error. error, pred.: squared parameter error, measured and predicted. "
        "cond.: the centroids' condition number. guess: an outsider's error in guessing "
        "labels, over that from features alone (! = gives labels away). equal: rows in bags "
        "of equal labels. s: seconds.",
    ]


def _short(value: float | None, spec: str) -> str:
    """At most 7 characters, so that a row fits."""
    if value is None:
        return ""
    texts = (
        format(value, each).replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
        for each in (spec, ".3g", ".0e")
    )
    return next(text for text in texts if len(text) <= 7)
