"""Checks that stop a search which would otherwise hide a mistake in how it was called."""

import inspect
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any, ParamSpec

import numpy as np
from numpy.typing import NDArray

from fastagg._utils.errors import InputError

_Arguments = ParamSpec("_Arguments")
_FEWEST_BAG_LABELS = 20
_SEARCHES = "sklearn.model_selection._validation"


class _Refusal:
    """An error in place of a score.

    A search turns what a scorer raises into NaN, and then picks its first candidate. But it reads
    the `item` of what a scorer returns with no such guard, and refuses what is not a number.
    """

    def __init__(self, error: Exception) -> None:
        self.error = error

    @property
    def item(self) -> Any:
        raise self.error

    def __str__(self) -> str:
        return str(self.error)


def stopping_a_search(score: Callable[_Arguments, float]) -> Callable[_Arguments, Any]:
    """A call that is wrong for every candidate ends the search that made it."""

    @wraps(score)
    def guarded(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Any:
        try:
            return score(*args, **kwargs)
        except (InputError, TypeError) as error:
            if _search_frame("_score", is_direct=True) is None:
                raise
            return _Refusal(error)

    return guarded


def _search_frame(name: str, is_direct: bool = False) -> FrameType | None:
    """The nearest call of this function of scikit-learn's. If direct, with no user's in between."""
    frame = inspect.currentframe()
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module == _SEARCHES and frame.f_code.co_name == name:
            return frame
        if is_direct and not module.startswith(("sklearn.", "fastagg.sklearn.")):
            break
        frame = frame.f_back
    return None


def exposure_keywords(estimator: Any, exposure: Any) -> dict[str, Any]:
    """The keywords with which `predict` gives what can be compared with labels."""
    model = getattr(_last_step(estimator), "model_", None)
    if exposure is None and getattr(model, "uses_exposure", False):
        raise InputError(
            "the model gives rates, and labels are counts. Pass `exposure=`; in a search, call "
            "sklearn.set_config(enable_metadata_routing=True) first."
        )
    return {} if exposure is None else {"exposure": exposure}


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def require_scorers_of_exposure(estimator: Any) -> None:
    """scikit-learn's own scorers give `predict` no exposure, and a search would hide its error."""
    frame = _search_frame("_fit_and_score")
    if frame is None:
        return
    scorer, scored = frame.f_locals.get("scorer"), _last_step(frame.f_locals.get("estimator"))
    scorers = getattr(scorer, "_scorers", {"": scorer}).values()
    if scored is estimator and any(hasattr(each, "_score_func") for each in scorers):
        raise InputError(
            "scikit-learn's scorers predict without the exposure, which this model needs. Use "
            "scoring=bag_scorer, and call sklearn.set_config(enable_metadata_routing=True)."
        )


def require_bags_for(labels: NDArray[Any], bags: Any) -> None:
    """A fold may hold just one row of a bag, so in a search all of `y` is looked at too."""
    if bags is not None:
        return
    frame = _search_frame("_fit_and_score")
    for each in labels, np.asarray(frame and frame.f_locals.get("y")):
        if each.dtype.kind == "f":
            values, counts = np.unique(each[np.isfinite(each)], return_counts=True)
            if np.count_nonzero(values % 1) >= _FEWEST_BAG_LABELS and counts.min() > 1:
                raise InputError(
                    f"y looks like bag labels, since each of its {len(values):,} values is "
                    "repeated, and a fit that takes them for single rows' labels is biased. Pass "
                    "`bags=`. For true labels of single rows, pass bags=np.arange(len(y))."
                )
