"""A kernel's values, on one cache-sized tile of a covariance matrix.

A tile is (first row, end of rows, first column, end of columns), stored flat, row after row, so
that the costly functions run in long vector loops even when the matrix is small.
"""

import math

from gpfuse.arrays import Array
from gpfuse.numerics.features import VALUE
from gpfuse.numerics.jit import decay, inner, logarithm, pasted
from gpfuse.numerics.layout import (
    DOT,
    EXPONENTIAL,
    GAUSSIAN,
    MATERN32,
    MATERN52,
    NONE,
    RATIONAL_QUADRATIC,
    TABLE,
    Layout,
)
from gpfuse.numerics.profiles import profiles

Tile = tuple[int, int, int, int]

TILE_ROWS, TILE_COLUMNS = 8, 256
TILE_SIZE = TILE_ROWS * TILE_COLUMNS
# Rows of the work array: three shared buffers, then a factor's value, slope and shape derivative.
TOTAL, PRODUCT, DERIVATIVE, FIRST_FACTOR = range(4)
_SWITCHED_OFF = 0.0


@inner
def work_rows(layout: Layout) -> int:
    most = 0
    for term in range(len(layout.terms)):
        most = max(most, layout.terms[term, 1] - layout.terms[term, 0])
    return FIRST_FACTOR + 3 * most


@inner
def tile_at(top: int, left: int, rows: int, columns: int) -> Tile:
    return top, min(top + TILE_ROWS, rows), left, min(left + TILE_COLUMNS, columns)


@inner
def size_of(tile: Tile) -> int:
    return (tile[1] - tile[0]) * (tile[3] - tile[2])


@pasted
def row_of(buffer: Array, tile: Tile, row: int) -> Array:
    width = tile[3] - tile[2]
    return buffer[(row - tile[0]) * width : (row - tile[0] + 1) * width]


@inner
def fill(buffer: Array, size: int, value: float) -> None:
    for k in range(size):
        buffer[k] = value


@inner
def multiply(buffer: Array, size: int, other: Array) -> None:
    for k in range(size):
        buffer[k] *= other[k]


@inner
def add(buffer: Array, size: int, other: Array) -> None:
    for k in range(size):
        buffer[k] += other[k]


@inner
def copy(buffer: Array, size: int, other: Array) -> None:
    for k in range(size):
        buffer[k] = other[k]


@inner
def read_table(table: Array, tile: Tile, out: Array) -> None:
    for i in range(tile[0], tile[1]):
        copy(row_of(out, tile, i), tile[3] - tile[2], table[i][tile[2] : tile[3]])


_gaussian, _exponential, _matern32, _matern52, _rational_quadratic = (
    pasted(profile) for profile in profiles(decay, logarithm, math.sqrt, max)
)


@inner
def _profile(kind: int, shape: float, size: int, value: Array, slope: Array, by_shape: Array) -> None:
    """Replace r² in `value` by k(r²), and give dk/dr² and, where there is a shape, dk/d(log shape)."""
    if kind == GAUSSIAN:
        for k in range(size):
            value[k], slope[k], _ = _gaussian(value[k], shape)
    elif kind == EXPONENTIAL:
        for k in range(size):
            value[k], slope[k], _ = _exponential(value[k], shape)
    elif kind == MATERN32:
        for k in range(size):
            value[k], slope[k], _ = _matern32(value[k], shape)
    elif kind == MATERN52:
        for k in range(size):
            value[k], slope[k], _ = _matern52(value[k], shape)
    elif kind == RATIONAL_QUADRATIC:
        for k in range(size):
            value[k], slope[k], by_shape[k] = _rational_quadratic(value[k], shape)


@inner
def _compare(is_dot: bool, left: Array, right: Array, tile: Tile, out: Array) -> None:
    """Dot products or squared distances. Differences are taken directly: a matrix product would cancel."""
    fill(out, size_of(tile), 0.0)
    for feature in range(len(left)):
        others = right[feature][tile[2] : tile[3]]
        for i in range(tile[0], tile[1]):
            row, own = row_of(out, tile, i), left[feature, i]
            if is_dot:
                for j in range(len(row)):
                    row[j] += own * others[j]
            else:
                for j in range(len(row)):
                    row[j] += (own - others[j]) * (own - others[j])


@inner
def term_amplitude(layout: Layout, term: int, theta: Array) -> float:
    log_amplitude = 0.0
    for position in range(2, layout.terms.shape[1]):
        if layout.terms[term, position] != NONE:
            log_amplitude += theta[layout.terms[term, position]]
    return math.exp(log_amplitude)


@inner
def term_factors(
    layout: Layout, term: int, theta: Array, left: Array, right: Array, tables: Array, tile: Tile, work: Array
) -> float:
    """Put each factor of a term into the work array, and return the term's amplitude."""
    row, amplitude = layout.terms[term], term_amplitude(layout, term, theta)
    if amplitude == _SWITCHED_OFF:
        return amplitude
    for factor in range(row[0], row[1]):
        kind, first, end = layout.factors[factor, 0], layout.factors[factor, 1], layout.factors[factor, 2]
        at = FIRST_FACTOR + 3 * (factor - row[0])
        if kind == TABLE:
            read_table(tables[first], tile, work[at])
            continue
        _compare(kind == DOT, left[VALUE][first:end], right[VALUE][first:end], tile, work[at])
        if kind != DOT:
            parameter = layout.factors[factor, 3]
            shape = 0.0 if parameter == NONE else math.exp(theta[parameter])
            _profile(kind, shape, size_of(tile), work[at], work[at + 1], work[at + 2])
    return amplitude


@inner
def term_product(layout: Layout, term: int, without: int, amplitude: float, size: int, work: Array) -> None:
    """work[PRODUCT] = the amplitude times all the term's factors but one."""
    first = layout.terms[term, 0]
    fill(work[PRODUCT], size, amplitude)
    for factor in range(first, layout.terms[term, 1]):
        if factor != without:
            multiply(work[PRODUCT], size, work[FIRST_FACTOR + 3 * (factor - first)])


@inner
def kernel_tile(
    layout: Layout, theta: Array, left: Array, right: Array, tables: Array, tile: Tile, work: Array
) -> None:
    """work[TOTAL] = the kernel."""
    size = size_of(tile)
    fill(work[TOTAL], size, 0.0)
    for term in range(len(layout.terms)):
        amplitude = term_factors(layout, term, theta, left, right, tables, tile, work)
        if amplitude != _SWITCHED_OFF:
            term_product(layout, term, len(layout.factors), amplitude, size, work)
            add(work[TOTAL], size, work[PRODUCT])
