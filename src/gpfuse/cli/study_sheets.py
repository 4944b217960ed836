"""The tables that `ask` hands out and `tell` takes back."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from gpfuse.cli.names import matching
from gpfuse.errors import InputError
from gpfuse.search.dimensions import Category, Real
from gpfuse.search.space import Params
from gpfuse.study import views
from gpfuse.study.config import blaming
from gpfuse.study.study import Study
from gpfuse.study.trial import DONE, FAILED, PENDING, Trial
from gpfuse.tables import Table
from gpfuse.tables.cells import spelling_key, to_number

_FAILURE_WORDS = {"failed", "fail", "nan"}
_COARSEST_ROUNDING = 0.05  # of an input's range
# Without a trial number, less is allowed: a run of the user's own may well lie near one that was asked for.
_OWN_ROUNDING = 1e-3


def blank_sheet(study: Study, trials: list[Trial]) -> pd.DataFrame:
    sheet = views.table(trials, study.space).drop(columns=["state", "cost", "reason"])
    wanted = [*map(views.column_for, sorted(study.goal.needs)), *["cost"] * bool(study.measured)]
    return sheet.assign(**dict.fromkeys(wanted, math.nan))


@dataclass(frozen=True)
class _Row:
    line: int
    number: int | None
    source: Any
    params: Params
    outputs: dict[str, float]
    failure: str | None
    cost: float | None


def _word(row: Table, name: str) -> str:
    try:
        return row.labels(name)[0]
    except InputError:  # the cell is empty, or there is no such column
        return ""


def _number(row: Table, name: str) -> float | None:
    value = float(row.numbers(name, allow_empty=True)[0]) if row.has(name) else math.nan
    return None if math.isnan(value) else value


def _param(row: Table, name: str, kind: Real | Category) -> Any:
    if not isinstance(kind, Category):
        return _number(row, name)
    if not (word := _word(row, name)):
        return None
    same = [choice for choice in kind.choices if choice == to_number(word) and not isinstance(choice, bool)]
    with blaming(f"{row.path}, line {row.lines[0]}"):
        return same[0] if same else matching(word, kind.choices, name)


def _read_row(study: Study, row: Table, needed: dict[str, str], extras: list[str], labels: list[Any]) -> _Row:
    dimensions = study.space.dimensions.items()
    params = {name: _param(row, views.column_for(name), kind) for name, kind in dimensions}
    outputs, failure = {}, None
    if any(_word(row, column).lower() in _FAILURE_WORDS for column in ("state", *needed.values())):
        failure = _word(row, "reason") or "told as failed"
    else:
        outputs = {name: _number(row, column) for name, column in needed.items()}
        outputs |= {name: to_number(_word(row, name)) for name in extras}
    number = _number(row, "trial")
    with blaming(f"{row.path}, line {row.lines[0]}"):
        if number is not None and number % 1:
            raise InputError(f"the trial must be a whole number, not {number}.")
        source = matching(word, labels, "source") if (word := _word(row, "source")) and labels != [None] else None
    return _Row(
        int(row.lines[0]),
        None if number is None else int(number),
        source,
        {name: value for name, value in params.items() if value is not None},
        {name: value for name, value in outputs.items() if value is not None and math.isfinite(value)},
        failure,
        _number(row, "cost"),
    )


def _read_rows(study: Study, table: Table) -> list[_Row]:
    needed = {name: table.find(views.column_for(name)) for name in sorted(study.goal.needs)}
    taken = {*views.OWN_COLUMNS, *map(views.column_for, study.space.dimensions), *needed.values()}
    extras = [name for name in table.names if spelling_key(name) not in map(spelling_key, taken)]
    labels, rows = list(study.costs), np.arange(len(table))
    return [_read_row(study, table.select(rows == at), needed, extras, labels) for at in rows]


def _is_rounding(told: float, exact: float, most: float) -> bool:
    """Whether `told` is `exact`, cut to the digits that it shows."""
    last_digit = 10.0 ** min(int(Decimal(repr(told)).normalize().as_tuple().exponent), 0)
    return math.isclose(told, exact, rel_tol=1e-6) or abs(told - exact) <= min(last_digit, most)


def _difference(study: Study, row: _Row, trial: Trial, share: float = _COARSEST_ROUNDING) -> str | None:
    if row.source not in (None, trial.source):
        return f"source {trial.source}, not {row.source}"
    for name, told in row.params.items():
        kind, exact = study.space.dimensions[name], trial.params[name]
        most = share * (kind.high - kind.low) if type(kind) is Real else 0.0
        if told != exact and not (most and _is_rounding(told, exact, most)):
            return f"{name} = {exact}, not {told}"
    return None


def _has_result(study: Study, row: _Row, trial: Trial) -> bool:
    if row.failure or trial.state != DONE:
        return bool(row.failure) and trial.state == FAILED
    exact = trial.outputs
    return all(_is_rounding(row.outputs[name], exact[name], 0.01 * abs(exact[name])) for name in study.goal.needs)


class _Known:
    """The trials from before this sheet, and those of them that no row has claimed yet."""

    def __init__(self, study: Study) -> None:
        self.trials, self._space = study.trials, study.space
        self._real = [name for name, kind in study.space.dimensions.items() if type(kind) is Real]
        self._values = np.array([[trial.params[name] for trial in self.trials] for name in self._real])
        self.is_free = np.ones(len(self.trials), dtype=bool)

    def near(self, params: Params) -> list[Trial]:
        """A first sieve, so that a long sheet does not compare every row with every trial."""
        kept = self.is_free.copy()
        for name, values in zip(self._real, self._values, strict=True):
            kind: Any = self._space.dimensions[name]
            kept &= np.abs(values - params[name]) <= _OWN_ROUNDING * (kind.high - kind.low) + 2e-6 * np.abs(values)
        return [self.trials[at] for at in np.flatnonzero(kept)]


def _trial_of(study: Study, row: _Row, known: _Known) -> Trial | None:
    """None for a run of the user's own that is new."""
    if row.number is not None:
        if not 0 <= row.number < len(known.trials):
            raise InputError(f"there is no trial {row.number}; leave the cell empty for a run of your own.")
        if difference := _difference(study, row, trial := known.trials[row.number]):
            raise InputError(f"trial {trial.number} has {difference}; empty the trial cell if you ran other inputs.")
        return trial
    study.space.checked(row.params)
    row = replace(row, source=row.source or study.target)
    same = [trial for trial in known.near(row.params) if not _difference(study, row, trial, _OWN_ROUNDING)]
    return next((t for t in same if _has_result(study, row, t)), next((t for t in same if t.state == PENDING), None))


def _tell_row(study: Study, row: _Row, known: _Known) -> str:
    """Returns what became of it."""
    if not row.failure and (missing := study.goal.needs - row.outputs.keys()):
        if missing == study.goal.needs:
            return "without a result yet"
        raise InputError(f"{min(missing)} is empty; fill it in, or write failed there.")
    if (trial := _trial_of(study, row, known)) is None:
        study.add(row.params, row.outputs, row.source, row.cost or 0.0, failure=row.failure)
        return "added as your own"
    known.is_free[trial.number] = False
    if _has_result(study, row, trial):
        return "already known"
    study.tell(trial, row.outputs, failure=row.failure, cost=row.cost)
    return "recorded as failed" if row.failure else "recorded"


def tell_sheet(study: Study, table: Table) -> Counter[str]:
    """Counts the rows by what became of them."""
    rows, counts = _read_rows(study, table), Counter[str]()
    with study.transaction():
        known = _Known(study)
        for row in sorted(rows, key=lambda row: row.number is None):  # numbered rows claim their trials first
            with blaming(f"{table.path}, line {row.line}"):
                counts[_tell_row(study, row, known)] += 1
    return counts
