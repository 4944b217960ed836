"""Excel workbooks."""

import io
import math
import warnings
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from gpfuse.errors import InputError
from gpfuse.tables.assembly import assemble, split_at_header
from gpfuse.tables.cells import is_number, spelling_key
from gpfuse.tables.header import Row
from gpfuse.tables.table import Table

# Excel's own limits.
MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_CHARACTERS = 32_767


def read_workbook(path: Path, data: bytes, sheet: str | None) -> Table:
    """The table on the named sheet, or else on the one visible sheet that holds rows of numbers."""
    sheets = _sheets(path, data)
    if sheet is not None:
        for title, rows in sheets.items():
            if spelling_key(title) == spelling_key(sheet):
                return assemble(path, *split_at_header(path, rows))
        raise InputError(f"{path} has no sheet {sheet!r}; use one of {', '.join(map(repr, sheets))}.")
    sheets = {title: rows for title, rows in sheets.items() if rows}
    tables = [
        title for title, rows in sheets.items() if sum(any(map(is_number, row.cells)) for row in rows) > 1
    ] or list(sheets)
    if len(tables) > 1:
        raise InputError(
            f"{path} has tables on several sheets ({', '.join(map(repr, tables))}); choose one with --sheet."
        )
    return assemble(path, *split_at_header(path, sheets[tables[0]] if tables else []))


def _sheets(path: Path, data: bytes) -> dict[str, list[Row]]:
    try:
        sheets = formulas = _load(data, results=False)
        if any(cell.data_type == "f" for grid in formulas.values() for row in grid for cell in row):
            sheets = _load(data, results=True)
    except Exception:  # openpyxl passes on whatever its zip and XML readers raise.
        raise InputError(f"{path} is damaged or is not an xlsx workbook; save it again as xlsx or CSV.") from None
    return {title: _rows(path, grid, formulas[title]) for title, grid in sheets.items()}


def _load(data: bytes, results: bool) -> dict[str, list[Any]]:
    with warnings.catch_warnings(action="ignore"):  # They concern styles and extensions, not values.
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=results)
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in sheets:
            sheet.reset_dimensions()  # Some writers state too small a size, which would cut rows off.
        return {sheet.title: list(sheet.iter_rows()) for sheet in sheets}


def _rows(path: Path, grid: list[Any], formulas: list[Any]) -> list[Row]:
    width = max(map(len, grid), default=0)
    rows = []
    for line, (cells, sources) in enumerate(zip(grid, formulas, strict=True), start=1):
        for cell, source in zip(cells, sources, strict=True):
            if source.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise InputError(
                    f"{path}, cell {source.coordinate}: the formula has no stored result; "
                    "open the workbook in a spreadsheet program and save it."
                )
        texts = ["" if cell.value is None else str(cell.value).strip() for cell in cells]
        if any(texts):
            rows.append(Row(line, texts + [""] * (width - len(texts))))
    return rows


def write_workbook(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write the blocks below one another on one sheet. Floats are exact, and text is never a formula."""
    frames, rows = [], 1
    for block in blocks:  # All of them first, so that a refusal does not wait for the slow part.
        frames.append(block)
        rows += len(block)
        if rows > MAX_ROWS or block.shape[1] > MAX_COLUMNS:
            raise InputError(
                f"A workbook holds at most {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns; write CSV or Parquet."
            )
        _require_storable_text(block)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("gpfuse")
    sheet.append([_cell(sheet, str(name)) for name in frames[0].columns])
    for frame in frames:
        for row in frame.itertuples(index=False, name=None):
            sheet.append([_cell(sheet, value) for value in row])
    book.save(path)


def _require_storable_text(frame: pd.DataFrame) -> None:
    """openpyxl would cut a long text short without a word."""
    labels = frame.select_dtypes(exclude=["number", "bool", "datetime"]).to_numpy().ravel()
    for text in map(str, [*frame.columns, *labels]):
        if len(text) > MAX_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text):
            raise InputError(
                f"A workbook cannot hold {text[:40]!r}, which is too long or has a control character; write CSV."
            )


def _cell(sheet: Any, value: object) -> object:
    if pd.isna(value) is True:
        return None
    if pd.api.types.is_bool(value):
        return bool(value)
    if isinstance(value, datetime) and value.tzinfo is None:
        return value
    # Left to itself, openpyxl rounds a float to 16 digits, and takes text that starts with = for a formula.
    cell = WriteOnlyCell(sheet, str(value))
    is_numeric = pd.api.types.is_integer(value) or pd.api.types.is_float(value)
    cell.data_type = "n" if is_numeric and math.isfinite(float(cell.value)) else "s"
    return cell
