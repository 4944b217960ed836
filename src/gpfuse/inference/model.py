"""A model before it sees the outputs: kernel, mean and noise, laid out for the compiled loops."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.errors import InputError
from gpfuse.kernels import priors
from gpfuse.kernels.base import Constant, Kernel
from gpfuse.kernels.builder import FIRST_NOISE_OWNER, Builder, Parameter, Tabulated
from gpfuse.kernels.domain import KNOWN_VARIANCE, Domain
from gpfuse.kernels.noise import Noise, Varying, with_known_rows
from gpfuse.kernels.settings import Fixed
from gpfuse.kernels.standard import Linear
from gpfuse.numerics.layout import Layout

MEANS = ("constant", "linear", "zero")


@dataclass(frozen=True, eq=False)
class Data:
    """Rows of X (see `kernels.domain`) and one centred output."""

    X: Array
    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Indices | np.ndarray) -> "Data":
        return Data(self.X[rows], self.y[rows])

    def plus(self, other: "Data") -> "Data":
        return Data(np.vstack([self.X, other.X]), np.concatenate([self.y, other.y]))


def with_mean(kernel: Kernel, mean: str, domain: Domain) -> Kernel:
    """A mean with unknown coefficients is a wide kernel term, so every solver carries its uncertainty."""
    if mean == "zero":
        return kernel
    kernel += Constant(Fixed(priors.OFFSET_VARIANCE * domain.output_variance))
    if mean == "linear":
        spans = Fixed([each.span for each in domain.inputs])
        kernel += Linear(spans, variance=Fixed(priors.SLOPE_VARIANCE * domain.output_variance))
    return kernel


class Blueprint(NamedTuple):
    parameters: list[Parameter]
    layout: Layout
    """Of the measurements: the function's terms, then those of correlated noise."""
    signal_terms: int
    tables: list[Tabulated]


class Space(NamedTuple):
    """The parameters' normal priors, bounds and starts, as arrays."""

    centre: Array
    spread: Array
    lower: Array
    upper: Array
    start: Array
    off: Array

    @property
    def free_count(self) -> int:
        return int(np.count_nonzero(self.lower < self.upper))


@dataclass(frozen=True, eq=False)
class Model:
    kernel: Kernel
    noise: Noise
    domain: Domain
    mean: str = "constant"

    @cached_property
    def blueprint(self) -> Blueprint:
        builder = Builder(self.domain)
        terms = with_mean(self.kernel, self.mean, self.domain).terms(builder, self.domain.output_variance)
        signal_terms = len(terms)
        builder.owner = FIRST_NOISE_OWNER
        if (correlated := self.noise.kernel(self.domain)) is not None:
            terms += correlated.terms(builder, self.domain.output_variance)
        self.noise.declare(builder)
        return Blueprint(builder.parameters, builder.layout(terms), signal_terms, builder.tables)

    @cached_property
    def space(self) -> Space:
        columns = np.array([parameter[: len(Space._fields)] for parameter in self.blueprint.parameters])
        return Space(*columns.T.copy())

    @property
    def has_correlated_noise(self) -> bool:
        return len(self.blueprint.layout.terms) > self.blueprint.signal_terms

    def formula(self) -> str:
        trend = " + linear trend" * (self.mean == "linear")
        return self.kernel.formula() + trend + ", varying noise" * isinstance(self.noise, Varying)

    def positions(self, field: str) -> list[int]:
        """Where in θ the learned parameters of this name are."""
        parameters = self.blueprint.parameters
        return [at for at, each in enumerate(parameters) if each.field == field and each.lower < each.upper]

    def require_shapes(self, theta: Array, data: Data) -> None:
        """Compiled loops check no bounds, so what comes from a file is checked here."""
        if theta.shape != self.space.start.shape or len(data.X) != len(data) or data.X.shape[1] < self.width:
            raise InputError("The model's parameters or data do not have the shape that its kernel needs.")

    @cached_property
    def width(self) -> int:
        """The columns that X must have."""
        return max(each.columns.stop for each in self.domain.inputs)

    def noise_table(self, X: Array) -> Array:
        return with_known_rows(self.noise.table(self.domain, X), X[:, KNOWN_VARIANCE])

    def kernel_at(self, theta: Array) -> Kernel:
        return self.kernel.at(self.blueprint.parameters, theta)
