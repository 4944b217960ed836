"""How often the 95% intervals of expectations and Sobol indices hold the truth, over many designs and seeds."""

import numpy as np
from scipy import stats

import gpfuse as gf
from benchmarks.harness import latin, show

FITS = 40
LOAD, LIMIT = stats.norm(0.5, 0.12), 1.0
STATISTICS = {
    "mean": ({"statistic": "mean"}, np.mean),
    "variance": ({"statistic": "variance"}, np.var),
    "quantile 0.9": ({"statistic": "quantile", "level": 0.9}, lambda values: np.quantile(values, 0.9)),
    "exceedance": ({"statistic": "exceedance", "limit": LIMIT}, lambda values: np.mean(values > LIMIT)),
    "E[exp f]": ({"statistic": np.exp}, lambda values: np.exp(values).mean()),
}
ISHIGAMI = {"first": np.array([0.313905, 0.442411, 0.0]), "total": np.array([0.557589, 0.442411, 0.243684])}


def wave(X):
    return np.sin(3 * X[:, 0] + 4 * X[:, 1]) * np.exp(X[:, 2] - 0.5) + 2 * X[:, 0] * X[:, 1] + X[:, 2] ** 2


def ishigami(X):
    return np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2


def one_source(rows, noise):
    def fit(rng):
        X = latin(rows, 3, rng)
        return gf.GP().fit(X, wave(X) + noise * rng.standard_normal(rows))

    return fit


def two_sources(rng):
    cheap, fine = latin(60, 3, rng), latin(12, 3, rng)
    y = np.r_[0.8 * wave(cheap) + 0.5 * cheap[:, 0] - 0.3 * cheap[:, 2] ** 2, wave(fine)]
    return gf.MultiFidelityGP("fine").fit(np.vstack([cheap, fine]), y, ["cheap"] * 60 + ["fine"] * 12)


def holds(lower, truth, upper):
    return np.mean((lower <= truth) & (truth <= upper))


def expectation_rows(name, fit):
    levels = stats.qmc.Sobol(2, seed=0).random(2**20)
    loads, held = np.c_[LOAD.ppf(levels[:, 0]), 0.1 + 0.8 * levels[:, 1]], []
    for seed in range(FITS):
        rng = np.random.default_rng(seed)
        model, points, scores = fit(rng), rng.uniform(0.1, 0.9, 3), []
        values = [wave(np.c_[np.full(len(loads), x), loads]) for x in points]
        for options, exact in STATISTICS.values():
            table = gf.expectation(model, points, {1: LOAD, 2: stats.uniform(0.1, 0.8)}, random_state=seed, **options)
            scores.append(holds(table.lower, np.array([exact(each) for each in values]), table.upper))
        # The model's own intervals, for comparison: those of an expectation can be no more honest.
        Z = np.c_[rng.uniform(0.1, 0.9, 512), loads[:512]]
        mean, std = model.predict(Z, return_std=True)
        held.append([*scores, holds(mean - 1.96 * std, wave(Z), mean + 1.96 * std)])
    return {"runs": name, **dict(zip([*STATISTICS, "f itself"], np.mean(held, axis=0), strict=True))}


def sobol_row(rows):
    laws, scores = dict.fromkeys(range(3), stats.uniform(-np.pi, 2 * np.pi)), []
    for seed in range(FITS):
        X = np.pi * (2 * latin(rows, 3, np.random.default_rng(seed)) - 1)
        table = gf.sobol(gf.GP().fit(X, ishigami(X)), laws, random_state=seed)
        held = [holds(table[f"{kind}_lower"], truth, table[f"{kind}_upper"]) for kind, truth in ISHIGAMI.items()]
        scores.append(
            [*held, (table.total - ISHIGAMI["total"]).abs().mean(), (table.total_upper - table.total_lower).mean()]
        )
    names = ["first", "total", "error of total", "width of total"]
    return {"runs": rows, **dict(zip(names, np.mean(scores, axis=0), strict=True))}


def robust_row(runs):
    """A study's estimate of the mean at the design that it ends on."""
    loads, held = LOAD.ppf((np.arange(4096) + 0.5) / 4096), []
    for seed in range(FITS):
        study = gf.Study({"x": (0, 1), "load": (0, 1), "z": (0, 1)}, random_state=seed, uncertain={"load": LOAD})
        params, value, std = study.run(lambda params: wave(np.array([list(params.values())]))[0], runs)
        truth = wave(np.c_[np.full(4096, params["x"]), loads, np.full(4096, params["z"])]).mean()
        held.append(abs(value - truth) <= 1.96 * std)
    return {"runs": runs, "coverage": np.mean(held)}


def run(data):
    fits = {
        "20 exact": one_source(20, 0.0),
        "80 exact": one_source(80, 0.0),
        "60 noisy": one_source(60, 0.1),
        "12 fine, 60 cheap": two_sources,
    }
    rows = [expectation_rows(name, fit) for name, fit in fits.items()]
    show(f"Share of 95% intervals that held an expectation ({FITS} fits, 3 points each)", rows)
    show(f"Share that held Ishigami's Sobol indices ({FITS} fits, 3 inputs each)", [sobol_row(n) for n in (60, 200)])
    show(f"Share that held a robust study's mean ({FITS} studies)", [robust_row(runs) for runs in (15, 40)])
