"""Rotated and rescaled coordinates about a point, z = (x − centre) T, and a posterior that was fitted in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Input
from gpfuse.data.dataset import ALL, Dataset, Points, Rows
from gpfuse.solvers.posterior import Posterior, Predictive, WrappedPosterior

AnyPoints = TypeVar("AnyPoints", bound=Points)


def unwrapped(X: Array, centre: Array, angles: Sequence[Input]) -> Array:
    """The same points, with each angle within half a turn of the centre's, and so perhaps off the unit cube."""
    X, columns = X.copy(), [each.column for each in angles]
    X[:, columns] -= np.round(X[:, columns] - centre[columns])
    return X


@dataclass(frozen=True, eq=False)
class Frame:
    centre: Array
    matrix: Array
    """T."""

    @cached_property
    def axes(self) -> Array:
        """Row i is the move in x for one unit of zᵢ."""
        return np.linalg.inv(self.matrix).astype(float, copy=False)

    def coordinates(self, X: Array) -> Array:
        return (X - self.centre) @ self.matrix

    def distances(self, X: Array) -> Array:
        return np.linalg.norm(self.coordinates(X), axis=1)

    def scaled(self, unit: float) -> "Frame":
        """The frame in which this distance is 1."""
        return Frame(self.centre, self.matrix / unit)

    def features(self, points: AnyPoints) -> AnyPoints:
        """At (z, 1, ‖z‖²). A power of the dot product of (z, 1) is a polynomial kernel, and ‖z‖² is a round bowl."""
        Z, X = self.coordinates(points.X), np.ones((len(points), len(self.centre) + 2))
        X[:, :-2], X[:, -1] = Z, (Z * Z).sum(axis=1)
        return points.changed(X=X)


@dataclass(frozen=True, eq=False)
class FramedPosterior(WrappedPosterior):
    """It is asked at x, and its gradients are in x."""

    inner: Posterior
    """Over the frame's `features`."""
    frame: Frame

    @cached_property
    def data(self) -> Dataset:  # type: ignore[override]
        data = self.inner.data
        return data.changed(X=self.frame.centre + data.X[:, :-2] @ self.frame.axes)

    @cached_property
    def components(self) -> tuple[Sequence[Posterior], Array]:
        members, weights = self.inner.components
        return [FramedPosterior(member, self.frame) for member in members], weights

    def at(self, points: Points) -> Predictive:
        return self.inner.at(self.frame.features(points))

    def moments(self, points: Points, with_variance: bool = True) -> Array:
        return self.inner.moments(self.frame.features(points), with_variance)

    def gradients(self, points: Points, with_variance: bool = True) -> Array:
        return self.moments_and_gradients(points)[1][: 1 + with_variance]

    def moments_and_gradients(self, points: Points) -> tuple[Array, Array]:
        points = self.frame.features(points)
        moments, gradients = self.inner.moments_and_gradients(points)
        return moments, (gradients[..., :-2] + 2 * gradients[..., -1:] * points.X[:, :-2]) @ self.frame.matrix.T

    def noise(self, points: Points) -> Array:
        return self.inner.noise(self.frame.features(points))

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        return self.inner.leave_one_out(rows)

    def condition(self, new: Dataset) -> "FramedPosterior":
        return FramedPosterior(self.inner.condition(self.frame.features(new)), self.frame)

    def with_data(self, data: Dataset) -> "FramedPosterior":
        return FramedPosterior(self.inner.with_data(self.frame.features(data)), self.frame)
