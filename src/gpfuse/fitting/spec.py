"""What a fit is asked for, and what it gives back."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from gpfuse.arrays import Array
from gpfuse.data import Dataset, Domain, Input
from gpfuse.fitting.coordinate_descent import CoordinateDescent
from gpfuse.inference import Effort
from gpfuse.kernels import Kernel, Matern52, Noise, StudentT, White
from gpfuse.kernels.model import Model, model_formula
from gpfuse.kernels.noise import Known
from gpfuse.solvers import Approximation, Posterior
from gpfuse.solvers.transformed import IDENTITY, Transform

HYPERPARAMETERS = ("auto", "point", "likelihood", "sample")
STRUCTURES = ("auto", "linear", "varying", "star", "nonlinear")
TRANSFORMS = ("auto", "log", None)
EXACT_DATA = Known(0.0)
# The weight of the priors under a named kernel: just enough to keep a parameter that the data ignore from running away.
_FAINT_PRIORS = 0.1
# Two or three rows have few values by necessity, and their error bars are wide anyway.
_FEWEST_ROWS_FOR_LEVELS = 4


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
    device: str = "cpu"

    @property
    def prior_weight(self) -> float:
        """Evidence and sampling need the priors in full. A named kernel's users expect about maximum likelihood."""
        if self.hyperparameters == "likelihood":
            return 0.0
        return 1.0 if self.kernel is None or self.hyperparameters in ("point", "sample") else _FAINT_PRIORS

    @property
    def checks_outliers(self) -> bool:
        """By default, whoever names the kernel or calls their data exact vouches for every row.

        Student-t noise needs no row to go.
        """
        if self.outliers is None:
            return self.kernel is None and self.noise != EXACT_DATA and not isinstance(self.noise, StudentT)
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
    """Whether a long upper tail of the target alone may be modelled by its logarithm, if the evidence favours that.

    The posterior is then of that logarithm, which suits a search for the least value.
    """
    transform: str | None = "auto"
    """One of `TRANSFORMS`. The posterior is in the output's own units."""
    output_range: tuple[float, float] = (-math.inf, math.inf)

    @cached_property
    def is_automatic(self) -> bool:
        """Whether the whole model is left to the fit. Whoever states a part of it means that of y itself."""
        is_structure_free = len(self.sources) == 1 or self.structure == "auto"
        return is_structure_free and all(each.may_calibrate and each.mean is None for each in self.sources)

    def two_level_inputs(self, data: Dataset) -> tuple[Input, ...]:
        """The numeric inputs that these rows set only to the two ends of their range, if the model is left to us."""
        if not self.is_automatic or len(data) < _FEWEST_ROWS_FOR_LEVELS:
            return ()
        numeric = [each for each in self.inputs if each.varies and not each.categories]
        return tuple(each for each in numeric if set(data.X[:, each.column].tolist()) == {each.low, each.high})


class Member(NamedTuple):
    """One of the models in a stack."""

    formula: str
    is_logarithmic: bool
    weight: float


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

    learned: Kernel | tuple[Model, Array] | None
    """The `kernel`, or a model and the θ that give it: making it would be a twentieth of a small fit."""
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
    members: tuple[Member, ...] = ()
    """Of a stack, the heaviest first."""

    @property
    def kernel(self) -> Kernel | None:
        """Over the inputs alone, with its learned values. A source that is linked level by level has none."""
        if isinstance(self.learned, tuple):
            model, theta = self.learned
            return model.kernel_at(theta)
        return self.learned

    def formula(self) -> str:
        kernel = self.kernel
        return "" if kernel is None else model_formula(kernel, self.mean, self.noise)


class FitResult(NamedTuple):
    posterior: Posterior
    """Of `transform.forward(y)`, which is y itself unless the spec says `may_take_logarithm`."""
    sources: Mapping[int, SourceDescription]
    """Those that the posterior knows, with the target last."""
    log_likelihood: float
    """At the most probable hyperparameters."""
    evidence: float
    """Of the target's rows given the others, by Laplace's approximation."""
    transform: Transform = IDENTITY
