"""Dates, typed or spelt out, as days since 1970; and durations and times of day in days."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastagg._columns.cells import flags
from fastagg._columns.numerals import matches
from fastagg._utils.choices import DATE_ORDERS
from fastagg._utils.types import FloatArray

DATE = "date"
"""The kind of a date column whose order is not known. It reads only cells that settle their own."""
DATE_KINDS = (DATE, *DATE_ORDERS)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_PART = r"\d{1,4}|[a-z]{3,9}"
_PATTERN = (
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<first>{_PART})(?:st|nd|rd|th)?"
    rf"(?P<mark>[-/. ]) ?(?P<second>{_PART})(?:st|nd|rd|th)?[-/., ]+(?P<third>\d{{1,4}})"
    r"(?:[t, ]+(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt|(?P<zone>[+-]\d\d):?(?P<zone_minutes>\d\d)?)?)?$"
)
_A_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
_SECONDS = r"\d+(?:\.\d+)?"
_SPANS = (
    rf"^(?P<sign>-?)p(?:(?P<d>-?\d+)d)?t(?:(?P<h>-?\d+)h)?"
    rf"(?:(?P<m>-?\d+)m)?(?:(?P<s>-?{_SECONDS})s)?$",
    rf"^(?P<sign>)(?:(?P<d>-?\d+) days?,? \+?)?(?P<h>\d\d?):(?P<m>[0-5]\d):(?P<s>{_SECONDS})$",
    r"^(?P<sign>)(?P<d>-?\d+) days?(?P<h>)(?P<m>)(?P<s>)$",
)
"""Durations and times of day, as ISO 8601, pandas and Python write them."""


def typed_days(column: Any) -> FloatArray:
    """A column of dates, timestamps, times or durations, in days. A gap is NaN."""
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"))
    ticks = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return (
        ticks.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        / _A_DAY[column.type.unit]
    )


def _spans(cells: pa.Array) -> FloatArray:
    """Durations and times of day in days, with NaN for other cells in lower case."""
    days = np.full(len(cells), np.nan)
    for pattern in _SPANS:
        found = pc.extract_regex(cells, pattern)
        sign, *parts = found.drop_null().flatten()
        amounts = np.array(
            [pc.if_else(pc.equal(each, ""), None, each).cast("f8") for each in parts]
        )
        seconds = np.array([86_400, 3600, 60, 1]) @ np.nan_to_num(amounts)
        seconds[np.isnan(amounts).all(axis=0)] = np.nan
        days[flags(found.is_valid())] = np.where(flags(pc.equal(sign, "-")), -1, 1) * seconds
    return days / 86_400


def spelt_days(cells: pa.Array) -> dict[str, FloatArray]:
    """The cells' days as each of `DATE_KINDS`, with NaN for what is no date of that kind.

    The order matters only to cells such as 01/02/2024: a leading year, a month's name or dots
    between the parts settle it.
    """
    cells = pc.utf8_lower(cells)
    if not any(flags(matches(cells, each)).any() for each in (_PATTERN, *_SPANS)):
        return {kind: np.full(len(cells), np.nan) for kind in DATE_KINDS}
    found = pc.extract_regex(cells, _PATTERN)
    parts = dict(zip(found.type.names, found.flatten(), strict=True))

    def number(name: str) -> FloatArray:
        digits = pc.if_else(matches(parts[name], r"[+-]?[\d.]+"), parts[name], None)
        return digits.cast(pa.float64()).to_numpy(zero_copy_only=False)

    def named_month(name: str) -> FloatArray:
        short = pc.utf8_slice_codeunits(parts[name], 0, 3)
        return (
            pc.index_in(short, pa.array(_MONTHS, short.type)).to_numpy(zero_copy_only=False) + 1.0
        )

    def like(name: str, pattern: str) -> Any:
        return flags(matches(parts[name], pattern))

    first, second, third = number("first"), number("second"), number("third")
    year_first, dotted = like("first", r"\d{4}"), like("mark", r"\.")
    year = np.where(year_first, first, third + (third < 100) * np.where(third < 69, 2000, 1900))
    # 1.2.10 is a version, not a date.
    is_date = (
        year_first
        | like("third", r"\d{4}")
        | like("third", r"\d\d") & (~dotted | like("second", r"\d\d"))
    )
    first_named, second_named = np.isnan(first), np.isnan(second)
    first, second = np.fmax(first, named_month("first")), np.fmax(second, named_month("second"))

    hour, minute, seconds, zone, zone_minutes = (
        np.nan_to_num(number(name))
        for name in ("hour", "minute", "seconds", "zone", "zone_minutes")
    )
    hour = np.where(like("half", ".m"), hour % 12 + 12 * like("half", "pm"), hour)
    time = (hour - zone + (minute - np.copysign(zone_minutes, zone) + seconds / 60) / 60) / 24

    def read(order: str) -> FloatArray:
        month_first = first_named | (order == "mdy") & ~(year_first | second_named | dotted)
        month = np.where(month_first, first, second)
        day = np.where(year_first, third, np.where(month_first, second, first))
        valid = is_date & (month >= 1) & (month <= 12) & (day >= 1) & np.isfinite(year)
        months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype("datetime64[M]")
        start, end = (
            each.astype("datetime64[D]").astype(np.int64) for each in (months, months + 1)
        )
        return np.where(valid & (day <= end - start), start + day - 1 + time, np.nan)

    dmy, mdy = read("dmy"), read("mdy")
    if len(others := np.flatnonzero(~flags(found.is_valid()))):
        dmy[others] = mdy[others] = _spans(cells.take(others))
    settled = np.where(np.abs(dmy - mdy) > 0, np.nan, np.fmax(dmy, mdy))
    return {DATE: settled, "dmy": dmy, "mdy": mdy}
