"""Z(x) = E[g(f(x, ξ))] over uncertain inputs ξ, with the model's own doubt about it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpfuse import progress
from gpfuse.analysis import quadrature
from gpfuse.analysis.distributions import Distributions, fitted_inputs, placeholder
from gpfuse.analysis.draws import error_draws
from gpfuse.analysis.statistics import LEAST_ERROR_IN_NODES, Statistic, statistic_for
from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators.assessment import Z95
from gpfuse.estimators.base import Surrogate
from gpfuse.estimators.encoding import is_frame
from gpfuse.estimators.options import seed_from
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels.domain import FIRST_INPUT, SOURCE, Input

MOST_EVALUATIONS = 2**28
# A normal distribution always reaches past the data; it counts once this much of it does.
TOLERATED_OUTSIDE = 0.01
_ANCHORS, _DRAWS = 128, 400


class Estimate(NamedTuple):
    mean: float
    std: float
    lower: float
    upper: float


def _quadrature_error(nodes: Array, values: Array, statistic: Statistic) -> float:
    estimates = statistic.of(quadrature.by_replicate(values))
    error = max(float(quadrature.standard_error(estimates)), statistic.resolution)
    steps = np.count_nonzero(np.diff(np.sort(nodes[:, FIRST_INPUT:], axis=0), axis=0), axis=0)
    if np.ptp(estimates) and not ((steps > 0) & (steps < len(nodes) // 2)).any():
        return error
    # With discrete inputs or a stepped g, replicates can all round one way. Allow for what one node can change.
    extremes = np.quantile(values, [0.0, 0.5, 1.0], method="nearest")
    with_one_more = statistic.of(np.vstack([np.tile(values[:, None], len(extremes)), extremes]))
    return max(error, LEAST_ERROR_IN_NODES * float(np.ptp(with_one_more)))


def estimate(posterior: Posterior, offset: float, nodes: Array, statistic: Statistic, seed: int) -> Estimate:
    """The statistic of `offset` + f over encoded rows that are laid out as `quadrature.unit_nodes` gives them."""
    values = posterior.predict_mean(nodes) + offset
    error = _quadrature_error(nodes, values, statistic)
    if statistic.is_linear:
        # The model's error is small, so fewer nodes average it well enough; too few overstate it.
        head = nodes[: quadrature.FEWEST_NODES]
        mean, std = values.mean(), np.sqrt(max(posterior.covariance(head, head).mean(), 0.0) + error**2)
        return Estimate(mean, std, mean - Z95 * std, mean + Z95 * std)
    rng = np.random.default_rng(seed)
    draws = statistic.of(values[:, None] + error_draws(posterior, nodes, _ANCHORS, _DRAWS, rng))
    blurred = draws + error * quadrature.normal_scores(_DRAWS, rng)
    lower, upper = np.clip(np.quantile(blurred, [0.025, 0.975], method="weibull"), *statistic.bounds)
    return Estimate(draws.mean(), np.hypot(draws.std(), error), lower, upper)


def _completed(X: Any, inputs: tuple[Input, ...], design: list[Input], has_names: bool) -> pd.DataFrame:
    """X with a column for every input, from one that may lack the uncertain ones."""
    names = [each.name for each in design]
    if X is None and design:
        raise InputError(f"X must give the inputs that are not uncertain: {', '.join(names)}.")
    try:
        table = pd.DataFrame(index=[0]) if X is None else pd.DataFrame(X)
    except ValueError:
        raise InputError("X must be a table, with a row for each point.") from None
    if has_names and (is_frame(X) or isinstance(X, Mapping)):
        if unclear := [name for name in names if list(table.columns).count(name) != 1]:
            raise InputError(f"X needs one column {unclear[0]!r}, since that input is not uncertain.")
    elif table.shape[1] in (len(design), len(inputs)):
        table = table.set_axis(names if table.shape[1] == len(design) else [each.name for each in inputs], axis=1)
    else:
        raise InputError(f"X has {table.shape[1]} columns; give one for each input that is not uncertain: {names}.")
    columns = {each.name: table[each.name].to_numpy() if each in design else placeholder(each) for each in inputs}
    return pd.DataFrame(columns, index=table.index)


def expectation(
    model: Surrogate,
    X: Any = None,
    uncertain: Mapping[Any, Any] | None = None,
    statistic: str | Callable[[Array], Any] = "mean",
    *,
    level: float | None = None,
    limit: float | None = None,
    source: Any = None,
    nodes: int = 2048,
    random_state: Any = 0,
) -> pd.DataFrame:
    """A statistic of the output over uncertain inputs, at each row of X.

    Parameters
    ----------
    X : the other inputs; None if there are none. Columns of uncertain inputs may be left out, and are ignored.
    uncertain : from an input's name or position to a frozen SciPy distribution, or to {category: weight}.
    statistic : "mean", "variance", "std", "quantile" (at `level`), "exceedance" (the probability of more than
        `limit`), or a function g of an array of outputs, for E[g(f)].
    nodes : how many quasi-random values of the uncertain inputs to average over.

    Returns
    -------
    For each row: `mean`, `std` and the 95% interval `lower` to `upper`, which count the model's and the
    quadrature's error; `outside`, the probability of inputs beyond the data; and `extrapolating`, whether that
    exceeds 1%. With several outputs, the first four start with the output's name.
    """
    inputs, seed = fitted_inputs(model), seed_from(random_state)
    state, distributions = model.fitted_, Distributions.given(inputs, uncertain)
    if not distributions.quantiles:
        raise InputError("uncertain must name at least one input.")
    levels = quadrature.unit_nodes(nodes, len(distributions.quantiles), np.random.default_rng(seed))
    chosen, values = statistic_for(statistic, level, limit, nodes), distributions.values(levels)
    design = [each for each in inputs if each not in distributions.quantiles]
    table = _completed(X, inputs, design, state.encoder.has_names)
    if len(table) * nodes > MOST_EVALUATIONS:
        raise InputError(f"With {nodes:,} nodes the limit is {MOST_EVALUATIONS // nodes:,} points, not {len(table):,}.")
    results: list[list[Any]] = []
    for point in model.encode(table, source):
        progress.report(f"{len(results):,} points done")
        # Every point gets the same nodes and the same seed, so that its answer is its own.
        rows, own = np.tile(point, (nodes, 1)), int(point[SOURCE])
        rows[:, distributions.columns] = values
        estimates = [estimate(each.posterior, each.offsets[own], rows, chosen, seed) for each in state.outputs]
        outside = model.extrapolating(state.encoder.decode(rows), state.sources[own]).mean()
        results.append([*np.ravel(estimates), outside, outside > TOLERATED_OUTSIDE])
    prefixes = [f"{each.name}_" for each in state.outputs] if len(state.outputs) > 1 else [""]
    columns = [prefix + field for prefix in prefixes for field in Estimate._fields]
    return pd.DataFrame(results, index=table.index, columns=[*columns, "outside", "extrapolating"])
