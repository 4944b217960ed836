"""Candidate periods from a periodogram. The likelihood has too many optima in a period to search it blindly."""

from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array

_OVERSAMPLING = 8
_FEWEST_CYCLES = 1.5


class Peak(NamedTuple):
    period: float
    share: float
    """Of the variance of y that a sine of this period explains."""


def strongest_periods(x: Array, y: Array, count: int) -> list[Peak]:
    """The highest peaks, up to the Nyquist frequency of the distinct x. Uneven x is binned on a fine grid."""
    distinct = np.unique(x)
    if len(distinct) < 8:
        return []
    span = distinct[-1] - distinct[0]
    position = (x - distinct[0]) / span
    y = y - np.polyval(np.polyfit(position, y, 2 if len(distinct) > 30 else 1), position)
    bins = _OVERSAMPLING * len(distinct)
    binned = np.bincount((position * bins + 0.5001).astype(int), y)
    length = 1 << int(_OVERSAMPLING * bins).bit_length()
    cycles = np.fft.rfftfreq(length, 1 / bins)
    power = 2 * np.abs(np.fft.rfft(binned, length)) ** 2 / (len(y) * (y @ y) or 1.0)
    power = power.round(9)  # on a grid, aliases tie, and rounding must not choose among them
    is_peak = np.r_[False, (power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]), False]
    peaks = np.flatnonzero(is_peak & (cycles >= _FEWEST_CYCLES) & (cycles < 0.45 * len(distinct)))
    return [Peak(span / cycles[at], power[at]) for at in peaks[np.argsort(-power[peaks], kind="stable")[:count]]]
