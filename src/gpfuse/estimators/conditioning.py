"""New rows for a fitted model: taken in at its hyperparameters, or by a new fit if they contradict it."""

import warnings
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from gpfuse.data import Dataset
from gpfuse.estimators import observations
from gpfuse.estimators.fitted import FittedModel, Output
from gpfuse.estimators.training import fit_output
from gpfuse.solvers import Posterior
from gpfuse.solvers.transformed import OutsideTransform

# Rows contradict a model if one is off by the first number of standard deviations, or if all are off by the second as a
# root mean square and a right model would do that this seldom. Real errors have heavier tails than normal ones.
_FAR, _FAR_TOGETHER, _SIGNIFICANCE = 6.0, 2.0, 1e-5
# As a share of the output's spread. An exact model is so sure that a rounded value would contradict it.
_ROUNDING = 1e-4


def conditioned(state: FittedModel, output: Output, new: Dataset, retune: bool) -> Output:
    if not len(new):
        return output
    old = output.posterior.data
    if new.step is not None:
        observations.require_distinct_steps(old.plus(new))
    elif old.step is not None:
        new = new.changed(step=observations.steps_in_order(new.source, old))
    try:
        posterior = output.posterior.condition(new)
    except OutsideTransform:
        observations.require_in_range(output.name, new, state.spec)
        return _refitted(state, output, old.plus(new))
    observations.require_consistent(posterior.data, [each.noise for each in output.descriptions])
    if not retune or not (finding := _contradiction(output.name, output.posterior, new)):
        return replace(output, posterior=posterior)
    if state.spec.sources[-1].kernel is not None:
        _warn(f"{finding} The kernel is named, so it was not retuned, and its error bars may not hold; fit it again.")
        return replace(output, posterior=posterior)
    refitted = _refitted(state, output, old.plus(new))
    aside = ", ".join(f"row {row}" for row in refitted.outliers if row not in output.outliers)
    _warn(f"{finding} It was fitted afresh to all the rows" + (f", and set {aside} aside." if aside else "."))
    return refitted


def _contradiction(name: str, posterior: Posterior, new: Dataset) -> str:
    """In words; empty if there is none."""
    mean, variance = posterior.predict(new, noisy=True)
    squares = (new.y - mean) ** 2 / (variance + _ROUNDING**2 * posterior.data.y.var() + 1e-300)
    limit = max(_FAR_TOGETHER**2 * len(new), chdtri(len(new), _SIGNIFICANCE))
    if squares.max() < _FAR**2 and squares.sum() < limit:
        return ""
    assert new.row is not None
    worst = f"row {new.row[np.argmax(squares)]} is {squares.max() ** 0.5:.3g} standard deviations from its prediction"
    return f"The new rows contradict the model of {name}: {worst}."


def _refitted(state: FittedModel, output: Output, data: Dataset) -> Output:
    refitted = fit_output(output.name, output.unit, state.spec, data)
    return replace(refitted, outliers=tuple(sorted(output.outliers + refitted.outliers)))


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)  # the caller of `condition`
