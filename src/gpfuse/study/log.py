"""The runs of a study, in SQLite: a file, or memory."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from gpfuse.study.trial import Trial

_SCHEMA = """CREATE TABLE IF NOT EXISTS trials (
    number INTEGER PRIMARY KEY, params TEXT NOT NULL, source TEXT NOT NULL, cost REAL NOT NULL,
    state TEXT NOT NULL, outputs TEXT NOT NULL, reason TEXT, gain REAL)"""


class RunLog:
    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self._connection = sqlite3.connect(":memory:" if path is None else path, timeout=600, isolation_level=None)
        self._connection.execute(_SCHEMA)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """No other process reads the log to change it until this block ends."""
        self._connection.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def trials(self) -> list[Trial]:
        return [
            Trial(number, json.loads(params), json.loads(source), cost, state, json.loads(outputs), reason, gain)
            for number, params, source, cost, state, outputs, reason, gain in self._connection.execute(
                "SELECT * FROM trials ORDER BY number"
            )
        ]

    def write(self, trial: Trial) -> None:
        params, source, outputs = map(json.dumps, (trial.params, trial.source, trial.outputs))
        row = trial.number, params, source, trial.cost, trial.state, outputs, trial.reason, trial.gain
        self._connection.execute("INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
