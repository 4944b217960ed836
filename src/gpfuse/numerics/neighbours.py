"""Nearest neighbours by brute force, which beats building a tree at the sizes of an exact fit."""

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.numerics.jit import compiled
from gpfuse.numerics.tiles import fill


@compiled
def nearest_others(points: Array, chosen: Indices, nearest: Indices, squared_distance: Array) -> None:
    """For each chosen point (column), the nearest one that is not at the same place; of near ties, the first."""
    total = points.shape[1]
    distances = np.empty(total)
    for at in range(len(chosen)):
        i = chosen[at]
        fill(distances, total, 0.0)
        for coordinate in range(len(points)):
            own, others = points[coordinate, i], points[coordinate]
            for j in range(total):
                distances[j] += (own - others[j]) * (own - others[j])
        best, least = i, np.inf
        for j in range(total):
            if 0.0 < distances[j] < least * (1 - 1e-6):
                best, least = j, distances[j]
        nearest[at], squared_distance[at] = best, least
