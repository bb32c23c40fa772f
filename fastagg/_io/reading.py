"""What a user can say about a text file, where fastagg would otherwise guess."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from fastagg._columns.numerals import Spelling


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
    numbers: "Mapping[str, Spelling | None]" = field(default_factory=dict)
    """Once kinds are settled, the columns of numbers and their spellings, if those were stored."""

    def choosing(self, options: Any) -> Self:
        """For the first read of a table, by a workflow with these `ColumnOptions`."""
        codes = filter(None, (getattr(options, name, None) for name in ("id", "bag")))
        keys = getattr(options, "key_columns", ())
        owners = *keys, *filter(None, [getattr(options, "person", None)])
        classes = getattr(options, "class_labels", ())
        unused = *options.ignore, *options.drop, *owners
        bags_all = hasattr(options, "labels") and hasattr(options, "min_size")
        bags_all = bags_all and not (options.features or getattr(options, "publish", None))
        others = (*unused, *options.labels, getattr(options, "exposure", "")) if bags_all else None
        labels, publish = getattr(options, "labels", ()), getattr(options, "publish", None)
        is_private = getattr(options, "privacy", None) is not None
        named = *options.features, *options.ignore, *(publish or ())
        return replace(
            self,
            private_labels=labels if is_private else (),
            two_valued=tuple(getattr(options, "two_valued_labels", ())),
            withheld=tuple(map(str, (*options.drop, *(set(keys) - set(named))))),
            published=None if publish is None else tuple(map(str, (*publish, *labels))),
            no_features=others and tuple(map(str, others)),
            text=tuple(map(str, (*options.categorical, *codes, *classes))),
            unused=tuple(map(str, unused)),
        )

    def obeying(self, kinds: Mapping[str, str], spellings: "Mapping[str, Spelling | None]") -> Self:
        """For a later read, of columns whose kinds a release or a fit has settled."""
        numbers = {name: spellings.get(name) for name in kinds if kinds[name] == "number"}
        text = (*self.text, *(name for name in kinds if name not in numbers))
        return replace(self, text=text, numbers=numbers, unused=None, no_features=None)
