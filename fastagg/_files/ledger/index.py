"""`ledger.json`, which names every other file of a ledger."""

from typing import Any

from msgspec import Struct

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
    NEWEST = 1
    REMEDY = RESTORE

    key: str
    secret_check: str
    releases: list[Entry]
    held: list[Held]


def _require_plain(name: str) -> None:
    if not name.isalnum():
        raise ValueError("a file is badly named")
