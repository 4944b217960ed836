"""Text tables: choosing the separator and splitting rows at it."""

import csv
import io
import re
from pathlib import Path

from gpfuse.errors import InputError
from gpfuse.tables.assembly import assemble, split_at_header
from gpfuse.tables.bulk import read_in_bulk
from gpfuse.tables.cells import is_number
from gpfuse.tables.header import SAMPLE_ROWS, Row, find_header
from gpfuse.tables.solvers import FOAM_VECTOR, whitespace_rows
from gpfuse.tables.table import Table

WHITESPACE = " "
SEPARATORS = [",", ";", "\t", "|", WHITESPACE]


def read_delimited(path: Path, text: str, head: str) -> Table:
    """`head` is the first lines of `text`, which decide the layout."""
    samples = {separator: _sample(path, head, separator) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=lambda separator: _fit(samples[separator], separator))
    if FOAM_VECTOR.search(head):
        separator = WHITESPACE
    elif separator != WHITESPACE and len(head) < len(text):
        table = read_in_bulk(path, text, separator, samples[separator])
        if table is not None:
            return table
    return assemble(path, *split_at_header(path, _split(path, text, separator, whole_file=True)))


def _sample(path: Path, head: str, separator: str) -> list[Row]:
    try:
        return _split(path, head, separator, whole_file=False)[:SAMPLE_ROWS]
    except InputError:
        return []


def _fit(rows: list[Row], separator: str) -> tuple[float, ...]:
    """Ranks a separator. csv.Sniffer is misled by titles and by decimal commas."""
    index = find_header(rows)
    body = rows if index is None else rows[index + 1 :]
    cells = [cell for row in body for cell in row.cells if cell]
    number_share = sum(map(is_number, cells)) / max(len(cells), 1)
    splits = 2 * sum(len(row.cells) > 1 for row in body) >= len(body)
    width = 0 if index is None else max(rows[index].filled) + 1
    aligned = sum(max(row.filled) < width <= len(row.cells) for row in body)
    matches_header = width > 1 and 2 * aligned >= len(body)
    # Names and labels hold spaces too, so a real separator that works beats whitespace.
    works = matches_header and number_share > 0
    return works, works and separator != WHITESPACE, splits * number_share, matches_header


def _split(path: Path, text: str, separator: str, whole_file: bool) -> list[Row]:
    if separator == WHITESPACE:
        return whitespace_rows(text)
    if '" ' in text:  # Strict csv refuses padding after a closing quote.
        text = re.sub(rf'" +(?=[{separator}\n]|$)', '"', text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=whole_file)
    rows, line = [], 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if whole_file and reader.line_num > line and _swallows_rows(cells, separator):
                raise csv.Error
            is_remark = len(cells) == 1 and cells[0].startswith(("# ", "```"))
            if any(cells) and not is_remark:
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {line}: a quotation mark is misplaced or never closed, or a cell is far too long; "
            "correct the row, or export the file again if it was cut off."
        ) from None
    return rows


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether a cell of several lines holds a whole row, as it does between two stray quotes."""
    return any("\n" in cell and cell.count(separator) >= len(cells) - 1 for cell in cells)
