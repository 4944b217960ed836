"""Every source of a stack at the same points, and the covariances between sources.

A level's error is its own, and a share of the inherited error e = Σⱼ ρⱼ (fⱼ − mⱼ) of its parents j. So each covariance
follows from those below it. They are remembered, or the cost would grow exponentially with the number of sources.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.exact import Inherited
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels.domain import at_source

if TYPE_CHECKING:
    from gpfuse.fidelity.carried import Inheritance
    from gpfuse.fidelity.stacked import Stacked


class Tower:
    """One that `is_kept` stands at a level's own data. It outlives the others, so it remembers nothing of them."""

    def __init__(self, stack: Posterior, X: Array, is_kept: bool = False) -> None:
        self._levels: dict[int, Stacked] = {}
        level: Any = stack
        while hasattr(level, "below"):
            self._levels[level.source], level = level, level.below
        self.cheapest: Posterior = level
        self.X, self._is_kept = X[:, : level.data.X.shape[1]], is_kept
        # A token and not the tower itself is the key: a cycle would keep large arrays alive.
        self._token, self._known = object(), dict[tuple[Any, ...], Any]()

    def remembered(self, key: tuple[Any, ...], compute: Callable[[], Any], other: "Tower | None" = None) -> Any:
        """Do not change the result."""
        known = other._known if other is not None and self._is_kept else self._known
        if (key := (*key, self._token, other and other._token)) not in known:
            known[key] = compute()
        return known[key]

    def site(self, source: int) -> Any:
        def compute() -> Any:
            X = at_source(self.X, source)
            if not source:
                return self.cheapest.at(X)
            level = self._levels[source]
            if (inheritance := level.inheritance) is None:
                return level.top.at(X)
            X = inheritance.augmented(self, X, level.needs_slopes)
            return level.members.at(X, self.inherited(inheritance, level.tower))

        return self.remembered(("site", source), compute)

    def inherited(self, inheritance: "Inheritance", data: "Tower") -> Inherited:
        with_data = data.error_covariance(inheritance, self) if len(data.X) else np.empty((0, len(self.X)))
        return Inherited(with_data, self.error_variance(inheritance))

    def error_covariance(self, inheritance: "Inheritance", other: "Tower") -> Array:
        def compute() -> Array:
            parts = [weight * self.covariance(j, other, k) for j, k, weight in inheritance.pairs]
            return np.ascontiguousarray(sum(parts[1:], parts[0]))

        return self.remembered(("error", inheritance), compute, other)

    def error_variance(self, inheritance: "Inheritance") -> Array:
        parts = [weight * self._at_each_point(max(j, k), min(j, k)) for j, k, weight in inheritance.pairs]
        return np.maximum(sum(parts[1:], parts[0]), 0.0)

    def covariance(self, source: int, other: "Tower", its_source: int) -> Array:
        """Between this source here and that source there."""
        if source < its_source or (source == its_source and self._is_kept and not other._is_kept):
            return other.covariance(its_source, self, source).T

        def compute() -> Array:
            inheritance = self._levels[source].inheritance if source else None
            if source == its_source:
                shared = [self.error_covariance(inheritance, other)] if inheritance else []
                return self.site(source).covariance(other.site(source), *shared)
            if inheritance is None:
                return np.zeros((len(self.X), len(other.X)))
            through = sum(rho * self.covariance(j, other, its_source) for j, rho in inheritance.weighted_parents)
            share, pinned = self._passed_on(source)
            return share * through - pinned.T @ other._with_data_errors(self._levels[source], its_source)

        return self.remembered(("covariance", source, its_source), compute, other)

    def _at_each_point(self, source: int, lower: int) -> Array:
        """The diagonal of `covariance` with itself."""

        def compute() -> Array:
            if source == lower:
                return self.site(source).moments[1]
            if (inheritance := (level := self._levels[source]).inheritance) is None:
                return np.zeros(len(self.X))
            parents = inheritance.weighted_parents
            through = sum(rho * self._at_each_point(max(j, lower), min(j, lower)) for j, rho in parents)
            share, pinned = self._passed_on(source)
            return share * through - np.einsum("ij,ij->j", pinned, self._with_data_errors(level, lower))

        return self.remembered(("diagonal", source, lower), compute)

    def _passed_on(self, source: int) -> tuple[float, Array]:
        """The level's error is share·e, less the weights times e at its own data, which pin it down."""

        def compute() -> tuple[float, Array]:
            level, sites = self._levels[source], self.site(source).sites
            pinned = np.zeros((len(level.top.data), len(self.X)))
            for share, site in zip(level.inherited_shares, sites, strict=True):
                pinned += share * site.data_weights()
            return sum(level.inherited_shares), pinned

        return self.remembered(("passed on", source), compute)

    def _with_data_errors(self, level: "Stacked", lower: int) -> Array:
        """Between the error that a level inherits at its own data, and a lower source here."""
        assert level.inheritance is not None
        total = np.zeros((len(level.top.data), len(self.X)))
        for parent, rho in level.inheritance.weighted_parents if len(total) else ():
            total += rho * level.tower.covariance(parent, self, lower)
        return total
