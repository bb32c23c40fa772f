"""The text by which a ledger knows a night's options again.

Ledgers keep a digest of it. If the same options gave another text, a finished night would release
the rows that it had left out. So no name, default or form of a value here may ever change.
"""

from collections.abc import Sequence

from fastagg._workflows.release.spec import ReleaseOptions

_DEFAULTS = {
    "missing_labels": "error",
    "strategy": "whitened",
    "effort": "normal",
    "mode": "llp",
    "keep_order": False,
    "small_groups": "error",
} | dict.fromkeys(
    [
        "label",
        "positive",
        "classes",
        "features",
        "ignore",
        "drop",
        "categorical",
        "dates",
        "min_size",
        "within",
        "key",
        "person",
        "max_rows",
        "budget",
        "exposure",
        "label_weight",
        "bags_from",
        "publish",
        "privacy",
        "bounds",
    ]
)


def night_text(options: ReleaseOptions, levels: Sequence[str] = ()) -> str:
    """`levels` are the columns that were a pandas index."""
    values = {name: getattr(options, name) for name in _DEFAULTS}
    for name in "drop", "publish":
        values[name] = values[name] and tuple(each for each in values[name] if each not in levels)
    given = {
        name: sorted(map(repr, value)) if isinstance(value, tuple) else value
        for name, value in values.items()
        if repr(value) not in (repr(_DEFAULTS[name]), "()")
    }
    return repr(sorted(given.items()))
