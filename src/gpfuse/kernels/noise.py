"""Noise models: what a measurement adds to the function.

Independent noise, known as the nugget in kriging, has a known variance or a learned one, whose logarithm is linear
in some basis. Noise that is correlated between rows is a further kernel, in the rows' steps of time.
"""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data.dataset import Points
from gpfuse.data.inputs import Columns, Domain
from gpfuse.errors import InputError
from gpfuse.kernels import arma, priors
from gpfuse.kernels.base import Kernel, Leaf
from gpfuse.kernels.builder import Builder, Factor
from gpfuse.kernels.compiled import NoiseBasis, NoiseTerm, PythonFactor
from gpfuse.kernels.parameters import Bounded, Fixed, Prior, Setting

# Heteroscedastic noise has about this many cosines in all, and at least two for each input.
_COSINES, _FEWEST_COSINES = 6, 2


class Noise:
    """The base of all noise models; by itself, no noise."""

    def kernel(self, domain: Domain) -> Kernel | None:
        """The part that is correlated between rows."""
        return None

    def terms(self, builder: Builder) -> list[NoiseTerm]:
        """The independent part. It declares a weight for each function of its basis."""
        return []


@dataclass(frozen=True)
class Known(Noise):
    """Independent noise of a known standard deviation."""

    std: float

    def terms(self, builder: Builder) -> list[NoiseTerm]:
        return [NoiseTerm(self.std**2)]


def _squared(setting: Any) -> Any:
    """The setting of a variance, from that of its root. A negative number stays so, to be refused."""
    if isinstance(setting, Prior):
        return replace(setting, median=np.square(setting.median), spread=2 * setting.spread)
    if isinstance(setting, Fixed | Bounded):
        return type(setting)(*map(_squared, vars(setting).values()))
    return None if setting is None else setting * abs(setting)


@dataclass(frozen=True, eq=False)
class White(Noise):
    """Independent noise of one learned standard deviation.

    Parameters
    ----------
    std : number to start from, `Bounded` or `Prior`, optional

    Examples
    --------
    >>> from gpfuse import GP
    >>> gp = GP(noise=White(Bounded(0.1, 0.3)))
    """

    std: Setting = None

    def terms(self, builder: Builder) -> list[NoiseTerm]:
        variance = builder.domain.output_variance
        typical, start = priors.TYPICAL_NOISE_SHARE * variance, priors.STARTING_NOISE_SHARE * variance
        builder.parameter("noise", _squared(self.std), typical, priors.NOISE_VARIANCE, start=start)
        return [NoiseTerm(basis=(NoiseBasis("constant"),))]


@dataclass(frozen=True, eq=False)
class Varying(White):
    """Heteroscedastic noise: independent, with a size that changes smoothly with the inputs.

    Its log-variance is a sum of cosines along each input, and is constant beyond the data.

    Parameters
    ----------
    std : number to start from, `Bounded` or `Prior`, optional
        The typical standard deviation.
    columns : name, position or a list of them, optional
        The inputs on which it depends; by default all.

    Examples
    --------
    >>> from gpfuse import GP
    >>> gp = GP(noise=Varying(columns=["speed"]))
    """

    columns: Columns = None

    def terms(self, builder: Builder) -> list[NoiseTerm]:
        [constant] = super().terms(builder)
        inputs = [each for each in builder.domain.select(self.columns) if each.varies]
        harmonics = range(1, 1 + max(_FEWEST_COSINES, _COSINES // max(len(inputs), 1)))
        basis = list(constant.basis)
        for each in inputs:
            if each.categories:
                own = [NoiseBasis("indicator", column) for column in each.columns]
            else:
                own = [NoiseBasis("cosine", each.column, each.low, each.span, harmonic) for harmonic in harmonics]
            for _ in own:
                builder.parameter("noise_weight", None, 0.0, priors.NOISE_WEIGHT, of=each)
            basis += own
        return [NoiseTerm(basis=tuple(basis))]


@dataclass(frozen=True)
class StudentT(Noise):
    """Independent noise with heavy tails, of a learned scale. A wild row counts for little, and none is set aside.

    Parameters
    ----------
    degrees_of_freedom : number from 1 to 30, optional
        The fewer, the heavier the tails. By default it is learned.

    Examples
    --------
    >>> from gpfuse import GP
    >>> gp = GP(noise=StudentT(4))
    """

    degrees_of_freedom: float | None = None

    def __post_init__(self) -> None:
        freedom = self.degrees_of_freedom
        if freedom is not None and not (isinstance(freedom, Real) and 1 <= freedom <= 30):
            raise InputError(f"StudentT takes 1 to 30 degrees of freedom, not {freedom!r}; with more it is normal.")


@dataclass(frozen=True)
class ARMA(Noise):
    """Noise that is correlated in time: εₜ = Σᵖ aᵢεₜ₋ᵢ + eₜ + Σ^q bⱼeₜ₋ⱼ (Murray-Smith and Girard 2001).

    Time is the order of the rows, unless `fit` is given `time`.

    Parameters
    ----------
    p : int, default 1
        The number of autoregressive coefficients a.
    q : int, default 0
        The number of moving-average coefficients b.

    Examples
    --------
    >>> from gpfuse import GP
    >>> gp = GP(noise=ARMA(1, 1))
    """

    p: int = 1
    q: int = 0

    def kernel(self, domain: Domain) -> Kernel:
        if not all(isinstance(order, Integral) and order >= 0 for order in (self.p, self.q)) or self.p + self.q == 0:
            raise InputError(f"{self} needs whole orders p and q of 0 or more, not both 0.")
        typical = priors.STARTING_NOISE_SHARE * domain.output_variance
        return _Innovations(orders=self, variance=Prior(typical, priors.NOISE_VARIANCE.spread))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Innovations(Leaf):
    """The kernel of ARMA noise. Its variance is that of the innovations eₜ."""

    name = "arma"

    orders: ARMA

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        count = self.orders.p + self.orders.q
        positions = [builder.parameter("partial", None, 0.0, priors.PARTIAL_CORRELATION) for _ in range(count)]
        return (builder.table(Autocovariance(self.orders.p), positions),)


@dataclass(frozen=True)
class Autocovariance(PythonFactor):
    """γ(|t − t'|) of an ARMA process. Its parameters are tanh⁻¹ of partial autocorrelations, the first `p` for a."""

    p: int

    def matrix(self, A: Points, B: Points, theta: Array) -> Array:
        assert A.step is not None and B.step is not None
        lags = np.abs(A.step[:, None] - B.step)
        return arma.autocovariance(*arma.coefficients(theta, self.p), int(lags.max()) + 1)[lags]

    def diagonal(self, points: Points, theta: Array) -> Array:
        return np.repeat(arma.autocovariance(*arma.coefficients(theta, self.p), 1), len(points))
