"""Samples of the hyperparameters, and the model's evidence, by sequential Monte Carlo (Del Moral et al. 2006).

A population is carried from an easy distribution to the posterior in tempered stages, p(θ) p(y | θ)^heat, with
Metropolis moves at each. Every move is one compiled call for the whole population, which is what makes small
tables fast. A variance with a spike-and-slab prior gets one more coordinate: a normal variable that
switches it off below a threshold.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from gpfuse import progress
from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.inference.newton import Optimum
from gpfuse.kernels.parameters import Hyperprior
from gpfuse.numerics.threads import threads_for
from gpfuse.solvers.exact import ExactLikelihood
from gpfuse.solvers.mixture import systematic_resampling

# The share of the population that each stage's reweighting leaves effective.
_SURVIVING_SHARE = 0.4
# The steps in heat that are tried, as shares of what is left.
_STEP_LADDER = 0.75 ** np.arange(110)
_MOST_STAGES = 60
# Laplace's approximation is inflated, so that its tails cover the posterior's.
_INFLATION = 1.3
# This share of the population starts around the optimum, and the rest in the prior.
_GUIDED_SHARE = 0.7
# This share of the moves redraws from the prior, which is how a switch gets flipped.
_REDRAWN_SHARE = 0.25
# Steps are lengthened or shortened to have this share accepted.
_ACCEPTANCE = 0.3


class Effort(NamedTuple):
    population: int
    moves: int
    """At each stage."""


class Samples(NamedTuple):
    thetas: Array
    losses: Array
    evidence: float


class _Coordinates:
    """The free parameters in units of their priors, then the switches: all standard normal a priori."""

    def __init__(self, hyperprior: Hyperprior) -> None:
        self._start = hyperprior.start
        self.free = np.flatnonzero(hyperprior.is_free)
        self.switched = np.flatnonzero(hyperprior.spike)
        self.centre, self.spread = hyperprior.centre[self.free], hyperprior.spread[self.free]
        unbounded = np.full(len(self.switched), 8.0)  # a normal variable never gets this far
        self.lower = np.r_[(hyperprior.lower[self.free] - self.centre) / self.spread, -unbounded]
        self.upper = np.r_[(hyperprior.upper[self.free] - self.centre) / self.spread, unbounded]
        self._thresholds = ndtri(hyperprior.spike[self.switched])
        self._below, self._mass = ndtr(self.lower), ndtr(self.upper) - ndtr(self.lower)
        self.log_mass = float(np.log(self._mass).sum())

    def _from_prior(self, columns: np.ndarray | slice, uniform: Array) -> Array:
        """The quantiles of these coordinates' normal priors, cut to their bounds."""
        return ndtri(self._below[columns] + self._mass[columns] * uniform)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._from_prior(slice(None), rng.random((count, len(self._mass))))

    def redraw(self, points: Array, chosen: np.ndarray, rng: np.random.Generator) -> None:
        columns = chosen.nonzero()[1]
        points[chosen] = self._from_prior(columns, rng.random(len(columns)))

    def thetas(self, points: Array) -> Array:
        thetas = np.repeat(self._start[None], len(points), axis=0)
        thetas[:, self.free] = self.centre + self.spread * points[:, : len(self.free)]
        if len(self.switched):
            is_on = points[:, len(self.free) :] > self._thresholds
            thetas[:, self.switched] = np.where(is_on, thetas[:, self.switched], -np.inf)
        return thetas


class _Guide:
    """Where the population starts: mostly around an optimum, and partly in the prior, to find other modes."""

    def __init__(self, coordinates: _Coordinates, optimum: Optimum | None) -> None:
        self.coordinates, self.mode = coordinates, None
        if optimum is not None and optimum.curvature is not None and not len(coordinates.switched):
            free, spread = coordinates.free, coordinates.spread
            sharpness, axes = np.linalg.eigh(spread[:, None] * optimum.curvature[np.ix_(free, free)] * spread)
            widths = _INFLATION / np.sqrt(np.maximum(sharpness, _INFLATION**2))
            self.mode = (optimum.theta[free] - coordinates.centre) / spread
            # The symmetric root is unique, whereas rounding decides the axes' signs.
            self._root, self._whitener = (axes * widths) @ axes.T, axes / widths
            self._log_height = np.log(_GUIDED_SHARE) - np.log(widths).sum() + coordinates.log_mass

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        points = self.coordinates.draw(count, rng)
        if self.mode is not None:
            guided = round(_GUIDED_SHARE * count)
            points[:guided] = self.mode + rng.standard_normal((guided, len(self.mode))) @ self._root
        return points

    def log_ratio(self, points: Array, log_prior: Array) -> Array:
        """Its density over the prior's."""
        if self.mode is None:
            return np.zeros(len(points))
        log_density = self._log_height + _log_normal((points - self.mode) @ self._whitener)
        return np.logaddexp(log_density - log_prior, np.log(1 - _GUIDED_SHARE))


def _log_normal(points: Array) -> Array:
    return -0.5 * np.einsum("ij,ij->i", points, points)


# The last columns of a population's state. One array for all makes resampling and accepting one step each.
_LOG_PRIOR, _LOG_GUIDE, _LOG_WEIGHT = -3, -2, -1
_POINT = slice(_LOG_PRIOR)


class _Population:
    """Each row of `state` is a point, its log prior, its guide's log ratio, and its log likelihood less that."""

    def __init__(
        self,
        likelihood: ExactLikelihood,
        hyperprior: Hyperprior,
        optimum: Optimum | None,
        size: int,
        rng: np.random.Generator,
    ) -> None:
        self.likelihood, self.rng = likelihood, rng
        self.coordinates = _Coordinates(hyperprior)
        self.guide = _Guide(self.coordinates, optimum)
        self.state = self._evaluate(self.guide.draw(size, rng))
        self._stride = 0.8

    def _evaluate(self, points: Array) -> Array:
        coordinates, state = self.coordinates, np.empty((len(points), points.shape[1] + 3))
        inside = ((coordinates.lower <= points) & (points <= coordinates.upper)).all(axis=1)
        state[:, _POINT], state[:, _LOG_PRIOR] = points, _log_normal(points)
        state[:, _LOG_GUIDE] = self.guide.log_ratio(points, state[:, _LOG_PRIOR])
        state[:, _LOG_WEIGHT] = -np.inf
        if inside.any():
            state[inside, _LOG_WEIGHT] = (
                -self.likelihood.losses(coordinates.thetas(points[inside])) - state[inside, _LOG_GUIDE]
            )
        return state

    def reweigh(self, most: float) -> tuple[float, float]:
        """Take the longest step in temperature that enough points survive; return it and its log evidence."""
        log_weights = self.state[:, _LOG_WEIGHT]
        peak = log_weights.max()
        if not np.isfinite(peak):
            raise InputError("The covariance is not positive definite for any sampled hyperparameters.")
        weights = np.exp(np.outer(most * _STEP_LADDER, log_weights - peak))
        effective = weights.sum(axis=1) ** 2 / np.einsum("ij,ij->i", weights, weights)
        rung = int(np.argmax(effective >= _SURVIVING_SHARE * effective[-1]))
        self.state = self.state[systematic_resampling(weights[rung], len(log_weights), self.rng.random())]
        step = most * _STEP_LADDER[rung]
        return step, step * peak + np.log(weights[rung].mean())

    def move(self, heat: float, moves: int) -> None:
        """Three in four points step along the difference of two others; the rest redraw a little from the prior."""
        rng, state = self.rng, self.state
        size, width = len(state), state.shape[1] - 3
        for _ in range(moves):
            points, uniform = state[:, _POINT], rng.random((5, size))
            redraws = uniform[0] < _REDRAWN_SHARE
            # From one coordinate to all, because switches move best alone and correlated scales together.
            share = np.where(redraws, 1.0 / width, uniform[1] ** 2)
            changed = rng.random((size, width)) < share[:, None]
            changed[np.arange(size), rng.integers(width, size=size)] = True
            first, second = (uniform[2:4] * size).astype(np.int64)
            stride = self._stride * 1.7 / np.sqrt(changed.sum(axis=1, keepdims=True))
            moved = points + changed * stride * (points[first] - points[second])
            self.coordinates.redraw(moved, changed & redraws[:, None], rng)
            proposed = self._evaluate(moved)
            by_prior, by_guide, by_weight = (proposed[:, _LOG_PRIOR:] - state[:, _LOG_PRIOR:]).T
            # A proposal from the prior cancels the prior's own ratio.
            accepted = np.log(uniform[4]) < np.where(redraws, 0.0, by_prior) + by_guide + heat * by_weight
            state[accepted] = proposed[accepted]
            rate = np.count_nonzero(accepted & ~redraws) / ((1 - _REDRAWN_SHARE) * size)
            self._stride = min(self._stride * np.exp(rate - _ACCEPTANCE), 1.0)


def sample(
    likelihood: ExactLikelihood,
    hyperprior: Hyperprior,
    effort: Effort,
    rng: np.random.Generator,
    near: Optimum | None = None,
) -> Samples:
    """Equally weighted draws of θ. An optimum to start `near` saves stages."""
    with threads_for(len(likelihood.data)):
        population = _Population(likelihood, hyperprior, near, effort.population, rng)
        heat = evidence = 0.0
        for stage in range(1, _MOST_STAGES + 1):
            progress.report(f"sampling hyperparameters, stage {stage}")
            step, gained = population.reweigh(1.0 - heat)
            is_last = step == 1.0 - heat
            heat, evidence = heat + step, evidence + gained
            population.move(heat, effort.moves + (2 if is_last else 0))
            if is_last:
                break
    state = population.state[rng.permutation(effort.population)]
    return Samples(
        population.coordinates.thetas(state[:, _POINT]), -state[:, _LOG_WEIGHT] - state[:, _LOG_GUIDE], float(evidence)
    )
