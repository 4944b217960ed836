"""The cases that `benchmarks.regression` records: every kind of model and of study, through public names only."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import gpfuse as gf
from gpfuse import kernels as k


def cauchy(A, B, width):
    return 1 / (1 + (((A[:, None] - B) / width) ** 2).sum(axis=2))


def inputs(rows, seed, has_category=False):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.random(rows), "b": 10 ** rng.uniform(0, 2, rows)})
    return X.assign(kind=np.array(["p", "q", "r"])[np.arange(rows) % 3]) if has_category else X


def smooth(X):
    offsets = X["kind"].map({"p": 0.0, "q": 0.7, "r": -0.4}) if "kind" in X else 0.0
    return (20 + np.sin(5 * X.a) + 0.3 * np.log(X.b) + offsets).rename("lift")


def kinked(X):
    return (np.abs(X.a + X.b / 200 - 0.7) + np.sin(X.b / 50)).rename("lift")


def seasonal(X):
    return (2 * X.a + np.sin(40 * X.a)).rename("lift")


def one_source(rows, function=smooth, scatter=0.03, has_category=False, extras=None, **options):
    X = inputs(rows, rows, has_category)
    y = function(X) + scatter * np.random.default_rng(1).normal(size=rows)
    return partial(gf.GP(**options).fit, X, y, **(extras or {}))


def several_sources(counts, link=lambda X, y: 2 * y + X.a, labels="xyz", has_category=False, **options):
    """The last source is the target, and each is the `link` of the one before."""
    tables = []
    for level, rows in enumerate(counts):
        X = inputs(rows, 100 + level, has_category)
        y = smooth(X) - 20
        for _ in range(level):
            y = link(X, y)
        tables.append(X.assign(lift=y + 0.01 * np.random.default_rng(level).normal(size=rows), mesh=labels[level]))
    runs = pd.concat(tables, ignore_index=True)
    model = gf.MultiFidelityGP(labels[len(counts) - 1], **options)
    return partial(model.fit, runs.drop(columns="lift"), runs.lift, "mesh")


def _shared_scatter():
    X = inputs(50, 3)
    cheap = smooth(X) + 0.3 * np.random.default_rng(0).normal(size=50)
    labels = ["x"] * 50 + ["y"] * 12
    return gf.MultiFidelityGP("y").fit(pd.concat([X, X[:12]]), np.r_[cheap, 2 * cheap[:12] + 1], labels)


def _shifted_inputs():
    cheap, accurate = inputs(40, 4), inputs(12, 5)
    y = np.r_[smooth(cheap), smooth(accurate.assign(a=accurate.a + 0.06))]
    return gf.MultiFidelityGP("y").fit(pd.concat([cheap, accurate]), y, ["x"] * 40 + ["y"] * 12)


def _several_outputs():
    X = inputs(25, 6, True)
    Y = pd.DataFrame({"lift": smooth(X), "drag": 1e-3 * kinked(X)})
    return gf.GP().fit(X, Y, y_std=np.where(np.arange(25) % 4, np.nan, 1e-5))


def _with_outlier():
    X = inputs(40, 7)
    return gf.GP().fit(X, smooth(X) + 50 * (np.arange(40) == 9) + 0.02 * np.random.default_rng(0).normal(size=40))


def _conditioned(fit, **labels):
    model, X = fit(), inputs(3, 8)
    return model.condition(X, model.predict(X, **labels) + 0.01, **labels)


def _unnamed():
    X = inputs(20, 9)
    return gf.GP(k.Matern52(columns=[0]) * k.Gaussian(columns=[1])).fit(X.to_numpy(), np.c_[smooth(X), kinked(X)])


_SET_BY_HAND = k.Linear(origin=0, columns="a") + k.Periodic(period=k.Fixed(1.3), columns="a") * k.RationalQuadratic(
    [k.Bounded(0.5, 5), k.Prior(30.0, 0.5)], warp=["b"]
)
MODELS = {
    "mixture": one_source(14),
    "mixture with categories": one_source(30, has_category=True),
    "exact data": one_source(20, scatter=0, noise=0),
    "searched": one_source(140),
    "widened mixture": one_source(55, kinked, 0),
    "widened": one_source(130, kinked, 0),
    "widened and conditioned": partial(_conditioned, one_source(130, kinked, 0)),
    "periodic": one_source(100, seasonal),
    "set by hand": one_source(30, kernel=_SET_BY_HAND, noise=k.White(k.Bounded(0.01, 0.1)), mean="zero"),
    "linear mean": one_source(25, kernel=k.Matern32(shared=True) + k.Exponential(), mean="linear", has_category=True),
    "varying noise": one_source(45, kernel=k.Gaussian(), noise=k.Varying(), has_category=True),
    "arma noise": one_source(40, kernel=k.Matern52(), noise=k.ARMA(2, 1), extras={"time": 5 + 0.5 * np.arange(40)}),
    "custom": one_source(20, kernel=k.Custom(cauchy, {"width": 0.5}, columns=["a"]) * k.Gaussian(columns=["b"])),
    "descent": one_source(20, kernel=k.Matern52(), noise=0.03, optimizer=gf.CoordinateDescent(budget=60)),
    "sampled": one_source(20, kernel=k.Matern32(), hyperparameters="sample", random_state=4),
    "outlier": _with_outlier,
    "several outputs": _several_outputs,
    "unnamed": _unnamed,
    "vecchia": one_source(80, solver=gf.Vecchia(20, 4)),
    "vfe": one_source(80, kernel=k.Matern52(), solver=gf.Inducing(25)),
    "fitc and conditioned": partial(_conditioned, one_source(80, kernel=k.Matern52(), solver=gf.Inducing(25, "fitc"))),
    "auto link": several_sources([30, 9]),
    "auto link with categories": several_sources([36, 12], has_category=True, labels=(1, 2)),
    "auto link of three": several_sources([30, 14, 7]),
    "auto link conditioned": partial(_conditioned, several_sources([30, 9]), source=["x", "y", "x"]),
    "curved link": several_sources([40, 16], lambda X, y: np.exp(y)),
    "tuned link": several_sources([90, 65]),
    "no link": several_sources([30, 25], lambda X, y: np.cos(9 * X.a)),
    "shared scatter": _shared_scatter,
    "shifted inputs": _shifted_inputs,
    "link on vecchia": several_sources([70, 9], solver=gf.Vecchia(30, 4), structure="linear"),
    "link on vfe": several_sources([70, 9], solver=gf.Inducing(30), structure="varying"),
    "linear link": several_sources([25, 12, 7], structure="linear", order=["x", "y", "z"], mean="linear"),
    "linear link with noise models": several_sources(
        [30, 14], structure="linear", noise={"x": k.ARMA(), "y": k.Varying()}
    ),
    "varying link": several_sources([30, 10], structure="varying", kernel=k.Matern32(), noise={"x": 0.01}),
    "star link": several_sources([25, 20, 9], structure="star"),
    "nonlinear link": several_sources([30, 12], lambda X, y: y**2, structure="nonlinear", noise=k.Varying()),
}


def points_for(model, rows=12):
    X = inputs(rows, 999, model.n_features_in_ == 3)
    return X if hasattr(model, "feature_names_in_") else X.to_numpy()


def _study(rows, cheap_rows=0, fails=False, aim="minimize", power=1, **options):
    sources = {"sources": {"x": 0.1, "y": 1.0}, "target": "y"} if cheap_rows else {}
    study = gf.Study({"a": (0.0, 1.0), "b": gf.Real(1, 100, log=True)}, **{aim: "lift"}, **sources, **options)
    for source, count in (("y", rows), ("x", cheap_rows)):
        if count:
            X = inputs(count, count)
            lift = (smooth(X) - 18.5) ** power + (0.2 * X.a if source == "x" else 0)
            runs = X.assign(lift=lift.where(~(fails & (X.a < 0.2))), load=X.a + X.b / 100)
            study.add(runs, source=source if cheap_rows else None)
    return study


STUDIES = {
    "few runs": partial(_study, 7),
    "one source": partial(_study, 14),
    "local step": partial(_study, 30),
    "long tail": partial(_study, 19, power=8),
    "constrained": partial(_study, 16, constraints=["load <= 0.9"]),
    "failures": partial(_study, 20, fails=True),
    "known noise": partial(_study, 16, noise=0.05),
    "two sources": partial(_study, 13, 25),
    "two sources, few runs": partial(_study, 4, 15),
    "entropy": partial(_study, 14, acquisition="entropy"),
    "thompson": partial(_study, 14, acquisition="thompson"),
    "learning": partial(_study, 14, aim="learn"),
    "learning from two sources": partial(_study, 8, 20, aim="learn"),
    "robust": partial(_study, 16, uncertain={"a": stats.norm(0.5, 0.1)}),
}


def jobs(folder):
    """Calls to time, by name, beside the fits of `MODELS` and the suggestions of `STUDIES`."""
    many = np.random.default_rng(0).random((20_000, 4))
    for rows in (50, 100, 1000):
        X = many[:rows]
        y = np.sin(4 * X).sum(axis=1) + 0.05 * np.random.default_rng(0).normal(size=rows)
        labels = ["x"] * rows + ["y"] * (rows // 5)
        fits = {
            "one kernel": partial(gf.GP(k.Matern52()).fit, X, y),
            "default": partial(gf.GP().fit, X, y),
            "two sources": partial(
                gf.MultiFidelityGP("y").fit, np.r_[X, X[: rows // 5] * 0.99], np.r_[y, 2 * y[: rows // 5]], labels
            ),
        }
        for kind, fit in fits.items():
            model, path, name = fit(), folder / f"{kind} {rows}.gpf", f"{kind}, {rows} rows"
            model.save(path)
            yield f"{name}: fit", fit
            yield f"{name}: mean at one point", partial(model.predict, many[-1:])
            yield f"{name}: std at one point", partial(model.predict, many[-1:], True)
            yield f"{name}: std at 20,000", partial(model.predict, many, True)
            yield f"{name}: gradient", partial(model.gradient, many[:200])
            yield f"{name}: covariance", partial(model.predict, many[:500], return_cov=True)
            yield (
                f"{name}: condition",
                lambda model=model: model.condition(many[-1:], model.predict(many[-1:])).predict(many[-1:], True),
            )
            yield f"{name}: suggest", partial(gf.suggest, model, 3)
            yield f"{name}: save", partial(model.save, path)
            yield f"{name}: load", lambda path=path: gf.load(path).predict(many[-1:], True)
