"""The plots of a comparison. Each point is a strategy under its best loss."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fastagg._utils.errors import needs_extra, printable

with needs_extra("plot", "plotting"):
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullLocator

Row = dict[str, Any]
_MARKERS = "osD^vP*X"


def draw(rows: Sequence[Row], score_name: str) -> dict[str, Figure]:
    if len({row["learner"] for row in rows}) > 1:  # A series for each, on a shared measure.
        renamed = ({"strategy": f"{row['strategy']}, {row['learner']}"} for row in rows)
        rows = [
            row | new | {"parameter_error": None} for row, new in zip(rows, renamed, strict=True)
        ]
    best: dict[tuple[Any, ...], Row] = {}
    for row in sorted(
        (row for row in rows if row["score"] is not None), key=lambda row: row["score"]
    ):
        best[row["strategy"], row["mode"], row["min_size"], row["epsilon"]] = row
    if not best:
        return {}
    points, names = list(best.values()), list(dict.fromkeys(row["strategy"] for row in rows))
    known = points[0]["parameter_error"] is not None
    error = (
        ("parameter_error", "squared parameter error")
        if known
        else ("score_lost", f"{score_name} lost against all labels")
    )

    epsilons = {row["epsilon"] for row in points}
    loosest = None if None in epsilons else max(epsilons)
    noise = "no noise" if loosest is None else f"ε = {loosest:g}"
    by_size = [row for row in points if row["epsilon"] == loosest]
    figures = {"k": _figure(by_size, names, ("min_size", "minimum bag size k"), error, noise)}
    if private := [row for row in points if row["epsilon"] is not None]:
        size = min(row["min_size"] for row in private)
        private = [row for row in private if row["min_size"] == size]
        figures["epsilon"] = _figure(private, names, ("epsilon", "ε"), error, f"k = {size}")
    disclosure = "guess_error_ratio", "outsider's guessing error (0: labels given away, 1: none)"
    figures["disclosure"] = _figure(
        points, names, disclosure, ("score", f"held-out {score_name}"), "every k and ε"
    )
    return figures


def _figure(
    rows: Sequence[Row], names: list[str], across: tuple[str, str], up: tuple[str, str], scope: str
) -> Figure:
    """A panel for each mode, and in it a series for each strategy."""
    (x, x_label), (y, y_label) = across, up
    is_sweep, modes = y != "score", sorted({row["mode"] for row in rows})
    figure, handles = Figure(figsize=(2.4 + 4.6 * len(modes), 3.8), layout="constrained"), {}
    for axes, mode in zip(
        figure.subplots(1, len(modes), sharey=True, squeeze=False)[0], modes, strict=True
    ):
        series = defaultdict(list)
        for row in sorted((row for row in rows if row["mode"] == mode), key=lambda row: row[x]):
            series[names.index(row["strategy"])].append((row[x], row[y], row[f"{y}_stderr"] or 0))
        for place, values in series.items():
            style = f"C{place % 10}{_MARKERS[place % len(_MARKERS)]}{'-' * is_sweep}"
            handles[place] = axes.errorbar(
                *zip(*values, strict=True), fmt=style, markersize=5, alpha=0.85
            )
        if is_sweep:
            ticks = sorted({row[x] for row in rows})
            axes.set_xscale("log")
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            axes.xaxis.set_minor_locator(NullLocator())
            if y == "score_lost":  # Which can be below 0.
                axes.set_yscale("symlog", linthresh=1e-3)
            else:
                axes.set_yscale("log")
        else:
            for full in {row["full_score"] for row in rows}:
                axes.axhline(full, color="gray", linestyle=":")
            axes.set_xlim(-0.03, 1.03)
            if (top := max(row[y] for row in rows)) > 0 > min(row[y] for row in rows):
                axes.set_ylim(0, 1.1 * max(top, rows[0]["full_score"]))  # Failures would squash it.
        axes.set(xlabel=x_label, ylabel=y_label, title=f"{mode.upper()}, {scope}")
        axes.label_outer()
        axes.grid(alpha=0.25)
    places = sorted(handles)
    legend = figure.legend(
        [handles[place] for place in places], ["?"] * len(places), loc="outside right upper"
    )
    for text, place in zip(legend.get_texts(), places, strict=True):
        # A user's name is no formula.
        text.set(text=printable(names[place])[:30], parse_math=False)
    return figure
