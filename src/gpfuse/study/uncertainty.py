"""From a study's uncertain inputs and statistic to what the search for a robust design needs.

`scipy.stats` and the analysis that builds on it are imported on use, as they are slow to load.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.search.dimensions import Integer, Real, shown
from gpfuse.search.expressions import Expression
from gpfuse.search.outlook import Outlook
from gpfuse.search.robust import Robust
from gpfuse.search.space import Space
from gpfuse.study.goal import Goal

if TYPE_CHECKING:
    from gpfuse.analysis.distributions import Distributions

# Values of the uncertain inputs over which the statistic is taken: few in the search, and more for the answer.
_NODES, _FINE_NODES = 64, 1024
# This share of a distribution may lie beyond the bounds, where it is moved onto them.
_MOST_OUTSIDE = 0.025
# A quantile beyond this would have no node in its tail.
_LEAST_TAIL = 0.02


def _levels(count: int, dimensions: int) -> Array:
    """Each input takes the middle of every stratum once; Sobol's order spreads their combinations."""
    from scipy import stats

    return (stats.rankdata(stats.qmc.Sobol(dimensions, seed=0).random(count), axis=0) - 0.5) / count


def _unit_nodes(space: Space, laws: "Distributions", count: int) -> Array:
    nodes = laws.values(_levels(count, len(laws.quantiles))).astype(float)
    for each in laws.quantiles:
        if isinstance(kind := space.dimensions[each.name], Real):
            at = laws.columns.index(each.column)
            values = np.rint(nodes[:, at]) if isinstance(kind, Integer) else nodes[:, at]
            if (outside := np.mean((values < kind.low) | (values > kind.high))) > _MOST_OUTSIDE:
                raise InputError(
                    f"{outside:.0%} of the distribution of {each.name} lies outside its bounds "
                    f"[{kind.low:g}, {kind.high:g}]; widen them, or narrow the distribution."
                )
            nodes[:, at] = kind.to_unit(np.clip(values, kind.low, kind.high))
    return nodes


def _require_supported(space: Space, goal: Goal, names: list[str]) -> None:
    constrained = [rule.text for rule in goal.allowed if isinstance(rule, Expression) and rule.names & set(names)]
    for is_refused, what in (
        (goal.aim == "learn", "learn; learn the function, then use expectation on its model"),
        (space.table is not None, "a table of candidates; give the inputs' bounds"),
        (goal.limits, "constraints on outputs; add a penalty to the objective"),
        (constrained, f"a constraint on one of them ({', '.join(constrained)}); constrain only the design"),
        (len(names) == len(space.inputs), "nothing left to choose; leave at least one input certain"),
    ):
        if is_refused:
            raise InputError(f"Uncertain inputs do not go with {what}.")


class Uncertainty:
    """`names` are the uncertain inputs, and `label` says in words what is optimised."""

    def __init__(self, space: Space, goal: Goal, uncertain: Any, statistic: Any, level: Any, limit: Any) -> None:
        from gpfuse.analysis.distributions import Distributions
        from gpfuse.analysis.quadrature import REPLICATES
        from gpfuse.analysis.statistics import statistic_for

        laws = Distributions.given(space.inputs, uncertain)
        self.names = [each.name for each in laws.quantiles]
        if not self.names:
            raise InputError("uncertain must name at least one input.")
        _require_supported(space, goal, self.names)
        if isinstance(level, int | float) and not _LEAST_TAIL <= level <= 1 - _LEAST_TAIL:
            raise InputError(
                f"A study's level must lie between {_LEAST_TAIL} and {1 - _LEAST_TAIL}, not {shown(level)}."
            )
        # These nodes are one replicate, so one of them in a quantile's tail is enough.
        self._statistic = statistic_for(statistic, level, limit, _NODES * REPLICATES)
        self._sign = goal.sign
        self._finer = Robust(laws.columns, _unit_nodes(space, laws, _FINE_NODES), self._score)
        self.robust = replace(self._finer, nodes=_unit_nodes(space, laws, _NODES))
        objective = goal.objective.text
        if callable(statistic):
            self.label = f"mean of g({objective})"
        elif statistic == "exceedance":
            self.label = f"P({objective} > {limit:g})"
        elif level is None:
            self.label = f"{statistic} of {objective}"
        else:
            self.label = f"{level:g} {statistic} of {objective}"

    def _score(self, values: Array) -> Array:
        """The models see sign × objective, whereas the statistic is of the objective itself."""
        return self._sign * self._statistic.of(self._sign * values)

    def best(self, outlook: Outlook) -> tuple[Array, float, float]:
        """The leading design, and the statistic's estimate and standard deviation there."""
        design, score, std = self.robust.leader(outlook)
        # The search's few nodes miss the tails, which can matter more than the model's doubt. Finer ones
        # correct that, and half of the correction stands for what is left.
        [correction] = self._finer.rough(outlook, design[None]) - self.robust.rough(outlook, design[None])
        value = float(np.clip(self._sign * (score + correction), *self._statistic.bounds))
        return design, value, math.hypot(std, correction / 2, self._statistic.resolution)
