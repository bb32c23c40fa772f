"""Rows at prediction that are unlike those that a model was fitted on."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fastagg._utils.errors import listed, quoted, warn

SAMPLED_ROWS = 1024
"""The ranges of an array come from this many rows at most."""
_WIDTHS = 3


@np.errstate(over="ignore")
def is_far(values: Any, low: Any, high: Any) -> Any:
    """Whether values lie several of its widths outside a range that has any width."""
    margin = _WIDTHS * (high - low)
    return ((values < low - margin) | (values > high + margin)) & (margin > 0)


def report_novelty(
    far: Collection[str],
    empty: Sequence[str] = (),
    unseen: Mapping[str, Collection[str]] | None = None,
) -> None:
    """One notice for the columns with `far` values, the `empty` ones and `unseen` categories."""
    notices = []
    if unseen:
        found = "; ".join(f"{quoted(name)}: {listed(sorted(unseen[name]), 3)}" for name in unseen)
        notices.append(f"some categories were not in training, and count as average ones ({found})")
    if empty:
        notices.append(f"every row is empty in {listed(empty)}, so predictions make no use of that")
    if far:
        notices.append(
            f"values of {listed(far)} lie far outside the fitted range, so check their units or "
            "fit on rows like these"
        )
    if notices:
        warn("unfamiliar-rows", "; ".join(notices) + ".")
