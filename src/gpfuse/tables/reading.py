"""Opening a table file: decoding it, and handing it to the reader for its format, whole or in blocks."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from bs4 import UnicodeDammit

from gpfuse.errors import InputError
from gpfuse.tables.delimited import read_delimited
from gpfuse.tables.layout import SAMPLE_ROWS
from gpfuse.tables.parquet import MAGIC, parquet_blocks
from gpfuse.tables.solvers import is_tecplot, read_tecplot
from gpfuse.tables.summaries import without_summaries
from gpfuse.tables.table import Table

MAX_BYTES = 2 * 10**9
BLOCK_BYTES = 2**24
BLOCK_ROWS = 50_000
# Enough for ten thousand columns at full precision.
MAX_LINE_CHARACTERS = 250_000

_ZIP_MAGIC = b"PK\x03\x04"
# Tried in turn unless there is a byte-order mark. Numbers give a statistical detector nothing to go on.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
_HEAD = re.compile(rf"(?:.*\n?){{{SAMPLE_ROWS}}}")


def _start_and_size(path: Path) -> tuple[bytes, int]:
    try:
        with path.open("rb") as stream:
            return stream.read(len(MAGIC)) if path.is_file() else b"", path.stat().st_size
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); give the path of a table file.") from None


def read_table(path: Path, sheet: str | None = None) -> Table:
    """Read a table of runs. The file's content decides its format, and not its name.

    Parameters
    ----------
    path : a CSV, xlsx or Parquet file, or a solver's text table.
    sheet : the sheet to read from a workbook; by default the only one with a table. Other formats pass it over.

    Returns
    -------
    The table, without titles, comments and summary rows. `InputError` names the line of whatever cannot be read.

    Examples
    --------
    >>> table = read_table(Path("tunnel.xlsx"), sheet="Day 2")  # doctest: +SKIP
    >>> lift = table.numbers("cl")  # doctest: +SKIP
    """
    return without_summaries(_read_whole(path, sheet))


def read_points(path: Path, sheet: str | None = None) -> Table:
    """Read a table of points to predict at. Unlike `read_table`, it keeps a row that only may be a summary."""
    return without_summaries(_read_whole(path, sheet), are_runs=False)


def read_blocks(path: Path, sheet: str | None = None) -> Iterator[Table]:
    """Read points as `read_points` does, but a block at a time where the format allows, so that any size fits.

    Summary rows are not looked for in Parquet, or in a text file of several blocks.
    """
    start, size = _start_and_size(path)
    if start == MAGIC:
        yield from parquet_blocks(path, BLOCK_ROWS)
    elif size <= BLOCK_BYTES or start.startswith((_ZIP_MAGIC, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        yield read_points(path, sheet)
    else:
        yield from _text_blocks(path)


def _read_whole(path: Path, sheet: str | None) -> Table:
    start, size = _start_and_size(path)
    if start == MAGIC:
        return next(parquet_blocks(path, None))
    if size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES / 1e9:g} GB; split it or thin it out.")
    return _parse(path, path.read_bytes(), sheet)


def _further_down(message: str, lines: int) -> str:
    """The message about a block, with its line counted from the top of the file."""
    return re.sub(r"(?<=, line )\d+", lambda number: str(int(number[0]) + lines), message, count=1)


def _text_blocks(path: Path) -> Iterator[Table]:
    """Each block is read as a file of its own, under the lines that come before the first row."""
    top = b""
    skipped = 0
    with path.open("rb") as stream:
        while lines := stream.readlines(BLOCK_BYTES):
            quotes = b"".join(lines).count(b'"')
            while quotes % 2 and (line := stream.readline()):  # a quoted cell runs on
                lines.append(line)
                quotes += line.count(b'"')
            if top and not any(line.strip(b",;\t\r\n ") for line in lines):
                skipped += len(lines)
                continue
            try:
                table = _parse(path, top + b"".join(lines))
            except InputError as error:
                raise InputError(_further_down(str(error), skipped)) from None
            table.lines = table.lines + skipped
            yield table
            if not top:
                above_first_row = table.lines[0] - 1
                top = b"".join(lines[:above_first_row])
                del lines[:above_first_row]
            skipped += len(lines)


def _parse(path: Path, data: bytes, sheet: str | None = None) -> Table:
    if data.startswith(_ZIP_MAGIC):
        from gpfuse.tables.workbook import read_workbook  # openpyxl is slow to import

        return read_workbook(path, data, sheet)
    decoded = UnicodeDammit(data or b"\n", user_encodings=_ENCODINGS)
    if (text := decoded.unicode_markup) is None or "\0" in text:
        raise InputError(f"{path} holds binary data or an unknown encoding; save it as UTF-8 CSV or as xlsx.")
    del data, decoded  # Large files are held only once.
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    head = next(_HEAD.finditer(text)).group()
    for line, content in enumerate(head.split("\n"), start=1):
        if len(content) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path}, line {line}: the line is over the limit of {MAX_LINE_CHARACTERS:,} characters; "
                "write one row on each line, with fewer columns."
            )
    return read_tecplot(path, text) if is_tecplot(head) else read_delimited(path, text, head)
