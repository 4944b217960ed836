"""One bounded Newton step. It is compiled because on small tables NumPy's overhead would dominate a fit."""

import numpy as np

from gpfuse.arrays import Array
from gpfuse.numerics import lapack
from gpfuse.numerics.jit import compiled


@compiled
def apply_secant(curvature: Array, moved: Array, gradient_change: Array) -> None:
    """A damped BFGS update in place, so that the curvature agrees with what the last step saw."""
    count = len(moved)
    expected = np.empty(count)
    modelled = seen = 0.0
    for i in range(count):
        expected[i] = 0.0
        for j in range(count):
            expected[i] += curvature[i, j] * moved[j]
        modelled += moved[i] * expected[i]
        seen += moved[i] * gradient_change[i]
    # Over a long step the true curvature changes, and its average would mislead.
    if not 1e-12 < modelled < 20.0:
        return
    trust = 1.0 if seen >= 0.2 * modelled else 0.8 * modelled / (modelled - seen)  # Powell's damping
    seen = trust * seen + (1.0 - trust) * modelled
    for i in range(count):
        change_i = trust * gradient_change[i] + (1.0 - trust) * expected[i]
        for j in range(count):
            change_j = trust * gradient_change[j] + (1.0 - trust) * expected[j]
            curvature[i, j] += change_i * change_j / seen - expected[i] * expected[j] / modelled


@compiled
def newton_step(
    theta: Array, gradient: Array, curvature: Array, lower: Array, upper: Array, radius: float
) -> tuple[Array, float]:
    """The next θ, at most `radius` away in each parameter, and the fall in the loss that it promises."""
    count = len(theta)
    system, step, proposal = np.empty((count, count)), np.empty(count), np.empty(count)
    held = np.empty(count)
    for i in range(count):
        pushed_out = theta[i] <= lower[i] if gradient[i] > 0 else theta[i] >= upper[i]
        held[i] = 1.0 if pushed_out else 0.0
    # Damping shortens the steps of poorly known parameters and leaves the well known ones alone.
    damping = 0.0
    for _ in range(60):
        for i in range(count):
            for j in range(count):
                system[i, j] = 0.0 if held[i] or held[j] else curvature[i, j]
            system[i, i] += 1.0 if held[i] else damping + 0.5 * abs(gradient[i]) / radius + 1e-9
            step[i] = 0.0 if held[i] else -gradient[i]
        longest = np.inf
        if lapack.cholesky(system):
            lapack.solve_lower(system, step)
            lapack.solve_upper(system, step)
            longest = 0.0
            for i in range(count):
                longest = max(longest, abs(step[i]))
        if longest <= radius:
            promise = 0.0
            for i in range(count):
                proposal[i] = min(max(theta[i] + step[i], lower[i]), upper[i])
                step[i] = proposal[i] - theta[i]
            for i in range(count):
                promise -= gradient[i] * step[i]
                for j in range(count):
                    promise -= 0.5 * step[i] * curvature[i, j] * step[j]
            if promise >= 0.0:  # a step cut short by a bound may point uphill
                return proposal, promise
        damping = max(3.0 * damping, 0.03)
    return theta, 0.0
