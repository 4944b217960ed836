"""Active learning: the runs that would improve a model most."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators.base import Surrogate
from gpfuse.estimators.options import one_of, seed_from
from gpfuse.inference.model import Data
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels.domain import KNOWN_VARIANCE, SOURCE, at_source
from gpfuse.search.candidates import scattered
from gpfuse.search.space import Category, Real, Space

METHODS = ("integrated_variance", "variance")
CANDIDATES, _REFERENCE_POINTS = 600, 250
_MOST_SUGGESTIONS = 200
_BLOCK = 256


def variance_reductions(posterior: Posterior, method: str, runs: Array, reference: Array) -> Array:
    """The target's variance that each run would remove: on average over `reference`, or at its own point."""
    target, parts = int(reference[0, SOURCE]), []
    for block in np.split(runs, range(_BLOCK, len(runs), _BLOCK)):
        if method == "variance":
            shared = np.diag(posterior.covariance(at_source(block, target), block)) ** 2
        else:
            shared = (posterior.covariance(reference, block) ** 2).mean(axis=0)
        parts.append(shared / (posterior.predict(block, noisy=True)[1] + 1e-12 * posterior.domain.output_variance))
    return np.concatenate(parts)


def most_informative(
    posteriors: list[Posterior], method: str, runs: Array, worth: Array, reference: Array, pending: Array
) -> int:
    """The index of the best of `runs`, each weighed by its `worth` (the odds of success over the cost)."""
    total = np.zeros(len(runs))
    for posterior in posteriors:
        unit = posterior.predict(reference)[1].mean() + 1e-12 * posterior.domain.output_variance
        if len(pending):  # their values are unknown, but what they will do to the variance is not
            pending = pending.copy()
            pending[:, KNOWN_VARIANCE] = np.nan
            posterior = posterior.condition(Data(pending, posterior.predict_mean(pending)))
        total += variance_reductions(posterior, method, runs, reference) / unit
    return int(np.argmax(total * worth))


def reference_points(X: Array, target: int, rng: np.random.Generator) -> Array:
    return at_source(rng.permutation(X)[:_REFERENCE_POINTS], target)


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
    posteriors, reference = (
        [output.posterior for output in state.outputs],
        reference_points(runs, len(state.sources) - 1, rng),
    )
    chosen = runs[:0]
    for _ in range(min(n, len(runs))):
        best = most_informative(posteriors, method, runs, worth, reference, chosen)
        chosen, runs, worth = np.vstack([chosen, runs[best]]), np.delete(runs, best, axis=0), np.delete(worth, best)
    table = state.encoder.decode(chosen)
    if len(state.sources) > 1:
        table.insert(
            table.shape[1],
            state.source_name or "source",
            [state.sources[int(at)] for at in chosen[:, SOURCE]],
            allow_duplicates=True,
        )
    return table
