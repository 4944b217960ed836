"""Timing, scores and tables that every suite shares."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory
from scipy import stats

# The peers' accuracy takes an hour to measure and does not change, so it is kept. Times never are.
remembered = Memory(Path(__file__).parent.parent / ".benchmark-cache", verbose=0).cache


def timed(call, repeats=1):
    """The least time of several calls, and the result."""
    # A library's idle threads spin for a while, and would slow whoever is timed next.
    time.sleep(0.25)
    best = np.inf
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        best = min(best, time.perf_counter() - start)
    return best, result


def relative_error(mean, truth):
    return np.sqrt(np.mean((mean - truth) ** 2)) / truth.std()


def coverage(mean, std, truth):
    return np.mean(np.abs(mean - truth) <= 1.96 * std)


def crps(mean, std, truth):
    z = (truth - mean) / std
    return np.mean(std * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi)))


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(np.asarray(values, dtype=float)))))


def latin(rows, inputs, rng):
    return stats.qmc.LatinHypercube(inputs, seed=rng).random(rows)


def unit_cube(X):
    return (X - X.min(axis=0)) / np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1)


def split_table(path, seed, most_rows=None):
    """A random 90/10 split of a table whose output is last: unit-cube inputs, standardised output."""
    table = pd.read_csv(path).to_numpy(dtype=float)
    table = table[np.random.default_rng(seed).permutation(len(table))[:most_rows]]
    X, y, cut = unit_cube(table[:, :-1]), stats.zscore(table[:, -1]), int(0.9 * len(table))
    return X[:cut], y[:cut], X[cut:], y[cut:]


def show(title, rows):
    """Print rows (dicts) as a Markdown table."""
    if not len(rows):
        return
    frame = pd.DataFrame(rows).map(lambda cell: f"{cell:.3g}" if isinstance(cell, float) else str(cell))
    lines = [list(frame.columns), ["---"] * frame.shape[1], *frame.replace("nan", "").to_numpy().tolist()]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)
