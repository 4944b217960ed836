"""The kernel that ties a source to the means m of its parents.

It is a sum of named parts, and a structure is a choice of parts. In the structures that the default
averages, most parts also have a switch that the sampler may turn off.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpfuse.fidelity.carried import Carried, Inheritance
from gpfuse.inference.model import Model
from gpfuse.kernels import Fixed, Gaussian, Kernel, Linear, Matern52, Prior, Varying, White
from gpfuse.kernels.base import Leaf
from gpfuse.kernels.domain import Domain, Input
from gpfuse.kernels.standard import Stationary
from gpfuse.selection.recipe import Recipe


class PartPrior(NamedTuple):
    share: float
    """The typical variance, over the output's."""
    spread: float
    off: float
    meaning: str


PARTS = {
    "scale": PartPrior(2.0, 1.5, 0.1, "a multiple of {}"),
    "varying scale": PartPrior(0.05, 3.0, 0.5, "a varying multiple of {}"),
    "curve": PartPrior(1.0, 3.0, 0.6, "a nonlinear function of {}"),
    "nonlinear": PartPrior(10.0, 3.5, 0.5, "a varying nonlinear function of {}"),
    "shift": PartPrior(0.05, 2.5, 0.5, "a shift of {}'s inputs"),
    "stretch": PartPrior(0.05, 2.5, 0.5, "a stretch of {}'s inputs"),
    "scatter": PartPrior(0.7, 0.6, 0.5, "the scatter of {} at the same point"),
    "plane": PartPrior(0.5, 2.0, 0.4, "a linear correction"),
    "bowl": PartPrior(0.05, 3.0, 0.6, "a quadratic correction"),
    "echo": PartPrior(0.1, 3.5, 0.6, "a smooth correction"),
    "difference": PartPrior(0.2, 3.5, 0.35, "a free correction"),
}


class Structure(NamedTuple):
    parts: tuple[str, ...]
    switched: bool = False
    odds: float = 1.0


_VARYING = Structure(("scale", "varying scale", "difference"))
ADDITIVE = Structure(("scale", "plane", "bowl", "echo", "difference"), True, 0.1)
# Among the switches of the full kernel the simple links would be too rare to be found, let alone believed.
STRUCTURES = {
    "auto": (
        Structure(("scale", "plane"), False, 0.5),
        ADDITIVE,
        Structure(("scale", "curve", "nonlinear"), True, 0.1),
        Structure(("scale", "shift", "stretch", "plane", "echo"), True, 0.1),
        Structure(tuple(PARTS), True, 0.15),
    ),
    "linear": (Structure(("scale", "difference")),),
    "varying": (_VARYING,),
    "star": (_VARYING,),
    "nonlinear": (Structure(("nonlinear", "difference")),),
}
# Whoever brings a cheap source expects it to help.
ODDS_OF_NO_LINK = 0.05
_CARRIED_SPREAD = 0.5
_ONE = Fixed(1.0)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Part(Leaf):
    """The variance of one part, which multiplies that part's kernel."""

    name: str
    parent: int | None = None

    def formula(self) -> str:
        return self.name


def _straight(inputs: list[Input]) -> Kernel:
    """A plane of variance about 1 over the data."""
    scales = [each.span * (len(inputs) / 12) ** 0.5 for each in inputs]
    return Linear(Fixed(scales), columns=[each.name for each in inputs], variance=_ONE)


def _on_inputs(kernel: Kernel, inputs: list[str]) -> Kernel:
    """The user's kernel must not see the parents' means."""

    def restricted(leaf: Leaf) -> Leaf:
        return replace(leaf, columns=inputs) if getattr(leaf, "columns", ()) is None else leaf  # type: ignore[call-arg]

    return kernel.map_leaves(restricted)


@dataclass(frozen=True)
class Link:
    """What the parts are built from. The lists of inputs name the inherited columns."""

    recipe: Recipe
    domain: Domain
    inheritance: Inheritance
    means: list[Input]
    slopes: list[Input]
    scatter: list[Input]
    cheapest: Kernel

    def model(self, structure: Structure) -> Model:
        total: Kernel = Carried(inheritance=self.inheritance, variance=Prior(1.0, _CARRIED_SPREAD))
        for name, parent, kernel in self._kernels:
            if name == "plane" and self.recipe.mean == "zero":
                continue
            if name in (*structure.parts, "scatter") or (name == "plane" and self.recipe.mean == "linear"):
                share, spread, off, _ = PARTS[name]
                # Only in the user's own kernel can a variance be given.
                has_units = any(leaf.variance is not None and leaf.variance is not _ONE for leaf in kernel.leaves())
                variance = Prior(
                    1.0 if has_units else share * self.domain.output_variance,
                    spread,
                    off * (structure.switched or name == "scatter"),
                )
                total += Part(name=name, parent=parent, variance=variance) * kernel
        domain = replace(self.domain, inputs=(*self.domain.inputs, *self.means, *self.slopes, *self.scatter))
        noise = self.recipe.noise or White()
        if isinstance(noise, Varying) and noise.columns is None:  # like the user's kernel, it sees only the inputs
            noise = replace(noise, columns=[each.name for each in self.domain.inputs])
        return Model(total, noise, domain, "zero" if self.recipe.mean == "zero" else "constant")

    def _smooth(self, longer: float, spread: float) -> Kernel:
        """The many cheap rows have shown which inputs matter and how they are warped, so start from that."""
        inputs, like = self.domain.inputs, self.cheapest.leaves()[0]
        reach = np.array([each.span for each in inputs]) * len(inputs) ** 0.5
        kernel = Gaussian(Prior(0.4 * longer * reach, spread), columns=[each.name for each in inputs], variance=_ONE)
        if not isinstance(like, Stationary) or like.columns is not None or isinstance(like.length_scale, Fixed):
            return kernel
        scales = Prior(longer * np.minimum(np.asarray(like.length_scale), 5 * reach), spread)
        bend = like.bend if like.bend is None or isinstance(like.bend, Fixed) else Fixed(np.asarray(like.bend))
        return replace(kernel, length_scale=scales, warp=like.warp, bend=bend)

    @cached_property
    def _kernels(self) -> list[tuple[str, int | None, Kernel]]:
        plane, slow = _straight(list(self.domain.inputs)), self._smooth(2.5, 1.0)
        kernels: list[tuple[str, int | None, Kernel]] = []
        for parent, mean in zip(self.inheritance.parents, self.means, strict=True):
            scale, curve = _straight([mean]), Gaussian(Prior(mean.span, 1.3), columns=[mean.name], variance=_ONE)
            kernels += [("scale", parent, scale), ("varying scale", parent, scale * slow)]
            kernels += [("curve", parent, curve), ("nonlinear", parent, curve * slow)]
        if self.slopes:  # m(x + Δ) ≈ m(x) + Δ·∇m
            kernels += [("shift", 0, _straight(self.slopes)), ("stretch", 0, _straight(self.slopes) * plane)]
        if self.scatter:
            seen, unseen = (_straight([each]) for each in self.scatter)
            tiny = Fixed([1e-12 * each.span for each in self.domain.inputs])
            same_point = Gaussian(tiny, columns=[each.name for each in self.domain.inputs], variance=_ONE)
            kernels.append(("scatter", self.inheritance.parents[-1], seen + unseen * same_point))
        own = _on_inputs(self.recipe.kernel or Matern52(variance=_ONE), [each.name for each in self.domain.inputs])
        kernels += [("plane", None, plane), ("bowl", None, plane * plane)]
        return [*kernels, ("echo", None, self._smooth(1.5, 0.8)), ("difference", None, own)]
