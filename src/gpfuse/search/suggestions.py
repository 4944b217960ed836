"""Active learning on a user's own model: the runs that would improve it most."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpfuse.arrays import Array
from gpfuse.data import Input, Points, times
from gpfuse.data.dataset import RunsByPoint
from gpfuse.errors import InputError
from gpfuse.estimators.fitted import FittedModel
from gpfuse.estimators.options import one_of, seed_from
from gpfuse.estimators.surrogate import Surrogate, fitted_state
from gpfuse.search.candidates import sample
from gpfuse.search.dimensions import Category, Real
from gpfuse.search.learning import CANDIDATES, METHODS, most_informative, on_sources, reference_points
from gpfuse.search.space import Space, distinct

_MOST_SUGGESTIONS = 200
# As a share of the output's variance. A run with less noise than this is not worth repeating.
_NEGLIGIBLE_NOISE = 1e-5


def _dimension(each: Input) -> Real | Category:
    if each.categories:
        return Category(each.categories)
    return Real(each.low, each.high) if each.varies else Category((each.low,))


def _within_the_data(inputs: tuple[Input, ...], rng: np.random.Generator) -> pd.DataFrame:
    space = Space({each.name: _dimension(each) for each in inputs})
    table = pd.DataFrame(space.decode(sample(space, CANDIDATES, rng)))
    return table.assign(**{each.name: times.from_days(table[each.name]) for each in inputs if each.is_time})


def _without_exact_repeats(state: FittedModel, X: Array, source: int) -> Array:
    is_known = np.ones(len(X), dtype=bool)
    for output in state.outputs:
        posterior = output.posterior
        is_known &= np.isfinite(RunsByPoint(posterior.data, source).outputs_at(X))
        if is_known.any():
            variance = posterior.data.of_source(source).y.var()
            is_known[is_known] = posterior.noise(Points.at(X[is_known], source)) <= _NEGLIGIBLE_NOISE * variance
    return X[~is_known]


def suggest(
    model: Surrogate,
    n: int = 1,
    costs: Mapping[Any, float] | None = None,
    candidates: Any = None,
    method: str = "integrated_variance",
    random_state: Any = 0,
) -> pd.DataFrame:
    """The runs that would most reduce the model's variance on the target, each given those before it.

    Several outputs count alike, each by the share of its variance that a run removes.

    Parameters
    ----------
    model : fitted GP or MultiFidelityGP
    n : int, default 1
        How many runs, up to 200.
    costs : dict, optional
        The sources that may be run, with the cost of a run on each. By default only the target may.
    candidates : table of shape (rows, inputs), optional
        The points to choose among. By default they are spread over the data's ranges.
    method : "integrated_variance" or "variance", default "integrated_variance"
        The variance on average over the candidates, or only at the run's own point.
    random_state : int, generator or None, default 0

    Returns
    -------
    DataFrame
        A row for each run, the best first: its inputs and, with several sources, its source.

    Examples
    --------
    >>> import gpfuse as gf
    >>> gp = gf.GP().fit({"x": [0.0, 0.1, 0.2, 0.9, 1.0]}, [0.0, 0.8, 1.0, -0.5, 0.3])
    >>> gf.suggest(gp, candidates={"x": [0.05, 0.55, 0.95]}).x.tolist()
    [0.55]
    """
    state, rng = fitted_state(model), np.random.default_rng(seed_from(random_state))
    one_of("method", method, METHODS)
    costs = costs or {state.sources[-1]: 1.0}
    if not 1 <= n <= _MOST_SUGGESTIONS or not all(cost > 0 for cost in costs.values()):
        raise InputError(f"n must be from 1 to {_MOST_SUGGESTIONS}, and every cost above zero.")
    X = model.encode(_within_the_data(state.encoder.inputs, rng) if candidates is None else candidates).X
    X = distinct(X)
    pools = {source: _without_exact_repeats(state, X, source) for source in map(state.source_index, costs)}
    runs = on_sources(pools)
    if not len(runs):
        raise InputError("Every candidate has been run already, and the runs are exact; give other candidates.")
    weights = np.repeat([1 / cost for cost in costs.values()], [len(pool) for pool in pools.values()])
    posteriors = [output.posterior for output in state.outputs]
    chosen = runs.take(most_informative(posteriors, method, runs, weights, reference_points(X, state.target, rng), n))
    table = state.encoder.decode(chosen.X)
    if len(state.sources) > 1:
        labels = [state.sources[source] for source in chosen.source]
        table.insert(table.shape[1], state.source_name or "source", labels, allow_duplicates=True)
    return table
