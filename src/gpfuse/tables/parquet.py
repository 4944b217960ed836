"""Parquet files, read and written through the optional pyarrow."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd

from gpfuse.errors import InputError
from gpfuse.tables.cells import quoted
from gpfuse.tables.table import Column, Table

MAGIC = b"PAR1"
# Four gigabytes of float64.
_MOST_CELLS = 5 * 10**8
# What pandas calls an index that has no name, or that has the name of a column.
_UNNAMED_INDEX = re.compile(r"__index_level_(\d+)__")


def _pyarrow(what: str) -> ModuleType:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"{what} needs gpfuse's parquet extra: pip install pyarrow.") from None
    return pyarrow


def parquet_blocks(path: Path, rows: int | None) -> Iterator[Table]:
    """Blocks of `rows` rows, or the whole file as one. A row's line is its number, from 1."""
    arrow = _pyarrow(f"{path} is Parquet, which")
    done = 0
    try:
        file = arrow.parquet.ParquetFile(path)
        if not file.metadata.num_rows:
            raise InputError(f"{path} has no rows; add the values.")
        if rows is None and file.metadata.num_rows * file.metadata.num_columns > _MOST_CELLS:
            raise InputError(f"{path} is over the limit of {_MOST_CELLS:,} cells; split it or thin it out.")
        indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        # pandas stores evenly spaced whole numbers as a start and a step, and not as a column.
        ranges = [index for index in indexes if isinstance(index, dict) and index["name"] is not None]
        for batch in [file.read()] if rows is None else file.iter_batches(rows):
            frame = batch.replace_schema_metadata().to_pandas(integer_object_nulls=True)
            positions = done + np.arange(len(frame))
            for index in ranges:
                if str(index["name"]) not in frame:
                    frame.insert(0, str(index["name"]), index["start"] + index["step"] * positions)
            yield Table(path, _columns(path, frame, indexes), positions + 1)
            done += len(frame)
    except InputError:
        raise
    except (arrow.ArrowException, OSError, ValueError, LookupError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is damaged or cut short; export it again.") from error


def _columns(path: Path, frame: pd.DataFrame, indexes: list[object]) -> dict[str, Column]:
    """The columns, with the index first. An index of whole numbers without a name only numbers the rows."""
    columns = {}
    for name, values in sorted(frame.items(), key=lambda item: item[0] not in indexes):
        if level := _UNNAMED_INDEX.fullmatch(name):
            is_copy = sum(values.equals(other) for _, other in frame.items()) > 1
            if values.dtype.kind in "iu" or is_copy:
                continue
            name = "index" if len(indexes) == 1 and "index" not in frame else f"level_{level[1]}"
        if name.strip() in columns:
            raise InputError(f"{path}: two columns are named {quoted(name.strip())}; rename one.")
        columns[name.strip()] = _column(values)
    return columns


def _column(values: pd.Series) -> Column:
    def load_cells() -> np.ndarray:
        return np.array(["" if pd.isna(value) is True else str(value) for value in values], dtype=object)

    if values.dtype.kind in "fiub":
        numbers = values.to_numpy(float, na_value=np.nan)
        if not np.isinf(numbers).any():
            return Column(load_cells, numbers)
    return Column(load_cells)


def write_parquet(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write the blocks as one Parquet file, without their indexes."""
    arrow = _pyarrow("Writing Parquet")
    frames = iter(blocks)
    first = next(frames)
    if first.columns.has_duplicates:
        name = first.columns[first.columns.duplicated()][0]
        raise InputError(f"Parquet cannot hold two columns named {name!r}; use CSV.")
    table = arrow.Table.from_pandas(first, preserve_index=False)
    with arrow.parquet.ParquetWriter(path, table.schema) as writer:
        writer.write_table(table)
        for frame in frames:
            writer.write_table(arrow.Table.from_pandas(frame, table.schema, preserve_index=False))
