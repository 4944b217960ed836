"""The built-in kernels (Rasmussen and Williams 2006, section 4.2).

With r² = Σ(xₖ − x'ₖ)²/ℓₖ², each is its variance times the formula in its docstring. A length scale ℓₖ for each input
is what is known as automatic relevance determination, or ARD.
"""

import inspect
import math
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, TypeVar

import numpy as np

from gpfuse.data.inputs import Columns, Input, column_keys
from gpfuse.errors import InputError
from gpfuse.kernels import priors
from gpfuse.kernels.base import Constant, Leaf
from gpfuse.kernels.builder import Builder, Factor, Feature
from gpfuse.kernels.parameters import Fixed, Numbers, Setting, spread_over
from gpfuse.numerics import layout
from gpfuse.numerics.layout import NONE

_MOST_LISTED_WARPS = 4
Class = TypeVar("Class", bound=type)

_SCALED_PARAMETERS = """\
length_scale : setting, optional
    ℓ: one for all inputs, or a list with one for each. A setting is a number to start from, `Fixed`, `Bounded`
    or a `Prior`; what is left out is learned.
variance : setting, optional
columns : name, position or a list of them, optional
    The inputs that it acts on; by default all. Two different categories are one unit apart.
shared : bool, default False
    Whether all inputs have one length scale, in the user's units."""
_WARP_PARAMETERS = """\
warp : name, position or a list of them, optional
    Inputs that are first bent by u ↦ log(1 + u(eᶜ − 1))/c, where u runs from 0 to 1 over their range.
bend : setting, optional
    c, for each warped input."""


def _documented(kernel: Class) -> Class:
    """Put the parameters that kernels share into a docstring, so that `help` shows them all."""
    shared = {"<scaled>": _SCALED_PARAMETERS, "<warp>": _WARP_PARAMETERS}
    lines = inspect.cleandoc(kernel.__doc__ or "").splitlines()
    kernel.__doc__ = "\n".join(shared.get(line, line) for line in lines)
    return kernel


def _listed(columns: Columns) -> str:
    return ", ".join(key.name if isinstance(key, Input) else str(key) for key in column_keys(columns))


def _plain_features(each: Input, scale: int, origin: float) -> list[Feature]:
    if each.categories:  # two indicators change between categories, which puts them one unit apart
        return [(layout.PLAIN, column, scale, NONE, 0.0, math.sqrt(0.5)) for column in each.columns]
    return [(layout.PLAIN, each.column, scale, NONE, origin, 1.0)]


@dataclass(frozen=True, eq=False, repr=False)
class Scaled(Leaf):
    """A kernel on some `columns`, with a length scale for each or one that is `shared`."""

    length_scale: Setting = None
    _: KW_ONLY
    columns: Columns = None
    shared: bool = False

    def _typical_scales(self, inputs: list[Input]) -> list[float]:
        return priors.typical_length_scales(inputs)

    def _scales(self, builder: Builder, inputs: list[Input]) -> list[int]:
        """Declare the length scales, and return the position in θ of each input's."""
        typical = self._typical_scales(inputs)
        if self.shared:
            position = builder.parameter("length_scale", self.length_scale, max(typical), priors.LENGTH_SCALE)
            return [position for _ in inputs]
        settings = spread_over(self.length_scale, len(inputs), "length_scale")
        return [
            builder.parameter("length_scale", setting, scale, priors.LENGTH_SCALE, of=each)
            for each, setting, scale in zip(inputs, settings, typical, strict=True)
        ]

    def formula(self) -> str:
        if self.columns is None:
            return super().formula()
        return f"{super().formula()}({_listed(self.columns)})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stationary(Scaled):
    """A function of r² alone: its `profile`, whose formula is in `numerics.tiles`."""

    profile: ClassVar[int]

    warp: Columns = None
    bend: Setting = None

    def _shape(self, builder: Builder) -> int:
        """Declare the profile's own parameter, if it has one, and return its position in θ."""
        return NONE

    def _bends(self, builder: Builder) -> dict[int, int]:
        """Declare the warps, and return the position in θ of each one's bend, by column."""
        warped = [] if self.warp is None else builder.domain.select(self.warp)
        bends = {}
        for each, setting in zip(warped, spread_over(self.bend if warped else None, len(warped), "bend"), strict=True):
            if each.categories:
                raise InputError(f"{each.name} is a category, so it cannot be warped.")
            bends[each.column] = builder.parameter("bend", setting, 0.0, priors.BEND, of=each)
        return bends

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        inputs = builder.domain.select(self.columns)
        scales, bends = self._scales(builder, inputs), self._bends(builder)
        features: list[Feature] = []
        for each, scale in zip(inputs, scales, strict=True):
            if each.column in bends:
                features.append((layout.WARPED, each.column, scale, bends[each.column], each.low, each.span))
            else:
                features += _plain_features(each, scale, each.low)
        return (builder.factor(self.profile, features, self._shape(builder)),)

    def formula(self) -> str:
        if self.warp is None or isinstance(self.bend, Fixed):
            return super().formula()
        count = np.size(self.warp)  # type: ignore[arg-type]
        which = f"in {count} inputs" if count > _MOST_LISTED_WARPS else _listed(self.warp)
        return f"{super().formula()}[warped {which}]"


@_documented
class Gaussian(Stationary):
    """exp(−r²/2), also known as the squared exponential or RBF kernel. Its functions are infinitely smooth.

    Parameters
    ----------
    <scaled>
    <warp>

    Examples
    --------
    >>> Gaussian()([[0.0]], [[1.0]]).round(4).tolist()
    [[0.6065]]
    """

    name = "gaussian"
    profile = layout.GAUSSIAN


@_documented
class Exponential(Stationary):
    """exp(−r), the Matérn kernel of order 1/2. Its functions are continuous but rough.

    Parameters
    ----------
    <scaled>
    <warp>

    Examples
    --------
    >>> Exponential()([[0.0]], [[1.0]]).round(4).tolist()
    [[0.3679]]
    """

    name = "exponential"
    profile = layout.EXPONENTIAL


@_documented
class Matern32(Stationary):
    """(1 + √3r) exp(−√3r), the Matérn kernel of order 3/2. Its functions are once differentiable.

    Parameters
    ----------
    <scaled>
    <warp>

    Examples
    --------
    >>> Matern32()([[0.0]], [[1.0]]).round(4).tolist()
    [[0.4834]]
    """

    name = "matern32"
    profile = layout.MATERN32


@_documented
class Matern52(Stationary):
    """(1 + √5r + 5r²/3) exp(−√5r), the Matérn kernel of order 5/2. Its functions are twice differentiable.

    Parameters
    ----------
    <scaled>
    <warp>

    Examples
    --------
    >>> Matern52()([[0.0]], [[1.0]]).round(4).tolist()
    [[0.524]]
    """

    name = "matern52"
    profile = layout.MATERN52


@_documented
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RationalQuadratic(Stationary):
    """(1 + r²/2α)^−α: a mixture of Gaussian kernels of many length scales.

    Parameters
    ----------
    <scaled>
    <warp>
    alpha : setting, optional
        The smaller it is, the wider the range of those length scales.

    Examples
    --------
    >>> RationalQuadratic(alpha=0.5)([[0.0]], [[1.0]]).round(4).tolist()
    [[0.7071]]
    """

    name = "rational_quadratic"
    profile = layout.RATIONAL_QUADRATIC

    alpha: Setting = None

    def _shape(self, builder: Builder) -> int:
        return builder.parameter("alpha", self.alpha, 1.0, priors.TAIL_SHAPE)


@_documented
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Periodic(Scaled):
    """exp(−2 Σ sin²(π(xₖ − x'ₖ)/pₖ)/ℓₖ²): the Gaussian kernel of inputs wrapped round a circle. Here ℓ has no unit.

    Parameters
    ----------
    <scaled>
    period : setting, optional
        p, for each numeric input. One that is not given starts from the periodogram.

    Examples
    --------
    >>> Periodic(period=2.0)([[0.0]], [[1.0], [2.0]]).round(4).tolist()
    [[0.1353, 1.0]]
    """

    name = "periodic"

    period: Setting = None

    def _typical_scales(self, inputs: list[Input]) -> list[float]:
        varying = max(sum(each.varies for each in inputs), 1)
        return [math.sqrt(varying) for _ in inputs]

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        inputs = builder.domain.select(self.columns)
        scales = self._scales(builder, inputs)
        periods = iter(spread_over(self.period, sum(not each.categories for each in inputs), "period"))
        features: list[Feature] = []
        for each, scale in zip(inputs, scales, strict=True):
            if each.categories:
                features += _plain_features(each, scale, 0.0)
                continue
            period = builder.parameter("period", next(periods), each.span / 2, priors.PERIOD, of=each)
            features += [(wave, each.column, scale, period, each.low, 1.0) for wave in (layout.COSINE, layout.SINE)]
        return (builder.factor(layout.GAUSSIAN, features),)


@_documented
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Linear(Scaled):
    """Σ(xₖ − cₖ)(x'ₖ − cₖ)/ℓₖ²: a linear trend that is zero at c.

    Parameters
    ----------
    <scaled>
    origin : float, or one for each input, optional
        c; by default the middle of the data.

    Examples
    --------
    >>> Linear(origin=1.0)([[3.0]], [[4.0]]).tolist()
    [[6.0]]
    """

    name = "linear"

    origin: Numbers | None = None

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        inputs = builder.domain.select(self.columns)
        origins = spread_over(self.origin, len(inputs), "origin")
        features: list[Feature] = []
        for each, scale, origin in zip(inputs, self._scales(builder, inputs), origins, strict=True):
            if origin is None:
                origin = (each.low + each.high) / 2 if builder.has_data else 0.0
            features += _plain_features(each, scale, origin)
        return (builder.factor(layout.DOT, features),)


_ALL = (Gaussian, Exponential, Matern32, Matern52, RationalQuadratic, Periodic, Linear, Constant)
BUILT_IN: dict[str, type[Leaf]] = {kernel.name: kernel for kernel in _ALL}
"""The kernels that model files and the command line know."""
