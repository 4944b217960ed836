"""Small problems that several test files use."""

import numpy as np


def lin(count, low=0.0, high=1.0):
    return np.linspace(low, high, count)[:, None]


def high(X):
    return (6 * X[:, 0] - 2) ** 2 * np.sin(12 * X[:, 0] - 4)


def low(X):
    return high(X) / 2 + 10 * (X[:, 0] - 0.5) - 5


def relative_error(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2)) / truth.std()


def coverage(model, X, truth, **options):
    mean, std = model.predict(X, return_std=True, **options)
    return np.mean(np.abs(mean - truth) <= 1.96 * std)


def stacked(**sources):
    """X, y and the labels, from name=(X, y) pairs."""
    Xs, ys = zip(*sources.values(), strict=True)
    return np.vstack(Xs), np.concatenate(ys), np.repeat(list(sources), [len(y) for y in ys])


def wavy(rows, seed=0, noise=0.05):
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 2)) * [2, 10] + [-1, 100]
    return X, 3 + np.sin(3 * X[:, 0]) + 0.02 * (X[:, 1] - 104) ** 2 + noise * rng.normal(size=rows)


def cauchy(A, B, width):
    return 1 / (1 + (((A[:, None] - B) / width) ** 2).sum(axis=2))
