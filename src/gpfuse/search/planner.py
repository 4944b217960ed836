"""The next run of a search: first a design, then what the goal calls for, always within the budget."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data.dataset import canonical_order
from gpfuse.search import candidates, learning, pareto, trade_offs
from gpfuse.search.acquisitions import Utility
from gpfuse.search.history import History, Proposal
from gpfuse.search.models import SearchModels
from gpfuse.search.noise import NoisyModels, RepeatSpec
from gpfuse.search.optimiser import Optimiser
from gpfuse.search.outputs import ComposedModels, Composition, OutputHistory
from gpfuse.search.repeats import Repeater
from gpfuse.search.robust import Robust
from gpfuse.search.space import Space
from gpfuse.search.warm_start import WarmStart

_ROUNDING = 1e-9
# The target's first design takes at most one in so many of the runs, and this many while a cheap source helps.
_RUNS_PER_FIRST_RUN, _FIRST_RUNS_WITH_HELP = 3, 3
# The cheap sources' designs together cost at most these shares of the target's design and of the budget.
_CHEAP_SHARE_OF_DESIGN, _CHEAP_SHARE_OF_BUDGET = 0.4, 0.15
_MOST_CHEAP_FIRST_RUNS = 60
# More would make each proposal take seconds.
_MOST_MODELLED_RUNS = 1000


class NothingToRun(Exception):
    """The message says why."""


def can_pay(cost: float, spent: float, budget: float) -> bool:
    return cost <= budget * (1 + _ROUNDING) - spent


def _share_left(after_this_run: float, target_cost: float, budget: float) -> float:
    """Of the budget; none if it would not pay for another run on the target."""
    if math.isinf(budget):
        return 1.0
    return after_this_run / budget if after_this_run >= target_cost else 0.0


def _standing(history: History) -> Array:
    """Lower for a better run: its value or, with several objectives, how many fronts lie ahead of it."""
    if not history.others:
        return history.values
    standing = history.values.copy()
    standing[history.done] = pareto.front_numbers(history.objectives[history.done])
    return standing


@dataclass(frozen=True)
class Planner:
    space: Space
    acquisition: str | Utility
    first_runs: int | None
    seed: int
    robust: Robust | None = None
    replicates: int = 1
    """How many times each proposal is run."""
    composition: Composition | None = None
    """It goes with an `OutputHistory`."""
    objective_limits: tuple[float, ...] = ()
    """Of several objectives, as for `FrontModels`."""

    def propose(self, history: History, spent: float, budget: float, number: int) -> Proposal:
        """It depends only on the seed, its own `number` and the runs, in any order. `spent` counts pending runs too."""
        rng, costs, target = np.random.default_rng([self.seed, number]), history.costs, history.target
        history = history.take(canonical_order(history.X, history.source, history.values, self.space.inputs))
        remaining = budget * (1 + _ROUNDING) - spent
        if not can_pay(costs[target], spent, budget):
            raise NothingToRun("budget spent")
        # Enough is always kept back to confirm the answer on the target.
        affordable = [source for source in range(target) if costs[source] + costs[target] <= remaining] + [target]
        # A user's utility, and a robust design's statistic, are in the objective's own units.
        models = self.models(history, rng, may_take_logarithm=isinstance(self.acquisition, str) and not self.robust)
        proposal = self._from_first_design(history, models, affordable, budget, rng)
        if proposal is None and (history.done & history.of(target)).any():
            left = _share_left(remaining - costs[target], costs[target], budget)
            if self.robust:
                proposal = self.robust.propose(self.space, models, affordable, rng)
            elif self.acquisition in learning.METHODS:
                proposal = learning.propose(self.space, history, str(self.acquisition), affordable, self.seed, rng)
            elif history.others:
                search = trade_offs.FrontSearch(self.space, history, self.front_models(models), left, rng)
                proposal = search.propose(affordable)
            else:
                if self.space.fixed:
                    history = self._among_the_fixed(history)
                    models = replace(models, history=self._among_the_fixed(models.history))
                proposal = Optimiser(self.space, self.acquisition, history, rng).propose(models, affordable, left)
                proposal = Repeater(self.space, self.acquisition, models, history, rng).review(proposal, not left)
        if proposal is None:
            raise NothingToRun("space exhausted")
        return proposal

    def _among_the_fixed(self, history: History) -> History:
        """The run to beat is the best that has the fixed values, once there is one. The models learn from all."""
        has_them = self.space.has_fixed_values(history.X)
        if not (history.feasible & history.of(history.target) & has_them).any():
            return history
        return replace(history, inside=history.inside & has_them)

    def models(self, history: History, rng: np.random.Generator, may_take_logarithm: bool = False) -> NoisyModels:
        """Of a long history they see the best runs, the unfinished ones and a sample of the rest."""
        if len(history) > _MOST_MODELLED_RUNS:
            rank = np.argsort(np.argsort(np.nan_to_num(_standing(history), nan=-np.inf)))
            priority = np.where(rank < _MOST_MODELLED_RUNS / 2, 0, rng.random(len(rank))) - history.of(history.target)
            history = history.take(np.sort(np.argsort(priority)[:_MOST_MODELLED_RUNS]))
        space = self.space
        spec = RepeatSpec(space.inputs, space.table is not None, may_take_logarithm, self.seed, space.angles)
        if history.others:
            spec = trade_offs.FrontSpec(**vars(spec), has_plain_constraints=self.composition is None)
        if self.composition and isinstance(history, OutputHistory):
            return ComposedModels(spec, history, self.composition)
        return NoisyModels(spec, history)

    def front_models(self, models: NoisyModels) -> trade_offs.FrontModels:
        """With fixed values, the front to improve on is that of the runs which have them."""
        if self.space.fixed:
            models = replace(models, history=self._among_the_fixed(models.history))
        return trade_offs.FrontModels(models, np.array(self.objective_limits))

    def _design_sizes(self, costs: Array, budget: float) -> list[int]:
        """For each source. The cheap ones get a broad look at a small share of what the target's design costs."""
        inputs, cheap_sources = len(self.space.inputs), max(len(costs) - 1, 1)
        usual = min(2 * inputs + 2, 10 + inputs // 2)
        own = self.first_runs or int(max(min(usual, budget / costs[-1] / _RUNS_PER_FIRST_RUN), 2))
        allowance = min(_CHEAP_SHARE_OF_DESIGN * own * costs[-1], _CHEAP_SHARE_OF_BUDGET * budget) / cheap_sources
        most = min(5 * inputs + 4, _MOST_CHEAP_FIRST_RUNS)
        return [*(max(min(most, int(allowance / cost)), _FIRST_RUNS_WITH_HELP) for cost in costs[:-1]), own]

    def _from_first_design(
        self, history: History, models: SearchModels, affordable: list[int], budget: float, rng: np.random.Generator
    ) -> Proposal | None:
        """The next point of the cheapest source whose design is not complete."""
        target, sizes = history.target, self._design_sizes(history.costs, budget / self.replicates)
        for source in affordable:
            own = history.of(source) & history.inside
            made = own.sum() // self.replicates
            is_short = made < sizes[source]
            if source == target and is_short and self._may_end_design_early(history, models):
                is_short = False
            if not is_short and (source != target or (history.done & own).sum() >= 2):
                continue
            wanted = self._design(history, sizes[source], is_shared=bool(target)) if is_short else history.X[:0]
            if self.space.fixed:  # or each set of fixed values would start at the same point again
                wanted = np.roll(wanted, -made, axis=0)
            elif is_short and target and self._may_start_warm and not history.others:
                start = WarmStart(self.space, self.acquisition, models.spec, rng)
                wanted = start.wanted(history, source, made, sizes[source], self._design(history, sizes[target]))
            point = candidates.filling_point(self.space, wanted, history.X[history.of(source)], history.X, rng)
            if point is not None:
                return Proposal(point, source)
        return None

    @property
    def _may_start_warm(self) -> bool:
        return self.space.table is None and not self.robust and self.acquisition not in learning.METHODS

    def _design(self, history: History, size: int, is_shared: bool = False) -> Array:
        """A shared one starts with the same few points at any size, to show the links. Failed points are left out."""
        shared = min(_FIRST_RUNS_WITH_HELP, size) if is_shared else 0
        parts = [candidates.latin_design(self.space, count, self.seed) for count in (shared, size - shared) if count]
        design = np.vstack(parts)
        return design[candidates.is_new(self.space, design, history.X[history.failed])]

    def _may_end_design_early(self, history: History, models: SearchModels) -> bool:
        """While cheap runs help, or may yet prove to, they stand in for most of the target's first design."""
        own = history.of(history.target) & history.inside
        if not history.target or self.first_runs or own.sum() < _FIRST_RUNS_WITH_HELP * self.replicates:
            return False
        return (history.done & own).sum() < 2 or len(models.objective.sources) > 1
