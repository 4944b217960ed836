"""Collects the parameters, features and factors that kernels declare, and lays them out as tables."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.kernels.domain import Domain, Input
from gpfuse.kernels.priors import Belief
from gpfuse.kernels.settings import Bounded, Fixed, Prior, Setting, spread_over
from gpfuse.numerics.layout import NONE, TABLE, Layout

Factor = tuple[int, int, int, int]

# The owners of noise parameters are counted up from here, well clear of the kernel's leaves.
FIRST_NOISE_OWNER = -1000


class Term(NamedTuple):
    amplitudes: tuple[int, ...]
    factors: tuple[Factor, ...]


class Parameter(NamedTuple):
    """One entry of θ. The numbers are in θ's own scale, which is the logarithm if `is_log`."""

    centre: float
    spread: float
    lower: float
    upper: float
    start: float
    off: float
    is_log: bool
    is_started: bool
    """Whether the user chose the start."""
    owner: int
    """Which leaf of the kernel it belongs to, counted from the left."""
    field: str
    input: Input | None

    def value(self, theta: float) -> float:
        return math.exp(theta) if self.is_log else float(theta)


@dataclass(frozen=True)
class Tabulated:
    """A factor that Python computes: function(rows of X, other rows, the `count` entries of θ from `first`)."""

    function: Callable[[Array, Array, Array], Array]
    first: int
    count: int
    slot: int
    diagonal: Callable[[Array], Array] | None
    """Only the covariance that a source inherits from those below it has one."""

    @property
    def is_inherited(self) -> bool:
        return self.diagonal is not None

    def own(self, theta: Array) -> Array:
        return theta[self.first : self.first + self.count]


def _in_theta(value: Any, belief: Belief, name: str) -> float:
    if not isinstance(value, Real) or math.isnan(value) or (belief.is_log and value < 0):
        raise InputError(f"{name} must be a {'positive ' * belief.is_log}number, not {value!r}.")
    if not belief.is_log:
        return float(value)
    return math.log(value) if value else -math.inf


def _as_set(default: Parameter, setting: Any, belief: Belief) -> Parameter:
    """The parameter with what the user said of it."""
    (centre, spread, lower, upper, start, off), field, given = default[:6], default.field, None
    if isinstance(setting, Fixed):
        given = lower = upper = centre = _in_theta(setting.value, belief, field)
    elif isinstance(setting, Bounded):
        low, high = (_in_theta(limit, belief, field) for limit in (setting.low, setting.high))
        if low > high:
            raise InputError(f"The bounds of {field} are in the wrong order.")
        # A limit of zero or infinity leaves the default one in force.
        lower = low if math.isfinite(low) else min(lower, high - 1)
        upper = high if math.isfinite(high) else max(upper, lower + 1)
        given = None if setting.start is None else _in_theta(setting.start, belief, field)
        centre = min(max(centre, lower), upper)
    elif isinstance(setting, Prior):
        start = centre = _in_theta(setting.median, belief, field)
        spread, off = setting.spread, setting.off
        if not (spread > 0 and 0 <= off < 1):
            raise InputError(f"The prior of {field} needs spread > 0 and 0 <= off < 1.")
        lower, upper = min(lower, centre - 5 * spread), max(upper, centre + 5 * spread)
    else:
        given = _in_theta(setting, belief, field)
        lower, upper = min(lower, given), max(upper, given)
    if not math.isfinite(lower + upper):
        raise InputError(f"{field} must be finite and greater than zero.")
    start = min(max(start if given is None else given, lower), upper)
    return Parameter(centre, spread, lower, upper, start, off, belief.is_log, given is not None, *default[8:])


class Builder:
    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.parameters: list[Parameter] = []
        self.tables: list[Tabulated] = []
        self.owner = -1
        self._features: list[tuple[int, int, int, int]] = []
        self._frames: list[tuple[float, float]] = []

    def parameter(
        self,
        field: str,
        setting: Setting,
        typical: float,
        belief: Belief,
        *,
        of: Input | None = None,
        start: float | None = None,
    ) -> int:
        """Declare a parameter whose prior is centred on `typical`, and return its position in θ."""
        centre = math.log(typical) if belief.is_log else typical
        first = centre if start is None else _in_theta(start, belief, field)
        lower, upper = centre - belief.below, centre + belief.above
        if setting is None and of is not None and not of.varies:
            first = lower = upper = centre  # the data say nothing about it
        parameter = Parameter(
            centre, belief.spread, lower, upper, first, 0.0, belief.is_log, False, self.owner, field, of
        )
        if setting is not None:
            parameter = _as_set(parameter, spread_over(setting, 1, field)[0], belief)
        self.parameters.append(parameter)
        return len(self.parameters) - 1

    def factor(
        self, kind: int, features: Sequence[tuple[int, int, int, int, float, float]], shape: int = NONE
    ) -> Factor:
        """A factor over features, each given as (map, column, scale parameter, shape parameter, origin, unit)."""
        first = len(self._features)
        self._features += [feature[:4] for feature in features]
        self._frames += [feature[4:] for feature in features]
        return kind, first, len(self._features), shape

    def table(
        self,
        function: Callable[[Array, Array, Array], Array],
        count: int,
        diagonal: Callable[[Array], Array] | None = None,
    ) -> Factor:
        """A factor that Python computes from the last `count` parameters declared."""
        first, slot = len(self.parameters) - count, sum(1 + table.count for table in self.tables)
        self.tables.append(Tabulated(function, first, count, slot, diagonal))
        return TABLE, slot, slot + 1 + count, first

    def layout(self, terms: Sequence[Term]) -> Layout:
        factors: list[Factor] = []
        width = max(len(term.amplitudes) for term in terms)
        rows = []
        for term in terms:
            padding = (NONE,) * (width - len(term.amplitudes))
            rows.append((len(factors), len(factors) + len(term.factors), *term.amplitudes, *padding))
            factors += term.factors
        return Layout(
            np.array(self._features, dtype=np.int64).reshape(-1, 4),
            np.array(self._frames, dtype=float).reshape(-1, 2),
            np.array(factors, dtype=np.int64).reshape(-1, 4),
            np.array(rows, dtype=np.int64),
        )
