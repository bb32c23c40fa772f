"""What an audit has learned of a release, for its page to tell."""

from dataclasses import dataclass

from fastagg._evaluation.disclosure import Audit
from fastagg._evaluation.worst_case import WorstCase
from fastagg._io.manifest import Manifest


@dataclass(frozen=True)
class Facts:
    """An audit stops at a release that differs from its manifest, and leaves the rest empty."""

    name: str
    violations: tuple[str, ...]
    manifest: Manifest | None = None
    """None if it describes some other file."""
    columns: tuple[str, ...] = ()
    """The columns that the file really has."""
    worst_case: WorstCase | None = None
    n_unique: int = 0
    """The rows whose published cells no other row shares."""
    previous: tuple[tuple[str, Manifest], ...] = ()
    """The names and manifests of the other releases that a receiver has."""
    audits: tuple[Audit, ...] = ()
    """One for each label, if the original was given. They come from true labels."""
    withheld: tuple[str, ...] = ()
    """The original's columns that the release does not have."""
    notices: tuple[str, ...] = ()
