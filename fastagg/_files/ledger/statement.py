"""What a ledger has to say for itself."""

from typing import Any

from msgspec.structs import asdict

from fastagg._files.ledger.index import Entry, Index
from fastagg._utils.errors import counted, listed, printable

_SHOWN = "release_id made labels n_rows person n_persons epsilon delta max_rows output"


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
