"""The shape of the valley round the best run: the frame in which it is a round bowl, and how steeply its sides rise.

With u = (z, 1) in the present frame, a power of the runs' heights is regressed on the quadratic uᵀAu. A's prior is
Gaussian with E[A²] = I, which is the kernel (u·u')²·2/(columns + 2). The frame is then stretched by E[A² | runs]^¼,
so that a curvature that the runs have shown becomes 1, and one that they have not is left alone. Repeating this, as in
expectation maximisation, finds a few steep directions from fewer runs than a quadratic has coefficients.

A run's error is taken to be in proportion to its height, so that runs count alike over many decades.
"""

import numpy as np
from scipy.linalg import lapack

from gpfuse.arrays import Array

RELATIVE_ERROR = 0.05
"""Of the quadratic, as a share of a run's height."""
# Of a run's error, this share goes by its distance instead: a low run far away may be in another basin.
_BY_DISTANCE = 0.15
# They make a bowl of a quartic's floor, of a bowl, and of a cone.
_POWERS = 0.5, 1.0, 2.0
# The power is chosen once the frame is roughly right.
_STRETCHES, _STRETCH_THAT_CHOOSES = 6, 2
# Of the runs' widest spread. Less than this is no valley, but an input at its bound or tied to others.
_LEAST_SPREAD = 1e-6


def powered(heights: Array, power: float) -> Array:
    """The Box–Cox transform of 1 + heights. It has a slope of 1 at the best run."""
    return heights if power == 1 else ((1 + heights) ** power - 1) / power


def remoteness(Z: Array, heights: Array) -> Array:
    """How far from the floor of the valley's quadratic model each run is, by its place and by its value."""
    return (Z * Z).sum(axis=1) + np.abs(heights)


class _Quadratic:
    """The posterior of A, given the runs at Z."""

    def __init__(self, Z: Array, heights: Array, power: float) -> None:
        self.heights, self.power, self.values = heights, power, powered(heights, power)
        self.sizes = 1 + (1 - _BY_DISTANCE) * np.abs(self.values) + _BY_DISTANCE * (Z * Z).sum(axis=1)
        self.prior_variance = 2 / (Z.shape[1] + 2)
        self.U = np.ones((len(Z), Z.shape[1] + 1))
        self.U[:, :-1] = Z
        self.U *= np.sqrt(self.prior_variance**0.5 / self.sizes)[:, None]
        self.gram = self.U @ self.U.T.copy()
        covariance = self.gram * self.gram
        # The second term is for a frame that is still far too steep, where rounding would swamp the first.
        covariance.flat[:: len(Z) + 1] += RELATIVE_ERROR**2 + 1e-12 * covariance.diagonal()
        factor = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)[0]
        root = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        self.precision = root.T @ root
        self.alpha = self.precision @ (self.values / self.sizes)

    def misfit(self) -> float:
        """Of each run's height, predicted from the others. Errors are relative, and a few large ones count little."""
        left_out = self.values - self.sizes * self.alpha / self.precision.diagonal()
        errors = np.log1p(self.power * np.maximum(left_out, 0)) / self.power - np.log1p(self.heights)
        return float(np.log(errors**2 + RELATIVE_ERROR**2).sum())

    def stretch(self) -> Array:
        """E[A²]^¼ in z, up to a rotation."""
        U = self.U[:, :-1]
        change = U.T @ ((self.alpha[:, None] * self.alpha - self.precision) * self.gram) @ U
        values, vectors, _ = lapack.dsyevd(change)
        return vectors * np.maximum(1 + self.prior_variance * values, 1e-12) ** 0.25


def _first_frame(moves: Array, heights: Array) -> Array:
    """Runs of like height lie farther out along a valley than across it, so their principal components are a start."""
    sizes = np.sqrt(1 + np.abs(heights))
    _, spreads, directions = np.linalg.svd(moves / sizes[:, None], full_matrices=False)
    spreads = np.where(spreads > _LEAST_SPREAD * spreads[0], spreads / spreads[0], 1.0)
    T = directions.T / spreads
    squares = ((moves @ T) ** 2).sum(axis=1)
    curvatures = np.sort(np.abs(heights[squares > 0]) / squares[squares > 0])
    return T * np.sqrt(max(curvatures[3 * len(curvatures) // 4], 1.0))


def shape_of(moves: Array, heights: Array, count: int, may_bend: bool) -> tuple[Array, float]:
    """T, for which a height is about ‖move·T‖², and the power of the heights for which that holds best.

    `count` runs are used at a time. Only if it `may_bend` the heights, none of which is then negative, is the power
    other than 1. No axis of the frame is longer than the unit cube's side.
    """
    T, power = _first_frame(moves, heights), 1.0
    for step in range(_STRETCHES):
        Z, near = moves @ T, heights
        if len(Z) > count:
            rows = remoteness(Z, powered(heights, power)).argsort()[:count]
            Z, near = Z[rows], heights[rows]
        if may_bend and step == _STRETCH_THAT_CHOOSES:
            found = min((_Quadratic(Z, near, each) for each in _POWERS), key=_Quadratic.misfit)
        else:
            found = _Quadratic(Z, near, power)
        T, power = T @ found.stretch(), found.power
    directions, steepness, _ = np.linalg.svd(T)
    return directions * np.maximum(steepness, 1.0), power
