"""From rows of cells to a table, refusing rows and columns that do not line up."""

import re
from pathlib import Path

import numpy as np

from gpfuse.errors import InputError
from gpfuse.tables.cells import is_number, proves_decimal_mark, tidy
from gpfuse.tables.column import Column
from gpfuse.tables.header import SAMPLE_ROWS, Row, find_header
from gpfuse.tables.table import Table


def split_at_header(path: Path, rows: list[Row]) -> tuple[Row, list[Row]]:
    if not rows:
        raise InputError(f"{path} is empty; give a table with a row of column names and rows of values.")
    index = find_header(rows)
    if index is None:
        raise InputError(f"{path} has no header; put a row with a name for each column above the values.")
    return rows[index], rows[index + 1 :]


def column_positions(path: Path, header: Row, body: list[Row]) -> dict[str, int]:
    """Where each named column is. Only empty columns and a leading index may lack a name."""
    if not body:
        raise InputError(f"{path} has no rows below its header on line {header.line}; add the values.")
    positions: dict[str, int] = {}
    for position, cell in enumerate(header.cells):
        name = tidy(re.sub(r"^#\s*(?=\S)", "", cell) if position == 0 else cell)
        if name in positions:
            raise InputError(f"{path}, line {header.line}: two columns are named {name!r}; rename one.")
        if name and not re.fullmatch(r"Unnamed: \d+", name):  # What pandas calls a column without a name.
            positions[name] = position
    if not positions:
        raise InputError(f"{path}, line {header.line}: the header has no names; name the columns.")
    first, last = min(positions.values()), max(positions.values())
    unnamed = [position for position in range(len(header.cells)) if position not in positions.values()]
    for line, cells in body:
        if len(cells) <= last or any(cells[len(header.cells) :]):
            raise InputError(
                f"{path}, line {line}: the row has {len(cells)} cell(s) but the header on line {header.line} "
                f"has {len(header.cells)}; look for a cut-off row, a missing name or a stray separator."
            )
        for position in unnamed:
            cell = cells[position] if position < len(cells) else ""
            if cell and not (position == first - 1 and (cell.isdigit() or not is_number(cell))):
                raise InputError(
                    f"{path}, line {line}: column {position + 1} holds {cell[:40]!r} but has no name on "
                    f"line {header.line}; name the column or delete it."
                )
    return positions


def has_decimal_commas(body: list[Row]) -> bool:
    sample = [cell for row in body[:SAMPLE_ROWS] for cell in row.cells]
    commas, points = (sum(proves_decimal_mark(cell, mark) for cell in sample) for mark in ",.")
    return commas > points


def assemble(path: Path, header: Row, body: list[Row]) -> Table:
    commas = has_decimal_commas(body)

    def column(position: int) -> Column:
        return Column(lambda: np.array([row.cells[position] for row in body], dtype=object), None, commas)

    columns = {name: column(position) for name, position in column_positions(path, header, body).items()}
    return Table(path, columns, np.array([row.line for row in body]))
