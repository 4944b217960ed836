"""Messages and progress go to stderr, so that stdout holds only data."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpfuse import progress
from gpfuse.errors import InputError
from gpfuse.files import require_writable

_SECONDS_BETWEEN_LOG_LINES = 5.0
_UNWRITTEN_WORKBOOKS = (".xls", ".xlsb", ".xlsm", ".ods")


def say(message: str) -> None:
    """Tell the user something that is not data."""
    print(message, file=sys.stderr, flush=True)


class _Saying(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Say what the library logs, such as the rows that it left out of a table."""
    logger = logging.getLogger("gpfuse")
    handler = _Saying(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def require_output(path: Path | None, inputs: list[Path], is_table: bool = True) -> None:
    """Refuse a file that cannot be written, or whose name promises another format, before the work and not after."""
    if path is not None:
        target = require_writable(path)
        suffix = path.suffix.lower()
        if not is_table and suffix in (".xlsx", ".parquet", *_UNWRITTEN_WORKBOOKS):
            raise InputError(f"{path} is named like a table; end a model's name in .gpf, and a report's in .html.")
        if suffix in _UNWRITTEN_WORKBOOKS:
            raise InputError(f"gpfuse writes no {suffix} files; name the file {path.with_suffix('.xlsx')}.")
        if target.exists() and any(each.exists() and target.samefile(each) for each in inputs):
            raise InputError(f"{path} is also an input; write to another file.")


@contextmanager
def showing_progress(task: str) -> Iterator[None]:
    """Show progress as a live line on a terminal, and in a log as a line every few seconds."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(task) as status:  # noqa: SIM117
            with progress.listening(lambda message: status.update(Text(f"{task}: {message}"))):
                yield
        return
    last = time.monotonic()

    def log(message: str) -> None:
        nonlocal last
        if time.monotonic() - last > _SECONDS_BETWEEN_LOG_LINES:
            last = time.monotonic()
            say(f"{task}: {message}")

    with progress.listening(log):
        yield
