"""A Gaussian process of a transformed output z = g(y), which answers in the output's own units (Snelson et al. 2004).

With μ and σ the moments of z, and h the inverse of g,

    the prediction is h(μ),    and its standard deviation (h(μ + 2σ) − h(μ − 2σ))/4.

The first is the median, since the mean of exp(z) is all tail once σ is large. The second keeps the width of the 95%
interval. Correlations are those of z.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data.dataset import ALL, Dataset, Points, Rows
from gpfuse.data.inputs import Domain
from gpfuse.errors import InputError
from gpfuse.intervals import Support
from gpfuse.solvers.posterior import Diagnostics, Posterior, Predictive, WrappedPosterior, Writer

_STEPS = np.array([[0.0], [2.0], [-2.0]])
# Where a prediction lies far beyond a limit, this share of σ is kept, so that no variance is exactly zero.
_LEAST_SHARE = 1e-6


class OutsideTransform(InputError):
    """A value that the transform cannot take."""


@dataclass(frozen=True)
class Transform:
    """g(y) = log(y − origin), or y itself if there is no origin. Its inverse is clipped to the limits."""

    origin: float | None = None
    top: float = math.inf
    """Above this y the logarithm continues along its tangent, so that wide error bars do not explode."""
    low: float = -math.inf
    high: float = math.inf

    def forward(self, y: Array) -> Array:
        if len(y) and (y.min() < self.low or y.max() > self.high or not self.has_logarithm_of(y)):
            raise OutsideTransform("A value lies outside the range of the model's output.")
        if self.origin is None:
            return y
        height = np.minimum(y, self.top) - self.origin
        return np.log(height) + np.maximum(y - self.top, 0.0) / height

    def has_logarithm_of(self, y: Array) -> bool:
        return self.origin is None or bool(y.min() > self.origin)

    def derivative(self, y: Array) -> Array:
        """g′(y). The log likelihood of y is that of g(y) plus the sum of the logarithms of these."""
        return np.ones(np.shape(y)) if self.origin is None else 1 / (np.minimum(y, self.top) - self.origin + 1e-300)

    def inverse(self, z: Array) -> Array:
        if self.origin is not None:
            knee = math.log(self.top - self.origin)
            z = self.origin + np.exp(np.minimum(z, knee)) * (1 + np.maximum(z - knee, 0.0))
        return np.minimum(np.maximum(z, self.low), self.high)

    def moments(self, latent: Array) -> Array:
        """Those of y, from those of z."""
        if len(latent) == 1:
            return self.inverse(latent)
        std = np.sqrt(latent[1])
        centre, above, below = self.inverse(latent[0] + _STEPS * std)
        least = _LEAST_SHARE * std if self.origin is None else 0.0
        return np.array([centre, np.maximum((above - below) / 4, least) ** 2])

    def applied_to(self, data: Dataset) -> Dataset:
        """Known noise becomes that of a log-normal variable with the row's own mean and variance."""
        y = self.forward(data.y)
        if data.known_variance is None or self.origin is None:
            return data.changed(y=y)
        return data.changed(y=y, known_variance=np.log1p(data.known_variance * self.derivative(data.y) ** 2))


IDENTITY = Transform()


class TransformedPredictive(Predictive):
    def __init__(self, inner: Predictive, transform: Transform) -> None:
        self._inner, self.moments = inner, transform.moments(inner.moments)
        self._scale = np.sqrt(self.moments[1] / np.maximum(inner.moments[1], 1e-300))

    def covariance(self, other: "TransformedPredictive") -> Array:
        return self._inner.covariance(other._inner) * np.outer(self._scale, other._scale)


@dataclass(frozen=True, eq=False)
class TransformedPosterior(WrappedPosterior):
    inner: Posterior
    """Of z."""
    transform: Transform
    data: Dataset

    @cached_property
    def domain(self) -> Domain:
        return self.inner.domain.for_output(self.data.y) if len(self.data) else self.inner.domain

    @cached_property
    def support(self) -> Support:
        origin, low = self.transform.origin, self.transform.low
        low = low if origin is None else max(low, origin)
        return Support(low, self.transform.high, is_low_open=low > -math.inf and bool((self.data.y > low).all()))

    def at(self, points: Points) -> TransformedPredictive:
        return TransformedPredictive(self.inner.at(points), self.transform)

    def moments(self, points: Points, with_variance: bool = True) -> Array:
        return self.transform.moments(self.inner.moments(points, with_variance))

    def noisy_moments(self, points: Points) -> Array:
        return self.transform.moments(self.inner.noisy_moments(points))

    def noise(self, points: Points) -> Array:
        latent = self.inner.predict(points)
        noisy = np.array([latent[0], latent[1] + self.inner.noise(points)])
        return self.transform.moments(noisy)[1] - self.transform.moments(latent)[1]

    def gradients(self, points: Points, with_variance: bool = True) -> Array:
        transform = self.transform
        if with_variance:
            (mean, variance), gradients = self.inner.moments_and_gradients(points)
        else:
            [mean], variance, gradients = self.inner.moments(points, False), 0.0, self.inner.gradients(points, False)
        std = np.sqrt(variance)
        y = transform.inverse(mean + _STEPS * std)
        slopes = (((transform.low < y) & (y < transform.high)) / transform.derivative(y))[:, :, None]
        if not with_variance:
            return slopes[:1] * gradients
        std_gradients = gradients[1] / np.maximum(2 * std, 1e-300)[:, None]
        centre, above, below = slopes * (gradients[0] + _STEPS[:, :, None] * std_gradients)
        return np.array([centre, (y[1] - y[2])[:, None] * (above - below) / 8])

    def sample(self, points: Points, count: int, rng: np.random.Generator) -> Array:
        return self.transform.inverse(self.inner.sample(points, count, rng))

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        mean, variance = self.transform.moments(np.array(self.inner.leave_one_out(rows)))
        return mean, variance

    def condition(self, new: Dataset) -> Posterior:
        return _over(self.inner.condition(self.transform.applied_to(new)), self.transform, self.data.plus(new))

    def with_data(self, data: Dataset) -> Posterior:
        return _over(self.inner.with_data(self.transform.applied_to(data)), self.transform, data)

    def prior(self) -> Posterior:
        return TransformedPosterior(self.inner.prior(), self.transform, self.data.emptied())

    def diagnostics(self) -> Diagnostics:
        return self.inner.diagnostics()._replace(logarithmic_share=float(self.transform.origin is not None))

    def write(self, writer: Writer) -> Any:
        return writer.transformed(self)


def _over(inner: Posterior, transform: Transform, data: Dataset) -> TransformedPosterior:
    """A posterior may reorder its rows or set some aside, and the rows in the user's units must follow."""
    kept = inner.data.row
    if kept is not None and data.row is not None:
        order = np.argsort(data.row)
        data = data.take(order[np.searchsorted(data.row[order], kept)])
    return TransformedPosterior(inner, transform, data)


def transformed(inner: Posterior, transform: Transform, data: Dataset) -> Posterior:
    """The posterior of y, from that of g(y). `data` are the rows in y's units."""
    return inner if transform == IDENTITY else _over(inner, transform, data)
