"""Reading a long, regular CSV file at pandas' speed."""

import io
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpfuse.tables.assembly import column_positions, has_decimal_commas
from gpfuse.tables.column import Column
from gpfuse.tables.header import Row, find_header
from gpfuse.tables.table import Table

# From 3.1 on, pandas parses floats exactly by default and deprecates the option.
_PANDAS_VERSION = tuple(int(part) for part in pd.__version__.split(".")[:2])
_EXACT_FLOATS = {} if _PANDAS_VERSION >= (3, 1) else {"float_precision": "round_trip"}


def read_in_bulk(path: Path, text: str, separator: str, sample: list[Row]) -> Table | None:
    """The table if each line below the header is one whole row; else None, to have it read row by row."""
    index = find_header(sample)
    if index is None or len(sample) < index + 3:
        return None
    header, body = sample[index], sample[index + 1 : -1]  # The sample may end inside a row.
    positions = column_positions(path, header, body)
    # Offsets rather than slices: a copy of the file costs a good part of what parsing it does.
    data = (text.rstrip("\n") if text.endswith("\n\n") else text).encode()
    stream = io.BytesIO(data)
    start = sum(len(stream.readline()) for _ in range(body[0].line - 1))

    if (commas := has_decimal_commas(body)) and (separator == "," or data.find(b".", start) >= 0):
        return None  # Each point must then be judged.

    def parse(**options: Any) -> pd.DataFrame:
        stream.seek(start)
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                stream,
                sep=separator,
                decimal="," if commas else ".",
                header=None,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                **_EXACT_FLOATS,
                **options,
            )

    def load_cells(position: int) -> np.ndarray:
        return parse(usecols=[position], dtype=object)[position].to_numpy()

    try:
        frame = parse(na_values=[""])
    except (pd.errors.ParserError, OverflowError):
        return None
    if frame.shape[1] != len(header.cells) or not _is_regular(frame, data, start, separator, positions):
        return None
    columns = {}
    for name, position in positions.items():
        values = frame[position]
        if values.dtype.kind in "fiu" and not np.isinf(values).any():
            columns[name] = Column(partial(load_cells, position), values.to_numpy(float))
        elif pd.api.types.infer_dtype(values) == "string":
            columns[name] = Column(partial(values.to_numpy, object, na_value=""), None, commas)
        else:
            columns[name] = Column(partial(load_cells, position), None, commas)
    return Table(path, columns, body[0].line + np.arange(len(frame)))


def _is_regular(frame: pd.DataFrame, data: bytes, start: int, separator: str, positions: dict[str, int]) -> bool:
    """pandas pads short rows and joins quoted lines without a word, so both are checked here."""
    blank = frame.isna().to_numpy()
    if len(frame) != data.count(b"\n", start, -1) + 1 or blank.all(axis=1).any():
        return False
    for position in set(frame.columns) - set(positions.values()):
        is_index = position == 0 and frame[0].dtype.kind == "i"
        if not is_index and not blank[:, position].all():
            return False
    if not blank[:, max(positions.values())].any():
        return True
    separators = len(frame) * (frame.shape[1] - 1)
    return data.find(b'"', start) < 0 and data.count(separator.encode(), start) == separators
