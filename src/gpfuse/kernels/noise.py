"""Noise models. Each is a known variance, a learned one that is log-linear in a basis, or a kernel."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.errors import InputError
from gpfuse.kernels import arma, priors
from gpfuse.kernels.base import Kernel, Leaf
from gpfuse.kernels.builder import Builder, Factor
from gpfuse.kernels.domain import STEP, Columns, Domain, Input
from gpfuse.kernels.settings import Bounded, Fixed, Prior, Setting
from gpfuse.numerics.likelihood import FIRST_BASIS, KNOWN, LEARNED


class Noise:
    """The base of all noise models; by itself, no noise."""

    def kernel(self, domain: Domain) -> Kernel | None:
        """The part that is correlated between rows."""
        return None

    def declare(self, builder: Builder) -> None:
        """Declare a weight for each row of the basis."""

    def table(self, domain: Domain, X: Array) -> Array:
        """The rows KNOWN and LEARNED, then the basis, as the compiled likelihood reads them."""
        return np.zeros((FIRST_BASIS, len(X)))


@dataclass(frozen=True)
class Known(Noise):
    std: float

    def table(self, domain: Domain, X: Array) -> Array:
        table = super().table(domain, X)
        table[KNOWN] = self.std**2
        return table


def _squared(setting: Any) -> Any:
    if isinstance(setting, Prior):
        return replace(setting, median=np.square(setting.median), spread=2 * setting.spread)
    if isinstance(setting, Fixed | Bounded):
        return type(setting)(*map(_squared, vars(setting).values()))
    return None if setting is None else setting * abs(setting)


@dataclass(frozen=True, eq=False)
class White(Noise):
    """Independent noise of one learned standard deviation; `std` is a start, `Bounded` or a `Prior`."""

    std: Setting = None

    def declare(self, builder: Builder) -> None:
        spread = builder.domain.output_variance
        typical, start = priors.TYPICAL_NOISE_SHARE * spread, priors.STARTING_NOISE_SHARE * spread
        builder.parameter("noise", _squared(self.std), typical, priors.NOISE_VARIANCE, start=start)

    def table(self, domain: Domain, X: Array) -> Array:
        table = np.ones((FIRST_BASIS + 1, len(X)))
        table[KNOWN] = 0.0
        return table


@dataclass(frozen=True, eq=False)
class Varying(White):
    """Independent noise whose size changes smoothly with the inputs in `columns` (default: all).

    Its log-variance is a sum of half-waves along each input, and constant beyond the data.
    """

    columns: Columns = None

    def _waves(self, domain: Domain) -> list[tuple[Input, int]]:
        inputs = [each for each in domain.select(self.columns) if each.varies]
        count = max(2, 6 // max(len(inputs), 1))
        return [(each, k) for each in inputs for k in range(len(each.categories) or count)]

    def declare(self, builder: Builder) -> None:
        super().declare(builder)
        for each, _ in self._waves(builder.domain):
            builder.parameter("noise_slope", None, 0.0, priors.NOISE_SLOPE, of=each)

    def table(self, domain: Domain, X: Array) -> Array:
        rows = [super().table(domain, X)]
        for each, k in self._waves(domain):
            if each.categories:
                rows.append(X[:, each.column + k])
            else:
                position = np.clip((X[:, each.column] - each.low) / each.span, 0, 1)
                rows.append(np.cos(np.pi * (k + 1) * position) / (k + 1))
        return np.vstack(rows)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Autocorrelation(Leaf):
    """ARMA covariance in the lag between rows. The variance is that of the innovations."""

    p: int
    q: int
    partial: Setting = None

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        for _ in range(self.p + self.q):
            builder.parameter("partial", None, 0.0, priors.PARTIAL_CORRELATION)
        return (builder.table(self._covariance, self.p + self.q),)

    def coefficients(self, theta: Any) -> tuple[Array, Array]:
        partial = np.tanh(np.atleast_1d(theta))
        return arma.coefficients_from(partial[: self.p]), -arma.coefficients_from(-partial[self.p :])

    def _covariance(self, A: Array, B: Array, theta: Array) -> Array:
        lags = np.abs(A[:, STEP, None].astype(np.int64) - B[:, STEP].astype(np.int64))
        return arma.autocovariance(*self.coefficients(theta), int(lags.max()) + 1)[lags]


@dataclass(frozen=True)
class ARMA(Noise):
    """Noise that is correlated in time: εₜ = Σᵖ aᵢεₜ₋ᵢ + eₜ + Σ^q bⱼeₜ₋ⱼ.

    Time is the order of the rows, unless `fit` is given `time`.
    """

    p: int = 1
    q: int = 0

    def kernel(self, domain: Domain) -> Kernel:
        if not all(isinstance(order, Integral) and order >= 0 for order in (self.p, self.q)) or self.p + self.q == 0:
            raise InputError(f"{self} needs whole orders p and q of 0 or more, not both 0.")
        typical = priors.STARTING_NOISE_SHARE * domain.output_variance
        return Autocorrelation(p=self.p, q=self.q, variance=Prior(typical, priors.NOISE_VARIANCE.spread))


def with_known_rows(table: Array, known: Array) -> Array:
    """Where a row comes with its own variance, that replaces the model's."""
    given = ~np.isnan(known)
    if given.any():
        table[KNOWN, given], table[LEARNED, given] = known[given], 0.0
    return table
