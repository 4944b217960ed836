"""The exact solver: one dense Cholesky factorisation."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.inference.covariance import Covariance, add_table_derivatives, slot_count, tabulate
from gpfuse.inference.model import Data, Model
from gpfuse.inference.posterior import ALL, Posterior, Result, Rows
from gpfuse.kernels.domain import Domain
from gpfuse.numerics import likelihood
from gpfuse.numerics.lapack import multiply_lower
from gpfuse.numerics.memory import require_memory
from gpfuse.numerics.threads import across_cores, threads_for

_FEWEST_NUMBERS_FOR_CORES = 2**20


def jitter_for(rows: int) -> float:
    """The fraction added to the kernel's diagonal: about a hundred times the factorisation's rounding error."""
    return 1e-14 * max(rows, 50)


def require_room(model: Model, rows: int) -> None:
    """For the factor and its inverse; tables and their differences need more."""
    tables = model.blueprint.tables
    remedy = "fit fewer rows, or use built-in kernels and noise" if tables else 'use solver="auto"'
    require_memory((2 + (slot_count(tables) + 2 if tables else 0)) * rows**2, f"An exact fit to {rows:,} rows", remedy)


class ExactLikelihood:
    """−log p(y | θ) and its derivatives, in one n×n array that every step reuses."""

    def __init__(self, model: Model, data: Data, jitter: float | None = None) -> None:
        self.model, self.data = model, data
        rows, blueprint = len(data), model.blueprint
        require_room(model, rows)
        self._layout, self._tabulated = blueprint.layout, blueprint.tables
        self._jitter = jitter or jitter_for(rows)
        self._noise = model.noise_table(data.X)
        self._tables_move = any(table.count for table in self._tabulated)
        self._tables = tabulate([] if self._tables_move else self._tabulated, model.space.start, data.X, data.X)
        self._factor, self.alpha = np.empty((rows, rows)), np.zeros(rows)
        self._factored_at: Array | None = None

    def losses(self, thetas: Array) -> Array:
        """The loss at each row of `thetas`."""
        data = self.data
        if self._tables_move:
            if len(thetas) > 1:
                return np.array([self.loss(theta) for theta in thetas])
            self._tables = tabulate(self._tabulated, thetas[0], data.X, data.X)
        self._factored_at = None
        return likelihood.losses(
            self._layout,
            thetas,
            data.X,
            data.y,
            self._noise,
            self._tables,
            self._jitter,
            self._factor,
            self.alpha,
        )

    def loss(self, theta: Array) -> float:
        self._loss = self.losses(theta[None]).item()
        self._factored_at = theta
        return self._loss

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        """The gradient and a positive stand-in for the Hessian. Cheapest right after `loss(theta)`."""
        self._take_factor(theta)
        if self._tables_move:
            add_table_derivatives(self._tabulated, theta, self.data.X, self._tables)
        return likelihood.loss_derivatives(
            self._layout,
            theta,
            self.data.X,
            self._noise,
            self._tables,
            self._jitter,
            self._factor,
            self.alpha,
        )

    def posterior(self, theta: Array) -> "ExactPosterior":
        return ExactPosterior(self.model, theta, self.data, self._jitter, self.solution(theta))

    def solution(self, theta: Array) -> "Solution":
        """It takes the work array with it."""
        self._take_factor(theta)
        if not np.isfinite(self._loss):
            raise InputError(
                f"The covariance of {self.model.kernel.formula()} is not positive definite on these rows; "
                "check the kernel and its fixed parameters, or allow some noise."
            )
        solution = Solution(self._factor, self.alpha.copy(), -self._loss)
        self._factor = np.empty_like(self._factor)  # takes no memory until it is written to
        return solution

    def _take_factor(self, theta: Array) -> None:
        if self._factored_at is not theta:
            self.loss(theta)
        self._factored_at = None


@dataclass(eq=False)
class Solution:
    """C = LLᵀ and α = C⁻¹y."""

    factor: Array
    alpha: Array
    log_likelihood: float

    @cached_property
    def whitener(self) -> Array:
        """L⁻¹, made at first use: multiplying by it is faster than solving with L."""
        with threads_for(len(self.factor)):
            inverse = lapack.dtrtri(self.factor.T)[0].T
        for row in range(len(inverse)):
            inverse[row, row + 1 :] = 0.0
        return inverse


@dataclass(frozen=True, eq=False)
class ExactPosterior(Posterior):
    model: Model
    theta: Array
    data: Data
    jitter: float
    _solved: Solution | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.model.require_shapes(self.theta, self.data)

    @property
    def domain(self) -> Domain:
        return self.model.domain

    @cached_property
    def solution(self) -> Solution:
        if not len(self.data):
            return Solution(np.empty((0, 0)), np.empty(0), 0.0)
        with threads_for(len(self.data)):
            return self._solved or ExactLikelihood(self.model, self.data, self.jitter).solution(self.theta)

    @cached_property
    def _prior(self) -> Covariance:
        return Covariance(self.model, self.theta)

    @cached_property
    def _features(self) -> Array:
        return self._prior.features(self.data.X)

    def _cross(self, X: Array) -> Array:
        return self._prior.matrix(X, self.data.X, self._features) if len(self.data) else np.empty((len(X), 0))

    def _whiten(self, cross: Array, transpose: bool = False) -> Array:
        """Each row k becomes L⁻¹k (or L⁻ᵀk), in place."""
        if cross.size:
            multiply_lower(self.solution.whitener, cross, transpose)
        return cross

    def _weigh(self, cross: Array) -> Array:
        # Not `@`: NumPy's BLAS has a pool of threads of its own, which would fight SciPy's.
        return np.einsum("...j,j->...", cross, self.solution.alpha)

    def over_chunks(self, compute: Callable[[Array], Result], X: Array) -> list[Result]:
        """A core for each chunk, so that the kernel's loops are shared out as well as BLAS's."""
        if len(X) * self.width < _FEWEST_NUMBERS_FOR_CORES or self._prior.tables:  # a user's function may not be safe
            return super().over_chunks(compute, X)
        first, size = compute(X[:1]), max(self.chunk_rows() // 2, 256)  # what is made at first use is made once
        return [first, *across_cores(lambda start, end: compute(X[1:][start:end]), len(X) - 1, size)]

    def mean(self, X: Array) -> Array:
        return self._weigh(self._cross(X))

    def moments(self, X: Array) -> tuple[Array, Array]:
        return self._moments(X)[:2]

    def _moments(self, X: Array) -> tuple[Array, Array, Array]:
        cross = self._cross(X)
        mean = self._weigh(cross)
        white = self._whiten(cross)
        prior = self._prior.diagonal(X)
        # Below the jitter the difference is rounding error, and so is the mean's own accuracy.
        return mean, np.maximum(prior - np.einsum("ij,ij->i", white, white), 0.25 * self.jitter * prior), white

    def covariance(self, A: Array, B: Array) -> Array:
        prior = self._prior.matrix(A, B)
        if not len(self.data):
            return prior
        left = self._whiten(self._cross(A))
        right = left if B is A else self._whiten(self._cross(B))
        return blas.dgemm(-1.0, right.T, left.T, 1.0, prior.T, trans_a=True, overwrite_c=True).T

    def regress(self, X: Array, values: Array) -> Array:
        """k(X, data) C⁻¹ values: the mean at X, had each column of `values` been the data's outputs."""
        return self._whiten(self._whiten(self._cross(X)), transpose=True) @ values

    def noise(self, X: Array) -> Array:
        return self._prior.noise(X)

    def slopes(self, X: Array) -> tuple[Array, Array]:
        return self.moments_and_slopes(X)[1]

    def moments_and_slopes(self, X: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        mean, variance, white = self._moments(X)
        if self._prior.tables:
            return (mean, variance), super().slopes(X)
        slopes, weights = self._prior.slopes(X, self._features), self._whiten(white, transpose=True)
        by_data = np.einsum("cij,ij->ic", slopes, weights)
        return (mean, variance), (self._weigh(slopes).T, self._prior.diagonal_slopes(X) - 2 * by_data)

    def condition(self, new: Data) -> "ExactPosterior":
        """Extends the factor by a block, at O(n²) for each new row."""
        old, data = len(self.data), self.data.plus(new)
        require_memory(2 * len(data) ** 2, f"An exact model of {len(data):,} rows", "add fewer rows")
        noisy = Covariance(self.model, self.theta, noisy=True)
        below, corner = self._whiten(noisy.matrix(new.X, self.data.X)), noisy.matrix(new.X, new.X)
        corner[np.diag_indices(len(new))] += self.jitter * np.diag(corner) + noisy.independent_noise(new.X)
        corner, failed = lapack.dpotrf(corner - below @ below.T, lower=True)
        if failed:  # the jitter that suited the old rows is too small for so many
            return ExactLikelihood(self.model, data, 10 * jitter_for(len(data))).posterior(self.theta)
        factor = np.zeros((len(data), len(data)))
        factor[:old, :old], factor[old:, :old], factor[old:, old:] = self.solution.factor, below, corner
        alpha = lapack.dpotrs(factor.T, data.y)[0]
        loss = 0.5 * data.y @ alpha + np.log(np.diag(factor)).sum() + 0.5 * len(data) * np.log(2 * np.pi)
        return replace(self, data=data, _solved=Solution(factor, alpha, -float(loss)))

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        whitener = self.solution.whitener
        variance = 1 / np.einsum("ij,ij->j", whitener, whitener)
        return (self.data.y - self.solution.alpha * variance)[rows], variance[rows]

    def prior(self) -> "ExactPosterior":
        return replace(self, data=self.data.take(np.arange(0)), _solved=None)
