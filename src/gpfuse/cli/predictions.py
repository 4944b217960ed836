"""A saved model's predictions, as tables and as text."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpfuse import progress
from gpfuse.cli.console import say
from gpfuse.cli.names import split_list
from gpfuse.cli.runs import read_inputs, renamed, successful
from gpfuse.errors import InputError
from gpfuse.estimators.assessment import Accuracy
from gpfuse.estimators.summary import accuracy_text
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.files import replacing
from gpfuse.intervals import Z95
from gpfuse.tables import Table, read_blocks, write_csv
from gpfuse.tables.cells import spelling_key
from gpfuse.tables.parquet import write_parquet

_WORST_ROWS = 5


def _columns(model: Surrogate, X: pd.DataFrame, source: Any, noisy: bool) -> tuple[np.ndarray, np.ndarray]:
    mean, std = model.predict(X, return_std=True, noisy=noisy, source=source)
    return mean.reshape(len(X), -1).T, std.reshape(len(X), -1).T


def prediction_blocks(
    model: Surrogate, path: Path, rename: str | None, source: Any, noisy: bool
) -> Iterator[pd.DataFrame]:
    outputs, rows, beyond = model.fitted_.outputs, 0, 0
    for table in read_blocks(path):
        progress.report(f"{rows:,} points done")
        X = read_inputs(renamed(table, rename), model.fitted_.encoder.inputs)
        results: dict[str, np.ndarray] = {}
        for output, mean, std in zip(outputs, *_columns(model, X, source, noisy), strict=True):
            prefix = f"{output.name}_" if len(outputs) > 1 else ""
            values = {"mean": mean, "std": std, "lower": mean - Z95 * std, "upper": mean + Z95 * std}
            results |= {prefix + name: column for name, column in values.items()}
        results["extrapolating"] = model.extrapolating(X, source)
        rows, beyond = rows + len(X), beyond + int(results["extrapolating"].sum())
        yield pd.concat([X, pd.DataFrame(results)], axis=1)
    if beyond:
        say(f"{beyond:,} of {rows:,} points lie outside the data's range; do not trust the error bars there.")


def write_blocks(blocks: Iterable[pd.DataFrame], out: Path | None) -> None:
    """To stdout as CSV, or to a file as its name asks."""
    with ExitStack() as stack:
        stream = sys.stdout
        if out is not None:
            draft = stack.enter_context(replacing(out))
            if out.suffix.lower() == ".parquet":
                return write_parquet(blocks, draft)
            if out.suffix.lower() == ".xlsx":
                from gpfuse.tables.workbook import write_workbook  # openpyxl is slow to import

                return write_workbook(blocks, draft)
            stream = stack.enter_context(draft.open("w", encoding="utf-8", newline=""))
        for index, block in enumerate(blocks):
            write_csv(block, stream, header=not index)
    return None


def _of_source(model: Surrogate, table: Table, source: Any) -> Table:
    """A table laid out like the one that was fitted may hold other sources' runs too."""
    name, label = model.fitted_.source_name, model.fitted_.sources[-1] if source is None else source
    if name is None or not table.has(name):
        return table
    own = np.array([spelling_key(cell) == spelling_key(str(label)) for cell in table.labels(name)])
    if not own.any():
        raise InputError(f"{table.path} has no run from {label!r} in column {name!r}; name another with --source.")
    if not own.all():
        say(f"{table.path}: checking the {own.sum():,} runs from {label}, not the {(~own).sum():,} from other sources.")
    return table.select(own)


def checked(model: Surrogate, table: Table, output: str | None, source: Any) -> str:
    state = model.fitted_
    names = split_list(output) or [each.name for each in state.outputs]
    if len(names) != len(state.outputs):
        raise InputError(f"--output names {len(names)} columns, but the model has {len(state.outputs)} outputs.")
    table = successful(_of_source(model, table, source), names)
    X, lines = read_inputs(table, state.encoder.inputs), []
    beyond = model.extrapolating(X, source)
    for name, mean, std in zip(names, *_columns(model, X, source, noisy=True), strict=True):
        actual = table.numbers(name, allow_empty=True)
        if not len(given := np.flatnonzero(~np.isnan(actual))):
            raise InputError(f"{table.path} has no row with a value for {name}.")
        lines += [f"{name}: {accuracy_text(Accuracy(actual[given], mean[given], std[given]))}", "Worst rows:"]
        lines += [
            f"  line {table.lines[row]}: {actual[row]:.6g}, predicted {mean[row]:.6g} ± {Z95 * std[row]:.3g}"
            + " (extrapolating)" * int(beyond[row])
            for row in given[np.argsort(-np.abs(actual - mean)[given])[:_WORST_ROWS]]
        ]
    return "\n".join([*lines, f"Extrapolating: {beyond.sum():,} of {len(table):,} rows"])
