"""How good a fitted model is and what it rests on, as numbers for the summary, the plots and the report."""

from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gpfuse import progress
from gpfuse.arrays import Array, Indices
from gpfuse.estimators.fitted import Fitted, Output
from gpfuse.estimators.surrogate import Surrogate
from gpfuse.fidelity.levels import fit_sources
from gpfuse.inference.fitting import subset_order
from gpfuse.inference.model import Data
from gpfuse.inference.posterior import Posterior
from gpfuse.intervals import Z95
from gpfuse.kernels.domain import SOURCE, Domain

_FEWEST_ROWS_TO_TELL = 5
_PROBES = 256
_MOST_SCORED_ROWS = 5000


class Accuracy(NamedTuple):
    """Predictions of measurements that the model had not seen."""

    actual: Array
    mean: Array
    std: Array

    @property
    def error(self) -> float:
        """The root mean square."""
        return float(np.sqrt(np.mean((self.actual - self.mean) ** 2)))

    @property
    def relative_error(self) -> float:
        """Over the spread of the measurements; NaN if they have none."""
        return self.error / float(self.actual.std()) if np.ptp(self.actual) else np.nan

    @property
    def coverage(self) -> float:
        return float(np.mean(np.abs(self.actual - self.mean) <= Z95 * self.std))


class Help(NamedTuple):
    source: Any
    error_without: float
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


def scored_rows(data: Data, source: int) -> Indices:
    """A source's rows, or an even sample of them."""
    rows = np.flatnonzero(data.X[:, SOURCE] == source)
    return rows[:: 1 + len(rows) // _MOST_SCORED_ROWS]


def accuracy_of(posterior: Posterior, source: int, offset: float) -> Accuracy:
    """By leave-one-out, on the `scored_rows`."""
    data, rows = posterior.data, scored_rows(posterior.data, source)
    mean, variance = posterior.leave_one_out(rows)
    return Accuracy(data.y[rows] + offset, mean + offset, np.sqrt(variance))


def _importance(posterior: Posterior, domain: Domain, target: int) -> dict[str, float]:
    """Jansen's total effects of the mean, measured on the data and scaled to add up to 1."""
    X = posterior.data.X[np.resize(subset_order(domain, posterior.data)[:_PROBES], _PROBES)]
    X[:, SOURCE] = target
    mean, others, shares = posterior.predict_mean(X), X[np.random.default_rng(0).permutation(_PROBES)], {}
    for each in domain.inputs:
        changed = X.copy()
        changed[:, each.columns] = others[:, each.columns]
        shares[each.name] = float(np.mean((posterior.predict_mean(changed) - mean) ** 2))
    total = sum(shares.values()) or 1.0
    return {name: share / total for name, share in sorted(shares.items(), key=lambda item: -item[1])}


def _verdict(with_it: Accuracy, without: Accuracy) -> str:
    rows = len(with_it.actual)
    if rows < _FEWEST_ROWS_TO_TELL or len(without.actual) != rows:
        return "too few accurate rows to tell" if rows < _FEWEST_ROWS_TO_TELL else "it changed which rows are outliers"
    gains = np.abs(without.actual - without.mean) - np.abs(with_it.actual - with_it.mean)
    is_clear = abs(gains.mean()) > 1.5 * gains.std(ddof=1) / np.sqrt(rows)
    ratio = with_it.error / (without.error or np.inf)
    if 0.85 < ratio < 1 / 0.85 or not without.error:
        return "it made little difference"
    if not (is_clear or ratio < 1 / 3):
        return "no clear difference, row by row"
    return "it helped" if ratio < 1 else "it did not help"


def _help(model: Surrogate, output: Output, source: int, with_it: Accuracy) -> Help:
    label, inputs = model.fitted_.sources[source], model.fitted_.encoder.inputs
    progress.report(f"refitting without {label}")
    data = output.posterior.data
    data = data.take(data.X[:, SOURCE] != source)
    X = data.X.copy()
    X[:, SOURCE] -= X[:, SOURCE] > source
    recipes = output.recipes[:source] + output.recipes[source + 1 :]
    domains = [Domain(inputs, 1.0).for_output(data.y[X[:, SOURCE] == index]) for index in range(len(recipes))]
    options = model.fitted_.options
    refitted = fit_sources(options.structure, recipes, domains, Data(X, data.y), options.order is not None)[0]
    without = accuracy_of(refitted, len(recipes) - 1, output.offsets[-1])
    return Help(label, without.error, _verdict(with_it, without))


_ASSESSED: WeakKeyDictionary[Fitted, list[Assessment]] = WeakKeyDictionary()


def assess(model: Surrogate) -> list[Assessment]:
    """One for each output. With several sources it refits without each cheap one, so the result is kept."""
    if model._state not in _ASSESSED:
        _ASSESSED[model._state] = _assess(model)
    return _ASSESSED[model._state]


def _assess(model: Surrogate) -> list[Assessment]:
    state, assessments = model._state, []
    target = len(state.sources) - 1
    for output in state.outputs:
        X = output.posterior.data.X
        accuracy = accuracy_of(output.posterior, target, output.offsets[-1])
        assessments.append(
            Assessment(
                output,
                dict(zip(state.sources, np.bincount(X[:, SOURCE].astype(int)).tolist(), strict=True)),
                accuracy,
                _importance(output.posterior, Domain(state.encoder.inputs, 1.0), target),
                [_help(model, output, source, accuracy) for source in range(target)],
            )
        )
    return assessments
