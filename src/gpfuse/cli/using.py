"""The commands that use a saved model."""

from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gpfuse.cli import options
from gpfuse.cli.console import require_output, say, showing_progress
from gpfuse.cli.names import matching
from gpfuse.cli.options import text

if TYPE_CHECKING:
    from gpfuse.estimators.surrogate import Surrogate


def open_model(path: Path, device: str = "cpu") -> "Surrogate":
    """The model in a file, without the wait for scikit-learn that `gpfuse.load` has."""
    from gpfuse.estimators.storage import read_model
    from gpfuse.estimators.surrogate import Surrogate

    return Surrogate(read_model(path, device=device.lower()))


def source_named(model: "Surrogate", label: str | None) -> Hashable:
    """The model's source that --source names; None stands for the target."""
    return None if label is None else matching(label, model.fitted_.sources, "source")


def predict(
    model_file: options.ModelFile,
    points: Annotated[Path, Argument(help="A table with the model's inputs.")],
    source: options.Source = None,
    noisy: Annotated[bool, Option("--noisy", help="Error bars for a new measurement, noise included.")] = False,
    rename: options.Rename = None,
    sheet: options.Sheet = None,
    device: options.Device = "cpu",
    out: options.OutFile = None,
) -> None:
    """Predict at points; CSV with the inputs, mean, std, the 95% interval and extrapolating."""
    from gpfuse.cli.predictions import prediction_blocks, write_blocks
    from gpfuse.tables import read_blocks

    require_output(out, [model_file, points])
    model = open_model(model_file, device)
    with showing_progress("Predicting"):
        blocks = prediction_blocks(model, read_blocks(points, sheet), rename, source_named(model, source), noisy)
        write_blocks(blocks, out)


def check(
    model_file: options.ModelFile,
    runs: Annotated[Path, Argument(help="Runs that the model has not seen.")],
    output: Annotated[list[str] | None, text("The column of true values. Default: named as in the fit.", "A,B")] = None,
    source: options.Source = None,
    rename: options.Rename = None,
    sheet: options.Sheet = None,
    device: options.Device = "cpu",
) -> None:
    """Compare a model with held-out runs: error, coverage and the worst rows."""
    from gpfuse.cli.predictions import checked
    from gpfuse.cli.runs import renamed
    from gpfuse.tables import read_table

    model = open_model(model_file, device)
    [table] = renamed([read_table(runs, sheet)], rename)
    print(checked(model, table, output, source_named(model, source)))


def suggest(
    model_file: options.ModelFile,
    count: Annotated[int, Option("--count", "-n", help="How many runs.", min=1)] = 1,
    costs: Annotated[
        list[str] | None, text("The sources that may be run, and their costs. Default: the target.", "A=1,B=9")
    ] = None,
    candidates: Annotated[Path | None, Option(help="Choose among this table's rows.", show_default=False)] = None,
    method: Annotated[str, Option(help="integrated_variance or variance.")] = "integrated_variance",
    rename: options.Rename = None,
    sheet: options.Sheet = None,
    seed: options.Seed = 0,
    out: options.OutFile = None,
) -> None:
    """Say where more data would help the model most; CSV with the inputs and the source to run."""
    from gpfuse.cli.choices import parse_costs
    from gpfuse.cli.predictions import beside, read_inputs, write_blocks
    from gpfuse.cli.runs import renamed
    from gpfuse.search import suggestions
    from gpfuse.tables import read_table

    require_output(out, [model_file, candidates or model_file])
    model = open_model(model_file)
    points = None
    if candidates is not None:
        [table] = renamed([read_table(candidates, sheet)], rename)
        points = read_inputs(table, model.fitted_.encoder.inputs)
    with showing_progress("Choosing"):
        runs = suggestions.suggest(model, count, parse_costs(costs, model.fitted_.sources), points, method, seed)
    inputs = runs.iloc[:, : model.n_features_in_]
    write_blocks([beside(inputs, runs.iloc[:, model.n_features_in_ :], "suggested_")], out)
    if len(runs) < count:
        say(f"Only {len(runs):,} of {count:,} runs: there are no more new candidates.")
    if beyond := model.extrapolating(inputs).sum():
        say(f"{beyond:,} of {len(runs):,} lie outside the range of the accurate runs; check that they can be run.")
