"""From a user's array or DataFrame to the X of the layers below, with a message for whatever is wrong."""

import datetime
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpfuse import times
from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators.frames import as_table, by_name, is_frame
from gpfuse.kernels.domain import FIRST_INPUT, KNOWN_VARIANCE, ROW, STEP, Input

MOST_CATEGORIES = 200
# Squares, and sums of squares, must stay finite.
LARGEST_MAGNITUDE = 1e100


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
    if column.dtype.kind in "mM" or _mostly(column, _is_date_or_duration):
        raise InputError(
            f"Column {name} holds dates or durations, where numbers are needed; give it in days or seconds."
        )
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


def _mostly(column: Any, holds: Callable[[Any], bool]) -> bool:
    """Whether a column of text or objects has this property in most of its cells. The rest are then mistyped."""
    if column.dtype.kind not in "OUST":
        return False
    try:
        cells, codes = _distinct(column)
    except TypeError:  # a cell that cannot be hashed is refused once it is read as a number
        return False
    votes = np.array([*map(holds, cells), False])  # a missing cell has the code −1
    return bool(2 * votes[codes].sum() > len(column))


def _is_word(cell: Any) -> bool:
    return isinstance(cell, str) and _as_number(cell.replace(",", ".")) is None


def _is_date_or_duration(cell: Any) -> bool:
    return isinstance(cell, datetime.date | datetime.time | datetime.timedelta)


def _is_categorical(column: Any) -> bool:
    return column.dtype.name == "category" or _mostly(column, _is_word)


def _is_time_axis(column: Any, name: str) -> bool:
    if column.dtype.name == "category":
        return False
    if _mostly(column, times.is_ambiguous_date):
        raise InputError(
            f"Column {name} holds dates in which the day or the month may come first; write them as 2024-01-31, "
            "or convert them with pandas.to_datetime."
        )
    return column.dtype.kind == "M" or _mostly(column, times.is_time)


def _days(column: Any, name: str) -> Array:
    days = times.to_days(column)
    if np.isnan(days).any():
        row = int(np.isnan(days).argmax())
        cell = np.asarray(column, dtype=object)[row]
        raise InputError(f"X has {str(cell)!r} in row {row}, column {name}, where a date such as 2024-01-31 is needed.")
    return days


def _decoded(each: Input, X: Array) -> np.ndarray:
    if each.categories:
        return np.array(each.categories, dtype=object)[X[:, each.columns].argmax(axis=1)]
    return times.from_days(X[:, each.column]) if each.is_time else X[:, each.column]


def _commonest_first(each: Input, X: Array, inputs: list[Input]) -> Input:
    """Reorders its columns of X too. Ties go by the numeric inputs, so that a fit does not depend on the labels."""
    numbers, indicators = X[:, [other.column for other in inputs if not other.categories]], X[:, each.columns]
    places = ((numbers - numbers.min(axis=0)) / (np.ptp(numbers, axis=0) + 1e-300)) @ np.sqrt(
        2 + np.arange(numbers.shape[1])
    )
    order = np.lexsort((np.round(places @ indicators, 6), -indicators.sum(axis=0)))
    X[:, each.columns] = indicators[:, order]
    return replace(each, categories=tuple(each.categories[at] for at in order))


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
    def _has_only_numbers(self) -> bool:
        return not any(each.categories or each.is_time for each in self.inputs)

    def blank(self, rows: int) -> Array:
        """Encoded rows of the first source, whose inputs are yet to be set."""
        out = np.zeros((rows, FIRST_INPUT + len(self._column_names)))
        out[:, KNOWN_VARIANCE] = np.nan
        if rows > 1:
            out[:, ROW] = out[:, STEP] = np.arange(rows)
        return out

    @classmethod
    def learn(cls, X: Any, units: Mapping[str, str] | None = None) -> tuple["Encoder", Array]:
        names, columns = _split(as_table(X, "X"))
        count = len(columns) if isinstance(columns, list) else columns.shape[1]
        inputs, at = [], FIRST_INPUT
        for index, name in enumerate(names or [f"x{index}" for index in range(count)]):
            categories: tuple[str, ...] = ()
            is_time = isinstance(columns, list) and _is_time_axis(columns[index], name)
            if isinstance(columns, list) and not is_time and _is_categorical(columns[index]):
                categories = tuple(np.unique(_labels(columns[index], name)[0]).tolist())
                if len(categories) > MOST_CATEGORIES:
                    raise InputError(
                        f"Column {name} has {len(categories):,} different labels and the limit is "
                        f"{MOST_CATEGORIES}; if it names the rows, leave it out of the inputs."
                    )
            inputs.append(Input(name, at, categories=categories, is_time=is_time, unit=(units or {}).get(name, "")))
            at += len(categories) or 1
        encoded = cls(tuple(inputs), names is not None)._fill(columns)
        inputs = [_commonest_first(each, encoded, inputs) if each.categories else each for each in inputs]
        low, high = encoded.min(axis=0).tolist(), encoded.max(axis=0).tolist()
        ranged = (replace(each, low=low[each.column], high=high[each.column]) for each in inputs)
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
        if isinstance(columns, list) or not self._has_only_numbers:
            for each, column in zip(self.inputs, columns if isinstance(columns, list) else columns.T, strict=True):
                if each.categories:
                    out[np.arange(rows), each.column + _codes(each, column)] = 1.0
                elif each.is_time:
                    out[:, each.column] = _days(column, each.name)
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

        return pd.DataFrame({each.name: _decoded(each, X) for each in self.inputs})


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
