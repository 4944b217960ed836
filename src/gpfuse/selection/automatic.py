"""From a recipe and one source's rows to a posterior: guard, search, tune, and average."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from gpfuse import progress
from gpfuse.inference.exact import ExactPosterior
from gpfuse.inference.fitting import Fit, fit, subset_order
from gpfuse.inference.likelihood import ExactLikelihood, jitter_for
from gpfuse.inference.mixture import Mixture, mix
from gpfuse.inference.model import Data, Model
from gpfuse.inference.sampler import Effort, sample
from gpfuse.numerics.threads import across_cores
from gpfuse.selection.kernel_search import KernelSearch, predicts_as_well
from gpfuse.selection.outliers import without_outliers
from gpfuse.selection.recipe import Choice, Ranked, Recipe

MEMBERS = 32
_EFFORT = Effort(population=64, moves=2)
_FEW_ROWS, _MOST_SAMPLED_ROWS, _ROWS_PER_PARAMETER = 100, 300, 12
_MOST_SAMPLED_KERNELS = 3
# With fewer, the time goes to Python, which threads cannot share.
_FEWEST_ROWS_FOR_CORES = 12
# On all rows. Later steps mostly creep along ridges, on which predictions do not change.
_FINAL_STEPS = 6
# Evidence this far behind the best gives a weight of under 2%.
_HOPELESS = 3.0
# Plain Bayesian weights let a few percent of a poor model swamp the error of a nearly exact one.
_SHARPNESS = 1.5


def too_few_rows(model: Model, rows: int) -> bool:
    """Whether a point estimate of the hyperparameters would give error bars that are too narrow."""
    if rows <= _FEW_ROWS:
        return rows <= 40 + 10 * sum(each.varies for each in model.domain.inputs)
    return rows <= min(_ROWS_PER_PARAMETER * model.space.free_count, _MOST_SAMPLED_ROWS)


def point_choice(found: Fit) -> Choice:
    posterior = found.posterior
    return Choice(posterior, found.model, posterior.theta, posterior.solution.log_likelihood, found.evidence)


def sampled_choice(
    model: Model, data: Data, effort: Effort, rng: np.random.Generator, near: Fit | None = None, count: int = MEMBERS
) -> Choice:
    samples = sample(ExactLikelihood(model, data), effort, rng, near.optimum if near else None)
    # True samples lose about half a unit for each parameter. Far worse ones have missed a peak so sharp that
    # its top alone is the honest answer.
    if near and np.median(samples.losses) > near.optimum.loss + model.space.free_count:
        return point_choice(near)
    members = tuple(ExactPosterior(model, theta, data, jitter_for(len(data))) for theta in samples.thetas[:count])
    best = int(samples.losses.argmin())
    posterior = Mixture(members, np.full(len(members), 1 / len(members)))
    return Choice(posterior, model, samples.thetas[best], -float(samples.losses[best]), samples.evidence)


def sampled_choices(tasks: Sequence[tuple[Model, Effort, Fit | None]], data: Data, seed: int) -> list[Choice]:
    """Side by side on the cores, each with random numbers of its own."""

    def work(at: int, _: int = 0) -> Choice:
        model, effort, near = tasks[at]
        return sampled_choice(model, data, effort, np.random.default_rng([seed, at]), near)

    progress.report(f"sampling the hyperparameters of {len(tasks)} models")
    calls_user = any(not table.is_inherited for model, _, _ in tasks for table in model.blueprint.tables)
    if calls_user or len(tasks) == 1 or not _FEWEST_ROWS_FOR_CORES <= len(data) <= _MOST_SAMPLED_ROWS:
        return [work(at) for at in range(len(tasks))]
    return across_cores(work, len(tasks), 1)


def average(choices: list[Choice]) -> Choice:
    """Weighted by their evidence, and described by the first."""
    evidences = np.array([choice.evidence for choice in choices])
    posterior = mix([choice.posterior for choice in choices], softmax(_SHARPNESS * evidences), MEMBERS)
    return replace(
        choices[0], posterior=posterior, evidence=float(np.logaddexp.reduce(evidences) - np.log(len(choices)))
    )


def _search(recipe: Recipe, first: Fit) -> tuple[list[Fit], tuple[Ranked, ...]]:
    """The finalists, fitted to all rows with the winner first; and everything that was tried."""
    data = first.posterior.data
    size = min(max(400, len(data) // 3), 1000)
    if len(data) < 1.25 * size:
        tried = finalists = KernelSearch(recipe, first).run()
    else:
        subset = data.take(subset_order(first.model.domain, data)[:size])
        tried = KernelSearch(recipe, fit(first.model, subset, start=first.optimum.theta)).run()
        finalists = [first]
        # If the winner fails on all rows, the best candidate that kept the first noise model gets its turn.
        plain = max((each for each in tried if each.model.noise is first.model.noise), key=lambda each: each.evidence)
        for candidate in [plain] if plain is tried[0] else [tried[0], plain]:
            if candidate.model is first.model:
                break
            found = fit(candidate.model, data, start=candidate.optimum.theta, most_steps=_FINAL_STEPS)
            if found.evidence > first.evidence and predicts_as_well(found, first):
                finalists.insert(0, found)
                break
    return finalists, tuple(Ranked(found.model.formula(), found.evidence) for found in tried)


def choose_exactly(
    recipe: Recipe, model: Model, data: Data, screened: Callable[[Fit], Fit] = without_outliers
) -> Choice:
    """`model` is where the search starts or, if the recipe names a kernel, the only one."""
    if recipe.optimizer is not None:
        theta, trace = recipe.optimizer.run(model, data, np.random.default_rng(recipe.seed))
        posterior = ExactPosterior.of(ExactLikelihood(model, data), theta)
        likelihood = posterior.solution.log_likelihood
        return Choice(posterior, model, theta, likelihood, likelihood, trace=trace)
    found = fit(model, data, recipe.prior_weight)
    if found.optimum.curvature is None:  # nothing could be tuned
        return point_choice(found)
    kept = screened(found) if recipe.outliers else found
    data = kept.posterior.data
    finalists, ranking = _search(recipe, kept) if recipe.kernel is None and np.ptp(data.y) else ([kept], ())
    best = finalists[0]
    if recipe.prior_weight < 1 and best is not found:
        best = fit(best.model, data, recipe.prior_weight, best.optimum.theta)
    choice = replace(point_choice(best), ranking=ranking)
    is_needed = recipe.kernel is None and too_few_rows(best.model, len(data)) and np.ptp(data.y)
    if recipe.hyperparameters == "sample" or (recipe.hyperparameters == "auto" and is_needed):
        most = _MOST_SAMPLED_KERNELS if len(data) <= _FEW_ROWS else 1
        close = [each for each in finalists if each.evidence > best.evidence - _HOPELESS][:most]
        averaged = average(sampled_choices([(each.model, _EFFORT, each) for each in close], data, recipe.seed))
        return replace(choice, posterior=averaged.posterior, evidence=averaged.evidence)
    return choice
