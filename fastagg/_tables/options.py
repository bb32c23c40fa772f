"""The options that the table workflows share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa

from fastagg._columns.dates import ORDERS
from fastagg._columns.frames import find_columns
from fastagg._columns.published import telltale_index_columns
from fastagg._tables.census import Roles
from fastagg._utils.choices import EFFORTS
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.options import Options, SeededOptions
from fastagg._utils.validation import as_choice, as_count

Names: TypeAlias = str | Iterable[str] | None


def as_names(names: Names) -> tuple[str, ...]:
    """Names that can be read more than once, as a generator's cannot."""
    if names is None:
        return ()
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(Options):
    features: Names = None
    ignore: Names = None
    drop: Names = None
    categorical: Names = None
    dates: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "features", "ignore", "drop", "categorical":
            self.__dict__[name] = as_names(getattr(self, name))
        if self.dates is not None:
            as_choice(self.dates, "date order", ORDERS)

    def roles(
        self,
        sample: pa.Table,
        withheld: Sequence[str] = (),
        unused: Sequence[str] = (),
        groups: Sequence[str] = (),
        shuffled: bool = True,
    ) -> Roles:
        """For a table that begins like `sample`. `unused` columns are carried, but no features."""
        columns = sample.column_names
        chosen, ignored, dropped, categorical = (
            find_columns(getattr(self, name), columns, f"`{name}`")
            for name in ("features", "ignore", "drop", "categorical")
        )
        removed = [*withheld, *dropped]
        removed += telltale_index_columns(sample, removed, shuffled)
        barred = {*removed, *unused, *ignored}
        for name in barred.intersection(chosen):
            raise InputError(
                f"column {quoted(name)} is the label, a bag id, ignored or dropped, so it "
                "cannot be a feature. Take it out of `features=`."
            )
        names = chosen or [name for name in columns if name not in barred]
        candidates = {name: "category" if name in categorical else None for name in names}
        return Roles(
            [name for name in columns if name not in removed], candidates, chosen, [*groups]
        )


@dataclass(frozen=True, kw_only=True)
class LabelOptions(Options):
    label: str
    positive: Any = None
    missing_labels: str | float = "error"


@dataclass(frozen=True, kw_only=True)
class BagOptions(ColumnOptions, SeededOptions):
    """
    Parameters
    ----------
    within : str or list of str, optional
        Columns whose groups no bag may mix.
    """

    min_size: int
    strategy: str = "whitened"
    effort: str = "normal"
    within: Names = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.__dict__["within"] = as_names(self.within)
        as_count(self.min_size, "min_size")
        as_choice(self.effort, "effort", EFFORTS)


def require_free(columns: Sequence[str], added: Sequence[str]) -> None:
    for name in set(columns).intersection(added):
        raise InputError(
            f"the input already has a column {quoted(name)}, and the output needs that name. "
            "Rename it, or remove it with `drop=`."
        )
