"""Where a source's runs fail. No penalty value is invented for them; only their places count.

A run fails where a latent function is above zero. Expectation propagation turns those signs into Gaussian
measurements of it, and so into an ordinary posterior. A regression on ±1 would blur the edge that the search needs.
"""

from functools import partial

import numpy as np
from scipy.special import log_ndtr

from gpfuse.arrays import Array
from gpfuse.inference.covariance import Covariance
from gpfuse.inference.exact import ExactPosterior
from gpfuse.inference.likelihood import jitter_for
from gpfuse.inference.model import Data, Model
from gpfuse.kernels import Constant, Linear, Matern52, Noise
from gpfuse.kernels.domain import KNOWN_VARIANCE, Domain, Input, at_source
from gpfuse.search.acquisitions import Scores, log_probability
from gpfuse.search.candidates import gaps
from gpfuse.search.history import History
from gpfuse.search.worth import Criterion, Worth

# Length scales in units of the space's diagonal, each with how far the latent function scatters from run to run.
_CANDIDATES = ((0.15, 1e-3), (0.5, 1e-3), (2.0, 1e-3), (0.5, 1.5))
_SWEEPS, _DAMPING, _MOST_RUNS = 12, 0.6, 150
# The least odds that a run may have, over those of the runs that worked. It varies, or the search would stall at one
# spot on an edge.
_CAUTION = 0.5, 0.95
# Failures that came by chance look like a region as long as no run goes there. So now and then, less often as they
# add up, a run ignores them, short of repeating one.
_BOLD_RUNS_PER_FAILURE, _MOST_BOLD, _REPEAT = 1.0, 0.3, 0.15


def _propagate(priors: Array, signs: Array, scatter: Array) -> tuple[Array, Array, Array]:
    """For each prior covariance: the measurements' precisions and values, and the log odds of the signs left out."""
    precisions, pulls = np.full(priors.shape[:2], 1e-6), np.zeros(priors.shape[:2])
    for _ in range(_SWEEPS):
        values = pulls / precisions
        inverse = np.linalg.inv(priors + np.eye(len(signs)) / precisions[:, None])
        diagonal = np.einsum("kii->ki", inverse)
        mean = values - np.einsum("kij,kj->ki", inverse, values) / diagonal
        variance = np.maximum(1 / diagonal - 1 / precisions, 1e-9)
        width = np.sqrt(variance + scatter[:, None] ** 2)
        z = signs * mean / width
        hazard = np.exp(-0.5 * z * z - log_ndtr(z)) / np.sqrt(2 * np.pi)
        shrink = np.minimum(hazard * (z + hazard) * variance / width**2, 0.999)
        wanted = np.maximum(shrink / (variance * (1 - shrink)), 1e-6)
        precisions += _DAMPING * (wanted - precisions)
        pulls += _DAMPING * (wanted * mean + signs * hazard / (width * (1 - shrink)) - pulls)
    return precisions, pulls / precisions, log_ndtr(z).sum(axis=1)


def _log_odds(mean: Array, std: Array, limit: float, scatter: float) -> Scores:
    width = np.hypot(std, scatter)
    score, by_mean, by_width = log_probability(mean, width, limit)
    return score, by_mean, by_width * std / width


def _classifier(inputs: tuple[Input, ...], X: Array, signs: Array, rng: np.random.Generator | None) -> Criterion:
    """One of the candidates, drawn by how well it predicts the runs left out; without `rng`, the best."""
    spans, root = np.array([each.span for each in inputs]), len(inputs) ** 0.5
    plane = Linear(0.3 * root * spans, variance=1.0) + Constant(1.0)
    models = [
        Model(Matern52(reach * root * spans, variance=1.0) + plane, Noise(), Domain(inputs, 1.0), "zero")
        for reach, _ in _CANDIDATES
    ]
    priors = np.array([Covariance(model, model.space.start).matrix(X, X) for model in models])
    precisions, values, scores = _propagate(priors, signs, np.array([scatter for _, scatter in _CANDIDATES]))
    best = int(np.argmax(scores if rng is None else scores + rng.gumbel(size=len(scores))))
    X[:, KNOWN_VARIANCE] = 1 / precisions[best]
    latent = ExactPosterior(models[best], models[best].space.start, Data(X, values[best]), jitter_for(len(X)))
    return Criterion(latent, partial(_log_odds, scatter=_CANDIDATES[best][1]), 0.0, 0)


def success_odds(inputs: tuple[Input, ...], history: History, source: int, rng: np.random.Generator | None) -> Worth:
    """The odds, and a veto where they are poor.

    The odds alone are too mild: nothing is ever learned of the objective where runs fail, so its promise
    there stays large enough to outweigh them. Without `rng` nothing is left to chance: no run is bold, and the
    veto is the mildest that the search uses.
    """
    failed, done = history.of(source) & history.failed, history.of(source) & history.done
    if not failed.any() or not done.any():
        return Worth([])
    failures, successes = history.X[failed], history.X[done]
    if rng is not None and rng.random() < min(_BOLD_RUNS_PER_FAILURE / len(failures), _MOST_BOLD):
        return Worth([], lambda points: gaps(points, failures) < _REPEAT * gaps(points, successes))
    # Of many runs, those nearest to the other kind mark the edge.
    failures, successes = (
        own[np.argsort(gaps(own, other), kind="stable")[:_MOST_RUNS]]
        for own, other in ((failures, successes), (successes, failures))
    )
    X, signs = at_source(np.vstack([failures, successes]), 0), np.repeat([1.0, -1.0], [len(failures), len(successes)])
    odds = Worth([_classifier(inputs, X, signs, rng)])
    least = np.median(odds(successes)) + np.log(_CAUTION[0] if rng is None else rng.uniform(*_CAUTION))
    return Worth(odds.criteria, lambda points: odds(points) < least)
