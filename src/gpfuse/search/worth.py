"""An acquisition on a posterior, averaged over its sampled hyperparameters and weighed by the odds of success."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.mixture import as_mixture
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels.domain import at_source
from gpfuse.search.acquisitions import Acquisition

# An exact model's variance at its own data is rounding error.
_LEAST_VARIANCE = 1e-15
# However cheap, a run that resolves less than this share of the doubt has no more to tell.
_LEAST_RESOLVED = 0.05


class Criterion(NamedTuple):
    posterior: Posterior
    acquisition: Acquisition
    best: float
    source: int
    """Of the posterior, at which the points are judged."""


def _combine(criterion: Criterion, moments: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The log of the members' mean worth, and its derivatives in each member's mean and variance."""
    std = np.sqrt(moments[:, 1] + _LEAST_VARIANCE * criterion.posterior.domain.output_variance)
    scores, by_mean, by_std = (
        part.reshape(std.shape) for part in criterion.acquisition(moments[:, 0].ravel(), std.ravel(), criterion.best)
    )
    if len(weights) == 1:
        return scores[0], by_mean, by_std / (2 * std)
    peak = scores.max(axis=0)
    shares = weights[:, None] * np.exp(scores - peak)
    total = shares.sum(axis=0)
    return peak + np.log(total), shares / total * by_mean, shares / total * by_std / (2 * std)


@dataclass(frozen=True)
class Worth:
    """The product of its criteria, as a logarithm."""

    criteria: list[Criterion]
    veto: Callable[[Array], np.ndarray] | None = None

    def times(self, other: "Worth") -> "Worth":
        return Worth(self.criteria + other.criteria, other.veto)

    def _vetoed(self, X: Array) -> Array:
        """Finite, so that the points still have an order if all are vetoed."""
        return np.zeros(len(X)) if self.veto is None else -1e9 * self.veto(X)

    def __call__(self, X: Array) -> Array:
        total = self._vetoed(X)
        for criterion in self.criteria:
            members, weights = as_mixture(criterion.posterior).predicting
            rows = at_source(X, criterion.source)
            total += _combine(criterion, np.array([member.predict(rows) for member in members]), weights)[0]
        return total

    def with_slopes(self, X: Array) -> tuple[Array, Array]:
        total, slopes = self._vetoed(X), np.zeros(X.shape)
        for criterion in self.criteria:
            members, weights = as_mixture(criterion.posterior).predicting
            rows = at_source(X, criterion.source)
            moments, changes = zip(*(member.moments_and_slopes(rows) for member in members), strict=True)
            scores, *by_moment = _combine(criterion, np.array(moments), weights)
            total += scores
            slopes += np.einsum("kmi,mkic->ic", np.array(by_moment), np.array(changes))
        return total, slopes

    def through(self, source: int, X: Array) -> Array:
        """The worth of a run on another source: the first criterion, with only the doubt that the run resolves."""
        first = self.criteria[0]
        members, weights = as_mixture(first.posterior).predicting
        wanted, bought = at_source(X, first.source), at_source(X, source)
        moments, doubt = [], np.zeros(len(X))
        for weight, member in zip(weights, members, strict=True):
            here, run = member.at(wanted), member.at(bought)
            shared, (mean, variance) = np.diag(here.covariance(run)), here.moments
            own = run.moments[1] + member.noise(bought) + 1e3 * _LEAST_VARIANCE * member.domain.output_variance
            moments.append((np.maximum(mean, first.best), np.minimum(shared**2 / own, variance)))
            doubt += weight * (variance + 1e-9 * member.domain.output_variance)
        scores = _combine(first, np.array(moments), weights)[0] + Worth(self.criteria[1:])(X)
        return np.where(weights @ np.array(moments)[:, 1] > _LEAST_RESOLVED * doubt, scores, -np.inf)
