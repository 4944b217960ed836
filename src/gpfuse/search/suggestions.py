"""The runs that would improve a fitted model most."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpfuse import times
from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators.fitted import Fitted
from gpfuse.estimators.options import one_of, seed_from
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.fidelity.pairing import RunsByPoint
from gpfuse.kernels.domain import SOURCE, at_source, point_keys
from gpfuse.search.candidates import scattered
from gpfuse.search.dimensions import Category, Real
from gpfuse.search.learning import CANDIDATES, METHODS, most_informative, reference_points
from gpfuse.search.space import Space

_MOST_SUGGESTIONS = 200
_NEGLIGIBLE_NOISE = 1e-5


def _covered_by(model: Surrogate, rng: np.random.Generator) -> pd.DataFrame:
    dimensions = {
        each.name: Real(each.low, each.high)
        if each.varies and not each.categories
        else Category(each.categories or (each.low,))
        for each in model.fitted_.encoder.inputs
    }
    space = Space(dimensions)
    table = pd.DataFrame(space.decode(rng.permutation(scattered(space, CANDIDATES, rng))[:CANDIDATES]))
    return table.assign(**{e.name: times.from_days(table[e.name]) for e in model.fitted_.encoder.inputs if e.is_time})


def _worth_running(state: Fitted, runs: Array) -> Array:
    """Without those that would repeat a run that has next to no noise."""
    is_known = np.ones(len(runs), dtype=bool)
    for output in state.outputs:
        posterior, source = output.posterior, int(runs[0, SOURCE])
        is_known &= np.isfinite(RunsByPoint(posterior.data, source).outputs_at(runs))
        if is_known.any():
            spread = posterior.data.y[posterior.data.X[:, SOURCE] == source].var()
            is_known[is_known] = posterior.noise(runs[is_known]) <= _NEGLIGIBLE_NOISE * spread
    return runs[~is_known]


def suggest(
    model: Surrogate,
    n: int = 1,
    costs: Mapping[Any, float] | None = None,
    candidates: Any = None,
    method: str = "integrated_variance",
    random_state: Any = 0,
) -> pd.DataFrame:
    """The n runs that would most reduce the model's doubt about the target, each given those before it.

    `costs` maps the sources that may be run to their cost; by default only the target is. `candidates`
    defaults to points within the data's range. "variance" looks only at the run's own point. Several outputs
    count alike, each by the share of its variance that a run removes.
    """
    state, rng = model._state, np.random.default_rng(seed_from(random_state))
    one_of("method", method, METHODS)
    costs = costs or {state.sources[-1]: 1.0}
    if not 1 <= n <= _MOST_SUGGESTIONS or not all(cost > 0 for cost in costs.values()):
        raise InputError(f"n must be from 1 to {_MOST_SUGGESTIONS}, and every cost above zero.")
    candidates = _covered_by(model, rng) if candidates is None else candidates
    points = model.encode(candidates)
    points = points[np.sort(np.unique(point_keys(points), return_index=True)[1])]
    offers = [_worth_running(state, at_source(points, state.source_index(source))) for source in costs]
    runs, worth = np.vstack(offers), np.repeat([1 / cost for cost in costs.values()], [*map(len, offers)])
    if not len(runs):
        raise InputError("Every candidate has been run already, and the runs are exact; give other candidates.")
    reference = reference_points(points, len(state.sources) - 1, rng)
    posteriors = [output.posterior for output in state.outputs]
    chosen = runs[most_informative(posteriors, method, runs, worth, reference, runs[:0], n)]
    table = state.encoder.decode(chosen)
    if len(state.sources) > 1:
        labels = [state.sources[int(at)] for at in chosen[:, SOURCE]]
        table.insert(table.shape[1], state.source_name or "source", labels, allow_duplicates=True)
    return table
