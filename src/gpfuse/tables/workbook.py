"""Excel workbooks, read and written through openpyxl."""

import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._write_only import WriteOnlyWorksheet

from gpfuse.errors import InputError
from gpfuse.tables.cells import quoted, spelling_key
from gpfuse.tables.layout import Row, assemble, find_layout
from gpfuse.tables.summaries import report_summaries
from gpfuse.tables.table import Table, name_list

# Excel's own limits.
MAX_ROWS = 1_048_576
MAX_COLUMNS = 16_384
MAX_CHARACTERS = 32_767

# A full sheet of twenty columns unpacks to less.
_MOST_UNPACKED_BYTES = 10**9
# Real workbooks unpack to 5 to 30 times their size. A small one is harmless whatever its ratio.
_MOST_COMPRESSION = 100
_HARMLESS_BYTES = 5 * 10**6

_RANGE_IN_COLUMN = re.compile(r"(?<![!\w$])\$?([A-Z]{1,3})\$?(\d{1,7}):\$?\1\$?(\d{1,7})\b")
_LITERAL_IN_FORMAT = re.compile(r'"[^"]*+"|\\.')

Grid = dict[int, tuple[ReadOnlyCell, ...]]  # The rows that are not empty, by their numbers.


def read_workbook(path: Path, data: bytes, sheet: str | None) -> Table:
    """The table on the named sheet, or else on the one visible sheet that holds rows of numbers."""
    formulas = _load(path, data, sheet, results=False)
    title = _only_table(path, formulas)
    grid = results = formulas[title]
    if any(cell.data_type == "f" for cells in grid.values() for cell in cells):
        results = _load(path, data, title, results=True)[title]

    summaries = [line for line, cells in grid.items() if _sums_up_rows_above(cells)]
    for line in summaries:
        del grid[line]
        results.pop(line, None)
    _require_results(path, grid, results)
    with _blaming_damage(path):  # A cell's number format is looked up only here.
        rows = _rows(results)
    table = assemble(path, find_layout(path, rows))
    if summaries:
        report_summaries(path, summaries)
    return table


@contextmanager
def _blaming_damage(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # They concern styles and extensions, not values.
            yield
    except InputError:
        raise
    except Exception:  # openpyxl passes on whatever its zip and XML readers raise.
        raise InputError(f"{path} is damaged or is not an xlsx workbook; save it again as xlsx or CSV.") from None


def _load(path: Path, data: bytes, title: str | None, results: bool) -> dict[str, Grid]:
    """The sheet of this title, or every visible one. Formulas are replaced by their stored results if asked."""
    with _blaming_damage(path):
        unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
        if unpacked > min(_MOST_UNPACKED_BYTES, max(_MOST_COMPRESSION * len(data), _HARMLESS_BYTES)):
            raise InputError(f"{path} unpacks to {unpacked / 1e6:,.0f} MB, which is over the limit; save it as CSV.")
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=results)
        if title is None:
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        else:
            sheets = [sheet for sheet in book.worksheets if spelling_key(sheet.title) == spelling_key(title)]
        if not sheets:
            wanted = "visible sheet" if title is None else f"sheet {title!r}"
            raise InputError(f"{path} has no {wanted}; use one of {name_list(book.sheetnames)}.")
        grids = {}
        for sheet in sheets:
            sheet.reset_dimensions()  # Some writers state too small a size, which would cut rows off.
            grids[sheet.title] = _grid(path, sheet.iter_rows(), most_cells=max(unpacked, _HARMLESS_BYTES))
        return grids


def _grid(path: Path, rows: Iterable[tuple[ReadOnlyCell, ...]], most_cells: int) -> Grid:
    """The rows of a sheet. A real cell takes many bytes, so more cells than bytes are blanks up to a far corner."""
    grid: Grid = {}
    width = used_rows = 0
    for line, cells in enumerate(rows, start=1):
        if cells:
            width = max(width, len(cells))
            used_rows += 1
        if line > MAX_ROWS or width * used_rows > most_cells:
            raise InputError(
                f"{path} has cells far outside its table; copy the table to a new sheet, or save it as CSV."
            )
        if any(cell.value is not None or cell.data_type != "n" for cell in cells):
            grid[line] = cells
    return grid


def _only_table(path: Path, sheets: dict[str, Grid]) -> str:
    """The title of the sheet with rows of numbers, or failing that, with anything on it."""
    titles = [title for title, grid in sheets.items() if _has_rows_of_numbers(grid)]
    titles = titles or [title for title, grid in sheets.items() if grid] or [next(iter(sheets))]
    if len(titles) > 1:
        raise InputError(f"{path} has tables on several sheets ({name_list(titles)}); choose one with --sheet.")
    return titles[0]


def _has_rows_of_numbers(grid: Grid) -> bool:
    count = 0
    for line, cells in grid.items():
        texts = [str(cell.value) for cell in cells]
        count += Row(line, texts).has_number or any(cell.data_type == "f" for cell in cells)
        if count > 1:
            return True
    return False


def _is_number(cell: ReadOnlyCell) -> bool:
    return cell.data_type == "n" and cell.value is not None


def _sums_up_rows_above(cells: tuple[ReadOnlyCell, ...]) -> bool:
    """Whether the row has no number of its own, but only formulas over the columns that they stand in."""

    def covers_own_column(cell: ReadOnlyCell) -> bool:
        formula = str(getattr(cell.value, "text", cell.value)).upper()  # An array formula is an object.
        if formula.startswith("=SUBTOTAL("):  # The total row of an Excel table names its column.
            return True
        ranges = _RANGE_IN_COLUMN.findall(formula)
        return any(letter == cell.column_letter and int(first) < int(last) for letter, first, last in ranges)

    formulas = [cell for cell in cells if cell.data_type == "f"]
    return bool(formulas) and all(map(covers_own_column, formulas)) and not any(map(_is_number, cells))


def _require_results(path: Path, formulas: Grid, results: Grid) -> None:
    for line, cells in formulas.items():
        for position, cell in enumerate(cells):
            if cell.data_type != "f":
                continue
            result = results[line][position] if line in results else None
            if result is None or (result.value is None and result.data_type == "n"):
                raise InputError(
                    f"{path}, cell {cell.coordinate}: the formula has no stored result; "
                    "open the workbook in a spreadsheet program and save it."
                )


def _rows(grid: Grid) -> list[Row]:
    """The rows as text, all of one length."""
    width = max(map(len, grid.values()), default=0)
    rows = []
    for line, cells in grid.items():
        texts = [_text(cell) for cell in cells]
        if any(texts):
            rows.append(Row(line, texts + [""] * (width - len(texts))))
    return rows


def _text(cell: ReadOnlyCell) -> str:
    """The cell with all its digits. A percentage reads as it is shown, and as it would in a CSV export."""
    if cell.value is None:
        return ""
    if _is_number(cell) and "%" in cell.number_format and "%" in _LITERAL_IN_FORMAT.sub("", cell.number_format):
        return f"{Decimal(str(cell.value)).scaleb(2):f}%"
    return str(cell.value).strip()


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
    labels = frame.select_dtypes(exclude=["number", "bool"]).to_numpy().ravel()
    for text in map(str, [*frame.columns, *labels]):
        if len(text) > MAX_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text):
            raise InputError(
                f"A workbook cannot hold {quoted(text)}, which is too long or has a control character; write CSV."
            )


def _cell(sheet: WriteOnlyWorksheet, value: object) -> object:
    if pd.isna(value) is True:
        return None
    if pd.api.types.is_bool(value):
        return bool(value)
    # Left to itself, openpyxl rounds a float to 16 digits, and takes text that starts with = for a formula.
    cell = WriteOnlyCell(sheet, str(value))
    is_numeric = pd.api.types.is_integer(value) or pd.api.types.is_float(value)
    cell.data_type = "n" if is_numeric and math.isfinite(float(cell.value)) else "s"
    return cell
