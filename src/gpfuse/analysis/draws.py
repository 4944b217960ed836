"""Draws of a posterior's error at more rows than could be sampled jointly."""

import numpy as np
from scipy import linalg

from gpfuse.arrays import Array
from gpfuse.inference.posterior import Posterior
from gpfuse.numerics.threads import threads_for

_ROUNDING = 1e-10
_BLOCK_ROWS = 2048


def error_draws(posterior: Posterior, X: Array, anchors: int, count: int, rng: np.random.Generator) -> Array:
    """(rows, count) Gaussian draws of the function less its mean, in pairs of opposite sign.

    They are exact at the first `anchors` rows, and every other row has the right variance and the right
    covariance with those. `Posterior.sample` would cost rows³ for each member of an averaged model.
    """
    head = X[:anchors]
    shared, own = (np.hstack([half, -half]) for half in rng.standard_normal((2, len(head), count // 2)))
    with threads_for(len(posterior.data)):
        values, vectors = linalg.eigh(posterior.covariance(head, head), check_finite=False)
        # Negative eigenvalues are rounding, so positive ones of that size are too.
        kept = values > max(_ROUNDING * values[-1], -2 * values[0], 0.0)
        roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
        # The symmetric root is unique, so with one seed the draws move smoothly with X.
        shared = vectors.T @ shared
        draws = [(vectors * roots) @ shared]
        for start in range(anchors, len(X), _BLOCK_ROWS):
            block = X[start : start + _BLOCK_ROWS]
            loadings = posterior.covariance(block, head) @ (vectors / roots)
            rest = np.sqrt(np.maximum(posterior.predict(block)[1] - (loadings**2).sum(axis=1), 0.0))
            # The rest is correlated in ways not computed. Reusing its numbers keeps it from averaging away.
            draws.append(loadings @ shared + rest[:, None] * own[np.arange(len(block)) % anchors])
    return np.vstack(draws)
