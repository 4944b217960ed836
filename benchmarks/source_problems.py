"""Problems with several sources. Each gives (levels, test rows, truth, noisy) for a seed, the target last."""

from functools import partial
from pathlib import Path

import mf2
import numpy as np
import pandas as pd

from benchmarks import functions as f
from benchmarks.harness import latin, unit_cube


def analytic(functions, inputs, counts, seed, noise=None):
    """Latin hypercubes; on even seeds each level's rows are among those of the level below."""
    rng = np.random.default_rng(seed)
    designs = [latin(count, inputs, rng) for count in counts]
    if seed % 2 == 0:
        for level in reversed(range(len(counts) - 1)):
            for point in designs[level + 1]:
                taken = (designs[level][:, None] == designs[level + 1]).all(axis=2).any(axis=1)
                distance = np.linalg.norm(designs[level] - point, axis=1)
                designs[level][np.argmin(np.where(taken, np.inf, distance))] = point
    Z = rng.random((500, inputs))
    levels = [
        (X, function(X) + share * function(Z).std() * rng.normal(size=len(X)))
        for function, X, share in zip(functions, designs, noise or [0] * len(counts), strict=True)
    ]
    return levels, Z, functions[-1](Z), noise is not None


def paired(path, cheap, accurate, seed):
    """A table with both outputs on every row; the rows that the target was not given are the test."""
    table = pd.read_csv(path).select_dtypes("number")
    X = unit_cube(table.drop(columns=["y_low", "y_high"]).to_numpy())
    order = np.random.default_rng(seed).permutation(len(X))
    low, high = order[:cheap], order[:accurate] if seed % 2 == 0 else order[cheap : cheap + accurate]
    test = np.setdiff1d(order, high)
    y_low, y_high = table.y_low.to_numpy(), table.y_high.to_numpy()
    return [(X[low], y_low[low]), (X[high], y_high[high])], X[test], y_high[test], True


def stacked(path, inputs, output, source, counts, seed, categories=False):
    """A table with one run a row; `counts` maps each source to the rows it is given."""
    table = pd.read_csv(path).dropna()
    X = pd.get_dummies(table[inputs].astype(str)) if categories else table[inputs]
    X, y, rng = unit_cube(X.to_numpy(dtype=float)), table[output].to_numpy(), np.random.default_rng(seed)
    levels = []
    for label, count in counts.items():
        given, rest = np.split(rng.permutation(np.flatnonzero(table[source] == label)), [count])
        levels.append((X[given], y[given]))
    return levels, X[rest], y[rest], True


def _wave(X):
    return np.sin(8 * np.pi * X[:, 0])


def _unrelated(X):
    return np.sin(7 * X[:, 0] + 1) * np.cos(5 * X[:, 1]) + np.sin(9 * X[:, 1])


def standard(data):
    """The problems on which multi-fidelity models are usually compared."""
    problems = {
        "Forrester, 11 + 4": partial(analytic, f.pair(mf2.forrester), 1, (11, 4)),
        "Currin, 30 + 8": partial(analytic, f.pair(mf2.currin), 2, (30, 8)),
        "Branin, 40 + 10": partial(analytic, f.pair(mf2.branin), 2, (40, 10)),
        "Park 91A, 40 + 8": partial(analytic, f.pair(mf2.park91a), 4, (40, 8)),
        "Hartmann 6, 120 + 25": partial(analytic, f.pair(mf2.hartmann6), 6, (120, 25)),
        "Borehole, 80 + 12": partial(analytic, f.pair(mf2.borehole), 8, (80, 12)),
        "Squared wave, 50 + 14": partial(analytic, [_wave, lambda X: (X[:, 0] - 2**0.5) * _wave(X) ** 2], 1, (50, 14)),
        "Currin, unrelated source, 60 + 15": partial(analytic, [_unrelated, f.currin], 2, (60, 15)),
    }
    if data:
        problems["mf_cofs, 150 + 20"] = partial(paired, data / "mf_cofs.csv", 150, 20)
    return problems


def further(data):
    """More functions, and real tables."""
    springs = [partial(f.oscillator, steps=8), partial(f.oscillator, steps=25), f.oscillator]
    rough_friedman = [lambda X: f.friedman(X * [0.9, 1, 1, 0, 1]), f.friedman]
    xfoil = Path(__file__).parent.parent / "examples" / "xfoil_runs.csv"
    problems = {
        "Bohachevsky, 30 + 8": partial(analytic, f.pair(mf2.bohachevsky), 2, (30, 8)),
        "Himmelblau, 40 + 12": partial(analytic, f.pair(mf2.himmelblau), 2, (40, 12)),
        "Six-hump camel, 50 + 15": partial(analytic, f.pair(mf2.six_hump_camelback), 2, (50, 15)),
        "Park 91B, 40 + 6": partial(analytic, f.pair(mf2.park91b), 4, (40, 6)),
        "Hartmann 3, 60 + 12": partial(analytic, f.pair(mf2.adjustable.hartmann3(0.4)), 3, (60, 12)),
        "Noisy Friedman, 100 + 15": partial(analytic, rough_friedman, 5, (100, 15), noise=(0.1, 0.03)),
        "Spring, three sources, 80 + 25 + 8": partial(analytic, springs, 3, (80, 25, 8)),
        "XFOIL lift, 100 + 10": partial(
            stacked, xfoil, ["camber", "thickness", "alpha"], "cl", "source", {"coarse": 100, "fine": 10}
        ),
    }
    if data:
        pressure = data / "mf_naca0012_cp.csv", ["alpha_deg", "x_c"], "cp", "fidelity", {0: 200, 1: 20}
        perovskites = data / "mf_hoip.csv", ["cat1", "cat2", "cat3"], "y", "source", {2: 80, 1: 80, 0: 20}
        problems |= {
            "mf_freesolv, 150 + 20": partial(paired, data / "mf_freesolv.csv", 150, 20),
            "mf_polarizability, 150 + 20": partial(paired, data / "mf_polarizability.csv", 150, 20),
            "mf_naca0012_cp, 200 + 20": partial(stacked, *pressure),
            "mf_hoip, three sources, 80 + 80 + 20": partial(stacked, *perovskites, categories=True),
        }
        plate = partial(stacked, data / "mf_plate_with_hole.csv", ["H", "t", "r", "e", "P"])
        indentation = partial(stacked, data / "mf_indentation.csv", ["n", "E_GPa", "sy_GPa"])
        meshes = {"coarse": 50, "medium": 20, "fine": 8}
        problems["mf_plate_with_hole, stress, 50 + 20 + 8"] = partial(plate, "stress", "mesh", meshes)
        problems["mf_plate_with_hole, f1, 50 + 8"] = partial(plate, "f1", "mesh", {"coarse": 50, "fine": 8})
        for output in ("C_GPa", "dPdh", "WpWt"):
            counts = {"fem2d": 60, "fem3d": 6}
            problems[f"mf_indentation, {output}, 60 + 6"] = partial(indentation, output, "source", counts)
    return problems


def standardised(problem):
    """One shift and scale for all sources, for the peers that do not scale outputs themselves."""
    levels, Z, truth, noisy = problem
    every = np.concatenate([y for _, y in levels])
    return (
        [(X, (y - every.mean()) / every.std()) for X, y in levels],
        Z,
        (truth - every.mean()) / every.std(),
        noisy,
    )
