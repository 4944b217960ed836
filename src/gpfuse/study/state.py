"""What a study knows: its runs, the best of them, and the run that should come next.

Everything is worked out afresh from the log, so that any number of processes agree and a resumed study repeats itself.
"""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Points
from gpfuse.errors import InputError
from gpfuse.search import candidates
from gpfuse.search.dimensions import is_usable_number, shown
from gpfuse.search.history import History, Proposal
from gpfuse.search.models import SearchModels
from gpfuse.search.planner import NothingToRun, Planner
from gpfuse.search.space import Space
from gpfuse.study.divergence import screened
from gpfuse.study.goal import Goal
from gpfuse.study.log import RunLog
from gpfuse.study.model import StudyModel
from gpfuse.study.noise import KnownNoise
from gpfuse.study.outcome import Outcome
from gpfuse.study.sources import Sources
from gpfuse.study.trial import DONE, FAILED, PENDING, Prediction, Trial
from gpfuse.study.uncertainty import Uncertainty

_POINTS_NEAR_THE_CENTRE = 256


@dataclass(frozen=True)
class StudyState:
    """A study's log, joined to the search. `Study` checks what users give, and then calls this."""

    log: RunLog
    space: Space
    goal: Goal
    sources: Sources
    noise: KnownNoise
    uncertainty: Uncertainty | None
    planner: Planner
    model: StudyModel

    @property
    def quantity(self) -> str:
        """What is optimised or learned, in words."""
        return self.uncertainty.label if self.uncertainty else self.goal.objective.text

    def trials(self) -> list[Trial]:
        """Every trial, as the goal judges it. Those that diverged are failed."""
        return screened(self.log.trials(), self.space, self.goal)

    def as_judged(self, trial: Trial) -> Trial:
        """A stored trial as `trials` would give it."""
        if trial.state != DONE:
            return trial
        return next((each for each in self.trials() if each.number == trial.number), trial)

    def spent(self) -> float:
        """The cost of the runs that have ended."""
        return sum(trial.cost for trial in self.log.trials() if trial.state != PENDING)

    def stop_reason(self) -> str | None:
        """Why the last call of `run` ended, or the last `ask` gave nothing."""
        return self.log.note("stop_reason")

    def set_stop_reason(self, reason: str | None) -> None:
        """Record why the study stopped; None while it goes on."""
        self.log.set_note("stop_reason", reason)

    def inside(self, trials: list[Trial]) -> np.ndarray:
        """Which trials lie in the space. A robust design does not choose its uncertain inputs, so those are free."""
        unbounded = self.uncertainty.names if self.uncertainty else ()
        return self.space.contains([trial.params for trial in trials], unbounded)

    def history(self, trials: list[Trial]) -> History:
        """These trials as the arrays that the search works on."""
        costs = self.sources.costs(trials)
        labels = list(costs)
        scores = self.goal.scores(trials)
        return History(
            self.space.encode_points([trial.params for trial in trials]),
            source=np.array([labels.index(trial.source) for trial in trials], dtype=np.int64),
            values=self.goal.sign * scores[:, 0],
            margins=scores[:, 1:],
            variances=self.noise.variances(trials),
            failed=np.array([trial.state == FAILED for trial in trials], dtype=bool),
            inside=self.inside(trials),
            costs=np.array(list(costs.values())),
        )

    def central_point(self) -> Array:
        """An allowed point at or near the middle of the space."""
        centre = self.space.from_cube(np.full((1, len(self.space.inputs)), 0.5))
        if self.space.table is None and self.space.is_allowed(centre)[0]:
            return centre[0]
        pool = candidates.scattered(self.space, _POINTS_NEAR_THE_CENTRE, np.random.default_rng(self.planner.seed))
        if not len(pool):
            raise InputError("No point meets the constraints on the inputs; check them.")
        return pool[candidates.gaps(pool, centre).argmin()]

    def propose(self, budget: float, owner: str | None = None, trials: list[Trial] | None = None) -> Trial | None:
        """Store the next trial as pending. If nothing is left to run, store the reason and return None.

        `trials` saves reading them again, for a caller that has them from this same transaction.
        """
        with self.log.transaction():
            trials = trials or self.trials()
            number = self.log.next_number()
            costs = self.sources.costs(trials)
            labels = list(costs)
            # A pending run of a measured source is charged what such a run is now known to cost.
            spent = sum(costs[trial.source] if trial.state == PENDING else trial.cost for trial in trials)
            untimed = self.sources.untimed(trials)
            try:
                if untimed and spent < budget:
                    proposal = Proposal(self.central_point(), labels.index(untimed[0]))
                else:
                    proposal = self.planner.propose(self.history(trials), spent, budget, number)
            except NothingToRun as reason:
                self.set_stop_reason(str(reason))
                return None
            [params] = self.space.decode(proposal.point[None])
            source = labels[proposal.source]
            trial = Trial(number, params, source, costs[source], gain=float(proposal.gain), owner=owner)
            self.log.write(trial)
            self.set_stop_reason(None)
        return trial

    def record(self, trial: Trial, outcome: Outcome, cost: float | None = None) -> Trial:
        """Store what came of a trial, and return it. One that is done already is returned as it stands."""
        if cost is not None and not (is_usable_number(cost) and cost >= 0):
            raise InputError(f"A run's cost must be a number from zero up, not {shown(cost)}.")
        if cost is None and trial.source in self.sources.measured:
            cost = outcome.seconds
        told = replace(
            trial,
            state=FAILED,  # until the goal has judged its outputs
            outputs={} if outcome.failure else outcome.outputs,
            reason=outcome.failure,
            value=None,
            cost=float(trial.cost if cost is None else cost),
            seconds=outcome.seconds,
            log=outcome.log,
            owner=None,
        )
        told = self.goal.judged(told)
        with self.log.transaction():
            stored = self.log.trial(trial.number)
            if stored is not None and self.as_judged(stored).state == DONE:
                return stored
            self.log.write(told)
        return told

    def best(self) -> Trial | None:
        """The best feasible run on the target that lies in the space. No single run confirms a robust design."""
        if self.uncertainty:
            return None
        trials = self.trials()
        history = self.history(trials)
        rows = np.flatnonzero(history.feasible & history.of(history.target))
        return trials[rows[history.values[rows].argmin()]] if len(rows) else None

    def search_models(self, trials: list[Trial]) -> SearchModels | None:
        """None until two runs have finished on the target, and any one within the space."""
        history = self.history(trials)
        if (history.done & history.of(history.target)).sum() < 2 or not (history.done & history.inside).any():
            return None
        return self.planner.models(history, np.random.default_rng(self.planner.seed))

    def predicted_best(self, trials: list[Trial]) -> Prediction | None:
        """Of these trials' points in the space, the one that the study's model expects to be best on the target."""
        if (models := self.search_models(trials)) is None:
            return None
        points = [trial.params for trial in compress(trials, models.may_be_best(self.history(trials)))]
        if not points:
            return None
        model = self.model.of(trials)
        if self.uncertainty:
            return self.uncertainty.best(model, points)
        encoded = Points.at(self.model.encode(points), model.target)
        posterior = model.outputs[0].posterior
        best = int(np.argmin(self.goal.sign * posterior.predict_mean(encoded)))
        [mean], [variance] = posterior.predict(encoded.take(slice(best, best + 1)))
        return Prediction(dict(points[best]), float(mean), float(variance**0.5))
