"""Finding the rows that sum up the runs above them: a mean, a standard deviation, a total.

Such a row is known by its numbers, so the language of its label does not matter. Each must equal a statistic of its
column, to the digits shown. A real run can do that too, by chance or by design, so the match is weighed:

- A row that is set apart (by an odd label, a blank line, blank cells or a neighbouring summary) is left out.
- A row that is not, but matches too closely for chance, is refused, since only the user can tell.
- A row that a design explains is a run: the centre of symmetric columns, a corner, or a repeat.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpfuse.errors import InputError
from gpfuse.tables.cells import is_missing, is_number, resembles_number, spelling_key, without_percent
from gpfuse.tables.table import Column, Table, line_list, log

# Any of the last rows may be a summary. Further up, as subtotals are, it takes a label or a blank line.
_LAST_ROWS = 16
_ROWS_SEARCHED = 2000
_MOST_CANDIDATES = 100
# The chance that a run matches as closely, below which a row counts as a summary.
_CHANCE_IF_LABELLED = 0.05
_CHANCE_IF_SET_APART = 0.01
_CHANCE_OTHERWISE = 0.002
_CHANCE_IF_RUNS_FOLLOW = 1e-6
# With fewer runs, small whole numbers add up by accident: 1, 2, 3.
_FEWEST_RUNS_IF_UNLABELLED = 3
# A label is rare if the commonest kind of cell in its column is this many times as frequent.
_RARITY = 4
# The peak of a normal density, times the two sides of a tolerance.
_DENSITY = 0.8
_STD_PER_MEDIAN_DEVIATION = 1.4826  # For a normal distribution.
# Spreadsheets keep 15 digits, and add up in their own order.
_RELATIVE_ERROR = 1e-12

# A sweep is known by this many equal steps, which rounding may make differ by this share.
_STEPS = 3
_STEP_ERROR = 0.05
# There are many other statistics, so a run is that much more likely to match one of them.
_USUAL_STATISTICS = {"sum", "mean", "std"}
_PENALTY_IF_UNUSUAL = 10
_ORDER_STATISTICS = {"min", "max", "median", "lower quartile", "upper quartile"}
# A spreadsheet's total row may add up one column, and average or count the next.
_MIXED_STATISTICS = {"sum", "mean", "count"}
# These words settle only what the numbers leave open.
_SUMMARY_WORD = re.compile(
    r"(?:grand |sub)?totals?|totale|sum|summe|suma|somme|gesamt|mean|average|avg|mittelwert|moyenne|promedio|"
    r"std|st\.? ?dev|std\.? dev|standard deviation|итого|среднее|合计|合計|平均"
)


class _Match(NamedTuple):
    """How a row compares with the statistics of some runs."""

    chance: float  # That a run would match as closely; 1 if the design explains the match.
    cells: int  # How many were compared.
    is_repeat: bool  # Of one of the runs.


def _rounding(text: str) -> float:
    """Half a unit of the number's last digit."""
    parts = re.fullmatch(r"[^.,eEdD]*+[.,]?(\d*+)(?:[eEdD]?([-+]?\d{1,3}))?", without_percent(text))
    if parts is None:
        return 0.0
    return float(Decimal("0.5").scaleb(max(int(parts[2] or 0) - len(parts[1]), -400)))


def _statistics(values: np.ndarray, rounding: float) -> Iterable[tuple[str, float, float]]:
    """Each statistic's name and value, and how far it may be off if the values were rounded after it was taken."""
    count = len(values)
    mean = values.mean()
    slack = 2 * rounding / math.sqrt(count)
    yield "count", count, 0.0
    yield "mean", mean, slack
    yield "sum", values.sum(), count * slack
    for std in (values.std(ddof=1), values.std()):
        yield "std", std, slack
        yield "variance", std**2, 2 * std * slack
        yield "standard error", std / math.sqrt(count), slack
        if mean:
            yield "relative std", std / mean, slack / abs(mean)
            yield "relative std", 100 * std / mean, 100 * slack / abs(mean)
    quartiles = np.quantile(values, [0, 0.25, 0.5, 0.75, 1])
    yield "min", quartiles[0], 0.0
    yield "lower quartile", quartiles[1], rounding
    yield "median", quartiles[2], rounding
    yield "upper quartile", quartiles[3], rounding
    yield "max", quartiles[4], 0.0
    yield "range", quartiles[4] - quartiles[0], 2 * rounding


@dataclass
class _Numbers:
    """A column of numbers, as the search sees it."""

    column: Column

    @cached_property
    def values(self) -> np.ndarray:
        return self.column.numbers[0]

    def rounding(self, row: int) -> float:
        if self.column.parsed is None:
            return _rounding(self.column.cell(row))
        return _rounding(repr(float(self.values[row])).removesuffix(".0"))  # The text would have to be parsed again.

    def counts_on(self, row: int) -> bool:
        """Whether the cell is the next run number. Those may have been filled down past the runs."""
        return row >= _STEPS and bool((np.diff(self.values[row - _STEPS : row + 1]) == 1).all())

    def steps_on(self, row: int, runs: np.ndarray) -> bool:
        """Whether the cell is the next step of a sweep that the runs make."""
        steps = np.diff(self.values[[*runs[-_STEPS:], row]])
        return len(steps) == _STEPS and bool(steps.all() and np.ptp(steps) <= _STEP_ERROR * abs(steps[0]))

    def chances(self, row: int, runs: np.ndarray, is_labelled: bool) -> tuple[dict[str, float], bool]:
        """For each statistic that the cell equals, the chance of that; and whether the runs are symmetric about it."""
        runs = runs[~np.isnan(self.values[runs])]
        if len(runs) < 2:
            return {}, False
        values, value = self.values[runs], self.values[row]
        rounding = min(self.rounding(run) for run in runs[-_LAST_ROWS:])
        rounding = 0.0 if rounding == 0.5 else rounding  # Whole numbers are taken to be exact.
        noise = _RELATIVE_ERROR * np.median(np.abs(values))
        tolerance = self.rounding(row) + noise
        # Measured from the median, or one diverged run would make every match look close.
        median = np.median(values)
        spread = max(_STD_PER_MEDIAN_DEVIATION * np.median(np.abs(values - median)), abs(value - median))
        repeats = int((values == value).sum())
        is_rounded = is_labelled and tolerance > 2 * rounding

        chances: dict[str, float] = {}
        for name, statistic, slack in _statistics(values, rounding):
            distance = abs(value - statistic)
            if not distance <= tolerance + slack + _RELATIVE_ERROR * abs(value):
                continue
            chance = min(_DENSITY * max(distance, tolerance) / spread, 1.0) if spread else 1.0
            if name in ("min", "max") and not repeats and not is_rounded:
                chance = 1.0  # A run just beyond the others looks the same.
            elif name in _ORDER_STATISTICS and repeats > 1:
                chance = 1.0  # It is a level of the design.
            chances[name] = min(chance, chances.get(name, 1.0))
        if not chances:
            return {}, False
        ordered = np.sort(values)
        asymmetry = np.abs(ordered + ordered[::-1] - 2 * value).max()
        return chances, bool(asymmetry <= 4 * min(rounding, tolerance) + 4 * noise)


class _Search:
    """The evidence in one table."""

    def __init__(self, table: Table) -> None:
        self.lines = table.lines
        self._first = max(len(table) - _ROWS_SEARCHED, 0)
        self._numbers: list[_Numbers] = []
        self._texts: list[Column] = []
        self.odd_labels: dict[int, str] = {}
        self.captioned: set[int] = set()  # The label stands where the other rows begin with a number.
        self.claimed: set[int] = set()  # The label is a word such as Total, among labels of another kind.
        for column in [table.row_names, *table.columns.values()]:
            if column is not None:
                self._add(column, is_index=column is table.row_names)

    def _add(self, column: Column, is_index: bool) -> None:
        """Take the column as numbers, noting any label among them, or else as labels."""
        if column.parsed is None:
            cells = {row: column.cell(row) for row in range(self._first, len(self.lines))}
            words = {row: cell for row, cell in cells.items() if not is_missing(cell) and not resembles_number(cell)}
            numbers = sum(map(is_number, cells.values()))
            if numbers < max(len(words) / 2, 2):
                self._add_labels(column, cells)
                return
            counts = Counter(words.values())
            for row, word in words.items():
                is_first = all(np.isnan(earlier.values[row]) for earlier in self._numbers)  # Unlike "failed".
                if is_first and counts[word] <= max(numbers / _RARITY, 1):
                    self.odd_labels[row] = word
                    self.captioned.add(row)
                    if _is_summary_word(word):
                        self.claimed.add(row)
        if not is_index:
            self._numbers.append(_Numbers(column))

    def _add_labels(self, column: Column, cells: dict[int, str]) -> None:
        """A label is odd if the others follow a pattern, such as "run 7" or a few categories, and it does not."""
        self._texts.append(column)
        patterns = {row: re.sub(r"\d++", "0", cell.casefold()) for row, cell in cells.items()}
        counts = Counter(patterns.values())
        commonest = max(counts.values())
        for row, cell in cells.items():
            count = counts[patterns[row]]
            is_rare = commonest > 2 and count <= max(commonest / _RARITY, 1) and not is_missing(cell)
            is_last_word = count == 1 and row >= len(self.lines) - _LAST_ROWS and _is_summary_word(cell)
            if is_rare or is_last_word:
                self.odd_labels[row] = cell
            if is_rare and is_last_word:
                self.claimed.add(row)

    @cached_property
    def after_gap(self) -> set[int]:
        """The rows below a blank line, unless blank lines are the rule."""
        steps = np.diff(self.lines[self._first :])
        if not len(steps):
            return set()
        return set((self._first + 1 + np.flatnonzero(steps > np.median(steps))).tolist())

    def candidates(self) -> list[int]:
        """The rows that are worth comparing with those above them, from the top down."""
        last = range(max(len(self.lines) - _LAST_ROWS, 0), len(self.lines))
        return sorted({*last, *self.odd_labels, *self.after_gap})[-_MOST_CANDIDATES:]

    def is_set_apart(self, row: int) -> bool:
        """Whether a label, a blank line or blank cells make the row look unlike the runs."""
        if row in self.odd_labels or row in self.after_gap:
            return True
        # A blank at the end of the row is a result that is still to come.
        filled = [not np.isnan(each.values[row]) for each in self._numbers if not np.isnan(each.values[:row]).any()]
        lacks_label = any(not column.cell(row) and column.cell(0) and column.cell(row - 1) for column in self._texts)
        return lacks_label or filled != sorted(filled, reverse=True)

    def has_numbers(self, row: int) -> bool:
        """Whether the row is more than a heading or a footnote."""
        return any(not np.isnan(each.values[row]) for each in self._numbers)

    def groups(self, row: int, runs: np.ndarray, last_summary: int) -> Iterable[np.ndarray]:
        """The runs that the row may sum up: all above it, those since the last summary, or those of its category."""
        yield runs
        if 0 <= last_summary < runs[-1]:
            yield runs[runs > last_summary]
        if row in self.odd_labels:
            for column in self._texts:
                codes = column.distinct[1]
                yield runs[codes[runs] == codes[row]]

    def match(self, row: int, runs: np.ndarray, may_mix: bool) -> _Match | None:
        """How the row compares with these runs; None if some number in it is no statistic of theirs."""
        compared = []
        found = []
        is_centre = True
        for each in self._numbers:
            if np.isnan(each.values[row]) or each.counts_on(row):
                continue
            chances, is_symmetric = each.chances(row, runs, row in self.odd_labels)
            if not chances or each.steps_on(row, runs):
                return None
            compared.append(each.values)
            found.append(chances)
            is_centre &= is_symmetric
        if not found:
            return None
        weights = _independent_shares(np.array([values[runs] for values in compared]))
        totals = []
        for name in set(found[0]).intersection(*found):
            total = np.prod(np.power([chances[name] for chances in found], weights))
            totals.append(total if name in _USUAL_STATISTICS else total * _PENALTY_IF_UNUSUAL)
        if may_mix and all(_MIXED_STATISTICS.intersection(chances) for chances in found):
            best = [min(chances.get(name, 1.0) for name in _MIXED_STATISTICS) for chances in found]
            totals.append(np.prod(np.power(best, weights)))
        if not totals:
            return None
        is_repeat = np.logical_and.reduce([values[runs] == values[row] for values in compared]).any()
        return _Match(1.0 if is_centre or is_repeat else min(*totals, 1.0), len(found), bool(is_repeat))


def _independent_shares(columns: np.ndarray) -> np.ndarray:
    """How much each column counts. Columns that move together also match together, so they share one vote."""
    complete = columns[:, ~np.isnan(columns).any(axis=0)]
    if len(columns) == 1 or complete.shape[1] < 2:
        return np.ones(len(columns))
    shared = np.nan_to_num(np.corrcoef(complete)) ** 2
    return 1 / np.maximum(shared.sum(axis=1), 1.0)


def _is_summary_word(label: str) -> bool:
    return bool(_SUMMARY_WORD.fullmatch(spelling_key(label).strip(":. ")))


def report_summaries(path: Path, lines: Iterable[int]) -> None:
    """Say that these lines were left out as summaries."""
    log.warning(f"{path}: left out the rows that sum up the runs, as a mean or a total does ({line_list(lines)}).")


def without_summaries(table: Table, are_runs: bool = True) -> Table:
    """The table, as read from a file, without its summary rows, which are reported.

    `are_runs` is False for points to predict at. There a row in doubt does no harm, so it is kept and not refused.
    """
    with np.errstate(all="ignore"):  # The statistics of huge numbers overflow, and then match nothing.
        summaries, doubtful = _classify(_Search(table), are_runs)
    if doubtful and are_runs:
        raise InputError(
            f"{table.path}, {line_list(table.lines[doubtful])}: this looks like a summary of the rows above, such as "
            "their mean or total; delete it or, if it is a run, move it to the top."
        )
    if not summaries:
        return table
    report_summaries(table.path, table.lines[summaries])
    kept = np.ones(len(table), dtype=bool)
    kept[summaries] = False
    return Table(table.path, {name: column.only(kept) for name, column in table.columns.items()}, table.lines[kept])


def _classify(search: _Search, are_runs: bool) -> tuple[list[int], list[int]]:
    """The rows that are summaries, and those that may be."""
    summaries: list[int] = []
    doubtful: list[int] = []
    is_run = np.ones(len(search.lines), dtype=bool)
    for row in search.candidates():
        if row < 2 or not is_run[row] or not (are_runs or search.is_set_apart(row)):
            continue
        runs = np.flatnonzero(is_run[:row])
        for group in search.groups(row, runs, max(summaries, default=-1)):
            if block := _block_from(search, row, group):
                is_run[block.rows] = False
                (summaries if block.is_certain else doubtful).extend(block.rows)
                break
        else:
            # A total that is out of date, or a statistic that is not known here, is still no run.
            follows_summary = row - 1 in summaries + doubtful and row >= len(is_run) - _LAST_ROWS
            if search.has_numbers(row) and (row in search.claimed or (follows_summary and row in search.odd_labels)):
                doubtful.append(row)
                is_run[row] = False
    return summaries, doubtful


class _Block(NamedTuple):
    """Rows that follow one another, and all match statistics of the same runs."""

    rows: list[int]
    is_certain: bool


def _block_from(search: _Search, start: int, runs: np.ndarray) -> _Block | None:
    """The summary rows that begin at `start`, if the evidence of all of them together is enough."""
    matches: dict[int, _Match] = {}
    for row in range(start, min(start + _LAST_ROWS, len(search.lines))):
        match = search.match(row, runs, may_mix=search.is_set_apart(row))
        if match is None:
            break
        matches[row] = match
    # A run that a design explains, such as its centre, may well stand just above or below the summaries.
    is_apart = bool(matches) and search.is_set_apart(start)
    if not is_apart and any(map(search.is_set_apart, matches)) and matches[start].chance == 1:
        return None
    if any(row in search.odd_labels for row in matches):
        matches = {row: match for row, match in matches.items() if match.chance < 1 or search.is_set_apart(row)}
    if start not in matches:
        return None

    rows = list(matches)
    chance = min(match.chance for match in matches.values())
    if start in search.odd_labels:
        has_caption = start in search.captioned and not all(match.is_repeat for match in matches.values())
        if chance < _CHANCE_IF_LABELLED or has_caption or _is_summary_word(search.odd_labels[start]):
            return _Block(rows, is_certain=True)
    if len(runs) < _FEWEST_RUNS_IF_UNLABELLED:
        return None
    following = rows[-1] + 1
    if following < len(search.lines) and not search.is_set_apart(following):
        threshold = _CHANCE_IF_RUNS_FOLLOW
    else:
        threshold = _CHANCE_IF_SET_APART if is_apart else _CHANCE_OTHERWISE
    if chance < threshold and (is_apart or matches[start].cells > 1):
        return _Block(rows, is_certain=is_apart)
    return None
