"""The worth of a run, for minimisation, from the model's mean and standard deviation at its point.

Each returns the logarithm of the worth, and its derivatives in the mean and in the deviation.
Logarithms keep a slope where the worth itself underflows, and let probabilities of feasibility be added.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import erfcx, expit, log_ndtr

from gpfuse.arrays import Array

Scores = tuple[Array, Array, Array]
Acquisition = Callable[[Array, Array, float], Scores]

NAMES = ("log_ei", "probability", "bound", "thompson", "entropy")
_ROOT_HALF_PI, _LOG_ROOT_TWO_PI = math.sqrt(math.pi / 2), 0.5 * math.log(2 * math.pi)
_BOUND_WIDTH = 2.0
_SAMPLED_MINIMA = 16


def _mills(z: Array) -> Array:
    """Φ(z)/φ(z), which stays finite far into the lower tail."""
    return _ROOT_HALF_PI * erfcx(-np.minimum(z, 30.0) / math.sqrt(2))


def log_expected_improvement(mean: Array, std: Array, best: float) -> Scores:
    """EI = σ h(z), with z = (best − μ)/σ and h = φ(z)(1 + zΦ(z)/φ(z))."""
    z = (best - mean) / std
    near = np.minimum(z, 30.0)  # beyond this, h is z to rounding
    mills = _mills(near)
    # In the far tail 1 + z·mills cancels, and its series takes over.
    ratio = np.where(z < -1e3, 1 / np.maximum(z * z, 1.0), 1 + near * mills)
    excess = np.maximum(z, 30.0) / 30.0
    log_h = np.log(ratio * excess) - 0.5 * near * near - _LOG_ROOT_TWO_PI
    return log_h + np.log(std), -mills / (ratio * excess * std), 1 / (ratio * std)


def log_probability(mean: Array, std: Array, best: float) -> Scores:
    """Of a value below `best`."""
    z = (best - mean) / std
    slope = 1 / (_mills(z) * std)
    return log_ndtr(z), -slope, -slope * z


def log_bound(mean: Array, std: Array, best: float, scale: float) -> Scores:
    """How far μ − 2σ lies below the best, through a softplus so that it has a logarithm."""
    reach = (best - mean + _BOUND_WIDTH * std) / scale
    kept = np.maximum(reach, -30.0)
    softplus = np.logaddexp(0.0, kept)
    slope = expit(kept) / (softplus * scale)
    return np.log(softplus * scale) + reach - kept, -slope, _BOUND_WIDTH * slope


def log_entropy(mean: Array, std: Array, best: float, minima: Array) -> Scores:
    """Max-value entropy search (Wang and Jegelka): γφ/2Φ − log Φ, with γ = (μ − minimum)/σ, over sampled minima."""
    gamma = np.clip((mean - minima[:, None]) / std, -30.0, 30.0)
    hazard = 1 / _mills(gamma)
    worth = (0.5 * gamma * hazard - log_ndtr(gamma)).sum(axis=0)
    slope = -0.5 * hazard * (1 + gamma * (gamma + hazard)) / (worth * std) * (np.abs(gamma) < 30.0)
    return np.log(worth / len(minima)), slope.sum(axis=0), -(slope * gamma).sum(axis=0)


def log_utility(mean: Array, std: Array, best: float, utility: Callable[..., Any]) -> Scores:
    """A user's utility(mean, std, best). asinh is the logarithm where that exists, and keeps the order elsewhere."""

    def score(mean: Array, std: Array) -> Array:
        return np.arcsinh(np.asarray(utility(mean, std, best), dtype=float) / 1e-100)

    step = 1e-4 * std
    by_mean, by_std = (
        score(mean + step, std) - score(mean - step, std),
        score(mean, std + step) - score(mean, std - step),
    )
    return score(mean, std), by_mean / (2 * step), by_std / (2 * step)


def acquisition_for(choice: Any, probe: Callable[[], Array], best: float, rng: np.random.Generator) -> Acquisition:
    """`probe` gives the model's mean and variance at many points. Thompson sampling screens its points by log EI."""
    if callable(choice):
        return partial(log_utility, utility=choice)
    if choice in ("bound", "entropy"):
        mean, variance = probe()
        std = np.sqrt(variance) + 1e-150
        if choice == "bound":
            return partial(log_bound, scale=0.01 * float(np.median(std)))
        minima = (mean + std * rng.standard_normal((_SAMPLED_MINIMA, len(mean)))).min(axis=1)
        return partial(log_entropy, minima=np.minimum(minima, best - 3 * std.min()))
    return log_probability if choice == "probability" else log_expected_improvement
