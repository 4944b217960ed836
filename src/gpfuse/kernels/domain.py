"""What kernels know of a table: where each input lies in X, its range, and the output's spread."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError

# Below the estimators X starts with four columns of bookkeeping: the row's position in the user's table,
# its step in time, the index of its source, and its known noise variance (NaN where the noise model applies).
ROW, STEP, SOURCE, KNOWN_VARIANCE, FIRST_INPUT = range(5)

Columns = Sequence[int | str] | int | str | None


def at_source(X: Array, source: int) -> Array:
    X = X.copy()
    X[:, SOURCE] = source
    return X


def point_keys(X: Array) -> np.ndarray:
    """One sortable value for each row's inputs, equal exactly where the inputs are."""
    inputs = X[:, FIRST_INPUT:] + 0.0  # a contiguous copy, and −0 becomes 0
    return np.ascontiguousarray(inputs).view(f"V{inputs.itemsize * inputs.shape[1]}").ravel()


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


def column_keys(columns: Any) -> list[Any]:
    """One name or position, or several, as a list."""
    return [columns] if isinstance(columns, str | Integral) else list(columns)


def find_input(inputs: tuple[Input, ...], key: Any) -> Input:
    """By name or by position."""
    if isinstance(key, Integral) and -len(inputs) <= int(key) < len(inputs):
        return inputs[int(key)]
    for each in inputs:
        if each.name == key:
            return each
    raise InputError(f"There is no input {key!r}; the inputs are {', '.join(each.name for each in inputs)}.")


@dataclass(frozen=True)
class Domain:
    inputs: tuple[Input, ...]
    output_variance: float

    @property
    def numeric(self) -> list[Input]:
        """The inputs that are numbers and vary."""
        return [each for each in self.inputs if each.varies and not each.categories]

    def select(self, columns: Columns) -> list[Input]:
        """The inputs that a kernel names, by name or position; all of them for None."""
        if columns is None:
            return list(self.inputs)
        chosen = [find_input(self.inputs, key) for key in column_keys(columns)]
        if not chosen:
            raise InputError("A kernel's columns must name at least one input.")
        return chosen

    def for_output(self, y: Array) -> "Domain":
        """The same inputs for another output; one that never varies keeps the variance it had."""
        return replace(self, output_variance=float(y.var()) or self.output_variance)

    def unit_cube(self, X: Array) -> Array:
        """The input columns, each scaled to [0, 1] over the data."""
        frames = np.array([(column, each.low, each.span) for each in self.inputs for column in each.columns])
        return (X[:, frames[:, 0].astype(int)] - frames[:, 1]) / frames[:, 2]
