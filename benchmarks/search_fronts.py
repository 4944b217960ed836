"""Several objectives: the hypervolume that is missed, a cheap source, and seconds for a suggestion."""

import os
import re
from functools import partial

import numpy as np

import gpfuse as gf
from benchmarks import front_problems as problems
from benchmarks.harness import geometric_mean, show, timed

RUNS, SEEDS = 50, range(3)
# BoTorch takes minutes for a search.
SEEDS_OF = {"Optuna": SEEDS, "egobox": SEEDS, "BoTorch": SEEDS[:1]}
CHEAP_COST = 0.1


def _study(problem, seed, **options):
    """With a function from params to the outputs."""
    inputs = [f"x{at}" for at in range(problem.inputs)]
    space = {name: gf.Category(list(range(count))) for name, count in zip(inputs, problem.levels, strict=False)}
    objectives, limited = (
        [f"f{at}" for at in range(problem.objectives)],
        [f"g{at}" for at in range(problem.constraints)],
    )
    constraints = [f"{name} <= 0" for name in limited]
    space = space or dict.fromkeys(inputs, (0.0, 1.0))
    study = gf.Study(space, random_state=seed, minimize=objectives, constraints=constraints, **options)

    def simulate(params, source=None):
        x = np.array([[params[name] for name in inputs]], dtype=float)
        # The cheap source sees inputs that are a few percent off, and scales its results.
        results = 0.9 * problem.evaluate(0.97 * x + 0.02) if source == "cheap" else problem.evaluate(x)
        return dict(zip(objectives + limited, results[0], strict=True))

    return study, simulate


def _on_target(study):
    return np.array(
        [list(trial.params.values()) for trial in study.trials if trial.source == study.target], dtype=float
    )


def ours(problem, X, runs, seed):
    study, simulate = _study(problem, seed, first_runs=len(X))
    for row in X.astype(int if problem.levels else float).tolist():
        study.enqueue(dict(zip(study.space.dimensions, row, strict=True)))
    study.run(simulate, runs)
    return _on_target(study)


def _quality(data):
    rows = []
    for name in [*problems.PYMOO, *["Redoxmers"] * bool(data)]:
        problem = problems.problem_named(name, data)
        found = {"gpfuse": [ours(problem, problem.first_design(seed), RUNS, seed) for seed in SEEDS]}
        found |= {peer: [problems.runs_of(peer, name, data, RUNS, s) for s in SEEDS_OF[peer]] for peer in SEEDS_OF}
        missed = {who: geometric_mean(list(map(problem.missed, each))) for who, each in found.items()}
        sizes = {"Inputs": problem.inputs, "Objectives": problem.objectives, "Constraints": problem.constraints}
        rows.append({"Problem": name, **sizes, **missed, "Ratio": missed["gpfuse"] / min(map(missed.get, SEEDS_OF))})
    show(f"The share of the best hypervolume that is missed after {RUNS} runs", rows)
    print(f"\nGeometric mean of the ratio: {geometric_mean([row['Ratio'] for row in rows]):.2f}")


def missed_at(problem, budget, seed, has_cheap_source):
    sources = {"sources": {"cheap": CHEAP_COST, "accurate": 1}, "target": "accurate"} if has_cheap_source else {}
    study, simulate = _study(problem, seed, **sources)
    study.run(simulate, budget)
    return problem.missed(_on_target(study))


def _cheap_source(data):
    rows, cases = [], {"One source, 20": (20, False), "One source, 40": (40, False), "Both, 20": (20, True)}
    for name in ("ZDT3", "DTLZ2", "Welded beam", "Kursawe", "DTLZ7", "TNK"):
        problem, row = problems.problem_named(name, data), {"Problem": name}
        for label, (budget, is_helped) in cases.items():
            row[label] = geometric_mean([missed_at(problem, budget, seed, is_helped) for seed in SEEDS])
        rows.append(row | {"Ratio": row["Both, 20"] / row["One source, 40"]})
    show("The share that the target's runs miss, at a cost", rows)
    print(f"\nGeometric mean of the ratio: {geometric_mean([row['Ratio'] for row in rows]):.2f}")


def _speed(data):
    rows, searches = [], {"gpfuse": ours, "egobox": problems.egobox, "Optuna": problems.optuna}
    for name in ("ZDT3", "Welded beam", "DTLZ2", "DTLZ7"):
        problem, seconds = problems.problem_named(name, data), {}
        X = problem.first_design(0)
        for who, search in searches.items():
            search(problem, X, len(X) + 2, 0)
            seconds[who] = timed(partial(search, problem, X, RUNS, 0))[0] / (RUNS - len(X))
        speed_ups = {f"Over {peer}": seconds[peer] / seconds["gpfuse"] for peer in ("egobox", "Optuna")}
        rows.append({"Problem": name, "Objectives": problem.objectives, "gpfuse, s": seconds["gpfuse"], **speed_ups})
    show("One suggestion, and its speed-up", rows)


def run(data):
    for name, part in (("quality", _quality), ("cheap source", _cheap_source), ("speed", _speed)):
        if re.search(os.environ.get("ROWS", ""), name):
            part(data)
