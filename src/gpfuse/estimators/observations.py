"""Checks on what comes with the inputs: outputs, their known noise, their times."""

from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators.encoding import LARGEST_MAGNITUDE, checked_array, require_finite
from gpfuse.kernels.domain import FIRST_INPUT, ROW, SOURCE

_MOST_STEPS = 10**7


class ConflictingRows(InputError):
    """Exact data with two values at one point. The command line names lines in place of `rows`."""

    def __init__(self, message: str, rows: tuple[int, int] = (0, 0)) -> None:
        super().__init__(message)
        self.rows = rows


def outputs(y: Any, rows: int, owner: str) -> Array:
    """A float array of one or two dimensions."""
    if y is None:
        raise InputError(f"{owner} requires y to be passed, but the target y is None.")
    if not (type(y) is np.ndarray and y.dtype == np.float64 and y.ndim == 1):
        y = checked_array(y, "y", dtype=np.float64, ensure_2d=False)
    if len(y) != rows:
        raise InputError(f"X has {rows} rows but y has {len(y)}.")
    require_finite(y, "y")
    spread = np.ptp(y, axis=0)
    if np.any((spread > 0) & (spread < 1 / LARGEST_MAGNITUDE)):
        raise InputError(f"y varies by less than {1 / LARGEST_MAGNITUDE:g}; rescale it.")
    return y


def known_variances(y_std: Any, y: Array) -> Array:
    """Shaped like the two-dimensional y, with NaN where the noise is not known."""
    if y_std is None:
        return np.full(y.shape, np.nan)
    std = np.asarray(y_std, dtype=float)
    if std.shape not in ((), y.shape[:1], y.shape):
        raise InputError(f"y_std must be one number or one for each of the {len(y)} rows, not shape {std.shape}.")
    std = np.broadcast_to(std[:, None] if std.ndim == 1 else std, y.shape)
    if (wrong := (std < 0) | (std >= LARGEST_MAGNITUDE)).any():
        raise InputError(
            f"y_std has {std[wrong][0]} in row {np.argwhere(wrong)[0, 0]}; it must be finite and not negative."
        )
    return std**2


def time_step(time: Array) -> float:
    gaps = np.diff(np.unique(time))
    return float(np.quantile(gaps, 0.25, method="lower")) if len(gaps) else 1.0


def as_times(time: Any, rows: int) -> Array:
    time = np.asarray(time)
    if time.dtype.kind == "M":
        time = (time - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if time.shape != (rows,) or time.dtype.kind not in "fiu":
        raise InputError(f"time must be one number or date for each of the {rows} rows.")
    require_finite(time := time.astype(float), "time")
    return time


def require_distinct_steps(X: Array, steps: Array) -> None:
    if np.ptp(steps) > _MOST_STEPS:
        raise InputError(f"time spans more than {_MOST_STEPS:,} of its usual steps; ARMA noise needs regular times.")
    order = np.lexsort((steps, X[:, SOURCE]))
    if (same := (np.diff(steps[order]) == 0) & (np.diff(X[order, SOURCE]) == 0)).any():
        first, second = sorted(X[order[same.argmax() :][:2], ROW].astype(int).tolist())
        raise InputError(f"Rows {first} and {second} fall in the same step of time; ARMA noise needs regular times.")


def require_consistent(X: Array, y: Array, is_exact: np.ndarray) -> None:
    """Exact rows at the same point must agree."""
    if not is_exact.any():
        return
    X, y = X[is_exact], y[is_exact]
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
