"""The points z of the unit cube with A z ≤ b and E z = f: uniform draws from them, and the nearest one to any point.

Both work in coordinates t along the plane of the equalities, z = centre + N t with N orthonormal, where the rest
reads G t ≤ h. Draws are by hit-and-run (Smith 1984). The nearest point is a least-distance problem, which non-negative
least squares solves exactly (Lawson and Hanson 1974, chapter 23).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import linprog, nnls

from gpfuse.arrays import Array

# On the unit cube: a width below this is none. A linear program is solved to about a tenth of it.
_NO_WIDTH = 1e-9
_SOLVER_OPTIONS = {"primal_feasibility_tolerance": 1e-10}
# A nearest point lies this far within an inequality, so that rounding does not put it beyond.
_CLEARANCE = 1e-13
# A pool of walks forgets its start in this many steps for each dimension. Each draw then takes a few more of its own.
_POOL, _FIRST_STEPS_PER_DIMENSION, _FURTHER_STEPS = 1024, 20, 8


class Rows(NamedTuple):
    """Linear constraints: `normals` z compared with `limits`."""

    normals: Array
    limits: Array

    def excess(self, Z: Array) -> Array:
        return Z @ self.normals.T - self.limits

    def plus(self, other: "Rows") -> "Rows":
        return Rows(np.vstack([self.normals, other.normals]), np.r_[self.limits, other.limits])

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(self.normals[rows], self.limits[rows])


def _least(objective: Array, at_most: Rows, equal: Rows) -> Array | None:
    return linprog(objective, *at_most, *equal, bounds=(None, None), options=_SOLVER_OPTIONS).x


def _largest_ball(at_most: Rows, equal: Rows) -> tuple[Array, float] | None:
    """Its centre and radius, within the plane of the equalities; None if no point meets the constraints."""
    reach = np.linalg.norm(at_most.normals @ _plane(equal), axis=1)
    radius = np.eye(at_most.normals.shape[1] + 1)[-1]
    with_radius = Rows(np.c_[at_most.normals, reach], at_most.limits).plus(Rows(np.outer([1, -1], radius), np.r_[1, 0]))
    found = _least(-radius, with_radius, Rows(np.c_[equal.normals, np.zeros(len(equal.limits))], equal.limits))
    return None if found is None else (found[:-1], float(found[-1]))


def _plane(equal: Rows) -> Array:
    return null_space(equal.normals) if len(equal.limits) else np.eye(equal.normals.shape[1])


def along_walls(gradient: Array, kept: Array, walls: Array) -> Array:
    """The projection onto moves at right angles to the `kept` normals, and to the `walls` that block the gradient.

    Those are the ones with a positive multiplier, as in gradient projection (Rosen 1960).
    """
    free = np.eye(len(gradient)) - np.linalg.pinv(kept, rtol=_NO_WIDTH) @ kept
    if not len(walls) or not np.isfinite(gradient).all():
        return free
    multipliers = nnls(free @ walls.T, free @ gradient, maxiter=30 * len(walls))[0]
    blocked = np.vstack([kept, walls[multipliers > 0]])
    return np.eye(len(gradient)) - np.linalg.pinv(blocked, rtol=_NO_WIDTH) @ blocked


class Polytope:
    """`at_most` and `equal` have normals of length one. If no point meets them, `is_empty` is all that may be used."""

    def __init__(self, at_most: Rows, equal: Rows) -> None:
        size, given = at_most.normals.shape[1], len(at_most.limits)
        at_most = at_most.plus(Rows(np.vstack([np.eye(size), -np.eye(size)]), np.repeat([1.0, 0.0], size)))
        ball = _largest_ball(at_most, equal)
        if ball is not None and ball[1] < _NO_WIDTH:  # some inequalities leave no room, and so are equalities
            ends = [_least(normal, at_most, equal) for normal in at_most.normals]
            room = at_most.limits - np.einsum("ij,ij->i", at_most.normals, np.array(ends))
            equal = equal.plus(at_most.take(room < _NO_WIDTH))
            ball = _largest_ball(at_most, equal)
        self.is_empty = ball is None
        if ball is None:
            return
        self._centre = ball[0] - np.linalg.lstsq(equal.normals, equal.excess(ball[0]))[0]
        self._plane = _plane(equal)
        room = -at_most.excess(self._centre) - _CLEARANCE * (np.arange(len(at_most.limits)) < given)
        walls = Rows(at_most.normals @ self._plane, room)
        self._walls = walls.take(np.linalg.norm(walls.normals, axis=1) > _NO_WIDTH)

    def _points(self, T: Array) -> Array:
        """A share of 1e-17 is none."""
        Z = self._centre + T @ self._plane.T
        return np.where(Z < _CLEARANCE / 10, 0.0, np.where(Z > 1 - _CLEARANCE / 10, 1.0, Z))

    @cached_property
    def _shape(self) -> Array:
        """It maps a ball to the Dikin ellipsoid at the centre, so that a walk strides along a thin polytope."""
        scaled = self._walls.normals / np.maximum(self._walls.limits, _CLEARANCE)[:, None]
        _, widths, axes = np.linalg.svd(scaled, full_matrices=False)
        return axes / widths[:, None]

    def _walk(self, T: Array, steps: int, rng: np.random.Generator) -> Array:
        """Each step goes to a uniform point of a random chord."""
        for _ in range(steps if T.shape[1] else 0):
            directions = rng.standard_normal(T.shape) @ self._shape
            closing = (directions @ self._walls.normals.T) / np.maximum(-self._walls.excess(T), 1e-300)
            T = T + directions * rng.uniform(1 / closing.min(axis=1), 1 / closing.max(axis=1))[:, None]
        return T

    @cached_property
    def _pool(self) -> Array:
        size = self._plane.shape[1]
        return self._walk(np.zeros((_POOL, size)), _FIRST_STEPS_PER_DIMENSION * size, np.random.default_rng(0))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        starts = self._pool[rng.choice(_POOL, count, replace=count > _POOL)]
        return self._points(self._walk(starts, _FURTHER_STEPS, rng))

    def nearest(self, Z: Array) -> Array:
        T = (Z - self._centre) @ self._plane
        excess, goal = self._walls.excess(T), np.eye(T.shape[1] + 1)[-1]
        for row in np.flatnonzero((excess > 0).any(axis=1)):
            system = np.vstack([-self._walls.normals.T, excess[row]])
            residual = system @ nnls(system, goal, maxiter=30 * system.shape[1])[0] - goal
            T[row] -= residual[:-1] / residual[-1]
        return self._points(T)
