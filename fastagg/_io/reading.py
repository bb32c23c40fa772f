"""How to read a table: what a user says of a text file, and what a job knows of its columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from fastagg._utils.errors import InputError
from fastagg._utils.options import SWITCH, Kind, as_names, option
from fastagg._utils.validation import as_count


def _as_text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"`{name}` must be text. Put it in quotes.")
    return value


def _as_header(names: Any, _: str) -> tuple[str, ...]:
    return tuple(map(str, names.split(",") if isinstance(names, str) else names))


def _as_words(words: Any, _: str) -> tuple[str, ...]:
    return tuple(map(str, as_names(words)))


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What fastagg would otherwise guess."""

    delimiter: str | None = option(
        Kind("str", "CHAR", check=_as_text), 'In a CSV file, the character between cells, or "tab".'
    )
    decimal: str | None = option(
        Kind('{".", ","}', ".|,", check=_as_text), "In a CSV file, the decimal mark."
    )
    thousands: str | None = option(
        Kind("str", "CHAR", check=_as_text), "In a CSV file, the thousands mark."
    )
    encoding: str | None = option(
        Kind("str", "NAME", check=_as_text), "That of a CSV file, such as utf-8 or cp1250."
    )
    header: bool | None = option(
        SWITCH, "Whether a CSV file's first row names its columns. If not, they are column1 and on."
    )
    names: tuple[str, ...] | None = option(
        Kind("str or list of str", "A,B", check=_as_header), "For a CSV file with no header."
    )
    skip_lines: int | None = option(
        Kind("int", "N", int, lambda count, name: count and as_count(count, name)),
        "In a CSV file, the lines above the header.",
    )
    missing: tuple[str, ...] = option(
        Kind("str or list of str", "TEXT", check=_as_words, repeats="list"),
        "Another spelling of a gap, or a code for one such as -999.",
        default=(),
    )
    escape: bool = option(
        SWITCH, "In CSV files, guard text that a spreadsheet would run.", default=True
    )

    def require_none(self) -> None:
        """Refuse options for reading, since the table is no file."""
        for each in fields(Reading):
            if each.name not in ("escape", "missing") and getattr(self, each.name) != each.default:
                raise InputError(
                    f"`{each.name}=` is for reading a CSV file, but the table is no path. "
                    "Leave it out."
                )


READING = tuple(each.name for each in fields(Reading))


@dataclass(frozen=True, kw_only=True)
class ReadPlan(Reading):
    text: tuple[str, ...] = ()
    """Columns that are known not to be numbers."""
    private_labels: tuple[str, ...] = ()
    two_valued: tuple[str, ...] = ()
    """The labels that have a positive value, so that any cell is valid."""
    withheld: tuple[str, ...] = ()
    """Columns that do not go out, and so must have no say in how the rest are read."""
    published: tuple[str, ...] | None = None
    """If given, all other columns count as withheld too."""
    unused: tuple[str, ...] | None = ()
    """Columns whose currencies and the like stay as written. None is all but `numbers`."""
    no_features: tuple[str, ...] | None = None
    """If every other column is meant as a feature, those that are not."""
    numbers: Mapping[str, Any] = field(default_factory=dict)
    """Once kinds are settled, the columns of numbers and their spellings, if those were stored."""
    known_missing: tuple[str, ...] = ()
    """Words for a gap that a manifest records."""
    uncoded: tuple[str, ...] | None = None
    """If given, text that repeats may come `coded` in all but these columns."""
    is_own: bool = False
    """Whether it is a release that fastagg wrote, in which nothing is guessed."""
    index: str = "ignored"
    """A pandas index is "ignored", or its named levels are columns and others "kept" or "cut"."""

    @classmethod
    def of(cls, reading: Reading, **known: Any) -> Self:
        return cls(**{name: getattr(reading, name) for name in READING}, **known)

    def obeying(self, kinds: Mapping[str, str], spellings: Mapping[str, Any]) -> Self:
        """The plan for a later read, of columns whose kinds a release or a fit has settled."""
        numbers = {name: spellings.get(name) for name in kinds if kinds[name] == "number"}
        text = (*self.text, *(name for name in kinds if name not in numbers))
        return replace(self, text=text, numbers=numbers, unused=None, no_features=None)
