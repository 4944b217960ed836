"""Every kind of fit, at a usual size and at ten times that, beside the fastest peer that has it."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import gpfuse as gf
from benchmarks import feature_peers as others
from benchmarks import peers
from benchmarks.functions import ridges
from benchmarks.harness import relative_error, show
from benchmarks.race import race, wanted
from benchmarks.sources import fit as fit_sources
from gpfuse import kernels as k

NOISE, USUAL_ROWS = 0.05, 100


def drawn(rows, inputs, function=ridges, noise=NOISE):
    rng = np.random.default_rng([rows, inputs])
    X, Z = rng.random((rows, inputs)), rng.random((1000, inputs))
    truth = function(Z)
    return X, (function(X) - truth.mean()) / truth.std() + noise * rng.normal(size=rows), Z, stats.zscore(truth)


def _seasonal(X):
    return X[:, 0] + np.sin(2 * np.pi * X[:, 0] / 0.15) + 0.4 * np.cos(4 * np.pi * X[:, 0] / 0.15)


def _ours(X, y, kernel, y_std=None, **options):
    return lambda: gf.GP(kernel, **options).fit(X, y, y_std).predict


def _in_gpflash(kernel, its_name, rows, inputs=4, function=ridges):
    X, y, Z, truth = drawn(rows, inputs, function)
    return _ours(X, y, kernel), {"gpflash": partial(others.flash, X, y, its_name)}, Z, truth


def _composite(kernel, rows, inputs=4, function=ridges):
    X, y, Z, truth = drawn(rows, inputs, function)
    return _ours(X, y, kernel), others.with_kernel(kernel.formula(), X, y), Z, truth


def _one_noise(std, rows):
    X, y, Z, truth = drawn(rows, 4, noise=std)
    return _ours(X, y, k.Matern52(), noise=std), {"gpflash": partial(others.flash, X, y, variance=std**2)}, Z, truth


def _uneven_noise(is_known, rows):
    X, y, Z, truth = drawn(rows, 4, noise=0)
    std = 0.02 * np.exp(2.5 * X[:, 0])
    y = y + std * np.random.default_rng(0).normal(size=rows)
    if is_known:
        return _ours(X, y, k.Matern52(), std), others.with_known_noise(X, y, std), Z, truth
    return _ours(X, y, k.Matern52(), noise=k.Varying()), others.with_varying_noise(X, y), Z, truth


def _correlated_noise(rows):
    X, y, Z, truth = drawn(rows, 4, noise=0)
    y = y + NOISE * np.convolve(np.random.default_rng(0).normal(size=rows), 0.8 ** np.arange(40))[:rows]
    return _ours(X, y, k.Matern52(), noise=k.ARMA(1, 0)), others.with_correlated_noise(X, y), Z, truth


def _custom(rows):
    def exponential(A, B, a, b, c, d):
        from scipy.spatial.distance import cdist

        return np.exp(-cdist(A / [a, b, c, d], B / [a, b, c, d]))

    X, y, Z, truth = drawn(rows, 4)
    return (
        _ours(X, y, k.Custom(exponential, dict.fromkeys("abcd", 1.0))),
        others.with_kernel("Exponential", X, y),
        Z,
        truth,
    )


def _categories(rows, counts=(3, 8)):
    X, _, Z, _ = drawn(rows, 5)
    for table in (X, Z):
        table[:, 3:] = np.floor(table[:, 3:] * counts)
    y, truth = (ridges(np.c_[table[:, :3], np.sin(5 * table[:, 3:])]) for table in (X, Z))
    y += NOISE * np.random.default_rng(0).normal(size=rows)

    def labelled(table):
        return (
            pd.DataFrame(table, columns=list("abcde"))
            .astype({"d": int, "e": int})
            .astype({"d": "category", "e": "category"})
        )

    frame = labelled(X)

    def ours():
        gp = gf.GP(k.Matern52()).fit(frame, y)
        return lambda table: gp.predict(labelled(table))

    return ours, others.with_categories(X, y, counts), Z, truth


def _approximate(method, rows):
    X, y, Z, truth = drawn(20 * rows, 4)
    if method == "vecchia":
        return _ours(X, y, k.Matern52(), solver=method), others.with_neighbours(X, y), Z, truth
    solver = gf.Inducing(200, method)
    return _ours(X, y, k.Matern52(), solver=solver), others.with_inducing_points(X, y, 200, method), Z, truth


def two_sources(rows, inputs=4):
    """Nested, as SMT asks: the accurate rows are a fifth as many as the cheap ones."""
    X, _, Z, _ = drawn(rows, inputs)

    def accurate(X):
        return (1.3 + 0.3 * X[:, 0]) * ridges(X) + 0.4 * ridges(X / 2, seed=1)

    return [(X, ridges(X)), (X[: rows // 5], accurate(X[: rows // 5]))], Z, accurate(Z)


def _structure(structure, rows):
    levels, Z, truth = two_sources(rows)

    def mean_of(peer):
        predict = peers.SEVERAL[peer](levels, False)
        return lambda Z: predict(Z)[0]

    names = ["Emukit nonlinear"] if structure == "nonlinear" else ["BoTorch MultiTaskGP", "SMT MFK", "Emukit linear"]
    rivals = {name: partial(mean_of, name) for name in names}
    return lambda: fit_sources(levels, structure=structure).predict, rivals, Z, truth


FEATURES = {
    "Gaussian": partial(_in_gpflash, k.Gaussian(), "SqExp"),
    "Matern32": partial(_in_gpflash, k.Matern32(), "Matern32"),
    "RationalQuadratic": partial(_in_gpflash, k.RationalQuadratic(), "RatQuad"),
    "Periodic": partial(_in_gpflash, k.Periodic(), "Periodic", inputs=1, function=lambda X: _seasonal(X) - X[:, 0]),
    "Linear": partial(_in_gpflash, k.Linear(), "Linear", function=lambda X: X @ [2.0, -1.0, 1.0, 0.3]),
    "Exponential": partial(_composite, k.Exponential()),
    "Gaussian + Matern32": partial(_composite, k.Gaussian() + k.Matern32()),
    "Linear + Periodic * Gaussian": partial(
        _composite, k.Linear() + k.Periodic(period=0.15) * k.Gaussian(), inputs=1, function=_seasonal
    ),
    "Custom (the exponential kernel)": _custom,
    **{
        f"Matern52, {d} input{'s' * (d > 1)}": partial(_in_gpflash, k.Matern52(), "Matern52", inputs=d)
        for d in (1, 10, 30, 100)
    },
    "Two categorical inputs": _categories,
    "No noise": partial(_one_noise, 0.0),
    "Known noise": partial(_one_noise, NOISE),
    "Known noise for each row": partial(_uneven_noise, True),
    "Varying noise": partial(_uneven_noise, False),
    "ARMA noise": _correlated_noise,
    **{f"Solver {name}, 20 times the rows": partial(_approximate, name) for name in ("vecchia", "vfe", "fitc")},
    **{f"Structure {name}": partial(_structure, name) for name in ("auto", "linear", "varying", "star", "nonlinear")},
}


def run(data):
    for rows in (USUAL_ROWS, 10 * USUAL_ROWS):
        table = []
        for name, feature in FEATURES.items():
            if wanted(f"{name} {rows}"):
                ours, rivals, Z, truth = feature(rows)
                table.append({"Feature": name} | race(ours, rivals, lambda mean: relative_error(mean(Z), truth)))  # noqa: B023
        show(f"Fits to {rows:,} rows", table)
