"""From a study's uncertain inputs and statistic to what the search for a robust design needs.

`scipy.stats` and the analysis that builds on it are imported on use, as they are slow to load.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Points
from gpfuse.data.inputs import find_input
from gpfuse.errors import InputError
from gpfuse.estimators.fitted import FittedModel
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.search.dimensions import Category, Ordered, Real, shown
from gpfuse.search.expressions import Expression
from gpfuse.search.robust import Robust
from gpfuse.search.space import Params, Space
from gpfuse.study.goal import Goal
from gpfuse.study.trial import Prediction

if TYPE_CHECKING:
    from gpfuse.analysis.distributions import Distributions

# Values of the uncertain inputs over which the search takes the statistic, and at which their bounds are checked.
_NODES, _CHECKED_NODES = 64, 1024
# The designs, best by those few values, of which the answer is chosen by many.
_SHORTLIST = 4
# This share of a distribution may lie beyond the bounds, where the search moves it onto them.
_MOST_OUTSIDE = 0.025
# A quantile beyond this would have no node in its tail.
_LEAST_TAIL = 0.02


def with_weighted_lists(space: Space, uncertain: Any) -> Space:
    """The space with each uncertain list of numbers as a category, since its distribution is a weight for each."""
    names = {find_input(space.inputs, key).name for key in uncertain} if isinstance(uncertain, Mapping) else set()
    lists = {
        name: Category(kind.choices, when=kind.when)
        for name, kind in space.dimensions.items()
        if name in names and isinstance(kind, Ordered)
    }
    return Space(space.dimensions | lists) if lists else space


def _levels(count: int, dimensions: int) -> Array:
    """Each input takes the middle of every stratum once; Sobol's order spreads their combinations."""
    from scipy import stats

    return (stats.rankdata(stats.qmc.Sobol(dimensions, seed=0).random(count), axis=0) - 0.5) / count


def _numeric_nodes(space: Space, laws: "Distributions", nodes: Array) -> Iterator[tuple[str, Real, Array]]:
    """Each uncertain input that is a number, with its column of the nodes, which may be changed in place."""
    for each in laws.quantiles:
        if isinstance(kind := space.dimensions[each.name], Real):
            values = nodes[:, laws.columns.index(each.column)]
            if kind.periodic:
                values[:] = kind.from_unit(kind.to_unit(values))
            elif not kind.is_continuous:
                within = (kind.low - (kind.step or 1) / 2 <= values) & (values <= kind.high + (kind.step or 1) / 2)
                values[within] = kind.values_at(kind.codes_of(values[within]))
            yield each.name, kind, values


def _require_within_bounds(space: Space, laws: "Distributions") -> None:
    nodes = laws.values(_levels(_CHECKED_NODES, len(laws.quantiles))).astype(float)
    for name, kind, values in _numeric_nodes(space, laws, nodes):
        if (outside := np.mean((values < kind.low) | (values > kind.high))) > _MOST_OUTSIDE:
            raise InputError(
                f"{outside:.0%} of the distribution of {name} lies outside its bounds "
                f"[{kind.low:g}, {kind.high:g}]; widen them, or narrow the distribution."
            )


def _unit_nodes(space: Space, laws: "Distributions") -> Array:
    nodes = laws.values(_levels(_NODES, len(laws.quantiles))).astype(float)
    for _, kind, values in _numeric_nodes(space, laws, nodes):
        values[:] = kind.to_unit(np.clip(values, kind.low, kind.high))
    return nodes


def _require_supported(space: Space, goal: Goal, names: list[str]) -> None:
    constrained = [rule.text for rule in goal.allowed if isinstance(rule, Expression) and rule.names & set(names)]
    conditional = {each for name, kind in space.dimensions.items() if kind.when for each in (name, *kind.when)}
    for is_refused, what in (
        (goal.learns, "learn; learn the function, then use expectation on its model"),
        (goal.is_trade_off, "several objectives; keep one, or combine them in an expression"),
        (space.table is not None, "a table of candidates; give the inputs' bounds"),
        (goal.limits, "constraints on outputs; add a penalty to the objective"),
        (constrained, f"a constraint on one of them ({', '.join(constrained)}); constrain only the design"),
        (conditional.intersection(names), "a when that has or names one of them; keep conditions to the design"),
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
        self._uncertain, self._options = dict(uncertain), {"statistic": statistic, "level": level, "limit": limit}
        _require_within_bounds(space, laws)
        self.robust = Robust(laws.columns, _unit_nodes(space, laws), self._score)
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

    def best(self, model: FittedModel, points: list[Params]) -> Prediction:
        """Of these points' designs, the one whose statistic the model expects to be best, as `expectation` gives it."""
        from gpfuse.analysis.distributions import Distributions
        from gpfuse.analysis.expectations import expectation

        surrogate, laws = Surrogate(model), Distributions.given(model.encoder.inputs, self._uncertain)
        X = np.repeat(surrogate.encode(points).X[:, None], _NODES, axis=1)
        X[:, :, laws.columns] = laws.values(_levels(_NODES, len(self.names)))
        means = model.outputs[0].posterior.predict_mean(Points.at(np.concatenate(X), model.target))
        rough = self._sign * self._statistic.of(means.reshape(len(points), _NODES).T)
        shortlist = [points[at] for at in np.argsort(rough, kind="stable")[:_SHORTLIST]]
        estimates = expectation(surrogate, shortlist, self._uncertain, **self._options)
        best = int(np.argmin(self._sign * estimates["mean"]))
        design = {name: value for name, value in shortlist[best].items() if name not in self.names}
        return Prediction(design, float(estimates["mean"][best]), float(estimates["std"][best]))
