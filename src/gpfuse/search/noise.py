"""Whether a search's runs are noisy.

A model cannot tell noise from detail that is too fine for it, but one repeated run can. So noise is *shown* where it is
stated or repeats differ, and only *suspected* where no more than a model speaks for it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data.dataset import point_keys
from gpfuse.fitting import ModelSpec
from gpfuse.kernels import Prior, White
from gpfuse.search.angles import PeriodicSpec
from gpfuse.search.history import History
from gpfuse.search.models import SearchModels
from gpfuse.solvers import Posterior

# Over the values' typical distance from their median: noise that is only a solver's rounding.
_ROUNDING_NOISE = 1e-5
# As shares of the values' standard deviation: the least noise that a model is said to find, and one that would matter.
_LEAST_FOUND_NOISE, _TELLING_NOISE = 3e-3, 0.1
# In log evidence. Smooth exact functions often gain less than this from noise, and hardly ever more.
_CLEAR_EVIDENCE = 1.0
# The best point lies on a constraint's edge, where it is feasible by a toss. An answer should be safer, if any is.
SAFE_ODDS = 0.9


def _measured(history: History) -> Iterator[tuple[Array, Array]]:
    """The values and the known variances of the objective, and of each constraint."""
    return zip([history.values, *history.margins.T], history.variances.T, strict=True)


def _scatter(history: History, values: Array) -> float | None:
    """The standard deviation of the target's runs at one point, pooled; None if no point has two."""
    rows = history.done & history.of(history.target)
    _, first, point = np.unique(point_keys(history.X[rows]), return_index=True, return_inverse=True)
    if len(first) == len(point):
        return None
    changes = values[rows] - values[rows][first][point]
    deviations = changes - (np.bincount(point, changes) / np.bincount(point))[point]
    return float(deviations @ deviations / (len(point) - len(first))) ** 0.5


def shown_noise(history: History) -> list[bool | None]:
    """For the objective and each constraint: whether it is noisy, as is stated or as repeats show; None if unknown."""
    rows, verdicts = history.done & history.of(history.target), []
    for values, variances in _measured(history):
        stated = variances[rows][~np.isnan(variances[rows])]
        noise = float(stated.max()) ** 0.5 if len(stated) else _scatter(history, values)
        typical = np.median(np.abs(values[rows] - np.median(values[rows]))) if noise else 0.0
        verdicts.append(None if noise is None else bool(noise > _ROUNDING_NOISE * typical))
    return verdicts


def has_found_noise(posterior: Posterior) -> bool:
    """On the target."""
    point = posterior.data.take(np.argmax(posterior.data.source, keepdims=True))
    return bool(posterior.noise(point)[0] > _LEAST_FOUND_NOISE**2 * posterior.domain.output_variance)


@dataclass(frozen=True)
class RepeatSpec(PeriodicSpec):
    """Repeats that differ say how large the noise is. A table's candidates are otherwise taken to have none."""

    def for_quantity(self, history: History, quantity: int) -> ModelSpec:
        spec = super().for_quantity(history, quantity)
        values = history.margins[:, quantity - 1] if quantity else history.values
        if not self.is_table or history.noise(quantity) is not None or not (scatter := _scatter(history, values)):
            return spec
        sources = tuple(replace(each, noise=White(Prior(scatter, 1.0))) for each in spec.sources)
        return replace(spec, sources=sources, may_take_logarithm=False)


@dataclass(frozen=True, eq=False)
class NoisyModels(SearchModels):
    """The search's models, where the runs may be noisy. For exact runs they are the same."""

    @property
    def posteriors(self) -> list[Posterior]:
        return [self.objective.posterior, *(each.posterior for each in self.constraints)]

    def _untested(self) -> list[Array]:
        """The values of each quantity of which it is unknown whether it is noisy."""
        verdicts = zip(_measured(self.history), shown_noise(self.history), strict=True)
        return [values for (values, _), shown in verdicts if shown is None]

    def _gains_from_noise(self, share: float) -> Iterator[float]:
        """In log evidence on the target, for each untested quantity. The noise's `share` of it is learned if NaN."""
        rows = self.history.done & self.history.of(self.history.target)
        history, zeros = self.history.take(rows), np.zeros((rows.sum(), 1))
        # A stated noise rules out the logarithm, so the exact model must then do without it too.
        spec = replace(self.spec, is_table=False, may_take_logarithm=bool(np.isnan(share)))
        for values in self._untested():
            exact = replace(history, values=values[rows], margins=zeros[:, :0], variances=zeros)
            noisy = spec.fitted(replace(exact, variances=zeros + share**2 * exact.values.var()), 0)
            if has_found_noise(noisy.posterior):
                yield noisy.evidence - spec.fitted(exact, 0).evidence

    @cached_property
    def looks_noisy(self) -> bool:
        """Whether the runs are clearly more probable with noise, where nothing has shown if there is any."""
        return any(gain > _CLEAR_EVIDENCE for gain in self._gains_from_noise(np.nan))

    @property
    def may_be_noisy(self) -> bool:
        """Whether they fail to rule out a noise that would matter."""
        return any(gain > -_CLEAR_EVIDENCE for gain in self._gains_from_noise(_TELLING_NOISE)) or self.looks_noisy

    @property
    def is_noisy(self) -> bool:
        return any(shown_noise(self.history)) or self.looks_noisy

    def may_be_best(self, history: History) -> np.ndarray:
        """A run may meet a noisy constraint by luck, or miss it so; then the models decide."""
        if not self.history.margins.shape[1] or not any(shown_noise(self.history)[1:]):
            return super().may_be_best(history)
        rows = history.done & history.inside
        odds = self.feasibility(history.X[rows])
        rows[rows] = odds >= SAFE_ODDS if (odds >= SAFE_ODDS).any() else odds > 0.5
        return rows

    @cached_property
    def believer(self) -> Posterior:
        """An unfinished repeat keeps its noise, so that a batch may have several of one point."""
        history, posterior = self.history, self.objective.posterior
        rows = ~history.done & self._on_useful_sources
        is_repeat = ~history.failed[rows] & history.of(history.target)[rows]
        if is_repeat.any():
            finished = history.X[history.done & history.of(history.target)]
            is_repeat &= np.isin(point_keys(history.X[rows]), point_keys(finished))
        if not is_repeat.any():
            return super().believer
        points = history.points(rows).changed(known_variance=np.where(is_repeat, np.nan, 0.0))
        return posterior.condition(points.measured(posterior.predict_mean(points)))
