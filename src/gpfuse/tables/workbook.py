"""Excel workbooks."""

import io
import warnings
from pathlib import Path
from typing import Any

import openpyxl

from gpfuse.errors import InputError
from gpfuse.tables.assembly import assemble, split_at_header
from gpfuse.tables.cells import is_number
from gpfuse.tables.header import Row
from gpfuse.tables.table import Table


def read_workbook(path: Path, data: bytes) -> Table:
    """The table on the one visible sheet that holds rows of numbers."""
    sheets = {title: rows for title, rows in _sheets(path, data).items() if rows}
    tables = [
        title for title, rows in sheets.items() if sum(any(map(is_number, row.cells)) for row in rows) > 1
    ] or list(sheets)
    if len(tables) > 1:
        raise InputError(
            f"{path} has tables on several sheets ({', '.join(map(repr, tables))}); "
            "hide the others, or save the one you want as a file of its own."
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
