"""The default model's accuracy and error bars, beside the peers'."""

import numpy as np
import pandas as pd

import gpfuse as gf
from benchmarks import functions as f
from benchmarks import peers
from benchmarks.harness import coverage, crps, geometric_mean, latin, relative_error, show, split_table

TABLES = ("yacht", "energy", "concrete", "airfoil_self_noise")
FEW_ROWS = {
    "Forrester": (f.forrester, 1),
    "Steep step": (lambda X: np.tanh(20 * (X[:, 0] - 0.6)), 1),
    "Branin": (f.branin, 2),
    "Currin": (f.currin, 2),
    "Hartmann 3": (f.hartmann, 3),
    "Spring": (f.oscillator, 3),
    "Friedman": (f.friedman, 5),
    "Borehole": (f.borehole, 8),
}


def _all_predictions(X, y, Z, noisy):
    ours = gf.GP().fit(X, y).predict(Z, return_std=True, noisy=noisy)
    return {"gpfuse": ours} | {name: peers.predictions(name, (X, y, noisy), Z) for name in peers.SINGLE}


def _real_tables(data):
    rows = []
    for name in TABLES:
        splits = [split_table(data / f"{name}.csv", seed) for seed in range(3)]
        scores = [
            {who: crps(*p, truth) for who, p in _all_predictions(X, y, Z, True).items()} for X, y, Z, truth in splits
        ]
        means = pd.DataFrame(scores).mean()
        rows.append({"Data": name, **means, "Over the best peer": means["gpfuse"] / means.drop("gpfuse").min()})
    show("CRPS over the output's spread, three 90/10 splits", rows)
    print(f"\nGeometric mean of the ratio: {geometric_mean([row['Over the best peer'] for row in rows]):.2f}")


def _few_rows():
    records = []
    for function, inputs in FEW_ROWS.values():
        for rows in (5, 10, 20, 30):
            for seed in range(6):
                rng = np.random.default_rng([rows, seed])
                X, Z = latin(rows, inputs, rng), rng.random((300, inputs))
                y = function(X) + 0.1 * (seed % 2) * function(Z).std() * rng.normal(size=rows)
                truth = (function(Z) - y.mean()) / y.std()
                for who, (mean, std) in _all_predictions(X, (y - y.mean()) / y.std(), Z, False).items():
                    records.append((rows, who, coverage(mean, std, truth), np.log(relative_error(mean, truth))))
    means = (
        pd.DataFrame(records, columns=["Rows", "who", "coverage", "error"]).groupby(["Rows", "who"], sort=False).mean()
    )
    cells = (
        means.apply(lambda row: f"{row.coverage:.0%}, {np.exp(row.error):.2f}", axis=1)
        .unstack(sort=False)
        .reset_index()
    )
    show("Few rows: the coverage of the 95% interval, and the error; 8 functions × 6 draws, half noisy", cells)


def _kinks():
    """Exact data on a square, with a straight kink or step across it."""
    rows = []
    for name, shape in (("Kink", np.abs), ("Step", lambda across: 1.0 * (across > 0))):
        for count in (50, 120, 400):
            held = []
            for seed in range(6):
                points = np.random.default_rng([count, seed]).random((count + 3000, 2))
                across = 0.8 * points[:, 0] - 0.6 * points[:, 1] - 0.15
                y, near = shape(across) + np.cos(3 * points[:, 0]), np.abs(across[count:]) < 0.05
                mean, std = gf.GP().fit(points[:count], y[:count]).predict(points[count:], return_std=True)
                held.append([coverage(mean, std, y[count:]), coverage(mean[near], std[near], y[count:][near])])
            everywhere, beside = np.mean(held, axis=0)
            rows.append({"Shape": name, "Rows": count, "Coverage": everywhere, "Coverage within 0.05 of it": beside})
    show("Kinks and steps, six draws", rows)


def _mauna_loa(data):
    table = pd.read_csv(data / "mauna_loa_co2.csv")
    rows = []
    for end in range(1975, 2020, 5):
        past, future = table[table.year < end], table[table.year.between(end, end + 10)]
        mean, std = gf.GP().fit(past[["year"]], past.co2_ppm).predict(future, return_std=True, noisy=True)
        error = np.sqrt(np.mean((mean - future.co2_ppm) ** 2))
        rows.append({"Trained to": end, "RMSE, ppm": error, "Coverage": coverage(mean, std, future.co2_ppm)})
    show("Mauna Loa, forecast for ten years", rows)


def run(data):
    if data:
        _real_tables(data)
        _mauna_loa(data)
    _few_rows()
    _kinks()
