"""Inducing points: the function is summed up by its values at M points, at a cost of O(nM²).

With K_M = LLᵀ and V = L⁻¹K_Mn, the covariance is VᵀV + D. The part of the prior variance that V misses is
λ = k(x, x) − ‖v‖². FITC adds λ to the noise in D; VFE leaves it out and charges Σλ/2σ² for it.
It suits smooth, noisy data, where every row should count.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import blas, cho_solve, cholesky, lapack, solve_triangular

from gpfuse import progress
from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.inference.covariance import Covariance
from gpfuse.inference.fitting import subset_order
from gpfuse.inference.model import Data, Model
from gpfuse.inference.posterior import ALL, Posterior, Rows, Site
from gpfuse.kernels.domain import Domain
from gpfuse.numerics.memory import require_memory

_JITTER = 1e-11
_DIFFERENCE_STEP = 1e-4
_TUNING_ROWS_PER_POINT = 8
_MOST_ADDED_POINTS = 100


@dataclass(frozen=True)
class Inducing:
    """At most this many `points`, picked among the rows; `method` is "vfe" or "fitc"."""

    points: int = 800
    method: str = "vfe"

    def __post_init__(self) -> None:
        if self.points < 1 or self.method not in ("vfe", "fitc"):
            raise InputError('Inducing needs at least one point, and the method "vfe" or "fitc".')

    def __str__(self) -> str:
        return f"{self.method.upper()} with up to {self.points} inducing points"

    def choose_points(self, model: Model, theta: Array, data: Data) -> Array:
        """Greedily, each where the others leave the most variance: a pivoted Cholesky factorisation."""
        if model.has_correlated_noise:
            raise InputError("Inducing points cannot model ARMA noise; use the exact solver.")
        rows = min(len(data), 4 * self.points)
        require_memory(3 * rows**2, f"Choosing {self.points:,} inducing points", "use fewer")
        X = data.X[subset_order(model.domain, data)[:rows]]
        # A slight tilt, or rounding would choose among points that tie.
        matrix, tilt = Covariance(model, theta).matrix(X, X), np.linspace(1, 1 - 1e-5, len(X))
        matrix *= tilt
        matrix *= tilt[:, None]
        _, pivots, rank, _ = lapack.dpstrf(matrix, tol=_JITTER * matrix.diagonal().max())
        return X[pivots[: min(max(rank, 1), self.points)] - 1]

    def likelihood(self, model: Model, data: Data, theta: Array) -> "InducingLikelihood":
        tuning = data.take(subset_order(model.domain, data)[: max(_TUNING_ROWS_PER_POINT * self.points, 2000)])
        return InducingLikelihood(model, tuning, self.choose_points(model, theta, data), self.method)

    def posterior(self, model: Model, theta: Array, data: Data) -> "InducingPosterior":
        return InducingPosterior.empty(model, theta, data, self.choose_points(model, theta, data), self.method).absorb(
            data
        )


def _times(left: Array, right: Array) -> Array:
    """left @ right on SciPy's BLAS, whose threads the triangular solves use too."""
    return blas.dgemm(1.0, right.T, left.T).T


class InducingSite(Site):
    def __init__(self, kernel: Covariance, X: Array, moments: Array, V: Array, doubt: Array) -> None:
        self._kernel, self._X, self.moments, self._V, self._doubt = kernel, X, moments, V, doubt

    def covariance(self, other: "InducingSite") -> Array:
        prior = self._kernel.matrix(self._X, other._X)
        return prior - _times(self._V.T, other._V) + _times(self._doubt.T, other._doubt)


@dataclass(frozen=True, eq=False)
class InducingPosterior(Posterior):
    model: Model
    theta: Array
    data: Data
    points: Array
    method: str
    precision: Array
    """A = I + V D⁻¹Vᵀ."""
    shift: Array
    """V D⁻¹y."""

    def __post_init__(self) -> None:
        self.model.require_shapes(self.theta, self.data)
        self.model.require_shapes(self.theta, Data(self.points, self.shift))

    @classmethod
    def empty(cls, model: Model, theta: Array, like: Data, points: Array, method: str) -> "InducingPosterior":
        return cls(model, theta, like.take(np.arange(0)), points, method, np.eye(len(points)), np.zeros(len(points)))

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
        matrix = self.kernel.matrix(self.points, self.points)
        return matrix + np.diag(_JITTER * matrix.diagonal())

    @cached_property
    def factor(self) -> Array:
        return cholesky(self.among_points(), lower=True)

    @cached_property
    def precision_factor(self) -> Array:
        return cholesky(self.precision, lower=True)

    @cached_property
    def weights(self) -> Array:
        return cho_solve((self.precision_factor, True), self.shift)

    def project(self, X: Array) -> tuple[Array, Array]:
        """V, and λ."""
        cross = self.kernel.matrix(X, self.points).T
        V = solve_triangular(self.factor, cross, lower=True, overwrite_b=True, check_finite=False)
        return V, np.maximum(self.kernel.diagonal(X) - np.einsum("ij,ij->j", V, V), 0.0)

    def diagonal(self, X: Array, missed: Array) -> Array:
        """D."""
        return self.noise(X) + _JITTER * self.kernel.diagonal(X) + (missed if self.method == "fitc" else 0.0)

    def absorb(self, new: Data) -> "InducingPosterior":
        gram, shift, done = np.zeros(self.precision.shape, order="F"), self.shift.copy(), 0
        for X in self.chunks(new.X):
            progress.report(f"summing up rows, {done:,} of {len(new):,}")
            V, missed = self.project(X)
            root = self.diagonal(X, missed) ** -0.5
            V *= root
            gram = blas.dsyrk(1.0, V, 1.0, gram, overwrite_c=True)
            shift += blas.dgemv(1.0, V, root * new.y[done : done + len(X)])
            done += len(X)
        precision = np.ascontiguousarray(self.precision + gram + np.triu(gram, 1).T)
        return replace(self, data=self.data.plus(new) if len(self.data) else new, precision=precision, shift=shift)

    def _doubt(self, V: Array) -> Array:
        return solve_triangular(self.precision_factor, V, lower=True, check_finite=False)

    @cached_property
    def _alpha(self) -> Array:
        return solve_triangular(self.factor, self.weights, lower=True, trans=True)

    def at(self, X: Array) -> "InducingSite":
        V, missed = self.project(X)
        doubt = self._doubt(V)
        moments = np.array([np.einsum("i,ij->j", self.weights, V), missed + np.einsum("ij,ij->j", doubt, doubt)])
        return InducingSite(self.kernel, X, moments, V, doubt)

    def moments(self, X: Array, with_variance: bool = True) -> Array:
        if with_variance:
            return self.at(X).moments
        return np.einsum("ij,j->i", self.kernel.matrix(X, self.points), self._alpha)[None]

    def noise(self, X: Array) -> Array:
        return self.kernel.noise(X)

    def condition(self, new: Data) -> "InducingPosterior":
        """A few new rows become inducing points too, so that the model can follow them."""
        if len(new) > _MOST_ADDED_POINTS:
            return self.absorb(new)
        points = np.vstack([self.points, new.X])
        return self.empty(self.model, self.theta, new, points, self.method).absorb(self.data.plus(new))

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        chosen, parts = self.data.take(np.arange(len(self.data))[rows]), []
        for X, y in zip(self.chunks(chosen.X), self.chunks(chosen.y), strict=True):
            V, missed = self.project(X)
            diagonal = self.diagonal(X, missed)
            kept = np.maximum(1 - (self._doubt(V) ** 2).sum(axis=0) / diagonal, 1e-12)
            parts.append((y - (y - self.weights @ V) / kept, diagonal / kept + missed * (self.method == "vfe")))
        mean, variance = np.hstack(parts)
        return mean, variance

    def prior(self) -> "InducingPosterior":
        return self.empty(self.model, self.theta, self.data, self.points, self.method)


class InducingLikelihood:
    def __init__(self, model: Model, data: Data, points: Array, method: str) -> None:
        self.model, self.data, self.rows_used = model, data, len(data)
        self._points, self._is_vfe, self._method = points, method == "vfe", method

    def _prior(self, theta: Array) -> InducingPosterior:
        return InducingPosterior.empty(self.model, theta, self.data, self._points, self._method)

    def _solve(self, prior: InducingPosterior) -> tuple[Array, Array, Array, Array]:
        """V, λ, D and the factor of A."""
        V, missed = prior.project(self.data.X)
        diagonal = prior.diagonal(self.data.X, missed)
        return V, missed, diagonal, cholesky(np.eye(len(V)) + _times(V / diagonal, V.T), lower=True)

    def loss(self, theta: Array) -> float:
        try:
            V, missed, diagonal, factor = self._solve(self._prior(theta))
        except np.linalg.LinAlgError:
            return np.inf
        y = self.data.y
        weights = cho_solve((factor, True), V @ (y / diagonal))
        misfit = ((y - weights @ V) ** 2 + self._is_vfe * missed) @ (1 / diagonal) + weights @ weights
        return float(0.5 * (misfit + np.log(2 * np.pi * diagonal).sum()) + np.log(factor.diagonal()).sum())

    def losses(self, thetas: Array) -> Array:
        return np.array([self.loss(theta) for theta in thetas])

    def _kernel_values(self, theta: Array) -> tuple[Array, Array, Array, Array]:
        prior, X = self._prior(theta), self.data.X
        return prior.kernel.matrix(self._points, X), prior.among_points(), prior.kernel.diagonal(X), prior.noise(X)

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        """Exact in the linear algebra, which is the cost; the kernel's own derivatives are differences."""
        prior, y = self._prior(theta), self.data.y
        V, missed, diagonal, factor = self._solve(prior)
        solved = cho_solve((factor, True), V / diagonal)  # C⁻¹ = D⁻¹ − D⁻¹Vᵀ·solved
        alpha = (y - (solved @ y) @ V) / diagonal
        by_noise = 0.5 * ((1 - np.einsum("ij,ij->j", V, solved)) / diagonal - alpha**2)
        by_missed = 0.5 / diagonal if self._is_vfe else by_noise
        by_noise = by_noise - self._is_vfe * 0.5 * missed / diagonal**2
        P = solve_triangular(prior.factor, V, lower=True, trans=True)  # K_M⁻¹K_Mn
        at_points = P @ alpha
        by_cross = (
            solve_triangular(prior.factor, solved, lower=True, trans=True)
            - np.outer(at_points, alpha)
            - 2 * P * by_missed
        )
        sensitivities = by_cross, -0.5 * _times(by_cross, P.T), by_missed, by_noise
        gradient, pushed = np.zeros(len(theta)), np.zeros((len(theta), len(y)))
        for at in np.flatnonzero(self.model.space.lower < self.model.space.upper):
            step = _DIFFERENCE_STEP * (np.arange(len(theta)) == at)
            pairs = zip(self._kernel_values(theta + step), self._kernel_values(theta - step), strict=True)
            cross, among, _, noise = changes = [(ahead - behind) / (2 * _DIFFERENCE_STEP) for ahead, behind in pairs]
            gradient[at] = sum((weight * change).sum() for weight, change in zip(sensitivities, changes, strict=True))
            pushed[at] = at_points @ cross + (cross @ alpha - among @ at_points) @ P + noise * alpha
        curvature = 0.5 * ((pushed - (pushed @ solved.T) @ V) / diagonal) @ pushed.T
        return gradient, (curvature + curvature.T) / 2
