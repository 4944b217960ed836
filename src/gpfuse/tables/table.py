"""A user's table: its columns, read as numbers, labels or times, and the messages about their cells."""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from gpfuse.data.times import ISO_TIME
from gpfuse.errors import InputError
from gpfuse.tables.cells import (
    is_missing,
    proves_decimal_mark,
    quoted,
    resembles_number,
    resembles_time,
    spelling_key,
    tidy,
    to_number,
    without_percent,
)

log = logging.getLogger("gpfuse.tables")

# A message stays readable with this many.
_LISTED_LINES = 10
_LISTED_NAMES = 60
# So many distinct cells tell dates from other text.
_SAMPLE_CELLS = 200


def line_list(lines: Iterable[int]) -> str:
    """Line numbers for a message, as in "line 4, 25"."""
    numbers = [str(line) for line in lines]
    if len(numbers) > _LISTED_LINES:
        numbers[_LISTED_LINES:] = ["…"]
    return "line " + ", ".join(numbers)


def name_list(names: Iterable[str]) -> str:
    """Names for a message, each in quotation marks."""
    shown = [quoted(name) for name in names]
    if len(shown) > _LISTED_NAMES:
        shown[_LISTED_NAMES:] = ["…"]
    return ", ".join(shown)


@dataclass
class Column:
    """The cells of one column. All its rows are judged together, so that every selection of them is read alike."""

    load_cells: Callable[[], np.ndarray]  # Deferred, as a clean number column seldom needs its text.
    parsed: np.ndarray | None = None  # Given if every cell is a finite number or blank (NaN).
    file_has_decimal_commas: bool = False
    stated_unit: str = ""

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct cells, and each row's index into them."""
        codes, cells = pd.factorize(self.load_cells())
        return cells, codes

    def cell(self, row: int) -> str:
        """The text of one cell, without padding."""
        cells, codes = self.distinct
        return cells[codes[row]].strip()

    def only(self, mask: np.ndarray) -> "Column":
        """A column of these rows alone, which is judged afresh."""
        parsed = None if self.parsed is None else self.parsed[mask]
        return replace(self, load_cells=lambda: self.load_cells()[mask], parsed=parsed)

    @cached_property
    def has_percentages(self) -> bool:
        """Whether some cell is a number with a percent sign."""
        if self.parsed is not None:
            return False
        return any("%" in cell and not math.isnan(to_number(without_percent(cell))) for cell in self.distinct[0])

    @cached_property
    def numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's value, NaN where there is none or it is ambiguous, and whether its cell is empty."""
        if self.parsed is not None:
            return self.parsed, np.isnan(self.parsed)
        cells, codes = self.distinct
        values = np.array([to_number(without_percent(cell)) for cell in cells], dtype=float)
        mark = self._doubtful_mark()
        values[np.isinf(values) | [mark in cell for cell in cells]] = np.nan
        if self.has_percentages:  # Among percentages, a bare 0.5 may be half or a two-hundredth.
            values[(values != 0) & ["%" not in cell for cell in cells]] = np.nan
        is_empty = np.array([is_missing(cell) for cell in cells], dtype=bool)
        return values[codes], is_empty[codes]

    def _doubtful_mark(self) -> str:
        """The point or the comma, whichever is not known to be the decimal mark."""
        cells = self.distinct[0]
        if any(proves_decimal_mark(cell, ".") for cell in cells):
            return ","
        has_commas = self.file_has_decimal_commas or any(proves_decimal_mark(cell, ",") for cell in cells)
        return "." if has_commas else ","

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's label, in the commonest of the spellings that differ only in case or padding."""
        cells, codes = self.distinct
        spellings = pd.Series([tidy(cell) for cell in cells], dtype=object)
        counts = pd.Series(np.bincount(codes)).groupby(spellings, sort=False).sum()
        commonest: dict[str, str] = {}
        for spelling in counts.sort_values(ascending=False, kind="stable").index:
            commonest.setdefault(spelling_key(spelling), spelling)
        return np.array([commonest[spelling_key(spelling)] for spelling in spellings], dtype=object)[codes]

    @cached_property
    def is_text(self) -> bool:
        """Whether words outnumber numbers."""
        if self.parsed is not None:
            return False
        cells, codes = self.distinct
        numeric = np.array([resembles_number(cell) for cell in cells])
        words = ~numeric & ~np.array([is_missing(cell) for cell in cells])
        # Distinct values vote too, so that a mostly "failed" output is still a number column.
        return bool(words[codes].sum() > numeric[codes].sum() and words.sum() > numeric.sum())

    @cached_property
    def is_time(self) -> bool:
        """Whether most of the cells were meant as dates or times."""
        if self.parsed is not None:
            return False
        sample = [cell for cell in self.distinct[0][:_SAMPLE_CELLS] if not is_missing(cell)]
        return 2 * sum(map(resembles_time, sample)) > len(sample)


@dataclass(eq=False)
class Table:
    """Named columns, as `read_table` returns them.

    A method that takes a column's name matches it as `find` does, and raises `InputError` with the line and the
    column of the first cell that it cannot use.

    Attributes
    ----------
    path : the file.
    lines : each row's line in the file, or its row in the sheet, counted from 1.
    names : the names of the columns, in the file's order.
    units : the unit of each column that has one, from a row of units or from percent signs.
    """

    path: Path
    columns: dict[str, Column] = field(repr=False)
    lines: np.ndarray = field(repr=False)
    row_names: Column | None = field(default=None, repr=False)  # A leading index, which has no name in the header.
    selected: np.ndarray | slice = field(default_factory=lambda: slice(None), repr=False)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    @property
    def units(self) -> dict[str, str]:
        return {name: unit for name in self.columns if (unit := self.unit(name))}

    def unit(self, name: str) -> str:
        """The column's unit, or an empty string."""
        column = self._column(name)
        return "%" if column.has_percentages and not column.is_text else column.stated_unit

    def find(self, name: str) -> str:
        """The header that matches exactly, or else but for letter case, padding and a leading comment mark."""
        matches = self._matches(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                f"{self.path} has more than one column like {name!r}; rename them or use one of {name_list(matches)}."
            )
        raise InputError(f"{self.path} has no column {name!r}; add it, or use one of {name_list(self.columns)}.")

    def has(self, name: str) -> bool:
        """Whether some header matches the name."""
        return bool(self._matches(name))

    def _matches(self, name: str) -> list[str]:
        if name.strip() in self.columns:
            return [name.strip()]
        key = spelling_key(name)
        matches = [header for header, own in self._keys.items() if own == key]
        if not matches and self.columns:
            first = next(iter(self.columns))
            if key.lstrip("#% ") == self._keys[first].lstrip("#% ") != "":
                return [first]
        return matches

    @cached_property
    def _keys(self) -> dict[str, str]:
        return {header: spelling_key(header) for header in self.columns}

    def _column(self, name: str) -> Column:
        return self.columns[self.find(name)]

    def renamed(self, new_names: dict[str, str]) -> "Table":
        """The table with other names. Old names that it lacks are passed over, so one mapping serves several files."""
        new_names = {self.find(old): new for old, new in new_names.items() if self.has(old)}
        columns = {new_names.get(name, name): column for name, column in self.columns.items()}
        if len(columns) < len(self.columns):
            raise InputError(f"Renaming would give two columns of {self.path} the same name.")
        return replace(self, columns=columns)

    def select(self, mask: np.ndarray) -> "Table":
        """The rows where the boolean mask holds."""
        return replace(self, lines=self.lines[mask], selected=self._positions()[mask])

    def _positions(self) -> np.ndarray:
        """Where each row is in the columns."""
        return np.arange(len(self)) if isinstance(self.selected, slice) else self.selected

    def is_text(self, name: str) -> bool:
        """Whether the column holds words. A number column with mistyped cells does not."""
        return self._column(name).is_text

    def is_time(self, name: str) -> bool:
        """Whether the column holds dates or times, whether or not `times` accepts their notation."""
        return self._column(name).is_time

    def varies(self, name: str) -> bool:
        """Whether the column's cells differ anywhere in the file."""
        column = self._column(name)
        return len(column.distinct[0] if column.parsed is None else pd.unique(column.parsed)) > 1

    def cells(self, name: str) -> np.ndarray:
        """The column's text as it stands in the file. Nothing is refused."""
        cells, codes = self._column(name).distinct
        return cells[codes[self.selected]]

    def numbers(self, name: str, allow_empty: bool = False) -> np.ndarray:
        """The column as finite float64, with NaN for empty cells if they are allowed. 12% is 12."""
        column = self._column(name)
        values, is_empty = column.numbers
        values = values[self.selected].copy()
        unusable = np.isnan(values)
        if allow_empty:
            unusable &= ~is_empty[self.selected]
        if unusable.any():
            row = int(unusable.argmax())
            self._refuse(name, row, _why_not_a_number(column, self._positions()[row]))
        return values

    def labels(self, name: str) -> np.ndarray:
        """The column as stripped strings, each label in its commonest spelling."""
        labels = self._column(name).labels[self.selected].copy()
        is_empty = labels == ""
        if is_empty.any():
            self._refuse(name, int(is_empty.argmax()), "the cell is empty; fill in a label or delete the row")
        return labels

    def times(self, name: str) -> pd.DatetimeIndex:
        """The column's ISO 8601 dates or times. If they have zones, the result is in UTC."""
        codes, cells = pd.factorize(self.cells(name))
        matches = [ISO_TIME.fullmatch(cell.strip()) for cell in cells]
        texts = [match[0] if match else "" for match in matches]
        times = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")[codes]
        if times.hasnans:
            row = int(times.isna().argmax())
            self._refuse(name, row, _why_not_a_time(cells[codes[row]].strip()))
        has_zone = np.array([bool(match and match["zone"]) for match in matches])[codes]
        if has_zone.any() != has_zone.all():
            row = int(np.argmax(has_zone != has_zone[0]))
            self._refuse(name, row, "some times have a zone and some have none; give it for all or for none")
        return times if has_zone.any() else times.tz_localize(None)

    def _refuse(self, name: str, row: int, problem: str) -> NoReturn:
        raise InputError(f"{self.path}, line {self.lines[row]}, column {quoted(self.find(name))}: {problem}.")


def _why_not_a_number(column: Column, row: int) -> str:
    cell = column.cell(row)
    if is_missing(cell):
        mark = f" ({quoted(cell)})" if cell else ""
        return f"the cell is empty{mark}; fill in a number or delete the row"
    if math.isfinite(to_number(without_percent(cell))):
        if column.has_percentages and "%" not in cell:
            return f"{quoted(cell)} is ambiguous among percentages; write the percent sign in every cell or in none"
        mark = "comma" if "," in cell else "point"
        return (
            f"{quoted(cell)} is ambiguous, as its {mark} may not be the decimal mark; "
            "write all numbers with decimal points and no thousands separators"
        )
    problem = f"{quoted(cell)} is not a finite number; write a plain one such as -1234.5"
    if row == 0 and not any(map(str.isdigit, cell)):
        return problem + ", or if the row holds units, put them in brackets"
    return problem


def _why_not_a_time(cell: str) -> str:
    if is_missing(cell):
        return "the cell is empty; fill in a date or delete the row"
    is_other_notation = resembles_time(cell) and not ISO_TIME.fullmatch(cell)
    problem = "is not an ISO date, and other notations can be ambiguous" if is_other_notation else "is not a valid date"
    return f"{quoted(cell)} {problem}; write year-month-day, as in 2024-01-31 or 2024-01-31T14:30"
