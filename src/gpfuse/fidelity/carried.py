"""What a source inherits from the fitted sources below it: their means as inputs, and their doubt as a kernel."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigvalsh

from gpfuse.arrays import Array
from gpfuse.fidelity.pairing import RunsByPoint
from gpfuse.fidelity.tower import Tower
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels.base import Leaf
from gpfuse.kernels.builder import Builder, Factor
from gpfuse.kernels.domain import Input, at_source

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

    @cached_property
    def weighted_parents(self) -> list[tuple[int, float]]:
        return list(zip(self.parents, self.links.tolist(), strict=True))

    @cached_property
    def pairs(self) -> list[tuple[int, int, float]]:
        """Two parents, and the expected product of their ρ."""
        products = np.outer(self.links, self.links) + np.diag(self.link_variances)
        return [(self.parents[j], self.parents[k], float(product)) for (j, k), product in np.ndenumerate(products)]

    def augment(self, X: Array) -> Array:
        """X with a column for each parent's mean, one for each slope, and two for the scatter."""
        return self.augmented(Tower(self.below, X), X) if len(X) else self.padded(X)

    def padded(self, X: Array) -> Array:
        """With zeros in those columns."""
        return np.hstack([X, np.zeros((len(X), len(self.parents) + len(self.moved) + 2 * self.shares_scatter))])

    @cached_property
    def slope_columns(self) -> range:
        first = self.below.data.X.shape[1] + len(self.parents)
        return range(first, first + len(self.moved))

    def augmented(self, tower: Tower, X: Array, with_slopes: bool = True) -> Array:
        """As `augment`, from a tower at X."""
        out, slopes = self.padded(X), self.slope_columns
        for column, parent in enumerate(self.parents, start=X.shape[1]):
            out[:, column] = mean = tower.site(parent).moments[0]
        if with_slopes and slopes:
            out[:, slopes] = self.differences(tower)
        if self.shares_scatter:  # the residual where the parent was run, and elsewhere its likely size
            residual = self.last_parents_runs.outputs_at(X) - mean
            size = np.sqrt(self.below.noise(at_source(X, self.parents[-1])))
            out[:, -2], out[:, -1] = np.nan_to_num(residual), np.isnan(residual) * size
        return out

    @cached_property
    def last_parents_runs(self) -> RunsByPoint:
        return RunsByPoint(self.below.data, self.parents[-1])

    def differences(self, tower: Tower) -> Array:
        """Central differences over a visible step, which stay meaningful where the cheap source is rough."""

        def compute() -> Array:
            steps = np.zeros((2, len(self.moved), 1, tower.X.shape[1]))
            for position, each in enumerate(self.moved):
                steps[:, position, 0, each.column] = _DIFFERENCE_STEP * each.span, -_DIFFERENCE_STEP * each.span
            rows = (at_source(tower.X, 0) + steps).reshape(-1, tower.X.shape[1])
            means = np.hstack([tower.cheapest.moments(chunk, False) for chunk in tower.cheapest.chunks(rows)])
            ahead, behind = means.reshape(2, len(self.moved), -1)
            return (ahead - behind).T

        return tower.remembered(("differences",), compute)

    @cached_property
    def _recent(self) -> deque[tuple[Array, Array]]:
        return deque(maxlen=3)

    def covariance(self, A: Array, B: Array, theta: Array | None = None) -> Array:
        if B is not A:
            return Tower(self.below, A).error_covariance(self, Tower(self.below, B))
        for rows, matrix in tuple(self._recent):  # every structure and every member asks about the very same rows
            if rows is A:
                return matrix
        tower = Tower(self.below, A)
        matrix = tower.error_covariance(self, tower)
        if len(A) <= _MOST_REPAIRED_ROWS:  # near exact data it is all rounding error, of either sign
            matrix.flat[:: len(A) + 1] -= 2 * min(eigvalsh(matrix, subset_by_index=(0, 0))[0], 0.0)
        self._recent.append((A, matrix))
        return matrix

    def variance(self, X: Array) -> Array:
        return Tower(self.below, X).error_variance(self)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Carried(Leaf):
    """Its variance rescales the inherited error, since ρ and the lower error bars are both only estimates."""

    inheritance: Inheritance

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        return (builder.table(self.inheritance.covariance, 0, self.inheritance.variance),)

    def __repr__(self) -> str:
        return "Carried()"
