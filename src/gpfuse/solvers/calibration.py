"""Local variance calibration: wider error bars where leave-one-out errors were larger than the model expected.

A stationary kernel spreads its uncertainty evenly, so near a kink, a step or a peak its error bars are too narrow.
With zᵢ² the squared standardised leave-one-out errors, the variance at x is multiplied by

    max(1, (Σ wᵢzᵢ² + shrinkage) / (Σ wᵢ + shrinkage)),    wᵢ = (1 + rᵢ²/bandwidth²)^−tail,

where rᵢ is the distance to row i in the kernel's length scales.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data.dataset import ALL, Dataset, Points, Rows
from gpfuse.data.inputs import Domain, Input
from gpfuse.kernels import Noise, RationalQuadratic
from gpfuse.kernels.compiled import Covariance
from gpfuse.kernels.model import Model
from gpfuse.numerics.threads import threads_for
from gpfuse.solvers.coordinates import Coordinates
from gpfuse.solvers.posterior import Diagnostics, Posterior, Predictive, Writer

# With fewer rows, no neighbourhood has enough errors to average.
_FEWEST_ROWS = 15
# The bandwidth is the usual distance to this many neighbours, measured from a sample of the rows.
_NEIGHBOURS, _SAMPLED_ROWS = 6, 100
# A score of 1 joins every average, with this share of the usual total weight.
_SHRINKAGE = 0.1
# In leave-one-out log density. By chance alone a right model seldom gains so much.
_WORTHWHILE_GAIN = 3.0


@dataclass(frozen=True, eq=False)
class Calibration:
    coordinates: Coordinates
    X: Array
    scores: Array
    """zᵢ², for the rows of X."""
    bandwidth: float
    shrinkage: float = 0.0
    tail: float = 4.0

    @cached_property
    def _rows(self) -> Points:
        return Points.at(self.coordinates(self.X))

    @cached_property
    def _weights(self) -> Covariance:
        """The weights are a rational quadratic kernel, so the compiled loops serve."""
        inputs = tuple(Input(str(column), column) for column in range(self._rows.X.shape[1]))
        kernel = RationalQuadratic(self.bandwidth / (2 * self.tail) ** 0.5, shared=True, alpha=self.tail, variance=1.0)
        model = Model(kernel, Noise(), Domain(inputs, 1.0), "zero")
        return Covariance(model.compiled, model.hyperprior.start)

    def sums(self, X: Array) -> Array:
        """Σ wᵢzᵢ² above Σ wᵢ."""
        weights = self._weights.matrix(Points.at(self.coordinates(X)), self._rows)
        return np.array([np.einsum("ij,j->i", weights, self.scores), weights.sum(axis=1)])

    def inflation_from(self, sums: Array) -> Array:
        return np.maximum((sums[0] + self.shrinkage) / (sums[1] + self.shrinkage), 1.0)

    def inflation(self, points: Points) -> Array:
        """The factor on the variance."""
        return self.inflation_from(self.sums(points.X))


class CalibratedPredictive(Predictive):
    def __init__(self, inner: Predictive, inflation: Array) -> None:
        self._inner, self._scale = inner, np.sqrt(inflation)
        self.moments = np.array([inner.moments[0], inflation * inner.moments[1]])

    def covariance(self, other: "CalibratedPredictive") -> Array:
        matrix = self._inner.covariance(other._inner)
        matrix *= np.outer(self._scale, other._scale)
        return matrix


@dataclass(frozen=True, eq=False)
class CalibratedPosterior(Posterior):
    """The mean is the inner posterior's; its variance and its noise are inflated."""

    inner: Posterior
    calibration: Calibration
    """Of the first rows of the data; the rest came by conditioning."""

    @property
    def data(self) -> Dataset:  # type: ignore[override]
        return self.inner.data

    @property
    def domain(self) -> Domain:
        return self.inner.domain

    @property
    def suits_threads(self) -> bool:
        return self.inner.suits_threads

    def at(self, points: Points) -> CalibratedPredictive:
        return CalibratedPredictive(self.inner.at(points), self.calibration.inflation(points))

    def moments(self, points: Points, with_variance: bool = True) -> Array:
        moments = self.inner.moments(points, with_variance)
        if with_variance:
            moments[1] *= self.calibration.inflation(points)
        return moments

    def noisy_moments(self, points: Points) -> Array:
        moments = self.inner.noisy_moments(points)
        moments[1] *= self.calibration.inflation(points)
        return moments

    def noise(self, points: Points) -> Array:
        return self.inner.noise(points) * self.calibration.inflation_from(self._sums(points.X))

    def gradients(self, points: Points, with_variance: bool = True) -> Array:
        gradients = self.inner.gradients(points, with_variance)
        if with_variance:
            [growth] = self.differences(lambda moved: self.calibration.inflation(moved)[None], points)
            inflation, variance = self.calibration.inflation(points), self.inner.moments(points)[1]
            gradients[1] = gradients[1] * inflation[:, None] + growth * variance[:, None]
        return gradients

    def sample(self, points: Points, count: int, rng: np.random.Generator) -> Array:
        mean, scale = self.inner.predict_mean(points)[:, None], np.sqrt(self.calibration.inflation(points))[:, None]
        return mean + (self.inner.sample(points, count, rng) - mean) * scale

    def condition(self, new: Dataset) -> "CalibratedPosterior":
        return replace(self, inner=self.inner.condition(new))

    def with_data(self, data: Dataset) -> Posterior:
        """Not calibrated, since the calibration was learned from the rows that it had."""
        return self.inner.with_data(data)

    def prior(self) -> Posterior:
        return self.inner.prior()

    def _sums(self, X: Array) -> Array:
        return np.hstack([self.calibration.sums(X[chunk]) for chunk in self.chunks(len(X))])

    def sums_without_own(self) -> Array:
        """At each row of the data, leaving that row's own score out."""
        sums, scores = self._sums(self.data.X), self.calibration.scores
        sums[0, : len(scores)] -= scores
        sums[1, : len(scores)] -= 1.0
        return np.maximum(sums, 0.0)

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        mean, variance = self.inner.leave_one_out(rows)
        return mean, variance * self.calibration.inflation_from(self.sums_without_own())[rows]

    def diagnostics(self) -> Diagnostics:
        largest = self.calibration.inflation_from(self.sums_without_own()).max()
        return self.inner.diagnostics()._replace(largest_inflation=float(largest**0.5))

    def write(self, writer: Writer) -> Any:
        return writer.calibrated(self)


def _bandwidth(places: Array) -> float:
    """The usual distance to the few nearest rows that are not repeats."""
    sample = places[:: 1 + len(places) // _SAMPLED_ROWS]
    squares = sum((column - own[:, None]) ** 2 for column, own in zip(places.T.copy(), sample.T, strict=True))
    apart = np.where(squares > 0, squares, np.inf)
    return float(np.median(np.partition(apart, _NEIGHBOURS)[:, _NEIGHBOURS - 1]) ** 0.5)


def calibrated(posterior: Posterior, kernel: Covariance) -> Posterior:
    """The posterior itself, unless its rows' errors foretell their neighbours'. `kernel` measures the distances."""
    data = posterior.data
    if len(data) < _FEWEST_ROWS:
        return posterior
    coordinates = Coordinates.of(kernel)
    with threads_for(len(data)):
        bandwidth = _bandwidth(coordinates(data.X))
        if not np.isfinite(bandwidth):
            return posterior
        mean, variance = posterior.leave_one_out()
        scores = (data.y - mean) ** 2 / variance
        calibration = Calibration(coordinates, data.X, scores, bandwidth)
        sums = CalibratedPosterior(posterior, calibration).sums_without_own()
    calibration = replace(calibration, shrinkage=_SHRINKAGE * sums[1].mean())
    inflation = calibration.inflation_from(sums)
    gain = 0.5 * (scores - scores / inflation - np.log(inflation)).sum()
    return CalibratedPosterior(posterior, calibration) if gain > _WORTHWHILE_GAIN else posterior
