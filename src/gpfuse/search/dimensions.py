"""The kinds of input that a search can vary."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators.encoding import MOST_CATEGORIES


@dataclass(frozen=True)
class Real:
    """A number from `low` to `high`; with `log`, every decade gets the same attention."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        is_numeric = all(isinstance(limit, numbers.Real) and math.isfinite(limit) for limit in (self.low, self.high))
        if not (is_numeric and self.low < self.high):
            raise InputError(f"Bounds must be finite numbers with low < high, not ({self.low!r}, {self.high!r}).")
        if self.log and self.low <= 0:
            raise InputError(f"A log scale needs bounds above zero, not ({self.low}, {self.high}).")

    @property
    def _ends(self) -> tuple[float, float]:
        return self.low, self.high

    def to_unit(self, values: Any) -> Array:
        scale = np.log if self.log else np.asarray
        low, high = scale(self._ends)
        return (scale(np.asarray(values, dtype=float)) - low) / (high - low)

    def from_unit(self, unit: Array) -> np.ndarray:
        low, high = self._ends
        values = low ** (1 - unit) * high**unit if self.log else low * (1 - unit) + high * unit
        return np.clip(values, self.low, self.high)


class Integer(Real):
    """A whole number from `low` to `high`, both included."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low % 1 or self.high % 1:
            raise InputError(f"An Integer's bounds must be whole numbers, not ({self.low}, {self.high}).")

    @property
    def _ends(self) -> tuple[float, float]:
        return self.low - 0.5, self.high + 0.5  # so that the two ends are as likely as the rest

    def from_unit(self, unit: Array) -> np.ndarray:
        return np.rint(super().from_unit(unit)).astype(np.int64)


@dataclass(frozen=True)
class Category:
    choices: tuple[Any, ...]


def dimension_from(name: str, given: Any) -> Real | Category:
    """A tuple of two numbers is a range, and a list is a set of choices, unless it is two numbers."""
    if isinstance(given, Real | Category):
        return given
    items = np.asarray(given, dtype=object).tolist() if isinstance(given, Sequence | np.ndarray) else None
    try:
        if not isinstance(items, list) or not items:
            raise InputError("give (low, high), Real, Integer or a list of categories.")
        if len(items) == 2 and all(isinstance(item, numbers.Real) and not isinstance(item, bool) for item in items):
            return Real(float(items[0]), float(items[1]))
        if len(set(map(str, items))) < len(items) or len(items) > MOST_CATEGORIES:
            raise InputError(f"its categories must be distinct, and at most {MOST_CATEGORIES}.")
        return Category(tuple(item.item() if isinstance(item, np.generic) else item for item in items))
    except InputError as error:
        raise InputError(f"Input {name!r}: {error}") from None
