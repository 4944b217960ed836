"""An exact posterior at new points, in one call. Points are columns, so the loops are long however few the data."""

import numpy as np

from gpfuse.arrays import Array
from gpfuse.numerics import lapack
from gpfuse.numerics.covariance import fill_covariance, fill_variances
from gpfuse.numerics.features import BY_INPUT, VALUE, fill_features
from gpfuse.numerics.jit import compiled, inner
from gpfuse.numerics.layout import DOT, Layout
from gpfuse.numerics.tiles import (
    FIRST_FACTOR,
    PRODUCT,
    TILE_COLUMNS,
    TILE_ROWS,
    TILE_SIZE,
    Tile,
    fill,
    multiply,
    row_of,
    size_of,
    term_factors,
    term_product,
    tile_at,
    work_rows,
)

MEAN, VARIANCE = range(2)


@compiled
def whiten(factor: Array, columns: Array, transpose: bool) -> None:
    if columns.size:
        lapack.solve_columns(factor, columns, np.bool_(transpose))


@compiled
def moments(
    layout: Layout,
    theta: Array,
    X: Array,
    seen: Array,
    tables: Array,
    diagonals: Array,
    alpha: Array,
    factor: Array,
    floor: float,
    white: Array,
    out: Array,
) -> None:
    """Fill out[MEAN]; and if there is an out[VARIANCE], that too, leaving L⁻¹k in `white`, which is (data, points).

    `seen` holds the data's features. The variance is at least `floor` of the prior's.
    """
    rows, points = white.shape
    features, work = np.empty((3, len(layout.features), points)), np.empty((work_rows(layout), TILE_SIZE))
    fill_features(layout, theta, X, features)
    if points == 1:  # the same memory as a row, which makes for longer loops
        across = tables.reshape((len(tables), tables.shape[2], tables.shape[1]))
        fill_covariance(layout, theta, features, seen, across, np.bool_(False), work, white.reshape((1, rows)))
    else:
        fill_covariance(layout, theta, seen, features, tables, np.bool_(False), work, white)
    mean = out[MEAN]
    fill(mean, points, 0.0)
    for i in range(rows):
        cross, weight = white[i], alpha[i]
        for j in range(points):
            mean[j] += weight * cross[j]
    if len(out) <= VARIANCE:
        return
    explained, variance = np.empty(points), out[VARIANCE]
    fill(explained, points, 0.0)
    if white.size:
        lapack.solve_columns(factor, white, np.bool_(False))
    for i in range(rows):
        cross = white[i]
        for j in range(points):
            explained[j] += cross[j] * cross[j]
    fill_variances(layout, theta, features, diagonals, variance)
    for j in range(points):
        variance[j] = max(variance[j] - explained[j], floor * variance[j])


@inner
def _add_gradients(
    is_dot: bool, seen: Array, own: Array, rate: Array, tile: Tile, product: Array, weights: Array, out: Array
) -> None:
    """One feature's share. `weights` has a column for each point, or one for all."""
    own, rate, out = own[tile[2] : tile[3]], rate[tile[2] : tile[3]], out[tile[2] : tile[3]]
    by_own, by_seen = (0.0, 1.0) if is_dot else (2.0, -2.0)
    for i in range(tile[0], tile[1]):
        row, other = row_of(product, tile, i), by_seen * seen[i]
        if weights.shape[1] == 1:
            weight = weights[i, 0]
            for j in range(len(row)):
                out[j] += weight * row[j] * rate[j] * (by_own * own[j] + other)
        else:
            each = weights[i][tile[2] : tile[3]]
            for j in range(len(row)):
                out[j] += each[j] * row[j] * rate[j] * (by_own * own[j] + other)


@compiled
def add_weighted_gradients(
    layout: Layout, theta: Array, X: Array, seen: Array, alpha: Array, weights: Array, out: Array
) -> None:
    """Add Σᵢ αᵢ ∂k(xᵢ, x)/∂x to out[0], which is (columns of X, points); and to any out[1], the same with `weights`.

    α is one column, and `weights` has one for each point. Tables have no gradient.
    """
    rows, points = seen.shape[2], len(X)
    features, work = np.empty((3, len(layout.features), points)), np.empty((work_rows(layout), TILE_SIZE))
    no_tables, product = np.empty((0, 0, 0)), work[PRODUCT]
    fill_features(layout, theta, X, features)
    for first in range(0, points, TILE_COLUMNS):
        for top in range(0, rows, TILE_ROWS):
            tile = tile_at(top, first, rows, points)
            for term in range(len(layout.terms)):
                amplitude = term_factors(layout, term, theta, seen, features, no_tables, tile, work)
                for factor in range(layout.terms[term, 0], layout.terms[term, 1] if amplitude else 0):
                    is_dot = layout.factors[factor, 0] == DOT
                    term_product(layout, term, factor, amplitude, size_of(tile), work)
                    if not is_dot:
                        multiply(product, size_of(tile), work[FIRST_FACTOR + 3 * (factor - layout.terms[term, 0]) + 1])
                    for at in range(layout.factors[factor, 1], layout.factors[factor, 2]):
                        own, rate, column = features[VALUE, at], features[BY_INPUT, at], layout.features[at, 1]
                        for which in range(len(out)):
                            chosen = weights if which else alpha
                            _add_gradients(
                                is_dot, seen[VALUE, at], own, rate, tile, product, chosen, out[which, column]
                            )
