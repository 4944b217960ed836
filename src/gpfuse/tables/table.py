"""A user's table, and the messages about its cells."""

import math
from pathlib import Path
from typing import NoReturn

import numpy as np

from gpfuse.errors import InputError
from gpfuse.tables.cells import is_missing, spelling_key, to_number
from gpfuse.tables.column import Column


class Table:
    """Named columns. `lines` holds each row's 1-based line, or sheet row, in the file."""

    def __init__(
        self, path: Path, columns: dict[str, Column], lines: np.ndarray, rows: np.ndarray | None = None
    ) -> None:
        self.path = path
        self.names = list(columns)
        self.lines = lines
        self._columns = columns
        self._rows = np.arange(len(lines)) if rows is None else rows

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: str) -> str:
        """The header that matches exactly, or else but for letter case and padding."""
        matches = self._matches(name)
        if len(matches) == 1:
            return matches[0]
        problem = "more than one column like" if matches else "no column"
        remedy = "rename them or" if matches else "add it, or"
        choices = ", ".join(map(repr, matches or self.names))
        raise InputError(f"{self.path} has {problem} {name!r}; {remedy} use one of {choices}.")

    def _matches(self, name: str) -> list[str]:
        if name.strip() in self._columns:
            return [name.strip()]
        return [header for header in self.names if spelling_key(header) == spelling_key(name)]

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def renamed(self, new_names: dict[str, str]) -> "Table":
        """Old names that this table lacks are passed over, so that one mapping serves several files."""
        new_names = {self.find(old): new for old, new in new_names.items() if self.has(old)}
        columns = {new_names.get(name, name): column for name, column in self._columns.items()}
        if len(columns) < len(self._columns):
            raise InputError(f"Renaming would give two columns of {self.path} the same name.")
        return Table(self.path, columns, self.lines, self._rows)

    def numbers(self, name: str, allow_empty: bool = False) -> np.ndarray:
        """The column as finite float64, with NaN for empty cells if they are allowed."""
        column = self._columns[self.find(name)]
        values, empty = (array[self._rows] for array in column.numbers)
        unusable = np.isnan(values) & ~(empty & allow_empty)
        if unusable.any():
            row = int(unusable.argmax())
            self._refuse(name, row, _why_not_a_number(column.cell(self._rows[row]), self._rows[row] == 0))
        return values

    def labels(self, name: str) -> np.ndarray:
        """The column as stripped strings, each label in its commonest spelling."""
        labels = self._columns[self.find(name)].labels[self._rows]
        empty = labels == ""
        if empty.any():
            self._refuse(name, int(empty.argmax()), "the cell is empty; fill in a label or delete the row")
        return labels

    def is_text(self, name: str) -> bool:
        """Whether the column holds labels. A number column with mistyped cells does not."""
        return self._columns[self.find(name)].is_text

    def select(self, mask: np.ndarray) -> "Table":
        """The rows where the boolean mask holds."""
        return Table(self.path, self._columns, self.lines[mask], self._rows[mask])

    def _refuse(self, name: str, row: int, problem: str) -> NoReturn:
        raise InputError(f"{self.path}, line {self.lines[row]}, column {self.find(name)!r}: {problem}.")


def _why_not_a_number(cell: str, below_header: bool) -> str:
    shown = repr(cell if len(cell) <= 40 else cell[:40] + "...")
    if is_missing(cell):
        return f"the cell is empty{f' ({shown})' if cell else ''}; fill in a number or delete the row"
    if math.isfinite(to_number(cell)):
        mark = "comma" if "," in cell else "point"
        return (
            f"{shown} is ambiguous, as its {mark} may not be the decimal mark; "
            "write all numbers with decimal points and no thousands separators"
        )
    hint = ", or delete the row if it holds units" if below_header and not any(map(str.isdigit, cell)) else ""
    return f"{shown} is not a finite number; write a plain one such as -1234.5{hint}"
