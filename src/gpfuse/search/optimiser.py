"""Bayesian optimisation: which point and which source to run next, in search of the best value.

Global steps maximise the acquisition over the whole space. Local steps do so in a trust region round the best run, with
the models of `valleys`: those resolve differences that are below a global model's rounding error, are not misled by
wild values far away, and follow a valley that runs across the axes.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpfuse.arrays import Array
from gpfuse.numerics.threads import threads_for
from gpfuse.search import candidates
from gpfuse.search.acquisitions import Acquisition, Utility
from gpfuse.search.failures import success_odds
from gpfuse.search.frames import Frame, unwrapped
from gpfuse.search.history import History, Proposal
from gpfuse.search.maximiser import climb, climb_from_the_best
from gpfuse.search.models import SearchModels
from gpfuse.search.space import Space
from gpfuse.search.valleys import Valley, valley_of

# Points that are scored over the whole space, and around so many leaders to this distance on the unit cube.
_SCATTERED, _NEARBY, _CENTRES, _NEARBY_REACH = 600, 300, 4, 0.3
# Points that are scored in a trust region, how many are climbed from, and the first radius of that climb.
_IN_REGION, _LOCAL_STARTS, _FIRST_LOCAL_RADIUS = 100, 2, 0.2
# The region is widened by this factor, at most so often, while its best point is at the edge and a gain there is
# sure by so many standard deviations.
_WIDENING, _MOST_WIDENINGS, _EDGE, _SURE = 3.0, 3, 0.5, 1.0
# Of every three steps one is local and one is global. The third is local if that promises this share of the valley's
# height, once the search has spent this share of its budget or made this many runs for each input.
_PROMISING, _OPENING_SHARE, _OPENING_RUNS_PER_INPUT = 0.02, 0.35, 7
# As a share of the valley's height: a noise that hides its shape.
_HIDING_NOISE = 0.2
# This last share of a known budget only refines and confirms.
_CLOSING_SHARE = 0.15
# Over the values' spread: a local gain that is no longer worth a run, and the most that rounding can seem to promise.
_EXHAUSTED_GAIN, _MOST_ROUNDING = 1e-11, 1e-6
# On the unit cube: an exact run this close to another teaches the model next to nothing.
_NEAR_REPEAT = 2e-4
# Beyond this distance from the best run, values show the objective's relief rather than the floor of its valley.
_AWAY = 0.05
# Over the objective's relief: the noise below which runs are exact, and the gain that is worth a near repeat at a
# spot that one, two, three or more runs crowd already.
_EXACT_NOISE = 1e-2
_LEAST_REFINEMENTS = 1e-10, 1e-9, 1e-8, 1e-6
# A valley's floor is taken to rise by at least this share of the values' spread. An idle input would make it zero.
_LEAST_RELIEF = 1e-6
# An ordinary objective's spread is within this multiple of its relief.
_MOST_SPREAD = 1e3
_LARGEST_EXPONENT = 700


class _Offer(NamedTuple):
    score: float
    """The logarithm of the acquisition for each unit of cost."""
    source: int
    point: Array


@dataclass(frozen=True, eq=False)
class Optimiser:
    """Makes one proposal."""

    space: Space
    acquisition: str | Utility
    history: History
    """Every run. A model may have seen fewer."""
    rng: np.random.Generator

    def propose(self, models: SearchModels, affordable: list[int], left: float) -> Proposal | None:
        """`left` is the share of the budget that remains after this run. None if no point is left to try."""
        history = self.history
        is_closing = left < _CLOSING_SHARE
        sources = [history.target] if is_closing else affordable
        with threads_for(len(history)):
            least_promise = 0.0 if is_closing else self._least_local_promise(left)
            if least_promise < math.inf and (local := self._near_the_best(models, sources, least_promise)):
                return local
            proposal = self._best_run(models, sources)
            if proposal is not None and proposal.gain <= _rounding_gain(models) and self.space.listed is None:
                return self._in_the_largest_gap(models) or proposal
            return proposal

    def _least_local_promise(self, left: float) -> float:
        """What a local step must expect to gain, as a share of the valley's height, to take this turn."""
        runs = self.history.of(self.history.target).sum()
        is_opening = 1 - left < _OPENING_SHARE and runs < _OPENING_RUNS_PER_INPUT * len(self.space.inputs)
        return (0.0, math.inf, math.inf if is_opening else _PROMISING)[runs % 3]

    def _success(self, models: SearchModels, source: int) -> Acquisition:
        return success_odds(models.spec.inputs, models.history, source, self.rng)

    def _in_the_largest_gap(self, models: SearchModels) -> Proposal | None:
        """The model sees nothing more to gain, so it is tested where it has the least to go on."""
        cloud, target = candidates.scattered(self.space, _SCATTERED, self.rng), self.history.target
        gaps = candidates.gaps(cloud, self.history.X) * np.exp(self._success(models, target)(cloud))
        return Proposal(cloud[gaps.argmax()], target, 0.0) if gaps.any() else None

    def _valley(self, models: SearchModels) -> Valley | None:
        """Of the useful sources' runs. If its model finds noise as large as its shape, it is made again for that."""
        history = self.history
        if not history.of(history.target).all():
            history = history.take(np.isin(history.source, list(models.objective.sources)))
        stated, angles = history.noise(0), self.space.angles
        valley = valley_of(models, history, stated or 0.0, angles)
        if valley is None or stated is not None:
            return valley
        noise = valley.models.objective.posterior.noise(models.on_target(valley.region.centre[None]))[0] ** 0.5
        return valley_of(models, history, noise, angles) if noise > _HIDING_NOISE * valley.height else valley

    def _near_the_best(self, models: SearchModels, sources: list[int], least_promise: float) -> Proposal | None:
        valley = self._valley(models) if self.space.real_columns else None
        proposal = None if valley is None else self._best_run(valley.models, sources, valley.region)
        if valley is None or proposal is None:
            return None
        spread = _spread(self.history, valley.models.leaders.X[:1])
        if proposal.gain * spread < least_promise * valley.height:
            return None
        if _is_idle_repeat(valley.models, self.history, proposal.point, proposal.source, valley.gentlest_relief):
            return None
        # A valley's walls set the values' spread, but what is left to gain lies along its floor.
        gain = proposal.gain / min(max(valley.gentlest_relief / spread, _LEAST_RELIEF), 1.0)
        point = self.space.settled(proposal.point[None])[0]
        return Proposal(point, proposal.source, gain) if gain > _EXHAUSTED_GAIN else None

    def _cloud(self, models: SearchModels, region: Frame | None) -> Array:
        """Allowed points: in the trust region, or else over the whole space and near the leaders."""
        space, rng = self.space, self.rng
        if region is not None:
            width = len(region.centre)
            lengths = 10 ** rng.uniform(-1.5, 0.1, (_IN_REGION, 1))
            Z = rng.standard_normal((_IN_REGION, width)) * lengths / width**0.5
            X = space.from_cube(np.clip(space.to_cube(space.settled(region.centre + Z @ region.axes)), 0, 1))
            return unwrapped(X[space.is_allowed(X)], region.centre, space.angles)
        parts = [candidates.scattered(space, _SCATTERED, rng)]
        if space.listed is None:
            centres = models.leaders.X[:_CENTRES] if len(models.leaders.X) else models.history.X
            parts.append(candidates.around(space, centres, _NEARBY_REACH, _NEARBY, rng))
        return np.vstack(parts)

    def _best_run(self, models: SearchModels, sources: list[int], region: Frame | None = None) -> Proposal | None:
        """Maximise the target's acquisition, and then take the source that offers most for its cost."""
        space, history, target = self.space, self.history, self.history.target
        cloud = self._cloud(models, region)
        if not len(cloud):
            return None
        cheap = []
        if len(models.leaders.X) and history.may_spend_on_cheap_runs:
            cheap = [source for source in sources if source != target and source in models.objective.sources]
        acquisition = replace(models.acquisition(self.acquisition, cloud, not cheap, self.rng), region=region)
        on_target = acquisition.times(self._success(models, target))
        scores = on_target(cloud)
        if space.real_columns and self.acquisition != "thompson":
            peaks, peak_scores = self._peaks(models, on_target, cloud, scores)
            cloud, scores = np.vstack([peaks, cloud]), np.r_[peak_scores, scores]

        offers, ranked = [], cloud[np.argsort(-scores, kind="stable")]
        for source in [target, *cheap]:
            pool = candidates.not_yet_run(space, ranked, history.X[history.of(source)])
            if not len(pool):
                continue
            if source == target:
                pool = self._thompson_sample(models, on_target, pool) if self.acquisition == "thompson" else pool[:1]
                values = on_target(pool) if cheap else np.zeros(1)
            else:
                values = acquisition.on_cheap_source(source, pool) + self._success(models, source)(pool)
            offers.append(_Offer(values.max() - math.log(history.costs[source]), source, pool[values.argmax()]))
        if not offers:
            return None
        _, source, point = max(offers, key=lambda offer: offer.score)
        if region is None and space.real_columns and _is_idle_repeat(models, history, point, source):
            return Proposal(point, source, 0.0)
        return Proposal(point, source, self._gain(models, scores.max()))

    def _peaks(
        self, models: SearchModels, acquisition: Acquisition, cloud: Array, scores: Array
    ) -> tuple[Array, Array]:
        """Where climbs from the cloud's best points end, and the scores there."""
        region = acquisition.region
        if region is None:
            return climb_from_the_best(acquisition, self.space, cloud, scores, self.history.X)
        peaks = cloud[np.argsort(-scores, kind="stable")[:_LOCAL_STARTS]]
        for _ in range(1 + _MOST_WIDENINGS):
            radii = np.full(len(peaks), _FIRST_LOCAL_RADIUS)
            peaks, scores = climb(replace(acquisition, region=region), self.space, peaks, radii)
            top = peaks[[scores.argmax()]]
            [mean], [variance] = models.predict(top)
            if region.distances(top)[0] < _EDGE or mean + _SURE * variance**0.5 > acquisition.factors[0].best:
                break
            region = region.scaled(_WIDENING)
        return peaks, scores

    def _gain(self, models: SearchModels, score: float) -> float:
        """The expected improvement over the values' spread; infinite if the score is something else."""
        if self.acquisition != "log_ei" or not len(models.leaders.X):
            return math.inf
        spread = _spread(self.history, models.leaders.X[:1]) / models.unit
        return math.exp(min(score, _LARGEST_EXPONENT)) / spread if spread else math.inf

    def _thompson_sample(self, models: SearchModels, acquisition: Acquisition, pool: Array) -> Array:
        """The least point of one draw from the posterior, among those that a draw finds feasible."""
        if not len(models.leaders.X):
            return pool[:1]
        objective, *others = acquisition.factors
        draw = objective.posterior.sample(models.on_target(pool), 1, self.rng)[:, 0]
        odds = Acquisition(others, acquisition.rules_out)(pool)
        is_feasible = odds >= odds.max() + math.log(self.rng.random())
        return pool[[np.argmin(np.where(is_feasible, draw, np.inf))]]


def _is_idle_repeat(
    models: SearchModels, history: History, point: Array, source: int, most_relief: float = math.inf
) -> bool:
    """Whether it all but repeats an exact run, and only the model's rounding error speaks for it.

    Next to the best run, a run is still worth making if the model's mean is better there: that gives the last digits.
    The more runs crowd that spot already, the better it must be. In a valley, `most_relief` is that of its floor.
    """
    point, best = point[None], models.leaders.X[:1]
    crowd = int((candidates.gaps(history.X[history.of(source)], point) < _NEAR_REPEAT).sum())
    if not len(best) or not crowd:
        return False
    relief = min(_relief(history, best), most_relief) / models.unit
    if models.objective.posterior.noise(models.on_target(point))[0] > (_EXACT_NOISE * relief) ** 2:
        return False
    (mean, _), (variance, jitter) = models.predict(np.vstack([point, best]))
    # The first near repeat may count on one standard deviation too.
    std = max(variance - jitter, 0.0) ** 0.5 if crowd == 1 else 0.0
    gain = (models.best_with_pending(models.leaders.means[0]) - mean + std) * models.feasibility(point)[0]
    return bool(gain <= _LEAST_REFINEMENTS[min(crowd, len(_LEAST_REFINEMENTS)) - 1] * relief)


def _spread(history: History, best: Array) -> float:
    """The values' standard deviation, unless they span so many decades that any gain would look negligible."""
    spread = float(history.values[history.done & history.of(history.target)].std())
    return min(spread, _MOST_SPREAD * _relief(history, best) or spread)


def _relief(history: History, best: Array) -> float:
    """How much the objective varies away from the best point. Unlike the spread, a few huge values do not set it."""
    finished = history.done & history.of(history.target)
    values, distances = history.values[finished], candidates.gaps(history.X[finished], best)
    heights = np.abs(values - values[distances.argmin()])[distances > _AWAY]
    return float(np.quantile(heights, 0.25, method="lower")) if len(heights) else 0.0


def _rounding_gain(models: SearchModels) -> float:
    """An exact model's variance at its own best run is only jitter, and so is any gain of that size."""
    best = models.leaders.X[:1]
    if not len(best):
        return 0.0
    [variance] = models.predict(best)[1]
    return min((variance / models.objective.posterior.domain.output_variance) ** 0.5, _MOST_ROUNDING)
