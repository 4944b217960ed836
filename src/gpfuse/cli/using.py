"""The commands that use a saved model."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gpfuse.cli import options
from gpfuse.cli.console import require_output, say, showing_progress
from gpfuse.cli.names import matching
from gpfuse.cli.options import text

Source = Annotated[str | None, text("Answer for this source, not the target.", "LABEL")]


def open_model(path: Path) -> Any:
    from gpfuse.estimators.saving import read_model
    from gpfuse.estimators.surrogate import Surrogate

    return Surrogate(read_model(path))


def source_named(model: Any, label: str | None) -> Any:
    return None if label is None else matching(label, model.fitted_.sources, "source")


def predict(
    model_file: options.ModelFile,
    points: Annotated[Path, Argument(help="A table with the model's inputs.")],
    source: Source = None,
    noisy: Annotated[bool, Option("--noisy", help="Error bars for a new measurement, noise included.")] = False,
    rename: options.Rename = None,
    out: options.OutFile = None,
) -> None:
    """Predict at points; CSV with the inputs, mean, std, the 95% interval and extrapolating."""
    from gpfuse.cli.predictions import prediction_blocks, write_blocks

    require_output(out, [model_file, points])
    model = open_model(model_file)
    with showing_progress("Predicting"):
        write_blocks(prediction_blocks(model, points, rename, source_named(model, source), noisy), out)


def check(
    model_file: options.ModelFile,
    runs: Annotated[Path, Argument(help="Runs that the model has not seen.")],
    output: Annotated[str | None, text("The column of true values. Default: named as in the fit.", "A,B")] = None,
    source: Source = None,
    rename: options.Rename = None,
) -> None:
    """Compare a model with held-out runs: error, coverage and the worst rows."""
    from gpfuse.cli.predictions import checked
    from gpfuse.cli.runs import open_table

    model = open_model(model_file)
    print(checked(model, open_table(runs, rename), output, source_named(model, source)))


def suggest(
    model_file: options.ModelFile,
    count: Annotated[int, Option("--count", "-n", help="How many runs.", min=1)] = 1,
    costs: Annotated[
        str | None, text("The sources that may be run, and their costs. Default: the target.", "A=1,B=9")
    ] = None,
    candidates: Annotated[Path | None, Option(help="Choose among this table's rows.", show_default=False)] = None,
    method: Annotated[str, Option(help="integrated_variance or variance.")] = "integrated_variance",
    seed: options.Seed = 0,
) -> None:
    """Say where more data would help the model most; CSV on stdout."""
    import gpfuse
    from gpfuse.cli.choices import parse_costs
    from gpfuse.cli.runs import read_inputs
    from gpfuse.tables import read_table, write_csv

    model = open_model(model_file)
    points = None if candidates is None else read_inputs(read_table(candidates), model.fitted_.encoder.inputs)
    with showing_progress("Choosing"):
        runs = gpfuse.suggest(model, count, parse_costs(costs, model.fitted_.sources), points, method, seed)
    write_csv(runs, sys.stdout)
    if len(runs) < count:
        say(f"Only {len(runs):,} of {count:,} runs: there are no more new candidates.")
    if beyond := model.extrapolating(runs.iloc[:, : model.n_features_in_]).sum():
        say(f"{beyond:,} of {len(runs):,} lie outside the range of the accurate runs; check that they can be run.")
