"""The commands that use a saved model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gpfuse.cli import options
from gpfuse.cli.console import require_output, say, showing_progress
from gpfuse.cli.options import text

Source = Annotated[str | None, text("Answer for this source, not the target.", "LABEL")]


def _source(model: Any, label: str | None) -> Any:
    from gpfuse.cli.runs import matching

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
    from gpfuse import load
    from gpfuse.cli.predictions import prediction_blocks, write_blocks

    require_output(out, [model_file, points])
    model = load(model_file)
    with showing_progress("Predicting"):
        blocks = prediction_blocks(model, points, rename, _source(model, source), noisy)
        rows, beyond = write_blocks(blocks, out)
    if beyond:
        say(f"{beyond:,} of {rows:,} points lie outside the data's range; do not trust the error bars there.")


def check(
    model_file: options.ModelFile,
    runs: Annotated[Path, Argument(help="Runs that the model has not seen.")],
    output: Annotated[str | None, text("The column of true values. Default: named as in the fit.", "A,B")] = None,
    source: Source = None,
    rename: options.Rename = None,
) -> None:
    """Compare a model with held-out runs: error, coverage and the worst rows."""
    from gpfuse import load
    from gpfuse.cli.predictions import checked
    from gpfuse.cli.runs import open_table

    model = load(model_file)
    print(checked(model, open_table(runs, rename), output, _source(model, source)))
