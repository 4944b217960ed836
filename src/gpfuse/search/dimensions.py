"""The kinds of input that a search can vary."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data.encoding import LARGEST_MAGNITUDE, MOST_CATEGORIES
from gpfuse.errors import InputError

# Whole numbers are held in 64 bits.
_LARGEST_INTEGER = 10**18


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


@dataclass(frozen=True)
class Real:
    """An input of a search that may be any number in a range. A plain `(low, high)` means the same.

    Parameters
    ----------
    low, high : float
    log : bool, default False
        Whether every decade gets the same attention. The bounds must then be above zero.

    Examples
    --------
    >>> import gpfuse as gf
    >>> study = gf.Study({"rate": gf.Real(1e-4, 1.0, log=True)})
    >>> round(study.centre["rate"], 6)
    0.01
    """

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not (is_usable_number(self.low) and is_usable_number(self.high) and self.low < self.high):
            raise InputError(
                f"Bounds must be finite numbers with low < high, within ±{LARGEST_MAGNITUDE:g}, "
                f"not ({shown(self.low)}, {shown(self.high)})."
            )
        if self.log and self.low <= 0:
            raise InputError(f"A log scale needs bounds above zero, not ({self.low}, {self.high}).")

    @property
    def _ends(self) -> tuple[float, float]:
        return float(self.low), float(self.high)

    def to_unit(self, values: Any) -> Array:
        scale = np.log if self.log else np.asarray
        low, high = scale(self._ends)
        return (scale(np.asarray(values, dtype=float)) - low) / (high - low)

    def from_unit(self, unit: Array) -> np.ndarray:
        low, high = self._ends
        values = low ** (1 - unit) * high**unit if self.log else low * (1 - unit) + high * unit
        return np.clip(values, float(self.low), float(self.high))


class Integer(Real):
    """An input of a search that is a whole number.

    Parameters
    ----------
    low, high : int
        Both are included.
    log : bool, default False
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
        if max(-self.low, self.high) > _LARGEST_INTEGER:
            raise InputError(f"An Integer's bounds must lie within ±{_LARGEST_INTEGER:g}; use a Real for larger ones.")

    @property
    def _ends(self) -> tuple[float, float]:
        return self.low - 0.5, self.high + 0.5  # so that the two ends are as likely as the rest

    def from_unit(self, unit: Array) -> np.ndarray:
        return np.rint(super().from_unit(unit)).astype(np.int64)


@dataclass(frozen=True)
class Category:
    """One of several objects of any kind, which are told apart by their text."""

    choices: tuple[Any, ...]

    def matching(self, value: Any) -> list[Any]:
        """The choice that is written like `value`; failing that, the numbers that equal it."""
        same = [choice for choice in self.choices if str(choice) == str(value)]
        if same or not isinstance(value, numbers.Number):
            return same
        return [choice for choice in self.choices if isinstance(choice, numbers.Number) and choice == value]


def dimension_from(name: str, given: Any) -> Real | Category:
    """A tuple of two numbers is a range, and a list is a set of choices, unless it is two numbers."""
    if isinstance(given, Real | Category):
        return given
    given = given.tolist() if isinstance(given, np.ndarray) else given
    items = list(given) if isinstance(given, Sequence) and not isinstance(given, str | bytes) else []
    try:
        if not items:
            raise InputError("give (low, high), Real, Integer or a list of categories.")
        if len(items) == 2 and all(isinstance(item, numbers.Real) and not isinstance(item, bool) for item in items):
            low, high = (float(item) if is_usable_number(item) else item for item in items)
            return Real(low, high)
        if len(set(map(str, items))) < len(items) or len(items) > MOST_CATEGORIES:
            raise InputError(f"its categories must be distinct, and at most {MOST_CATEGORIES}.")
        return Category(tuple(item.item() if isinstance(item, np.generic) else item for item in items))
    except InputError as error:
        raise InputError(f"Input {name!r}: {error}") from None
