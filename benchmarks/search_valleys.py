"""COCO's 24 BBOB functions (Hansen et al. 2009), many of them rotated, curved or badly scaled, beside the peers."""

import ioh
import numpy as np

import gpfuse as gf
from benchmarks import functions
from benchmarks import search_peers as peers
from benchmarks.harness import geometric_mean, latin, remembered, show
from benchmarks.race import wanted

RUNS_PER_INPUT = 20
FUNCTIONS, VALLEYS = range(1, 25), range(6, 15)
# By the number of inputs. The search was designed on instances below 10.
INSTANCES = {2: range(11, 16), 5: range(11, 14), 10: range(11, 13)}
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
