"""The posterior of one more source on top of those below it. It costs Σnₜ³, not (Σnₜ)³."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpfuse.arrays import Array
from gpfuse.fidelity.carried import Carried, Inheritance
from gpfuse.fidelity.tower import Tower
from gpfuse.inference.mixture import Mixture, as_mixture
from gpfuse.inference.model import Data, Model
from gpfuse.inference.posterior import ALL, Posterior, Rows, Site
from gpfuse.kernels.domain import SOURCE, Domain


class StackedSite(Site):
    """A tower for the rows of each source."""

    def __init__(self, stack: "Stacked", X: Array) -> None:
        self.moments, self._groups, sources = np.empty((2, len(X))), [], X[:, SOURCE]
        for source in set(sources.tolist()):
            rows = np.flatnonzero(sources == source)
            tower = Tower(stack, X[rows])
            self.moments[:, rows] = tower.site(int(source)).moments
            self._groups.append((rows, tower, int(source)))

    def covariance(self, other: "StackedSite") -> Array:
        out = np.empty((self.moments.shape[1], other.moments.shape[1]))
        for rows, tower, source in self._groups:
            for columns, its_tower, its_source in other._groups:
                out[np.ix_(rows, columns)] = tower.covariance(source, its_tower, its_source)
        return out


@dataclass(frozen=True, eq=False)
class Stacked(Posterior):
    """Rows of `source` go to `top`, with the parents' means as more inputs; all other rows go `below`."""

    below: Posterior
    source: int
    top: Posterior
    inheritance: Inheritance | None

    @property
    def _own_data(self) -> Data:
        return Data(self.top.data.X[:, : self.below.data.X.shape[1]], self.top.data.y)

    @cached_property
    def data(self) -> Data:  # type: ignore[override]
        return self.below.data.plus(self._own_data)

    @property
    def domain(self) -> Domain:
        return self.below.domain

    @property
    def width(self) -> int:
        return self.below.width + self.top.width

    @property
    def suits_threads(self) -> bool:
        return self.below.suits_threads and self.top.suits_threads

    @cached_property
    def tower(self) -> Tower:
        """The sources below, at this one's own data."""
        return Tower(self.below, self._own_data.X, is_kept=True)

    @cached_property
    def members(self) -> Mixture:
        return as_mixture(self.top)

    @cached_property
    def needs_slopes(self) -> bool:
        used = {column for member in self.members.predicting[0] for column in member.kernel.layout.features[:, 1]}
        return self.inheritance is not None and not used.isdisjoint(self.inheritance.slope_columns)

    @cached_property
    def inherited_shares(self) -> list[float]:
        """Each member's weight times the root of the carried term's variance, which a link model declares first."""
        return [
            weight * math.exp(0.5 * member.theta[0]) if isinstance(member.model.kernel.leaves()[0], Carried) else 0.0
            for member, weight in zip(*self.members.predicting, strict=True)
        ]

    def at(self, X: Array) -> StackedSite:
        return StackedSite(self, X)

    def moments(self, X: Array, with_variance: bool = True) -> Array:
        is_below = X[:, SOURCE].max() < self.source
        return self.below.moments(X, with_variance) if is_below else super().moments(X, with_variance)

    def noise(self, X: Array) -> Array:
        is_top, out = X[:, SOURCE] == self.source, np.empty(len(X))
        if is_top.any():
            out[is_top] = self.top.noise(self.inheritance.padded(X[is_top]) if self.inheritance else X[is_top])
        if not is_top.all():
            out[~is_top] = self.below.noise(X[~is_top])
        return out

    def condition(self, new: Data) -> "Stacked":
        is_top, result = new.X[:, SOURCE] == self.source, self
        if not is_top.all():
            result = self._rebased(self.below.condition(new.take(~is_top)), self._own_data)
        if is_top.any():
            X = result.inheritance.augment(new.X[is_top]) if result.inheritance else new.X[is_top]
            result = replace(result, top=result.top.condition(Data(X, new.y[is_top])))
        return result

    def _rebased(self, below: Posterior, own: Data) -> "Stacked":
        """The same hyperparameters on top of other lower sources."""
        if self.inheritance is None:
            return replace(self, below=below, top=self.top if len(own) else self.top.prior())
        inheritance = replace(self.inheritance, below=below)
        data = Data(inheritance.augment(own.X), own.y)
        models: dict[Model, Model] = {}
        for model in {member.model for member in self.members.members}:
            kernel = model.kernel.map_leaves(
                lambda leaf: replace(leaf, inheritance=inheritance) if isinstance(leaf, Carried) else leaf
            )
            models[model] = replace(model, kernel=kernel)
        members = tuple(replace(member.on(data), model=models[member.model]) for member in self.members.members)
        return Stacked(below, self.source, replace(self.members, members=members), inheritance)

    def leave_one_out(self, rows: Rows = ALL) -> tuple[Array, Array]:
        rows, first = np.arange(len(self.data))[rows], len(self.below.data)
        is_top, out = rows >= first, np.empty((2, len(rows)))
        if is_top.any():
            out[:, is_top] = self.top.leave_one_out(rows[is_top] - first)
        if not is_top.all():
            out[:, ~is_top] = self.below.leave_one_out(rows[~is_top])
        return out[0], out[1]

    def prior(self) -> "Stacked":
        return self._rebased(self.below.prior(), self._own_data.take(np.arange(0)))
