"""The result of a comparison: its tables, its recommendation and its text."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fastagg._evaluation.compare import formats, text
from fastagg._evaluation.compare.grid import OWN_LOSS, Cell
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import printable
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
_EMPTY_TYPES = {"failure": pa.string(), "reveals_labels": pa.bool_(), "converged": pa.bool_()}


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
    command : str
        What makes this release: a shell command if a file was compared, and otherwise Python.
    """

    strategy: str
    mode: str
    loss: str
    min_size: int
    epsilon: float | None
    reason: str
    warning: str | None
    learner: str
    command: str

    def __str__(self) -> str:
        loss = "" if self.loss == OWN_LOSS else f" and the {self.loss} loss"
        warning = f" Warning: {self.warning}" if self.warning else ""
        return printable(
            f"Recommended: {described(self)}, fitted with the {self.learner} learner{loss}. "
            f"{self.reason}{warning}"
        )


def described(setting: Cell | Recommendation) -> str:
    """Such as "whitened bags of 10 at epsilon = 1"."""
    mode = " under MIR" if setting.mode == "mir" else ""
    noise = "with no noise" if setting.epsilon is None else f"at epsilon = {setting.epsilon:g}"
    return f"{setting.strategy} bags of {setting.min_size}{mode} {noise}"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`. It comes from true labels, so it is for the owner only.

    Parameters
    ----------
    rows : list of dict
        One for each setting. Each figure is a mean over repeats, with its standard error under
        `<figure>_stderr`, or None where it is not defined. `failure` says why a setting could not
        be measured.
    runs : pyarrow.Table
        The figures before they were averaged, with a row for each setting and `repeat`.
    recommendation : Recommendation or None
        None if no setting is worth releasing. Then `advice` says why.
    advice : list of str
        What else there is to know, such as how noise on every row compares with bags.
    family, metric, heading : str
        The models' family, the name of the score, and a line that describes the comparison.
    bounds : (float, float) or None
        Those that labels were clipped to, if there was noise.
    _inputs : tuple, optional
        Private: the files that it was made from.
    """

    rows: list[dict[str, Any]]
    runs: pa.Table
    recommendation: Recommendation | None
    advice: list[str]
    family: str
    metric: str
    heading: str
    bounds: tuple[float, float] | None
    _inputs: tuple[PathLike, ...] = ()

    @property
    def table(self) -> pa.Table:
        """The `rows` as a tidy Arrow table. `.to_pandas()` converts it."""
        return _as_table(self.rows)

    def to_json(self) -> str:
        """Write the rows, the recommendation and the advice as JSON.

        Returns
        -------
        str
            Infinite figures are null.
        """
        finite = [
            {name: None if value in (math.inf, -math.inf) else value for name, value in row.items()}
            for row in self.rows
        ]
        document = {
            "notice": OWNER_ONLY,
            "family": self.family,
            "metric": self.metric,
            "bounds": self.bounds,
            "recommendation": self.recommendation and asdict(self.recommendation),
            "advice": self.advice,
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

        chosen = asdict(self.recommendation) if self.recommendation else None
        return draw(self.rows, self.metric, chosen)

    @documented
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a report (.html), the `rows` (.csv, .json) or a table for a paper (.md, .tex).

        It may replace another comparison of the same kind. Only the report needs Matplotlib.
        """
        require_no_input(path, self._inputs)
        suffix = formats.checked_suffix(path, overwrite)
        if suffix == ".json":
            content = self.to_json() + "\n"
        elif suffix == ".csv":
            content = formats.as_csv(self.rows)
        elif suffix == ".html":
            content = formats.as_html(self._page(self.rows), self.plots())
        else:
            write = formats.as_markdown if suffix == ".md" else formats.as_latex
            content = write(self._page(self.rows))
        with replacing(path) as draft:
            draft.write_bytes(content.encode(errors="backslashreplace"))

    def __repr__(self) -> str:
        return text.screen(self._page(text.under_best_loss(self.rows)))

    def _repr_html_(self) -> str:
        page = self._page(text.under_best_loss(self.rows))
        below = elements("p", [*page.notes, *page.verdict]) + elements("pre", page.commands)
        return elements("p", [page.heading]) + html_table(page.grid) + below

    def _page(self, rows: text.Rows) -> text.Page:
        chosen = [self.recommendation] if self.recommendation else []
        return text.Page(
            printable(self.heading),
            text.grid(rows, self.metric),
            [*map(printable, text.notes(rows, self.metric)), OWNER_ONLY],
            [*map(str, chosen), *map(printable, self.advice)],
            [printable(line) for each in chosen for line in each.command.split("\n")],
        )


def tidy(
    runs: Mapping[Cell, Sequence[dict[str, Any]]], metric: str
) -> tuple[list[dict[str, Any]], pa.Table]:
    """A comparison's `rows` and `runs`."""
    rows = [cell._asdict() | {"metric": metric} | _averaged(its) for cell, its in runs.items()]
    names = *_FIGURES, *_EMPTY_TYPES
    each_run = [
        cell._asdict() | {"repeat": repeat, "metric": metric} | {n: run.get(n) for n in names}
        for cell, its in runs.items()
        for repeat, run in enumerate(its)
    ]
    return rows, _as_table(each_run)


def _averaged(runs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A setting that failed in any repeat has no figures."""
    failure = next((run["failure"] for run in runs if "failure" in run), None)
    row: dict[str, Any] = {}
    for name in _FIGURES:
        values = np.array([] if failure else [run[name] for run in runs], np.float64)
        values = values[~np.isnan(values)]
        has_spread = len(values) > 1 and np.abs(values).max() < 1e150
        row[name] = float(values.mean()) if len(values) else None
        row[f"{name}_stderr"] = (
            float(values.std(ddof=1) / math.sqrt(len(values))) if has_spread else None
        )
    row["reveals_labels"] = None if failure else any(run["reveals_labels"] for run in runs)
    row["converged"] = None if failure else all(run["converged"] for run in runs)
    return row | {"failure": failure}


def _as_table(rows: list[dict[str, Any]]) -> pa.Table:
    """A column with no values gets the type that its values would have."""
    table = pa.Table.from_pylist(rows)
    fields = [
        each.with_type(_EMPTY_TYPES.get(each.name, pa.float64()))
        if each.type == pa.null()
        else each
        for each in table.schema
    ]
    return table.cast(pa.schema(fields))
