"""Covariance matrices, their diagonals and their slopes in the inputs."""

import numpy as np

from gpfuse.arrays import Array
from gpfuse.numerics.features import BY_INPUT, VALUE
from gpfuse.numerics.jit import compiled, inner
from gpfuse.numerics.layout import DOT, TABLE, Layout
from gpfuse.numerics.tiles import (
    DERIVATIVE,
    FIRST_FACTOR,
    PRODUCT,
    TILE_COLUMNS,
    TILE_ROWS,
    TILE_SIZE,
    TOTAL,
    add,
    copy,
    feature_derivative,
    fill,
    kernel_tile,
    multiply,
    row_of,
    size_of,
    term_amplitude,
    term_factors,
    term_product,
    tile_at,
    work_rows,
)


@inner
def fill_covariance(
    layout: Layout,
    theta: Array,
    left: Array,
    right: Array,
    tables: Array,
    lower: np.bool_,
    work: Array,
    out: Array,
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


@compiled
def covariance(layout: Layout, theta: Array, left: Array, right: Array, tables: Array, out: Array) -> None:
    """Fill `out` with the kernel between two feature arrays."""
    work = np.empty((work_rows(layout), TILE_SIZE))
    fill_covariance(layout, theta, left, right, tables, np.bool_(False), work, out)


@compiled
def variances(layout: Layout, theta: Array, features: Array, tables: Array, out: Array) -> None:
    """Fill `out` with k(x, x), to which a stationary factor contributes 1. Tables are (slots, rows)."""
    rows = len(out)
    product, norms = np.empty(rows), np.empty(rows)
    fill(out, rows, 0.0)
    for term in range(len(layout.terms)):
        fill(product, rows, term_amplitude(layout, term, theta))
        for factor in range(layout.terms[term, 0], layout.terms[term, 1]):
            kind, first, end = layout.factors[factor, 0], layout.factors[factor, 1], layout.factors[factor, 2]
            if kind == TABLE:
                multiply(product, rows, tables[first])
            elif kind == DOT:
                fill(norms, rows, 0.0)
                for feature in range(first, end):
                    for i in range(rows):
                        norms[i] += features[VALUE, feature, i] ** 2
                multiply(product, rows, norms)
        add(out, rows, product)


@compiled
def add_input_slopes(layout: Layout, theta: Array, left: Array, right: Array, out: Array) -> None:
    """Add ∂k(x, x')/∂x to `out`, which is (columns of X, left rows, right rows). Tables have no slope."""
    rows, columns = left.shape[2], right.shape[2]
    work, no_tables, at_rest = (
        np.empty((work_rows(layout), TILE_SIZE)),
        np.empty((0, 0, 0)),
        np.zeros(columns),
    )
    for top in range(0, rows, TILE_ROWS):
        for first in range(0, columns, TILE_COLUMNS):
            tile = tile_at(top, first, rows, columns)
            for term in range(len(layout.terms)):
                amplitude = term_factors(layout, term, theta, left, right, no_tables, tile, work)
                if amplitude == 0.0:
                    continue
                for factor in range(layout.terms[term, 0], layout.terms[term, 1]):
                    is_dot = layout.factors[factor, 0] == DOT
                    term_product(layout, term, factor, amplitude, size_of(tile), work)
                    if not is_dot:
                        slope = work[FIRST_FACTOR + 3 * (factor - layout.terms[term, 0]) + 1]
                        multiply(work[PRODUCT], size_of(tile), slope)
                    for feature in range(layout.factors[factor, 1], layout.factors[factor, 2]):
                        own, rate = left[VALUE, feature], left[BY_INPUT, feature]
                        feature_derivative(is_dot, own, rate, right[VALUE, feature], at_rest, tile, work)
                        slopes = out[layout.features[feature, 1]]
                        for i in range(tile[0], tile[1]):
                            add(slopes[i][first : tile[3]], tile[3] - first, row_of(work[DERIVATIVE], tile, i))
