"""A model's prior covariance at one θ, for any solver to use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.model import Model
from gpfuse.kernels.builder import Tabulated
from gpfuse.numerics import covariance as loops
from gpfuse.numerics.features import map_features
from gpfuse.numerics.layout import DOT, Layout
from gpfuse.numerics.likelihood import noise_variances

_DIFFERENCE_STEP = 1e-5
_DIAGONAL_BLOCK = 64
EMPTY = np.empty((0, 0, 0))


def slot_count(tables: Sequence[Tabulated]) -> int:
    return sum(1 + table.count for table in tables)


def tabulate(tables: Sequence[Tabulated], theta: Array, A: Array, B: Array) -> Array:
    """The values of the factors that Python computes, with room for their derivatives."""
    if not tables:
        return EMPTY
    out = np.empty((slot_count(tables), len(A), len(B)))
    for table in tables:
        out[table.slot] = table.function(A, B, theta[table.first : table.first + table.count])
    return out


def add_table_derivatives(tables: Sequence[Tabulated], theta: Array, X: Array, out: Array) -> None:
    for table in tables:
        own = theta[table.first : table.first + table.count]
        for offset, step in enumerate(np.eye(table.count) * _DIFFERENCE_STEP, start=1):
            change = table.function(X, X, own + step) - table.function(X, X, own - step)
            np.divide(change, 2 * _DIFFERENCE_STEP, out=out[table.slot + offset])


@dataclass(frozen=True, eq=False)
class Covariance:
    """Of the function, or with `noisy` also of the noise that is correlated between rows."""

    model: Model
    theta: Array
    noisy: bool = False

    @cached_property
    def layout(self) -> Layout:
        blueprint = self.model.blueprint
        terms = blueprint.layout.terms
        return blueprint.layout._replace(terms=terms if self.noisy else terms[: blueprint.signal_terms])

    @property
    def tables(self) -> list[Tabulated]:
        blueprint = self.model.blueprint
        return blueprint.tables if self.noisy else blueprint.tables[: blueprint.signal_tables]

    @cached_property
    def _is_stationary(self) -> bool:
        return not self.tables and DOT not in self.layout.factors[:, 0]

    def features(self, X: Array) -> Array:
        return map_features(self.layout, self.theta, X)

    def matrix(self, A: Array, B: Array, features_of_B: Array | None = None) -> Array:
        out = np.empty((len(A), len(B)))
        right = self.features(B) if features_of_B is None else features_of_B
        tables = tabulate(self.tables, self.theta, A, B)
        loops.covariance(self.layout, self.theta, self.features(A), right, tables, out)
        return out

    def diagonal(self, X: Array) -> Array:
        out, diagonals = np.empty(len(X)), np.empty((slot_count(self.tables), len(X)))
        for table in self.tables:
            diagonals[table.slot] = self._table_diagonal(table, X)
        features = EMPTY if self._is_stationary else self.features(X)
        loops.variances(self.layout, self.theta, features, diagonals, out)
        return out

    def _table_diagonal(self, table: Tabulated, X: Array) -> Array:
        if table.diagonal is not None:
            return table.diagonal(X)
        own = self.theta[table.first : table.first + table.count]
        blocks = np.split(X, range(_DIAGONAL_BLOCK, len(X), _DIAGONAL_BLOCK))
        return np.concatenate([np.diag(table.function(block, block, own)) for block in blocks])

    def slopes(self, A: Array, features_of_B: Array) -> Array:
        """∂k(a, b)/∂a, as (columns of X, rows of A, rows of B). Not for kernels with tables."""
        out = np.zeros((A.shape[1], len(A), features_of_B.shape[2]))
        loops.add_input_slopes(self.layout, self.theta, self.features(A), features_of_B, out)
        return out

    def diagonal_slopes(self, X: Array) -> Array:
        """∂k(x, x)/∂x, as (rows, columns of X)."""
        if self._is_stationary:
            return np.zeros(X.shape)
        blocks = np.split(X, range(_DIAGONAL_BLOCK, len(X), _DIAGONAL_BLOCK))
        return 2 * np.vstack([np.einsum("cii->ic", self.slopes(block, self.features(block))) for block in blocks])

    def independent_noise(self, X: Array) -> Array:
        return noise_variances(self.theta, self.model.noise_table(X))

    def noise(self, X: Array) -> Array:
        """The variance that a measurement adds to the function's."""
        noise = self.independent_noise(X)
        blueprint = self.model.blueprint
        if len(blueprint.layout.terms) > blueprint.signal_terms:
            noise += Covariance(self.model, self.theta, noisy=True).diagonal(X) - self.diagonal(X)
        return noise
