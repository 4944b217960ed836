"""Rows with named fields: `Points`, at which a model is asked, and a `Dataset`, which adds what was measured there.

Every field has one entry for each row, or is None. To give rows a new property, add a field: `take` and `plus` carry
it along. The fields become one array only where compiled code starts, in `CompiledModel.pack`.
"""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.data.inputs import Input

Rows = np.ndarray | slice
"""Positions, a boolean mask or a slice."""
ALL = slice(None)

# What a row has in an optional field when only the rows that it is joined with bring that field.
_WHEN_ABSENT = {"known_variance": np.nan, "step": 0, "row": -1}


class Parents(Protocol):
    """What the cheaper sources that a source is linked to say at some rows; see `solvers.recursive`."""

    features: Array
    """X, followed by the columns that the link derives from those sources."""

    def __getitem__(self, rows: Rows) -> Self: ...

    def plus(self, other: Any) -> Self: ...

    def covariance(self, other: Any) -> Array:
        """Of the error that comes from using those sources' means in place of their true values."""

    def variance(self) -> Array:
        """The diagonal of that covariance."""


@dataclass(frozen=True, eq=False)
class Points:
    """Where a model is asked."""

    X: Array
    """(rows, columns), in C order: the inputs, laid out as their `Input`s say."""
    source: Indices
    """Sources are numbered from the cheapest, with the target last."""
    known_variance: Array | None = None
    """Of a measurement's independent noise; NaN leaves that row to the noise model."""
    step: Indices | None = None
    """The place in time, for noise that is correlated between rows."""
    parents: Parents | None = None

    @staticmethod
    def at(X: Array, source: int = 0) -> "Points":
        """Points that are all on one source."""
        sources = np.empty(len(X), np.int64)
        sources.fill(source)  # a third of the time of np.full, which shows in a prediction at one point
        return Points(X, sources)

    def __len__(self) -> int:
        return len(self.X)

    @property
    def features(self) -> Array:
        """The columns that a kernel can act on."""
        return self.X if self.parents is None else self.parents.features

    @property
    def has_stated_noise(self) -> bool:
        return self.known_variance is not None and bool((self.known_variance > 0).any())

    def take(self, rows: Rows) -> Self:
        """Only these rows, in this order."""
        return type(self)(**{name: field[rows] for name, field in vars(self).items() if field is not None})

    def plus(self, other: "Points") -> Self:
        """These rows, followed by the other's."""
        joined: dict[str, Any] = {}
        for name, first in vars(self).items():
            second = getattr(other, name)
            if first is None and second is None:
                continue
            if name == "parents":
                joined[name] = first.plus(second)
                continue
            first = np.full(len(self), _WHEN_ABSENT[name]) if first is None else first
            second = np.full(len(other), _WHEN_ABSENT[name]) if second is None else second
            joined[name] = np.concatenate([first, second])
        return type(self)(**joined)

    def changed(self, **fields: Any) -> Self:
        """A copy with other values in some fields."""
        return type(self)(**vars(self) | fields)

    def measured(self, y: Array) -> "Dataset":
        """These points with a measurement at each."""
        fields: dict[str, Any] = {**vars(self), "y": y}
        return Dataset(**fields)


@dataclass(frozen=True, eq=False, kw_only=True)
class Dataset(Points):
    """Points, and one output's measurement at each."""

    y: Array
    row: Indices | None = None
    """The position in the user's table."""

    def of_source(self, source: int) -> "Dataset":
        return self.take(self.source == source)

    def emptied(self) -> "Dataset":
        """The same fields, with no rows."""
        return self.take(np.arange(0))


def canonical_order(X: Array, source: Indices, y: Array, inputs: tuple[Input, ...]) -> Indices:
    """An order that depends on the rows alone, and not on their order, their units or their labels."""
    numeric = [each.column for each in inputs if not each.categories]
    if numeric:
        order = X[:, numeric[0]].argsort()
        if np.diff(X[order, numeric[0]]).all():  # no ties
            return order
    indicators = [column for each in inputs if each.categories for column in each.columns]
    return np.lexsort((*X[:, indicators].T, y, source, *X[:, numeric[::-1]].T))


def subset_order(data: Dataset, inputs: tuple[Input, ...]) -> Indices:
    """A shuffle whose first rows make a fair subset. It does not depend on the order, and scarce sources come early."""
    order = canonical_order(data.X, data.source, data.y, inputs)[np.random.default_rng(0).permutation(len(data))]
    sources = data.source[order]
    if not sources.any():
        return order
    seen_so_far = np.cumsum(sources[:, None] == np.arange(sources.max() + 1), axis=0)
    rank_in_source = seen_so_far[np.arange(len(data)), sources]
    return order[np.argsort(rank_in_source, kind="stable")]


def point_keys(X: Array) -> np.ndarray:
    """One sortable value for each row of X, equal exactly where the rows are."""
    rows = np.ascontiguousarray(X + 0.0)  # the sum turns −0 into 0
    return rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel()


class RunsByPoint:
    """Finds one source's measurements at the very inputs of other points."""

    def __init__(self, data: Dataset, source: int) -> None:
        data = data.of_source(source)
        self._points, which = np.unique(point_keys(data.X), return_inverse=True)
        self._means = np.bincount(which, data.y) / np.bincount(which)

    def outputs_at(self, X: Array) -> Array:
        """The mean over repeats; NaN where the source was not run."""
        if not len(self._points):
            return np.full(len(X), np.nan)
        keys = point_keys(X)
        at = np.minimum(np.searchsorted(self._points, keys), len(self._points) - 1)
        return np.where(self._points[at] == keys, self._means[at], np.nan)
