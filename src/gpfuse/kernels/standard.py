"""The built-in kernels. With r² = Σ(xₖ − x'ₖ)²/ℓₖ², each is its variance times the formula in its docstring."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from gpfuse.errors import InputError
from gpfuse.kernels import priors
from gpfuse.kernels.base import Leaf
from gpfuse.kernels.builder import Builder, Factor
from gpfuse.kernels.domain import Columns, Input, column_keys
from gpfuse.kernels.settings import Fixed, Numbers, Setting, spread_over
from gpfuse.numerics import layout
from gpfuse.numerics.layout import NONE

Feature = tuple[int, int, int, int, float, float]


def _listed(columns: Sequence[int | str] | int | str) -> str:
    return ", ".join(map(str, column_keys(columns)))


def _plain(each: Input, scale: int, origin: float) -> list[Feature]:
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
        share = priors.typical_length_scale(sum(each.varies for each in inputs))
        # A change of category is a whole unit, and two random numbers are 0.4 of their range apart.
        return [share * (2.5 if each.categories else each.span) for each in inputs]

    def _scales(self, builder: Builder, inputs: list[Input]) -> list[int]:
        typical = self._typical_scales(inputs)
        if self.shared:
            return [builder.parameter("length_scale", self.length_scale, max(typical), priors.LENGTH_SCALE)] * len(
                inputs
            )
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
    """A function of r². The inputs named in `warp` are first bent by a learned, logarithm-like map."""

    kind: ClassVar[int]
    warp: Columns = None
    bend: Setting = None

    def _shape(self, builder: Builder) -> int:
        return NONE

    def formula(self) -> str:
        if self.warp is None or isinstance(self.bend, Fixed):
            return super().formula()
        is_many = np.size(self.warp) > 4
        return f"{super().formula()}[warped {f'in {np.size(self.warp)} inputs' if is_many else _listed(self.warp)}]"

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        inputs = builder.domain.select(self.columns)
        scales = self._scales(builder, inputs)
        bends = {}
        if self.warp is not None:
            warped = builder.domain.select(self.warp)
            for each, setting in zip(warped, spread_over(self.bend, len(warped), "bend"), strict=True):
                if each.categories:
                    raise InputError(f"{each.name} is a category, so it cannot be warped.")
                bends[each] = builder.parameter("bend", setting, 0.0, priors.BEND, of=each)
        features: list[Feature] = []
        for each, scale in zip(inputs, scales, strict=True):
            if bends and each in bends:
                features.append((layout.WARPED, each.column, scale, bends[each], each.low, each.span))
            else:
                features += _plain(each, scale, each.low)
        return (builder.factor(self.kind, features, self._shape(builder)),)


class Gaussian(Stationary):
    """exp(−r²/2): infinitely smooth."""

    kind = layout.GAUSSIAN


class Exponential(Stationary):
    """exp(−r): continuous but rough."""

    kind = layout.EXPONENTIAL


class Matern32(Stationary):
    """(1 + √3r) exp(−√3r): once differentiable."""

    kind = layout.MATERN32


class Matern52(Stationary):
    """(1 + √5r + 5r²/3) exp(−√5r): twice differentiable."""

    kind = layout.MATERN52


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RationalQuadratic(Stationary):
    """(1 + r²/2α)^−α: Gaussians of many length scales; the smaller `alpha`, the wider their range."""

    kind = layout.RATIONAL_QUADRATIC
    alpha: Setting = None

    def _shape(self, builder: Builder) -> int:
        return builder.parameter("alpha", self.alpha, 1.0, priors.TAIL_SHAPE)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Periodic(Scaled):
    """exp(−2 Σ sin²(π(xₖ − x'ₖ)/pₖ)/ℓₖ²). Here ℓ has no unit; a `period` not given starts from the periodogram."""

    period: Setting = None

    def _typical_scales(self, inputs: list[Input]) -> list[float]:
        return [math.sqrt(sum(each.varies for each in inputs) or 1)] * len(inputs)

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        inputs = builder.domain.select(self.columns)
        scales = self._scales(builder, inputs)
        periods = iter(spread_over(self.period, sum(not each.categories for each in inputs), "period"))
        features: list[Feature] = []
        for each, scale in zip(inputs, scales, strict=True):
            if each.categories:
                features += _plain(each, scale, 0.0)
                continue
            # It is the Gaussian kernel of the input wrapped round a circle.
            period = builder.parameter("period", next(periods), each.span / 2, priors.PERIOD, of=each)
            features += [(wave, each.column, scale, period, each.low, 1.0) for wave in (layout.COSINE, layout.SINE)]
        return (builder.factor(layout.GAUSSIAN, features),)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Linear(Scaled):
    """Σ(xₖ − cₖ)(x'ₖ − cₖ)/ℓₖ²: a plane through the `origin` c, which defaults to the middle of the data."""

    origin: Numbers | None = None

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        inputs = builder.domain.select(self.columns)
        origins = spread_over(self.origin, len(inputs), "origin")
        features: list[Feature] = []
        for each, scale, origin in zip(inputs, self._scales(builder, inputs), origins, strict=True):
            features += _plain(each, scale, (each.low + each.high) / 2 if origin is None else origin)
        return (builder.factor(layout.DOT, features),)
