"""What a user may say about a parameter: nothing, a start, a fixed value, bounds or a prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError

Numbers: TypeAlias = float | Sequence[float] | Array


@dataclass(frozen=True, eq=False)
class Fixed:
    """A value that fitting leaves alone."""

    value: Numbers


@dataclass(frozen=True, eq=False)
class Bounded:
    """A value to be learned between two limits."""

    low: Numbers
    high: Numbers
    start: Numbers | None = None


@dataclass(frozen=True, eq=False)
class Prior:
    """A log-normal prior: its median, and the standard deviation of the logarithm.

    On a variance, `off` is the probability that it is exactly zero; only sampling takes that into account.
    """

    median: Numbers
    spread: float = 1.0
    off: float = 0.0


Setting: TypeAlias = Numbers | Fixed | Bounded | Prior | Sequence[Any] | None


def spread_over(setting: Setting, count: int, name: str) -> list[Any]:
    """One setting for each of `count` parameters, from one for all or a list."""
    if setting is None:
        return [None] * count
    if isinstance(setting, Fixed | Bounded | Prior):
        fields = [spread_over(field, count, name) for field in vars(setting).values()]
        return [type(setting)(*values) for values in zip(*fields, strict=True)]
    setting = setting.tolist() if isinstance(setting, np.ndarray) else setting
    if not isinstance(setting, Sequence) or isinstance(setting, str):
        return [setting] * count
    if len(setting) not in (1, count):
        raise InputError(f"{name} has {len(setting)} values, but {count} are needed.")
    return list(setting) * (count // len(setting))
