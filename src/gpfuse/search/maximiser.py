"""Maximise an acquisition by a projected Newton method within trust regions.

All starts climb at once, so that each step is one call of the model. If the acquisition has a region of its own, steps
are measured in its frame. With many inputs a Hessian costs too much, and the climb follows the gradient.
"""

import numpy as np
from scipy.spatial.distance import cdist

from gpfuse.arrays import Array
from gpfuse.search.acquisitions import Acquisition
from gpfuse.search.candidates import gaps
from gpfuse.search.space import Space

# Of so many best points, so many are climbed from, if they are this share of the region apart.
_RANKED, _STARTS, _DISTINCT = 60, 5, 0.15
# On the unit cube: the limits of a climb's first trust radius, which is half the distance to the nearest run.
_FIRST_RADII = 1e-6, 0.2
_MOST_STEPS, _MOST_ASCENTS = 12, 30
_MOST_NEWTON_INPUTS = 14
# For steepest ascent: the longest step, the most that its rate may grow at once, and the least promise of a step.
_LONGEST_ASCENT, _MOST_ACCELERATION, _LEAST_ASCENT = 1.0, 10.0, 1e-3
# In the acquisition's logarithm. A start stops once a step promises less, or once this many such steps would not
# bring it up to the leader.
_LEAST_PROMISE, _STEPS_TO_CATCH_UP = 0.1, 5
# Of a trust radius: the step for differences of the gradient.
_DIFFERENCE_STEP = 0.05
# The next radius as a multiple of a step that gained and of one that did not, and the largest on the unit cube.
_GROWTH, _SHRINKAGE, _LARGEST_RADIUS = 3.0, 0.3, 0.5
# Coming back from one bound may cross another.
_MOST_RETURNS = 3
# What rounding leaves of zero: in a sum of order 1, in a distance from a bound, and in a projected slope.
_ROUNDING, _ON_A_BOUND, _LEAST_SLOPE = 1e-14, 1e-12, 1e-6


class _Moves:
    """Those of the real inputs alone, measured in the frame of the acquisition's region if it has one."""

    def __init__(self, acquisition: Acquisition, space: Space) -> None:
        self.space, self.columns = space, space.real_columns
        self.axes: Array = np.eye(len(self.columns))
        """Each row is a move of unit length, at right angles to the others."""
        low = np.zeros(space.width)
        if acquisition.region is not None:
            for angle in space.angles:  # a local model has it unwrapped
                low[angle.column] = acquisition.region.centre[angle.column] - 0.5
            self.axes = np.linalg.inv(np.linalg.qr(acquisition.region.matrix[self.columns].T).R.T)
        self.low, self.high = low[self.columns], low[self.columns] + 1
        self.is_rotated = np.count_nonzero(self.axes) > len(self.axes)

    def _undoing(self, is_held: np.ndarray) -> Array:
        """For each point: from changes in its held inputs to the shortest move along the axes that makes them."""
        lengths = np.linalg.norm(self.axes, axis=0)
        normals = self.axes / lengths * is_held[:, None]
        overlaps = normals.mT @ normals + np.eye(len(lengths)) * np.where(is_held, _ROUNDING, 1.0)[:, None]
        return np.linalg.solve(overlaps, normals.mT) / lengths[:, None]

    def free(self, X: Array, gradients: Array) -> Array | None:
        """For each point, the projection onto the moves that no bound or linear constraint blocks; None for all."""
        identity, here = np.eye(len(self.axes)), X[:, self.columns]
        if self.space.linear is not None:
            normals = self.axes @ (identity - self.space.free_directions(X, gradients))
            return identity - normals @ np.linalg.pinv(normals, rtol=1e-9)
        is_held = np.where(gradients > 0, here >= self.high, here <= self.low)
        if not is_held.any():
            return None
        return identity - (self.axes @ self._undoing(is_held) if self.is_rotated else identity * is_held[:, None])

    def made(self, X: Array, steps: Array) -> Array:
        """The points after these steps along the axes. One that crosses a bound comes back along its valley."""
        moved, is_held = X[:, self.columns] + steps @ self.axes, np.zeros(steps.shape, dtype=bool)
        low, high = self.low, self.high
        for _ in range(_MOST_RETURNS if self.is_rotated else 0):
            inside = moved.clip(low, high)
            if np.abs(inside - moved).max() < _ON_A_BOUND:
                break
            is_held |= inside != moved
            moved += ((inside - moved)[:, None] @ self._undoing(is_held))[:, 0] @ self.axes
        X = X.copy()
        X[:, self.columns] = np.where(moved < low + _ON_A_BOUND, low, np.where(moved > high - _ON_A_BOUND, high, moved))
        return X if self.space.linear is None else self.space.nearest(X)


def _derivatives(acquisition: Acquisition, moves: _Moves, X: Array, radii: Array) -> tuple[Array, Array, Array]:
    """The score, its gradient, and its Hessian along the axes from differences of the gradient."""
    count, steps = len(moves.columns), _DIFFERENCE_STEP * radii[:, None, None]
    rows = np.repeat(X[:, None], count + 1, axis=1)
    rows[:, 1:, moves.columns] += steps * moves.axes
    scores, gradients = acquisition.with_gradients(rows.reshape(-1, X.shape[1]))
    gradients = gradients[:, moves.columns].reshape(len(X), count + 1, count)
    return scores[:: count + 1], gradients[:, 0], (gradients[:, 1:] - gradients[:, :1]) @ moves.axes.T / steps


def _by_newton(acquisition: Acquisition, moves: _Moves, X: Array, radii: Array) -> tuple[Array, Array]:
    scores, gradients, hessians = _derivatives(acquisition, moves, X, radii)
    for _ in range(_MOST_STEPS):
        bending, rising = -hessians, (gradients @ moves.axes.T)[:, None]
        if (free := moves.free(X, gradients)) is not None:
            bending, rising = free @ bending @ free, rising @ free
        curvatures, directions = np.linalg.eigh(bending)
        slopes = (rising @ directions)[:, 0]
        steps = slopes / (np.maximum(curvatures, 0) + (np.abs(slopes) + _LEAST_SLOPE) / radii[:, None])
        promise = (steps * slopes).sum(axis=1)
        if not ((promise > _LEAST_PROMISE) & (scores + _STEPS_TO_CATCH_UP * promise > scores.max())).any():
            break
        along_axes = directions @ steps[:, :, None]
        trial = moves.made(X, (along_axes if free is None else free @ along_axes)[:, :, 0])
        lengths = np.abs(steps).max(axis=1) + 1e-9
        found = _derivatives(acquisition, moves, trial, np.minimum(radii, 2 * lengths))
        is_better = (found[0] > scores) & moves.space.is_allowed(trial)
        for kept, new in zip((X, scores, gradients, hessians), (trial, *found), strict=True):
            kept[is_better] = new[is_better]
        radii = np.where(is_better, np.minimum(_GROWTH * lengths, _LARGEST_RADIUS), _SHRINKAGE * lengths)
    return X, scores


def _by_gradient(acquisition: Acquisition, moves: _Moves, X: Array, radii: Array) -> tuple[Array, Array]:
    """Steepest ascent, with the step sizes of Barzilai and Borwein (1988)."""
    rates = None
    scores, gradients = acquisition.with_gradients(X)
    for _ in range(_MOST_ASCENTS):
        slopes = gradients[:, moves.columns] @ moves.axes.T
        if (free := moves.free(X, gradients[:, moves.columns])) is not None:
            slopes = (slopes[:, None] @ free)[:, 0]
        steepness = np.linalg.norm(slopes, axis=1) + _LEAST_SLOPE
        rates = np.minimum(radii / steepness if rates is None else rates, _LONGEST_ASCENT / steepness)
        if (rates * steepness**2).max() < _LEAST_ASCENT:
            break
        trial = moves.made(X, rates[:, None] * slopes)
        new_scores, new_gradients = acquisition.with_gradients(trial)
        promise = ((trial - X) * gradients).sum(axis=1)
        bending = ((trial - X) * (gradients - new_gradients)).sum(axis=1)
        ratio = np.clip(promise / np.maximum(bending, _ROUNDING), _SHRINKAGE, _MOST_ACCELERATION)
        is_better = (new_scores > scores) & moves.space.is_allowed(trial)
        rates *= np.where(is_better, ratio, _SHRINKAGE)
        for kept, new in ((X, trial), (scores, new_scores), (gradients, new_gradients)):
            kept[is_better] = new[is_better]
    return X, scores


def climb(acquisition: Acquisition, space: Space, X: Array, radii: Array) -> tuple[Array, Array]:
    """The peaks that the rows of X reach by moving their real inputs, from these trust radii, and the scores there."""
    method = _by_newton if len(space.real_columns) <= _MOST_NEWTON_INPUTS else _by_gradient
    return method(acquisition, _Moves(acquisition, space), X.copy(), radii)


def climb_from_the_best(
    acquisition: Acquisition, space: Space, cloud: Array, scores: Array, runs: Array
) -> tuple[Array, Array]:
    """From the best points of a cloud that are not next to a better one, so that the climbs reach different peaks."""
    top = cloud[np.argsort(-scores, kind="stable")[:_RANKED]]
    distances = cdist(top, top, "chebyshev")
    is_near_a_better = np.tril(distances < _DISTINCT * np.ptp(cloud.T.copy(), axis=1).max(), -1).any(axis=1)
    starts = top[np.argsort(is_near_a_better, kind="stable")[:_STARTS]]
    return climb(acquisition, space, starts, np.clip(gaps(starts, runs) / 2, *_FIRST_RADII))
