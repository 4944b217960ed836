"""What each column of X means: its input's name, its range, and its categories."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError


@dataclass(frozen=True)
class Input:
    """A number, in one column of X, or a category, in one indicator column for each of its values."""

    name: str
    column: int
    low: float = 0.0
    high: float = 1.0
    categories: tuple[str, ...] = ()
    is_time: bool = False
    """Whether users give it as dates. Its column holds days since 1970."""
    unit: str = ""
    """For labels only."""

    @property
    def columns(self) -> range:
        return range(self.column, self.column + max(len(self.categories), 1))

    @property
    def varies(self) -> bool:
        return self.high > self.low

    @property
    def span(self) -> float:
        """The range; for an input that never varies, its size."""
        return self.high - self.low or abs(self.low) or 1.0


# One input or several, each by its name, by its position or as itself. None stands for all.
Columns = Sequence[int | str | Input] | int | str | None


def column_keys(columns: Any) -> list[Any]:
    """One name or position, or several, as a list."""
    return [columns] if isinstance(columns, str | Integral) else list(columns)


def find_input(inputs: tuple[Input, ...], key: Any) -> Input:
    """The input that has this name or position."""
    if isinstance(key, Input):
        return key
    if isinstance(key, Integral) and -len(inputs) <= int(key) < len(inputs):
        return inputs[int(key)]
    for each in inputs:
        if each.name == key:
            return each
    raise InputError(f"There is no input {key!r}; the inputs are {', '.join(each.name for each in inputs)}.")


@dataclass(frozen=True)
class Domain:
    """The scales of a problem, from which the priors, bounds and starts of its hyperparameters are set."""

    inputs: tuple[Input, ...]
    output_variance: float
    derived: tuple[Input, ...] = ()
    """The columns that a link computes from cheaper sources. No name or position selects them."""
    two_level: tuple[Input, ...] = ()
    """The inputs that were run only at the two ends of their range, so that no curvature in them can be seen."""
    device: str = "cpu"
    """Where the exact solver works on this problem's large matrices. It changes no result beyond rounding."""

    @property
    def numeric(self) -> list[Input]:
        """The inputs that are numbers and vary."""
        return [each for each in self.inputs if each.varies and not each.categories]

    @property
    def features(self) -> tuple[Input, ...]:
        """What the columns of `Points.features` mean."""
        return self.inputs + self.derived

    def select(self, columns: Columns) -> list[Input]:
        """The inputs that a kernel names."""
        if columns is None:
            return list(self.inputs)
        chosen = [find_input(self.inputs, key) for key in column_keys(columns)]
        if not chosen:
            raise InputError("A kernel's columns must name at least one input.")
        return chosen

    def for_output(self, y: Array) -> "Domain":
        """The same inputs for another output; one that never varies keeps the variance it had."""
        return replace(self, output_variance=float(y.var()) or self.output_variance)

    def unit_cube(self, features: Array) -> Array:
        """The columns, each scaled to [0, 1] over the data."""
        low, span = np.array([(each.low, each.span) for each in self.features for _ in each.columns]).T
        return (features[:, : len(low)] - low) / span
