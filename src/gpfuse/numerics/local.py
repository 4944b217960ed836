"""Many small exact problems, each on a few rows of a large table: the loops of Vecchia's approximation."""

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.numerics import lapack
from gpfuse.numerics.covariance import fill_covariance
from gpfuse.numerics.features import fill_features
from gpfuse.numerics.jit import compiled, inner
from gpfuse.numerics.layout import Layout
from gpfuse.numerics.likelihood import factorise
from gpfuse.numerics.tiles import TILE_SIZE, copy, work_rows


@inner
def _gather(X: Array, noise: Array, rows: Indices, local_X: Array, local_noise: Array) -> None:
    for i in range(len(rows)):
        copy(local_X[i], X.shape[1], X[rows[i]])
        for k in range(len(noise)):
            local_noise[k, i] = noise[k, rows[i]]


@compiled
def local_weights(
    layout: Layout,
    theta: Array,
    X: Array,
    noise: Array,
    jitter: float,
    queries: Array,
    neighbours: Indices,
    weights: Array,
    explained: Array,
) -> None:
    """For each query, C⁻¹k over its neighbours and the variance kᵀC⁻¹k that they explain; NaN on failure."""
    size, count = neighbours.shape[1], len(layout.features)
    local_X, local_noise, factor = np.empty((size, X.shape[1])), np.empty((len(noise), size)), np.empty((size, size))
    features, point, no_tables = np.empty((3, count, size)), np.empty((3, count, 1)), np.empty((0, 0, 0))
    work = np.empty((work_rows(layout), TILE_SIZE))
    for query in range(len(queries)):
        _gather(X, noise, neighbours[query], local_X, local_noise)
        fill_features(layout, theta, local_X, features)
        fill_features(layout, theta, queries[query : query + 1], point)
        fill_covariance(layout, theta, point, features, no_tables, np.bool_(False), work, weights[query : query + 1])
        total = np.nan
        if factorise(layout, theta, features, local_noise, no_tables, jitter, work, factor):
            lapack.solve_lower(factor, weights[query])
            total = 0.0
            for i in range(size):
                total += weights[query, i] ** 2
            lapack.solve_upper(factor, weights[query])
        explained[query] = total
