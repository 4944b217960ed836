"""Tune a large table's kernel under an approximation.

A subset cannot see detail finer than its own spacing. So its winner is only one candidate: plain kernels
that start afresh compete with it, on held-out rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpfuse import progress
from gpfuse.arrays import Array, Indices
from gpfuse.inference.fitting import tolerance_for
from gpfuse.inference.inducing import Inducing
from gpfuse.inference.model import Data, Model
from gpfuse.inference.newton import minimise
from gpfuse.inference.objective import Objective
from gpfuse.inference.vecchia import Vecchia
from gpfuse.kernels import Exponential, Gaussian, Matern32
from gpfuse.selection.metrics import held_out_scores
from gpfuse.selection.recipe import Choice, Recipe

_MOST_STEPS, _MOST_ROUNDS = 12, 3
# Neighbours are chosen again while the length scales change, against each other, by more than this in log.
_SETTLED = 0.3
_STILL_IN_THE_RACE = 1.03


class Tuned(NamedTuple):
    model: Model
    theta: Array
    log_likelihood: float
    """Scaled up from the rows that tuning used."""
    score: float = np.inf


def _tune(solver: Vecchia | Inducing, model: Model, theta: Array, data: Data, prior_weight: float) -> Tuned:
    for _ in range(_MOST_ROUNDS):
        progress.report(f"preparing {solver} for {model.formula()}")
        likelihood, start = solver.likelihood(model, data, theta), theta
        if data.y.any():
            tolerance = tolerance_for(likelihood.rows_used) / 6
            theta = minimise(Objective(likelihood, prior_weight), start, tolerance, _MOST_STEPS).theta
        change = (theta - start)[model.positions("length_scale")[: len(model.domain.inputs)]]
        if not len(change) or change.std() < _SETTLED:
            break
    return Tuned(model, theta, -likelihood.loss(theta) * len(data) / likelihood.rows_used)


def _afresh(model: Model) -> Array:
    """Short, equal length scales, so that the first neighbours are near in every input."""
    start = model.space.start.copy()
    start[model.positions("length_scale")] -= 1.0
    return np.clip(start, model.space.lower, model.space.upper)


def tune_on_all_rows(recipe: Recipe, solver: Vecchia | Inducing, small: Choice, data: Data, rows: Indices) -> Tuned:
    """`small` is the subset's fit, and `rows` are those to score."""

    def score(model: Model, theta: Array) -> float:
        return held_out_scores(solver.posterior(model, theta, data), rows)[0]

    def scored(model: Model, start: Array) -> Tuned:
        tuned = _tune(solver, model, start, data, recipe.prior_weight)
        return tuned._replace(score=score(model, tuned.theta))

    if isinstance(solver, Inducing) or not data.y.any():
        return _tune(solver, small.model, small.theta, data, recipe.prior_weight)
    first = recipe.first_model(small.model.domain)
    best = middle = scored(first, _afresh(first))
    for families in ((Matern32, Exponential), (Gaussian,)) if recipe.kernel is None else ():
        for family in families if best is middle else ():
            rival = scored(replace(first, kernel=family()), best.theta)
            if rival.score >= best.score:
                break
            best = rival
    if score(small.model, small.theta) < _STILL_IN_THE_RACE * best.score:
        best = min(best, scored(small.model, small.theta), key=lambda each: each.score)
    return best
