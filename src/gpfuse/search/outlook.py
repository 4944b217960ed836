"""What the models expect of a run, given every run so far, pending and failed ones included."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.model import Data
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels.domain import KNOWN_VARIANCE, SOURCE, Input, at_source
from gpfuse.search.acquisitions import Scores, acquisition_for, log_probability
from gpfuse.search.history import History
from gpfuse.search.surrogates import Beliefs, Surrogate, fit_surrogate
from gpfuse.search.worth import Criterion, Worth


class Outlook:
    """It needs at least one finished run on the target."""

    def __init__(self, beliefs: Beliefs, history: History, rng: np.random.Generator) -> None:
        self.beliefs, self.history, self._rng = beliefs, history, rng
        self.objective = self._fit(history.values)
        self._limits = []
        for margins in history.margins.T:  # as quantities that must stay below a limit
            model = self._fit(-margins)
            self._limits.append(Criterion(model.posterior, log_probability, -model.offset, model.target))

    def _fit(self, values: Array) -> Surrogate:
        done = self.history.done
        return fit_surrogate(self.beliefs, self.history.X[done], values[done], self.history.target, self._rng)

    def predict(self, X: Array) -> tuple[Array, Array]:
        """The objective's mean and variance on the target, less its offset."""
        return self.objective.posterior.predict(at_source(X, self.objective.target))

    def feasibility(self, X: Array) -> Array:
        return np.exp(Worth(self._limits)(X))

    @cached_property
    def leaders(self) -> tuple[Array, Array]:
        """The points run so far that are feasible, or on a cheap source probably so, and their means, best first."""
        history = self.history
        is_useful = np.isin(history.X[:, SOURCE], list(self.objective.places)) & history.done
        is_own = history.of(history.target)
        rows = history.feasible & is_own
        if (cheap := is_useful & ~is_own).any():
            rows[cheap] = self.feasibility(history.X[cheap]) > 0.5
        if not rows.any():
            return history.X[rows], np.empty(0)
        means = self.predict(history.X[rows])[0]
        order = np.argsort(means, kind="stable")
        return history.X[rows][order], means[order]

    def _hopes(self, best: float) -> tuple[Posterior, float]:
        """The model once pending runs have come out as it expects, and failed ones have brought nothing."""
        history, model = self.history, self.objective
        rows = ~history.done & np.isin(history.X[:, SOURCE], list(model.places))
        if not rows.any():
            return model.posterior, best
        X, failed = history.X[rows], history.failed[rows]
        X[:, SOURCE] = [model.places[source] for source in X[:, SOURCE]]
        X[:, KNOWN_VARIANCE] = 0.0  # or, under noise, a whole batch would go to one spot
        expected, on_target = model.posterior.predict_mean(X), self.predict(X)[0]
        is_hopeful = ~failed & (self.feasibility(X) > 0.5)
        return model.posterior.condition(Data(X, expected)), min(best, on_target[is_hopeful].min(initial=best))

    def success(self, source: int) -> list[Criterion]:
        return success_criteria(self.beliefs.inputs, self.history, source, self._rng)

    def worth(self, choice: str | Callable[..., Any], probes: Array, confirmed: bool) -> Worth:
        """Of a run on the target, before its odds of failing. Until a run is feasible, only feasibility counts.

        It must beat the best `confirmed` run, or else the best that is predicted from any source.
        """
        points, means = self.leaders
        means = means[points[:, SOURCE] == self.history.target] if confirmed else means
        if not len(means):
            waiting = self.history.X[~self.history.done]
            return Worth([_believing(limit, waiting) for limit in self._limits])
        posterior, best = self._hopes(means[0])
        acquisition = acquisition_for(choice, lambda: self.predict(probes), best, self._rng)
        return Worth([Criterion(posterior, acquisition, best, self.objective.target), *self._limits])


def _believing(limit: Criterion, X: Array) -> Criterion:
    """Unfinished runs are taken to miss the limit, so that the next one looks elsewhere."""
    if not len(X):
        return limit
    X = at_source(X, limit.source)
    mean, variance = limit.posterior.predict(X)
    return limit._replace(posterior=limit.posterior.condition(Data(X, np.maximum(mean, limit.best + variance**0.5))))


def success_criteria(
    inputs: tuple[Input, ...], history: History, source: int, rng: np.random.Generator
) -> list[Criterion]:
    """The odds that a run on this source succeeds, learned by regression on ±1."""
    rows = history.of(source) & (history.done | history.failed)
    if not history.failed[rows].any():
        return []
    labels = 2.0 * history.failed[rows] - 1
    model = fit_surrogate(Beliefs(inputs, 0.2, False), at_source(history.X[rows], 0), labels, 0, rng)
    return [Criterion(model.posterior, _log_cubed_probability, -model.offset, 0, 0.04)]


def _log_cubed_probability(mean: Array, std: Array, best: float) -> Scores:
    """Cubed, because a failed run costs as much as any and teaches nothing about the objective."""
    score, by_mean, by_std = log_probability(mean, std, best)
    return 3 * score, 3 * by_mean, 3 * by_std
