"""Making a ledger."""

from fastagg._io.ledger.store import Ledger
from fastagg._utils.stores import PathLike
from fastagg._workflows.release.recurring import as_budget


def create_ledger(path: PathLike, budget: float | None = None) -> None:
    """Make the folder that `release_table` takes as its `ledger`. Do so once, not in the job.

    Parameters
    ----------
    path : str or path-like
        A folder on this machine's disk that is empty, or does not exist yet.
    budget : float, optional
        The most that the ε of a person, or else of a row, may add up to over all its releases.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     create_ledger(folder, budget=4.0)
    """
    Ledger.create(path, None if budget is None else as_budget(budget))
