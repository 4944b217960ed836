"""An expression g of outputs f₁ … fₖ that each have a model of their own (Astudillo and Frazier 2019).

g(f(x)) is not Gaussian: |f − 450| has a kink, and a sum of squares a floor. So its moments and its acquisition are sums
over fixed draws μ + σz of the outputs, which are taken as independent. Covariances are by the delta method.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri

from gpfuse.arrays import Array
from gpfuse.data import Dataset, Domain, Input, Points
from gpfuse.data.dataset import ALL, Rows
from gpfuse.search.acquisitions import Acquisition, Factor, Scores, log_expected_improvement
from gpfuse.search.expressions import Expression
from gpfuse.search.space import Space
from gpfuse.solvers.posterior import Posterior, Predictive

_DRAWS = 64
# The draws of one output are this much wider than its distribution, and weighted to match, so as to reach its tails.
_WIDENING = 2.5
# A draw stands for those around it, so it is blurred: by this share of all the draws' standard deviation.
_BLUR = 0.1
# As shares of an output's standard deviation in the runs: the least that a prediction has, and a difference's step.
_LEAST_STD, _STEP = 1e-9, 1e-7
# Below this logarithm a score comes from the blur of one draw, and says only how far off that is.
_FAINT = -20.0


@cache
def _standard_draws(outputs: int) -> tuple[Array, Array]:
    """(outputs, draws) values of z, and their weights: a Latin hypercube and its mirror image, made uncorrelated."""
    rng, half = np.random.default_rng(0), _DRAWS // 2
    levels = rng.permuted(np.tile(ndtri(0.5 + (np.arange(half) + 0.5) / _DRAWS), (outputs, 1)), axis=1)
    Z = levels * rng.choice([-1, 1], levels.shape)
    widening = _WIDENING ** (1 / outputs**2)
    Z = widening * np.hstack([Z, -Z])
    weights = np.exp(-0.5 * (1 - widening**-2) * (Z * Z).sum(axis=0))
    weights /= weights.sum()
    if outputs < half:
        Z = np.linalg.solve(np.linalg.cholesky(Z * weights @ Z.T), Z)
    return Z, weights


@dataclass(frozen=True)
class Formula:
    """sign × expression: an objective to minimise, or a constraint that holds below zero."""

    expression: Expression
    sign: float
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]

    def __call__(self, values: Sequence[Any]) -> Array:
        """From the values of the outputs and then those of the inputs."""
        return self.sign * self.expression(dict(zip(self.outputs + self.inputs, values, strict=True)))


class Part(NamedTuple):
    """The model of one output."""

    posterior: Posterior
    sources: tuple[int, ...]
    """Those that it knows."""
    log_sign: float = 0.0
    """If it is not zero, the model is of log(log_sign × output)."""

    @property
    def scale(self) -> float:
        return self.posterior.domain.output_variance**0.5

    def output(self, modelled: Array) -> Array:
        with np.errstate(over="ignore"):
            return self.log_sign * np.exp(modelled) if self.log_sign else modelled


class Setting(NamedTuple):
    """An input that a formula reads. It has moments as a model does, with no variance."""

    space: Space
    name: str

    def predict(self, points: Points) -> Array:
        return np.array([self.space.values(points.X, self.name), np.zeros(len(points))], dtype=float)

    def moments_and_gradients(self, points: Points) -> tuple[Array, Array]:
        gradients = np.zeros((2, *points.X.shape))
        for each in self.space.inputs:
            if each.name == self.name and each.column in self.space.real_columns:
                gradients[0, :, each.column] = self.space.slopes(points.X, self.name)
        return self.predict(points), gradients


class _Linearised(Predictive):
    def __init__(self, moments: Array, slopes: Array, parts: list[Predictive]) -> None:
        self.moments, self._slopes, self._parts = moments, slopes, parts

    def covariance(self, other: "_Linearised") -> Array:
        terms = zip(self._slopes, other._slopes, self._parts, other._parts, strict=True)
        return np.sum([np.outer(a, b) * own.covariance(others) for a, b, own, others in terms], axis=0)


@dataclass(frozen=True, eq=False)
class ComposedPosterior(Posterior):
    """Of a formula. Its *terms* are the formula's outputs and inputs, whose moments are (terms, 2, points)."""

    formula: Formula
    parts: tuple[Part, ...]
    settings: tuple[Setting, ...]
    data: Dataset
    """The formula's values at the runs."""
    inputs: tuple[Input, ...]

    @cached_property
    def domain(self) -> Domain:
        return Domain(self.inputs, float(self.data.y.var()) or 1.0)

    @property
    def terms(self) -> list[Posterior | Setting]:
        return [*(part.posterior for part in self.parts), *self.settings]

    def term_moments(self, points: Points) -> Array:
        return np.array([each.predict(points) for each in self.terms])

    def _value(self, terms: Sequence[Array]) -> Array:
        outputs = [part.output(term) for part, term in zip(self.parts, terms, strict=False)]
        return self.formula([*outputs, *terms[len(outputs) :]])

    def values(self, terms: Sequence[Array]) -> Array:
        """Where the formula has no value a run would fail, so that counts as the worst run."""
        values = self._value(terms)
        return np.where(np.abs(values) < 1e100, values, self.data.y.max())

    def slopes(self, terms: Sequence[Array]) -> Array:
        """The formula's derivative in each term."""
        scales = [part.scale for part in self.parts] + [np.abs(term).max() or 1.0 for term in terms[len(self.parts) :]]
        here, slopes = self._value(terms), []
        with np.errstate(invalid="ignore", over="ignore"):
            for at, scale in enumerate(scales):
                moved = self._value([*terms[:at], terms[at] + _STEP * scale, *terms[at + 1 :]])
                slopes.append((moved - here) / (_STEP * scale))
        return np.where(np.abs(slopes) < 1e100, slopes, 0.0)

    def stds(self, moments: Array) -> Array:
        """Of the outputs; never quite zero."""
        least = np.array([[_LEAST_STD * part.scale] for part in self.parts])
        return np.sqrt(moments[: len(self.parts), 1] + least**2)

    def draws(self, moments: Array) -> tuple[list[Array], Array]:
        """Each term's values, which broadcast to (points, draws), and the draws' weights."""
        Z, weights = _standard_draws(len(self.parts))
        means = moments[:, 0, :, None]
        return [*(means[: len(Z)] + self.stds(moments)[:, :, None] * Z[:, None]), *means[len(Z) :]], weights

    def moments_from(self, moments: Array) -> Array:
        terms, weights = self.draws(moments)
        values = self.values(terms)
        mean = values @ weights
        return np.array([mean, (values - mean[:, None]) ** 2 @ weights])

    def _output_slopes(self, moments: Array) -> Array:
        return self.slopes(list(moments[:, 0]))[: len(self.parts)]

    def moments(self, points: Points, with_variance: bool = True) -> Array:
        return self.moments_from(self.term_moments(points))[: 1 + with_variance]

    def at(self, points: Points) -> _Linearised:
        moments, parts = self.term_moments(points), [part.posterior.at(points) for part in self.parts]
        return _Linearised(self.moments_from(moments), self._output_slopes(moments), parts)

    def noise(self, points: Points) -> Array:
        noises = np.array([part.posterior.noise(points) for part in self.parts])
        return (self._output_slopes(self.term_moments(points)) ** 2 * noises).sum(axis=0)

    def sample(self, points: Points, count: int, rng: np.random.Generator) -> Array:
        outputs = [part.posterior.sample(points, count, rng) for part in self.parts]
        return self.values([*outputs, *(each.predict(points)[0][:, None] for each in self.settings)])

    def held_out(self, rows: Rows) -> Array:
        """The terms' moments at these runs, each from the others. Every part must know the runs' sources."""
        runs = self.data.take(rows)
        parts = [part.posterior.leave_one_out(positions(part.posterior, runs)) for part in self.parts]
        return np.array([*parts, *(each.predict(runs) for each in self.settings)])

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        mean, variance = self.moments_from(self.held_out(rows))
        return mean, variance

    def condition(self, new: Dataset) -> "ComposedPosterior":
        """On imagined values of the formula: each output moves by its share of the surprise."""
        moments = self.term_moments(Points.at(new.X, int(self.data.source.max())))
        slopes, variances = self._output_slopes(moments), self.stds(moments) ** 2
        on_target = new.source == self.data.source.max()
        surprise = (new.y - self.moments_from(moments)[0]) * on_target
        shifts = slopes * variances * surprise / ((slopes**2 * variances).sum(axis=0) + 1e-300)
        parts = []
        for part, shift in zip(self.parts, shifts, strict=True):
            if (is_known := np.isin(new.source, part.sources)).any():
                own = new.take(is_known)
                own = own.changed(y=part.posterior.predict_mean(own) + shift[is_known])
                part = part._replace(posterior=part.posterior.condition(own))
            parts.append(part)
        return replace(self, parts=tuple(parts))

    def with_data(self, data: Dataset) -> Posterior:
        raise NotImplementedError("A formula's values do not tell those of its outputs.")


def positions(posterior: Posterior, runs: Dataset) -> np.ndarray:
    """Where these runs are among a posterior's rows, which a fit has sorted."""
    own = posterior.data.row
    assert own is not None and runs.row is not None
    order = np.argsort(own)
    return order[np.searchsorted(own[order], runs.row)]


@dataclass(frozen=True, eq=False)
class _ByTerm(ComposedPosterior):
    """An `Acquisition` hands a factor the moments of each of its posterior's components: here, of the terms."""

    most_blur: float = math.inf
    log_unit: float = 0.0
    """Of the acquisition function's values."""

    @property
    def components(self) -> tuple[Sequence[Any], Array]:
        return self.terms, np.ones(len(self.terms))


class ComposedFactor(Factor):
    """An acquisition function that is a mean over outcomes, as expected improvement and a probability are."""

    @staticmethod
    def of(factor: Factor, resolution: float = math.inf) -> "ComposedFactor":
        """Differences of `resolution` matter. More blur would promise values that the formula cannot have."""
        posterior = factor.posterior
        assert isinstance(posterior, ComposedPosterior)
        is_gain = factor.function is log_expected_improvement
        unit = min(resolution, posterior.domain.output_variance**0.5) if is_gain else 1.0
        fields = posterior.formula, posterior.parts, posterior.settings, posterior.data, posterior.inputs
        return ComposedFactor(_ByTerm(*fields, resolution, math.log(unit)), *factor[1:])

    def averaged(self, moments: Array, mean: Array | None = None) -> Scores:
        """With `mean`, the draws are moved so as to have it."""
        posterior = self.posterior
        assert isinstance(posterior, _ByTerm)
        terms, weights = posterior.draws(moments)
        values = posterior.values(terms)
        deviations = values - (values @ weights)[:, None]
        spread = np.sqrt(deviations**2 @ weights) + _LEAST_STD**2 * posterior.domain.output_variance**0.5
        blur = 1 / (1 / (_BLUR * spread) + 1 / posterior.most_blur)
        values = values if mean is None else deviations + mean[:, None]
        flat = self.function(values.ravel(), np.repeat(blur, len(weights)), self.best)
        scores, by_value, by_blur = (each.reshape(values.shape) for each in flat)
        scores = scores + np.log(weights)
        score = logsumexp(scores, axis=1)
        shares = np.exp(scores - score[:, None])
        by_spread = (shares * by_blur).sum(axis=1) * (blur / spread) ** 2 / _BLUR
        by_draw = (shares * by_value + (by_spread / spread)[:, None] * weights * deviations) * posterior.slopes(terms)
        Z, by_variance = _standard_draws(len(posterior.parts))[0], np.zeros(by_draw.shape[:2])
        by_variance[: len(Z)] = np.einsum("kpd,kd->kp", by_draw[: len(Z)], Z) / (2 * posterior.stds(moments))
        score, damping = _with_long_tail(score - posterior.log_unit)
        return score + posterior.log_unit, by_draw.sum(axis=2) * damping, by_variance * damping


def _with_long_tail(score: Array) -> tuple[Array, Array]:
    """The score and its slope. A blur's tail is far steeper than the truth, and would drown every other factor."""
    depth = np.maximum(score / _FAINT, 1.0)
    return np.where(depth > 1, _FAINT * (1 + np.log(depth)), score), 1 / depth


def _log_std(mean: Array, std: Array, best: float) -> Scores:
    return np.log(std), np.zeros_like(std), 1 / std


@dataclass(frozen=True)
class ComposedAcquisition(Acquisition):
    """Its first factor is of a composed objective."""

    def on_cheap_source(self, source: int, X: Array) -> Array:
        """The draws have only the part of each output's variance that the run resolves."""
        first, *others = self.factors
        posterior = first.posterior
        assert isinstance(posterior, ComposedPosterior)
        moments = posterior.term_moments(Points.at(X, first.source))
        mean = np.maximum(posterior.moments_from(moments)[0], first.best)  # only the target can confirm a gain in it
        moments[:, 1] = 0.0
        for at, part in enumerate(posterior.parts):
            if source in part.sources:
                resolved = Acquisition([Factor(part.posterior, _log_std, 0.0, first.source)])
                moments[at, 1] = np.exp(2 * resolved.on_cheap_source(source, X))
        if isinstance(first, ComposedFactor):
            scores = first.averaged(moments, mean)[0]
        else:
            scores = first.averaged(np.array([[mean, posterior.moments_from(moments)[1]]]))[0]
        return np.where(moments[:, 1].any(axis=0), scores + replace(self, factors=others)(X), -np.inf)
