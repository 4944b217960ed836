"""Acquisition functions: how much a run at a point promises, for minimisation.

An `AcquisitionFunction` takes a model's mean μ and standard deviation σ at some points, and the best value so far. It
returns the logarithm of its value, and that logarithm's derivatives in μ and in σ. Logarithms keep a gradient where
the value itself underflows (Ament et al. 2023), and turn the product with each constraint's probability into a sum.

An `Acquisition` applies such functions to posteriors. Where a posterior averages over hyperparameters, so does the
acquisition (Snoek et al. 2012).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import erfcx, expit, log_ndtr

from gpfuse.arrays import Array
from gpfuse.data import Points
from gpfuse.search.frames import Frame
from gpfuse.solvers import Posterior

Scores = tuple[Array, Array, Array]
AcquisitionFunction = Callable[[Array, Array, float], Scores]
Utility = Callable[[Array, Array, float], Any]

_ROOT_HALF_PI, _LOG_ROOT_TWO_PI = math.sqrt(math.pi / 2), 0.5 * math.log(2 * math.pi)
# Beyond this many standard deviations, the normal distribution is 0 or 1 to rounding.
_FAR = 30.0
_BOUND_WIDTH = 2.0
_SAMPLED_MINIMA = 16
# Of the largest gain that the mean promises: what counts as an improvement for "probability".
_PROBABLE_SHARE = 0.5
# As shares of the output's variance. An exact model's variance at its own data is rounding error.
LEAST_VARIANCE, _LEAST_RUN_VARIANCE, _NEGLIGIBLE_VARIANCE = 1e-15, 1e-12, 1e-9
# However cheap, a run that resolves less than this share of the target's variance has no more to tell.
_LEAST_RESOLVED = 0.05
# Finite, so that the points still have an order if all are ruled out.
_RULED_OUT = -1e9


def _mills(z: Array) -> Array:
    """Φ(z)/φ(z), which stays finite far into the lower tail."""
    return _ROOT_HALF_PI * erfcx(-np.minimum(z, _FAR) / math.sqrt(2))


def log_expected_improvement(mean: Array, std: Array, best: float | Array) -> Scores:
    """EI = σ h(z), with z = (best − μ)/σ and h = φ(z)(1 + zΦ(z)/φ(z)) (Jones et al. 1998)."""
    z = (best - mean) / std
    near = np.minimum(z, _FAR)  # beyond this, h is z to rounding
    mills = _mills(near)
    # In the far tail 1 + z·mills cancels, and its series takes over.
    ratio = np.where(z < -1e3, 1 / np.maximum(z * z, 1.0), 1 + near * mills)
    excess = np.maximum(z, _FAR) / _FAR
    log_h = np.log(ratio * excess) - 0.5 * near * near - _LOG_ROOT_TWO_PI
    return log_h + np.log(std), -mills / (ratio * excess * std), 1 / (ratio * std)


def log_lognormal_improvement(mean: Array, std: Array, best: float | Array) -> Scores:
    """The EI of exp Y on exp(best): exp(best) Φ(z)(1 − ρ), with ρ = exp(σ²/2 − σz) Φ(z − σ)/Φ(z)."""
    z = (best - mean) / std
    log_odds, mills = log_ndtr(z), _mills(z)
    # Each form cancels in the other's tail.
    log_ratio = np.where(z < 0, np.log(_mills(z - std) / mills), log_ndtr(z - std) - log_odds + std * (std / 2 - z))
    rest = np.maximum(-np.expm1(log_ratio), 1e-15)
    return best + log_odds + np.log(rest), 1 - 1 / rest, (1 / mills - std * (1 - rest)) / rest


def log_probability(mean: Array, std: Array, best: float) -> Scores:
    """Φ(z): the probability of a value below `best`."""
    z = (best - mean) / std
    slope = 1 / (_mills(z) * std)
    return log_ndtr(z), -slope, -slope * z


def log_bound(mean: Array, std: Array, best: float, scale: float) -> Scores:
    """How far the lower confidence bound μ − 2σ lies below the best, through a softplus so that it has a logarithm."""
    reach = (best - mean + _BOUND_WIDTH * std) / scale
    kept = np.maximum(reach, -_FAR)
    softplus = np.logaddexp(0.0, kept)
    slope = expit(kept) / (softplus * scale)
    return np.log(softplus * scale) + reach - kept, -slope, _BOUND_WIDTH * slope


def log_entropy(mean: Array, std: Array, best: float, minima: Array) -> Scores:
    """Max-value entropy search (Wang and Jegelka 2017): γφ/2Φ − log Φ, with γ = (μ − minimum)/σ, over the minima."""
    gamma = np.clip((mean - minima[:, None]) / std, -_FAR, _FAR)
    hazard = 1 / _mills(gamma)
    total = (0.5 * gamma * hazard - log_ndtr(gamma)).sum(axis=0)
    slope = -0.5 * hazard * (1 + gamma * (gamma + hazard)) / (total * std) * (np.abs(gamma) < _FAR)
    return np.log(total / len(minima)), slope.sum(axis=0), -(slope * gamma).sum(axis=0)


def log_utility(mean: Array, std: Array, best: float, utility: Utility) -> Scores:
    """A user's utility(mean, std, best). asinh is the logarithm where that exists, and keeps the order elsewhere."""

    def score(mean: Array, std: Array) -> Array:
        return np.arcsinh(np.asarray(utility(mean, std, best), dtype=float) / 1e-100)

    step = 1e-4 * std
    by_mean = (score(mean + step, std) - score(mean - step, std)) / (2 * step)
    by_std = (score(mean, std + step) - score(mean, std - step)) / (2 * step)
    return score(mean, std), by_mean, by_std


class Context(NamedTuple):
    """What an acquisition function may look at, once for each proposal, to set its own constants."""

    posterior: Posterior
    probes: Points
    """Many points on the target, spread over the region that is searched."""
    best: float
    rng: np.random.Generator

    def mean_and_std(self) -> tuple[Array, Array]:
        """At the probes. The deviation is never quite zero."""
        mean, variance = self.posterior.predict(self.probes)
        return mean, np.sqrt(variance) + 1e-150


def _probability(context: Context) -> AcquisitionFunction:
    """Of a gain of some size (Kushner 1964), or each run would only creep from the best one."""
    margin = _PROBABLE_SHARE * max(context.best - context.mean_and_std()[0].min(), 0.0)
    return lambda mean, std, best: log_probability(mean, std, best - margin)


def _bound(context: Context) -> AcquisitionFunction:
    _, std = context.mean_and_std()
    return partial(log_bound, scale=0.01 * float(np.median(std)))


def _entropy(context: Context) -> AcquisitionFunction:
    mean, std = context.mean_and_std()
    minima = (mean + std * context.rng.standard_normal((_SAMPLED_MINIMA, len(mean)))).min(axis=1)
    return partial(log_entropy, minima=np.minimum(minima, context.best - 3 * std.min()))


BY_NAME: dict[str, Callable[[Context], AcquisitionFunction]] = {
    "log_ei": lambda context: log_expected_improvement,
    "probability": _probability,
    "bound": _bound,
    "thompson": lambda context: log_expected_improvement,  # which only screens the points that are then sampled
    "entropy": _entropy,
}
"""What a study's `acquisition` may be. The first is the default."""


def acquisition_function(choice: str | Utility, context: Context) -> AcquisitionFunction:
    return partial(log_utility, utility=choice) if callable(choice) else BY_NAME[choice](context)


def component_moments(posterior: Posterior, points: Points) -> Array:
    """(components, 2, points)."""
    return np.array([component.predict(points) for component in posterior.components[0]])


def component_gradients(posterior: Posterior, points: Points) -> tuple[Array, Array]:
    """The `component_moments`, and their gradients with a last axis for the columns."""
    both = [component.moments_and_gradients(points) for component in posterior.components[0]]
    moments, gradients = zip(*both, strict=True)
    return np.array(moments), np.array(gradients)


def mixed(parts: Sequence[Array], std: Array, weights: Array) -> Scores:
    """From each component's `Scores`: the log of the mean value, and its derivatives in their means and variances."""
    scores, by_mean, by_std = parts
    by_variance = by_std / (2 * std)
    if len(weights) == 1:
        return scores[0], by_mean, by_variance
    peak = scores.max(axis=0)
    shares = (weights * np.exp(scores - peak).T).T
    total = shares.sum(axis=0)
    return peak + np.log(total), shares / total * by_mean, shares / total * by_variance


class Factor(NamedTuple):
    """An acquisition function of one posterior: the objective's, a constraint's, or that of where runs fail."""

    posterior: Posterior
    function: AcquisitionFunction
    best: float
    source: int
    """At which the points are judged."""
    least: float = -np.inf
    """A point that scores less is ruled out."""

    def averaged(self, moments: Array) -> Scores:
        """From each component's moments: the log of the mean value, and its derivatives in those moments."""
        weights = self.posterior.components[1]
        std = np.sqrt(moments[:, 1] + LEAST_VARIANCE * self.posterior.domain.output_variance)
        flat = self.function(moments[:, 0].ravel(), std.ravel(), self.best)
        score, by_mean, by_variance = mixed([part.reshape(std.shape) for part in flat], std, weights)
        if self.least > -np.inf:
            score = np.where(score < self.least, score + _RULED_OUT, score)
        return score, by_mean, by_variance


@dataclass(frozen=True)
class Acquisition:
    """The logarithm of the product of its factors, at rows of X. With no factor it is zero."""

    factors: list[Factor]
    rules_out: Callable[[Array], np.ndarray] | None = None
    region: Frame | None = None
    """A trust region with a soft edge: the score falls by ‖z‖⁴."""

    def times(self, other: "Acquisition") -> "Acquisition":
        return Acquisition(self.factors + other.factors, other.rules_out, self.region)

    def _start(self, X: Array) -> Array:
        total = np.zeros(len(X)) if self.rules_out is None else _RULED_OUT * self.rules_out(X)
        return total if self.region is None else total - self.region.distances(X) ** 4

    def __call__(self, X: Array) -> Array:
        total = self._start(X)
        for factor in self.factors:
            total += factor.averaged(component_moments(factor.posterior, Points.at(X, factor.source)))[0]
        return total

    def with_gradients(self, X: Array) -> tuple[Array, Array]:
        """The scores, and their gradients in the shape of X, by the chain rule through each component's moments."""
        total, gradients = self._start(X), np.zeros(X.shape)
        if self.region is not None:
            Z = self.region.coordinates(X)
            gradients -= 4 * (Z * Z).sum(axis=1, keepdims=True) * Z @ self.region.matrix.T
        for factor in self.factors:
            moments, moment_gradients = component_gradients(factor.posterior, Points.at(X, factor.source))
            scores, *by_moment = factor.averaged(moments)
            total += scores
            gradients += np.einsum("kmi,mkic->ic", np.array(by_moment), moment_gradients)
        return total, gradients

    def on_cheap_source(self, source: int, X: Array) -> Array:
        """The scores of runs there: the first factor sees only the part of the target's variance that they resolve."""
        first, *others = self.factors
        moments, share = resolved_moments(first.posterior, Points.at(X, first.source), source)
        moments[:, 0] = np.maximum(moments[:, 0], first.best)  # only the target can confirm a gain in the mean
        scores = first.averaged(moments)[0] + Acquisition(others, region=self.region)(X)
        return np.where(share > _LEAST_RESOLVED, scores, -np.inf)


def resolved_moments(posterior: Posterior, wanted: Points, source: int) -> tuple[Array, Array]:
    """Each component's mean with the variance that a run on the source would resolve, and its share of the whole."""
    components, weights = posterior.components
    scale, bought = posterior.domain.output_variance, Points.at(wanted.X, source)
    moments, whole_variance = np.empty((len(weights), 2, len(wanted))), np.zeros(len(wanted))
    for at, component in enumerate(components):
        target, run = component.at(wanted), component.at(bought)
        mean, variance = target.moments
        run_variance = run.moments[1] + component.noise(bought) + _LEAST_RUN_VARIANCE * scale
        moments[at] = mean, np.minimum(np.diag(target.covariance(run)) ** 2 / run_variance, variance)
        whole_variance += weights[at] * (variance + _NEGLIGIBLE_VARIANCE * scale)
    return moments, weights @ moments[:, 1] / whole_variance
