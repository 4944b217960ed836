"""What a source inherits from the fitted sources below it: their means as inputs, and their doubt as a kernel."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import eigvalsh

from gpfuse.arrays import Array
from gpfuse.fidelity.memo import memoised
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels.base import Leaf
from gpfuse.kernels.builder import Builder, Factor
from gpfuse.kernels.domain import SOURCE, Input, at_source, point_keys

_DIFFERENCE_STEP = 0.01
_MOST_REPAIRED_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Inheritance:
    """The parents' means mⱼ, and the error Σⱼ ρⱼ (fⱼ − mⱼ) of using them in place of the true values.

    Each ρⱼ is independent, with mean `links[j]` and variance `link_variances[j]`.
    """

    below: Posterior
    parents: tuple[int, ...]
    moved: tuple[Input, ...]
    """The inputs along which the cheapest source's slope is inherited too."""
    shares_scatter: bool
    """What looks like noise in a simulator is often the effect of inputs that the table lacks. It then
    recurs in the accurate run at the same point, so the last parent's residual there is inherited too."""
    links: Array
    link_variances: Array

    def augment(self, X: Array) -> Array:
        """X with a column for each parent's mean, one for each slope, and two for the scatter."""
        if not len(X):
            return np.empty((0, X.shape[1] + len(self.parents) + len(self.moved) + 2 * self.shares_scatter))
        return np.hstack([X, self._inherited(X)])

    @memoised
    def _inherited(self, X: Array) -> Array:
        means = [self.below.predict_mean(at_source(X, parent)) for parent in self.parents]
        columns = [*means, self.differences(X)]
        if self.shares_scatter:  # the residual where the parent was run, and elsewhere its likely size
            residual = self.observed_at(X) - means[-1]
            size = np.sqrt(self.below.noise(at_source(X, self.parents[-1])))
            columns += [np.nan_to_num(residual), np.isnan(residual) * size]
        return np.column_stack(columns)

    @cached_property
    def _observed(self) -> tuple[np.ndarray, Array]:
        data = self.below.data
        data = data.take(data.X[:, SOURCE] == self.parents[-1])
        points, which = np.unique(point_keys(data.X), return_inverse=True)
        return points, np.bincount(which, data.y) / np.bincount(which)

    def observed_at(self, X: Array) -> Array:
        """The last parent's output at these very points; NaN where it was not run."""
        (points, values), keys = self._observed, point_keys(X)
        if not len(points):
            return np.full(len(X), np.nan)
        at = np.minimum(np.searchsorted(points, keys), len(points) - 1)
        return np.where(points[at] == keys, values[at], np.nan)

    def differences(self, X: Array) -> Array:
        """Central differences over a visible step, which stay meaningful where the cheap source is rough."""
        if not self.moved:
            return np.empty((len(X), 0))
        steps = np.zeros((2, len(self.moved), 1, X.shape[1]))
        for position, each in enumerate(self.moved):
            steps[:, position, 0, each.column] = _DIFFERENCE_STEP * each.span * np.array([1, -1])
        means = self.below.predict_mean((at_source(X, 0) + steps).reshape(-1, X.shape[1]))
        ahead, behind = means.reshape(2, len(self.moved), len(X))
        return (ahead - behind).T

    def _at_parents(self, X: Array) -> list[Array]:
        return [at_source(X[:, : self.below.data.X.shape[1]], parent) for parent in self.parents]

    @cached_property
    def _second_moments(self) -> Array:
        return np.outer(self.links, self.links) + np.diag(self.link_variances)

    @cached_property
    def _recent(self) -> deque[tuple[Any, Any, Array]]:
        return deque(maxlen=6)

    def _remembered(self, A: Array, B: Array | None, compute: Callable[[], Array]) -> Array:
        """Every member of a mixture asks in turn about the very same arrays."""
        for left, right, result in tuple(self._recent):
            if left is A and right is B:
                return result
        self._recent.append((A, B, result := compute()))
        return result

    @memoised
    def _between(self, A: Array, B: Array) -> Array:
        lefts = self._at_parents(A)
        blocks = [[self.below.covariance(a, b) for b in (lefts if B is A else self._at_parents(B))] for a in lefts]
        return np.tensordot(self._second_moments, np.array(blocks), 2)

    def covariance(self, A: Array, B: Array, theta: Array | None = None) -> Array:
        def compute() -> Array:
            matrix = self._between(A, B).copy()
            if B is A and len(A) <= _MOST_REPAIRED_ROWS:  # near exact data it is all rounding error, of either sign
                matrix[np.diag_indices(len(A))] -= 2 * min(eigvalsh(matrix, subset_by_index=(0, 0))[0], 0.0)
            return matrix

        return self._remembered(A, B, compute)

    def variance(self, X: Array) -> Array:
        def compute() -> Array:
            if len(self.parents) == 1:
                return self._second_moments[0, 0] * self.below.moments(self._at_parents(X)[0])[1]
            blocks = np.split(X, range(96, len(X), 96))
            return np.concatenate([np.diag(self._between(block, block)) for block in blocks])

        return self._remembered(X, None, compute)

    def covariance_with(self, A: Array, lower_rows: Array) -> Array:
        """Between this error at A and the lower sources' values."""
        return np.tensordot(self.links, [self.below.covariance(rows, lower_rows) for rows in self._at_parents(A)], 1)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Carried(Leaf):
    """Its variance rescales the inherited error, since ρ and the lower error bars are both only estimates."""

    inheritance: Inheritance

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        return (builder.table(self.inheritance.covariance, 0, self.inheritance.variance),)

    def __repr__(self) -> str:
        return "Carried()"
