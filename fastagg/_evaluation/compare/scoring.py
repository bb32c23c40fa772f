"""How predictions for held-out rows are scored."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastagg._evaluation.disclosure import targets
from fastagg._labels.classes import Classes
from fastagg._models.families import Family
from fastagg._utils.errors import InputError
from fastagg._utils.types import FloatArray


def call_users(what: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Any error of a user's function becomes an `InputError`, which fails only its own rows."""
    try:
        return function(*arguments)
    except Exception as error:
        raise InputError(f"the {what} raised {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class Metric:
    """A user's function, or else the share of the deviance explained. Higher is better."""

    name: str
    function: Callable[..., Any] | None
    family: Family
    classes: Classes

    @classmethod
    def of(cls, function: Any, family: Family, classes: Classes) -> "Metric":
        if function is None:
            return cls("R²" if family.name == "gaussian" else "D²", None, family, classes)
        if not callable(function):
            raise InputError(
                f"`metric` is {function!r}. Pass a function of the true labels and the "
                "predictions that returns a number, higher for better predictions."
            )
        name = getattr(getattr(function, "func", function), "__name__", "metric")
        return cls("metric" if name == "<lambda>" else name, function, family, classes)

    def score(self, y: FloatArray, predicted: FloatArray, exposure: FloatArray | None) -> float:
        """`predicted` holds each row's mean, so any exposure is already in it."""
        if self.function is None:
            return self.explained(y, predicted, exposure)
        truth = np.array(self.classes)[y.astype(np.int64)] if self.classes else y.copy()
        value = call_users("metric", self.function, truth, predicted.copy())
        with suppress(TypeError, ValueError):
            if np.ndim(value) == 0 and math.isfinite(value):
                return float(value)
        raise InputError(f"the metric returned {value!r:.40}. Make it return one finite number.")

    def explained(self, y: FloatArray, predicted: FloatArray, exposure: FloatArray | None) -> float:
        """The share of the deviance about the mean that is explained. That is R² for a Gaussian."""
        truth = targets(y, self.classes or None)
        mean = truth.mean(axis=0) if exposure is None else y.mean() / exposure.mean() * exposure
        means = np.clip(predicted, *self.family.limits), mean
        fitted, constant = (float(self.family.deviance(truth, each).sum()) for each in means)
        return 1 - fitted / (constant or np.nan)

    def of_a_constant(self, y: FloatArray, exposure: FloatArray | None) -> float | None:
        """The score of the mean or the median, whichever is better, if the metric takes either."""
        if self.function is None:
            return 0.0
        truth, scores = targets(y, self.classes or None), []
        guesses = [truth.mean(axis=0), *([] if self.classes else [np.median(y)])]
        guesses += [] if exposure is None else [y.mean() / exposure.mean() * exposure]
        for guess in guesses:
            with suppress(InputError), warnings.catch_warnings(action="ignore"):
                scores.append(self.score(y, np.broadcast_to(guess, truth.shape), exposure))
        return max(scores, default=None)
