"""Central intervals from a prediction's mean and standard deviation, within the values that the output can take.

They are normal, except above a limit that the output never reaches. There they are log-normal, which is all but normal
far from the limit.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array

Z95 = 1.959963984540054
# In standard deviations. A mean that is nearer than this to the lower limit says nothing more of the skew.
_LEAST_HEIGHT = 0.01


class Support(NamedTuple):
    """The values that an output can take."""

    low: float = -math.inf
    high: float = math.inf
    is_low_open: bool = False
    """Whether the output stays above `low`, rather than resting on it."""

    def hull(self, other: "Support") -> "Support":
        return Support(min(self.low, other.low), max(self.high, other.high), self.is_low_open and other.is_low_open)

    def clip(self, values: Array) -> Array:
        return values if self == UNBOUNDED else np.clip(values, self.low, self.high)

    def interval(self, mean: Array, std: Array, level: float = 0.95) -> tuple[Array, Array]:
        z = NormalDist().inv_cdf(0.5 + level / 2)
        if not self.is_low_open:
            return self.clip(mean - z * std), self.clip(mean + z * std)
        height = np.maximum(mean - self.low, _LEAST_HEIGHT * std + 1e-300)
        log_std = np.arcsinh(2 * std / height) / 2  # the reverse of how `solvers.transformed` gives the deviation
        lower = self.low + (mean - self.low) * np.exp(-z * log_std)
        return self.clip(lower), self.clip(mean + height * np.expm1(z * log_std))


UNBOUNDED = Support()
