"""Locks that end with their process. They are SQLite's, so they work wherever the study's own file does."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

# SQLite is deaf to Ctrl-C while it waits for a lock, so a long wait is made of short ones.
SHORT_WAIT_SECONDS = 0.2


def try_lock(path: Path, seconds: float = 0) -> sqlite3.Connection | None:
    """Lock a file until the result is closed; None if another thread or process has it."""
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
    """Wait for the lock on a file, and hold it during the block."""
    lock = None
    while lock is None:
        lock = try_lock(path, SHORT_WAIT_SECONDS)
    with closing(lock):
        yield
