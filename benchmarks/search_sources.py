"""What a cheap source, at a tenth of the cost, is worth in a search."""

from functools import partial

import numpy as np
import pandas as pd

import gpfuse as gf
from benchmarks import functions as f
from benchmarks.harness import geometric_mean, show
from benchmarks.search import LEAST_REGRET, SEEDS
from benchmarks.search_peers import DEVELOPMENT, HELD_OUT

_rough_hartmann = partial(f.hartmann, weights=(0.9, 1.1, 2.9, 3.0))
# the single source's budget, and an informative cheap source
PROBLEMS = {
    "Branin": (25, lambda X: 0.9 * f.branin(X) + 10 * X[:, 0] - 5 * X[:, 1]),
    "Hartmann 6": (50, _rough_hartmann),
    "Hartmann 3": (25, _rough_hartmann),
    "Six-hump camel": (30, lambda X: f.camel(X) + 0.3 * np.sin(3 * X.sum(axis=1))),
}


# A practical regret is this share of the range of the single source's first design.
PRACTICAL = 0.01


def _noise(X):
    return np.sin(1e4 * X.sum(axis=1))


def _search(name, cheap, budget, seed, stop_at=None):
    function, inputs, _, _ = (DEVELOPMENT | HELD_OUT)[name]
    options = {"sources": {"cheap": 0.1, "target": 1.0}, "target": "target"} if cheap else {}

    def simulate(x, source="target"):
        return (function if source == "target" else cheap)(x[None])[0]

    return gf.minimize(simulate, [(0, 1)] * inputs, budget, seed, stop_at=stop_at, **options)


def regret(name, cheap, budget):
    found = np.array([_search(name, cheap, budget, seed).fun for seed in SEEDS])
    return geometric_mean(np.maximum(found - (DEVELOPMENT | HELD_OUT)[name][3], LEAST_REGRET))


def practical_costs(name, seeds=SEEDS):
    """A search that never reaches the practical regret is charged its budget, which is twice the usual one."""
    (budget, informative), (function, inputs, _, least) = PROBLEMS[name], (DEVELOPMENT | HELD_OUT)[name]
    kinds = {"One source": None, "Informative": informative, "Useless": _noise, "Misleading": lambda X: function(1 - X)}
    costs = {kind: [] for kind in kinds}
    for seed in seeds:
        study = gf.Study({f"x{at}": (0, 1) for at in range(inputs)}, random_state=seed)
        design = np.array([list(trial.params.values()) for trial in study.ask(min(2 * inputs + 2, 10 + inputs // 2))])
        goal = least + PRACTICAL * np.ptp(function(design))
        for kind, cheap in kinds.items():
            costs[kind].append(_search(name, cheap, 2 * budget, seed, goal).study.spent)
    single, *others = (geometric_mean(each) for each in costs.values())
    return {
        "Problem": name,
        "One source, cost": single,
        **dict(zip(list(kinds)[1:], np.divide(others, single), strict=True)),
    }


def compared(name):
    (budget, informative), function = PROBLEMS[name], (DEVELOPMENT | HELD_OUT)[name][0]
    return {
        "Problem": f"{name}, budget {budget}",
        "One source": regret(name, None, budget),
        "Informative, at 0.5 of the budget": regret(name, informative, 0.5 * budget),
        "Informative, at 0.75": regret(name, informative, 0.75 * budget),
        "Useless, at 1.25": regret(name, _noise, 1.25 * budget),
        "Misleading, at 1.25": regret(name, lambda X: function(1 - X), 1.25 * budget),
    }


def _cost_of_the_best_framework(table, sources, seed):
    inputs = table.drop(columns=["name", "y_low", "y_high"])
    outputs = dict(zip(inputs.itertuples(index=False, name=None), table.to_dict("records"), strict=True))
    study = gf.Study(inputs, sources, "y_high", random_state=seed, maximize="selectivity")
    study.run(lambda params, source: outputs[tuple(params.values())][source], 60, stop_at=table.y_high.max())
    return study.spent, study.stop_reason == "goal reached"


def frameworks(data):
    table, rows = pd.read_csv(data / "mf_cofs.csv"), []
    for name, sources in (("One source", {"y_high": 1.0}), ("Both", {"y_low": 0.065, "y_high": 1.0})):
        costs, found = zip(*(_cost_of_the_best_framework(table, sources, seed) for seed in SEEDS), strict=True)
        rows.append(
            {
                "Sources": name,
                "Median cost": float(np.median(costs)),
                "Found within 60": f"{sum(found)} of {len(found)}",
            }
        )
    show("mf_cofs as a table of 608 candidates: the cost of finding the best", rows)


def run(data):
    rows = [practical_costs(name) for name in PROBLEMS]
    means = {column: geometric_mean([row[column] for row in rows]) for column in list(rows[0])[1:]}
    show("The cost of a practical regret, over the single source's", [*rows, {"Problem": "All", **means}])
    show("Final regret, geometric mean of ten seeds", [compared(name) for name in PROBLEMS])
    if data:
        frameworks(data)
