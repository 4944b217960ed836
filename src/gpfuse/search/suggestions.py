"""The runs that would improve a fitted model most."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpfuse.errors import InputError
from gpfuse.estimators.options import one_of, seed_from
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.kernels.domain import SOURCE
from gpfuse.search.candidates import scattered
from gpfuse.search.dimensions import Category, Real
from gpfuse.search.learning import CANDIDATES, METHODS, most_informative, reference_points
from gpfuse.search.space import Space

_MOST_SUGGESTIONS = 200


def _covered_by(model: Surrogate, rng: np.random.Generator) -> pd.DataFrame:
    dimensions = {
        each.name: Real(each.low, each.high)
        if each.varies and not each.categories
        else Category(each.categories or (each.low,))
        for each in model.fitted_.encoder.inputs
    }
    space = Space(dimensions)
    return pd.DataFrame(space.decode(rng.permutation(scattered(space, CANDIDATES, rng))[:CANDIDATES]))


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
    defaults to points within the data's range. "variance" looks only at the run's own point.
    """
    state, rng = model._state, np.random.default_rng(seed_from(random_state))
    one_of("method", method, METHODS)
    costs = costs or {state.sources[-1]: 1.0}
    if not 1 <= n <= _MOST_SUGGESTIONS or not all(cost > 0 for cost in costs.values()):
        raise InputError(f"n must be from 1 to {_MOST_SUGGESTIONS}, and every cost above zero.")
    candidates = _covered_by(model, rng) if candidates is None else candidates
    runs = np.vstack([model.encode(candidates, source) for source in costs])
    worth = np.repeat([1 / cost for cost in costs.values()], len(runs) // len(costs))
    reference = reference_points(runs, len(state.sources) - 1, rng)
    posteriors = [output.posterior for output in state.outputs]
    chosen = runs[most_informative(posteriors, method, runs, worth, reference, runs[:0], n)]
    table = state.encoder.decode(chosen)
    if len(state.sources) > 1:
        labels = [state.sources[int(at)] for at in chosen[:, SOURCE]]
        table.insert(table.shape[1], state.source_name or "source", labels, allow_duplicates=True)
    return table
