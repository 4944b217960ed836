"""Scores of a fitted model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import erf

from gpfuse.arrays import Array, Indices
from gpfuse.errors import InputError
from gpfuse.inference.exact import ExactPosterior
from gpfuse.inference.model import Data
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels.domain import FIRST_INPUT

HELD_OUT_SHARE = 0.2


class Metric(NamedTuple):
    score: Callable[[ExactPosterior, Data], float]
    higher_is_better: bool
    needs_held_out: bool

    def loss(self, score: float) -> float:
        return -score if self.higher_is_better else score


def _leave_one_out(posterior: ExactPosterior, _: Data) -> float:
    mean, variance = posterior.leave_one_out()
    return float(-0.5 * np.sum((posterior.data.y - mean) ** 2 / variance + np.log(2 * np.pi * variance)))


METRICS = {
    "log_likelihood": Metric(lambda posterior, _: posterior.solution.log_likelihood, True, False),
    "error": Metric(lambda posterior, held: np.abs(posterior.predict_mean(held.X) - held.y).sum(), False, True),
    "variance": Metric(lambda posterior, held: posterior.predict(held.X)[1].sum(), False, True),
    "leave_one_out": Metric(_leave_one_out, True, False),
}


def held_out_scores(posterior: Posterior, rows: Indices) -> tuple[float, float]:
    """The CRPS and the error by leave-one-out. Unlike a log density, CRPS is not ruled by repeated rows."""
    mean, variance = posterior.leave_one_out(rows)
    misses, std = posterior.data.y[rows] - mean, np.sqrt(variance)
    z = misses / std
    crps = misses * erf(z / 2**0.5) + std * (2**0.5 * np.exp(-0.5 * z * z) - 1) / np.pi**0.5
    return float(crps.mean()), float(np.sqrt(np.mean(misses**2)))


def metric_named(name: str) -> Metric:
    if name not in METRICS:
        raise InputError(f"metric must be one of {', '.join(METRICS)}, not {name!r}.")
    return METRICS[name]


def inside_range(X: Array, training: Array) -> np.ndarray:
    X, training = X[:, FIRST_INPUT:], training[:, FIRST_INPUT:]
    return ((training.min(axis=0) <= X) & (training.max(axis=0) >= X)).all(axis=1)


def split(data: Data, rng: np.random.Generator) -> tuple[Data, Data]:
    """Training and held-out rows. A row beyond the training range trains too: only interpolation is scored."""
    order = rng.permutation(len(data))
    held, training = np.split(order, [max(1, round(HELD_OUT_SHARE * len(data)))])
    inside = inside_range(data.X[held], data.X[training]) if len(training) else np.zeros(len(held), dtype=bool)
    if not inside.any():
        inner = [row for row in order if len(data) > 2 and inside_range(data.X[[row]], np.delete(data.X, row, 0))[0]]
        if not inner:
            raise InputError(
                f"None of the {len(data)} rows lies inside the range of the others, so none can be held out."
            )
        held, inside = np.array(inner[:1]), np.array([True])
    return data.take(np.setdiff1d(order, held[inside])), data.take(held[inside])
