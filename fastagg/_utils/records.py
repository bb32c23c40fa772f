"""Versioned JSON documents as typed records."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import msgspec

from fastagg._utils.errors import InputError, printable
from fastagg._utils.storage import shown
from fastagg._utils.stores import PathLike


class _Versioned(msgspec.Struct, kw_only=True):
    version: int


class Record(_Versioned, tag_field="format", omit_defaults=True):
    """A subclass's `tag` names its format. A field with a default is optional when stored."""

    NEWEST: ClassVar[int]
    """The latest version that can be read."""
    REMEDY: ClassVar[str]

    @classmethod
    def of(cls, fields: Any, path: PathLike = "this") -> Self:
        """The record of a document's fields, checked. Unknown fields are passed over."""
        kind = cls.__struct_config__.tag
        with cls.checking(path):
            if not isinstance(fields, dict) or fields.get("format") != kind:
                raise ValueError("it does not name that format")
            version = msgspec.convert(fields, _Versioned).version
            if version <= cls.NEWEST:
                return msgspec.convert(fields, cls)
        raise InputError(
            f"{shown(path)} is a {kind} of version {version}, and this fastagg reads up to "
            f"version {cls.NEWEST}. Upgrade fastagg."
        )

    @classmethod
    def parse(cls, text: bytes, path: PathLike) -> dict[str, Any]:
        """All the fields of the JSON `text`, unknown ones too, once they are checked."""
        with cls.checking(path):
            fields = msgspec.json.decode(text)
        cls.of(fields, path)
        return fields

    @classmethod
    @contextmanager
    def checking(cls, path: PathLike) -> Iterator[None]:
        """Report any `ValueError` in the block as damage to the file."""
        try:
            yield
        except (ValueError, RecursionError, msgspec.MsgspecError) as error:
            # In a message, msgspec's backticks would be taken for options.
            detail = printable(str(error))[:150].rstrip(".").replace("`", '"')
            raise InputError(
                f"{shown(path)} is damaged or is not a {cls.__struct_config__.tag} ({detail}). "
                + cls.REMEDY
            ) from error

    def to_dict(self) -> dict[str, Any]:
        return msgspec.to_builtins(self, enc_hook=builtin)

    def to_json(self) -> bytes:
        """NaN and infinity are written as null."""
        return msgspec.json.format(msgspec.json.encode(self.to_dict()), indent=1) + b"\n"


def builtin(value: Any) -> Any:
    """A `Message`, or a NumPy array or scalar, as Python's own type."""
    return str(value) if isinstance(value, str) else value.tolist()
