"""The exact solver's posterior."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gpfuse.arrays import Array
from gpfuse.inference.covariance import NO_MATRIX, Covariance, tabulate
from gpfuse.inference.likelihood import ExactLikelihood, Solution, jitter_for
from gpfuse.inference.model import Data, Model
from gpfuse.inference.posterior import ALL, Posterior, Rows, Site
from gpfuse.kernels.domain import Domain
from gpfuse.numerics import prediction
from gpfuse.numerics.memory import require_memory
from gpfuse.numerics.threads import threads_for


class Inherited(NamedTuple):
    """The inherited covariance of some points, from a caller that has it already."""

    with_data: Array
    variance: Array


class ExactSite(Site):
    def __init__(self, posterior: "ExactPosterior", X: Array, moments: Array, white: Array) -> None:
        self.posterior, self.X, self.moments, self.white = posterior, X, moments, white

    def covariance(self, other: "ExactSite", inherited: Array | None = None) -> Array:
        return self.posterior.kernel.matrix(self.X, other.X, self.white, other.white, inherited)

    def data_weights(self) -> Array:
        """C⁻¹k, as (data, points): each measurement's share in the mean."""
        return self.posterior.solution.whiten(self.white.copy(), transpose=True)


@dataclass(frozen=True, eq=False)
class ExactPosterior(Posterior):
    model: Model
    theta: Array
    data: Data
    jitter: float
    _solved: Solution | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.model.require_shapes(self.theta, self.data)

    @classmethod
    def of(cls, likelihood: ExactLikelihood, theta: Array) -> "ExactPosterior":
        """Cheapest right after `likelihood.loss(theta)`."""
        return cls(likelihood.model, theta, likelihood.data, likelihood.jitter, likelihood.solution(theta))

    @property
    def domain(self) -> Domain:
        return self.model.domain

    @property
    def suits_threads(self) -> bool:
        return all(table.is_inherited for table in self.kernel.tables)

    @cached_property
    def solution(self) -> Solution:
        if self._solved or not len(self.data):
            return self._solved or Solution(np.empty((0, 0)), np.empty(0), 0.0)
        with threads_for(len(self.data)):
            return ExactLikelihood(self.model, self.data, self.jitter).solution(self.theta)

    @cached_property
    def kernel(self) -> Covariance:
        return Covariance(self.model, self.theta)

    @cached_property
    def _seen(self) -> Array:
        return self.kernel.features(self.data.X)

    def _evaluate(self, X: Array, with_variance: bool, inherited: Inherited | None = None) -> tuple[Array, Array]:
        kernel, solution, (with_data, variance) = self.kernel, self.solution, inherited or (None, None)
        moments, white = np.empty((1 + with_variance, len(X))), np.empty((len(solution.alpha), len(X)))
        prediction.moments(
            kernel.layout,
            self.theta,
            X,
            self._seen,
            tabulate(kernel.tables, self.theta, self.data.X, X, with_data)
            if white.size
            else np.empty((0, *white.shape)),
            kernel.table_diagonals(X, variance) if with_variance else NO_MATRIX,
            solution.alpha,
            solution.factor,
            0.25 * self.jitter,  # below this the difference is rounding error, and so is the mean's own accuracy
            white,
            moments,
        )
        return moments, white

    def at(self, X: Array, inherited: Inherited | None = None) -> ExactSite:
        return ExactSite(self, X, *self._evaluate(X, True, inherited))

    def moments(self, X: Array, with_variance: bool = True) -> Array:
        return self._evaluate(X, with_variance)[0]

    def noise(self, X: Array) -> Array:
        return self.kernel.noise(X)

    def slopes(self, X: Array, with_variance: bool = True) -> Array:
        if self.kernel.tables:
            return super().slopes(X, with_variance)
        return (
            self.moments_and_slopes(X)[1] if with_variance else self.kernel.slopes(X, self._seen, self.solution.alpha)
        )

    def moments_and_slopes(self, X: Array) -> tuple[Array, Array]:
        site = self.at(X)
        if self.kernel.tables:
            return site.moments, super().slopes(X)
        slopes = self.kernel.slopes(X, self._seen, self.solution.alpha, site.data_weights())
        slopes[1] = self.kernel.diagonal_slopes(X) - 2 * slopes[1]
        return site.moments, slopes

    def condition(self, new: Data) -> "ExactPosterior":
        """Extends the factor by a block, at O(n²) for each new row."""
        old, data = len(self.data), self.data.plus(new)
        require_memory(2 * len(data) ** 2, f"An exact model of {len(data):,} rows", "add fewer rows")
        measured = Covariance(self.model, self.theta, "both") if self.model.has_correlated_noise else self.kernel
        below = self.solution.whiten(measured.matrix(self.data.X, new.X)) if old else np.empty((0, len(new)))
        corner = measured.matrix(new.X, new.X, below, below)
        corner.flat[:: len(new) + 1] += self.jitter * measured.diagonal(new.X) + measured.independent_noise(new.X)
        corner, failed = lapack.dpotrf(corner, lower=True)
        if failed:  # the jitter that suited the old rows is too small for so many
            return self.of(ExactLikelihood(self.model, data, 10 * jitter_for(len(data))), self.theta)
        factor = np.empty((len(data), len(data)))
        factor[:old, :old], factor[old:, :old], factor[old:, old:] = self.solution.factor, below.T, corner
        alpha = lapack.dpotrs(factor.T, data.y)[0]
        loss = 0.5 * data.y @ alpha + np.log(factor.diagonal()).sum() + 0.5 * len(data) * np.log(2 * np.pi)
        return ExactPosterior(self.model, self.theta, data, self.jitter, Solution(factor, alpha, -float(loss)))

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        variance = 1 / self.solution.precisions
        return (self.data.y - self.solution.alpha * variance)[rows], variance[rows]

    def on(self, data: Data) -> "ExactPosterior":
        """The same hyperparameters on other rows. Nothing is solved until it is needed."""
        return replace(self, data=data, jitter=max(self.jitter, jitter_for(len(data))), _solved=None)

    def prior(self) -> "ExactPosterior":
        return self.on(self.data.take(np.arange(0)))
