"""From a file to the reader for its format."""

import math
import re
from pathlib import Path

import charset_normalizer

from gpfuse.errors import InputError
from gpfuse.tables.delimited import read_delimited
from gpfuse.tables.header import SAMPLE_ROWS
from gpfuse.tables.solvers import TECPLOT_VARIABLES, read_tecplot
from gpfuse.tables.table import Table
from gpfuse.tables.workbook import read_workbook

MAX_BYTES = 2 * 10**9
# Numbers give a detector next to nothing to go on, so it gets few encodings to choose from.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
HEAD = re.compile(rf"(?:.*\n?){{{SAMPLE_ROWS}}}")


def read_table(path: Path) -> Table:
    """Read a CSV file, an xlsx workbook or a solver's text table. The content decides which it is."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES / 1e9:g} GB; split it or thin it out.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); give the path of a table file.") from None
    if data.startswith(b"PK\x03\x04"):
        return read_workbook(path, data)
    # The library's own ranking favours prose: it rejects "°C" and turns a valid UTF-8 "Δp" into cp1252.
    decoded = max(
        charset_normalizer.from_bytes(data, threshold=math.inf, cp_isolation=ENCODINGS),
        key=lambda match: match.multi_byte_usage,
        default=None,
    )
    if decoded is None or "\0" in (text := str(decoded)):
        raise InputError(f"{path} holds binary data or an unknown encoding; save it as UTF-8 CSV or as xlsx.")
    del data, decoded  # Large files are held only once.
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    head = next(HEAD.finditer(text)).group()
    return read_tecplot(path, text) if TECPLOT_VARIABLES.search(head) else read_delimited(path, text, head)
