"""The exact solver: one dense Cholesky factorisation (Rasmussen and Williams 2006, algorithm 2.1).

With C = LLᵀ the covariance of the measurements, and α = C⁻¹y:

    log p(y)       = −½ yᵀα − Σ log Lᵢᵢ − (n/2) log 2π
    mean, variance = kᵀα,  k(x, x) − ‖L⁻¹k‖²
    leave-one-out  = yᵢ − αᵢ/[C⁻¹]ᵢᵢ,  with variance 1/[C⁻¹]ᵢᵢ
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from gpfuse.arrays import Array
from gpfuse.data.dataset import ALL, Dataset, Points, Rows
from gpfuse.data.inputs import Domain
from gpfuse.errors import InputError
from gpfuse.kernels.compiled import (
    NO_MATRIX,
    NO_TABLES,
    CompiledModel,
    Covariance,
    add_table_derivatives,
    slot_count,
    tabulate,
)
from gpfuse.numerics.devices import device_for, device_named
from gpfuse.numerics.memory import require_memory
from gpfuse.numerics.threads import across_cores, threads_for
from gpfuse.solvers.posterior import Diagnostics, Posterior, Predictive, Writer

# Below this, starting threads costs more than they save; above that, BLAS shares out each factorisation.
_FEWEST_ENTRIES_FOR_CORES, _MOST_ROWS_FOR_CORES = 250_000, 1000
_THETAS_AT_A_TIME = 8
# The inverse costs twice the factorisation, and a few dozen probes next to nothing.
_PROBES, _FEWEST_ROWS_FOR_PROBES = 48, 500
# A card solves for this many points in little more time than for one.
_POINTS_FOR_A_CARD = 2048
# A part of a link that moves the mean by less than this share of the output's spread is not worth naming.
_NEGLIGIBLE_PART = 0.03


def jitter_for(rows: int) -> float:
    """The fraction added to the kernel's diagonal: about a hundred times the factorisation's rounding error."""
    return 1e-14 * max(rows, 50)


def require_room(model: CompiledModel, rows: int) -> None:
    """Refuse a fit whose factor and inverse, and tables with their differences, would not fit in memory."""
    matrices, remedy = 2, 'use solver="auto"'
    if model.tables:
        matrices, remedy = 4 + slot_count(model.tables), "fit fewer rows, or use built-in kernels and noise"
    purpose = f"An exact fit to {rows:,} rows"
    if (device := device_for(rows, model.domain.device)) != "cpu":  # the tables stay with the processor
        free = device_named(device).free_bytes
        require_memory(2 * rows**2, f"{purpose} on the card", 'use device="cpu" and solver="auto"', free)
        matrices -= 2
    require_memory(matrices * rows**2, purpose, remedy)


@dataclass(eq=False)
class Solution:
    """L, α and log p(y). L is an array of the device."""

    factor: Any
    alpha: Array
    log_likelihood: float
    device: str = "cpu"

    @cached_property
    def precisions(self) -> Array:
        """The diagonal of C⁻¹."""
        return device_named(self.device).precisions(self.factor)

    def whiten(self, columns: Array, transpose: bool = False) -> Array:
        """Each column v becomes L⁻¹v, or L⁻ᵀv, in place."""
        device_named(self.device).whiten(self.factor, columns, transpose)
        return columns


def _random_signs(rows: int) -> Array:
    """ε with E[εεᵀ] = I, so that L⁻ᵀε gives C⁻¹ on average (Hutchinson 1989). Every step gets the same."""
    return np.random.default_rng(0).choice([-1.0, 1.0], (rows, _PROBES)) / _PROBES**0.5


class ExactLikelihood:
    """−log p(y | θ) and its derivatives, in one n×n array that every step reuses.

    With `may_estimate`, the gradient on many rows is off by about a seventh of its own sampling error.
    """

    def __init__(self, model: CompiledModel, data: Dataset, jitter: float | None = None, may_estimate: bool = False):
        rows = len(data)
        require_room(model, rows)
        self.model, self.data, self.rows_used = model, data, rows
        self.jitter = jitter or jitter_for(rows)
        self.alpha = np.zeros(rows)
        self._device_name = device_for(rows, model.domain.device)
        self._device = device_named(self._device_name)
        self._X, self._noise = model.pack(data), model.noise_table(data)
        self._signs = _random_signs(rows) if may_estimate and rows >= _FEWEST_ROWS_FOR_PROBES else None
        self._tables_move = any(table.parameter_count for table in model.tables)
        self._tables = tabulate([] if self._tables_move else model.tables, NO_MATRIX, data, data)
        self._factor = NO_MATRIX
        self._factored_at: Array | None = None

    def loss(self, theta: Array) -> float:
        if self._tables_move:
            self._tables = tabulate(self.model.tables, theta, self.data, self.data)
        if self._factor is NO_MATRIX:
            self._factor = self._device.empty((self.rows_used, self.rows_used))
        self._factored_at = None
        self._loss = self._losses(theta[None], self._factor, self.alpha).item()
        self._factored_at = theta
        return self._loss

    def losses(self, thetas: Array) -> Array:
        """The loss at each row of `thetas`."""
        if self._tables_move:
            return np.array([self.loss(theta) for theta in thetas])
        rows = self.rows_used

        def work(start: int, end: int) -> Array:
            return self._losses(thetas[start:end], self._device.empty((rows, rows)), np.zeros(rows))

        if len(thetas) * rows**2 < _FEWEST_ENTRIES_FOR_CORES or rows > _MOST_ROWS_FOR_CORES:
            return work(0, len(thetas))
        return np.concatenate(across_cores(work, len(thetas), _THETAS_AT_A_TIME))

    def _losses(self, thetas: Array, factor: Array, alpha: Array) -> Array:
        return self._device.losses(
            self.model.layout, thetas, self._X, self.data.y, self._noise, self._tables, self.jitter, factor, alpha
        )

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        """The gradient and the average information. Cheapest right after `loss(theta)`."""
        self._take_factor(theta)
        if self._tables_move:
            add_table_derivatives(self.model.tables, theta, self.data, self._tables)
        probes = NO_MATRIX
        if self._signs is not None:
            probes = self._signs.copy()
            self._device.whiten(self._factor, probes, True)
            self._factored_at = theta  # with probes the factor is not inverted in place
        return self._device.loss_derivatives(
            self.model.layout, theta, self._X, self._noise, self._tables, self.jitter, self._factor, self.alpha, probes
        )

    def solution(self, theta: Array) -> Solution:
        """It takes the work array with it."""
        self._take_factor(theta)
        if not np.isfinite(self._loss):
            raise InputError(
                "The kernel's covariance is not positive definite on these rows; "
                "check the kernel and its fixed parameters, or allow some noise."
            )
        solution = Solution(self._factor, self.alpha.copy(), -self._loss, self._device_name)
        self._factor = NO_MATRIX
        return solution

    def posterior(self, theta: Array) -> "ExactPosterior":
        """Cheapest right after `loss(theta)`."""
        return ExactPosterior(self.model, theta, self.data, self.jitter, _solved=self.solution(theta))

    def _take_factor(self, theta: Array) -> None:
        if self._factored_at is not theta:
            self.loss(theta)
        self._factored_at = None


class ExactPredictive(Predictive):
    def __init__(self, posterior: "ExactPosterior", points: Points, moments: Array, whitened: Array) -> None:
        self._posterior, self._points, self.moments = posterior, points, moments
        self._whitened = whitened
        """L⁻¹k, as (data, points)."""

    def covariance(self, other: "ExactPredictive") -> Array:
        return self._posterior.kernel.matrix(self._points, other._points, self._whitened, other._whitened)

    def data_weights(self) -> Array:
        """C⁻¹k, as (data, points): each measurement's share in the mean."""
        return self._posterior.solution.whiten(self._whitened.copy(), transpose=True)

    def parent_weights(self) -> tuple[float, Array]:
        share = self._posterior.kernel.propagated_scale
        return share, share * self.data_weights()


@dataclass(frozen=True, eq=False)
class ExactPosterior(Posterior):
    """Nothing is solved until it is needed."""

    model: CompiledModel
    theta: Array
    data: Dataset
    jitter: float
    variance_floor: float = 0.25
    """In units of the jitter, times the prior variance. Below this a variance is rounding error, as is the mean."""
    _solved: Solution | None = field(default=None, repr=False)

    @property
    def domain(self) -> Domain:
        return self.model.domain

    @property
    def suits_threads(self) -> bool:
        return self.model.is_thread_safe and not self._is_on_card

    @property
    def _is_on_card(self) -> bool:
        return device_for(len(self.data), self.domain.device) != "cpu"

    @property
    def chunk_size(self) -> int:
        return _POINTS_FOR_A_CARD if self._is_on_card else super().chunk_size

    @cached_property
    def solution(self) -> Solution:
        if self._solved is not None:
            return self._solved
        if not len(self.data):
            return Solution(np.empty((0, 0)), np.empty(0), 0.0)
        with threads_for(len(self.data)):
            return ExactLikelihood(self.model, self.data, self.jitter).solution(self.theta)

    @cached_property
    def kernel(self) -> Covariance:
        return Covariance(self.model, self.theta)

    @cached_property
    def _data_features(self) -> Array:
        return self.kernel.features(self.data)

    def _evaluate(self, points: Points, with_variance: bool) -> tuple[Array, Any]:
        """The moments, and L⁻¹k on the device if they include the variance."""
        kernel, solution, X = self.kernel, self.solution, self.model.pack(points)
        device = device_named(solution.device)
        moments, whitened = np.empty((1 + with_variance, len(X))), device.empty((len(solution.alpha), len(X)))
        tables = tabulate(kernel.tables, self.theta, self.data, points) if whitened.size else NO_TABLES
        device.moments(
            kernel.layout,
            self.theta,
            X,
            self._data_features,
            tables,
            kernel.table_diagonals(points) if with_variance else NO_MATRIX,
            solution.alpha,
            solution.factor,
            self.variance_floor * self.jitter,
            whitened,
            moments,
        )
        return moments, whitened

    def at(self, points: Points) -> ExactPredictive:
        moments, whitened = self._evaluate(points, True)
        return ExactPredictive(self, points, moments, device_named(self.solution.device).to_numpy(whitened))

    def moments(self, points: Points, with_variance: bool = True) -> Array:
        return self._evaluate(points, with_variance)[0]

    def noise(self, points: Points) -> Array:
        return self.kernel.noise(points)

    def gradients(self, points: Points, with_variance: bool = True) -> Array:
        if self.kernel.tables:  # Python's factors have no derivatives in x
            return super().gradients(points, with_variance)
        if with_variance:
            return self.moments_and_gradients(points)[1]
        return self.kernel.gradients(points, self._data_features, self.solution.alpha)

    def moments_and_gradients(self, points: Points) -> tuple[Array, Array]:
        predictive = self.at(points)
        if self.kernel.tables:
            return predictive.moments, super().gradients(points)
        gradients = self.kernel.gradients(points, self._data_features, self.solution.alpha, predictive.data_weights())
        gradients[1] = self.kernel.diagonal_gradients(points) - 2 * gradients[1]
        return predictive.moments, gradients

    def condition(self, new: Dataset) -> "ExactPosterior":
        """Extends the factor by a block, at O(n²) for each new row."""
        old, data = len(self.data), self.data.plus(new)
        rows = len(data)
        name = device_for(rows, self.domain.device)
        device = device_named(name)
        require_memory(2 * rows**2, f"An exact model of {rows:,} rows", "add fewer rows", device.free_bytes)
        new = new if new.step is not None or data.step is None else new.changed(step=data.step[old:])
        measured = Covariance(self.model, self.theta, "both") if self.model.has_correlated_noise else self.kernel
        below = self.solution.whiten(measured.matrix(self.data, new)) if old else np.empty((0, len(new)))
        corner = measured.matrix(new, new, below, below)
        corner.flat[:: len(new) + 1] += self.jitter * measured.diagonal(new) + measured.independent_noise(new)
        corner, failed = lapack.dpotrf(corner, lower=True)
        if failed:  # the jitter that suited the old rows is too small for so many
            return ExactLikelihood(self.model, data, 10 * jitter_for(rows)).posterior(self.theta)
        factor, alpha = device.empty((rows, rows)), data.y[:, None].copy()
        blocks = (device.from_numpy(block) for block in (self.solution.factor, below.T, corner))
        factor[:old, :old], factor[old:, :old], factor[old:, old:] = blocks
        device.whiten(factor, alpha, False)
        pivots = device.to_numpy(factor.diagonal())
        loss = 0.5 * np.sum(alpha**2) + np.log(pivots).sum() + 0.5 * rows * np.log(2 * np.pi)
        device.whiten(factor, alpha, True)
        solution = Solution(factor, alpha[:, 0], -float(loss), name)
        return ExactPosterior(self.model, self.theta, data, self.jitter, self.variance_floor, solution)

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        variance = 1 / self.solution.precisions
        return (self.data.y - self.solution.alpha * variance)[rows], variance[rows]

    def with_data(self, data: Dataset) -> "ExactPosterior":
        return replace(self, data=data, jitter=max(self.jitter, jitter_for(len(data))), _solved=None)

    def uses_columns(self, columns: range) -> bool:
        return any(column in columns for column in self.kernel.layout.features[:, 1].tolist())

    def diagnostics(self) -> Diagnostics:
        switched_on = [part for part in self.model.link_parts if np.isfinite(self.theta[part.position])]
        if not switched_on:
            return Diagnostics()
        whole, parts = self.kernel.matrix(self.data, self.data), {}
        for part in switched_on:
            without = self.theta.copy()
            without[part.position] = -np.inf
            own_mean = (whole - Covariance(self.model, without).matrix(self.data, self.data)) @ self.solution.alpha
            if own_mean.std() >= _NEGLIGIBLE_PART * self.data.y.std():
                parts[part.name, part.parent] = 1.0
        return Diagnostics(parts=parts)

    def write(self, writer: Writer) -> Any:
        return writer.exact(self)
