"""Robust design: the best inputs x for a statistic Z(x) of the output over uncertain inputs ξ.

The design comes from the expected improvement of Z; then ξ and the source are those that would move Z there
most, for their cost.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels.domain import at_source
from gpfuse.numerics.threads import threads_for
from gpfuse.search import candidates
from gpfuse.search.acquisitions import log_expected_improvement
from gpfuse.search.history import Proposal
from gpfuse.search.outlook import Outlook
from gpfuse.search.space import Space

_CLOUD, _SHORTLIST, _DRAWS, _PROBING_DRAWS = 150, 8, 128, 8


@dataclass(frozen=True, eq=False)
class Robust:
    columns: list[int]
    nodes: Array
    """Equally likely values of those columns of X."""
    statistic: Callable[[Array], Array]
    """From (nodes, draws) values of the output that the models see, to the (draws,) values to be minimised."""

    def _at_nodes(self, design: Array, source: int) -> Array:
        rows = at_source(np.tile(design, (len(self.nodes), 1)), source)
        rows[:, self.columns] = self.nodes
        return rows

    def rough(self, outlook: Outlook, designs: Array, optimism: float = 0.0) -> Array:
        """Z of the model's mean less `optimism` deviations, which needs no draws."""
        mean, variance = outlook.predict(np.vstack([self._at_nodes(design, 0) for design in designs]))
        values = (mean - optimism * np.sqrt(variance)).reshape(len(designs), -1).T
        return self.statistic(values + outlook.objective.offset)

    def _shortlist(self, outlook: Outlook, designs: Array, optimism: float = 0.0) -> Array:
        if not len(designs):
            return designs
        return designs[np.argsort(self.rough(outlook, designs, optimism), kind="stable")[:_SHORTLIST]]

    def _draws(self, outlook: Outlook, posterior: Posterior, design: Array) -> Array:
        """Every design gets the same random numbers. Centring them makes the estimate of a mean exact."""
        rows = self._at_nodes(design, outlook.objective.target)
        draws = posterior.sample(rows, _DRAWS, np.random.default_rng(0))
        return draws + (posterior.predict_mean(rows) - draws.mean(axis=1))[:, None] + outlook.objective.offset

    def moments(self, outlook: Outlook, designs: Array, posterior: Posterior | None = None) -> tuple[Array, Array]:
        """Z's mean and standard deviation at each design."""
        posterior = posterior or outlook.objective.posterior
        with threads_for(len(outlook.history.X)):
            Z = np.array([self.statistic(self._draws(outlook, posterior, design)) for design in designs])
        return Z.mean(axis=1), Z.std(axis=1)

    def leader(self, outlook: Outlook) -> tuple[Array, float, float]:
        """Of the allowed designs that were run, the one with the least Z; and Z's mean and deviation there."""
        designs = self._shortlist(outlook, outlook.history.X[outlook.history.feasible])
        means, stds = self.moments(outlook, designs)
        best = int(means.argmin())
        return designs[best], means[best], stds[best]

    def worth(self, outlook: Outlook, designs: Array, best: float) -> Array:
        """The logarithm of Z's expected improvement."""
        means, stds = self.moments(outlook, designs, outlook.hopes(0.0)[0])
        return log_expected_improvement(means, stds + 1e-9 * (np.ptp(means) or 1.0), best)[0]

    def _effects(self, outlook: Outlook, posterior: Posterior, design: Array, runs: Array) -> Array:
        """The variance of the change in Z that each run's result would make."""
        scale = posterior.domain.output_variance
        shifts = posterior.covariance(self._at_nodes(design, outlook.objective.target), runs)
        shifts = shifts / np.sqrt(posterior.predict(runs, noisy=True)[1] + 1e-12 * scale)
        draws = self._draws(outlook, posterior, design).T[:_PROBING_DRAWS, :, None]
        changes = np.array([self.statistic(draw + shifts) - self.statistic(draw - shifts) for draw in draws]) / 2
        # A probability may not move at all; then the run that says most about the output wins.
        return (changes**2).mean(axis=0) if changes.any() else 1e-100 * (shifts**2).mean(axis=0) / scale

    def propose(self, space: Space, outlook: Outlook, sources: list[int], rng: np.random.Generator) -> Proposal | None:
        leader, best, _ = self.leader(outlook)
        history, places, posterior = outlook.history, outlook.objective.places, outlook.hopes(0.0)[0]
        nearby = candidates.around(space, leader[None], 0.3, _CLOUD, rng)
        cloud = rng.permutation(candidates.scattered(space, _CLOUD, rng))[:_CLOUD]
        shortlists = self._shortlist(outlook, nearby), self._shortlist(outlook, cloud, optimism=2.0)
        designs = np.vstack([*shortlists, cloud[: 2 * _SHORTLIST]])
        may_buy = history.may_spend_on_cheap_runs
        odds = {s: outlook.success(s) for s in sources if s == history.target or (may_buy and s in places)}
        worth = self.worth(outlook, designs, best) + odds[history.target](designs)
        for design in designs[np.argsort(-worth, kind="stable")]:
            offers = []
            for source, success in odds.items():
                runs = self._at_nodes(design, places[source])
                runs = runs[candidates.is_new(space, runs, history.X[history.of(source)]) & space.is_allowed(runs)]
                if len(runs):
                    effects = self._effects(outlook, posterior, design, runs) / history.costs[source]
                    priced = np.log(effects + 1e-300) + success(runs)
                    offers.append((priced.max(), source, runs[priced.argmax()]))
            if offers:
                _, source, point = max(offers, key=lambda offer: offer[0])
                return Proposal(point, source)
        return None
