"""Locks that end with their process. They are SQLite's, so they work wherever the study's own file does."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path


def try_lock(path: Path, seconds: float = 0) -> sqlite3.Connection | None:
    """Closing the result releases the lock; None if another thread or process has it."""
    connection = sqlite3.connect(path, timeout=seconds, isolation_level=None)
    try:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        connection.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return None
    return connection


@contextmanager
def holding(path: Path) -> Iterator[None]:
    while (lock := try_lock(path, 0.2)) is None:  # in short waits, since SQLite's own is deaf to Ctrl-C
        pass
    with closing(lock):
        yield
