"""The plots of a comparison. Each has a panel for each mode and loss."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from fastagg._evaluation.compare.grid import NO_BAGS, OWN_LOSS, Cell
from fastagg._evaluation.compare.text import Row, Rows
from fastagg._utils.errors import needs_extra, printable

with needs_extra("plot", "plotting"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.ticker import NullFormatter, NullLocator

_LOOKS = {
    "whitened": ("#0072b2", "o"),
    "guided": ("#009e73", "D"),
    "random": ("#7f7f7f", "s"),
    "kmeans": ("#56b4e9", "^"),
    "labels": ("#d55e00", "X"),
    "condition": ("#e69f00", "v"),
    "variance": ("#cc79a7", "P"),
    "joint": ("#882255", "<"),
    "priorboost": ("#332288", ">"),
    "superbags": ("#999933", "p"),
    "projection": ("#44aa99", "h"),
    NO_BAGS: ("#000000", "*"),
}
"""A built-in strategy has the same colour and marker in every plot."""
_OTHER_LOOKS = [("#e7298a", "d"), ("#663300", "H"), ("#66a61e", "8"), ("#7570b3", "x")]
_LINES = ["-", "--", ":", "-."]
_LOG_RANGE = 50
"""An axis is logarithmic if its values span more than this factor."""


class Axis(NamedTuple):
    figure: str
    label: str


def draw(rows: Rows, metric: str, chosen: Row | None) -> dict[str, Figure]:
    """`chosen` is the recommended setting. The plots show its ε, and its bag size."""
    scored = [row for row in rows if row["score"] is not None and abs(row["score"]) < 1e150]
    bagged = [row for row in scored if row["strategy"] != NO_BAGS]
    if not bagged:
        return {}
    error = Axis("score", f"held-out {metric}")
    if all(row["parameter_error"] is not None for row in scored):
        error = Axis("parameter_error", "squared parameter error")
    elif all(row["score_lost"] is not None for row in scored):
        error = Axis("score_lost", f"{metric} lost against all labels")
    shown, plot = chosen or max(bagged, key=lambda row: row["score"]), Plot(rows, chosen)

    by_size = [row for row in bagged if row["epsilon"] == shown["epsilon"]]
    noise = "No noise" if shown["epsilon"] is None else f"ε = {shown['epsilon']:g}"
    figures = {"k": plot.figure(by_size, Axis("min_size", "bag size k"), error, noise)}
    sized = [r for r in scored if r["min_size"] == shown["min_size"] or r["strategy"] == NO_BAGS]
    if private := [row for row in sized if row["epsilon"]]:
        budget = Axis("epsilon", "privacy budget ε")
        figures["epsilon"] = plot.figure(private, budget, error, f"k = {shown['min_size']}")
    # Releases that reveal their labels lie far to the left, and would squash all the others.
    hiding = [row for row in scored if not row["reveals_labels"]]
    guess = Axis("guess_error_ratio", "outsider's guessing error\n(1: the release is of no help)")
    title = "Every release" + " that hides the labels" * (0 < len(hiding) < len(scored))
    figures["disclosure"] = plot.figure(hiding or scored, guess, error, title)
    return figures


class Plot:
    """Draws a series for each strategy and learner."""

    def __init__(self, rows: Rows, chosen: Row | None) -> None:
        self.chosen, self.learners = chosen, _distinct(rows, "learner")
        others = [name for name in _distinct(rows, "strategy") if name not in _LOOKS]
        self.looks = _LOOKS | {
            name: _OTHER_LOOKS[place % len(_OTHER_LOOKS)] for place, name in enumerate(others)
        }

    def figure(self, rows: Rows, x: Axis, y: Axis, title: str) -> Figure:
        bagged = [row for row in rows if row["strategy"] != NO_BAGS] or rows
        modes, losses = _distinct(bagged, "mode"), _distinct(bagged, "loss")
        size = 2 + 3.6 * len(losses), 0.6 + 3.2 * len(modes)
        figure = Figure(figsize=size, layout="constrained")
        panels = figure.subplots(len(modes), len(losses), squeeze=False).flat
        for axes, (mode, loss) in zip(panels, product(modes, losses), strict=True):
            own = [row for row in bagged if (row["mode"], row["loss"]) == (mode, loss)]
            learners = _distinct(own, "learner")  # With no bags, modes and losses do not differ.
            own += [row for row in rows if row not in bagged and row["learner"] in learners]
            name = "your learner's own loss" if loss == OWN_LOSS else f"{loss} loss"
            axes.set_title(f"{mode.upper()}, {name}", fontsize="medium")
            if own:
                self._panel(axes, own, x, y)
            else:
                axes.set_visible(False)
        figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
        self._legend(figure, rows)
        return figure

    def _panel(self, axes: Axes, rows: Rows, x: Axis, y: Axis) -> None:
        is_sweep, ticks, series = x.figure in Cell._fields, _distinct(rows, x.figure), _series(rows)
        is_single = is_sweep and len(ticks) == 1  # Then the series stand side by side.
        for place, each in enumerate(series):
            own = [row for row in rows if (row["strategy"], row["learner"]) == each]
            own.sort(key=lambda row: row[x.figure])
            xs = [place if is_single else row[x.figure] for row in own]
            errors = [row[f"{y.figure}_stderr"] or 0 for row in own]
            style = self._style(*each)
            style["linestyle"] = style["linestyle"] if is_sweep else "none"
            axes.errorbar(xs, [row[y.figure] for row in own], errors, elinewidth=0.8, **style)
            for across, row in zip(xs, own, strict=True):
                if self.chosen and all(row[name] == self.chosen[name] for name in Cell._fields):
                    axes.plot(across, row[y.figure], "ko", markersize=13, fillstyle="none")
        if is_single:
            axes.set_xlim(-0.5, len(series) - 0.5)
            axes.set_xticks([(len(series) - 1) / 2], [f"{ticks[0]:g}"])
        elif is_sweep:
            axes.set_xscale("log")
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            axes.xaxis.set_minor_locator(NullLocator())
        if y.figure == "score":
            for full in {row["full_score"] for row in rows} - {None}:
                axes.axhline(full, color="gray", linestyle=":")
        else:
            _scale_errors(axes, [row[y.figure] for row in rows])
        axes.set_xlabel(x.label)
        axes.set_ylabel(printable(y.label), parse_math=False)  # A user's name is no formula.
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)

    def _style(self, strategy: str, learner: str) -> dict[str, Any]:
        (colour, marker), place = self.looks[strategy], self.learners.index(learner)
        return {
            "color": colour,
            "marker": marker,
            "markersize": 6,
            "fillstyle": "none" if place else "full",
            "linestyle": _LINES[place % len(_LINES)],
            "linewidth": 1.3,
        }

    def _legend(self, figure: Figure, rows: Rows) -> None:
        series = _series(rows)
        handles = [Line2D([], [], **self._style(*each)) for each in series]
        # Names are set afterwards, because a legend hides those that begin with an underscore.
        legend = figure.legend(
            handles, ["?"] * len(series), loc="outside right center", frameon=False
        )
        for text, names in zip(legend.get_texts(), series, strict=True):
            shown = names if len(self.learners) > 1 else names[:1]
            text.set(text=", ".join(printable(name)[:30] for name in shown), parse_math=False)


def _scale_errors(axes: Axes, errors: Sequence[float]) -> None:
    """Errors that differ greatly get a logarithmic axis. It is linear near 0 if they reach it."""
    low, high = min(errors), max(errors)
    typical = sorted(map(abs, errors))[len(errors) // 4]
    if low > 0 and high > _LOG_RANGE * low:
        axes.set_yscale("log")
        axes.set_ylim(low / 1.5, high * 1.5)
    elif low <= 0 < _LOG_RANGE * typical < high:
        axes.set_yscale("symlog", linthresh=10 ** round(math.log10(typical)), linscale=0.5)
        axes.set_ylim(1.5 * low - typical / 4, high * 1.5)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())


def _series(rows: Rows) -> list[tuple[str, str]]:
    return list(dict.fromkeys((row["strategy"], row["learner"]) for row in rows))


def _distinct(rows: Rows, name: str) -> list[Any]:
    return list(dict.fromkeys(row[name] for row in rows))
