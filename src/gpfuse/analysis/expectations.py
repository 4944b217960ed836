"""Z(x) = E[g(f(x, ξ))] over uncertain inputs ξ, by randomised quasi-Monte Carlo, with the model's uncertainty."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpfuse.analysis import quadrature
from gpfuse.analysis.distributions import Distributions
from gpfuse.analysis.draws import error_draws
from gpfuse.analysis.statistics import LEAST_ERROR_IN_NODES, Statistic, statistic_for
from gpfuse.arrays import Array
from gpfuse.data import Input, Points, times
from gpfuse.data.frames import is_frame, to_pandas
from gpfuse.errors import InputError
from gpfuse.estimators.options import seed_from
from gpfuse.estimators.surrogate import Surrogate, fitted_state
from gpfuse.numerics.threads import each_of
from gpfuse.solvers import Posterior

MOST_EVALUATIONS = 2**28
# A normal distribution always reaches past the data; it counts once this much of it does.
TOLERATED_OUTSIDE = 0.01
_ANCHORS, _DRAWS = 128, 400


class Estimate(NamedTuple):
    mean: float
    std: float
    lower: float
    upper: float


class _Averager:
    """A statistic over one set of nodes. Every point gets the same random numbers, so that its answer is its own."""

    def __init__(self, statistic: Statistic, nodes: Array, seed: int) -> None:
        steps, rng = np.count_nonzero(np.diff(np.sort(nodes, axis=0), axis=0), axis=0), np.random.default_rng(seed)
        self._statistic, self._is_discrete = statistic, ((steps > 0) & (steps < len(nodes) // 2)).any()
        self._normals = rng.standard_normal((2, _ANCHORS, _DRAWS // 2))
        self._blur = quadrature.normal_scores(_DRAWS, rng)

    def _quadrature_error(self, values: Array) -> float:
        estimates = self._statistic.of(quadrature.by_replicate(values))
        error = max(float(quadrature.standard_error(estimates)), self._statistic.resolution)
        if np.ptp(estimates) and not self._is_discrete:
            return error
        # With discrete inputs or a stepped g, replicates can all round one way. Allow for what one node can change.
        extremes = np.quantile(values, [0.0, 0.5, 1.0], method="nearest")
        with_one_more = self._statistic.of(np.vstack([np.tile(values[:, None], len(extremes)), extremes]))
        return max(error, LEAST_ERROR_IN_NODES * float(np.ptp(with_one_more)))

    def estimate(self, posterior: Posterior, points: Points) -> Estimate:
        """Over points that are laid out as `quadrature.unit_nodes` gives them."""
        statistic, values = self._statistic, posterior.predict_mean(points)
        error = self._quadrature_error(values)
        if statistic.is_linear:
            # The model's error is small, so fewer nodes average it well enough; too few overstate it.
            head = points.take(slice(quadrature.FEWEST_NODES))
            mean, std = values.mean(), np.sqrt(max(posterior.covariance(head, head).mean(), 0.0) + error**2)
            return Estimate(mean, std, *map(float, posterior.support.interval(mean, std)))
        errors = error_draws(posterior, points, *self._normals)
        draws = np.concatenate(
            [statistic.of(posterior.support.clip(values[:, None] + each)) for each in (errors, -errors)]
        )
        blurred = draws + error * self._blur
        lower, upper = np.clip(np.quantile(blurred, [0.025, 0.975], method="weibull"), *statistic.bounds)
        return Estimate(draws.mean(), np.hypot(draws.std(), error), lower, upper)


def _placeholder(each: Input) -> Any:
    """Any valid value, for an input that will be overwritten."""
    if each.categories:
        return each.categories[0]
    return times.from_days(each.low)[()] if each.is_time else each.low


def _completed(X: Any, inputs: tuple[Input, ...], design: list[Input], has_names: bool) -> pd.DataFrame:
    """X with a column for every input, from one that may lack the uncertain ones."""
    names, X = [each.name for each in design], to_pandas(X)
    is_rows = isinstance(X, list) and any(isinstance(row, Mapping) for row in X)
    if X is None and design:
        raise InputError(f"X must give the inputs that are not uncertain: {', '.join(names)}.")
    try:
        table = pd.DataFrame(index=[0]) if X is None else pd.DataFrame(X)
    except ValueError:
        raise InputError("X must be a table, with a row for each point.") from None
    if has_names and (is_frame(X) or isinstance(X, Mapping) or is_rows):
        if unclear := [name for name in names if list(table.columns).count(name) != 1]:
            raise InputError(f"X needs one column {unclear[0]!r}, since that input is not uncertain.")
    elif table.shape[1] in (len(design), len(inputs)):
        table = table.set_axis(names if table.shape[1] == len(design) else [each.name for each in inputs], axis=1)
    else:
        raise InputError(f"X has {table.shape[1]} columns; give one for each input that is not uncertain: {names}.")
    columns = {each.name: table[each.name].to_numpy() if each in design else _placeholder(each) for each in inputs}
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
    model : fitted GP or MultiFidelityGP
    X : table of shape (rows, other inputs), optional
        None if every input is uncertain. Columns of uncertain inputs may be left out, and are ignored.
    uncertain : dict
        From an input's name or position to a frozen SciPy distribution, or to {category: weight}.
    statistic : str or function, default "mean"
        "mean", "variance", "std", "quantile", "exceedance", or a function g of an array of outputs, for E[g(f)].
    level : float, optional
        Of the quantile.
    limit : float, optional
        The exceedance is the probability of an output above it.
    source : label, or one for each row, optional
        The default is the target.
    nodes : int, default 2048
        How many quasi-random values of the uncertain inputs to average over; a power of two.
    random_state : int, generator or None, default 0

    Returns
    -------
    DataFrame
        For each row: `mean`, `std` and the 95% interval `lower` to `upper`, which count the model's and the
        quadrature's error; `outside`, the probability of inputs beyond the data; and `extrapolating`, whether that
        exceeds 1%. With several outputs, the first four start with the output's name.

    Examples
    --------
    >>> import gpfuse as gf
    >>> from scipy.stats import uniform
    >>> x = np.linspace(0, 1, 12)
    >>> gp = gf.GP().fit({"load": x}, 3 * x**2)
    >>> gf.expectation(gp, uncertain={"load": uniform(0, 1)})["mean"].round(2).tolist()
    [1.0]
    """
    state, seed = fitted_state(model), seed_from(random_state)
    inputs = state.encoder.inputs
    distributions = Distributions.given(inputs, uncertain)
    if not distributions.quantiles:
        raise InputError("uncertain must name at least one input.")
    levels = quadrature.unit_nodes(nodes, len(distributions.quantiles), np.random.default_rng(seed))
    chosen, values = statistic_for(statistic, level, limit, nodes), distributions.values(levels)
    design = [each for each in inputs if each not in distributions.quantiles]
    table = _completed(X, inputs, design, state.encoder.has_names)
    if len(table) * nodes > MOST_EVALUATIONS:
        raise InputError(f"With {nodes:,} nodes the limit is {MOST_EVALUATIONS // nodes:,} points, not {len(table):,}.")
    points, averager, columns = model.encode(table, source), _Averager(chosen, values, seed), distributions.columns

    def result(at: int) -> list[Any]:
        rows = points.take(np.full(nodes, at))
        rows.X[:, columns] = values
        outside = np.hstack([output.beyond(rows) for output in state.outputs]).any(axis=1).mean()
        estimates = [number for output in state.outputs for number in averager.estimate(output.posterior, rows)]
        return [*estimates, outside, outside > TOLERATED_OUTSIDE]

    may_share = not callable(statistic) and all(output.posterior.suits_threads for output in state.outputs)
    results = each_of(result, len(points), "points", may_share)
    prefixes = [f"{each.name}_" for each in state.outputs] if len(state.outputs) > 1 else [""]
    headings = [prefix + field for prefix in prefixes for field in Estimate._fields]
    return pd.DataFrame(results, index=table.index, columns=[*headings, "outside", "extrapolating"])
