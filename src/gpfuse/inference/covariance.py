"""A model's prior covariance at one θ, for any solver to use."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.model import Model
from gpfuse.kernels.builder import Tabulated
from gpfuse.numerics import covariance as loops
from gpfuse.numerics.features import map_features
from gpfuse.numerics.layout import DOT, NONE, TABLE, only_terms
from gpfuse.numerics.likelihood import noise_variances
from gpfuse.numerics.prediction import add_weighted_slopes

_DIFFERENCE_STEP = 1e-5
_DIAGONAL_BLOCK = 64
NO_TABLES, NO_MATRIX = np.empty((0, 0, 0)), np.empty((0, 0))


def slot_count(tables: Sequence[Tabulated]) -> int:
    return tables[-1].slot + 1 + tables[-1].count if tables else 0


def tabulate(tables: Sequence[Tabulated], theta: Array, A: Array, B: Array, inherited: Array | None = None) -> Array:
    """The values of the factors that Python computes, with room for their derivatives.

    A caller that has the values of the inherited table passes them.
    """
    if not tables:
        return NO_TABLES
    if inherited is not None and len(tables) == 1 and tables[0].is_inherited:
        return inherited[None]
    out = np.empty((slot_count(tables), len(A), len(B)))
    for table in tables:
        is_given = inherited is not None and table.is_inherited
        out[table.slot] = inherited if is_given else table.function(A, B, table.own(theta))
    return out


def add_table_derivatives(tables: Sequence[Tabulated], theta: Array, X: Array, out: Array) -> None:
    for table in tables:
        own = table.own(theta)
        for offset, step in enumerate(np.eye(table.count) * _DIFFERENCE_STEP, start=1):
            change = table.function(X, X, own + step) - table.function(X, X, own - step)
            np.divide(change, 2 * _DIFFERENCE_STEP, out=out[table.slot + offset])


def _blocks(X: Array) -> list[Array]:
    return np.split(X, range(_DIAGONAL_BLOCK, len(X), _DIAGONAL_BLOCK))


class Covariance:
    """Of the function, of the noise that is correlated between rows, or of both. Terms that θ turns off are gone."""

    def __init__(self, model: Model, theta: Array, of: Literal["function", "noise", "both"] = "function") -> None:
        self.model, self.theta, blueprint = model, theta, model.blueprint
        terms, values = blueprint.layout.terms.tolist(), theta.tolist()
        wanted = range(
            blueprint.signal_terms * (of == "noise"), blueprint.signal_terms if of == "function" else len(terms)
        )
        is_off = [value == -math.inf for value in values]
        live = [at for at in wanted if not any(each != NONE and is_off[each] for each in terms[at][2:])]
        self.layout = only_terms(blueprint.layout, live)
        slots = {first for kind, first, _, _ in self.layout.factors.tolist() if kind == TABLE}
        self.tables = [table for table in blueprint.tables if table.slot in slots]

    def features(self, X: Array) -> Array:
        return map_features(self.layout, self.theta, X)

    def matrix(
        self, A: Array, B: Array, left: Array = NO_MATRIX, right: Array = NO_MATRIX, inherited: Array | None = None
    ) -> Array:
        """k(A, B), less leftᵀ right."""
        out, tables = np.empty((len(A), len(B))), tabulate(self.tables, self.theta, A, B, inherited)
        loops.covariance(self.layout, self.theta, A, B, tables, left, right, A is B and left is right, out)
        return out

    def table_diagonals(self, X: Array, inherited: Array | None = None) -> Array:
        if not self.tables:
            return NO_MATRIX
        out = np.empty((slot_count(self.tables), len(X)))
        for table in self.tables:
            if table.diagonal is not None:
                out[table.slot] = table.diagonal(X) if inherited is None else inherited
            else:
                own = table.own(self.theta)
                out[table.slot] = np.concatenate([np.diag(table.function(rows, rows, own)) for rows in _blocks(X)])
        return out

    def diagonal(self, X: Array) -> Array:
        return loops.variances(self.layout, self.theta, X, self.table_diagonals(X))

    def slopes(self, X: Array, seen: Array, alpha: Array, weights: Array | None = None) -> Array:
        """Σᵢ αᵢ ∂k(xᵢ, x)/∂x, shaped like X; and below it the same with `weights`, which are (data, points)."""
        out = np.zeros((1 if weights is None else 2, X.shape[1], len(X)))
        add_weighted_slopes(
            self.layout, self.theta, X, seen, alpha[:, None], NO_MATRIX if weights is None else weights, out
        )
        return out.transpose(0, 2, 1)

    def diagonal_slopes(self, X: Array) -> Array | float:
        """∂k(x, x)/∂x, shaped like X."""
        if DOT not in self.layout.factors[:, 0]:
            return 0.0
        parts = [self.slopes(rows, self.features(rows), np.zeros(len(rows)), np.eye(len(rows))) for rows in _blocks(X)]
        return 2 * np.vstack([part[1] for part in parts])

    def independent_noise(self, X: Array) -> Array:
        return noise_variances(self.theta, self.model.noise_table(X))

    def noise(self, X: Array) -> Array:
        """The variance that a measurement adds to the function's."""
        noise = self.independent_noise(X)
        if self.model.has_correlated_noise:
            noise += Covariance(self.model, self.theta, "noise").diagonal(X)
        return noise
