"""What a fit is asked for, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Domain, Input
from gpfuse.fitting.coordinate_descent import CoordinateDescent
from gpfuse.inference import Effort
from gpfuse.kernels import Kernel, Matern52, Noise, White
from gpfuse.kernels.model import Model, model_formula
from gpfuse.kernels.noise import Known
from gpfuse.solvers import Approximation, Posterior

HYPERPARAMETERS = ("auto", "point", "likelihood", "sample")
STRUCTURES = ("auto", "linear", "varying", "star", "nonlinear")
EXACT_DATA = Known(0.0)
# The weight of the priors under a named kernel: just enough to keep a parameter that the data ignore from running away.
_FAINT_PRIORS = 0.1


class Sampling(NamedTuple):
    """How much work goes into averaging over hyperparameters."""

    effort: Effort = Effort(population=64, moves=2)
    members: int = 32
    """The samples that the posterior mixes."""
    kernels: int = 3
    """The most kernels, of nearly equal evidence, that are sampled."""


@dataclass(frozen=True)
class SourceSpec:
    """The model of one source. None leaves a choice to the fit."""

    kernel: Kernel | None = None
    noise: Noise | None = None
    mean: str | None = None
    hyperparameters: str = "auto"
    outliers: bool | None = None
    optimizer: CoordinateDescent | None = None
    solver: str | Approximation = "auto"
    """Either "auto", "exact" or an approximation."""
    seed: int = 0
    rivals: tuple[Kernel, ...] = ()
    """Kernels that compete with a named one, by their evidence. They must have the same parameters."""
    discrepancy: Kernel | None = None
    """The kernel of δ where this source is linked in a joint model; by default `kernel`."""
    sampling: Sampling = Sampling()  # noqa: RUF009  (it is immutable)

    @property
    def prior_weight(self) -> float:
        """Evidence and sampling need the priors in full. A named kernel's users expect about maximum likelihood."""
        if self.hyperparameters == "likelihood":
            return 0.0
        return 1.0 if self.kernel is None or self.hyperparameters in ("point", "sample") else _FAINT_PRIORS

    @property
    def checks_outliers(self) -> bool:
        """By default, whoever names the kernel or calls their data exact vouches for every row."""
        if self.outliers is None:
            return self.kernel is None and self.noise != EXACT_DATA
        return self.outliers

    @property
    def may_calibrate(self) -> bool:
        """Whoever names a kernel, a noise or a way of fitting gets that model's own error bars."""
        return self.kernel is None and self.hyperparameters == "auto" and self.noise in (None, EXACT_DATA)

    def first_model(self, domain: Domain) -> Model:
        """The only model if the kernel is named, and otherwise where the search starts."""
        return Model(self.kernel or Matern52(), self.noise or White(), domain, self.mean or "constant")


@dataclass(frozen=True)
class ModelSpec:
    """The model of one output."""

    inputs: tuple[Input, ...]
    sources: tuple[SourceSpec, ...]
    """By source number, with the target last. A cheap source that has no rows is left out of the model."""
    structure: str = "auto"
    is_ordered: bool = False
    """Whether each source is known to lean only on the one before it."""
    drops_useless_sources: bool = False
    """Whether the linear structure leaves out a source that does not make the target's rows more probable."""
    may_take_logarithm: bool = False
    """Whether a long upper tail of the target alone may be modelled by its logarithm, if the evidence favours that."""


class OutputTransform:
    """A map from the output to what a posterior describes. This one changes nothing."""

    def forward(self, y: Array) -> Array:
        return y

    def log_slopes(self, y: Array) -> Array:
        """The logarithm of `forward`'s derivative. The likelihood of y gains the sum of these."""
        return np.zeros(len(y))


IDENTITY = OutputTransform()


@dataclass(frozen=True)
class Logarithm(OutputTransform):
    """log(1 + (y − least)/unit): nearly linear at the low values, and tame at the huge ones."""

    least: float
    unit: float

    def forward(self, y: Array) -> Array:
        return np.log1p((y - self.least) / self.unit)

    def log_slopes(self, y: Array) -> Array:
        return -np.log(y - self.least + self.unit)


class Ranked(NamedTuple):
    formula: str
    evidence: float


@dataclass(frozen=True, eq=False)
class SourceFit:
    """One source's fitted model, as the steps of a fit pass it on."""

    posterior: Posterior
    model: Model
    theta: Array
    """With `model`, the single most probable one of those in the posterior."""
    log_likelihood: float
    evidence: float
    """log p(y), from the samples if there are any."""
    laplace_evidence: float
    """The same without sampling error, so that it compares better with another fit's."""
    ranking: tuple[Ranked, ...] = ()
    trace: Array | None = None
    solver: str = ""
    is_sampled: bool = False


class SourceDescription(NamedTuple):
    """What was learned of one source, at the most probable hyperparameters. No prediction depends on it."""

    kernel: Kernel | None
    """Over the inputs alone, with its learned values. A source that is linked level by level has none."""
    mean: str
    noise: Noise
    is_sampled: bool = False
    arma: tuple[Array, Array] | None = None
    """The coefficients a and b of ARMA noise."""
    rho: float | None = None
    """In a joint model, the multiple of the source before."""
    ranking: tuple[Ranked, ...] = ()
    """Every kernel that was tried, the winner first."""
    trace: Array | None = None
    """Of coordinate descent."""
    solver: str = ""
    """Which solver, and why, if it is not simply the exact one."""

    def formula(self) -> str:
        return "" if self.kernel is None else model_formula(self.kernel, self.mean, self.noise)


class FitResult(NamedTuple):
    posterior: Posterior
    """Of `transform.forward(y)`, which is y itself unless the spec allowed a transform."""
    sources: Mapping[int, SourceDescription]
    """Those that the posterior knows, with the target last."""
    log_likelihood: float
    """At the most probable hyperparameters."""
    evidence: float
    """Of the target's rows given the others, by Laplace's approximation."""
    transform: OutputTransform = IDENTITY
