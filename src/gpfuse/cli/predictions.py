"""A saved model at work on a user's table: reading its inputs, and giving predictions as tables or as text."""

import sys
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from gpfuse import progress
from gpfuse.cli.console import say
from gpfuse.cli.names import matching
from gpfuse.cli.runs import columns_named, renamed, successful
from gpfuse.data.inputs import Input
from gpfuse.errors import InputError
from gpfuse.estimators.assessment import Accuracy
from gpfuse.estimators.summary import accuracy_text
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.intervals import Z95
from gpfuse.tables import Table, write_csv, write_table
from gpfuse.tables.cells import spelling_key

_WORST_ROWS = 5


def read_inputs(table: Table, inputs: tuple[Input, ...]) -> pd.DataFrame:
    """The table's columns for these inputs of a fitted model, as numbers, categories or times."""
    columns = {}
    for each in inputs:
        if each.categories:
            columns[each.name] = _categories(table, each)
        elif each.is_time:
            columns[each.name] = table.times(each.name)
        else:
            _require_unit(table, each.name, each.unit)
            columns[each.name] = table.numbers(each.name)
    return pd.DataFrame(columns)


def _categories(table: Table, each: Input) -> np.ndarray:
    codes, labels = pd.factorize(table.labels(each.name))
    known = []
    for code, label in enumerate(labels):
        try:
            known.append(matching(label, each.categories, "category"))
        except InputError as error:
            line = table.lines[np.argmax(codes == code)]
            raise InputError(f"{table.path}, line {line}, column {each.name!r}: {error}") from None
    return np.array(known, dtype=object)[codes]


def _require_unit(table: Table, name: str, fitted_unit: str) -> None:
    """Refuse a column in another unit than the model's. Without one, the model may know 12% as 12 or as 0.12."""
    unit = table.unit(name)
    if unit and unit != fitted_unit and (fitted_unit or unit == "%"):
        wanted = f"in {fitted_unit}" if fitted_unit else "plain numbers"
        raise InputError(
            f"{table.path} gives {name!r} in {unit}, but the model's runs were {wanted}; give it as they did."
        )


def beside(inputs: pd.DataFrame | None, results: pd.DataFrame, prefix: str = "predicted_") -> pd.DataFrame:
    """The inputs and the results as one table. A result that has an input's name gains the prefix.

    The inputs keep their names, so that the table can be given to the model again.
    """
    if inputs is None:
        return results
    taken = {*inputs.columns, *results.columns}
    new_names = {}
    for name in results.columns.intersection(inputs.columns):
        new_name = name
        while new_name in taken:
            new_name = prefix + new_name
        new_names[name] = new_name
        taken.add(new_name)
    return pd.concat([inputs, results.rename(columns=new_names)], axis=1)


def write_blocks(blocks: Iterable[pd.DataFrame], out: Path | None) -> None:
    """Write blocks of rows as one table: to stdout as CSV, or to a file in the format that its name says."""
    if out is not None:
        write_table(blocks, out)
        return
    for index, block in enumerate(blocks):
        write_csv(block, sys.stdout, header=index == 0)


def _by_output(model: Surrogate, X: pd.DataFrame, source: Hashable, noisy: bool) -> tuple[np.ndarray, np.ndarray]:
    """The means and standard deviations, with a row for each output."""
    mean, std = model.predict(X, return_std=True, noisy=noisy, source=source)
    return mean.reshape(len(X), -1).T, std.reshape(len(X), -1).T


def prediction_blocks(
    model: Surrogate, points: Iterable[Table], rename: list[str] | None, source: Hashable, noisy: bool
) -> Iterator[pd.DataFrame]:
    """For each block of points: the inputs, each output's mean, std and 95% interval, and `extrapolating`."""
    outputs = model.fitted_.outputs
    rows = beyond = 0
    for table in points:
        progress.report(f"{rows:,} points done")
        X = read_inputs(renamed([table], rename)[0], model.fitted_.encoder.inputs)
        results: dict[str, np.ndarray] = {}
        for output, mean, std in zip(outputs, *_by_output(model, X, source, noisy), strict=True):
            prefix = f"{output.name}_" if len(outputs) > 1 else ""
            lower, upper = output.posterior.support.interval(mean, std)
            values = {"mean": mean, "std": std, "lower": lower, "upper": upper}
            results |= {prefix + name: column for name, column in values.items()}
        results["extrapolating"] = model.extrapolating(X, source)
        rows += len(X)
        beyond += int(results["extrapolating"].sum())
        yield beside(X, pd.DataFrame(results))
    if beyond:
        say(f"{beyond:,} of {rows:,} points lie outside the data's range or in a gap; do not trust the error bars.")


def _of_source(model: Surrogate, table: Table, source: Hashable) -> Table:
    """The rows of the source that is checked. A table like the one that was fitted may hold others too."""
    name = model.fitted_.source_name
    if name is None or not table.has(name):
        return table
    label = model.fitted_.sources[-1] if source is None else source
    own = np.array([spelling_key(cell) == spelling_key(str(label)) for cell in table.labels(name)])
    if not own.any():
        raise InputError(f"{table.path} has no run from {label!r} in column {name!r}; name another with --source.")
    if not own.all():
        say(f"{table.path}: checking the {own.sum():,} runs from {label}, not the {(~own).sum():,} from other sources.")
    return table.select(own)


def checked(model: Surrogate, table: Table, output: list[str] | None, source: Hashable) -> str:
    """How the model does on the table's runs, as text: the error, the coverage and the worst rows."""
    state = model.fitted_
    names = columns_named(table, output) or [each.name for each in state.outputs]
    if len(names) != len(state.outputs):
        raise InputError(f"--output names {len(names)} columns, but the model has {len(state.outputs)} outputs.")
    for name, each in zip(names, state.outputs, strict=True):
        _require_unit(table, name, each.unit)
    table = successful(_of_source(model, table, source), names)
    X = read_inputs(table, state.encoder.inputs)
    beyond = model.extrapolating(X, source)

    lines = []
    for name, own, mean, std in zip(names, state.outputs, *_by_output(model, X, source, noisy=True), strict=True):
        actual = table.numbers(name, allow_empty=True)
        given = np.flatnonzero(~np.isnan(actual))
        if not len(given):
            raise InputError(f"{table.path} has no row with a value for {name}.")
        accuracy = Accuracy(actual[given], mean[given], std[given], own.posterior.support)
        lines += [f"{name}: {accuracy_text(accuracy)}", "Worst rows:"]
        worst_first = given[np.argsort(-np.abs(actual - mean)[given])]
        for row in worst_first[:_WORST_ROWS]:
            line = f"  line {table.lines[row]}: {actual[row]:.6g}, predicted {mean[row]:.6g} ± {Z95 * std[row]:.3g}"
            lines.append(f"{line} (extrapolating)" if beyond[row] else line)
    lines.append(f"Extrapolating: {beyond.sum():,} of {len(table):,} rows")
    return "\n".join(lines)
