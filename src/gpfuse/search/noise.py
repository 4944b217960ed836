"""Whether a search's runs are noisy.

A model cannot tell noise from detail that is too fine for it, but one repeated run can. So noise is *shown* where it is
stated or repeats differ, and only *suspected* where no more than a model speaks for it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data.dataset import point_keys
from gpfuse.fitting import ModelSpec
from gpfuse.kernels import Prior, White
from gpfuse.search.angles import PeriodicSpec
from gpfuse.search.history import History
from gpfuse.search.models import QuickSpec
from gpfuse.search.outputs import OutputHistory
from gpfuse.solvers import Posterior

# Over the values' typical distance from their median: noise that is only a solver's rounding.
_ROUNDING_NOISE = 1e-5
# A model has found noise if that is this share of its values' standard deviation, and gains this much log evidence.
_LEAST_FOUND_NOISE, _LEAST_EVIDENCE = 3e-3, 1.0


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


def suspects_noise(spec: QuickSpec, history: History) -> bool:
    """Whether the target's runs are more probable with noise than without, where nothing has shown which is so."""
    history, spec = history.take(history.done & history.of(history.target)), replace(spec, is_table=False)
    verdicts = zip(_measured(history), shown_noise(history), strict=True)
    columns = [values for (values, _), shown in verdicts if shown is None]
    if columns and isinstance(history, OutputHistory):  # an expression's kink can hide it, or pass for it
        columns += [values for values in history.outputs.T if np.isfinite(values).all()]
    unknown = np.full((len(history), 1), np.nan)
    for values in columns:
        alone = replace(history, values=values, margins=unknown[:, :0], variances=unknown)
        noisy = spec.fitted(alone, 0)
        if has_found_noise(noisy.posterior):
            exact = spec.fitted(replace(alone, variances=np.zeros_like(unknown)), 0)
            if noisy.evidence > exact.evidence + _LEAST_EVIDENCE:
                return True
    return False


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
