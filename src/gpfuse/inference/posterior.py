"""The one interface to what a model believes after seeing data, whatever the solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from scipy.linalg import lapack

from gpfuse.arrays import Array, Indices
from gpfuse.inference.model import Data
from gpfuse.kernels.domain import FIRST_INPUT, Domain
from gpfuse.numerics.threads import threads_for

# Cross-covariances are built this many numbers at a time, to stay in cache and bound the memory.
_CHUNK_NUMBERS = 2**20
_LARGEST_CHUNK = 4096

Rows = Indices | slice
ALL = slice(None)
Result = TypeVar("Result")


class Posterior(ABC):
    """Immutable: conditioning gives a new one. X is as `kernels.domain` describes."""

    data: Data

    @property
    @abstractmethod
    def domain(self) -> Domain: ...

    @property
    def width(self) -> int:
        """About how many numbers it holds for each row that it is asked about."""
        return len(self.data)

    @abstractmethod
    def mean(self, X: Array) -> Array:
        """The function's mean at a moderate number of rows; `predict` takes any number."""

    @abstractmethod
    def moments(self, X: Array) -> tuple[Array, Array]:
        """The function's mean and variance at a moderate number of rows."""

    @abstractmethod
    def covariance(self, A: Array, B: Array) -> Array: ...

    @abstractmethod
    def noise(self, X: Array) -> Array:
        """The variance that a new measurement adds."""

    @abstractmethod
    def condition(self, new: Data) -> "Posterior":
        """Take in new rows, with the hyperparameters as they are."""

    @abstractmethod
    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        """The mean and variance of these measurements, each given all the others."""

    @abstractmethod
    def prior(self) -> "Posterior":
        """The same hyperparameters with no data."""

    def slopes(self, X: Array) -> tuple[Array, Array]:
        """The gradients of mean and variance, shaped like X. By differences, unless a solver does better."""
        return self._differences(self.moments, X)

    def moments_and_slopes(self, X: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        return self.moments(X), self.slopes(X)

    def _differences(self, moments: Callable[[Array], tuple[Array, Array]], X: Array) -> tuple[Array, Array]:
        slopes = np.zeros((2, *X.shape))
        for each in self.domain.inputs:
            step = np.zeros(X.shape[1])
            step[each.column] = 1e-4 * each.span
            ahead, behind = X + step, X - step
            change = np.subtract(moments(ahead), moments(behind))
            slopes[:, :, each.column] = change / (ahead - behind)[:, each.column]
        return slopes[0], slopes[1]

    def sample(self, X: Array, count: int, rng: np.random.Generator) -> Array:
        """(rows, count) draws of the function."""
        # With pivoting, because a smooth kernel on close points is singular to rounding.
        covariance = self.covariance(X, X)
        variances = np.maximum(covariance.diagonal(), 0)
        factor, pivots, rank, _ = lapack.dpstrf(covariance, lower=True, tol=1e-12 * variances.max())
        factor, variances = np.tril(factor[:, :rank]), variances[pivots - 1]
        # Once only rounding error is left, the columns explain more variance than there is.
        excess = (np.cumsum(factor**2, axis=1) - 1.01 * variances[:, None]).max(axis=0)
        factor = factor[:, excess <= 1e-9 * variances.max()]
        rest = np.sqrt(np.maximum(variances - np.einsum("ij,ij->i", factor, factor), 0))
        normals, draws = rng.standard_normal((2, len(X), count)), np.empty((len(X), count))
        draws[pivots - 1] = factor @ normals[0, : factor.shape[1]] + rest[:, None] * normals[1]
        return self.mean(X)[:, None] + draws

    def chunk_rows(self, numbers_per_entry: int = 1) -> int:
        size = _CHUNK_NUMBERS // (numbers_per_entry * max(self.width, 1))
        return min(max(size, 256 // numbers_per_entry, 1), _LARGEST_CHUNK)

    def chunks(self, X: np.ndarray, numbers_per_entry: int = 1) -> Iterator[np.ndarray]:
        size = self.chunk_rows(numbers_per_entry)
        return (X[start : start + size] for start in range(0, len(X), size))

    def over_chunks(self, compute: Callable[[Array], Result], X: Array) -> list[Result]:
        with threads_for(self.width):
            return [compute(chunk) for chunk in self.chunks(X)]

    def predict_mean(self, X: Array) -> Array:
        return np.concatenate(self.over_chunks(self.mean, X))

    def predict(self, X: Array, noisy: bool = False) -> tuple[Array, Array]:
        """Mean and variance at any number of rows."""

        def compute(chunk: Array) -> tuple[Array, Array]:
            mean, variance = self.moments(chunk)
            return mean, variance + self.noise(chunk) if noisy else variance

        means, variances = zip(*self.over_chunks(compute, X), strict=True)
        return np.concatenate(means), np.concatenate(variances)

    def predict_slopes(self, X: Array) -> tuple[Array, Array]:
        with threads_for(self.width):
            parts = [self.slopes(chunk) for chunk in self.chunks(X, X.shape[1] - FIRST_INPUT)]
        return np.vstack([part[0] for part in parts]), np.vstack([part[1] for part in parts])
