"""Which solver, and the fit of a table too large to factorise at every step.

A large table's kernel is searched on a subset, tuned under an approximation on all rows, and then
given the cheapest solver whose held-out score is as good as any.
"""

from dataclasses import replace

import numpy as np

from gpfuse import progress
from gpfuse.arrays import Array, Indices
from gpfuse.errors import InputError
from gpfuse.inference.exact import ExactPosterior
from gpfuse.inference.fitting import Fit, fit, subset_order
from gpfuse.inference.inducing import Inducing, InducingPosterior
from gpfuse.inference.likelihood import ExactLikelihood
from gpfuse.inference.model import Data, Model
from gpfuse.inference.posterior import Posterior
from gpfuse.inference.vecchia import Vecchia
from gpfuse.kernels.domain import ROW, Domain
from gpfuse.numerics.memory import fits_in_memory
from gpfuse.selection.automatic import choose_exactly
from gpfuse.selection.large_tuning import tune_on_all_rows
from gpfuse.selection.metrics import held_out_scores
from gpfuse.selection.outliers import without_outliers
from gpfuse.selection.recipe import Choice, Recipe

_MOST_ROWS_TUNED_EXACTLY = 4000
_MOST_ROWS_SOLVED_EXACTLY = 10_000
_SUBSET_ROWS = 1200
_SCORED_ROWS = 2000
_NEIGHBOUR_COUNTS = (50, 150, 400)
_WORTH_THE_COST = 0.99
_SUSPECTS, _NEIGHBOURS_OF_A_SUSPECT = 20, 12


def is_exact(recipe: Recipe, rows: int) -> bool:
    return recipe.solver == "exact" or (recipe.solver == "auto" and rows <= _MOST_ROWS_TUNED_EXACTLY)


def choose(recipe: Recipe, domain: Domain, data: Data) -> Choice:
    model = recipe.first_model(domain)
    needs_exact = recipe.hyperparameters == "sample" or recipe.optimizer is not None
    if is_exact(recipe, len(data)) or (recipe.solver == "auto" and (needs_exact or model.blueprint.tables)):
        return choose_exactly(recipe, model, data)
    if needs_exact:
        raise InputError('Sampled hyperparameters and coordinate descent need solver="exact".')
    order = subset_order(domain, data)
    first = fit(model, data.take(order[:_SUBSET_ROWS]))
    if recipe.outliers and len(dropped := _outliers(first, data)):
        data = data.take(~np.isin(data.X[:, ROW], dropped))
        return choose(replace(recipe, outliers=False), domain.for_output(data.y), data)
    small = choose_exactly(replace(recipe, hyperparameters="point", outliers=False), model, first.posterior.data)
    solver = Vecchia() if isinstance(recipe.solver, str) else recipe.solver
    model, theta, log_likelihood, _ = tune_on_all_rows(recipe, solver, small, data, order[:_SCORED_ROWS])
    if isinstance(recipe.solver, str):
        posterior, reason = _cheapest_good_posterior(model, theta, data, order[:_SCORED_ROWS])
    else:
        posterior, reason = solver.posterior(model, theta, data), f"{solver}, as asked"
    return Choice(posterior, model, theta, log_likelihood, log_likelihood, solver=reason)


def _outliers(first: Fit, data: Data) -> Array:
    """The ids of gross outliers. The rows that the subset's fit misses most join it, with their neighbours."""
    progress.report("checking for outliers")
    chosen = [np.flatnonzero(np.isin(data.X[:, ROW], first.posterior.data.X[:, ROW]))]
    cube = first.model.domain.unit_cube(data.X)
    norms = np.einsum("ij,ij->i", cube, cube)
    misses = np.abs(data.y - first.posterior.predict_mean(data.X))
    for row in np.argsort(-misses)[: _SUSPECTS if len(data) > _SUBSET_ROWS else 0]:
        chosen.append(
            np.argpartition(norms - 2 * cube @ cube[row], _NEIGHBOURS_OF_A_SUSPECT)[:_NEIGHBOURS_OF_A_SUSPECT]
        )
        chosen.append(np.array([row]))
    examined = data.take(np.unique(np.concatenate(chosen)))
    kept = without_outliers(fit(first.model, examined, start=first.optimum.theta)).posterior.data
    dropped = np.setdiff1d(examined.X[:, ROW], kept.X[:, ROW])
    return dropped if len(dropped) < _SUSPECTS else dropped[:0]  # so many are a heavy tail


def _cheapest_good_posterior(model: Model, theta: Array, data: Data, rows: Indices) -> tuple[Posterior, str]:
    if len(data) <= _MOST_ROWS_SOLVED_EXACTLY and fits_in_memory(4 * len(data) ** 2):
        progress.report(f"solving for {len(data):,} rows")
        exact = ExactPosterior.of(ExactLikelihood(model, data), theta)
        return exact, "exact, since it fits in memory; tuned under Vecchia"
    local = Vecchia().posterior(model, theta, data)
    best: Posterior = local
    name, best_score, errors = "", np.inf, {}

    def consider(solver: Vecchia | Inducing, posterior: Posterior, margin: float) -> bool:
        nonlocal best, name, best_score
        progress.report(f"scoring {solver}")
        score, errors[str(solver)] = held_out_scores(posterior, rows)
        if is_better := score < margin * best_score:
            best, name, best_score = posterior, str(solver), score
        return is_better

    for count in _NEIGHBOUR_COUNTS:
        if not consider(Vecchia(count), local.with_neighbours(count), _WORTH_THE_COST):
            break
    # A pass over all rows is wasted if the inducing points alone miss more than Vecchia does.
    inducing = Inducing()
    empty = InducingPosterior.empty(model, theta, data, inducing.choose_points(model, theta, data), inducing.method)
    if empty.project(data.X[:: len(data) // len(rows)])[1].mean() < errors[name] ** 2:
        consider(inducing, empty.absorb(data), 1.0)
    scores = "; ".join(f"{solver}: {error:.3g}" for solver, error in errors.items())
    return best, f"{name}, since {len(data):,} rows are too many to solve exactly (held-out error of {scores})"
