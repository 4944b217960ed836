"""A model as the compiled loops take it, and its covariance at one θ.

A `CompiledModel` is plain data, with no priors and no kernel objects. With θ it holds every number on which the
prior covariance depends, so it is all that a posterior keeps of a model, and all that a file needs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Domain, Points
from gpfuse.numerics import covariance as loops
from gpfuse.numerics.features import map_features
from gpfuse.numerics.layout import DOT, NONE, TABLE, Layout, only_terms
from gpfuse.numerics.likelihood import FIRST_BASIS, KNOWN, LEARNED, noise_variances
from gpfuse.numerics.prediction import add_weighted_gradients

NO_TABLES, NO_MATRIX = np.empty((0, 0, 0)), np.empty((0, 0))
# In θ. Central differences over this step are right to about ten digits.
_DIFFERENCE_STEP = 1e-5
# Where only a diagonal is wanted, square blocks of this size waste little and call Python seldom.
_DIAGONAL_BLOCK = 64


def _diagonal_blocks(points: Points) -> list[Points]:
    return [points.take(slice(start, start + _DIAGONAL_BLOCK)) for start in range(0, len(points), _DIAGONAL_BLOCK)]


class PythonFactor(ABC):
    """A factor of a kernel that the compiled loops cannot compute, so Python fills a table with its values."""

    calls_user_code = False

    @abstractmethod
    def matrix(self, A: Points, B: Points, theta: Array) -> Array:
        """Its values between two sets of points, given its own entries of θ."""

    def diagonal(self, points: Points, theta: Array) -> Array:
        return np.concatenate([np.diag(self.matrix(block, block, theta)) for block in _diagonal_blocks(points)])


class PropagatedCovariance(PythonFactor):
    """The uncertainty of the cheaper sources that a source is linked to. The points bring it with them."""

    def matrix(self, A: Points, B: Points, theta: Array) -> Array:
        assert A.parents is not None
        return A.parents.covariance(B.parents)

    def diagonal(self, points: Points, theta: Array) -> Array:
        assert points.parents is not None
        return points.parents.variance()


class Table(NamedTuple):
    """Where a Python factor's parameters lie in θ, and where its values and their derivatives go."""

    factor: PythonFactor
    first: int
    parameter_count: int
    slot: int

    def own(self, theta: Array) -> Array:
        return theta[self.first : self.first + self.parameter_count]


def slot_count(tables: Sequence[Table]) -> int:
    return tables[-1].slot + 1 + tables[-1].parameter_count if tables else 0


def tabulate(tables: Sequence[Table], theta: Array, A: Points, B: Points) -> Array:
    """(slots, A, B): the values of the Python factors, with room for their derivatives."""
    if not tables:
        return NO_TABLES
    if slot_count(tables) == 1:  # no copy is needed
        return tables[0].factor.matrix(A, B, theta[:0])[None]
    out = np.empty((slot_count(tables), len(A), len(B)))
    for table in tables:
        out[table.slot] = table.factor.matrix(A, B, table.own(theta))
    return out


def add_table_derivatives(tables: Sequence[Table], theta: Array, points: Points, out: Array) -> None:
    """Fill the slots that `tabulate` left, by central differences."""
    for table in tables:
        own = table.own(theta)
        for offset, step in enumerate(np.eye(table.parameter_count) * _DIFFERENCE_STEP, start=1):
            change = table.factor.matrix(points, points, own + step) - table.factor.matrix(points, points, own - step)
            np.divide(change, 2 * _DIFFERENCE_STEP, out=out[table.slot + offset])


class NoiseBasis(NamedTuple):
    """One function in the sum that gives the logarithm of a learned noise variance."""

    kind: Literal["constant", "indicator", "cosine"]
    column: int = 0
    low: float = 0.0
    span: float = 1.0
    harmonic: int = 1

    def values(self, X: Array) -> Array | float:
        if self.kind == "constant":
            return 1.0
        if self.kind == "indicator":
            return X[:, self.column]
        position = np.clip((X[:, self.column] - self.low) / self.span, 0, 1)
        return np.cos(np.pi * self.harmonic * position) / self.harmonic


class NoiseTerm(NamedTuple):
    """Independent noise: a known variance, plus exp(Σ wₖ basisₖ(x)) if there is a basis."""

    known_variance: float = 0.0
    basis: tuple[NoiseBasis, ...] = ()
    source: int | None = None
    """The only source that has it; None for all."""


class LinkPart(NamedTuple):
    """One part of a link between sources, and the position in θ of the variance that switches it."""

    name: str
    parent: int | None
    position: int


class Named(Protocol):
    @property
    def name(self) -> str: ...


@dataclass(frozen=True, eq=False)
class CompiledModel:
    domain: Domain
    parameters: Sequence[Named]
    """The entries of θ. The weights of the noise's basis come last, in its order."""
    layout: Layout
    """Of the measurements: the function's terms, then those of correlated noise."""
    signal_terms: int
    tables: Sequence[Table]
    noise: Sequence[NoiseTerm]
    uses_source: bool
    link_parts: Sequence[LinkPart]

    @property
    def has_correlated_noise(self) -> bool:
        return len(self.layout.terms) > self.signal_terms

    @property
    def is_thread_safe(self) -> bool:
        """A user's function may not be."""
        return not any(table.factor.calls_user_code for table in self.tables)

    def pack(self, points: Points) -> Array:
        """The one array that compiled code reads: the features, then the source if the kernel depends on it."""
        if self.uses_source:
            return np.concatenate([points.features, points.source[:, None]], axis=1)
        return points.features

    def noise_table(self, points: Points) -> Array:
        """The independent noise at each point, in the rows that `numerics.likelihood` describes."""
        table = np.zeros((FIRST_BASIS + sum(len(term.basis) for term in self.noise), len(points)))
        row = FIRST_BASIS
        for term in self.noise:
            own = slice(None) if term.source is None else points.source == term.source
            table[KNOWN, own], table[LEARNED, own] = term.known_variance, bool(term.basis)
            for function in term.basis:
                table[row, own] = function.values(points.X[own])
                row += 1
        if points.known_variance is not None:  # a row's own variance replaces the model's
            given = ~np.isnan(points.known_variance)
            table[KNOWN, given], table[LEARNED, given] = points.known_variance[given], 0.0
        return table


class Covariance:
    """The prior covariance at one θ: of the function, of the noise that is correlated between rows, or of both.

    Terms that θ switches off are left out.
    """

    def __init__(self, model: CompiledModel, theta: Array, of: Literal["function", "noise", "both"] = "function"):
        self.model, self.theta = model, theta
        terms = model.layout.terms.tolist()
        first = model.signal_terms if of == "noise" else 0
        end = model.signal_terms if of == "function" else len(terms)
        switched_off = {at for at, value in enumerate(theta.tolist()) if value == -math.inf}
        self.layout = only_terms(
            model.layout, [at for at in range(first, end) if switched_off.isdisjoint(terms[at][2:])]
        )
        slots = {slot for kind, slot, _, _ in self.layout.factors.tolist() if kind == TABLE}
        self.tables = [table for table in model.tables if table.slot in slots]

    def features(self, points: Points) -> Array:
        """The mapped features that `numerics.prediction` takes, for points that are used many times."""
        return map_features(self.layout, self.theta, self.model.pack(points))

    def matrix(self, A: Points, B: Points, left: Array = NO_MATRIX, right: Array = NO_MATRIX) -> Array:
        """k(A, B), less leftᵀ right."""
        out, tables = np.empty((len(A), len(B))), tabulate(self.tables, self.theta, A, B)
        is_symmetric, pack = A is B and left is right, self.model.pack
        loops.covariance(self.layout, self.theta, pack(A), pack(B), tables, left, right, is_symmetric, out)
        return out

    def table_diagonals(self, points: Points) -> Array:
        if not self.tables:
            return NO_MATRIX
        out = np.empty((slot_count(self.tables), len(points)))
        for table in self.tables:
            out[table.slot] = table.factor.diagonal(points, table.own(self.theta))
        return out

    def diagonal(self, points: Points) -> Array:
        """k(x, x) at each point."""
        return loops.variances(self.layout, self.theta, self.model.pack(points), self.table_diagonals(points))

    def gradients(self, points: Points, seen: Array, alpha: Array, weights: Array | None = None) -> Array:
        """Σᵢ αᵢ ∂k(xᵢ, x)/∂x, shaped like X; and below it the same with `weights`, which are (data, points).

        `seen` holds the `features` of the xᵢ.
        """
        packed = self.model.pack(points)
        out = np.zeros((1 if weights is None else 2, packed.shape[1], len(points)))
        weights = NO_MATRIX if weights is None else weights
        add_weighted_gradients(self.layout, self.theta, packed, seen, alpha[:, None], weights, out)
        return out[:, : points.X.shape[1]].transpose(0, 2, 1)

    def diagonal_gradients(self, points: Points) -> Array | float:
        """∂k(x, x)/∂x, shaped like X. It is zero for stationary kernels."""
        if DOT not in self.layout.factors[:, 0]:
            return 0.0
        halves = [
            self.gradients(block, self.features(block), np.zeros(len(block)), np.eye(len(block)))[1]
            for block in _diagonal_blocks(points)
        ]
        return 2 * np.vstack(halves)

    def independent_noise(self, points: Points) -> Array:
        return noise_variances(self.theta, self.model.noise_table(points))

    def noise(self, points: Points) -> Array:
        """The variance that a measurement adds to the function's."""
        noise = self.independent_noise(points)
        if self.model.has_correlated_noise:
            noise += Covariance(self.model, self.theta, "noise").diagonal(points)
        return noise

    @cached_property
    def propagated_scale(self) -> float:
        """The root of the variance that multiplies the propagated covariance; 0 if there is none."""
        slots = [table.slot for table in self.tables if isinstance(table.factor, PropagatedCovariance)]
        for first, end, *amplitudes in self.layout.terms.tolist():
            if any(kind == TABLE and slot in slots for kind, slot, _, _ in self.layout.factors[first:end].tolist()):
                return math.exp(0.5 * sum(self.theta[at] for at in amplitudes if at != NONE))
        return 0.0
