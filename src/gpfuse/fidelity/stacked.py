"""The posterior of one more source on top of those below it. It costs Σnₜ³, not (Σnₜ)³."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.fidelity.carried import Carried, Inheritance
from gpfuse.fidelity.memo import memoised
from gpfuse.inference.exact import ExactPosterior, jitter_for
from gpfuse.inference.mixture import Mixture, weighted_members
from gpfuse.inference.model import Data, Model
from gpfuse.inference.posterior import ALL, Posterior, Rows
from gpfuse.kernels.domain import SOURCE, Domain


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
        return max(self.below.width, self.top.width)

    def augment(self, X: Array) -> Array:
        return self.inheritance.augment(X) if self.inheritance else X

    @memoised
    def _routed_moments(self, X: Array) -> Array:
        return self._routed(X, 2, lambda posterior, rows: posterior.moments(rows))

    def _routed(self, X: Array, results: int, ask: Callable[[Posterior, Array], Any]) -> Array:
        is_top, out = X[:, SOURCE] == self.source, np.empty((results, len(X)))
        if is_top.any():
            out[:, is_top] = ask(self.top, self.augment(X[is_top]))
        if not is_top.all():
            out[:, ~is_top] = ask(self.below, X[~is_top])
        return out

    @memoised
    def mean(self, X: Array) -> Array:
        return self._routed(X, 1, lambda posterior, rows: posterior.mean(rows))[0]

    def moments(self, X: Array) -> tuple[Array, Array]:
        mean, variance = self._routed_moments(X)
        return mean, variance

    def noise(self, X: Array) -> Array:
        return self._routed(X, 1, lambda posterior, rows: posterior.noise(rows))[0]

    @memoised
    def covariance(self, A: Array, B: Array) -> Array:
        top_a, top_b = A[:, SOURCE] == self.source, B[:, SOURCE] == self.source
        upper_a, lower_a = self.augment(A[top_a]), A[~top_a]
        upper_b, lower_b = (upper_a, lower_a) if B is A else (self.augment(B[top_b]), B[~top_b])
        out = np.zeros((len(A), len(B)))
        for rows, columns, block in (
            (top_a, top_b, lambda: self.top.covariance(upper_a, upper_b)),
            (~top_a, ~top_b, lambda: self.below.covariance(lower_a, lower_b)),
            (top_a, ~top_b, lambda: self._across(upper_a, lower_b)),
            (~top_a, top_b, lambda: self._across(upper_b, lower_a).T),
        ):
            if rows.any() and columns.any():
                out[np.ix_(rows, columns)] = block()
        return out

    def _across(self, upper: Array, lower: Array) -> Array:
        """The inherited error is all that the top shares with what is below, less what its own data pin down."""
        out = np.zeros((len(upper), len(lower)))
        if self.inheritance is None:
            return out
        shared = self.inheritance.covariance_with(upper, lower)
        at_data = self.inheritance.covariance_with(self.top.data.X, lower) if len(self.top.data) else out[:0]
        for weight, member in weighted_members(self.top):
            assert isinstance(member, ExactPosterior)
            if share := _inherited_share(member):
                out += weight * share * (shared - member.regress(upper, at_data))
        return out

    def condition(self, new: Data) -> "Stacked":
        is_top, result = new.X[:, SOURCE] == self.source, self
        if not is_top.all():
            result = self._rebased(self.below.condition(new.take(~is_top)), self._own_data)
        if is_top.any():
            result = replace(result, top=result.top.condition(Data(result.augment(new.X[is_top]), new.y[is_top])))
        return result

    def _rebased(self, below: Posterior, own: Data) -> "Stacked":
        """The same hyperparameters on top of other lower sources."""
        if self.inheritance is None:
            return replace(self, below=below, top=self.top if len(own) else self.top.prior())
        inheritance = replace(self.inheritance, below=below)
        data = Data(inheritance.augment(own.X), own.y)
        models: dict[Model, Model] = {}
        weights, members = [], []
        for weight, member in weighted_members(self.top):
            assert isinstance(member, ExactPosterior)
            if member.model not in models:
                kernel = member.model.kernel.map_leaves(
                    lambda leaf: replace(leaf, inheritance=inheritance) if isinstance(leaf, Carried) else leaf
                )
                models[member.model] = replace(member.model, kernel=kernel)
            weights.append(weight)
            members.append(ExactPosterior(models[member.model], member.theta, data, jitter_for(len(data))))
        return Stacked(below, self.source, Mixture(tuple(members), np.array(weights)), inheritance)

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


def _inherited_share(member: ExactPosterior) -> float:
    """The root of the carried term's variance, which a link model declares first."""
    return math.exp(0.5 * member.theta[0]) if isinstance(member.model.kernel.leaves()[0], Carried) else 0.0
