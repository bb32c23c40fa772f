"""`ledger.json`, which names every other file of a ledger, and the statement made from it."""

from typing import Any

from msgspec import Struct, field
from msgspec.structs import asdict

from fastagg._utils.errors import counted, listed, printable
from fastagg._utils.records import Record

RESTORE = "Restore the whole ledger from its backup: docs/nightly.md says what to do without one."
_SHOWN = "release_id made labels n_rows person n_persons epsilon delta max_rows output"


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
    """The ε of a person if there is one, and else of a row. None means no noise."""
    delta: float
    max_rows: int | None
    most_for_a_row: float | None
    most_for_a_person: float | None
    """The greatest total ε among its rows and its persons, with it. None is no bound."""
    output: str | None
    escape: bool
    waiting: dict[str, Any] | None
    """The release's manifest, until the release has been written out."""
    version: int = 1
    """The version of the ledger that recorded it, which decides how its keys were spelt."""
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
    """The key's column, or several. There is none before the first night."""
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
        """The budget of a night that names none."""
        last = self.releases[-1].budget if self.releases else None
        return min(filter(None, [self.budget, last]), default=None)


def _require_plain(name: str) -> None:
    if not name.isalnum():
        raise ValueError("a file is badly named")


def statement(index: Index) -> dict[str, Any]:
    """`epsilon_spent` has the greatest totals. One is None if a release puts no bound on it."""
    entries = index.releases
    spent = {
        "row": [each.most_for_a_row for each in entries],
        "person": [each.most_for_a_person for each in entries],
    }
    return {
        "version": index.version,
        "key": index.key or None,
        "budget": index.budget_in_force,
        "releases": [
            {name: asdict(each)[name] for name in _SHOWN.split()} | {"saved": not each.waiting}
            for each in entries
        ],
        "rows_released": sum(each.n_rows for each in entries),
        "rows_held": sum(each.n_rows for each in index.held),
        "epsilon_spent": {
            unit: None if None in totals else max(filter(None, totals), default=0.0)
            for unit, totals in spent.items()
        },
    }


def statement_text(index: Index) -> str:
    facts = statement(index)
    known = f", known by {listed(index.key_columns)}" if index.key else ""
    budget = "none" if facts["budget"] is None else f"epsilon = {facts['budget']:g}"
    lines = [
        f"{counted(len(index.releases), 'release')} of {counted(facts['rows_released'], 'row')}"
        f"{known}. Held: {counted(facts['rows_held'], 'row')}. Budget: {budget}.",
        *map(_line, index.releases),
        *(
            f"  held for {listed(each.labels)}: {counted(each.n_rows, 'row')}"
            for each in index.held
        ),
    ]
    for unit, without in ("row", "noise"), ("person", "noise or without persons"):
        spent = facts["epsilon_spent"][unit]
        told = f"no bound, after a release without {without}" if spent is None else f"{spent:g}"
        if any(unit == "row" or each.person for each in index.releases):
            lines.append(f"Most epsilon spent on a {unit}: {told}.")
    return "\n".join(lines)


def _line(entry: Entry) -> str:
    delta = f", delta = {entry.delta:g}" if entry.delta else ""
    unit = "person" if entry.person else "row"
    noise = f"epsilon = {entry.epsilon:g}{delta} a {unit}" if entry.epsilon else "no noise"
    persons = f" of {counted(entry.n_persons, 'person')}" if entry.person else ""
    return (
        f"  {printable(entry.made)}  {listed(entry.labels)}: {counted(entry.n_rows, 'row')}"
        f"{persons}, {noise}, {'not saved yet' if entry.waiting else printable(entry.output or '')}"
    )
