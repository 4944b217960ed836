"""From 100,000 to 1,000,000 rows of 8 inputs, each in a process of its own so that its peak memory is its own."""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import gpfuse as gf
from benchmarks.harness import coverage, relative_error, show, timed

FUNCTIONS = {
    "smooth": lambda X: np.sin(X @ np.linspace(0.5, 2.5, 8)) + X[:, 0] * X[:, 1] * np.exp(X[:, 2]),
    "rough": lambda X: np.sqrt(np.abs(np.sin(X[:, :4] * 7 + 3 * X[:, 4:]))).prod(axis=1),
}


def _measure(name, rows):
    rng = np.random.default_rng(0)
    Z, X = rng.random((2000, 8)), rng.random((rows, 8))
    truth = FUNCTIONS[name](Z)
    y, gp = FUNCTIONS[name](X) + 0.05 * truth.std() * rng.normal(size=rows), gf.GP()
    gf.GP(solver="vecchia").fit(X[:50], y[:50]).predict(Z)
    seconds, (mean, std) = timed(lambda: gp.fit(X, y).predict(Z, return_std=True))
    return {
        "Function": name,
        "Rows": f"{rows:,}",
        "Solver": gp.fitted_.outputs[0].descriptions[0].solver.split(",")[0],
        "Seconds": seconds,
        "Peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "Error": relative_error(mean, truth),
        "Coverage": coverage(mean, std, truth),
    }


def run(data):
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [pool.submit(_measure, name, count).result() for name in FUNCTIONS for count in (10**5, 10**6)]
    show("The default fit, and prediction at 2,000 points; noise is 5% of the spread", rows)
