"""The routines of `likelihood` and `prediction` on an NVIDIA card, through CuPy, in double precision.

They take the same arguments. Features and noise cost only O(n), so the processor still computes those. A matrix is
built a block of rows at a time, so that only the factor is ever whole.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, reduce
from operator import mul
from typing import Any, NamedTuple

import cupy
import cupyx
import numpy as np
from cupyx.scipy.linalg import solve_triangular

from gpfuse.arrays import Array
from gpfuse.numerics.covariance import variances
from gpfuse.numerics.features import BY_SHAPE, VALUE, map_features
from gpfuse.numerics.layout import DOT, NONE, TABLE, Layout
from gpfuse.numerics.likelihood import FIRST_BASIS, KNOWN, noise_variances
from gpfuse.numerics.prediction import MEAN, VARIANCE
from gpfuse.numerics.profiles import profiles

OnCard = Any

# 130 MB: a pass over it outlasts the launch of its kernel, and a dozen such arrays are small beside the factor.
_BLOCK_ENTRIES = 2**24
_PROFILES = profiles(lambda x: cupy.exp(-x), cupy.log, cupy.sqrt, cupy.maximum)
_PROFILE_VALUE, _PROFILE_SLOPE, _PROFILE_BY_SHAPE = range(3)

empty, from_numpy, to_numpy = cupy.empty, cupy.asarray, cupy.asnumpy


def free_bytes() -> int:
    """CuPy keeps the memory of arrays that are gone, and uses it again."""
    return cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes()


def total_bytes() -> int:
    return cupy.cuda.Device().mem_info[1]


@cache
def _profile(kind: int, part: int) -> Callable[[OnCard, OnCard], OnCard]:
    """One part of a profile, in one pass over the memory."""
    return cupy.fuse(kernel_name=f"profile_{kind}_{part}")(lambda squared, shape: _PROFILES[kind](squared, shape)[part])


@cupy.fuse()
def _add_square(total: OnCard, own: OnCard, other: OnCard) -> None:
    total += (own - other) * (own - other)


@cupy.fuse()
def _change_of_square(weight: OnCard, own: OnCard, other: OnCard, rate: OnCard, other_rate: OnCard) -> OnCard:
    return 2.0 * weight * (own - other) * (rate - other_rate)


class _Factor(NamedTuple):
    kind: int
    first: int
    end: int
    shape_parameter: int
    shape: float
    compared: OnCard
    """A table's values, a dot product, or r²."""

    def part(self, part: int) -> OnCard:
        # As an array, because a fused kernel may do arithmetic between scalars in half precision.
        return _profile(self.kind, part)(self.compared, cupy.full((1, 1), self.shape))

    def value(self) -> OnCard:
        return self.compared if self.kind in (TABLE, DOT) else self.part(_PROFILE_VALUE)


class _Block(NamedTuple):
    """The kernel between two sets of points, given their features and the tables between them."""

    layout: Layout
    theta: Array
    left: OnCard
    right: OnCard
    tables: Array

    def _factor(self, kind: int, first: int, end: int, parameter: int) -> _Factor:
        left, right = self.left[VALUE, first:end], self.right[VALUE, first:end]
        if kind == TABLE:
            compared = from_numpy(self.tables[first])
        elif kind == DOT:
            compared = left.T @ right
        else:  # differences are taken directly: a matrix product would cancel
            compared = cupy.zeros((left.shape[1], right.shape[1]))
            for own, other in zip(left, right, strict=True):
                _add_square(compared, own[:, None], other)
        is_shaped = parameter != NONE and kind != TABLE
        return _Factor(kind, first, end, parameter, math.exp(self.theta[parameter]) if is_shaped else 0.0, compared)

    def _terms(self) -> Iterator[tuple[list[int], float, list[_Factor]]]:
        """The amplitude's parameters, its value and the factors of each term that is switched on."""
        for first, end, *parameters in self.layout.terms.tolist():
            parameters = [each for each in parameters if each != NONE]
            if amplitude := math.exp(self.theta[parameters].sum()):
                yield parameters, amplitude, [self._factor(*row) for row in self.layout.factors[first:end].tolist()]

    def fill(self, out: OnCard) -> None:
        out.fill(0.0)
        for _, amplitude, factors in self._terms():
            out += reduce(mul, (factor.value() for factor in factors), amplitude)

    def derivatives(self, weights: OnCard) -> Iterator[tuple[int, OnCard]]:
        """Parameters, each with `weights` times a share of the kernel's derivative in it. One may come many times."""
        for parameters, amplitude, factors in self._terms():
            scaled, values = amplitude * weights, [factor.value() for factor in factors]
            for parameter in parameters:
                yield parameter, reduce(mul, values, scaled)
            for at, factor in enumerate(factors):
                yield from self._factor_derivatives(factor, reduce(mul, values[:at] + values[at + 1 :], scaled))

    def _factor_derivatives(self, factor: _Factor, others: OnCard) -> Iterator[tuple[int, OnCard]]:
        if factor.kind == TABLE:
            for offset, table in enumerate(self.tables[factor.first + 1 : factor.end]):
                yield factor.shape_parameter + offset, others * from_numpy(table)
            return
        if factor.shape_parameter != NONE:
            yield factor.shape_parameter, others * factor.part(_PROFILE_BY_SHAPE)
        weight = others if factor.kind == DOT else others * factor.part(_PROFILE_SLOPE)
        for feature in range(factor.first, factor.end):
            left, right = self.left[:, feature, :, None], self.right[:, feature]
            # As its log scale grows a feature moves at minus its own value.
            for plane, sign in ((VALUE, -1.0), (BY_SHAPE, 1.0)):
                if (parameter := int(self.layout.features[feature, 2 + plane])) == NONE:
                    continue
                rate, other_rate = sign * left[plane], sign * right[plane]
                if factor.kind == DOT:
                    yield parameter, weight * (rate * right[VALUE] + left[VALUE] * other_rate)
                else:
                    yield parameter, _change_of_square(weight, left[VALUE], right[VALUE], rate, other_rate)


def _row_ranges(rows: int, columns: int) -> Iterator[slice]:
    height = max(_BLOCK_ENTRIES // max(columns, 1), 1)
    return (slice(top, min(top + height, rows)) for top in range(0, rows, height))


def _lower_blocks(layout: Layout, theta: Array, X: Array, tables: Array) -> Iterator[tuple[slice, slice, _Block]]:
    """Rows, columns and kernel of blocks that cover the lower triangle. Each ends in a square on the diagonal."""
    features = from_numpy(map_features(layout, theta, X))
    for rows in _row_ranges(len(X), len(X)):
        columns = slice(0, rows.stop)
        yield (
            rows,
            columns,
            _Block(layout, theta, features[..., rows], features[..., columns], tables[:, rows, columns]),
        )


def _solve(factor: OnCard, columns: OnCard, transpose: bool = False) -> OnCard:
    """L⁻¹columns or L⁻ᵀcolumns, which may overwrite them. Lᵀ is in Fortran's order, so CuPy does not copy it."""
    return solve_triangular(factor.T, columns, trans="N" if transpose else "T", overwrite_b=True, check_finite=False)


def _inverse_root(factor: OnCard) -> OnCard:
    """Z = L⁻ᵀ, for which ZZᵀ = C⁻¹."""
    return _solve(factor, cupy.eye(len(factor)).T, transpose=True)


def _row_norms(matrix: OnCard) -> Array:
    """Squared."""
    return np.concatenate([to_numpy(cupy.square(matrix[rows]).sum(axis=1)) for rows in _row_ranges(*matrix.shape)])


def whiten(factor: OnCard, columns: Array, transpose: bool) -> None:
    if columns.size:
        columns[...] = to_numpy(_solve(factor, from_numpy(columns), transpose))


def precisions(factor: OnCard) -> Array:
    return _row_norms(_inverse_root(factor))


def _factorise(layout: Layout, theta: Array, X: Array, noise: Array, tables: Array, jitter: float, out: OnCard) -> bool:
    for rows, columns, block in _lower_blocks(layout, theta, X, tables):
        block.fill(out[rows, columns])
    diagonal = out.ravel()[:: len(out) + 1]
    diagonal += jitter * diagonal + from_numpy(noise_variances(theta, noise))
    try:
        with cupyx.errstate(linalg="raise"):  # by default CuPy returns an unfinished factor
            out[...] = cupy.linalg.cholesky(out)
    except np.linalg.LinAlgError:
        return False
    return True


def losses(
    layout: Layout,
    thetas: Array,
    X: Array,
    y: Array,
    noise: Array,
    tables: Array,
    jitter: float,
    factor: OnCard,
    alpha: Array,
) -> Array:
    out = np.full(len(thetas), math.inf)
    for index, theta in enumerate(thetas):
        if _factorise(layout, theta, X, noise, tables, jitter, factor):
            white = _solve(factor, cupy.array(y))
            loss = float((0.5 * white * white + cupy.log(factor.diagonal())).sum())
            out[index] = loss + 0.5 * len(y) * math.log(2 * math.pi) if loss < math.inf else math.inf
            alpha[:] = to_numpy(_solve(factor, white, transpose=True))
    return out


def loss_derivatives(
    layout: Layout,
    theta: Array,
    X: Array,
    noise: Array,
    tables: Array,
    jitter: float,
    factor: OnCard,
    alpha: Array,
    probes: Array,
) -> tuple[Array, Array]:
    root, weights = from_numpy(probes) if probes.size else _inverse_root(factor), from_numpy(alpha)
    traces, pushed = cupy.zeros(len(theta)), cupy.zeros((len(theta), len(alpha)))
    for rows, columns, block in _lower_blocks(layout, theta, X, tables):
        inverse = root[rows] @ root[columns].T
        # A block also stands for its mirror image, so its square on the diagonal counts half.
        shares = cupy.ones_like(inverse)
        shares[:, rows] = 0.5 + 0.5 * jitter * cupy.eye(len(inverse))
        for parameter, derivative in block.derivatives(shares):
            traces[parameter] += (derivative * inverse).sum()
            pushed[parameter, rows] += derivative @ weights[columns]
            pushed[parameter, columns] += weights[rows] @ derivative
    learned = noise.copy()
    learned[KNOWN] = 0.0
    noise_changes = noise_variances(theta, learned) * noise[FIRST_BASIS:]
    of_noise = slice(len(theta) - len(noise_changes), len(theta))
    traces[of_noise] += from_numpy(0.5 * noise_changes @ _row_norms(root))
    pushed[of_noise] += from_numpy(noise_changes * alpha)
    gradient = to_numpy(traces - 0.5 * (pushed @ weights))
    solved = _solve(factor, pushed.T)
    return gradient, to_numpy(0.5 * (solved.T @ solved))


def moments(
    layout: Layout,
    theta: Array,
    X: Array,
    seen: Array,
    tables: Array,
    diagonals: Array,
    alpha: Array,
    factor: OnCard,
    floor: float,
    white: OnCard,
    out: Array,
) -> None:
    features, seen = from_numpy(map_features(layout, theta, X)), from_numpy(seen)
    for rows in _row_ranges(*white.shape):
        _Block(layout, theta, seen[..., rows], features, tables[:, rows]).fill(white[rows])
    out[MEAN] = to_numpy(from_numpy(alpha) @ white)
    if len(out) > VARIANCE and len(X):
        white[...] = solved = _solve(factor, white)
        prior = variances(layout, theta, X, diagonals)
        out[VARIANCE] = np.maximum(prior - _row_norms(solved.T), floor * prior)
