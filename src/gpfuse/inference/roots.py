"""The square root of a posterior covariance, which on close points is singular to rounding."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from gpfuse.arrays import Array
from gpfuse.errors import InputError

_JITTERS = 10.0 ** np.arange(-10, 5, 1.5)


class Root(NamedTuple):
    """diag(scale)·L, where L is a Cholesky factor. Unlike a pivoted one, it moves smoothly with the points."""

    factor: Array
    scale: Array

    def times(self, columns: Array) -> Array:
        return self.scale[:, None] * blas.dtrmm(1.0, self.factor.T, columns.T, side=1).T

    def loadings(self, cross: Array) -> Array:
        """L⁻¹cross: how other points depend on the numbers that `times` takes."""
        return blas.dtrsm(1.0, self.factor.T, cross.T, side=1).T


def covariance_root(covariance: Array, variances: Array) -> Root:
    """The diagonal is raised until it covers the rounding error, and the scale restores each point's variance."""
    largest = variances.max() or 1e-280
    for jitter in _JITTERS * largest:
        raised = covariance.copy()
        np.fill_diagonal(raised, variances + jitter)
        factor, failed = lapack.dpotrf(raised.T, overwrite_a=True, clean=False)
        if not failed:
            return Root(factor.T, np.sqrt(variances / (variances + jitter)))
    raise InputError("The covariance at these points is not positive; check that the kernel is a true covariance.")
