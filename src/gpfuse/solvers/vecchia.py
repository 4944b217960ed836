"""Scaled block Vecchia: every row leans only on its nearest neighbours (Katzfuss, Guinness and Lawrence 2022).

The likelihood is a product of conditionals, p(y) ≈ Π p(y of a block | y of its nearest earlier rows), with distance
in length scales. It suits rough or low-dimensional data, and but for finding neighbours its cost does not grow with
the table.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.data.dataset import ALL, Dataset, Points, Rows
from gpfuse.data.inputs import Domain
from gpfuse.errors import InputError
from gpfuse.kernels.compiled import NO_MATRIX, NO_TABLES, CompiledModel, Covariance
from gpfuse.kernels.model import Model
from gpfuse.numerics import likelihood
from gpfuse.numerics.local import local_weights
from gpfuse.numerics.threads import across_cores
from gpfuse.solvers.coordinates import Coordinates
from gpfuse.solvers.exact import jitter_for
from gpfuse.solvers.posterior import Approximation, Posterior, Predictive, Writer

# A covariance between many points is built this many numbers at a time, to bound the memory.
_BLOCK_NUMBERS = 2**22
# So many rows' conditionals pin a few dozen parameters down; more would only cost time.
_MOST_TUNING_ROWS = 6000


@dataclass(frozen=True)
class Vecchia(Approximation):
    """The solver that predicts each point from its nearest rows.

    Parameters
    ----------
    neighbours : int, default 100
        The rows that a prediction uses, and that each block is conditioned on in tuning.
    block : int, default 16
        The nearby rows that share one set of neighbours in tuning.

    Examples
    --------
    >>> from gpfuse import GP
    >>> gp = GP(solver=Vecchia(neighbours=40))
    """

    resolves_detail = True

    neighbours: int = 100
    block: int = 16

    def __post_init__(self) -> None:
        if min(self.neighbours, self.block) < 1:
            raise InputError("Vecchia needs at least one neighbour, and blocks of at least one row.")

    def __str__(self) -> str:
        return f"Vecchia with {self.neighbours} neighbours"

    def likelihood(self, model: Model, theta: Array, data: Dataset) -> "VecchiaLikelihood":
        return VecchiaLikelihood(model.compiled, theta, data, self)

    def posterior(self, model: CompiledModel, theta: Array, data: Dataset) -> "VecchiaPosterior":
        coordinates = Coordinates.of(Covariance(model, theta))
        return VecchiaPosterior(model, theta, data, coordinates, self.neighbours, jitter_for(self.neighbours))


def _tree(places: Array, leaf_size: int = 32) -> Any:
    from scipy.spatial import KDTree  # slow to import

    return KDTree(places, leafsize=leaf_size, compact_nodes=False)


def _conditioning_sets(places: Array, solver: Vecchia) -> list[tuple[Indices, Indices]]:
    """(neighbours, block) pairs. Blocks are runs of a k-d tree's order, shuffled; neighbours come earlier."""
    block_count = -(-len(places) // solver.block)
    ranks = np.random.default_rng(0).permutation(block_count)[np.arange(len(places)) // solver.block]
    order = _tree(places, solver.block).indices[np.argsort(ranks, kind="stable")].astype(np.int64)
    ends = np.cumsum(np.bincount(ranks))
    places = places[order] - places.mean(axis=0)
    half_norms = 0.5 * np.einsum("ij,ij->i", places, places)
    sets = []
    for rank in np.unique(np.linspace(0, block_count - 1, _MOST_TUNING_ROWS // solver.block + 1).astype(int)):
        start, end = ends[rank - 1] if rank else 0, ends[rank]
        nearest = np.arange(start)
        if start > solver.neighbours:
            distances = half_norms[:start] - places[:start] @ places[start:end].mean(axis=0)  # but for a constant
            nearest = np.argpartition(distances, solver.neighbours)[: solver.neighbours]
        sets.append((order[nearest], order[start:end]))
    return sets


class VecchiaLikelihood:
    """Σ exact(neighbours ∪ block) − exact(neighbours), over all blocks or an even sample of them.

    The neighbours are those at the θ it was made with.
    """

    def __init__(self, model: CompiledModel, theta: Array, data: Dataset, solver: Vecchia) -> None:
        if model.tables:
            raise InputError("The Vecchia solver cannot run a custom kernel or ARMA noise; use the exact solver.")
        sets = _conditioning_sets(Coordinates.of(Covariance(model, theta))(data.X), solver)
        self.data, self.rows_used = data, sum(len(block) for _, block in sets)
        self._layout, self._jitter = model.layout, jitter_for(solver.neighbours + solver.block)
        self._pieces = [(1.0, data.take(np.r_[near, block])) for near, block in sets]
        self._pieces += [(-1.0, data.take(near)) for near, _ in sets if len(near)]
        self._noise = [model.noise_table(piece) for _, piece in self._pieces]

    def _total(self, theta: Array, with_derivatives: bool) -> Array:
        """The loss, the gradient and the curvature, as the rows of one array."""

        def work(start: int, end: int) -> Array:
            total = np.zeros((2 + len(theta), len(theta)))
            for (sign, piece), noise in zip(self._pieces[start:end], self._noise[start:end], strict=True):
                rows = len(piece.y)
                shared = noise, NO_TABLES, self._jitter, np.empty((rows, rows)), np.zeros(rows)
                [loss] = likelihood.losses(self._layout, theta[None], piece.X, piece.y, *shared)
                total[0, 0] += sign * loss if loss < np.inf else loss
                if with_derivatives:
                    derivatives = likelihood.loss_derivatives(self._layout, theta, piece.X, *shared, NO_MATRIX)
                    total[1:] += sign * np.vstack(derivatives)
            return total

        return np.sum(across_cores(work, len(self._pieces)), axis=0)

    def loss(self, theta: Array) -> float:
        return float(self._total(theta, False)[0, 0])

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        total = self._total(theta, True)
        values, vectors = np.linalg.eigh(total[2:])  # a difference of informations need not be positive
        return total[1], (vectors * np.abs(values)) @ vectors.T


@dataclass(frozen=True, eq=False)
class VecchiaPosterior(Posterior):
    """Each point is predicted from its own neighbours, whatever else is asked."""

    model: CompiledModel
    theta: Array
    data: Dataset
    coordinates: Coordinates
    neighbours: int
    jitter: float
    variance_floor: float = 0.1
    """As for the exact solver."""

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
        for chunk in self.chunks(len(self.data)):
            noise[likelihood.KNOWN, chunk] = self.noise(self.data.take(chunk))
        return _tree(self.coordinates(self.data.X)), noise

    def with_neighbours(self, count: int) -> "VecchiaPosterior":
        other = replace(self, neighbours=count, jitter=jitter_for(count))
        vars(other)["_index"] = self._index  # the tree of a large table takes seconds to build
        return other

    def _nearest(self, points: Points, count: int) -> Indices:
        if not count:
            return np.empty((len(points), 0), dtype=np.int64)
        tree, places = self._index[0], self.coordinates(points.X)
        found = across_cores(lambda start, end: tree.query(places[start:end], count)[1], len(places))
        return np.concatenate(found).reshape(len(places), count).astype(np.int64)

    def weights(self, points: Points, near: Indices) -> tuple[Array, Array]:
        """C⁻¹k over each point's neighbours, and the variance kᵀC⁻¹k that they explain."""
        X, weights, explained = points.X, np.empty(near.shape), np.zeros(len(points))
        if near.size:
            shared = self.kernel.layout, self.theta, self.data.X, self._index[1], self.jitter
            across_cores(lambda a, b: local_weights(*shared, X[a:b], near[a:b], weights[a:b], explained[a:b]), len(X))
        if np.isnan(explained).any():
            raise InputError("The covariance of a point's neighbours is not positive definite; allow some noise.")
        return weights, explained

    def at(self, points: Points) -> "VecchiaPredictive":
        return VecchiaPredictive(self, points, self._nearest(points, self.width))

    def gradients(self, points: Points, with_variance: bool = True) -> Array:
        near = self._nearest(points, self.width)  # held fixed, since a change of neighbours is a small jump
        return self.differences(lambda moved: VecchiaPredictive(self, moved, near).moments[: 1 + with_variance], points)

    def noise(self, points: Points) -> Array:
        return self.kernel.noise(points)

    def noise_and_jitter(self, points: Points) -> Array:
        return self.noise(points) + self.jitter * self.kernel.diagonal(points)

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        wanted, count = np.arange(len(self.data))[rows], min(self.neighbours + 1, len(self.data))
        parts = []
        for chunk in self.chunks(len(wanted)):
            points = self.data.take(wanted[chunk])
            near = self._nearest(points, count)
            itself_last = np.argsort(near == wanted[chunk, None], axis=1, kind="stable")
            others = np.take_along_axis(near, itself_last, axis=1)[:, :-1].copy()
            mean, variance = VecchiaPredictive(self, points, others).moments
            parts.append((mean, variance + self.noise_and_jitter(points)))
        mean, variance = np.hstack(parts)
        return mean, variance

    def with_data(self, data: Dataset) -> "VecchiaPosterior":
        return replace(self, data=data)

    def write(self, writer: Writer) -> Any:
        return writer.vecchia(self)


class VecchiaPredictive(Predictive):
    def __init__(self, posterior: VecchiaPosterior, points: Points, near: Indices) -> None:
        self._posterior, self._X, self._near = posterior, points.X, near
        self._weights, explained = posterior.weights(points, near)
        prior = posterior.kernel.diagonal(points)
        mean = np.einsum("ij,ij->i", self._weights, posterior.data.y[near])
        floor = posterior.variance_floor * posterior.jitter * prior
        self.moments = np.array([mean, np.maximum(prior - explained, floor)])

    @cached_property
    def _errors(self) -> tuple[Indices, Points, Any]:
        """The rows that these predictions use; the points and those rows; each error f(x) − wᵀy as weights on them."""
        from scipy.sparse import csr_array

        count = len(self._X)
        rows, places = np.unique(self._near, return_inverse=True)
        columns = np.c_[np.arange(count), count + places.reshape(self._near.shape)]
        values, starts = np.c_[np.ones(count), -self._weights], np.arange(count + 1) * columns.shape[1]
        weights = csr_array((values.ravel(), columns.ravel(), starts), (count, count + len(rows))).tocsc()
        return rows, Points.at(np.vstack([self._X, self._posterior.data.X[rows]])), weights

    def covariance(self, other: "VecchiaPredictive") -> Array:
        """The exact covariance of these predictions' errors, so it is positive and agrees with `moments`."""
        posterior = self._posterior
        rows_a, points_a, left = self._errors
        rows_b, points_b, right = other._errors
        size, out = 1 + _BLOCK_NUMBERS // len(points_a), np.zeros((len(self._X), len(other._X)))
        for start in range(0, len(points_b), size):
            block = slice(start, start + size)
            out += (left @ posterior.kernel.matrix(points_a, points_b.take(block))) @ right[:, block].T
        shared, in_a, in_b = np.intersect1d(rows_a, rows_b, return_indices=True)
        noise = posterior.noise_and_jitter(posterior.data.take(shared))
        return out + ((left[:, len(self._X) + in_a] * noise) @ right[:, len(other._X) + in_b].T).toarray()
