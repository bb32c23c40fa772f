"""What a user can say about a text file, where fastagg would otherwise guess."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    header: bool | None = None
    names: tuple[str, ...] | None = None
    skip_lines: int | None = None
    missing: tuple[str, ...] = ()
    escape: bool = True
    text: tuple[str, ...] = ()
    """Columns that are known not to be numbers."""
    private_label: str | None = None
    withheld: tuple[str, ...] = ()
    """With a private label, the other columns that must have no say in how the rest are read."""
