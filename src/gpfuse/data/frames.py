"""Users' tables, whatever library they come from.

Narwhals reads polars, Arrow and any other DataFrame that it knows. Each becomes a pandas one here, at the door, so
that a single path matches columns by name.
"""

import sys
from typing import Any

import numpy as np

from gpfuse.errors import InputError

# These are never DataFrames, and are common enough to spare them the import of narwhals.
_PLAIN_TYPES = (np.ndarray, np.generic, list, tuple, dict, str, int, float, type(None))


def _is_pandas(given: object, kind: str) -> bool:
    return "pandas" in sys.modules and isinstance(given, getattr(sys.modules["pandas"], kind))


def _through_narwhals(given: Any) -> Any:
    """A narwhals DataFrame, LazyFrame or Series; None for pandas' own, and for what is no table at all."""
    if isinstance(given, _PLAIN_TYPES) or _is_pandas(given, "DataFrame") or _is_pandas(given, "Series"):
        return None
    import narwhals

    if "pyarrow" in sys.modules:  # narwhals takes Arrow's data only in chunks
        arrow = sys.modules["pyarrow"]
        if isinstance(given, arrow.RecordBatch):
            given = arrow.Table.from_batches([given])
        elif isinstance(given, arrow.Array):
            given = arrow.chunked_array([given])
    try:
        wrapped = narwhals.from_native(given, allow_series=True, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise InputError(f"The table has two columns of one name. {error}") from None
    is_known = isinstance(wrapped, narwhals.DataFrame | narwhals.LazyFrame | narwhals.Series)
    return wrapped if is_known else None


def _pandas_series(column: Any) -> Any:
    """Narwhals' own conversion would need pyarrow, which users of polars may not have."""
    import narwhals
    import pandas as pd

    if column.dtype in (narwhals.Categorical, narwhals.Enum):
        return pd.Series(column.to_list(), dtype="category", name=column.name or None)
    if column.dtype == narwhals.Decimal:
        column = column.cast(narwhals.Float64)
    return pd.Series(column.to_numpy(), name=column.name or None)


def is_frame(given: object) -> bool:
    """Whether it is a DataFrame of any library."""
    return _is_pandas(given, "DataFrame") or hasattr(_through_narwhals(given), "columns")


def to_pandas(given: Any) -> Any:
    """Another library's DataFrame or Series as pandas' own. Anything else comes back as it is."""
    wrapped = _through_narwhals(given)
    if wrapped is None:
        return given
    import narwhals
    import pandas as pd

    if isinstance(wrapped, narwhals.Series):
        return _pandas_series(wrapped)
    if isinstance(wrapped, narwhals.LazyFrame):
        wrapped = wrapped.collect()
    return pd.DataFrame({name: _pandas_series(wrapped[name]) for name in wrapped.columns})


def as_table(given: Any, name: str) -> Any:
    """As `to_pandas`; also, a dict holds columns or one row, and a list of dicts holds rows."""
    is_rows = type(given) is list and bool(given) and type(given[0]) is dict
    if type(given) is not dict and not is_rows:  # a sparse matrix may be a subclass of dict
        return to_pandas(given)
    import pandas as pd

    try:
        if is_rows:
            return pd.DataFrame(given)
        columns = {key: to_pandas(column) for key, column in given.items()}
        return pd.DataFrame(columns if any(map(np.ndim, columns.values())) else [columns])
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} cannot be used: {error}.") from None


def by_name(table: Any, wanted: list[str], name: str) -> Any:
    """A pandas DataFrame's columns in the wanted order."""
    if missing := [column for column in wanted if column not in table.columns]:
        raise InputError(f"{name} has no column {missing[0]!r}; its columns are {', '.join(map(str, table.columns))}.")
    return table if list(table.columns) == wanted else table[wanted]
