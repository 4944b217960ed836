"""The next run of a search: first a design, then what the goal calls for, always within the budget."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.fidelity.levels import fit_levels
from gpfuse.inference.model import Data
from gpfuse.kernels.domain import SOURCE, Domain, at_source
from gpfuse.kernels.noise import Known
from gpfuse.search import candidates, learning
from gpfuse.search.history import History, Proposal
from gpfuse.search.optimising import Optimiser
from gpfuse.search.outlook import success_criteria
from gpfuse.search.space import Space
from gpfuse.search.worth import Worth
from gpfuse.selection.recipe import Recipe

_ROUNDING = 1e-9


class NothingToRun(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Planner:
    space: Space
    acquisition: Any
    noise: float | None
    first_runs: int | None
    seed: int

    def _design_sizes(self, costs: Array, budget: float) -> list[int]:
        """Enough target runs to test a link; and for the cheap sources a broad look at a small share of that cost."""
        inputs, cheap = len(self.space.inputs), len(costs) - 1
        own = min(inputs + 3, 10) if cheap else min(2 * inputs + 2, 10 + inputs // 2)
        own = self.first_runs or int(max(min(own, budget / costs[-1] / 3), 2))
        broad = [
            min(6 * inputs + 4, 60, int(min(0.6 * own * costs[-1], 0.15 * budget) / (cheap * cost)))
            for cost in costs[:-1]
        ]
        return [*(max(count, 3) for count in broad), own]

    def propose(self, history: History, spent: float, budget: float) -> Proposal:
        """It depends only on the seed and the history. `spent` counts pending runs too."""
        rng, costs, target = np.random.default_rng([self.seed, len(history.X)]), history.costs, history.target
        remaining = budget * (1 + _ROUNDING) - spent
        if remaining < costs[target]:
            raise NothingToRun("budget spent")
        # Enough is always kept back to confirm the answer on the target.
        affordable = [source for source in range(target) if costs[source] + costs[target] <= remaining] + [target]
        sizes = self._design_sizes(costs, budget)
        for source in affordable:
            used, finished = history.X[history.of(source)], (history.done & history.of(source)).sum()
            if len(used) < sizes[source] or (source == target and finished < 2):
                # The target's first points are among the cheap ones, which shows the link soonest.
                design = np.vstack(
                    [candidates.latin_design(self.space, size, self.seed) for size in sizes[source:][::-1]]
                )
                wanted = design if len(used) < sizes[source] else design[:0]
                if (point := candidates.filling_point(self.space, wanted, used, history.X, rng)) is not None:
                    return Proposal(point, source)
        proposal = None
        if (history.done & history.of(target)).any():
            if self.acquisition in learning.METHODS:
                proposal = self._learn(history, affordable, rng)
            else:
                runs_left = (remaining - costs[target]) / costs[target]
                left = 0.0 if runs_left < 1 else 1.0 if math.isinf(budget) else runs_left * costs[target] / budget
                proposal = self.optimiser.propose(history, affordable, left, rng)
        if proposal is None:
            raise NothingToRun("space exhausted")
        return proposal

    @property
    def optimiser(self) -> Optimiser:
        return Optimiser(self.space, self.acquisition, self.noise)

    def _learn(self, history: History, affordable: list[int], rng: np.random.Generator) -> Proposal | None:
        """Here the model is the product, so it is the default one, with its search and its averaging."""
        known = [source for source in range(history.target + 1) if (history.done & history.of(source)).any()]
        X = history.X.copy()
        X[:, SOURCE] = np.searchsorted(known, X[:, SOURCE])
        y, domains = history.values.copy(), []
        for source in known:
            rows = history.done & history.of(source)
            y[rows] -= y[rows].mean()
            domains.append(Domain(self.space.inputs, 1.0).for_output(y[rows]))
        recipe = Recipe(noise=None if self.noise is None else Known(self.noise), outliers=False, seed=self.seed)
        posterior = fit_levels("auto", (recipe,) * len(known), domains, Data(X, y).take(history.done), False)[0]
        cloud = rng.permutation(candidates.scattered(self.space, learning.CANDIDATES, rng))
        runs, worth = [], []
        for source in sorted(set(affordable) & set(known)):
            pool = cloud[candidates.is_new(self.space, cloud, history.X[history.of(source)])][: learning.CANDIDATES]
            if len(pool):
                runs.append(at_source(pool, known.index(source)))
                worth.append(
                    np.exp(Worth(success_criteria(self.space.inputs, history, source, rng))(pool))
                    / history.costs[source]
                )
        if not runs:
            return None
        every, reference = np.vstack(runs), learning.reference_points(cloud, len(known) - 1, rng)
        waiting = X[~history.done & np.isin(history.X[:, SOURCE], known)]
        best = learning.most_informative(
            [posterior], self.acquisition, every, np.concatenate(worth), reference, waiting
        )
        return Proposal(every[best], known[int(every[best, SOURCE])])
