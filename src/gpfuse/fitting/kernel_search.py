"""kernel="auto": a greedy search, of bounded cost, in which each candidate starts from its parent.

It is a small relative of the compositional search of Duvenaud et al. (2013).

Candidates are ranked by their evidence, which already charges for every parameter. A more complex one
must also win by a margin.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpfuse import progress
from gpfuse.arrays import Array
from gpfuse.data import Input
from gpfuse.errors import InputError
from gpfuse.fitting.spec import SourceSpec
from gpfuse.inference import Tuned, tune
from gpfuse.inference.periods import strongest_periods
from gpfuse.kernels import (
    Constant,
    Exponential,
    Fixed,
    Gaussian,
    Kernel,
    Linear,
    Matern32,
    Matern52,
    Periodic,
    Prior,
    RationalQuadratic,
    Varying,
)
from gpfuse.kernels.model import Model
from gpfuse.kernels.standard import Stationary

# In log evidence: odds of 4.5 to 1.
MARGIN = 1.5
# A bend below this changes the length scale across the range by less than a factor of 2.
_WORTHWHILE_BEND = 0.7
# Values are lopsided if it takes this bend to bring their median to the middle of the range.
_LOPSIDED = 3.0
# Heteroscedastic noise may raise the leave-one-out error by at most this factor.
_WORSE_ERROR = 1.1
# It is tried only if the noise is this share of the leave-one-out variance.
_VISIBLE_NOISE = 0.02
# From this many rows on, the likelihood can tell how smooth a function is, and how its scales are mixed.
_ROWS_FOR_SMOOTHNESS = 30
# With fewer distinct values, or a smaller share of the variance, a periodogram's peak is chance.
_FEWEST_VALUES_FOR_A_PERIOD, _LEAST_PERIODIC_SHARE = 16, 0.15
# A polynomial is tried if least squares leaves less than these multiples of the best kernel's leave-one-out error.
_LINEAR_RESIDUAL, _QUADRATIC_RESIDUAL = 1.2, 0.1
# Those of twelve inputs. More would make that check cost as much as a candidate.
_MOST_QUADRATIC_TERMS = 91
# Each adds two parameters and a term to every step.
MOST_ADDITIVE_INPUTS = 12
# With fewer rows a second term is at times fitted to chance, and the error bars are then too narrow.
_ROWS_FOR_SECOND_TERMS, _FURTHER_ROWS_PER_INPUT = 50, 10


def _warp_of(found: Tuned) -> dict[str, Any]:
    return {name: getattr(found.model.kernel, name, None) for name in ("warp", "bend")}


def _evening_bend(distinct: Array) -> float:
    """The bend that moves the median of these sorted values to the middle of their range."""
    middle = np.median(distinct)
    return float(np.clip(2 * np.log((distinct[-1] - middle) / (middle - distinct[0])), -25, 25))


def predicts_as_well(rival: Tuned, incumbent: Tuned) -> bool:
    """The evidence can favour a model that fits most rows exactly and calls a real feature noise."""
    if not isinstance(rival.model.noise, Varying):
        return True
    errors = [np.std(each.data.y - each.posterior.leave_one_out()[0]) for each in (rival, incumbent)]
    return bool(errors[0] < _WORSE_ERROR * errors[1])


class KernelSearch:
    def __init__(self, spec: SourceSpec, first: Tuned) -> None:
        self.spec, self.best, self.tried = spec, first, [first]
        self.data = first.data
        self.domain = first.model.domain

    def run(self) -> list[Tuned]:
        """Everything that was tried, the winner first and the rest by their evidence."""
        self._warps()
        self._families()
        if self.spec.mean is None:
            self._trend()
        self._periods()
        inputs = sum(each.varies for each in self.domain.inputs)
        if len(self.data) >= _ROWS_FOR_SECOND_TERMS + _FURTHER_ROWS_PER_INPUT * inputs:
            self._second_terms()
            if self.spec.noise is None and self._is_noisy():
                self._consider(replace(self.best.model, noise=Varying()))
        return [self.best, *sorted((each for each in self.tried if each is not self.best), key=lambda f: -f.evidence)]

    def _consider(
        self,
        model: Model,
        parent: Tuned | None = None,
        leaves: int | None = None,
        margin: float | None = None,
        start: Array | None = None,
    ) -> Tuned | None:
        """Tune a candidate from the first `leaves` of its parent, by default the best, which it may then replace."""
        progress.report(f"trying {model.formula()}")
        try:
            start = (parent or self.best).start_for(model, leaves) if start is None else start
            found = tune(model, self.data, start=start)
        except InputError:  # a start that cannot be factorised rules out only this candidate
            return None
        if not predicts_as_well(found, self.best):
            return None
        self.tried.append(found)
        if found.evidence > self.best.evidence + (MARGIN if margin is None else margin):
            self.best = found
        return found

    def _with_kernel(self, kernel: Kernel, parent: Tuned | None = None) -> Model:
        return replace((parent or self.best).model, kernel=kernel)

    def _minor(self, share: float) -> Prior:
        """The variance of a term that refines the main one, and may be far smaller."""
        return Prior(share * self.domain.output_variance, 3.0)

    def _is_noisy(self) -> bool:
        posterior = self.best.posterior
        return bool(
            posterior.noise(self.data.take(slice(1)))[0] > _VISIBLE_NOISE * np.median(posterior.leave_one_out()[1])
        )

    def _warps(self) -> None:
        """Warp all the inputs, and then only those that want it."""
        values = {each.name: np.unique(self.data.X[:, each.column]) for each in self.domain.numeric}
        skews = {name: _evening_bend(distinct) for name, distinct in values.items() if len(distinct) > 2}
        if not skews:
            return
        found = self._consider(self._with_kernel(Matern52(warp=list(skews))))
        if max(map(abs, skews.values())) > _LOPSIDED:
            # On a sweep over decades the parent may be all noise, which no gradient leads out of.
            evened = self._with_kernel(Matern52(warp=list(skews), bend=Prior(list(skews.values()), 3.0)), self.tried[0])
            afresh = self._consider(evened, start=evened.hyperprior.start, margin=0 if self.best is found else MARGIN)
            if self.best is afresh:
                return
        if found is not None:
            bends = found.theta[found.model.positions("bend")]
            bent = [name for name, bend in zip(skews, bends, strict=True) if abs(bend) > _WORTHWHILE_BEND]
            if 0 < len(bent) < len(skews):
                margin = 0 if self.best is found else MARGIN
                self._consider(self._with_kernel(Matern52(warp=bent)), found, margin=margin)

    def _families(self) -> None:
        """The other stationary kernels, with the warps of the best."""
        parent = self.best
        warp = _warp_of(parent)
        if warp["warp"] is not None:  # a warp may only have made up for a kernel that is too rough
            self._consider(self._with_kernel(Gaussian()), self.tried[0], margin=-MARGIN)
        elif len(self.tried) > 1:
            self._consider(self._with_kernel(Gaussian(**_warp_of(self.tried[-1]))), self.tried[-1])
        self._consider(self._with_kernel(Gaussian(**warp)), parent, margin=0)
        if self.best is parent or len(self.data) < _ROWS_FOR_SMOOTHNESS:
            rough = self._consider(self._with_kernel(Matern32(**warp)), parent, margin=0)
            if self.best is rough:
                self._consider(self._with_kernel(Exponential(**warp)), margin=0)
        if len(self.data) >= _ROWS_FOR_SMOOTHNESS:
            self._consider(self._with_kernel(RationalQuadratic(**warp)), parent)

    def _trend(self) -> None:
        parent = self.best
        self._consider(replace(parent.model, mean="linear"))
        # A polynomial alone. A stationary kernel can only imitate one, and on a grid it does so poorly.
        error = np.std(self.data.y - parent.posterior.leave_one_out()[0])
        basis = np.c_[self.domain.unit_cube(self.data.X), np.ones(len(self.data))]
        if self._residual(basis) < _LINEAR_RESIDUAL * error:
            self._consider(replace(parent.model, kernel=Linear(), mean="constant"), parent, 0, margin=0)
        elif self._quadratic_residual(basis) < _QUADRATIC_RESIDUAL * error:
            quadratic = (Constant() + Linear()) * (Constant(Fixed(1.0)) + Linear(variance=Fixed(1.0)))
            self._consider(replace(parent.model, kernel=quadratic, mean="constant"), parent, 0)

    def _quadratic_residual(self, linear_basis: Array) -> float:
        """Infinite unless there are two rows for each coefficient."""
        first, second = np.triu_indices(linear_basis.shape[1])
        if len(first) > min(len(self.data) / 2, _MOST_QUADRATIC_TERMS):
            return math.inf
        return self._residual(linear_basis[:, first] * linear_basis[:, second])

    def _residual(self, basis: Array) -> float:
        """The standard deviation that least squares leaves."""
        return float(np.std(self.data.y - basis @ np.linalg.lstsq(basis, self.data.y)[0]))

    def _periods(self) -> None:
        rows = len(self.data)
        peaks = [
            (peak, each)
            for each in self.domain.numeric
            if len(np.unique(self.data.X[:, each.column])) >= _FEWEST_VALUES_FOR_A_PERIOD
            for peak in strongest_periods(self.data.X[:, each.column], self.data.y, 1)
        ]
        # Among n frequencies, noise alone gives one a share of about 2 log(n)/n.
        peaks = [
            (peak, each) for peak, each in peaks if peak.share > max(3 * math.log(rows) / rows, _LEAST_PERIODIC_SHARE)
        ]
        if peaks:
            peak, each = max(peaks, key=lambda pair: pair[0].share)
            self._periodic(each, peak.period)

    def _periodic(self, each: Input, period: float) -> None:
        parent, wave = self.best, Periodic(period=period, columns=[each.name])
        others = [other.name for other in self.domain.inputs if other is not each and other.varies]
        fresh = replace(parent.model, mean=self.spec.mean or "constant")
        for multiple in (1, 2, 3):  # the strongest wave may be an overtone
            if multiple == 1 or multiple * period < each.span / 2:
                pure = replace(wave, period=multiple * period)
                kernel = pure * Matern52(columns=others, variance=Fixed(1.0)) if others else pure
                self._consider(replace(fresh, kernel=kernel), parent, 0, margin=0)
                if multiple == 1 and self.spec.mean is None:
                    self._consider(replace(fresh, kernel=kernel, mean="linear"), parent, 0)
        found = self._consider(replace(fresh, kernel=Gaussian() + wave), parent, 0)
        if found is None or found.evidence < self.best.evidence - 10 - 0.5 * len(self.data):
            return
        # Let the wave drift, then add what is neither trend nor wave.
        drifting = Gaussian() + wave * Gaussian(
            variance=Fixed(1.0), length_scale=Prior([2 * e.span for e in self.domain.inputs], 1.5)
        )
        for kernel in (Gaussian() + wave, drifting):
            local = Matern32([period if e is each else e.span for e in self.domain.inputs], variance=self._minor(0.003))
            self._consider(replace(fresh, kernel=kernel + local), found, 2)
        self._consider(replace(fresh, kernel=drifting), found, 2)
        if self.spec.mean is None and self.best is not parent:
            self._consider(replace(self.best.model, mean="linear"))

    def _second_terms(self) -> None:
        """A term for each input, a second and shorter scale, or an amplitude that grows across the range."""
        main = self.best.model.kernel
        if not isinstance(main, Stationary):
            return
        parent, varying = self.best, [each for each in self.domain.inputs if each.varies]
        bends = dict(zip(main.warp or (), parent.theta[parent.model.positions("bend")], strict=True))  # type: ignore[arg-type]
        if 1 < len(varying) <= MOST_ADDITIVE_INPUTS:
            additive: Kernel = main
            for each in varying:
                bent = {"warp": [each.name], "bend": Fixed(bends[each.name])} if each.name in bends else {}
                additive += Matern52(columns=[each.name], variance=self._minor(0.03), **bent)  # type: ignore[arg-type]
            self._consider(self._with_kernel(additive, parent), parent)
        bent = {"warp": main.warp, "bend": Fixed(list(bends.values()))} if bends else {}
        short = [0.3 * each.span for each in self.domain.inputs]
        detail = Matern32(short, variance=self._minor(0.01), **bent)  # type: ignore[arg-type]
        self._consider(self._with_kernel(self.best.model.kernel + detail))
        if self.best is parent:
            growth = Constant(Fixed(1.0)) + Linear(variance=Fixed(1.0))
            self._consider(self._with_kernel(main * growth))
