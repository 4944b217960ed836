"""Scores of a fitted model, and the rows that are held out for them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import erf

from gpfuse.arrays import Array, Indices
from gpfuse.data import Dataset
from gpfuse.errors import InputError
from gpfuse.solvers import Posterior

_HELD_OUT_SHARE = 0.2


class Metric(NamedTuple):
    score: Callable[[Posterior, float, Dataset], float]
    """Of a posterior, given its log likelihood and the held-out rows."""
    higher_is_better: bool
    needs_held_out: bool

    def loss(self, score: float) -> float:
        return -score if self.higher_is_better else score


def _log_likelihood(posterior: Posterior, log_likelihood: float, held_out: Dataset) -> float:
    return log_likelihood


def _absolute_error(posterior: Posterior, log_likelihood: float, held_out: Dataset) -> float:
    return float(np.abs(posterior.predict_mean(held_out) - held_out.y).sum())


def _variance(posterior: Posterior, log_likelihood: float, held_out: Dataset) -> float:
    return float(posterior.predict(held_out)[1].sum())


def _leave_one_out_density(posterior: Posterior, log_likelihood: float, held_out: Dataset) -> float:
    mean, variance = posterior.leave_one_out()
    return float(-0.5 * np.sum((posterior.data.y - mean) ** 2 / variance + np.log(2 * np.pi * variance)))


METRICS = {
    "log_likelihood": Metric(_log_likelihood, higher_is_better=True, needs_held_out=False),
    "error": Metric(_absolute_error, higher_is_better=False, needs_held_out=True),
    "variance": Metric(_variance, higher_is_better=False, needs_held_out=True),
    "leave_one_out": Metric(_leave_one_out_density, higher_is_better=True, needs_held_out=False),
}


def metric_named(name: str) -> Metric:
    if name not in METRICS:
        raise InputError(f"metric must be one of {', '.join(METRICS)}, not {name!r}.")
    return METRICS[name]


def leave_one_out_scores(posterior: Posterior, rows: Indices) -> tuple[float, float]:
    """The CRPS (Gneiting and Raftery 2007) and the RMSE. Unlike a log density, CRPS is not ruled by repeated rows."""
    mean, variance = posterior.leave_one_out(rows)
    errors, std = posterior.data.y[rows] - mean, np.sqrt(variance)
    z = errors / std
    crps = errors * erf(z / 2**0.5) + std * (2**0.5 * np.exp(-0.5 * z * z) - 1) / np.pi**0.5
    return float(crps.mean()), float(np.sqrt(np.mean(errors**2)))


def inside_range(X: Array, training: Array) -> np.ndarray:
    """Whether each row lies within the range of the training rows, in every column."""
    return ((training.min(axis=0) <= X) & (training.max(axis=0) >= X)).all(axis=1)


def split(data: Dataset, rng: np.random.Generator) -> tuple[Dataset, Dataset]:
    """Training and held-out rows. A row beyond the training range trains too: only interpolation is scored."""
    X, order = data.features, rng.permutation(len(data))
    held_out, training = np.split(order, [max(1, round(_HELD_OUT_SHARE * len(data)))])
    held_out = held_out[inside_range(X[held_out], X[training])] if len(training) else held_out[:0]
    if not len(held_out) and len(data) > 2:  # then any one row that the others surround will do
        held_out = np.array([row for row in order if inside_range(X[[row]], np.delete(X, row, axis=0))[0]][:1])
    if not len(held_out):
        raise InputError(f"None of the {len(data)} rows lies inside the range of the others, so none can be held out.")
    return data.take(np.setdiff1d(order, held_out)), data.take(held_out)
