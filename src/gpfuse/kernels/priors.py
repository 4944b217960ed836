"""Every default prior, with its reason. They are weak: a few dozen rows overrule them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpfuse.data import Input


class DefaultPrior(NamedTuple):
    """A normal prior on a parameter's logarithm (or on the parameter), and how far it may go from the centre."""

    spread: float
    below: float
    above: float
    is_log: bool = True


# Very smooth functions want a variance far above that of the data; an unused term wants none.
VARIANCE = DefaultPrior(3.0, 25.0, 16.0)
# An input that does not matter must be free to reach a thousand times its range.
LENGTH_SCALE = DefaultPrior(1.8, 12.0, 8.0)
# Exact simulators and noisy experiments must both be plausible, so this spans many decades.
NOISE_VARIANCE = DefaultPrior(6.0, 24.0, 14.0)
TYPICAL_NOISE_SHARE = 1e-5
# The first guess is noisier than the centre: a fit recovers faster from too much noise than too little.
STARTING_NOISE_SHARE = 3e-2
# Log-variance of the noise changes by a few units across an input's range, if it changes at all.
NOISE_WEIGHT = DefaultPrior(1.5, 15.0, 15.0, is_log=False)
# A period is set by the data alone; the prior only keeps it finite.
PERIOD = DefaultPrior(3.0, 12.0, 5.0)
# From heavy tails (0.01) to a kernel that cannot be told from the Gaussian (1,000).
TAIL_SHAPE = DefaultPrior(1.5, 5.0, 7.0)
# A bend of 5 is the logarithm of an input that spans two decades.
BEND = DefaultPrior(2.0, 12.0, 12.0, is_log=False)
# In units of the ratio of the sources' spreads; either sign, so that a negated source is as good.
LINK = DefaultPrior(3.0, 1e3, 1e3, is_log=False)
# tanh⁻¹ of a partial autocorrelation; the limits stay just inside stationarity.
PARTIAL_CORRELATION = DefaultPrior(1.0, 4.0, 4.0, is_log=False)
# On the unit cube. A change of regime typically takes a tenth of the range, and may be a sheer step.
SHARPNESS, TYPICAL_SHARPNESS = DefaultPrior(1.5, 3.0, 5.0), 30.0
# The guess of its plane, from a stationary model's errors, is good to about this much.
PLANE = DefaultPrior(0.3, 1.2, 1.2, is_log=False)
# Nothing is known of a user's own parameter but that it is positive and roughly where they put it.
CUSTOM = DefaultPrior(3.0, 12.0, 12.0)

# The mean's coefficients are integrated out under priors this wide, in units of the output's variance.
OFFSET_VARIANCE = 10.0
SLOPE_VARIANCE = 100.0
# Midway between an input's only two levels, unseen curvature then has half the standard deviation of the output.
CURVATURE_VARIANCE = 4.0


# A change of category is a whole unit, and two random numbers are 0.4 of their range apart.
_RANGE_OF_A_CATEGORY = 2.5


def ranges_of(inputs: Sequence[Input]) -> list[float]:
    """The distance that each input spans, as a kernel sees it."""
    return [_RANGE_OF_A_CATEGORY if each.categories else each.span for each in inputs]


def typical_length_scales(inputs: Sequence[Input]) -> list[float]:
    """Half of each range for one input. Distances grow with √inputs, and the length scales must keep up."""
    share = 0.5 * math.sqrt(max(sum(each.varies for each in inputs), 1))
    return [share * extent for extent in ranges_of(inputs)]
