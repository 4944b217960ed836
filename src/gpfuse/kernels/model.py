"""A Gaussian process before it sees any output: y = f(x) + ε, with a kernel and a mean for f and a model of ε.

The mean's unknown coefficients are integrated out, as a term of the kernel with a wide, fixed variance
(Rasmussen and Williams 2006, section 2.7).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from gpfuse.arrays import Array
from gpfuse.data import Domain
from gpfuse.kernels import priors
from gpfuse.kernels.base import Constant, Kernel, Sum
from gpfuse.kernels.builder import Builder
from gpfuse.kernels.compiled import CompiledModel
from gpfuse.kernels.noise import Noise, Varying
from gpfuse.kernels.parameters import Fixed, Hyperprior, Parameter
from gpfuse.kernels.standard import Linear

MEANS = ("constant", "linear", "zero")


def with_mean(kernel: Kernel, mean: str, domain: Domain) -> Kernel:
    """The kernel plus the terms that stand for the mean."""
    if mean == "zero":
        return kernel
    offset: Kernel = Constant(Fixed(priors.OFFSET_VARIANCE * domain.output_variance))
    for each in domain.two_level:  # a parabola that is zero at both levels
        low, high = (
            Linear(Fixed(each.span), columns=[each], origin=end, variance=Fixed(1.0)) for end in (each.low, each.high)
        )
        offset += replace(low, variance=Fixed(priors.CURVATURE_VARIANCE * domain.output_variance)) * high
    kernel += offset
    if mean == "linear":
        spans = Fixed([each.span for each in domain.inputs])
        kernel += Linear(spans, variance=Fixed(priors.SLOPE_VARIANCE * domain.output_variance))
    return kernel


def without_mean(kernel: Kernel, mean: str) -> Kernel:
    """The reverse of `with_mean`."""
    for _ in range({"zero": 0, "constant": 1, "linear": 2}[mean]):
        kernel = cast(Sum, kernel).left
    return kernel


def model_formula(kernel: Kernel, mean: str, noise: Noise) -> str:
    """A short form without the parameters, such as `Matern52 + linear trend`."""
    formula = kernel.formula()
    if mean == "linear":
        formula += " + linear trend"
    if isinstance(noise, Varying):
        formula += ", heteroscedastic noise"
    return formula


@dataclass(frozen=True, eq=False)
class Model:
    kernel: Kernel
    noise: Noise
    domain: Domain
    mean: str = "constant"

    @cached_property
    def compiled(self) -> CompiledModel:
        builder, variance = Builder(self.domain), self.domain.output_variance
        signal = with_mean(self.kernel, self.mean, self.domain).terms(builder, variance)
        builder.begin_noise()
        correlated = self.noise.kernel(self.domain)
        correlated_terms = [] if correlated is None else correlated.terms(builder, variance)
        return builder.compiled(signal, correlated_terms, self.noise.terms(builder))

    @property
    def parameters(self) -> list[Parameter]:
        return cast(list[Parameter], self.compiled.parameters)

    @cached_property
    def hyperprior(self) -> Hyperprior:
        return Hyperprior.of(self.parameters)

    def positions(self, field: str) -> list[int]:
        """Where in θ the learned parameters of this name are."""
        return [at for at, each in enumerate(self.parameters) if each.field == field and each.lower < each.upper]

    def formula(self) -> str:
        return model_formula(self.kernel, self.mean, self.noise)

    def kernel_at(self, theta: Array) -> Kernel:
        """The kernel with its learned parameters set to their values in θ."""
        return self.kernel.at(self.parameters, theta)
