"""The exact Gaussian likelihood and its derivatives, in one n×n array and with no derivative matrices.

The noise on row i is noise[KNOWN, i] + noise[LEARNED, i]·exp(Σₖ wₖ noise[FIRST_BASIS + k, i]), where
w is the tail of θ. The kernel's diagonal is raised by the fraction `jitter`.
"""

import math

import numpy as np

from gpfuse.arrays import Array
from gpfuse.numerics import lapack
from gpfuse.numerics.covariance import fill_covariance
from gpfuse.numerics.features import BY_SHAPE, VALUE, fill_features
from gpfuse.numerics.jit import compiled, inner
from gpfuse.numerics.layout import DOT, NONE, TABLE, Layout
from gpfuse.numerics.tiles import (
    DERIVATIVE,
    FIRST_FACTOR,
    PRODUCT,
    TILE_COLUMNS,
    TILE_ROWS,
    TILE_SIZE,
    Tile,
    copy,
    fill,
    multiply,
    read_table,
    row_of,
    size_of,
    term_factors,
    term_product,
    tile_at,
    work_rows,
)

KNOWN, LEARNED, FIRST_BASIS = range(3)


@inner
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@inner
def _learned_noise(theta: Array, noise: Array, row: int) -> float:
    exponent = 0.0
    for basis in range(FIRST_BASIS, len(noise)):
        exponent += theta[len(theta) - len(noise) + basis] * noise[basis, row]
    return noise[LEARNED, row] * math.exp(exponent)


@compiled
def noise_variances(theta: Array, noise: Array) -> Array:
    out = np.empty(noise.shape[1])
    for row in range(len(out)):
        out[row] = noise[KNOWN, row] + _learned_noise(theta, noise, row)
    return out


@inner
def factorise(
    layout: Layout, theta: Array, features: Array, noise: Array, tables: Array, jitter: float, work: Array, out: Array
) -> bool:
    """Fill `out` with the Cholesky factor of the measurements' covariance; false if there is none."""
    fill_covariance(layout, theta, features, features, tables, np.bool_(True), work, out)
    for i in range(len(out)):
        out[i, i] += jitter * out[i, i] + noise[KNOWN, i] + _learned_noise(theta, noise, i)
    return lapack.cholesky(out)


@compiled
def losses(
    layout: Layout,
    thetas: Array,
    X: Array,
    y: Array,
    noise: Array,
    tables: Array,
    jitter: float,
    factor: Array,
    alpha: Array,
) -> Array:
    """−log p(y) for each row of `thetas`, infinite where the covariance C cannot be factorised.

    The last row's Cholesky factor and α = C⁻¹y are left in `factor` and `alpha`.
    """
    rows = len(y)
    features, work = np.empty((3, len(layout.features), rows)), np.empty((work_rows(layout), TILE_SIZE))
    out = np.empty(len(thetas))
    for index in range(len(thetas)):
        theta = thetas[index]
        fill_features(layout, theta, X, features)
        loss = math.inf
        if factorise(layout, theta, features, noise, tables, jitter, work, factor):
            copy(alpha, rows, y)
            lapack.solve_lower(factor, alpha)
            loss = 0.5 * _dot(alpha, alpha) + 0.5 * rows * math.log(2 * math.pi)
            for i in range(rows):
                loss += math.log(factor[i, i])
        out[index] = loss if loss < math.inf else math.inf
    lapack.solve_upper(factor, alpha)
    return out


@inner
def _keep_lower(buffer: Array, tile: Tile, jitter: float) -> None:
    """Zero what lies above the diagonal and halve the diagonal, so that a triangle stands for the whole."""
    for i in range(max(tile[0], tile[2]), min(tile[1], tile[3])):
        row = row_of(buffer, tile, i)[i - tile[2] :]
        diagonal = row[0] * 0.5 * (1.0 + jitter)
        fill(row, len(row), 0.0)
        row[0] = diagonal


@inner
def _feature_derivative(is_dot: bool, values: Array, rates: Array, tile: Tile, work: Array) -> None:
    """work[DERIVATIVE] = work[PRODUCT] times the change of r², or of a dot product, as one feature moves."""
    others, other_rates = values[tile[2] : tile[3]], rates[tile[2] : tile[3]]
    for i in range(tile[0], tile[1]):
        weight, out = row_of(work[PRODUCT], tile, i), row_of(work[DERIVATIVE], tile, i)
        own, rate = values[i], rates[i]
        if is_dot:
            for j in range(len(out)):
                out[j] = weight[j] * (rate * others[j] + own * other_rates[j])
        else:
            for j in range(len(out)):
                out[j] = 2.0 * weight[j] * (own - others[j]) * (rate - other_rates[j])


@inner
def _gather(derivative: Array, sign: float, tile: Tile, inverse: Array, alpha: Array, pushed: Array) -> float:
    """Add a tile's share of ∂C·α to `pushed`, and return its share of ½ tr(C⁻¹∂C)."""
    alphas, mirrored = alpha[tile[2] : tile[3]], pushed[tile[2] : tile[3]]
    trace = 0.0
    for i in range(tile[0], tile[1]):
        row, inverse_row = row_of(derivative, tile, i), row_of(inverse, tile, i)
        own, weight = 0.0, sign * alpha[i]
        for j in range(len(row)):
            entry = row[j]
            trace += entry * inverse_row[j]
            own += entry * alphas[j]
            mirrored[j] += entry * weight
        pushed[i] += sign * own
    return sign * trace


@inner
def _term_derivatives(
    layout: Layout,
    term: int,
    theta: Array,
    features: Array,
    tables: Array,
    jitter: float,
    tile: Tile,
    work: Array,
    inverse: Array,
    alpha: Array,
    pushed: Array,
    traces: Array,
) -> None:
    amplitude = term_factors(layout, term, theta, features, features, tables, tile, work)
    if amplitude == 0.0:
        return
    size, row, derivative = size_of(tile), layout.terms[term], work[DERIVATIVE]
    term_product(layout, term, len(layout.factors), amplitude, size, work)
    _keep_lower(work[PRODUCT], tile, jitter)
    for position in range(2, len(row)):
        parameter = row[position]
        if parameter != NONE:
            traces[parameter] += _gather(work[PRODUCT], 1.0, tile, inverse, alpha, pushed[parameter])
    for factor in range(row[0], row[1]):
        kind, first, end = layout.factors[factor, 0], layout.factors[factor, 1], layout.factors[factor, 2]
        shape, at = layout.factors[factor, 3], FIRST_FACTOR + 3 * (factor - row[0])
        term_product(layout, term, factor, amplitude, size, work)
        _keep_lower(work[PRODUCT], tile, jitter)
        for offset in range(end - first - 1 if kind == TABLE else int(shape != NONE)):
            if kind == TABLE:
                read_table(tables[first + 1 + offset], tile, derivative)
            else:
                copy(derivative, size, work[at + 2])
            multiply(derivative, size, work[PRODUCT])
            traces[shape + offset] += _gather(derivative, 1.0, tile, inverse, alpha, pushed[shape + offset])
        if kind == TABLE:
            continue
        if kind != DOT:
            multiply(work[PRODUCT], size, work[at + 1])
        for feature in range(first, end):
            value = features[VALUE, feature]
            # As its log scale grows a feature moves at minus its own value.
            for plane in range(VALUE, BY_SHAPE + 1):
                parameter = layout.features[feature, 2 + plane]
                if parameter != NONE:
                    rate, sign = features[plane, feature], -1.0 if plane == VALUE else 1.0
                    _feature_derivative(kind == DOT, value, rate, tile, work)
                    traces[parameter] += _gather(derivative, sign, tile, inverse, alpha, pushed[parameter])


@compiled
def loss_derivatives(
    layout: Layout,
    theta: Array,
    X: Array,
    noise: Array,
    tables: Array,
    jitter: float,
    factor: Array,
    alpha: Array,
    probes: Array,
) -> tuple[Array, Array]:
    """The gradient of −log p, and its average information ½ (∂ᵢC α)ᵀ C⁻¹ (∂ⱼC α).

    It takes the factor and α that `losses` left, and turns the factor into C⁻¹. Given (rows, m) `probes` Z instead,
    it leaves the factor alone, and in the traces takes ZZᵀ for C⁻¹.
    """
    rows, count = len(alpha), len(theta)
    features, work = np.empty((3, len(layout.features), rows)), np.empty((work_rows(layout), TILE_SIZE))
    pushed, solved = np.empty((count, rows)), np.empty((count, rows))
    gradient, information = np.empty(count), np.empty((count, count))
    fill(gradient, count, 0.0)
    for parameter in range(count):
        fill(pushed[parameter], rows, 0.0)
    fill_features(layout, theta, X, features)
    inverse, is_exact = np.empty(TILE_SIZE), probes.size == 0
    if is_exact:
        lapack.invert_from_cholesky(factor)
    for top in range(0, rows, TILE_ROWS):
        end = min(top + TILE_ROWS, rows)
        for first in range(0, end, TILE_COLUMNS):
            tile = tile_at(top, first, rows, end)
            if is_exact:
                read_table(factor, tile, inverse)
            else:
                lapack.multiply_rows(probes[top:end], probes[first : tile[3]], inverse)
            for term in range(len(layout.terms)):
                _term_derivatives(
                    layout, term, theta, features, tables, jitter, tile, work, inverse, alpha, pushed, gradient
                )
    for i in range(rows):
        learned, precision = _learned_noise(theta, noise, i), factor[i, i] if is_exact else _dot(probes[i], probes[i])
        for basis in range(FIRST_BASIS, len(noise)):
            parameter, change = count - len(noise) + basis, learned * noise[basis, i]
            gradient[parameter] += 0.5 * change * precision
            pushed[parameter, i] += change * alpha[i]
    for p in range(count):
        gradient[p] -= 0.5 * _dot(alpha, pushed[p])
    if is_exact:
        lapack.multiply_symmetric(factor, pushed, solved)
    else:
        lapack.solve_rows(factor, pushed)
        solved = pushed
    for p in range(count):
        for q in range(p + 1):
            information[p, q] = information[q, p] = 0.5 * _dot(solved[p], pushed[q])
    return gradient, information
