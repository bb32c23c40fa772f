"""From the bytes of a file, however it was saved, to plain UTF-8 text on disk."""

import codecs
import math
import os
import re
import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from fastagg._utils.errors import InputError, quoted, warn

_BLOCK = 2**22
_SAMPLE = 2**15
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
    from xopen import xopen

    with path.open("rb") as file:
        file.raw.name = ""  # type: ignore[attr-defined]  # xopen would trust a suffix over content.
        try:
            is_zip = head_of(path).startswith(b"PK\x03\x04")
            with _only_member(file, name) if is_zip else xopen(file, "rb", threads=0) as source:
                if source is file:
                    return path
                with (plain := scratch()).open("wb") as target:
                    shutil.copyfileobj(source, target, _BLOCK)
                return plain
        except InputError:
            raise
        except Exception as error:  # Each of xopen's back ends has errors of its own.
            raise InputError(
                f"cannot unpack {name}, which may be damaged or cut off ({quoted(error)}). "
                "Copy it again."
            ) from error


def _only_member(file: IO[bytes], name: str) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = [each for each in archive.namelist() if not re.search("^__MACOSX/|/$", each)]
    if {"[Content_Types].xml", "mimetype", "xl/workbook.xml"} & set(members):
        raise unsupported(name, "a workbook (Excel or OpenDocument)")
    if len(members) != 1:
        raise InputError(f"{name} is an archive of {len(members)} files. Unpack the one to read.")
    return archive.open(members[0])


def as_utf8(path: Path, name: str, encoding: str | None, scratch: Callable[[], Path]) -> Path:
    """`path`, or if it is in another encoding a scratch file of its text."""
    head = head_of(path)
    for magic, kind in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise unsupported(name, kind)
    if not encoding:
        if not (sample := _first_non_ascii(path)):
            return path
        encoding = _detect_encoding(sample, is_wide=4 * head.count(0) > len(head))
    text = _transcode(path, name, encoding, None if encoding == "utf-8" else scratch())
    if encoding == "cp1252":
        warn(
            "encoding-guessed",
            f"{name} was read as Windows-1252. If its accents look wrong, set `encoding=`.",
        )
    return text


def _first_non_ascii(path: Path) -> bytes:
    """The first block that is not plain ASCII text, if any, ending on a whole character."""
    with path.open("rb") as file:
        while block := file.read(_SAMPLE):
            if b"\0" in block:  # Two ASCII bytes at a multiple of four end one in UTF-16 and 32.
                whole = re.match(rb"(?s)(?:....)*..[\0-\x7f]{2}", block)
                return whole[0] if whole else block
            if not block.isascii():
                return block + file.readline(_BLOCK)
    return b""


def _detect_encoding(sample: bytes, is_wide: bool) -> str:
    from charset_normalizer import from_bytes

    # Left to itself it takes some short files for UTF-16, and some valid UTF-8 for Windows-1252.
    unmarked = ["utf_16_le", "utf_16_be"] if is_wide else ["utf_8", "cp1252"]
    matches = from_bytes(
        sample,
        cp_isolation=["utf_16", "utf_32", *unmarked],
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    found = [match.encoding for match in matches]
    return "utf-8" if "utf_8" in found or not found else found[0].replace("_", "-")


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
                raise InputError(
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
