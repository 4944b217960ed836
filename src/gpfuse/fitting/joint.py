"""Co-kriging in one kernel: the chain fₜ = ρₜ fₜ₋₁ + δₜ of Kennedy and O'Hagan (2000).

With independent δⱼ, cov(f_s(x), f_t(x')) = Σⱼ A_sj A_tj kⱼ(x, x'), where A_sj = ρⱼ₊₁ ⋯ ρₛ for s ≥ j and 0 otherwise.
This is exact for any design and any noise, and accurate rows inform the cheap sources too.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from gpfuse.data import Dataset, Domain
from gpfuse.fitting.exact import arma_coefficients, concluded, described, fit_exactly, ranked
from gpfuse.fitting.outliers import without_outliers
from gpfuse.fitting.spec import FitResult, SourceDescription, SourceFit, SourceSpec
from gpfuse.inference import Tuned, tune
from gpfuse.kernels import Fixed, Kernel, Noise, priors
from gpfuse.kernels.base import Leaf
from gpfuse.kernels.builder import Builder, Factor, Term
from gpfuse.kernels.compiled import NoiseTerm
from gpfuse.kernels.model import Model, with_mean, without_mean
from gpfuse.numerics.layout import DOT, GATE, MASK, NONE

# In log evidence. A cheap source is trusted until the target's rows speak against it by this much, and by twice as
# much when they are as few as this.
_BENEFIT_OF_THE_DOUBT, _FEW_ROWS = 0.5, 6
# A source is useless if this share of its variance is noise.
_MOSTLY_NOISE = 0.5


def _mask(builder: Builder, first: int, count: int) -> Factor:
    """1 between rows of `count` sources from the `first`, and otherwise 0."""
    return builder.factor(DOT, [(MASK, builder.source_column(), NONE, NONE, first, count)])


@dataclass(frozen=True, eq=False, repr=False)
class Chain(Kernel):
    sources: tuple[int, ...]
    levels: tuple[Kernel, ...]
    """The kernel of the cheapest source, and then that of each δ."""
    variances: tuple[float, ...]
    """Of each source's output."""

    def rho_unit(self, level: int) -> float:
        """θ holds the ρ that leads to a level in units of this ratio of spreads."""
        return math.sqrt(self.variances[level] / self.variances[level - 1])

    def terms(self, builder: Builder, typical_variance: float) -> list[Term]:
        terms = self.levels[0].terms(builder, self.variances[0])
        for level, source in enumerate(self.sources[1:], start=1):
            discrepancy = self.levels[level].terms(builder, self.variances[level])
            rho = builder.parameter("rho", None, 0.0, priors.LINK)
            gate = builder.factor(DOT, [(GATE, builder.source_column(), NONE, rho, source, self.rho_unit(level))])
            mask = _mask(builder, source, self.sources[-1] + 1)
            terms = [Term(term.amplitudes, (*term.factors, gate)) for term in terms]
            terms += [Term(term.amplitudes, (*term.factors, mask)) for term in discrepancy]
        return terms

    def map_leaves(self, change: Callable[[Leaf], Kernel]) -> Kernel:
        return replace(self, levels=tuple(level.map_leaves(change) for level in self.levels))

    def leaves(self) -> list[Leaf]:
        return [leaf for level in self.levels for leaf in level.leaves()]

    def formula(self) -> str:
        return f"Chain({', '.join(level.formula() for level in self.levels)})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _OnlySource(Leaf):
    name = "only_source"

    source: int

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        return (_mask(builder, self.source, 1),)


@dataclass(frozen=True, eq=False)
class _NoiseBySource(Noise):
    models: Mapping[int, Model]
    """Each source's own, for its noise and its domain."""

    def kernel(self, domain: Domain) -> Kernel | None:
        kernels = {source: model.noise.kernel(model.domain) for source, model in self.models.items()}
        masked = [each * _OnlySource(source=source, variance=Fixed(1.0)) for source, each in kernels.items() if each]
        return sum(masked[1:], masked[0]) if masked else None

    def terms(self, builder: Builder) -> list[NoiseTerm]:
        whole, terms = builder.domain, []
        for source, model in self.models.items():
            builder.domain = model.domain
            terms += [term._replace(source=source) for term in model.noise.terms(builder)]
        builder.domain = whole
        return terms


def joint_model(models: Mapping[int, Model]) -> Model:
    """The chain of these sources' models: the cheapest source's own, and then that of each δ."""
    levels = tuple(with_mean(model.kernel, model.mean, model.domain) for model in models.values())
    variances = tuple(model.domain.output_variance for model in models.values())
    return Model(Chain(tuple(models), levels, variances), _NoiseBySource(models), models[max(models)].domain, "zero")


def _level_models(specs: Mapping[int, SourceSpec], domains: Mapping[int, Domain]) -> dict[int, Model]:
    models = {source: spec.first_model(domains[source]) for source, spec in specs.items()}
    for source in list(specs)[1:]:
        models[source] = replace(models[source], kernel=specs[source].discrepancy or models[source].kernel)
    return models


def _result(found: SourceFit, evidence: float) -> FitResult:
    model, theta, chain = found.model, found.theta, found.model.kernel_at(found.theta)
    assert isinstance(chain, Chain) and isinstance(model.noise, _NoiseBySource)
    rhos, partial = theta[model.positions("rho")], theta[model.positions("partial")]
    descriptions = {}
    for level, (source, own) in enumerate(model.noise.models.items()):
        arma = arma_coefficients(own.noise, partial)
        partial = partial[sum(map(len, arma or ())) :]
        descriptions[source] = SourceDescription(
            without_mean(chain.levels[level], own.mean),
            own.mean,
            own.noise,
            is_sampled=found.is_sampled,
            arma=arma,
            rho=float(rhos[level - 1] * chain.rho_unit(level)) if level else None,
            trace=found.trace,
        )
    return FitResult(found.posterior, descriptions, found.log_likelihood, evidence)


def fit_joint(specs: Mapping[int, SourceSpec], domains: Mapping[int, Domain], data: Dataset) -> FitResult:
    """The chain of all the sources."""

    def model_for(rows: Dataset) -> Model:
        rescaled = {source: domain.for_output(rows.of_source(source).y) for source, domain in domains.items()}
        return joint_model(_level_models(specs, rescaled))

    def screened(found: Tuned) -> Tuned:
        return without_outliers(found, model_for, trusted)

    trusted = [source for source, spec in specs.items() if not spec.checks_outliers]
    model, spec = joint_model(_level_models(specs, domains)), specs[max(specs)]
    spec = replace(spec, kernel=model.kernel, rivals=(), outliers=len(trusted) < len(specs))
    if spec.hyperparameters == "auto":  # a handful of accurate rows needs the priors in full
        spec = replace(spec, hyperparameters="point")
    found = fit_exactly(spec, model, data, screened)
    return _result(found, found.laplace_evidence)


def fit_useful_sources(specs: Mapping[int, SourceSpec], domains: Mapping[int, Domain], data: Dataset) -> FitResult:
    """The chain of those cheap sources that make the target's rows more probable, tried from the dearest down."""

    def by_itself(source: int) -> Tuned:
        first = tune(specs[source].first_model(domains[source]), data.of_source(source))
        return ranked(specs[source], first)[0]

    *cheap, target = specs
    best = by_itself(target)
    useful, evidence = {target: best}, best.evidence
    benefit = _BENEFIT_OF_THE_DOUBT * (1 + _FEW_ROWS / len(best.data))
    for source in reversed(cheap):
        if not np.ptp(data.of_source(source).y) or not np.ptp(useful[target].data.y):
            continue
        own = by_itself(source)
        if own.posterior.noise(own.data.take(slice(1)))[0] > _MOSTLY_NOISE * own.data.y.var():
            continue
        levels = {source: own, **useful}
        joint = _tune_from_levels(specs, levels)
        given_the_cheap = joint.evidence - sum(level.evidence for at, level in levels.items() if at != target)
        if given_the_cheap > evidence - benefit:
            best, useful, evidence = joint, levels, given_the_cheap
    found = concluded(specs[target], [best])
    if len(useful) == 1:
        return FitResult(found.posterior, {target: described(found)}, found.log_likelihood, evidence)
    return _result(found, evidence)


def _tune_from_levels(specs: Mapping[int, SourceSpec], levels: Mapping[int, Tuned]) -> Tuned:
    """The chain of sources that were each fitted alone. Those fits are good starts for its kernels and its noise."""
    cheapest, fits = min(levels), list(levels.values())
    models = _level_models({at: specs[at] for at in levels}, {at: each.model.domain for at, each in levels.items()})
    model = joint_model(models | {cheapest: levels[cheapest].model})
    kernels = [np.delete(each.theta, each.model.positions("noise")) for each in fits]
    noises = [each.theta[each.model.positions("noise")] for each in fits]
    start, rhos = model.hyperprior.start.copy(), model.positions("rho")
    start[np.delete(np.arange(len(start)), rhos)] = np.concatenate(kernels + noises)
    start[rhos] = [_regression_slope(lower, upper) for lower, upper in pairwise(fits)]
    data = fits[0].data
    for each in fits[1:]:
        data = data.plus(each.data)
    return tune(model, data, start=model.hyperprior.clipped(start))


def _regression_slope(lower: Tuned, upper: Tuned) -> float:
    """Of the upper source against the lower one's mean, in units of the ratio of their spreads."""
    means, ridge = lower.posterior.predict_mean(upper.data), 0.1
    means = (means - means.mean()) / lower.model.domain.output_variance**0.5
    return float(means @ upper.data.y / (means @ means + ridge) / upper.model.domain.output_variance**0.5)
