"""What a user can say about a text file, where fastagg would otherwise guess."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from fastagg._columns.spelling import Spelling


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
    private_labels: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()
    """With a private label, the other columns that must have no say in how the rest are read."""
    published: tuple[str, ...] | None = None
    """If given, all other columns count as withheld too."""
    unused: tuple[str, ...] | None = ()
    """Columns whose currencies and the like stay as written. None is all but `numbers`."""
    no_features: tuple[str, ...] | None = None
    """If every other column is meant as a feature, those that are not."""
    numbers: "Mapping[str, Spelling | None]" = field(default_factory=dict)
    """Once kinds are settled, the columns of numbers and their spellings, if those were stored."""

    def choosing(self, options: Any) -> Self:
        """For the first read of a table, by a workflow with these `ColumnOptions`."""
        codes = filter(None, (getattr(options, name, None) for name in ("id", "bag")))
        owners = filter(None, (getattr(options, name, None) for name in ("key", "person")))
        classes = getattr(options, "class_labels", ())
        unused = *options.ignore, *options.drop, *owners
        bags_all = hasattr(options, "labels") and hasattr(options, "min_size")
        bags_all = bags_all and not (options.features or getattr(options, "publish", None))
        others = (*unused, *options.labels, getattr(options, "exposure", "")) if bags_all else None
        return replace(
            self,
            no_features=others and tuple(map(str, others)),
            text=tuple(map(str, (*options.categorical, *codes, *classes))),
            unused=tuple(map(str, unused)),
        )

    def obeying(self, kinds: Mapping[str, str], spellings: "Mapping[str, Spelling | None]") -> Self:
        """For a later read, of columns whose kinds a release or a fit has settled."""
        numbers = {name: spellings.get(name) for name in kinds if kinds[name] == "number"}
        text = (*self.text, *(name for name in kinds if name not in numbers))
        return replace(self, text=text, numbers=numbers, unused=None, no_features=None)
