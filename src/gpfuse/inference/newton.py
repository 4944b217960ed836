"""The optimiser: Newton's method on the average information (Gilmour, Thompson and Cullis 1995).

It minimises −log p(y | θ) − w log p(θ) for any solver. The average information ½ (∂ᵢC α)ᵀ C⁻¹ (∂ⱼC α) is a positive
approximation of the Hessian that costs little beyond the gradient. A secant update corrects it, and a trust region
limits each step.
"""

import math
from typing import NamedTuple

import numpy as np

from gpfuse import progress
from gpfuse.arrays import Array
from gpfuse.kernels.parameters import Hyperprior
from gpfuse.numerics.newton_step import apply_secant, newton_step
from gpfuse.solvers.posterior import Likelihood

# On many rows a step is dear, so the tolerance is this much wider once the quadratic model has proved right.
_MANY_ROWS, _QUADRATIC_SLACK = 1500, 5.0
# The trust radius, in θ: a factor of e² at first, and never more than e⁶ in one step.
_FIRST_RADIUS, _LARGEST_RADIUS, _SMALLEST_RADIUS = 2.0, 6.0, 1e-3
# The radius grows after a step that gained this share of its promise, and shrinks after one that gained only that.
_GOOD_STEP, _POOR_STEP = 0.6, 0.25


class Objective:
    """A likelihood's loss, plus the priors' with a weight."""

    def __init__(self, likelihood: Likelihood, hyperprior: Hyperprior, prior_weight: float = 1.0) -> None:
        self.likelihood, self.hyperprior = likelihood, hyperprior
        self._precision = prior_weight / hyperprior.spread**2
        self._curvature = np.diag(self._precision)

    def loss(self, theta: Array) -> float:
        offset = theta - self.hyperprior.centre
        return self.likelihood.loss(theta) + 0.5 * float((offset * offset).dot(self._precision))

    def derivatives(self, theta: Array) -> tuple[Array, Array]:
        gradient, curvature = self.likelihood.derivatives(theta)
        gradient += self._precision * (theta - self.hyperprior.centre)
        curvature += self._curvature
        return gradient, curvature


class Optimum(NamedTuple):
    theta: Array
    loss: float
    curvature: Array | None
    """At the last point where it was computed; None if nothing could be tuned."""


def tolerance_for(rows: int) -> float:
    """In log-likelihood. A gain this small no longer shows in the predictions."""
    return 0.03 + 0.006 * rows


def minimise(objective: Objective, theta: Array, tolerance: float, most_steps: int = 100) -> Optimum:
    """Stop after a step that both promised and gained less than `tolerance`.

    That last step needs no gradient, and leaves the factorisation ready for the posterior.
    """
    lower, upper = objective.hyperprior.lower, objective.hyperprior.upper
    rows = len(objective.likelihood.data)
    loss = objective.loss(theta)
    if not math.isfinite(loss):
        return Optimum(theta, loss, None)
    gradient, curvature = objective.derivatives(theta)
    radius = _FIRST_RADIUS
    for step in range(1, most_steps + 1):
        progress.report(f"tuning on {rows:,} rows, step {step}")
        proposal, promise = newton_step(theta, gradient, curvature, lower, upper, radius)
        if not promise > 1e-3 * tolerance:  # not worth a factorisation
            break
        proposed_loss = objective.loss(proposal)
        gain, moved = loss - proposed_loss, proposal - theta
        if not gain > 0:
            radius = 0.3 * abs(moved).max()
            if radius < _SMALLEST_RADIUS or promise < 0.2 * tolerance:
                break
            continue
        theta, loss = proposal, proposed_loss
        is_quadratic = rows > _MANY_ROWS and abs(gain - promise) < 0.2 * promise and abs(moved).max() < 0.5 * radius
        enough = _QUADRATIC_SLACK * tolerance if is_quadratic else tolerance
        if max(promise, gain) < enough or step == most_steps:
            break
        if gain > _GOOD_STEP * promise:
            radius = min(1.7 * radius, _LARGEST_RADIUS)
        elif gain < _POOR_STEP * promise:
            radius = 0.6 * abs(moved).max()
        previous = gradient
        gradient, curvature = objective.derivatives(theta)
        apply_secant(curvature, moved, gradient - previous)
    return Optimum(theta, loss, curvature)
