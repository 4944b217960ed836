"""From a user's array or DataFrame to the X of the layers below, with a message for whatever is wrong."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.kernels.domain import FIRST_INPUT, KNOWN_VARIANCE, ROW, STEP, Input

MOST_CATEGORIES = 200
# Squares, and sums of squares, must stay finite.
LARGEST_MAGNITUDE = 1e100


def is_frame(X: Any) -> bool:
    return "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame)


def require_finite(values: Array, what: str, column_names: list[str] | None = None) -> None:
    if not np.abs(values).max() < LARGEST_MAGNITUDE:
        row, *column = np.argwhere(~(np.abs(values) < LARGEST_MAGNITUDE))[0]
        value = values[row, *column]
        where = f"row {row}" + (f", column {column_names[column[0]] if column_names else column[0]}" if column else "")
        remedy = "rescale it" if np.isfinite(value) else "drop or fill that row"
        raise InputError(f"{what} has {'NaN' if np.isnan(value) else value} in {where}; {remedy}.")


def checked_array(values: Any, name: str, **options: Any) -> np.ndarray:
    from sklearn.utils import check_array

    if np.ma.is_masked(values):
        raise InputError(f"{name} is masked in row {np.argwhere(values.mask)[0, 0]}; drop or fill that row.")
    try:
        return check_array(values, ensure_all_finite=False, input_name=name, **options)
    except ValueError as error:
        raise InputError(f"{name} cannot be used: {error}") from None


def as_table(given: Any, name: str) -> Any:
    """A dict holds columns, or one row as a trial's params do; a list of dicts holds rows."""
    is_rows = type(given) is list and bool(given) and type(given[0]) is dict
    if type(given) is not dict and not is_rows:  # a sparse matrix may be a subclass
        return given
    import pandas as pd

    try:
        return pd.DataFrame(given if is_rows or any(map(np.ndim, given.values())) else [given])
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} cannot be used: {error}.") from None


def by_name(table: Any, wanted: list[str], name: str) -> Any:
    """A DataFrame's columns in the wanted order."""
    if missing := [column for column in wanted if column not in table.columns]:
        raise InputError(f"{name} has no column {missing[0]!r}; its columns are {', '.join(map(str, table.columns))}.")
    return table if list(table.columns) == wanted else table[wanted]


def _split(X: Any) -> tuple[list[str] | None, Array | list[Any]]:
    """The column names, if any; and a float matrix or, if some columns may be categories, a list of columns."""
    if is_frame(X):
        names = [str(name) for name in X.columns]
        if len(set(names)) < len(names):
            raise InputError(f"X has more than one column named {max(names, key=names.count)!r}.")
        if X.empty:
            raise InputError(f"X is empty: its shape is {X.shape}.")
        is_numeric = all(getattr(kind, "kind", "O") in "fiub" for kind in X.dtypes)
        columns = X.to_numpy(dtype=float, na_value=np.nan) if is_numeric else [X[name] for name in X.columns]
        return names if all(isinstance(name, str) for name in X.columns) else None, columns
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype == np.float64):
        X = checked_array(X, "X", dtype=None)
    return None, X.astype(float, copy=False) if X.dtype.kind in "fiub" else list(X.T)


def _as_number(cell: Any) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


def _numbers(column: Any, name: str) -> Array:
    if column.dtype.kind in "mM":
        raise InputError(f"Column {name} holds dates or durations; give it as a number, such as days since the start.")
    cells = column.to_numpy(dtype=object, na_value=np.nan) if hasattr(column, "to_numpy") else column
    try:
        return cells.astype(float)
    except ValueError:
        row = next(row for row, cell in enumerate(cells) if _as_number(cell) is None)
        raise InputError(f"X has {str(cells[row])!r} in row {row}, column {name}, where a number is needed.") from None


def _distinct(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """The distinct cells, and each row's index into them, which is −1 for a missing cell."""
    import pandas as pd

    codes, cells = pd.factorize(column)
    return np.asarray(cells), codes


def _labels(column: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    cells, codes = _distinct(column)
    if codes.min() < 0:
        raise InputError(f"X has NaN in row {codes.argmin()}, column {name}; drop or fill that row.")
    return cells.astype(str), codes


def _is_categorical(column: Any) -> bool:
    """Text, unless it is mostly numbers: then the rest are mistyped cells, not categories."""
    if column.dtype.name == "category" or column.dtype.kind not in "OUST":
        return bool(column.dtype.name == "category")
    if not any(isinstance(cell, str) for cell in column):
        return False
    cells, codes = _distinct(column)
    is_word = [isinstance(cell, str) and _as_number(cell.replace(",", ".")) is None for cell in cells]
    return bool(2 * np.array([*is_word, False])[codes].sum() > len(column))


def _commonest_first(each: Input, X: Array, inputs: list[Input]) -> Input:
    """Reorders its columns of X too. Ties go by the numeric inputs, so that a fit does not depend on the labels."""
    numbers, indicators = X[:, [other.column for other in inputs if not other.categories]], X[:, each.columns]
    places = ((numbers - numbers.min(axis=0)) / (np.ptp(numbers, axis=0) + 1e-300)) @ np.sqrt(
        2 + np.arange(numbers.shape[1])
    )
    order = np.lexsort((np.round(places @ indicators, 6), -indicators.sum(axis=0)))
    X[:, each.columns] = indicators[:, order]
    return Input(each.name, each.column, categories=tuple(each.categories[at] for at in order))


@dataclass(frozen=True)
class Encoder:
    inputs: tuple[Input, ...]
    has_names: bool

    @cached_property
    def _names(self) -> list[str]:
        return [each.name for each in self.inputs]

    @cached_property
    def _column_names(self) -> list[str]:
        return [each.name for each in self.inputs for _ in each.columns]

    @cached_property
    def _has_categories(self) -> bool:
        return any(each.categories for each in self.inputs)

    def blank(self, rows: int) -> Array:
        """Encoded rows of the first source, whose inputs are yet to be set."""
        out = np.zeros((rows, FIRST_INPUT + len(self._column_names)))
        out[:, KNOWN_VARIANCE] = np.nan
        if rows > 1:
            out[:, ROW] = out[:, STEP] = np.arange(rows)
        return out

    @classmethod
    def learn(cls, X: Any) -> tuple["Encoder", Array]:
        names, columns = _split(as_table(X, "X"))
        count = len(columns) if isinstance(columns, list) else columns.shape[1]
        inputs, at = [], FIRST_INPUT
        for index, name in enumerate(names or [f"x{index}" for index in range(count)]):
            categories: tuple[str, ...] = ()
            if isinstance(columns, list) and _is_categorical(columns[index]):
                categories = tuple(np.unique(_labels(columns[index], name)[0]).tolist())
                if len(categories) > MOST_CATEGORIES:
                    raise InputError(
                        f"Column {name} has {len(categories):,} different labels and the limit is "
                        f"{MOST_CATEGORIES}; if it names the rows, leave it out of the inputs."
                    )
            inputs.append(Input(name, at, categories=categories))
            at += len(categories) or 1
        encoded = cls(tuple(inputs), names is not None)._fill(columns)
        inputs = [_commonest_first(each, encoded, inputs) if each.categories else each for each in inputs]
        low, high = encoded.min(axis=0).tolist(), encoded.max(axis=0).tolist()
        ranged = (Input(e.name, e.column, low[e.column], high[e.column], e.categories) for e in inputs)
        return cls(tuple(ranged), names is not None), encoded

    def encode(self, X: Any, owner: str = "the model") -> Array:
        """Columns are matched by name where both sides have names, and otherwise by position."""
        if type(X) is not np.ndarray:
            is_a_row = self.has_names and hasattr(X, "to_frame") and X.index.is_unique and self._names[0] in X.index
            X = as_table(X.to_dict() if is_a_row else X, "X")
            X = by_name(X, self._names, "X") if self.has_names and is_frame(X) else X
        columns = _split(X)[1]
        count = len(columns) if isinstance(columns, list) else columns.shape[1]
        if count != len(self.inputs):
            raise InputError(f"X has {count} features, but {owner} is expecting {len(self.inputs)} features as input.")
        return self._fill(columns)

    def _fill(self, columns: Array | list[Any]) -> Array:
        rows = len(columns[0]) if isinstance(columns, list) else len(columns)
        out = self.blank(rows)
        if isinstance(columns, list) or self._has_categories:
            for each, column in zip(self.inputs, columns if isinstance(columns, list) else columns.T, strict=True):
                if each.categories:
                    out[np.arange(rows), each.column + _codes(each, column)] = 1.0
                else:
                    out[:, each.column] = _numbers(column, each.name)
            columns = out[:, FIRST_INPUT:]
        else:
            out[:, FIRST_INPUT:] = columns
        require_finite(columns, "X", self._column_names)
        return out

    def decode(self, X: Array) -> Any:
        """Encoded rows as a DataFrame of the user's inputs."""
        import pandas as pd

        return pd.DataFrame(
            {
                each.name: np.array(each.categories, dtype=object)[X[:, each.columns].argmax(axis=1)]
                if each.categories
                else X[:, each.column]
                for each in self.inputs
            }
        )


def _codes(each: Input, column: Any) -> np.ndarray:
    (labels, rows), categories = _labels(column, each.name), np.array(each.categories)
    if column.dtype.kind == "f":  # whole-number categories come back from most tools as floats
        labels = np.where(np.isin(labels, categories), labels, [label.removesuffix(".0") for label in labels])
    order = np.argsort(categories)
    codes = order[np.minimum(np.searchsorted(categories[order], labels), len(categories) - 1)]
    if (unseen := categories[codes] != labels).any():
        row = int(unseen[rows].argmax())
        raise InputError(
            f"X has {str(labels[rows[row]])!r} in row {row}, column {each.name}, which the model has not seen; "
            f"it knows {', '.join(sorted(each.categories)[:12])}{', …' * (len(categories) > 12)}."
        )
    return codes[rows]
