"""The text by which a ledger knows a night's options again.

Ledgers keep a digest of it. If the same options gave another text, a finished night would release
the rows that it had left out. So no name, default or form of a value here may ever change.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from fastagg._workflows.release.spec import ReleaseSpec

_DEFAULTS = {
    "missing_labels": "error",
    "strategy": "whitened",
    "effort": "normal",
    "mode": "llp",
    "keep_order": False,
    "small_groups": "error",
}
"""Any other option's is None."""


class Fallback(NamedTuple):
    """Bounds that are not a label's own. The text has this name."""

    bounds: Any


def night_text(spec: ReleaseSpec, index: Collection[Any] = ()) -> str:
    """`index` names the columns that were a pandas index."""
    values = {
        name: getattr(part, name)
        for part, names in [
            (spec, "mode exposure keep_order publish"),
            (spec.labels, "label positive classes missing_labels"),
            (spec.columns, "features ignore drop categorical dates"),
            (spec.bagging, "min_size strategy effort label_weight within small_groups bags_from"),
            (spec.protection, "privacy bounds person max_rows"),
            (spec.recurring, "key budget"),
        ]
        for name in names.split()
    }
    if callable(values["strategy"]):  # Its own text has an address, which differs in each run.
        values["strategy"] = spec.bagging.name
    for name in "drop", "publish":
        values[name] = values[name] and tuple(each for each in values[name] if each not in index)
    for name in "label", "key":
        values[name] = values[name] if values[name][1:] else values[name][0]
    given = {
        name: sorted(map(repr, value)) if isinstance(value, tuple) else value
        for name, value in (values | _guarantee(spec)).items()
        if repr(value) not in (repr(_DEFAULTS.get(name)), "()")
    }
    return repr(sorted(given.items()))


def _guarantee(spec: ReleaseSpec) -> dict[str, Any]:
    asked, labels = spec.protection, spec.labels.label
    if not asked.is_private:
        return {}
    each, found = spec.label_bounds(), dict[str, Any]()
    if asked.epsilon is not None:
        found["privacy"] = asked.within((0, 1) if each[0].bounds is None else each[0].bounds)
        bounds = [asked.within(pair).bounds if is_own else Fallback(pair) for pair, is_own in each]
        is_settled = len(labels) == 1 and each[0].is_own
        found["bounds"] = None if is_settled else dict(zip(labels, bounds, strict=True))
    return found if labels[1:] else found | {"privacy": spec.guarantees()[0]}
