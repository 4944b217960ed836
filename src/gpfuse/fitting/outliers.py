"""Gross outliers: rows that the others contradict, and that no neighbour supports.

Suspects come from leave-one-out errors. The model is refitted without them, and each must then fail several tests,
since steps, kinks, peaks and heavy tails are real and must stay.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from gpfuse import progress
from gpfuse.arrays import Array, Indices
from gpfuse.data import Dataset, Domain
from gpfuse.data.dataset import point_keys
from gpfuse.fitting.metrics import inside_range
from gpfuse.fitting.spec import ModelSpec
from gpfuse.inference import Tuned, tune
from gpfuse.kernels.model import Model
from gpfuse.numerics.neighbours import nearest_others
from gpfuse.solvers.offset import median

# With fewer rows on a source, the others cannot outvote one.
_FEWEST_ROWS = 8
_MOST_SUSPECTS = 50
# A larger outlier can hide a smaller one.
_ROUNDS = 3
# An outlier's error is this many times the next largest.
_GAP = 2.0
# It is off by this many standard deviations, and more with few rows, whose error bars are themselves uncertain.
_DEVIATIONS, _DEVIATIONS_TIMES_ROWS = 5.5, 150
# In ranges of the other rows: the error beyond which a row is an outlier wherever it lies, and the same where the
# data already climb steeply towards it, as to a pole.
_GROSS, _GROSS_ON_A_CLIMB = 3, 30
# Markers of failed runs are at most one in so many rows. Unless they are nines, they are this many times as far from
# the median as any other value.
_ROWS_PER_MARKER, _MARKER_GAP = 4, 30
_NINES = 10.0 ** np.arange(3, 10) - 1


def without_markers(spec: ModelSpec, data: Dataset) -> Dataset:
    """Without values such as −999 that mark failed runs. Several hide each other from `without_outliers`."""
    for source, own_spec in enumerate(spec.sources):
        if own_spec.checks_outliers and len(rows := np.flatnonzero(data.source == source)) >= _FEWEST_ROWS:
            is_marker = _nines(data.y[rows]) | _repeated_extreme(spec, data.X[rows], data.y[rows])
            if 0 < _ROWS_PER_MARKER * is_marker.sum() <= len(rows):
                data = data.take(np.delete(np.arange(len(data)), rows[is_marker]))
    return data


def _nines(y: Array) -> np.ndarray:
    """Those that lie beyond the other values by more than their whole range."""
    is_nines = (np.abs(y)[:, None] == _NINES).any(axis=1)
    others = y[~is_nines]
    if not len(others) or not (extent := np.ptp(others)):
        return np.zeros(len(y), dtype=bool)
    return is_nines & ((y < others.min() - extent) | (y > others.max() + extent))


def _repeated_extreme(spec: ModelSpec, X: Array, y: Array) -> np.ndarray:
    """One value, far beyond the rest, in scattered rows. A region of it may be real."""
    distances = np.abs(y - median(y))
    is_extreme = y == y[distances.argmax()]
    rest = distances[~is_extreme].max(initial=0.0)
    is_far = is_extreme.sum() > 1 and 0 < _MARKER_GAP * rest < distances.max()
    return is_extreme & (is_far and _is_scattered(Domain(spec.inputs, 1.0).unit_cube(X), is_extreme))


def _is_scattered(cube: Array, is_chosen: np.ndarray) -> bool:
    """Whether fewer than half of the chosen rows have a nearest neighbour that is chosen too."""
    chosen = np.flatnonzero(is_chosen)[:_MOST_SUSPECTS]
    nearest, squared_distance = np.empty(len(chosen), np.int64), np.empty(len(chosen))
    nearest_others(cube.T.copy(), chosen, nearest, squared_distance)
    return bool(is_chosen[nearest].mean() < 0.5)


def with_confirmed_outliers(data: Dataset, kept: Dataset) -> Dataset | None:
    """The kept rows, and those that two sources both had set aside at one point: a peak. None if there are none."""
    if len(kept) > len(data) - 2:
        return None
    assert data.row is not None and kept.row is not None
    is_kept = np.isin(data.row, kept.row)
    dropped = data.take(~is_kept)
    keys = point_keys(dropped.X)
    is_confirmed = ((keys[:, None] == keys) & (dropped.source[:, None] != dropped.source)).any(axis=1)
    is_kept[~is_kept] = is_confirmed & ~np.isin(np.abs(dropped.y), _NINES)
    return data.take(is_kept) if is_kept.sum() > len(kept) else None


def without_outliers(
    found: Tuned, model_for: Callable[[Dataset], Model] | None = None, trusted: Collection[int] = ()
) -> Tuned:
    """The same model, refitted without the rows that are gross outliers.

    A model of several sources needs `model_for` to scale it to the remaining rows. Rows of `trusted` sources stay.
    """
    for _ in range(_ROUNDS):
        data = found.data
        if not (suspects := _suspects(found, trusted)):
            break
        progress.report("checking for outliers")
        without = _refit(found, suspects, model_for)
        errors = without.data.y - without.posterior.leave_one_out()[0]
        apart = [suspects[at] for at in _standing_apart(without, errors, data.take(np.array(suspects)))]
        outliers = [row for row in apart if _is_outlier(without, errors, data.take(np.array([row])))]
        if not outliers:
            break
        found = without if len(outliers) == len(suspects) else _refit(found, outliers, model_for)
    return found


def _refit(found: Tuned, dropped: list[int], model_for: Callable[[Dataset], Model] | None) -> Tuned:
    """Gross outliers have inflated the spread and the noise, so only after mild ones is the old fit a start."""
    rest = found.data.take(np.delete(np.arange(len(found.data)), dropped))
    model = model_for(rest) if model_for else replace(found.model, domain=found.model.domain.for_output(rest.y))
    is_mild = len(rest) > 200 and rest.y.var() > 0.9 * found.data.y.var()
    return tune(model, rest, start=found.start_for(model) if is_mild else None)


def _neighbours(found: Tuned, row: Dataset, among: Dataset) -> Indices:
    """The rows of the same source that are closest to one row, about two for each input that matters."""
    model, columns = found.model, found.model.domain.features
    weights = np.zeros(among.features.shape[1])
    for each in columns:
        weights[each.columns] = 0.05 / each.span  # even an input that seems idle counts a little
    for at in model.positions("length_scale"):
        if (own := model.parameters[at].input) is not None:
            weights[own.columns] = np.maximum(weights[own.columns], math.exp(-found.theta[at]))
    distance = np.linalg.norm((among.features - row.features) * weights, axis=1)
    same = np.flatnonzero(among.source == row.source)
    return same[np.argsort(distance[same], kind="stable")[: min(2 * len(columns) + 2, 8)]]


def _suspects(found: Tuned, trusted: Collection[int]) -> list[int]:
    """Rows with the worst leave-one-out scores; only one of a group, since an outlier strains its neighbours."""
    data = found.data
    if len(data) < _FEWEST_ROWS or not data.y.any():
        return []
    mean, variance = found.posterior.leave_one_out()
    scores = np.abs(data.y - mean) / np.sqrt(variance)
    # An outlier inflates the noise that it is measured against, so its score cannot pass √n.
    limit = min(max(8 * np.median(scores), 4.0), 0.5 * math.sqrt(len(data)))
    suspects: list[int] = []
    strained: set[int] = set()
    for row in np.argsort(-scores)[: min(len(data) // 4, _MOST_SUSPECTS)].tolist():
        if scores[row] > limit and row not in strained:
            suspects.append(row)
            strained.update(_neighbours(found, data.take(np.array([row])), data).tolist())
    is_judged = np.bincount(data.source) >= _FEWEST_ROWS
    suspects = suspects[: max(1, len(data) // 10)]
    return [row for row in suspects if is_judged[data.source[row]] and data.source[row] not in trusted]


def _standing_apart(without: Tuned, held_out_errors: Array, suspects: Dataset) -> list[int]:
    """The suspects above a clear gap in the sizes of their source's errors. A heavy tail has no gap, and is real."""
    errors = np.abs(suspects.y - without.posterior.predict_mean(suspects))
    apart: list[int] = []
    for source in np.unique(suspects.source):
        own = np.flatnonzero(suspects.source == source)
        order = own[np.argsort(-errors[own])]
        largest_other = np.abs(held_out_errors[without.data.source == source]).max(initial=0.0)
        following = np.maximum(np.append(errors[order[1:]], 0.0), largest_other)
        if len(gaps := np.flatnonzero(errors[order] > _GAP * following)):
            apart += order[: gaps[-1] + 1].tolist()
    return apart


def _is_outlier(without: Tuned, held_out_errors: Array, suspect: Dataset) -> bool:
    others, alike = without.data, without.data.of_source(suspect.source[0])
    if len(alike) < _FEWEST_ROWS - 1:
        return False
    [mean], [variance] = without.posterior.predict(suspect, noisy=True)
    error, near = suspect.y[0] - mean, _neighbours(without, suspect, others)
    # Near a kink, a step or a noisy patch the neighbours are hard to predict too.
    expected = max(math.sqrt(variance), math.sqrt(np.mean(held_out_errors[near] ** 2)))
    if abs(error) < (_DEVIATIONS + _DEVIATIONS_TIMES_ROWS / len(alike)) * expected:
        return False
    heights = np.sign(error) * (others.y[near] - np.median(alike.y))
    if heights.max() > 1.5 * np.subtract(*np.percentile(alike.y, [75, 25])):
        return bool(abs(error) > _GROSS_ON_A_CLIMB * np.ptp(alike.y))
    if abs(error) > _GROSS * np.ptp(alike.y):
        return True
    # A row at the very edge may be the first sign of a stall; one that matches a neighbour, the top of a step.
    columns = [each.column for each in without.model.domain.features if each.varies and not each.categories]
    is_at_edge = not inside_range(suspect.features[:, columns], alike.features[:, columns])[0]
    residuals = others.y[near] - without.posterior.predict_mean(others.take(near))
    return not is_at_edge and not (np.abs(error - residuals) < 0.5 * abs(error)).any()
