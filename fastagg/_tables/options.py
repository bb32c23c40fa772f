"""An owner's choices for a release, and the part that each column plays in it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa

from fastagg._columns.dates import ORDERS
from fastagg._columns.frames import find_column, find_columns
from fastagg._columns.published import telltale_index_columns
from fastagg._privacy.guarantee import Privacy, as_privacy
from fastagg._utils.choices import EFFORTS, MODES, PRIORBOOST, SMALL_GROUPS, STRATEGIES
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.types import Seed
from fastagg._utils.validation import as_choice, as_count

Names: TypeAlias = str | Iterable[str] | None
BAG, BAG_LABEL = "bag", "bag_label"


def as_names(names: Names) -> tuple[str, ...]:
    """Names that can be read more than once, as a generator's cannot."""
    if names is None:
        return ()
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    features: Names = None
    ignore: Names = None
    drop: Names = None
    categorical: Names = None
    dates: str | None = None

    def __post_init__(self) -> None:
        for name in "features", "ignore", "drop", "categorical":
            object.__setattr__(self, name, as_names(getattr(self, name)))
        if self.dates is not None:
            as_choice(self.dates, "date order", ORDERS)

    def candidates(self, columns: Sequence[str], reserved: Sequence[str]) -> dict[str, str | None]:
        """The columns that may be features, each with its kind if the user has set it."""
        chosen = self.chosen(columns)
        unwanted = self.dropped(columns) + find_columns(self.ignore, columns, "`ignore`")
        for name in chosen:
            if name in reserved or name in unwanted:
                raise InputError(
                    f"column {quoted(name)} is the label, a bag id, ignored or dropped, so it "
                    "cannot be a feature. Take it out of `features=`."
                )
        categorical = find_columns(self.categorical, columns, "`categorical`")
        names = chosen or [name for name in columns if name not in (*reserved, *unwanted)]
        return {name: "category" if name in categorical else None for name in names}

    def chosen(self, columns: Sequence[str]) -> list[str]:
        return find_columns(self.features, columns, "`features`")

    def dropped(self, columns: Sequence[str]) -> list[str]:
        return find_columns(self.drop, columns, "`drop`")


@dataclass(frozen=True, kw_only=True)
class ReleaseOptions(ColumnOptions):
    """See `release_table`."""

    label: str
    min_size: int
    strategy: str = "whitened"
    mode: str = "llp"
    effort: str = "normal"
    rng: Seed = None
    keep_order: bool = False
    positive: Any = None
    missing_labels: str | float = "error"
    within: Names = None
    small_groups: str = "error"
    bags_from: str | None = None
    privacy: Privacy | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "within", as_names(self.within))
        as_count(self.min_size, "min_size")
        as_choice(self.strategy, "strategy", (*STRATEGIES, PRIORBOOST))
        as_choice(self.mode, "mode", MODES)
        as_choice(self.effort, "effort", EFFORTS)
        as_choice(self.small_groups, "way with small groups", SMALL_GROUPS)
        if self.privacy is not None:
            as_privacy(self.privacy)
        if self.bags_from is not None and (self.within or self.strategy != "whitened"):
            raise InputError("`bags_from=` fixes the bags. Leave out `within=` and `strategy=`.")


def privacy_from(
    epsilon: float | None, bounds: Any, delta: float | None, positive: Any = None
) -> Privacy | None:
    if epsilon is None:
        if bounds is not None or delta:
            raise InputError(
                "`bounds=` and `delta=` do nothing without `epsilon=`. Add it, or leave them out."
            )
        return None
    return Privacy(
        epsilon, (0, 1) if bounds is None and positive is not None else bounds, delta or 0.0
    )


@dataclass(frozen=True)
class Roles:
    """The options' columns, by their exact names in the table."""

    label: str
    candidates: dict[str, str | None]
    chosen: list[str]
    groups: list[str]
    """The `within` columns, or the `bags_from` column."""
    carried: list[str]

    @classmethod
    def of(cls, options: ReleaseOptions, sample: pa.Table) -> "Roles":
        columns = sample.column_names
        label = find_column(options.label, columns, "`label`")
        fixed = (
            []
            if options.bags_from is None
            else [find_column(options.bags_from, columns, "`bags_from`")]
        )
        groups = fixed or find_columns(options.within, columns, "`within`")
        if label in groups:
            raise InputError(
                f"bags grouped by the label column {quoted(label)} would give every label away. "
                "Choose another column for `within=` or `bags_from=`."
            )
        removed = [label, *options.dropped(columns)]
        removed += telltale_index_columns(sample, removed, not options.keep_order)
        carried = [name for name in columns if name not in removed]
        require_free(carried, (BAG, BAG_LABEL))
        candidates = options.candidates(columns, [*removed, *fixed])
        return cls(label, candidates, options.chosen(columns), groups, carried)


def require_free(columns: Sequence[str], added: Sequence[str]) -> None:
    for name in columns:
        if name in added:
            raise InputError(
                f"the input already has a column {quoted(name)}, and the output needs that name. "
                "Rename it, or remove it with `drop=`."
            )
