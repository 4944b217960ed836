"""Text tables: choosing the separator, and splitting the rows at it.

A long, regular file is parsed by pandas. Any other is split row by row, which also finds the line of a fault.
"""

import csv
import io
import re
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from gpfuse.errors import InputError
from gpfuse.tables.cells import is_number
from gpfuse.tables.layout import (
    COMMENT_MARKS,
    SAMPLE_ROWS,
    Row,
    assemble,
    column_positions,
    find_header,
    find_layout,
    has_decimal_commas,
    is_rule,
    table_of,
)
from gpfuse.tables.solvers import has_vectors, read_spaced, spaced_rows
from gpfuse.tables.table import Column, Table

_WHITESPACE = " "
_SEPARATORS = [",", ";", "\t", "|", _WHITESPACE]

# From 3.1 on, pandas parses floats exactly by default and deprecates the option.
_PANDAS_VERSION = tuple(int(part) for part in pd.__version__.split(".")[:2])
_EXACT_FLOATS = {} if _PANDAS_VERSION >= (3, 1) else {"float_precision": "round_trip"}


def read_delimited(path: Path, text: str, head: str) -> Table:
    """The table in `text`. Its first lines, `head`, decide the separator."""
    if has_vectors(head):
        return read_spaced(path, text)
    samples = {separator: _sample(path, head, separator) for separator in _SEPARATORS}
    separator = max(_SEPARATORS, key=lambda separator: _rank(samples[separator], separator))
    if separator == _WHITESPACE:
        return read_spaced(path, text)
    if len(head) < len(text) and (table := _read_in_bulk(path, text, separator, samples[separator])) is not None:
        return table
    layout = find_layout(path, _split(path, text, separator, whole_file=True))
    return assemble(path, layout, names_are_whole=separator == "\t")


def _sample(path: Path, head: str, separator: str) -> list[Row]:
    if separator == _WHITESPACE:
        return spaced_rows(head)
    try:
        return _split(path, head, separator, whole_file=False)[:SAMPLE_ROWS]
    except InputError:
        return []


def _rank(rows: list[Row], separator: str) -> tuple[float, ...]:
    """How well a separator splits the rows; higher is better. csv.Sniffer is misled by titles and decimal commas."""
    index = find_header(rows)
    body = rows if index is None else rows[index + 1 :]
    body = [row for row in body if not row.is_comment] or body
    cells = [cell for row in body for cell in row.cells if cell]
    number_share = sum(map(is_number, cells)) / max(len(cells), 1)
    splits = 2 * sum(len(row.cells) > 1 for row in body) >= len(body)
    width = 0 if index is None else max(rows[index].filled) + 1
    aligned = sum(max(row.filled) < width <= len(row.cells) for row in body)
    matches_header = width > 1 and 2 * aligned >= len(body)
    # Names and labels hold spaces too, so a real separator that works beats whitespace.
    works = matches_header and number_share > 0
    return works, works and separator != _WHITESPACE, number_share if splits else 0.0, matches_header


def _split(path: Path, text: str, separator: str, whole_file: bool) -> list[Row]:
    if '" ' in text:  # Strict csv refuses padding after a closing quote.
        text = re.sub(rf'" ++(?=[{separator}\n]|$)', '"', text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=whole_file)
    rows = []
    line = 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if whole_file and reader.line_num > line and _swallows_rows(cells, separator):
                raise csv.Error
            if any(cells) and not _is_decoration(cells):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {line}: a quotation mark is misplaced or never closed, or a cell is far too long; "
            "correct the row, or export the file again if it was cut off."
        ) from None
    return rows


def _is_decoration(cells: list[str]) -> bool:
    """Whether the row is a rule, a Markdown fence or a comment without a separator."""
    if len(cells) == 1 and cells[0].startswith(("# ", "```")):
        return True
    return all(is_rule(cell) for cell in cells if cell)


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether a cell of several lines holds a whole row, as it does between two stray quotes."""
    return any("\n" in cell and cell.count(separator) >= len(cells) - 1 for cell in cells)


def _read_in_bulk(path: Path, text: str, separator: str, sample: list[Row]) -> Table | None:
    """The table if each line below the header is one whole row; else None, to have it read row by row."""
    sample = sample[:-1]  # It may end inside a row.
    index = find_header(sample)
    if index is None or any(row.is_comment for row in sample[index + 1 :]):
        return None
    layout = find_layout(path, sample)
    header, _, body = layout
    if not body or len(body[0].cells) != len(header.cells):
        return None
    positions = column_positions(path, layout)

    # Offsets rather than slices: a copy of the file costs a good part of what parsing it does.
    data = (text.rstrip("\n") if text.endswith("\n\n") else text).encode()
    stream = io.BytesIO(data)
    top = [stream.readline() for _ in range(body[0].line - 1)]
    start = stream.tell()
    commas = has_decimal_commas(body)
    if commas and (separator == "," or data.find(b".", start) >= 0):
        return None  # Each point must then be judged.

    def parse(**options: object) -> pd.DataFrame:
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

    def column(position: int) -> Column:
        values = frame[position]
        if values.dtype.kind in "fiu" and not np.isinf(values).any():
            return Column(partial(load_cells, position), values.to_numpy(float))
        if pd.api.types.infer_dtype(values) == "string":
            return Column(partial(values.to_numpy, object, na_value=""), None, commas)
        return Column(partial(load_cells, position), None, commas)

    try:
        frame = parse(na_values=[""])
    except (pd.errors.ParserError, OverflowError):
        return None
    if frame.shape[1] != len(header.cells) or not _is_regular(frame, data, start, separator, positions):
        return None
    if frame[0].dtype.kind not in "fiu":  # Then a line may be a comment, a rule or the header again.
        beginnings = [*map(str.encode, COMMENT_MARKS), b"---", top[header.line - 1]]
        if any(data.find(b"\n" + beginning, start) >= 0 for beginning in beginnings):
            return None
    columns = [column(position) for position in frame.columns]
    return table_of(path, layout, positions, columns, body[0].line + np.arange(len(frame)))


def _is_regular(frame: pd.DataFrame, data: bytes, start: int, separator: str, positions: dict[str, int]) -> bool:
    """Whether no row is short, empty or spread over lines. pandas pads and joins such rows without a word."""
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
