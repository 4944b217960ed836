"""Maximise an acquisition by a projected Newton method within trust regions.

All starts climb at once, so that each step is one call of the model.
"""

import numpy as np

from gpfuse.arrays import Array
from gpfuse.search.acquisitions import Acquisition
from gpfuse.search.space import Space

_MOST_STEPS = 12
# In the acquisition's logarithm. A start stops once a step promises less, or once this many such steps would not
# bring it up to the leader.
_LEAST_PROMISE, _STEPS_TO_CATCH_UP = 1e-2, 10
# Of a trust radius: the step for differences of the gradient.
_DIFFERENCE_STEP = 0.05
# The next radius as a multiple of a step that gained and of one that did not, and the largest on the unit cube.
_GROWTH, _SHRINKAGE, _LARGEST_RADIUS = 3.0, 0.3, 0.5


def _derivatives(acquisition: Acquisition, X: Array, columns: list[int], radii: Array) -> tuple[Array, Array, Array]:
    """The score, its gradient, and its Hessian from differences of the gradient."""
    count, steps = len(columns), _DIFFERENCE_STEP * radii[:, None]
    rows = np.repeat(X[:, None], count + 1, axis=1)
    rows[:, np.arange(1, count + 1), columns] += steps
    scores, gradients = acquisition.with_gradients(rows.reshape(-1, X.shape[1]))
    gradients = gradients[:, columns].reshape(len(X), count + 1, count)
    return scores[:: count + 1], gradients[:, 0], (gradients[:, 1:] - gradients[:, :1]) / steps[:, :, None]


def climb(acquisition: Acquisition, space: Space, X: Array, radii: Array, lower: Array, upper: Array) -> Array:
    """The peaks that the rows of X reach by moving their real inputs within the bounds, from these trust radii."""
    columns, X = space.real_columns, X.copy()
    scores, gradients, hessians = _derivatives(acquisition, X, columns, radii)
    for _ in range(_MOST_STEPS):
        here = X[:, columns]
        is_free = np.where(gradients > 0, here < upper, here > lower)
        curvatures, axes = np.linalg.eigh(-hessians * (is_free[:, :, None] & is_free[:, None]))
        slopes = np.einsum("kij,ki->kj", axes, gradients * is_free)
        moves = slopes / (np.maximum(curvatures, 0) + np.abs(slopes) / radii[:, None] + 1e-300)
        promise = (moves * slopes).sum(axis=1)
        if not ((promise > _LEAST_PROMISE) & (scores + _STEPS_TO_CATCH_UP * promise > scores.max())).any():
            break
        trial = X.copy()
        trial[:, columns] = np.clip(here + np.einsum("kij,kj->ki", axes, moves), lower, upper)
        lengths = np.abs(moves).max(axis=1) + 1e-9
        found = _derivatives(acquisition, trial, columns, np.minimum(radii, 2 * lengths))
        is_better = (found[0] > scores) & space.is_allowed(trial)
        for kept, new in zip((X, scores, gradients, hessians), (trial, *found), strict=True):
            kept[is_better] = new[is_better]
        radii = np.where(is_better, np.minimum(_GROWTH * lengths, _LARGEST_RADIUS), _SHRINKAGE * lengths)
    return X
