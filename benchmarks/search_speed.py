"""Seconds for a suggestion, beside egobox."""

from functools import partial

import numpy as np

import gpfuse as gf
from benchmarks import functions, search_peers
from benchmarks.harness import latin, show, timed


def _ours(function, X, runs, seed):
    return gf.minimize(lambda x: function(x[None])[0], [(0, 1)] * X.shape[1], runs - len(X), seed, x0=X, y0=function(X))


def run(data):
    _ours(functions.branin, search_peers.first_design(2, 0), 30, 0)
    rows = []
    for function, inputs, first, runs in (
        (functions.hartmann, 6, 10, 70),
        (functions.hartmann, 6, 494, 500),
        (functions.levy, 20, 70, 100),
    ):
        X, repeats = latin(first, inputs, np.random.default_rng(0)), 5 if first == 10 else 1
        ours, theirs = (
            timed(partial(search, function, X, runs, 0), repeats)[0] / (runs - first)
            for search in (_ours, search_peers.egobox)
        )
        rows.append(
            {
                "Inputs": inputs,
                "Runs": f"{first} to {runs}",
                "gpfuse, s": ours,
                "egobox, s": theirs,
                "Speed-up": theirs / ours,
            }
        )
    show("One suggestion", rows)
