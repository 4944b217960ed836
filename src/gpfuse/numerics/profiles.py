"""The stationary kernels as functions of the squared distance r².

Each gives k, dk/dr² and dk/d(log shape). They are plain arithmetic on the elementary functions that they are handed,
so Numba compiles them for the processor and CuPy for a graphics card.
"""

from collections.abc import Callable
from typing import Any

Profile = Callable[[Any, Any], tuple[Any, Any, Any]]


def profiles(decay: Callable, logarithm: Callable, sqrt: Callable, maximum: Callable) -> tuple[Profile, ...]:
    """In the order of `layout.PROFILE_NAMES`. decay(x) is exp(−x)."""

    def gaussian(squared: Any, shape: Any) -> tuple[Any, Any, Any]:
        fall = decay(0.5 * squared)
        return fall, -0.5 * fall, 0.0

    def exponential(squared: Any, shape: Any) -> tuple[Any, Any, Any]:
        r = sqrt(squared)
        fall = decay(r)
        return fall, -0.5 * fall / maximum(r, 1e-100), 0.0

    def matern32(squared: Any, shape: Any) -> tuple[Any, Any, Any]:
        r = sqrt(3.0 * squared)
        fall = decay(r)
        return (1.0 + r) * fall, -1.5 * fall, 0.0

    def matern52(squared: Any, shape: Any) -> tuple[Any, Any, Any]:
        r = sqrt(5.0 * squared)
        fall = decay(r)
        return (1.0 + r + r * r * (1 / 3)) * fall, -5 / 6 * (1.0 + r) * fall, 0.0

    def rational_quadratic(squared: Any, shape: Any) -> tuple[Any, Any, Any]:
        base = 1.0 + squared * (0.5 / shape)
        exponent = shape * logarithm(base)
        fall = decay(exponent)
        slope = -0.5 * fall / base
        return fall, slope, -fall * exponent - slope * squared

    return gaussian, exponential, matern32, matern52, rational_quadratic
