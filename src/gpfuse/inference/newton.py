"""The optimiser: Newton's method on the average information, with a secant correction and a step limit."""

import math
from typing import NamedTuple

from gpfuse import progress
from gpfuse.arrays import Array
from gpfuse.inference.objective import Objective
from gpfuse.numerics.newton_step import apply_secant, newton_step

# On many rows a step is dear, and the last few units of likelihood do not show.
_MANY_ROWS, _QUADRATIC_SLACK = 1500, 5.0
_FIRST_RADIUS, _LARGEST_RADIUS, _SMALLEST_RADIUS = 2.0, 6.0, 1e-3


class Optimum(NamedTuple):
    theta: Array
    loss: float
    curvature: Array | None
    """At the last point where it was computed; None if the start was infeasible."""


def minimise(objective: Objective, theta: Array, tolerance: float, most_steps: int = 100) -> Optimum:
    """Stop after a step that both promised and gained less than `tolerance`.

    That last step needs no gradient, and leaves the factorisation ready for the posterior.
    """
    space, rows = objective.space, len(objective.likelihood.data)
    loss = objective.loss(theta)
    if not math.isfinite(loss):
        return Optimum(theta, loss, None)
    gradient, curvature = objective.derivatives(theta)
    radius = _FIRST_RADIUS
    for step in range(1, most_steps + 1):
        progress.report(f"tuning on {rows:,} rows, step {step}")
        proposal, promise = newton_step(theta, gradient, curvature, space.lower, space.upper, radius)
        if not promise > 1e-3 * tolerance:
            break
        proposed_loss = objective.loss(proposal)
        gain = loss - proposed_loss
        if not gain > 0:
            radius = 0.3 * abs(proposal - theta).max()
            if radius < _SMALLEST_RADIUS or promise < 0.2 * tolerance:
                break
            continue
        moved, theta, loss = proposal - theta, proposal, proposed_loss
        # Where the quadratic model has proved right, its optimum is the true one and little is left.
        is_quadratic = rows > _MANY_ROWS and abs(gain - promise) < 0.2 * promise and abs(moved).max() < 0.5 * radius
        if max(promise, gain) < tolerance * (_QUADRATIC_SLACK if is_quadratic else 1.0) or step == most_steps:
            break
        if gain > 0.6 * promise:
            radius = min(1.7 * radius, _LARGEST_RADIUS)
        elif gain < 0.25 * promise:
            radius = 0.6 * abs(moved).max()
        previous = gradient
        gradient, curvature = objective.derivatives(theta)
        apply_secant(curvature, moved, gradient - previous)
    return Optimum(theta, loss, curvature)
