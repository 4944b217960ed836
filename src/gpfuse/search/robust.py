"""Robust design: the best inputs x for a statistic Z(x) of the output over uncertain inputs ξ.

The design comes from the expected improvement of Z; then ξ and the source are those that say most about Z
there, for their cost.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels.domain import at_source
from gpfuse.search import candidates
from gpfuse.search.acquisitions import log_expected_improvement
from gpfuse.search.history import Proposal
from gpfuse.search.outlook import Outlook
from gpfuse.search.space import Space

_DESIGNS, _DRAWS = 40, 48


@dataclass(frozen=True, eq=False)
class Robust:
    columns: list[int]
    nodes: Array
    """Equally likely values of those columns of X."""
    statistic: Callable[[Array], Array]
    """From (nodes, draws) values of the output that the models see, to the (draws,) values to be minimised."""

    def _spread_out(self, design: Array, source: int) -> Array:
        rows = at_source(np.tile(design, (len(self.nodes), 1)), source)
        rows[:, self.columns] = self.nodes
        return rows

    def _means(self, outlook: Outlook, designs: Array) -> Array:
        model = outlook.objective
        rows = np.vstack([self._spread_out(design, model.target) for design in designs])
        return self.statistic(model.posterior.predict_mean(rows).reshape(len(designs), -1).T + model.offset)

    def _doubts(self, outlook: Outlook, posterior: Posterior, designs: Array, seed: int) -> Array:
        model = outlook.objective
        draws = (
            posterior.sample(self._spread_out(x, model.target), _DRAWS, np.random.default_rng(seed)) for x in designs
        )
        return np.array([self.statistic(values + model.offset).std() for values in draws]) + 1e-150

    def leader(self, outlook: Outlook) -> tuple[Array, float, float]:
        """Of the designs that were run, the one with the least Z; and Z's mean and standard deviation there."""
        designs = outlook.history.X[outlook.history.done]
        means = self._means(outlook, designs)
        best = int(means.argmin())
        return designs[best], means[best], self._doubts(outlook, outlook.objective.posterior, designs[[best]], 0)[0]

    def propose(self, space: Space, outlook: Outlook, sources: list[int], rng: np.random.Generator) -> Proposal | None:
        leader, best, _ = self.leader(outlook)
        history, model, posterior = outlook.history, outlook.objective, outlook.hopes(0.0)[0]
        nearby = candidates.around(space, leader[None], 0.3, 5 * _DESIGNS, rng)
        nearby = nearby[np.argsort(self._means(outlook, nearby))[: _DESIGNS // 2]] if len(nearby) else nearby
        designs = np.vstack([nearby, rng.permutation(candidates.scattered(space, _DESIGNS, rng))[:_DESIGNS]])
        doubts = self._doubts(outlook, posterior, designs, int(rng.integers(2**31)))
        worth = log_expected_improvement(self._means(outlook, designs), doubts, best)[0]
        for design in designs[np.argsort(-worth - outlook.success(history.target)(designs))]:
            wanted, offers = self._spread_out(design, model.target), []
            for source in set(sources) & set(model.places):
                runs = self._spread_out(design, model.places[source])
                runs = runs[candidates.is_new(space, runs, history.X[history.of(source)]) & space.is_allowed(runs)]
                if len(runs):
                    own = posterior.predict(runs, noisy=True)[1] + 1e-12 * posterior.domain.output_variance
                    said = posterior.covariance(wanted, runs).mean(axis=0) ** 2 / own / history.costs[source]
                    offers.append((said.max(), source, runs[said.argmax()]))
            if offers:
                _, source, point = max(offers, key=lambda offer: offer[0])
                return Proposal(point, source)
        return None
