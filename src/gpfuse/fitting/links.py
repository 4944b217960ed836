"""The kernel that ties a source to the means m of its parents, for `solvers.recursive`.

It is the propagated covariance plus a sum of named parts, and a structure is a choice of parts:

    f(x) = ρ m(x) + ρ(x) m(x) + g(m(x)) + g(x, m(x)) + Δ·∇m(x) + a trend + δ(x)

In the structures that the default averages, most parts' variances have a spike-and-slab prior, so that the sampler
can switch them off.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpfuse.data import Domain, Input
from gpfuse.fitting.spec import SourceSpec
from gpfuse.kernels import Fixed, Gaussian, Kernel, Linear, Matern52, Prior, White
from gpfuse.kernels.base import Leaf
from gpfuse.kernels.builder import Builder, Factor
from gpfuse.kernels.compiled import LinkPart, PropagatedCovariance
from gpfuse.kernels.model import Model
from gpfuse.kernels.standard import Stationary


class PartPrior(NamedTuple):
    share: float
    """The typical variance, over the output's."""
    spread: float
    spike: float
    meaning: str
    """In a summary, with the parent's name filled in."""


PARTS = {
    "scale": PartPrior(2.0, 1.5, 0.1, "a multiple of {}"),
    "varying_scale": PartPrior(0.05, 3.0, 0.5, "a varying multiple of {}"),
    "nonlinear": PartPrior(1.0, 3.0, 0.6, "a nonlinear function of {}"),
    "varying_nonlinear": PartPrior(10.0, 3.5, 0.5, "a varying nonlinear function of {}"),
    "input_shift": PartPrior(0.05, 2.5, 0.5, "a shift of {}'s inputs"),
    "input_stretch": PartPrior(0.05, 2.5, 0.5, "a stretch of {}'s inputs"),
    "shared_residual": PartPrior(0.7, 0.6, 0.5, "the residual of {} at the same point"),
    "linear_trend": PartPrior(0.5, 2.0, 0.4, "a linear trend"),
    "quadratic_trend": PartPrior(0.05, 3.0, 0.6, "a quadratic trend"),
    "smooth_discrepancy": PartPrior(0.1, 3.5, 0.6, "a smooth discrepancy"),
    "discrepancy": PartPrior(0.2, 3.5, 0.35, "a discrepancy"),
}


class Structure(NamedTuple):
    parts: tuple[str, ...]
    has_spikes: bool = False
    prior_odds: float = 1.0


_VARYING = Structure(("scale", "varying_scale", "discrepancy"))
ADDITIVE = Structure(("scale", "linear_trend", "quadratic_trend", "smooth_discrepancy", "discrepancy"), True, 0.1)
# Among the switches of the full kernel the simple links would be too rare to be found, let alone believed.
CANDIDATES = {
    "auto": (
        Structure(("scale", "linear_trend"), False, 0.5),
        ADDITIVE,
        Structure(("scale", "nonlinear", "varying_nonlinear"), True, 0.1),
        Structure(("scale", "input_shift", "input_stretch", "linear_trend", "smooth_discrepancy"), True, 0.1),
        Structure(tuple(PARTS), True, 0.15),
    ),
    "linear": (Structure(("scale", "discrepancy")),),
    "varying": (_VARYING,),
    "star": (_VARYING,),
    "nonlinear": (Structure(("varying_nonlinear", "discrepancy")),),
}
# Whoever brings a cheap source expects it to help.
ODDS_OF_NO_LINK = 0.05
# The propagated covariance is rescaled by a factor near 1, since ρ and the lower error bars are both only estimates.
_PROPAGATED_VARIANCE = Prior(1.0, 0.5)
# The share of an ordinary experiment's variance that is noise, and the least spread of that prior, in e-folds.
_EXPERIMENTAL_NOISE, _NOISE_SPREAD = 0.01, 2.0
# Both ends of that prior lie this many of its standard deviations from its middle.
_DEVIATIONS_TO_AN_END = 1.65
_ONE = Fixed(1.0)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Propagated(Leaf):
    name = "propagated"

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        return (builder.table(PropagatedCovariance(), []),)

    def formula(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _PartVariance(Leaf):
    """The variance that multiplies one part's kernel."""

    part: str
    parent: int | None = None

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.part

    def factors(self, builder: Builder) -> tuple[Factor, ...]:
        builder.link_parts.append(LinkPart(self.part, self.parent, len(builder.parameters) - 1))
        return ()

    def formula(self) -> str:
        return self.part


def _linear_in(inputs: list[Input]) -> Kernel:
    """A linear trend whose variance over the data is about 1."""
    scales = [each.span * (len(inputs) / 12) ** 0.5 for each in inputs]
    return Linear(Fixed(scales), columns=inputs, variance=_ONE)


@dataclass(frozen=True)
class LinkKernels:
    """The models of one linked source. The lists of inputs describe the link's features."""

    spec: SourceSpec
    domain: Domain
    means: dict[int, Input]
    """By parent."""
    differences: list[Input]
    residuals: list[Input]
    residual_reach: float
    cheapest: int
    cheapest_kernel: Kernel
    parents_noise: float
    """The share of the last parent's variance that its other rows do not predict."""

    def model(self, structure: Structure) -> Model:
        wanted = {*structure.parts, "shared_residual"}
        if self.spec.mean == "linear":
            wanted.add("linear_trend")
        elif self.spec.mean == "zero":
            wanted.discard("linear_trend")
        total: Kernel = _Propagated(variance=_PROPAGATED_VARIANCE)
        for part, parent, kernel in self._parts:
            if part in wanted:
                total += _PartVariance(part=part, parent=parent, variance=self._prior(part, kernel, structure)) * kernel
        domain = replace(self.domain, derived=(*self.means.values(), *self.differences, *self.residuals))
        noise = self.spec.noise or self._noise()
        return Model(total, noise, domain, "zero" if self.spec.mean == "zero" else "constant")

    def _noise(self) -> White:
        """A few rows cannot show their noise. It lies between the parent's, if one solver made both, and a tunnel's."""
        share = math.sqrt(self.parents_noise * _EXPERIMENTAL_NOISE)
        spread = max(abs(math.log(share / _EXPERIMENTAL_NOISE)) / _DEVIATIONS_TO_AN_END, _NOISE_SPREAD)
        return White(Prior(math.sqrt(share * self.domain.output_variance), spread / 2))

    def _prior(self, part: str, kernel: Kernel, structure: Structure) -> Prior:
        share, spread, spike, _ = PARTS[part]
        # Only the user's own kernel can come with a variance, which then has the output's units.
        has_units = any(leaf.variance is not None and leaf.variance is not _ONE for leaf in kernel.leaves())
        median = 1.0 if has_units else share * self.domain.output_variance
        return Prior(median, spread, spike if structure.has_spikes or part == "shared_residual" else 0.0)

    def _smooth(self, longer: float, spread: float) -> Kernel:
        """The many cheap rows have shown which inputs matter and how they are warped, so start from that."""
        like = self.cheapest_kernel.leaves()[0]
        reach = np.array([each.span for each in self.domain.inputs]) * len(self.domain.inputs) ** 0.5
        if not isinstance(like, Stationary) or like.columns is not None or isinstance(like.length_scale, Fixed):
            return Gaussian(Prior(0.4 * longer * reach, spread), variance=_ONE)
        scales = Prior(longer * np.minimum(np.asarray(like.length_scale), 5 * reach), spread)
        bend = like.bend if like.bend is None or isinstance(like.bend, Fixed) else Fixed(np.asarray(like.bend))
        return Gaussian(scales, warp=like.warp, bend=bend, variance=_ONE)

    @cached_property
    def _parts(self) -> list[tuple[str, int | None, Kernel]]:
        """Every part's name, parent and kernel."""
        trend, slow = _linear_in(list(self.domain.inputs)), self._smooth(2.5, 1.0)
        parts: list[tuple[str, int | None, Kernel]] = []
        for parent, mean in self.means.items():
            scale = _linear_in([mean])
            curve = Gaussian(Prior(mean.span, 1.3), columns=[mean], variance=_ONE)
            parts += [("scale", parent, scale), ("varying_scale", parent, scale * slow)]
            parts += [("nonlinear", parent, curve), ("varying_nonlinear", parent, curve * slow)]
        if self.differences:
            shift = _linear_in(self.differences)
            parts += [("input_shift", self.cheapest, shift), ("input_stretch", self.cheapest, shift * trend)]
        if self.residuals:
            seen, unseen = (_linear_in([each]) for each in self.residuals)
            # Long enough that a rounded point is still the same one.
            same_point = Gaussian(
                Fixed([10 * self.residual_reach * each.span for each in self.domain.inputs]), variance=_ONE
            )
            parts.append(("shared_residual", max(self.means), seen + unseen * same_point))
        return [
            *parts,
            ("linear_trend", None, trend),
            ("quadratic_trend", None, trend * trend),
            ("smooth_discrepancy", None, self._smooth(1.5, 0.8)),
            ("discrepancy", None, self.spec.kernel or Matern52(variance=_ONE)),
        ]
