"""The runs of a study, in SQLite: a file, or memory. docs/studies.md describes the tables."""

import json
import os
import secrets
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpfuse.errors import InputError
from gpfuse.study.locks import SHORT_WAIT_SECONDS
from gpfuse.study.trial import DONE, FAILED, PENDING, WITHDRAWN, Revision, Trial

APPLICATION_ID = int.from_bytes(b"gpfs")
FORMAT = 2

_TABLES = (
    """trials (number INTEGER PRIMARY KEY, params TEXT NOT NULL, source TEXT NOT NULL, cost REAL NOT NULL,
    state TEXT NOT NULL, outputs TEXT NOT NULL, reason TEXT, gain REAL, seconds REAL, log TEXT, owner TEXT)""",
    "notes (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
)
# What takes a file from each format to the next. A new file starts with the tables above, which are format 1.
_MIGRATIONS = {
    1: """CREATE TABLE revisions (revision INTEGER PRIMARY KEY, change TEXT NOT NULL, time TEXT NOT NULL, note TEXT,
    number INTEGER NOT NULL, params TEXT NOT NULL, source TEXT NOT NULL, cost REAL NOT NULL, state TEXT NOT NULL,
    outputs TEXT NOT NULL, reason TEXT, gain REAL, seconds REAL, log TEXT, owner TEXT)""",
}
_COLUMNS = ("number", "params", "source", "cost", "state", "outputs", "reason", "gain", "seconds", "log", "owner")
_JSON_COLUMNS = ("params", "source", "outputs")
_NOTE_TYPES = {"id": str, "definition": dict, "stop_reason": str, "next_trial": int, "replicates_due": list}
_LARGEST_NUMBER = 2**63 - 1
_LONGEST_WAIT_SECONDS = 600
# What reading a cell raises if it is not the JSON that belongs there.
_UNREADABLE = (ValueError, TypeError, AttributeError, OverflowError, RecursionError)

_FOREIGN = "is not a gpfuse study; give the study another path"
_DAMAGED = "is damaged; restore it from a copy, or move it away to start afresh"
_MOVED = "is no longer there, as it or its folder was moved or deleted; open the study again where it is now"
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

Row = tuple[Any, ...]


def _plain(other: Any) -> Any:
    return other.tolist() if hasattr(other, "tolist") else str(other)


def to_json(value: Any) -> str:
    """JSON in which NumPy's values are plain ones, and any other object is its text."""
    return json.dumps(value, default=_plain)


def _primary_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _trial_from(row: Row) -> Trial:
    named = dict(zip(_COLUMNS, row, strict=True))
    if named["state"] not in (PENDING, DONE, FAILED):
        raise ValueError(named["state"])
    named["params"] = dict(json.loads(named["params"]).items())
    named["source"] = json.loads(named["source"])
    named["outputs"] = {name: float(value) for name, value in json.loads(named["outputs"]).items()}
    named["cost"] = float(named["cost"])
    return Trial(**named)


def _with_own_dicts(trial: Trial) -> Trial:
    """A copy that a caller may change. `dataclasses.replace` would take a twentieth of each proposal."""
    copy = object.__new__(Trial)
    vars(copy).update(vars(trial), params=dict(trial.params), outputs=dict(trial.outputs))
    return copy


class RunLog:
    """Trials and notes that any number of threads and processes share.

    It keeps SQLite's default rollback journal, since the write-ahead log does not work over a network.
    """

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = None if path is None else Path(path).resolve()
        self._mutex = threading.RLock()
        self._process = os.getpid()
        self._is_closed = False
        self._was_opened = False
        self._patience: float = _LONGEST_WAIT_SECONDS
        self._read: Callable[[Trial], Trial] | None = None
        self._parsed: dict[Row, Trial] = {}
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
        self._was_opened = True

    def _connect(self) -> None:
        self._process = os.getpid()
        self._connection = sqlite3.connect(
            self.path or ":memory:", timeout=SHORT_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        weakref.finalize(self, self._connection.close)
        # Deleting the journal is the commit, and only EXTRA makes that survive a power cut.
        self._execute("PRAGMA synchronous = EXTRA")

    def close(self) -> None:
        """Let go of the file. Any later use is refused."""
        with self._mutex:
            self._is_closed = True
            self._connection.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.path is None:
            raise InputError("A study in memory cannot go to another process; give it a path.")
        return RunLog, (self.path,), {"_read": self._read}

    def _execute(self, statement: str, *values: Any) -> list[Row]:
        """Waits for another process's lock in short steps, between which Ctrl-C is heard."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return self._connection.execute(statement, values).fetchall()
            except sqlite3.OperationalError as error:
                if _primary_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise

    @contextmanager
    def briefly(self) -> Iterator[None]:
        """A block that gives up on another process's lock at once, for what is not worth the user's wait."""
        with self._mutex:
            self._patience = 0
            try:
                yield
            finally:
                self._patience = _LONGEST_WAIT_SECONDS

    def _pragma(self, name: str) -> Any:
        return self._execute(f"PRAGMA {name}")[0][0]

    def _is_blank(self) -> bool:
        return self._pragma("schema_version") == 0

    def _create(self) -> None:
        with self.transaction():
            if self._is_blank():  # another process may have been first
                for table in _TABLES:
                    self._execute(f"CREATE TABLE {table}")
                self._execute(f"PRAGMA application_id = {APPLICATION_ID}")
                self._execute("PRAGMA user_version = 1")
                self._migrate()
                self.set_note("id", secrets.token_hex(8))

    def _migrate(self) -> None:
        """Part of the transaction that first changes a trial, so that a file that is only read stays as it is."""
        for version in range(max(self._pragma("user_version"), 1), FORMAT):
            self._execute(_MIGRATIONS[version])
            self._execute(f"PRAGMA user_version = {version + 1}")

    def _require_in_place(self) -> None:
        if self._was_opened and self.path and not self.path.exists():
            raise InputError(f"{self.path} {_MOVED}.")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Admits one thread at a time, and puts SQLite's errors in plain words."""
        with self._mutex:
            if self._is_closed:
                raise InputError("The study is closed; open it again.")
            try:
                if self.path and self._process != os.getpid():
                    self._connect()  # a connection must not be used across a fork
                yield
            except sqlite3.DatabaseError as error:
                if (problem := _PROBLEMS.get(_primary_code(error))) is None:
                    raise
                self._require_in_place()
                raise InputError(f"{self.path} {problem}.") from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """No other thread or process changes the log until this block ends. An inner block joins the outer."""
        with self._guarded():
            if self._connection.in_transaction:
                yield
                return
            self._require_in_place()
            try:
                self._execute("BEGIN IMMEDIATE")
                yield
                self._execute("COMMIT")
            finally:
                self._connection.rollback()  # nothing is left to undo after a commit

    def read_with(self, read: Callable[[Trial], Trial]) -> None:
        """From now on, pass each stored trial through this function."""
        self._read = read
        self._parsed.clear()

    def _as_stored(self, row: Row) -> Trial:
        try:
            return _trial_from(row)
        except _UNREADABLE:
            raise InputError(f"The row of trial {row[0]} in {self.path} {_DAMAGED}.") from None

    def _parse(self, row: Row) -> Trial:
        return self._read(self._as_stored(row)) if self._read else self._as_stored(row)

    def _select(self, clause: str, *values: Any) -> list[Trial]:
        with self._guarded():
            rows = self._execute(f"SELECT {', '.join(_COLUMNS)} FROM trials {clause}", *values)
            # Every proposal reads the whole log, so each row is parsed once.
            for row in rows:
                if row not in self._parsed:
                    self._parsed[row] = self._parse(row)
            trials = [self._parsed[row] for row in rows]
        return [_with_own_dicts(trial) for trial in trials]

    def trials(self) -> list[Trial]:
        """Every trial, in the order of their numbers. A user may have deleted rows, so those can have gaps."""
        return self._select("ORDER BY number")

    def trial(self, number: int) -> Trial | None:
        """The trial of this number, if there is one."""
        found = self._select("WHERE number = ?", number) if 0 <= number <= _LARGEST_NUMBER else []
        return found[0] if found else None

    def next_number(self) -> int:
        """A number that no trial has had, not even one whose row is gone."""
        with self._guarded():
            [(after_the_last,)] = self._execute("SELECT coalesce(max(number) + 1, 0) FROM trials")
            number = max(after_the_last, self.note("next_trial") or 0)
        if number >= _LARGEST_NUMBER:
            raise InputError(f"{self.path} {_DAMAGED}.")
        return number

    def write(self, trial: Trial) -> None:
        """Store a trial, in place of any that has its number."""
        named = {name: getattr(trial, name) for name in _COLUMNS}
        named |= {name: to_json(named[name]) for name in _JSON_COLUMNS}
        with self.transaction():
            self._migrate()
            self._execute(f"INSERT OR REPLACE INTO trials VALUES ({', '.join('?' * len(named))})", *named.values())
            self.set_note("next_trial", self.next_number())

    def revise(self, number: int, change: str, note: str | None) -> None:
        """Copy a trial's row to the revisions, before it is changed. One that is withdrawn then leaves the trials."""
        columns, now = ", ".join(_COLUMNS), time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        with self.transaction():
            self._migrate()
            self.set_note("next_trial", self.next_number())
            self._execute(
                f"INSERT INTO revisions (change, time, note, {columns}) "
                f"SELECT ?, ?, ?, {columns} FROM trials WHERE number = ?",
                *(change, now, note, number),
            )
            if change == WITHDRAWN:
                self._execute("DELETE FROM trials WHERE number = ?", number)

    def revisions(self) -> list[Revision]:
        """The earliest first. Their trials are as they were stored, since they need not fit the study any more."""
        with self._guarded():
            if self._pragma("user_version") == 1:
                return []
            rows = self._execute(f"SELECT change, time, note, {', '.join(_COLUMNS)} FROM revisions ORDER BY revision")
        return [Revision(self._as_stored(row[3:]), *row[:3]) for row in rows]

    def withdrawn(self) -> dict[int, Trial]:
        """By their numbers, the trials that were withdrawn and have not been put back, as they were stored."""
        found = {each.before.number: each.before for each in self.revisions() if each.change == WITHDRAWN}
        return {number: trial for number, trial in found.items() if self.trial(number) is None}

    def as_read(self, stored: Trial) -> Trial:
        """A revision's trial as `trials` would give it."""
        return self._read(stored) if self._read else stored

    def note(self, name: str) -> Any:
        """A note's value, or None if it was never set."""
        with self._guarded():
            rows = self._execute("SELECT value FROM notes WHERE name = ?", name)
        try:
            value = json.loads(rows[0][0]) if rows else None
            if value is not None and not isinstance(value, _NOTE_TYPES[name]):
                raise TypeError(name)
        except _UNREADABLE:
            raise InputError(f"The note {name} in {self.path} {_DAMAGED}.") from None
        return value

    def set_note(self, name: str, value: Any) -> None:
        """Store a note. The file is not touched if it has that value already."""
        with self._guarded():
            if self.note(name) != value:
                self._execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", name, to_json(value))
