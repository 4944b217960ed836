"""The tables that `ask` hands out and `tell` takes back.

A row is matched to its trial by number, or else by its inputs. Spreadsheets round, so a told number stands for the
exact one if it is that number cut to the digits that it shows. One that differs by more is the real setting.
"""

import math
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpfuse.cli.names import matching, one_of, split_pairs
from gpfuse.errors import InputError
from gpfuse.search.dimensions import Category, Integer, Real, is_continuous
from gpfuse.search.space import Params
from gpfuse.study import views
from gpfuse.study.config import blaming
from gpfuse.study.study import Study
from gpfuse.study.trial import DONE, FAILED, PENDING, WITHDRAWN, Trial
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
            points = [study.space.applying(trial.params) for trial in trials]
            sheet[views.column_for(name)] = [str(point.get(name, "")) for point in points]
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
    moved: list[str]
    """The trials whose settings were not those asked for, each as a phrase."""


@dataclass(frozen=True)
class _Row:
    line: int
    number: int | None
    source: Any
    params: Params
    outputs: dict[str, float]
    failure: str | None
    cost: float | None
    is_withdrawn: bool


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
        words = {_word(row, column).lower() for column in (own["state"], *self._needed.values())}
        if is_withdrawn := WITHDRAWN in words:
            columns = {}
        elif words & _FAILURE_WORDS:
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
            is_withdrawn=is_withdrawn,
        )

    def rows(self) -> list[_Row]:
        return [self._read(row) for row in self._rows]


def _is_rounding(told: float, exact: float, most: float) -> bool:
    """Whether `told` is `exact`, cut to the digits that it shows, and no further off than `most`."""
    last_digit = 10.0 ** min(int(Decimal(repr(told)).normalize().as_tuple().exponent), 0)
    return math.isclose(told, exact, rel_tol=_SINGLE_PRECISION) or abs(told - exact) <= min(last_digit, most)


def _other_settings(study: Study, row: _Row, trial: Trial, share: float) -> Params:
    """The row's inputs that differ from the trial's by more than rounding."""
    found = {}
    idle = study.space.idle(trial.params | row.params)
    for name, told in row.params.items():
        kind, exact = study.space.dimensions[name], trial.params[name]
        if told == exact or name in idle:
            continue
        # What has steps is written in full, so a near value is another setting.
        most = share * (kind.high - kind.low) if type(kind) is Real and is_continuous(kind) else 0.0
        if isinstance(kind, Category | Integer) or not _is_rounding(told, exact, most):
            found[name] = told
    return found


def _differing_outputs(row: _Row, trial: Trial, share: float = _OUTPUT_ROUNDING) -> set[str]:
    """The row's outputs that the trial lacks, or has with another value."""
    exact = trial.outputs
    return {
        name
        for name, told in row.outputs.items()
        if name not in exact or not _is_rounding(told, exact[name], share * abs(exact[name]))
    }


def _has_result(study: Study, row: _Row, trial: Trial) -> bool:
    if row.failure:
        return trial.state == FAILED
    return trial.state != PENDING and not study.goal.needs & _differing_outputs(row, trial)


class _Teller:
    """Tells rows to a study, each to a trial from before this sheet or as a run of the user's own."""

    def __init__(self, study: Study, replaces: bool, note: str | None) -> None:
        self._study, self._replaces, self._note = study, replaces, note
        self._withdrawn = study.state.log.withdrawn()
        self._trials = {trial.number: trial for trial in study.trials}
        # The same sheet, told again, must not bring back a run of the user's own that was withdrawn or corrected.
        earlier = [each.before for each in study.state.log.revisions() if each.before.state != PENDING]
        names = study.space.dimensions.keys()
        self._known = [*self._trials.values(), *(trial for trial in earlier if trial.params.keys() == names)]
        self._claims: dict[int, _Row] = {}
        self._ranges = {name: kind for name, kind in study.space.dimensions.items() if type(kind) is Real}
        self._values = {name: np.array([t.params[name] for t in self._known], dtype=float) for name in self._ranges}
        self.moved: list[str] = []

    def _at(self, row: _Row) -> list[Trial]:
        """The unclaimed trials at a row's inputs. A sieve comes first, so that a long sheet is not slow."""
        study, params = self._study, self._study.space.checked(row.params)
        is_near = np.ones(len(self._known), dtype=bool)
        for name, kind in self._ranges.items():
            values = self._values[name]
            reach = _OWN_ROUNDING * (kind.high - kind.low) + 2 * _SINGLE_PRECISION * np.abs(values)
            is_near &= np.abs(values - params[name]) <= reach
        return [
            trial
            for trial in compress(self._known, is_near)
            if trial.number not in self._claims
            and trial.source == (row.source or study.target)
            and not _other_settings(study, row, trial, _OWN_ROUNDING)
        ]

    def _numbered(self, row: _Row, number: int) -> Trial:
        if (trial := self._trials.get(number) or self._withdrawn.get(number)) is None:
            raise InputError(f"there is no trial {number:.15g}; leave the cell empty for a run of your own.")
        if row.source not in (None, trial.source):
            raise InputError(
                f"trial {number} has source {trial.source}, not {row.source}; empty the trial cell if you ran that."
            )
        return trial

    def _trial_of(self, row: _Row) -> Trial | None:
        """The trial that a row is about; None for a run of the user's own that is new."""
        if row.number is not None:
            return self._numbered(row, row.number)
        same = self._at(row)
        known = [trial for trial in same if _has_result(self._study, row, trial)]
        pending = [trial for trial in same if trial.state == PENDING]
        if self._replaces and same and not known + pending:
            raise InputError(
                f"trial {same[0].number} has these inputs and another result; give its number to correct it, "
                "or tell this row without --replace if it is a repeat."
            )
        return next(iter(known + pending), None)

    def _real_settings(self, row: _Row, trial: Trial) -> Params:
        """Those that differ from the trial's. What looks more like a slip than a setting needs --replace."""
        study, settings = self._study, _other_settings(self._study, row, trial, _INPUT_ROUNDING)
        if not settings:
            return {}
        asked = {name: trial.params[name] for name in settings}
        difference = f"trial {trial.number} has {views.show_values(asked)}, not {views.show_values(settings)}"
        if not self._replaces:
            if trial.state == DONE:
                raise InputError(f"{difference}; give --replace to correct it.")
            for name, value in settings.items():
                kind = study.space.dimensions[name]
                if isinstance(kind, Real) and not -_INPUT_ROUNDING <= _share_of(kind, value) <= 1 + _INPUT_ROUNDING:
                    raise InputError(f"{difference}, which is far beyond the bounds; give --replace if it is right.")
            for other in self._trials.values():
                if other.state == PENDING and self._is_row_of(row, other):
                    raise InputError(
                        f"{difference} as trial {other.number} has; mend the number, or give --replace if it is right."
                    )
        self.moved.append(f"trial {trial.number} with {views.show_values(settings)}")
        return settings

    def _is_row_of(self, row: _Row, trial: Trial) -> bool:
        is_complete = self._study.space.applying(trial.params).keys() <= row.params.keys()
        return is_complete and not _other_settings(self._study, row, trial, _OWN_ROUNDING)

    def _withdraw(self, row: _Row) -> str:
        if row.number is None:
            raise InputError("a run is withdrawn by its number; fill in the trial cell, or delete the row.")
        if self._numbered(row, row.number).number in self._withdrawn:
            return "already known"
        if self._trials[row.number].state == DONE and not self._replaces:
            raise InputError(f"trial {row.number} has a result; give --replace to withdraw it all the same.")
        self._study.withdraw(row.number, self._note)
        return WITHDRAWN

    def _is_first_for(self, row: _Row, number: int) -> bool:
        earlier = self._claims.setdefault(number, row)
        if (earlier.outputs, earlier.failure, earlier.is_withdrawn) != (row.outputs, row.failure, row.is_withdrawn):
            raise InputError(
                f"trial {number} is also on line {earlier.line}, with another result; "
                "delete one row, or empty its trial cell if it is a repeat of your own."
            )
        return earlier is row

    def tell(self, row: _Row) -> str:
        """Tell one row, and say what became of it."""
        study = self._study
        if row.is_withdrawn:
            return self._withdraw(row) if row.number is None or self._is_first_for(row, row.number) else "already known"
        if not row.failure and (missing := study.goal.needs - row.outputs.keys()):
            if missing == study.goal.needs:
                return "without a result yet"
            raise InputError(f"{min(missing)} is empty; fill it in, or write failed there.")
        if (trial := self._trial_of(row)) is None:
            study.add(row.params, row.outputs, row.source, row.cost or 0.0, failure=row.failure)
            return "added as your own"
        if not self._is_first_for(row, trial.number):
            return "already known"
        if trial is not self._trials.get(trial.number):
            return f"skipped as {WITHDRAWN if trial.number in self._withdrawn else 'corrected since'}"
        return self._tell_to(trial, row)

    def _tell_to(self, trial: Trial, row: _Row) -> str:
        study, settings = self._study, self._real_settings(row, trial)
        tell = partial(study.tell, trial, failure=row.failure, params=settings, note=self._note)
        if trial.state == DONE and self._replaces:
            # A correction may well be a small one, so no allowance is made for rounding.
            outputs = {name: row.outputs[name] for name in _differing_outputs(row, trial, share=0.0)}
            has_other_cost = row.cost is not None and not _is_rounding(row.cost, trial.cost, 0.0)
            if row.failure or settings or has_other_cost or outputs.keys() & trial.outputs.keys():
                tell(outputs, cost=row.cost, replace=True)
                return "corrected"
        if settings or not _has_result(study, row, trial):
            if trial.state == DONE:
                raise InputError(f"trial {trial.number} already has another result, {_refusal(trial)}")
            tell(row.outputs, cost=row.cost)
            return "recorded as failed" if row.failure else "recorded"
        further = _differing_outputs(row, trial)
        if row.failure or not further:
            return "already known"
        if further & trial.outputs.keys():
            raise InputError(f"trial {trial.number} already has another result, {_refusal(trial)}")
        study.tell(trial, trial.outputs | {name: row.outputs[name] for name in further})
        return "given further outputs"


def _share_of(kind: Real, value: float) -> float:
    return 0.0 if kind.periodic else (value - kind.low) / (kind.high - kind.low)


def _refusal(trial: Trial) -> str:
    return f"{views.show_values(trial.outputs)}; give --replace to correct it."


def tell_sheet(study: Study, table: Table, replaces: bool = False, note: str | None = None) -> Told:
    """Record every row of a table in a study, or none of them. It `replaces` results that differ, if asked to."""
    sheet = _Sheet(study, table)
    rows = sheet.rows()
    counts = Counter[str]()
    with study.transaction():
        teller = _Teller(study, replaces, note)
        for row in sorted(rows, key=lambda row: row.number is None):  # numbered rows claim their trials first
            with blaming(f"{table.path}, line {row.line}"):
                counts[teller.tell(row)] += 1
    left_out = [f"the text in column {column!r}" for column in sheet.text_columns]
    without_result = [row for row in rows if row.failure or not study.goal.needs & row.outputs.keys()]
    for name in sorted({name for row in without_result for name in row.outputs}):
        left_out.append(f"{name} of runs that have no result")
    return Told(counts, left_out, teller.moved)


def fixed_values(study: Study, typed: list[str] | None) -> Params | None:
    """The inputs and values of --fixed."""
    dimensions, fixed = study.space.dimensions, {}
    with blaming("--fixed"):
        for label, word in split_pairs(typed, "it", one_of(dimensions)).items():
            name = matching(label, dimensions, "input")
            if isinstance(kind := dimensions[name], Category):
                fixed[name] = matching(word, kind.choices, name)
            else:
                fixed[name] = to_number(word) if is_number(word) else word
    return fixed or None
