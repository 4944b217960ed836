"""The default multi-fidelity model's error and error bars, beside the peers'."""

import numpy as np
import pandas as pd

import gpfuse as gf
from benchmarks import peers, source_problems
from benchmarks.harness import coverage, geometric_mean, relative_error, show


def fit(levels, **options):
    X, y = np.vstack([X for X, _ in levels]), np.concatenate([y for _, y in levels])
    source = np.repeat(range(len(levels)), [len(y) for _, y in levels])
    return gf.MultiFidelityGP(len(levels) - 1, **options).fit(X, y, source)


def _scores(name, problem):
    # A real table's test values are measurements, so gpfuse's interval is for a measurement too.
    is_measured, records = problem.func is not source_problems.analytic, []
    for seed in range(6):
        levels, Z, truth, _ = drawn = problem(seed)
        models = {"gpfuse": fit(levels), "Accurate rows alone": gf.GP().fit(*levels[-1])}
        for who, model in models.items():
            lower, upper = model.predict_interval(Z, noisy=is_measured)
            covered = np.mean((lower <= truth) & (truth <= upper))
            records.append((who, np.log(relative_error(model.predict(Z), truth)), covered))
        levels, Z, truth, noisy = source_problems.standardised(drawn)
        for who in peers.SEVERAL:
            mean, std = peers.predictions(who, (levels, noisy), Z)
            if np.isfinite(mean).all():
                records.append((who, np.log(relative_error(mean, truth)), coverage(mean, std, truth)))
    means = pd.DataFrame(records, columns=["who", "error", "coverage"]).groupby("who").mean()
    errors = np.exp(means.error)
    best = errors.drop(list(models)).idxmin()
    return {
        "Problem": name,
        "Error": errors["gpfuse"],
        "Coverage": means.coverage["gpfuse"],
        "Accurate rows alone": errors["Accurate rows alone"],
        "Best peer": best,
        "Its error": errors[best],
        "Its coverage": means.coverage[best],
        "Ratio": errors["gpfuse"] / errors[best],
    }


def run(data):
    for title, problems in (("Standard", source_problems.standard), ("Further", source_problems.further)):
        table = pd.DataFrame([_scores(*item) for item in problems(data).items()])
        show(f"{title} problems: RMSE over the truth's spread, six designs", table)
        ratio = geometric_mean(table.Ratio)
        print(f"\nGeometric mean of the ratio {ratio:.2f}; mean coverage {table.Coverage.mean():.0%}")
