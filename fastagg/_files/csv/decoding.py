"""From the bytes of a file, however it was saved, to plain UTF-8 text on disk."""

import bz2
import codecs
import gzip
import lzma
import os
import shutil
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from fastagg._utils.errors import InputError, quoted, warn

_BLOCK = 2**22
_DAMAGE = (
    EOFError,
    OSError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    RuntimeError,
    ValueError,
)
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"%PDF": "a PDF document",
    b"SQLite format": "an SQLite database",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"\x89PNG": "an image",
    b"Obj\x01": "an Avro file",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
    b"<?xml": "an XML file",
    b"<!DOCTYPE": "a web page",
    b"<html": "a web page",
    b'{"': "a JSON file",
    b"[{": "a JSON file",
    b"{\n": "a JSON file",
    b"[\n": "a JSON file",
}


def head_of(path: Path, size: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def unsupported(name: str, kind: str) -> InputError:
    return InputError(f"{name} is {kind}, which fastagg does not read. Save it as CSV or Parquet.")


def unpacked(path: Path, name: str, scratch: Callable[[], Path]) -> Path:
    """`path`, or if it is compressed a scratch file of its contents."""

    def only_member(archive_path: Path) -> IO[bytes]:
        archive = zipfile.ZipFile(archive_path)
        members = [each for each in archive.namelist() if not each.startswith("__MACOSX/")]
        members = [each for each in members if not each.endswith("/")]
        if {"[Content_Types].xml", "mimetype", "xl/workbook.xml"} & set(members):
            raise unsupported(name, "a workbook (Excel or OpenDocument)")
        if len(members) != 1:
            raise InputError(
                f"{name} is an archive of {len(members)} files. Unpack the one to read."
            )
        return archive.open(members[0])

    openers: dict[bytes, Callable[[Path], Any]] = {
        b"\x1f\x8b": gzip.open,
        b"BZh": bz2.open,
        b"\xfd7zXZ": lzma.open,
        b"\x28\xb5\x2f\xfd": lambda packed: pa.input_stream(packed, "zstd"),
        b"PK\x03\x04": only_member,
    }
    head = head_of(path)
    opener = next((opener for magic, opener in openers.items() if head.startswith(magic)), None)
    if opener is None:
        return path
    plain = scratch()
    try:
        with opener(path) as source, plain.open("wb") as target:
            shutil.copyfileobj(source, target, _BLOCK)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"cannot unpack {name}, which may be damaged or cut off ({quoted(error)}). "
            "Copy it again."
        ) from error
    return plain


def as_utf8(path: Path, name: str, encoding: str | None, scratch: Callable[[], Path]) -> Path:
    """`path`, or if it is in another encoding a scratch file of its text."""
    head = head_of(path)
    for magic, kind in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise unsupported(name, kind)
    encoding = encoding or _wide_encoding(head)
    if encoding is None:
        try:
            return _transcode(path, name, "utf-8", None)
        except _Undecodable:
            encoding = "cp1252"
    text = _transcode(path, name, encoding, scratch())
    if encoding == "cp1252":
        warn(f"{name} was read as Windows-1252. If its accents look wrong, set `encoding=`.")
    return text


class _Undecodable(InputError):
    pass


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    zeros = {"utf-16-be": head[0::2].count(0), "utf-16-le": head[1::2].count(0)}
    return next((name for name, count in zeros.items() if count > 0.4 * len(head)), None)


def _transcode(path: Path, name: str, encoding: str, copy: Path | None) -> Path:
    """Check that `path` is text in `encoding`, and write that text to `copy` if there is one."""
    try:
        " ".encode(encoding)  # Refuses codecs, such as hex, that are not text encodings.
        decoder = codecs.getincrementaldecoder(encoding)()
    except LookupError:
        raise InputError(f"unknown encoding {quoted(encoding)}. Try utf-8 or cp1252.") from None
    line = 1
    with path.open("rb") as source, open(copy or os.devnull, "wb") as target:
        while True:
            block = source.read(_BLOCK)
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeError as error:
                line += block[: getattr(error, "start", 0)].count(b"\n")
                raise _Undecodable(
                    f"line {line:,} of {name} is not {encoding} text. If the file is not damaged, "
                    "name its encoding with `encoding=`."
                ) from error
            if "\0" in text:
                line += text[: text.index("\0")].count("\n")
                raise InputError(
                    f"{name} has binary data on line {line:,}. It is damaged, or is not a CSV, "
                    "Parquet or Arrow file. Save it as one of those."
                )
            if not block:
                return copy or path
            line += text.count("\n")
            if copy:
                target.write(text.encode())
