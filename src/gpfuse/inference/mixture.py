"""A model averaged over hyperparameters or structures: a weighted list of exact posteriors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.exact import ExactPosterior, ExactSite, Inherited
from gpfuse.inference.model import Data
from gpfuse.inference.posterior import ALL, Posterior, Rows, Site
from gpfuse.kernels.domain import Domain


def pooled(moments: Array, weights: Array) -> Array:
    """A mixture's moments from its members', which are (members, 1 or 2, points)."""
    total = np.einsum("m,mkp->kp", weights, moments)
    if len(total) > 1:
        deviations = moments[:, 0] - total[0]
        total[1] += np.einsum("m,mp,mp->p", weights, deviations, deviations)
    return total


class MixtureSite(Site):
    def __init__(self, sites: list[ExactSite], weights: Array) -> None:
        self.sites, self.weights, each = sites, weights, np.array([site.moments for site in sites])
        self.moments = pooled(each, weights)
        self._deviations = np.sqrt(weights)[:, None] * (each[:, 0] - self.moments[0])

    def covariance(self, other: "MixtureSite", inherited: Array | None = None) -> Array:
        total = self._deviations.T @ other._deviations
        for weight, own, others in zip(self.weights.tolist(), self.sites, other.sites, strict=True):
            part = own.covariance(others, inherited)
            part *= weight
            total += part
        return total


@dataclass(frozen=True, eq=False)
class Mixture(Posterior):
    members: tuple[ExactPosterior, ...]
    weights: Array
    stand_in_weights: Array | None = None
    """Weights, mostly zero, under which a few members predict as all do. Predictions visit only those."""

    @property
    def data(self) -> Data:  # type: ignore[override]
        return self.members[0].data

    @property
    def domain(self) -> Domain:
        return self.members[0].domain

    @cached_property
    def predicting(self) -> tuple[list[ExactPosterior], Array]:
        weights = self.weights if self.stand_in_weights is None else self.stand_in_weights
        return [self.members[at] for at in np.flatnonzero(weights)], weights[weights > 0]

    @property
    def suits_threads(self) -> bool:
        return all(member.suits_threads for member in self.predicting[0])

    def at(self, X: Array, inherited: Inherited | None = None) -> MixtureSite:
        members, weights = self.predicting
        return MixtureSite([member.at(X, inherited) for member in members], weights)

    def moments(self, X: Array, with_variance: bool = True) -> Array:
        members, weights = self.predicting
        return pooled(np.array([member.moments(X, with_variance) for member in members]), weights)

    def noise(self, X: Array) -> Array:
        members, weights = self.predicting
        return weights @ np.array([member.noise(X) for member in members])

    def slopes(self, X: Array, with_variance: bool = True) -> Array:
        members, weights = self.predicting
        slopes = np.array([member.slopes(X, with_variance) for member in members])
        if with_variance:
            means = np.array([member.moments(X, False)[0] for member in members])
            slopes[:, 1] += 2 * (means - weights @ means)[:, :, None] * slopes[:, 0]
        return np.tensordot(weights, slopes, 1)

    def sample(self, X: Array, count: int, rng: np.random.Generator) -> Array:
        members, weights = self.predicting
        chosen, draws = rng.choice(len(members), count, p=weights), np.empty((len(X), count))
        for index in np.unique(chosen):
            draws[:, chosen == index] = members[index].sample(X, int((chosen == index).sum()), rng)
        return draws

    def condition(self, new: Data) -> "Mixture":
        data, predicting = self.data.plus(new), self.predicting[0]
        return replace(self, members=tuple(m.condition(new) if m in predicting else m.on(data) for m in self.members))

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        """Each member is reweighted to forget the row, since its weight too was learned from that row."""
        means, variances = np.array([member.leave_one_out(rows) for member in self.members]).swapaxes(0, 1)
        surprise = 0.5 * ((self.data.y[rows] - means) ** 2 / variances + np.log(variances))
        weights = self.weights[:, None] * np.exp(surprise - surprise.max(axis=0))
        weights /= weights.sum(axis=0)
        mean = (weights * means).sum(axis=0)
        return mean, (weights * (variances + (means - mean) ** 2)).sum(axis=0)

    def prior(self) -> "Mixture":
        return Mixture(tuple(member.prior() for member in self.members), self.weights)


def as_mixture(posterior: Posterior) -> Mixture:
    """An exact posterior is a mixture of one."""
    if isinstance(posterior, ExactPosterior):
        return Mixture((posterior,), np.ones(1))
    assert isinstance(posterior, Mixture)
    return posterior


def mix(posteriors: list[Posterior], weights: Array, most: int) -> Posterior:
    """Their average, thinned evenly to at most `most` members."""
    parts = [as_mixture(each) for each in posteriors]
    members = [member for part in parts for member in part.members]
    shares = np.concatenate([weight * part.weights for weight, part in zip(weights, parts, strict=True)])
    counts = np.bincount(evenly_chosen(shares, most, 0.5))
    kept = np.flatnonzero(counts)
    return members[kept[0]] if len(kept) == 1 else Mixture(tuple(members[at] for at in kept), counts[kept] / most)


def evenly_chosen(weights: Array, count: int, offset: float) -> np.ndarray:
    """Systematic resampling: `count` indices, each about as often as its weight deserves."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (np.arange(count) + offset) * (edges[-1] / count))
