"""Collects the parameters, features and factors that kernels declare, and lays them out for the compiled loops."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpfuse.data import Domain, Input
from gpfuse.kernels.compiled import CompiledModel, LinkPart, Named, NoiseTerm, PythonFactor, Table, slot_count
from gpfuse.kernels.parameters import Parameter, Setting, spread_over
from gpfuse.kernels.priors import DefaultPrior
from gpfuse.numerics.layout import NONE, TABLE, Layout

Feature = tuple[int, int, int, int, float, float]
"""The map, the column, the positions in θ of the scale and the shape, the origin and the unit; see `Layout`."""
Factor = tuple[int, int, int, int]
"""A row of `Layout.factors`."""

# The owners of noise parameters are counted up from here, well clear of the kernel's leaves.
_FIRST_NOISE_OWNER = -1000


class Term(NamedTuple):
    """A product of variances, by their positions in θ, and of factors."""

    amplitudes: tuple[int, ...]
    factors: tuple[Factor, ...]


class Builder:
    """Kernels and noise models declare themselves to this. Without `has_data`, what is not set is 1."""

    def __init__(self, domain: Domain, has_data: bool = True) -> None:
        self.domain = domain
        self.has_data = has_data
        self.parameters: list[Parameter] = []
        self.link_parts: list[LinkPart] = []
        self._owner, self._owner_name = -1, ""
        self._tables: list[Table] = []
        self._features: list[tuple[int, int, int, int]] = []
        self._frames: list[tuple[float, float]] = []
        self._uses_source = False

    def begin_leaf(self, name: str) -> None:
        """The parameters that follow belong to the next leaf of the kernel."""
        self._owner, self._owner_name = self._owner + 1, name

    def begin_noise(self) -> None:
        """The parameters that follow belong to the noise."""
        self._owner, self._owner_name = _FIRST_NOISE_OWNER, "noise"

    def parameter(
        self,
        field: str,
        setting: Setting,
        typical: float,
        default: DefaultPrior,
        *,
        of: Input | None = None,
        start: float | None = None,
    ) -> int:
        """Declare a parameter whose prior is centred on `typical`, and return its position in θ."""
        centre = typical
        if default.is_log:
            centre = math.log(typical) if self.has_data else 0.0
        lower, upper = centre - default.below, centre + default.above
        first = centre if start is None else math.log(start)
        if setting is None and of is not None and not of.varies:
            first = lower = upper = centre  # the data say nothing about it
        identity = self._owner, self._owner_name, field, of
        parameter = Parameter(centre, default.spread, lower, upper, first, 0.0, default.is_log, False, *identity)
        if setting is not None:
            parameter = parameter.with_setting(spread_over(setting, 1, field)[0])
        self.parameters.append(parameter)
        return len(self.parameters) - 1

    def source_column(self) -> int:
        """The column in which compiled code finds each row's source."""
        self._uses_source = True
        return self.domain.features[-1].columns.stop

    def factor(self, kind: int, features: Sequence[Feature], shape: int = NONE) -> Factor:
        """A profile of the distance between these features, or their dot product."""
        first = len(self._features)
        self._features += [feature[:4] for feature in features]
        self._frames += [feature[4:] for feature in features]
        return kind, first, len(self._features), shape

    def table(self, factor: PythonFactor, positions: Sequence[int]) -> Factor:
        """A factor that Python computes from the parameters at these consecutive positions."""
        first, slot = positions[0] if positions else 0, slot_count(self._tables)
        self._tables.append(Table(factor, first, len(positions), slot))
        return TABLE, slot, slot + 1 + len(positions), first

    def layout(self, terms: Sequence[Term]) -> Layout:
        width = max(len(term.amplitudes) for term in terms)
        factors: list[Factor] = []
        rows = []
        for term in terms:
            padding = [NONE for _ in range(len(term.amplitudes), width)]
            rows.append((len(factors), len(factors) + len(term.factors), *term.amplitudes, *padding))
            factors += term.factors
        return Layout(
            np.array(self._features, dtype=np.int64).reshape(-1, 4),
            np.array(self._frames, dtype=float).reshape(-1, 2),
            np.array(factors, dtype=np.int64).reshape(-1, 4),
            np.array(rows, dtype=np.int64),
        )

    def compiled(
        self,
        signal: Sequence[Term],
        correlated_noise: Sequence[Term] = (),
        noise: Sequence[NoiseTerm] = (),
        parameters: Sequence[Named] | None = None,
    ) -> CompiledModel:
        """The finished model. A caller that laid θ out by itself gives its `parameters`."""
        return CompiledModel(
            self.domain,
            self.parameters if parameters is None else parameters,
            self.layout([*signal, *correlated_noise]),
            len(signal),
            self._tables,
            noise,
            self._uses_source,
            self.link_parts,
        )
