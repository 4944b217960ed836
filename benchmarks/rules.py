"""What each of the default's special rules is worth: the same fits with one rule switched off."""

import math
import os
import re
import sys
import time
from contextlib import ExitStack
from itertools import islice
from unittest.mock import patch

import numpy as np
import pandas as pd

import gpfuse as gf
from benchmarks import automatic, simulators, source_problems, sources
from benchmarks.harness import coverage, crps, latin, show, split_table

RULES = {
    "The evidence's power": {"fitting.exact._SHARPNESS": 1.0},
    "Local widening": {"solvers.calibration._WORTHWHILE_GAIN": math.inf},
    "Scaling by held-out errors": {"solvers.calibration._TRUST_IN_HELD_OUT": 0.0},
    "Widening for selection": {"solvers.calibration._SELECTION_EFFECT": 0.0},
    "A margin for complex kernels": {"fitting.kernel_search.MARGIN": 0.0},
    "Rows before second terms": {
        "fitting.kernel_search._ROWS_FOR_SECOND_TERMS": 0,
        "fitting.kernel_search._FURTHER_ROWS_PER_INPUT": 0,
    },
    "Rows before stacking": {"fitting.stacking._FEWEST_ROWS": 10, "fitting.stacking._FEWEST_ROWS_PER_INPUT": 0},
    "No stacking of many rows": {"fitting.stacking._MOST_ROWS": 2000},
    "A smooth member beside regimes": {"fitting.stacking._SMOOTH_WEIGHT": 0.0},
    "Setting outliers aside": {"fitting.outliers._ROUNDS": 0},
    "Outliers stand clear of the rest": {"fitting.outliers._GAP": 0.0},
    "Outliers on an edge or a climb": {"fitting.outliers._GROSS": 0.0, "fitting.outliers._GROSS_ON_A_CLIMB": 0.0},
}


def _few_rows():
    for function, inputs in automatic.FEW_ROWS.values():
        for rows in (6, 10, 16):
            for seed in range(4):
                rng = np.random.default_rng([rows, seed])
                X, Z = latin(rows, inputs, rng), rng.random((300, inputs))
                y = function(X) + 0.1 * (seed % 2) * function(Z).std() * rng.normal(size=rows)
                yield [(X, y)], Z, function(Z), False


def _edges():
    """Kinks, steps and poles, judged near them."""
    for shape in (np.abs, lambda across: 1.0 * (across > 0), lambda across: 1 / (0.9 - across) ** 4):
        for rows in (30, 60, 120):
            for seed in range(3):
                points = np.random.default_rng([rows, seed]).random((rows + 2000, 2))
                across = 0.8 * points[:, 0] - 0.6 * points[:, 1] - 0.15
                y = shape(across) + np.cos(3 * points[:, 0])
                near = np.flatnonzero((np.abs(across) < 0.1) | (across > 0.5))
                yield [(points[:rows], y[:rows])], points[near[near >= rows]], y[near[near >= rows]], False


def _wrong_rows():
    for function, inputs in automatic.FEW_ROWS.values():
        for seed in range(2):
            rng = np.random.default_rng(seed)
            X, Z = latin(40, inputs, rng), rng.random((300, inputs))
            errors = 0.02 * rng.normal(size=40) + 8 * (np.arange(40) <= seed)
            yield [(X, function(X) + function(Z).std() * errors)], Z, function(Z), False


def _groups(data):
    """Each problem is the sources' rows, test rows, their truth, and whether that is a measurement."""
    several = [problem(seed) for problem in source_problems.standard(None).values() for seed in range(3)]
    groups = {
        "Few rows": list(_few_rows()),
        "Edges": list(_edges()),
        "Wrong rows": list(_wrong_rows()),
        "Two sources": several,
    }
    if data:
        outputs = [
            (each, output) for each in simulators.SIMULATORS + simulators.FURTHER for output in each.outputs.split()
        ]
        drawn = [draw for pair in outputs for draw in islice(simulators.draws(*pair, data), 2)]
        splits = [split_table(data / f"{name}.csv", seed) for name in automatic.TABLES for seed in range(2)]
        for title, problems in (("Simulators", drawn), ("UCI", splits)):
            groups[title] = [([(X, y)], Z, truth, True) for X, y, Z, truth in problems]
    return groups


def _scores(problems):
    records = []
    for levels, Z, truth, noisy in problems:
        model = sources.fit(levels) if len(levels) > 1 else gf.GP().fit(*levels[0])
        mean, std = model.predict(Z, return_std=True, noisy=noisy)
        records.append({"crps": np.log(crps(mean, std, truth)), "coverage": coverage(mean, std, truth)})
    return pd.DataFrame(records).mean()


def run(data):
    groups, rows, default = _groups(data), [], {}
    chosen = {name: changes for name, changes in RULES.items() if re.search(os.environ.get("ROWS", ""), name)}
    for name, changes in {"None": {}, **chosen}.items():
        start, row = time.process_time(), {"Rule switched off": name}
        with ExitStack() as stack:
            for constant, value in changes.items():
                stack.enter_context(patch(f"gpfuse.{constant}", value))
            for title, problems in groups.items():
                scores = _scores(problems)
                ratio = np.exp(scores.crps - default.setdefault(title, scores.crps))
                row[title] = f"{ratio:.2f}, {scores.coverage:.0%}"
        rows.append(row | {"CPU, s": time.process_time() - start})
        print(*rows[-1].values(), sep=" | ", file=sys.stderr)
    show("CRPS over the default's, in geometric mean, and coverage", rows)
