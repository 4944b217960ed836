"""A point estimate of the hyperparameters with the exact solver: the maximum of p(y | θ) p(θ).

Starts are tried on a few rows, the subset then grows, and all the rows get only the last steps. The evidence p(y)
comes from Laplace's approximation about that maximum (MacKay 1992).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data.dataset import Dataset, subset_order
from gpfuse.inference.newton import Objective, Optimum, minimise, tolerance_for
from gpfuse.inference.periods import strongest_periods
from gpfuse.kernels.model import Model
from gpfuse.numerics.neighbours import nearest_others
from gpfuse.numerics.threads import threads_for
from gpfuse.solvers.exact import ExactLikelihood, ExactPosterior, require_room

# Each subset has this many times the rows of the last, so a step on it costs about ten times as much.
_GROWTH = 2.2
# A smaller subset could not tell the starts apart.
_FEWEST_ROWS, _ROWS_PER_PARAMETER = 70, 5
# A middle stage only finds the next one's start, so its tolerance is this much wider.
_SLACK_ON_THE_WAY = 4.0
# Whoever asks for maximum likelihood will compare it with another program's.
_PURE_LIKELIHOOD_TOLERANCE = 1e-6
# Each ρ is tried with either sign, in at most this many combinations.
_MOST_SIGN_STARTS = 8
# The signs that detail was written off as noise: this share of the output is noise, or the residuals of so many
# pairs of neighbours agree by so many standard deviations.
_MOSTLY_NOISE, _NEIGHBOUR_PAIRS, _AGREEMENT = 0.3, 200, 3.5
# As a share of the held-out variance: enough noise for the likelihood to have a slope in it.
_VISIBLE_NOISE = 0.005


@dataclass(frozen=True, eq=False)
class Tuned:
    """A model at its most probable hyperparameters."""

    model: Model
    posterior: ExactPosterior
    optimum: Optimum

    @property
    def data(self) -> Dataset:
        return self.posterior.data

    @property
    def theta(self) -> Array:
        return self.optimum.theta

    @cached_property
    def evidence(self) -> float:
        """log p(y), with the hyperparameters integrated out."""
        hyperprior, curvature = self.model.hyperprior, self.optimum.curvature
        if curvature is None:
            return -self.optimum.loss
        spread = np.where(hyperprior.is_free, hyperprior.spread, 0.0)
        # No direction is less certain than under the prior, whatever the secant correction says.
        sharpness = np.maximum(np.linalg.eigvalsh(spread[:, None] * curvature * spread), 1.0)
        return -self.optimum.loss - 0.5 * float(np.log(sharpness).sum())

    def start_for(self, model: Model, leaves: int | None = None) -> Array:
        """A start for a related model, which inherits the noise and the first `leaves` of the kernel."""
        leaves = len(self.model.kernel.leaves()) if leaves is None else leaves
        inherited: dict[tuple[object, ...], list[float]] = {}
        for each, value in zip(self.model.parameters, self.theta.tolist(), strict=True):
            if each.owner < leaves:
                inherited.setdefault((each.owner, each.field, each.input and each.input.column), []).append(value)
        start = model.hyperprior.start.copy()
        for at, each in enumerate(model.parameters):
            if values := inherited.get((each.owner, each.field, each.input and each.input.column)):
                start[at] = values.pop(0)
        return model.hyperprior.clipped(start)


def tune(
    model: Model, data: Dataset, prior_weight: float = 1.0, start: Array | None = None, most_steps: int = 100
) -> Tuned:
    """The most probable hyperparameters; with a `prior_weight` of 0, those of maximum likelihood.

    A `start` from a related fit replaces the search on subsets.
    """
    hyperprior = model.hyperprior
    require_room(model.compiled, len(data))
    if not data.y.any() or not hyperprior.free_count:
        return _untuned(model, data)
    starts = _first_starts(model, data) if start is None else [start]
    for stage in _stages(model, data) if start is None else [data]:
        with threads_for(len(stage)):
            likelihood = ExactLikelihood(model.compiled, stage, may_estimate=prior_weight > 0)
            objective = Objective(likelihood, hyperprior, prior_weight)
            tolerance = tolerance_for(len(stage)) if prior_weight else _PURE_LIKELIHOOD_TOLERANCE
            if stage is not data and len(starts) == 1 and starts[0] is not hyperprior.start:
                tolerance *= _SLACK_ON_THE_WAY
            best = min((minimise(objective, each, tolerance, most_steps) for each in starts), key=_loss_of)
            if start is None and (short := _short_start(model, likelihood, best.theta)) is not None:
                best = min(best, minimise(objective, short, tolerance), key=_loss_of)
            if stage is data:
                return Tuned(model, likelihood.posterior(best.theta), best)
            starts = [_off_the_plateau(model, likelihood, best.theta)]
    raise AssertionError("the last stage holds all the rows")


def _loss_of(optimum: Optimum) -> float:
    return optimum.loss


def _stages(model: Model, data: Dataset) -> list[Dataset]:
    """Growing subsets, and then all the rows."""
    fewest = max(_FEWEST_ROWS, _ROWS_PER_PARAMETER * len(model.parameters))
    sizes: list[int] = []
    size = len(data) / _GROWTH
    while size >= fewest:
        sizes.insert(0, int(size))
        size /= _GROWTH
    if not sizes:
        return [data]
    order = subset_order(data, model.domain.inputs)
    return [*(data.take(order[:size]) for size in sizes), data]


def _untuned(model: Model, data: Dataset) -> Tuned:
    """An output that never varies would drive the variance to zero and leave no uncertainty anywhere."""
    theta, noise = model.hyperprior.start.copy(), model.positions("noise")
    theta[noise] = model.hyperprior.lower[noise]
    with threads_for(len(data)):
        posterior = ExactLikelihood(model.compiled, data).posterior(theta)
    return Tuned(model, posterior, Optimum(theta, -posterior.solution.log_likelihood, None))


def _first_starts(model: Model, data: Dataset) -> list[Array]:
    """The default start; or several, where a period or a ρ gives the likelihood several optima."""
    hyperprior = model.hyperprior
    starts = [hyperprior.start]
    for at in model.positions("period"):
        parameter = model.parameters[at]
        if parameter.input is not None and not parameter.is_started:
            peaks = strongest_periods(data.X[:, parameter.input.column], data.y, 2)
            # The strongest wave may be an overtone of the true period.
            periods = [peak.period * multiple for multiple in (1, 2) for peak in peaks]
            starts = [starts[0].copy() for _ in periods[len(starts) :]] + starts
            for start, period in zip(starts, periods, strict=False):
                start[at] = np.clip(math.log(period), parameter.lower, parameter.upper)
    if links := model.positions("rho"):
        # A link shows most clearly once what it leaves over is taken to be smooth and exact.
        smooth = starts[0].copy()
        smooth[model.positions("length_scale")] += 1.5
        smooth[model.positions("noise")] -= 9.0
        signs = islice(product((1.0, -1.0), repeat=len(links)), _MOST_SIGN_STARTS)
        moves = [sign @ np.eye(len(smooth))[links] for sign in signs]
        starts = [hyperprior.clipped(start + move) for start in (*starts, smooth) for move in moves]
    return starts


def _short_start(model: Model, likelihood: ExactLikelihood, theta: Array) -> Array | None:
    """A start with short length scales, if the fit at θ may have written fine detail off as noise."""
    data, hyperprior = likelihood.data, model.hyperprior
    noise, scales = model.positions("noise"), model.positions("length_scale")
    if not scales or len(data) < 4:
        return None
    count = min(len(data), _NEIGHBOUR_PAIRS)
    rows = np.arange(count) * len(data) // count
    nearest, squared_distance = np.empty(count, np.int64), np.empty(count)
    nearest_others(model.domain.unit_cube(data.features).T.copy(), rows, nearest, squared_distance)
    residuals = likelihood.alpha * model.domain.output_variance**0.5  # in proportion to them, and of no unit
    own, other = residuals[rows], residuals[nearest]
    residuals_agree = own @ other > _AGREEMENT * math.sqrt((own @ own) * (other @ other) / count)
    is_mostly_noise = any(theta[at] > math.log(_MOSTLY_NOISE * model.domain.output_variance) for at in noise)
    if not (residuals_agree or is_mostly_noise) or not np.isfinite(squared_distance).all():
        return None
    start, reach = hyperprior.start.copy(), 2.5 * math.sqrt(squared_distance.mean())
    for at in scales:
        each = model.parameters[at].input
        start[at] = min(hyperprior.centre[at] - 1, math.log(reach * each.span) if each else math.inf)
    start[noise] = np.minimum(start[noise], theta[noise] - 3)
    periods = model.positions("period")
    start[periods] = theta[periods]
    return hyperprior.clipped(start)


def _off_the_plateau(model: Model, likelihood: ExactLikelihood, theta: Array) -> Array:
    """Sparse rows cannot see a small noise, and once it is negligible nothing pulls it back up."""
    theta, noise = theta.copy(), model.positions("noise")
    if len(noise) == 1:
        held_out_variance = 1 / np.mean(likelihood.alpha**2) if likelihood.alpha.any() else 1.0
        visible = math.log(_VISIBLE_NOISE * held_out_variance)
        theta[noise] = np.clip(visible, theta[noise], model.hyperprior.upper[noise])
    return theta
