"""The autocovariance of εₜ = Σaᵢεₜ₋ᵢ + eₜ + Σbⱼeₜ₋ⱼ."""

import numpy as np

from gpfuse.arrays import Array


def coefficients_from(partial_correlations: Array) -> Array:
    """The Durbin-Levinson recursion: any values inside (−1, 1) give a stationary process."""
    coefficients = np.empty(0)
    for partial in partial_correlations:
        coefficients = np.append(coefficients - partial * coefficients[::-1], partial)
    return coefficients


def coefficients(theta: Array, p: int) -> tuple[Array, Array]:
    """a and b, from tanh⁻¹ of the partial autocorrelations of each. Any θ gives a stationary, invertible process."""
    partial = np.tanh(theta)
    return coefficients_from(partial[:p]), -coefficients_from(-partial[p:])


def autocovariance(ar: Array, ma: Array, lags: int) -> Array:
    """γ(0), …, γ(lags − 1) for innovations of unit variance."""
    from scipy.signal import lfilter

    order = max(len(ar), len(ma)) + 1
    moving, recursion = np.append(1.0, ma), np.append(1.0, -ar)
    response = lfilter(moving, recursion, np.eye(1, len(moving))[0])
    # γ(k) − Σaᵢγ(|k − i|) = Σⱼ bⱼ ψⱼ₋ₖ, where ψ is the response to one impulse.
    forcing = np.zeros(max(order, lags))
    forcing[: len(moving)] = np.correlate(moving, response, "full")[len(ma) :]
    system = np.zeros((order, order))
    for lag in range(order):
        np.add.at(system[lag], np.abs(lag - np.arange(len(recursion))), recursion)
    head = np.linalg.solve(system, forcing[:order])
    forcing[:order] = np.convolve(recursion, head)[:order]
    return lfilter([1.0], recursion, forcing)[:lags]
