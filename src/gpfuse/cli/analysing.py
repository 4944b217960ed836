"""The commands for uncertain inputs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from gpfuse.cli import options
from gpfuse.cli.console import require_output, say, showing_progress
from gpfuse.cli.names import matching, one_of, pairs
from gpfuse.cli.options import text
from gpfuse.cli.using import open_model, source_named
from gpfuse.errors import InputError

if TYPE_CHECKING:
    from gpfuse.estimators.surrogate import Surrogate

Uncertain = Annotated[
    list[str] | None,
    text(
        "An input's distribution as SciPy writes it, such as 'load=norm(10,2)'; uniform(a,w) runs from a to a+w. "
        "For a category, 'alloy=al:0.7,ti:0.3'. One value holds an input fixed. Repeat for each input.",
        "NAME=LAW",
    ),
]
Nodes = Annotated[int, Option(help="How many quasi-random values to average over; a power of two.")]


def _distributions(model: "Surrogate", items: list[str] | None) -> dict[str, object]:
    """For each input that --uncertain names, a SciPy distribution or the weights of its categories."""
    from gpfuse.analysis.notation import parse_distribution, parse_weights

    inputs = {each.name: each for each in model.fitted_.encoder.inputs}
    chosen: dict[str, object] = {}
    for item in items or []:
        [(typed, law)] = pairs([item], "--uncertain", one_of(inputs)).items()
        each = inputs[matching(typed, inputs, "input")]
        if each.name in chosen:
            raise InputError(f"--uncertain names {each.name} twice.")
        if each.categories:
            weights = parse_weights(law).items()
            chosen[each.name] = {matching(label, each.categories, "category"): weight for label, weight in weights}
        else:
            chosen[each.name] = parse_distribution(law)
    return chosen


def expect(
    model_file: options.ModelFile,
    points: Annotated[Path | None, Argument(help="A table of the inputs that are not uncertain, if any.")] = None,
    uncertain: Uncertain = None,
    statistic: Annotated[str, Option(help="mean, variance, std, quantile or exceedance.")] = "mean",
    level: Annotated[float | None, text("For quantile: which one, such as 0.95.", "NUMBER")] = None,
    limit: Annotated[float | None, text("For exceedance: the probability of more than this.", "NUMBER")] = None,
    source: options.Source = None,
    nodes: Nodes = 2048,
    rename: options.Rename = None,
    sheet: options.Sheet = None,
    seed: options.Seed = 0,
    out: options.OutFile = None,
) -> None:
    """Average over uncertain inputs; CSV with the statistic and its 95% interval at each point."""
    from gpfuse.analysis.expectations import expectation
    from gpfuse.cli.predictions import beside, read_inputs, write_blocks
    from gpfuse.cli.runs import renamed
    from gpfuse.tables import read_points

    require_output(out, [model_file, points or model_file])
    model = open_model(model_file)
    if not (laws := _distributions(model, uncertain)):
        raise InputError("Say which inputs are uncertain, as in --uncertain 'load=norm(10,2)'.")
    design = tuple(each for each in model.fitted_.encoder.inputs if each.name not in laws)
    if design and points is None:
        raise InputError(f"Give a table of points with the other inputs: {', '.join(each.name for each in design)}.")
    X = None
    if design and points:
        X = read_inputs(renamed([read_points(points, sheet)], rename)[0], design)
    with showing_progress("Averaging"):
        label = source_named(model, source)
        table = expectation(
            model, X, laws, statistic, level=level, limit=limit, source=label, nodes=nodes, random_state=seed
        )
    write_blocks([beside(X, table)], out)
    if beyond := int(table["extrapolating"].sum()):
        where = f"At {beyond:,} of {len(table):,} points"
        say(f"{where} the inputs reach outside the data's range; do not trust those results.")


def sobol(
    model_file: options.ModelFile,
    uncertain: Uncertain = None,
    source: options.Source = None,
    nodes: Nodes = 4096,
    seed: options.Seed = 0,
    out: options.OutFile = None,
) -> None:
    """Say which inputs matter; CSV of Sobol indices. Inputs are uniform over the data unless given."""
    from gpfuse.analysis import sensitivity
    from gpfuse.analysis.expectations import TOLERATED_OUTSIDE
    from gpfuse.cli.predictions import write_blocks

    require_output(out, [model_file])
    model = open_model(model_file)
    laws = _distributions(model, uncertain)
    label = source_named(model, source)
    with showing_progress("Analysing"):
        table = sensitivity.sobol(model, laws, source=label, nodes=nodes, random_state=seed).reset_index()
    write_blocks([table], out)
    if beyond := table["input"][table["outside"] > TOLERATED_OUTSIDE].unique().tolist():
        say(f"The indices rest partly on extrapolation in {', '.join(beyond)}; see the column outside.")
