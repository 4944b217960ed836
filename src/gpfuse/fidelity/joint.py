"""Kennedy and O'Hagan's chain fₜ = ρₜ₋₁ fₜ₋₁ + δₜ, as one kernel over all sources.

With independent δⱼ, cov(f_s(x), f_t(x')) = Σⱼ A_sj A_tj kⱼ(x, x'), where A_sj = ρⱼ ⋯ ρₛ₋₁ for s ≥ j and 0
otherwise. This is exact for any design and any noise.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpfuse.arrays import Array
from gpfuse.inference.model import Model, with_mean
from gpfuse.kernels import Kernel, Noise, priors
from gpfuse.kernels.base import Leaf
from gpfuse.kernels.builder import Builder, Factor, Term
from gpfuse.kernels.domain import SOURCE, Domain
from gpfuse.kernels.settings import Fixed
from gpfuse.numerics.layout import DOT, GATE, MASK, NONE
from gpfuse.numerics.likelihood import FIRST_BASIS
from gpfuse.selection.recipe import Recipe


def _mask(builder: Builder, first: int, count: int) -> Factor:
    return builder.factor(DOT, [(MASK, SOURCE, NONE, NONE, first, count)])


@dataclass(frozen=True, eq=False, repr=False)
class Chain(Kernel):
    """`levels` holds the kernel of the cheapest source and then that of each δ."""

    levels: tuple[Kernel, ...]
    variances: tuple[float, ...]
    """Of each source's output."""

    def ratio(self, source: int) -> float:
        """The unit of the ρ that leads to this source."""
        return math.sqrt(self.variances[source] / self.variances[source - 1])

    def terms(self, builder: Builder, typical_variance: float) -> list[Term]:
        terms: list[Term] = []
        for source, (kernel, variance) in enumerate(zip(self.levels, self.variances, strict=True)):
            own = kernel.terms(builder, variance)
            if source:
                rho = builder.parameter("rho", None, 0.0, priors.LINK)
                gate = builder.factor(DOT, [(GATE, SOURCE, NONE, rho, source, self.ratio(source))])
                mask = _mask(builder, source, len(self.levels))
                terms = [Term(term.amplitudes, (*term.factors, gate)) for term in terms]
                own = [Term(term.amplitudes, (*term.factors, mask)) for term in own]
            terms += own
        return terms

    def map_leaves(self, change: Callable[[Leaf], Kernel]) -> Kernel:
        return replace(self, levels=tuple(level.map_leaves(change) for level in self.levels))

    def leaves(self) -> list[Leaf]:
        return [leaf for level in self.levels for leaf in level.leaves()]

    def formula(self) -> str:
        return f"Chain({', '.join(level.formula() for level in self.levels)})"

    def __repr__(self) -> str:
        return f"Chain({', '.join(map(repr, self.levels))})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OnlySource(Leaf):
    source: int

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        return (_mask(builder, self.source, 1),)


@dataclass(frozen=True, eq=False)
class BySource(Noise):
    noises: tuple[Noise, ...]
    variances: tuple[float, ...]

    def _parts(self, domain: Domain) -> list[tuple[Noise, Domain]]:
        pairs = zip(self.noises, self.variances, strict=True)
        return [(noise, replace(domain, output_variance=variance)) for noise, variance in pairs]

    def kernel(self, domain: Domain) -> Kernel | None:
        masked = [
            kernel * OnlySource(source=source, variance=Fixed(1.0))
            for source, (noise, own) in enumerate(self._parts(domain))
            if (kernel := noise.kernel(own)) is not None
        ]
        return sum(masked[1:], masked[0]) if masked else None

    def declare(self, builder: Builder) -> None:
        whole = builder.domain
        for noise, own in self._parts(whole):
            builder.domain = own
            noise.declare(builder)
        builder.domain = whole

    def table(self, domain: Domain, X: Array) -> Array:
        tables = [
            noise.table(own, X) * (X[:, SOURCE] == source) for source, (noise, own) in enumerate(self._parts(domain))
        ]
        return np.vstack([sum(table[:FIRST_BASIS] for table in tables), *(table[FIRST_BASIS:] for table in tables)])


def joint_model(recipes: tuple[Recipe, ...], domains: list[Domain]) -> Model:
    models = [recipe.first_model(domain) for recipe, domain in zip(recipes, domains, strict=True)]
    variances = tuple(domain.output_variance for domain in domains)
    chain = Chain(tuple(with_mean(model.kernel, model.mean, model.domain) for model in models), variances)
    return Model(chain, BySource(tuple(model.noise for model in models), variances), domains[-1], "zero")


def links_of(model: Model, theta: Array) -> list[float]:
    """Each ρ in the user's units, from the cheapest source up."""
    assert isinstance(model.kernel, Chain)
    return [theta[at] * model.kernel.ratio(source) for source, at in enumerate(model.positions("rho"), start=1)]
