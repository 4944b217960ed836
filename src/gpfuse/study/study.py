"""A search that is driven by asking for runs and telling their results."""

import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from gpfuse.errors import InputError
from gpfuse.estimators.frames import is_frame
from gpfuse.estimators.options import is_auto, one_of, seed_from
from gpfuse.kernels.domain import SOURCE
from gpfuse.markup import html_table
from gpfuse.search import acquisitions, candidates, learning
from gpfuse.search.history import History, Proposal
from gpfuse.search.outlook import Outlook
from gpfuse.search.planner import NothingToRun, Planner
from gpfuse.search.space import Params, Space
from gpfuse.study import standing, views
from gpfuse.study.definition import reconcile
from gpfuse.study.dispatch import Dispatcher
from gpfuse.study.divergence import screened
from gpfuse.study.goal import Goal
from gpfuse.study.log import RunLog
from gpfuse.study.noise import KnownNoise
from gpfuse.study.outcome import Outcome, outputs_from
from gpfuse.study.simulators import Function, Simulator
from gpfuse.study.sources import Sources
from gpfuse.study.trial import DONE, FAILED, PENDING, QUEUED, Prediction, Trial


class Study:
    """Find the best inputs of something expensive, or learn it everywhere, on one source or several.

    Parameters
    ----------
    inputs : a dict from names to (low, high), `Real`, `Integer` or a list of categories; or a DataFrame of candidates.
    sources, target : the cost of a run on each source (None: its run time in seconds), and the accurate source.
    minimize, maximize, learn : an expression of the outputs, such as "cl / cd". By default the result is minimised.
    constraints : comparisons of outputs or inputs, such as "cm >= -0.08"; or functions of the params.
    acquisition : "log_ei", "probability", "bound", "thompson", "entropy" or utility(mean, std, best), for
        minimisation. To learn: "integrated_variance" or "variance".
    noise : "auto", or the objective's known standard deviation.
    first_runs : the size of the target's first design.
    uncertain : SciPy distributions of inputs that a run sets, but that vary by chance in service. The study then
        optimises the `statistic` of the objective over them; that, `level` and `limit` are as for `expectation`.
    path : the file that keeps the runs; by default they are in memory.
    """

    def __init__(
        self,
        inputs: Any,
        sources: Mapping[Any, float | None] | None = None,
        target: Any = None,
        path: str | os.PathLike[str] | None = None,
        random_state: Any = 0,
        *,
        minimize: str | None = None,
        maximize: str | None = None,
        learn: str | None = None,
        constraints: Sequence[str | Callable[[Params], bool]] = (),
        acquisition: str | Callable[..., Any] = "auto",
        noise: float | str | Mapping[str, float | str] = "auto",
        first_runs: int | None = None,
        uncertain: Mapping[str, Any] | None = None,
        statistic: str | Callable[..., Any] = "mean",
        level: float | None = None,
        limit: float | None = None,
    ) -> None:
        self.space = Space(inputs)
        self.goal = Goal(
            {"minimize": minimize, "maximize": maximize, "learn": learn}, constraints, self.space.dimensions
        )
        self.space.allowed = self.goal.allowed
        self._sources = Sources(sources, target)
        self.target, self.measured = self._sources.target, self._sources.measured
        choices = acquisitions.NAMES if learn is None else learning.METHODS
        if is_auto(acquisition):
            acquisition = choices[0]
        elif learn is not None or not callable(acquisition):
            one_of("acquisition", acquisition, choices)
        self._noise = KnownNoise(noise, self.goal)
        self.acquisition, self.uncertainty = acquisition, None
        if uncertain is not None:
            from gpfuse.study.uncertainty import Uncertainty  # scipy.stats is slow to import

            self.uncertainty = Uncertainty(self.space, self.goal, uncertain, statistic, level, limit)
            if acquisition != "log_ei":
                raise InputError("Uncertain inputs go only with the acquisition log_ei; leave acquisition out.")
        elif (statistic, level, limit) != ("mean", None, None):
            raise InputError("statistic, level and limit need uncertain inputs; name those in uncertain.")
        self.quantity = self.uncertainty.label if self.uncertainty else self.goal.objective.text
        """What is optimised or learned, in words."""
        robust = self.uncertainty.robust if self.uncertainty else None
        self._planner = Planner(self.space, acquisition, first_runs, seed_from(random_state), robust)
        self._log = RunLog(path)
        reconcile(self._log, self.space, self.goal, self._sources)

    def transaction(self) -> AbstractContextManager[None]:
        """What is asked, told and added within this block is kept whole or not at all."""
        return self._log.transaction()

    @property
    def trials(self) -> list[Trial]:
        return screened([self.goal.judged(trial) for trial in self._log.trials()], self.space, self.goal)

    @property
    def costs(self) -> dict[Any, float]:
        """Of one run on each source, from the cheapest to the target."""
        return self._sources.costs(self.trials if self.measured else [])

    @property
    def stop_reason(self) -> str | None:
        """Why the last `run` ended, or the last `ask` gave nothing, in this process or another."""
        return self._log.note("stop_reason")

    @stop_reason.setter
    def stop_reason(self, reason: str | None) -> None:
        self._log.set_note("stop_reason", reason)

    def _history(self, trials: list[Trial]) -> History:
        costs = self._sources.costs(trials)
        columns = {name: [trial.params[name] for trial in trials] for name in self.space.dimensions}
        X, labels = self.space.encode(columns, len(trials)), list(costs)
        X[:, SOURCE] = [labels.index(trial.source) for trial in trials]
        unknown = [math.nan] * (1 + len(self.goal.limits))
        scores = [self.goal.judge(t.params, t.outputs) if t.state == DONE else unknown for t in trials]
        table = np.array(scores).reshape(len(trials), len(unknown))
        failed = np.array([trial.state == FAILED for trial in trials], dtype=bool)
        inside = self.space.contains([t.params for t in trials], self.uncertainty.names if self.uncertainty else ())
        values, variances = self.goal.sign * table[:, 0], self._noise.variances(trials)
        return History(X, values, table[:, 1:], variances, failed, inside, np.array([*costs.values()]))

    def _propose(self, budget: float, owner: str | None = None, trials: list[Trial] | None = None) -> Trial | None:
        """`trials` saves reading them again, for a caller that has them from this same transaction."""
        with self.transaction():
            trials = trials or self.trials
            costs, history = self._sources.costs(trials), self._history(trials)
            spent = sum(costs[t.source] if t.state == PENDING else t.cost for t in trials)
            try:
                if (untimed := self._sources.untimed(trials)) and spent < budget:
                    proposal = Proposal(self._central_point(), list(costs).index(untimed[0]))
                else:
                    proposal = self._planner.propose(history, spent, budget, len(trials))
            except NothingToRun as reason:
                self.stop_reason = str(reason)
                return None
            params, source = self.space.decode(proposal.point[None])[0], list(costs)[proposal.source]
            trial = Trial(len(trials), params, source, costs[source], gain=float(proposal.gain), owner=owner)
            self._log.write(trial)
            self.stop_reason = None
        return trial

    def _central_point(self) -> np.ndarray:
        centre = self.space.from_cube(np.full((1, len(self.space.inputs)), 0.5))
        if self.space.table is None and self.space.is_allowed(centre)[0]:
            return centre[0]
        pool = candidates.scattered(self.space, 256, np.random.default_rng(self._planner.seed))
        if not len(pool):
            raise InputError("No point meets the constraints on the inputs; check them.")
        return pool[candidates.gaps(pool, centre).argmin()]

    @property
    def centre(self) -> Params:
        """An allowed point in the middle of the space, on which to try a simulator."""
        return self.space.decode(self._central_point()[None])[0]

    def ask(self, count: int | None = None, budget: float = math.inf) -> Any:
        """The next trial, or a list of `count`. Trials that are still pending are taken into account.

        Given the total `budget`, it keeps to it and spends the end of it on confirming the best design. When
        nothing is left to run it returns None, or a shorter list, and `stop_reason` says why.
        """
        if count is None:
            return self._propose(budget)
        asked: list[Trial] = []
        while len(asked) < count and (trial := self._propose(budget)):
            asked.append(trial)
        return asked

    def _record(self, trial: Trial, outcome: Outcome, cost: float | None = None) -> Trial:
        if cost is not None and not (isinstance(cost, numbers.Real) and 0 <= cost < math.inf):
            raise InputError(f"A run's cost must be a number from zero up, not {cost!r}.")
        if cost is None and trial.source in self.measured:
            cost = outcome.seconds
        outputs, failure, seconds, log = outcome
        told = replace(trial, state=FAILED, outputs={} if failure else outputs, reason=failure, value=None, owner=None)
        told = self.goal.judged(
            replace(told, cost=float(trial.cost if cost is None else cost), seconds=seconds, log=log)
        )
        with self.transaction():
            if (stored := self._log.trial(trial.number)) and (stored := self.goal.judged(stored)).state == DONE:
                return stored
            self._log.write(told)
        return told

    def tell(
        self, trial: Trial | int, value: Any = None, *, failure: str | None = None, cost: float | None = None
    ) -> None:
        """Record a number or a dict of outputs. NaN, None or a `failure` makes a failed run, which is charged too.

        Telling the same result twice is harmless; another result for a run that is done is refused.
        """
        number = trial.number if isinstance(trial, Trial) else trial
        if not isinstance(number, numbers.Integral) or (stored := self._log.trial(int(number))) is None:
            raise InputError(f"There is no trial {number!r:.40}; ask first, or use add for a run of your own.")
        if cost is None and stored.state == PENDING and stored.source in self.measured:
            raise InputError(f"The source {stored.source!r} has no fixed cost, so give the cost of trial {number}.")
        outputs = outputs_from(value, self.goal.needs)
        kept = self._record(stored, Outcome(outputs, str(failure) if failure else None), cost)
        if kept.state == DONE and repr(sorted(kept.outputs.items())) != repr(sorted(outputs.items())):
            raise InputError(f"Trial {number} already has another result, {kept.outputs}; that is kept.")

    def add(
        self, runs: Any, value: Any = None, source: Any = None, cost: float = 0.0, *, failure: str | None = None
    ) -> None:
        """Start from runs that you already have: params and their value, or a DataFrame of inputs and outputs.

        A DataFrame may have a `source` column. These runs are not charged, unless they are given a `cost`.
        """
        rows = views.rows_of(runs, self.space, self.goal, source) if is_frame(runs) else [(runs, value, source)]
        with self.transaction():
            for params, result, label in rows:
                trial = Trial(len(self._log), self.space.checked(params), self._sources.checked(label), cost)
                self._record(trial, Outcome(outputs_from(result, self.goal.needs), failure), cost)

    def enqueue(self, params: Params, source: Any = None) -> Trial:
        """A pending trial at a point of your own, which `run` takes up first."""
        source = self._sources.checked(source)
        with self.transaction():
            trial = Trial(len(self._log), self.space.checked(params), source, self.costs[source], owner=QUEUED)
            self._log.write(trial)
        return trial

    def run(
        self,
        simulate: Callable[..., Any] | Simulator,
        budget: float,
        *,
        stop_at: float | None = None,
        workers: int | None = None,
        executor: Executor | None = None,
        callback: Callable[[Trial], object] | None = None,
    ) -> Trial | Prediction | None:
        """Call simulate(params, source) until it is time to stop; without sources, simulate(params) will do.

        `budget` is the total cost, earlier runs included. An exception makes a failed run. `workers` runs are kept
        going, in local processes or on the `executor`, and `callback` gets each one that ends. Runs that were
        interrupted come first. It returns `best`, or with uncertain inputs `predicted_best`; `stop_reason` says
        why it stopped.
        """
        if not (isinstance(budget, numbers.Real) and 0 < budget < math.inf):
            raise InputError(f"budget must be a number above zero, not {budget!r}.")
        if self.uncertainty and stop_at is not None:
            raise InputError("stop_at does not go with uncertain inputs, since no single run confirms a statistic.")
        if not isinstance(simulate, Simulator):
            simulate = Function(simulate, list(self._sources.given), self.goal.needs, self._log.path)
        Dispatcher(self, simulate, budget, stop_at, callback).run(workers, executor)
        return self.predicted_best if self.uncertainty else self.best

    @property
    def best(self) -> Any:
        """The best feasible run on the target; None if there is none yet, and always with uncertain inputs."""
        if self.uncertainty:
            return None
        trials = self.trials
        history = self._history(trials)
        rows = np.flatnonzero(history.feasible & history.of(history.target))
        return trials[rows[history.values[rows].argmin()]] if len(rows) else None

    @property
    def predicted_best(self) -> Prediction | None:
        """Of the points run on any source, the one that the model expects to be best on the target.

        With uncertain inputs, it has the other inputs and the statistic's estimate.
        """
        return self.predicted_from(self.trials)

    def outlook(self, trials: list[Trial] | None = None) -> Outlook | None:
        """The search's own models of these trials, or of all; None until two have finished on the target."""
        history = self._history(self.trials if trials is None else trials)
        if (history.done & history.of(history.target)).sum() < 2 or not (history.done & history.inside).any():
            return None
        return self._planner.optimiser.outlook(history, np.random.default_rng(self._planner.seed))

    def predicted_from(self, trials: list[Trial]) -> Prediction | None:
        """`predicted_best`, given only these trials."""
        if (outlook := self.outlook(trials)) is None:
            return None
        if self.uncertainty:
            design, value, std = self.uncertainty.best(outlook)
            params = {k: x for k, x in self.space.decode(design[None])[0].items() if k not in self.uncertainty.names}
            return Prediction(params, value, std)
        if not len(point := outlook.leaders[0][:1]):
            return None
        mean, variance = outlook.predict(point)
        value = self.goal.sign * (mean[0] + outlook.objective.offset)
        return Prediction(self.space.decode(point)[0], float(value), float(variance[0] ** 0.5))

    @property
    def spent(self) -> float:
        """The cost of the runs that have ended."""
        return sum(trial.cost for trial in self._log.trials() if trial.state != PENDING)

    @property
    def runs(self) -> Any:
        """A DataFrame: trial, source, state, cost, the inputs, the outputs, and the reason for a failure."""
        return views.table(self.trials, self.space)

    def _repr_html_(self) -> str:
        return html_table(standing.facts(self), f"Study to {self.goal.aim} {self.quantity}")

    def model(self) -> Any:
        """The default model of the objective, fitted to the finished runs."""
        return views.model(self.trials, self.space, self.goal, self._sources, self._noise)
