"""Where a search may go. Inside the search, a point is a row of X on the unit cube, laid out as `Space.inputs` say."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from gpfuse.arrays import Array
from gpfuse.data import Encoder, Input
from gpfuse.data.encoding import MOST_CATEGORIES
from gpfuse.data.frames import is_frame
from gpfuse.errors import InputError
from gpfuse.search.dimensions import Category, Integer, Real, dimension_from, is_usable_number, shown
from gpfuse.search.expressions import ROUNDING, Expression

Params = dict[str, Any]
Allowed = Expression | Callable[[Params], bool]

_MOST_LISTED_POINTS = 20_000
_MOST_CANDIDATES = 1_000_000
# On the unit cube: points that are closer than this differ only by rounding.
SAME_POINT = 1e-9


def _from_table(table: Any) -> dict[str, Real | Category]:
    if len(table) > _MOST_CANDIDATES:
        raise InputError(f"The table has {len(table):,} candidates and the limit is {_MOST_CANDIDATES:,}.")
    dimensions: dict[str, Real | Category] = {}
    for each, name in zip(Encoder.learn(table)[0].inputs, table.columns, strict=True):
        is_range = each.varies and not each.categories and not each.is_time
        if each.is_time and table[name].nunique() > MOST_CATEGORIES:
            raise InputError(f"The candidates have over {MOST_CATEGORIES} dates in {name}; give them as days.")
        dimensions[each.name] = (
            Real(each.low, each.high) if is_range else Category(tuple(table[name].unique().tolist()))
        )
    return dimensions


class Space:
    """From a dict of inputs, or a DataFrame whose rows are the only candidates; `allowed` narrows either."""

    def __init__(self, inputs: Any, allowed: Sequence[Allowed] = ()) -> None:
        self.table = inputs.rename(columns=str) if is_frame(inputs) else None
        if self.table is None and not (isinstance(inputs, Mapping) and inputs):
            raise InputError("The inputs must be a dict from names to bounds, or a DataFrame of candidates.")
        given = inputs if self.table is None else _from_table(self.table)
        self.dimensions = {str(name): dimension_from(name, each) for name, each in given.items()}
        self.allowed, encoded, self.width = list(allowed), [], 0
        for name, each in self.dimensions.items():
            categories = tuple(map(str, each.choices)) if isinstance(each, Category) else ()
            encoded.append(Input(name, self.width, categories=categories))
            self.width += len(categories) or 1
        self.inputs = tuple(encoded)
        self._pairs = list(zip(self.inputs, self.dimensions.values(), strict=True))
        self.real_columns = [each.column for each, kind in self._pairs if type(kind) is Real and self.table is None]

    def encode(self, columns: Mapping[str, Any], rows: int) -> Array:
        """From a list of values for each input. A category that the space lacks gets no indicator."""
        X = np.zeros((rows, self.width))
        for each, kind in self._pairs:
            if isinstance(kind, Category):
                labels = np.array([str(value) for value in columns[each.name]], dtype=str)
                X[:, each.columns] = labels[:, None] == np.array(each.categories)
            else:
                X[:, each.column] = kind.to_unit(columns[each.name])
        return X

    def encode_points(self, points: Sequence[Params]) -> Array:
        return self.encode({name: [point[name] for point in points] for name in self.dimensions}, len(points))

    def _columns(self, X: Array) -> dict[str, np.ndarray]:
        return {
            each.name: np.fromiter(kind.choices, dtype=object)[X[:, each.columns].argmax(axis=1)]
            if isinstance(kind, Category)
            else kind.from_unit(X[:, each.column])
            for each, kind in self._pairs
        }

    def decode(self, X: Array) -> list[Params]:
        if self.table is not None:  # the user's own numbers, not their images after scaling there and back
            return self.table.iloc[self._table_tree.query(X)[1]].to_dict("records")
        return _records(self._columns(X))

    def checked(self, params: Mapping[str, Any]) -> Params:
        """A user's point as this space would have written it. It may lie beyond the bounds."""
        result = {}
        for name, kind in self.dimensions.items():
            if name not in params:
                raise InputError(f"The run has no value for the input {name!r}.")
            value = params[name]
            if isinstance(kind, Category):
                if not (same := kind.matching(value)):
                    raise InputError(
                        f"{value!r} is not one of {name}'s categories, {', '.join(map(str, kind.choices))}."
                    )
                result[name] = same[0]
            elif not is_usable_number(value) or (kind.log and value <= 0):
                raise InputError(
                    f"The input {name!r} must be a {'positive' if kind.log else 'finite'} number, not {shown(value)}."
                )
            elif isinstance(kind, Integer) and value % 1:
                raise InputError(f"The input {name!r} must be a whole number, not {value!r}.")
            else:
                result[name] = int(value) if isinstance(kind, Integer) else float(value)
        return result

    def _meets_constraints(self, columns: Mapping[str, np.ndarray], rows: int) -> np.ndarray:
        holds = np.ones(rows, dtype=bool)
        for rule in self.allowed:
            if isinstance(rule, Expression):
                holds &= rule({name: columns[name].astype(float) for name in rule.names}) >= 0
            else:
                holds &= np.array([bool(rule(params)) for params in _records(columns)], dtype=bool)
        return holds

    def is_allowed(self, X: Array) -> np.ndarray:
        """Which of these points, all within the bounds, meet the constraints on the inputs."""
        if not self.allowed:
            return np.ones(len(X), dtype=bool)
        if self.table is None:
            return self._meets_constraints(self._columns(X), len(X))
        return self._allowed_candidates[self._table_tree.query(X)[1]]

    def contains(self, points: Sequence[Params], unbounded: Collection[str] = ()) -> np.ndarray:
        """Which of a user's points the search could have chosen itself. `unbounded` inputs may have any value."""
        columns = {name: np.fromiter((point[name] for point in points), dtype=object) for name in self.dimensions}
        inside = np.ones(len(points), dtype=bool)
        if self.table is not None and len(points):
            X = self.encode(columns, len(points))
            inside = np.isfinite(self._table_tree.query(X, distance_upper_bound=SAME_POINT)[0])
        for name, kind in self.dimensions.items():
            if isinstance(kind, Real) and name not in unbounded:
                low, high = kind.low - ROUNDING * abs(kind.low), kind.high + ROUNDING * abs(kind.high)
                inside &= (low <= columns[name]) & (columns[name] <= high)
        # A user's function may not be defined beyond the bounds.
        within = {name: column[inside] for name, column in columns.items()}
        inside[inside] = self._meets_constraints(within, int(inside.sum()))
        return inside

    @cached_property
    def _table_tree(self) -> KDTree:
        return KDTree(self._table_points, balanced_tree=False)

    @cached_property
    def _allowed_candidates(self) -> np.ndarray:
        assert self.table is not None
        return self._meets_constraints({name: self.table[name].to_numpy() for name in self.dimensions}, len(self.table))

    @cached_property
    def _table_points(self) -> Array:
        assert self.table is not None
        return self.encode(self.table, len(self.table))

    @cached_property
    def listed(self) -> Array | None:
        """Every allowed point, if they are few enough to list."""
        if self.table is not None:
            return self._table_points[self._allowed_candidates]
        counts = [len(k.choices) if isinstance(k, Category) else int(k.high - k.low + 1) for _, k in self._pairs]
        if self.real_columns or math.prod(counts) > _MOST_LISTED_POINTS:
            return None
        grid = np.indices(counts).reshape(len(counts), -1)
        columns = {
            each.name: np.array(each.categories)[codes] if isinstance(kind, Category) else kind.low + codes
            for (each, kind), codes in zip(self._pairs, grid, strict=True)
        }
        points = self.encode(columns, grid.shape[1])
        return points[self.is_allowed(points)]

    def from_cube(self, cube: Array) -> Array:
        """Points from one number in [0, 1] for each input."""
        X = np.zeros((len(cube), self.width))
        for (each, kind), unit in zip(self._pairs, cube.T, strict=True):
            if isinstance(kind, Category):
                codes = np.minimum(unit * len(kind.choices), len(kind.choices) - 1).astype(int)
                X[np.arange(len(X)), each.column + codes] = 1
            else:
                X[:, each.column] = kind.to_unit(kind.from_unit(unit)) if isinstance(kind, Integer) else unit
        return X

    def to_cube(self, X: Array) -> Array:
        """The reverse of `from_cube`. A category goes to the middle of its interval."""
        cube = X[:, [each.column for each in self.inputs]]
        for at, each in enumerate(self.inputs):
            if each.categories:
                cube[:, at] = (X[:, each.columns].argmax(axis=1) + 0.5) / len(each.columns)
        return cube


def _records(columns: Mapping[str, np.ndarray]) -> list[Params]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
