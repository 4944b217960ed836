"""Hyperparameters: what a user may say about one, and the entry of the vector θ that it becomes.

A setting is nothing (learn it), a number (learn it from there), `Fixed`, `Bounded` or a `Prior`. Positive
parameters stand in θ as their logarithms.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Input
from gpfuse.errors import InputError

Numbers: TypeAlias = float | Sequence[float] | Array

# A user's prior may take a parameter this many of its standard deviations from its median.
_PRIOR_REACH = 5


@dataclass(frozen=True, eq=False)
class Fixed:
    """A hyperparameter that fitting leaves alone.

    Parameters
    ----------
    value : float, or one for each input

    Examples
    --------
    >>> from gpfuse.kernels import Periodic
    >>> yearly = Periodic(period=Fixed(365.25))
    """

    value: Numbers


@dataclass(frozen=True, eq=False)
class Bounded:
    """A hyperparameter that is learned between two limits.

    Parameters
    ----------
    low, high : float, or one for each input
        A limit of zero or infinity leaves the default limit in force.
    start : float, or one for each input, optional
        Where the optimiser starts.

    Examples
    --------
    >>> from gpfuse.kernels import Gaussian
    >>> slow = Gaussian(length_scale=Bounded(5, 100))
    """

    low: Numbers
    high: Numbers
    start: Numbers | None = None


@dataclass(frozen=True, eq=False)
class Prior:
    """A hyperparameter that is learned under a log-normal prior.

    Parameters
    ----------
    median : float, or one for each input
    spread : float, default 1
        The standard deviation of the logarithm.
    spike : float, default 0
        On a variance, the probability that it is exactly zero, which makes this a spike-and-slab prior. Only
        sampling takes the spike into account.

    Examples
    --------
    >>> from gpfuse.kernels import Matern52
    >>> about_two = Matern52(length_scale=Prior(2.0, 0.5))
    """

    median: Numbers
    spread: float = 1.0
    spike: float = 0.0


Setting: TypeAlias = Numbers | Fixed | Bounded | Prior | Sequence[Any] | None


def spread_over(setting: Setting, count: int, name: str) -> list[Any]:
    """One setting for each of `count` parameters, from one for all or from a list."""
    if setting is None or type(setting) is float:
        return [setting] * count
    if isinstance(setting, Fixed | Bounded | Prior):
        if all(type(field) is float for field in vars(setting).values()):  # the common case, made quick
            return [setting] * count
        fields = [spread_over(field, count, name) for field in vars(setting).values()]
        return [type(setting)(*values) for values in zip(*fields, strict=True)]
    setting = setting.tolist() if isinstance(setting, np.ndarray) else setting
    if not isinstance(setting, Sequence) or isinstance(setting, str):
        return [setting] * count
    if len(setting) not in (1, count):
        raise InputError(f"{name} has {len(setting)} values, but {count} are needed.")
    return list(setting) * (count // len(setting))


class Parameter(NamedTuple):
    """One entry of θ, with its normal prior. The numbers are in θ's own scale, which is the logarithm if `is_log`."""

    centre: float
    spread: float
    lower: float
    upper: float
    start: float
    spike: float
    is_log: bool
    is_started: bool
    """Whether the user chose the start."""
    owner: int
    """Which leaf of the kernel it belongs to, counted from the left. The noise's owners are negative."""
    owner_name: str
    field: str
    input: Input | None

    @property
    def name(self) -> str:
        """As a model file has it: `matern52.log_length_scale.camber`."""
        quantity = f"log_{self.field}" if self.is_log else self.field
        return f"{self.owner_name}.{quantity}" + (f".{self.input.name}" if self.input else "")

    def value(self, theta: float) -> float:
        """In the user's units, from its entry in θ."""
        return math.exp(theta) if self.is_log else float(theta)

    def entry(self, value: Any) -> float:
        """Its entry in θ, from a value in the user's units."""
        if not isinstance(value, Real) or math.isnan(value) or (self.is_log and value < 0):
            wanted = "a positive number" if self.is_log else "a number"
            raise InputError(f"{self.field} must be {wanted}, not {value!r}.")
        if not self.is_log:
            return float(value)
        return math.log(value) if value else -math.inf

    def with_setting(self, setting: Any) -> "Parameter":
        """This default, changed by what the user said of it."""
        centre, spread, lower, upper, start, spike = self[:6]
        given = None
        if isinstance(setting, Fixed):
            given = lower = upper = centre = self.entry(setting.value)
        elif isinstance(setting, Bounded):
            low, high = self.entry(setting.low), self.entry(setting.high)
            if low > high:
                raise InputError(f"The bounds of {self.field} are in the wrong order.")
            lower = low if math.isfinite(low) else min(lower, high - 1)
            upper = high if math.isfinite(high) else max(upper, lower + 1)
            given = None if setting.start is None else self.entry(setting.start)
            centre = min(max(centre, lower), upper)
        elif isinstance(setting, Prior):
            start = centre = self.entry(setting.median)
            spread, spike = setting.spread, setting.spike
            if not (spread > 0 and 0 <= spike < 1):
                raise InputError(f"The prior of {self.field} needs spread > 0 and 0 <= spike < 1.")
            lower = min(lower, centre - _PRIOR_REACH * spread)
            upper = max(upper, centre + _PRIOR_REACH * spread)
        else:
            given = self.entry(setting)
            lower, upper = min(lower, given), max(upper, given)
        if not math.isfinite(lower + upper):
            raise InputError(f"{self.field} must be finite and greater than zero.")
        start = min(max(start if given is None else given, lower), upper)
        return Parameter(centre, spread, lower, upper, start, spike, self.is_log, given is not None, *self[8:])


class Hyperprior(NamedTuple):
    """The priors, bounds and starts of all of θ, as arrays."""

    centre: Array
    spread: Array
    lower: Array
    upper: Array
    start: Array
    spike: Array

    @classmethod
    def of(cls, parameters: Sequence[Parameter]) -> "Hyperprior":
        columns = np.array([parameter[: len(cls._fields)] for parameter in parameters])
        return cls(*columns.T.copy())

    @property
    def is_free(self) -> np.ndarray:
        return self.lower < self.upper

    @property
    def free_count(self) -> int:
        return int(np.count_nonzero(self.lower < self.upper))

    def clipped(self, theta: Array) -> Array:
        return np.minimum(np.maximum(theta, self.lower), self.upper)
