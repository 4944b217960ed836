"""The first runs of a search that has a cheap source: it is searched by itself, and the target first run at its best.

If the source is good, that run is near the target's best. If it is useless, little is lost: its runs were few, and
the target goes on with the design that it would have had alone. The cheap source has run those points, so they show
the link soonest.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpfuse.arrays import Array
from gpfuse.search.acquisitions import Utility
from gpfuse.search.history import History
from gpfuse.search.models import QuickSpec, SearchModels
from gpfuse.search.optimiser import Optimiser
from gpfuse.search.space import Space

# A cheap source needs so many finished runs before a model of them is worth following.
_FEWEST_RUNS = 6
# In log evidence: about half of what a model's hyperparameters cost it on pure noise.
_BENEFIT_OF_THE_DOUBT = 4.0


@dataclass(frozen=True, eq=False)
class WarmStart:
    space: Space
    acquisition: str | Utility
    spec: QuickSpec
    rng: np.random.Generator

    def wanted(self, history: History, source: int, made: int, size: int, design: Array) -> Array:
        """The points that a source should run next, in order, when it has `made` fewer than `size` first runs."""
        if source == history.target:
            return np.vstack([self._best_cheap_point(history), design])
        alone = history.alone(source)
        if made < len(design) or alone.done.sum() < _FEWEST_RUNS:
            return design
        optimiser = Optimiser(self.space, self.acquisition, alone, self.rng)
        proposal = optimiser.propose(SearchModels(self.spec, alone), [0], 1 - (made + 1) / size)
        return design if proposal is None else proposal.point[None]

    def _best_cheap_point(self, history: History) -> Array:
        """Of the cheap source that has had most runs. It has no row if none is feasible, or they are mere noise."""
        runs = np.bincount(history.source[history.done], minlength=len(history.costs))[:-1]
        alone = history.alone(int(runs.argmax()))
        if runs.max() < _FEWEST_RUNS or self._is_noise(alone):
            return alone.X[:0]
        return alone.X[alone.feasible][np.argsort(alone.values[alone.feasible], kind="stable")[:1]]

    def _is_noise(self, alone: History) -> bool:
        """Whether the runs are clearly more probable as independent normal values than under their model."""
        values = alone.values[alone.done]
        if not np.ptp(values):
            return True
        as_noise = -len(values) / 2 * (math.log(2 * math.pi * values.var()) + 1)
        return SearchModels(self.spec, alone).objective.evidence < as_noise - _BENEFIT_OF_THE_DOUBT
