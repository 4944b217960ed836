"""One source with the exact solver: tune, set outliers aside, choose a kernel, and average where rows are few.

Models are averaged with weights in proportion to a power of their evidence, as in Bayesian model averaging.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from gpfuse import progress
from gpfuse.arrays import Array
from gpfuse.data import Dataset
from gpfuse.data.dataset import subset_order
from gpfuse.fitting.cycles import averaged_cycles, is_cyclic
from gpfuse.fitting.kernel_search import KernelSearch, predicts_as_well
from gpfuse.fitting.outliers import without_outliers
from gpfuse.fitting.spec import Ranked, Sampling, SourceDescription, SourceFit, SourceSpec
from gpfuse.inference import Effort, Tuned, sample, tune
from gpfuse.kernels import ARMA, Noise, arma
from gpfuse.kernels.model import Model
from gpfuse.numerics.threads import across_cores, threads_for
from gpfuse.solvers.exact import ExactLikelihood, ExactPosterior, jitter_for
from gpfuse.solvers.mixture import Mixture, mix

# Up to this many rows sampling is cheap: it is used below 40 + 10 rows for each input, and for several kernels.
_FEW_ROWS = 100
# Up to this many it is affordable, and is used while the rows are this few for each parameter.
_MOST_SAMPLED_ROWS, _ROWS_PER_PARAMETER = 300, 12
# With fewer, the time goes to Python, which threads cannot share.
_FEWEST_ROWS_FOR_CORES = 12
# The kernel search takes a third of the rows, within these limits, if that saves at least a fifth of them.
_FEWEST_SEARCHED_ROWS, MOST_SEARCHED_ROWS = 400, 1000
# On all rows, after such a search. Later steps mostly creep along ridges, on which predictions do not change.
_FINAL_STEPS = 6
# Of the first kernel's noise variance on all rows: what a better kernel is likely to leave.
_SHARE_OF_FIRST_NOISE = 0.2
# Evidence this far behind the best gives a weight of under 2%.
_HOPELESS = 3.0
# The evidence's power. Plain Bayesian weights let a few percent of a poor model swamp the error of a nearly exact one.
_SHARPNESS = 1.5


def fit_exactly(
    spec: SourceSpec, model: Model, data: Dataset, screened: Callable[[Tuned], Tuned] = without_outliers
) -> SourceFit:
    """`model` is where the search starts or, if the spec names a kernel, the only one."""
    if spec.optimizer is not None:
        theta, trace = spec.optimizer.run(model, data, np.random.default_rng(spec.seed))
        posterior = ExactLikelihood(model.compiled, data).posterior(theta)
        likelihood = posterior.solution.log_likelihood
        return SourceFit(posterior, model, theta, likelihood, likelihood, likelihood, trace=trace)
    first = tune(model, data, spec.prior_weight)
    if first.optimum.curvature is None:  # nothing could be tuned
        return at_point(first)
    kept = screened(first) if spec.checks_outliers else first
    finalists, ranking = (
        _search(spec, kept) if spec.kernel is None and np.ptp(kept.data.y) else (ranked(spec, kept), ())
    )
    if spec.prior_weight < 1 and finalists[0] is not first:  # the search and the check had the priors in full
        finalists[0] = tune(finalists[0].model, kept.data, spec.prior_weight, finalists[0].theta)
    return concluded(spec, finalists, ranking)


def ranked(spec: SourceSpec, first: Tuned) -> list[Tuned]:
    """A named kernel's fit and those of its rivals, which start from it; the greatest evidence first."""
    if not spec.rivals:
        return [first]
    models = [replace(first.model, kernel=kernel) for kernel in spec.rivals]
    rivals = [tune(model, first.data, start=first.start_for(model)) for model in models]
    return sorted([first, *rivals], key=lambda each: -each.evidence)


def _search(spec: SourceSpec, first: Tuned) -> tuple[list[Tuned], tuple[Ranked, ...]]:
    """The finalists, fitted to all rows with the winner first; and everything that was tried."""
    data = first.data
    size = min(max(_FEWEST_SEARCHED_ROWS, len(data) // 3), MOST_SEARCHED_ROWS)
    if len(data) < 1.25 * size:
        tried = finalists = KernelSearch(spec, first).run()
    else:
        subset = data.take(subset_order(data, first.model.domain.inputs)[:size])
        tried = KernelSearch(spec, tune(first.model, subset, start=first.theta)).run()
        finalists = _confirmed_on_all_rows(first, tried)
    return finalists, tuple(Ranked(each.model.formula(), each.evidence) for each in tried)


def _confirmed_on_all_rows(first: Tuned, tried: list[Tuned]) -> list[Tuned]:
    """If a subset's winner fails on all rows, the best candidate that kept the first noise model gets its turn."""
    plain = max((each for each in tried if each.model.noise is first.model.noise), key=lambda each: each.evidence)
    for candidate in dict.fromkeys([tried[0], plain]):
        if candidate.model is first.model:
            break
        found = tune(candidate.model, first.data, start=_start_on_all_rows(first, candidate), most_steps=_FINAL_STEPS)
        if found.evidence > first.evidence and predicts_as_well(found, first):
            return [found, first]
    return [first]


def _start_on_all_rows(first: Tuned, candidate: Tuned) -> Array:
    """A subset may miss the repeats that show the noise, and no gradient leads up from a noise of nearly zero."""
    noise, noisier = candidate.model.positions("noise"), candidate.theta.copy()
    if not noise or not (first_noise := first.model.positions("noise")):
        return candidate.theta
    noisier[noise] = first.theta[first_noise[0]] + math.log(_SHARE_OF_FIRST_NOISE)
    if (noisier <= candidate.theta).all():
        return candidate.theta
    with threads_for(len(first.data)):
        return min(candidate.theta, noisier, key=ExactLikelihood(candidate.model.compiled, first.data).loss)


def concluded(spec: SourceSpec, finalists: Sequence[Tuned], ranking: tuple[Ranked, ...] = ()) -> SourceFit:
    """The first finalist's point estimate, or an average over sampled hyperparameters where that is called for."""
    best, data = finalists[0], finalists[0].data
    if best.optimum.curvature is None:  # nothing could be tuned
        return at_point(best, ranking)
    if spec.hyperparameters != "sample":
        is_left_to_us = spec.hyperparameters == "auto" and spec.kernel is None
        if not (is_left_to_us and _has_too_few_rows(best.model, len(data)) and np.ptp(data.y)):
            if is_left_to_us and is_cyclic(best):
                return replace(at_point(best, ranking), posterior=averaged_cycles(finalists))
            return at_point(best, ranking)
    most = spec.sampling.kernels if len(data) <= _FEW_ROWS else 1
    close = [each for each in finalists if each.evidence > best.evidence - _HOPELESS][:most]
    tasks = [SamplingTask(each.model, spec.sampling.effort, each) for each in close]
    averaged = average(sampled(tasks, data, spec.sampling.members, spec.seed))
    return replace(
        at_point(best, ranking),
        posterior=averaged.posterior,
        evidence=averaged.evidence,
        is_sampled=len(averaged.posterior.components[0]) > 1,
    )


def _has_too_few_rows(model: Model, rows: int) -> bool:
    """Whether a point estimate of the hyperparameters would give error bars that are too narrow."""
    if rows <= _FEW_ROWS:
        return rows <= 40 + 10 * sum(each.varies for each in model.domain.inputs)
    return rows <= min(_ROWS_PER_PARAMETER * model.hyperprior.free_count, _MOST_SAMPLED_ROWS)


def at_point(found: Tuned, ranking: tuple[Ranked, ...] = ()) -> SourceFit:
    likelihood = found.posterior.solution.log_likelihood
    return SourceFit(found.posterior, found.model, found.theta, likelihood, found.evidence, found.evidence, ranking)


class SamplingTask(NamedTuple):
    model: Model
    effort: Effort
    near: Tuned | None = None


def _sample_one(task: SamplingTask, data: Dataset, members: int, rng: np.random.Generator) -> SourceFit:
    model, effort, near = task
    optimum = None if near is None else near.optimum
    samples = sample(ExactLikelihood(model.compiled, data), model.hyperprior, effort, rng, optimum)
    # True samples lose about half a unit for each parameter. Far worse ones have missed a peak so sharp that
    # its top alone is the honest answer.
    if near is not None and np.median(samples.losses) > near.optimum.loss + model.hyperprior.free_count:
        return at_point(near)
    thetas, best = samples.thetas[:members], int(samples.losses.argmin())
    posteriors = tuple(ExactPosterior(model.compiled, theta, data, jitter_for(len(data))) for theta in thetas)
    mixture = Mixture(posteriors, np.full(len(thetas), 1 / len(thetas)))
    return SourceFit(
        mixture, model, samples.thetas[best], -float(samples.losses[best]), samples.evidence, samples.evidence
    )


def sampled(tasks: Sequence[SamplingTask], data: Dataset, members: int, seed: int) -> list[SourceFit]:
    """Each model's average over its hyperparameters. They run side by side, each with random numbers of its own."""

    def work(at: int, _: int = 0) -> SourceFit:
        return _sample_one(tasks[at], data, members, np.random.default_rng([seed, at]))

    progress.report(f"sampling the hyperparameters of {len(tasks)} models")
    is_worth_threads = len(tasks) > 1 and _FEWEST_ROWS_FOR_CORES <= len(data) <= _MOST_SAMPLED_ROWS
    if is_worth_threads and all(task.model.compiled.is_thread_safe for task in tasks):
        return across_cores(work, len(tasks), 1)
    return [work(at) for at in range(len(tasks))]


def average(fits: Sequence[SourceFit]) -> SourceFit:
    """Weighted by their evidence, and described by the first."""
    if len(fits) == 1:
        return fits[0]
    evidences = np.array([each.evidence for each in fits])
    posterior = mix([each.posterior for each in fits], softmax(_SHARPNESS * evidences), Sampling().members)
    return replace(fits[0], posterior=posterior, evidence=float(np.logaddexp.reduce(evidences) - np.log(len(fits))))


def arma_coefficients(noise: Noise, partial: Array) -> tuple[Array, Array] | None:
    """a and b, if the noise is ARMA, from the first of these entries of θ."""
    return arma.coefficients(partial[: noise.p + noise.q], noise.p) if isinstance(noise, ARMA) else None


def described(found: SourceFit, has_own_kernel: bool = True) -> SourceDescription:
    model, theta = found.model, found.theta
    return SourceDescription(
        (model, theta) if has_own_kernel else None,
        model.mean,
        model.noise,
        is_sampled=found.is_sampled,
        arma=arma_coefficients(model.noise, theta[model.positions("partial")]) if model.compiled.tables else None,
        ranking=found.ranking,
        trace=found.trace,
        solver=found.solver,
    )
