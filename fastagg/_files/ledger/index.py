"""`ledger.json`, which names every other file of a ledger."""

from typing import Any

from msgspec import Struct, field

from fastagg._utils.records import Record

RESTORE = "Restore the whole ledger from its backup: docs/nightly.md says what to do without one."


class Entry(Struct, kw_only=True):
    """One release."""

    release_id: str
    made: str
    night: str
    """A keyed digest of the input's keys and of the options, which tells a night that is rerun."""
    labels: list[str]
    n_rows: int
    person: str | None
    n_persons: int
    epsilon: float | None
    """For a person if there is one, and else for a row. None is no noise."""
    delta: float
    max_rows: int | None
    most_for_a_row: float | None
    most_for_a_person: float | None
    """The greatest total ε among its rows and its persons, with it. None is no bound."""
    output: str | None
    escape: bool
    waiting: dict[str, Any] | None
    """Its manifest, until the release has been written out."""
    version: int = 1
    """That of the ledger which recorded it, and so of the texts that its digests are of."""
    budget: float | None = None
    """The one that its night was given, or took over from the night before."""
    beside: list[str] = field(default_factory=list)
    """The other labels for which the owner let its rows go out too."""

    def __post_init__(self) -> None:
        _require_plain(self.release_id)


class Held(Struct):
    """The rows that wait for a release of these labels."""

    name: str
    labels: list[str]
    n_rows: int

    def __post_init__(self) -> None:
        _require_plain(self.name)


class Index(Record, tag="fastagg ledger", kw_only=True):
    NEWEST = 2
    REMEDY = RESTORE

    key: str | list[str]
    """Its column, or several. There is none before the first night."""
    secret_check: str
    releases: list[Entry]
    held: list[Held]
    budget: float | None = None
    n_commits: int = 0
    signature: str | None = None
    """A keyed digest of all the other fields. These three are from version 2."""

    @property
    def key_columns(self) -> list[str]:
        return [self.key] if isinstance(self.key, str) else self.key

    @property
    def budget_in_force(self) -> float | None:
        """For a night that names none."""
        last = self.releases[-1].budget if self.releases else None
        return min(filter(None, [self.budget, last]), default=None)


def _require_plain(name: str) -> None:
    if not name.isalnum():
        raise ValueError("a file is badly named")
