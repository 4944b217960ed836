"""A point estimate of the hyperparameters: starts are tried on few rows, and all rows get the last steps."""

import math
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.inference.exact import ExactLikelihood, ExactPosterior, require_room
from gpfuse.inference.model import Data, Model
from gpfuse.inference.newton import Optimum, minimise
from gpfuse.inference.objective import Objective
from gpfuse.inference.periods import strongest_periods
from gpfuse.kernels.domain import SOURCE, Domain
from gpfuse.numerics.neighbours import nearest_others
from gpfuse.numerics.threads import threads_for

_GROWTH = 2.2
_FEWEST_ROWS, _ROWS_PER_PARAMETER = 70, 5
# A middle stage only finds the next one's start.
_SLACK_ON_THE_WAY = 4.0
_VISIBLE_NOISE = 0.005
_NEIGHBOUR_PAIRS = 200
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


def subset_order(domain: Domain, data: Data) -> Indices:
    """A shuffle that depends on the rows and not on their order. Scarce sources come early."""
    order = np.lexsort((data.y, *(data.X[:, each.column] for each in domain.numeric[:2])))
    order = order[np.random.default_rng(0).permutation(len(data))]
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


def _starts(model: Model, data: Data) -> list[Array]:
    space, parameters = model.space, model.blueprint.parameters
    starts = [space.start]
    for at in model.positions("period"):
        each = parameters[at].input
        if each is not None and not parameters[at].is_started:
            peaks = strongest_periods(data.X[:, each.column], data.y, 2)
            # The strongest wave may be an overtone of the true period.
            periods = [peak.period * multiple for multiple in (1, 2) for peak in peaks]
            starts = [starts[0].copy() for _ in periods[len(starts) :]] + starts
            for start, period in zip(starts, periods, strict=False):
                start[at] = np.clip(math.log(period), space.lower[at], space.upper[at])
    if links := model.positions("rho"):
        # A link shows most clearly once what it leaves over is taken to be smooth and exact.
        smooth = starts[0].copy()
        smooth[model.positions("length_scale")] += 1.5
        smooth[model.positions("noise")] -= 9.0
        signs = list(islice(product((1.0, -1.0), repeat=len(links)), 8))
        starts = [start + sign @ np.eye(len(smooth))[links] for start in (*starts, smooth) for sign in signs]
        starts = [np.clip(start, space.lower, space.upper) for start in starts]
    return starts


def _short_start(likelihood: ExactLikelihood, theta: Array) -> Array | None:
    """A start with short length scales, if the fit may have written fine detail off as noise.

    The signs are that most of the output is noise, or that neighbours' residuals agree.
    """
    model, data = likelihood.model, likelihood.data
    noise, scales = model.positions("noise"), model.positions("length_scale")
    if not scales or len(data) < 4:
        return None
    count = min(len(data), _NEIGHBOUR_PAIRS)
    nearest, squared_distance = np.empty(count, dtype=np.int64), np.empty(count)
    nearest_others(model.domain.unit_cube(data.X).T.copy(), count, nearest, squared_distance)
    own, other = likelihood.alpha[:count], likelihood.alpha[nearest]  # α is proportional to the residuals
    agree = own @ other > 3.5 * math.sqrt((own @ own) * (other @ other) / count)
    all_noise = any(theta[at] > math.log(0.3 * model.domain.output_variance) for at in noise)
    if not (agree or all_noise) or not np.isfinite(squared_distance).all():
        return None
    start, space = model.space.start.copy(), model.space
    reach = 2.5 * math.sqrt(squared_distance.mean())
    for at in scales:
        each = model.blueprint.parameters[at].input
        start[at] = min(space.centre[at] - 1, math.log(reach * each.span) if each else math.inf)
    start[noise] = np.minimum(start[noise], theta[noise] - 3)
    periods = model.positions("period")
    start[periods] = theta[periods]
    return np.clip(start, space.lower, space.upper)


def _off_the_plateau(likelihood: ExactLikelihood, theta: Array) -> Array:
    """Sparse rows cannot see a small noise, and once it is negligible nothing pulls it back up."""
    model, theta = likelihood.model, theta.copy()
    if len(noise := model.positions("noise")) == 1:
        held_out_variance = 1 / np.mean(likelihood.alpha**2) if likelihood.alpha.any() else 1.0
        theta[noise] = np.clip(math.log(_VISIBLE_NOISE * held_out_variance), theta[noise], model.space.upper[noise])
    return theta


def fit(model: Model, data: Data, prior_weight: float = 1.0, start: Array | None = None, most_steps: int = 100) -> Fit:
    """The most probable hyperparameters; with a `prior_weight` of 0, those of maximum likelihood.

    A `start` from a related fit replaces the search on subsets.
    """
    space = model.space
    require_room(model, len(data))
    if not data.y.any() or not space.free_count:
        return _untuned(model, data)
    starts = _starts(model, data) if start is None else [start]
    for stage in _stages(model, data) if start is None else [data]:
        with threads_for(len(stage)):
            likelihood = ExactLikelihood(model, stage)
            objective = Objective(likelihood, prior_weight)
            tolerance = tolerance_for(len(stage)) if prior_weight else _PURE_LIKELIHOOD_TOLERANCE
            if stage is not data and len(starts) == 1 and starts[0] is not space.start:
                tolerance *= _SLACK_ON_THE_WAY
            best = min(
                (minimise(objective, each, tolerance, most_steps) for each in starts), key=lambda found: found.loss
            )
            if start is None and (short := _short_start(likelihood, best.theta)) is not None:
                best = min(best, minimise(objective, short, tolerance), key=lambda found: found.loss)
            if stage is data:
                return Fit(likelihood.posterior(best.theta), best)
            starts = [_off_the_plateau(likelihood, best.theta)]
    raise AssertionError("the last stage holds all the rows")


def _untuned(model: Model, data: Data) -> Fit:
    """An output that never varies would drive the variance to zero and leave no doubt anywhere."""
    theta, noise = model.space.start.copy(), model.positions("noise")
    theta[noise] = model.space.lower[noise]
    with threads_for(len(data)):
        posterior = ExactLikelihood(model, data).posterior(theta)
    return Fit(posterior, Optimum(theta, -posterior.solution.log_likelihood, None))
