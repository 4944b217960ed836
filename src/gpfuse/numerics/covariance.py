"""Covariance matrices and their diagonals."""

import numpy as np

from gpfuse.arrays import Array
from gpfuse.numerics import lapack
from gpfuse.numerics.features import VALUE, fill_features
from gpfuse.numerics.jit import compiled, inner
from gpfuse.numerics.layout import DOT, TABLE, Layout
from gpfuse.numerics.tiles import (
    TILE_COLUMNS,
    TILE_ROWS,
    TILE_SIZE,
    TOTAL,
    copy,
    fill,
    kernel_tile,
    row_of,
    term_amplitude,
    tile_at,
    work_rows,
)

_MIRRORED_ROWS = 16


@inner
def fill_covariance(
    layout: Layout, theta: Array, left: Array, right: Array, tables: Array, lower: np.bool_, work: Array, out: Array
) -> None:
    """With `lower`, only the tiles that touch the lower triangle are filled."""
    rows, columns = out.shape
    for top in range(0, rows, TILE_ROWS):
        end = min(top + TILE_ROWS, columns) if lower else columns
        for first in range(0, end, TILE_COLUMNS):
            tile = tile_at(top, first, rows, end)
            kernel_tile(layout, theta, left, right, tables, tile, work)
            for i in range(tile[0], tile[1]):
                copy(out[i][first : tile[3]], tile[3] - first, row_of(work[TOTAL], tile, i))


@inner
def fill_variances(layout: Layout, theta: Array, features: Array, diagonals: Array, out: Array) -> None:
    """k(x, x), to which a stationary factor contributes 1. The tables' `diagonals` are (slots, rows)."""
    fill(out, len(out), 0.0)
    for term in range(len(layout.terms)):
        amplitude = term_amplitude(layout, term, theta)
        for i in range(len(out)):
            product = amplitude
            for factor in range(layout.terms[term, 0], layout.terms[term, 1]):
                kind, first, end = layout.factors[factor, 0], layout.factors[factor, 1], layout.factors[factor, 2]
                if kind == TABLE:
                    product *= diagonals[first, i]
                elif kind == DOT:
                    norm = 0.0
                    for feature in range(first, end):
                        norm += features[VALUE, feature, i] ** 2
                    product *= norm
            out[i] += product


@compiled
def variances(layout: Layout, theta: Array, X: Array, diagonals: Array) -> Array:
    features, out = np.empty((3, len(layout.features), len(X))), np.empty(len(X))
    fill_features(layout, theta, X, features)
    fill_variances(layout, theta, features, diagonals, out)
    return out


@compiled
def covariance(
    layout: Layout, theta: Array, A: Array, B: Array, tables: Array, left: Array, right: Array, same: bool, out: Array
) -> None:
    """out = k(A, B) − leftᵀ right. Where both sides are the `same`, one triangle is computed and mirrored."""
    of_A, of_B = np.empty((3, len(layout.features), len(A))), np.empty((3, len(layout.features), len(B)))
    fill_features(layout, theta, A, of_A)
    fill_features(layout, theta, B, of_B)
    fill_covariance(layout, theta, of_A, of_B, tables, np.bool_(same), np.empty((work_rows(layout), TILE_SIZE)), out)
    if len(left) and out.size:
        if same:
            lapack.subtract_square(left, out)
        else:
            lapack.subtract_product(left, right, out)
    for top in range(0, len(out) if same else 0, _MIRRORED_ROWS):
        for j in range(top + 1, len(out)):
            for i in range(top, min(top + _MIRRORED_ROWS, j)):
                out[i, j] = out[j, i]
