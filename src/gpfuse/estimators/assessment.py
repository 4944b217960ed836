"""How good a fitted model is and what it rests on, as numbers for the summary, the plots and the report."""

from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gpfuse import progress
from gpfuse.arrays import Array, Indices
from gpfuse.data import Dataset, Input, Points
from gpfuse.data.dataset import subset_order
from gpfuse.estimators.fitted import FittedModel, Output
from gpfuse.fitting import fit
from gpfuse.intervals import UNBOUNDED, Support
from gpfuse.solvers import Posterior

# These many rows give the RMSE to about 1%, and those many points an input's share to about a tenth of itself.
_MOST_SCORED_ROWS, _PROBES = 5000, 256
# A verdict on a cheap source needs this many accurate rows.
_FEWEST_ROWS_TO_TELL = 5
# Ratios of errors with and without it: nearer to 1 than the first is little, and below the second needs no test.
_LITTLE_DIFFERENCE, _OBVIOUS_HELP = 0.85, 0.6
# In standard errors of the mean gain, row by row.
_CLEAR_DIFFERENCE = 1.5


class Accuracy(NamedTuple):
    """Predictions of measurements that the model had not seen."""

    actual: Array
    mean: Array
    std: Array
    support: Support = UNBOUNDED

    @property
    def interval(self) -> tuple[Array, Array]:
        """At 95%."""
        return self.support.interval(self.mean, self.std)

    def is_covered(self, level: float = 0.95) -> np.ndarray:
        lower, upper = self.support.interval(self.mean, self.std, level)
        return (lower <= self.actual) & (self.actual <= upper)

    @property
    def rmse(self) -> float:
        return float(np.sqrt(np.mean((self.actual - self.mean) ** 2)))

    @property
    def relative_rmse(self) -> float:
        """Over the spread of the measurements; NaN if they have none."""
        return self.rmse / float(self.actual.std()) if np.ptp(self.actual) else np.nan

    @property
    def coverage(self) -> float:
        """Of the 95% interval."""
        return float(self.is_covered().mean())


class Help(NamedTuple):
    """What a cheap source did for the target."""

    source: Any
    rmse_without: float
    verdict: str


@dataclass(frozen=True)
class Assessment:
    output: Output
    rows: dict[Any, int]
    """Used from each source."""
    accuracy: Accuracy
    """The target's, by leave-one-out."""
    importance: dict[str, float]
    helps: list[Help]


def scored_rows(data: Dataset, source: int) -> Indices:
    """A source's rows, or an even sample of them."""
    rows = np.flatnonzero(data.source == source)
    return rows[:: 1 + len(rows) // _MOST_SCORED_ROWS]


def accuracy_of(posterior: Posterior, source: int) -> Accuracy:
    """By leave-one-out, on the `scored_rows`."""
    rows = scored_rows(posterior.data, source)
    mean, variance = posterior.leave_one_out(rows)
    return Accuracy(posterior.data.y[rows], mean, np.sqrt(variance), posterior.support)


def _importance(posterior: Posterior, inputs: tuple[Input, ...], target: int) -> dict[str, float]:
    """Jansen's total effects of the mean, measured on the data and scaled to add up to 1; the largest first."""
    X = posterior.data.X[np.resize(subset_order(posterior.data, inputs)[:_PROBES], _PROBES)]
    mean = posterior.predict_mean(Points.at(X, target))
    shuffled, effects = X[np.random.default_rng(0).permutation(_PROBES)], {}
    for each in inputs:
        changed = X.copy()
        changed[:, each.columns] = shuffled[:, each.columns]
        effects[each.name] = float(np.mean((posterior.predict_mean(Points.at(changed, target)) - mean) ** 2))
    total = sum(effects.values()) or 1.0
    return {name: effect / total for name, effect in sorted(effects.items(), key=lambda item: -item[1])}


def _verdict(with_it: Accuracy, without: Accuracy) -> str:
    rows = len(with_it.actual)
    if rows < _FEWEST_ROWS_TO_TELL:
        return "too few accurate rows to tell"
    if len(without.actual) != rows:
        return "it changed which rows are outliers"
    if not without.rmse:
        return "it made little difference"
    # A few rows' errors are mostly luck, so the error bars, which are steadier, must tell the same story.
    errors, bars = with_it.rmse / without.rmse, float(with_it.std.mean() / without.std.mean())
    gains = np.abs(without.actual - without.mean) - np.abs(with_it.actual - with_it.mean)
    is_clear = abs(gains.mean()) > _CLEAR_DIFFERENCE * gains.std(ddof=1) / np.sqrt(rows)
    if errors < _LITTLE_DIFFERENCE and bars < 1 and (is_clear or max(errors, bars) < _OBVIOUS_HELP):
        return "it helped"
    if min(errors, bars) > _LITTLE_DIFFERENCE:
        if errors < 1 / _LITTLE_DIFFERENCE:
            return "it made little difference"
        if is_clear:
            return "it did not help"
    return "these rows cannot tell"


def _help(model: FittedModel, output: Output, source: int, with_it: Accuracy) -> Help:
    """The target alone is soon fitted. Among several sources that would cost a whole fit for each, so θ is kept."""
    progress.report(f"leaving out {model.sources[source]}")
    rest = output.posterior.data.take(output.posterior.data.source != source)
    posterior = fit(model.spec, rest).posterior if model.target == 1 else output.posterior.with_data(rest)
    without = accuracy_of(posterior, model.target)
    return Help(model.sources[source], without.rmse, _verdict(with_it, without))


def _assessment(model: FittedModel, output: Output) -> Assessment:
    accuracy = accuracy_of(output.posterior, model.target)
    return Assessment(
        output,
        dict(zip(model.sources, np.bincount(output.posterior.data.source).tolist(), strict=True)),
        accuracy,
        _importance(output.posterior, model.encoder.inputs, model.target),
        [_help(model, output, source, accuracy) for source in range(model.target)],
    )


_ASSESSED: WeakKeyDictionary[FittedModel, list[Assessment]] = WeakKeyDictionary()


def assess(model: FittedModel) -> list[Assessment]:
    """One for each output. With several sources it leaves out each cheap one in turn, so the result is kept."""
    if model not in _ASSESSED:
        _ASSESSED[model] = [_assessment(model, output) for output in model.outputs]
    return _ASSESSED[model]
