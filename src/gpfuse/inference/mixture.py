"""A model averaged over hyperparameters or structures: a weighted list of posteriors."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from gpfuse.arrays import Array
from gpfuse.inference.model import Data
from gpfuse.inference.posterior import ALL, Posterior, Rows
from gpfuse.kernels.domain import Domain


@dataclass(frozen=True, eq=False)
class Mixture(Posterior):
    members: tuple[Posterior, ...]
    weights: Array

    @property
    def data(self) -> Data:  # type: ignore[override]
        return self.members[0].data

    @property
    def domain(self) -> Domain:
        return self.members[0].domain

    def mean(self, X: Array) -> Array:
        return self.weights @ np.array([member.mean(X) for member in self.members])

    def moments(self, X: Array) -> tuple[Array, Array]:
        means, variances = np.array([member.moments(X) for member in self.members]).swapaxes(0, 1)
        mean = self.weights @ means
        return mean, self.weights @ (variances + (means - mean) ** 2)

    def _deviations(self, X: Array) -> Array:
        means = np.array([member.mean(X) for member in self.members])
        return means - self.weights @ means

    def covariance(self, A: Array, B: Array) -> Array:
        left = self._deviations(A)
        total = (left.T * self.weights) @ (left if B is A else self._deviations(B))
        for weight, member in zip(self.weights, self.members, strict=True):
            total += weight * member.covariance(A, B)
        return total

    def noise(self, X: Array) -> Array:
        return self.weights @ np.array([member.noise(X) for member in self.members])

    def slopes(self, X: Array) -> tuple[Array, Array]:
        means, variances = np.array([member.slopes(X) for member in self.members]).swapaxes(0, 1)
        variances += 2 * self._deviations(X)[:, :, None] * means
        return np.tensordot(self.weights, means, 1), np.tensordot(self.weights, variances, 1)

    def sample(self, X: Array, count: int, rng: np.random.Generator) -> Array:
        chosen, draws = rng.choice(len(self.members), count, p=self.weights), np.empty((len(X), count))
        for index in np.unique(chosen):
            draws[:, chosen == index] = self.members[index].sample(X, int((chosen == index).sum()), rng)
        return draws

    def condition(self, new: Data) -> "Mixture":
        return Mixture(tuple(member.condition(new) for member in self.members), self.weights)

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        """Each member is reweighted to forget the row, since its weight too was learned from that row."""
        means, variances = np.array([member.leave_one_out(rows) for member in self.members]).swapaxes(0, 1)
        surprise = 0.5 * ((self.data.y[rows] - means) ** 2 / variances + np.log(variances))
        weights = softmax(np.log(self.weights)[:, None] + surprise, axis=0)
        mean = (weights * means).sum(axis=0)
        return mean, (weights * (variances + (means - mean) ** 2)).sum(axis=0)

    def prior(self) -> "Mixture":
        return Mixture(tuple(member.prior() for member in self.members), self.weights)


def weighted_members(posterior: Posterior) -> list[tuple[float, Posterior]]:
    """Any posterior as a list of plain ones with their weights."""
    if isinstance(posterior, Mixture):
        return list(zip(posterior.weights.tolist(), posterior.members, strict=True))
    return [(1.0, posterior)]


def mix(posteriors: list[Posterior], weights: Array, most: int) -> Posterior:
    """Their average, thinned evenly to at most `most` members, because a prediction visits each."""
    flat = [(weight * own, member) for weight, each in zip(weights, posteriors, strict=True)
            for own, member in weighted_members(each)]  # fmt: skip
    counts = np.bincount(evenly_chosen(np.array([weight for weight, _ in flat]), most, 0.5))
    kept = np.flatnonzero(counts)
    return flat[kept[0]][1] if len(kept) == 1 else Mixture(tuple(flat[at][1] for at in kept), counts[kept] / most)


def evenly_chosen(weights: Array, count: int, offset: float) -> np.ndarray:
    """Systematic resampling: `count` indices, each about as often as its weight deserves."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (np.arange(count) + offset) * (edges[-1] / count))
