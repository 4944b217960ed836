"""Covariance functions, their parameters and priors, and noise models. All values are in the user's units."""

from gpfuse.kernels.base import Constant, Kernel, Product, Sum
from gpfuse.kernels.custom import Custom
from gpfuse.kernels.noise import ARMA, Noise, Varying, White
from gpfuse.kernels.settings import Bounded, Fixed, Prior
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
    "Sum",
    "Varying",
    "White",
]
