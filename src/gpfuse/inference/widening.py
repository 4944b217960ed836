"""Wider error bars where the model has been surprised.

A stationary kernel spreads its doubt evenly, so near a kink, a step or a peak its error bars are too narrow. The
squared leave-one-out scores, averaged over the nearby rows, say by how much. Error bars are never narrowed.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.coordinates import scaled_coordinates
from gpfuse.inference.covariance import Covariance
from gpfuse.inference.model import Data, Model
from gpfuse.inference.posterior import ALL, Posterior, Rows, Site
from gpfuse.kernels import Noise, RationalQuadratic
from gpfuse.kernels.domain import Domain, Input
from gpfuse.numerics.threads import threads_for

FEWEST_ROWS = 15
_NEIGHBOURS, _SAMPLED_ROWS, _TAIL = 6, 100, 4.0
# A score of 1 joins every average, with this share of the usual total weight.
_PULL = 0.1
# In leave-one-out log density. By chance alone a right model seldom gains so much.
_WORTHWHILE_GAIN = 3.0


@dataclass(frozen=True, eq=False)
class Surprise:
    """Squared scores at rows X, and how to average them: with weights (1 + r²/reach²)⁻⁴, in the kernel's distance."""

    model: Model
    theta: Array
    X: Array
    scores: Array
    reach: float
    pull: float = 0.0

    @cached_property
    def _parts(self) -> tuple[Covariance, Array, Covariance]:
        kernel = Covariance(self.model, self.theta)
        points = np.ascontiguousarray(scaled_coordinates(kernel, self.X))
        space = Domain(tuple(Input(str(column), column) for column in range(points.shape[1])), 1.0)
        weight = RationalQuadratic(self.reach / (2 * _TAIL) ** 0.5, shared=True, alpha=_TAIL, variance=1.0)
        weights = Model(weight, Noise(), space, "zero")
        return kernel, points, Covariance(weights, weights.space.start)

    def sums(self, X: Array) -> Array:
        """Of the weighted scores, and of the weights."""
        kernel, points, weights = self._parts
        matrix = weights.matrix(np.ascontiguousarray(scaled_coordinates(kernel, X)), points)
        return np.array([np.einsum("ij,j->i", matrix, self.scores), matrix.sum(axis=1)])

    def factor(self, sums: Array) -> Array:
        """On the variance."""
        return np.maximum((sums[0] + self.pull) / (sums[1] + self.pull), 1.0)

    def at(self, X: Array) -> Array:
        return self.factor(self.sums(X))


class WidenedSite(Site):
    def __init__(self, inner: Site, factor: Array) -> None:
        self._inner, self._scale = inner, np.sqrt(factor)
        self.moments = np.array([inner.moments[0], factor * inner.moments[1]])

    def covariance(self, other: "WidenedSite") -> Array:
        matrix = self._inner.covariance(other._inner)
        matrix *= np.outer(self._scale, other._scale)
        return matrix


@dataclass(frozen=True, eq=False)
class Widened(Posterior):
    """The mean is the inner posterior's; the doubt and the noise are multiplied by the surprise."""

    inner: Posterior
    surprise: Surprise

    @property
    def data(self) -> Data:  # type: ignore[override]
        return self.inner.data

    @property
    def domain(self) -> Domain:
        return self.inner.domain

    @property
    def suits_threads(self) -> bool:
        return self.inner.suits_threads

    def at(self, X: Array) -> WidenedSite:
        return WidenedSite(self.inner.at(X), self.surprise.at(X))

    def moments(self, X: Array, with_variance: bool = True) -> Array:
        moments = self.inner.moments(X, with_variance)
        if with_variance:
            moments[1] *= self.surprise.at(X)
        return moments

    def noise(self, X: Array) -> Array:
        return self.inner.noise(X) * np.concatenate([self.surprise.at(chunk) for chunk in self.chunks(X)])

    def slopes(self, X: Array, with_variance: bool = True) -> Array:
        slopes = self.inner.slopes(X, with_variance)
        if with_variance:
            [growth] = self._differences(lambda moved: self.surprise.at(moved)[None], X)
            slopes[1] = slopes[1] * self.surprise.at(X)[:, None] + growth * self.inner.moments(X)[1][:, None]
        return slopes

    def sample(self, X: Array, count: int, rng: np.random.Generator) -> Array:
        mean = self.inner.predict_mean(X)[:, None]
        return mean + (self.inner.sample(X, count, rng) - mean) * np.sqrt(self.surprise.at(X))[:, None]

    def condition(self, new: Data) -> "Widened":
        return replace(self, inner=self.inner.condition(new))

    def sums_without_own(self) -> Array:
        """For each row of the data, of which the first are the surprise's own."""
        sums, scores = np.hstack([self.surprise.sums(X) for X in self.chunks(self.data.X)]), self.surprise.scores
        sums[:, : len(scores)] -= scores, np.ones(len(scores))
        return np.maximum(sums, 0.0)

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        mean, variance = self.inner.leave_one_out(rows)
        return mean, variance * self.surprise.factor(self.sums_without_own())[rows]

    def prior(self) -> Posterior:
        return self.inner.prior()


def _reach(points: Array) -> float:
    """The usual distance to the few nearest rows that are not repeats."""
    sample = points[:: 1 + len(points) // _SAMPLED_ROWS]
    squares = sum((column - own[:, None]) ** 2 for column, own in zip(points.T, sample.T, strict=True))
    return float(
        np.median(np.partition(np.where(squares > 0, squares, np.inf), _NEIGHBOURS)[:, _NEIGHBOURS - 1]) ** 0.5
    )


def widened(posterior: Posterior, model: Model, theta: Array) -> Posterior:
    """The posterior itself, unless a row's neighbours foretell its own surprise. `model` at θ measures distance."""
    data = posterior.data
    with threads_for(len(data)):
        mean, variance = posterior.leave_one_out()
        scores, reach = (data.y - mean) ** 2 / variance, _reach(scaled_coordinates(Covariance(model, theta), data.X))
        if not np.isfinite(reach):
            return posterior
        surprise = Surprise(model, theta, data.X, scores, reach)
        sums = Widened(posterior, surprise).sums_without_own()
    surprise = replace(surprise, pull=_PULL * sums[1].mean())
    factors = surprise.factor(sums)
    gain = 0.5 * (scores - scores / factors - np.log(factors)).sum()
    return Widened(posterior, surprise) if gain > _WORTHWHILE_GAIN else posterior
