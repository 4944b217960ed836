"""One source with any solver, and so a table that is too large to factorise at every step.

Its kernel is searched on a subset and tuned under an approximation on all rows. A subset cannot see detail finer than
its own spacing, so plain kernels that start afresh compete with its winner. The cheapest solver whose leave-one-out
score is as good as any then gives the posterior.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpfuse import progress
from gpfuse.arrays import Array, Indices
from gpfuse.data.dataset import Dataset, subset_order
from gpfuse.data.inputs import Domain
from gpfuse.errors import InputError
from gpfuse.fitting.exact import MOST_SEARCHED_ROWS, fit_exactly
from gpfuse.fitting.kernel_search import KernelSearch
from gpfuse.fitting.metrics import leave_one_out_scores
from gpfuse.fitting.outliers import without_outliers
from gpfuse.fitting.spec import SourceFit, SourceSpec
from gpfuse.inference import Tuned, tune
from gpfuse.inference.newton import Objective, minimise, tolerance_for
from gpfuse.kernels import Exponential, Gaussian, Matern32
from gpfuse.kernels.model import Model
from gpfuse.numerics.devices import fits_on_card
from gpfuse.numerics.memory import fits_in_memory
from gpfuse.solvers import Approximation, Inducing, Posterior, Vecchia
from gpfuse.solvers.exact import ExactLikelihood
from gpfuse.solvers.mixture import is_worth_reducing, probe_points, reduced

# On two cores, an exact fit to the first takes a few seconds, as does one factorisation of the second.
_MOST_ROWS_TUNED_EXACTLY, _MOST_ROWS_SOLVED_EXACTLY = 4000, 10_000
# A card factorises this many in about a second. A fit holds the factors of a few rivals, and one more to work in.
_MOST_ROWS_ON_A_CARD, _MATRICES_OF_A_FIT = 45_000, 4
# These give a score to about 2%.
_SCORED_ROWS = 2000
# Tuning takes so many steps, and chooses the neighbours anew up to so many times: while the length scales still
# change against each other by more than this in logarithm.
_MOST_STEPS, _MOST_ROUNDS, _SETTLED = 12, 3, 0.3
# The subset's winner is tuned on all rows only if its score is within this factor of the best.
_STILL_IN_THE_RACE = 1.03
# More neighbours must lower the score by this factor.
_NEIGHBOUR_COUNTS, _WORTH_THE_COST = (50, 150, 400), 0.99
# The rows that are examined as outliers, each with some neighbours. If all of them fail, they are a heavy tail.
_SUSPECTS, _NEIGHBOURS_OF_A_SUSPECT = 20, 12


def is_exact(spec: SourceSpec, rows: int) -> bool:
    """Whether so many rows are tuned with the exact solver."""
    if spec.solver != "auto":
        return spec.solver == "exact"
    if spec.device == "cpu" or not _MOST_ROWS_TUNED_EXACTLY < rows <= _MOST_ROWS_ON_A_CARD:
        return rows <= _MOST_ROWS_TUNED_EXACTLY
    return fits_on_card(_MATRICES_OF_A_FIT * rows**2)


def fit_source(spec: SourceSpec, domain: Domain, data: Dataset) -> SourceFit:
    """The fit of a source that is linked to no other."""
    model = spec.first_model(domain)
    needs_exact = spec.hyperparameters == "sample" or spec.optimizer is not None
    if is_exact(spec, len(data)) or (spec.solver == "auto" and (needs_exact or model.compiled.tables)):
        found = fit_exactly(spec, model, data)
        if found.is_sampled and is_worth_reducing(found.posterior):
            return replace(found, posterior=reduced(found.posterior, probe_points(domain, data)))
        return found
    if needs_exact:
        raise InputError('Sampled hyperparameters and coordinate descent need solver="exact".')
    return _fit_approximately(spec, model, data)


def _fit_approximately(spec: SourceSpec, model: Model, data: Dataset) -> SourceFit:
    order = subset_order(data, model.domain.inputs)
    first = tune(model, data.take(order[:MOST_SEARCHED_ROWS]))
    if spec.checks_outliers and (is_outlier := _outliers(first, data)).any():
        data = data.take(~is_outlier)
        return fit_source(replace(spec, outliers=False), model.domain.for_output(data.y), data)
    on_subset = KernelSearch(spec, first).run()[0] if spec.kernel is None and np.ptp(first.data.y) else first
    solver = Vecchia() if isinstance(spec.solver, str) else spec.solver
    model, theta, log_likelihood, _ = _tune_on_all_rows(spec, solver, on_subset, data, order[:_SCORED_ROWS])
    if isinstance(spec.solver, str):
        posterior, reason = _cheapest_good_posterior(model, theta, data, order[:_SCORED_ROWS])
    else:
        posterior, reason = solver.posterior(model.compiled, theta, data), f"{solver}, as asked"
    return SourceFit(posterior, model, theta, log_likelihood, log_likelihood, log_likelihood, solver=reason)


def _outliers(first: Tuned, data: Dataset) -> np.ndarray:
    """Which rows are gross outliers. Those that the subset's fit misses most join it, with their neighbours."""
    assert data.row is not None and first.data.row is not None
    progress.report("checking for outliers")
    is_examined = np.isin(data.row, first.data.row)
    if not is_examined.all():
        cube = first.model.domain.unit_cube(data.X)
        norms = np.einsum("ij,ij->i", cube, cube)
        errors = np.abs(data.y - first.posterior.predict_mean(data))
        for row in np.argsort(-errors)[:_SUSPECTS]:
            nearest = np.argpartition(norms - 2 * cube @ cube[row], _NEIGHBOURS_OF_A_SUSPECT)
            is_examined[[row, *nearest[:_NEIGHBOURS_OF_A_SUSPECT]]] = True
    kept = without_outliers(tune(first.model, data.take(is_examined), start=first.theta)).data
    assert kept.row is not None
    is_outlier = is_examined & ~np.isin(data.row, kept.row)
    return is_outlier & (is_outlier.sum() < _SUSPECTS)


class _Candidate(NamedTuple):
    model: Model
    theta: Array
    log_likelihood: float
    """Scaled up from the rows that tuning used."""
    score: float = np.inf


def _tune_under(solver: Approximation, model: Model, theta: Array, data: Dataset, prior_weight: float) -> _Candidate:
    main_scales = model.positions("length_scale")[: len(model.domain.inputs)]
    for _ in range(_MOST_ROUNDS):
        progress.report(f"preparing {solver} for {model.formula()}")
        likelihood, start = solver.likelihood(model, theta, data), theta
        if data.y.any():
            tolerance = tolerance_for(likelihood.rows_used) / 6  # these rows stand for many more
            theta = minimise(Objective(likelihood, model.hyperprior, prior_weight), start, tolerance, _MOST_STEPS).theta
        if not main_scales or (theta - start)[main_scales].std() < _SETTLED:
            break
    return _Candidate(model, theta, -likelihood.loss(theta) * len(data) / likelihood.rows_used)


def _fresh_start(model: Model) -> Array:
    """Short, equal length scales, so that the first neighbours are near in every input."""
    start = model.hyperprior.start.copy()
    start[model.positions("length_scale")] -= 1.0
    return model.hyperprior.clipped(start)


def _tune_on_all_rows(
    spec: SourceSpec, solver: Approximation, on_subset: Tuned, data: Dataset, scored_rows: Indices
) -> _Candidate:
    def score(model: Model, theta: Array) -> float:
        return leave_one_out_scores(solver.posterior(model.compiled, theta, data), scored_rows)[0]

    def scored(model: Model, start: Array) -> _Candidate:
        tuned = _tune_under(solver, model, start, data, spec.prior_weight)
        return tuned._replace(score=score(model, tuned.theta))

    if not solver.resolves_detail or not data.y.any():
        return _tune_under(solver, on_subset.model, on_subset.theta, data, spec.prior_weight)
    first = spec.first_model(on_subset.model.domain)
    best = middle = scored(first, _fresh_start(first))
    if spec.kernel is None:
        for family in (Matern32, Exponential):  # rougher, for as long as that helps
            rival = scored(replace(first, kernel=family()), best.theta)
            if rival.score >= best.score:
                break
            best = rival
        if best is middle:
            best = min(best, scored(replace(first, kernel=Gaussian()), best.theta), key=lambda each: each.score)
    if score(on_subset.model, on_subset.theta) < _STILL_IN_THE_RACE * best.score:
        best = min(best, scored(on_subset.model, on_subset.theta), key=lambda each: each.score)
    return best


def _cheapest_good_posterior(model: Model, theta: Array, data: Dataset, scored_rows: Indices) -> tuple[Posterior, str]:
    """With the reason for it, in words."""
    if len(data) <= _MOST_ROWS_SOLVED_EXACTLY and fits_in_memory(_MATRICES_OF_A_FIT * len(data) ** 2):
        progress.report(f"solving for {len(data):,} rows")
        exact = ExactLikelihood(model.compiled, data).posterior(theta)
        return exact, "exact, since it fits in memory; tuned under Vecchia"
    local = Vecchia().posterior(model.compiled, theta, data)
    best: Posterior = local
    best_name, best_score = "", np.inf
    errors: dict[str, float] = {}

    def consider(solver: Approximation, posterior: Posterior, margin: float) -> bool:
        nonlocal best, best_name, best_score
        progress.report(f"scoring {solver}")
        score, errors[str(solver)] = leave_one_out_scores(posterior, scored_rows)
        is_better = score < margin * best_score
        if is_better:
            best, best_name, best_score = posterior, str(solver), score
        return is_better

    for count in _NEIGHBOUR_COUNTS:
        if not consider(Vecchia(count), local.with_neighbours(count), _WORTH_THE_COST):
            break
    # A pass over all rows is wasted if the inducing points alone miss more than Vecchia does.
    empty = Inducing().prior(model.compiled, theta, data)
    sample = data.take(np.arange(0, len(data), len(data) // len(scored_rows)))
    if empty.project(sample)[1].mean() < errors[best_name] ** 2:
        consider(Inducing(), empty.absorb(data), 1.0)
    scores = "; ".join(f"{solver}: {error:.3g}" for solver, error in errors.items())
    return best, f"{best_name}, since {len(data):,} rows are too many to solve exactly (held-out RMSE of {scores})"
