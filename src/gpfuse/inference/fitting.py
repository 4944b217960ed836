"""A point estimate of the hyperparameters: starts are tried on few rows, and all rows get the last steps."""

from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.inference.exact import ExactPosterior
from gpfuse.inference.likelihood import ExactLikelihood, require_room
from gpfuse.inference.model import Data, Model
from gpfuse.inference.newton import Optimum, minimise
from gpfuse.inference.objective import Objective
from gpfuse.inference.starts import first_starts, off_the_plateau, short_start
from gpfuse.kernels.domain import SOURCE, Domain, Input
from gpfuse.numerics.threads import threads_for

_GROWTH = 2.2
_FEWEST_ROWS, _ROWS_PER_PARAMETER = 70, 5
# A middle stage only finds the next one's start.
_SLACK_ON_THE_WAY = 4.0
_PURE_LIKELIHOOD_TOLERANCE = 1e-6


class Fit(NamedTuple):
    posterior: ExactPosterior
    optimum: Optimum

    @property
    def model(self) -> Model:
        return self.posterior.model

    @property
    def evidence(self) -> float:
        """log p(y) with the hyperparameters integrated out, by Laplace's approximation."""
        space, curvature = self.model.space, self.optimum.curvature
        if curvature is None:
            return -self.optimum.loss
        spread = np.where(space.lower < space.upper, space.spread, 0.0)
        # No direction is less certain than under the prior, whatever the secant correction says.
        sharpness = np.maximum(np.linalg.eigvalsh(spread[:, None] * curvature * spread), 1.0)
        return -self.optimum.loss - 0.5 * float(np.log(sharpness).sum())

    def start_for(self, model: Model, leaves: int | None = None) -> Array:
        """A start for a related model, which inherits the noise and the first `leaves` of the kernel."""
        leaves = len(self.model.kernel.leaves()) if leaves is None else leaves
        inherited: dict[tuple[object, ...], list[float]] = {}
        for each, value in zip(self.model.blueprint.parameters, self.optimum.theta.tolist(), strict=True):
            if each.owner < leaves:
                inherited.setdefault((each.owner, each.field, each.input), []).append(value)
        start = model.space.start.copy()
        for at, each in enumerate(model.blueprint.parameters):
            if values := inherited.get((each.owner, each.field, each.input)):
                start[at] = values.pop(0)
        return np.clip(start, model.space.lower, model.space.upper)


def tolerance_for(rows: int) -> float:
    """In log-likelihood. A gain this small no longer shows in the predictions."""
    return 0.03 + 0.006 * rows


def canonical_order(data: Data, inputs: tuple[Input, ...]) -> Indices:
    """An order that depends on the rows alone, and not on their units or labels."""
    numeric = [each.column for each in inputs if not each.categories]
    if numeric:
        first = data.X[:, numeric[0]]
        if np.diff(first[order := first.argsort()]).all():
            return order
    indicators = [column for each in inputs if each.categories for column in each.columns]
    return np.lexsort((*data.X[:, indicators].T, data.y, *data.X[:, [SOURCE, *numeric[::-1]]].T))


def subset_order(domain: Domain, data: Data) -> Indices:
    """A shuffle that depends on the rows and not on their order. Scarce sources come early."""
    order = canonical_order(data, domain.inputs)[np.random.default_rng(0).permutation(len(data))]
    sources = data.X[order, SOURCE].astype(int)
    if not sources.any():
        return order
    rank_in_source = np.cumsum(sources[:, None] == np.arange(sources.max() + 1), axis=0)[np.arange(len(data)), sources]
    return order[np.argsort(rank_in_source, kind="stable")]


def _stages(model: Model, data: Data) -> list[Data]:
    fewest = max(_FEWEST_ROWS, _ROWS_PER_PARAMETER * len(model.space.start))
    sizes: list[int] = []
    size = len(data) / _GROWTH
    while size >= fewest:
        sizes.insert(0, int(size))
        size /= _GROWTH
    if not sizes:
        return [data]
    order = subset_order(model.domain, data)
    return [*(data.take(order[:size]) for size in sizes), data]


def fit(model: Model, data: Data, prior_weight: float = 1.0, start: Array | None = None, most_steps: int = 100) -> Fit:
    """The most probable hyperparameters; with a `prior_weight` of 0, those of maximum likelihood.

    A `start` from a related fit replaces the search on subsets.
    """
    space = model.space
    require_room(model, len(data))
    if not data.y.any() or not space.free_count:
        return _untuned(model, data)
    starts = first_starts(model, data) if start is None else [start]
    for stage in _stages(model, data) if start is None else [data]:
        with threads_for(len(stage)):
            likelihood = ExactLikelihood(model, stage, may_estimate=prior_weight > 0)
            objective = Objective(likelihood, prior_weight)
            tolerance = tolerance_for(len(stage)) if prior_weight else _PURE_LIKELIHOOD_TOLERANCE
            if stage is not data and len(starts) == 1 and starts[0] is not space.start:
                tolerance *= _SLACK_ON_THE_WAY
            best = min(
                (minimise(objective, each, tolerance, most_steps) for each in starts), key=lambda found: found.loss
            )
            if start is None and (short := short_start(likelihood, best.theta)) is not None:
                best = min(best, minimise(objective, short, tolerance), key=lambda found: found.loss)
            if stage is data:
                return Fit(ExactPosterior.of(likelihood, best.theta), best)
            starts = [off_the_plateau(likelihood, best.theta)]
    raise AssertionError("the last stage holds all the rows")


def _untuned(model: Model, data: Data) -> Fit:
    """An output that never varies would drive the variance to zero and leave no doubt anywhere."""
    theta, noise = model.space.start.copy(), model.positions("noise")
    theta[noise] = model.space.lower[noise]
    with threads_for(len(data)):
        posterior = ExactPosterior.of(ExactLikelihood(model, data), theta)
    return Fit(posterior, Optimum(theta, -posterior.solution.log_likelihood, None))
