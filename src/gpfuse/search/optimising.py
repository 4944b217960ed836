"""Which point and which source to run next, in search of the best value.

Most steps look over the whole space. Some refit the models to the runs nearest the best one and look only
there: a local model resolves differences that are below a global one's rounding error, and is not misled
by wild values far away.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.kernels.domain import FIRST_INPUT, at_source
from gpfuse.numerics.threads import threads_for
from gpfuse.search import candidates
from gpfuse.search.history import History, Proposal
from gpfuse.search.maximiser import climb
from gpfuse.search.models import Beliefs
from gpfuse.search.outlook import Outlook
from gpfuse.search.space import Space
from gpfuse.search.worth import Worth

_SCATTERED, _NEARBY, _STARTS = 600, 300, 5
_SHORTLIST = 200
_MOST_MODELLED_RUNS = 1000
_LOCAL_EVERY = 3
# This last share of a known budget only refines and confirms.
_CLOSING_SHARE = 0.15
_EXHAUSTED_GAIN = 1e-11
_MOST_ROUNDING = 1e-6
# On the unit cube: an exact run this close to another teaches the model next to nothing.
_NEAR_REPEAT = 2e-4
# Beyond this distance from the best run, values show the objective's relief rather than the floor of its valley.
_AWAY = 0.05
# Over the objective's relief: the noise below which runs are exact, and the gain that is worth a near repeat at a
# spot that one, two, or more runs crowd already.
_EXACT_NOISE = 1e-2
_LEAST_REFINEMENTS = 1e-10, 1e-8, 1e-6
# An ordinary objective's spread is within this multiple of its relief.
_MOST_SPREAD = 1e3


@dataclass(frozen=True)
class Optimiser:
    space: Space
    acquisition: Any

    @property
    def _may_compress(self) -> bool:
        """A user's utility is in the objective's own units."""
        return not callable(self.acquisition)

    def outlook(self, history: History, rng: np.random.Generator, may_compress: bool = False) -> Outlook:
        if len(history.X) > _MOST_MODELLED_RUNS:  # the best runs, the unfinished ones and a sample of the rest
            rank = np.argsort(np.argsort(np.nan_to_num(history.values, nan=-np.inf)))
            priority = np.where(rank < _MOST_MODELLED_RUNS / 2, 0, rng.random(len(rank))) - history.of(history.target)
            history = history.take(np.sort(np.argsort(priority)[:_MOST_MODELLED_RUNS]))
        return Outlook(Beliefs(self.space.inputs, self.space.table is not None), history, rng, may_compress)

    def propose(
        self, history: History, affordable: list[int], left: float, rng: np.random.Generator
    ) -> Proposal | None:
        """`left` is the share of the budget that remains after this run; None if no point is left to try."""
        with threads_for(len(history.X)):
            own = history.of(history.target)
            is_closing = left < _CLOSING_SHARE
            sources = [history.target] if is_closing else affordable
            if is_closing or own.sum() % _LOCAL_EVERY == 0:
                local = self._near_the_best(history, sources, rng)
                if local is not None and local.gain > _EXHAUSTED_GAIN:
                    return local
            whole = np.zeros(len(self.space.real_columns)), np.ones(len(self.space.real_columns))
            outlook = self.outlook(history, rng, self._may_compress)
            proposal = self._best_run(outlook, history, sources, whole, rng)
            if proposal is not None and proposal.gain <= _rounding_gain(outlook) and self.space.listed is None:
                # The model sees nothing more, so test it where it has the least to go on.
                cloud = candidates.scattered(self.space, _SCATTERED, rng)
                gaps = candidates.gaps(cloud, history.X) * np.exp(outlook.success(history.target)(cloud))
                return Proposal(cloud[gaps.argmax()], history.target, 0.0) if gaps.any() else proposal
            return proposal

    def _near_the_best(self, history: History, sources: list[int], rng: np.random.Generator) -> Proposal | None:
        space, own = self.space, history.of(history.target)
        rows, count = np.flatnonzero(history.feasible & own), 8 + 4 * len(space.inputs)
        if not space.real_columns or not len(rows) or (history.done & own).sum() <= count:
            return None
        centre = history.X[rows[history.values[rows].argmin()]]
        distances = candidates.gaps(history.X, centre[None])
        near = history.take(distances <= np.sort(distances[history.done & own])[count - 1])
        reach = np.maximum(np.abs(near.X - centre).max(axis=0), 1e-7)
        inputs = tuple(
            e
            if e.categories
            else replace(e, low=centre[e.column] - reach[e.column], high=centre[e.column] + reach[e.column])
            for e in space.inputs
        )
        outlook = Outlook(Beliefs(inputs, False), near, rng, self._may_compress)
        half = 0.5 * reach[space.real_columns]
        box = np.clip([centre[space.real_columns] - half, centre[space.real_columns] + half], 0, 1)
        return self._best_run(outlook, history, sources, (box[0], box[1]), rng)

    def _cloud(self, outlook: Outlook, box: tuple[Array, Array], rng: np.random.Generator) -> Array:
        space, (lower, upper) = self.space, box
        size = float((upper - lower).max(initial=0.0)) or 1.0
        cloud = [candidates.scattered(space, _SCATTERED, rng)] if (upper - lower).min(initial=1.0) == 1 else []
        if space.listed is None:
            leaders = outlook.leaders[0][:4]
            centres = leaders if len(leaders) else outlook.history.X
            cloud.append(candidates.around(space, centres, 0.3 * size, _NEARBY, rng))
        X = np.vstack(cloud)
        X[:, space.real_columns] = np.clip(X[:, space.real_columns], lower, upper)
        return X[space.is_allowed(X)] if size < 1 else X

    def _best_run(
        self, outlook: Outlook, history: History, sources: list[int], box: tuple[Array, Array], rng: np.random.Generator
    ) -> Proposal | None:
        space, target, cloud = self.space, history.target, self._cloud(outlook, box, rng)
        may_buy = len(outlook.leaders[0]) and history.may_spend_on_cheap_runs
        cheap = [source for source in sources if source != target and source in outlook.objective.places and may_buy]
        if not len(cloud):
            return None
        worth = outlook.worth(self.acquisition, cloud, confirmed=not cheap)
        on_target = worth.times(outlook.success(target))
        scores = on_target(cloud)
        if space.real_columns and self.acquisition != "thompson":
            starts = _distinct_leaders(cloud, scores)
            radii = np.clip(0.5 * candidates.gaps(starts, history.X), 1e-6, 0.2)
            peaks = climb(on_target, space, starts, radii, *box)
            cloud, scores = np.vstack([peaks, cloud]), np.r_[on_target(peaks), scores]
        offers, ranked = [], cloud[np.argsort(-scores, kind="stable")]
        for source in [target, *cheap]:
            used = history.X[history.of(source)]
            pool = ranked[: _SHORTLIST + (len(used) if not space.real_columns else 0)]
            if not len(pool := pool[candidates.is_new(space, pool, used)]):
                continue
            if source != target:
                priced = worth.through(outlook.objective.places[source], pool) + outlook.success(source)(pool)
            else:
                pool = self._drawn(outlook, on_target, pool, rng) if self.acquisition == "thompson" else pool[:1]
                priced = on_target(pool)
            offers.append((priced.max() - math.log(history.costs[source]), source, pool[priced.argmax()]))
        if not offers:
            return None
        _, source, point = max(offers, key=lambda offer: offer[0])
        is_gain = self.acquisition == "log_ei" and len(outlook.leaders[0])
        spread = _spread(history, outlook.leaders[0][:1]) / outlook.unit if is_gain else 0.0
        if space.real_columns and _is_idle_repeat(outlook, history, point, source):
            return Proposal(point, source, 0.0)
        return Proposal(point, source, math.exp(min(scores.max(), 700)) / spread if spread else math.inf)

    def _drawn(self, outlook: Outlook, worth: Worth, pool: Array, rng: np.random.Generator) -> Array:
        """Thompson sampling: the least point of one draw, among those that a draw finds feasible."""
        if not len(outlook.leaders[0]):
            return pool[:1]
        first, *limits = worth.criteria
        draw = first.posterior.sample(at_source(pool, first.source), 1, rng)[:, 0]
        odds = Worth(limits, worth.veto)(pool)
        return pool[[np.argmin(np.where(odds >= odds.max() + math.log(rng.random()), draw, np.inf))]]


def _is_idle_repeat(outlook: Outlook, history: History, point: Array, source: int) -> bool:
    """Whether it all but repeats an exact run, and only the model's rounding error speaks for it.

    Next to the best run, a run is still worth making if the model's mean is better there: that gives the last digits.
    The more runs crowd that spot already, the better it must be.
    """
    point, (leaders, means) = point[None], outlook.leaders
    crowd = int((candidates.gaps(history.X[history.of(source)], point) < _NEAR_REPEAT).sum())
    if not len(leaders) or not crowd:
        return False
    model, relief = outlook.objective, _relief(history, leaders[:1]) / outlook.unit
    if model.posterior.noise(at_source(point, model.target))[0] > (_EXACT_NOISE * relief) ** 2:
        return False
    (mean, _), (variance, jitter) = outlook.predict(np.vstack([point, leaders[:1]]))
    # The first near repeat has the benefit of the doubt.
    doubt = max(variance - jitter, 0.0) ** 0.5 if crowd == 1 else 0.0
    gain = (outlook.hopes(means[0])[1] - mean + doubt) * outlook.feasibility(point)[0]
    return bool(gain <= _LEAST_REFINEMENTS[min(crowd, len(_LEAST_REFINEMENTS)) - 1] * relief)


def _spread(history: History, best: Array) -> float:
    """The values' standard deviation, unless they span so many decades that any gain would look negligible."""
    spread = float(history.values[history.done & history.of(history.target)].std())
    return min(spread, _MOST_SPREAD * _relief(history, best) or spread)


def _relief(history: History, best: Array) -> float:
    """How much the objective varies away from the best point. Unlike the spread, a few huge values do not set it."""
    own = history.take(history.done & history.of(history.target))
    distances = candidates.gaps(own.X, best)
    heights = np.abs(own.values - own.values[distances.argmin()])[distances > _AWAY]
    return float(np.quantile(heights, 0.25, method="lower")) if len(heights) else 0.0


def _rounding_gain(outlook: Outlook) -> float:
    """An exact model's doubt at its own best run is only jitter, and so is any gain of that size."""
    if not len(best := outlook.leaders[0][:1]):
        return 0.0
    share = (outlook.predict(best)[1][0] / outlook.objective.posterior.domain.output_variance) ** 0.5
    return min(share, _MOST_ROUNDING)


def _distinct_leaders(cloud: Array, scores: Array) -> Array:
    """The best points that are not next to a better one, so that the climbs reach different peaks."""
    top = cloud[np.argsort(-scores, kind="stable")[:60]]
    inputs = top[:, FIRST_INPUT:]
    distances = np.abs(inputs[:, None] - inputs).max(axis=2)
    is_shadowed = np.tril(distances < 0.15 * np.ptp(cloud[:, FIRST_INPUT:], axis=0).max(), -1).any(axis=1)
    return top[np.argsort(is_shadowed, kind="stable")[:_STARTS]]
