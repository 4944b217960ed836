"""A few members of a mixture that, reweighted, predict as all of them do. A prediction's cost is in their number."""

from dataclasses import replace

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.exact import Inherited
from gpfuse.inference.fitting import subset_order
from gpfuse.inference.mixture import Mixture, pooled
from gpfuse.inference.model import Data
from gpfuse.kernels.domain import Domain
from gpfuse.numerics.threads import threads_for

_PROBES, _BEYOND_THE_DATA = 96, 0.1
# The errors allowed in the mean and in the standard deviation, in units of the latter, as a root mean square over
# the probes. Both are below the sampling error of the mixture itself.
MEAN_TOLERANCE, STD_TOLERANCE = 0.04, 0.07
_MOST_STAND_INS = 12


def probe_points(domain: Domain, data: Data) -> Array:
    """Half lie between two rows, and half anywhere in and just beyond the inputs' ranges."""
    rng, half = np.random.default_rng(0), _PROBES // 2
    X = data.X[np.resize(subset_order(domain, data)[:_PROBES], _PROBES)]
    partners, steps = rng.permutation(_PROBES)[:half], rng.uniform(0.05, 0.5, half)
    for each in domain.numeric:
        values = X[:, each.column]
        values[:half] += steps * (values[partners] - values[:half])
        values[half:] = each.low + each.span * rng.uniform(-_BEYOND_THE_DATA, 1 + _BEYOND_THE_DATA, half)
    return X


def _sparse_weights(gram: Array) -> Array:
    """Few positive weights of sum 1 that bring wᵀGw below 1: add the best member, refit, drop what turns negative."""
    used = [int(gram.diagonal().argmin())]
    weights: np.ndarray = np.ones(1)
    for _ in range(3 * _MOST_STAND_INS):
        pull = gram[:, used] @ weights
        misfit = pull[used] @ weights
        if misfit < 1 or len(used) == _MOST_STAND_INS:
            break
        gains = np.maximum(misfit - pull, 0) ** 2 / (gram.diagonal() - 2 * pull + misfit + 1e-7)
        gains[used] = 0.0
        if gains.max() < 1e-4 * misfit:
            break
        used.append(int(gains.argmax()))
        while True:
            weights = np.linalg.solve(gram[np.ix_(used, used)] + 1e-7 * np.eye(len(used)), np.ones(len(used)))
            weights /= weights.sum()
            if weights.min() > 0:
                break
            del used[weights.argmin()]
    return weights @ np.eye(len(gram))[used]


def with_stand_ins(posterior: Mixture, probes: Array, inherited: Inherited | None = None) -> Mixture:
    with threads_for(len(posterior.data)):
        moments = np.array([member.at(probes, inherited).moments for member in posterior.members])
        noises = np.array([member.noise(probes) for member in posterior.members])
        (mean, variance), noise = pooled(moments, posterior.weights), posterior.weights @ noises
        variance += 1e-12 * posterior.domain.output_variance  # below this it is rounding error
        offsets = moments[:, 0] - mean
        excess = moments[:, 1] + offsets**2
        excess -= posterior.weights @ excess
        # Each is linear in the weights. A relative error in a variance is twice that in its root.
        spreads = np.hstack([excess / variance, (noises - noise) / (variance + noise)]) / 2
        errors = np.hstack([offsets / np.sqrt(variance) / MEAN_TOLERANCE, spreads / STD_TOLERANCE])
        return replace(posterior, stand_in_weights=_sparse_weights(errors @ errors.T / len(probes)))
