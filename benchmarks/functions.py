"""Standard test functions, each of rows on the unit cube."""

import mf2
import numpy as np


def on_cube(function, low, high):
    low, high = np.asarray(low, dtype=float), np.asarray(high, dtype=float)
    return lambda X: np.ravel(function(low + X * (high - low)))


def pair(problem):
    """The cheap and the accurate function of an mf2 problem."""
    return [on_cube(f, problem.l_bound, problem.u_bound) for f in (problem.low, problem.high)]


def forrester(X):
    return (6 * X[:, 0] - 2) ** 2 * np.sin(12 * X[:, 0] - 4)


def branin(X):
    a, b = 15 * X[:, 0] - 5, 15 * X[:, 1]
    return (b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


_HARTMANN = {
    3: (
        [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]],
        [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]],
    ),
    6: (
        [
            [10, 3, 17, 3.5, 1.7, 8],
            [0.05, 10, 17, 0.1, 8, 14],
            [3, 3.5, 1.7, 10, 17, 8],
            [17, 8, 0.05, 10, 0.1, 14],
        ],
        [
            [1312, 1696, 5569, 124, 8283, 5886],
            [2329, 4135, 8307, 3736, 1004, 9991],
            [2348, 1451, 3522, 2883, 3047, 6650],
            [4047, 8828, 8732, 5743, 1091, 381],
        ],
    ),
}


def hartmann(X, weights=(1.0, 1.2, 3.0, 3.2)):
    widths, centres = map(np.array, _HARTMANN[X.shape[1]])
    return -np.exp(-(widths * (X[:, None] - 1e-4 * centres) ** 2).sum(axis=2)) @ np.array(weights)


def ackley(X):
    X = 13 * X - 4
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt((X**2).mean(axis=1))) - np.exp(np.cos(2 * np.pi * X).mean(axis=1))


def rosenbrock(X):
    X = 4 * X - 2
    return (100 * (X[:, 1:] - X[:, :-1] ** 2) ** 2 + (1 - X[:, :-1]) ** 2).sum(axis=1)


def levy(X):
    W = 1 + (20 * X - 11) / 4
    middle = ((W[:, :-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * W[:, :-1] + 1) ** 2)).sum(axis=1)
    return np.sin(np.pi * W[:, 0]) ** 2 + middle + (W[:, -1] - 1) ** 2 * (1 + np.sin(2 * np.pi * W[:, -1]) ** 2)


def camel(X):
    a, b = 6 * X[:, 0] - 3, 4 * X[:, 1] - 2
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2


def friedman(X):
    return 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]


def oscillator(X, steps=None):
    """A damped spring's position at t = 3, exactly or by that many semi-implicit Euler steps."""
    frequency, damping, speed = 1 + 2 * X[:, 0], 0.05 + 0.4 * X[:, 1], 2 * X[:, 2] - 1
    if steps is None:
        turned = np.sqrt(frequency**2 - damping**2)
        return np.exp(-3 * damping) * (np.cos(3 * turned) + (speed + damping) / turned * np.sin(3 * turned))
    position = np.ones(len(X))
    for _ in range(steps):
        speed = speed - 3 / steps * (frequency**2 * position + 2 * damping * speed)
        position = position + 3 / steps * speed
    return position


borehole = pair(mf2.borehole)[1]
currin = pair(mf2.currin)[1]


def ridges(X, seed=0):
    """Smooth, of spread about 1, in any number of inputs, of which the first matter most."""
    rng = np.random.default_rng(seed)
    directions = rng.normal(size=(X.shape[1], 6)) * 4 / (1 + np.arange(X.shape[1])[:, None]) ** 1.2
    return np.cos(X @ directions + rng.uniform(0, 2 * np.pi, 6)).sum(axis=1) / 3**0.5
