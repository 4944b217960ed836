"""Writing tables that are exact, and safe to open in a spreadsheet."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
from pydantic_core import to_json

from gpfuse.files import replacing
from gpfuse.tables.cells import FORMULA_STARTS, is_number
from gpfuse.tables.parquet import write_parquet

_CHUNK_ROWS = 50_000
# Semicolons and tabs too: where they separate cells, the text after one could start a formula.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def write_table(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write blocks of rows as one table, in the format that the file's name says.

    Parameters
    ----------
    blocks : one or more frames with the same columns. Their indexes are not written.
    path : a name that ends in .xlsx or .parquet; any other gets CSV. An old file is replaced only by a whole new one.
    """
    with replacing(path) as draft:
        if path.suffix.lower() == ".parquet":
            write_parquet(blocks, draft)
        elif path.suffix.lower() == ".xlsx":
            from gpfuse.tables.workbook import write_workbook  # openpyxl is slow to import

            write_workbook(map(_with_iso_times, blocks), draft)
        else:
            with draft.open("w", encoding="utf-8", newline="") as stream:
                for index, block in enumerate(blocks):
                    write_csv(block, stream, header=index == 0)


def write_csv(frame: pd.DataFrame, stream: TextIO, header: bool = True) -> None:
    """Write a frame as CSV. Floats round-trip, times are ISO 8601, and missing values are empty cells.

    Parameters
    ----------
    frame : the columns. Its index is not written.
    stream : an open text file, or `sys.stdout`.
    header : whether to begin with the names; False for a further block of the same table.
    """
    frame = _with_iso_times(frame)
    if header:
        stream.write(",".join(map(_text_cell, frame.columns)) + "\n")
    # Joining strings is several times as fast as DataFrame.to_csv.
    for start in range(0, len(frame), _CHUNK_ROWS):
        columns = [_cells(column) for _, column in frame.iloc[start : start + _CHUNK_ROWS].items()]
        if len(columns) == 1:  # An empty line would not count as a row.
            columns = [[cell or '""' for cell in columns[0]]]
        stream.write("\n".join(map(",".join, zip(*columns, strict=True))) + "\n")


def _with_iso_times(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its times as text: to the day if all are at midnight, and in UTC if they have a zone."""
    frame = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind != "M":
            continue
        times = pd.DatetimeIndex(frame.iloc[:, position])
        has_zone = times.tz is not None
        values = (times.tz_convert(None) if has_zone else times).to_numpy()
        known = values[~np.isnat(values)]
        steps = ["s", "ms", "us", "ns"] if has_zone else ["D", "s", "ms", "us", "ns"]
        step = next(step for step in steps if (known.astype(f"datetime64[{step}]") == known).all())
        texts = np.datetime_as_string(values.astype(f"datetime64[{step}]"), timezone="UTC" if has_zone else "naive")
        frame.isetitem(position, pd.Series(texts, frame.index, dtype=object).mask(np.isnat(values)))
    return frame


def _cells(column: pd.Series) -> Iterable[str]:
    if column.dtype.kind == "f":  # A JSON writer finds the shortest exact digits five times as fast as repr.
        text = to_json(column.to_numpy(float, na_value=math.nan).tolist(), inf_nan_mode="constants").decode()
        return text[1:-1].replace("NaN", "").replace("Infinity", "inf").split(",")
    if column.dtype.kind in "iub":
        values = column.astype(object).where(column.notna(), "") if column.hasnans else column
        return map(str, values.tolist())
    codes, distinct = pd.factorize(column)
    cells = [*map(_text_cell, distinct), ""]  # A missing value has the code -1.
    return map(cells.__getitem__, codes.tolist())


def _text_cell(value: object) -> str:
    text = str(value)
    if text.lstrip().startswith(FORMULA_STARTS) and not is_number(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
