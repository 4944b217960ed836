"""What to take of an output over the uncertain inputs."""

from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpfuse.analysis.quadrature import REPLICATES
from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators.options import one_of

NAMES = ("mean", "variance", "std", "quantile", "exceedance")
# An event that no node meets then has an interval up to 3 / nodes: the rule of three.
LEAST_ERROR_IN_NODES = 1.5


class Statistic(NamedTuple):
    of: Callable[[Array], Array]
    """From values at (nodes, cases) to one number for each case."""
    is_linear: bool = False
    bounds: tuple[float, float] = (-np.inf, np.inf)
    resolution: float = 0.0
    """The least quadrature error, where replicates can agree by chance."""


def _average_of(g: Callable[[Array], Any]) -> Callable[[Array], Array]:
    def average(values: Array) -> Array:
        mapped = np.asarray(g(values.flatten()), dtype=float)
        if mapped.shape != (values.size,):
            raise InputError("A function given as the statistic must return one number for each value in its array.")
        if not np.isfinite(mapped).all():
            bad = values.ravel()[~np.isfinite(mapped)][0]
            raise InputError(f"The statistic's function is not finite at {bad:.4g}, which the model thinks possible.")
        return mapped.reshape(values.shape).mean(axis=0)

    return average


def _quantile(values: Array, level: float) -> Array:
    """Hazen's, whose positions are the midpoints of equal strata. One partition is far faster than np.quantile's."""
    position = min(max(level * len(values) - 0.5, 0.0), len(values) - 1.0)
    below = min(int(position), len(values) - 2)
    parted = np.partition(values, below, axis=0)
    return parted[below] + (position - below) * (parted[below + 1 :].min(axis=0) - parted[below])


def statistic_for(statistic: Any, level: Any, limit: Any, nodes: int) -> Statistic:
    name = None if callable(statistic) else one_of("statistic", statistic, NAMES)
    for option, value, owner in (("level", level, "quantile"), ("limit", limit, "exceedance")):
        if name == owner and not (isinstance(value, Real) and np.isfinite(float(value))):
            raise InputError(f"The statistic {owner} needs a number as its {option}.")
        if name != owner and value is not None:
            raise InputError(f"A {option} goes only with the statistic {owner}.")
    if name == "quantile":
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, not {level}.")
        if min(level, 1 - level) * nodes < REPLICATES:
            needed = REPLICATES / min(level, 1 - level)
            raise InputError(f"The quantile at {level} needs at least {needed:,.0f} nodes, not {nodes:,}.")
        return Statistic(lambda values: _quantile(values, level))
    if name == "exceedance":
        return Statistic(
            lambda values: (values > limit).mean(axis=0), bounds=(0.0, 1.0), resolution=LEAST_ERROR_IN_NODES / nodes
        )
    if name in ("variance", "std"):
        spread = np.var if name == "variance" else np.std
        return Statistic(lambda values: spread(values, axis=0), bounds=(0.0, np.inf))
    if name == "mean":
        return Statistic(lambda values: values.mean(axis=0), is_linear=True)
    return Statistic(_average_of(statistic))
