"""A search that is driven by asking for runs and telling their results."""

import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpfuse.errors import InputError
from gpfuse.estimators.encoding import is_frame
from gpfuse.estimators.options import is_auto, one_of, seed_from
from gpfuse.kernels.domain import SOURCE
from gpfuse.search import acquisitions, learning
from gpfuse.search.history import History
from gpfuse.search.planner import NothingToRun, Planner
from gpfuse.search.space import Params, Space
from gpfuse.study.goal import Goal
from gpfuse.study.log import RunLog
from gpfuse.study.trial import DONE, FAILED, PENDING, Trial

_NEGLIGIBLE_GAIN = 1e-10


class Prediction(NamedTuple):
    params: Params
    value: float
    std: float


def _ordered_costs(sources: Mapping[Any, float] | None, target: Any) -> dict[Any, float]:
    """From the cheapest source to the target."""
    if not sources:
        return {target: 1.0}
    for label, cost in sources.items():
        if not (isinstance(cost, numbers.Real) and 0 < cost < math.inf):
            raise InputError(f"The cost of the source {label!r} must be a number above zero, not {cost!r}.")
    target = next(iter(sources)) if target is None and len(sources) == 1 else target
    if target not in sources:
        raise InputError(f"target must name the accurate source, one of {', '.join(map(repr, sources))}.")
    return {
        label: float(sources[label]) for label in sorted(sources, key=lambda label: (label == target, sources[label]))
    }


class Study:
    """Find the best inputs of something expensive, or learn it everywhere, on one source or several.

    Parameters
    ----------
    inputs : a dict from names to (low, high), `Real`, `Integer` or a list of categories; or a DataFrame of candidates.
    sources, target : the cost of a run on each source, and which source is the accurate one.
    minimize, maximize, learn : an expression of the outputs, such as "cl / cd". By default the result is minimised.
    constraints : comparisons of outputs or inputs, such as "cm >= -0.08"; or functions of the params.
    acquisition : "log_ei", "probability", "bound", "thompson", "entropy" or utility(mean, std, best), for
        minimisation. To learn: "integrated_variance" or "variance".
    noise : "auto", or the objective's known standard deviation.
    first_runs : the size of the target's first design.
    path : the file that keeps the runs; by default they are in memory.
    """

    def __init__(
        self,
        inputs: Any,
        sources: Mapping[Any, float] | None = None,
        target: Any = None,
        path: str | os.PathLike[str] | None = None,
        random_state: Any = 0,
        *,
        minimize: str | None = None,
        maximize: str | None = None,
        learn: str | None = None,
        constraints: Sequence[str | Callable[[Params], bool]] = (),
        acquisition: str | Callable[..., Any] = "auto",
        noise: float | str = "auto",
        first_runs: int | None = None,
    ) -> None:
        self.space = Space(inputs)
        self.goal = Goal(
            {"minimize": minimize, "maximize": maximize, "learn": learn}, constraints, self.space.dimensions
        )
        self.space.allowed = self.goal.allowed
        self.costs = _ordered_costs(sources, target)
        self.target = list(self.costs)[-1]
        choices = acquisitions.NAMES if learn is None else learning.METHODS
        if is_auto(acquisition):
            acquisition = choices[0]
        elif learn is not None or not callable(acquisition):
            one_of("acquisition", acquisition, choices)
        if not (is_auto(noise) or (isinstance(noise, numbers.Real) and 0 <= noise < math.inf)):
            raise InputError(f'noise must be "auto" or a standard deviation, not {noise!r}.')
        std = None if is_auto(noise) else float(noise)
        self._planner = Planner(self.space, acquisition, std, first_runs, seed_from(random_state))
        self._log = RunLog(path)
        self.stop_reason: str | None = None

    @property
    def trials(self) -> list[Trial]:
        return [
            replace(trial, value=self.goal.judge(trial.params, trial.outputs)[0]) if trial.state == DONE else trial
            for trial in self._log.trials()
        ]

    def _history(self, trials: list[Trial]) -> History:
        columns = {name: [trial.params[name] for trial in trials] for name in self.space.dimensions}
        X, labels = self.space.encode(columns, len(trials)), list(self.costs)
        X[:, SOURCE] = [labels.index(trial.source) for trial in trials]
        unknown = [math.nan] * (1 + len(self.goal.limits))
        scores = [self.goal.judge(t.params, t.outputs) if t.state == DONE else unknown for t in trials]
        table = np.array(scores).reshape(len(trials), len(unknown))
        failed = np.array([trial.state == FAILED for trial in trials], dtype=bool)
        return History(X, self.goal.sign * table[:, 0], table[:, 1:], failed, np.array([*self.costs.values()]))

    def ask(self, count: int | None = None, budget: float = math.inf) -> Any:
        """The next trial, or a list of `count`. Trials that are still pending are taken into account.

        Given the total `budget`, it keeps to it and spends the end of it on confirming the best design. When
        nothing is left to run it returns None, or a shorter list, and `stop_reason` says why.
        """
        asked: list[Trial] = []
        self.stop_reason = None
        for _ in range(1 if count is None else count):
            with self._log.transaction():
                trials = self._log.trials()
                try:
                    proposal = self._planner.propose(self._history(trials), sum(t.cost for t in trials), budget)
                except NothingToRun as reason:
                    self.stop_reason = str(reason)
                    break
                params, source = self.space.decode(proposal.point[None])[0], list(self.costs)[proposal.source]
                asked.append(Trial(len(trials), params, source, self.costs[source], gain=proposal.gain))
                self._log.write(asked[-1])
        return asked if count is not None else next(iter(asked), None)

    def _finished(self, trial: Trial, result: Any, failure: str | None, cost: float | None) -> Trial:
        outputs = {} if result is None else self.goal.outputs_from(result)
        reason = failure or self.goal.fault(trial.params, outputs)
        if cost is not None and not 0 <= cost < math.inf:
            raise InputError(f"A run's cost must be a number from zero up, not {cost!r}.")
        cost = trial.cost if cost is None else float(cost)
        return replace(trial, state=FAILED if reason else DONE, outputs=outputs, reason=reason, cost=cost)

    def tell(
        self, trial: Trial | int, value: Any = None, *, failure: str | None = None, cost: float | None = None
    ) -> None:
        """Record a number or a dict of outputs. NaN, None or a `failure` makes a failed run, which is charged too.

        Telling the same result twice is harmless; another result for a finished run is refused.
        """
        number = trial.number if isinstance(trial, Trial) else trial
        with self._log.transaction():
            trials = self._log.trials()
            if not 0 <= number < len(trials):
                raise InputError(f"There is no trial {number}; ask first, or use add for a run of your own.")
            told = self._finished(trials[number], value, failure, cost)
            if trials[number].state != DONE:
                self._log.write(told)
            elif repr(sorted(told.outputs.items())) != repr(sorted(trials[number].outputs.items())):
                raise InputError(f"Trial {number} already has another result, {trials[number].outputs}; that is kept.")

    def add(self, runs: Any, value: Any = None, source: Any = None, cost: float = 0.0) -> None:
        """Start from runs that you already have: params and their value, or a DataFrame of inputs and outputs.

        A DataFrame may have a `source` column. These runs are not charged, unless they are given a `cost`.
        """
        rows = (
            [(row, row, row.get("source", source)) for row in runs.to_dict("records")]
            if is_frame(runs)
            else [(runs, value, source)]
        )
        with self._log.transaction():
            first = len(self._log.trials())
            for number, (given, result, label) in enumerate(rows, start=first):
                label = self.target if label is None or self.target is None else label
                if label not in self.costs:
                    raise InputError(f"There is no source {label!r}; use one of {', '.join(map(repr, self.costs))}.")
                if result is given:
                    if missing := sorted(self.goal.needs - given.keys()):
                        raise InputError(f"The runs have no column {missing[0]!r}.")
                    result = {
                        name: cell for name, cell in given.items() if name not in (*self.space.dimensions, "source")
                    }
                self._log.write(
                    self._finished(Trial(number, self.space.checked(given), label, cost), result, None, cost)
                )

    def enqueue(self, params: Params, source: Any = None) -> Trial:
        """A pending trial at a point of your own, which `run` takes up first."""
        source = self.target if source is None else source
        with self._log.transaction():
            trial = Trial(len(self._log.trials()), self.space.checked(params), source, self.costs[source])
            self._log.write(trial)
        return trial

    def _reason_to_stop(self, stop_at: float | None) -> str | None:
        trials, patience = self._log.trials(), 5 + 2 * len(self.space.dimensions)
        if stop_at is not None and (best := self.best) is not None and self.goal.sign * (best.value - stop_at) <= 0:
            return "goal reached"
        gains = [trial.gain for trial in trials[-patience:]]
        is_idle = len(gains) == patience and all(gain is not None and gain < _NEGLIGIBLE_GAIN for gain in gains)
        return "expected gain is negligible" if is_idle else None

    def run(self, simulate: Callable[..., Any], budget: float, *, stop_at: float | None = None) -> Trial | None:
        """Call simulate(params, source), or simulate(params) if there are no sources, until it is time to stop.

        `budget` is the total cost, earlier runs included. An exception makes a failed run. It returns `best`,
        and `stop_reason` says why it stopped.
        """
        if not (isinstance(budget, numbers.Real) and 0 < budget < math.inf):
            raise InputError(f"budget must be a number above zero, not {budget!r}.")
        waiting = [trial for trial in reversed(self._log.trials()) if trial.state == PENDING]
        while not (reason := self._reason_to_stop(stop_at)):
            if (trial := waiting.pop() if waiting else self.ask(budget=budget)) is None:
                break
            try:
                result = simulate(dict(trial.params), *([] if self.target is None else [trial.source]))
            except Exception as error:
                self.tell(trial, failure=f"{type(error).__name__}: {error}")
            else:
                self.tell(trial, result)
        self.stop_reason = reason or self.stop_reason
        return self.best

    @property
    def best(self) -> Any:
        """The best feasible run on the target; None if there is none yet."""
        trials = self.trials
        history = self._history(trials)
        rows = np.flatnonzero(history.feasible & history.of(history.target))
        return trials[rows[history.values[rows].argmin()]] if len(rows) else None

    @property
    def predicted_best(self) -> Prediction | None:
        """Of the points run on any source, the one that the model expects to be best on the target."""
        history = self._history(self._log.trials())
        if (history.done & history.of(history.target)).sum() < 2:
            return None
        outlook = self._planner.optimiser.outlook(history, np.random.default_rng(self._planner.seed))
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
        import pandas as pd

        trials = self._log.trials()
        own = pd.DataFrame(
            [(t.number, t.source, t.state, t.cost) for t in trials], columns=["trial", "source", "state", "cost"]
        )
        params = pd.DataFrame([trial.params for trial in trials], columns=list(self.space.dimensions))
        outputs = pd.DataFrame([trial.outputs for trial in trials]).drop(columns=params.columns, errors="ignore")
        return pd.concat([own, params, outputs, pd.DataFrame({"reason": [trial.reason for trial in trials]})], axis=1)

    def model(self) -> Any:
        """The default model of the objective, fitted to the finished runs."""
        import pandas as pd

        from gpfuse.estimators.gp import GP
        from gpfuse.estimators.multi_fidelity import MultiFidelityGP

        done = [trial for trial in self.trials if trial.state == DONE]
        if not any(trial.source == self.target for trial in done):
            raise InputError("No run on the target has finished yet.")
        X = pd.DataFrame([trial.params for trial in done])
        X = X.astype({each.name: "category" for each in self.space.inputs if each.categories})
        y = pd.Series([trial.value for trial in done], name=self.goal.objective.text)
        options: dict[str, Any] = {"noise": "auto" if self._planner.noise is None else self._planner.noise}
        if len(self.costs) == 1:
            return GP(**options).fit(X, y)
        return MultiFidelityGP(self.target, **options).fit(X, y, [trial.source for trial in done])
