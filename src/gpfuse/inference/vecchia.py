"""Scaled block Vecchia: every row leans only on its nearest neighbours, with distance in length scales.

It suits rough or low-dimensional data, and its cost does not grow with the table but for finding neighbours.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.errors import InputError
from gpfuse.inference.coordinates import scaled_coordinates
from gpfuse.inference.covariance import NO_MATRIX, NO_TABLES, Covariance
from gpfuse.inference.likelihood import jitter_for
from gpfuse.inference.model import Data, Model
from gpfuse.inference.posterior import ALL, Posterior, Rows, Site
from gpfuse.kernels.domain import Domain
from gpfuse.numerics import likelihood
from gpfuse.numerics.local import local_weights
from gpfuse.numerics.threads import across_cores

_BLOCK_NUMBERS = 2**22
# So many rows' conditionals pin a few dozen parameters down; more would only cost time.
_MOST_TUNING_ROWS = 6000


@dataclass(frozen=True)
class Vecchia:
    """A prediction uses this many `neighbours`; in tuning, so does each `block` of nearby rows."""

    neighbours: int = 100
    block: int = 16

    def __post_init__(self) -> None:
        if min(self.neighbours, self.block) < 1:
            raise InputError("Vecchia needs at least one neighbour, and blocks of at least one row.")

    def __str__(self) -> str:
        return f"Vecchia with {self.neighbours} neighbours"

    def likelihood(self, model: Model, data: Data, theta: Array) -> "VecchiaLikelihood":
        return VecchiaLikelihood(model, data, theta, self)

    def posterior(self, model: Model, theta: Array, data: Data) -> "VecchiaPosterior":
        return VecchiaPosterior(model, theta, data, self.neighbours)


def _tree(points: Array, leaf_size: int = 32) -> Any:
    from scipy.spatial import KDTree

    return KDTree(points, leafsize=leaf_size, compact_nodes=False)


def _conditioning_sets(points: Array, solver: Vecchia) -> list[tuple[Indices, Indices]]:
    """(neighbours, block) pairs. Blocks are runs of a k-d tree's order, shuffled; neighbours come earlier."""
    in_tree_order, count = _tree(points, solver.block).indices, -(-len(points) // solver.block)
    ranks = np.random.default_rng(0).permutation(count)[np.arange(len(points)) // solver.block]
    order = in_tree_order[np.argsort(ranks, kind="stable")].astype(np.int64)
    ends = np.cumsum(np.bincount(ranks))
    points = points[order] - points.mean(axis=0)
    half_norms, sets = 0.5 * np.einsum("ij,ij->i", points, points), []
    for rank in np.unique(np.linspace(0, count - 1, _MOST_TUNING_ROWS // solver.block + 1).astype(int)):
        start, end = ends[rank - 1] if rank else 0, ends[rank]
        distances = half_norms[:start] - points[:start] @ points[start:end].mean(axis=0)
        nearest = (
            np.argpartition(distances, solver.neighbours)[: solver.neighbours]
            if start > solver.neighbours
            else np.arange(start)
        )
        sets.append((order[nearest], order[start:end]))
    return sets


class VecchiaLikelihood:
    """Σ exact(neighbours ∪ block) − exact(neighbours), over all blocks or an even sample of them.

    The neighbours are those at the θ it was made with.
    """

    def __init__(self, model: Model, data: Data, theta: Array, solver: Vecchia) -> None:
        if model.blueprint.tables:
            raise InputError("The Vecchia solver cannot run a custom kernel or ARMA noise; use the exact solver.")
        self.model, self.data = model, data
        sets = _conditioning_sets(scaled_coordinates(Covariance(model, theta), data.X), solver)
        self.rows_used = sum(len(block) for _, block in sets)
        self._jitter = jitter_for(solver.neighbours + solver.block)
        self._pieces = [(1.0, data.take(np.r_[near, block])) for near, block in sets]
        self._pieces += [(-1.0, data.take(near)) for near, _ in sets if len(near)]
        self._noise = [model.noise_table(piece.X) for _, piece in self._pieces]

    def _total(self, theta: Array, with_derivatives: bool) -> Array:
        """The loss, the gradient and the curvature, as the rows of one array."""
        layout, thetas = self.model.blueprint.layout, theta[None]

        def work(start: int, end: int) -> Array:
            total = np.zeros((2 + len(theta), len(theta)))
            for (sign, piece), noise in zip(self._pieces[start:end], self._noise[start:end], strict=True):
                shared = noise, NO_TABLES, self._jitter, np.empty((len(piece), len(piece))), np.zeros(len(piece))
                loss = likelihood.losses(layout, thetas, piece.X, piece.y, *shared)[0]
                total[0, 0] += sign * loss if loss < np.inf else loss
                if with_derivatives:
                    total[1:] += sign * np.vstack(
                        likelihood.loss_derivatives(layout, theta, piece.X, *shared, NO_MATRIX)
                    )
            return total

        return np.sum(across_cores(work, len(self._pieces)), axis=0)

    def loss(self, theta: Array) -> float:
        return float(self._total(theta, False)[0, 0])

    def losses(self, thetas: Array) -> Array:
        return np.array([self.loss(theta) for theta in thetas])

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        total = self._total(theta, True)
        values, vectors = np.linalg.eigh(total[2:])  # a difference of informations need not be positive
        return total[1], (vectors * np.abs(values)) @ vectors.T


@dataclass(frozen=True, eq=False)
class VecchiaPosterior(Posterior):
    """Each point is predicted from its own neighbours, whatever else is asked."""

    model: Model
    theta: Array
    data: Data
    neighbours: int

    def __post_init__(self) -> None:
        self.model.require_shapes(self.theta, self.data)

    @property
    def domain(self) -> Domain:
        return self.model.domain

    @property
    def width(self) -> int:
        return min(self.neighbours, len(self.data))

    @cached_property
    def kernel(self) -> Covariance:
        return Covariance(self.model, self.theta)

    @cached_property
    def _index(self) -> tuple[Any, Array]:
        """The tree, and each row's noise as a table of known variances."""
        noise = np.zeros((likelihood.FIRST_BASIS, len(self.data)))
        noise[likelihood.KNOWN] = np.concatenate([self.noise(chunk) for chunk in self.chunks(self.data.X)])
        return _tree(scaled_coordinates(self.kernel, self.data.X)), noise

    def with_neighbours(self, count: int) -> "VecchiaPosterior":
        other = replace(self, neighbours=count)
        other.__dict__["_index"] = self._index
        return other

    def _nearest(self, X: Array, count: int) -> Indices:
        if not count:
            return np.empty((len(X), 0), dtype=np.int64)
        tree, points = self._index[0], scaled_coordinates(self.kernel, X)
        found = across_cores(lambda start, end: tree.query(points[start:end], count)[1], len(X))
        return np.concatenate(found).reshape(len(X), count).astype(np.int64)

    def weights(self, X: Array, near: Indices) -> tuple[Array, Array]:
        weights, explained = np.empty(near.shape), np.zeros(len(X))
        if near.size:
            shared = self.kernel.layout, self.theta, self.data.X, self._index[1], jitter_for(self.neighbours)
            across_cores(lambda a, b: local_weights(*shared, X[a:b], near[a:b], weights[a:b], explained[a:b]), len(X))
        if np.isnan(explained).any():
            raise InputError("The covariance of a point's neighbours is not positive definite; allow some noise.")
        return weights, explained

    def at(self, X: Array) -> "VecchiaSite":
        return VecchiaSite(self, X, self._nearest(X, self.width))

    def slopes(self, X: Array, with_variance: bool = True) -> Array:
        near = self._nearest(X, self.width)  # held fixed, since a change of neighbours is a small jump
        return self._differences(lambda moved: VecchiaSite(self, moved, near).moments[: 1 + with_variance], X)

    def measurement_excess(self, X: Array) -> Array:
        """The noise and the jitter."""
        return self.noise(X) + jitter_for(self.neighbours) * self.kernel.diagonal(X)

    def noise(self, X: Array) -> Array:
        return self.kernel.noise(X)

    def condition(self, new: Data) -> "VecchiaPosterior":
        return replace(self, data=self.data.plus(new))

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        parts, count = [], min(self.neighbours + 1, len(self.data))
        for chunk in self.chunks(np.arange(len(self.data))[rows]):
            X = self.data.X[chunk]
            near = self._nearest(X, count)
            others = np.take_along_axis(near, np.argsort(near == chunk[:, None], axis=1, kind="stable"), axis=1)
            mean, variance = VecchiaSite(self, X, others[:, :-1].copy()).moments
            parts.append((mean, variance + self.measurement_excess(X)))
        mean, variance = np.hstack(parts)
        return mean, variance

    def prior(self) -> "VecchiaPosterior":
        return replace(self, data=self.data.take(np.arange(0)))


class VecchiaSite(Site):
    def __init__(self, posterior: VecchiaPosterior, X: Array, near: Indices) -> None:
        self._posterior, self._X, self._near = posterior, X, near
        (self._weights, explained), prior = posterior.weights(X, near), posterior.kernel.diagonal(X)
        mean = np.einsum("ij,ij->i", self._weights, posterior.data.y[near])
        self.moments = np.array([mean, np.maximum(prior - explained, 1e-13 * prior)])

    @cached_property
    def _errors(self) -> tuple[Indices, Array, Any]:
        """The rows that these predictions use; X and those rows; and each error f(x) − wᵀy as weights on them."""
        from scipy.sparse import csr_array

        count, (rows, places) = len(self._X), np.unique(self._near, return_inverse=True)
        columns = np.c_[np.arange(count), count + places.reshape(self._near.shape)]
        values, starts = np.c_[np.ones(count), -self._weights], np.arange(count + 1) * columns.shape[1]
        weights = csr_array((values.ravel(), columns.ravel(), starts), (count, count + len(rows))).tocsc()
        return rows, np.vstack([self._X, self._posterior.data.X[rows]]), weights

    def covariance(self, other: "VecchiaSite") -> Array:
        """The exact covariance of these predictions' errors, so it is positive and agrees with `moments`."""
        posterior, (rows_a, points_a, left), (rows_b, points_b, right) = self._posterior, self._errors, other._errors
        size, out = 1 + _BLOCK_NUMBERS // len(points_a), np.zeros((len(self._X), len(other._X)))
        for start in range(0, len(points_b), size):
            block = posterior.kernel.matrix(points_a, points_b[start : start + size])
            out += (left @ block) @ right[:, start : start + size].T
        shared, in_a, in_b = np.intersect1d(rows_a, rows_b, return_indices=True)
        noise = posterior.measurement_excess(posterior.data.X[shared])
        return out + ((left[:, len(self._X) + in_a] * noise) @ right[:, len(other._X) + in_b].T).toarray()
