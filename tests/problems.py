"""Small problems that several test files use."""

import numpy as np

from gpfuse import kernels as k
from gpfuse.data import Dataset, Domain, Encoder
from gpfuse.fitting.joint import joint_model
from gpfuse.kernels.model import Model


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


def every_kind_of_model(domain):
    kernels = [
        *(kind() for kind in (k.Gaussian, k.Exponential, k.Matern32, k.Matern52, k.RationalQuadratic, k.Periodic)),
        k.Linear() + k.Constant(),
        k.Matern52(shared=True),
        k.Matern52(warp=[0, 1], bend=[1.5, -2.0]),
        (k.Gaussian(columns=[0]) + k.Linear()) * k.Periodic(columns=[1]) * k.RationalQuadratic(),
        k.Custom(cauchy, {"width": 2.0}) * k.Linear() + k.Gaussian(),
    ]
    noisy = [Model(k.Matern32(), noise, domain, "linear") for noise in (k.Varying(), k.ARMA(2, 1))]
    levels = [Model(k.Matern52(), noise, domain) for noise in (k.ARMA(1, 0), k.Varying(), k.White())]
    return [*(Model(kernel, k.White(), domain) for kernel in kernels), *noisy, joint_model(dict(enumerate(levels)))]


def three_sources(rows):
    X, y = wavy(rows)
    encoder, X = Encoder.learn(X)
    return Domain(encoder.inputs, y.var()), Dataset(X, np.arange(rows) % 3, step=np.arange(rows), y=y - y.mean())
