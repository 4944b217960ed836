"""Which run is worth making again.

Where noise is suspected, the best run is made once more; if its result is the same, no other ever is. Under noise, repeats
compete with new points by the knowledge gradient (Frazier et al. 2009): how much better the answer is expected to be
after that run.
"""

import os
import numpy as np
from scipy.spatial.distance import cdist

from gpfuse.arrays import Array
from gpfuse.search import candidates
from gpfuse.search.acquisitions import log_expected_improvement
from gpfuse.search.history import History, Proposal
from gpfuse.search.models import SearchModels
from gpfuse.search.noise import has_found_noise, shown_noise, suspects_noise
from gpfuse.search.space import Space, distinct
V = os.environ.get("V", "")

# Looking for noise may take two more fits, so it is done once in so many runs.
_LOOK_EVERY = 6
# The points that may be repeated are the best by the mean less so many standard deviations.
_CONTENDERS, _OPTIMISM = 40, 2.0
# As a share of the objective's variance, and for logarithms of probabilities: what stands in for zero.
_JITTER, _LEAST_ODDS = 1e-10, 1e-300


def _repeatable(space: Space, history: History) -> np.ndarray:
    """The target's finished runs that may be asked for. A point where one has failed is left alone."""
    rows = history.done & history.inside & history.of(history.target)
    X, failures = history.X[rows], history.X[history.failed & history.of(history.target)]
    rows[rows] = space.is_allowed(X) & candidates.is_new(space, X, failures)
    return rows


def _check_for_noise(space: Space, history: History) -> Array | None:
    """The best run's point; None if a repeat is under way, or has been tried."""
    own, rows = history.X[history.of(history.target)], np.flatnonzero(_repeatable(space, history))
    if not len(rows) or len(distinct(own)) < len(own):
        return None
    return history.X[rows[np.lexsort((history.values[rows], ~history.feasible[rows]))[0]]]


def _cannot_show_noise(history: History) -> bool:
    """Whether even a linear model passes through every run, as with one run of each choice of a category."""
    X = history.X[history.done & history.of(history.target)]
    return 1 < len(X) == np.linalg.matrix_rank(np.c_[X, np.ones(len(X))])


def _is_worth_a_check(models: SearchModels, new: Proposal | None, is_last: bool) -> bool:
    history = models.history
    if new is None:
        return _cannot_show_noise(history) or suspects_noise(models.spec, history)
    # That is a turn for a global step, so these models have been fitted already.
    if new.source != history.target or not (is_last or history.of(history.target).sum() % _LOOK_EVERY == 1):
        return False
    posteriors = models.objective.posterior, *(each.posterior for each in models.constraints)
    return (models.spec.is_table or any(map(has_found_noise, posteriors))) and suspects_noise(models.spec, history)


def _shifts(models: SearchModels, X: Array) -> Array:
    """[i, j] is the change in the mean at point i for one standard deviation of a run at j, after the pending runs."""
    history, posterior = models.history, models.objective.posterior
    pending = history.X[~history.done & ~history.failed & history.of(history.target)]
    points, count = models.on_target(np.vstack([X, pending])), len(X)
    covariance = posterior.covariance(points, points)
    noise = posterior.noise(points) + _JITTER * posterior.domain.output_variance
    cross = covariance[count:, :count]
    told = cross.T @ np.linalg.lstsq(covariance[count:, count:] + np.diag(noise[count:]), cross)[0]
    covariance = covariance[:count, :count] - told
    return covariance / np.sqrt(np.maximum(np.diag(covariance), 0) + noise[:count])


def _log_knowledge_gradients(models: SearchModels, X: Array, runs: np.ndarray) -> Array:
    """For one more run at each of these points, which have had so many. A point needs one to be the answer.

    Only the likeliest change of leader is counted. That is a lower bound, whose logarithm does not underflow.
    """
    mean, odds, shifts = models.predict(X)[0], models.feasibility(X), _shifts(models, X)
    is_answer = (runs > 0) & (odds > 0.5)
    leader = np.lexsort((mean, ~is_answer))[0]
    least = _JITTER * models.objective.posterior.domain.output_variance**0.5
    stds, lag = np.abs(shifts - shifts[leader]) + least, mean - mean[leader]
    gains = log_expected_improvement(lag[:, None], stds, 0.0)[0] + np.log(odds + _LEAST_ODDS)[:, None]
    is_answer[leader] = False
    gains = np.where(is_answer[:, None] | np.diag(runs == 0), gains, -np.inf).max(axis=0)
    # A repeat may also settle whether a point that would win is feasible, or whether the leader is.
    stakes = np.maximum(-lag, 0.0)
    stakes[leader] = lag[is_answer].min(initial=np.ptp(mean))
    doubts = np.where(runs > 0, np.minimum(odds, 1 - odds) / (1 + runs), 0.0)
    return np.logaddexp(gains, np.log(stakes * doubts + _LEAST_ODDS))


def _under_noise(space: Space, models: SearchModels, new: Proposal | None, rng: np.random.Generator, is_last) -> Proposal | None:
    """The new run or a repeat, whichever is worth more."""
    history = models.history
    X = distinct(history.X[_repeatable(space, history)])
    if not len(X) or (new is not None and new.source != history.target):
        return new
    if "n" in V and new is not None: return new
    (mean, variance), odds = models.predict(X), models.feasibility(X)
    if new is not None and not (odds > 0.5).any():
        return new
    X = X[np.lexsort((mean - _OPTIMISM * np.sqrt(variance), odds <= 0.5))[:_CONTENDERS]]
    fresh = X[:0] if new is None else new.point[None]
    if "c" in V and new is not None and ("e" not in V or is_last):
        cloud = space.listed if space.listed is not None else candidates.around(space, models.leaders.X[:3], 0.3, 300, rng)
        cloud = cloud[candidates.is_new(space, cloud, history.X)]
        m, v = models.predict(cloud)
        keep = np.unique(np.r_[np.argsort(m)[:10], np.argsort(m - v**0.5)[:15], np.argsort(m - 2 * v**0.5)[:15]])
        fresh = np.vstack([fresh, cloud[keep]])
    runs = np.r_[np.zeros(len(fresh)), (cdist(X, history.X[history.of(history.target)]) == 0).sum(axis=1)]
    X = np.vstack([fresh, X])
    best = int(_log_knowledge_gradients(models, X, runs).argmax())
    return new if best == 0 and new is not None else Proposal(X[best], history.target)


def new_or_repeated(space: Space, models: SearchModels, new: Proposal | None, is_last: bool, rng, closing) -> Proposal | None:
    """The next run, given the best `new` one, or None if no new point is left."""
    history = models.history
    if any(shown := shown_noise(history)):
        return _under_noise(space, models, new, rng, closing)
    if None in shown and _is_worth_a_check(models, new, is_last):
        if (point := _check_for_noise(space, history)) is not None:
            return Proposal(point, history.target, new.gain if new else np.inf)
    return new
