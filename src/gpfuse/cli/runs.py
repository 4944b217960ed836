"""From the files and column names on a command line to one table of runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpfuse.cli.console import say
from gpfuse.cli.names import matching, pairs, split_list
from gpfuse.errors import InputError
from gpfuse.kernels.domain import Input
from gpfuse.tables import Table, read_table
from gpfuse.tables.cells import spelling_key


def renamed(table: Table, rename: str | None) -> Table:
    return table.renamed(pairs(split_list(rename), "--rename"))


def open_table(path: Path, rename: str | None) -> Table:
    return renamed(read_table(path), rename)


def split_argument(argument: str) -> tuple[str | None, Path]:
    """`tunnel=runs.csv` names a source, unless a file has that very name."""
    label, equals, path = argument.partition("=")
    return (label, Path(path)) if equals and label and not Path(argument).exists() else (None, Path(argument))


def read_inputs(table: Table, inputs: tuple[Input, ...]) -> pd.DataFrame:
    """The columns of a fitted model's inputs."""
    columns: dict[str, Any] = {}
    for each in inputs:
        if not each.categories:
            columns[each.name] = table.numbers(each.name)
            continue
        codes, labels = pd.factorize(table.labels(each.name))
        known = []
        for code, label in enumerate(labels):
            try:
                known.append(matching(label, each.categories, "category"))
            except InputError as error:
                line = table.lines[np.argmax(codes == code)]
                raise InputError(f"{table.path}, line {line}, column {each.name!r}: {error}") from None
        columns[each.name] = np.array(known, dtype=object)[codes]
    return pd.DataFrame(columns)


def successful(table: Table, outputs: list[str], what: str = "failed run") -> Table:
    """A row with no output is a failed run: it is reported and left out. One with some serves for those."""

    def tell(rows: np.ndarray, noun: str, names: list[str], scope: str = "") -> None:
        if rows.any():
            lines = ", ".join(map(str, table.lines[rows][:10])) + ", …" * int(rows.sum() > 10)
            count = f"{rows.sum():,} {noun}{'s' * int(rows.sum() > 1)}"
            say(f"{table.path}: left out {count} with no {' or '.join(names)}{scope} (line {lines}).")

    gaps = np.isnan([table.numbers(name, allow_empty=True) for name in outputs])
    if (failed := np.logical_and.reduce(gaps)).all():
        raise InputError(f"{table.path} has no row with a value for {' or '.join(outputs)}.")
    tell(failed, what, outputs)
    for name, own in zip(outputs, gaps, strict=True):
        tell(own & ~failed, "run", [name], ", for that output only")
    return table.select(~failed)


@dataclass(frozen=True)
class Layout:
    """Which columns are what, as the options gave them."""

    inputs: str | None = None
    output: str | None = None
    source: str | None = None
    source_columns: str | None = None
    categorical: str | None = None
    noise_column: str | None = None
    time: str | None = None
    rename: str | None = None


class _Part(NamedTuple):
    label: str | None
    table: Table
    outputs: list[str]


class Runs(NamedTuple):
    X: pd.DataFrame
    y: pd.DataFrame | pd.Series
    source: pd.Series | None
    y_std: np.ndarray | None
    time: np.ndarray | None
    parts: list[_Part]

    def place(self, row: int) -> str:
        for part in self.parts:
            if row < len(part.table):
                return f"line {part.table.lines[row]}" + (
                    f" of {part.label or part.table.path}" if len(self.parts) > 1 else ""
                )
            row -= len(part.table)
        raise IndexError(row)


def _parts(arguments: list[str], layout: Layout) -> list[_Part]:
    files = [(label, open_table(path, layout.rename)) for label, path in map(split_argument, arguments)]
    labelled = [label is not None for label, _ in files]
    if sum((any(labelled), bool(layout.source), bool(layout.source_columns))) > 1 or any(labelled) != all(labelled):
        raise InputError("Name the sources in one way: label=file for every file, or --source, or --source-columns.")
    if layout.source_columns:
        if layout.output:
            raise InputError("--source-columns already names the outputs; leave out --output.")
        columns = [item if "=" in item else f"{item}={item}" for item in split_list(layout.source_columns)]
        return [
            _Part(label, successful(table, [column], "row"), [table.find(column)])
            for _, table in files
            for label, column in pairs(columns, "--source-columns").items()
        ]
    first = files[0][1]
    special = {first.find(name) for name in (layout.source, layout.noise_column, layout.time) if name}
    spare = [name for name in first.names if name not in special | set(map(first.find, split_list(layout.inputs)))]
    last = next((name for name in reversed(spare) if name != "zone"), None)  # which the Tecplot reader adds
    outputs = [first.find(name) for name in split_list(layout.output)] or ([last] if last else [])
    if not outputs:
        raise InputError(f"{first.path} has no column left to be the output; name one with --output.")
    if not layout.output and first.is_text(outputs[0]):
        raise InputError(f"The last column of {first.path}, {outputs[0]!r}, holds text; name the output with --output.")
    return [_Part(label, successful(table, outputs), outputs) for label, table in files]


def _input_names(parts: list[_Part], layout: Layout) -> list[str]:
    first = parts[0].table
    special = [layout.source, layout.noise_column, *(name for part in parts for name in part.outputs)]
    taken = {first.find(name) for name in special if name}
    names = list(dict.fromkeys(first.find(name) for name in split_list(layout.inputs)))
    if clash := taken.intersection(names):
        raise InputError(f"Column {clash.pop()!r} cannot be an input as well; take it out of --inputs.")
    for name in [] if names else first.names:
        if name in taken or (layout.time and name == first.find(layout.time)):
            continue
        if not all(part.table.has(name) for part in parts):
            say(f"Left out column {name!r}, which is not in every file.")
        elif first.is_text(name) and len(set(first.labels(name))) > max(0.9 * len(first), 3):
            say(f"Left out column {name!r}, which names the rows.")
        else:
            names.append(name)
    if not names:
        raise InputError(f"{first.path} has no column left to be an input; name them with --inputs.")
    return names


def _labels(parts: list[_Part], name: str) -> np.ndarray:
    """Files may differ in letter case; the first spelling wins."""
    codes, labels = pd.factorize(np.concatenate([part.table.labels(name) for part in parts]))
    spellings: dict[str, str] = {}
    return np.array([spellings.setdefault(spelling_key(label), label) for label in labels], dtype=object)[codes]


def read_runs(arguments: list[str], layout: Layout) -> Runs:
    parts = _parts(arguments, layout)
    first, categorical = parts[0].table, {parts[0].table.find(name) for name in split_list(layout.categorical)}

    def numbers(name: str, allow_empty: bool = False) -> np.ndarray:
        return np.concatenate([part.table.numbers(name, allow_empty) for part in parts])

    X = pd.DataFrame(
        {
            name: pd.Categorical(_labels(parts, name)) if name in categorical or first.is_text(name) else numbers(name)
            for name in _input_names(parts, layout)
        }
    )
    for name in X.select_dtypes("category"):
        counts = X[name].value_counts()
        if 0 < len(lone := counts.index[counts == 1]) <= len(counts) / 2:
            labels = ", ".join(map(repr, lone[:5]))
            say(f"Column {name!r} has only one run for {labels}; is that a typo or a totals row?")
    values = np.hstack([[part.table.numbers(name, allow_empty=True) for name in part.outputs] for part in parts])
    y = pd.DataFrame(values.T, columns=parts[-1].outputs)
    source = y_std = None
    if layout.source:
        source = pd.Series(_labels(parts, layout.source), name=first.find(layout.source), dtype=object)
    elif parts[0].label is not None:
        source = pd.Series(np.repeat([part.label for part in parts], [len(part.table) for part in parts]), dtype=object)
    if name := layout.noise_column:
        if not any(part.table.has(name) for part in parts):
            first.find(name)
        given = [p.table.numbers(name, True) if p.table.has(name) else np.full(len(p.table), np.nan) for p in parts]
        y_std = np.concatenate(given)
    time = numbers(layout.time) if layout.time else None
    return Runs(X, y.iloc[:, 0] if y.shape[1] == 1 else y, source, y_std, time, parts)
