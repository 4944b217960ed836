"""From the files and column names on a command line to the runs that a model is fitted to.

A column's role is never guessed among several: a run number, a time stamp or a second result would pass for an
input, and the model would then look far better than it is.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpfuse.cli.console import say
from gpfuse.cli.names import as_typed, one_of, pairs, split_list, split_pairs
from gpfuse.errors import InputError
from gpfuse.tables import Table, read_table
from gpfuse.tables.cells import spelling_key
from gpfuse.tables.table import line_list, name_list

# A message suggests no more inputs than this.
_MOST_SUGGESTED = 60
_MOST_LONE_LABELS = 5


@dataclass(frozen=True)
class Roles:
    """Which sheets and columns are what, as the options of the same names gave them."""

    inputs: list[str] | None = None
    output: list[str] | None = None
    source: str | None = None
    source_columns: list[str] | None = None
    categorical: list[str] | None = None
    noise_column: str | None = None
    time: str | None = None
    rename: list[str] | None = None
    sheet: list[str] | None = None


class Part(NamedTuple):
    """The successful runs of one file, or of one of its --source-columns."""

    label: str | None
    table: Table
    outputs: list[str]


class Runs(NamedTuple):
    """The arguments of a fit, with the parts that they came from, in order."""

    X: pd.DataFrame
    y: pd.DataFrame | pd.Series
    source: pd.Series | None
    y_std: np.ndarray | None
    time: np.ndarray | None
    units: dict[str, str]
    parts: list[Part]

    def place(self, row: int) -> str:
        """Where a row of X is in the user's files."""
        for part in self.parts:
            if row < len(part.table):
                line = f"line {part.table.lines[row]}"
                return line if len(self.parts) == 1 else f"{line} of {part.label or part.table.path}"
            row -= len(part.table)
        raise IndexError(row)


def split_argument(argument: str) -> tuple[str | None, Path]:
    """The label and the path in `tunnel=runs.csv`. There is no label if a file has that very name."""
    label, equals, path = argument.partition("=")
    if equals and label and not Path(argument).exists():
        return label, Path(path)
    return None, Path(argument)


def renamed(tables: list[Table], rename: list[str] | None) -> list[Table]:
    """The tables with the names that --rename gives."""
    new_names = split_pairs(rename, "--rename", lambda name: any(table.has(name) for table in tables))
    return [table.renamed(new_names) for table in tables]


def columns_named(table: Table, values: list[str] | None) -> list[str]:
    """The columns that an option lists, each once and as the table spells it."""
    return list(dict.fromkeys(table.find(name) for name in split_list(values, table.has)))


def successful(table: Table, outputs: list[str], what: str = "failed run") -> Table:
    """The rows with an output. A row with none is reported and left out; one with some serves for those."""

    def report(rows: np.ndarray, noun: str, lacking: str) -> None:
        if count := int(rows.sum()):
            nouns = noun if count == 1 else noun + "s"
            say(f"{table.path}: left out {count:,} {nouns} with no {lacking} ({line_list(table.lines[rows])}).")

    gaps = np.isnan([table.numbers(name, allow_empty=True) for name in outputs])
    failed = np.logical_and.reduce(gaps)
    if failed.all():
        raise InputError(f"{table.path} has no row with a value for {' or '.join(outputs)}.")
    report(failed, what, " or ".join(outputs))
    for name, own in zip(outputs, gaps, strict=True):
        report(own & ~failed, "run", f"{name}, for that output only")
    return table.select(~failed)


def read_runs(arguments: list[str], roles: Roles) -> Runs:
    """The runs in the files, each given as `path` or `label=path`."""
    labels, paths = zip(*map(split_argument, arguments), strict=True)
    ways_to_name_sources = [any(labels), roles.source, roles.source_columns]
    if sum(map(bool, ways_to_name_sources)) > 1 or any(labels) != all(labels):
        raise InputError("Name the sources in one way: label=file for every file, or --source, or --source-columns.")
    tables = renamed(list(map(read_table, paths, _sheets(labels, roles.sheet))), roles.rename)

    by_source = _source_columns(tables[0], roles)
    inputs, outputs = _inputs_and_outputs(tables, roles, list(by_source.values()))
    if by_source:
        parts = [
            Part(label, successful(table, [column], "row"), [column])
            for table in tables
            for label, column in by_source.items()
        ]
    else:
        parts = [Part(label, successful(table, outputs), outputs) for label, table in zip(labels, tables, strict=True)]

    values = np.hstack([[part.table.numbers(name, allow_empty=True) for name in part.outputs] for part in parts])
    y = pd.DataFrame(values.T, columns=parts[-1].outputs)
    return Runs(
        X=_input_frame(parts, inputs, columns_named(tables[0], roles.categorical)),
        y=y.iloc[:, 0] if y.shape[1] == 1 else y,
        source=_sources(parts, roles.source),
        y_std=_known_noise(parts, roles.noise_column) if roles.noise_column else None,
        time=_numbers_or_times(parts, roles.time) if roles.time else None,
        units=_units(parts, inputs),
        parts=parts,
    )


def _sheets(labels: tuple[str | None, ...], given: list[str] | None) -> list[str | None]:
    """Each file's sheet: from `label=sheet`, or one for all the files, or one for each in their order."""
    is_label = one_of(filter(None, labels))
    labelled = [item for item in given or [] if "=" in item and is_label(item.partition("=")[0])]
    plain: list[str | None] = [item for item in given or [] if item not in labelled]
    if len(plain) <= 1:
        plain = (plain or [None]) * len(labels)
    elif len(plain) != len(labels):
        raise InputError(
            f"--sheet names {len(plain)} sheets for {len(labels)} file(s); give the workbook once for each sheet."
        )
    own = {spelling_key(label): sheet for label, sheet in pairs(labelled, "--sheet").items()}
    return [own.get(spelling_key(label or ""), sheet) for label, sheet in zip(labels, plain, strict=True)]


def _source_columns(table: Table, roles: Roles) -> dict[str, str]:
    """The output column of each source, from items such as `y_low` or `coarse=y_low`."""
    if roles.source_columns and roles.output:
        raise InputError("--source-columns already names the outputs; leave out --output.")

    def is_whole(item: str) -> bool:
        label, _, column = item.partition("=")
        return table.has(item) or ("," not in label and table.has(column))

    columns: dict[str, str] = {}
    for item in split_list(roles.source_columns, is_whole):
        is_bare = table.has(item) or "=" not in item
        columns |= {item: item} if is_bare else pairs([item], "--source-columns")
    return {label: table.find(column) for label, column in columns.items()}


def _inputs_and_outputs(tables: list[Table], roles: Roles, source_columns: list[str]) -> tuple[list[str], list[str]]:
    """The columns as the options name them. An option may be left out only if a single column can fill its role."""
    first = tables[0]
    inputs = columns_named(first, roles.inputs)
    outputs = source_columns or columns_named(first, roles.output)
    taken = [first.find(name) for name in (roles.source, roles.noise_column) if name and _in_first(tables, name)]
    if clash := [name for name in inputs if name in taken + outputs]:
        raise InputError(f"Column {clash[0]!r} cannot be an input as well; take it out of --inputs.")
    if inputs and outputs:
        return inputs, outputs

    taken += [first.find(roles.time)] if roles.time else []
    free = [name for name in first.names if name not in {*taken, *inputs, *outputs}]
    free = [name for name in free if _varies(tables, name)] or free
    if not free:
        role, option = ("an input", "--inputs") if outputs else ("the output", "--output")
        raise InputError(f"{first.path} has no column left to be {role}; name one with {option}.")
    results = [name for name in free if not first.is_text(name) and not first.is_time(name)]
    if inputs and len(results) == 1:
        return inputs, results
    if outputs and len(free) == 1:
        return free, outputs
    if not inputs and not outputs and len(free) == 2 and free[1] in results:
        return free[:1], free[1:]  # A table of x and y.
    raise InputError(_asking_for_roles(first, free, results, bool(inputs), bool(outputs)))


def _in_first(tables: list[Table], name: str) -> bool:
    """Whether the first file has the column. It is an error if none has."""
    if not any(table.has(name) for table in tables):
        tables[0].find(name)
    return tables[0].has(name)


def _varies(tables: list[Table], name: str) -> bool:
    """Whether the column tells runs apart, unlike an empty one or one that is the same throughout."""
    if any(not table.has(name) or table.varies(name) for table in tables):
        return True
    return len({table.cells(name)[0] for table in tables}) > 1


def _asking_for_roles(table: Table, free: list[str], results: list[str], has_inputs: bool, has_outputs: bool) -> str:
    """A message with the options that are missing, to be edited and pasted."""
    output = [] if has_outputs else (results or free)[-1:]
    inputs = [] if has_inputs else [name for name in free if name not in output][:_MOST_SUGGESTED]
    example = " ".join(as_typed(*option) for option in [("--inputs", inputs), ("--output", output)] if option[1])
    if has_inputs:
        question = "which is the output"
    elif has_outputs:
        question = "which are the inputs, leaving out other results, run numbers and time stamps"
    else:
        question = "which is the output and which are the inputs, leaving out other results and run numbers"
    return f"{table.path} has the columns {name_list(table.names)}; say {question}, as in: {example}"


def _labels(parts: list[Part], name: str) -> np.ndarray:
    """A column of labels from all the parts. Files may differ in letter case; the first spelling wins."""
    codes, labels = pd.factorize(np.concatenate([part.table.labels(name) for part in parts]))
    spellings: dict[str, str] = {}
    for label in labels:
        spellings.setdefault(spelling_key(label), label)
    return np.array([spellings[spelling_key(label)] for label in labels], dtype=object)[codes]


def _numbers_or_times(parts: list[Part], name: str) -> np.ndarray:
    """A column from all the parts, as floats or as datetime64."""
    if not parts[0].table.is_time(name):
        return np.concatenate([part.table.numbers(name) for part in parts])
    times = [part.table.times(name) for part in parts]
    if len({each.tz is None for each in times}) > 1:
        raise InputError(f"Column {name!r} has time zones in only some of the files; give them in all or in none.")
    return np.concatenate([each.tz_localize(None) for each in times])


def _input_frame(parts: list[Part], names: list[str], categorical: list[str]) -> pd.DataFrame:
    first = parts[0].table
    columns = {}
    for name in names:
        if name in categorical or (first.is_text(name) and not first.is_time(name)):
            columns[name] = pd.Categorical(_labels(parts, name))
            counts = columns[name].value_counts()
            lone = counts.index[counts == 1]
            if 0 < len(lone) <= len(counts) / 2:
                say(f"Column {name!r} has only one run for {name_list(lone[:_MOST_LONE_LABELS])}; is that a typo?")
        else:
            columns[name] = _numbers_or_times(parts, name)
    return pd.DataFrame(columns)


def _sources(parts: list[Part], column: str | None) -> pd.Series | None:
    if column:
        return pd.Series(_labels(parts, column), name=parts[0].table.find(column), dtype=object)
    if parts[0].label is None:
        return None
    return pd.Series(np.repeat([part.label for part in parts], [len(part.table) for part in parts]), dtype=object)


def _known_noise(parts: list[Part], column: str) -> np.ndarray:
    """Each run's standard deviation; NaN where its cell is empty or its file has no such column."""
    values = []
    for _, table, outputs in parts:
        if not table.has(column):
            values.append(np.full(len(table), np.nan))
            continue
        if table.unit(column) == "%" and table.unit(outputs[0]) != "%":
            raise InputError(f"{table.path} gives {column!r} in percent; give it in the units of {outputs[0]!r}.")
        values.append(table.numbers(column, allow_empty=True))
    return np.concatenate(values)


def _units(parts: list[Part], inputs: list[str]) -> dict[str, str]:
    """The unit of each input and output that has one. Parts that disagree are refused, as nothing is converted."""
    same_quantities = [[name] * len(parts) for name in inputs]
    same_quantities += map(list, zip(*(part.outputs for part in parts), strict=True))
    units: dict[str, str] = {}
    for names in same_quantities:
        places = {
            part.table.unit(name): f"{name!r} of {part.table.path}" for part, name in zip(parts, names, strict=True)
        }
        if "%" not in places:  # Beside percentages, a plain 0.5 is ambiguous.
            places.pop("", None)
        if len(places) > 1:
            found = " but ".join(f"{unit or 'no unit'} for {place}" for unit, place in places.items())
            raise InputError(f"The units differ: {found}; convert them to one unit, and spell it alike.")
        if places:
            units |= dict.fromkeys(names, next(iter(places)))
    return units
