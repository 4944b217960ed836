"""Robust design: the best inputs x for a statistic Z(x) of the output over uncertain inputs ξ.

The design comes from the expected improvement of Z. Then ξ and the source are those that would move Z there most, for
their cost (after Janusevskis and Le Riche 2013).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Points
from gpfuse.numerics.threads import threads_for
from gpfuse.search import candidates
from gpfuse.search.acquisitions import log_expected_improvement
from gpfuse.search.failures import success_odds
from gpfuse.search.history import Proposal
from gpfuse.search.models import SearchModels
from gpfuse.search.space import Space
from gpfuse.solvers import Posterior

# Designs that are screened by the model's mean, and those of them that then get draws of Z.
_CLOUD, _SHORTLIST = 150, 8
# Far from the leader, a design is screened by this many standard deviations less than the mean.
_OPTIMISM = 2.0
# On the unit cube: how far from the leader its neighbours lie.
_NEARBY_REACH = 0.3
# Draws of the function that give Z's distribution, and those that give a run's effect on it.
_DRAWS, _PROBING_DRAWS = 128, 8


@dataclass(frozen=True, eq=False)
class Robust:
    columns: list[int]
    nodes: Array
    """Equally likely values of those columns of X."""
    statistic: Callable[[Array], Array]
    """From (nodes, draws) values of the output that the models see, to the (draws,) values to be minimised."""

    def _at_nodes(self, design: Array) -> Array:
        X = np.tile(design, (len(self.nodes), 1))
        X[:, self.columns] = self.nodes
        return X

    def _shortlist(self, models: SearchModels, designs: Array, optimism: float = 0.0) -> Array:
        """The best designs by Z of the model's mean less `optimism` deviations, which needs no draws."""
        if not len(designs):
            return designs
        mean, variance = models.predict(np.vstack([self._at_nodes(design) for design in designs]))
        values = (mean - optimism * np.sqrt(variance)).reshape(len(designs), -1).T
        return designs[np.argsort(self.statistic(values), kind="stable")[:_SHORTLIST]]

    def _draws(self, models: SearchModels, posterior: Posterior, design: Array) -> Array:
        """Every design gets the same random numbers. Centring them makes the estimate of a mean exact."""
        points = models.on_target(self._at_nodes(design))
        draws = posterior.sample(points, _DRAWS, np.random.default_rng(0))
        return draws + (posterior.predict_mean(points) - draws.mean(axis=1))[:, None]

    def _moments(self, models: SearchModels, posterior: Posterior, designs: Array) -> tuple[Array, Array]:
        """Z's mean and standard deviation at each design."""
        with threads_for(len(models.history)):
            Z = np.array([self.statistic(self._draws(models, posterior, design)) for design in designs])
        return Z.mean(axis=1), Z.std(axis=1)

    def leader(self, models: SearchModels) -> tuple[Array, float]:
        """Of the allowed designs that were run, the one with the least Z; and Z's mean there."""
        designs = self._shortlist(models, models.history.X[models.history.feasible])
        means, _ = self._moments(models, models.objective.posterior, designs)
        return designs[means.argmin()], means.min()

    def log_expected_improvement(self, models: SearchModels, designs: Array, best: float) -> Array:
        means, stds = self._moments(models, models.believer, designs)
        return log_expected_improvement(means, stds + 1e-9 * (np.ptp(means) or 1.0), best)[0]

    def _effects(self, models: SearchModels, design: Array, runs: Points) -> Array:
        """The variance of the change in Z that each run's result would make."""
        posterior = models.believer
        scale = posterior.domain.output_variance
        covariances = posterior.covariance(models.on_target(self._at_nodes(design)), runs)
        shifts = covariances / np.sqrt(posterior.predict(runs, noisy=True)[1] + 1e-12 * scale)
        draws = self._draws(models, posterior, design).T[:_PROBING_DRAWS, :, None]
        changes = np.array([self.statistic(draw + shifts) - self.statistic(draw - shifts) for draw in draws]) / 2
        if changes.any():
            return (changes**2).mean(axis=0)
        # A probability may not move at all. Then the run that says most about the output wins, but not over one that
        # does move it from another source.
        return 1e-100 * (shifts**2).mean(axis=0) / scale

    def propose(
        self, space: Space, models: SearchModels, sources: list[int], rng: np.random.Generator
    ) -> Proposal | None:
        history = models.history
        if not history.feasible.any():
            return None
        leader, best = self.leader(models)
        nearby = candidates.around(space, leader[None], _NEARBY_REACH, _CLOUD, rng)
        cloud = candidates.sample(space, _CLOUD, rng)
        shortlists = self._shortlist(models, nearby), self._shortlist(models, cloud, _OPTIMISM)
        designs = np.vstack([*shortlists, cloud[: 2 * _SHORTLIST]])
        useful = models.objective.sources if history.may_spend_on_cheap_runs else [history.target]
        odds = {source: success_odds(space.inputs, history, source, rng) for source in sources if source in useful}
        scores = self.log_expected_improvement(models, designs, best) + odds[history.target](designs)
        for design in designs[np.argsort(-scores, kind="stable")]:
            offers = []
            for source, success in odds.items():
                X = self._at_nodes(design)
                X = X[candidates.is_new(space, X, history.X[history.of(source)]) & space.is_allowed(X)]
                if len(X):
                    effects = self._effects(models, design, Points.at(X, source)) / history.costs[source]
                    values = np.log(effects + 1e-300) + success(X)
                    offers.append((values.max(), Proposal(X[values.argmax()], source)))
            if offers:
                return max(offers, key=lambda offer: offer[0])[1]
        return None
