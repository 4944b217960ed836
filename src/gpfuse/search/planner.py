"""The next run of a search: first a design, then what the goal calls for, always within the budget."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.fidelity.levels import fit_sources
from gpfuse.inference.fitting import canonical_order
from gpfuse.inference.model import Data
from gpfuse.kernels.domain import SOURCE, Domain, at_source
from gpfuse.kernels.noise import Known
from gpfuse.search import candidates, learning
from gpfuse.search.failures import success_odds
from gpfuse.search.history import History, Proposal
from gpfuse.search.optimising import Optimiser
from gpfuse.search.robust import Robust
from gpfuse.search.space import Space
from gpfuse.selection.recipe import Recipe

_ROUNDING = 1e-9
_FIRST_RUNS_WITH_HELP = 3


class NothingToRun(Exception):
    """The message says why."""


def _share_left(after_this_run: float, target_cost: float, budget: float) -> float:
    """Of the budget; none if it would not pay for another run on the target."""
    if math.isinf(budget):
        return 1.0
    return after_this_run / budget if after_this_run >= target_cost else 0.0


@dataclass(frozen=True)
class Planner:
    space: Space
    acquisition: Any
    first_runs: int | None
    seed: int
    robust: Robust | None = None

    def _design_sizes(self, costs: Array, budget: float) -> list[int]:
        """For each source. The cheap ones get a broad look at a small share of what the target's design costs."""
        inputs, cheap = len(self.space.inputs), len(costs) - 1
        own = min(2 * inputs + 2, 10 + inputs // 2)
        own = self.first_runs or int(max(min(own, budget / costs[-1] / 3), 2))
        share = min(0.4 * own * costs[-1], 0.15 * budget) / max(cheap, 1)
        broad = [max(min(5 * inputs + 4, 60, int(share / cost)), 3) for cost in costs[:-1]]
        return [*broad, own]

    def propose(self, history: History, spent: float, budget: float, number: int) -> Proposal:
        """It depends only on the seed, its own `number` and the runs, in any order. `spent` counts pending runs too."""
        rng, costs, target = np.random.default_rng([self.seed, number]), history.costs, history.target
        history = history.take(canonical_order(Data(history.X, history.values), self.space.inputs))
        remaining = budget * (1 + _ROUNDING) - spent
        if remaining < costs[target]:
            raise NothingToRun("budget spent")
        # Enough is always kept back to confirm the answer on the target.
        affordable = [source for source in range(target) if costs[source] + costs[target] <= remaining] + [target]
        sizes = self._design_sizes(costs, budget)
        wanted_sizes = list(sizes)
        if target and not self.first_runs and self._cheap_runs_help(history, sizes[-1], rng):
            wanted_sizes[-1] = min(sizes[-1], _FIRST_RUNS_WITH_HELP)
        for source in affordable:
            used, own = history.X[history.of(source)], history.of(source) & history.inside
            is_short = own.sum() < wanted_sizes[source]
            if is_short or (source == target and (history.done & own).sum() < 2):
                # Every source starts with the same few points, which shows the links soonest.
                shared = min(_FIRST_RUNS_WITH_HELP, sizes[source]) if target else 0
                parts = (size for size in (shared, sizes[source] - shared) if size)
                design = np.vstack([candidates.latin_design(self.space, size, self.seed) for size in parts])
                design = design[candidates.is_new(self.space, design, history.X[history.failed])]
                wanted = design if is_short else design[:0]
                if (point := candidates.filling_point(self.space, wanted, used, history.X, rng)) is not None:
                    return Proposal(point, source)
        proposal = None
        if (history.done & history.of(target)).any():
            if self.acquisition in learning.METHODS:
                proposal = self._learn(history, affordable, rng)
            elif self.robust is None:
                left = _share_left(remaining - costs[target], costs[target], budget)
                proposal = self.optimiser.propose(history, affordable, left, rng)
            elif history.feasible.any():
                proposal = self.robust.propose(self.space, self.optimiser.outlook(history, rng), affordable, rng)
        if proposal is None:
            raise NothingToRun("space exhausted")
        return proposal

    def _cheap_runs_help(self, history: History, design_size: int, rng: np.random.Generator) -> bool:
        """While they do, they stand in for most of the target's first design."""
        own = history.of(history.target) & history.inside
        if not _FIRST_RUNS_WITH_HELP <= own.sum() < design_size or (history.done & own).sum() < 2:
            return True
        return len(self.optimiser.outlook(history, rng).objective.places) > 1

    @property
    def optimiser(self) -> Optimiser:
        return Optimiser(self.space, self.acquisition)

    def _learn(self, history: History, affordable: list[int], rng: np.random.Generator) -> Proposal | None:
        """Here the model is the product, so it is the default one, with its search and its averaging."""
        known = [source for source in range(history.target + 1) if (history.done & history.of(source)).any()]
        X, noise = history.with_noise(0)
        X[:, SOURCE] = np.searchsorted(known, X[:, SOURCE])
        y, domains = history.values.copy(), []
        for source in known:
            rows = history.done & history.of(source)
            y[rows] -= y[rows].mean()
            domains.append(Domain(self.space.inputs, 1.0).for_output(y[rows]))
        recipe = Recipe(noise=None if noise is None else Known(noise), outliers=False, seed=self.seed)
        posterior = fit_sources("auto", (recipe,) * len(known), domains, Data(X, y).take(history.done))[0]
        cloud = rng.permutation(candidates.scattered(self.space, learning.CANDIDATES, rng))
        runs, worth = [], []
        for source in sorted(set(affordable) & set(known)):
            pool = cloud[candidates.is_new(self.space, cloud, history.X[history.of(source)])][: learning.CANDIDATES]
            if len(pool):
                runs.append(at_source(pool, known.index(source)))
                worth.append(
                    np.exp(success_odds(self.space.inputs, history, source, rng)(pool)) / history.costs[source]
                )
        if not runs:
            return None
        every, reference = np.vstack(runs), learning.reference_points(cloud, len(known) - 1, rng)
        waiting = X[~history.done & np.isin(history.X[:, SOURCE], known)]
        [best] = learning.most_informative(
            [posterior], self.acquisition, every, np.concatenate(worth), reference, waiting, 1
        )
        return Proposal(every[best], known[int(every[best, SOURCE])])
