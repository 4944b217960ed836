"""What the user asked for, and what a fit gives back."""

from dataclasses import dataclass
from typing import NamedTuple

from gpfuse.arrays import Array
from gpfuse.inference.inducing import Inducing
from gpfuse.inference.model import Model
from gpfuse.inference.posterior import Posterior
from gpfuse.inference.vecchia import Vecchia
from gpfuse.kernels import Kernel, Matern52, Noise, White
from gpfuse.kernels.domain import Domain
from gpfuse.kernels.noise import Known
from gpfuse.selection.coordinate_descent import CoordinateDescent

HYPERPARAMETERS = ("auto", "point", "likelihood", "sample")
# Just enough to keep a parameter that the data ignore from running away.
_FAINT_PRIORS = 0.1


@dataclass(frozen=True)
class Recipe:
    """None leaves a choice to the search."""

    kernel: Kernel | None = None
    noise: Noise | None = None
    mean: str | None = None
    hyperparameters: str = "auto"
    outliers: bool = True
    optimizer: CoordinateDescent | None = None
    seed: int = 0
    solver: str | Vecchia | Inducing = "auto"
    """Either "auto", "exact" or an approximation."""

    @property
    def prior_weight(self) -> float:
        """Evidence and sampling need the priors in full. A named kernel's users expect about maximum likelihood."""
        if self.hyperparameters == "likelihood":
            return 0.0
        return 1.0 if self.kernel is None or self.hyperparameters in ("point", "sample") else _FAINT_PRIORS

    @property
    def may_widen(self) -> bool:
        """Whoever names a kernel, a noise or a way of fitting gets that model's own error bars."""
        return self.kernel is None and self.hyperparameters == "auto" and self.noise in (None, Known(0.0))

    def first_model(self, domain: Domain) -> Model:
        return Model(self.kernel or Matern52(), self.noise or White(), domain, self.mean or "constant")


class Ranked(NamedTuple):
    formula: str
    evidence: float


@dataclass(frozen=True, eq=False)
class Choice:
    """One source's fitted model. `model` and `theta` are the single most probable one in the posterior."""

    posterior: Posterior
    model: Model
    theta: Array
    log_likelihood: float
    evidence: float
    ranking: tuple[Ranked, ...] = ()
    trace: Array | None = None
    solver: str = ""
    """Which solver, and why, if it is not simply the exact one."""
