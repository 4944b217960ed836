"""`Study`: a search that is driven by asking for runs and telling their results."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from typing import Any, Self

from gpfuse.data.frames import is_frame, to_pandas
from gpfuse.errors import InputError
from gpfuse.estimators.options import is_auto, one_of, seed_from
from gpfuse.markup import html_table
from gpfuse.search import acquisitions, learning
from gpfuse.search.dimensions import is_usable_number, shown
from gpfuse.search.outputs import Composition
from gpfuse.search.planner import Planner
from gpfuse.search.space import Params, Space
from gpfuse.study import front_views, views
from gpfuse.study.answers import noisy_answer
from gpfuse.study.definition import Definition
from gpfuse.study.dispatch import Dispatcher
from gpfuse.study.goal import Constraints, Goal
from gpfuse.study.log import RunLog
from gpfuse.study.model import StudyModel
from gpfuse.study.noise import KnownNoise, NoiseOption
from gpfuse.study.outcome import Outcome, outputs_from
from gpfuse.study.simulators import Function, Simulator
from gpfuse.study.sources import Sources
from gpfuse.study.state import StudyState
from gpfuse.study.status import facts
from gpfuse.study.trial import DONE, PENDING, QUEUED, Prediction, Trial
from gpfuse.study.uncertainty import Uncertainty, with_weighted_lists

AcquisitionOption = str | Callable[..., Any]

# Spreading a design compares all pairs of its points.
_MOST_FIRST_RUNS = 10_000
_MOST_REPLICATES = 100
_KEPT_UNLESS_REPLACED = "that is kept, unless you tell with replace=True."


def _checked_acquisition(acquisition: AcquisitionOption, goal: Goal) -> AcquisitionOption:
    choices = learning.METHODS if goal.learns else tuple(acquisitions.BY_NAME)
    if is_auto(acquisition):
        return choices[0]
    if goal.is_trade_off and acquisition != choices[0]:
        raise InputError("Several objectives are searched by their expected hypervolume; leave acquisition out.")
    if goal.learns or not callable(acquisition):
        one_of("acquisition", acquisition, choices)
    return acquisition


def _is_whole(value: Any, least: int, most: float) -> bool:
    return is_usable_number(value) and value % 1 == 0 and least <= value <= most


class Study:
    """Find the best inputs of something expensive, or learn it everywhere, on one source or several.

    Parameters
    ----------
    inputs : dict or DataFrame
        From each name to (low, high), `Real`, `Integer`, `Ordered`, `Category`, or a list of choices, which may be any
        objects; numbers are ordered. The rows of a DataFrame (pandas, polars, Arrow) are the only candidates.
    sources : dict, optional
        The cost of a run on each source. A cost of None is the run's time in seconds.
    target : label, optional
        The accurate source. It is needed if there are several.
    path : path, optional
        The file that keeps the runs, and from which a study is resumed. By default they are in memory.
    random_state : int, default 0
        The same seed and the same results give the same runs.
    minimize, maximize, learn : str or list, optional
        Expressions of the outputs and inputs, such as "cl / cd". By default the number that a run returns is
        minimised. A name that is not one word goes in backticks, unless it stands alone. `minimize` and `maximize`
        may go together: with two to six objectives, the answer is the `front`.
    constraints : list, optional
        Comparisons of outputs or inputs, such as "cm >= -0.08"; or functions of the params that say if they may be run.
        Inputs may also have linear equalities, such as "a + b + c == 1". One on an objective, such as "mass <= 12",
        marks the part of a front that is of interest.
    acquisition : str or function, default "auto"
        "log_ei" (the default), "probability", "bound", "thompson", "entropy", or utility(mean, std, best) for
        minimisation. To learn: "integrated_variance" (the default) or "variance".
    noise : "auto", float or dict, default "auto"
        The known standard deviation of the objective, or a dict of those of outputs. What is not given is learned.
    first_runs : int, optional
        The size of the target's first design. The default is about twice the number of inputs.
    replicates : int, default 1
        How many times each suggestion is run. Each time is a trial of its own, and is charged.
    uncertain : dict, optional
        SciPy distributions of inputs that a run sets, but that vary by chance in service.
    statistic, level, limit : optional
        What is optimised over the uncertain inputs, as for `expectation`. The default is the objective's mean.

    Examples
    --------
    >>> import gpfuse as gf
    >>> study = gf.Study({"x": (0.0, 1.0), "alloy": ["al", "ti"]})
    >>> best = study.run(lambda params: (params["x"] - 0.3) ** 2 + (params["alloy"] == "al"), budget=20)
    >>> round(best.params["x"], 2), best.params["alloy"]
    (0.3, 'ti')
    """

    def __init__(
        self,
        inputs: Any,
        sources: Mapping[Any, float | None] | None = None,
        target: Any = None,
        path: str | os.PathLike[str] | None = None,
        random_state: Any = 0,
        *,
        minimize: str | Sequence[str] | None = None,
        maximize: str | Sequence[str] | None = None,
        learn: str | Sequence[str] | None = None,
        constraints: Constraints = (),
        acquisition: AcquisitionOption = "auto",
        noise: NoiseOption = "auto",
        first_runs: int | None = None,
        replicates: int = 1,
        uncertain: Mapping[str, Any] | None = None,
        statistic: str | Callable[..., Any] = "mean",
        level: float | None = None,
        limit: float | None = None,
    ) -> None:
        self.space = with_weighted_lists(Space(to_pandas(inputs)), uncertain)
        aims = {"minimize": minimize, "maximize": maximize, "learn": learn}
        self.goal = Goal(aims, constraints, self.space.dimensions)
        self.space.constrain(self.goal.allowed)
        self._sources = Sources(sources, target)
        self.target = self._sources.target
        self.measured = self._sources.measured
        self.acquisition = _checked_acquisition(acquisition, self.goal)
        known_noise = KnownNoise(noise, self.goal)
        if first_runs is not None and not _is_whole(first_runs, 0, _MOST_FIRST_RUNS):
            raise InputError(f"first_runs must be a whole number up to {_MOST_FIRST_RUNS:,}, not {shown(first_runs)}.")
        if not _is_whole(replicates, 1, _MOST_REPLICATES):
            raise InputError(
                f"replicates must be a whole number from 1 to {_MOST_REPLICATES}, not {shown(replicates)}."
            )

        self.uncertainty = None
        if uncertain is not None:
            self.uncertainty = Uncertainty(self.space, self.goal, uncertain, statistic, level, limit)
            if self.acquisition != "log_ei":
                raise InputError("Uncertain inputs go only with the acquisition log_ei; leave acquisition out.")
        elif (statistic, level, limit) != ("mean", None, None):
            raise InputError("statistic, level and limit need uncertain inputs; name those in uncertain.")

        robust = self.uncertainty.robust if self.uncertainty else None
        design_size = int(first_runs) if first_runs else None
        planner = Planner(self.space, self.acquisition, design_size, seed_from(random_state), robust, int(replicates))
        objective = self.goal.objective if known_noise.suits_outputs and self.goal.has_best else None
        composition = Composition(self.space, objective, self.goal.sign, self.goal.limits)
        if not composition.is_plain and not robust and not self.goal.learns:
            planner = dataclasses.replace(planner, composition=composition)
        planner = dataclasses.replace(planner, objective_limits=self.goal.objective_limits)
        definition = Definition(self.space, self.goal, self._sources)
        self._log = RunLog(path)
        definition.adopt(self._log)
        model = StudyModel(self.space, self.goal, self._sources, known_noise)
        self.state = StudyState(
            self._log, self.space, self.goal, self._sources, known_noise, self.uncertainty, planner, model
        )
        self.quantity = self.state.quantity

    def close(self) -> None:
        """Let go of the study's file; every run is saved already. Any later use is refused.

        A `with` block closes its study at the end.
        """
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def transaction(self) -> AbstractContextManager[None]:
        """A `with` block in which what is asked, told and added is kept whole or not at all.

        Other threads and processes that write to the study wait until it ends.
        """
        return self._log.transaction()

    def ask(self, count: int | None = None, budget: float = math.inf, *, fixed: Params | None = None) -> Any:
        """Choose the next runs, taking those that are still pending into account.

        Parameters
        ----------
        count : int, optional
            The number of runs, replicates included. If it is interrupted, none of them is kept.
        budget : float, optional
            The total cost, earlier runs included. The end of it is spent on confirming the best design.
        fixed : dict, optional
            Values that some inputs must have in these runs, such as {"batch": "B"}. The others are chosen to suit them.

        Returns
        -------
        A pending `Trial`, or with `count` a list of them. When nothing is left to run it is None, or a shorter list,
        and `stop_reason` says why.

        Examples
        --------
        >>> study = Study({"x": (0.0, 1.0)})
        >>> for trial in study.ask(3):
        ...     study.tell(trial, trial.params["x"] ** 2)
        """
        if budget != math.inf and not is_usable_number(budget):
            raise InputError(f"budget must be a number, not {shown(budget)}.")
        state = self.state.fixing(fixed)
        if count is None:
            return state.propose(budget)
        if not _is_whole(count, 0, math.inf):
            raise InputError(f"count must be a whole number from zero up, not {shown(count)}.")
        asked: list[Trial] = []
        with self.transaction():
            while len(asked) < count and (trial := state.propose(budget)):
                asked.append(trial)
        return asked

    def sample(
        self, count: int, source: Any = None, *, fixed: Params | None = None, queue: bool = False
    ) -> list[Trial]:
        """Choose a plain space-filling design, which looks at no result and at no budget.

        Parameters
        ----------
        count : int
            The number of points, up to 10,000. Each gets `replicates` trials.
        source : label, optional
            The default is the target.
        fixed : dict, optional
            As for `ask`.
        queue : bool, default False
            Whether `run` is to make the runs. By default you tell their results.

        Returns
        -------
        A list of pending `Trial`s, which is shorter if the space has too few points left.

        Examples
        --------
        >>> study = Study({"x": (0.0, 1.0)}, learn="value")
        >>> sorted(int(5 * trial.params["x"]) for trial in study.sample(5))
        [0, 1, 2, 3, 4]
        """
        if not _is_whole(count, 1, _MOST_FIRST_RUNS):
            raise InputError(f"count must be a whole number from 1 to {_MOST_FIRST_RUNS:,}, not {shown(count)}.")
        return self.state.fixing(fixed).sample(int(count), self._sources.checked(source), QUEUED if queue else None)

    def _stored(self, trial: Trial | int) -> tuple[Trial, bool]:
        """The trial as the file has it, and whether it is withdrawn."""
        number = trial.number if isinstance(trial, Trial) else trial
        if isinstance(number, numbers.Integral):
            if stored := self._log.trial(int(number)):
                return stored, False
            if stored := self._log.withdrawn().get(int(number)):
                return stored, True
        raise InputError(f"There is no trial {shown(number)}; ask first, or use add for a run of your own.")

    def _at_real_settings(self, trial: Trial, params: Params | None) -> Trial:
        if params is None:
            return trial
        if not isinstance(params, Mapping):
            raise InputError(f"params must be a dict from inputs to the values that they had, not {shown(params)}.")
        self.space.require_names(params)
        checked = self.space.checked(self.space.applying(trial.params) | dict(params))
        return dataclasses.replace(trial, params=checked)

    def tell(
        self,
        trial: Trial | int,
        value: Any = None,
        *,
        failure: str | None = None,
        cost: float | None = None,
        params: Params | None = None,
        replace: bool = False,
        note: str | None = None,
    ) -> None:
        """Record the result of a run that was asked for.

        Telling the same result twice is harmless, and may add further outputs. Another result for a run that is done
        needs `replace`; a failed run may be told again. `revisions` keeps whatever is overwritten.

        Parameters
        ----------
        trial : Trial or int
            The trial, or its number.
        value : float or dict
            A dict of outputs, or a number if only one is needed. NaN or None makes a failed run, which is charged too.
        failure : str, optional
            Why the run failed.
        cost : float, optional
            What it cost, in place of the source's cost. A source whose cost is measured needs it.
        params : dict, optional
            The real settings of any inputs that were not set as asked.
        replace : bool, default False
            Whether to correct a run that is done, or to put back one that was withdrawn. Outputs that are not given
            stay as they are, and so do all of them without a `value`.
        note : str, optional
            Why, for `revisions`.

        Examples
        --------
        >>> study = Study({"heat": (40, 100)})
        >>> trial = study.ask()
        >>> study.tell(trial, 45.0, params={"heat": 72})
        >>> study.tell(trial, 4.5, replace=True, note="a slipped point")
        >>> study.best.params, study.best.value, study.revisions.change.tolist()
        ({'heat': 72.0}, 4.5, ['run at other settings', 'corrected'])
        """
        outcome = Outcome(outputs_from(value, self.goal.needs), str(failure) if failure else None)
        note = str(note) if note else None
        with self.transaction():
            stored, is_withdrawn = self._stored(trial)
            number = stored.number
            if is_withdrawn and not replace:
                raise InputError(f"Trial {number} was withdrawn; tell it with replace=True to put it back.")
            stored = self._log.as_read(stored) if is_withdrawn else stored
            if cost is None and stored.state == PENDING and stored.source in self.measured:
                raise InputError(f"The source {stored.source!r} has no fixed cost, so give the cost of trial {number}.")
            made = self._at_real_settings(stored, params)
            if is_withdrawn and stored.state == PENDING and value is None and not failure:
                self._log.write(made)
            elif replace and (is_withdrawn or stored.state != PENDING):
                if value is None and not failure and not stored.outputs:
                    outcome = Outcome({}, stored.reason)
                self.state.correct(made, outcome._replace(outputs=stored.outputs | outcome.outputs), cost, note)
            elif (kept := self.state.record(made, outcome, cost, note)).state == DONE:
                self._add_outputs(kept, made.params, outcome)

    def _add_outputs(self, kept: Trial, params: Params, outcome: Outcome) -> None:
        """To a run that is done, unless what is told contradicts it."""
        outputs = outcome.outputs
        # Their texts are compared, as NaN does not equal itself.
        shared = self.goal.needs | (kept.outputs.keys() & outputs.keys())
        if outcome.failure or any(repr(kept.outputs[name]) != repr(outputs.get(name)) for name in shared):
            raise InputError(f"Trial {kept.number} already has another result, {kept.outputs}; {_KEPT_UNLESS_REPLACED}")
        if params != kept.params:
            raise InputError(f"Trial {kept.number} already has other settings, {kept.params}; {_KEPT_UNLESS_REPLACED}")
        if outputs.keys() - kept.outputs.keys():
            self._log.write(dataclasses.replace(kept, outputs=kept.outputs | outputs))

    def withdraw(self, trial: Trial | int, note: str | None = None) -> None:
        """Take a run out of the study: one that is spoilt, or will never be made.

        It no longer counts for the models, the answer or the cost. Unlike a failure, it does not make the search
        avoid its point. `revisions` keeps it, and `tell(trial, replace=True)` puts it back.

        Parameters
        ----------
        trial : Trial or int
            The trial, or its number. Withdrawing it twice is harmless.
        note : str, optional
            Why, for `revisions`.

        Examples
        --------
        >>> study = Study({"x": (0.0, 1.0)})
        >>> study.withdraw(study.ask(), "the sample was dropped")
        >>> study.trials, study.revisions.note.tolist()
        ([], ['the sample was dropped'])
        """
        with self.transaction():
            stored, is_withdrawn = self._stored(trial)
            if not is_withdrawn:
                self.state.withdraw(stored.number, str(note) if note else None)

    def add(
        self, runs: Any, value: Any = None, source: Any = None, cost: float = 0.0, *, failure: str | None = None
    ) -> None:
        """Start from runs that you already have: all of them, or none if one cannot be used.

        Runs beyond the bounds, the constraints on inputs or the candidates inform the model, and are never the answer.

        Parameters
        ----------
        runs : dict or DataFrame
            One run's params; or a table (pandas, polars, Arrow) with the inputs and outputs as columns, in any order.
            A table may have a `source` column.
        value : float or dict
            The result of a single run, as for `tell`.
        source : label, optional
            The default is the target.
        cost : float, default 0
            What each run is charged.
        failure : str, optional
            Why the runs failed.

        Examples
        --------
        >>> Study({"x": (0.0, 1.0)}).add({"x": 0.5}, 0.04)
        """
        if is_frame(runs):
            rows = views.rows_of(to_pandas(runs), self.space, self.goal, source)
        else:
            rows = [(runs, value, source)]
        with self.transaction():
            for params, result, label in rows:
                trial = Trial(self._log.next_number(), self.space.checked(params), self._sources.checked(label), cost)
                self.state.record(trial, Outcome(outputs_from(result, self.goal.needs), failure), cost)

    def enqueue(self, params: Params, source: Any = None) -> Trial:
        """Queue a run at a point of your own, which `run` takes up first.

        Parameters
        ----------
        params : dict
            The value of each input.
        source : label, optional
            The default is the target.

        Returns
        -------
        The pending `Trial`.
        """
        source = self._sources.checked(source)
        with self.transaction():
            trial = Trial(self._log.next_number(), self.space.checked(params), source, self.costs[source], owner=QUEUED)
            self._log.write(trial)
        return trial

    def run(
        self,
        simulate: Callable[..., Any] | Simulator,
        budget: float | None = None,
        *,
        stop_at: float | None = None,
        workers: int | None = None,
        executor: Executor | None = None,
        callback: Callable[[Trial], object] | None = None,
    ) -> Any:
        """Ask, simulate and tell until it is time to stop. Runs that were queued or interrupted come first.

        Parameters
        ----------
        simulate : function
            simulate(params, source), or without sources simulate(params). It returns a number or a dict of outputs.
            NaN, None, an exception, a crash or a diverged value makes a failed run.
        budget : float, optional
            The total cost, earlier runs included; without sources, the number of runs. If it is left out, only the
            runs that are queued or were interrupted are made.
        stop_at : float, optional
            Stop once the best confirmed value is this good; under noise, once the model's whole 95% interval is.
        workers : int, optional
            How many runs to keep going, in local processes or on the executor. The default is 1, or the pool's size.
        executor : concurrent.futures.Executor, optional
            Where the runs take place.
        callback : function, optional
            It is called with each `Trial` that ends.

        Returns
        -------
        `best`, or with uncertain inputs `predicted_best`. Under noise it is the most typical run at `predicted_best`,
        or that prediction if the target has none there. With several objectives it is `front`. `stop_reason`
        says why it stopped.
        """
        if budget is None and not self.has_waiting_runs:
            raise InputError(
                "No run is queued, so give a budget: the total cost, or without sources the number of runs."
            )
        if budget is not None and not (is_usable_number(budget) and budget > 0):
            raise InputError(f"budget must be a number above zero, not {shown(budget)}.")
        if stop_at is not None and not (is_usable_number(stop_at) or stop_at in (math.inf, -math.inf)):
            raise InputError(f"stop_at must be a number, not {shown(stop_at)}.")
        if self.uncertainty and stop_at is not None:
            raise InputError("stop_at does not go with uncertain inputs, since no single run confirms a statistic.")
        if self.goal.is_trade_off and stop_at is not None:
            raise InputError("stop_at does not go with several objectives; limit them with constraints.")
        if not isinstance(simulate, Simulator):
            simulate = Function(simulate, list(self._sources.given), self.goal.needs, self._log.path)
        Dispatcher(self.state, simulate, budget, stop_at, callback).run(workers, executor)
        if self.goal.is_trade_off:
            return self.front
        if (answer := noisy_answer(self.state, shown_only=True)) and answer.predicted:
            return answer.runs[0] if answer.runs else answer.predicted
        return self.predicted_best if self.uncertainty else self.best

    @property
    def trials(self) -> list[Trial]:
        """Every `Trial`, pending and failed ones included, in the order of their numbers."""
        return self.state.trials()

    @property
    def runs(self) -> Any:
        """A DataFrame: trial, source, state, cost, the inputs, the outputs, and the reason for a failure.

        With several objectives, the column `front` says "yes" or "knee" for the runs that nothing beats.
        """
        return front_views.marked_runs(self.state) if self.goal.is_trade_off else views.table(self.trials, self.space)

    @property
    def revisions(self) -> Any:
        """A DataFrame of what corrections and withdrawals have overwritten, the earliest first.

        It has the `time`, `change` and `note`, and then the columns of `runs` for the trial as it stood before.
        """
        return views.revision_table(self._log.revisions())

    @property
    def has_waiting_runs(self) -> bool:
        """Whether some runs are queued, or were started by `run` and have not ended."""
        return any(trial.state == PENDING and trial.owner for trial in self._log.trials())

    @property
    def best(self) -> Trial | None:
        """The best feasible run on the target within the space.

        It is None if there is none yet, and always with uncertain inputs. Under noise it is partly luck, and
        `predicted_best` is the answer.
        """
        self._require_one_objective("front")
        return self.state.best()

    def _require_one_objective(self, instead: str) -> None:
        if self.goal.is_trade_off:
            raise InputError(
                f"With several objectives no one design is best; use study.{instead}, "
                "whose column knee marks the best balance."
            )

    @property
    def front(self) -> Any:
        """With several objectives, a DataFrame of the feasible runs on the target that nothing beats.

        It has `trial`, the inputs, the outputs, the objectives, and `knee`, which marks the best balance. The rows are
        in the order of the first objective. Under noise they are partly luck, and `predicted_front` is the answer.

        Examples
        --------
        >>> study = Study({"x": (0.0, 1.0)}, minimize="mass", maximize="strength")
        >>> for x, strength in [(0.2, 5.0), (0.5, 4.0), (0.9, 7.0)]:
        ...     study.add({"x": x}, {"mass": 10 * x, "strength": strength})
        >>> study.front.x.tolist()
        [0.2, 0.9]
        """
        return front_views.confirmed_table(self.state)

    @property
    def predicted_front(self) -> Any:
        """With several objectives, a DataFrame of up to 50 designs along the front that `model()` expects.

        They need not have been run, and are likely to be feasible. Each objective has its mean and, in the columns
        with `_lower` and `_upper`, its 95% interval. It is empty until two runs have finished on the target.
        """
        return front_views.predicted_table(self.state)

    @property
    def predicted_best(self) -> Prediction | None:
        """Of the points in the space that were run on any source, the one that `model()` favours on the target.

        It has `params`, `value` and `std`. With uncertain inputs, those are the other inputs and the statistic's
        estimate. It is None until two runs have finished on the target. Where an expression is better predicted from
        its outputs, it comes from the default model of those.
        """
        self._require_one_objective("predicted_front")
        return self.state.predicted_best(self.trials)

    def model(self) -> Any:
        """Fit the default model of the objective to the finished runs, with the noise that the study knows.

        Returns
        -------
        A `GP`, or with several sources a `MultiFidelityGP`. It has an output for each objective, or all that is
        learned, and knows each category by its text.
        """
        from gpfuse.estimators.gp import estimator_of  # scikit-learn is slow to load

        return estimator_of(self.state.model.of(self.trials))

    @property
    def spent(self) -> float:
        """The cost of the runs that have ended."""
        return self.state.spent()

    @property
    def costs(self) -> dict[Any, float]:
        """The cost of one run on each source, from the cheapest to the target."""
        return self._sources.costs(self.trials if self.measured else [])

    @property
    def stop_reason(self) -> str | None:
        """Why the last `run` ended, or the last `ask` gave nothing, in this process or another."""
        return self.state.stop_reason()

    @property
    def centre(self) -> Params:
        """An allowed point in the middle of the space, on which to try a simulator."""
        return self.space.decode(self.state.central_point()[None])[0]

    def _repr_html_(self) -> str:
        return html_table(facts(self.state), self.state.title)
