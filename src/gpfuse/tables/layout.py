"""From rows of text to a table: which row is the header, which holds units, and which are runs.

The rules are the same for every format and every program. A row whose values cannot be put under their names with
certainty is refused, with its line.
"""

import re
from collections import Counter
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from gpfuse.errors import InputError
from gpfuse.tables.cells import (
    SPREADSHEET_ERROR,
    is_missing,
    is_number,
    proves_decimal_mark,
    quoted,
    resembles_time,
    resembles_unit,
    tidy,
)
from gpfuse.tables.table import Column, Table, line_list, log

# The layout is decided by this many rows from the top.
SAMPLE_ROWS = 500

COMMENT_MARKS = ("#", "%")
_END_OF_HEADER = re.compile(r"\W*+end[ _]of[ _]header\W*+", re.IGNORECASE)
_REMARKS = re.compile(r"(?:comment|note|remark)s?", re.IGNORECASE)
_LINKING_WORDS = {"and", "for", "from", "of", "the", "versus", "vs", "with"}
_PANDAS_NO_NAME = re.compile(r"Unnamed: \d+")


class Row(NamedTuple):
    """One line of a file, or one row of a sheet."""

    line: int
    cells: list[str]  # Stripped, and not all empty.

    @property
    def filled(self) -> set[int]:
        """The positions of the cells that are not blank."""
        return {position for position, cell in enumerate(self.cells) if cell}

    @property
    def is_comment(self) -> bool:
        """Whether the row starts with a comment mark, as a header or a label may do too."""
        return self.cells[0].startswith(COMMENT_MARKS) and not SPREADSHEET_ERROR.fullmatch(self.cells[0])

    @property
    def has_number(self) -> bool:
        return any(map(is_number, self.cells))


class Layout(NamedTuple):
    """A header, and the rows of values below it."""

    header: Row
    units: list[str]  # By position; empty if the file states none.
    body: list[Row]


def is_rule(text: str) -> bool:
    """Whether the text is a line drawn with dashes or equals signs."""
    return ("---" in text or "===" in text) and not text.strip("-=+|: \t")


def typical_rows(rows: list[Row]) -> list[Row]:
    """Rows that are surely data: the later half of those of the length that holds the most numbers."""
    rows = [row for row in rows if not row.is_comment] or rows
    rows = [row for row in rows if row.has_number] or rows
    votes = Counter(len(row.cells) for row in reversed(rows) for cell in row.cells if is_number(cell))
    votes = votes or Counter(len(row.cells) for row in rows)
    length = max(votes, key=votes.__getitem__, default=0)
    rows = [row for row in rows if len(row.cells) == length]
    return rows[len(rows) // 2 :]


class _Shape:
    """What the data in a file look like, to hold each row against."""

    def __init__(self, rows: list[Row]) -> None:
        typical = typical_rows(rows)
        used = set().union(*(row.filled for row in typical))
        counts = Counter(at for row in typical for at, cell in enumerate(row.cells) if is_number(cell))
        self.length = len(typical[0].cells) if typical else 0
        self.width = median_low([len(row.filled) for row in typical] or [0])
        self.numeric = {at for at, count in counts.items() if 2 * count >= len(typical)}
        self._need_names = used - {min(used, default=0)}  # The first column may be an index, which has no name.

    def is_wide(self, row: Row) -> bool:
        return 2 * len(row.filled) > self.width or (self.width == 2 and row.filled == self._need_names)

    def is_data(self, row: Row) -> bool:
        cells = [row.cells[at] for at in row.filled & self.numeric if not is_missing(row.cells[at])]
        return bool(cells) and all(map(is_number, cells)) and self.is_wide(row) and not row.is_comment

    def could_be_names(self, row: Row) -> bool:
        return self.is_wide(row) and row.filled >= self._need_names and not row.has_number


def find_header(rows: list[Row]) -> int | None:
    """The index of the header row. It lies above the first row of numbers, so that none of those is lost."""
    rows = rows[:SAMPLE_ROWS]
    start = _end_of_preamble(rows)
    shape = _Shape(rows[start:])
    first_data = next((at for at in range(start, len(rows)) if shape.is_data(rows[at])), None)
    above = [at for at in range(start, len(rows) if first_data is None else first_data) if not _is_setting(rows[at])]
    plain = [at for at in above if not rows[at].is_comment and shape.could_be_names(rows[at])]
    plain = [at for at in plain if at == above[-1] or not _is_title(rows[at])]
    if plain and first_data is None:
        return plain[0]
    exact = [at for at in plain if len(rows[at].cells) == shape.length]
    commented = _commented_header(rows, above, shape)
    if commented is not None and not exact:
        fits = len(rows[commented].cells) == shape.length
        is_nearest = all(at < commented for at in above if not rows[at].is_comment and shape.is_wide(rows[at]))
        if is_nearest and (fits or not plain):
            return commented
    if plain:
        # Titles can be as wide as the table: take the top of the last run of lines that could be names.
        lines = {rows[at].line for at in exact or plain}
        top = max(at for at in exact or plain if rows[at].line - 1 not in lines)
        has_names_above = top - 1 in above and len(rows[top - 1].filled) >= shape.width
        return top - 1 if has_names_above and _holds_only_units(rows[top]) else top
    # The header has a gap, or numbers for names.
    wide = [at for at in above if shape.is_wide(rows[at]) and not rows[at].is_comment]
    return max(wide, key=lambda at: min(len(rows[at].filled), shape.width), default=None)


def _end_of_preamble(rows: list[Row]) -> int:
    """The index of the row after a mark such as ***End_of_Header***, above which even numbers are not data."""
    start = 0
    for index, row in enumerate(rows):
        if _END_OF_HEADER.fullmatch(row.cells[0]):
            start = index + 1
        elif not row.cells[0] or is_number(row.cells[0]):
            break
    return start


def _is_setting(row: Row) -> bool:
    """Whether the row is a line such as `# Cells : 400` or `Mach = 0.3`."""
    return ":" in row.cells or "=" in row.cells or (row.is_comment and row.cells[0].endswith(":"))


def _commented_header(rows: list[Row], above: list[int], shape: _Shape) -> int | None:
    """The comment nearest to the data, but for units and remarks, even if it does not fit them.

    One further up would fit only by chance, and its words would then be taken for names.
    """
    comments = [at for at in above if rows[at].is_comment and len(rows[at].filled) >= min(2, shape.length)]
    fitting = [at for at in comments if len(rows[at].cells) == shape.length and not _is_prose(rows[at])]
    while fitting and len(rows[comments[-1]].cells) != shape.length and _is_prose(rows[comments[-1]]):
        comments.pop()
    if len(comments) > 1 and len(rows[comments[-2]].cells) == shape.length and _holds_only_units(rows[comments[-1]]):
        return comments[-2]
    return comments[-1] if comments else None


def _is_prose(row: Row) -> bool:
    """Whether the row reads like "first block", with words in lower case, and not like "Time U" or "x y"."""
    words = [word.strip(".,") for word in row.cells[1:] if not is_number(word)]
    return all(word.isalpha() and word.islower() for word in words) and len("".join(words)) >= 3 * len(words)


def _is_title(row: Row) -> bool:
    """Whether the row is a phrase such as "Lift of wing", which spaces split into as many cells as it has words."""
    return not _LINKING_WORDS.isdisjoint(row.cells[1:-1])


def _uncommented(row: Row) -> list[str]:
    """The cells without a leading comment mark. A lone %, or %wt, is a unit."""
    first = row.cells[0]
    if first.startswith(("#", "% ")):
        first = first[1:].strip()
    return [first, *row.cells[1:]]


def _holds_only_units(row: Row) -> bool:
    """Whether the row is units beyond doubt. Single letters such as m, t and V are names just as often."""
    cells = [cell for cell in _uncommented(row) if cell]
    return all(cell == "-" or resembles_unit(cell) for cell in cells) and any(
        len(cell) > 1 or not cell.isalpha() for cell in cells
    )


def _units_in(row: Row, below: list[Row]) -> list[str] | None:
    """The units, if the row below the header holds units and is not a run."""
    cells = _uncommented(row)
    if any(resembles_time(cell) or (is_number(cell) and cell != "1") for cell in cells) or not below:
        return None
    numeric = _Shape(below).numeric
    for at, cell in enumerate(cells):
        is_label = at not in numeric and any(other.cells[at : at + 1] == [cell] for other in below)
        if is_label and not is_missing(cell):
            return None
    stated = [cell for at, cell in enumerate(cells) if at in numeric and cell not in ("", "-", "1")]
    known = [cell for cell in stated if resembles_unit(cell)]
    if not stated:
        are_units = set(cells) - {""} == {"-"}
    else:
        # A short word may be a name, as cm is; brackets, a slash or a sign leave no doubt.
        is_half_known = 2 * len(known) >= len(stated) and any(len(cell) > 1 for cell in known)
        are_units = known == stated or is_half_known or not all(cell.isalnum() for cell in known)
    if not are_units:
        return None
    units = [cell[1:-1].strip() if cell[:1] + cell[-1:] in ("()", "[]") else cell for cell in cells]
    return ["" if at not in numeric or unit == "1" or is_missing(unit) else unit for at, unit in enumerate(units)]


def find_layout(path: Path, rows: list[Row]) -> Layout:
    """The header, the units and the rows of values, without titles, comments and repeats of the header."""
    if not rows:
        raise InputError(f"{path} is empty; give a table with a row of column names and rows of values.")
    index = find_header(rows)
    if index is None:
        raise InputError(f"{path} has no header; put a row with a name for each column above the values.")
    header, body = rows[index], rows[index + 1 :]
    repeats, units = [header.cells], None
    if body and (not body[0].is_comment or len(body[0].cells) == len(header.cells)):
        units = _units_in(body[0], body[1:SAMPLE_ROWS])
    if units is not None:
        repeats.append(body[0].cells)
    body = _without_comments(path, header, [row for row in body if row.cells not in repeats])

    # A percent sign may belong to the name, as in "% solids". It is a mark if the line above has it too.
    first = header.cells[0]
    if first.startswith("#") or (first.startswith("%") and index and rows[index - 1].cells[0].startswith("%")):
        header = Row(header.line, [first[1:].strip().strip('"') or first, *header.cells[1:]])
    return Layout(header, units or [], body)


def _without_comments(path: Path, header: Row, body: list[Row]) -> list[Row]:
    """The rows that are not comments. In a column of labels, a full row that starts with #3 is a run."""
    if not any(row.is_comment for row in body):
        return body
    first_cells = [row.cells[0] for row in body[:SAMPLE_ROWS] if not row.is_comment]
    starts_with_numbers = len(first_cells) > 1 and all(map(is_number, first_cells))
    kept, disabled = [], []
    for row in body:
        if not row.is_comment:
            kept.append(row)
            continue
        is_full = len(row.cells) == len(header.cells)
        if is_full and header.is_comment and row.cells[0] == header.cells[0] and not row.has_number:
            raise InputError(
                f"{path}, line {row.line}: the columns differ from those on line {header.line}; "
                "keep one table in a file."
            )
        is_run = is_full and row.has_number
        is_prose = row.cells[0][1:2] in ("", " ") or len(row.filled) == 1
        if is_run and starts_with_numbers:
            disabled.append(row.line)
        elif is_run or not (is_prose or starts_with_numbers):
            kept.append(row)
    if disabled:
        log.warning(f"{path}: left out the rows that start with a comment mark ({line_list(disabled)}).")
    return kept


def column_positions(path: Path, layout: Layout, names_are_whole: bool = False) -> dict[str, int]:
    """Where each named column is, once every row is known to line up with the header.

    `names_are_whole` says that the separator cannot occur inside a name, as a tab cannot.
    """
    header, _, body = layout
    if not body:
        raise InputError(f"{path} has no rows below its header on line {header.line}; add the values.")
    positions: dict[str, int] = {}
    unnamed = []
    for position, name in enumerate(map(tidy, header.cells)):
        if name in positions:
            raise InputError(f"{path}, line {header.line}: two columns are named {quoted(name)}; rename one.")
        if name and not _PANDAS_NO_NAME.fullmatch(name):
            positions[name] = position
        else:
            unnamed.append(position)
    if not positions:
        raise InputError(f"{path}, line {header.line}: the header has no names; name the columns.")

    index_position, last = min(positions.values()) - 1, max(positions.values())
    shortest = last if _last_is_optional(layout, last, names_are_whole) else last + 1
    for row in body:
        is_short = len(row.cells) < shortest and (row is body[-1] or not _has_no_results(row))
        if is_short or any(row.cells[len(header.cells) :]):
            raise InputError(
                f"{path}, line {row.line}: the row has {len(row.cells)} cell(s) but the header on line {header.line} "
                f"has {len(header.cells)}; look for a cut-off row, a missing name or a stray separator."
            )
        for position in unnamed:
            cell = row.cells[position] if position < len(row.cells) else ""
            is_index = position == index_position and (cell.isdigit() or not is_number(cell))
            if cell and not is_index:
                raise InputError(
                    f"{path}, line {row.line}: column {position + 1} holds {quoted(cell)} but has no name on "
                    f"line {header.line}; name the column or delete it."
                )
    return positions


def _last_is_optional(layout: Layout, last: int, names_are_whole: bool) -> bool:
    """Whether rows may end before the last column, which then holds a few remarks or nothing.

    A header with a name too many may instead have a name that was split, which shifts all the names after it.
    """
    header, _, body = layout
    cells = [row.cells[last] for row in body if len(row.cells) > last]
    if _REMARKS.fullmatch(header.cells[last]):
        return 2 * len(cells) <= len(body) and not any(map(is_number, cells))
    return names_are_whole and not cells and header.cells[0] not in COMMENT_MARKS


def _has_no_results(row: Row) -> bool:
    """Whether the row is a step with nothing to show yet, such as `0 N/A N/A`. No value of it can be misplaced."""
    return is_number(row.cells[0]) and any(row.cells[1:]) and all(map(is_missing, row.cells[1:]))


def has_decimal_commas(body: list[Row]) -> bool:
    """Whether more of the first rows' numbers have a decimal comma than a decimal point."""
    sample = [cell for row in body[:SAMPLE_ROWS] for cell in row.cells]
    commas, points = (sum(proves_decimal_mark(cell, mark) for cell in sample) for mark in ",.")
    return commas > points


def table_of(path: Path, layout: Layout, positions: dict[str, int], columns: list[Column], lines: np.ndarray) -> Table:
    """The table of these columns, one for each cell of the header, with their names and units."""
    for column, unit in zip(columns, layout.units, strict=False):
        column.stated_unit = unit
    index_position = min(positions.values()) - 1
    row_names = columns[index_position] if index_position >= 0 else None
    return Table(path, {name: columns[position] for name, position in positions.items()}, lines, row_names)


def assemble(path: Path, layout: Layout, names_are_whole: bool = False) -> Table:
    """The table of the layout's rows. See `column_positions` for `names_are_whole`."""
    positions = column_positions(path, layout, names_are_whole)
    commas = has_decimal_commas(layout.body)

    def column(position: int) -> Column:
        def load_cells() -> np.ndarray:
            cells = [row.cells[position] if position < len(row.cells) else "" for row in layout.body]
            return np.array(cells, dtype=object)

        return Column(load_cells, file_has_decimal_commas=commas)

    columns = [column(position) for position in range(len(layout.header.cells))]
    return table_of(path, layout, positions, columns, np.array([row.line for row in layout.body]))
