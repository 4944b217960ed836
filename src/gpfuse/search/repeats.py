"""Which run is worth making again.

Where noise is suspected, the best run is made once more; if its result is the same, no other ever is. Under noise,
repeats compete with new points by augmented expected improvement (Huang et al. 2006): the acquisition times
1 − τ/√(σ² + τ²), for a model's standard deviation σ and a noise τ. That discounts a run which would be mostly noise.
"""

from dataclasses import dataclass

import numpy as np

from gpfuse.arrays import Array
from gpfuse.numerics.threads import threads_for
from gpfuse.search import candidates
from gpfuse.search.acquisitions import Acquisition, Utility, log_expected_improvement
from gpfuse.search.failures import success_odds
from gpfuse.search.history import History, Proposal
from gpfuse.search.noise import SAFE_ODDS, NoisyModels, has_found_noise, shown_noise
from gpfuse.search.space import Space, distinct

# Looking for noise may take two more fits, so it is done once in so many runs.
_LOOK_EVERY = 6
# With fewer runs for each input than this, noise can hardly be seen. After so many in all, a check costs little.
_RUNS_PER_INPUT, AMPLE_RUNS = 4, 20
# New points that compete: over the whole space, and around so many leaders to this distance on the unit cube.
_SCATTERED, _NEARBY, _CENTRES, _REACH = 300, 500, 3, 0.3
# As a share of the objective's variance: what stands in for zero.
_JITTER = 1e-12


def _repeatable(space: Space, history: History) -> np.ndarray:
    """The target's finished runs that may be asked for. A point where one has failed is left alone."""
    own = history.of(history.target)
    rows = history.done & history.inside & own
    X, failures = history.X[rows], history.X[history.failed & own]
    rows[rows] = space.is_allowed(X) & candidates.is_new(space, X, failures)
    return rows


def point_to_check(space: Space, history: History) -> Array | None:
    """The best run's, whose repeat settles whether there is noise; None if a repeat is under way, or has been tried."""
    rows, own = np.flatnonzero(_repeatable(space, history)), history.X[history.of(history.target)]
    if not len(rows) or len(distinct(own)) < len(own):
        return None
    # With several objectives, none of them may decide.
    values = np.zeros(len(rows)) if history.others else history.values[rows]
    return history.X[rows[np.lexsort((values, ~history.feasible[rows]))[0]]]


@dataclass(frozen=True, eq=False)
class Repeater:
    """Reviews one proposal."""

    space: Space
    acquisition: str | Utility
    models: NoisyModels
    history: History
    """Every run. The models may have seen fewer."""
    rng: np.random.Generator

    def review(self, new: Proposal | None, is_last: bool) -> Proposal | None:
        """The next run, given the best `new` one, which is None if no new point is left."""
        target = self.history.target
        if new is not None and new.source != target:
            return new
        if any(shown := shown_noise(self.history)):
            with threads_for(len(self.history)):
                point = self._under_noise(new, is_last)
        else:
            point = (
                point_to_check(self.space, self.history)
                if None in shown and self._is_worth_a_check(new, is_last)
                else None
            )
        return new if point is None else Proposal(point, target)

    def _is_worth_a_check(self, new: Proposal | None, is_last: bool) -> bool:
        models, runs = self.models, self.history.of(self.history.target).sum()
        if new is None:
            return models.may_be_noisy
        # The turns are those of global steps, which have fitted these models.
        is_turn = runs % _LOOK_EVERY == 1 and runs >= min(_RUNS_PER_INPUT * len(self.space.inputs), AMPLE_RUNS)
        if not is_turn and not is_last:
            return False
        if models.spec.is_table:  # no candidate need lie close enough to another to reveal noise
            return models.may_be_noisy if runs >= AMPLE_RUNS else models.looks_noisy
        return any(map(has_found_noise, models.posteriors)) and models.looks_noisy

    def _log_discounts(self, X: Array) -> Array:
        posterior, points = self.models.believer, self.models.on_target(X)
        variance = posterior.predict(points)[1] + _JITTER * posterior.domain.output_variance
        noise = posterior.noise(points)
        discounts = np.log(variance / (variance + noise + np.sqrt(noise * (variance + noise))))
        # Another run of the leader changes the answer only if it falls behind the runner-up (Frazier et al. 2008).
        leaders, means = self.models.leaders.X, self.models.leaders.means
        if len(leaders) and len(rivals := means[(leaders != leaders[0]).any(axis=1)]):
            rows = (leaders[0] == X).all(axis=1)
            stds = np.sqrt(variance[rows])
            behind, level = (log_expected_improvement(mean, stds, means[0])[0] for mean in (rivals[0], means[0]))
            discounts[rows] += behind - level
        return discounts

    def _new_points(self) -> Array:
        space, history = self.space, self.history
        X = candidates.scattered(space, _SCATTERED, self.rng)
        if space.listed is None:
            X = np.vstack([X, candidates.around(space, self.models.leaders.X[:_CENTRES], _REACH, _NEARBY, self.rng)])
        return X[candidates.is_new(space, X, history.X[history.of(history.target)])]

    def _under_noise(self, new: Proposal | None, is_last: bool) -> Array | None:
        """The point that is worth more than the new one, if any is."""
        models, history = self.models, self.history
        X = distinct(history.X[_repeatable(self.space, self.history)])
        if new is not None:
            if not len(models.leaders.X):  # feasibility is still being sought
                return None
            # A run that would be more signal than noise stays as it is, so slight noise leaves local steps alone.
            point = models.on_target(new.point[None])
            if not is_last and models.believer.predict(point)[1, 0] > models.believer.noise(point)[0]:
                return None
            X = np.vstack([new.point, X, self._new_points()])
        if not len(X):
            return None
        success = success_odds(models.spec.inputs, models.history, history.target, None)
        best = self._favourite(X, success) if is_last else None
        if best is None:
            acquisition = models.acquisition(self.acquisition, X, True, self.rng).times(success)
            best = int(np.argmax(acquisition(X) + self._log_discounts(X)))
        return None if new is not None and best == 0 else X[best]

    def _favourite(self, X: Array, success: Acquisition) -> int | None:
        """Of the safe points, that with the best mean. It takes the last run, as only what was run is an answer."""
        rows = np.flatnonzero(self.models.feasibility(X) * np.exp(success(X)) >= SAFE_ODDS)
        return int(rows[self.models.predict(X[rows])[0].argmin()]) if len(rows) else None
