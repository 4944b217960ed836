"""The runs of a study, in SQLite: a file, or memory."""

import json
import os
import secrets
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpfuse.errors import InputError
from gpfuse.study.trial import Trial

APPLICATION_ID = int.from_bytes(b"gpfs")
FORMAT = 1

_TABLES = (
    """trials (number INTEGER PRIMARY KEY, params TEXT NOT NULL, source TEXT NOT NULL, cost REAL NOT NULL,
    state TEXT NOT NULL, outputs TEXT NOT NULL, reason TEXT, gain REAL, seconds REAL, log TEXT, owner TEXT)""",
    "notes (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
)
_COLUMNS = ("number", "params", "source", "cost", "state", "outputs", "reason", "gain", "seconds", "log", "owner")
_JSON_COLUMNS = ("params", "source", "outputs")

_FOREIGN = "is not a gpfuse study; give the study another path"
_DAMAGED = "is damaged; restore it from a copy, or move it away to start afresh"
_PROBLEMS = {
    sqlite3.SQLITE_NOTADB: _FOREIGN,
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_ERROR: _DAMAGED,  # a table or a column is missing
    sqlite3.SQLITE_FULL: "cannot grow, as the disk is full; nothing is lost, so free some space and repeat this",
    sqlite3.SQLITE_IOERR: "cannot be used, as the disk is full, over quota or failing; mend that and repeat this",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened; check that its folder exists, has room and may be written to",
    sqlite3.SQLITE_READONLY: "is read-only; allow writing to it and to its folder",
    sqlite3.SQLITE_BUSY: "has been locked for ten minutes; end the program that holds it",
}


def to_json(value: Any) -> str:
    """NumPy's scalars become plain ones, and any other object its text."""
    return json.dumps(value, default=lambda other: other.item() if hasattr(other, "item") else str(other))


class RunLog:
    """It keeps SQLite's default rollback journal, since the write-ahead log does not work over a network."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = None if path is None else Path(path).resolve()
        self._mutex = threading.RLock()
        self._parsed: dict[tuple[Any, ...], dict[str, Any]] = {}
        with self._guarded():
            self._connect()
            if self._is_blank():
                self._create()
            if self._pragma("application_id") != APPLICATION_ID:
                raise InputError(f"{self.path} {_FOREIGN}.")
            if (version := self._pragma("user_version")) > FORMAT:
                raise InputError(f"{self.path} has format {version} and this gpfuse reads {FORMAT}; upgrade gpfuse.")
            if self._pragma("quick_check") != "ok":
                raise InputError(f"{self.path} {_DAMAGED}.")

    def _connect(self) -> None:
        self._process = os.getpid()
        self._connection = sqlite3.connect(
            self.path or ":memory:", timeout=600, isolation_level=None, check_same_thread=False
        )
        weakref.finalize(self, self._connection.close)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.path is None:
            raise InputError("A study in memory cannot go to another process; give it a path.")
        return RunLog, (self.path,)

    def _pragma(self, name: str) -> Any:
        return self._connection.execute(f"PRAGMA {name}").fetchall()[0][0]

    def _is_blank(self) -> bool:
        return self._pragma("schema_version") == 0

    def _create(self) -> None:
        with self.transaction():
            if self._is_blank():  # another process may have been first
                for table in _TABLES:
                    self._connection.execute(f"CREATE TABLE {table}")
                self._connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                self._connection.execute(f"PRAGMA user_version = {FORMAT}")
                self.set_note("id", secrets.token_hex(8))

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """One thread at a time, and SQLite's errors in plain words."""
        with self._mutex:
            try:
                if self.path and getattr(self, "_process", os.getpid()) != os.getpid():
                    self._connect()  # a connection must not be used across a fork
                yield
            except json.JSONDecodeError as error:
                raise InputError(f"{self.path} {_DAMAGED}.") from error
            except sqlite3.DatabaseError as error:
                if (problem := _PROBLEMS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)) is None:
                    raise
                raise InputError(f"{self.path} {problem}.") from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """No other thread or process changes the log until this block ends. An inner block joins the outer."""
        with self._guarded():
            if self._connection.in_transaction:
                yield
                return
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield

    def _select(self, clause: str, *values: Any) -> list[Trial]:
        with self._guarded():
            rows = self._connection.execute(f"SELECT {', '.join(_COLUMNS)} FROM trials {clause}", values).fetchall()
            # Every proposal reads the whole log, so each row is parsed once. Callers get dicts of their own.
            for row in set(rows) - self._parsed.keys():
                named = dict(zip(_COLUMNS, row, strict=True))
                self._parsed[row] = named | {name: json.loads(named[name]) for name in _JSON_COLUMNS}
            parsed = [self._parsed[row].copy() for row in rows]
        for named in parsed:
            named["params"], named["outputs"] = dict(named["params"]), dict(named["outputs"])
        return [Trial(**named) for named in parsed]

    def trials(self) -> list[Trial]:
        return self._select("ORDER BY number")

    def trial(self, number: int) -> Trial | None:
        return next(iter(self._select("WHERE number = ?", number)), None)

    def __len__(self) -> int:
        with self._guarded():
            return self._connection.execute("SELECT count(*) FROM trials").fetchall()[0][0]

    def write(self, trial: Trial) -> None:
        row = [to_json(getattr(trial, name)) if name in _JSON_COLUMNS else getattr(trial, name) for name in _COLUMNS]
        with self._guarded():
            self._connection.execute(f"INSERT OR REPLACE INTO trials VALUES ({', '.join('?' * len(row))})", row)

    def note(self, name: str) -> Any:
        with self._guarded():
            rows = self._connection.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchall()
            return json.loads(rows[0][0]) if rows else None

    def set_note(self, name: str, value: Any) -> None:
        with self._guarded():
            if self.note(name) != value:
                self._connection.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (name, to_json(value)))
