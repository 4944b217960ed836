"""Dates and times as numbers: days since the start of 1970 in UTC, which is also how Matplotlib counts them."""

import datetime
import re
from typing import Any

import numpy as np

from gpfuse.arrays import Array

SECONDS_PER_DAY = 86_400
_EPOCH = np.datetime64(0, "s")
# The year comes first, so the order of month and day is not in doubt.
ISO_TIME = re.compile(
    r"\d{4}-(?:0[1-9]|1[0-2])|\d{4}[-/]\d\d?[-/]\d\d?"
    r"(?:[T ]\d\d?:\d\d(?::\d\d(?:\.\d++)?)?(?P<zone> ?(?:Z|[+-]\d\d(?::?\d\d)?))?)?"
)
_YEAR_LAST = re.compile(r"\d\d?([-/.])\d\d?\1(?:19|20)\d\d(?: \d.*)?")


def is_time(cell: object) -> bool:
    """Whether it is a date or a time, as an object or as ISO text."""
    if isinstance(cell, str):
        return bool(ISO_TIME.fullmatch(cell.strip()))
    return isinstance(cell, datetime.date | np.datetime64)


def is_ambiguous_date(cell: object) -> bool:
    """Whether it is text such as 01/02/2024, in which either the day or the month may come first."""
    return isinstance(cell, str) and bool(_YEAR_LAST.fullmatch(cell.strip()))


def to_seconds(column: Any) -> Array:
    """Since 1970, with NaN where a cell is no time. A time without a zone is taken to be in UTC."""
    import pandas as pd

    cells = pd.Series(column)
    if cells.dtype.kind != "M":
        texts = [str(cell).strip() if is_time(cell) else None for cell in cells]
        cells = pd.Series(texts, dtype=object)
    moments = pd.to_datetime(cells, utc=True, format="ISO8601", errors="coerce").dt.tz_localize(None)
    return (moments.to_numpy("datetime64[us]") - _EPOCH) / np.timedelta64(1, "s")


def to_days(column: Any) -> Array:
    return to_seconds(column) / SECONDS_PER_DAY


def from_days(days: Any) -> np.ndarray:
    """To the microsecond, which is about all that a number of days holds."""
    return np.rint(np.asarray(days) * SECONDS_PER_DAY * 1e6).astype(np.int64).astype("datetime64[us]")


def time_text(days: float, span: float) -> str:
    """ISO text that is fine enough for a range of `span` days."""
    days_to_show_only_dates = 20
    rounded = from_days(days) + np.timedelta64(500, "ms")
    return str(np.datetime_as_string(rounded, "D" if span >= days_to_show_only_dates else "s")).replace("T", " ")
