"""The examples' functions, each of rows with one input."""

import numpy as np
from scipy import stats


def ramp(X):
    return np.sin(X[:, 0]) * (1 - np.cos(X[:, 0])) + X[:, 0]


def ramp_runs(rows, noise, rng):
    """Inputs from N(0, 5²) cut to [−10, 10], with uniform noise."""
    X = stats.truncnorm(-2, 2, scale=5).rvs((rows, 1), rng)
    return X, ramp(X) + rng.uniform(-noise, noise, rows)


def wave(X):
    return X[:, 0] * np.sin(4 * np.pi * X[:, 0])


def forrester(X):
    return (6 * X[:, 0] - 2) ** 2 * np.sin(12 * X[:, 0] - 4)


def cheap_forrester(X):
    return forrester(X) / 2 + 10 * (X[:, 0] - 0.5) - 5


def grid(low, high, count=300):
    return np.linspace(low, high, count)[:, None]
