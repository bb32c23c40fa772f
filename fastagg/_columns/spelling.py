"""What was settled about how a column is written, which later reads obey."""

from dataclasses import dataclass, field

import msgspec
import pyarrow as pa

_KEY = b"fastagg.spelling"


@dataclass(frozen=True)
class Spelling:
    """A CSV reader notes it on a field. From there it goes to the manifest, and on to the model."""

    decimal: str | None = None
    delimiter: str | None = None
    """Of the file that had that decimal mark. One with another may come from another locale."""
    percent: bool = False
    missing: list[str] = field(default_factory=list)
    """The owner's own words for a gap, in lower case."""

    @classmethod
    def of(cls, column: pa.Field) -> "Spelling":
        noted = (column.metadata or {}).get(_KEY)
        return cls() if noted is None else msgspec.json.decode(noted, type=cls)

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError("a decimal mark is badly described")

    @property
    def metadata(self) -> dict[bytes, bytes]:
        return {} if self == Spelling() else {_KEY: msgspec.json.encode(self)}
