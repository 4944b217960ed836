"""Rows as points in a space where distance is what the kernel makes of it."""

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.covariance import Covariance
from gpfuse.kernels.domain import FIRST_INPUT
from gpfuse.numerics.features import VALUE
from gpfuse.numerics.layout import DOT

_BLOCK_ROWS = 20_000


def scaled_coordinates(prior: Covariance, X: Array) -> Array:
    """Each column as the first stationary factor on it sees it, or else on the unit cube."""
    chosen, seen, columns = [], set[int](), prior.layout.features[:, 1].tolist()
    for kind, first, end, _ in prior.layout.factors.tolist():
        fresh = [feature for feature in range(first, end) if kind != DOT and columns[feature] not in seen]
        chosen += fresh
        seen.update(columns[feature] for feature in fresh)
    rest = [column - FIRST_INPUT for column in range(FIRST_INPUT, X.shape[1]) if column not in seen]

    def of(rows: Array) -> Array:
        points = prior.features(rows)[VALUE, chosen].T
        points = np.hstack([points, prior.model.domain.unit_cube(rows)[:, rest]]) if rest else points
        # A slight distortion, or on a grid rounding would choose among neighbours that tie.
        return points * (1 + 1e-6 * np.sin(points + np.arange(points.shape[1])))

    return (
        np.vstack([of(rows) for rows in np.array_split(X, 1 + len(X) // _BLOCK_ROWS)])
        if len(X) > _BLOCK_ROWS
        else of(X)
    )
