"""The one interface to what a model believes after seeing data, whatever the solver.

With C the covariance of the measurements y, and k that between them and a new point, a Gaussian process has the
posterior mean kᵀC⁻¹y and variance k(x, x) − kᵀC⁻¹k (Rasmussen and Williams 2006, section 2.2). Solvers differ in how
they come by these. A `Posterior` promises no more than moments, covariances and draws.

Shapes: "moments" are (2, points), the mean above the variance, or (1, points) for the mean alone. Their "gradients"
are (2, points, columns of X), or (1, …).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from scipy.linalg import blas, lapack

from gpfuse.arrays import Array
from gpfuse.data.dataset import ALL, Dataset, Points, Rows
from gpfuse.data.inputs import Domain
from gpfuse.errors import InputError
from gpfuse.intervals import UNBOUNDED, Support
from gpfuse.kernels.compiled import CompiledModel
from gpfuse.kernels.model import Model
from gpfuse.numerics.threads import across_cores, threads_for
from gpfuse.numerics.tiles import TILE_COLUMNS

# Cross-covariances are built this many numbers at a time, to stay in cache and bound the memory.
_CHUNK_NUMBERS, _LARGEST_CHUNK = 2**18, 2048
# As a share of an input's range: far above rounding, and far below any length scale that rows can resolve.
_DIFFERENCE_STEP = 1e-4
# Shares of the largest variance to add to a diagonal, until it covers the rounding error.
_ROOT_JITTERS = 10.0 ** np.arange(-10, 5, 1.5)


class Predictive(ABC):
    """A posterior at some points. It keeps what it has worked out, so that covariances with others are cheap."""

    moments: Array

    @abstractmethod
    def covariance(self, other: Any) -> Array:
        """Of the function, with another predictive of the same posterior."""

    def parent_weights(self) -> tuple[float, Array]:
        """For a linked source, how its parents' error e reaches these points: as share·e − weightsᵀ e(data)."""
        raise NotImplementedError("A linked source is solved exactly.")


class LinkDiagnostics(NamedTuple):
    source: int
    rho: Mapping[int, float]
    """The typical multiple of each parent."""
    parts: Mapping[tuple[str, int | None], float]


class Diagnostics(NamedTuple):
    """What a summary can say of a posterior beyond its predictions."""

    largest_inflation: float = 1.0
    """Of the standard deviation, by local variance calibration."""
    parts: Mapping[tuple[str, int | None], float] = {}
    """For one linked source: the probability that each part of the link, by name and parent, moves the mean."""
    links: Sequence[LinkDiagnostics] = ()
    """For several sources, from the cheapest up."""
    logarithmic_share: float = 0.0
    """The weight of the models that are of the output's logarithm."""


class Writer(Protocol):
    """Turns each kind of posterior into its record in a model file."""

    def exact(self, posterior: Any) -> Any: ...

    def inducing(self, posterior: Any) -> Any: ...

    def vecchia(self, posterior: Any) -> Any: ...

    def mixture(self, posterior: Any) -> Any: ...

    def calibrated(self, posterior: Any) -> Any: ...

    def recursive(self, posterior: Any) -> Any: ...

    def offset(self, posterior: Any) -> Any: ...

    def grouped(self, posterior: Any) -> Any: ...

    def transformed(self, posterior: Any) -> Any: ...


class Posterior(ABC):
    """Immutable: conditioning gives a new one. A subclass gives the abstract methods, and may speed up the others."""

    data: Dataset
    """Every row that it was given, in that order, even those that it ignores."""

    @property
    @abstractmethod
    def domain(self) -> Domain: ...

    @abstractmethod
    def at(self, points: Points) -> Predictive:
        """For a moderate number of points; `predict` takes any number."""

    @abstractmethod
    def noise(self, points: Points) -> Array:
        """The variance that a new measurement adds."""

    @abstractmethod
    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        """The mean and variance of these measurements of `data`, each given all the others."""

    @abstractmethod
    def with_data(self, data: Dataset) -> "Posterior":
        """The same hyperparameters on other rows."""

    def write(self, writer: Writer) -> Any:
        """Hand itself to the writer's method for its kind."""
        raise InputError(f"Model files have no record for a {type(self).__name__}, so it cannot be saved.")

    def condition(self, new: Dataset) -> "Posterior":
        """Take in new rows, with the hyperparameters as they are."""
        return self.with_data(self.data.plus(new))

    def prior(self) -> "Posterior":
        """The same hyperparameters with no data."""
        return self.with_data(self.data.emptied())

    @property
    def width(self) -> int:
        """About how many numbers it works on for each point that it is asked about."""
        return len(self.data)

    @property
    def chunk_size(self) -> int:
        """How many points it is best asked about at a time."""
        tiles = max(_CHUNK_NUMBERS // (TILE_COLUMNS * max(self.width, 1)), 1)
        return min(TILE_COLUMNS * tiles, _LARGEST_CHUNK)

    @property
    def support(self) -> Support:
        """No mean, interval or draw leaves it."""
        return UNBOUNDED

    @property
    def suits_threads(self) -> bool:
        """Whether chunks of points may go to several cores, and gain by it."""
        return False

    @property
    def components(self) -> tuple[Sequence["Posterior"], Array]:
        """The posteriors that it averages, and their weights. An acquisition is averaged over these too."""
        return (self,), np.ones(1)

    @property
    def has_fixed_covariances(self) -> bool:
        """Whether `covariance` alone says how a new row would change the covariances."""
        return True

    def uses_columns(self, columns: range) -> bool:
        """Whether predictions may depend on any of these columns of the features."""
        return True

    def diagnostics(self) -> Diagnostics:
        return Diagnostics()

    def moments(self, points: Points, with_variance: bool = True) -> Array:
        """A solver may have a shorter way to the mean alone."""
        return self.at(points).moments[: 1 + with_variance]

    def noisy_moments(self, points: Points) -> Array:
        """Those of a new measurement."""
        mean, variance = self.moments(points)
        return np.array([mean, variance + self.noise(points)])

    def gradients(self, points: Points, with_variance: bool = True) -> Array:
        """Of `moments`. By differences, unless a solver does better."""
        return self.differences(lambda moved: self.moments(moved, with_variance), points)

    def moments_and_gradients(self, points: Points) -> tuple[Array, Array]:
        return self.moments(points), self.gradients(points)

    def differences(self, function: Callable[[Points], Array], points: Points) -> Array:
        """The gradient of each row of a function's result, by central differences. A category gets zeros."""
        by_column = {}
        for each in self.domain.inputs:
            step = np.zeros(points.X.shape[1])
            step[each.column] = _DIFFERENCE_STEP * each.span
            ahead, behind = points.X + step, points.X - step
            change = function(points.changed(X=ahead)) - function(points.changed(X=behind))
            by_column[each.column] = change / (ahead - behind)[:, each.column]
        gradients = np.zeros((len(change), *points.X.shape))
        gradients[:, :, list(by_column)] = np.stack(list(by_column.values()), axis=-1)
        return gradients

    def covariance(self, A: Points, B: Points) -> Array:
        predictive = self.at(A)
        return predictive.covariance(predictive if B is A else self.at(B))

    def sample(self, points: Points, count: int, rng: np.random.Generator) -> Array:
        """(points, count) draws of the function."""
        with threads_for(max(self.width, len(points) // 2)):
            predictive = self.at(points)
            mean, variance = predictive.moments
            root = covariance_root(predictive.covariance(predictive), variance)
            return mean[:, None] + root.times(rng.standard_normal((len(points), count)))

    def predict(self, points: Points, noisy: bool = False) -> Array:
        """The moments at any number of points; with `noisy`, those of a new measurement."""
        return self._over_chunks(self.noisy_moments if noisy else self.moments, points)

    def predict_mean(self, points: Points) -> Array:
        return self._over_chunks(lambda chunk: self.moments(chunk, False), points)[0]

    def predict_gradients(self, points: Points, with_variance: bool) -> Array:
        return self._over_chunks(lambda chunk: self.gradients(chunk, with_variance), points)

    def chunks(self, count: int) -> Iterator[slice]:
        """Pieces of so many points, each of a size that suits this posterior."""
        size = self.chunk_size
        return (slice(start, start + size) for start in range(0, count, size))

    def _over_chunks(self, compute: Callable[[Points], Array], points: Points) -> Array:
        """The chunks' results side by side along their second axis."""
        if len(points.X) == 1:  # it needs no BLAS that has threads
            return compute(points)
        chunks = list(self.chunks(len(points)))
        if len(chunks) > 1 and self.suits_threads:
            # What is made at first use is made once. More points would wake BLAS's threads, which then spin.
            compute(points.take(slice(1)))
            return np.hstack(across_cores(lambda at, _: compute(points.take(chunks[at])), len(chunks), 1))
        with threads_for(self.width):
            if len(chunks) == 1:
                return compute(points)
            return np.hstack([compute(points.take(chunk)) for chunk in chunks])


class WrappedPosterior(Posterior):
    """One that changes another's answers in some way, and otherwise has its traits."""

    inner: Posterior

    @property
    def domain(self) -> Domain:
        return self.inner.domain

    @property
    def width(self) -> int:
        return self.inner.width

    @property
    def chunk_size(self) -> int:
        return self.inner.chunk_size

    @property
    def support(self) -> Support:
        return self.inner.support

    @property
    def suits_threads(self) -> bool:
        return self.inner.suits_threads

    @property
    def has_fixed_covariances(self) -> bool:
        return self.inner.has_fixed_covariances

    def diagnostics(self) -> Diagnostics:
        return self.inner.diagnostics()


class Likelihood(Protocol):
    """The loss −log p(y | θ) of one model on one set of rows, as a solver computes it."""

    data: Dataset
    rows_used: int
    """How many rows the loss sums over; an approximation may use a sample."""

    def loss(self, theta: Array) -> float:
        """Infinite where the covariance cannot be factorised."""

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        """The gradient, and a positive semi-definite approximation of the Hessian."""


class Approximation(ABC):
    """A solver for tables that are too large to solve exactly. Its `str` is what a summary calls it."""

    resolves_detail: ClassVar[bool] = False
    """Whether it can see detail that a subset of the rows cannot, so that rougher kernels deserve a new try."""

    @abstractmethod
    def likelihood(self, model: Model, theta: Array, data: Dataset) -> Likelihood:
        """A likelihood that is good for tuning near θ."""

    @abstractmethod
    def posterior(self, model: CompiledModel, theta: Array, data: Dataset) -> Posterior: ...


class Root(NamedTuple):
    """diag(scale)·L, where L is a Cholesky factor. Unlike a pivoted one, it moves smoothly with the points."""

    factor: Array
    scale: Array

    def times(self, columns: Array) -> Array:
        return self.scale[:, None] * blas.dtrmm(1.0, self.factor.T, columns.T, side=1).T

    def loadings(self, cross: Array) -> Array:
        """L⁻¹cross: how other points depend on the numbers that `times` takes."""
        return blas.dtrsm(1.0, self.factor.T, cross.T, side=1).T


def covariance_root(covariance: Array, variances: Array) -> Root:
    """The square root of a posterior covariance, which on close points is singular to rounding.

    The diagonal is raised until it can be factorised, and the scale restores each point's variance.
    """
    largest = variances.max() or 1e-280
    for jitter in _ROOT_JITTERS * largest:
        raised = covariance.copy()
        np.fill_diagonal(raised, variances + jitter)
        factor, failed = lapack.dpotrf(raised.T, overwrite_a=True, clean=False)
        if not failed:
            return Root(factor.T, np.sqrt(variances / (variances + jitter)))
    raise InputError("The covariance at these points is not positive; check that the kernel is a true covariance.")
