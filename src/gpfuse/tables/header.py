"""Telling the header from the titles above it and the data below it."""

from collections import Counter
from statistics import median_low
from typing import NamedTuple

from gpfuse.tables.cells import SPREADSHEET_ERROR, is_missing, is_number

SAMPLE_ROWS = 500


class Row(NamedTuple):
    line: int
    cells: list[str]  # Stripped, and not all empty.

    @property
    def filled(self) -> set[int]:
        return {position for position, cell in enumerate(self.cells) if cell}

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#") and not SPREADSHEET_ERROR.fullmatch(self.cells[0])


def find_header(rows: list[Row]) -> int | None:
    """The index of the header row. It lies above the first row of numbers, so none of those is lost."""
    rows = rows[:SAMPLE_ROWS]
    body = _likely_data(rows)
    used = set().union(*(row.filled for row in body))
    width = median_low([len(row.filled) for row in body] or [0])
    counts = Counter(at for row in body for at, cell in enumerate(row.cells) if is_number(cell))
    numeric = {at for at, count in counts.items() if 2 * count >= len(body)}

    def is_wide(row: Row) -> bool:
        return 2 * len(row.filled) > width or (width == 2 and row.filled == used - {min(used)})

    def is_data(row: Row) -> bool:
        cells = [row.cells[at] for at in row.filled & numeric if not is_missing(row.cells[at])]
        return bool(cells) and all(map(is_number, cells)) and is_wide(row) and not row.is_comment

    def names_the_columns(row: Row) -> bool:
        # The first column may be an index, which has no name.
        return is_wide(row) and row.filled >= used - {min(used)} and not any(map(is_number, row.cells))

    first_data = next((index for index, row in enumerate(rows) if is_data(row)), None)
    above = range(len(rows) if first_data is None else first_data)
    candidates = [index for index in above if names_the_columns(rows[index])]
    plain = [index for index in candidates if not rows[index].is_comment]
    if plain and first_data is not None:
        # Titles can be as wide as the table: take the top of the last run of lines that could be names.
        exact = [index for index in plain if len(rows[index].cells) == len(body[-1].cells)] or plain
        lines = {rows[index].line for index in exact}
        return max(index for index in exact if rows[index].line - 1 not in lines)
    if candidates:
        return plain[0] if plain else candidates[-1]
    # A header with a gap, or with numbers for names.
    wide = [index for index in above if is_wide(rows[index])]
    return max(wide, key=lambda index: min(len(rows[index].filled), width), default=None)


def _likely_data(rows: list[Row]) -> list[Row]:
    """The later half of the rows of the length that holds the most numbers."""
    rows = [row for row in rows if not row.is_comment] or rows
    rows = [row for row in rows if any(map(is_number, row.cells))] or rows
    votes = Counter(len(row.cells) for row in reversed(rows) for cell in row.cells if is_number(cell))
    votes = votes or Counter(len(row.cells) for row in rows)
    length = max(votes, key=votes.__getitem__, default=0)
    rows = [row for row in rows if len(row.cells) == length]
    return rows[len(rows) // 2 :]
