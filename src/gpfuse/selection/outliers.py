"""Gross outliers: rows that the others contradict, and that no neighbour supports."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from gpfuse import progress
from gpfuse.arrays import Array, Indices
from gpfuse.inference.fitting import Fit, fit
from gpfuse.inference.model import Data, Model
from gpfuse.kernels.domain import SOURCE

_FEWEST_ROWS = 8
_MOST_SUSPECTS = 50
_ROUNDS = 3
_GAP = 2.0


def _neighbours(found: Fit, point: Array, among: Data) -> Indices:
    """The closest rows of the same source, about two for each input that matters."""
    model, domain = found.model, found.model.domain
    weights = np.zeros(among.X.shape[1])
    for each in domain.inputs:
        weights[each.columns] = 0.05 / each.span
    for at in model.positions("length_scale"):
        if (own := model.blueprint.parameters[at].input) is not None:
            weights[own.columns] = np.maximum(weights[own.columns], math.exp(-found.optimum.theta[at]))
    used = np.flatnonzero(weights)
    distance = np.linalg.norm((among.X[:, used] - point[used]) * weights[used], axis=1)
    same = np.flatnonzero(among.X[:, SOURCE] == point[SOURCE])
    return same[np.argsort(distance[same], kind="stable")[: min(2 * len(domain.inputs) + 2, 8)]]


def _suspects(found: Fit) -> list[int]:
    """Rows with the worst leave-one-out scores; only one of a group, since an outlier strains its neighbours."""
    data = found.posterior.data
    mean, variance = found.posterior.leave_one_out()
    scores = np.abs(data.y - mean) / np.sqrt(variance)
    # An outlier inflates the noise that it is measured against, so its score cannot pass √n.
    limit = min(max(8 * np.median(scores), 4.0), 0.5 * math.sqrt(len(data)))
    suspects: list[int] = []
    strained: set[int] = set()
    for row in np.argsort(-scores)[: min(len(data) // 4, _MOST_SUSPECTS)].tolist():
        if scores[row] > limit and row not in strained:
            suspects.append(row)
            strained.update(_neighbours(found, data.X[row], data).tolist())
    return suspects[: max(1, len(data) // 10)]


def _standing_apart(without: Fit, held_out_errors: Array, suspects: Data) -> list[int]:
    """The suspects above a clear gap in the sizes of their source's errors. A heavy tail has no gap, and is real."""
    misses = np.abs(suspects.y - without.posterior.predict_mean(suspects.X))
    apart: list[int] = []
    for source in np.unique(suspects.X[:, SOURCE]):
        own = np.flatnonzero(suspects.X[:, SOURCE] == source)
        order = own[np.argsort(-misses[own])]
        largest_other = np.abs(held_out_errors[without.posterior.data.X[:, SOURCE] == source]).max(initial=0.0)
        following = np.maximum(np.append(misses[order[1:]], 0.0), largest_other)
        if len(gaps := np.flatnonzero(misses[order] > _GAP * following)):
            apart += order[: gaps[-1] + 1].tolist()
    return apart


def _is_outlier(without: Fit, held_out_errors: Array, suspect: Data) -> bool:
    others, point, value = without.posterior.data, suspect.X[0], suspect.y[0]
    alike = others.take(others.X[:, SOURCE] == point[SOURCE])
    if len(alike) < _FEWEST_ROWS - 1:
        return False
    mean, variance = without.posterior.predict(suspect.X, noisy=True)
    miss, near = abs(value - mean[0]), _neighbours(without, point, others)
    # Near a kink, a step or a noisy patch the neighbours are hard to predict too.
    expected = max(math.sqrt(variance[0]), math.sqrt(np.mean(held_out_errors[near] ** 2)))
    # With few rows the error bars are themselves uncertain.
    if miss < (5.5 + 150 / len(alike)) * expected:
        return False
    # Where the data already climb steeply towards it, as to a pole, even a huge value may be real.
    heights = np.sign(value - mean[0]) * (others.y[near] - np.median(alike.y))
    is_climbing = heights.max() > 1.5 * np.subtract(*np.percentile(alike.y, [75, 25]))
    if is_climbing or miss > 3 * np.ptp(alike.y):
        return miss > (30 if is_climbing else 3) * np.ptp(alike.y)
    # A row at the very edge may be the first sign of a stall; one that matches a neighbour, the top of a step.
    columns = [each.column for each in without.model.domain.numeric]
    at_edge = (point[columns] < alike.X[:, columns].min(axis=0)) | (point[columns] > alike.X[:, columns].max(axis=0))
    ripples = others.y[near] - without.posterior.predict_mean(others.X[near])
    return not at_edge.any() and not (np.abs(value - mean[0] - ripples) < 0.5 * miss).any()


def _refit(found: Fit, rest: Data, model_for: Callable[[Data], Model] | None) -> Fit:
    """Gross outliers have inflated the spread and the noise, so only after mild ones is the old fit a start."""
    model = model_for(rest) if model_for else replace(found.model, domain=found.model.domain.for_output(rest.y))
    is_mild = len(rest) > 200 and rest.y.var() > 0.9 * found.posterior.data.y.var()
    return fit(model, rest, start=found.start_for(model) if is_mild else None)


def without_outliers(
    found: Fit, model_for: Callable[[Data], Model] | None = None, trusted: Collection[int] = ()
) -> Fit:
    """The same model, refitted without the rows that are gross outliers.

    A model of several sources needs `model_for` to scale it to the remaining rows. Rows of `trusted` sources stay.
    """
    for _ in range(_ROUNDS):
        data = found.posterior.data
        suspects = _suspects(found) if len(data) >= _FEWEST_ROWS and data.y.any() else []
        is_judged = np.bincount(sources := data.X[:, SOURCE].astype(int)) >= _FEWEST_ROWS
        suspects = [row for row in suspects if is_judged[sources[row]] and sources[row] not in trusted]
        if not suspects:
            break
        progress.report("checking for outliers")
        rest = data.take(np.delete(np.arange(len(data)), suspects))
        without = _refit(found, rest, model_for)
        errors = rest.y - without.posterior.leave_one_out()[0]
        apart = _standing_apart(without, errors, data.take(np.array(suspects)))
        outliers = [suspects[at] for at in apart if _is_outlier(without, errors, data.take(np.array([suspects[at]])))]
        if not outliers:
            break
        if len(outliers) == len(suspects):
            found = without
        else:
            found = _refit(found, data.take(np.delete(np.arange(len(data)), outliers)), model_for)
    return found
