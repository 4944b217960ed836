"""From a file to the reader for its format."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from bs4 import UnicodeDammit

from gpfuse.errors import InputError
from gpfuse.tables.delimited import read_delimited
from gpfuse.tables.header import SAMPLE_ROWS
from gpfuse.tables.parquet import MAGIC, parquet_blocks
from gpfuse.tables.solvers import TECPLOT_VARIABLES, read_tecplot
from gpfuse.tables.table import Table

MAX_BYTES = 2 * 10**9
BLOCK_BYTES, BLOCK_ROWS = 2**24, 50_000
# Tried in turn unless there is a byte-order mark. Numbers give a statistical detector nothing to go on.
ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
HEAD = re.compile(rf"(?:.*\n?){{{SAMPLE_ROWS}}}")


def _start_and_size(path: Path) -> tuple[bytes, int]:
    try:
        with path.open("rb") as stream:
            return stream.read(len(MAGIC)) if path.is_file() else b"", path.stat().st_size
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); give the path of a table file.") from None


def read_table(path: Path, sheet: str | None = None) -> Table:
    """Read CSV, xlsx, Parquet or a solver's text table. The content decides which it is.

    `sheet` chooses among the sheets of a workbook; other formats have none, and pass it over.
    """
    start, size = _start_and_size(path)
    if start == MAGIC:
        return next(parquet_blocks(path, None))
    if size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES / 1e9:g} GB; split it or thin it out.")
    return _parse(path, path.read_bytes(), sheet)


def read_blocks(path: Path, sheet: str | None = None) -> Iterator[Table]:
    """The same rows as `read_table`, a block at a time where the format allows, so that any size fits."""
    start, size = _start_and_size(path)
    if start == MAGIC:
        yield from parquet_blocks(path, BLOCK_ROWS)
    elif size <= BLOCK_BYTES or start.startswith((b"PK", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        yield read_table(path, sheet)
    else:
        yield from _text_blocks(path)


def _further_down(message: str, lines: int) -> str:
    return re.sub(r"(?<=, line )\d+", lambda number: str(int(number[0]) + lines), message, count=1)


def _text_blocks(path: Path) -> Iterator[Table]:
    """Each block is read as a file of its own, under the lines that come before the first row."""
    top, skipped = b"", 0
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
                top, lines = b"".join(lines[: table.lines[0] - 1]), lines[table.lines[0] - 1 :]
            skipped += len(lines)


def _parse(path: Path, data: bytes, sheet: str | None = None) -> Table:
    if data.startswith(b"PK\x03\x04"):
        from gpfuse.tables.workbook import read_workbook  # openpyxl is slow to import

        return read_workbook(path, data, sheet)
    decoded = UnicodeDammit(data or b"\n", user_encodings=ENCODINGS)
    if (text := decoded.unicode_markup) is None or "\0" in text:
        raise InputError(f"{path} holds binary data or an unknown encoding; save it as UTF-8 CSV or as xlsx.")
    del data, decoded  # Large files are held only once.
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    head = next(HEAD.finditer(text)).group()
    return read_tecplot(path, text) if TECPLOT_VARIABLES.search(head) else read_delimited(path, text, head)
