"""The tables that `ask` hands out and `tell` takes back.

A row is matched to its trial by number, or else by its inputs. Spreadsheets round, so a told number stands for the
exact one if it is that number cut to the digits that it shows.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpfuse.cli.names import matching
from gpfuse.errors import InputError
from gpfuse.search.dimensions import Category, Real
from gpfuse.search.space import Params
from gpfuse.study import views
from gpfuse.study.config import blaming
from gpfuse.study.study import Study
from gpfuse.study.trial import FAILED, PENDING, Trial
from gpfuse.tables import Table
from gpfuse.tables.cells import is_number, to_number

_FAILURE_WORDS = {"failed", "fail", "nan"}
# Rounding may move an input by this share of its range, and an output by this share of itself.
_INPUT_ROUNDING, _OUTPUT_ROUNDING = 0.05, 0.01
# Without a trial number, less is allowed: a run of the user's own may well lie near one that was asked for.
_OWN_ROUNDING = 1e-3
# A number that has passed through single precision.
_SINGLE_PRECISION = 1e-6


def blank_sheet(study: Study, trials: list[Trial]) -> pd.DataFrame:
    """A row for each trial, with empty columns for what `tell` needs."""
    sheet = views.table(trials, study.space).drop(columns=["state", "cost", "reason"])
    for name, kind in study.space.dimensions.items():
        if isinstance(kind, Category) and not views.is_plain(kind.choices):  # a Parquet column has one type
            sheet[views.column_for(name)] = [str(trial.params[name]) for trial in trials]
    for name in sorted(study.goal.needs):
        sheet[views.column_for(name)] = math.nan
    if study.measured:
        sheet["cost"] = math.nan
    return sheet


class Told(NamedTuple):
    """What became of a sheet."""

    counts: Counter[str]
    """How many rows met each fate."""
    left_out: list[str]
    """What the sheet holds and the study does not keep, each as a phrase."""


@dataclass(frozen=True)
class _Row:
    line: int
    number: int | None
    source: Any
    params: Params
    outputs: dict[str, float]
    failure: str | None
    cost: float | None


def _word(row: Table, column: str | None) -> str:
    """The text of a one-row table's cell, which is empty if there is no such column."""
    try:
        return "" if column is None else row.labels(column)[0]
    except InputError:  # the cell is empty
        return ""


def _number(row: Table, column: str | None) -> float | None:
    value = math.nan if column is None else float(row.numbers(column, allow_empty=True)[0])
    return None if math.isnan(value) else value


def _place(row: Table) -> str:
    return f"{row.path}, line {row.lines[0]}"


def _choice(row: Table, column: str, kind: Category) -> Any:
    word = _word(row, column)
    numbers = [choice for choice in kind.choices if not isinstance(choice, bool) and choice == to_number(word)]
    if numbers:
        _number(row, column)  # which refuses 1,234
        return numbers[0]
    with blaming(_place(row)):
        return matching(word, kind.choices, column)


class _Sheet:
    """A table with each column in its role: an input, an output, one of the study's own, or text that is not kept."""

    def __init__(self, study: Study, table: Table) -> None:
        self._study = study
        self._table = table
        self._labels = list(study.costs)
        self._rows = [table.select(np.arange(len(table)) == at) for at in range(len(table))]
        # Exact names go first, so that an output called Cost is not taken for the run's cost.
        wanted = [*map(views.column_for, [*study.goal.needs, *study.space.dimensions]), *views.OWN_COLUMNS]
        self._columns = {name: name for name in wanted if name in table.names}
        for name in wanted:
            if name not in self._columns and table.has(name) and table.find(name) not in self._columns.values():
                self._columns[name] = table.find(name)
        self._needed = {name: self._required(views.column_for(name)) for name in sorted(study.goal.needs)}
        others = [column for column in table.names if column not in self._columns.values()]
        self._extras = {views.name_for(column): column for column in others if self._holds_numbers(column)}
        self.text_columns = [
            column
            for column in others
            if column not in self._extras.values() and any(_word(row, column) for row in self._rows)
        ]

    def _required(self, name: str) -> str:
        if name not in self._columns:
            like = self._table.find(name)  # which refuses a name that no column has
            raise InputError(f"{self._table.path} has no column {name!r}, as {like!r} is another one; add it.")
        return self._columns[name]

    def _holds_numbers(self, column: str) -> bool:
        return not self._table.is_text(column) and any(is_number(_word(row, column)) for row in self._rows)

    def _params(self, row: Table) -> Params:
        """The inputs that the row gives. A numbered row may leave any of them out."""
        params = {}
        for name, kind in self._study.space.dimensions.items():
            column = self._columns.get(views.column_for(name))
            if column is None:
                continue
            if isinstance(kind, Category):
                if _word(row, column):
                    params[name] = _choice(row, column, kind)
            elif (value := _number(row, column)) is not None:
                params[name] = value
        return params

    def _read(self, row: Table) -> _Row:
        own = {name: self._columns.get(name) for name in views.OWN_COLUMNS}
        failure = None
        columns = self._needed | self._extras
        if any(_word(row, column).lower() in _FAILURE_WORDS for column in (own["state"], *self._needed.values())):
            failure = _word(row, own["reason"]) or "told as failed"
            columns = {name: column for name, column in self._extras.items() if is_number(_word(row, column))}
        outputs = {}
        for name, column in columns.items():
            if _word(row, column).lower() not in _FAILURE_WORDS and (value := _number(row, column)) is not None:
                outputs[name] = value
        number = _number(row, own["trial"])
        label = _word(row, own["source"])
        with blaming(_place(row)):
            if number is not None and number % 1:
                raise InputError(f"the trial must be a whole number, not {number}.")
            source = matching(label, self._labels, "source") if label and self._labels != [None] else None
        return _Row(
            line=int(row.lines[0]),
            number=None if number is None else int(number),
            source=source,
            params=self._params(row),
            outputs=outputs,
            failure=failure,
            cost=_number(row, own["cost"]),
        )

    def rows(self) -> list[_Row]:
        return [self._read(row) for row in self._rows]


def _is_rounding(told: float, exact: float, most: float) -> bool:
    """Whether `told` is `exact`, cut to the digits that it shows, and no further off than `most`."""
    last_digit = 10.0 ** min(int(Decimal(repr(told)).normalize().as_tuple().exponent), 0)
    return math.isclose(told, exact, rel_tol=_SINGLE_PRECISION) or abs(told - exact) <= min(last_digit, most)


def _difference(study: Study, row: _Row, trial: Trial, share: float) -> str | None:
    """How the row's source or inputs differ from the trial's, if they do by more than rounding."""
    if row.source not in (None, trial.source):
        return f"source {trial.source}, not {row.source}"
    for name, told in row.params.items():
        kind = study.space.dimensions[name]
        exact = trial.params[name]
        is_rounded = type(kind) is Real and _is_rounding(told, exact, share * (kind.high - kind.low))
        if told != exact and not is_rounded:
            return f"{name} = {exact}, not {told}"
    return None


def _differing_outputs(row: _Row, trial: Trial) -> set[str]:
    """The row's outputs that the trial lacks, or has with another value."""
    exact = trial.outputs
    return {
        name
        for name, told in row.outputs.items()
        if name not in exact or not _is_rounding(told, exact[name], _OUTPUT_ROUNDING * abs(exact[name]))
    }


def _has_result(study: Study, row: _Row, trial: Trial) -> bool:
    if row.failure:
        return trial.state == FAILED
    return trial.state != PENDING and not study.goal.needs & _differing_outputs(row, trial)


class _Teller:
    """Tells rows to a study, each to a trial from before this sheet or as a run of the user's own."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._trials = {trial.number: trial for trial in study.trials}
        self._numbers = np.array(list(self._trials), dtype=int)
        self._claims: dict[int, _Row] = {}
        self._ranges = {name: kind for name, kind in study.space.dimensions.items() if type(kind) is Real}
        self._values = {name: np.array([t.params[name] for t in self._trials.values()]) for name in self._ranges}

    def _unclaimed_near(self, params: Params) -> list[Trial]:
        """A first sieve, so that a long sheet does not compare every row with every trial."""
        is_near = np.ones(len(self._numbers), dtype=bool)
        for name, kind in self._ranges.items():
            values = self._values[name]
            reach = _OWN_ROUNDING * (kind.high - kind.low) + 2 * _SINGLE_PRECISION * np.abs(values)
            is_near &= np.abs(values - params[name]) <= reach
        return [self._trials[number] for number in self._numbers[is_near].tolist() if number not in self._claims]

    def _trial_of(self, row: _Row) -> Trial | None:
        """The trial that a row is about; None for a run of the user's own that is new."""
        study = self._study
        if row.number is not None:
            if (trial := self._trials.get(row.number)) is None:
                raise InputError(f"there is no trial {row.number:.15g}; leave the cell empty for a run of your own.")
            if difference := _difference(study, row, trial, _INPUT_ROUNDING):
                raise InputError(
                    f"trial {trial.number} has {difference}; empty the trial cell if you ran other inputs."
                )
            return trial
        study.space.checked(row.params)
        row = replace(row, source=row.source or study.target)
        same = [each for each in self._unclaimed_near(row.params) if not _difference(study, row, each, _OWN_ROUNDING)]
        known = [trial for trial in same if _has_result(study, row, trial)]
        pending = [trial for trial in same if trial.state == PENDING]
        return next(iter(known + pending), None)

    def tell(self, row: _Row) -> str:
        """Tell one row, and say what became of it."""
        study = self._study
        if not row.failure and (missing := study.goal.needs - row.outputs.keys()):
            if missing == study.goal.needs:
                return "without a result yet"
            raise InputError(f"{min(missing)} is empty; fill it in, or write failed there.")
        if (trial := self._trial_of(row)) is None:
            study.add(row.params, row.outputs, row.source, row.cost or 0.0, failure=row.failure)
            return "added as your own"
        earlier = self._claims.setdefault(trial.number, row)
        if earlier is not row:
            if (earlier.outputs, earlier.failure) != (row.outputs, row.failure):
                raise InputError(
                    f"trial {trial.number} is also on line {earlier.line}, with another result; "
                    "delete one row, or empty its trial cell if it is a repeat of your own."
                )
            return "already known"
        if not _has_result(study, row, trial):
            study.tell(trial, row.outputs, failure=row.failure, cost=row.cost)
            return "recorded as failed" if row.failure else "recorded"
        further = _differing_outputs(row, trial)
        if row.failure or not further:
            return "already known"
        study.tell(trial, trial.outputs | {name: row.outputs[name] for name in further})
        return "given further outputs"


def tell_sheet(study: Study, table: Table) -> Told:
    """Record every row of a table in a study, or none of them."""
    sheet = _Sheet(study, table)
    rows = sheet.rows()
    counts = Counter[str]()
    with study.transaction():
        teller = _Teller(study)
        for row in sorted(rows, key=lambda row: row.number is None):  # numbered rows claim their trials first
            with blaming(f"{table.path}, line {row.line}"):
                counts[teller.tell(row)] += 1
    left_out = [f"the text in column {column!r}" for column in sheet.text_columns]
    without_result = [row for row in rows if row.failure or not study.goal.needs & row.outputs.keys()]
    for name in sorted({name for row in without_result for name in row.outputs}):
        left_out.append(f"{name} of runs that have no result")
    return Told(counts, left_out)
