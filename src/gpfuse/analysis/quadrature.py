"""Quasi-random nodes in independent replicates, whose scatter measures the error of an average over them."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import stats

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.intervals import Z95

REPLICATES = 8
FEWEST_NODES, MOST_NODES = 2**8, 2**16
# An error estimated from so few replicates follows Student's t, not the normal.
_WIDENING = float(stats.t.ppf(0.975, REPLICATES - 1)) / Z95
_HALF_A_STEP = 2.0**-31


def unit_nodes(count: Any, dimensions: int, rng: np.random.Generator) -> Array:
    """Scrambled Sobol points strictly inside the unit cube, one replicate after another."""
    if not isinstance(count, Integral) or not FEWEST_NODES <= int(count) <= MOST_NODES or count & (count - 1):
        raise InputError(f"nodes must be a power of two from {FEWEST_NODES} to {MOST_NODES:,}, not {count!r}.")
    replicates = [stats.qmc.Sobol(dimensions, seed=rng).random(int(count) // REPLICATES) for _ in range(REPLICATES)]
    return np.vstack(replicates) + _HALF_A_STEP


def by_replicate(values: Array) -> Array:
    """(nodes,) as (nodes in a replicate, replicates)."""
    return values.reshape(REPLICATES, -1).T


def standard_error(estimates: Array) -> Array:
    """Of the pooled estimate, from each replicate's along the last axis; 1.96 of these hold 95%."""
    return _WIDENING * estimates.std(axis=-1, ddof=1) / np.sqrt(REPLICATES)


def normal_scores(count: int, rng: np.random.Generator) -> Array:
    """Standard normal numbers in random order, evenly spread so that their tails are right."""
    return rng.permutation(stats.norm.ppf((np.arange(count) + 0.5) / count))
