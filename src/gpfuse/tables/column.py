"""A whole column, read as numbers or as labels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gpfuse.tables.cells import NUMBER_LIKE, is_missing, proves_decimal_mark, spelling_key, tidy, to_number


@dataclass
class Column:
    """Judges all rows of the file, so that every selection of them is read alike."""

    load_cells: Callable[[], np.ndarray]  # Deferred: a clean number column seldom needs its text.
    parsed: np.ndarray | None = None  # Given if every cell is a finite number or blank (NaN).
    file_has_decimal_commas: bool = False

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct cells, and each row's index into them."""
        codes, cells = pd.factorize(self.load_cells())
        return cells, codes

    def cell(self, row: int) -> str:
        cells, codes = self._distinct
        return cells[codes[row]].strip()

    @cached_property
    def numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's value, NaN where there is none, and whether its cell is empty."""
        if self.parsed is not None:
            return self.parsed, np.isnan(self.parsed)
        cells, codes = self._distinct
        doubtful = self._doubtful_mark(cells)
        values = np.array([np.nan if doubtful(cell) else to_number(cell) for cell in cells], dtype=float)
        values[np.isinf(values)] = np.nan
        return values[codes], np.array([is_missing(cell) for cell in cells], dtype=bool)[codes]

    def _doubtful_mark(self, cells: np.ndarray) -> Callable[[str], bool]:
        """A test for the cells whose point or comma is not known to be the decimal mark."""
        points, commas = (any(proves_decimal_mark(cell, mark) for cell in cells) for mark in ".,")
        mark = "." if not points and (commas or self.file_has_decimal_commas) else ","
        return lambda cell: mark in cell

    @cached_property
    def labels(self) -> np.ndarray:
        cells, codes = self._distinct
        spellings = pd.Series([tidy(cell) for cell in cells], dtype=object)
        counts = pd.Series(np.bincount(codes)).groupby(spellings, sort=False).sum()
        commonest: dict[str, str] = {}
        for spelling in counts.sort_values(ascending=False, kind="stable").index:
            commonest.setdefault(spelling_key(spelling), spelling)
        return np.array([commonest[spelling_key(spelling)] for spelling in spellings], dtype=object)[codes]

    @cached_property
    def is_text(self) -> bool:
        if self.parsed is not None:
            return False
        cells, codes = self._distinct
        numeric = np.array(
            [bool(NUMBER_LIKE.fullmatch(cell.strip())) or not np.isnan(to_number(cell)) for cell in cells]
        )
        words = ~numeric & ~np.array([is_missing(cell) for cell in cells])
        # Distinct values vote too, so that a mostly "failed" output is still a number column.
        return bool(words[codes].sum() > numeric[codes].sum() and words.sum() > numeric.sum())
