"""Bags from a user's own function, checked."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastagg._bagging.request import Request
from fastagg._bags import Bags
from fastagg._design.blocks import Blocks, Features
from fastagg._utils.choices import own_parameters
from fastagg._utils.errors import InputError, counted
from fastagg._utils.types import IndexArray
from fastagg._utils.validation import read_only

_MOST_DENSE_CELLS = 2**25


def plain_features(X: Features) -> Any:
    """X as a user's function gets it: an array, or a sparse one if it came so or is large."""
    if not isinstance(X, Blocks):
        return read_only(X.view())
    is_small = X.sparse is None and len(X) * X.width <= _MOST_DENSE_CELLS
    return read_only(X.toarray()) if is_small else X.to_sparse()


def own_bags(function: Callable[..., Any], request: Request) -> tuple[IndexArray, bool]:
    """Each row's bag, and whether the function says that labels had a say in them.

    It is called once for each group.
    """
    if request.groups.ids is None:
        bags = _checked(function, request)
        return bags.ids, bags._depend_on_labels
    order = request.groups.arrange(np.arange(request.n_rows))
    ids, n_bags, saw_labels = np.empty_like(order), 0, False
    for rows in np.split(order, request.groups.bounds[1:-1]):
        bags = _checked(function, request.of_rows(rows))
        ids[rows], n_bags = n_bags + bags.ids, n_bags + bags.n_bags
        saw_labels |= bags._depend_on_labels
    return ids, saw_labels


def _checked(function: Callable[..., Any], request: Request) -> Bags:
    X, y, k = plain_features(request.X), read_only(request.y.view()), request.min_size
    offered = {"X": X, "y": y, "min_size": k, "rng": request.rng}
    arguments = {name: offered[name] for name in own_parameters(function)}
    try:
        result = function(**arguments)
    except Exception as error:
        raise InputError(f"the strategy raised {type(error).__name__}: {error}") from error
    bags = result if isinstance(result, Bags) else Bags.from_ids(result)
    if len(bags.ids) != request.n_rows:
        raise InputError(
            f"the strategy gave {counted(len(bags.ids), 'bag id')} for "
            f"{counted(request.n_rows, 'row')}. Make it return one for each row."
        )
    if (least := int(bags.sizes.min())) < k:
        raise InputError(
            f"the strategy made a bag of {counted(least, 'row')}. Make it put each row in a bag of "
            f"at least {k}."
        )
    return bags
