"""What a user says about a table of totals."""

from dataclasses import dataclass
from typing import Any

from fastagg._utils.errors import InputError
from fastagg._utils.options import Options
from fastagg._utils.validation import as_choice
from fastagg._workflows.specs import Names, as_names

KINDS = "auto", "sum", "mean", "share", "percent"


@dataclass(frozen=True, kw_only=True)
class TotalsOptions(Options):
    """
    Parameters
    ----------
    totals : DataFrame or path-like, optional
        A line for each group, made elsewhere. The table fitted then holds rows with no labels.
    on : str or list of str, optional
        The columns that name a group, in both tables.
    total : str or list of str, optional
        The column of `totals` with each group's total, or one column for each class.
    count : str, optional
        The column of `totals` with each group's true size. By default its number of rows.
    total_is : {"auto", "sum", "mean", "share", "percent"}
        What `total` holds. A notice says how "auto" read it.
    """

    totals: Any = None
    on: Names = None
    total: Names = None
    count: str | None = None
    total_is: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.__dict__.update(on=as_names(self.on), total=as_names(self.total))
        as_choice(self.total_is, "total_is", KINDS)
        if self.totals is not None and not (self.on and self.total):
            raise InputError(
                "`totals` needs the columns that name a group and the column of totals. "
                "Name them with `on=` and `total=`."
            )
        is_described = self.on or self.total or self.count is not None or self.total_is != "auto"
        if self.totals is None and is_described:
            raise InputError(
                "`on`, `total`, `count` and `total_is` describe a table of totals. "
                "Give it with `totals=`, or leave them out."
            )
