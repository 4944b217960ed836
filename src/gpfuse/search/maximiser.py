"""Climb an acquisition from several starts at once, so that each step is one call of the model."""

import numpy as np

from gpfuse.arrays import Array
from gpfuse.search.space import Space
from gpfuse.search.worth import Worth

_MOST_STEPS = 12
_ENOUGH = 1e-2


def _probe(worth: Worth, X: Array, columns: list[int], radii: Array) -> tuple[Array, Array, Array]:
    """The score, its gradient, and its Hessian from differences of the gradient."""
    count, steps = len(columns), 0.05 * radii[:, None]
    rows = np.repeat(X[:, None], count + 1, axis=1)
    rows[:, np.arange(1, count + 1), columns] += steps
    scores, slopes = worth.with_slopes(rows.reshape(-1, X.shape[1]))
    slopes = slopes[:, columns].reshape(len(X), count + 1, count)
    return scores[:: count + 1], slopes[:, 0], (slopes[:, 1:] - slopes[:, :1]) / steps[:, :, None]


def climb(worth: Worth, space: Space, X: Array, radii: Array, lower: Array, upper: Array) -> Array:
    """Newton's method in the real inputs, within a trust radius for each start and the given bounds."""
    columns, X = space.real_columns, X.copy()
    scores, gradients, hessians = _probe(worth, X, columns, radii)
    for _ in range(_MOST_STEPS):
        here = X[:, columns]
        free = np.where(gradients > 0, here < upper, here > lower)
        pull = gradients * free
        bends, axes = np.linalg.eigh(-hessians * (free[:, :, None] & free[:, None]))
        along = np.einsum("kij,ki->kj", axes, pull)
        moves = along / (np.maximum(bends, 0) + np.abs(along) / radii[:, None] + 1e-300)
        # A start that cannot catch up with the leader needs no more steps.
        promise = (moves * along).sum(axis=1)
        if not ((promise > _ENOUGH) & (scores + 10 * promise > scores.max())).any():
            break
        trial = X.copy()
        trial[:, columns] = np.clip(here + np.einsum("kij,kj->ki", axes, moves), lower, upper)
        lengths = np.abs(moves).max(axis=1) + 1e-9
        found = _probe(worth, trial, columns, np.minimum(radii, 2 * lengths))
        better = (found[0] > scores) & space.is_allowed(trial)
        for kept, new in zip((X, scores, gradients, hessians), (trial, *found), strict=True):
            kept[better] = new[better]
        radii = np.where(better, np.minimum(3 * lengths, 0.5), 0.3 * lengths)
    return X
