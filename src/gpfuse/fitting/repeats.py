"""Rows that repeat a point.

A row that is entered twice is no second measurement, but it would make the noise seem to be zero. And k true repeats
say no more of the function than their mean does, with a k-th of their variance. Both become one row.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from gpfuse.arrays import Array, Indices
from gpfuse.data import Dataset
from gpfuse.data.dataset import point_keys
from gpfuse.fitting.spec import ModelSpec
from gpfuse.kernels.noise import Known
from gpfuse.solvers import Posterior
from gpfuse.solvers.repeats import GroupedPosterior

# A source's repeats are summed up if its points have this many on average, and if they give its noise to a tenth.
# Fewer cost little, and the fit then learns the noise with the rest.
_REPEATS_PER_POINT, _FEWEST_DEGREES_OF_FREEDOM = 5, 50
_SIGNIFICANCE = 1e-3


class Groups(NamedTuple):
    spec: ModelSpec
    """With the noise that the repeats have shown."""
    data: Dataset
    """One row for each group."""
    leader: Indices
    """For each of the original rows, the `row` of its group."""

    def posterior(self, inner: Posterior, original: Dataset) -> Posterior:
        """A group that was set aside takes all its rows with it."""
        assert inner.data.row is not None
        is_kept = np.isin(self.leader, inner.data.row)
        return GroupedPosterior(inner, original.take(is_kept), self.leader[is_kept])


def _first_of_each(keys: np.ndarray) -> Indices:
    """For each key, the position at which it first occurs."""
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return first[which]


def grouped(spec: ModelSpec, data: Dataset) -> Groups | None:
    """None if no rows are joined. That is so for whoever names a kernel or states the noise."""
    if not spec.is_automatic or data.known_variance is not None or data.step is not None:
        return None
    if np.diff(np.sort(data.X[:, 0])).all():  # the quick way to see that no point repeats
        return None
    assert data.row is not None
    same_point = _first_of_each(point_keys(np.c_[data.X, data.source]))
    if (same_point == np.arange(len(data))).all():
        return None
    first, y, variance, sources = np.arange(len(data)), data.y.copy(), np.full(len(data), np.nan), list(spec.sources)
    for source in np.unique(data.source).tolist():
        own = data.source == source
        if (data.y == data.y[same_point])[own].all():  # otherwise equal values may be chance, as in counts
            first[own] = same_point[own]
            continue
        group = np.unique(same_point[own], return_inverse=True)[1]
        counts = np.bincount(group)
        means = np.bincount(group, data.y[own]) / counts
        squares = np.bincount(group, (data.y[own] - means[group]) ** 2).astype(float)
        if spec.transform != "log" and _are_many_and_alike(counts, squares):
            pooled = squares.sum() / (counts - 1).sum()
            first[own], y[own], variance[own] = same_point[own], means[group], pooled / counts[group]
            sources[source] = replace(sources[source], noise=Known(float(pooled**0.5)))

    is_first = first == np.arange(len(data))
    if is_first.all():
        return None
    summary = data.changed(y=y, known_variance=None if np.isnan(variance).all() else variance)
    return Groups(replace(spec, sources=tuple(sources)), summary.take(is_first), data.row[first])


def _are_many_and_alike(counts: Indices, squares: Array) -> bool:
    """Whether one variance fits every point's sum of squares, by Bartlett's test.

    If not, the rows have an outlier, or noise that varies or wants a logarithm, and the fit must see them all.
    """
    freedoms, squares = counts[counts > 1] - 1, squares[counts > 1]
    if counts.mean() < _REPEATS_PER_POINT or freedoms.sum() < _FEWEST_DEGREES_OF_FREEDOM or not squares.all():
        return False
    statistic = freedoms @ np.log(squares.sum() / freedoms.sum() / (squares / freedoms))
    statistic /= 1 + np.mean(1 / freedoms) / 3
    return bool(statistic < chdtri(max(len(freedoms) - 1, 1), _SIGNIFICANCE))
