"""The notes that pandas keeps in a table's metadata, which say what was an index."""

from typing import Any

import msgspec
import pyarrow as pa

from fastagg._utils.errors import InputError, printable


class _Column(msgspec.Struct):
    name: Any
    pandas_type: str
    metadata: dict[str, Any] | msgspec.UnsetType | None = msgspec.UNSET
    field_name: str | float | None = None

    def __post_init__(self) -> None:
        if self.pandas_type == "categorical" and self.metadata is msgspec.UNSET:
            raise ValueError("a category is not described")


class _Notes(msgspec.Struct):
    columns: list[_Column]
    index_columns: list[str | dict[str, Any]]
    column_indexes: list[Any] = []


def require_sound_notes(schema: pa.Schema, name: str) -> None:
    """Damaged notes cannot be passed over, since an index would then go out as a feature."""
    try:
        if notes := schema.pandas_metadata:
            msgspec.convert(notes, _Notes)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        detail = printable(str(error))[:150].replace("`", '"')
        raise InputError(
            f"the pandas metadata of {name} is damaged ({detail}). Copy or write it again, or "
            "remove the metadata with PyArrow's replace_schema_metadata()."
        ) from error
