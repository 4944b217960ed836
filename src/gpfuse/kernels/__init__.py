"""Covariance functions, their hyperparameters, and noise models. All values are in the user's units.

base         `Kernel`, and its sums and products
standard     the built-in kernels
custom       a kernel from a Python function
gate         a change of regime across a plane
noise        noise models, with ARMA's formulas in `arma`
parameters   `Fixed`, `Bounded` and `Prior`, and the entries of θ that they become
priors       every default prior, with its reason
model        `Model`: a kernel, a mean and a noise model, before any data
builder      collects what kernels declare
compiled     the result: `CompiledModel`, and its `Covariance` at one θ
"""

from gpfuse.kernels.base import Constant, Kernel, Product, Sum
from gpfuse.kernels.custom import Custom
from gpfuse.kernels.noise import ARMA, Noise, StudentT, Varying, White
from gpfuse.kernels.parameters import Bounded, Fixed, Prior
from gpfuse.kernels.standard import (
    Exponential,
    Gaussian,
    Linear,
    Matern32,
    Matern52,
    Periodic,
    RationalQuadratic,
)

__all__ = [
    "ARMA",
    "Bounded",
    "Constant",
    "Custom",
    "Exponential",
    "Fixed",
    "Gaussian",
    "Kernel",
    "Linear",
    "Matern32",
    "Matern52",
    "Noise",
    "Periodic",
    "Prior",
    "Product",
    "RationalQuadratic",
    "StudentT",
    "Sum",
    "Varying",
    "White",
]
