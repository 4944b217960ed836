"""Everything that a fitted model knows. It is immutable, and it is what a file holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.estimators.encoding import Encoder
from gpfuse.estimators.options import Options
from gpfuse.inference.posterior import Posterior
from gpfuse.kernels.domain import FIRST_INPUT, SOURCE
from gpfuse.selection.recipe import Choice, Recipe


@dataclass(frozen=True, eq=False)
class Output:
    """One column of y."""

    name: str
    posterior: Posterior
    """Of the output less its source's offset."""
    offsets: Array
    recipes: tuple[Recipe, ...]
    """One for each source."""
    choices: tuple[Choice, ...]
    """One for each source, or one for all if they were fitted jointly."""
    outliers: tuple[int, ...]
    """The positions of the rows that were set aside."""
    unit: str = ""

    @cached_property
    def _ranges(self) -> Array:
        X = self.posterior.data.X
        parts = [X[X[:, SOURCE] == source] for source in range(len(self.recipes))]
        low, high = np.array([(own.min(axis=0), own.max(axis=0)) for own in parts]).swapaxes(0, 1)
        low[:, :FIRST_INPUT], high[:, :FIRST_INPUT] = -np.inf, np.inf
        return np.array([low - 1e-9 * (high - low), high + 1e-9 * (high - low)])

    def beyond(self, X: Array) -> np.ndarray:
        """For each entry of encoded rows, whether it lies outside the range of that source's own data."""
        low, high = self._ranges[:, X[:, SOURCE].astype(int)]
        return (low > X) | (high < X)


@dataclass(frozen=True, eq=False)
class Fitted:
    options: Options
    encoder: Encoder
    outputs: tuple[Output, ...]
    is_flat: bool
    """Whether y had one dimension."""
    sources: tuple[Any, ...]
    """The labels, with the target last; (None,) for a model of one source."""
    source_name: str | None
    """The name of the column that held them."""
    rows: int
    clock: tuple[float, float] | None
    """The first time and the length of a step, if times were given."""

    def output(self, key: Any) -> Output:
        """By name or by position; the first for None."""
        for position, each in enumerate(self.outputs):
            if key in (None, each.name, position):
                return each
        names = ", ".join(each.name for each in self.outputs)
        raise InputError(f"The model has no output {key!r}; its outputs are {names}.")

    def source_index(self, label: Any) -> int:
        if label not in self.sources:
            known = f"its sources are {', '.join(map(repr, self.sources))}" if self.sources[1:] else "it has only one"
            raise InputError(f"The model has no source {label!r}; {known}.")
        return self.sources.index(label)

    def extrapolating(self, X: Array) -> np.ndarray:
        return np.any([output.beyond(X).any(axis=1) for output in self.outputs], axis=0)
