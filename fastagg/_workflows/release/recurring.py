"""The options of a release that recurs, or whose rows belong to persons."""

import os
from dataclasses import dataclass

from fastagg._labels.calibration import noise_scale
from fastagg._labels.privacy import Privacy, for_each_row
from fastagg._utils.errors import InputError
from fastagg._utils.options import Options
from fastagg._utils.stores import PathLike
from fastagg._utils.validation import as_count, as_real
from fastagg._workflows.specs import Names, as_names


@dataclass(frozen=True, kw_only=True)
class RecurringOptions(Options):
    """
    Parameters
    ----------
    ledger : path-like, optional
        A folder from `create_ledger`. It remembers which rows went out, so that none goes twice.
    key : str or list of str, optional
        With `ledger`, the column that tells rows apart, or several that do so together.
    person : str, optional
        The column that says whose row it is. Then `epsilon` is for all of a person's labels.
    max_rows : int, optional
        With `person`, the most rows of one person in this release. The rest are left out.
    budget : float, optional
        With `ledger`, the most that the ε of a person, or else of a row, may add up to. The
        ledger's own budget holds too, and so does the last night's if none is given.
    """

    ledger: PathLike | None = None
    key: Names = None
    person: str | None = None
    max_rows: int | None = None
    budget: float | None = None

    @property
    def key_columns(self) -> tuple[str, ...]:
        return as_names(self.key)

    def require_one_machine(self) -> None:
        if self.ledger is not None or self.person is not None:
            raise InputError(
                "`ledger` and `person` choose rows by sorting all keys in one place, which a "
                "cluster does not. Stream the input on one machine, under `memory_limit=`."
            )

    def _check_recurring(self, privacy: Privacy | None, holds: bool) -> None:
        keys = as_names(self.key)
        self.__dict__["key"] = keys if len(keys) > 1 else next(iter(keys), None)
        if self.ledger is None:
            given = {
                "`key`": self.key,
                "`budget`": self.budget,
                "`small_groups=hold`": holds or None,
            }
            for name in (name for name, value in given.items() if value is not None):
                raise InputError(f"{name} needs a ledger. Name its folder with `ledger=`.")
        elif not isinstance(self.ledger, str | os.PathLike) or self.ledger in ("", "-"):
            raise InputError("`ledger` is not a path. Name a folder.")
        elif self.key is None:
            raise InputError("a ledger knows rows by a column. Name it with `key=`.")
        if self.budget is not None:
            as_budget(self.budget)
            if privacy is None:
                raise InputError("a release without noise is past any `budget`. Add `epsilon=`.")
        if self.max_rows is not None:
            as_count(self.max_rows, "max_rows")
            if self.person is None:
                raise InputError(
                    "`max_rows` counts a person's rows. Name the column with `person=`."
                )
            if privacy is not None:
                noise_scale(for_each_row(privacy, self.max_rows))
        elif self.person is not None and privacy is not None:
            raise InputError(
                "noise for a person grows with their rows. Set the most with `max_rows=`, "
                "without looking at the labels."
            )


def as_budget(budget: object) -> float:
    if (checked := as_real(budget, "budget")) <= 0:
        raise InputError(f"`budget` is {budget}. Give a number above 0, such as 4.")
    return checked
