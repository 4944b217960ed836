"""Final regret, beside the peers', from the same first designs."""

import numpy as np

import gpfuse as gf
from benchmarks import search_peers as peers
from benchmarks.harness import geometric_mean, show

SEEDS = range(10)
# Below this, differences are rounding error.
LEAST_REGRET = 1e-12


def least_found(function, X, runs, seed):
    return gf.minimize(lambda x: function(x[None])[0], [(0, 1)] * X.shape[1], runs, seed, x0=X).fun


def run(data):
    for title, problems in (("Development", peers.DEVELOPMENT), ("Held-out", peers.HELD_OUT)):
        rows = []
        for name, (function, inputs, runs, least) in problems.items():
            regrets = {"gpfuse": [least_found(function, peers.first_design(inputs, s), runs, s) - least for s in SEEDS]}
            regrets |= {who: [peers.regret(who, name, seed) for seed in SEEDS] for who in peers.OPTIMISERS}
            means = {who: geometric_mean(np.maximum(values, LEAST_REGRET)) for who, values in regrets.items()}
            best = min(means[who] for who in peers.OPTIMISERS)
            rows.append({"Problem": f"{name}, {runs} runs", **means, "Ratio": means["gpfuse"] / best})
        show(f"{title} problems: final regret, geometric mean of ten seeds", rows)
        print(f"\nGeometric mean of the ratio: {geometric_mean([row['Ratio'] for row in rows]):.2g}")
