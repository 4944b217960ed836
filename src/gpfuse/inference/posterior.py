"""The one interface to what a model believes after seeing data, whatever the solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.inference.model import Data
from gpfuse.inference.roots import covariance_root
from gpfuse.kernels.domain import Domain
from gpfuse.numerics.threads import across_cores, threads_for
from gpfuse.numerics.tiles import TILE_COLUMNS

# Cross-covariances are built this many numbers at a time, to stay in cache and bound the memory.
_CHUNK_NUMBERS = 2**18
_LARGEST_CHUNK = 2048

Rows = Indices | slice
ALL = slice(None)


class Site(ABC):
    """A posterior at some rows. It keeps what it has worked out, so that covariances with other sites are cheap."""

    moments: Array
    """The function's mean, and below it the variance."""

    @abstractmethod
    def covariance(self, other: Any) -> Array:
        """With another site of the same posterior."""


class Posterior(ABC):
    """Immutable: conditioning gives a new one. X is as `kernels.domain` describes."""

    data: Data

    @property
    @abstractmethod
    def domain(self) -> Domain: ...

    @property
    def width(self) -> int:
        """About how many numbers it works on at a time, for each row that it is asked about."""
        return len(self.data)

    @property
    def suits_threads(self) -> bool:
        """Whether chunks may go to several cores. Not so with a user's function, which may not be safe."""
        return False

    @abstractmethod
    def at(self, X: Array) -> Site:
        """For a moderate number of rows; `predict` takes any number."""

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

    def moments(self, X: Array, with_variance: bool = True) -> Array:
        """The mean as one row, and the variance as a second. A solver may have a shorter way to the mean alone."""
        return self.at(X).moments[: 1 + with_variance]

    def slopes(self, X: Array, with_variance: bool = True) -> Array:
        """The gradients of `moments`, each shaped like X. By differences, unless a solver does better."""
        return self._differences(lambda moved: self.moments(moved, with_variance), X)

    def moments_and_slopes(self, X: Array) -> tuple[Array, Array]:
        return self.moments(X), self.slopes(X)

    def _differences(self, moments: Callable[[Array], Array], X: Array) -> Array:
        slopes = None
        for each in self.domain.inputs:
            step = np.zeros(X.shape[1])
            step[each.column] = 1e-4 * each.span
            ahead, behind = X + step, X - step
            change = moments(ahead) - moments(behind)
            slopes = np.zeros((len(change), *X.shape)) if slopes is None else slopes
            slopes[:, :, each.column] = change / (ahead - behind)[:, each.column]
        assert slopes is not None
        return slopes

    def covariance(self, A: Array, B: Array) -> Array:
        site = self.at(A)
        return site.covariance(site if B is A else self.at(B))

    def sample(self, X: Array, count: int, rng: np.random.Generator) -> Array:
        """(rows, count) draws of the function."""
        with threads_for(max(self.width, len(X) // 2)):
            site = self.at(X)
            root = covariance_root(site.covariance(site), site.moments[1])
            return site.moments[0][:, None] + root.times(rng.standard_normal((len(X), count)))

    def chunks(self, X: np.ndarray) -> Iterator[np.ndarray]:
        size = min(TILE_COLUMNS * max(_CHUNK_NUMBERS // (TILE_COLUMNS * max(self.width, 1)), 1), _LARGEST_CHUNK)
        return (X[start : start + size] for start in range(0, len(X), size))

    def _over_chunks(self, compute: Callable[[Array], Array], X: Array) -> Array:
        """The results side by side along their second axis."""
        if len(X) == 1:  # it needs no BLAS that has threads
            return compute(X)
        chunks = list(self.chunks(X))
        if len(chunks) > 1 and self.suits_threads:
            # What is made at first use is made once. More rows would wake BLAS's threads, which then spin.
            compute(X[:1])
            return np.hstack(across_cores(lambda start, _: compute(chunks[start]), len(chunks), 1))
        with threads_for(self.width):
            return np.hstack([compute(chunk) for chunk in chunks])

    def predict_mean(self, X: Array) -> Array:
        return self._over_chunks(lambda chunk: self.moments(chunk, False), X)[0]

    def predict(self, X: Array, noisy: bool = False) -> Array:
        """The mean and the variance, as two rows."""

        def with_noise(chunk: Array) -> Array:
            mean, variance = self.moments(chunk)
            return np.array([mean, variance + self.noise(chunk)])

        return self._over_chunks(with_noise if noisy else self.moments, X)

    def predict_slopes(self, X: Array, with_variance: bool) -> Array:
        return self._over_chunks(lambda chunk: self.slopes(chunk, with_variance), X)
