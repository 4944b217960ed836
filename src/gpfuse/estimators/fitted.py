"""Everything that a fitted model knows. It is immutable, and it is what a file holds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Encoder, Points
from gpfuse.errors import InputError
from gpfuse.estimators.extent import Extent
from gpfuse.estimators.options import Options, model_spec
from gpfuse.fitting import ModelSpec
from gpfuse.fitting.spec import SourceDescription
from gpfuse.solvers import Posterior


@dataclass(frozen=True, eq=False)
class Output:
    """One column of y."""

    name: str
    unit: str
    posterior: Posterior
    descriptions: tuple[SourceDescription, ...]
    """One for each source."""
    log_likelihood: float
    outliers: tuple[int, ...]
    """The positions of the rows that were set aside."""

    @cached_property
    def _extents(self) -> list[Extent]:
        data, inputs = self.posterior.data, self.posterior.domain.inputs
        return [Extent(inputs, data.X[data.source == source]) for source in range(len(self.descriptions))]

    def _by_source(self, points: Points, judge: Callable[[Extent, Array], np.ndarray], out: np.ndarray) -> np.ndarray:
        for source, extent in enumerate(self._extents):
            if (own := points.source == source).any():
                out[own] = judge(extent, points.X[own])
        return out

    def beyond(self, points: Points) -> np.ndarray:
        """For each entry of X, whether it lies outside the range of that source's own data."""
        return self._by_source(points, Extent.beyond_ranges, np.empty(points.X.shape, dtype=bool))

    def extrapolating(self, points: Points) -> np.ndarray:
        """For each point, whether it is away from that source's own data."""
        return self._by_source(points, Extent.excludes, np.empty(len(points), dtype=bool))


class Clock(NamedTuple):
    """How the times that came with the rows become whole steps."""

    start: float
    step: float


@dataclass(frozen=True, eq=False)
class FittedModel:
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
    clock: Clock | None

    @property
    def target(self) -> int:
        return len(self.sources) - 1

    @property
    def spec(self) -> ModelSpec:
        """What each output was fitted with."""
        return model_spec(self.options, self.encoder.inputs, self.sources)

    def output(self, key: Any) -> Output:
        """By name or by position; the first for None."""
        for position, each in enumerate(self.outputs):
            if key in (None, each.name, position):
                return each
        names = ", ".join(each.name for each in self.outputs)
        raise InputError(f"The model has no output {key!r}; its outputs are {names}.")

    def source_index(self, label: Any) -> int:
        if label not in self.sources:
            known = f"its sources are {', '.join(map(repr, self.sources))}" if self.target else "it has only one"
            raise InputError(f"The model has no source {label!r}; {known}.")
        return self.sources.index(label)

    def extrapolating(self, points: Points) -> np.ndarray:
        return np.any([output.extrapolating(points) for output in self.outputs], axis=0)
