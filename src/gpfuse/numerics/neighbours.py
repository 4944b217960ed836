"""Nearest neighbours by brute force, which beats building a tree at the sizes of an exact fit."""

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.numerics.jit import compiled
from gpfuse.numerics.tiles import fill


@compiled
def nearest_others(points: Array, count: int, nearest: Indices, squared_distance: Array) -> None:
    """For each of the first `count` points (columns), the nearest one that is not at the same place."""
    total = points.shape[1]
    distances = np.empty(total)
    for i in range(count):
        fill(distances, total, 0.0)
        for coordinate in range(len(points)):
            own, others = points[coordinate, i], points[coordinate]
            for j in range(total):
                distances[j] += (own - others[j]) * (own - others[j])
        best, least = i, np.inf
        for j in range(total):
            if 0.0 < distances[j] < least:
                best, least = j, distances[j]
        nearest[i], squared_distance[i] = best, least
