"""Maximise an acquisition by a projected Newton method within trust regions.

All starts climb at once, so that each step is one call of the model. If the acquisition has a region of its own, steps
are measured in its frame. With many inputs a Hessian costs too much, and the climb follows the gradient.
"""

import numpy as np

from gpfuse.arrays import Array
from gpfuse.search.acquisitions import Acquisition
from gpfuse.search.space import Space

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


def _axes(acquisition: Acquisition, columns: list[int]) -> Array:
    """Moves of the real inputs alone that are of unit length, and at right angles, in the trust region's frame."""
    if acquisition.region is None:
        return np.eye(len(columns))
    return np.linalg.inv(np.linalg.qr(acquisition.region.matrix[columns].T, mode="r").T)


def _derivatives(
    acquisition: Acquisition, X: Array, columns: list[int], axes: Array, radii: Array
) -> tuple[Array, Array, Array]:
    """The score, its gradient, and its Hessian along the axes from differences of the gradient."""
    count, steps = len(columns), _DIFFERENCE_STEP * radii[:, None, None]
    rows = np.repeat(X[:, None], count + 1, axis=1)
    rows[:, 1:, columns] += steps * axes
    scores, gradients = acquisition.with_gradients(rows.reshape(-1, X.shape[1]))
    gradients = gradients[:, columns].reshape(len(X), count + 1, count)
    return scores[:: count + 1], gradients[:, 0], (gradients[:, 1:] - gradients[:, :1]) @ axes.T / steps


def _projections(axes: Array, is_held: np.ndarray) -> Array:
    """For each start: onto the moves along the axes that leave its held inputs as they are."""
    normals = axes / np.linalg.norm(axes, axis=0) * is_held[:, None]
    overlaps = normals.mT @ normals + np.eye(len(axes)) * np.where(is_held, 1e-14, 1.0)[:, None]
    return np.eye(len(axes)) - normals @ np.linalg.solve(overlaps, normals.mT)


def _ascend(acquisition: Acquisition, space: Space, X: Array, axes: Array, radii: Array) -> tuple[Array, Array]:
    """Steepest ascent, with the step sizes of Barzilai and Borwein (1988)."""
    columns, rates = space.real_columns, None
    scores, gradients = acquisition.with_gradients(X)
    for _ in range(_MOST_ASCENTS):
        here = X[:, columns]
        is_free = np.where(gradients[:, columns] > 0, here < 1, here > 0)
        slopes = (gradients[:, columns] * is_free) @ axes.T
        steepness = np.linalg.norm(slopes, axis=1) + 1e-12
        rates = np.minimum(radii / steepness if rates is None else rates, _LONGEST_ASCENT / steepness)
        trial = X.copy()
        trial[:, columns] = np.clip(here + is_free * (rates[:, None] * slopes @ axes), 0, 1)
        new_scores, new_gradients = acquisition.with_gradients(trial)
        promise = ((trial - X) * gradients).sum(axis=1)
        if promise.max() < _LEAST_ASCENT:
            break
        bending = ((trial - X) * (gradients - new_gradients)).sum(axis=1)
        is_better = (new_scores > scores) & space.is_allowed(trial)
        rates *= np.where(
            is_better, np.clip(promise / np.maximum(bending, 1e-300), _SHRINKAGE, _MOST_ACCELERATION), _SHRINKAGE
        )
        for kept, new in ((X, trial), (scores, new_scores), (gradients, new_gradients)):
            kept[is_better] = new[is_better]
    return X, scores


def climb(acquisition: Acquisition, space: Space, X: Array, radii: Array) -> tuple[Array, Array]:
    """The peaks that the rows of X reach by moving their real inputs, from these trust radii, and the scores there."""
    columns, X = space.real_columns, X.copy()
    axes = _axes(acquisition, columns)
    if len(columns) > _MOST_NEWTON_INPUTS:
        return _ascend(acquisition, space, X, axes, radii)
    scores, gradients, hessians = _derivatives(acquisition, X, columns, axes, radii)
    for _ in range(_MOST_STEPS):
        here = X[:, columns]
        is_held = np.where(gradients > 0, here >= 1, here <= 0)
        bending, rising = -hessians, (gradients @ axes.T)[:, None]
        if is_held.any():
            free = _projections(axes, is_held)
            bending, rising = free @ bending @ free, rising @ free
        curvatures, directions = np.linalg.eigh(bending)
        slopes = (rising @ directions)[:, 0]
        moves = slopes / (np.maximum(curvatures, 0) + (np.abs(slopes) + 1e-9) / radii[:, None])
        promise = (moves * slopes).sum(axis=1)
        if not ((promise > _LEAST_PROMISE) & (scores + _STEPS_TO_CATCH_UP * promise > scores.max())).any():
            break
        trial = X.copy()
        trial[:, columns] = np.clip(here + ~is_held * ((directions @ moves[:, :, None])[:, :, 0] @ axes), 0, 1)
        lengths = np.abs(moves).max(axis=1) + 1e-9
        found = _derivatives(acquisition, trial, columns, axes, np.minimum(radii, 2 * lengths))
        is_better = (found[0] > scores) & space.is_allowed(trial)
        for kept, new in zip((X, scores, gradients, hessians), (trial, *found), strict=True):
            kept[is_better] = new[is_better]
        radii = np.where(is_better, np.minimum(_GROWTH * lengths, _LARGEST_RADIUS), _SHRINKAGE * lengths)
    return X, scores
