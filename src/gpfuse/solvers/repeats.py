"""A posterior that has seen a stand-in for each group of rows.

`fitting.repeats` makes one for each group of repeats, and `fitting.heavy_tails` one for each row.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.data.dataset import ALL, Dataset, Points, Rows
from gpfuse.solvers.posterior import Posterior, Predictive, WrappedPosterior, Writer


@dataclass(frozen=True, eq=False)
class GroupedPosterior(WrappedPosterior):
    inner: Posterior
    """It has one row for each group, which is one of the group's rows but for its y and its known variance."""
    data: Dataset
    leader: Indices
    """For each row, the `row` that stands for its group."""

    @cached_property
    def group(self) -> Indices:
        """Each row's position in the inner posterior's data."""
        rows = self.inner.data.row
        assert rows is not None
        order = np.argsort(rows)
        return order[np.searchsorted(rows[order], self.leader)]

    def at(self, points: Points) -> Predictive:
        return self.inner.at(points)

    def moments(self, points: Points, with_variance: bool = True) -> Array:
        return self.inner.moments(points, with_variance)

    def noisy_moments(self, points: Points) -> Array:
        return self.inner.noisy_moments(points)

    def gradients(self, points: Points, with_variance: bool = True) -> Array:
        return self.inner.gradients(points, with_variance)

    def noise(self, points: Points) -> Array:
        return self.inner.noise(points)

    def sample(self, points: Points, count: int, rng: np.random.Generator) -> Array:
        return self.inner.sample(points, count, rng)

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        """A row's whole group is left out with it. The noise is the row's own, and not that of its stand-in."""
        groups, each = np.unique(self.group[rows], return_inverse=True)
        mean, variance = self.inner.leave_one_out(groups)
        if self.inner.data.known_variance is None:
            return mean[each], variance[each]
        of_function = np.maximum(variance - self.inner.noise(self.inner.data.take(groups)), 0.0)
        return mean[each], of_function[each] + self.inner.noise(self.data.take(rows))

    def condition(self, new: Dataset) -> Posterior:
        if new.row is None:  # imagined rows, as in a search
            return self.inner.condition(new)
        return GroupedPosterior(self.inner.condition(new), self.data.plus(new), np.r_[self.leader, new.row])

    def with_data(self, data: Dataset) -> Posterior:
        return self.inner.with_data(data)

    def prior(self) -> Posterior:
        return self.inner.prior()

    def write(self, writer: Writer) -> Any:
        return writer.grouped(self)
