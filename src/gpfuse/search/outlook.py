"""What the models expect of a run, given every run so far, pending and failed ones included."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.model import Data
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels.domain import KNOWN_VARIANCE, SOURCE, at_source
from gpfuse.search.acquisitions import acquisition_for, log_probability
from gpfuse.search.failures import success_odds
from gpfuse.search.history import History
from gpfuse.search.models import Beliefs, SearchModel, fit_model
from gpfuse.search.worth import Criterion, Worth

# Values whose mean height is not this far above their median have no tail to compress.
_SKEW = 1.2


class Outlook:
    """It needs at least one finished run on the target."""

    def __init__(self, beliefs: Beliefs, history: History, rng: np.random.Generator, may_compress: bool) -> None:
        self.beliefs, self.history, self._rng = beliefs, history, rng
        self.objective = self._fit(history.values, 0)
        self.unit = 1.0
        """Of the model's values near the best, in the objective's."""
        is_noise_known = (history.variances[:, 0] > 0).any()  # and so in the objective's own units
        if may_compress and not is_noise_known and len(self.objective.places) == 1:
            self._try_compressing()
        self._limits = []
        for column, margins in enumerate(history.margins.T, 1):  # as quantities that must stay below a limit
            model = self._fit(-margins, column)
            self._limits.append(Criterion(model.posterior, log_probability, -model.offset, model.target))

    def _fit(self, values: Array, column: int) -> SearchModel:
        """`column` is that of the quantity's noise in the history."""
        done = self.history.done
        X, noise = self.history.with_noise(column)
        return fit_model(self.beliefs._replace(noise=noise), X[done], values[done], self.history.target, self._rng)

    def _try_compressing(self) -> None:
        """A few huge values hide the shape of the valley; their logarithm does not. The evidence decides."""
        history = self.history
        history = history.take(history.done & history.of(history.target))
        heights = history.values - history.values.min()
        unit = 0.5 * float(np.median(heights))
        if len(heights) < 6 or not 0 < _SKEW * np.median(heights) < heights.mean():
            return
        compressed = np.log1p(heights / unit)
        beliefs = self.beliefs._replace(noise=history.with_noise(0)[1])
        model = fit_model(beliefs, history.X, compressed, history.target, self._rng)
        if model.evidence - compressed.sum() - len(heights) * np.log(unit) > self.objective.evidence:
            self.objective, self.unit = model, unit

    def predict(self, X: Array) -> Array:
        """The objective's mean and variance on the target, less its offset."""
        return self.objective.posterior.predict(at_source(X, self.objective.target))

    def feasibility(self, X: Array) -> Array:
        return np.exp(Worth(self._limits)(X))

    @cached_property
    def leaders(self) -> tuple[Array, Array]:
        """The points run so far that are feasible, or on a cheap source probably so, and their means, best first."""
        history = self.history
        is_useful = np.isin(history.X[:, SOURCE], list(self.objective.places)) & history.done & history.inside
        is_own = history.of(history.target)
        rows = history.feasible & is_own
        if (cheap := is_useful & ~is_own).any():
            rows[cheap] = self.feasibility(history.X[cheap]) > 0.5
        if not rows.any():
            return history.X[rows], np.empty(0)
        means = self.predict(history.X[rows])[0]
        order = np.argsort(means, kind="stable")
        return history.X[rows][order], means[order]

    def hopes(self, best: float) -> tuple[Posterior, float]:
        """The model once pending runs have come out as it expects, and failed ones have brought nothing."""
        history, model = self.history, self.objective
        rows = ~history.done & np.isin(history.X[:, SOURCE], list(model.places))
        if not rows.any():
            return model.posterior, best
        X, failed = history.X[rows], history.failed[rows]
        X[:, SOURCE] = [model.places[source] for source in X[:, SOURCE]]
        X[:, KNOWN_VARIANCE] = 0.0  # or, under noise, a whole batch would go to one spot
        expected, on_target = model.posterior.predict_mean(X), self.predict(X)[0]
        is_hopeful = ~failed & history.inside[rows] & (self.feasibility(X) > 0.5)
        return model.posterior.condition(Data(X, expected)), min(best, on_target[is_hopeful].min(initial=best))

    def success(self, source: int) -> Worth:
        return success_odds(self.beliefs.inputs, self.history, source, self._rng)

    def worth(self, choice: str | Callable[..., Any], probes: Array, confirmed: bool) -> Worth:
        """Of a run on the target, before its odds of failing. Until a run is feasible, only feasibility counts.

        It must beat the best `confirmed` run, or else the best that is predicted from any source.
        """
        points, means = self.leaders
        means = means[points[:, SOURCE] == self.history.target] if confirmed else means
        if not len(means):
            waiting = self.history.X[~self.history.done]
            return Worth([_believing(limit, waiting) for limit in self._limits])
        posterior, best = self.hopes(means[0])
        acquisition = acquisition_for(choice, lambda: self.predict(probes), best, self._rng)
        return Worth([Criterion(posterior, acquisition, best, self.objective.target), *self._limits])


def _believing(limit: Criterion, X: Array) -> Criterion:
    """Unfinished runs are taken to miss the limit, so that the next one looks elsewhere."""
    if not len(X):
        return limit
    X = at_source(X, limit.source)
    mean, variance = limit.posterior.predict(X)
    return limit._replace(posterior=limit.posterior.condition(Data(X, np.maximum(mean, limit.best + variance**0.5))))
