"""The kinds of input that a search can vary."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data.encoding import LARGEST_MAGNITUDE, MOST_CATEGORIES
from gpfuse.errors import InputError

# On the unit cube: points that are closer than this differ only by rounding.
SAME_POINT = 1e-9
# Whole numbers are held in 64 bits.
_LARGEST_INTEGER = 10**18
# A float holds about 15 digits, and neighbouring steps must differ in them.
_FINEST_STEP = 1e-12
# If a list's widest gap is this many times its narrowest on either scale, as in 0, 1, 10, 100, only its order counts.
_MOST_UNEVEN = 20

# From other inputs' names to the choice, or the list of choices, for which an input applies.
Condition = Mapping[str, Any] | None


def is_usable_number(value: Any) -> bool:
    """Whether it is a real number that is small enough to be squared."""
    return (
        isinstance(value, numbers.Real) and abs(value if isinstance(value, int) else float(value)) < LARGEST_MAGNITUDE
    )


def shown(value: Any) -> str:
    """A user's value for a message. A whole number may have more digits than Python will print."""
    if isinstance(value, int) and not is_usable_number(value):
        return "a number of over 100 digits"
    return f"{value!r:.40}"


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _as_written(number: float) -> Decimal:
    return Decimal(repr(float(number))).normalize()


def _listed(choices: Any) -> tuple[Any, ...]:
    """The choices as plain Python objects."""
    choices = choices.tolist() if isinstance(choices, np.ndarray) else choices
    if not isinstance(choices, Sequence) or isinstance(choices, str | bytes) or not choices:
        raise InputError(f"The choices must be a list of one or more, not {shown(choices)}.")
    return tuple(each.item() if isinstance(each, np.generic) else each for each in choices)


@dataclass(frozen=True)
class Real:
    """An input of a search that may be any number in a range. A plain `(low, high)` means the same.

    Parameters
    ----------
    low, high : float
    log : bool, default False
        Whether every decade gets the same attention. The bounds must then be above zero.
    step : float, optional
        Only low, low + step, low + 2 step and so on are asked for.
    periodic : bool, default False
        Whether `high` is the same as `low`, as 360° is 0°.
    when : dict, optional
        The input applies only for these choices of others, such as {"cooling": ["air", "oil"]}. Elsewhere it is `low`.

    Examples
    --------
    >>> import gpfuse as gf
    >>> study = gf.Study({"rate": gf.Real(1e-4, 1.0, log=True)})
    >>> round(study.centre["rate"], 6)
    0.01
    >>> gf.Study({"share": gf.Real(0.1, 0.5, step=0.1)}).centre
    {'share': 0.3}
    """

    low: float
    high: float
    log: bool = False
    step: float | None = field(default=None, kw_only=True)
    periodic: bool = field(default=False, kw_only=True)
    when: Condition = field(default=None, kw_only=True, hash=False)

    def __post_init__(self) -> None:
        if not (is_usable_number(self.low) and is_usable_number(self.high) and self.low < self.high):
            raise InputError(
                f"Bounds must be finite numbers with low < high, within ±{LARGEST_MAGNITUDE:g}, "
                f"not ({shown(self.low)}, {shown(self.high)})."
            )
        if self.log and self.low <= 0:
            raise InputError(f"A log scale needs bounds above zero, not ({self.low}, {self.high}).")
        if self.log and self.periodic:
            raise InputError("A periodic input cannot be on a log scale; leave one of the two out.")
        if self.step is not None:
            finest = _FINEST_STEP * max(abs(self.low), abs(self.high))
            if not (is_usable_number(self.step) and self.step >= finest and self.count > 1):
                raise InputError(
                    f"The step must be from {finest:.2g} up, and leave at least two values between "
                    f"{self.low:g} and {self.high:g}, not {shown(self.step)}."
                )

    @property
    def is_continuous(self) -> bool:
        """Whether every number in the range may be asked for. If not, its `count` values have codes from 0 up."""
        return self.step is None

    @cached_property
    def count(self) -> int:
        assert self.step is not None
        steps = (_as_written(self.high) - _as_written(self.low)) / _as_written(self.step)
        whole = int(round(steps, 9))  # a step such as 1 / 3 is written a little too short or too long
        return whole if self.periodic and whole == round(steps, 9) else whole + 1

    def values_at(self, codes: np.ndarray) -> np.ndarray:
        """They have no more digits than `low` and `step`, so 0.1 + 0.2 is 0.3."""
        assert self.step is not None
        decimals = -min(int(_as_written(each).as_tuple().exponent) for each in (self.low, self.step))
        values = [round(value, max(decimals, 0)) for value in (self.low + codes * float(self.step)).tolist()]
        return np.minimum(values, float(self.high)) + 0.0  # the sum turns −0 into 0

    def codes_of(self, values: Array) -> np.ndarray:
        """Of the nearest values that may be asked for."""
        codes = np.rint((values - self.low) / (self.step or 1)).astype(np.int64)
        return codes % self.count if self.periodic else np.clip(codes, 0, self.count - 1)

    @property
    def _ends(self) -> tuple[float, float]:
        """Steps reach half a step further, so that the two ends are as likely as the rest."""
        if self.is_continuous or self.periodic:
            return float(self.low), float(self.high)
        step = self.step or 1
        below = min(step, self.low) if self.log else step
        return self.low - below / 2, self.low + (self.count - 0.5) * step

    def to_unit(self, values: Any) -> Array:
        scale = np.log if self.log else np.asarray
        low, high = scale(self._ends)
        unit = (scale(np.asarray(values, dtype=float)) - low) / (high - low)
        return unit % 1 if self.periodic else unit

    def from_unit(self, unit: Array) -> np.ndarray:
        low, high = self._ends
        unit = unit % 1 if self.periodic else unit
        values = low ** (1 - unit) * high**unit if self.log else low * (1 - unit) + high * unit
        values = np.clip(values, float(self.low), float(self.high))
        return values if self.is_continuous else self.values_at(self.codes_of(values))

    def from_cube(self, levels: Array) -> Array:
        """Where on the unit interval these numbers in [0, 1] lead. Even ones give every part the same attention."""
        return levels if self.is_continuous else self.to_unit(self.from_unit(levels))

    def to_cube(self, unit: Array) -> Array:
        return unit


class Integer(Real):
    """An input of a search that is a whole number.

    Parameters
    ----------
    low, high : int
        Both are included.
    log, step, periodic, when : optional
        As for `Real`.

    Examples
    --------
    >>> import gpfuse as gf
    >>> gf.Study({"blades": gf.Integer(3, 7)}).centre
    {'blades': 5}
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low % 1 or self.high % 1:
            raise InputError(f"An Integer's bounds must be whole numbers, not ({self.low}, {self.high}).")
        if (self.step or 1) % 1:
            raise InputError(f"An Integer's step must be a whole number, not {self.step}.")
        if max(-self.low, self.high) > _LARGEST_INTEGER:
            raise InputError(f"An Integer's bounds must lie within ±{_LARGEST_INTEGER:g}; use a Real for larger ones.")

    @property
    def is_continuous(self) -> bool:
        return False

    @cached_property
    def count(self) -> int:
        return super().count if self.step else int(self.high) - int(self.low) + (not self.periodic)

    def values_at(self, codes: np.ndarray) -> np.ndarray:
        return int(self.low) + codes.astype(np.int64) * int(self.step or 1)


def _unevenness(ascending: Array) -> float:
    gaps = np.diff(ascending)
    return float(gaps.max() / gaps.min()) if gaps.all() else np.inf


class Ordered(Real):
    """An input of a search that is one of several numbers. A plain list of three or more numbers means the same.

    Parameters
    ----------
    choices : list of numbers
        In any order. They are asked for as they are given.
    log : bool, optional
        Whether they lie on a log scale. By default they do if that spaces them more evenly.
    when : dict, optional
        As for `Real`.

    Examples
    --------
    >>> import gpfuse as gf
    >>> resistors = gf.Ordered([100, 220, 470, 1000, 2200])
    >>> resistors.log, gf.Study({"R": resistors}).centre
    (True, {'R': 470})
    """

    choices: tuple[Any, ...]

    def __init__(self, choices: Sequence[float], log: bool | None = None, *, when: Condition = None) -> None:
        given = _listed(choices)
        if not _are_ordered(given):
            raise InputError(f"Ordered choices must be two or more different finite numbers, not {shown(choices)}.")
        ascending = np.sort(np.array(given, dtype=float))
        if log is None:
            log = bool(ascending[0] > 0 and _unevenness(np.log(ascending)) < _unevenness(ascending))
        object.__setattr__(self, "choices", given)
        super().__init__(min(given), max(given), log, when=when)

    def __repr__(self) -> str:
        return f"Ordered({list(self.choices)}, log={self.log}, when={self.when})"

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(self.choices)

    @property
    def is_continuous(self) -> bool:
        return False

    @cached_property
    def count(self) -> int:
        return len(self.choices)

    @cached_property
    def _ascending(self) -> np.ndarray:
        """As objects if whole numbers are mixed with others, so that each is handed out as it was given."""
        has_one_type = len(set(map(type, self.choices))) == 1
        return np.array(sorted(self.choices), dtype=None if has_one_type else object)

    def _scaled(self, values: Any) -> Array:
        values = np.asarray(values, dtype=float)
        return np.log(values) if self.log else values

    @cached_property
    def _positions(self) -> Array:
        """Of the choices on the unit interval, which reaches half an average gap beyond them."""
        places = self._scaled(self._ascending)
        if _unevenness(places) > _MOST_UNEVEN:
            places = np.arange(self.count, dtype=float)
        return (0.5 + (self.count - 1) * (places - places[0]) / np.ptp(places)) / self.count

    def values_at(self, codes: np.ndarray) -> np.ndarray:
        return self._ascending[codes]

    def codes_of(self, values: Array) -> np.ndarray:
        return _nearest(self._ascending.astype(float), values)

    def to_unit(self, values: Any) -> Array:
        knots, scaled = self._scaled(self._ascending), self._scaled(values)
        beyond = scaled - np.clip(scaled, knots[0], knots[-1])
        return np.interp(scaled, knots, self._positions) + beyond * np.ptp(self._positions) / np.ptp(knots)

    def from_unit(self, unit: Array) -> np.ndarray:
        return self.values_at(_nearest(self._positions, unit))

    def from_cube(self, levels: Array) -> Array:
        return self._positions[np.minimum(levels * self.count, self.count - 1).astype(int)]

    def to_cube(self, unit: Array) -> Array:
        return (_nearest(self._positions, unit) + 0.5) / self.count


def _nearest(ascending: Array, values: Array) -> np.ndarray:
    return np.searchsorted((ascending[:-1] + ascending[1:]) / 2, values)


def _are_ordered(choices: Sequence[Any]) -> bool:
    are_numbers = all(_is_number(each) and is_usable_number(each) for each in choices)
    return are_numbers and len(set(map(float, choices))) == len(choices) > 1


@dataclass(frozen=True, init=False)
class Category:
    """An input of a search that is one of several objects, in no order. A plain list that is not all numbers means the
    same.

    Parameters
    ----------
    choices : list
        Objects of any kind, which are told apart by their text. Numbers are then mere codes.
    when : dict, optional
        As for `Real`. Where the input does not apply, it is its first choice.

    Examples
    --------
    >>> import gpfuse as gf
    >>> gf.Study({"supplier": gf.Category([101, 205, 317])}).centre
    {'supplier': 205}
    """

    choices: tuple[Any, ...]
    when: Condition = field(hash=False)

    def __init__(self, choices: Sequence[Any], *, when: Condition = None) -> None:
        given = _listed(choices)
        if len(set(map(str, given))) < len(given):
            raise InputError("its categories must be distinct.")
        object.__setattr__(self, "choices", given)
        object.__setattr__(self, "when", when)

    @property
    def count(self) -> int:
        return len(self.choices)

    def values_at(self, codes: np.ndarray) -> np.ndarray:
        return np.fromiter(self.choices, dtype=object)[codes]

    def matching(self, value: Any) -> list[Any]:
        """The choice that is written like `value`; failing that, the numbers that equal it."""
        same = [choice for choice in self.choices if str(choice) == str(value)]
        if same or not isinstance(value, numbers.Number):
            return same
        return [choice for choice in self.choices if isinstance(choice, numbers.Number) and choice == value]


Dimension = Real | Category


def is_continuous(kind: Dimension) -> bool:
    return isinstance(kind, Real) and kind.is_continuous


def resting_value(kind: Dimension) -> Any:
    """What an input is where it does not apply."""
    return float(kind.low) if isinstance(kind, Real) and kind.is_continuous else kind.values_at(np.zeros(1, int)).item()


def checked_value(name: str, kind: Dimension, value: Any) -> Any:
    """A user's value as the input would have written it. A number need not be one that would be asked for."""
    if isinstance(kind, Category):
        if not (same := kind.matching(value)):
            raise InputError(f"{value!r} is not one of {name}'s categories, {', '.join(map(str, kind.choices))}.")
        return same[0]
    if isinstance(kind, Ordered):
        for choice in kind.choices:
            if str(choice) == str(value) or (is_usable_number(value) and choice == value):
                return choice
    if not is_usable_number(value) or (kind.log and value <= 0):
        raise InputError(
            f"The input {name!r} must be a {'positive' if kind.log else 'finite'} number, not {shown(value)}."
        )
    if isinstance(kind, Integer) and value % 1:
        raise InputError(f"The input {name!r} must be a whole number, not {value!r}.")
    return int(value) if isinstance(kind, Integer) else float(value)


def from_choices(choices: Sequence[Any], when: Condition = None) -> Dimension:
    """Numbers are ordered, and anything else is a category."""
    return Ordered(choices, when=when) if _are_ordered(choices) else Category(choices, when=when)


def dimension_from(name: str, given: Any) -> Dimension:
    """Two numbers are a range, and any other list is a set of choices."""
    try:
        if not isinstance(given, Real | Category):
            given = _from_list(given.tolist() if isinstance(given, np.ndarray) else given)
        if isinstance(given, Category) and given.count > MOST_CATEGORIES:
            raise InputError(f"its categories must be distinct, and at most {MOST_CATEGORIES}.")
        return given
    except InputError as error:
        raise InputError(f"Input {name!r}: {error}") from None


def _from_list(items: Any) -> Dimension:
    if not isinstance(items, Sequence) or isinstance(items, str | bytes) or not items:
        raise InputError("give (low, high), Real, Integer or a list of categories.")
    if len(items) == 2 and all(map(_is_number, items)):
        low, high = (float(item) if is_usable_number(item) else item for item in items)
        return Real(low, high)
    return from_choices(items)
