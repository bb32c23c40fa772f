"""A model as a title, a table and notes, for the screen and for notebooks."""

from typing import TYPE_CHECKING

import numpy as np

from fastagg._utils.errors import printable, quoted
from fastagg._utils.types import FloatArray

if TYPE_CHECKING:
    from fastagg._workflows.model import Model

_MOST_LISTED, _LARGEST_LISTED = 200, 30


def title(model: "Model") -> str:
    kind = "model" if model._trees is None else "trees"
    return (
        f"{model.family} {kind}, {model.loss} loss, {model.mode.upper()}: "
        f"{model.n_rows:,} rows in {model.n_bags:,} bags"
    )


def grid(model: "Model") -> list[list[str]]:
    names = model._names
    if (importances := model.importances) is not None:
        largest = _largest(importances)
        return [
            ["", "importance"],
            *([printable(names[j]), f"{importances[j]:.3f}"] for j in largest),
        ]
    classes = [""] if model.classes is None else [f"{each}: " for each in model.classes]
    coefs, stderrs = (each.reshape(len(names), -1).T for each in (model.coef, model.stderr))
    intercepts, errors = np.atleast_1d(model.intercept, model.intercept_stderr)
    listed = list(range(coefs.size))
    if coefs.size > _MOST_LISTED:
        units = 1.0 if model._encoder is None else model._encoder.deviations
        listed = _largest((np.abs(coefs) * units).ravel())
    rows = [
        (printable(f"{name}(intercept)"), intercept, error)
        for name, intercept, error in zip(classes, intercepts, errors, strict=True)
        if intercept or (error and model.classes is None)
    ]
    rows += [
        (printable(classes[c] + names[j]), coefs[c, j], stderrs[c, j])
        for c, j in (divmod(place, len(names)) for place in listed)
        if model.classes is None or coefs[c].any()
    ]
    table = [["", "coef", "stderr", "95% from", "to"]]
    for name, coef, stderr in rows:
        cells = coef, stderr, coef - 1.96 * stderr, coef + 1.96 * stderr
        table.append([name, *(f"{cell:.5g}" for cell in cells)])
    return [row[:2] for row in table] if model._doubt else table


def notes(model: "Model") -> list[str]:
    lines = [f"No standard errors are shown: {model._doubt}."] if model._doubt else []
    if model.uses_exposure:
        unit = "exposure" if model.exposure is None else quoted(model.exposure)
        lines.append(f"It is a model of the count for each unit of {unit}.")
    if model.alpha:
        lines.append(f"alpha = {model.alpha:.3g}.")
    n_effects = model.coef.size or model._width
    if n_effects > (_MOST_LISTED if model._trees is None else _LARGEST_LISTED):
        lines.append(f"These are the {_LARGEST_LISTED} largest of {n_effects:,} effects.")
    if model.classes is not None and model._trees is None:
        first = model.classes[int(np.argmin(np.abs(model.intercept) + np.abs(model.coef).sum(0)))]
        lines.append(f"Each is an effect on the log odds of its class against {quoted(first)}.")
    if model._trees is not None:
        trees, linear = (
            "not measurable" if score is None else f"{score:.4f}"
            for score in (model._trees.held_out_score, model._trees.linear_score)
        )
        lines.append(f"Score on held-out bags: {trees} (linear fit: {linear}).")
    return lines + [f"Caution: {printable(caution)}" for caution in model.cautions]


def _largest(effects: FloatArray) -> list[int]:
    return np.argsort(-effects, kind="stable")[:_LARGEST_LISTED].tolist()
