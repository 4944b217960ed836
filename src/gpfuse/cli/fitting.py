"""The commands that learn from a table of runs."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from gpfuse.cli import options
from gpfuse.cli.console import require_output, say, showing_progress
from gpfuse.cli.names import matching, one_of, split_list
from gpfuse.cli.options import text
from gpfuse.errors import InputError

_LISTED_SOURCES = 12


def fit(
    files: options.Files,
    inputs: options.Inputs = None,
    output: options.Output = None,
    source: Annotated[str | None, text("The column that says which source each run is from.", "COLUMN")] = None,
    source_columns: Annotated[
        list[str] | None, text("For a table with an output column for each source.", "A,B")
    ] = None,
    target: Annotated[str | None, text("The accurate source.", "LABEL")] = None,
    save: Annotated[Path | None, Option(help="Save the model here.", show_default=False)] = None,
    report: Annotated[Path | None, Option(help="Write an HTML report here.", show_default=False)] = None,
    kernel: Annotated[str, Option(help="auto, or names such as Matern52 joined by + and *.")] = "auto",
    noise: options.Noise = None,
    noise_column: Annotated[str | None, text("Each run's known standard deviation.", "COLUMN")] = None,
    time: Annotated[str | None, text("The times for ARMA noise. Default: the order of the rows.", "COLUMN")] = None,
    categorical: options.Categorical = None,
    rename: options.Rename = None,
    sheet: options.Sheets = None,
    structure: Annotated[str, Option(help="auto, linear, varying, star or nonlinear.")] = "auto",
    order: Annotated[list[str] | None, text("The sources from the cheapest to the target.", "A,B")] = None,
    solver: Annotated[str, Option(help="auto, exact, vecchia, vfe or fitc.")] = "auto",
    device: options.Device = "cpu",
    transform: Annotated[str, Option(help="Of the output: auto, log or none.")] = "auto",
    output_range: Annotated[
        str | None, text("Limits that no prediction leaves. Either may be empty.", "LOW:HIGH")
    ] = None,
    seed: options.Seed = 0,
) -> None:
    """Fit a model to runs, and print what it learned."""
    from gpfuse.cli.choices import parse_kernel, parse_noise, parse_range, parse_transform
    from gpfuse.cli.runs import Roles, read_runs, split_argument
    from gpfuse.estimators.observations import ConflictingRows, OutsideRange
    from gpfuse.estimators.options import Options
    from gpfuse.estimators.summary import summarise
    from gpfuse.estimators.surrogate import Surrogate
    from gpfuse.estimators.training import train

    for path in (save, report):
        require_output(path, [split_argument(argument)[1] for argument in files], is_table=False)
    if save and report and save.resolve() == report.resolve():
        raise InputError("--save and --report name the same file.")
    runs = read_runs(
        files, Roles(inputs, output, source, source_columns, categorical, noise_column, time, rename, sheet)
    )
    labels = [] if runs.source is None else runs.source.unique().tolist()
    y = runs.y
    chosen_kernel = "auto" if kernel.lower() == "auto" else parse_kernel(kernel)
    chosen = Options(chosen_kernel, parse_noise(noise or [], labels), solver, seed, device=device.lower())
    chosen = replace(chosen, transform=parse_transform(transform), output_range=parse_range(output_range))
    if runs.source is not None:
        ordered = [matching(label, labels, "source") for label in split_list(order, one_of(labels))] or None
        if target:
            target = matching(target, labels, "source")
        elif ordered:
            target = ordered[-1]
        elif len(labels) > 1:
            raise InputError(
                f"Say which source is the accurate one with --target: {', '.join(labels[:_LISTED_SOURCES])}."
            )
        if source_columns:  # The model predicts the target, so its output takes that column's name.
            y = y.rename(next(part.outputs[0] for part in runs.parts if target in (None, part.label)))
        chosen = replace(chosen, target=target, structure=structure, order=ordered)
    elif target or order or structure != "auto":
        raise InputError("--target, --order and --structure need sources: use --source COLUMN or label=file.")
    with showing_progress("Fitting"):
        try:
            model = Surrogate(train(chosen, runs.X, y, runs.source, runs.y_std, runs.time, runs.units))
        except ConflictingRows as conflict:
            places = " and ".join(map(runs.place, conflict.rows))
            raise InputError(
                f"The runs on {places} have the same inputs and different outputs, which exact data cannot."
            ) from None
        except OutsideRange as outside:
            raise InputError(f"The run on {runs.place(outside.row)} {outside.problem}") from None
        if save is not None:
            model.save(save)
        summary = summarise(model.fitted_, runs.place)
        if report is not None:
            from gpfuse.report.model_page import write_report

            write_report(model, report, name_row=runs.place)
    print(summary)
    if report is not None:
        say(f"Wrote {report}.")
    say(f"Saved {save}." if save else "The model was not saved; add --save FILE to keep it.")


def compare(
    files: options.Files,
    inputs: options.Inputs = None,
    output: options.Output = None,
    kernels: Annotated[
        list[str] | None, text("Names joined by + and *. Default: the five stationary ones.", "A,B")
    ] = None,
    votes: Annotated[int, Option(help="Also let this many random splits vote.", min=0)] = 0,
    metric: Annotated[str, Option(help="For the vote: error, variance, log_likelihood or leave_one_out.")] = "error",
    noise: options.Noise = None,
    categorical: options.Categorical = None,
    rename: options.Rename = None,
    sheet: options.Sheets = None,
    seed: options.Seed = 0,
) -> None:
    """Score kernels on one source's runs; CSV on stdout, the most likely first."""
    from gpfuse.cli.choices import parse_kernel, parse_noise
    from gpfuse.cli.runs import Roles, read_runs
    from gpfuse.estimators.comparison import compare_kernels, vote_kernels
    from gpfuse.tables import write_csv

    runs = read_runs(files, Roles(inputs, output, categorical=categorical, rename=rename, sheet=sheet))
    if runs.source is not None:
        raise InputError("compare takes the runs of one source; leave out the labels.")
    candidates = [parse_kernel(name) for name in split_list(kernels)] or None
    shared = {"random_state": seed, "noise": parse_noise(noise or [], [])}
    with showing_progress("Comparing"):
        table = compare_kernels(runs.X, runs.y, candidates, **shared)
        if votes:
            table["votes"] = vote_kernels(runs.X, runs.y, candidates, metric, votes, **shared).tally
    write_csv(table.reset_index(), sys.stdout)
