"""Parquet in and out, through the optional pyarrow."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpfuse.errors import InputError
from gpfuse.tables.column import Column
from gpfuse.tables.table import Table

MAGIC = b"PAR1"
_MOST_CELLS = 5 * 10**8


def _pyarrow(what: str) -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"{what} needs gpfuse's parquet extra: pip install pyarrow.") from None
    return pyarrow


def _column(values: pd.Series) -> Column:
    def cells() -> np.ndarray:
        return np.array(["" if pd.isna(value) is True else str(value) for value in values], dtype=object)

    numbers = values.to_numpy(float, na_value=np.nan) if values.dtype.kind in "fiub" else None
    return Column(cells, None if numbers is None or np.isinf(numbers).any() else numbers)


def parquet_blocks(path: Path, rows: int | None) -> Iterator[Table]:
    """Blocks of `rows` rows, or the whole file as one. A row's line is its number, from 1."""
    arrow, done = _pyarrow(f"{path} is Parquet, which"), 0
    try:
        file = arrow.parquet.ParquetFile(path)
        if not file.metadata.num_rows:
            raise InputError(f"{path} has no rows; add the values.")
        if rows is None and file.metadata.num_rows * file.metadata.num_columns > _MOST_CELLS:
            raise InputError(f"{path} is over the limit of {_MOST_CELLS:,} cells; split it or thin it out.")
        for batch in [file.read()] if rows is None else file.iter_batches(rows):
            frame = batch.to_pandas()
            yield Table(
                path, {str(name).strip(): _column(frame[name]) for name in frame}, done + 1 + np.arange(len(frame))
            )
            done += len(frame)
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged or cut short; export it again.") from error


def write_parquet(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    arrow, frames = _pyarrow("Writing Parquet"), iter(blocks)
    first = next(frames)
    if first.columns.has_duplicates:
        raise InputError(
            f"Parquet cannot hold two columns named {first.columns[first.columns.duplicated()][0]!r}; use CSV."
        )
    table = arrow.Table.from_pandas(first, preserve_index=False)
    with arrow.parquet.ParquetWriter(path, table.schema) as writer:
        writer.write_table(table)
        for frame in frames:
            writer.write_table(arrow.Table.from_pandas(frame, table.schema, preserve_index=False))
