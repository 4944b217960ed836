"""The commands for uncertain inputs."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gpfuse.cli import options
from gpfuse.cli.console import require_output, say, showing_progress
from gpfuse.cli.names import matching, pairs
from gpfuse.cli.options import text
from gpfuse.cli.using import Source, open_model, source_named
from gpfuse.errors import InputError

Uncertain = Annotated[
    list[str] | None,
    text(
        "An input's distribution as SciPy writes it, such as 'load=norm(10,2)'; uniform(a,w) runs from a to a+w. "
        "For a category, 'alloy=al:0.7,ti:0.3'. One value holds an input fixed. Repeat for each input.",
        "NAME=LAW",
    ),
]
Nodes = Annotated[int, Option(help="How many quasi-random values to average over; a power of two.")]


def _distributions(model: Any, items: list[str] | None) -> dict[str, Any]:
    from gpfuse.analysis.notation import parse_distribution, parse_weights

    inputs, chosen = {each.name: each for each in model.fitted_.encoder.inputs}, {}
    for item in items or []:
        [(typed, law)] = pairs([item], "--uncertain").items()
        each = inputs[matching(typed, inputs, "input")]
        if each.name in chosen:
            raise InputError(f"--uncertain names {each.name} twice.")
        chosen[each.name] = (
            {matching(label, each.categories, "category"): weight for label, weight in parse_weights(law).items()}
            if each.categories
            else parse_distribution(law)
        )
    return chosen


def expect(
    model_file: options.ModelFile,
    points: Annotated[Path | None, Argument(help="A table of the inputs that are not uncertain, if any.")] = None,
    uncertain: Uncertain = None,
    statistic: Annotated[str, Option(help="mean, variance, std, quantile or exceedance.")] = "mean",
    level: Annotated[float | None, text("For quantile: which one, such as 0.95.", "NUMBER")] = None,
    limit: Annotated[float | None, text("For exceedance: the probability of more than this.", "NUMBER")] = None,
    source: Source = None,
    nodes: Nodes = 2048,
    rename: options.Rename = None,
    seed: options.Seed = 0,
    out: options.OutFile = None,
) -> None:
    """Average over uncertain inputs; CSV with the statistic and its 95% interval at each point."""
    import pandas as pd

    from gpfuse import expectation
    from gpfuse.cli.predictions import write_blocks
    from gpfuse.cli.runs import open_table, read_inputs

    require_output(out, [model_file, points or model_file])
    model = open_model(model_file)
    if not (laws := _distributions(model, uncertain)):
        raise InputError("Say which inputs are uncertain, as in --uncertain 'load=norm(10,2)'.")
    design = tuple(each for each in model.fitted_.encoder.inputs if each.name not in laws)
    if design and points is None:
        raise InputError(f"Give a table of points with the other inputs: {', '.join(each.name for each in design)}.")
    X = read_inputs(open_table(points, rename), design) if design and points else None
    with showing_progress("Averaging"):
        label = source_named(model, source)
        table = expectation(
            model, X, laws, statistic, level=level, limit=limit, source=label, nodes=nodes, random_state=seed
        )
    write_blocks([pd.concat([X, table], axis=1)], out)
    rows, beyond = len(table), int(table["extrapolating"].sum())
    if beyond:
        say(f"At {beyond:,} of {rows:,} points the inputs reach outside the data's range; do not trust those results.")


def sobol(
    model_file: options.ModelFile,
    uncertain: Uncertain = None,
    source: Source = None,
    nodes: Nodes = 4096,
    seed: options.Seed = 0,
    out: options.OutFile = None,
) -> None:
    """Say which inputs matter; CSV of Sobol indices. Inputs are uniform over the data unless given."""
    import gpfuse
    from gpfuse.analysis.expectations import TOLERATED_OUTSIDE
    from gpfuse.cli.predictions import write_blocks

    require_output(out, [model_file])
    model = open_model(model_file)
    laws, label = _distributions(model, uncertain), source_named(model, source)
    with showing_progress("Analysing"):
        table = gpfuse.sobol(model, laws, source=label, nodes=nodes, random_state=seed).reset_index()
    write_blocks([table], out)
    if beyond := table["input"][table["outside"] > TOLERATED_OUTSIDE].unique().tolist():
        say(f"The indices rest partly on extrapolation in {', '.join(beyond)}; see the column outside.")
