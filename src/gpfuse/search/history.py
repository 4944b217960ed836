"""A search's runs as arrays, and the outcome of a proposal."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.data import Dataset, Points
from gpfuse.data.dataset import Rows

# As a multiple of what the target has cost. Cheap runs may not crowd it out, as it alone can show that they mislead.
_MOST_CHEAP_SPENDING = 2.0


@dataclass(frozen=True)
class History:
    """Every array but `costs` has one entry for each run, pending and failed ones included."""

    X: Array
    """On the unit cube."""
    source: Indices
    """Numbered from the cheapest, with the target last."""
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
    others: tuple["History", ...] = field(default=(), kw_only=True)
    """The same runs under each further objective."""

    def __len__(self) -> int:
        return len(self.X)

    @property
    def target(self) -> int:
        return len(self.costs) - 1

    @cached_property
    def done(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @cached_property
    def feasible(self) -> np.ndarray:
        return self.done & self.inside & (self.margins >= 0).all(axis=1)

    @property
    def may_spend_on_cheap_runs(self) -> bool:
        spent = self.costs * np.bincount(self.source, minlength=len(self.costs))
        return bool(spent[:-1].sum() < _MOST_CHEAP_SPENDING * spent[-1])

    def of(self, source: int) -> np.ndarray:
        return self.source == source

    def take(self, rows: Rows) -> "History":
        names = [each.name for each in fields(self) if each.name not in ("costs", "others")]
        by_run = {name: getattr(self, name)[rows] for name in names}
        return replace(self, **by_run, others=tuple(each.take(rows) for each in self.others))

    @property
    def by_objective(self) -> tuple["History", ...]:
        return (self, *self.others)

    @cached_property
    def objectives(self) -> Array:
        """(runs, objectives); all are to be minimised."""
        return np.column_stack([each.values for each in self.by_objective])

    def points(self, rows: Rows) -> Points:
        return Points(self.X[rows], self.source[rows])

    def alone(self, source: int) -> "History":
        """This source's runs, as if it were the target and there were no other."""
        own = self.take(self.of(source))
        return replace(own, source=np.zeros_like(own.source), costs=self.costs[source : source + 1])

    def dataset(self, quantity: int) -> Dataset:
        """The finished runs. Quantity 0 is the objective; the others are the constraints, which hold below zero."""
        done = self.done
        y = -self.margins[done, quantity - 1] if quantity else self.values[done]
        variances = self.variances[done, quantity]
        known = variances[~np.isnan(variances)]
        # Noise that is the same everywhere is the noise model's; see `noise`.
        varying = variances if len(known) and np.ptp(known) else None
        return Dataset(self.X[done], self.source[done], varying, y=y)

    def noise(self, quantity: int) -> float | None:
        """The standard deviation of a new run's noise, or None if it is to be learned."""
        variances = self.variances[self.done, quantity]
        known = variances[~np.isnan(variances)]
        return float(np.median(known)) ** 0.5 if len(known) else None


class Proposal(NamedTuple):
    point: Array
    source: int
    gain: float = np.inf
    """The expected improvement, over the spread of the values."""
