"""`make_bags` and `optimal_strategy`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, Never

import numpy as np
from numpy.typing import ArrayLike

from fastagg._bagging.own import own_bags
from fastagg._bagging.request import Groups, Request
from fastagg._bagging.ties import in_random_order, may_tie
from fastagg._bags import Bags
from fastagg._design.blocks import (
    Blocks,
    has_lists,
    require_finite_features,
    require_narrow,
)
from fastagg._design.embedded import Embedded, as_embedded
from fastagg._labels.mechanisms import noise_id
from fastagg._utils.choices import EFFORTS, LOSSES, MODES, OWN, STRATEGIES, Strategy, traits
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError, counted, listed, quoted
from fastagg._utils.pairing import as_coefficients, remember_index, shared_index
from fastagg._utils.threads import serial_blas
from fastagg._utils.types import FeaturesLike, IndexArray, Progress, Seed
from fastagg._utils.validation import (
    as_choice,
    as_count,
    as_generator,
    as_threads,
    as_vector,
    require_rows,
)

_MOST_ROWS = 2**32 - 1  # Kernels pack a row's number into half a word.
_FOR_BLOCKS = {"whitened": "mixed.whitened:mixed_bags", "kmeans": "mixed.kmeans:sparse_kmeans_bags"}


@documented
def make_bags(
    X: FeaturesLike | None = None,
    y: ArrayLike | None = None,
    *,
    min_size: int,
    strategy: str | Callable[..., Any] = "whitened",
    within: ArrayLike | None = None,
    effort: str = "normal",
    rng: Seed = None,
    threads: int | None = None,
    progress: Progress | None = None,
    direction: ArrayLike | None = None,
    label_weight: float | None = None,
    **unknown: Never,
) -> Bags:
    """Put every row in one bag of `min_size` to `2 * min_size - 1` rows.

    Time grows as n log n and memory as n, for every strategy. X may be a SciPy sparse matrix, a
    column of lists of numbers, or a frame that has such columns. Each of those is an embedding,
    which keeps its own distances. Rows that tie are bagged at random.

    Parameters
    ----------
    y : array_like of shape (n_rows,), optional
        Labels, true or from `privatize`. A strategy that does not need them does not read them.
    strategy : str or callable
        What the bags minimise.
        "whitened" and "kmeans": squared distances within bags, on whitened X or on X as given.
        "variance": the error of a fit by the bag loss. "condition": the condition number of the
        centroids' covariance. "joint": distances in X and y together, for MIR.
        "labels": squared distances in y, exactly. "projection": the same in `X @ direction`.
        "random" and "superbags" are baselines.
        Your own function takes any of X, y, min_size and rng, by name, and returns a bag id for
        each row. Its bags may be larger. With `within` it is called once for each group.
    within : array_like of shape (n_rows,), optional
        A group for each row. No bag mixes groups.
    direction : array_like of shape (n_features,), optional
        For "projection". By default, the direction of least variance.
    label_weight : float, optional
        For "joint": the standard deviation that y is given beside whitened X. By default 8.
    **unknown
        Any other keyword raises `InputError`.

    Returns
    -------
    Bags
        Each row's bag.

    Examples
    --------
    >>> make_bags(y=[40, 1, 41, 2, 3], min_size=2, strategy="labels").ids.tolist()
    [1, 0, 1, 0, 0]
    """
    name = OWN if callable(strategy) else _known(strategy)
    chosen, offered = traits(strategy), {"direction": direction, "label_weight": label_weight}
    options: dict[str, Any] = {name: value for name, value in offered.items() if value is not None}
    for option in {*options, *unknown} - set(chosen.options):
        known = f"It takes {listed(chosen.options)}." if chosen.options else "Leave it out."
        raise InputError(f'strategy "{name}" has no option {quoted(option)}. {known}')
    for needed, given in ("X", X), ("y", y):
        if needed in chosen.reads and given is None:
            other = ', or choose strategy="labels"' if needed == "X" and y is not None else ""
            raise InputError(f'strategy "{name}" needs {needed}. Pass {needed}={other}.')
    if direction is not None:  # It has an entry for each number of an embedding too.
        whole = as_embedded(X).whole()
        options["direction"] = as_coefficients(direction, "direction", X, whole.shape[1])
        X = whole if has_lists(X) else X
    request = checked_request(X, y, chosen, min_size, within, rng, threads, effort, progress)
    index = shared_index(X=X, y=y, within=within)
    bags = bags_for(request, strategy, noise_id(y), **options)
    remember_index(bags, index)
    return bags


def _known(strategy: str) -> str:
    if isinstance(strategy, str) and traits(strategy).is_staged:
        raise InputError(
            f'strategy "{strategy}" releases labels as it makes its bags. '
            f"Call fastagg.{strategy}(X, y, min_size=...) instead."
        )
    return as_choice(strategy, "strategy", STRATEGIES)


def checked_request(
    X: Any,
    y: Any,
    strategy: Strategy,
    min_size: int,
    within: ArrayLike | None,
    rng: Seed,
    threads: int | None,
    effort: str = "normal",
    progress: Progress | None = None,
) -> Request:
    """From a caller's arguments."""
    if progress is not None and not callable(progress):
        raise InputError("progress is not callable. Pass a function of one number, or None.")
    features = as_embedded(X) if X is not None and "X" in strategy.reads else None
    labels = as_vector(y, "y") if y is not None and "y" in strategy.reads else np.empty(0)
    min_size = as_count(min_size, "min_size")
    request = Request(
        np.empty((0, 0)),
        labels,
        min_size,
        Groups.checked(within, _row_count(X, y, min_size), min_size),
        as_choice(effort, "effort", EFFORTS),
        as_generator(rng),
        as_threads(threads),
        progress or (lambda _: None),
    )
    return with_features(request, features, strategy)


def with_features(request: Request, features: Embedded | None, strategy: Strategy) -> Request:
    """Built-in strategies work in an embedding's leading directions. A user's gets all of it."""
    if features is None:
        return request
    if strategy.is_own:
        return replace(request, X=features.whole())
    X, n_embedded = features.leading(request.n_rows // request.min_size, request.threads)
    return replace(request, X=X, n_embedded=n_embedded)


def bags_for(
    request: Request, strategy: str | Callable[..., Any], noise: str | None, **options: Any
) -> Bags:
    """`make_bags` after its checks. `noise` names the draw that the labels carry, if any."""
    if callable(strategy):
        name, (ids, saw_labels) = OWN, own_bags(strategy, request)
    else:
        name, ids, saw_labels = strategy, built_in_bags(request, strategy, **options), False
    request.progress(1.0)
    if "y" in traits(strategy).reads:
        return Bags(ids, name, noise is None, _noise_id=noise)
    return Bags(ids, name, saw_labels)


def built_in_bags(request: Request, strategy: str, **options: Any) -> IndexArray:
    function = STRATEGIES[strategy].function
    if isinstance(request.X, Blocks) and strategy in _FOR_BLOCKS:
        function = _FOR_BLOCKS[strategy]
    elif "direction" not in options:
        remedy = 'Use the default, strategy="whitened", which takes any number.'
        require_narrow(request.X, f'strategy "{strategy}"', remedy)
    search = partial(resolve_name(f"fastagg._bagging.{function}"), **options)
    with serial_blas():
        if len(request.X) and not request.is_shuffled and may_tie(request.X):
            require_finite_features(request.X)  # While its rows have the caller's numbers.
            return in_random_order(search, request)
        return search(request)


def _row_count(X: Any, y: Any, min_size: int) -> int:
    try:
        counts = [
            given.shape[0] if hasattr(given, "tocsr") else len(given)
            for given in (X, y)
            if given is not None
        ]
    except TypeError as error:
        raise InputError("X and y must be arrays. Pass one row or label a record.") from error
    if not counts:
        raise InputError("there are no rows to bag. Pass X or y.")
    require_rows("y", counts[-1], "X", counts[0])
    if counts[0] < min_size:
        raise InputError(
            f"{counted(counts[0], 'row')} cannot fill a bag of {min_size}. "
            "Lower `min_size` or add rows."
        )
    if counts[0] > _MOST_ROWS:
        raise InputError("one call takes fewer than 2³² rows. Use fastagg.dask.release.")
    return counts[0]


@documented
def optimal_strategy(mode: str, loss: str, *, use_labels: bool, source: str = "measured") -> str:
    """The name of the best strategy for a mode and a loss.

    Parameters
    ----------
    loss : {"instance", "bag", "aggregate"}
        As in `fit`.
    use_labels : bool
        Whether the bags may depend on labels.
    source : {"measured", "paper"}
        The latter follows Agarwal et al. (2025). They differ under LLP with the bag or
        aggregate loss, where "variance" minimises the error that the condition number only bounds.

    Returns
    -------
    str
        A `strategy` for `make_bags`.

    Examples
    --------
    >>> optimal_strategy("mir", "aggregate", use_labels=True)
    'joint'
    """
    as_choice(mode, "mode", MODES)
    as_choice(loss, "loss", LOSSES)
    as_choice(source, "source", ("measured", "paper"))
    if source == "measured" and mode == "llp" and loss != "instance":
        return "variance"
    if not use_labels:
        return "whitened"
    if loss == "instance":
        return "labels"
    return "condition" if mode == "llp" else "joint"
