"""The options that the table workflows share."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa

from fastagg._columns.dates import ORDERS
from fastagg._columns.frames import find_columns
from fastagg._columns.published import telltale_index_columns
from fastagg._utils.choices import EFFORTS
from fastagg._utils.errors import InputError, quoted
from fastagg._utils.options import Options, SeededOptions
from fastagg._utils.validation import as_choice, as_count
from fastagg._workflows.census import Roles
from fastagg._workflows.labels import LabelReader
from fastagg._workflows.several import SeveralReader, for_each_label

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
        carried = [name for name in columns if name not in removed]
        return Roles(carried, candidates, chosen, [*groups])

    def unnamed(self, columns: Sequence[str], roles: Roles) -> list[str]:
        """The carried columns that the owner has not asked for."""
        named = {*roles.chosen, *find_columns(self.ignore, columns, "`ignore`"), roles.exposure}
        return [name for name in roles.carried if name not in named]


@dataclass(frozen=True, kw_only=True)
class LabelOptions(Options):
    """
    Parameters
    ----------
    classes : list or "auto", optional
        The label's classes. "auto" takes those in the column, as text of more than two values does
        unasked. Under privacy they must be listed.
    """

    label: Names
    positive: Any = None
    classes: Any = None
    missing_labels: Any = "error"

    def __post_init__(self) -> None:
        super().__post_init__()
        labels = as_names(self.label)
        if not labels:
            raise InputError("`label` names no column. Give one.")
        self.__dict__["label"] = labels[0] if len(labels) == 1 else labels
        if isinstance(self.classes, Iterator):
            self.__dict__["classes"] = list(self.classes)

    @property
    def labels(self) -> tuple[str, ...]:
        return as_names(self.label)

    def by_label(self, option: str, default: Any = None) -> list[Any]:
        return for_each_label(getattr(self, option), self.labels, option, default)

    @property
    def class_labels(self) -> list[str]:
        """Those that were given `classes`, whose cells are read as they are written."""
        pairs = zip(self.labels, self.by_label("classes"), strict=True)
        return [name for name, classes in pairs if classes is not None]

    @property
    def two_valued_labels(self) -> list[str]:
        pairs = zip(self.labels, self.by_label("positive"), strict=True)
        return [name for name, positive in pairs if positive is not None]

    def reader(self, columns: list[str], is_private: bool = False) -> LabelReader:
        given = self.by_label("positive"), self.by_label("missing_labels", "error")
        each = zip(self.labels, *given, self.by_label("classes"), strict=True)
        return SeveralReader.joining(
            [
                LabelReader.of(name, columns, positive, missing, is_private, classes)
                for name, positive, missing, classes in each
            ]
        )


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
