"""Searches in 30 to 100 inputs, beside BoTorch's default and CMA-ES."""

import numpy as np

from benchmarks import functions as f
from benchmarks import search_peers as peers
from benchmarks.harness import latin, remembered, show
from benchmarks.search import least_found
from benchmarks.search_valleys import bbob

# There is one seed, since a search takes BoTorch up to ten minutes.
FIRST_RUNS, RUNS, SEED = 20, 120, 0
# regret, inputs. The search was designed on other problems.
PROBLEMS = {
    "Levy": (lambda X: f.levy((X + np.linspace(-0.3, 0.3, 30) + 0.1) / 1.2), 30),
    "Rotated sharp ridge (f13)": (bbob(13, 50, 11), 50),
    "Hartmann 6, among idle inputs": (lambda X: f.hartmann(X[:, 5::17]) - peers.DEVELOPMENT["Hartmann 6"][3], 100),
}
PEERS = {"BoTorch": peers.botorch, "CMA-ES": peers.cma_es}


def _design(inputs, seed):
    return latin(FIRST_RUNS, inputs, np.random.default_rng(seed))


@remembered
def peer_regret(peer, problem, runs, seed):
    function, inputs = PROBLEMS[problem]
    return PEERS[peer](function, _design(inputs, seed), runs, seed).min()


def run(data):
    rows = []
    for name, (function, inputs) in PROBLEMS.items():
        ours = least_found(function, _design(inputs, SEED), RUNS, SEED)
        theirs = {peer: peer_regret(peer, name, RUNS, SEED) for peer in PEERS}
        rows.append({"Problem": name, "Inputs": inputs, "gpfuse": ours, **theirs, "Ratio": ours / min(theirs.values())})
    show(f"Regret after {RUNS} runs", rows)
