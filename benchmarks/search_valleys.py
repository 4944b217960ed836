"""COCO's 24 BBOB functions (Hansen et al. 2009), many of them rotated, curved or badly scaled, beside the peers."""

import ioh
import numpy as np

import gpfuse as gf
from benchmarks import functions
from benchmarks import search_peers as peers
from benchmarks.harness import geometric_mean, latin, remembered, show
from benchmarks.race import wanted
from benchmarks.search import SEEDS, least_found

RUNS_PER_INPUT = 20
FUNCTIONS, VALLEYS = range(1, 25), range(6, 15)
# By the number of inputs. The search was designed on instances below 10.
INSTANCES = {2: range(11, 16), 5: range(11, 12), 10: range(11, 12)}
PEERS = {"egobox": peers.egobox, "COBYQA": peers.cobyqa, "lq-CMA-ES": peers.lq_cma}
# BBOB counts a function as solved at this regret.
SOLVED = 1e-8


def bbob(number, inputs, instance):
    """Its regret, of rows on the unit cube."""
    problem = ioh.get_problem(number, instance, inputs)
    return lambda X: np.array([problem(row) for row in 10 * X - 5]) - problem.optimum.y


def our_regret(function, inputs, runs, seed):
    return gf.minimize(lambda x: function(x[None])[0], [(0, 1)] * inputs, runs, seed).fun


def _regret(peer, function, inputs, runs, seed):
    """The first design has the size of egobox's own."""
    return PEERS[peer](function, latin(max(inputs + 1, 5), inputs, np.random.default_rng(seed)), runs, seed).min()


@remembered
def peer_regret(peer, number, inputs, instance):
    return _regret(peer, bbob(number, inputs, instance), inputs, RUNS_PER_INPUT * inputs, 100 * instance + number)


def _mean(regrets):
    return geometric_mean(np.maximum(regrets, SOLVED))


def compared(number, inputs, names=PEERS):
    instances, runs = INSTANCES[inputs], RUNS_PER_INPUT * inputs
    ours = _mean([our_regret(bbob(number, inputs, each), inputs, runs, 100 * each + number) for each in instances])
    theirs = {peer: _mean([peer_regret(peer, number, inputs, each) for each in instances]) for peer in names}
    return {"Function": number, "gpfuse": ours, **theirs, "Ratio": ours / min(theirs.values())}


def _bent_rosenbrock(X):
    """It has the same least point, but is no polynomial."""
    return functions.rosenbrock(X + 0.04 * np.sin(5 * (np.roll(X, 1, axis=1) - 0.75)))


def rosenbrocks():
    rows, designs = [], [peers.first_design(3, seed) for seed in SEEDS]
    for name, function in (("Rosenbrock", functions.rosenbrock), ("The same, bent by sines", _bent_rosenbrock)):
        ours = _mean([least_found(function, X, 50, seed) for seed, X in enumerate(designs)])
        theirs = _mean([peers.egobox(function, X, 50, seed).min() for seed, X in enumerate(designs)])
        rows.append({"Problem": name, "gpfuse": ours, "egobox": theirs, "Ratio": ours / theirs})
    show("Regret in 3 inputs after 50 runs, geometric mean of ten seeds", rows)


def run(data):
    summary = []
    for inputs in INSTANCES:
        if not wanted(f"{inputs} inputs"):
            continue
        rows = [compared(number, inputs) for number in FUNCTIONS]
        show(f"Regret in {inputs} inputs, geometric mean over the instances {list(INSTANCES[inputs])}", rows)
        ratios = {row["Function"]: row["Ratio"] for row in rows}
        summary.append(
            {
                "Inputs": inputs,
                "All 24": geometric_mean(list(ratios.values())),
                "f6 to f14": geometric_mean([ratios[number] for number in VALLEYS]),
                "Median": float(np.median(list(ratios.values()))),
            }
        )
    show("Regret over the best peer's for each function", summary)
    if wanted("Rosenbrock"):
        rosenbrocks()
