"""The expected improvement in hypervolume (Emmerich et al. 2006), in logarithms.

An outcome Y gains every point z that the front does not dominate and for which Y ≤ z. With independent objectives the
expected gain is therefore ∫ Πₖ P(Yₖ ≤ zₖ) dz over that region. On one of its boxes that is
Πₖ (EIₖ(upper) − EIₖ(lower)), where EIₖ(t) is the ordinary expected improvement of objective k on the value t.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from gpfuse.arrays import Array
from gpfuse.data import Points
from gpfuse.numerics.boxes import log_measures
from gpfuse.search.acquisitions import (
    LEAST_VARIANCE,
    Acquisition,
    Scores,
    component_gradients,
    component_moments,
    log_expected_improvement,
    log_lognormal_improvement,
    mixed,
)
from gpfuse.search.pareto import Boxes
from gpfuse.solvers import Posterior


class Objective(NamedTuple):
    posterior: Posterior
    origin: float | None = None
    """If there is one, the posterior is of log(y − origin)."""

    def improvements(self, moments: Array, levels: Array) -> Scores:
        """From the components' moments: log EI as (points, levels), and its derivatives in those moments."""
        mean, variance = moments[:, 0, :, None], moments[:, 1, :, None]
        std = np.sqrt(variance + LEAST_VARIANCE * self.posterior.domain.output_variance)
        if self.origin is None:
            scores = log_expected_improvement(mean, std, levels)
        else:
            scores = log_lognormal_improvement(mean, std, np.log(np.maximum(levels - self.origin, 1e-300)))
        return mixed(scores, std, self.posterior.components[1])


class LocationPrior(NamedTuple):
    """The belief that the best designs lie near each other: a log weight of −strength × the squared distance to one."""

    centres: Array
    columns: Sequence[int]
    strength: float

    def with_gradients(self, X: Array) -> tuple[Array, Array]:
        own, centres, gradients = X[:, self.columns], self.centres[:, self.columns], np.zeros(X.shape)
        if not len(self.columns):
            return np.zeros(len(X)), gradients
        offsets = own - centres[cdist(own, centres, "sqeuclidean").argmin(axis=1)]
        gradients[:, self.columns] = -2 * self.strength * offsets
        return -self.strength * (offsets * offsets).sum(axis=1), gradients


@dataclass(frozen=True, kw_only=True)
class HypervolumeImprovement(Acquisition):
    """Times its factors, which are those of the constraints and of not failing."""

    objectives: Sequence[Objective]
    boxes: Boxes
    source: int
    prior: LocationPrior

    def from_moments(self, moments: Sequence[Array]) -> tuple[Array, list[Array]]:
        """Given each objective's as (components, 2, points): the bare score, and its derivatives in them."""
        terms = zip(self.objectives, moments, self.boxes.levels, strict=True)
        parts = [objective.improvements(own, levels) for objective, own, levels in terms]
        cumulative = np.stack([logs for logs, _, _ in parts], axis=1)
        slopes = np.zeros(cumulative.shape)
        scores = log_measures(cumulative, self.boxes.corners, np.log(self.boxes.weights), slopes)
        return scores, [np.einsum("mkpl,pl->kmp", part[1:], slopes[:, at]) for at, part in enumerate(parts)]

    def __call__(self, X: Array) -> Array:
        moments = [component_moments(each.posterior, Points.at(X, self.source)) for each in self.objectives]
        return super().__call__(X) + self.prior.with_gradients(X)[0] + self.from_moments(moments)[0]

    def with_gradients(self, X: Array) -> tuple[Array, Array]:
        both = [component_gradients(each.posterior, Points.at(X, self.source)) for each in self.objectives]
        moments, moment_gradients = zip(*both, strict=True)
        scores, by_moment = self.from_moments(moments)
        gradients = np.einsum("kmi,kmic->ic", np.concatenate(by_moment), np.concatenate(moment_gradients))
        for more, its_gradients in (super().with_gradients(X), self.prior.with_gradients(X)):
            scores, gradients = scores + more, gradients + its_gradients
        return scores, gradients
