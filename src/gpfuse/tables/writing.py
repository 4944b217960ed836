"""CSV output that is exact, and safe to open in a spreadsheet."""

import re
from collections.abc import Iterable
from typing import TextIO

import pandas as pd

from gpfuse.tables.cells import FORMULA_STARTS, is_number

CHUNK_ROWS = 50_000
# Semicolons and tabs too: where they separate cells, the text after one could start a formula.
NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def write_csv(frame: pd.DataFrame, stream: TextIO, header: bool = True) -> None:
    """Write the columns, without the index. Floats round-trip, and missing values are empty cells."""
    if header:
        stream.write(",".join(map(_text_cell, frame.columns)) + "\n")
    # Joining strings is about twice as fast as DataFrame.to_csv.
    for start in range(0, len(frame), CHUNK_ROWS):
        columns = [_cells(column) for _, column in frame.iloc[start : start + CHUNK_ROWS].items()]
        stream.write("\n".join(",".join(row) or '""' for row in zip(*columns, strict=True)) + "\n")


def _cells(column: pd.Series) -> Iterable[str]:
    if column.dtype.kind in "fiub":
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
