"""A model averaged over hyperparameters or structures: a weighted list of posteriors.

Its mean is Σ wₘμₘ, and its variance Σ wₘ(σₘ² + (μₘ − μ)²). A prediction costs as much as all its members', so the
mixture is reduced: a few members are reweighted until they predict, at some probe points, as all of them do.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data.dataset import ALL, Dataset, Points, Rows, subset_order
from gpfuse.data.inputs import Domain
from gpfuse.intervals import Support
from gpfuse.numerics.threads import threads_for
from gpfuse.solvers.posterior import Diagnostics, Posterior, Predictive, Writer

# The errors that a reduction may make in the mean and in the standard deviation, in units of the latter, as a root
# mean square over the probes. Both are below the sampling error of the mixture itself.
_MEAN_TOLERANCE, _STD_TOLERANCE = 0.04, 0.07
_MOST_KEPT_MEMBERS = 12
# A reduction seldom gets below this many members, so it is not tried on so few.
_FEW_MEMBERS = 4
_PROBES = 96
# Probes reach this share of each range beyond the data, where members differ most.
_BEYOND_THE_DATA = 0.1


def pooled(moments: Array, weights: Array) -> Array:
    """A mixture's moments from its members', which are (members, 1 or 2, points)."""
    total = np.einsum("m,mkp->kp", weights, moments)
    if len(total) > 1:
        deviations = moments[:, 0] - total[0]
        total[1] += np.einsum("m,mp,mp->p", weights, deviations, deviations)
    return total


class MixturePredictive(Predictive):
    def __init__(self, members: list[Predictive], weights: Array) -> None:
        self._members, self._weights = members, weights.tolist()
        each = np.array([member.moments for member in members])
        self.moments = pooled(each, weights)
        self._deviations = np.sqrt(weights)[:, None] * (each[:, 0] - self.moments[0])

    def covariance(self, other: "MixturePredictive") -> Array:
        total = self._deviations.T @ other._deviations
        for weight, own, others in zip(self._weights, self._members, other._members, strict=True):
            part = own.covariance(others)
            part *= weight
            total += part
        return total

    def parent_weights(self) -> tuple[float, Array]:
        shares, weights = zip(*(member.parent_weights() for member in self._members), strict=True)
        weighted = [weight * each for weight, each in zip(self._weights, weights, strict=True)]
        return float(np.dot(self._weights, shares)), sum(weighted[1:], weighted[0])


@dataclass(frozen=True, eq=False)
class Mixture(Posterior):
    members: tuple[Posterior, ...]
    """They have all seen the same rows."""
    weights: Array
    reduced_weights: Array | None = None
    """Mostly zero. Predictions use these; leave-one-out and the diagnostics use all the members."""

    @property
    def data(self) -> Dataset:  # type: ignore[override]
        return self.members[0].data

    @property
    def domain(self) -> Domain:
        return self.members[0].domain

    @cached_property
    def components(self) -> tuple[Sequence[Posterior], Array]:
        weights = self.weights if self.reduced_weights is None else self.reduced_weights
        return [self.members[at] for at in np.flatnonzero(weights)], weights[weights > 0]

    @property
    def suits_threads(self) -> bool:
        return all(member.suits_threads for member in self.components[0])

    @cached_property
    def support(self) -> Support:
        return reduce(Support.hull, [member.support for member in self.components[0]])

    def uses_columns(self, columns: range) -> bool:
        return any(member.uses_columns(columns) for member in self.components[0])

    def at(self, points: Points) -> MixturePredictive:
        members, weights = self.components
        return MixturePredictive([member.at(points) for member in members], weights)

    def moments(self, points: Points, with_variance: bool = True) -> Array:
        members, weights = self.components
        return pooled(np.array([member.moments(points, with_variance) for member in members]), weights)

    def noisy_moments(self, points: Points) -> Array:
        members, weights = self.components
        return pooled(np.array([member.noisy_moments(points) for member in members]), weights)

    def noise(self, points: Points) -> Array:
        members, weights = self.components
        return weights @ np.array([member.noise(points) for member in members])

    def gradients(self, points: Points, with_variance: bool = True) -> Array:
        members, weights = self.components
        gradients = np.array([member.gradients(points, with_variance) for member in members])
        if with_variance:  # the members' disagreement changes too
            means = np.array([member.moments(points, False)[0] for member in members])
            gradients[:, 1] += 2 * (means - weights @ means)[:, :, None] * gradients[:, 0]
        return np.tensordot(weights, gradients, 1)

    def sample(self, points: Points, count: int, rng: np.random.Generator) -> Array:
        members, weights = self.components
        chosen = rng.choice(len(members), count, p=weights)
        draws = np.empty((len(points), count))
        for index in np.unique(chosen):
            draws[:, chosen == index] = members[index].sample(points, int((chosen == index).sum()), rng)
        return draws

    def condition(self, new: Dataset) -> "Mixture":
        """Members that predictions do not use are not solved."""
        data, predicting = self.data.plus(new), self.components[0]
        members = [each.condition(new) if each in predicting else each.with_data(data) for each in self.members]
        return replace(self, members=tuple(members))

    def with_data(self, data: Dataset) -> "Mixture":
        return replace(self, members=tuple(member.with_data(data) for member in self.members))

    def prior(self) -> "Mixture":
        """Of all the members, since the reduction holds only for the posterior."""
        return Mixture(tuple(member.prior() for member in self.members), self.weights)

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        """Each member is reweighted to forget the row, since its weight too was learned from that row."""
        means, variances = np.array([member.leave_one_out(rows) for member in self.members]).swapaxes(0, 1)
        losses = 0.5 * ((self.data.y[rows] - means) ** 2 / variances + np.log(variances))
        weights = self.weights[:, None] * np.exp(losses - losses.max(axis=0))
        weights /= weights.sum(axis=0)
        mean = (weights * means).sum(axis=0)
        return mean, (weights * (variances + (means - mean) ** 2)).sum(axis=0)

    def diagnostics(self) -> Diagnostics:
        parts: dict[tuple[str, int | None], float] = defaultdict(float)
        logarithmic_share = 0.0
        for weight, member in zip(self.weights.tolist(), self.members, strict=True):
            own = member.diagnostics()
            logarithmic_share += weight * own.logarithmic_share
            for part, probability in own.parts.items():
                parts[part] += weight * probability
        return Diagnostics(parts=parts, logarithmic_share=logarithmic_share)

    def write(self, writer: Writer) -> Any:
        return writer.mixture(self)


def systematic_resampling(weights: Array, count: int, offset: float) -> np.ndarray:
    """`count` indices, each about as often as its weight deserves. `offset` lies between 0 and 1."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (np.arange(count) + offset) * (edges[-1] / count))


def mix(posteriors: Sequence[Posterior], weights: Array, most: int) -> Posterior:
    """The average of their components, thinned evenly to at most `most` members."""
    members = [member for each in posteriors for member in each.components[0]]
    shares = np.concatenate([weight * each.components[1] for weight, each in zip(weights, posteriors, strict=True)])
    counts = np.bincount(systematic_resampling(shares, most, 0.5))
    kept = np.flatnonzero(counts)
    if len(kept) == 1:
        return members[kept[0]]
    return Mixture(tuple(members[at] for at in kept), counts[kept] / most)


def is_worth_reducing(posterior: Posterior) -> bool:
    return len(posterior.components[0]) > _FEW_MEMBERS


def probe_points(domain: Domain, data: Dataset) -> Dataset:
    """Rows of the data, moved: half to between two rows, and half to anywhere in and just beyond the ranges."""
    rng, half = np.random.default_rng(0), _PROBES // 2
    probes = data.take(np.resize(subset_order(data, domain.inputs)[:_PROBES], _PROBES))
    partners, steps = rng.permutation(_PROBES)[:half], rng.uniform(0.05, 0.5, half)
    for each in domain.numeric:
        values = probes.X[:, each.column]
        values[:half] += steps * (values[partners] - values[:half])
        values[half:] = each.low + each.span * rng.uniform(-_BEYOND_THE_DATA, 1 + _BEYOND_THE_DATA, half)
    return probes


def _sparse_weights(gram: Array) -> Array:
    """Few positive weights of sum 1 that bring wᵀGw below 1: add the best member, refit, drop what turns negative."""
    ridge, least_gain = 1e-7, 1e-4
    used = [int(gram.diagonal().argmin())]
    weights: np.ndarray = np.ones(1)
    for _ in range(3 * _MOST_KEPT_MEMBERS):
        pull = gram[:, used] @ weights
        misfit = pull[used] @ weights
        if misfit < 1 or len(used) == _MOST_KEPT_MEMBERS:
            break
        gains = np.maximum(misfit - pull, 0) ** 2 / (gram.diagonal() - 2 * pull + misfit + ridge)
        gains[used] = 0.0
        if gains.max() < least_gain * misfit:
            break
        used.append(int(gains.argmax()))
        while True:
            weights = np.linalg.solve(gram[np.ix_(used, used)] + ridge * np.eye(len(used)), np.ones(len(used)))
            weights /= weights.sum()
            if weights.min() > 0:
                break
            del used[weights.argmin()]
    return weights @ np.eye(len(gram))[used]


def reduced(posterior: Posterior, probes: Points) -> Mixture:
    """The same mixture, which predicts through only a few of its members."""
    members, weights = posterior.components
    with threads_for(len(posterior.data)):
        moments = np.array([member.moments(probes) for member in members])
        noises = np.array([member.noise(probes) for member in members])
        mean, variance = pooled(moments, weights)
        noise = weights @ noises
        variance += 1e-12 * posterior.domain.output_variance  # below this it is rounding error
        offsets = moments[:, 0] - mean
        excess = moments[:, 1] + offsets**2
        excess -= weights @ excess
        # Each is linear in the weights. A relative error in a variance is twice that in its root.
        std_errors = np.hstack([excess / variance, (noises - noise) / (variance + noise)]) / 2
        errors = np.hstack([offsets / np.sqrt(variance) / _MEAN_TOLERANCE, std_errors / _STD_TOLERANCE])
        return Mixture(tuple(members), weights, _sparse_weights(errors @ errors.T / len(probes)))
