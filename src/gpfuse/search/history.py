"""A search's runs as arrays, and the outcome of a proposal."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array
from gpfuse.kernels.domain import KNOWN_VARIANCE, SOURCE

_MOST_CHEAP_SPENDING = 2.0


@dataclass(frozen=True)
class History:
    """Sources are numbered from the cheapest, with the target last."""

    X: Array
    values: Array
    """Of the objective, to be minimised; NaN where the run is pending or has failed."""
    margins: Array
    """(runs, constraints); at least zero where the constraint holds."""
    variances: Array
    """(runs, 1 + constraints); the known noise of the objective and of each margin, or NaN where it is learned."""
    failed: np.ndarray
    inside: np.ndarray
    """Whether the run lies in the space. The others inform the models, but are never the answer."""
    costs: Array
    """Of one run on each source."""

    @property
    def target(self) -> int:
        return len(self.costs) - 1

    @property
    def done(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @property
    def feasible(self) -> np.ndarray:
        return self.done & self.inside & (self.margins >= 0).all(axis=1)

    @property
    def may_spend_on_cheap_runs(self) -> bool:
        """They may not crowd out the target, which alone can show that they mislead."""
        spent = self.costs * np.bincount(self.X[:, SOURCE].astype(int), minlength=len(self.costs))
        return bool(spent[:-1].sum() < _MOST_CHEAP_SPENDING * spent[-1])

    def of(self, source: int) -> np.ndarray:
        return self.X[:, SOURCE] == source

    def take(self, rows: np.ndarray) -> "History":
        by_run = self.X, self.values, self.margins, self.variances, self.failed, self.inside
        X, values, margins, variances, failed, inside = (each[rows] for each in by_run)
        return History(X, values, margins, variances, failed, inside, self.costs)

    def with_noise(self, column: int) -> tuple[Array, float | None]:
        """X with each run's known variance of one quantity; and a new run's noise, or None if it is learned."""
        X, variances = self.X.copy(), self.variances[:, column]
        known = variances[self.done & ~np.isnan(variances)]
        if not len(known):
            return X, None
        if np.ptp(known):
            X[:, KNOWN_VARIANCE] = variances
        return X, float(np.median(known)) ** 0.5


class Proposal(NamedTuple):
    point: Array
    source: int
    gain: float = np.inf
    """The expected improvement, over the spread of the values."""
