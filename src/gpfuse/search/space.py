"""Where a search may go. Inside the search, a point is a row of X on the unit cube, laid out as `Space.inputs` say.

A point has one form only: an input that does not apply there has its resting value, and an angle lies in [0, 1).
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from gpfuse.arrays import Array
from gpfuse.data import Encoder, Input
from gpfuse.data.dataset import point_keys
from gpfuse.data.encoding import MOST_CATEGORIES
from gpfuse.data.frames import is_frame
from gpfuse.errors import InputError
from gpfuse.search.conditions import conditions_of, is_among, require_among
from gpfuse.search.dimensions import (
    SAME_POINT,
    Category,
    Dimension,
    Ordered,
    Real,
    checked_value,
    dimension_from,
    is_continuous,
    resting_value,
    shown,
)
from gpfuse.search.expressions import ROUNDING, Equality, Expression
from gpfuse.search.linear import LinearConstraints, is_linear
from gpfuse.search.polytope import along_walls

Params = dict[str, Any]
Allowed = Expression | Callable[[Params], bool]

_MOST_LISTED_POINTS = 20_000
# An input with more steps than this is climbed along as if it had none.
_MANY_STEPS = 15
_MOST_CANDIDATES = 1_000_000
# What was weighed or written down meets an equality to this share, as three times 0.33 makes 1.
_WEIGHING_ERROR = 0.0102


def _from_table(table: Any) -> dict[str, Dimension]:
    if len(table) > _MOST_CANDIDATES:
        raise InputError(f"The table has {len(table):,} candidates and the limit is {_MOST_CANDIDATES:,}.")
    dimensions: dict[str, Dimension] = {}
    for each, name in zip(Encoder.learn(table)[0].inputs, table.columns, strict=True):
        is_range = each.varies and not each.categories and not each.is_time
        if each.is_time and table[name].nunique() > MOST_CATEGORIES:
            raise InputError(f"The candidates have over {MOST_CATEGORIES} dates in {name}; give them as days.")
        dimensions[each.name] = (
            Real(each.low, each.high) if is_range else Category(tuple(table[name].unique().tolist()))
        )
    return dimensions


class Space:
    """From a dict of inputs, or a DataFrame whose rows are the only candidates.

    `allowed` narrows either, and so does `fixed`, the values of some inputs.

    Attributes
    ----------
    real_columns : those of the inputs that a climb may move by any amount. `decode` rounds fine steps afterwards.
    angles, periods : the inputs that are periodic, and their periods by name.
    linear : the linear constraints, if there are any.
    tied : the names of the inputs that an equality ties to others.
    """

    def __init__(self, inputs: Any, allowed: Sequence[Allowed] = (), fixed: Mapping[str, Any] | None = None) -> None:
        self.table = inputs.rename(columns=str) if is_frame(inputs) else None
        if self.table is None and not (isinstance(inputs, Mapping) and inputs):
            raise InputError("The inputs must be a dict from names to bounds, or a DataFrame of candidates.")
        given = inputs if self.table is None else _from_table(self.table)
        self.dimensions = {str(name): dimension_from(name, each) for name, each in given.items()}
        encoded, self.width = [], 0
        for name, each in self.dimensions.items():
            categories = tuple(map(str, each.choices)) if isinstance(each, Category) else ()
            encoded.append(Input(name, self.width, categories=categories))
            self.width += len(categories) or 1
        self.inputs = tuple(encoded)
        self._pairs = list(zip(self.inputs, self.dimensions.values(), strict=True))
        self._by_name = {each.name: each for each in self.inputs}
        self._conditions = conditions_of(self.dimensions)
        ranges = {name: kind for name, kind in self.dimensions.items() if isinstance(kind, Real)}
        self.periods = {name: float(kind.high - kind.low) for name, kind in ranges.items() if kind.periodic}
        self.angles = tuple(self._by_name[name] for name in self.periods)
        self.fixed = self._checked_part(fixed or {})
        free = {name: kind for name, kind in self.dimensions.items() if name not in self.fixed}
        self._is_small = not any(map(is_continuous, free.values())) and (
            math.prod(kind.count for kind in free.values()) <= _MOST_LISTED_POINTS
        )
        self._finely_stepped = [
            name
            for name, kind in free.items()
            if isinstance(kind, Real) and kind.step and kind.count > _MANY_STEPS and not self._is_small
        ]
        moved = [name for name, kind in free.items() if is_continuous(kind) or name in self._finely_stepped]
        self.real_columns = [self._by_name[name].column for name in moved if self.table is None]
        self.constrain(allowed)

    def constrain(self, allowed: Sequence[Allowed]) -> None:
        """Set the constraints on the inputs, before any point is made."""
        self.allowed = list(allowed)
        self.linear: LinearConstraints | None = None
        self.tied: set[str] = set()
        if self.table is not None:
            return
        expressions = [rule for rule in self.allowed if isinstance(rule, Expression)]
        linear = [rule for rule in expressions if is_linear(rule, self.dimensions)]
        for rule in expressions:
            if isinstance(rule, Equality):
                self.tied |= rule.names
                if rule not in linear and any(is_continuous(self.dimensions[name]) for name in rule.names):
                    raise InputError(
                        f"The equality {rule.text!r:.80} must be linear, as a + 2 * b == 1 is; "
                        "otherwise leave one input out, and work it out from the others."
                    )
        if linear:
            self.linear = LinearConstraints(linear, self.dimensions)

    def _checked_part(self, fixed: Any) -> Params:
        if not isinstance(fixed, Mapping):
            raise InputError(f"fixed must be a dict from inputs to their values, not {shown(fixed)}.")
        self.require_names(fixed)
        return {name: require_among(name, self.dimensions[name], value) for name, value in fixed.items()}

    def require_names(self, names: Collection[str]) -> None:
        for name in names:
            if name not in self.dimensions:
                raise InputError(f"There is no input {name!r}; the inputs are {', '.join(self.dimensions)}.")

    def fixing(self, fixed: Mapping[str, Any]) -> "Space":
        """The part of this space where some inputs have these values. Its points are encoded alike."""
        return Space(self.dimensions if self.table is None else self.table, self.allowed, fixed)

    def has_fixed_values(self, X: Array) -> np.ndarray:
        wanted = X.copy()
        for name, value in self.fixed.items():
            self._put(wanted, name, [value])
        return np.abs(X - wanted).max(axis=1) <= SAME_POINT

    def _put(self, X: Array, name: str, values: Any, rows: Any = slice(None)) -> None:
        each, kind = self._by_name[name], self.dimensions[name]
        if isinstance(kind, Category):
            labels = np.array([str(value) for value in values], dtype=str)
            X[rows, each.column : each.columns.stop] = labels[:, None] == np.array(each.categories)
        else:
            X[rows, each.column] = kind.to_unit(values)

    def values(self, X: Array, name: str) -> np.ndarray:
        """One input's values at these points, in its own units."""
        each, kind = self._by_name[name], self.dimensions[name]
        if isinstance(kind, Category):
            return kind.values_at(X[:, each.columns].argmax(axis=1))
        return kind.from_unit(X[:, each.column])

    def slopes(self, X: Array, name: str) -> Array:
        """The derivative of a real input's `values` in its column, steps aside."""
        kind = self.dimensions[name]
        assert isinstance(kind, Real)
        if kind.log:
            return self.values(X, name).astype(float) * math.log(kind.high / kind.low)
        return np.full(len(X), float(kind.high - kind.low))

    def _applying(self, X: Array) -> dict[str, np.ndarray]:
        """For each input that has a condition, the points at which it applies."""
        applies: dict[str, np.ndarray] = {}
        for name, condition in self._conditions.items():
            applies[name] = np.ones(len(X), dtype=bool)
            for other, wanted in condition.items():
                applies[name] &= is_among(self.values(X, other), wanted, self.dimensions[other])
                applies[name] &= applies.get(other, True)
        return applies

    def settled(self, X: Array) -> Array:
        """These points in their one form."""
        if not self._conditions and not self.angles:
            return X
        X = X.copy()
        X[:, [each.column for each in self.angles]] %= 1
        for name, applies in self._applying(X).items():
            self._put(X, name, [resting_value(self.dimensions[name])], ~applies)
        return X

    def as_run(self, X: Array) -> Array:
        """The points that would be run for these."""
        X = self.settled(X).copy()
        for name in self._finely_stepped:
            self._put(X, name, self.values(X, name))
        return X

    def idle(self, params: Mapping[str, Any]) -> list[str]:
        """The inputs that do not apply at a user's point. It need not have those."""
        idle: list[str] = []
        for name, condition in self._conditions.items():
            for other, wanted in condition.items():
                kind = self.dimensions[other]
                if other not in idle and other in params:
                    value = np.fromiter([checked_value(other, kind, params[other])], dtype=object)
                    if is_among(value, wanted, kind)[0]:
                        continue
                idle.append(name)
                break
        return idle

    def applying(self, params: Mapping[str, Any]) -> Params:
        """A point without the inputs that do not apply there, to be shown."""
        idle = self.idle(params)
        return {name: value for name, value in params.items() if name not in idle}

    def encode(self, columns: Mapping[str, Any], rows: int) -> Array:
        """From a list of values for each input. A category that the space lacks gets no indicator."""
        X = np.zeros((rows, self.width))
        for name in self.dimensions:
            self._put(X, name, columns[name])
        return self.settled(X)

    def encode_points(self, points: Sequence[Params]) -> Array:
        return self.encode({name: [point[name] for point in points] for name in self.dimensions}, len(points))

    def _columns(self, X: Array) -> dict[str, np.ndarray]:
        return {name: self.values(X, name) for name in self.dimensions}

    def decode(self, X: Array) -> list[Params]:
        if self.table is not None:  # the user's own numbers, not their images after scaling there and back
            return self.table.iloc[self._table_tree.query(X)[1]].to_dict("records")
        return [params | self.fixed for params in _records(self._columns(self.settled(X)))]

    def checked(self, params: Mapping[str, Any]) -> Params:
        """A user's point as this space would have written it. It may lie beyond the bounds."""
        result, idle = {}, self.idle(params)
        for name, kind in self.dimensions.items():
            if name not in params and name not in idle:
                raise InputError(f"The run has no value for the input {name!r}.")
            result[name] = resting_value(kind) if name in idle else checked_value(name, kind, params[name])
        return result

    def _meets_constraints(self, columns: Mapping[str, np.ndarray], rows: int, is_told: bool = False) -> np.ndarray:
        """Points that a user has told may miss an equality as far as weighing and rounding do."""
        holds = np.ones(rows, dtype=bool)
        for name, value in self.fixed.items():
            holds &= is_among(columns[name], [value], self.dimensions[name])
        for rule in self.allowed:
            if not isinstance(rule, Expression):
                holds &= np.array([bool(rule(params)) for params in _records(columns)], dtype=bool)
                continue
            values = {name: columns[name].astype(float) for name in rule.names}
            is_weighed = is_told and any(type(self.dimensions[name]) is Real for name in rule.names)
            holds &= (rule(values, _WEIGHING_ERROR) if isinstance(rule, Equality) and is_weighed else rule(values)) >= 0
        return holds

    def is_allowed(self, X: Array) -> np.ndarray:
        """Which of these points, all within the bounds, meet the constraints on the inputs."""
        if not self.allowed and not self.fixed:
            return np.ones(len(X), dtype=bool)
        if self.table is not None:
            return self._allowed_candidates[self._table_tree.query(X)[1]]
        holds = self._meets_constraints(self._columns(self.settled(X)), len(X))
        if self.fixed.keys() & self._conditions.keys():  # an input is fixed in order to be used
            holds &= np.all([applies for name, applies in self._applying(X).items() if name in self.fixed], axis=0)
        return holds

    def contains(self, points: Sequence[Params], unbounded: Collection[str] = ()) -> np.ndarray:
        """Which of a user's points may be the answer. `unbounded` inputs may have any value.

        A value between two steps may, as it could be set after all; one that a list lacks may not.
        """
        columns = {name: np.fromiter((point[name] for point in points), dtype=object) for name in self.dimensions}
        inside = np.ones(len(points), dtype=bool)
        if self.table is not None and len(points):
            X = self.encode(columns, len(points))
            inside = np.isfinite(self._table_tree.query(X, distance_upper_bound=SAME_POINT)[0])
        for name, kind in self.dimensions.items():
            if isinstance(kind, Category) or name in unbounded or kind.periodic:
                continue
            low, high = kind.low - ROUNDING * abs(kind.low), kind.high + ROUNDING * abs(kind.high)
            inside &= (low <= columns[name]) & (columns[name] <= high)
            if isinstance(kind, Ordered):
                inside &= is_among(columns[name], kind.choices, kind)
        # A user's function may not be defined beyond the bounds.
        within = {name: column[inside] for name, column in columns.items()}
        inside[inside] = self._meets_constraints(within, int(inside.sum()), is_told=True)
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
        if not self._is_small:
            return None
        counts = {name: 1 if name in self.fixed else kind.count for name, kind in self.dimensions.items()}
        grid = np.indices(list(counts.values())).reshape(len(counts), -1)
        columns = {
            name: [self.fixed[name]] if name in self.fixed else self.dimensions[name].values_at(codes)
            for name, codes in zip(counts, grid, strict=True)
        }
        points = self.encode(columns, grid.shape[1])
        if self._conditions:
            points = distinct(points)
        return points[self.is_allowed(points)]

    def in_box(self, cube: Array) -> Array:
        """Points from one number in [0, 1] for each input, whatever the constraints."""
        X = np.zeros((len(cube), self.width))
        for (each, kind), levels in zip(self._pairs, cube.T, strict=True):
            if each.name in self.fixed:
                self._put(X, each.name, [self.fixed[each.name]])
            elif isinstance(kind, Category):
                codes = np.minimum(levels * kind.count, kind.count - 1).astype(int)
                X[np.arange(len(X)), each.column + codes] = 1
            else:
                X[:, each.column] = kind.from_cube(levels)
        return self.settled(X)

    def from_cube(self, cube: Array) -> Array:
        """The same, but moved to meet the equalities, as no point does by chance."""
        return self.nearest(self.in_box(cube)) if self.tied else self.in_box(cube)

    def to_cube(self, X: Array) -> Array:
        """The reverse of `from_cube`. A choice goes to the middle of its interval."""
        cube = np.empty((len(X), len(self.inputs)))
        for at, (each, kind) in enumerate(self._pairs):
            if isinstance(kind, Category):
                cube[:, at] = (X[:, each.columns].argmax(axis=1) + 0.5) / kind.count
            else:
                cube[:, at] = kind.to_cube(X[:, each.column])
        return cube

    def _with_linear(self, X: Array, move: Callable[[Array, np.ndarray], Array]) -> Array:
        assert self.linear is not None
        X, applies = X.copy(), self._applying(X)
        values, held = (
            np.empty((len(X), len(self.linear.names))),
            np.zeros((len(X), len(self.linear.names)), dtype=bool),
        )
        for at, name in enumerate(self.linear.names):
            values[:, at] = self.fixed.get(name, self.values(X, name))
            held[:, at] = name in self.fixed or (name in applies and ~applies[name])
        for name, moved in zip(self.linear.names, move(values, held).T, strict=True):
            kind = self.dimensions[name]
            assert isinstance(kind, Real)
            self._put(X, name, moved if kind.is_continuous else kind.values_at(kind.codes_of(moved)))
        return self.settled(X)

    def nearest(self, X: Array) -> Array:
        """These points of the box, with those that break a linear constraint moved to the nearest that do not.

        `is_allowed` has the last word: other constraints are ignored here, and steps may leave no such point.
        """
        X = self.settled(X).copy()
        if self.linear is not None and (outside := ~self.is_allowed(X)).any():
            X[outside] = self._with_linear(X[outside], self.linear.nearest)
        return X

    def within_linear(self, X: Array, rng: np.random.Generator) -> Array:
        """These points, with the inputs that linear constraints name drawn anew from where those hold."""
        assert self.linear is not None
        return self._with_linear(X, partial(self.linear.redrawn, rng=rng))

    def free_directions(self, X: Array, gradients: Array) -> Array:
        """For each point, the projection of a move of `real_columns` onto those that `linear` lets a climb make.

        They keep the equalities, and follow the bounds and the inequalities that the gradient presses against.
        """
        assert self.linear is not None
        columns, count = self.real_columns, len(self.real_columns)
        at_upper, at_lower = X[:, columns] >= 1, X[:, columns] <= 0
        is_held = np.zeros((len(X), self.width), dtype=bool)
        for name, applies in self._applying(X).items():
            is_held[:, self._by_name[name].column] = ~applies
        is_held = is_held[:, columns]
        values = np.column_stack([self.values(X, name) for name in self.linear.names]).astype(float)
        equal, at_most, is_touching = self.linear.blocking(values, SAME_POINT)
        slopes = np.zeros((*values.shape, self.width))  # of each value in the columns of X
        for at, name in enumerate(self.linear.names):
            slopes[:, at, self._by_name[name].column] = self.slopes(X, name)
        axes, projections = np.eye(count), []
        for row, by_column in enumerate(slopes[:, :, columns]):
            kept = np.vstack([equal @ by_column, axes[is_held[row]]])
            walls = np.vstack([at_most[is_touching[row]] @ by_column, axes[at_upper[row]], -axes[at_lower[row]]])
            projections.append(along_walls(gradients[row], kept, walls))
        return np.array(projections)


def _records(columns: Mapping[str, np.ndarray]) -> list[Params]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def distinct(X: Array) -> Array:
    """The first of each set of equal rows."""
    return X[np.sort(np.unique(point_keys(X), return_index=True)[1])]
