"""Local variance calibration: wider error bars where leave-one-out errors were larger than the model expected.

A stationary kernel spreads its uncertainty evenly, so near a kink, a step or a peak its error bars are too narrow.
With zᵢ² the squared standardised leave-one-out errors, the variance at x is multiplied by

    max(1, (Σ wᵢzᵢ² + shrinkage) / (Σ wᵢ + shrinkage)),    wᵢ = (1 + rᵢ²/bandwidth²)^−tail,

where rᵢ is the distance to row i in the kernel's length scales. After cross-validation the errors are the held-out
ones, and every variance is first multiplied by one `scale`.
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
from gpfuse.solvers.posterior import Diagnostics, Posterior, Predictive, WrappedPosterior, Writer

# With fewer rows, no neighbourhood has enough errors to average.
_FEWEST_ROWS = 15
# The bandwidth is the usual distance to this many neighbours, measured from a sample of the rows.
_NEIGHBOURS, _SAMPLED_ROWS = 6, 100
# A score of 1 joins every average, with this share of the usual total weight.
_SHRINKAGE = 0.1
# In leave-one-out log density. By chance alone a right model seldom gains so much.
_WORTHWHILE_GAIN = 3.0
# The scale goes this far from 1 to the mean held-out z², in which no row counts for more than the second number:
# a few large errors are left to the local factor.
_TRUST_IN_HELD_OUT, _LARGEST_SCORE = 0.5, 16.0
# With fewer rows it goes less far, as their mean is mostly chance.
_ROWS_FOR_TRUST = 10
# One row on the wrong side of a step may be off by thousands of deviations, which says little of its neighbours.
_LARGEST_LOCAL_SCORE = 1e3
# The candidates and their weights were chosen on the same rows, so the held-out errors are still a little small. The
# variance grows by this much times inputs over rows; further inputs raise that only up to the second number.
_SELECTION_EFFECT, _LARGEST_SELECTION_EFFECT = 4.0, 0.5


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

    def parent_weights(self) -> tuple[float, Array]:
        """A linked source has one scale for all points."""
        share, weights = self._inner.parent_weights()
        return share * self._scale[0], weights * self._scale


@dataclass(frozen=True, eq=False)
class CalibratedPosterior(WrappedPosterior):
    """The mean is the inner posterior's; its variance and its noise are inflated."""

    inner: Posterior
    calibration: Calibration | None
    """Of the first rows of the data; the rest came by conditioning."""
    scale: float = 1.0
    held_out: Array | None = None
    """The inner posterior's cross-validated moments at those rows."""

    @property
    def data(self) -> Dataset:  # type: ignore[override]
        return self.inner.data

    def _inflation(self, points: Points) -> Array:
        if self.calibration is None:
            return np.full(len(points), self.scale)
        return self.scale * self.calibration.inflation(points)

    def at(self, points: Points) -> CalibratedPredictive:
        return CalibratedPredictive(self.inner.at(points), self._inflation(points))

    def moments(self, points: Points, with_variance: bool = True) -> Array:
        moments = self.inner.moments(points, with_variance)
        if with_variance:
            moments[1] *= self._inflation(points)
        return moments

    def noisy_moments(self, points: Points) -> Array:
        moments = self.inner.noisy_moments(points)
        moments[1] *= self._inflation(points)
        return moments

    def noise(self, points: Points) -> Array:
        inflation = [self._inflation(points.take(chunk)) for chunk in self.chunks(len(points))]
        return self.inner.noise(points) * np.concatenate(inflation)

    def gradients(self, points: Points, with_variance: bool = True) -> Array:
        gradients = self.inner.gradients(points, with_variance)
        if with_variance:
            gradients[1] *= self._inflation(points)[:, None]
        if with_variance and self.calibration is not None:
            [growth] = self.differences(lambda moved: self._inflation(moved)[None], points)
            gradients[1] += growth * self.inner.moments(points)[1, :, None]
        return gradients

    def sample(self, points: Points, count: int, rng: np.random.Generator) -> Array:
        mean, scale = self.inner.predict_mean(points)[:, None], np.sqrt(self._inflation(points))[:, None]
        return self.support.clip(mean + (self.inner.sample(points, count, rng) - mean) * scale)

    def condition(self, new: Dataset) -> "CalibratedPosterior":
        return replace(self, inner=self.inner.condition(new), held_out=None)

    def with_data(self, data: Dataset) -> Posterior:
        """Only the scale stays, since the rest was learned from the rows that it had."""
        return CalibratedPosterior(self.inner.with_data(data), None, self.scale)

    def uses_columns(self, columns: range) -> bool:
        return self.inner.uses_columns(columns)

    def prior(self) -> Posterior:
        return self.inner.prior()

    def _local_inflation_without_own(self) -> Array:
        if self.calibration is None:
            return np.ones(len(self.data))
        return self.calibration.inflation_from(_sums_without_own(self.calibration, self))

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        mean, variance = self.inner.leave_one_out(rows) if self.held_out is None else self.held_out[:, rows]
        return mean, variance * self.scale * self._local_inflation_without_own()[rows]

    def diagnostics(self) -> Diagnostics:
        largest = self._local_inflation_without_own().max()
        return self.inner.diagnostics()._replace(largest_inflation=float(largest**0.5))

    def write(self, writer: Writer) -> Any:
        return writer.calibrated(self)


def _sums_without_own(calibration: Calibration, posterior: Posterior) -> Array:
    """At each row of the data, leaving that row's own score out."""
    X, scores = posterior.data.X, calibration.scores
    sums = np.hstack([calibration.sums(X[chunk]) for chunk in posterior.chunks(len(X))])
    sums[0, : len(scores)] -= scores
    sums[1, : len(scores)] -= 1.0
    return np.maximum(sums, 0.0)


def _bandwidth(places: Array) -> float:
    """The usual distance to the few nearest rows that are not repeats."""
    sample = places[:: 1 + len(places) // _SAMPLED_ROWS]
    squares = sum((column - own[:, None]) ** 2 for column, own in zip(places.T.copy(), sample.T, strict=True))
    apart = np.where(squares > 0, squares, np.inf)
    return float(np.median(np.partition(apart, _NEIGHBOURS)[:, _NEIGHBOURS - 1]) ** 0.5)


def _local_calibration(posterior: Posterior, scores: Array, kernel: Covariance) -> Calibration | None:
    """None unless the rows' errors foretell their neighbours'. `kernel` measures the distances."""
    X, coordinates = posterior.data.X, Coordinates.of(kernel)
    with threads_for(len(X)):
        bandwidth = _bandwidth(coordinates(X))
        if not np.isfinite(bandwidth):
            return None
        calibration = Calibration(coordinates, X, scores, bandwidth)
        sums = _sums_without_own(calibration, posterior)
    calibration = replace(calibration, shrinkage=_SHRINKAGE * sums[1].mean())
    inflation = calibration.inflation_from(sums)
    gain = 0.5 * (scores - scores / inflation - np.log(inflation)).sum()
    return calibration if gain > _WORTHWHILE_GAIN else None


def calibrated(posterior: Posterior, kernel: Covariance) -> Posterior:
    """By its own leave-one-out errors, if that helps."""
    if len(posterior.data) < _FEWEST_ROWS:
        return posterior
    mean, variance = posterior.leave_one_out()
    calibration = _local_calibration(posterior, (posterior.data.y - mean) ** 2 / variance, kernel)
    return posterior if calibration is None else CalibratedPosterior(posterior, calibration)


def _scale(posterior: Posterior, scores: Array) -> float:
    """The factor on every variance, from the rows' z²."""
    inputs = sum(each.varies for each in posterior.domain.inputs)
    trust = _TRUST_IN_HELD_OUT * min(len(scores) / _ROWS_FOR_TRUST, 1.0)
    scale = 1 + trust * (float(np.minimum(scores, _LARGEST_SCORE).mean()) - 1)
    for_one_input = _SELECTION_EFFECT / len(scores)
    return scale * (1 + max(for_one_input, min(for_one_input * inputs, _LARGEST_SELECTION_EFFECT)))


def rescaled(posterior: Posterior) -> Posterior:
    """Widened by one factor, from its leave-one-out errors. Those flatter a model, so they never narrow it."""
    mean, variance = posterior.leave_one_out()
    scale = _scale(posterior, (posterior.data.y - mean) ** 2 / np.maximum(variance, 1e-300))
    return CalibratedPosterior(posterior, None, scale) if scale > 1 else posterior


def cross_validated(posterior: Posterior, held_out: Array, kernel: Covariance) -> Posterior:
    """Calibrated by the moments that its rows had when they were held out."""
    scores = (posterior.data.y - held_out[0]) ** 2 / np.maximum(held_out[1], 1e-300)
    scale = _scale(posterior, scores)
    return CalibratedPosterior(
        posterior,
        _local_calibration(posterior, np.minimum(scores / scale, _LARGEST_LOCAL_SCORE), kernel),
        scale,
        held_out,
    )
