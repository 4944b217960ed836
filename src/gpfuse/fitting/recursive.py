"""Fit the sources one at a time, from the cheapest up, each on top of those before it; see `solvers.recursive`."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gpfuse import progress
from gpfuse.data import Dataset, Domain, Input, Points
from gpfuse.fitting.exact import SamplingTask, average, described, fit_exactly, sampled
from gpfuse.fitting.large import fit_source
from gpfuse.fitting.links import ADDITIVE, CANDIDATES, ODDS_OF_NO_LINK, LinkKernels
from gpfuse.fitting.outliers import without_outliers
from gpfuse.fitting.slopes import with_slopes
from gpfuse.fitting.spec import FitResult, SourceFit, SourceSpec
from gpfuse.inference import Effort, tune
from gpfuse.kernels import Kernel
from gpfuse.solvers.calibration import rescaled
from gpfuse.solvers.mixture import is_worth_reducing, probe_points, reduced
from gpfuse.solvers.offset import median
from gpfuse.solvers.recursive import (
    Difference,
    JointPredictive,
    Level,
    Levels,
    Link,
    ParentsAtData,
    RecursivePosterior,
    linked,
)

# Above this a link's point estimate is good enough, and sampling five structures is slow.
_MOST_ROWS_TO_SAMPLE = 60
# With fewer, a source's rows cannot show that they have no link.
_FEWEST_ROWS_FOR_NO_LINK = 4
# Each costs two more evaluations of the cheap mean for every prediction.
_MOST_SHIFTED_INPUTS = 10
# As a share of an input's range: a visible step, which stays meaningful where the cheap source is rough.
_DIFFERENCE_STEP = 0.01
# The size of those differences, and of a parent's errors, is measured on about this many rows.
_PROBED_ROWS = 200
# A smaller share of a parent's variance is rounding error.
_LEAST_NOISE = 1e-12
_MEDIAN_NORMAL_ERROR = 0.6745
# Residuals can be shared if the parent's noise is this share of its variance, and this many points were run on both.
_VISIBLE_NOISE, _FEWEST_PAIRS = 1e-3, 5


def fit_levels(
    structure: str,
    is_ordered: bool,
    specs: Mapping[int, SourceSpec],
    domains: Mapping[int, Domain],
    data: Dataset,
    first: FitResult,
) -> FitResult:
    """`first` is the cheapest source's own fit."""
    cheapest, *others = specs
    levels: Levels = (Level(cheapest, first.posterior),)
    descriptions, log_likelihood = dict(first.sources), first.log_likelihood
    cheapest_kernel = descriptions[cheapest].kernel
    assert cheapest_kernel is not None
    for source in others:
        progress.report(f"linking source {len(levels) + 1} of {len(specs)}")
        own, link = data.of_source(source), None
        if parents := _parents(structure, is_ordered, levels, is_target=source == others[-1]):
            found, link = _fit_link(structure, specs[source], domains[source], own, levels, parents, cheapest_kernel)
            if is_worth_reducing(found.posterior):
                probes = probe_points(domains[source], data)
                probes = linked(probes.changed(source=np.full(len(probes), source)), levels, link)
                found = replace(found, posterior=reduced(found.posterior, probes))
            if structure == "auto" and specs[source].may_calibrate and source == others[-1]:
                found = replace(found, posterior=rescaled(found.posterior))
        else:
            found = fit_source(specs[source], domains[source], own)
        levels += (Level(source, found.posterior, link),)
        descriptions[source] = described(found, has_own_kernel=link is None)
        log_likelihood += found.log_likelihood
    return FitResult(RecursivePosterior(levels), descriptions, log_likelihood, found.evidence)


def _parents(structure: str, is_ordered: bool, below: Levels, is_target: bool) -> tuple[int, ...]:
    """With no order given, each source may lean on all before it, and the data decide on which."""
    sources = tuple(level.source for level in below)
    if structure == "star":
        return sources if is_target else ()
    return sources if structure == "auto" and not is_ordered else sources[-1:]


def _fit_link(
    structure: str,
    spec: SourceSpec,
    domain: Domain,
    own: Dataset,
    below: Levels,
    parents: tuple[int, ...],
    cheapest_kernel: Kernel,
) -> tuple[SourceFit, Link]:
    link = Link(parents, np.zeros(len(parents)), np.zeros(len(parents)))
    if structure == "auto":
        shifted = domain.numeric if len(domain.numeric) <= _MOST_SHIFTED_INPUTS else []
        differences = tuple(Difference(each.column, _DIFFERENCE_STEP * each.span) for each in shifted)
        link = _with_shared_residuals(replace(link, differences=differences), below[-1], own)
    means, difference_inputs, residual_inputs = _derived_inputs(below, link)
    exact_spec, parents_noise = replace(spec, outliers=False, solver="exact"), _unpredictable_share(below[-1])

    def prepared(rows: Dataset, domain: Domain) -> tuple[Dataset, Link, LinkKernels]:
        """The scales that the kernels need before they are fitted, and the rows with the ρ that those imply."""
        assert isinstance(rows.parents, ParentsAtData)
        domain = _with_missed_spread(domain, list(means.values()), rows)
        parents = rows.parents.with_slopes(with_slopes(rows.parents.link, domain, means, rows, structure != "linear"))
        kernels = LinkKernels(
            exact_spec,
            domain,
            means,
            difference_inputs,
            residual_inputs,
            link.residual_reach,
            below[0].source,
            cheapest_kernel,
            parents_noise,
        )
        return rows.changed(parents=parents), parents.link, kernels

    own, link, kernels = prepared(linked(own, below, link), domain)
    if spec.checks_outliers:
        kept = without_outliers(tune(kernels.model(ADDITIVE), own)).data
        if len(kept) < len(own):
            own, link, kernels = prepared(kept, domain.for_output(kept.y))
    return _averaged_over_structures(structure, kernels, own), link


def _averaged_over_structures(structure: str, kernels: LinkKernels, own: Dataset) -> SourceFit:
    spec, candidates = kernels.spec, CANDIDATES[structure]
    models = [kernels.model(candidate) for candidate in candidates]
    is_few = spec.hyperparameters == "auto" and len(own) <= _MOST_ROWS_TO_SAMPLE and spec.optimizer is None
    if is_few or spec.hyperparameters == "sample":
        # The dearest first, so that the cores finish together.
        tasks = [SamplingTask(model, _effort(model.hyperprior.free_count)) for model in reversed(models)]
        fits = sampled(tasks, own, spec.sampling.members, spec.seed)[::-1]
    else:
        point = "point" if spec.hyperparameters == "auto" else spec.hyperparameters
        fits = [fit_exactly(replace(spec, kernel=model.kernel, hyperparameters=point), model, own) for model in models]
    odds = [candidate.prior_odds for candidate in candidates]
    if structure == "auto" and len(own) >= _FEWEST_ROWS_FOR_NO_LINK and np.ptp(own.y):
        fits.append(fit_exactly(spec, spec.first_model(kernels.domain), own))
        odds.append(ODDS_OF_NO_LINK)
    weighed = [replace(each, evidence=each.evidence + math.log(prior)) for each, prior in zip(fits, odds, strict=True)]
    return average(sorted(weighed, key=lambda each: -each.evidence))


def _effort(parameters: int) -> Effort:
    """Switches make for many modes, so a link gets twice the population of a plain kernel."""
    return Effort(population=128, moves=3 + min(parameters // 4, 7))


def _unpredictable_share(parent: Level) -> float:
    """The parent's typical squared leave-one-out error, over its variance."""
    data = parent.posterior.data
    rows = np.arange(0, len(data), 1 + len(data) // _PROBED_ROWS)
    errors = parent.posterior.leave_one_out(rows)[0] - data.y[rows]
    variance = (median(np.abs(errors)) / _MEDIAN_NORMAL_ERROR) ** 2
    return float(np.clip(variance / (data.y.var() or 1.0), _LEAST_NOISE, 1.0))


def _with_shared_residuals(link: Link, parent: Level, own: Dataset) -> Link:
    """If the parent is noisy, and was run at enough of these points."""
    noise = parent.posterior.noise(Points.at(own.X, parent.source))
    if noise.mean() <= _VISIBLE_NOISE * parent.posterior.data.y.var():
        return link
    reach = parent.runs.reach()
    if (parent.runs.near(own.X, reach)[1] == 1).sum() < _FEWEST_PAIRS:
        return link
    return replace(link, shares_residuals=True, residual_reach=reach)


def _derived_inputs(below: Levels, link: Link) -> tuple[dict[int, Input], list[Input], list[Input]]:
    """The link's means, differences and residuals as inputs, with the ranges of uniform variables as spread."""
    cheapest = below[0].posterior
    width, means = cheapest.data.X.shape[1], {}
    for column, parent in enumerate((level for level in below if level.source in link.parents), start=width):
        y = parent.posterior.data.y
        half = math.sqrt(3 * (y.var() or cheapest.domain.output_variance))
        means[parent.source] = Input(f"parent_{parent.source}", column, y.mean() - half, y.mean() + half)
    columns = link.difference_columns(width)
    residuals = []
    if link.shares_residuals:  # in the units of the last parent's mean, so that a weight of 1 carries them over in full
        residuals = [Input("residual", columns.stop, -half, half), Input("residual_std", columns.stop + 1, -half, half)]
    if not link.differences:
        return means, [], residuals
    X = cheapest.data.X[np.lexsort([cheapest.data.X[:, each.column] for each in link.differences])]
    probes = JointPredictive(below, X[:: 1 + len(X) // _PROBED_ROWS].copy())
    # One range for all: an input that the cheap source ignores cannot shift it.
    half = 3**0.5 * np.sqrt(np.mean(probes.differences(link.differences) ** 2))
    return means, [Input(f"difference_{at}", column, -half, half) for at, column in enumerate(columns)], residuals


def _with_missed_spread(domain: Domain, means: list[Input], own: Dataset) -> Domain:
    """A few rows may miss most of the output's range; the parents show how much they miss."""
    variance, rows = domain.output_variance, len(own)
    for mean in (each for each in means if each.varies):
        whole = mean.span**2 / 12
        missed = whole / max(own.features[:, mean.column].var(), whole / 30) if rows > 1 else 1.0
        variance = max(variance, domain.output_variance * missed ** min(1.0, 6 / rows))
        if rows <= 3:  # too few to have a spread of their own, so presume the parent's units
            variance = max(variance, whole if rows < 3 else min(whole, 100 * domain.output_variance))
    return replace(domain, output_variance=variance)
