"""Text that a spreadsheet would run as a formula gets an apostrophe in front, reversibly."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns.cells import NUMBER, matches

# Text that merely looks escaped is escaped too, so that reading can always drop one apostrophe.
_FORMULA = r"'*\s*[=+\-@]|'*[\t\r]"


def escaped(cells: Any) -> Any:
    risky = pc.match_substring_regex(cells, f"^(?:{_FORMULA})")
    if not pc.any(risky).as_py():
        return cells
    risky = pc.and_not(risky, matches(cells, NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def unescaped(cells: Any) -> Any:
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    rest = pc.utf8_slice_codeunits(cells, 1)
    was_escaped = pc.and_not(
        pc.match_substring_regex(cells, f"^'(?:{_FORMULA})"), matches(rest, NUMBER)
    )
    return pc.if_else(was_escaped, rest, cells)


def unescaped_name(name: str) -> str:
    return unescaped(pa.array([name]))[0].as_py() if name.startswith("'") else name
