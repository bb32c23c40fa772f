"""The result of a comparison: its tidy table, its recommendation and its text."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fastagg._evaluation.compare import report, text
from fastagg._evaluation.compare.trials import Cell
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import counted, printable
from fastagg._utils.html import Displayed, elements, html_table
from fastagg._utils.storage import replacing, require_no_input
from fastagg._utils.stores import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OWNER_ONLY = "Computed from true labels: for the owner only."
_FIGURES = (
    "score",
    "full_score",
    "score_lost",
    "parameter_error",
    "full_parameter_error",
    "predicted_error",
    "condition_number",
    "guess_error_ratio",
    "homogeneous_share",
    "seconds",
)
_AS_GOOD = 0.002  # Of the score: a loss that more protection is taken to be worth.
_MOST_CHANCE = 0.02


@dataclass(frozen=True)
class Recommendation(Displayed):
    """The most protective of the best-scoring releases in a `Comparison`.

    Parameters
    ----------
    strategy, mode, loss : str
        How to make the release, and how to fit it.
    min_size : int
        Its bags' size.
    epsilon : float or None
        Its privacy budget.
    reason : str
        Why it was chosen.
    warning : str or None
        What to know before following it.
    learner : str
        The learner that this advice holds for.
    """

    strategy: str
    mode: str
    loss: str
    min_size: int
    epsilon: float | None
    reason: str
    warning: str | None
    learner: str

    def __str__(self) -> str:
        noise = "no noise" if self.epsilon is None else f"epsilon = {self.epsilon:g}"
        warning = f" Warning: {self.warning}" if self.warning else ""
        return (
            f"Recommended: {printable(self.strategy)} bags, k = {self.min_size}, "
            f"{self.mode.upper()}, {noise}, {self.loss} loss, {self.learner} learner. "
            f"{self.reason}{warning}"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`. It comes from true labels, so it is for the owner only.

    Parameters
    ----------
    rows : list of dict
        One for each cell. Each figure is a mean over repeats, with its standard error under
        `<figure>_stderr`, or None where it is not defined. `failure` says why a cell could not be
        computed.
    recommendation : Recommendation or None
        None only if every cell failed or did not converge.
    family, heading : str
        The models' family, and a line that describes the comparison.
    _inputs : tuple, optional
        Private: the files that it was made from.
    """

    rows: list[dict[str, Any]]
    recommendation: Recommendation | None
    family: str
    heading: str
    _inputs: tuple[PathLike, ...] = ()

    @classmethod
    def _of(
        cls,
        outcomes: Mapping[Cell, Sequence[dict[str, Any]]],
        family: str,
        n_rows: int,
        repeats: int,
        title: str,
    ) -> "Comparison":
        rows = [cell._asdict() | _averaged(trials) for cell, trials in outcomes.items()]
        heading = f"{n_rows:,} rows, {family} model, {counted(repeats, 'random split')}"
        heading = f"{title}: {heading}" if title else heading
        return cls(rows, _recommend(rows, list(outcomes.values())), family, heading)

    @property
    def table(self) -> pa.Table:
        """The `rows` as a tidy Arrow table. `.to_pandas()` converts it."""
        table = pa.Table.from_pylist(self.rows)
        kinds = {"failure": pa.string(), "reveals_labels": pa.bool_(), "converged": pa.bool_()}
        fields = [
            each.with_type(kinds.get(each.name, pa.float64())) if each.type == pa.null() else each
            for each in table.schema
        ]
        return table.cast(pa.schema(fields))

    def to_json(self) -> str:
        """Write the rows and the recommendation as JSON.

        Returns
        -------
        str
            Infinite figures are null.
        """
        finite = [
            {name: None if value == math.inf else value for name, value in row.items()}
            for row in self.rows
        ]
        recommendation = self.recommendation and asdict(self.recommendation)
        document = {
            "notice": OWNER_ONLY,
            "family": self.family,
            "recommendation": recommendation,
            "rows": finite,
        }
        return json.dumps(document, indent=1)

    def plots(self) -> "dict[str, Figure]":
        """Draw the error against bag size, privacy budget and disclosure.

        Returns
        -------
        dict
            Matplotlib figures under "k", "epsilon" (if tried) and "disclosure".
        """
        from fastagg._evaluation.compare.plots import draw  # Matplotlib is optional.

        return draw(self.rows, self._score_name)

    @documented
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write one self-contained HTML report, with the plots. It may replace another report."""
        require_no_input(path, self._inputs)
        if not overwrite:
            report.require_report(path)
        grid = text.grid(self.rows, self._score_name)
        notes = text.notes(self.rows, self._score_name)
        page = report.page(self.heading, self._verdict(), grid, notes, self.plots())
        with replacing(path) as draft:
            draft.write_text(page, encoding="utf-8")

    def __repr__(self) -> str:
        rows, name = self.rows, self._score_name
        below = [*text.notes(rows, name), "", *self._verdict()]
        return text.screen(self.heading, text.grid(rows, name), below)

    def _repr_html_(self) -> str:
        rows, name = self.rows, self._score_name
        below = elements("p", [*text.notes(rows, name), *self._verdict()])
        return elements("p", [self.heading]) + html_table(text.grid(rows, name)) + below

    @property
    def _score_name(self) -> str:
        return "R²" if self.family == "gaussian" else "D²"

    def _verdict(self) -> list[str]:
        return [
            str(
                self.recommendation
                or "No cell has a fit that converged, so nothing is recommended."
            ),
            OWNER_ONLY,
        ]


def _averaged(trials: Sequence[dict[str, Any]]) -> dict[str, Any]:
    failure = next((trial["failure"] for trial in trials if "failure" in trial), None)
    row: dict[str, Any] = {}
    for name in _FIGURES:
        values = np.array([] if failure else [trial[name] for trial in trials], np.float64)
        values = values[~np.isnan(values)]
        spread = len(values) > 1 and np.abs(values).max() < 1e150
        row[name] = float(values.mean()) if len(values) else None
        row[f"{name}_stderr"] = (
            float(values.std(ddof=1) / math.sqrt(len(values))) if spread else None
        )
    row["reveals_labels"] = None if failure else any(trial["reveals_labels"] for trial in trials)
    row["converged"] = None if failure else all(trial["converged"] for trial in trials)
    return row | {"failure": failure}


def _recommend(
    rows: list[dict[str, Any]], trials: list[Sequence[dict[str, Any]]]
) -> Recommendation | None:
    """Of the converged cells that hide labels, the most protective that matches the best."""
    scored: list[dict[str, Any]] = [
        row | {"scores": np.array([trial["score"] for trial in repeats])}
        for row, repeats in zip(rows, trials, strict=True)
        if row["score"] is not None and row["converged"]
    ]
    safe = [row for row in scored if not row["reveals_labels"]]
    if not scored:
        return None
    best = max(safe or scored, key=lambda row: row["score"])

    def is_as_good(row: dict[str, Any]) -> bool:
        """Whether it trails by next to nothing, or by what chance gives on the same splits."""
        gaps = best["scores"] - row["scores"]
        chance = 2 * gaps.std(ddof=1) / math.sqrt(len(gaps)) if len(gaps) > 1 else 0.0
        # A cell whose score swings widely is not excused by that.
        return row is best or gaps.mean() <= max(_AS_GOOD, min(chance, _MOST_CHANCE))

    chosen = max(
        filter(is_as_good, safe or scored),
        key=lambda row: (-(row["epsilon"] or math.inf), row["min_size"], row["score"]),
    )
    hiding = " that keeps labels hidden" if safe else ""
    reason = (
        f"It scores {chosen['score']:.4f} against {chosen['full_score']:.4f} with all labels, "
        f"and no release{hiding} scores clearly more."
    )
    warning = None
    if not safe:
        warning = (
            "every release tried gives labels away, this one too. Try a larger k, or an epsilon."
        )
    elif chosen["epsilon"] is None:
        reason += " Without an epsilon it carries no guarantee."
    return Recommendation(
        **{name: chosen[name] for name in Cell._fields}, reason=reason, warning=warning
    )
