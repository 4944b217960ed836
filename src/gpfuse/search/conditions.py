"""Inputs that must have given values: for another input to apply, or because they are fixed for some runs."""

import math
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from gpfuse.errors import InputError
from gpfuse.search.dimensions import SAME_POINT, Category, Dimension, checked_value, is_continuous, shown
from gpfuse.search.expressions import ROUNDING


def require_among(name: str, kind: Dimension, value: Any) -> Any:
    """A user's value for an input, which must be one that a search could ask for."""
    value = checked_value(name, kind, value)
    if isinstance(kind, Category):
        return value
    if not kind.low <= value <= kind.high:
        raise InputError(f"{name} = {value:g} lies outside its bounds [{kind.low:g}, {kind.high:g}].")
    if kind.is_continuous:
        return value
    nearest = kind.values_at(kind.codes_of(np.array([value], dtype=float))).item()
    if not math.isclose(nearest, value, rel_tol=ROUNDING):
        raise InputError(f"{name} is never {value:g}; the nearest of its values is {nearest:g}.")
    return nearest


def conditions_of(dimensions: Mapping[str, Dimension]) -> dict[str, dict[str, list[Any]]]:
    """For each input that has a `when`, the values that others must have. Those others come before it."""
    found: dict[str, dict[str, list[Any]]] = {}
    for name, kind in dimensions.items():
        if kind.when is not None and not isinstance(kind.when, Mapping):
            raise InputError(f"Input {name!r}: when must give choices of other inputs by name, not {shown(kind.when)}.")
        for other, wanted in (kind.when or {}).items():
            if other not in dimensions or is_continuous(parent := dimensions[other]):
                raise InputError(f"Input {name!r}: when names {other!r}, which is no input with choices or steps.")
            is_one = not isinstance(wanted, list | tuple) or (isinstance(parent, Category) and parent.matching(wanted))
            try:
                values = [require_among(other, parent, each) for each in ([wanted] if is_one else wanted)]
            except InputError as error:
                raise InputError(f"Input {name!r}: {error}") from None
            if not values:
                raise InputError(f"Input {name!r}: when gives no choice of {other}, so it would never apply.")
            found.setdefault(name, {})[other] = values
    try:
        return {name: found[name] for name in TopologicalSorter(found).static_order() if name in found}
    except CycleError as error:
        raise InputError(f"The conditions of {', '.join(error.args[1][1:])} go in a circle; remove one.") from None


def is_among(values: np.ndarray, wanted: Sequence[Any], kind: Dimension) -> np.ndarray:
    if isinstance(kind, Category):
        return np.isin([str(value) for value in values], [str(each) for each in wanted])
    return np.abs(kind.to_unit(values)[:, None] - kind.to_unit(wanted)).min(axis=1) <= SAME_POINT
