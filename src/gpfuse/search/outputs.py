"""Whether to model an expression itself, or its outputs: whichever predicts held-out runs better.

The measure is the ranked probability score (Epstein 1969): the squared error in the chance that a run, left out, lies
below each of the others. It sees only the order of the values, so a few huge ones do not decide it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from gpfuse.arrays import Array
from gpfuse.fitting import FitResult
from gpfuse.search.acquisitions import Acquisition, Factor, Scores, Utility, log_probability
from gpfuse.search.composite import (
    ComposedAcquisition,
    ComposedFactor,
    ComposedPosterior,
    Formula,
    Part,
    Setting,
    positions,
)
from gpfuse.search.expressions import Expression
from gpfuse.search.history import History
from gpfuse.search.noise import NoisyModels
from gpfuse.search.space import Space
from gpfuse.solvers import Posterior
from gpfuse.solvers.transformed import IDENTITY

# These are means over outcomes. The others are given the expression's mean and standard deviation.
_BY_DRAWS = ("log_ei", "probability", "thompson")
_MOST_THRESHOLDS = 32
# An output of one sign may be modelled by its logarithm, if its values span this ratio.
_WIDE_RATIO = 5.0
# What the search must resolve, as a share of the distance from the value to beat to that of a run so many places off.
_RESOLUTION, _PLACES = 0.3, 2


@dataclass(frozen=True)
class OutputHistory(History):
    outputs: Array
    """(runs, outputs), in the order of `Composition.outputs`."""
    output_variances: Array
    """Their known noise, or NaN."""


class Limit(NamedTuple):
    """A constraint, or two that enclose one output: the chance of lying between two limits is no product."""

    quantity: int
    """Numbered as for `History.dataset`."""
    formula: Formula | None
    width: float | None = None
    """How far the quantity may lie below zero."""


class Composition:
    """The parts of a goal that may be worked out from models of outputs.

    Attributes
    ----------
    objective : its formula; None if it is a plain output, or is to be modelled as it stands.
    outputs : those that the formulas read.
    is_plain : whether there is nothing to work out.
    """

    def __init__(self, space: Space, objective: Expression | None, sign: float, margins: Sequence[Expression]) -> None:
        self.space = space
        self.objective = self._formula(objective, sign) if objective else None
        self.limits: list[Limit] = []
        left = dict(enumerate(margins, 1))
        while left:
            margin = left.pop(quantity := min(left))
            widths = {other: width for other, each in left.items() if (width := _width_between(margin, each))}
            if widths:
                del left[min(widths)]
            self.limits.append(Limit(quantity, self._formula(margin, -1.0), widths[min(widths)] if widths else None))
        self.formulas = [each for each in (self.objective, *(limit.formula for limit in self.limits)) if each]
        self.outputs = sorted({name for formula in self.formulas for name in formula.outputs})
        self.is_plain = not self.formulas and len(self.limits) == len(margins)

    def _formula(self, expression: Expression, sign: float) -> Formula | None:
        names, inputs = expression.names, self.space.dimensions.keys()
        if names <= inputs or _line(expression):
            return None
        return Formula(expression, sign, tuple(sorted(names - inputs)), tuple(sorted(names & inputs)))


def _line(expression: Expression) -> tuple[float, float] | None:
    """The slope and the constant, if it is linear in one name. A model of it is then one of that output."""
    if len(expression.names) != 1 or (form := expression.linear_form) is None:
        return None
    return form[0][min(expression.names)], form[1]


def _width_between(margin: Expression, other: Expression) -> float | None:
    """The first margin where the other is zero, if they limit one output from either side and leave room."""
    first, second = _line(margin), _line(other)
    if not first or not second or margin.names != other.names or first[0] * second[0] >= 0:
        return None
    width = first[1] - first[0] * second[1] / second[0]
    return width if width > 0 else None


def log_probability_between(mean: Array, std: Array, best: float, width: float) -> Scores:
    """Of a value from `best` − `width` to `best`. It is mirrored into the lower tail, where nothing cancels."""
    offset = mean - (best - width / 2)
    near, far = (log_probability(np.abs(offset), std, edge) for edge in (width / 2, -width / 2))
    ratio = np.minimum(np.exp(far[0] - near[0]), 1 - 1e-15)
    by_offset, by_std = ((near[at] - ratio * far[at]) / (1 - ratio) for at in (1, 2))
    return near[0] + np.log1p(-ratio), np.sign(offset) * by_offset, by_std


def _ranked_probability_scores(chances: Array, values: Array, thresholds: np.ndarray) -> Array:
    """For each run, from its chance of lying below each of the runs `thresholds`."""
    differences = values[thresholds] - values[:, None]
    return ((chances - (differences > 0)) ** 2 * (differences != 0)).mean(axis=1)


def _predicts_as_well(composed: ComposedPosterior, direct: Posterior, target: int) -> bool:
    """The outputs keep the benefit of one standard error: they also tell noise from signal at a kink."""
    rows = np.flatnonzero(composed.data.source == target)
    values, own = composed.data.y[rows], positions(direct, composed.data.take(rows))
    thresholds = np.argsort(values)[np.unique(np.linspace(0, len(rows) - 1, _MOST_THRESHOLDS).astype(int))]
    terms, weights = composed.draws(composed.held_out(rows))
    by_outputs = (composed.values(terms)[:, None] < values[thresholds, None]) @ weights
    # The direct model may be of a logarithm or a power, which keeps the order.
    mean, variance = direct.leave_one_out(own)
    by_itself = ndtr((direct.data.y[own][thresholds] - mean[:, None]) / np.sqrt(variance[:, None] + 1e-300))
    excess = np.subtract(*(_ranked_probability_scores(each, values, thresholds) for each in (by_outputs, by_itself)))
    return bool(excess.mean() <= excess.std() / len(rows) ** 0.5)


def _resolution(values: Array, level: float) -> float:
    distances = np.unique(np.abs(values - level))
    return _RESOLUTION * float(distances[min(_PLACES, len(distances) - 1)]) or np.inf


@dataclass(frozen=True, eq=False)
class ComposedModels(NoisyModels):
    """Each output is fitted once, however many formulas read it."""

    history: OutputHistory
    composition: Composition
    _parts: dict[str, Part] = field(default_factory=dict, init=False)

    def _untested(self) -> list[Array]:
        """With the outputs that are modelled, since an expression's kink can hide their noise."""
        if not (columns := super()._untested()):
            return []
        used = {
            name for each in self.posteriors if isinstance(each, ComposedPosterior) for name in each.formula.outputs
        }
        return columns + [self.history.outputs[:, self.composition.outputs.index(name)] for name in sorted(used)]

    def _fit_values(self, values: Array, variances: Array) -> FitResult:
        """As a constraint is fitted, which is in its own units."""
        return self.spec.fitted(replace(self.history, margins=-values[:, None], variances=variances), 1)

    def _has_pole(self, name: str) -> bool:
        """Whether some formula divides by this output, or the like. Its draws must then stay clear of zero."""
        X, outputs = self.history.X[self.history.done], self.history.outputs[self.history.done]
        named = dict(zip(self.composition.outputs, outputs.T, strict=True)) | {name: np.zeros(len(X))}
        for formula in self.composition.formulas:
            inputs = [self.composition.space.values(X, each) for each in formula.inputs]
            if not np.isfinite(formula([*(named[each] for each in formula.outputs), *inputs])).all():
                return True
        return False

    def _fit_part(self, name: str) -> Part:
        history, column = self.history, self.composition.outputs.index(name)
        values, variances = history.outputs[:, column], history.output_variances[:, [column, column]]
        finished = values[history.done]
        sign = float(np.sign(finished[0])) if (finished * finished[0] > 0).all() else 0.0
        needs_logarithm = bool(sign) and self._has_pole(name)
        options = []
        if not needs_logarithm:
            found = self._fit_values(values, variances)
            options.append((found.evidence, Part(found.posterior, tuple(found.sources))))
        if needs_logarithm or (sign and np.ptp(np.log(sign * finished)) > np.log(_WIDE_RATIO)):
            logarithms = np.log(sign * values)
            found = self._fit_values(logarithms, variances / values[:, None] ** 2)
            log_jacobian = -logarithms[history.done & history.of(history.target)].sum()
            options.append((found.evidence + log_jacobian, Part(found.posterior, tuple(found.sources), sign)))
        return max(options, key=lambda option: option[0])[1]

    def _composed(self, formula: Formula | None, quantity: int, direct: Posterior) -> ComposedPosterior | None:
        """None if the `direct` model of the quantity predicts better."""
        if formula is None or not np.isfinite(self.history.outputs[self.history.done]).all():
            return None
        self._parts.update({name: self._fit_part(name) for name in formula.outputs if name not in self._parts})
        parts = tuple(self._parts[name] for name in formula.outputs)
        settings = tuple(Setting(self.composition.space, name) for name in formula.inputs)
        data = self.history.dataset(quantity)
        composed = ComposedPosterior(formula, parts, settings, data.changed(row=np.arange(len(data))), self.spec.inputs)
        return composed if _predicts_as_well(composed, direct, self.history.target) else None

    @cached_property
    def objective(self) -> FitResult:
        direct = self._fit(0)
        if (composed := self._composed(self.composition.objective, 0, direct.posterior)) is None:
            return direct
        useful = sorted({source for part in composed.parts for source in part.sources})
        sources = dict.fromkeys(useful, direct.sources[self.history.target])
        return direct._replace(posterior=composed, sources=sources, transform=IDENTITY)

    def _constraint(self, limit: Limit) -> Factor:
        function = partial(log_probability_between, width=limit.width) if limit.width else log_probability
        direct = Factor(self._fit(limit.quantity).posterior, function, 0.0, self.history.target)
        composed = self._composed(limit.formula, limit.quantity, direct.posterior)
        return direct if composed is None else ComposedFactor.of(direct._replace(posterior=composed))

    @cached_property
    def constraints(self) -> list[Factor]:
        return list(map(self._constraint, self.composition.limits))

    def acquisition(
        self, choice: str | Utility, probes: Array, confirmed: bool, rng: np.random.Generator
    ) -> Acquisition:
        acquisition = super().acquisition(choice, probes, confirmed, rng)
        first, *others = acquisition.factors
        if not isinstance(first.posterior, ComposedPosterior) or isinstance(first, ComposedFactor):
            return acquisition
        if choice in _BY_DRAWS:
            first = ComposedFactor.of(first, _resolution(first.posterior.data.y, first.best))
        return ComposedAcquisition([first, *others])
