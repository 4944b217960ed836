"""CSV output that is exact, and safe to open in a spreadsheet."""

import math
import re
from collections.abc import Iterable
from typing import TextIO

import pandas as pd
from pydantic_core import to_json

from gpfuse.tables.cells import FORMULA_STARTS, is_number

CHUNK_ROWS = 50_000
# Semicolons and tabs too: where they separate cells, the text after one could start a formula.
NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def write_csv(frame: pd.DataFrame, stream: TextIO, header: bool = True) -> None:
    """Write the columns, without the index. Floats round-trip, and missing values are empty cells."""
    if header:
        stream.write(",".join(map(_text_cell, frame.columns)) + "\n")
    # Joining strings is several times as fast as DataFrame.to_csv.
    for start in range(0, len(frame), CHUNK_ROWS):
        columns = [_cells(column) for _, column in frame.iloc[start : start + CHUNK_ROWS].items()]
        lines = map(",".join, zip(*columns, strict=True)) if columns[1:] else (cell or '""' for cell in columns[0])
        stream.write("\n".join(lines) + "\n")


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
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text
