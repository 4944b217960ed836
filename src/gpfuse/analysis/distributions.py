"""From the distributions that users give to quasi-random rows that a posterior takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import stats

from gpfuse.arrays import Array
from gpfuse.data import Input, times
from gpfuse.data.encoding import LARGEST_MAGNITUDE
from gpfuse.data.inputs import find_input
from gpfuse.errors import InputError


def _category_quantiles(each: Input, given: Any) -> Callable[[Array], Array]:
    if not isinstance(given, Mapping):
        given = dict.fromkeys(given if isinstance(given, list | tuple) else [given], 1.0)
    weights = np.zeros(len(each.categories))
    for label, weight in given.items():
        if str(label) not in each.categories:
            raise InputError(f"{each.name} takes weights for its categories ({', '.join(each.categories[:12])}) only.")
        weights[each.categories.index(str(label))] = weight if isinstance(weight, Real) else np.nan
    if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise InputError(f"The weights of {each.name} must be numbers from 0 up, and not all 0.")
    edges = np.cumsum(weights) / weights.sum()
    return lambda levels: np.eye(len(edges))[np.searchsorted(edges, levels)]


def _number_quantiles(each: Input, given: Any) -> Callable[[Array], Array]:
    if each.is_time and times.is_time(given):
        given = float(times.to_days([given])[0])
    if isinstance(given, Real):
        return lambda levels: np.full(len(levels), float(given))
    inverse = getattr(given, "ppf", None) or getattr(given, "icdf", None)
    try:
        with np.errstate(invalid="ignore"):
            is_usable = callable(inverse) and np.ndim(inverse(0.5)) == 0
    except TypeError:  # a family whose shape was never given
        is_usable = False
    if inverse is None or not is_usable:
        raise InputError(f"{each.name} needs one SciPy distribution, such as scipy.stats.norm(10, 2), or a number.")
    return inverse


def _quantiles(each: Input, given: Any) -> Callable[[Array], Array]:
    return _category_quantiles(each, given) if each.categories else _number_quantiles(each, given)


@dataclass(frozen=True)
class Distributions:
    """Independent distributions of some inputs, each as its quantile function."""

    quantiles: dict[Input, Callable[[Array], Array]]

    @classmethod
    def given(cls, inputs: tuple[Input, ...], uncertain: Any) -> "Distributions":
        if not isinstance(uncertain, Mapping):
            raise InputError("uncertain must be a dict from inputs to distributions, such as {'load': norm(10, 2)}.")
        chosen = {find_input(inputs, key): given for key, given in uncertain.items()}
        if len(chosen) < len(uncertain):
            raise InputError("uncertain names one input twice.")
        # In the model's order, so that the order of the dict changes nothing.
        return cls({each: _quantiles(each, chosen[each]) for each in inputs if each in chosen})

    def or_uniform(self, inputs: tuple[Input, ...]) -> "Distributions":
        """With every other input uniform over the data's range, or over its categories."""
        uniform = {
            each.name: each.categories or (stats.uniform(each.low, each.span) if each.varies else each.low)
            for each in inputs
        }
        return Distributions(self.given(inputs, uniform).quantiles | self.quantiles)

    @property
    def columns(self) -> list[int]:
        return [column for each in self.quantiles for column in each.columns]

    def values(self, levels: Array) -> Array:
        """What goes in `columns`, given a column of numbers in (0, 1) for each input."""
        parts = []
        for (each, quantile), column in zip(self.quantiles.items(), levels.T, strict=True):
            with np.errstate(invalid="ignore", over="ignore"):
                parts.append(quantile(column))
            if not (np.abs(parts[-1]) < LARGEST_MAGNITUDE).all():
                raise InputError(f"The distribution of {each.name} gives no finite values; check its parameters.")
        return np.column_stack(parts)
