"""Quick models of a search's runs. They are fitted afresh for each proposal, so a resumed search repeats itself."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array
from gpfuse.fidelity.joint import joint_model
from gpfuse.inference.fitting import Fit, fit
from gpfuse.inference.model import Data, Model
from gpfuse.inference.posterior import Posterior
from gpfuse.inference.sampler import Effort
from gpfuse.kernels import Fixed, Gaussian, Kernel, Matern52, Noise, Prior, White
from gpfuse.kernels.domain import SOURCE, Domain, Input, at_source
from gpfuse.kernels.noise import Known
from gpfuse.selection.automatic import sampled_choice
from gpfuse.selection.recipe import Recipe

_EFFORT, _MEMBERS = Effort(population=32, moves=1), 4
# What separates two sources is usually far smoother than either.
_SMOOTHER_DIFFERENCE = 5.0
# In log evidence: a cheap source is trusted until the target's runs speak against it, the more so while they are few.
_BENEFIT_OF_THE_DOUBT = 2.0


class Beliefs(NamedTuple):
    """What a search assumes of its outputs."""

    inputs: tuple[Input, ...]
    has_scatter: bool
    """In a table of candidates the columns rarely explain everything, and the rest is signal, not noise."""
    noise: float | None = None


class SearchModel(NamedTuple):
    posterior: Posterior
    places: dict[int, int]
    """Where each source that proved useful stands in the posterior. The target is last."""
    offset: float
    evidence: float

    @property
    def target(self) -> int:
        return len(self.places) - 1


def _kernels(beliefs: Beliefs, longer: float = 1.0) -> list[Kernel]:
    share = longer * 0.3 * len(beliefs.inputs) ** 0.5
    # Tighter than for regression: an input written off early is never explored again.
    scales = Prior([share * (2.5 if each.categories else each.span) for each in beliefs.inputs], 1.0)
    if beliefs.has_scatter:
        return [Matern52(scales) + Gaussian(Fixed(1e-9))]
    return [Matern52(scales), Gaussian(scales)]


def _noise(beliefs: Beliefs) -> Noise:
    if beliefs.noise is None:
        return Known(0.0) if beliefs.has_scatter else White()
    return Known(beliefs.noise)


def _centred(X: Array, y: Array) -> Data:
    return Data(at_source(X, 0), y - y.mean())


def _alone(beliefs: Beliefs, data: Data) -> Fit:
    domain, kernels = Domain(beliefs.inputs, 1.0).for_output(data.y), _kernels(beliefs)
    found = fit(Model(kernels[0], _noise(beliefs), domain), data)
    for kernel in kernels[1:]:
        model = replace(found.model, kernel=kernel)
        found = max(found, fit(model, data, start=found.start_for(model)), key=lambda each: each.evidence)
    return found


def _jointly(beliefs: Beliefs, levels: list[Fit]) -> Fit:
    difference = Recipe(_kernels(beliefs, _SMOOTHER_DIFFERENCE)[-1], _noise(beliefs))
    recipes = Recipe(levels[0].model.kernel, _noise(beliefs)), *[difference] * (len(levels) - 1)
    model = joint_model(recipes, [level.model.domain for level in levels])
    parts = [level.posterior.data for level in levels]
    data = Data(
        np.vstack([at_source(part.X, at) for at, part in enumerate(parts)]), np.concatenate([p.y for p in parts])
    )
    # Each source's own fit is a good start for its kernel and its noise.
    own = [(level.optimum.theta, level.model.positions("noise")) for level in levels]
    kernels = np.concatenate([np.delete(theta, noise) for theta, noise in own])
    noises = np.concatenate([theta[noise] for theta, noise in own])
    start, links = model.space.start.copy(), model.positions("rho")
    start[np.delete(np.arange(len(start)), links)] = np.r_[kernels, noises]
    start[links] = [_slope(lower, upper) for lower, upper in pairwise(levels)]
    return fit(model, data, start=np.clip(start, model.space.lower, model.space.upper))


def _slope(lower: Fit, upper: Fit) -> float:
    """Of the upper source against the lower one's mean, in units of the ratio of their spreads."""
    own = upper.posterior.data
    means = lower.posterior.predict_mean(own.X)
    means = (means - means.mean()) / lower.model.domain.output_variance**0.5
    return float(means @ own.y / (means @ means + 0.1) / upper.model.domain.output_variance**0.5)


def fit_model(beliefs: Beliefs, X: Array, y: Array, target: int, rng: np.random.Generator) -> SearchModel:
    """A chain from the cheap sources that make the target's runs more probable; the others are ignored."""
    is_own = X[:, SOURCE] == target
    best = alone = _alone(beliefs, _centred(X[is_own], y[is_own]))
    useful: dict[int, Fit] = {}
    evidence = alone.evidence
    for source in reversed(range(target)):
        rows = X[:, SOURCE] == source
        if rows.sum() < 2 or not np.ptp(y[rows]) or not np.ptp(y[is_own]):
            continue
        levels = {source: _alone(beliefs, _centred(X[rows], y[rows])), **useful}
        if levels[source].posterior.noise(at_source(X[rows][:1], 0))[0] > 0.5 * y[rows].var():  # it is mostly noise
            continue
        joint = _jointly(beliefs, [*levels.values(), alone])
        given_the_cheap = joint.evidence - sum(level.evidence for level in levels.values())
        if given_the_cheap > evidence - _BENEFIT_OF_THE_DOUBT * (1 + 6 / is_own.sum()):
            best, useful, evidence = joint, levels, given_the_cheap
    posterior: Posterior = best.posterior
    if is_own.sum() <= 6 + 2 * len(beliefs.inputs) and best.optimum.curvature is not None:
        posterior = sampled_choice(best.model, posterior.data, _EFFORT, rng, best, _MEMBERS).posterior
    return SearchModel(
        posterior, {source: at for at, source in enumerate([*useful, target])}, float(y[is_own].mean()), evidence
    )
