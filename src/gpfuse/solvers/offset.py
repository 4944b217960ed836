"""A posterior in the output's own units. Models are fitted to each source's output less a typical value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data.dataset import ALL, Dataset, Points, Rows
from gpfuse.solvers.posterior import Posterior, Predictive, WrappedPosterior, Writer


def median(values: Array) -> float:
    """Unlike the mean, a gross outlier does not move it. On few rows np.median takes ten times as long."""
    ordered = np.sort(values)
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def centred(data: Dataset, offsets: Array) -> Dataset:
    return data.changed(y=data.y - offsets[data.source])


class OffsetPredictive(Predictive):
    def __init__(self, inner: Predictive, offsets: Array) -> None:
        self._inner = inner
        self.moments = np.array([inner.moments[0] + offsets, inner.moments[1]])

    def covariance(self, other: "OffsetPredictive") -> Array:
        return self._inner.covariance(other._inner)


@dataclass(frozen=True, eq=False)
class OffsetPosterior(WrappedPosterior):
    inner: Posterior
    """Of the centred output."""
    offsets: Array
    """One for each source."""

    @cached_property
    def data(self) -> Dataset:  # type: ignore[override]
        data = self.inner.data
        return data.changed(y=data.y + self.offsets[data.source])

    @cached_property
    def components(self) -> tuple[Sequence[Posterior], Array]:
        members, weights = self.inner.components
        return [OffsetPosterior(member, self.offsets) for member in members], weights

    def _with_offsets(self, moments: Array, points: Points) -> Array:
        mean = moments[0]
        mean += self.offsets[points.source]
        return moments

    def at(self, points: Points) -> OffsetPredictive:
        return OffsetPredictive(self.inner.at(points), self.offsets[points.source])

    def moments(self, points: Points, with_variance: bool = True) -> Array:
        return self._with_offsets(self.inner.moments(points, with_variance), points)

    def noisy_moments(self, points: Points) -> Array:
        return self._with_offsets(self.inner.noisy_moments(points), points)

    def predict(self, points: Points, noisy: bool = False) -> Array:
        return self._with_offsets(self.inner.predict(points, noisy), points)

    def predict_mean(self, points: Points) -> Array:
        return self.inner.predict_mean(points) + self.offsets[points.source]

    def gradients(self, points: Points, with_variance: bool = True) -> Array:
        return self.inner.gradients(points, with_variance)

    def moments_and_gradients(self, points: Points) -> tuple[Array, Array]:
        moments, gradients = self.inner.moments_and_gradients(points)
        return self._with_offsets(moments, points), gradients

    def noise(self, points: Points) -> Array:
        return self.inner.noise(points)

    def sample(self, points: Points, count: int, rng: np.random.Generator) -> Array:
        return self.inner.sample(points, count, rng) + self.offsets[points.source, None]

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        mean, variance = self.inner.leave_one_out(rows)
        return mean + self.offsets[self.inner.data.source[rows]], variance

    def condition(self, new: Dataset) -> "OffsetPosterior":
        return OffsetPosterior(self.inner.condition(centred(new, self.offsets)), self.offsets)

    def with_data(self, data: Dataset) -> "OffsetPosterior":
        return replace(self, inner=self.inner.with_data(centred(data, self.offsets)))

    def prior(self) -> "OffsetPosterior":
        return replace(self, inner=self.inner.prior())

    def write(self, writer: Writer) -> Any:
        return writer.offset(self)
