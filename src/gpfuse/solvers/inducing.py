"""Inducing points: the function is summed up by its values at M points, at a cost of O(nM²).

With K_M = LLᵀ and V = L⁻¹K_Mn, the measurements' covariance is VᵀV + D, where D is diagonal. The part of the prior
variance that V misses is λ = k(x, x) − ‖v‖². FITC (Snelson and Ghahramani 2006) adds λ to the noise in D; VFE
(Titsias 2009) leaves it out and charges Σλ/2σ² for it. Both suit smooth, noisy data, where every row should count.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import blas, cho_solve, cholesky, lapack, solve_triangular

from gpfuse import progress
from gpfuse.arrays import Array
from gpfuse.data.dataset import ALL, Dataset, Points, Rows, subset_order
from gpfuse.data.inputs import Domain
from gpfuse.errors import InputError
from gpfuse.kernels.compiled import CompiledModel, Covariance
from gpfuse.kernels.model import Model
from gpfuse.numerics.memory import require_memory
from gpfuse.solvers.posterior import Approximation, Posterior, Predictive, Writer

# Larger than the exact solver's, since K_M has no noise on its diagonal.
_JITTER = 1e-11
# In θ, for the kernel's derivatives.
_DIFFERENCE_STEP = 1e-4
# Tuning needs several rows for each inducing point, and choosing those a few candidates for each.
_TUNING_ROWS_PER_POINT, _FEWEST_TUNING_ROWS, _CANDIDATES_PER_POINT = 8, 2000, 4
# More new rows than this would make each prediction much dearer if they became inducing points.
_MOST_ADDED_POINTS = 100


@dataclass(frozen=True)
class Inducing(Approximation):
    """The solver that sums the rows up at some inducing points, which it picks among them.

    Parameters
    ----------
    points : int, default 800
        The most inducing points that it may use.
    method : "vfe" or "fitc", default "vfe"

    Examples
    --------
    >>> from gpfuse import GP
    >>> gp = GP(solver=Inducing(points=150, method="fitc"))
    """

    points: int = 800
    method: str = "vfe"

    def __post_init__(self) -> None:
        if self.points < 1 or self.method not in ("vfe", "fitc"):
            raise InputError('Inducing needs at least one point, and the method "vfe" or "fitc".')

    def __str__(self) -> str:
        return f"{self.method.upper()} with up to {self.points} inducing points"

    def _choose_points(self, model: CompiledModel, theta: Array, data: Dataset) -> Points:
        """Greedily, each where the others leave the most variance: a pivoted Cholesky factorisation."""
        if model.has_correlated_noise:
            raise InputError("Inducing points cannot model ARMA noise; use the exact solver.")
        rows = min(len(data), _CANDIDATES_PER_POINT * self.points)
        require_memory(3 * rows**2, f"Choosing {self.points:,} inducing points", "use fewer")
        candidates = Points.at(data.X[subset_order(data, model.domain.inputs)[:rows]])
        matrix = Covariance(model, theta).matrix(candidates, candidates)
        tilt = np.linspace(1, 1 - 1e-5, rows)  # or rounding would choose among points that tie
        matrix *= tilt
        matrix *= tilt[:, None]
        _, pivots, rank, _ = lapack.dpstrf(matrix, tol=_JITTER * matrix.diagonal().max())
        return candidates.take(pivots[: min(max(rank, 1), self.points)] - 1)

    def prior(self, model: CompiledModel, theta: Array, data: Dataset) -> "InducingPosterior":
        """With its points chosen among the rows, none of which it has yet taken in."""
        return InducingPosterior.empty(model, theta, data, self._choose_points(model, theta, data), self.method)

    def likelihood(self, model: Model, theta: Array, data: Dataset) -> "InducingLikelihood":
        rows = max(_TUNING_ROWS_PER_POINT * self.points, _FEWEST_TUNING_ROWS)
        tuning = data.take(subset_order(data, model.domain.inputs)[:rows])
        return InducingLikelihood(model, tuning, self._choose_points(model.compiled, theta, data), self.method)

    def posterior(self, model: CompiledModel, theta: Array, data: Dataset) -> "InducingPosterior":
        return self.prior(model, theta, data).absorb(data)


def _times(left: Array, right: Array) -> Array:
    """left @ right on SciPy's BLAS, whose threads the triangular solves use too."""
    return blas.dgemm(1.0, right.T, left.T).T


class InducingPredictive(Predictive):
    def __init__(self, kernel: Covariance, points: Points, moments: Array, V: Array, W: Array) -> None:
        self._kernel, self._points, self.moments, self._V, self._W = kernel, points, moments, V, W

    def covariance(self, other: "InducingPredictive") -> Array:
        prior = self._kernel.matrix(self._points, other._points)
        return prior - _times(self._V.T, other._V) + _times(self._W.T, other._W)


@dataclass(frozen=True, eq=False)
class InducingPosterior(Posterior):
    """The mean is vᵀA⁻¹b, and the variance λ + vᵀA⁻¹v."""

    model: CompiledModel
    theta: Array
    data: Dataset
    points: Points
    method: str
    precision: Array
    """A = I + V D⁻¹Vᵀ."""
    shift: Array
    """b = V D⁻¹y."""
    jitter: float = _JITTER

    @classmethod
    def empty(
        cls, model: CompiledModel, theta: Array, like: Dataset, points: Points, method: str
    ) -> "InducingPosterior":
        return cls(model, theta, like.emptied(), points, method, np.eye(len(points)), np.zeros(len(points)))

    @property
    def domain(self) -> Domain:
        return self.model.domain

    @property
    def width(self) -> int:
        return len(self.points)

    @cached_property
    def kernel(self) -> Covariance:
        return Covariance(self.model, self.theta)

    def among_points(self) -> Array:
        """K_M."""
        matrix = self.kernel.matrix(self.points, self.points)
        return matrix + np.diag(self.jitter * matrix.diagonal())

    @cached_property
    def factor(self) -> Array:
        return cholesky(self.among_points(), lower=True)

    @cached_property
    def _precision_factor(self) -> Array:
        return cholesky(self.precision, lower=True)

    @cached_property
    def _weights(self) -> Array:
        """A⁻¹b."""
        return cho_solve((self._precision_factor, True), self.shift)

    @cached_property
    def _alpha(self) -> Array:
        """The weights of the kernel at the inducing points, in the mean."""
        return solve_triangular(self.factor, self._weights, lower=True, trans=True)

    def project(self, points: Points) -> tuple[Array, Array]:
        """V, and λ."""
        cross = self.kernel.matrix(points, self.points).T
        V = solve_triangular(self.factor, cross, lower=True, overwrite_b=True, check_finite=False)
        return V, np.maximum(self.kernel.diagonal(points) - np.einsum("ij,ij->j", V, V), 0.0)

    def diagonal(self, points: Points, missed: Array) -> Array:
        """D, given λ."""
        diagonal = self.noise(points) + self.jitter * self.kernel.diagonal(points)
        return diagonal + missed if self.method == "fitc" else diagonal

    def _whitened(self, V: Array) -> Array:
        """W, with WᵀW = VᵀA⁻¹V."""
        return solve_triangular(self._precision_factor, V, lower=True, check_finite=False)

    def absorb(self, new: Dataset) -> "InducingPosterior":
        """Take in rows, with the inducing points as they are."""
        gram, shift = np.zeros(self.precision.shape, order="F"), self.shift.copy()
        for chunk in self.chunks(len(new)):
            progress.report(f"summing up rows, {chunk.start:,} of {len(new):,}")
            rows = new.take(chunk)
            V, missed = self.project(rows)
            root = self.diagonal(rows, missed) ** -0.5
            V *= root
            gram = blas.dsyrk(1.0, V, 1.0, gram, overwrite_c=True)
            shift += blas.dgemv(1.0, V, root * rows.y)
        precision = np.ascontiguousarray(self.precision + gram + np.triu(gram, 1).T)
        return replace(self, data=self.data.plus(new) if len(self.data) else new, precision=precision, shift=shift)

    def at(self, points: Points) -> InducingPredictive:
        V, missed = self.project(points)
        W = self._whitened(V)
        moments = np.array([np.einsum("i,ij->j", self._weights, V), missed + np.einsum("ij,ij->j", W, W)])
        return InducingPredictive(self.kernel, points, moments, V, W)

    def moments(self, points: Points, with_variance: bool = True) -> Array:
        if with_variance:
            return self.at(points).moments
        return np.einsum("ij,j->i", self.kernel.matrix(points, self.points), self._alpha)[None]

    def noise(self, points: Points) -> Array:
        return self.kernel.noise(points)

    def with_data(self, data: Dataset) -> "InducingPosterior":
        count = len(self.points)
        return replace(self, data=data.emptied(), precision=np.eye(count), shift=np.zeros(count)).absorb(data)

    def condition(self, new: Dataset) -> "InducingPosterior":
        """A few new rows become inducing points too, so that the model can follow them."""
        if len(new) > _MOST_ADDED_POINTS:
            return self.absorb(new)
        return replace(self, points=self.points.plus(Points.at(new.X))).with_data(self.data.plus(new))

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        wanted, parts = self.data.take(rows), []
        for chunk in self.chunks(len(wanted)):
            own = wanted.take(chunk)
            V, missed = self.project(own)
            diagonal = self.diagonal(own, missed)
            leverage = (self._whitened(V) ** 2).sum(axis=0) / diagonal
            kept = np.maximum(1 - leverage, 1e-12)
            mean, variance = own.y - (own.y - self._weights @ V) / kept, diagonal / kept
            parts.append((mean, variance + missed if self.method == "vfe" else variance))
        mean, variance = np.hstack(parts)
        return mean, variance

    def write(self, writer: Writer) -> Any:
        return writer.inducing(self)


class InducingLikelihood:
    """FITC's −log p(y), or VFE's bound on it."""

    def __init__(self, model: Model, data: Dataset, points: Points, method: str) -> None:
        self.data, self.rows_used = data, len(data)
        self._model, self._points, self._method = model, points, method

    def _prior(self, theta: Array) -> InducingPosterior:
        return InducingPosterior.empty(self._model.compiled, theta, self.data, self._points, self._method)

    def _solve(self, prior: InducingPosterior) -> tuple[Array, Array, Array, Array]:
        """V, λ, D and the factor of A."""
        V, missed = prior.project(self.data)
        diagonal = prior.diagonal(self.data, missed)
        return V, missed, diagonal, cholesky(np.eye(len(V)) + _times(V / diagonal, V.T), lower=True)

    def loss(self, theta: Array) -> float:
        try:
            V, missed, diagonal, factor = self._solve(self._prior(theta))
        except np.linalg.LinAlgError:
            return np.inf
        weights = cho_solve((factor, True), V @ (self.data.y / diagonal))
        squares = (self.data.y - weights @ V) ** 2
        if self._method == "vfe":
            squares += missed
        misfit = squares @ (1 / diagonal) + weights @ weights
        return float(0.5 * (misfit + np.log(2 * np.pi * diagonal).sum()) + np.log(factor.diagonal()).sum())

    def _kernel_values(self, theta: Array) -> tuple[Array, Array, Array, Array]:
        """K_Mn, K_M, k(x, x) and the noise: all that the loss takes from θ."""
        prior, data = self._prior(theta), self.data
        return (
            prior.kernel.matrix(self._points, data),
            prior.among_points(),
            prior.kernel.diagonal(data),
            prior.noise(data),
        )

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        """Exact in the linear algebra, which is the cost; the kernel's own derivatives are differences."""
        prior, y = self._prior(theta), self.data.y
        V, missed, diagonal, factor = self._solve(prior)
        solved = cho_solve((factor, True), V / diagonal)  # C⁻¹ = D⁻¹ − D⁻¹Vᵀ·solved
        alpha = (y - (solved @ y) @ V) / diagonal
        P = solve_triangular(prior.factor, V, lower=True, trans=True)  # K_M⁻¹K_Mn
        at_points = P @ alpha

        # The loss's derivatives in each of the `_kernel_values`.
        by_missed = by_noise = 0.5 * ((1 - np.einsum("ij,ij->j", V, solved)) / diagonal - alpha**2)
        if self._method == "vfe":
            by_missed, by_noise = 0.5 / diagonal, by_noise - 0.5 * missed / diagonal**2
        by_cross = solve_triangular(prior.factor, solved, lower=True, trans=True)
        by_cross = by_cross - np.outer(at_points, alpha) - 2 * P * by_missed
        sensitivities = by_cross, -0.5 * _times(by_cross, P.T), by_missed, by_noise

        gradient, pushed = np.zeros(len(theta)), np.zeros((len(theta), len(y)))  # a row of `pushed` is ∂C·α
        for at in np.flatnonzero(self._model.hyperprior.is_free):
            step = _DIFFERENCE_STEP * (np.arange(len(theta)) == at)
            pairs = zip(self._kernel_values(theta + step), self._kernel_values(theta - step), strict=True)
            changes = [(ahead - behind) / (2 * _DIFFERENCE_STEP) for ahead, behind in pairs]
            gradient[at] = sum((weight * change).sum() for weight, change in zip(sensitivities, changes, strict=True))
            cross, among, _, noise = changes
            pushed[at] = at_points @ cross + (cross @ alpha - among @ at_points) @ P + noise * alpha
        curvature = 0.5 * ((pushed - (pushed @ solved.T) @ V) / diagonal) @ pushed.T
        return gradient, (curvature + curvature.T) / 2
