"""The exact solver's likelihood: one dense Cholesky factorisation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.inference.covariance import NO_MATRIX, add_table_derivatives, slot_count, tabulate
from gpfuse.inference.model import Data, Model
from gpfuse.numerics import likelihood
from gpfuse.numerics.memory import require_memory
from gpfuse.numerics.prediction import whiten
from gpfuse.numerics.threads import across_cores, threads_for

# Below this starting threads costs more than they save; above it BLAS shares out each factorisation.
_FEWEST_ENTRIES_FOR_CORES, _MOST_ROWS_FOR_CORES, _THETAS_AT_A_TIME = 250_000, 1000, 8
# The inverse costs twice the factorisation, and a few dozen probes next to nothing.
_PROBES, _FEWEST_ROWS_FOR_PROBES = 48, 500


def jitter_for(rows: int) -> float:
    """The fraction added to the kernel's diagonal: about a hundred times the factorisation's rounding error."""
    return 1e-14 * max(rows, 50)


def require_room(model: Model, rows: int) -> None:
    """For the factor and its inverse; tables and their differences need more."""
    tables = model.blueprint.tables
    remedy = "fit fewer rows, or use built-in kernels and noise" if tables else 'use solver="auto"'
    require_memory((2 + (slot_count(tables) + 2 if tables else 0)) * rows**2, f"An exact fit to {rows:,} rows", remedy)


@dataclass(eq=False)
class Solution:
    """C = LLᵀ and α = C⁻¹y."""

    factor: Array
    alpha: Array
    log_likelihood: float

    @cached_property
    def precisions(self) -> Array:
        """The diagonal of C⁻¹."""
        with threads_for(len(self.factor)):
            inverse = lapack.dtrtri(self.factor.T)[0].T
        for row in range(len(inverse)):
            inverse[row, row + 1 :] = 0.0
        return np.einsum("ij,ij->j", inverse, inverse)

    def whiten(self, columns: Array, transpose: bool = False) -> Array:
        """Each column v becomes L⁻¹v, or L⁻ᵀv, in place."""
        whiten(self.factor, columns, transpose)
        return columns


def _signs(rows: int) -> Array:
    """ε with E[εεᵀ] = I, so that L⁻ᵀε gives C⁻¹ on average (Hutchinson). Every step gets the same."""
    return np.random.default_rng(0).choice([-1.0, 1.0], (rows, _PROBES)) / _PROBES**0.5


class ExactLikelihood:
    """−log p(y | θ) and its derivatives, in one n×n array that every step reuses."""

    def __init__(self, model: Model, data: Data, jitter: float | None = None, may_estimate: bool = False) -> None:
        """With `may_estimate`, the gradient on many rows is off by about a seventh of its own sampling error."""
        self._signs = _signs(len(data)) if may_estimate and len(data) >= _FEWEST_ROWS_FOR_PROBES else None
        self.model, self.data = model, data
        rows, blueprint = len(data), model.blueprint
        require_room(model, rows)
        self._layout, self._tabulated = blueprint.layout, blueprint.tables
        self.jitter = jitter or jitter_for(rows)
        self._noise = model.noise_table(data.X)
        self._tables_move = any(table.count for table in self._tabulated)
        self._tables = tabulate([] if self._tables_move else self._tabulated, model.space.start, data.X, data.X)
        self._factor, self.alpha = NO_MATRIX, np.zeros(rows)
        self._factored_at: Array | None = None

    def losses(self, thetas: Array) -> Array:
        """The loss at each row of `thetas`."""
        if self._tables_move:
            return np.array([self.loss(theta) for theta in thetas])

        def work(start: int, end: int) -> Array:
            return self._losses(thetas[start:end], np.empty((len(self.data),) * 2), np.zeros_like(self.alpha))

        if len(thetas) * len(self.data) ** 2 < _FEWEST_ENTRIES_FOR_CORES or len(self.data) > _MOST_ROWS_FOR_CORES:
            return work(0, len(thetas))
        return np.concatenate(across_cores(work, len(thetas), _THETAS_AT_A_TIME))

    def loss(self, theta: Array) -> float:
        if self._tables_move:
            self._tables = tabulate(self._tabulated, theta, self.data.X, self.data.X)
        if self._factor is NO_MATRIX:
            self._factor = np.empty((len(self.data),) * 2)
        self._factored_at = None
        self._loss = self._losses(theta[None], self._factor, self.alpha).item()
        self._factored_at = theta
        return self._loss

    def _losses(self, thetas: Array, factor: Array, alpha: Array) -> Array:
        X, y = self.data.X, self.data.y
        return likelihood.losses(self._layout, thetas, X, y, self._noise, self._tables, self.jitter, factor, alpha)

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        """The gradient and a positive stand-in for the Hessian. Cheapest right after `loss(theta)`."""
        self._take_factor(theta)
        if self._tables_move:
            add_table_derivatives(self._tabulated, theta, self.data.X, self._tables)
        probes = NO_MATRIX
        if self._signs is not None:
            whiten(self._factor, probes := self._signs.copy(), True)
            self._factored_at = theta
        shared = self._noise, self._tables, self.jitter, self._factor, self.alpha
        return likelihood.loss_derivatives(self._layout, theta, self.data.X, *shared, probes)

    def solution(self, theta: Array) -> Solution:
        """It takes the work array with it."""
        self._take_factor(theta)
        if not np.isfinite(self._loss):
            raise InputError(
                f"The covariance of {self.model.kernel.formula()} is not positive definite on these rows; "
                "check the kernel and its fixed parameters, or allow some noise."
            )
        solution = Solution(self._factor, self.alpha.copy(), -self._loss)
        self._factor = NO_MATRIX
        return solution

    def _take_factor(self, theta: Array) -> None:
        if self._factored_at is not theta:
            self.loss(theta)
        self._factored_at = None
