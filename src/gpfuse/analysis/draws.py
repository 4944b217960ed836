"""Draws of a posterior's error at more rows than could be sampled jointly."""

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.posterior import Posterior
from gpfuse.inference.roots import covariance_root


def error_draws(posterior: Posterior, X: Array, shared: Array, own: Array) -> Array:
    """(rows, draws) Gaussian draws of the function less its mean, from two (anchors, draws) arrays of normal numbers.

    They are exact at the first `anchors` rows, and every other row has the right variance and the right
    covariance with those. `Posterior.sample` would cost rows³ for each member of an averaged model.
    """
    # Each draw is contiguous, which is how statistics read them.
    anchors, draws = len(shared), np.empty((len(X), shared.shape[1]), order="F")
    head = posterior.at(X[:anchors])
    root = covariance_root(head.covariance(head), head.moments[1])
    draws[:anchors] = root.times(shared)
    for rows in posterior.chunks(np.arange(anchors, len(X))):
        site = posterior.at(X[rows])
        loadings, variance = root.loadings(head.covariance(site)), site.moments[1]
        explained = np.einsum("ij,ij->j", loadings, loadings)
        loadings *= np.sqrt(np.minimum(variance / np.maximum(explained, 1e-300), 1.0))  # more is rounding error
        # The rest is correlated in ways not computed. Reusing its numbers keeps it from averaging away.
        rest = own.T[:, rows % anchors] * np.sqrt(np.maximum(variance - explained, 0.0))
        np.add(shared.T @ loadings, rest, out=draws.T[:, rows[0] : rows[-1] + 1])
    return draws
