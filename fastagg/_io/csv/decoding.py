"""From the bytes of a file, however it was saved, to plain UTF-8 text on disk."""

import codecs
import math
import os
import re
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

from fastagg._utils.errors import InputError, quoted, warn

_BLOCK = 2**22
_SAMPLE = 2**15
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252", "utf_16_le", "utf_16_be"]
"""In the order in which they are believed. The first two need a byte-order mark."""
_REMEDY = "It may be damaged, or no text but, say, an Excel workbook. Save it as CSV or Parquet."
_MARKUP = re.compile(rb'\{["\n]|\[[{\n]|<(\?xml|!DOCTYPE|html)')
_OWN_JSON = re.compile(rb'\s*\{\s*"format":\s*"fastagg (model|release)"')
_NOT_A_TABLE = {
    b"model": "a model, not a table. Give a table here, and check the order of the arguments.",
    b"release": "a release's manifest, not a table. Give the release that is beside it.",
}
_COLUMNAR = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
_FILLED = re.compile(rb'[^\s,;|"\0]')
_MOST_BLANK_LINES, _MOST_BLANK_BYTES = 1_100_000, 2**28  # Excel may save all its 1,048,576 rows.


class BlankLines:
    """Sees a text in blocks, and refuses it once too much of it in a row is blank."""

    def __init__(self, name: str) -> None:
        self.name, self.n_lines, self.n_bytes = name, 0, 0

    def see(self, block: bytes) -> None:
        if _FILLED.search(block):
            self.n_lines = self.n_bytes = 0
            return
        self.n_lines += max(block.count(b"\n"), block.count(b"\r"))
        self.n_bytes += len(block)
        if self.n_lines > _MOST_BLANK_LINES or self.n_bytes > _MOST_BLANK_BYTES:
            raise InputError(
                f"{self.name} has more blank lines in a row than the limit of "
                f"{_MOST_BLANK_LINES:,} lines or {_MOST_BLANK_BYTES >> 20} MiB. Check that it is "
                "the right file, and remove them."
            )


def head_of(path: Path, size: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def unsupported(name: str, kind: str) -> InputError:
    return InputError(f"{name} is {kind}, which fastagg does not read. Save it as CSV or Parquet.")


def unpacked(path: Path, name: str, scratch: Callable[[], Path]) -> Path:
    """`path`, or if it is compressed a scratch file of its contents."""
    from xopen import xopen

    with open(os.open(path, os.O_RDONLY), "rb") as file:  # With no name, its content decides.
        try:
            is_zip = head_of(path).startswith(b"PK\x03\x04")
            with _only_member(file, name) if is_zip else xopen(file, "rb", threads=0) as source:
                if source is file:
                    return path
                with (plain := scratch()).open("wb") as target:
                    _copy(source, target, name)
                return plain
        except InputError:
            raise
        except Exception as error:  # Each of xopen's back ends has errors of its own.
            raise InputError(
                f"cannot unpack {name}, which may be damaged or cut off ({quoted(error)}). "
                "Copy it again."
            ) from error


def _copy(source: IO[bytes], target: IO[bytes], name: str) -> None:
    blank, block = BlankLines(name), source.read(2**18)
    is_text = not block.startswith(_COLUMNAR)
    while block:
        if is_text:
            blank.see(block)
        target.write(block)
        block = source.read(2**18)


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
    if own := _OWN_JSON.match(head_of(path)):
        raise InputError(f"{name} is {_NOT_A_TABLE[own[1]]}")
    if _MARKUP.match(head_of(path)):
        raise unsupported(name, "JSON, XML or a web page")
    if not encoding:
        if not (sample := _first_non_ascii(path)):
            return path
        encoding = _encoding_of(sample)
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


def _encoding_of(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    found = from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    # Its own ranking takes some short files for UTF-16, and some valid UTF-8 for Windows-1252.
    tables = [each.encoding for each in found if _is_text(str(each), each.encoding)]
    return min(tables or ["utf_8"], key=_ENCODINGS.index).replace("_", "-")


def _is_text(text: str, encoding: str) -> bool:
    """Nearly any bytes are UTF-16 of some kind, so with no mark that must look like a table."""
    is_unmarked = encoding.startswith("utf_16_")
    return "\0" not in text and (not is_unmarked or len(re.findall("[\r\n\t,;|]", text)) > 1)


def _transcode(path: Path, name: str, encoding: str, copy: Path | None) -> Path:
    """Check that `path` is text in `encoding`, and write that text to `copy` if there is one."""
    line = 1
    with path.open("rb") as source, open(copy or os.devnull, "wb") as target:
        try:
            " ".encode(encoding)  # Refuses codecs, such as hex, that are not text encodings.
            for text in codecs.iterdecode(iter(partial(source.read, _BLOCK), b""), encoding):
                line += text.partition("\0")[0].count("\n")
                if "\0" in text:
                    raise InputError(f"{name} has binary data on line {line:,}. {_REMEDY}")
                target.write(text.encode() if copy else b"")
        except LookupError:
            raise InputError(f"unknown encoding {quoted(encoding)}. Try utf-8 or cp1252.") from None
        except UnicodeError as error:
            line += getattr(error, "object", b"")[: getattr(error, "start", 0)].count(b"\n")
            raise InputError(
                f"line {line:,} of {name} is not {encoding} text. If it is text of another kind, "
                f"name that with `encoding=`. {_REMEDY}"
            ) from error
    return copy or path
