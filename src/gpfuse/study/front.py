"""The answer of a study with several objectives: the runs that nothing beats, and the front that its model predicts."""

from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Points
from gpfuse.data.dataset import point_keys
from gpfuse.errors import InputError
from gpfuse.search import candidates, pareto
from gpfuse.search.failures import success_odds
from gpfuse.search.noise import SAFE_ODDS, shown_noise
from gpfuse.search.space import Params, distinct
from gpfuse.study.state import StudyState
from gpfuse.study.trial import Trial

_MOST_PREDICTED = 50
# The predicted front is bred from so many points, in generations that move them up to these distances on the unit cube.
_POPULATION, _REACHES = 600, (0.3, 0.3, 0.2, 0.1, 0.1, 0.05)
# Among many designs some look good only because the model knows little of them, so each is judged at so many standard
# deviations worse than its mean.
_CAUTION = 1.0


class Front(NamedTuple):
    """Designs in the order of the first objective's value."""

    params: list[Params]
    values: Array
    """(designs, objectives), as the user would read them."""
    signs: Array
    trials: list[Trial]
    """Empty if the values are predicted."""
    intervals: Array | None = None
    """(2, designs, objectives): the ends of the predictions' 95% intervals."""

    @property
    def knee(self) -> int:
        return pareto.knee(self.signs * self.values)

    def shown(self, count: int) -> list[int]:
        """So many designs, give or take one, that span the front and include the knee."""
        return sorted({*pareto.spread_out(self.signs * self.values, count - 1).tolist(), self.knee})


def _require_trade_off(state: StudyState) -> None:
    if not state.goal.is_trade_off:
        raise InputError('Only a study of several objectives has a front; give a list, as in minimize=["mass", "cd"].')


def eligible_values(state: StudyState, trials: list[Trial]) -> Array:
    """Each trial's objectives, to be minimised; NaN unless it is a feasible run on the target within the space."""
    history = state.history(trials)
    return np.where((history.feasible & history.of(history.target))[:, None], history.objectives, np.nan)


def confirmed_front(state: StudyState) -> Front:
    _require_trade_off(state)
    trials, signs = state.trials(), state.goal.signs
    values = eligible_values(state, trials)
    rows = np.flatnonzero(~np.isnan(values[:, 0]))
    rows = rows[pareto.is_nondominated(values[rows])]
    first = np.unique(point_keys(state.space.encode_points([trials[at].params for at in rows])), return_index=True)[1]
    rows = rows[first]  # a design that was repeated counts once
    rows = rows[np.lexsort((signs * values[rows]).T[::-1])]
    return Front([trials[at].params for at in rows], signs * values[rows], signs, [trials[at] for at in rows])


def is_shown_noisy(state: StudyState) -> bool:
    """Whether noise is stated for an objective or a constraint, or repeats have shown it."""
    return any(any(shown_noise(each)) for each in state.history(state.trials()).by_objective)


def noise_remark(state: StudyState) -> str:
    """Why the model's front is the answer; empty if the runs are exact as far as is known."""
    if is_shown_noisy(state):
        return "the runs are noisy"
    models = state.search_models(state.trials())
    each_objective = state.planner.front_models(models).each if models else []
    return "the runs look noisy" if any(each.looks_noisy for each in each_objective) else ""


def predicted_front(state: StudyState) -> Front:
    """Of the whole space, on the target. It is empty until there is a model, and a design that is likely feasible."""
    _require_trade_off(state)
    trials, space, signs = state.trials(), state.space, state.goal.signs
    nothing = np.empty((0, len(signs)))
    empty = Front([], nothing, signs, [], np.array([nothing, nothing]))
    if state.search_models(trials) is None:
        return empty
    model, rng = state.model.of(trials), np.random.default_rng(state.planner.seed)
    models = state.planner.models(state.history(trials), rng, may_take_logarithm=True)
    success = success_odds(space.inputs, models.history, models.history.target, rng=None)

    def is_safe(X: Array) -> np.ndarray:
        """Whether a run there would very likely meet the constraints, and more likely work than not."""
        return (models.feasibility(X) >= SAFE_ODDS) & (np.exp(success(X)) > 0.5)

    def moments(X: Array) -> Array:
        """The means and the standard deviations, as (2, points, objectives)."""
        points = Points.at(state.model.encode(space.decode(X)), model.target)
        means, variances = np.stack([each.posterior.predict(points) for each in model.outputs], axis=2)
        for at, objective in enumerate(state.goal.quantities):
            if not objective.names & state.goal.needs:  # it is known from the inputs alone
                means[:, at], variances[:, at] = objective({name: space.values(X, name) for name in objective.names}), 0
        return np.array([means, np.sqrt(variances)])

    def fittest(X: Array, new: Array, count: int) -> Array:
        X = distinct(np.vstack([X, new[is_safe(new)]])) if len(new) else X
        if not len(X):
            return X
        means, stds = moments(X)
        cautious = signs * means + _CAUTION * stds
        is_best = pareto.is_nondominated(cautious, keep_ties=False)
        return X[is_best][pareto.spread_out(cautious[is_best], count)]

    runs = models.history.X
    X = fittest(runs[models.may_be_best(models.history)], candidates.scattered(space, _POPULATION, rng), _POPULATION)
    for reach in _REACHES if space.listed is None else ():
        X = fittest(X, candidates.around(space, X if len(X) else runs, reach, _POPULATION, rng), _POPULATION)
    X = fittest(X, X[:0], _MOST_PREDICTED)
    if not len(X):
        return empty
    means, stds = moments(X)
    rows = np.flatnonzero(pareto.is_nondominated(signs * means, keep_ties=False))
    rows = rows[np.argsort(means[rows, 0], kind="stable")]
    ends = [each.posterior.support.interval(means[rows, at], stds[rows, at]) for at, each in enumerate(model.outputs)]
    intervals = np.where(stds[rows] > 0, np.stack(ends, axis=2), means[rows])
    return Front(space.decode(X[rows]), means[rows], signs, [], intervals)
