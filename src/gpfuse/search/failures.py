"""Where a source's runs fail: Gaussian-process classification. No penalty value is invented for a failed run.

A run fails where a latent function is above zero. Expectation propagation (Rasmussen and Williams 2006, section 3.6)
turns those signs into Gaussian measurements of it, its sites, and so into an ordinary posterior. A regression on ±1
would blur the edge that the search needs.
"""

from functools import partial

import numpy as np
from scipy.special import log_ndtr

from gpfuse.arrays import Array
from gpfuse.data import Domain, Input, Points
from gpfuse.kernels import Constant, Linear, Matern52, Noise
from gpfuse.kernels.compiled import Covariance
from gpfuse.kernels.model import Model
from gpfuse.search.acquisitions import Acquisition, Factor, Scores, log_probability
from gpfuse.search.candidates import gaps
from gpfuse.search.history import History
from gpfuse.solvers.exact import ExactLikelihood

# The classifiers that compete: a length scale in units of the space's diagonal, and the latent function's noise.
_CLASSIFIERS = ((0.15, 1e-3), (0.5, 1e-3), (2.0, 1e-3), (0.5, 1.5))
_SWEEPS, _DAMPING = 12, 0.6
# These keep a site's variance finite and positive.
_LEAST_PRECISION, _MOST_SHRINKAGE = 1e-6, 0.999
# Of each kind, failed and finished.
_MOST_RUNS = 150
# The least odds that a run may have, over those of the runs that worked. It varies, or the search would stall at one
# spot on an edge.
_CAUTION = 0.5, 0.95
# Failures that came by chance look like a region as long as no run goes there. So now and then, less often as they
# add up, a run ignores them, short of repeating one.
_BOLD_RUNS_PER_FAILURE, _MOST_BOLD, _REPEAT = 1.0, 0.3, 0.15


def _expectation_propagation(priors: Array, signs: Array, noise: Array) -> tuple[Array, Array, Array]:
    """For each prior covariance: the sites' precisions and values, and the log odds of the signs, each left out."""
    precisions, weighted_values = np.full(priors.shape[:2], _LEAST_PRECISION), np.zeros(priors.shape[:2])
    for _ in range(_SWEEPS):
        values = weighted_values / precisions
        inverse = np.linalg.inv(priors + np.eye(len(signs)) / precisions[:, None])
        diagonal = np.einsum("kii->ki", inverse)
        cavity_mean = values - np.einsum("kij,kj->ki", inverse, values) / diagonal
        cavity_variance = np.maximum(1 / diagonal - 1 / precisions, 1e-9)
        width = np.sqrt(cavity_variance + noise[:, None] ** 2)
        z = signs * cavity_mean / width
        hazard = np.exp(-0.5 * z * z - log_ndtr(z)) / np.sqrt(2 * np.pi)
        shrinkage = np.minimum(hazard * (z + hazard) * cavity_variance / width**2, _MOST_SHRINKAGE)
        wanted = np.maximum(shrinkage / (cavity_variance * (1 - shrinkage)), _LEAST_PRECISION)
        wanted_values = wanted * cavity_mean + signs * hazard / (width * (1 - shrinkage))
        precisions += _DAMPING * (wanted - precisions)
        weighted_values += _DAMPING * (wanted_values - weighted_values)
    return precisions, weighted_values / precisions, log_ndtr(z).sum(axis=1)


def _log_odds(mean: Array, std: Array, limit: float, noise: float) -> Scores:
    width = np.hypot(std, noise)
    score, by_mean, by_width = log_probability(mean, width, limit)
    return score, by_mean, by_width * std / width


def _classifier(inputs: tuple[Input, ...], points: Points, signs: Array, rng: np.random.Generator | None) -> Factor:
    """One of the classifiers, drawn by how well it predicts the runs left out; without `rng`, the best."""
    diagonal = len(inputs) ** 0.5 * np.array([each.span for each in inputs])
    trend = Linear(0.3 * diagonal, variance=1.0) + Constant(1.0)
    lengths, noises = np.transpose(_CLASSIFIERS)
    kernels = [Matern52(length * diagonal, variance=1.0) + trend for length in lengths]
    models = [Model(kernel, Noise(), Domain(inputs, 1.0), "zero") for kernel in kernels]
    priors = np.array([Covariance(model.compiled, model.hyperprior.start).matrix(points, points) for model in models])
    precisions, values, scores = _expectation_propagation(priors, signs, noises)
    best = int(np.argmax(scores if rng is None else scores + rng.gumbel(size=len(scores))))
    sites = points.changed(known_variance=1 / precisions[best]).measured(values[best])
    latent = ExactLikelihood(models[best].compiled, sites).posterior(models[best].hyperprior.start)
    return Factor(latent, partial(_log_odds, noise=noises[best]), 0.0, 0)


def _nearest(X: Array, others: Array) -> Array:
    """Of many runs, those nearest to the other kind mark the edge."""
    return X[np.argsort(gaps(X, others), kind="stable")[:_MOST_RUNS]]


def success_odds(
    inputs: tuple[Input, ...], history: History, source: int, rng: np.random.Generator | None
) -> Acquisition:
    """The probability that a run on the source works. Points where it is poor are ruled out.

    The probability alone is too mild: nothing is ever learned of the objective where runs fail, so its promise
    there stays large enough to outweigh it. Without `rng` nothing is left to chance: no run is bold, and as few points
    are ruled out as the search ever does.
    """
    failed, done = history.of(source) & history.failed, history.of(source) & history.done
    if not failed.any() or not done.any():
        return Acquisition([])
    failures, successes = history.X[failed], history.X[done]
    if rng is not None and rng.random() < min(_BOLD_RUNS_PER_FAILURE / len(failures), _MOST_BOLD):
        return Acquisition([], lambda X: gaps(X, failures) < _REPEAT * gaps(X, successes))
    failures, successes = _nearest(failures, successes), _nearest(successes, failures)
    signs = np.repeat([1.0, -1.0], [len(failures), len(successes)])
    odds = _classifier(inputs, Points.at(np.vstack([failures, successes])), signs, rng)
    caution = _CAUTION[0] if rng is None else rng.uniform(*_CAUTION)
    return Acquisition([odds._replace(least=np.median(Acquisition([odds])(successes)) + np.log(caution))])
