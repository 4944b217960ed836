"""From a user's array or DataFrame to the matrix X of the other layers, with a message for whatever is wrong."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import times
from gpfuse.data.frames import as_table, by_name, is_frame
from gpfuse.data.inputs import Input
from gpfuse.errors import InputError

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


def _labels(column: Any, name: str, is_none_a_label: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The distinct texts of the cells, and each row's index into them."""
    import pandas as pd

    if column.dtype == object and pd.api.types.infer_dtype(column, skipna=False) != "string":
        # Objects are told apart by their text: lists cannot be hashed, and True equals 1.
        is_empty = [pd.isna(cell) is True and not (cell is None and is_none_a_label) for cell in column]
        column = np.where(is_empty, np.array(None), np.array([str(cell) for cell in column], dtype=object))
    cells, codes = _distinct(column)
    if codes.min() < 0:
        raise InputError(f"X has NaN in row {codes.argmin()}, column {name}; drop or fill that row.")
    return np.array([str(cell) for cell in cells]) if cells.dtype == object else cells.astype(str), codes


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
    """The input with its categories in order of frequency; its columns of X are reordered in place.

    Ties go by where the rows lie in the numeric inputs, so that a fit does not depend on the labels.
    """
    numbers = X[:, [other.column for other in inputs if not other.categories]]
    scaled = (numbers - numbers.min(axis=0)) / (np.ptp(numbers, axis=0) + 1e-300)
    places = scaled @ np.sqrt(2 + np.arange(numbers.shape[1]))  # unlike weights, so that few rows share a place
    indicators = X[:, each.columns]
    order = np.lexsort((np.round(places @ indicators, 6), -indicators.sum(axis=0)))
    X[:, each.columns] = indicators[:, order]
    return replace(each, categories=tuple(each.categories[at] for at in order))


def _categories_of(column: Any, name: str) -> tuple[str, ...]:
    categories = tuple(np.unique(_labels(column, name)[0]).tolist())
    if len(categories) > MOST_CATEGORIES:
        raise InputError(
            f"Column {name} has {len(categories):,} different labels and the limit is "
            f"{MOST_CATEGORIES}; if it names the rows, leave it out of the inputs."
        )
    return categories


def _mixed_inputs(names: list[str], columns: list[Any]) -> list[Input]:
    """Which columns are numbers, times and categories. The ranges are yet to be set."""
    inputs, first_free = [], 0
    for name, column in zip(names, columns, strict=True):
        if _is_time_axis(column, name):
            inputs.append(Input(name, first_free, is_time=True))
        elif _is_categorical(column):
            inputs.append(Input(name, first_free, categories=_categories_of(column, name)))
        else:
            inputs.append(Input(name, first_free))
        first_free = inputs[-1].columns.stop
    return inputs


def _encoded(inputs: Sequence[Input], columns: list[Any]) -> Array:
    X = np.zeros((len(columns[0]), inputs[-1].columns.stop))
    for each, column in zip(inputs, columns, strict=True):
        if each.categories:
            X[np.arange(len(X)), each.column + _codes(each, column)] = 1.0
        elif each.is_time:
            X[:, each.column] = _days(column, each.name)
        else:
            X[:, each.column] = _numbers(column, each.name)
    return X


def _column_names(inputs: Sequence[Input]) -> list[str]:
    return [each.name for each in inputs for _ in each.columns]


@dataclass(frozen=True)
class Encoder:
    """The inputs of a table, and the way from any table with those inputs to X."""

    inputs: tuple[Input, ...]
    has_names: bool
    """Whether the user named the columns. If not, the inputs are called x0, x1, …"""

    @classmethod
    def learn(cls, table: Any, units: Mapping[str, str] | None = None) -> tuple["Encoder", Array]:
        """Find a table's inputs and their ranges, and encode it. `units` are by column, for labels."""
        given_names, columns = _split(as_table(table, "X"))
        count = len(columns) if isinstance(columns, list) else columns.shape[1]
        names = given_names or [f"x{index}" for index in range(count)]
        if isinstance(columns, list):
            inputs = _mixed_inputs(names, columns)
            X = _encoded(inputs, columns)
            require_finite(X, "X", _column_names(inputs))
            inputs = [_commonest_first(each, X, inputs) if each.categories else each for each in inputs]
            kinds = [(each.column, each.categories, each.is_time) for each in inputs]
        else:
            X = np.array(columns, order="C")
            require_finite(X, "X", names)
            kinds = [(column, (), False) for column in range(count)]
        low, high, units = X.min(axis=0).tolist(), X.max(axis=0).tolist(), units or {}
        ranged = tuple(
            Input(name, column, low[column], high[column], categories, is_time, units.get(name, ""))
            for name, (column, categories, is_time) in zip(names, kinds, strict=True)
        )
        return cls(ranged, given_names is not None), X

    @classmethod
    def without_ranges(cls, tables: Sequence[Any]) -> "Encoder":
        """An encoder that knows the categories of all the tables, and takes every number to run from 0 to 1."""
        first, *others = (cls.learn(table)[0] for table in tables)
        inputs, first_free = [], 0
        for each in first.inputs:
            alike = [other for encoder in others for other in encoder.inputs if other.name == each.name]
            categories = tuple(dict.fromkeys(label for one in (each, *alike) for label in one.categories))
            inputs.append(Input(each.name, first_free, categories=categories, is_time=each.is_time))
            first_free = inputs[-1].columns.stop
        return cls(tuple(inputs), first.has_names)

    @cached_property
    def names(self) -> list[str]:
        return [each.name for each in self.inputs]

    @cached_property
    def _column_names(self) -> list[str]:
        return _column_names(self.inputs)

    @cached_property
    def _has_only_numbers(self) -> bool:
        return not any(each.categories or each.is_time for each in self.inputs)

    def encode(self, table: Any, owner: str = "the model") -> Array:
        """A new X. Columns are matched by name where both sides have names, and otherwise by position."""
        if type(table) is not np.ndarray:
            table = self._in_order(table)
        columns = _split(table)[1]
        count = len(columns) if isinstance(columns, list) else columns.shape[1]
        if count != len(self.inputs):
            raise InputError(f"X has {count} features, but {owner} is expecting {len(self.inputs)} features as input.")
        if isinstance(columns, list):
            X = _encoded(self.inputs, columns)
        elif self._has_only_numbers:
            X = np.array(columns, order="C")
        else:
            X = _encoded(self.inputs, list(columns.T))
        require_finite(X, "X", self._column_names)
        return X

    def _in_order(self, table: Any) -> Any:
        if not self.has_names:
            return as_table(table, "X")
        is_pandas_row = hasattr(table, "to_frame") and hasattr(table, "index") and self.names[0] in table.index
        if is_pandas_row and table.index.is_unique:
            table = table.to_dict()
        table = as_table(self._with_labels(table) if type(table) is dict else table, "X")
        return by_name(table, self.names, "X") if is_frame(table) else table

    def _with_labels(self, columns: dict[str, Any]) -> dict[str, Any]:
        """A category may be a tuple or a list, which would pass for several rows; or True, which would pass for 1."""
        labels = {}
        for each in self.inputs:
            given = columns.get(each.name)
            if each.categories and isinstance(given, tuple | list | bool) and str(given) in each.categories:
                labels[each.name] = str(given)
        return columns | labels

    def decode(self, X: Array) -> Any:
        """Rows of X as a pandas DataFrame of the user's inputs."""
        import pandas as pd

        return pd.DataFrame({each.name: _decoded(each, X) for each in self.inputs})


def _label_of_float(text: str, categories: tuple[str, ...]) -> str:
    """Categories that are whole numbers or truth values come back from most tools as floats."""
    whole = text.removesuffix(".0")
    spellings = text, whole, {"0": "False", "1": "True"}.get(whole)
    return next((each for each in spellings if each in categories), whole)


def _codes(each: Input, column: Any) -> np.ndarray:
    labels, rows = _labels(column, each.name, is_none_a_label="None" in each.categories)
    categories = np.array(each.categories)
    if column.dtype.kind == "f":
        labels = np.array([_label_of_float(label, each.categories) for label in labels.tolist()])
    order = np.argsort(categories)
    codes = order[np.minimum(np.searchsorted(categories[order], labels), len(categories) - 1)]
    if (unseen := categories[codes] != labels).any():
        row = int(unseen[rows].argmax())
        raise InputError(
            f"X has {str(labels[rows[row]])!r} in row {row}, column {each.name}, which the model has not seen; "
            f"it knows {', '.join(sorted(each.categories)[:12])}{', …' * (len(categories) > 12)}."
        )
    return codes[rows]
