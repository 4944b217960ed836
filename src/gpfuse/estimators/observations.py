"""What comes with a table of inputs, checked: the outputs, their known noise, their times and their sources."""

from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.data import Dataset, Points, times
from gpfuse.data.encoding import LARGEST_MAGNITUDE, checked_array, require_finite
from gpfuse.data.frames import as_table, by_name, is_frame, to_pandas
from gpfuse.errors import InputError
from gpfuse.estimators.fitted import Clock
from gpfuse.estimators.options import Options
from gpfuse.fitting.spec import EXACT_DATA, ModelSpec
from gpfuse.kernels import Noise

# Each source may lean on all before it, so the cost of a link grows quickly with their number.
MOST_SOURCES = 12
# ARMA's autocovariance is computed for every lag up to the longest.
_MOST_STEPS = 10**7


class ConflictingRows(InputError):
    """Exact data with two values at one point. The command line names lines in place of `rows`."""

    def __init__(self, message: str, rows: tuple[int, int] = (0, 0)) -> None:
        super().__init__(message)
        self.rows = rows


def default_output_names(count: int) -> list[str]:
    return [f"y{at}" for at in range(count)]


def in_order(table: Any, names: list[str], what: str) -> Any:
    """A table with a column for each output, in the model's order. Outputs that were given no names go by position."""
    table = as_table(table, what)
    if len(names) > 1 and is_frame(table) and names != default_output_names(len(names)):
        return by_name(table.rename(columns=str), names, what)
    return table


def output_values(y: Any, rows: int) -> Array:
    """A float array of one or two dimensions. One of several outputs may be NaN in a row that has another."""
    if y is None:
        raise InputError("The model requires y to be passed, but the target y is None.")
    y = to_pandas([y] if isinstance(y, Real) else y)
    names = [str(name) for name in y.columns] if is_frame(y) else None
    # scikit-learn's check is slow to import and to run, so floats that need none go round it.
    if type(y) is list and all(isinstance(value, float) for value in y):
        y = np.array(y)
    elif hasattr(y, "to_numpy") and np.asarray(y).dtype == np.float64:
        y = y.to_numpy()
    if not (type(y) is np.ndarray and y.dtype == np.float64 and y.ndim in (1, 2) and y.size):
        y = checked_array(y, "y", dtype=np.float64, ensure_2d=False)
    if len(y) != rows:
        raise InputError(f"X has {rows} rows but y has {len(y)}.")
    if y.ndim == 1:
        require_finite(y, "y")
    else:
        is_gap = np.isnan(y) & ~np.isnan(y).all(axis=1, keepdims=True)
        require_finite(np.where(is_gap, 0.0, y), "y", names)
    spread = np.fmax.reduce(y) - np.fmin.reduce(y)
    if ((spread > 0) & (spread < 1 / LARGEST_MAGNITUDE)).any():
        raise InputError(f"y varies by less than {1 / LARGEST_MAGNITUDE:g}; rescale it.")
    return y


def datasets(points: Points, y: Array, y_std: Any, names: list[str], first_row: int = 0) -> list[Dataset]:
    """For each column of y, the rows that have a value in it."""
    variances = None if y_std is None else _known_variances(y_std, y.shape, names)
    row, found = np.arange(first_row, first_row + len(y)), []
    for column, values in enumerate(y.T):
        known = None if variances is None else variances[:, column].copy()
        data = Dataset(points.X, points.source, known, points.step, y=np.ascontiguousarray(values), row=row)
        found.append(data.take(~np.isnan(values)) if len(names) > 1 else data)
    return found


def _known_variances(y_std: Any, shape: tuple[int, ...], names: list[str]) -> Array:
    std = np.asarray(in_order(y_std, names, "y_std"), dtype=float)
    if std.shape not in ((), shape[:1], shape):
        raise InputError(f"y_std must be one number or one for each of the {shape[0]} rows, not shape {std.shape}.")
    std = np.broadcast_to(std[:, None] if std.ndim == 1 else std, shape)
    if (wrong := (std < 0) | (std >= LARGEST_MAGNITUDE)).any():
        row = np.argwhere(wrong)[0, 0]
        raise InputError(f"y_std has {std[wrong][0]} in row {row}; it must be finite and not negative.")
    return std**2


class OutsideRange(InputError):
    """A row's output is one that the options rule out."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(f"Row {row} {problem}")
        self.row, self.problem = row, problem


def require_in_range(name: str, data: Dataset, spec: ModelSpec) -> None:
    low, high = spec.output_range
    if spec.transform != "log" and low == -np.inf and high == np.inf:
        return
    assert data.row is not None
    problems = {
        f"outside the output's range of {low:g} to {high:g}; widen that, or mend the value": (data.y < low)
        | (data.y > high),
        "which has no logarithm; leave the transform out, or mend the value": (data.y <= 0) & (spec.transform == "log"),
    }
    for problem, is_wrong in problems.items():
        if is_wrong.any():
            at = int(is_wrong.argmax())
            raise OutsideRange(int(data.row[at]), f"has {data.y[at]:g} for {name}, {problem}.")


def require_consistent(data: Dataset, noises: Sequence[Noise | None]) -> None:
    """Exact rows at the same point must agree. `noises` are the sources' noise models."""
    exact_sources = [noise == EXACT_DATA for noise in noises]
    if data.known_variance is None and not any(exact_sources):
        return
    is_exact = np.array(exact_sources)[data.source]
    if data.known_variance is not None:
        is_exact = np.where(np.isnan(data.known_variance), is_exact, data.known_variance == 0)
    if not is_exact.any():
        return
    exact = data.take(is_exact)
    keys = np.c_[exact.source, exact.X]
    order = np.lexsort(keys.T)
    is_repeat = (np.diff(keys[order], axis=0) == 0).all(axis=1)
    differs = np.abs(np.diff(exact.y[order])) > 1e-9 * np.ptp(exact.y) + 1e-15 * np.abs(exact.y).max()
    if (clash := is_repeat & differs).any():
        first, second = _pair_of_rows(exact, order, clash)
        raise ConflictingRows(
            f"Rows {first} and {second} have the same inputs and different outputs, which exact data cannot; "
            'use noise="auto", or drop one.',
            (first, second),
        )


def _pair_of_rows(data: Dataset, order: Indices, clashes_with_next: np.ndarray) -> list[int]:
    assert data.row is not None
    at = int(clashes_with_next.argmax())
    return sorted(data.row[order[at : at + 2]].tolist())


# Times.


def as_times(time: Any, rows: int) -> Array:
    """Numbers as they are, and dates or durations in seconds."""
    time = np.asarray(to_pandas(time))
    if time.ndim == 1 and time.dtype.kind in "MOU" and any(map(times.is_time, time)):
        time = times.to_seconds(time)
    elif time.dtype.kind == "m":
        time = time / np.timedelta64(1, "s")
    if time.shape != (rows,) or time.dtype.kind not in "fiu":
        raise InputError(f"time must be one number or date for each of the {rows} rows.")
    time = time.astype(float)
    require_finite(time, "time")
    return time


def clock_for(time: Array) -> Clock:
    """Its step is a usual gap between the times, short enough that missing rows do not lengthen it."""
    gaps = np.diff(np.unique(time))
    return Clock(float(time.min()), float(np.quantile(gaps, 0.25, method="lower")) if len(gaps) else 1.0)


def steps_at(time: Array, clock: Clock) -> Indices:
    steps = np.rint((time - clock.start) / clock.step)
    if np.abs(steps).max() > _MOST_STEPS:
        raise InputError(f"time spans more than {_MOST_STEPS:,} of its usual steps; ARMA noise needs regular times.")
    return steps.astype(np.int64)


def steps_in_order(source: Indices, earlier: Dataset | None = None) -> Indices:
    """Without times, each source's rows are one step apart, and follow the `earlier` ones."""
    steps = np.empty(len(source), np.int64)
    for each in np.unique(source):
        last = -1 if earlier is None or earlier.step is None else earlier.step[earlier.source == each].max(initial=-1)
        steps[source == each] = last + 1 + np.arange(np.count_nonzero(source == each))
    return steps


def require_distinct_steps(data: Dataset) -> None:
    assert data.step is not None
    order = np.lexsort((data.step, data.source))
    if (same := (np.diff(data.step[order]) == 0) & (np.diff(data.source[order]) == 0)).any():
        first, second = _pair_of_rows(data, order, same)
        raise InputError(f"Rows {first} and {second} fall in the same step of time; ARMA noise needs regular times.")


# Sources.


def numbered_sources(options: Options, source: Any, y: Array) -> tuple[tuple[Any, ...], Indices]:
    """The labels in the order of fitting, with the target last; and each row's position among them."""
    labels = _labels(source, len(y))
    sources = _ordered(options, labels, y)
    numbers = {label: number for number, label in enumerate(sources)}
    return sources, np.array([numbers[label] for label in labels], dtype=np.int64)


def _labels(source: Any, rows: int) -> list[Any]:
    if hasattr(source, "to_numpy"):
        cells = source.to_numpy(dtype=object, na_value=None)
    else:
        cells = np.asarray(source, dtype=object)
    if cells.shape != (rows,):
        raise InputError(f"source must hold one label for each of the {rows} rows, not shape {cells.shape}.")
    labels = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    for row, label in enumerate(labels):
        if not isinstance(label, str | int | float) or label != label:  # NaN differs from itself
            raise InputError(f"source has {label!r} in row {row}; a label is text or a number.")
    return labels


def _ordered(options: Options, labels: list[Any], y: Array) -> tuple[Any, ...]:
    counts = Counter(labels)
    present = ", ".join(map(repr, list(counts)[:MOST_SOURCES]))
    if len(counts) > MOST_SOURCES:
        raise InputError(f"source has {len(counts):,} different labels ({present}, …); the limit is {MOST_SOURCES}.")
    order = None if options.order is None else list(options.order)
    target = order[-1] if options.target is None and order else options.target
    if target is None and len(counts) > 1:
        raise InputError(f"Say which source is the accurate one: target must be one of {present}.")
    with_own_noise = list(options.noise) if isinstance(options.noise, Mapping) else []
    for label in [target, *(order or ()), *with_own_noise]:
        if label is not None and label not in counts:
            raise InputError(f"No row is from the source {label!r}; the sources are {present}.")
    if order is None:
        gaps = _gaps_to_target(labels, y, target)
        return tuple(sorted(counts, key=lambda label: (label == target, -counts[label], -gaps[label], str(label))))
    if Counter(order) != Counter(set(counts)) or order[-1] != target:
        raise InputError(f"order must list each of {present} once, with the target last.")
    return tuple(sorted(counts, key=order.index))


def _gaps_to_target(labels: list[Any], y: Array, target: Any) -> dict[Any, float]:
    """Of two sources with as many rows, the one whose outputs lie farther from the target's is the cheaper."""
    fullest = y[:, np.isnan(y).sum(axis=0).argmin()]
    values, cells = np.where(np.isnan(fullest), np.nanmean(fullest), fullest), np.array(labels, dtype=object)
    moments = {}
    for label in set(labels):
        own = values[cells == label]
        moments[label] = np.array([own.mean(), own.std()])
    return {label: float(np.abs(own - moments.get(target, own)).sum()) for label, own in moments.items()}
