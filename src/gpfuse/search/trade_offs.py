"""The search for a Pareto front: which point and which source to run next, with several objectives.

Each objective has a model of its own. The front to improve on is that of their means at the target's runs, so that
under noise a lucky run does not block the way.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpfuse.arrays import Array, Indices
from gpfuse.fitting import FitResult, ModelSpec, fit
from gpfuse.fitting.kernel_search import MOST_ADDITIVE_INPUTS
from gpfuse.kernels import Kernel, Matern52
from gpfuse.kernels.noise import Known
from gpfuse.numerics.threads import threads_for
from gpfuse.search import candidates, pareto
from gpfuse.search.acquisitions import Acquisition, resolved_moments
from gpfuse.search.failures import success_odds
from gpfuse.search.history import History, Proposal
from gpfuse.search.hypervolume import HypervolumeImprovement, LocationPrior, Objective
from gpfuse.search.maximiser import climb_from_the_best
from gpfuse.search.noise import NoisyModels, RepeatSpec, has_found_noise, shown_noise
from gpfuse.search.repeats import AMPLE_RUNS, point_to_check
from gpfuse.search.space import Space
from gpfuse.solvers import Posterior

# Points that are scored over the whole space, and around the front's runs to this distance on the unit cube.
_SCATTERED, _NEARBY, _NEARBY_REACH = 300, 400, 0.3
# How far the reference point lies beyond the front, as a share of its extent: at the start and at the end of a budget.
_FIRST_MARGIN, _LAST_MARGIN = 1.0, 0.2
# The front so far may be a corner of the true one, so a second reference point, at the worst values, has this weight.
_FAR_WEIGHT = 0.3
# Runs that tie for an objective's best value suggest that it can go no lower, as with a cost of zero. It may only be
# rounded, so this share of the steps believes that.
_TIED, _BELIEF_IN_A_FLOOR = 1e-9, 0.8
# In the objective's ranges: a lower end that stands for none.
_NO_FLOOR = 1e3
# Without a `LocationPrior`, inputs that seem idle drift to their bounds. Each step draws its strength up to this.
_MOST_PRIOR_STRENGTH = 12.0
# Cheap sources trace the front in this first share of a budget, with at most so many runs and so many for each input.
_OPENING_SHARE, _TRACING_RUNS, _TRACING_RUNS_PER_INPUT = 0.45, 30, 10
# Later a cheap run must resolve this multiple of its share of the cost, and however cheap at least this much.
_WORTH_ITS_COST, _LEAST_RESOLVED = 5.0, 0.3


@dataclass(frozen=True)
class FrontSpec(RepeatSpec):
    """A front spans the space, so its models must hold everywhere, and not only near one optimum.

    They may be additive or warped, and a constraint with a long tail may be modelled by its logarithm. Once a repeat
    has shown that there is no noise, ripples are no longer taken for it, as they shape the front.
    """

    has_plain_constraints: bool = False

    def fitted(self, history: History, quantity: int) -> FitResult:
        spec, own = self.for_quantity(history, quantity), history.of(history.target)
        if quantity and self.has_plain_constraints:
            # Once a run meets it, the limit too has a logarithm.
            is_met = (history.margins[own, quantity - 1] >= 0).any()
            is_free = self.may_take_logarithm and not (history.variances[:, quantity] > 0).any()
            spec = replace(spec, may_take_logarithm=bool(is_met and is_free))
        if shown_noise(history)[quantity] is False:
            spec = replace(spec, sources=(*spec.sources[:-1], replace(spec.sources[-1], noise=Known(0.0))))
        return fit(self._with_rivals(spec, quantity), history.dataset(quantity))

    def _with_rivals(self, spec: ModelSpec, quantity: int) -> ModelSpec:
        cheapest, *others = spec.sources
        if self.angles or len(self.inputs) > MOST_ADDITIVE_INPUTS:
            return spec
        assert cheapest.kernel is not None
        rivals: list[Kernel] = []
        if len(self.inputs) > 1 and not quantity:
            rivals.append(sum((Matern52(columns=[each.name]) for each in self.inputs), start=cheapest.kernel))
        numeric = [each.name for each in self.inputs if not each.categories]
        if isinstance(cheapest.kernel, Matern52) and numeric:
            rivals.append(replace(cheapest.kernel, warp=numeric))
        return replace(spec, sources=(replace(cheapest, rivals=(*cheapest.rivals, *rivals)), *others))


@dataclass(frozen=True, eq=False)
class FrontModels:
    """What is expected of a run in every objective. The objectives are in an order of their own."""

    first: NoisyModels
    """Of the first objective, and of the constraints."""
    limits: Array
    """For each objective as named, the value beyond which a design is of no interest, or infinity."""

    @cached_property
    def _order(self) -> Indices:
        """By the runs' ranks, so that not even rounding depends on the order in which the objectives were named."""
        history = self.first.history
        return np.lexsort(history.objectives[history.done].argsort(axis=0, kind="stable")[::-1])

    @cached_property
    def each(self) -> list[NoisyModels]:
        named = [self.first, *(NoisyModels(self.first.spec, other) for other in self.first.history.others)]
        return [named[at] for at in self._order]

    def means(self, X: Array) -> Array:
        """(points, objectives) on the target. Under a logarithm they are medians."""
        if not len(X):
            return np.empty((0, len(self.each)))
        return np.column_stack([each.objective.transform.inverse(each.predict(X)[0]) for each in self.each])

    @cached_property
    def to_beat(self) -> Array:
        """The points of the target's feasible runs, and of its pending ones that will probably be."""
        history = self.first.history
        own = history.of(history.target)
        pending = history.X[own & history.inside & ~history.done & ~history.failed]
        if len(pending):
            pending = pending[self.first.is_probably_feasible(pending)]
        return np.vstack([history.X[own & history.feasible], pending])

    @cached_property
    def front(self) -> tuple[Array, Array]:
        """The points and the means of the best runs on any source."""
        history = self.first.history
        X = np.vstack([self.to_beat, history.X[self.first.may_be_best(history)]])
        means = self.means(X)
        is_best = pareto.is_nondominated(means, keep_ties=False)
        return X[is_best], means[is_best]

    @cached_property
    def _measured(self) -> Array:
        """The target's values, each objective's in ascending order."""
        history = self.first.history
        return np.sort(history.objectives[history.done & history.of(history.target)][:, self._order], axis=0)

    @cached_property
    def _ranges(self) -> Array:
        ranges, sizes = np.ptp(self._measured, axis=0), np.abs(self._measured[0])
        return np.where(ranges > 0, ranges, np.where(sizes > 0, sizes, 1.0))

    def _floors(self, believes_ties: bool) -> Array:
        history, least = self.first.history, self._measured[0]
        rows = history.done & history.of(history.target)
        ties = history.objectives[rows][:, self._order] <= least + _TIED * self._ranges
        has_floor = [believes_ties and np.ptp(history.X[rows][own], axis=0).any() and not own.all() for own in ties.T]
        return np.where(has_floor, least, least - _NO_FLOOR * self._ranges)

    def _boxes(self, to_beat: Array, left: float, believes_ties: bool) -> pareto.Boxes:
        """A wide margin draws the search to the front's ends; a narrow one then fills it in."""
        floors, front, limits = self._floors(believes_ties), self.front[1], self.limits[self._order]
        extent = np.maximum(np.ptp(front, axis=0), self._ranges / len(self._measured))
        near = front.max(axis=0) + (_LAST_MARGIN + left * (_FIRST_MARGIN - _LAST_MARGIN)) * extent
        near, far = np.where(np.isfinite(limits), limits, [near, np.maximum(near, self._measured[-1])])
        boxes = pareto.undominated_boxes(np.maximum(to_beat, floors), floors, near)
        return boxes.reaching(far, _FAR_WEIGHT)

    def acquisition(
        self,
        space: Space,
        left: float,
        rng: np.random.Generator | None,
        success: Acquisition,
        is_confirming: bool = True,
    ) -> Acquisition:
        """Against the target's own front or, unless `is_confirming`, against that of every source's runs.

        `left` is the share of the budget that remains. Without `rng` nothing is left to chance.
        """
        if not len(self.front[0]):
            return self.first.feasibility_search().times(success)
        return HypervolumeImprovement(
            self.first.constraints + success.factors,
            success.rules_out,
            objectives=[Objective(each.believer, each.objective.transform.origin) for each in self.each],
            boxes=self._boxes(
                self.means(self.to_beat) if is_confirming else self.front[1],
                left,
                rng is None or rng.random() < _BELIEF_IN_A_FLOOR,
            ),
            source=self.first.history.target,
            prior=LocationPrior(self.front[0], space.real_columns, rng.uniform(0, _MOST_PRIOR_STRENGTH) if rng else 0),
        )

    @property
    def _posteriors(self) -> list[Posterior]:
        return [each.believer for each in self.each] + [each.posterior for each in self.first.constraints]

    @property
    def has_untested_noise(self) -> bool:
        """Whether a model finds noise that is neither stated nor settled by a repeat."""
        if all(None not in shown_noise(each) for each in self.first.history.by_objective):
            return False
        if self.first.spec.is_table:  # its models have no noise
            runs = self.first.history.of(self.first.history.target).sum()
            return runs == AMPLE_RUNS and any(each.looks_noisy for each in self.each)
        return any(map(has_found_noise, self._posteriors))

    def is_helped_by(self, source: int) -> bool:
        """Whether at least half of the models have found the source useful."""
        return bool(np.mean([source in each.data.source for each in self._posteriors]) >= 0.5)

    def resolved_share(self, point: Array, source: int) -> float:
        """The most that a run on the source would remove of any model's variance on the target."""
        wanted = self.first.on_target(point[None])
        shares = [
            resolved_moments(each, wanted, source)[1][0] for each in self._posteriors if source in each.data.source
        ]
        return max(shares, default=0.0)


@dataclass(frozen=True, eq=False)
class FrontSearch:
    """Makes one proposal. Cheap sources first trace the front, and the target then confirms it."""

    space: Space
    history: History
    """Every run. The models may have seen fewer."""
    models: FrontModels
    left: float
    """The share of the budget that remains after this run."""
    rng: np.random.Generator

    def propose(self, affordable: list[int]) -> Proposal | None:
        """None if no point is left to try."""
        history, target = self.history, self.history.target
        cheap = affordable[:-1] if history.may_spend_on_cheap_runs else []
        with threads_for(len(self.models.first.history)):
            for source in filter(self._is_tracing, cheap):
                if (point := self._best_point(source)) is not None:
                    return Proposal(point, source)
            if self.models.has_untested_noise and (point := point_to_check(self.space, history)) is not None:
                return Proposal(point, target)
            if (point := self._best_point(target)) is None:
                return None
            return Proposal(point, next((source for source in cheap if self._is_worth_a_look(point, source)), target))

    def _is_tracing(self, source: int) -> bool:
        is_short = self.history.of(source).sum() < _TRACING_RUNS + _TRACING_RUNS_PER_INPUT * len(self.space.inputs)
        return bool(is_short) and self.left > 1 - _OPENING_SHARE and self.models.is_helped_by(source)

    def _is_worth_a_look(self, point: Array, source: int) -> bool:
        """Whether to try the target's next point on this cheap source first."""
        history = self.history
        if not candidates.is_new(self.space, point[None], history.X[history.of(source)])[0]:
            return False
        least = max(_WORTH_ITS_COST * history.costs[source] / history.costs[-1], _LEAST_RESOLVED)
        return self.models.resolved_share(point, source) > least

    def _best_point(self, source: int) -> Array | None:
        """A cheap run must add to the predicted front, and the target's to the confirmed one."""
        space, models, seen, rng = self.space, self.models, self.models.first.history, self.rng
        cloud = candidates.scattered(space, _SCATTERED, rng)
        if space.listed is None:
            centres = models.front[0] if len(models.front[0]) else seen.X
            cloud = np.vstack([cloud, candidates.around(space, centres, _NEARBY_REACH, _NEARBY, rng)])
        success = success_odds(space.inputs, seen, source, rng)
        acquisition = models.acquisition(space, self.left, rng, success, is_confirming=source == seen.target)
        scores = acquisition(cloud)
        if space.real_columns:
            peaks, peak_scores = climb_from_the_best(acquisition, space, cloud, scores, self.history.X)
            cloud, scores = np.vstack([peaks, cloud]), np.r_[peak_scores, scores]
        ranked = cloud[np.argsort(-scores, kind="stable")]
        return next(iter(candidates.not_yet_run(space, ranked, self.history.X[self.history.of(source)])), None)
