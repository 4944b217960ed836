"""Where the optimiser starts, so that it ends in the right optimum."""

import math
from itertools import islice, product

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.likelihood import ExactLikelihood
from gpfuse.inference.model import Data, Model
from gpfuse.inference.periods import strongest_periods
from gpfuse.numerics.neighbours import nearest_others

_VISIBLE_NOISE = 0.005
_NEIGHBOUR_PAIRS = 200


def first_starts(model: Model, data: Data) -> list[Array]:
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


def short_start(likelihood: ExactLikelihood, theta: Array) -> Array | None:
    """A start with short length scales, if the fit may have written fine detail off as noise.

    The signs are that most of the output is noise, or that neighbours' residuals agree.
    """
    model, data = likelihood.model, likelihood.data
    noise, scales = model.positions("noise"), model.positions("length_scale")
    if not scales or len(data) < 4:
        return None
    count = min(len(data), _NEIGHBOUR_PAIRS)
    rows, nearest, squared_distance = np.arange(count) * len(data) // count, np.empty(count, np.int64), np.empty(count)
    nearest_others(model.domain.unit_cube(data.X).T.copy(), rows, nearest, squared_distance)
    own, other = likelihood.alpha[rows], likelihood.alpha[nearest]  # α is proportional to the residuals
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


def off_the_plateau(likelihood: ExactLikelihood, theta: Array) -> Array:
    """Sparse rows cannot see a small noise, and once it is negligible nothing pulls it back up."""
    model, theta = likelihood.model, theta.copy()
    if len(noise := model.positions("noise")) == 1:
        held_out_variance = 1 / np.mean(likelihood.alpha**2) if likelihood.alpha.any() else 1.0
        theta[noise] = np.clip(math.log(_VISIBLE_NOISE * held_out_variance), theta[noise], model.space.upper[noise])
    return theta
