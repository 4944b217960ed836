"""Checks on what comes with the inputs: outputs, their known noise, their times."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from gpfuse import times
from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators.encoding import LARGEST_MAGNITUDE, checked_array, require_finite
from gpfuse.estimators.frames import as_table, by_name, is_frame, to_pandas
from gpfuse.inference.model import Data
from gpfuse.kernels.domain import FIRST_INPUT, KNOWN_VARIANCE, ROW, SOURCE, STEP
from gpfuse.kernels.noise import Known
from gpfuse.selection.recipe import Recipe

_MOST_STEPS = 10**7


class ConflictingRows(InputError):
    """Exact data with two values at one point. The command line names lines in place of `rows`."""

    def __init__(self, message: str, rows: tuple[int, int] = (0, 0)) -> None:
        super().__init__(message)
        self.rows = rows


def in_order(table: Any, names: list[str], what: str) -> Any:
    """A table with a column for each output, in the model's order. Outputs that were given no names go by position."""
    table = as_table(table, what)
    if is_frame(table) and len(names) > 1 and names != [f"y{at}" for at in range(len(names))]:
        return by_name(table.rename(columns=str), names, what)
    return table


def outputs(y: Any, rows: int) -> Array:
    """A float array of one or two dimensions. One of several outputs may be NaN in a row that has another."""
    y = to_pandas(y)
    if y is None:
        raise InputError("The model requires y to be passed, but the target y is None.")
    names = [str(name) for name in y.columns] if is_frame(y) else None
    y = [y] if isinstance(y, Real) else y
    y = np.array(y) if type(y) is list and all(isinstance(value, float) for value in y) else y
    y = y.to_numpy() if hasattr(y, "to_numpy") and np.asarray(y).dtype == np.float64 else y
    if not (type(y) is np.ndarray and y.dtype == np.float64 and y.ndim in (1, 2) and y.size):
        y = checked_array(y, "y", dtype=np.float64, ensure_2d=False)
    if len(y) != rows:
        raise InputError(f"X has {rows} rows but y has {len(y)}.")
    if y.ndim == 1:
        require_finite(y, "y")
    else:
        is_missing = np.isnan(y)
        require_finite(np.where(is_missing & ~is_missing.all(axis=1, keepdims=True), 0.0, y), "y", names)
    spread = np.fmax.reduce(y) - np.fmin.reduce(y)
    if np.any((spread > 0) & (spread < 1 / LARGEST_MAGNITUDE)):
        raise InputError(f"y varies by less than {1 / LARGEST_MAGNITUDE:g}; rescale it.")
    return y


def with_known_noise(X: Array, y_std: Any, y: Array, names: list[str]) -> list[Array]:
    """X for each column of y, with the variances that are known."""
    if y_std is None:
        return [X] * y.shape[1]
    std = np.asarray(in_order(y_std, names, "y_std"), dtype=float)
    if std.shape not in ((), y.shape[:1], y.shape):
        raise InputError(f"y_std must be one number or one for each of the {len(y)} rows, not shape {std.shape}.")
    std = np.broadcast_to(std[:, None] if std.ndim == 1 else std, y.shape)
    if (wrong := (std < 0) | (std >= LARGEST_MAGNITUDE)).any():
        raise InputError(
            f"y_std has {std[wrong][0]} in row {np.argwhere(wrong)[0, 0]}; it must be finite and not negative."
        )
    copies = np.repeat(X[None], y.shape[1], axis=0)
    copies[:, :, KNOWN_VARIANCE] = std.T**2
    return list(copies)


def time_step(time: Array) -> float:
    gaps = np.diff(np.unique(time))
    return float(np.quantile(gaps, 0.25, method="lower")) if len(gaps) else 1.0


def as_times(time: Any, rows: int) -> Array:
    time = np.asarray(to_pandas(time))
    if time.ndim == 1 and time.dtype.kind in "MOU" and any(map(times.is_time, time)):
        time = times.to_seconds(time)
    elif time.dtype.kind == "m":
        time = time / np.timedelta64(1, "s")
    if time.shape != (rows,) or time.dtype.kind not in "fiu":
        raise InputError(f"time must be one number or date for each of the {rows} rows.")
    require_finite(time := time.astype(float), "time")
    return time


def _require_distinct_steps(X: Array) -> None:
    steps = X[:, STEP]
    if np.ptp(steps) > _MOST_STEPS:
        raise InputError(f"time spans more than {_MOST_STEPS:,} of its usual steps; ARMA noise needs regular times.")
    order = np.lexsort((steps, X[:, SOURCE]))
    if (same := (np.diff(steps[order]) == 0) & (np.diff(X[order, SOURCE]) == 0)).any():
        first, second = sorted(X[order[same.argmax() :][:2], ROW].astype(int).tolist())
        raise InputError(f"Rows {first} and {second} fall in the same step of time; ARMA noise needs regular times.")


def set_steps(X: Array, time: Array | None, clock: tuple[float, float] | None, earlier: Array) -> None:
    """Without times, each source's rows are one step apart and follow the `earlier` ones."""
    if time is not None and clock is not None:
        X[:, STEP] = np.rint((time - clock[0]) / clock[1])
        _require_distinct_steps(np.vstack([earlier, X]))
    elif len(earlier) or X[:, SOURCE].any():
        for source in np.unique(X[:, SOURCE]):
            rows, last = X[:, SOURCE] == source, earlier[earlier[:, SOURCE] == source, STEP].max(initial=-1)
            X[rows, STEP] = last + 1 + np.arange(rows.sum())


def require_consistent(data: Data, recipes: Sequence[Recipe]) -> None:
    """Exact rows at the same point must agree."""
    known, exact_sources = data.X[:, KNOWN_VARIANCE], [recipe.noise == Known(0.0) for recipe in recipes]
    is_exact = known == 0
    if any(exact_sources):
        is_exact |= np.isnan(known) & np.array(exact_sources)[data.X[:, SOURCE].astype(int)]
    if not is_exact.any():
        return
    X, y = data.X[is_exact], data.y[is_exact]
    keys = X[:, [SOURCE, *range(FIRST_INPUT, X.shape[1])]]
    order = np.lexsort(keys.T)
    differ = ~np.isclose(y[order[1:]], y[order[:-1]], rtol=1e-12, atol=1e-9 * np.ptp(y))
    if (clash := differ & (np.diff(keys[order], axis=0) == 0).all(axis=1)).any():
        first, second = sorted(X[order[clash.argmax() :][:2], ROW].astype(int).tolist())
        raise ConflictingRows(
            f"Rows {first} and {second} have the same inputs and different outputs, which exact data cannot; "
            'use noise="auto", or drop one.',
            (first, second),
        )
