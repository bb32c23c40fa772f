"""Making a ledger, and looking after one."""

import os
from typing import Any

from fastagg._io.ledger.index import statement, statement_text
from fastagg._io.ledger.store import LedgerFolder
from fastagg._io.write import kind_of
from fastagg._utils.docstrings import documented
from fastagg._utils.errors import InputError
from fastagg._utils.html import Displayed
from fastagg._utils.stores import PathLike
from fastagg._workflows.release.spec import as_budget


class Ledger(Displayed):
    """A folder that remembers which rows went out. Pass it to `release_table` as its `ledger`.

    Parameters
    ----------
    path : str or path-like
        One that `create_ledger` has made.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = path

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def statement(self) -> dict[str, Any]:
        """Say what has gone out.

        Returns
        -------
        dict
            Its `key`, `budget`, `releases`, `rows_released`, `rows_held` and `epsilon_spent`.
        """
        with LedgerFolder.locked(self.path, is_rehearsal=True) as folder:
            return statement(folder.index)

    def set_budget(self, budget: float) -> None:
        """Replace its budget, and any that its last night named.

        Parameters
        ----------
        budget : float
            The most that the ε of a person, or else of a row, may add up to.
        """
        with LedgerFolder.locked(self.path) as folder:
            folder.set_budget(as_budget(budget))

    @documented
    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write out the oldest of its releases that has not been saved yet."""
        kind_of(path)
        with LedgerFolder.locked(self.path) as folder:
            if not (waiting := [each for each in folder.index.releases if each.waiting]):
                raise InputError("every release of this ledger is saved. Leave out `save`.")
            folder.deliver(waiting[0], path, waiting[0].escape, overwrite)

    def __str__(self) -> str:
        with LedgerFolder.locked(self.path, is_rehearsal=True) as folder:
            return statement_text(folder.index)

    def __repr__(self) -> str:
        return f"Ledger({os.fspath(self.path)!r})"


def create_ledger(path: PathLike, budget: float | None = None) -> Ledger:
    """Make the folder that `release_table` takes as its `ledger`. Do so once, not in the job.

    Parameters
    ----------
    path : str or path-like
        A folder on this machine's disk that is empty, or does not exist yet.
    budget : float, optional
        The most that the ε of a person, or else of a row, may add up to over all its releases.

    Returns
    -------
    Ledger
        It has no releases yet.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     create_ledger(folder, budget=4.0).statement()["budget"]
    4.0
    """
    LedgerFolder.create(path, None if budget is None else as_budget(budget))
    return Ledger(path)
