"""What a study knows: its runs, the best of them, and the run that should come next.

Everything is worked out afresh from the log, so that any number of processes agree and a resumed study repeats itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from gpfuse.arrays import Array
from gpfuse.data import Points
from gpfuse.errors import InputError
from gpfuse.search import candidates
from gpfuse.search.composite import ComposedPosterior
from gpfuse.search.dimensions import is_usable_number, shown
from gpfuse.search.expressions import Expression
from gpfuse.search.history import History, Proposal
from gpfuse.search.noise import NoisyModels
from gpfuse.search.outputs import ComposedModels, OutputHistory
from gpfuse.search.planner import NothingToRun, Planner, can_pay
from gpfuse.search.space import Params, Space
from gpfuse.study.divergence import screened
from gpfuse.study.goal import Goal, outputs_of
from gpfuse.study.log import RunLog
from gpfuse.study.model import StudyModel
from gpfuse.study.noise import KnownNoise
from gpfuse.study.outcome import Outcome
from gpfuse.study.sources import Sources
from gpfuse.study.trial import CORRECTED, DONE, FAILED, MOVED, PENDING, TOLD_AGAIN, WITHDRAWN, Prediction, Trial
from gpfuse.study.uncertainty import Uncertainty

_POINTS_NEAR_THE_CENTRE = 256


def _has_same_result(one: Trial, other: Trial) -> bool:
    """The outputs' texts are compared, as NaN does not equal itself."""
    first, second = ((t.params, repr(sorted(t.outputs.items())), t.reason, t.cost) for t in (one, other))
    return first == second


def _composed(models: NoisyModels) -> ComposedPosterior | None:
    """The search's model of a noisy objective, if that works it out from its outputs."""
    if not isinstance(models, ComposedModels) or models.composition.objective is None or not models.is_noisy:
        return None
    posterior = models.objective.posterior
    return posterior if isinstance(posterior, ComposedPosterior) else None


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
        return self.uncertainty.label if self.uncertainty else ", ".join(each.text for each in self.goal.quantities)

    @property
    def title(self) -> str:
        return f"Study to {self.goal.in_words(self.uncertainty.label if self.uncertainty else None)}"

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

    def history(self, trials: list[Trial], further: Sequence[Expression] | None = None) -> History:
        """These trials as the arrays that the search works on. `further` expressions take the place of the limits."""
        columns = self.goal.columns(self.goal.limits if further is None else further)
        costs = self.sources.costs(trials)
        labels = list(costs)
        scores, variances = self.goal.scores(trials), self.noise.variances(trials)
        history = History(
            self.space.encode_points([trial.params for trial in trials]),
            source=np.array([labels.index(trial.source) for trial in trials], dtype=np.int64),
            values=self.goal.sign * scores[:, 0],
            margins=scores[:, columns],
            variances=variances[:, [0, *columns]],
            failed=np.array([trial.state == FAILED for trial in trials], dtype=bool),
            inside=self.inside(trials),
            costs=np.array(list(costs.values())),
        )
        if self.goal.is_trade_off:
            signed = zip(self.goal.columns(self.goal.quantities[1:]), self.goal.signs[1:], strict=True)
            others = [
                replace(history, values=sign * scores[:, at], margins=scores[:, :0], variances=variances[:, [at]])
                for at, sign in signed
            ]
            history = replace(history, others=tuple(others))
        if (composition := self.planner.composition) is None:
            return history
        outputs, variances = outputs_of(trials, composition.outputs), self.noise.of_outputs(trials, composition.outputs)
        return OutputHistory(**vars(history), outputs=outputs, output_variances=variances)

    def fixing(self, fixed: Params | None) -> "StudyState":
        """The same study, for proposals that have these values of some inputs."""
        if fixed is None:
            return self
        space = self.space.fixing(fixed)
        if self.uncertainty and (both := sorted(space.fixed.keys() & set(self.uncertainty.names))):
            raise InputError(f"{both[0]} is uncertain, so it cannot be fixed; fix only inputs of the design.")
        if space.listed is not None and not len(space.listed):
            raise InputError("No point of the space has the fixed values and meets the constraints on the inputs.")
        return replace(self, planner=replace(self.planner, space=space))

    def central_point(self) -> Array:
        """An allowed point at or near the middle of the space."""
        space = self.planner.space
        centre = space.from_cube(np.full((1, len(space.inputs)), 0.5))
        if space.table is None and space.is_allowed(centre)[0]:
            return centre[0]
        pool = candidates.scattered(space, _POINTS_NEAR_THE_CENTRE, np.random.default_rng(self.planner.seed))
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
            # A pending run of a measured source is charged what such a run is now known to cost.
            spent = sum(costs[trial.source] if trial.state == PENDING else trial.cost for trial in trials)
            try:
                asked = self._replicate(costs, spent, budget) or self._suggestion(trials, spent, budget, number)
            except NothingToRun as reason:
                self.set_stop_reason(str(reason))
                return None
            trial = Trial(number, asked.params, asked.source, costs[asked.source], gain=asked.gain, owner=owner)
            self.log.write(trial)
            self.set_stop_reason(None)
        return trial

    def _suggestion(self, trials: list[Trial], spent: float, budget: float, number: int) -> Trial:
        space, labels = self.planner.space, list(self.sources.costs(trials))
        untimed = self.sources.untimed(trials)
        if untimed and spent < budget:
            proposal = Proposal(self.central_point(), labels.index(untimed[0]))
        else:
            history = self.history(trials, self.goal.quantities[1:] if self.goal.learns else None)
            proposal = self.planner.propose(history, spent, budget, number)
        if self.planner.replicates > 1:
            self._set_due(self._due() + [number] * (self.planner.replicates - 1))
        [params] = space.decode(proposal.point[None])
        # That little is left to gain with some inputs fixed is no reason to stop the study.
        gain = None if space.fixed else float(proposal.gain)
        return Trial(number, params, labels[proposal.source], 0.0, gain=gain)

    def _due(self) -> list[int]:
        """A trial's number for each time that it is yet to be replicated."""
        return [number for number in self.log.note("replicates_due") or [] if isinstance(number, int)]

    def _set_due(self, numbers: list[int]) -> None:
        self.log.set_note("replicates_due", numbers or None)

    def _replicate(self, costs: dict[Any, float], spent: float, budget: float) -> Trial | None:
        """The first trial, as it was asked for, of which a replicate is due and affordable."""
        due = self._due() if self.planner.replicates > 1 else []
        for number in dict.fromkeys(due):
            if (trial := self.log.trial(number)) is None or not can_pay(costs[trial.source], spent, budget):
                continue
            earlier = [each.before for each in self.log.revisions() if each.before.number == number]
            asked = self.log.as_read(earlier[0]) if earlier else trial
            if self.planner.space.has_fixed_values(self.space.encode_points([asked.params]))[0]:
                due.remove(number)
                self._set_due(due)
                return asked
        return None

    def sample(self, count: int, source: Any, owner: str | None) -> list[Trial]:
        """Store a space-filling design as pending, with the replicates of a point next to each other."""
        with self.log.transaction():
            space, trials, first = self.planner.space, self.log.trials(), self.log.next_number()
            used = space.encode_points([trial.params for trial in trials if trial.source == source])
            design = candidates.space_filling(space, count, used, np.random.default_rng([self.planner.seed, first]))
            points = space.decode(np.repeat(design, self.planner.replicates, axis=0)) if len(design) else []
            cost = self.sources.costs(trials)[source]
            sampled = [Trial(first + at, params, source, cost, owner=owner) for at, params in enumerate(points)]
            for trial in sampled:
                self.log.write(trial)
            self.set_stop_reason(None if len(design) == count else "space exhausted")
        return sampled

    def _told(self, trial: Trial, outcome: Outcome, cost: float | None) -> Trial:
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
        return self.goal.judged(told)

    def record(self, trial: Trial, outcome: Outcome, cost: float | None = None, note: str | None = None) -> Trial:
        """Store what came of a trial, and return it. One that is done already is returned as it stands.

        Its params are the settings at which it was run, which may differ from those that are stored.
        """
        told = self._told(trial, outcome, cost)
        with self.log.transaction():
            stored = self.log.trial(trial.number)
            if stored is not None and self.as_judged(stored).state == DONE:
                return stored
            if stored is not None and stored.state != PENDING and not _has_same_result(stored, told):
                self.log.revise(trial.number, TOLD_AGAIN, note)
            elif stored is not None and stored.params != told.params:
                self.log.revise(trial.number, MOVED, note)
            is_withdrawn = (
                stored is None and trial.number < self.log.next_number() and trial.number in self.log.withdrawn()
            )
            self.log.write(told)
            if is_withdrawn:
                self.log.revise(trial.number, WITHDRAWN, "it ended after it was withdrawn")
        return told

    def correct(self, trial: Trial, outcome: Outcome, cost: float | None, note: str | None) -> None:
        """Store another result, or other params, for a trial that has ended or was withdrawn."""
        told = self._told(
            trial, outcome._replace(seconds=trial.seconds, log=trial.log), trial.cost if cost is None else cost
        )
        with self.log.transaction():
            if (stored := self.log.trial(trial.number)) is not None:
                if _has_same_result(stored, told):
                    return
                self.log.revise(trial.number, CORRECTED, note)
            self.log.write(told)
            self.set_stop_reason(None)

    def withdraw(self, number: int, note: str | None) -> None:
        with self.log.transaction():
            self.log.revise(number, WITHDRAWN, note)
            self._set_due([each for each in self._due() if each != number])
            self.set_stop_reason(None)

    def best(self) -> Trial | None:
        """The best feasible run on the target that lies in the space. No single run confirms a robust design."""
        if self.uncertainty:
            return None
        trials = self.trials()
        history = self.history(trials)
        rows = np.flatnonzero(history.feasible & history.of(history.target))
        return trials[rows[history.values[rows].argmin()]] if len(rows) else None

    def search_models(self, trials: list[Trial]) -> NoisyModels | None:
        """None until two runs have finished on the target, and any one within the space."""
        history = self.history(trials)
        if (history.done & history.of(history.target)).sum() < 2 or not (history.done & history.inside).any():
            return None
        return self.planner.models(history, np.random.default_rng(self.planner.seed))

    def predicted_best(self, trials: list[Trial], models: NoisyModels | None = None) -> Prediction | None:
        """Of these trials' points in the space, the one that the study's model expects to be best on the target.

        `models` saves fitting the `search_models` of these trials again.
        """
        if (models := models or self.search_models(trials)) is None:
            return None
        points = [trial.params for trial in compress(trials, models.may_be_best(self.history(trials)))]
        if not points:
            return None
        if composed := _composed(models):
            return self.model.best_by_outputs(trials, composed, points)
        model = self.model.of(trials)
        if self.uncertainty:
            return self.uncertainty.best(model, points)
        encoded = Points.at(self.model.encode(points), model.target)
        posterior = model.outputs[0].posterior
        best = int(np.argmin(self.goal.sign * posterior.predict_mean(encoded)))
        [mean], [variance] = posterior.predict(encoded.take(slice(best, best + 1)))
        return Prediction(dict(points[best]), float(mean), float(variance**0.5))

    def predicted_outputs(self, trials: list[Trial], models: NoisyModels, params: Params) -> dict[str, Prediction]:
        """Those from which `predicted_best` works out the objective, if it does."""
        composed = _composed(models)
        return self.model.outputs_at(trials, composed.formula.outputs, params) if composed else {}
