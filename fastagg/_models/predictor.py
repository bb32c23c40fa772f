"""What a fit gives: numbers that predict from numbers, and their summary. It knows no table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from fastagg._design.blocks import Blocks, Features, require_finite_features
from fastagg._design.dense import sample_rows, times
from fastagg._design.novelty import SAMPLED_ROWS, is_far
from fastagg._labels.classes import Classes
from fastagg._models.families import Family, family_of
from fastagg._models.score import Score, ScoredBags, explained
from fastagg._models.target import fingerprint
from fastagg._models.trees.ensemble import Ensemble
from fastagg._utils.errors import InputError, listed, printable, quoted, warn
from fastagg._utils.html import elements, html_table
from fastagg._utils.types import FloatArray
from fastagg._utils.validation import as_real, read_only

_MOST_LISTED, _LARGEST_LISTED = 200, 30


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Predictor:
    """`Model` describes its fields."""

    coef: FloatArray
    intercept: Any
    stderr: FloatArray
    intercept_stderr: Any
    family: str
    loss: str
    mode: str
    alpha: float
    n_rows: int
    n_bags: int
    converged: bool
    feature_names: tuple[str, ...] | None
    cautions: tuple[str, ...]
    epsilon: float | None = None
    release_id: str | None = None
    uses_exposure: bool = False
    exposure: str | None = None
    classes: Classes | None = None
    label: str | None = None
    covariance: FloatArray | None = None
    clipped_to: tuple[float, float] | None = None
    power: float | None = None
    _doubt: str | None
    _spare_bags: int | None = None
    """The bags less the rank: the degrees of freedom of Student's t."""
    _is_useless: bool = False
    """Whether its first caution is that it is no better than a constant."""
    _ranges: FloatArray | None = None
    """The least and the greatest of each column, (2, d), in a sample of the array fitted on."""
    _trees: Ensemble | None = None

    def __post_init__(self) -> None:
        read_only(self.coef)
        read_only(self.stderr)
        if self.covariance is not None:
            read_only(self.covariance)

    @property
    def learner(self) -> str:
        """Either "linear" or "trees"."""
        return "linear" if self._trees is None else "trees"

    @property
    def _distribution(self) -> Family:
        return family_of(self.family, self.power)

    @property
    def boosters(self) -> list[Any]:
        """LightGBM's boosters. They take a column for each of `feature_names`."""
        return [] if self._trees is None else self._trees.new_boosters()

    @property
    def importances(self) -> FloatArray | None:
        """For trees, each feature's share of the gain of all splits."""
        return None if self._trees is None else np.array(self._trees.importances)

    def conf_int(self, level: float = 0.95) -> FloatArray:
        """Give an interval for each coefficient, from `stderr` and Student's t.

        Parameters
        ----------
        level : float
            The chance that an interval covers its true coefficient.

        Returns
        -------
        ndarray of shape (n_features, 2)
            The lower and upper ends, in the order of `coef`. With classes: (n_features, C, 2).

        Raises
        ------
        InputError
            If the standard errors would mislead. It says why.
        """
        if not 0 < as_real(level, "level") < 1:
            raise InputError(f"`level` is {level:g}. Give a chance between 0 and 1, such as 0.95.")
        if reason := "trees have no coefficients" if self._trees else self._doubt:
            raise InputError(
                f"this model has no intervals: {reason}. They need a linear fit that converges "
                "with `alpha=0` and the bag loss, on bags made without labels that share no rows."
            )
        margins = self._quantile(level) * self.stderr
        return np.stack([self.coef - margins, self.coef + margins], axis=-1)

    def _quantile(self, level: float) -> float:
        from scipy.special import stdtrit

        spare = self._spare_bags or self.n_bags - len(self.coef) - 1
        return float(stdtrit(max(spare, 1), (1 + level) / 2))

    def _require_use_for(self, exposure: Any) -> None:
        if exposure is not None and not self.uses_exposure:
            raise InputError(
                "the model was fitted without an exposure, so it knows no rates. Leave "
                "`exposure=` out, or fit again with it."
            )

    def _in_class_order(self, labels: FloatArray, classes: Classes | None) -> FloatArray:
        """A release's labels, with a column for each of the model's classes if it has any."""
        if self.classes is None and classes is None:
            return labels
        ours, theirs = ([str(name) for name in each or ()] for each in (self.classes, classes))
        if not theirs or set(theirs) - set(ours):
            raise InputError(
                f"the model's classes are {listed(ours) or 'none'}, and the release's are "
                f"{listed(theirs) or 'none'}. Score it on a release of the same label."
            )
        ordered = np.zeros((len(labels), len(ours)))
        ordered[:, [ours.index(name) for name in theirs]] = labels
        return ordered

    def _scored(self, releases: list[ScoredBags]) -> Score:
        if any(
            self.release_id == f"{fingerprint(each.keys, each.sizes, each.labels):016x}"
            for each in releases
        ):
            warn(
                "scored-on-training",
                "the model was fitted on this release, which flatters it. Score it on another.",
            )
        score = explained(releases, self.family, self.classes, self.power)
        if math.isnan(score):
            warn(
                "no-score",
                "the bag labels vary no more than their noise does, so no share can be given.",
            )
        return score

    @property
    def _title(self) -> str:
        kind = "model" if self._trees is None else "trees"
        kind += "" if self.power is None else f" of power {self.power:g}"
        return (
            f"{self.family} {kind}, {self.loss} loss, {self.mode.upper()}: "
            f"{self.n_rows:,} rows in {self.n_bags:,} bags"
        )

    @property
    def _names(self) -> Sequence[str]:
        return self.feature_names or [f"x{column}" for column in range(self._width)]

    @property
    def _width(self) -> int:
        return len(self.coef if self._trees is None else self._trees.importances)

    def _far_columns(self, X: Features) -> list[str]:
        if self._ranges is None or isinstance(X, Blocks):
            return []
        far = is_far(sample_rows(X, SAMPLED_ROWS), *self._ranges)
        if not far.any():
            return []
        # A sampled range misses the tails, so a few rows beyond it are to be expected.
        expected = 0.01 if self.n_rows > SAMPLED_ROWS else 0.0
        return list(compress(self._names, far.mean(axis=0) > expected))

    def _respond(self, X: Features) -> FloatArray:
        with np.errstate(over="ignore"):
            return self._distribution.mean(self._raw_scores(X))

    def _raw_scores(self, X: Features) -> FloatArray:
        is_coded = self._trees is not None and isinstance(X, Blocks) and X.sparse is None
        if X.shape[1] != self._width and not is_coded:
            raise InputError(
                f"X has {X.shape[1]} columns but the model has {self._width}. "
                "Pass rows of the features that it was fitted on, as a 2-D array."
            )
        if self._trees is not None:
            return self._trees.scores(X) + self.intercept
        require_finite_features(X)
        return times(X, self.coef) + self.intercept

    def summary(self) -> str:
        """The coefficients, with standard errors and 95% intervals where those can be trusted.

        For trees, the features' importance and the score on held-out bags.

        Returns
        -------
        str
            A table, followed by any cautions.
        """
        grid, notes = _grid(self), _notes(self)
        width = max(len(row[0]) for row in grid)
        lines = [row[0].ljust(width) + "".join(cell.rjust(13) for cell in row[1:]) for row in grid]
        return "\n\n".join("\n".join(part) for part in (_heading(self), lines, notes) if part)

    def _repr_html_(self) -> str:
        title, notes = elements("p", _heading(self)), elements("p", _notes(self))
        return title + html_table(_grid(self)) + notes

    @property
    def _deviations(self) -> FloatArray | float:
        """The features' deviations, by which the summary finds the largest effects."""
        return 1.0


def _heading(model: Predictor) -> list[str]:
    return [
        *(f"Caution: {printable(each)}" for each in model.cautions[: model._is_useless]),
        model._title,
    ]


def _grid(model: Predictor) -> list[list[str]]:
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
        listed = _largest((np.abs(coefs) * model._deviations).ravel())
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
    quantile = np.nan if model._doubt else model._quantile(0.95)
    for name, coef, stderr in rows:
        cells = coef, stderr, coef - quantile * stderr, coef + quantile * stderr
        table.append([name, *(f"{cell:.5g}" for cell in cells)])
    return [row[:2] for row in table] if model._doubt else table


def _notes(model: Predictor) -> list[str]:
    lines = [f"No standard errors are shown: {model._doubt}."] if model._doubt else []
    if model.uses_exposure:
        unit = "exposure" if model.exposure is None else quoted(model.exposure)
        what = "count" if model.power is None else "amount"
        lines.append(f"It is a model of the {what} for each unit of {unit}.")
    if model.clipped_to is not None:
        lines.append(
            "It is a model of the label as it was clipped for privacy, to "
            f"[{model.clipped_to[0]:g}, {model.clipped_to[1]:g}]."
        )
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
    return lines + [f"Caution: {printable(each)}" for each in model.cautions[model._is_useless :]]


def _largest(effects: FloatArray) -> list[int]:
    return np.argsort(-effects, kind="stable")[:_LARGEST_LISTED].tolist()
