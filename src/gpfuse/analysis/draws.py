"""Draws of a posterior's error at more rows than could be sampled jointly."""

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Points
from gpfuse.solvers.posterior import Posterior, covariance_root


def error_draws(posterior: Posterior, points: Points, shared: Array, own: Array) -> Array:
    """(rows, draws) Gaussian draws of the function less its mean, from two (anchors, draws) arrays of normal numbers.

    They are exact at the first `anchors` rows, and every other row has the right variance and the right
    covariance with those. `Posterior.sample` would cost rows³ for each member of an averaged model.
    """
    anchors = len(shared)
    draws = np.empty((len(points), shared.shape[1]), order="F")  # statistics read one draw at a time
    head = posterior.at(points.take(slice(anchors)))
    root = covariance_root(head.covariance(head), head.moments[1])
    draws[:anchors] = root.times(shared)
    others, other_draws = points.take(slice(anchors, None)), draws[anchors:]
    for rows in posterior.chunks(len(others)):
        predictive = posterior.at(others.take(rows))
        loadings, variance = root.loadings(head.covariance(predictive)), predictive.moments[1]
        explained = np.einsum("ij,ij->j", loadings, loadings)
        loadings *= np.sqrt(np.minimum(variance / np.maximum(explained, 1e-300), 1.0))  # more is rounding error
        # The rest is correlated in ways not computed. Reusing its numbers keeps it from averaging away.
        reused = (rows.start + np.arange(len(variance))) % anchors
        rest = own.T[:, reused] * np.sqrt(np.maximum(variance - explained, 0.0))
        np.add(shared.T @ loadings, rest, out=other_draws.T[:, rows])
    return draws
